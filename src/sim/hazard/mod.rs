//! Finds races and stale reads: what hardware would get wrong without a word.
//!
//! Memory here is always coherent, so results stay right. Beside it, each [`Operation`] (a dispatch
//! or a transfer) is compared with the `History` of recent ones and with what each GPU's `Caches`
//! would hold. The CPU's loads and stores cannot be seen. So it is taken to have read every signal
//! as soon as that was written, and its stores are found by their values.
//!
//! These records are bounded. Dropping an old one can lose a report, and never makes a false one.

mod arrivals;
mod caches;
mod code;
mod finding;
mod history;
mod kernel;
mod operation;
mod pages;
mod watch;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

pub use arrivals::Arrivals;
pub use code::FetchedCode;
pub use operation::{Operation, Time, Work};
pub use watch::{Watch, take_hdp_flush};

use super::gpu::Gpu;
use super::memory::{Mapping, Placement};
use super::monitor::Report;
use super::sync::lock;
use caches::{Caches, Level};
use finding::Finding;
use history::{History, Kind};
use operation::{QueueName, QueueOrder};
use pages::Extent;

/// What is known about the memory of one process, on all its GPUs.
pub struct Hazards(Mutex<State>);

struct State {
    now: Time,
    /// By the times at which their queues were made.
    queues: FxHashMap<Time, QueueOrder>,
    history: History,
    /// By GPU.
    caches: Vec<Caches>,
}

impl Hazards {
    pub fn new(gpus: &[Arc<Gpu>]) -> Self {
        let caches = gpus.iter().map(|gpu| Caches::new(gpu)).collect();
        let (queues, history) = Default::default();
        Self(Mutex::new(State { now: 0, queues, history, caches }))
    }

    pub fn allocated(&self, buffer: &Mapping) {
        if buffer.placement == Placement::Vram && buffer.cpu_access {
            lock(&self.0).caches[buffer.owner].note_unwritten(buffer.range());
        }
    }

    /// Forgets a buffer that leaves a GPU, and reports work that may still be using it (K32).
    pub fn unmapped(&self, gpu: usize, buffer: &Mapping) -> Option<Report> {
        let mut state = lock(&self.0);
        let whole = Extent::Range(buffer.range());
        let report = state.history.find_conflict(&whole, Kind::Store, |user| {
            let in_flight = user.operation.queue.gpu == gpu && !user.operation.is_announced();
            let (buffer, user) = (finding::describe(buffer), user.operation);
            in_flight.then(|| {
                let message = format!("{buffer} is unmapped before any signal that follows {user}");
                Report::error("K32", message)
            })
        });
        state.history.forget(gpu, buffer.range());
        state.caches[gpu].forget(buffer.range());
        report
    }

    pub fn freed(&self, buffer: &Mapping) {
        lock(&self.0).caches[buffer.owner].note_written(&buffer.range());
    }
}

impl State {
    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    /// Lets a queue tell of its work, which the packets that are already submitted cannot rely on.
    fn announce(&mut self, queue: QueueName, tell: impl FnOnce(&mut QueueOrder, Time)) {
        let (before, now) = (self.tick(), self.tick());
        let Some(order) = self.queues.get_mut(&queue.made) else { return };
        if order.has_unannounced() {
            tell(order, now);
            let rings = self.queues.values_mut().filter_map(|other| other.arrivals.as_mut());
            rings.for_each(|arrivals| arrivals.sample(before));
        }
    }

    /// Looks for an earlier access that races with this one, or whose data has not left GL2.
    fn check_order(
        &self,
        operation: &Operation,
        extent: &Extent<'_>,
        kind: Kind,
        is_cached: impl Fn(u64) -> bool,
    ) -> Option<Finding> {
        self.history.find_conflict(extent, kind, |earlier| {
            let other = earlier.operation;
            if !operation.follows(other) {
                return Some(Finding::race(operation, kind, &earlier));
            }
            let is_dirty = earlier.kind != Kind::Read
                && other.writes_through(other.queue.gpu)
                && !operation.writes_through(other.queue.gpu)
                && !self.caches[other.queue.gpu].has_written_back(other)
                && is_cached(earlier.address);
            is_dirty.then(|| Finding::dirty(operation, kind, &earlier))
        })
    }

    /// Outdates every GPU's copies of these bytes.
    fn write(&mut self, writer: &Arc<Operation>, extent: &Extent<'_>) {
        self.caches.iter_mut().for_each(|caches| caches.outdate(writer, extent));
    }

    /// Notes a write that is not checked, so that it is not put down to the CPU.
    fn forget_values(&mut self, range: Range<u64>) {
        self.caches.iter_mut().for_each(|caches| caches.forget_values(range.clone()));
    }

    fn flush_hdp(&mut self, gpu: usize) {
        let now = self.tick();
        self.caches[gpu].invalidate(Level::Hdp, now);
    }
}
