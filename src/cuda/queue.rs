//! A queue as the API sees it.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use super::clock::Event;
use super::device::Gpu;
use super::encoder::Encoder;
use super::pinning;
use super::plan::{Plan, Step, Work};
use super::schedule::Lane;
use super::stream::{AT_LEAST, Stream};
use crate::backend::{self, Batch, Fence, QueueSpec};
use crate::error::Result;

pub(super) struct Queue {
    lane: Arc<Lane>,
    gpu: Arc<Gpu>,
}

impl Queue {
    pub fn new(gpu: &Arc<Gpu>, spec: QueueSpec) -> Result<Self> {
        let Gpu { context, common, .. } = &**gpu;
        let stream = Box::new(Stream::new(context, spec.priority)?);
        let slot = common.progress_slots.take(|| pinning::lines(context))?;
        let name = spec.kind.name_queue(&context.name);
        let lane =
            Lane::new(&common.scheduler, context.clone(), name, slot, stream, spec.ring_bytes);
        Ok(Self { lane, gpu: gpu.clone() })
    }
}

/// A plan of these steps, if there are any.
fn plan_of(steps: impl Iterator<Item = Step>) -> Option<Arc<Plan>> {
    let steps: Vec<_> = steps.collect();
    (!steps.is_empty()).then(|| Arc::new(Plan { steps, ..Plan::default() }))
}

impl backend::Queue for Queue {
    fn submit(
        &mut self,
        Batch { waits, encoder, signals, .. }: Batch<'_>,
        timeout: Duration,
    ) -> Result<()> {
        let encoder: Option<&mut Encoder> = (encoder as &mut dyn Any).downcast_mut();
        let encoder = encoder.expect("the API admits only lists of the queue's own device");
        let before = plan_of(waits.iter().map(|&mark| Step::Wait(self.gpu.point(mark))));
        let after = plan_of(signals.iter().map(|&mark| Step::Signal(self.gpu.point(mark), None)));
        self.lane
            .submit(before.into_iter().chain([encoder.prepare().clone()]).chain(after), timeout)
    }

    unsafe fn wait_for_stream(&mut self, stream: *mut c_void, timeout: Duration) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        let event = unsafe { Event::after(&self.gpu.context, stream.cast()) }?;
        let wait = Step::Work(Work::WaitForEvent(Arc::new(event)));
        self.lane.submit(plan_of([wait].into_iter()), timeout)
    }

    unsafe fn make_stream_wait(&mut self, stream: *mut c_void, timeout: Duration) -> Result<()> {
        let (address, ticket) = self.lane.end_once_issued(timeout)?;
        // SAFETY: the caller vouches for the stream, and the word's page is never freed.
        self.gpu.context.call(|api| unsafe {
            api.cuStreamWaitValue64_v2(stream.cast(), address, ticket, AT_LEAST)
        })
    }

    fn name(&self) -> &str {
        self.lane.name()
    }

    fn fence(&self) -> Arc<dyn Fence> {
        self.lane.fence()
    }

    fn engine(&self) -> Option<u32> {
        None
    }

    fn stop(&mut self) -> Result<()> {
        self.lane.stop()
    }
}
