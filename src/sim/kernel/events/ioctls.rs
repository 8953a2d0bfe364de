//! The ioctls that create, set and wait for events.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::{
    Event, FIRST_ID_WITHOUT_MAILBOX, FOREVER, HARDWARE_EXCEPTION, IDLE, MAILBOXES, MEMORY, SIGNAL,
    Table, WAIT_COMPLETE, WAIT_FAIL, WAIT_TIMEOUT, Waiter,
};
use crate::sim::config::Linux;
use crate::sim::kernel::lowest_free;
use crate::sim::kernel::process::{KfdProcess, host_errno};
use crate::sim::kernel::uapi::{self, EventEntry};
use crate::sim::memory::{Pages, Placement};
use crate::sim::sync::lock;

/// Debug events have a mailbox, as signal events do.
const DEBUG: u32 = 5;
const PAGE_BYTES: u64 = MAILBOXES as u64 * 8;
/// How many mailboxes a page has that the kernel allocated for itself.
const KERNEL_PAGE_MAILBOXES: u32 = 256;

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
        let owner = self.kernel.gpus().find(|gpu| u64::from(gpu.id) == handle >> 32);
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

    pub fn create_event(&self, args: &mut uapi::CreateEvent) -> Result<(), Errno> {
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

    pub fn destroy_event(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        let found = lock(&self.events.table).events.remove(&args.id).is_some();
        self.events.changed.notify_all();
        self.require_event("DESTROY_EVENT", args, found)
    }

    pub fn set_event(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        self.require_event("SET_EVENT", args, self.events.set(args.id))
    }

    pub fn reset_event(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        let found = self.events.change_signal(args.id, |event| event.signaled = false);
        self.require_event("RESET_EVENT", args, found)
    }

    pub fn wait_events(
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
