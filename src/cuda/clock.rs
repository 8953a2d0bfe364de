//! Timestamps, made of CUDA events.
//!
//! CUDA tells only the time between two events, as a 32-bit float, which after a minute is coarser
//! than a short kernel. So each event is measured against a nearby *anchor*: an earlier one whose
//! time is known.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::api::{CUevent, CUstream, Handle, NOT_READY, fetch, unless};
use super::context::Context;
use super::device::Gpu;
use crate::backend;
use crate::error::Result;
use crate::host::sync::lock;

/// Within this many nanoseconds, a float of milliseconds is exact to 16.
const NEAR: u64 = 250_000_000;
const MAX_ANCHORS: usize = 16;
/// The time of the first event that is read. Others may have come before it.
const ORIGIN: u64 = 1 << 52;

pub(super) struct Event {
    handle: Handle<CUevent>,
    context: Arc<Context>,
}

impl Event {
    fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: it fills in the handle.
        let handle = context.call(|api| fetch(|event| unsafe { api.cuEventCreate(event, 0) }))?;
        Ok(Self { handle: Handle(handle), context: context.clone() })
    }

    /// An event that passes once the work that `stream` has now has finished.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of this context.
    pub unsafe fn after(context: &Arc<Context>, stream: CUstream) -> Result<Self> {
        let event = Self::new(context)?;
        // SAFETY: the event is new, and the caller vouches for the stream.
        context.call(|api| unsafe { api.cuEventRecord(event.handle.0, stream) })?;
        Ok(event)
    }

    /// Holds one of our own streams until it has passed.
    pub fn hold(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event lives as long as `self`, and CUDA keeps what it needs of it after that.
        self.context.call(|api| unsafe { api.cuStreamWaitEvent(stream, self.handle.0, 0) })
    }

    fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        let answer =
            self.context.call(|api| unless(NOT_READY, unsafe { api.cuEventQuery(self.handle.0) }));
        Ok(answer?.is_some())
    }

    fn nanoseconds_after(&self, other: &Self) -> Result<i64> {
        let (start, end) = (other.handle.0, self.handle.0);
        // SAFETY: both events are alive, and it fills in one number.
        let elapsed = self
            .context
            .call(|api| fetch(|out| unsafe { api.cuEventElapsedTime(out, start, end) }))?;
        Ok((f64::from(elapsed) * 1e6).round() as i64)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        self.context.release(|api| unsafe { api.cuEventDestroy_v2(self.handle.0) });
    }
}

/// A device's events of known time, newest first.
#[derive(Default)]
pub(super) struct Anchors(Mutex<VecDeque<(Event, u64)>>);

impl Anchors {
    /// The time of an event that has passed. It is given back, unless it becomes an anchor.
    fn measure(&self, event: Event) -> Result<(u64, Option<Event>)> {
        let mut anchors = lock(&self.0);
        let (mut nearest, mut time) = (u64::MAX, ORIGIN);
        for (anchor, known) in anchors.iter() {
            let offset = event.nanoseconds_after(anchor)?;
            if offset.unsigned_abs() < nearest {
                (nearest, time) = (offset.unsigned_abs(), known.saturating_add_signed(offset));
            }
            if nearest < NEAR {
                return Ok((time, Some(event)));
            }
        }
        anchors.truncate(MAX_ANCHORS - 1);
        anchors.push_front((event, time));
        Ok((time, None))
    }
}

/// Each write has an event of its own, so that one which is issued hides none that has passed.
pub(super) struct Stamp {
    context: Arc<Context>,
    writes: Mutex<Writes>,
}

#[derive(Default)]
struct Writes {
    /// Oldest first.
    unread: VecDeque<Event>,
    spare: Vec<Event>,
    last_read: Option<u64>,
}

impl Stamp {
    pub fn record(&self, stream: CUstream) -> Result<()> {
        let mut writes = lock(&self.writes);
        writes.forget_overwritten()?;
        let event = writes.spare.pop().map_or_else(|| Event::new(&self.context), Ok)?;
        // SAFETY: both handles are alive.
        self.context.call(|api| unsafe { api.cuEventRecord(event.handle.0, stream) })?;
        writes.unread.push_back(event);
        Ok(())
    }
}

impl Writes {
    fn forget_overwritten(&mut self) -> Result<()> {
        while self.unread.get(1).map_or(Ok(false), Event::has_passed)? {
            self.spare.extend(self.unread.pop_front());
        }
        Ok(())
    }
}

pub(super) struct Timestamp {
    stamp: Arc<Stamp>,
    gpu: Arc<Gpu>,
}

impl Timestamp {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let writes = Writes { spare: vec![Event::new(&gpu.context)?], ..Writes::default() };
        let stamp = Arc::new(Stamp { context: gpu.context.clone(), writes: writes.into() });
        let timestamp = Self { stamp, gpu: gpu.clone() };
        gpu.stamps.insert(backend::Stamp::handle(&timestamp), &timestamp.stamp);
        Ok(timestamp)
    }
}

impl backend::Stamp for Timestamp {
    fn handle(&self) -> u64 {
        Arc::as_ptr(&self.stamp).addr() as u64
    }

    fn nanoseconds(&self) -> Result<Option<u64>> {
        self.gpu.context.fork_guard.check()?;
        let mut writes = lock(&self.stamp.writes);
        // Writes from several queues need not pass in the order of their issue.
        for place in (0..writes.unread.len()).rev() {
            if writes.unread[place].has_passed()?
                && let Some(event) = writes.unread.remove(place)
            {
                let (time, event) = self.gpu.anchors.measure(event)?;
                writes.spare.extend(event);
                writes.last_read = writes.last_read.max(Some(time));
            }
        }
        Ok(writes.last_read)
    }
}

impl Drop for Timestamp {
    fn drop(&mut self) {
        self.gpu.stamps.remove(backend::Stamp::handle(self));
    }
}
