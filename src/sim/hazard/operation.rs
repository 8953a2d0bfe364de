//! Dispatches and transfers, and which of them are sure to come before which.
//!
//! - An operation has *ended* once the hardware is sure to have finished it.
//! - It is *announced* once a signal has said so, which other queues and the CPU can rely on.
//! - A queue is *drained* when it waits for all its own work (P13, S4).
//! - A queue is *informed* when its present packet is submitted, and when it passes a wait. Either
//!   may follow any earlier signal, so it then knows of all that has been announced.
//!
//! A field with one of these names holds the time at which that happened. For a queue, it is the
//! latest such time.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::arrivals::Arrivals;

/// Counts the events of one process.
pub type Time = u64;

const NEVER: Time = Time::MAX;
/// A queue that goes on for longer without a signal has its oldest operations taken as announced.
const MAX_UNANNOUNCED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueName {
    pub gpu: usize,
    pub id: u32,
    /// Tells it from an earlier queue with the same id.
    pub made: Time,
    /// Whether its GPU's command processor and SDMA are known to work outside GL2 (N7).
    pub engines_bypass_gl2: bool,
}

#[derive(Clone, Copy)]
pub enum Work {
    /// The machine's `number`th dispatch.
    Kernel { number: u64, entry: u64 },
    Transfer {
        to: u64,
        bytes: u64,
        /// Whether it is the command processor's (P26), and not an SDMA engine's.
        is_cp_dma: bool,
    },
}

/// Its atomics change only under the lock of the process's hazards.
pub struct Operation {
    pub(super) queue: QueueName,
    pub(super) work: Work,
    began: Time,
    /// This field and the next are copied from its queue when it begins.
    drained: Time,
    informed: Time,
    ended: AtomicU64,
    announced: AtomicU64,
    /// Whether its queue has since made a plain write, which a client may mistake for a signal.
    overtaken: AtomicBool,
    reported: AtomicBool,
}

impl Operation {
    pub(super) fn is_kernel(&self) -> bool {
        matches!(self.work, Work::Kernel { .. })
    }

    pub(super) fn is_cp_dma(&self) -> bool {
        matches!(self.work, Work::Transfer { is_cp_dma: true, .. })
    }

    /// Whether it is known to share this GPU's GL2 with that GPU's kernels.
    pub(super) fn writes_through(&self, gpu: usize) -> bool {
        self.queue.gpu == gpu
            && (self.is_kernel() || self.is_cp_dma() && !self.queue.engines_bypass_gl2)
    }

    /// Whether the two cannot overlap. Transfers on one queue have checks of their own (S4, P26).
    pub(super) fn follows(&self, other: &Operation) -> bool {
        let in_order = match (other.is_kernel(), self.is_kernel()) {
            (true, _) => other.began == self.began || other.began < self.drained,
            (false, true) => other.ended_before(self.began),
            (false, false) => true,
        };
        (self.queue == other.queue && in_order) || other.announced.load(Relaxed) < self.informed
    }

    pub(super) fn ended_before(&self, time: Time) -> bool {
        self.ended.load(Relaxed) < time
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended_before(NEVER)
    }

    pub(super) fn is_announced(&self) -> bool {
        self.announced.load(Relaxed) != NEVER
    }

    pub(super) fn is_overtaken(&self) -> bool {
        self.overtaken.load(Relaxed)
    }

    pub(super) fn end(&self, now: Time) {
        if self.ended.load(Relaxed) == NEVER {
            self.ended.store(now, Relaxed);
        }
    }

    fn announce(&self, now: Time) {
        self.end(now);
        self.announced.store(now, Relaxed);
    }

    pub(super) fn is_reported(&self) -> bool {
        self.reported.load(Relaxed)
    }

    /// Gives `true` once: a single report says enough about an operation.
    pub(super) fn claim_report(&self) -> bool {
        !self.reported.swap(true, Relaxed)
    }

    /// The first time by which it has begun.
    pub(super) fn just_after(&self) -> Time {
        self.began + 1
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel { number, entry } => write!(f, "dispatch {number} (kernel {entry:#x})"),
            Self::Transfer { to, bytes, is_cp_dma } => {
                let name = if *is_cp_dma { "DMA_DATA" } else { "transfer" };
                write!(f, "the {name} of {bytes} bytes to {to:#x}")
            }
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on GPU {}, queue {}", self.work, self.queue.gpu, self.queue.id)
    }
}

/// What one queue has done and has been told.
#[derive(Default)]
pub struct QueueOrder {
    drained: Time,
    pub informed: Time,
    pub arrivals: Option<Arrivals>,
    unannounced: VecDeque<Arc<Operation>>,
    /// The command processor's transfers, which are kept apart because only their own drain ends
    /// them. A signal after that announces them.
    unannounced_cp_dma: VecDeque<Arc<Operation>>,
    /// A kernel that wrote where the CPU could read it but for GL2, and the address.
    pub cached_from_cpu: Option<(Arc<Operation>, u64)>,
}

impl QueueOrder {
    pub fn has_unannounced(&self) -> bool {
        !self.unannounced.is_empty()
            || self.unannounced_cp_dma.front().is_some_and(|first| first.has_ended())
    }

    pub fn begin(&mut self, queue: QueueName, work: Work, now: Time) -> Arc<Operation> {
        if self.unannounced.len() == MAX_UNANNOUNCED {
            self.announce(self.unannounced[0].just_after(), 0);
        }
        if self.unannounced_cp_dma.len() == MAX_UNANNOUNCED {
            self.unannounced_cp_dma.drain(..1).for_each(|oldest| oldest.announce(0));
        }
        let operation = Arc::new(Operation {
            queue,
            work,
            began: now,
            drained: self.drained,
            informed: self.informed,
            ended: NEVER.into(),
            announced: NEVER.into(),
            overtaken: false.into(),
            reported: false.into(),
        });
        let list = if operation.is_cp_dma() {
            &mut self.unannounced_cp_dma
        } else {
            &mut self.unannounced
        };
        list.push_back(operation.clone());
        operation
    }

    fn running(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.unannounced.iter().rev().take_while(|operation| operation.began > self.drained)
    }

    pub fn drain(&mut self, now: Time) {
        self.running().for_each(|operation| operation.end(now));
        self.drained = now;
    }

    pub fn drain_cp_dma(&mut self, now: Time) {
        let running = self.unannounced_cp_dma.iter().rev().take_while(|it| !it.has_ended());
        running.for_each(|operation| operation.end(now));
    }

    fn announce_cp_dma(&mut self, limit: Time, now: Time) {
        let count =
            self.unannounced_cp_dma.partition_point(|operation| operation.ended_before(limit));
        self.unannounced_cp_dma.drain(..count).for_each(|operation| operation.announce(now));
    }

    /// Lets everyone know that what began before `limit` has ended.
    pub fn announce(&mut self, limit: Time, now: Time) {
        let count = self.unannounced.partition_point(|operation| operation.began < limit);
        self.unannounced.drain(..count).for_each(|operation| operation.announce(now));
        self.announce_cp_dma(limit, now);
    }

    /// A write that waits for nothing tells only of what the queue had waited for (P18, S5).
    pub fn write_at_once(&mut self, now: Time) {
        self.announce(self.drained, now);
        self.announce_cp_dma(now, now);
        self.running().for_each(|operation| operation.overtaken.store(true, Relaxed));
    }
}
