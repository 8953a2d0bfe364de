//! Runs one dispatch at a time, in slices.

use std::num::NonZero;
use std::{mem, panic, thread};

use super::access::Footprint;
use super::dispatch::Dispatch;
use super::environment::Clock;
use super::launch::Launch;
use super::memory::Memory;
use super::stop::Stop;
use super::worker::{Job, Options, Worker};

/// How a slice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every wave has ended.
    Finished,
    /// The slice is used up; run again.
    Running,
    /// A wave sent an interrupt with this context id, to wake the host (E4); run again.
    Interrupt(u32),
}

/// The waves of one dispatch, and decoded code. Reuse it: a warm one allocates nothing.
pub struct Interpreter {
    pub options: Options,
    job: Job,
    /// The first runs on the caller's thread. The others join a dispatch that outlasts a slice.
    workers: Vec<Worker>,
    /// One for each worker.
    footprints: Vec<Footprint>,
    /// How many workers the current dispatch uses.
    hired: usize,
    slices: u64,
}

impl Default for Interpreter {
    fn default() -> Self {
        let (options, job) = Default::default();
        let (workers, footprints) = (vec![Worker::default()], vec![Footprint::default()]);
        Self { options, job, workers, footprints, hired: 1, slices: 0 }
    }
}

impl Interpreter {
    /// Makes `dispatch` the current one, giving up any that has not finished.
    pub fn start(&mut self, dispatch: &Dispatch, memory: &dyn Memory) -> Result<(), Box<Stop>> {
        self.give_up();
        let launch = Launch::new(dispatch, memory);
        let launch = launch.map_err(|cause| Stop { kernel: dispatch.program, site: None, cause });
        self.job = Job::new(launch?, self.options);
        Ok(())
    }

    /// Runs the current dispatch for one slice, a few milliseconds at most. An error ends it.
    pub fn run(&mut self, memory: &dyn Memory, clock: Clock) -> Result<Progress, Box<Stop>> {
        self.footprints[..self.hired].iter_mut().for_each(Footprint::clear);
        if let Some(id) = self.next_interrupt() {
            return Ok(Progress::Interrupt(id));
        }
        if self.slices == 1 {
            self.hire();
        }
        self.slices += 1;
        self.run_slice(memory, clock).inspect_err(|_| self.fail())?;
        if let Some(id) = self.next_interrupt() {
            return Ok(Progress::Interrupt(id));
        }
        let finished = self.workers[..self.hired].iter().all(Worker::is_idle);
        Ok(if finished { Progress::Finished } else { Progress::Running })
    }

    /// A broken rule that the current dispatch has run on from. It has at most one.
    pub fn take_finding(&mut self) -> Option<Stop> {
        self.job.launch.finding.take()
    }

    /// What each worker touched in the last slice, if that was asked for.
    pub fn footprints(&self) -> &[Footprint] {
        &self.footprints[..self.hired]
    }

    /// Forgets decoded code, as an instruction-cache invalidate does (P15).
    pub fn invalidate_code(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.code.clear());
    }

    /// Wave-instructions run so far, over all dispatches.
    pub fn instructions(&self) -> u64 {
        self.workers.iter().map(|worker| worker.instructions).sum()
    }

    /// Keeps the finding, which may well be the cause of the error.
    fn fail(&mut self) {
        let finding = mem::take(&mut self.job.launch.finding);
        self.give_up();
        self.job.launch.finding = finding;
    }

    fn give_up(&mut self) {
        self.workers[..self.hired].iter_mut().for_each(Worker::give_up);
        self.footprints[..self.hired].iter_mut().for_each(Footprint::clear);
        self.job = Job::default();
        (self.hired, self.slices) = (1, 0);
    }

    fn next_interrupt(&mut self) -> Option<u32> {
        self.workers[..self.hired].iter_mut().find_map(|worker| worker.interrupts.pop_front())
    }

    /// Takes on a worker for each further core that can be given a work-group.
    fn hire(&mut self) {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        self.hired = 1 + self.job.waiting().min(cores as u64 - 1) as usize;
        if self.workers.len() < self.hired {
            self.workers.resize_with(self.hired, Worker::default);
            self.footprints.resize_with(self.hired, Footprint::default);
        }
    }

    fn run_slice(&mut self, memory: &dyn Memory, clock: Clock) -> Result<(), Box<Stop>> {
        let job = &self.job;
        let (first, others) = self.workers[..self.hired].split_at_mut(1);
        let (footprint, footprints) = self.footprints.split_at_mut(1);
        if others.is_empty() {
            return first[0].run(job, memory, clock, &mut footprint[0]);
        }
        thread::scope(|scope| {
            // A worker whose thread the system refuses keeps its work-groups for the next slice.
            let threads: Vec<_> = others
                .iter_mut()
                .zip(footprints)
                .filter(|(worker, _)| !worker.is_idle() || job.waiting() > 0)
                .filter_map(|(worker, footprint)| {
                    let thread = thread::Builder::new().name("hcq-sim-waves".into());
                    thread
                        .spawn_scoped(scope, move || worker.run(job, memory, clock, footprint))
                        .ok()
                })
                .collect();
            first[0].run(job, memory, clock, &mut footprint[0])?;
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|p| panic::resume_unwind(p)))
        })
    }
}
