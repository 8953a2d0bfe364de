//! The share of a dispatch that one host thread runs.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::access::{Bus, Footprint};
use super::code::Code;
use super::environment::{Clock, Environment};
use super::execute::{Unit, Workspace};
use super::group::{Group, ItemIds};
use super::launch::Launch;
use super::memory::Memory;
use super::stop::Stop;

const SLICE: Duration = Duration::from_millis(2);
/// Instructions between two looks at the time. A tiny dispatch never looks.
const CLOCK_INTERVAL: u64 = 4096;
/// Finished work-groups whose memory is kept for the next dispatch.
const SPARE_GROUPS: usize = 4;
/// The most work-groups that change places with each other.
const SHUFFLED_GROUPS: u32 = 64;

/// How the next dispatch is run.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether to record what each slice touches.
    pub footprints: bool,
    /// Seeds the order of work-groups that a card would run at once.
    pub group_order: Option<u64>,
}

/// What the workers of a dispatch share.
#[derive(Default)]
pub struct Job {
    pub launch: Launch,
    options: Options,
    next_group: AtomicU64,
    next_seat: AtomicU32,
}

impl Job {
    pub fn new(launch: Launch, options: Options) -> Self {
        Self { launch, options, ..Self::default() }
    }

    /// Work-groups that have not started.
    pub fn waiting(&self) -> u64 {
        self.launch.group_count.saturating_sub(self.next_group.load(Relaxed))
    }

    fn take_group(&self) -> Option<u64> {
        if self.waiting() == 0 {
            return None;
        }
        let next = self.next_group.fetch_add(1, Relaxed);
        (next < self.launch.group_count).then(|| self.reorder(next))
    }

    /// A card starts work-groups in order, and one may wait for an earlier one. So only those
    /// change places that fit on the chip together: each batch is rotated, and perhaps reversed.
    fn reorder(&self, index: u64) -> u64 {
        let Some(seed) = self.options.group_order else { return index };
        let batch = u64::from(self.launch.seats.min(SHUFFLED_GROUPS));
        let first = index - index % batch;
        let len = batch.min(self.launch.group_count - first);
        let place = (index - first + (seed >> 1)) % len;
        first + if seed & 1 == 0 { place } else { len - 1 - place }
    }

    fn take_seat(&self) -> Option<u32> {
        let take = |next| (next < self.launch.seats).then(|| next + 1);
        self.next_seat.fetch_update(Relaxed, Relaxed, take).ok()
    }
}

/// Runs work-groups one after another, and several in turn when they take long, because they may
/// be waiting for ones that the hardware would have started by now.
#[derive(Default)]
#[repr(align(128))]
pub struct Worker {
    pub code: Code,
    pub instructions: u64,
    /// Context ids of the interrupts that waves have sent.
    pub interrupts: VecDeque<u32>,
    groups: VecDeque<Group>,
    spare: Vec<Group>,
    /// Turns since a work-group last ended.
    fruitless_turns: usize,
    ids: ItemIds,
    workspace: Box<Workspace>,
}

impl Worker {
    pub fn is_idle(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn give_up(&mut self) {
        self.groups.clear();
        self.interrupts.clear();
        self.fruitless_turns = 0;
    }

    /// Runs for one slice, or until there is nothing to do or an interrupt to deliver.
    pub fn run(
        &mut self,
        job: &Job,
        memory: &dyn Memory,
        clock: Clock,
        footprint: &mut Footprint,
    ) -> Result<(), Box<Stop>> {
        let mut bus = Bus::new(memory);
        bus.footprint = job.options.footprints.then_some(footprint);
        let mut deadline = None;
        let mut next_look = self.instructions + CLOCK_INTERVAL;
        if self.is_idle() {
            self.seat_groups(job, 1);
        }
        while let Some(group) = self.groups.front_mut() {
            let interrupts = &mut self.interrupts;
            let mut unit = Unit {
                environment: Environment { launch: &job.launch, bus: &mut bus, clock, interrupts },
                workspace: &mut self.workspace,
                instructions: self.instructions,
            };
            let ended = group.run(&mut unit, &mut self.code)?;
            self.instructions = unit.instructions;
            self.end_turn(job, ended);
            if !self.interrupts.is_empty() {
                break;
            }
            if self.instructions >= next_look {
                next_look = self.instructions + CLOCK_INTERVAL;
                let now = Instant::now();
                if now >= *deadline.get_or_insert(now + SLICE) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Decides what follows the turn of the first work-group.
    fn end_turn(&mut self, job: &Job, ended: bool) {
        self.fruitless_turns = if ended { 0 } else { self.fruitless_turns + 1 };
        if ended {
            let Some(index) = job.take_group() else {
                let group = self.groups.pop_front();
                self.spare.extend(group.filter(|_| self.spare.len() < SPARE_GROUPS));
                return;
            };
            self.groups[0].start(&job.launch, index, &mut self.ids);
        }
        if self.groups.len() > 1 {
            self.groups.rotate_left(1);
        }
        if self.fruitless_turns >= self.groups.len() {
            self.fruitless_turns = 0;
            self.seat_groups(job, self.groups.len());
        }
    }

    /// Starts up to `count` more work-groups, as far as the chip has room for them.
    fn seat_groups(&mut self, job: &Job, count: usize) {
        for _ in 0..count {
            let Some(seat) = job.take_seat() else { return };
            let Some(index) = job.take_group() else { return };
            let mut group = self.spare.pop().unwrap_or_default();
            group.seat = seat;
            group.start(&job.launch, index, &mut self.ids);
            self.groups.push_back(group);
        }
    }
}
