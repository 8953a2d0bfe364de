//! One queue: its turns, and what happens when it stops.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::aql::AqlProcessor;
use super::ring::Ring;
use super::turn::{Halt, Outcome, Step, Turn};
use super::{EngineId, MecSlot, QueueSetup, Shuffle, pm4, sdma};
use crate::sim::monitor::Report;
use crate::sim::sync::lock;

/// A turn ends at the first step that finishes later than this.
const TURN_LENGTH: Duration = Duration::from_micros(250);

/// Carries out one kind of packet.
pub trait Processor: Send {
    /// Does one packet, or a bounded part of a long one.
    fn step(&mut self, turn: &Turn<'_>, ring: &mut Ring) -> Outcome<Step>;
}

/// What came of a turn, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    /// It did all that it could.
    Worked,
    /// It used up the turn.
    Busy,
}

pub struct Queue {
    pub(super) setup: QueueSetup,
    /// Keeps the engine from taking the lock again while `retire` waits for it.
    retiring: AtomicBool,
    /// Whether it is given time.
    active: AtomicBool,
    /// `None` once the queue has stopped.
    running: Mutex<Option<Running>>,
}

enum Running {
    Dwords {
        ring: Ring,
        processor: Box<dyn Processor>,
    },
    /// An AQL ring has fixed slots and counts packets, so its processor reads it by itself.
    Aql(Box<AqlProcessor>),
}

impl Running {
    fn new(setup: &QueueSetup) -> Self {
        let processor: Box<dyn Processor> = match setup.engine {
            EngineId::Compute if setup.aql => {
                return Self::Aql(Box::new(AqlProcessor::new(&setup.gpu)));
            }
            EngineId::Compute => Box::new(pm4::CommandProcessor::new(&setup.gpu)),
            EngineId::Sdma(_) => Box::new(sdma::CopyProcessor::default()),
        };
        Self::Dwords { ring: Ring::new(setup), processor }
    }

    fn poll(&mut self, turn: &Turn<'_>) -> Outcome {
        match self {
            Self::Dwords { ring, .. } => ring.poll(turn),
            Self::Aql(processor) => processor.poll(turn),
        }
    }

    fn step(&mut self, turn: &Turn<'_>) -> Outcome<Step> {
        match self {
            Self::Dwords { ring, processor } => processor.step(turn, ring),
            Self::Aql(processor) => processor.step(turn),
        }
    }

    fn run(&mut self, turn: &Turn<'_>) -> Outcome<Activity> {
        self.poll(turn)?;
        let mut began = None;
        let QueueSetup { shuffle, vm, clock, gpu, fabric, .. } = turn.queue;
        let shuffle = shuffle.as_ref();
        while !vm.is_evicted() && !shuffle.is_some_and(Shuffle::is_stalled) && !clock.is_ahead(gpu)
        {
            fabric.restore_stuck_bits();
            if self.step(turn)? == Step::Blocked {
                // At the end of a turn's work, more packets may have come since the ring was polled.
                if began.is_none() {
                    clock.follow_host();
                }
                break;
            }
            shuffle.inspect(|shuffle| shuffle.after_step());
            if began.get_or_insert_with(Instant::now).elapsed() > TURN_LENGTH {
                return Ok(Activity::Busy);
            }
        }
        Ok(if began.is_some() { Activity::Worked } else { Activity::Idle })
    }
}

impl Queue {
    pub(super) fn new(setup: QueueSetup) -> Self {
        let (active, running) = (setup.active.into(), Mutex::new(Some(Running::new(&setup))));
        Self { setup, retiring: AtomicBool::new(false), active, running }
    }

    /// Takes the queue off its engine with all its state, or puts it back. Once it is off, it
    /// touches no memory.
    pub fn set_active(&self, active: bool) {
        self.active.store(active, Ordering::SeqCst);
        // Wait for the turn in progress.
        drop(lock(&self.running));
    }

    fn may_run(&self) -> bool {
        self.active.load(Ordering::SeqCst)
            && !self.retiring.load(Ordering::SeqCst)
            && !self.setup.vm.is_evicted()
    }

    /// A panic, which has been printed, counts as a crash of the GPU: the client hears of it, and
    /// the thread lives on for the other queues.
    pub(super) fn take_turn(&self) -> Activity {
        catch_unwind(AssertUnwindSafe(|| self.run_turn())).unwrap_or_else(|_| {
            let queue = &self.setup;
            queue.vm.evict();
            queue.report(Report::error("E9", "the simulator panicked, and resets the GPU"));
            queue.interrupts.reset(&queue.gpu);
            Activity::Worked
        })
    }

    fn run_turn(&self) -> Activity {
        if !self.may_run() {
            return Activity::Idle;
        }
        let mut state = lock(&self.running);
        let Some(running) = state.as_mut().filter(|_| self.may_run()) else {
            return Activity::Idle;
        };
        self.setup.deliver_interrupts(false);
        let outcome = running.run(&Turn::new(&self.setup, &self.setup.vm.table()));
        outcome.unwrap_or_else(|halt| {
            *state = None;
            self.setup.wind_up();
            self.halt(*halt);
            Activity::Worked
        })
    }

    /// Files the report first, so that a client that hears of the trouble finds it.
    fn halt(&self, halt: Halt) {
        let queue = &self.setup;
        // A process may exit with work in flight, and its memory goes before its queues do.
        if queue.vm.client.has_ended() {
            return;
        }
        match halt {
            Halt::Fault(fault, report) => {
                queue.report(report.unwrap_or_else(|| fault.explain(&queue.vm.table())));
                queue.interrupts.page_fault(&queue.gpu, queue.engine, &queue.vm, &fault);
            }
            Halt::Error(error, report) => {
                queue.report(report);
                if queue.engine == EngineId::Compute {
                    queue.interrupts.queue_error(&queue.gpu, queue.save_area, error);
                }
            }
            Halt::Stuck(report) => queue.report(Report { is_hang: true, ..report }),
            Halt::Hang => {}
            Halt::Reset(report) => {
                queue.report(report);
                queue.vm.evict();
                queue.interrupts.reset(&queue.gpu);
            }
        }
    }

    /// Stops the queue wherever it is. When this returns it touches no memory any more.
    pub(super) fn retire(&self) {
        self.retiring.store(true, Ordering::SeqCst);
        let running = lock(&self.running).take();
        self.setup.mec_slot.iter().for_each(MecSlot::leave);
        self.setup.wind_up();
        let Some(Running::Dwords { mut ring, .. }) = running else { return };
        let table = self.setup.vm.table();
        if self.active.load(Ordering::SeqCst)
            && !self.setup.vm.is_evicted()
            && let Err(halt) = ring.check_announced(&Turn::new(&self.setup, &table))
            && let Halt::Stuck(report) = *halt
        {
            self.setup.report(report);
        }
    }
}
