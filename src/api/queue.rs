//! Hardware queues, which run lists.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::device::Device;
use crate::api::in_flight::InFlight;
use crate::api::list::{ComputeEngine, CopyEngine, List, PendingSteps};
use crate::backend::submitter::Track;
use crate::backend::{self, Fence, Kind};
use crate::error::{Error, Result, refuse};
use crate::host::sync::lock;
use crate::host::unwind::log;

/// A ring is at least a page (Q3), and its size must fit the 32 bits that the ioctl has for it.
const RING_BYTES: std::ops::RangeInclusive<usize> = 4096..=1 << 30;

/// A queue that launches kernels.
pub type ComputeQueue = Queue<ComputeEngine>;

/// A queue of a copy engine.
pub type CopyQueue = Queue<CopyEngine>;

/// How to create a queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueOptions {
    ring_bytes: usize,
    pub(crate) engine: Option<u32>,
    timeout: Duration,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self { ring_bytes: 1 << 20, engine: None, timeout: Duration::from_secs(10) }
    }
}

impl QueueOptions {
    /// The size of the command ring: a power of two from 4 KiB to 1 GiB. The default is 1 MiB.
    pub fn ring_bytes(self, ring_bytes: usize) -> Self {
        Self { ring_bytes, ..self }
    }

    /// The copy engine, counted from 0. By default the kernel chooses, among those that suit copies
    /// to and from the host. Linux before 6.12 cannot be told an MI300's engine, and gives one of
    /// the same kind.
    ///
    /// On an Instinct GPU, take the engine from [`Device::copy_engines_for`]. Engine 0 of a gfx90a
    /// must not copy to the host or to a peer.
    pub fn engine(self, engine: u32) -> Self {
        Self { engine: Some(engine), ..self }
    }

    /// How long a submission waits for room in the ring, and a drop for unfinished work. The
    /// default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// Runs lists in the order of their submission. Different queues run side by side, and only
/// signals order them.
///
/// Dropping a queue waits up to its [timeout](QueueOptions::timeout) for its work, and
/// then cancels what is left.
///
/// ```
/// # use std::time::Duration;
/// # let gpu = hcq::Device::open("sim:0")?;
/// let (buffer, copy, filled) = (gpu.upload(&[0u32])?, gpu.upload(&[0u32])?, gpu.signal(0)?);
/// let (mut producer, mut consumer) = (gpu.copy_queue()?, gpu.copy_queue()?);
///
/// let mut read = gpu.copy_list();
/// read.wait(&filled, 1)?;
/// read.copy(&copy, &buffer)?;
/// let mut write = gpu.copy_list();
/// write.fill(&buffer, 42)?;
/// write.signal(&filled, 1)?;
///
/// // The signal orders the two queues, so either can be given its list first.
/// consumer.submit(&mut read)?;
/// producer.submit(&mut write)?;
/// consumer.synchronize(Duration::from_secs(60))?;
/// assert_eq!(copy.to_vec::<u32>()?, [42]);
/// # Ok::<(), hcq::Error>(())
/// ```
pub struct Queue<K> {
    backend: Box<dyn backend::Queue>,
    fence: Arc<dyn Fence>,
    in_flight: Arc<Mutex<InFlight>>,
    timeline_steps: PendingSteps,
    timeout: Duration,
    /// The error that cut a submission short, after which the ring holds half a list.
    failure: Option<Error>,
    track: Track,
    device: Device,
    kind: PhantomData<fn() -> K>,
}

impl<K> Queue<K> {
    pub(crate) fn new(device: &Device, kind: Kind, options: QueueOptions) -> Result<Self> {
        let QueueOptions { ring_bytes, engine, timeout } = options;
        if !ring_bytes.is_power_of_two() || !RING_BYTES.contains(&ring_bytes) {
            refuse!("a ring's size is a power of two from 4 KiB to 1 GiB, not {ring_bytes} bytes");
        }
        let backend = device
            .reclaiming(|| device.0.backend.queue(kind, ring_bytes, engine))
            .map_err(|error| error.needed_for("a queue"))?;
        let fence = backend.fence();
        let in_flight = Arc::new(Mutex::new(InFlight::new(fence.clone())));
        device.queues().add(&in_flight);
        let track = Track::new(backend.name(), kind);
        let device = device.clone();
        Ok(Self {
            backend,
            fence,
            in_flight,
            timeline_steps: PendingSteps::default(),
            timeout,
            failure: None,
            track,
            device,
            kind: PhantomData,
        })
    }

    /// Hands a list to the engine and returns, unless the ring is full.
    ///
    /// [`Error::Timeout`] means that no room appeared and nothing was submitted. A copy list longer
    /// than half the ring goes in piece by piece; if that stalls midway, this call and all later
    /// ones give [`Error::QueueFailed`]. A list that would lower a [`Timeline`](crate::Timeline) is
    /// refused.
    pub fn submit(&mut self, list: &mut List<K>) -> Result<()> {
        self.device.expect_own(&list.device, "list")?;
        self.expect_usable()?;
        self.timeline_steps.check(&list.timeline_steps, &*self.fence)?;
        let mut in_flight = lock(&self.in_flight);
        in_flight.retire();
        let named = list.holds.freeze(|| in_flight.spare());

        let before = self.fence.submitted();
        let commands = (&list.recording, &mut *list.encoder);
        let result = self.device.0.submitter.submit(
            (&mut *self.backend, &self.track),
            commands,
            self.timeout,
        );
        let count = self.fence.submitted();
        if count == before {
            return result;
        }
        in_flight.push(count, named, list.encoder.memory());
        self.timeline_steps.accept(&list.timeline_steps);
        self.failure = result.err();
        self.expect_usable()
    }

    /// Waits until everything submitted has finished and its results are visible.
    ///
    /// This polls. Waiting for a signal wakes sooner after a long wait.
    pub fn synchronize(&mut self, timeout: Duration) -> Result<()> {
        self.expect_usable()?;
        self.fence.wait(self.fence.submitted(), timeout)?;
        lock(&self.in_flight).retire();
        Ok(())
    }

    /// What errors and profiles call it, such as `amd:0 compute queue 3`.
    pub fn name(&self) -> &str {
        &self.track.name
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Has the scheduler save the running work and take the queue off its engine, or put it back.
    pub(crate) fn set_scheduled(&mut self, scheduled: bool) -> Result<()> {
        self.backend.set_scheduled(scheduled)
    }

    fn expect_usable(&self) -> Result<()> {
        self.device.0.fork_guard.check()?;
        match &self.failure {
            Some(fault @ Error::Fault { .. }) => Err(fault.clone()),
            Some(cause) => Err(Error::QueueFailed(Box::new(cause.clone()))),
            None => Ok(()),
        }
    }
}

impl CopyQueue {
    /// The copy engine that runs it, if the backend can tell.
    pub fn engine(&self) -> Option<u32> {
        self.backend.engine()
    }
}

impl<K> Drop for Queue<K> {
    fn drop(&mut self) {
        if !self.device.0.fork_guard.is_same_process() {
            // In a forked child, the work in flight is the parent's, and its lock may be held.
            return std::mem::forget(self.in_flight.clone());
        }
        if let Err(error) = self.synchronize(self.timeout) {
            log!(warn, "dropping a queue that has not finished: {error}");
        }
        let stopped = self.backend.stop();
        let mut in_flight = lock(&self.in_flight);
        match stopped {
            Ok(()) => {
                self.device.0.submitter.release(&self.track);
                in_flight.release();
            }
            Err(_) => in_flight.leak(),
        }
    }
}

impl<K> fmt::Debug for Queue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("name", &self.name())
            .field("submitted", &self.fence.submitted())
            .field("completed", &self.fence.completed())
            .finish()
    }
}
