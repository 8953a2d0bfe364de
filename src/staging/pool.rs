//! The queue, slots and threads that are kept from one transfer to the next.

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::channel::Channel;
use super::team::{TEAM_BYTES, Team};
use super::transfer::{Direction, Transfer};
use crate::backend::submitter::Submitter;
use crate::backend::{Allocation, Device, Route};
use crate::error::{Error, Result};
use crate::info::Memory;

/// Only the queue and one team's slots are essential: without the rest, a transfer is just slower.
///
/// Between transfers, no copy of it is unfinished.
#[derive(Default)]
pub(super) struct Pool {
    /// Declared first, so that they stop before the memory that they name is freed. The second is
    /// for reading, on a device whose engines differ in speed by direction.
    channels: [Option<Channel>; 2],
    /// For each team, pinned memory and the offset of its slots there.
    slots: Vec<(Arc<dyn Allocation>, usize)>,
    threads: Option<ThreadPool>,
    /// The most threads, the caller's among them, that it has tried to start.
    width: usize,
    /// The most teams that it has tried to pin slots for.
    teams: usize,
}

/// What a pool lends to one transfer.
pub(super) struct Crew<'a> {
    /// The caller's is among them.
    pub threads: usize,
    pub channel: &'a Channel,
    /// At least one run of [`TEAM_BYTES`] of pinned memory, each from an offset.
    pub slots: &'a [(Arc<dyn Allocation>, usize)],
    helpers: Option<&'a ThreadPool>,
}

impl Crew<'_> {
    /// Calls `work` with each number below `count`, which is at most `threads`, all at once.
    pub fn run(&self, count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        let Some(helpers) = self.helpers else { return work(0) };
        let failure = OnceLock::new();
        let attend = |thread| {
            if let Err(error) = work(thread) {
                failure.get_or_init(|| error);
            }
        };
        outside_rayon(|| {
            helpers.in_place_scope(|scope| {
                (1..count).for_each(|thread| scope.spawn(move |_| attend(thread)));
                attend(0);
            })
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `work` for each member of each team, all at once.
    pub fn run_teams<I: Iterator<Item: Send> + Send>(
        &self,
        transfer: &Transfer<I>,
        work: impl Fn(&Team<'_, I>, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let (team_size, _) = transfer.direction.members_and_slots();
        let mut teams = Vec::new();
        for (first, (memory, start)) in (0..self.threads).step_by(team_size).zip(self.slots) {
            let members = team_size.min(self.threads - first);
            // SAFETY: each team has slots of its own, and a pool whose transfer fails is stopped.
            teams.push(unsafe { Team::new(members, transfer, self.channel, (&**memory, *start)) });
        }
        teams.iter().try_for_each(Team::begin)?;
        let count = teams.iter().map(|team| team.members).sum();
        self.run(count, |thread| work(&teams[thread / team_size], thread % team_size))
    }
}

impl Pool {
    /// Readies it for a transfer on `wanted` threads. If that transfer fails, the pool must be
    /// [abandoned](Self::abandon).
    pub fn crew(
        &mut self,
        device: &dyn Device,
        submitter: &Arc<Submitter>,
        (direction, wanted): (Direction, usize),
    ) -> Result<Crew<'_>> {
        let (team_size, _) = direction.members_and_slots();
        // In steps, since the threads are started anew.
        let width = wanted.next_power_of_two();
        self.start_threads(width);
        self.provide_slots(device, width.div_ceil(team_size))?;
        let is_read = direction == Direction::FromDevice;
        let engine = device
            .quickest_engines(if is_read { Route::ToHost } else { Route::FromHost })
            .first()
            .copied();
        let channel = match &mut self.channels[usize::from(is_read && engine.is_some())] {
            Some(channel) => channel,
            missing => missing.insert(Channel::new(device, submitter, engine)?),
        };
        channel.keep_tickets_low()?;
        let helpers = self.threads.as_ref().filter(|_| wanted > 1);
        let threads = if helpers.is_some() { wanted } else { 1 };
        Ok(Crew { threads, channel, slots: &self.slots, helpers })
    }

    /// Gives its queues back to the device. The next transfer makes one anew.
    pub fn release_queues(&mut self) {
        self.channels = Default::default();
    }

    /// Ends a pool whose transfer failed, and may yet touch `allocation`.
    pub fn abandon(mut self, allocation: &Arc<dyn Allocation>) {
        self.threads = None;
        // Unless the queue is known to have stopped, all that it names is kept for good.
        let named = ManuallyDrop::new((self, allocation.clone()));
        if named.0.channels.iter().flatten().all(|channel| channel.stop().is_ok()) {
            drop(ManuallyDrop::into_inner(named));
        }
    }

    fn start_threads(&mut self, width: usize) {
        if width > self.width.max(1) {
            let threads = ThreadPoolBuilder::new().num_threads(width - 1);
            self.threads = threads.thread_name(|_| "hcq-staging".into()).build().ok();
            self.width = width;
        }
    }

    fn provide_slots(&mut self, device: &dyn Device, teams: usize) -> Result<()> {
        if teams > self.teams {
            if self.pin(device, teams - self.slots.len()).is_err() && self.slots.is_empty() {
                self.pin(device, 1)?;
            }
            self.teams = teams;
        }
        Ok(())
    }

    /// Pinning has a high fixed cost, so all new teams share one allocation.
    fn pin(&mut self, device: &dyn Device, teams: usize) -> Result<()> {
        let memory = device.alloc(teams * TEAM_BYTES, Memory::Host)?;
        self.slots.extend((0..teams).map(|team| (memory.clone(), team * TEAM_BYTES)));
        Ok(())
    }
}

/// A worker of the caller's own rayon pool would take up that pool's other jobs while it waits for
/// ours, and one of those may need the lock that it holds.
fn outside_rayon(work: impl FnOnce() + Send) -> Result<()> {
    if rayon_core::current_thread_index().is_none() {
        work();
        return Ok(());
    }
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, work).map(drop))
        .map_err(|error| Error::no_thread(&error))
}
