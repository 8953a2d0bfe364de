//! Hardware queues, which run lists.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::device::Device;
use crate::api::in_flight::InFlight;
use crate::api::list::{ComputeEngine, CopyEngine, List};
use crate::backend::submitter::Track;
use crate::backend::{self, Fence, Kind};
use crate::error::{Error, Result, refuse};
use crate::host::sync::lock;

/// Q3 sets the smallest ring; the largest keeps its size within the ioctl's 32 bits.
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

    /// The copy engine, counted from 0. By default the kernel chooses.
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
pub struct Queue<K> {
    backend: Box<dyn backend::Queue>,
    fence: Arc<dyn Fence>,
    in_flight: Arc<Mutex<InFlight>>,
    timeout: Duration,
    /// What left half a list in the ring.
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
        let backend = device.reclaiming(|| device.0.backend.queue(kind, ring_bytes, engine))?;
        let fence = backend.fence();
        let in_flight = Arc::new(Mutex::new(InFlight::new(fence.clone())));
        device.queues().add(&in_flight);
        let track = Track::new(backend.name(), kind);
        let device = device.clone();
        Ok(Self {
            backend,
            fence,
            in_flight,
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
    /// ones give [`Error::QueueFailed`].
    pub fn submit(&mut self, list: &mut List<K>) -> Result<()> {
        self.device.expect_own(&list.device, "list")?;
        self.expect_whole()?;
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
        self.failure = result.err();
        self.expect_whole()
    }

    /// Waits until everything submitted has finished and its results are visible.
    ///
    /// This polls. Waiting for a signal wakes sooner after a long wait.
    pub fn synchronize(&mut self, timeout: Duration) -> Result<()> {
        self.expect_whole()?;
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

    fn expect_whole(&self) -> Result<()> {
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
        if let Err(error) = self.synchronize(self.timeout) {
            tracing::warn!("dropping a queue that has not finished: {error}");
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
