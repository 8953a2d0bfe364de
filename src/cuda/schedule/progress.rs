//! How far a queue has come, by a word that only its stream writes and that only rises.
//!
//! The word counts the stream's calls. A call's number is its *ticket*.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use super::slot::Slot;
use super::{Health, Lane, Scheduler};
use crate::backend::Fence;
use crate::error::{Awaited, Error, QueueState, Result};
use crate::host::sync::lock;

/// What a call or a submission counts as, where the API speaks of a ring's bytes.
pub(super) const ENTRY_BYTES: u64 = 64;

pub(super) struct Counter {
    pub scheduler: Arc<Scheduler>,
    /// The call that CUDA refused. Nothing was issued after it.
    pub failure: OnceLock<Error>,
    pub name: String,
    health: Arc<dyn Health>,
    lane: Weak<Lane>,
    /// Other streams may still wait for an earlier owner's tickets, so ours carry on from those.
    slot: Slot,
    first_ticket: u64,
    issued: AtomicU64,
    submitted: AtomicU64,
    ends: Mutex<Ends>,
}

#[derive(Default)]
struct Ends {
    completed: u64,
    /// The last ticket of each issued submission after those.
    tickets: VecDeque<u64>,
}

impl Counter {
    pub fn new(
        scheduler: &Arc<Scheduler>,
        health: Arc<dyn Health>,
        name: String,
        slot: Slot,
        lane: Weak<Lane>,
    ) -> Arc<Self> {
        let first_ticket = slot.word().load(Ordering::Acquire);
        let progress = Arc::new(Self {
            scheduler: scheduler.clone(),
            failure: OnceLock::new(),
            name,
            health,
            lane,
            slot,
            first_ticket,
            issued: AtomicU64::new(first_ticket),
            submitted: AtomicU64::new(0),
            ends: Mutex::default(),
        });
        scheduler.watch(&progress);
        progress
    }

    pub fn address(&self) -> u64 {
        self.slot.address()
    }

    pub fn issued(&self) -> u64 {
        self.issued.load(Ordering::Acquire)
    }

    /// Every call up to this ticket has finished.
    pub fn reached(&self) -> u64 {
        // A forked child has no such page.
        if self.scheduler.fork_guard.is_same_process() {
            self.slot.word().load(Ordering::Acquire)
        } else {
            0
        }
    }

    /// Whether the GPU has nothing of this queue left to run.
    pub fn is_idle(&self) -> bool {
        self.reached() >= self.issued() || self.health.fault().is_some()
    }

    /// Called under the queue's lock, as are the next three.
    pub fn count_call(&self) {
        self.issued.store(self.issued() + 1, Ordering::Release);
    }

    pub fn count_submission(&self) {
        self.submitted.store(self.submitted() + 1, Ordering::Release);
    }

    /// The last call ended a submission.
    pub fn end_submission(&self) {
        lock(&self.ends).tickets.push_back(self.issued());
    }

    /// Forgets the submissions that were not issued in full.
    pub fn cancel_rest(&self) {
        let ends = lock(&self.ends);
        self.submitted.store(ends.completed + ends.tickets.len() as u64, Ordering::Release);
    }

    pub fn check(&self) -> Result<()> {
        self.health.check()?;
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Waits for the work issued so far.
    pub fn drain(&self, timeout: Duration) -> Result<()> {
        let ticket = self.report_for_wait()?;
        let done = || self.reached() >= ticket || self.health.fault().is_some();
        self.scheduler.wait(timeout, done, || self.health.poll(), || Awaited::Idle)
    }

    pub fn wait_for(&self, count: u64, timeout: Duration, awaited: Awaited) -> Result<()> {
        self.report_for_wait()?;
        let check = || self.health.poll().and_then(|()| self.check());
        self.scheduler.wait(timeout, || self.completed() >= count, check, || awaited)
    }

    /// Gives the ticket that the word will reach without another submission.
    fn report_for_wait(&self) -> Result<u64> {
        self.scheduler.fork_guard.check()?;
        Ok(self.lane.upgrade().map_or_else(|| self.issued(), |lane| lane.report_for_wait()))
    }

    pub fn state_if_busy(&self) -> Option<QueueState> {
        let (completed, submitted) = (self.completed(), self.submitted());
        let pointer = |ticket: u64| ticket.saturating_sub(self.first_ticket) * ENTRY_BYTES;
        (completed < submitted).then(|| QueueState {
            name: self.name.clone(),
            read_pointer: pointer(self.reached()),
            write_pointer: pointer(self.issued()),
            submitted,
            completed,
            fault: self.health.fault().cloned(),
            packets: Vec::new(),
            work: None,
        })
    }
}

impl Fence for Counter {
    fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    fn completed(&self) -> u64 {
        let reached = self.reached();
        let mut ends = lock(&self.ends);
        while ends.tickets.front().is_some_and(|&ticket| ticket <= reached) {
            ends.tickets.pop_front();
            ends.completed += 1;
        }
        ends.completed
    }

    fn wait(&self, count: u64, timeout: Duration) -> Result<()> {
        self.wait_for(count, timeout, Awaited::Idle)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        if self.reached() < self.issued() {
            self.slot.retire();
        }
    }
}
