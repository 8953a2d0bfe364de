//! The thread that wakes a platform's futures.
//!
//! It polls, since no interrupt follows a signal on CUDA, and one thread cannot sleep on a changing
//! set of them on AMD.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::{FAULT_INTERVAL, Ticket, check_devices, pause};
use crate::error::{Error, Result};
use crate::host::fork::ForkGuard;
use crate::host::sync::lock;
use crate::host::unwind::contain;

/// The thread ends after it has had nothing to watch for this long.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    new_entry: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// By a number that is never used again, so the last is the newest.
    entries: BTreeMap<u64, Entry>,
    next: u64,
    has_thread: bool,
}

#[derive(Debug)]
struct Entry {
    ticket: Ticket,
    since: Instant,
    deadline: Option<Instant>,
    waker: Waker,
}

/// An entry, which is removed when this is dropped.
#[derive(Debug)]
pub(super) struct Watch {
    watcher: Arc<Watcher>,
    number: u64,
    fork_guard: ForkGuard,
}

impl Watcher {
    /// Has `waker` woken once the ticket is reached, the deadline passes, or a device stops.
    pub(super) fn watch(
        self: &Arc<Self>,
        ticket: Ticket,
        deadline: Option<Instant>,
        waker: Waker,
    ) -> Result<Watch> {
        let mut state = lock(&self.state);
        if !state.has_thread {
            let (watcher, thread) =
                (self.clone(), std::thread::Builder::new().name("hcq-futures".into()));
            thread.spawn(move || watcher.run()).map_err(|error| Error::no_thread(&error))?;
            state.has_thread = true;
        }
        state.next += 1;
        let number = state.next;
        state.entries.insert(number, Entry { ticket, since: Instant::now(), deadline, waker });
        self.new_entry.notify_one();
        Ok(Watch { watcher: self.clone(), number, fork_guard: ForkGuard::new() })
    }

    fn run(&self) {
        let mut next_check = Instant::now() + FAULT_INTERVAL;
        loop {
            let waiting = self
                .new_entry
                .wait_timeout_while(lock(&self.state), LINGER, |state| state.entries.is_empty());
            let (mut state, _) = waiting.unwrap_or_else(PoisonError::into_inner);
            let Some(newest) = state.entries.values().next_back().map(|entry| entry.since) else {
                state.has_thread = false;
                return;
            };
            let now = Instant::now();
            let mut has_stopped = false;
            if now >= next_check {
                has_stopped =
                    check_devices(state.entries.values().map(|entry| &entry.ticket)).is_err();
                next_check = now + FAULT_INTERVAL;
            }
            // After a fault all are woken. Each future then asks its own device.
            let is_due = |entry: &Entry| {
                has_stopped
                    || entry.ticket.is_reached()
                    || entry.deadline.is_some_and(|time| now >= time)
            };
            let due: Vec<u64> = state
                .entries
                .iter()
                .filter(|(_, entry)| is_due(entry))
                .map(|(&number, _)| number)
                .collect();
            let due: Vec<_> =
                due.iter().filter_map(|number| state.entries.remove(number)).collect();
            // A waker may poll its future at once, which takes the lock.
            drop(state);
            // The tickets go first, so that a woken task which drops its device really closes it.
            let wakers: Vec<_> = due.into_iter().map(|entry| entry.waker).collect();
            for waker in wakers {
                contain(|| waker.wake());
            }
            pause(newest.elapsed());
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.fork_guard.is_same_process() {
            // Dropping a waker runs the executor's code, so that waits until the lock is released.
            let entry = lock(&self.watcher.state).entries.remove(&self.number);
            drop(entry);
        }
    }
}
