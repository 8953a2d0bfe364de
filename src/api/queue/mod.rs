//! Hardware queues, which run lists.

mod frame;
mod transfers;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::device::Device;
use crate::api::in_flight::InFlight;
use crate::api::list::{ComputeEngine, CopyEngine, List, PendingSteps};
use crate::api::ticket::Ticket;
use crate::backend::submitter::Track;
use crate::backend::{self, Batch, Fence, Kind, QueueSpec};
use crate::error::{Error, Result, refuse};
use crate::host::sync::lock;
use crate::host::unwind::log;
use crate::info::Priority;
use frame::Frame;
pub use transfers::Readback;
use transfers::Transfers;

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
    priority: Priority,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self {
            ring_bytes: 1 << 20,
            engine: None,
            timeout: Duration::from_secs(10),
            priority: Priority::Normal,
        }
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

    /// How its work ranks against that of other queues. The default is [`Priority::Normal`].
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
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
    frame: Frame,
    transfers: Transfers<K>,
    device: Device,
}

impl<K> Queue<K> {
    pub(crate) fn new(device: &Device, kind: Kind, options: QueueOptions) -> Result<Self> {
        let QueueOptions { ring_bytes, engine, timeout, priority } = options;
        if !ring_bytes.is_power_of_two() || !RING_BYTES.contains(&ring_bytes) {
            refuse!("a ring's size is a power of two from 4 KiB to 1 GiB, not {ring_bytes} bytes");
        }
        let backend = device
            .reclaiming(|| device.0.backend.queue(QueueSpec { kind, ring_bytes, engine, priority }))
            .map_err(|error| error.needed_for("a queue"))?;
        let fence = backend.fence();
        let track = Track::new(backend.name(), kind);
        let in_flight = Arc::new(Mutex::new(InFlight::new(fence.clone(), track.name.clone())));
        device.queues().add(&in_flight);
        let device = device.clone();
        Ok(Self {
            backend,
            fence,
            in_flight,
            timeline_steps: PendingSteps::default(),
            timeout,
            failure: None,
            track,
            frame: Frame::default(),
            transfers: Transfers::new(kind),
            device,
        })
    }

    /// Hands a list to the engine and returns, unless the ring is full.
    ///
    /// [`Error::Timeout`] means that no room appeared and nothing was submitted. A copy list longer
    /// than half the ring goes in piece by piece; if that stalls midway, this call and all later
    /// ones give [`Error::QueueFailed`]. A list that would lower a [`Timeline`](crate::Timeline) is
    /// refused.
    pub fn submit(&mut self, list: &mut List<K>) -> Result<()> {
        self.submit_in_frame(list)
    }

    /// Submits a list that starts once all of `waits` are reached, and reaches all of `signals` when
    /// it has finished. It gives a ticket for that same moment.
    ///
    /// This saves recording waits and signals in the list, and patching them for each submission. A
    /// failure is as for [`submit`](Self::submit).
    pub fn submit_with(
        &mut self,
        list: &mut List<K>,
        waits: &[Ticket],
        signals: &[Ticket],
    ) -> Result<Ticket> {
        let ticket = self.frame.fill(&self.device, waits, signals);
        let ticket = ticket.and_then(|ticket| self.submit_in_frame(list).map(|()| ticket));
        self.frame.clear(ticket.is_ok());
        ticket
    }

    /// The frame is empty, unless `submit_with` has filled it.
    #[inline]
    fn submit_in_frame(&mut self, list: &mut List<K>) -> Result<()> {
        self.device.expect_own(&list.device, "list")?;
        self.expect_usable()?;
        let has_steps =
            self.timeline_steps.check([&list.timeline_steps, &self.frame.steps], &*self.fence)?;
        // Finished submissions give back command buffers, which a list that has one can reuse now.
        // For any other list that waits until the doorbell has been rung.
        let retires_first = list.encoder.memory().is_some();
        if retires_first {
            lock(&self.in_flight).retire();
        }
        // No lock is held while this waits for room, so other threads can reclaim memory meanwhile.
        // The list itself keeps its objects until it returns.
        let before = self.fence.submitted();
        // A submission takes memory only before any of it has reached the engine.
        let result = self
            .hand_over(list)
            .or_else(|error| self.device.clone().try_again(error, || self.hand_over(list)));
        let count = self.fence.submitted();
        if count > before {
            let mut in_flight = lock(&self.in_flight);
            let lease = list.holds.lease(|| in_flight.spare());
            in_flight.push(count, lease, list.encoder.memory(), Some(&list.recording));
            if !self.frame.signals.is_empty() {
                let lease = self.frame.holds.lease(|| in_flight.spare());
                in_flight.push(count, lease, None, None);
            }
            if !retires_first {
                in_flight.retire();
            }
            if has_steps {
                self.timeline_steps.accept();
            }
        }
        result.or_else(|error| {
            let error = self.device.platform().explain(error);
            if count == before {
                return Err(error);
            }
            self.failure = Some(error);
            self.expect_usable()
        })
    }

    #[inline]
    fn hand_over(&mut self, list: &mut List<K>) -> Result<()> {
        let Frame { waits, signals, .. } = &self.frame;
        let batch =
            Batch { waits, recording: &list.recording, encoder: &mut *list.encoder, signals };
        self.device.0.submitter.submit((&mut *self.backend, &self.track), batch, self.timeout)
    }

    /// Waits until everything submitted has finished and its results are visible.
    ///
    /// This polls. Waiting for a signal wakes sooner after a long wait.
    pub fn synchronize(&mut self, timeout: Duration) -> Result<()> {
        self.finish(timeout)?;
        self.device.platform().guard().check_all()
    }

    fn finish(&mut self, timeout: Duration) -> Result<()> {
        self.expect_usable()?;
        self.fence
            .wait(self.fence.submitted(), timeout)
            .map_err(|error| self.device.platform().explain(error))?;
        lock(&self.in_flight).retire();
        Ok(())
    }

    /// Whether everything submitted has finished. This makes no system call, and so does not notice
    /// a fault.
    pub fn is_idle(&self) -> bool {
        self.device.0.fork_guard.is_same_process()
            && self.fence.completed() == self.fence.submitted()
    }

    /// Holds back what is submitted from now on, until a CUDA stream has finished the work that it
    /// has now. The host does not wait. An AMD device gives [`Error::Unsupported`].
    ///
    /// # Safety
    ///
    /// `stream` is a `CUstream` of this device's primary context, or one of CUDA's default streams.
    pub unsafe fn wait_for_stream(&mut self, stream: *mut c_void) -> Result<()> {
        self.expect_usable()?;
        // SAFETY: the caller makes the same promise.
        unsafe { self.backend.wait_for_stream(stream, self.timeout) }
    }

    /// Holds back what a CUDA stream is given from now on, until this queue has finished the work that
    /// it has now. An AMD device gives [`Error::Unsupported`].
    ///
    /// The host waits, up to the queue's timeout, only while some of that work has not reached CUDA:
    /// because it waits for a signal that nothing has been submitted to set, or because some hundreds
    /// of submissions are ahead of it.
    ///
    /// # Safety
    ///
    /// As for [`wait_for_stream`](Self::wait_for_stream).
    pub unsafe fn make_stream_wait(&mut self, stream: *mut c_void) -> Result<()> {
        self.expect_usable()?;
        // SAFETY: the caller makes the same promise.
        unsafe { self.backend.make_stream_wait(stream, self.timeout) }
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
        if let Err(error) = self.finish(self.timeout) {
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
