//! KFD's events: how a host thread sleeps until a GPU interrupts or faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::amd::kfd::uapi::{self, EventData};
use crate::amd::kfd::{Kfd, Vm, address_of, since};
use crate::amd::memory::bo::{Bo, Heap};
use crate::amd::packets::Mailbox;
use crate::error::{Fault, Result};

/// Signals share this many events, so that one interrupt seldom wakes an unrelated sleeper.
pub const WAKERS: usize = 16;
const MAILBOX_BYTES: usize = size_of::<u64>();
/// KFD counts how often an event has fired, starting from this age. A waiter that passes the age it
/// last saw returns at once if it has missed a wake-up; an age of 0 turns that off (E8).
const FIRST_AGE: u64 = 1;

/// One of the events that signals share, and the number of threads that sleep on it.
struct Waker {
    mailbox: Mailbox,
    sleepers: AtomicU32,
}

/// An event for faults or resets. It stays set once it has fired, so that a fault cannot slip past a
/// waiter that is timing out (E9).
struct FaultEvent {
    event_type: u32,
    id: AtomicU32,
}

impl FaultEvent {
    fn new(kfd: &Kfd, event_type: u32) -> Result<Self> {
        let event = Self { event_type, id: AtomicU32::new(0) };
        event.replace(kfd, 0).map(|()| event)
    }

    fn id(&self) -> u32 {
        self.id.load(Ordering::Acquire)
    }

    /// Puts a new event in place of one that has fired. KFD cannot clear this kind, and while it is
    /// set, no thread that waits for another GPU could sleep. The old one is not destroyed, since
    /// that would fail the waits that name it (E6).
    fn replace(&self, kfd: &Kfd, fired: u32) -> Result<()> {
        if self.id() == fired {
            let request = uapi::CreateEvent { event_type: self.event_type, ..Default::default() };
            self.id.store(kfd.call(request)?.event_id, Ordering::Release);
        }
        Ok(())
    }
}

pub struct Events {
    kfd: Arc<Kfd>,
    wakers: Vec<Waker>,
    /// Set by the kernel when it writes a queue's error cell (E11).
    pub queue_error: u32,
    memory_fault: FaultEvent,
    reset: FaultEvent,
    page: Arc<EventPage>,
}

/// An event that one thread has to itself, so that no other can take its wake-ups (E8).
pub struct Interrupt {
    pub mailbox: Mailbox,
    kfd: Arc<Kfd>,
}

/// A thread that sleeps on the fault events, and perhaps on one waker too.
pub struct Sleeper<'a> {
    events: &'a Events,
    waker: Option<&'a Waker>,
    age: u64,
}

/// The faults that a sleeper found when it woke, each with its `gpu_id` if Linux tells that.
pub struct Waking {
    pub memory_fault: Option<(u32, Fault)>,
    pub reset: Option<(Option<u32>, Fault)>,
    fired_memory_event: Option<u32>,
    fired_reset_event: Option<u32>,
}

/// The mailboxes through which engines raise events. KFD takes one such page from a process, and
/// keeps it until the process ends (E2).
pub struct EventPage {
    kfd: Arc<Kfd>,
    bo: Bo,
    first_event: u32,
}

impl EventPage {
    pub fn create(vm: &Arc<Vm>, gpu_ids: &[u32]) -> Result<Self> {
        let mut bo = Bo::new(vm, Heap::Gtt, uapi::KFD_SIGNAL_EVENT_LIMIT * MAILBOX_BYTES)?;
        bo.map_on(gpu_ids)?;
        // The first event must give KFD this page, or it makes one of its own that no GPU can
        // reach (E2, E3).
        let first_event = signal_event(&vm.kfd, bo.handle())?.event_id;
        bo.make_permanent();
        Ok(Self { kfd: vm.kfd.clone(), bo, first_event })
    }

    fn new_mailbox(&self) -> Result<Mailbox> {
        let event = signal_event(&self.kfd, 0)?;
        let address = self.bo.address() + u64::from(event.event_slot_index) * MAILBOX_BYTES as u64;
        Ok(Mailbox { address, event_id: event.event_id })
    }
}

fn signal_event(kfd: &Kfd, event_page_offset: u64) -> Result<uapi::CreateEvent> {
    kfd.call(uapi::CreateEvent {
        event_page_offset,
        event_type: uapi::KFD_IOC_EVENT_SIGNAL,
        auto_reset: 1,
        ..Default::default()
    })
}

impl Events {
    pub fn create(page: &Arc<EventPage>) -> Result<Self> {
        let kfd = &page.kfd;
        let waker = |_| Ok(Waker { mailbox: page.new_mailbox()?, sleepers: AtomicU32::new(0) });
        Ok(Self {
            kfd: kfd.clone(),
            wakers: (0..WAKERS).map(waker).collect::<Result<_>>()?,
            queue_error: page.first_event,
            memory_fault: FaultEvent::new(kfd, uapi::KFD_IOC_EVENT_MEMORY)?,
            reset: FaultEvent::new(kfd, uapi::KFD_IOC_EVENT_HW_EXCEPTION)?,
            page: page.clone(),
        })
    }

    pub fn new_interrupt(&self) -> Result<Interrupt> {
        Ok(Interrupt { mailbox: self.page.new_mailbox()?, kfd: self.kfd.clone() })
    }

    /// Replaces the fault events that have fired. Their faults must have been noted first, since
    /// other threads no longer see them after this.
    pub fn rearm(&self, waking: &Waking) -> Result<()> {
        waking.fired_memory_event.map_or(Ok(()), |id| self.memory_fault.replace(&self.kfd, id))?;
        waking.fired_reset_event.map_or(Ok(()), |id| self.reset.replace(&self.kfd, id))
    }

    #[inline]
    pub fn mailbox(&self, waker: u32) -> Mailbox {
        self.wakers[waker as usize].mailbox
    }

    /// Wakes those who sleep on a waker, after the host has stored a value with `SeqCst`.
    pub fn wake(&self, waker: u32) -> Result<()> {
        let Waker { mailbox, sleepers } = &self.wakers[waker as usize];
        if sleepers.load(Ordering::SeqCst) > 0 {
            self.kfd.call(uapi::SetEvent { event_id: mailbox.event_id, pad: 0 })?;
        }
        Ok(())
    }

    /// Registers a sleeper. The caller must read its signal once more before it sleeps, since a
    /// store that came earlier woke nobody.
    pub fn sleeper(&self, waker: Option<u32>) -> Sleeper<'_> {
        let waker = waker.map(|waker| &self.wakers[waker as usize]);
        if let Some(waker) = waker {
            waker.sleepers.fetch_add(1, Ordering::SeqCst);
        }
        let age = if self.kfd.minor_version >= since::EVENT_AGE { FIRST_AGE } else { 0 };
        Sleeper { events: self, waker, age }
    }
}

impl Sleeper<'_> {
    /// Sleeps until an event fires, or gives `None` when the time is up. Waking says nothing about
    /// any signal, whose memory the caller must read (E5).
    pub fn sleep(&mut self, milliseconds: u32) -> Result<Option<Waking>> {
        let Events { kfd, memory_fault, reset, queue_error, .. } = self.events;
        let wake = self.waker.map_or(0, |waker| waker.mailbox.event_id);
        // The kernel writes only the entries that fired, so all start clear (E7).
        let mut entries = [memory_fault.id(), reset.id(), *queue_error, wake]
            .map(|event_id| EventData { event_id, ..Default::default() });
        entries[3].memory_exception_data[0] = self.age;
        let count = if self.waker.is_some() { 4 } else { 3 };
        if !wait_for_any(kfd, &mut entries[..count], milliseconds)? {
            return Ok(None);
        }
        let [memory_entry, mut reset_entry, _, wake_entry] = entries;
        self.age = wake_entry.memory_exception_data[0];

        // An older kernel fills in nothing for a reset, so that event must be asked alone (E10).
        let was_reset = kfd.minor_version < since::RESET_DATA
            && wait_for_any(kfd, std::slice::from_mut(&mut reset_entry), 0)?;
        let [hardware, _]: [uapi::HardwareException; 2] =
            bytemuck::cast(reset_entry.memory_exception_data);
        let reset = (was_reset || hardware.gpu_id != 0).then(|| {
            let gpu_id = Some(hardware.gpu_id).filter(|&gpu_id| gpu_id != 0);
            (gpu_id, Fault::Reset { memory_lost: gpu_id.is_none() || hardware.memory_lost != 0 })
        });
        let memory: uapi::MemoryException = bytemuck::cast(memory_entry.memory_exception_data);
        // A reset for an ECC error also fires the memory event, with no page (E10).
        let is_page_fault = memory.gpu_id != 0 && (memory.va != 0 || reset.is_none());
        // On gfx11, "read only" means just that the access was a write (E10).
        let fault = Fault::Memory { page: memory.va, write: memory.failure.read_only != 0 };
        Ok(Some(Waking {
            fired_memory_event: (memory.gpu_id != 0).then_some(memory_entry.event_id),
            fired_reset_event: reset.is_some().then_some(reset_entry.event_id),
            memory_fault: is_page_fault.then_some((memory.gpu_id, fault)),
            reset,
        }))
    }
}

impl Interrupt {
    /// Sleeps until it is raised, or for this long. It returns at once if it was raised meanwhile.
    pub fn sleep(&self, time: Duration) {
        let mut entry = [EventData { event_id: self.mailbox.event_id, ..Default::default() }];
        if wait_for_any(&self.kfd, &mut entry, time.as_millis().max(1) as u32).is_err() {
            std::thread::sleep(time);
        }
    }

    /// If this fails, the sleeper still wakes when its time is up.
    pub fn raise(&self) {
        let _ = self.kfd.call(uapi::SetEvent { event_id: self.mailbox.event_id, pad: 0 });
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        let _ = self.kfd.call(uapi::DestroyEvent { event_id: self.mailbox.event_id, pad: 0 });
    }
}

/// Returns whether one of the events has fired. A timeout is no error (E6).
fn wait_for_any(kfd: &Kfd, entries: &mut [EventData], milliseconds: u32) -> Result<bool> {
    let request = uapi::WaitEvents {
        num_events: entries.len() as u32,
        events_ptr: address_of(entries),
        timeout: milliseconds,
        ..Default::default()
    };
    // SAFETY: the array has that many entries.
    Ok(unsafe { kfd.call_unchecked(request) }?.wait_result == uapi::KFD_IOC_WAIT_RESULT_COMPLETE)
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        if let Some(waker) = self.waker {
            waker.sleepers.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
