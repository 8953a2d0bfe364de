//! A few threads and a few pinned slots: they fill or drain one while an engine moves the others.
//!
//! An engine wants long copies, since each costs it about 7 µs with its signal. A core wants short
//! ones, which stay in its cache. So a slot's piece is one copy for the engine, and a share for
//! each member. A member keeps to its own part of the slots, but takes over the shares of one that
//! is late.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::channel::{Channel, Ticket};
use super::shape::SHARE_BYTES;
use super::transfer::{Direction, Share, Transfer};
use crate::backend::Allocation;
use crate::error::{Error, Result};
use crate::host::sync::lock;

/// A team's pinned memory.
pub(super) const TEAM_BYTES: usize = 12 * SHARE_BYTES;
const MOST_SLOTS: usize = 4;
/// About what a share takes. Waking a member that slept would take a good part of that.
const AWAKE: Duration = Duration::from_micros(300);

impl Direction {
    /// The most members of a team, and the most slots that it uses if they fit.
    pub(super) fn members_and_slots(self) -> (usize, usize) {
        match self {
            // With a third slot, a member's shares no longer stay in its core's cache.
            Self::ToDevice => (6, 2),
            // What an engine writes is in no core's cache anyway. More copies in flight keep it
            // busy, and a smaller team gives its slot back sooner.
            Self::FromDevice => (4, MOST_SLOTS),
        }
    }
}

pub(super) struct Team<'a, I: Iterator> {
    pub members: usize,
    transfer: &'a Transfer<I>,
    channel: &'a Channel,
    /// Pinned, and this team's alone for [`TEAM_BYTES`] from that offset.
    memory: (&'a dyn Allocation, usize),
    slot_bytes: usize,
    state: Mutex<State<I::Item>>,
    changed: Condvar,
}

struct State<T> {
    slots: [Slot<T>; MOST_SLOTS],
    has_failed: bool,
}

struct Slot<T> {
    /// Its bytes of the transfer.
    piece: Range<usize>,
    /// The copy that must finish before the host touches it.
    ticket: Ticket,
    /// By member; `None` once taken.
    shares: Vec<Option<Share<T>>>,
    /// The shares that are not done. The last one counts until the slot has its next piece.
    unfinished: usize,
}

/// A share that a member has taken.
struct Task<T> {
    share: Share<T>,
    slot: usize,
    piece: Range<usize>,
    ticket: Ticket,
}

impl<'a, I: Iterator> Team<'a, I> {
    /// # Safety
    ///
    /// Nothing else uses the team's part of `memory`, until its members have returned `Ok` or the
    /// channel has stopped.
    pub unsafe fn new(
        members: usize,
        transfer: &'a Transfer<I>,
        channel: &'a Channel,
        memory: (&'a dyn Allocation, usize),
    ) -> Self {
        let idle = |_| Slot { piece: 0..0, ticket: 0, shares: Vec::new(), unfinished: 0 };
        let state = Mutex::new(State { slots: std::array::from_fn(idle), has_failed: false });
        let slot_bytes = members * transfer.shape.share_bytes;
        Self { members, transfer, channel, memory, slot_bytes, state, changed: Condvar::new() }
    }

    /// Gives each slot its first piece.
    pub fn begin(&self) -> Result<()> {
        let (_, slots) = self.transfer.direction.members_and_slots();
        (0..slots.min(TEAM_BYTES / self.slot_bytes)).try_for_each(|slot| self.advance(slot, 0..0))
    }

    /// Works until the transfer has no more. `handle` fills or drains a share's bytes of a slot.
    pub fn work(
        &self,
        member: usize,
        mut handle: impl FnMut(Share<I::Item>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let alarm = Alarm(self);
        while let Some(Task { share, slot, piece, ticket }) = self.take(member) {
            self.channel.wait(ticket)?;
            let bytes = self.bytes(slot, share.range.start - piece.start, share.range.len())?;
            // SAFETY: the slot's copy has finished, the next waits for this share, and no other
            // member has these bytes.
            handle(share, unsafe { &mut *bytes.as_ptr() })?;
            if self.is_last_to_finish(slot) {
                self.advance(slot, piece)?;
            }
        }
        std::mem::forget(alarm);
        let state = lock(&self.state);
        let last = state.slots.iter().map(|slot| slot.ticket).max().filter(|_| !state.has_failed);
        drop(state);
        self.channel.wait(last.unwrap_or(0))
    }

    fn take(&self, member: usize) -> Option<Task<I::Item>> {
        let (mut state, mut idle_since) = (lock(&self.state), None);
        while !state.has_failed && state.slots.iter().any(|slot| slot.unfinished > 0) {
            if let Some(task) = state.take(member, self.members) {
                return Some(task);
            }
            state = if idle_since.get_or_insert_with(Instant::now).elapsed() < AWAKE {
                drop(state);
                std::thread::yield_now();
                lock(&self.state)
            } else {
                // Those that it waits for have deadlines of their own.
                self.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
            };
        }
        None
    }

    fn is_last_to_finish(&self, slot: usize) -> bool {
        let unfinished = &mut lock(&self.state).slots[slot].unfinished;
        let is_last = *unfinished == 1;
        *unfinished -= usize::from(!is_last);
        is_last
    }

    /// The host is done with a slot's piece: starts a copy, and takes the next piece.
    fn advance(&self, slot: usize, done: Range<usize>) -> Result<()> {
        let shares = self.transfer.take(self.members);
        let piece = match (shares.first(), shares.last()) {
            (Some(first), Some(last)) => first.range.start..last.range.end,
            _ => 0..0,
        };
        let pinned = self.memory.0.address() + self.start_of(slot) as u64;
        let on_device = |range: &Range<usize>| self.transfer.address + range.start as u64;
        let ticket = match self.transfer.direction {
            Direction::ToDevice if !done.is_empty() => self.channel.copy(
                on_device(&done),
                pinned,
                done.len(),
                self.transfer.within_host,
            )?,
            Direction::FromDevice if !piece.is_empty() => self.channel.copy(
                pinned,
                on_device(&piece),
                piece.len(),
                self.transfer.within_host,
            )?,
            _ => 0,
        };
        let (unfinished, shares) = (shares.len(), shares.into_iter().map(Some).collect());
        lock(&self.state).slots[slot] = Slot { piece, ticket, shares, unfinished };
        if self.members > 1 {
            self.changed.notify_all();
        }
        Ok(())
    }

    fn start_of(&self, slot: usize) -> usize {
        self.memory.1 + slot * self.slot_bytes
    }

    fn bytes(&self, slot: usize, offset: usize, len: usize) -> Result<NonNull<[u8]>> {
        assert!(offset + len <= self.slot_bytes && (slot + 1) * self.slot_bytes <= TEAM_BYTES);
        let unmapped = || Error::Unsupported("the host cannot reach pinned memory".into());
        let host = self.memory.0.host()?.ok_or_else(unmapped)?;
        // SAFETY: the offset is within the team's part of the allocation.
        let start = unsafe { host.add(self.start_of(slot) + offset) };
        Ok(NonNull::slice_from_raw_parts(start, len))
    }
}

impl<T> State<T> {
    /// The member's own share, or else any, of the earliest piece that has one.
    fn take(&mut self, member: usize, members: usize) -> Option<Task<T>> {
        let mut earliest_first: [usize; MOST_SLOTS] = std::array::from_fn(|slot| slot);
        earliest_first.sort_by_key(|&slot| self.slots[slot].piece.start);
        let own = earliest_first.map(|slot| (slot, member));
        let any =
            earliest_first.into_iter().flat_map(|slot| (0..members).map(move |at| (slot, at)));
        own.into_iter().chain(any).find_map(|(slot, place)| {
            let Slot { piece, ticket, shares, .. } = &mut self.slots[slot];
            let share = shares.get_mut(place)?.take()?;
            Some(Task { share, slot, piece: piece.clone(), ticket: *ticket })
        })
    }
}

/// Calls off the transfer if a member leaves early, by an error or a panic.
struct Alarm<'a, 'b, I: Iterator>(&'b Team<'a, I>);

impl<I: Iterator> Drop for Alarm<'_, '_, I> {
    fn drop(&mut self) {
        self.0.transfer.cancel();
        lock(&self.0.state).has_failed = true;
        self.0.changed.notify_all();
    }
}
