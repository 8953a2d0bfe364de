//! The queue, slots and threads that are kept from one transfer to the next.

use std::sync::{Arc, OnceLock};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::channel::Channel;
use super::team::{MOST_MEMBERS, Team};
use super::transfer::Transfer;
use crate::backend::{Allocation, Device};
use crate::error::{Error, Result};
use crate::info::Memory;
use crate::tap::Tap;

/// Only the queue and one team's slots are essential: without the rest, a transfer is just slower.
///
/// Between transfers, no copy of it is unfinished.
pub(super) struct Pool {
    /// First, so that it stops before the memory that it names is freed.
    channel: Option<Channel>,
    /// For each team, pinned memory and the offset of its slots there.
    slots: Vec<(Arc<dyn Allocation>, usize)>,
    threads: Option<ThreadPool>,
    /// The most threads, the caller's among them, that it has tried to provide for.
    width: usize,
    team_bytes: usize,
}

impl Pool {
    pub fn new(team_bytes: usize) -> Self {
        Self { channel: None, slots: Vec::new(), threads: None, width: 0, team_bytes }
    }

    /// Leaves a new pool in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.team_bytes))
    }

    /// Calls `work` for each member of each team, all at once. After an error, the pool must be
    /// [abandoned](Self::abandon).
    pub fn run<I: Iterator<Item: Send> + Send>(
        &mut self,
        device: &dyn Device,
        tap: &Arc<Tap>,
        transfer: &Transfer<I>,
        work: impl Fn(&Team<'_, I>, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let wanted = transfer.shape.threads;
        if wanted > self.width {
            // In steps, since the threads are started anew.
            self.grow(device, wanted.next_power_of_two())?;
        }
        let channel = match &mut self.channel {
            Some(channel) => channel,
            missing => missing.insert(Channel::new(device, tap)?),
        };
        channel.keep_tickets_low()?;
        let pool = self.threads.as_ref().filter(|_| wanted > 1);
        let threads = if pool.is_some() { wanted } else { 1 };
        let mut teams = Vec::new();
        for (first, (memory, start)) in (0..threads).step_by(MOST_MEMBERS).zip(&self.slots) {
            let members = MOST_MEMBERS.min(threads - first);
            let memory = (&**memory, *start..start + self.team_bytes);
            // SAFETY: each team has slots of its own, and a pool whose transfer fails is stopped.
            teams.push(unsafe { Team::new(members, transfer, channel, memory) });
        }
        teams.iter().try_for_each(Team::begin)?;
        let Some(pool) = pool else { return work(&teams[0], 0) };

        let failure = OnceLock::new();
        let attend = |team, member| {
            if let Err(error) = work(team, member) {
                failure.get_or_init(|| error);
            }
        };
        outside_rayon(|| {
            pool.in_place_scope(|scope| {
                let members =
                    teams.iter().flat_map(|team| (0..team.members).map(move |at| (team, at)));
                members
                    .skip(1)
                    .for_each(|(team, member)| scope.spawn(move |_| attend(team, member)));
                attend(&teams[0], 0);
            })
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Ends a pool whose transfer failed, and may yet touch `allocation`.
    pub fn abandon(mut self, allocation: &Arc<dyn Allocation>) {
        self.threads = None;
        if self.channel.as_ref().is_some_and(|channel| channel.stop().is_err()) {
            std::mem::forget((self, allocation.clone()));
        }
    }

    fn grow(&mut self, device: &dyn Device, width: usize) -> Result<()> {
        if width > 1 {
            let threads = ThreadPoolBuilder::new().num_threads(width - 1);
            self.threads = threads.thread_name(|_| "hcq-staging".into()).build().ok();
        }
        let missing = width.div_ceil(MOST_MEMBERS) - self.slots.len();
        if missing > 0 && self.pin(device, missing).is_err() && self.slots.is_empty() {
            self.pin(device, 1)?;
        }
        self.width = width;
        Ok(())
    }

    /// Pinning has a high fixed cost, so all new teams share one allocation.
    fn pin(&mut self, device: &dyn Device, teams: usize) -> Result<()> {
        let memory = device.alloc(teams * self.team_bytes, Memory::Host)?;
        self.slots.extend((0..teams).map(|team| (memory.clone(), team * self.team_bytes)));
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
