//! Dispatches and transfers, and which of them are sure to come before which.
//!
//! - An operation has *ended* once the hardware is sure to have finished it.
//! - It is *announced* once a signal has said so, which other queues and the CPU can rely on.
//! - A queue is *drained* when it waits for all its own work (P13, S4).
//! - A queue is *informed* when its present packet is submitted, and when it passes a wait. Either
//!   may follow any earlier signal, so it then knows of all that has been announced.
//!
//! A field with one of these names holds the time at which that happened, for a queue most lately.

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
}

#[derive(Clone, Copy)]
pub enum Work {
    /// The machine's `number`th dispatch.
    Kernel {
        number: u64,
        entry: u64,
    },
    Transfer {
        to: u64,
        bytes: u64,
    },
}

/// Its atomics change only under the lock of the process's hazards.
pub struct Operation {
    pub(super) queue: QueueName,
    pub(super) work: Work,
    began: Time,
    /// This and the next are its queue's, as they were when it began.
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

    /// Whether it is known to share this GPU's GL2 with that GPU's kernels.
    pub(super) fn writes_through(&self, gpu: usize) -> bool {
        self.is_kernel() && self.queue.gpu == gpu
    }

    /// Whether the two cannot overlap. Transfers on one queue have a check of their own (S4).
    pub(super) fn follows(&self, other: &Operation) -> bool {
        let in_order = other.began == self.began || other.began < self.drained || !self.is_kernel();
        (self.queue == other.queue && in_order) || other.announced.load(Relaxed) < self.informed
    }

    pub(super) fn ended_before(&self, time: Time) -> bool {
        self.ended.load(Relaxed) < time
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
            Self::Transfer { to, bytes } => write!(f, "the transfer of {bytes} bytes to {to:#x}"),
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
pub struct Timeline {
    drained: Time,
    pub informed: Time,
    pub arrivals: Option<Arrivals>,
    unannounced: VecDeque<Arc<Operation>>,
    /// A kernel that wrote where the CPU could read it but for GL2, and the address.
    pub cached_from_cpu: Option<(Arc<Operation>, u64)>,
}

impl Timeline {
    pub fn has_unannounced(&self) -> bool {
        !self.unannounced.is_empty()
    }

    pub fn begin(&mut self, queue: QueueName, work: Work, now: Time) -> Arc<Operation> {
        if self.unannounced.len() == MAX_UNANNOUNCED {
            self.announce(self.unannounced[0].just_after(), 0);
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
        self.unannounced.push_back(operation.clone());
        operation
    }

    fn running(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.unannounced.iter().rev().take_while(|operation| operation.began > self.drained)
    }

    pub fn drain(&mut self, now: Time) {
        self.running().for_each(|operation| operation.end(now));
        self.drained = now;
    }

    /// Lets everyone know that what began before `limit` has ended.
    pub fn announce(&mut self, limit: Time, now: Time) {
        let count = self.unannounced.partition_point(|operation| operation.began < limit);
        for operation in self.unannounced.drain(..count) {
            operation.end(now);
            operation.announced.store(now, Relaxed);
        }
    }

    /// A write that waits for nothing tells only of what the queue had waited for (P18, S5).
    pub fn write_at_once(&mut self, now: Time) {
        self.announce(self.drained, now);
        self.running().for_each(|operation| operation.overtaken.store(true, Relaxed));
    }
}
