//! A queue as the API sees it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::device::Gpu;
use super::encoder::Encoder;
use super::pinning;
use super::schedule::Lane;
use super::stream::Stream;
use crate::backend::recording::Recording;
use crate::backend::{self, Fence, Kind};
use crate::error::Result;

pub(super) struct Queue(Arc<Lane>);

impl Queue {
    pub fn new(gpu: &Gpu, kind: Kind, ring_bytes: usize) -> Result<Self> {
        let Gpu { context, common, .. } = gpu;
        let stream = Box::new(Stream::new(context)?);
        let slot = common.progress_slots.take(|| pinning::lines(context))?;
        let name = kind.name_queue(&context.name);
        Ok(Self(Lane::new(&common.scheduler, context.clone(), name, slot, stream, ring_bytes)))
    }
}

impl backend::Queue for Queue {
    fn submit(
        &mut self,
        _: &Recording,
        encoder: &mut dyn backend::Encoder,
        timeout: Duration,
    ) -> Result<()> {
        let encoder: Option<&mut Encoder> = (encoder as &mut dyn Any).downcast_mut();
        let encoder = encoder.expect("the API admits only lists of the queue's own device");
        self.0.submit(encoder.prepare(), timeout)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn fence(&self) -> Arc<dyn Fence> {
        self.0.fence()
    }

    fn engine(&self) -> Option<u32> {
        None
    }

    fn stop(&mut self) -> Result<()> {
        self.0.stop()
    }
}
