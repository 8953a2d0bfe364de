//! Events, their mailboxes, and sleeping on them (`kfd_events.c`).

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::lowest_free;
use super::process::{KfdProcess, host_errno};
use super::uapi::{self, EventEntry};
use crate::sim::config::Linux;
use crate::sim::memory::{Pages, Placement, Region};
use crate::sim::sync::lock;

pub const SIGNAL: u32 = 0;
pub const HARDWARE_EXCEPTION: u32 = 3;
pub const MEMORY: u32 = 8;
/// Debug events have a mailbox, as signal events do.
const DEBUG: u32 = 5;

const MAILBOXES: u32 = 4096;
const PAGE_BYTES: u64 = MAILBOXES as u64 * 8;
/// How many mailboxes a page has that the kernel allocated for itself.
const KERNEL_PAGE_MAILBOXES: u32 = 256;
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
    /// A sleeper uses up an auto-reset wake-up (E8).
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

impl KfdProcess {
    /// `kfd_kmap_event_page`.
    fn set_event_page(&self, handle: u64) -> Result<(), Errno> {
        let refuse = |problem: &str| {
            let message = format!("handle {handle:#x} cannot be the event page: {problem}");
            self.kernel.refuse(Errno::EINVAL, "E2", message)
        };
        let mut state = lock(&self.state);
        let mut table = lock(&self.events.table);
        if table.page.is_some() {
            return Err(refuse("the process has one"));
        }
        let owner = self.kernel.gpus.iter().find(|gpu| u64::from(gpu.id) == handle >> 32);
        let allocation = owner.and_then(|owner| state.allocation(owner, handle));
        let mapping = &allocation.ok_or_else(|| refuse("no allocation has it"))?.mapping;
        let Pages::Device(page) = &mapping.pages else { return Err(refuse("it is a userptr")) };
        if mapping.size < PAGE_BYTES {
            return Err(refuse("it is under 32768 bytes"));
        }
        if mapping.placement != Placement::Gtt || !mapping.uncached {
            self.kernel.error("E2", "the event page is not uncached GTT");
        }
        page.write(0, &[0xFF; PAGE_BYTES as usize]);
        table.page = Some((page.clone(), MAILBOXES));
        state.event_page = Some(handle);
        Ok(())
    }

    /// Takes a free mailbox, whose index is the id of its event.
    fn take_mailbox(&self, table: &mut Table) -> Result<u32, Errno> {
        let id = lowest_free(1, table.events.keys().copied());
        let (page, limit) = match &mut table.page {
            Some(page) => page,
            none => {
                self.kernel.error("E3", "a signal event before the event page: no GPU reaches it");
                let page = self.kfd_file.append(PAGE_BYTES).map_err(host_errno)?;
                none.insert((Arc::new(page), KERNEL_PAGE_MAILBOXES))
            }
        };
        if id >= *limit {
            return Err(Errno::ENOSPC);
        }
        page.cell(id).store(IDLE, Ordering::SeqCst);
        Ok(id)
    }

    pub(super) fn create_event(&self, args: &mut uapi::CreateEvent) -> Result<(), Errno> {
        if args.event_page_offset != 0 {
            self.set_event_page(args.event_page_offset)?;
        }
        let (kind, auto_reset) = (args.event_type, args.auto_reset != 0);
        if kind > MEMORY {
            self.kernel.error("E1", format!("there is no event type {kind}"));
        }
        if auto_reset && matches!(kind, MEMORY | HARDWARE_EXCEPTION) {
            self.kernel.warn("E9", "only one waiter sees an auto-reset exception event");
        }
        let mut table = lock(&self.events.table);
        args.event_page_offset = 0;
        let id = if matches!(kind, SIGNAL | DEBUG) {
            args.event_slot_index = self.take_mailbox(&mut table)?;
            args.event_page_offset = uapi::MMAP_TYPE_EVENTS;
            args.event_slot_index
        } else {
            lowest_free(FIRST_ID_WITHOUT_MAILBOX, table.events.keys().copied())
        };
        table.created += 1;
        let (serial, exception) = (table.created, Vec::new());
        let event =
            Event { kind, auto_reset, signaled: false, age: 1, sleepers: 0, serial, exception };
        table.events.insert(id, event);
        (args.event_id, args.event_trigger_data) = (id, id);
        Ok(())
    }

    fn require_event(&self, ioctl: &str, args: &uapi::ObjectId, found: bool) -> Result<(), Errno> {
        self.check_padding(ioctl, args.pad);
        if found {
            return Ok(());
        }
        let message = format!("{ioctl} finds no fitting event with id {:#x}", args.id);
        Err(self.kernel.refuse(Errno::EINVAL, "E6", message))
    }

    pub(super) fn destroy_event(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        let found = lock(&self.events.table).events.remove(&args.id).is_some();
        self.events.changed.notify_all();
        self.require_event("DESTROY_EVENT", args, found)
    }

    pub(super) fn set_event(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        self.require_event("SET_EVENT", args, self.events.set(args.id))
    }

    pub(super) fn reset_event(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        let found = self.events.change_signal(args.id, |event| event.signaled = false);
        self.require_event("RESET_EVENT", args, found)
    }

    pub(super) fn wait_events(
        &self,
        args: &mut uapi::WaitEvents,
        interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Errno> {
        if args.timeout == FOREVER {
            self.kernel.warn("E8", "WAIT_EVENTS without a timeout can sleep through its wake-up");
        }
        let mut waiters = Vec::new();
        let mut table = lock(&self.events.table);
        let mut result = self.enlist(&mut table, args, &mut waiters).map(|()| WAIT_TIMEOUT);
        if result.is_ok() {
            let slept;
            (table, slept) = self.events.sleep(table, &waiters, args, interrupted);
            result = slept.and_then(|()| self.conclude(&mut table, args, &waiters));
        }
        let was_interrupted = result == Err(Errno::EINTR);
        table.dismiss(&waiters, was_interrupted);
        if was_interrupted {
            self.events.changed.notify_all();
        }
        args.wait_result = result.unwrap_or(WAIT_FAIL);
        result.map(drop)
    }

    fn enlist(
        &self,
        table: &mut Table,
        args: &uapi::WaitEvents,
        waiters: &mut Vec<Waiter>,
    ) -> Result<(), Errno> {
        for index in 0..args.num_events as usize {
            let entry: EventEntry = self.client.get(entry_address(args, index))?;
            if entry.extension != 0 || entry.pad != 0 {
                self.kernel.error("E7", format!("entry {index} has data beside its event_id"));
            }
            let last_age = if self.linux() == Linux::V6_1 { 0 } else { entry.data[0] };
            waiters.push(table.enlist(entry.event_id, last_age).ok_or_else(|| {
                let message = format!("WAIT_EVENTS finds no event with id {:#x}", entry.event_id);
                self.kernel.refuse(Errno::EINVAL, "E6", message)
            })?);
        }
        Ok(())
    }

    /// Gives the wait's result, and writes the entries that fired and no others (E7).
    fn conclude(
        &self,
        table: &mut Table,
        args: &uapi::WaitEvents,
        waiters: &[Waiter],
    ) -> Result<u32, Errno> {
        let destroyed = |errno| self.kernel.refuse(errno, "E6", "an awaited event was destroyed");
        match table.outcome(waiters, args.wait_for_all != 0) {
            WAIT_TIMEOUT => return Ok(WAIT_TIMEOUT),
            WAIT_FAIL => return Err(destroyed(Errno::EIO)),
            _ => {}
        }
        for (index, waiter) in waiters.iter().enumerate() {
            let event = table.event_of(waiter).ok_or_else(|| destroyed(Errno::EINVAL))?;
            let data =
                if waiter.wants_age { bytemuck::bytes_of(&event.age) } else { &event.exception };
            // In 6.1, copy_signaled_event_data knows only memory events (E10).
            let copied = event.kind == MEMORY || self.kernel.config.linux != Linux::V6_1;
            if waiter.activated(event) && copied && !data.is_empty() {
                self.client.put(entry_address(args, index), data)?;
            }
        }
        Ok(WAIT_COMPLETE)
    }
}

fn entry_address(args: &uapi::WaitEvents, index: usize) -> u64 {
    args.events_address.wrapping_add((index * size_of::<EventEntry>()) as u64)
}
