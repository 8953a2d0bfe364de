//! The queue, slots and threads that are kept from one transfer to the next.

use std::sync::{Arc, OnceLock};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::channel::Channel;
use super::team::{TEAM_BYTES, Team};
use super::transfer::Transfer;
use crate::backend::submitter::Submitter;
use crate::backend::{Allocation, Device};
use crate::error::{Error, Result};
use crate::info::Memory;

/// Only the queue and one team's slots are essential: without the rest, a transfer is just slower.
///
/// Between transfers, no copy of it is unfinished.
#[derive(Default)]
pub(super) struct Pool {
    /// First, so that it stops before the memory that it names is freed.
    channel: Option<Channel>,
    /// For each team, pinned memory and the offset of its slots there.
    slots: Vec<(Arc<dyn Allocation>, usize)>,
    threads: Option<ThreadPool>,
    /// The most threads, the caller's among them, that it has tried to start.
    width: usize,
    /// The most teams that it has tried to pin slots for.
    teams: usize,
}

impl Pool {
    /// Calls `work` for each member of each team, all at once. After an error, the pool must be
    /// [abandoned](Self::abandon).
    pub fn run<I: Iterator<Item: Send> + Send>(
        &mut self,
        device: &dyn Device,
        submitter: &Arc<Submitter>,
        transfer: &Transfer<I>,
        work: impl Fn(&Team<'_, I>, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let wanted = transfer.shape.threads;
        let (team_size, _) = transfer.direction.members_and_slots();
        // In steps, since the threads are started anew.
        let width = wanted.next_power_of_two();
        self.start_threads(width);
        self.provide_slots(device, width.div_ceil(team_size))?;
        let channel = match &mut self.channel {
            Some(channel) => channel,
            missing => missing.insert(Channel::new(device, submitter)?),
        };
        channel.keep_tickets_low()?;
        let pool = self.threads.as_ref().filter(|_| wanted > 1);
        let threads = if pool.is_some() { wanted } else { 1 };
        let mut teams = Vec::new();
        for (first, (memory, start)) in (0..threads).step_by(team_size).zip(&self.slots) {
            let members = team_size.min(threads - first);
            // SAFETY: each team has slots of its own, and a pool whose transfer fails is stopped.
            teams.push(unsafe { Team::new(members, transfer, channel, (&**memory, *start)) });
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
