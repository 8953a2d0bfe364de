//! Events, their mailboxes, and sleeping on them (`kfd_events.c`).

mod ioctls;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::uapi;
use crate::sim::memory::Region;
use crate::sim::sync::lock;

pub const SIGNAL: u32 = 0;
pub const HARDWARE_EXCEPTION: u32 = 3;
pub const MEMORY: u32 = 8;

const MAILBOXES: u32 = 4096;
const IDLE: u64 = u64::MAX;
const FIRST_ID_WITHOUT_MAILBOX: u32 = 0x4000_0000;

const FOREVER: u32 = u32::MAX;
/// How long a sleeper can take to notice a Unix signal.
const SIGNAL_CHECK_PERIOD: Duration = Duration::from_millis(50);
const WAIT_COMPLETE: u32 = 0;
const WAIT_TIMEOUT: u32 = 1;
const WAIT_FAIL: u32 = 2;

/// The events of one process.
#[derive(Default)]
pub struct Events {
    table: Mutex<Table>,
    changed: Condvar,
}

#[derive(Default)]
struct Table {
    events: BTreeMap<u32, Event>,
    /// The mailboxes, and how many of them may be used.
    page: Option<(Arc<Region>, u32)>,
    created: u64,
}

struct Event {
    kind: u32,
    auto_reset: bool,
    signaled: bool,
    /// One more than the number of times that it was set.
    age: u64,
    sleepers: usize,
    /// Tells it from an earlier event with the same id.
    serial: u64,
    /// The details of the last exception.
    exception: Vec<u8>,
}

/// One entry of a `WAIT_EVENTS` in progress.
struct Waiter {
    id: u32,
    serial: u64,
    /// The event's age when it went to sleep; `None` if it did not have to.
    asleep_since: Option<u64>,
    wants_age: bool,
}

impl Event {
    /// An auto-reset event stays set only if nobody sleeps on it (E8).
    fn set(&mut self) {
        self.signaled = !self.auto_reset || self.sleepers == 0;
        self.age += 1;
    }
}

impl Waiter {
    fn activated(&self, event: &Event) -> bool {
        self.asleep_since != Some(event.age)
    }
}

impl Table {
    fn event_of(&mut self, waiter: &Waiter) -> Option<&mut Event> {
        self.events.get_mut(&waiter.id).filter(|event| event.serial == waiter.serial)
    }

    /// Fires an event if its mailbox has been written, and empties the mailbox (E5).
    fn deliver(&mut self, id: u32) -> bool {
        let (Some((page, _)), Some(event)) = (&self.page, self.events.get_mut(&id)) else {
            return false;
        };
        let written = id < MAILBOXES && page.cell(id).swap(IDLE, Ordering::SeqCst) != IDLE;
        if written {
            event.set();
        }
        written
    }

    /// `init_event_waiter`.
    fn enlist(&mut self, id: u32, last_age: u64) -> Option<Waiter> {
        let event = self.events.get_mut(&id)?;
        let wants_age = event.kind == SIGNAL && last_age != 0;
        let activated = event.signaled || (wants_age && last_age != event.age);
        event.signaled &= !event.auto_reset;
        event.sleepers += usize::from(!activated);
        let asleep_since = (!activated).then_some(event.age);
        Some(Waiter { id, serial: event.serial, asleep_since, wants_age })
    }

    /// `free_waiters`. An interrupted wait gives back the auto-reset wake-ups that it has used up.
    fn dismiss(&mut self, waiters: &[Waiter], interrupted: bool) {
        for waiter in waiters {
            let Some(event) = self.event_of(waiter) else { continue };
            event.sleepers -= usize::from(waiter.asleep_since.is_some());
            if interrupted && event.auto_reset && waiter.activated(event) {
                event.set();
            }
        }
    }

    /// `test_event_condition`.
    fn outcome(&mut self, waiters: &[Waiter], all: bool) -> u32 {
        let mut activated = 0;
        for waiter in waiters {
            match self.event_of(waiter).map(|event| waiter.activated(event)) {
                None => return WAIT_FAIL,
                Some(true) if !all => return WAIT_COMPLETE,
                Some(fired) => activated += usize::from(fired),
            }
        }
        if activated == waiters.len() { WAIT_COMPLETE } else { WAIT_TIMEOUT }
    }
}

impl Events {
    pub fn count(&self) -> usize {
        lock(&self.table).events.len()
    }

    pub fn has(&self, kind: u32) -> bool {
        let table = lock(&self.table);
        table.events.range(FIRST_ID_WITHOUT_MAILBOX..).any(|(_, event)| event.kind == kind)
    }

    /// `kfd_signal_event_interrupt`: if the id leads nowhere, every mailbox is looked at.
    pub fn interrupt(&self, id: u32) {
        let mut table = lock(&self.table);
        if !table.deliver(id) {
            let ids: Vec<u32> = table.events.range(..MAILBOXES).map(|(id, _)| *id).collect();
            for id in ids {
                table.deliver(id);
            }
        }
        drop(table);
        self.changed.notify_all();
    }

    /// Fires every event of an exception's kind that exists now (E9).
    pub fn raise(&self, kind: u32, details: &[u8]) {
        for event in lock(&self.table).events.values_mut().filter(|event| event.kind == kind) {
            event.exception = details.into();
            event.set();
        }
        self.changed.notify_all();
    }

    /// Sets a signal event from the CPU; gives `false` if there is none with this id.
    pub fn set(&self, id: u32) -> bool {
        self.change_signal(id, Event::set)
    }

    fn change_signal(&self, id: u32, change: fn(&mut Event)) -> bool {
        let mut table = lock(&self.table);
        let found = table.events.get_mut(&id).filter(|event| event.kind == SIGNAL).map(change);
        self.changed.notify_all();
        found.is_some()
    }

    /// Says too whether it was interrupted, and then leaves the time that remains in `args`.
    fn sleep<'a>(
        &self,
        mut table: MutexGuard<'a, Table>,
        waiters: &[Waiter],
        args: &mut uapi::WaitEvents,
        interrupted: &dyn Fn() -> bool,
    ) -> (MutexGuard<'a, Table>, Result<(), Errno>) {
        let timeout = match args.timeout {
            FOREVER => Duration::MAX,
            milliseconds => Duration::from_millis(milliseconds.into()),
        };
        let (start, all) = (Instant::now(), args.wait_for_all != 0);
        let remaining = || timeout.saturating_sub(start.elapsed());
        let pending = |table: &mut Table| table.outcome(waiters, all) == WAIT_TIMEOUT;
        loop {
            let slice = remaining().min(SIGNAL_CHECK_PERIOD);
            let woken = self.changed.wait_timeout_while(table, slice, pending);
            table = woken.unwrap_or_else(PoisonError::into_inner).0;
            if !pending(&mut table) || remaining().is_zero() {
                return (table, Ok(()));
            }
            if interrupted() {
                args.timeout = u32::try_from(remaining().as_millis()).unwrap_or(FOREVER);
                return (table, Err(Errno::EINTR));
            }
        }
    }
}
