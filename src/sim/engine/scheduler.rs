//! The threads that run the engines.
//!
//! There is a thread for each engine that has had a queue, but only one at a time is the poller:
//! it polls every queue and does the short jobs itself. When a job outlasts its turn, that thread
//! stays with the engine and the next becomes the poller. So engines work in parallel, while an
//! idle machine costs one sleeping poller and a spinning client competes with one thread.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use super::backoff::Backoff;
use super::queue::{Activity, Queue};
use super::{EngineId, MecSlot, QueueSetup};
use crate::sim::sync::{lock, wait_while};

#[derive(Default)]
pub struct Scheduler {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Keeps the engines still until it is dropped.
pub struct Pause(Arc<Shared>);

#[derive(Default)]
struct Shared {
    roster: Mutex<Roster>,
    changed: Condvar,
    /// Held by the poller.
    polling: Mutex<()>,
}

#[derive(Default)]
struct Roster {
    engines: Vec<Arc<Engine>>,
    /// Replaced as a whole, so that a round needs no lock.
    queues: Arc<[Entry]>,
    pauses: usize,
    rounds_in_progress: usize,
    shutting_down: bool,
}

#[derive(Clone)]
struct Entry {
    engine: Arc<Engine>,
    queue: Arc<Queue>,
}

struct Engine {
    gpu: usize,
    id: EngineId,
    /// Whether a thread has stopped polling to work on it.
    claimed: AtomicBool,
}

/// Permission to give each queue a turn.
struct Round<'a> {
    shared: &'a Shared,
    queues: Arc<[Entry]>,
}

impl Scheduler {
    pub fn add(&self, setup: QueueSetup) -> io::Result<Arc<Queue>> {
        let (gpu, id) = (setup.gpu.index, setup.engine);
        let mut roster = lock(&self.shared.roster);
        let engine = match roster.engines.iter().find(|known| (known.gpu, known.id) == (gpu, id)) {
            Some(engine) => engine.clone(),
            None => {
                let shared = self.shared.clone();
                let builder = thread::Builder::new().name("hcq-sim-engine".into());
                let thread = builder
                    .spawn(move || shared.serve())
                    .inspect_err(|_| setup.mec_slot.iter().for_each(MecSlot::leave))?;
                lock(&self.threads).push(thread);
                let engine = Arc::new(Engine { gpu, id, claimed: AtomicBool::new(false) });
                roster.engines.push(engine.clone());
                engine
            }
        };
        let queue = Arc::new(Queue::new(setup));
        let entry = Entry { engine, queue: queue.clone() };
        roster.queues = roster.queues.iter().cloned().chain([entry]).collect();
        self.shared.changed.notify_all();
        Ok(queue)
    }

    /// Takes a queue off its engine, even in the middle of an endless kernel.
    pub fn remove(&self, queue: &Arc<Queue>) {
        let mut roster = lock(&self.shared.roster);
        let others = roster.queues.iter().filter(|entry| !Arc::ptr_eq(&entry.queue, queue));
        roster.queues = others.cloned().collect();
        drop(roster);
        queue.retire();
    }

    pub fn pause(&self) -> Pause {
        let mut roster = lock(&self.shared.roster);
        roster.pauses += 1;
        drop(wait_while(&self.shared.changed, roster, |roster| roster.rounds_in_progress > 0));
        Pause(self.shared.clone())
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let mut roster = lock(&self.shared.roster);
        roster.shutting_down = true;
        // A `Pause` may outlive the machine, and must not keep its memory.
        roster.queues = Arc::default();
        drop(roster);
        self.shared.changed.notify_all();
        for thread in lock(&self.threads).drain(..) {
            // The panic of an engine has been printed already.
            let _ = thread.join();
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        lock(&self.0.roster).pauses -= 1;
        self.0.changed.notify_all();
    }
}

impl std::fmt::Debug for Pause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pause")
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        // Let go of the queues first, so that a pause finds destroyed ones released.
        self.queues = Arc::default();
        let mut roster = lock(&self.shared.roster);
        roster.rounds_in_progress -= 1;
        if roster.pauses > 0 {
            self.shared.changed.notify_all();
        }
    }
}

impl Shared {
    fn serve(&self) {
        while let Some(engine) = self.poll() {
            self.work_off(&engine);
            engine.claimed.store(false, Ordering::SeqCst);
        }
    }

    /// Sleeps while the engines are paused or have no queue. Gives `None` at shutdown.
    fn begin_round(&self) -> Option<Round<'_>> {
        let mut roster = wait_while(&self.changed, lock(&self.roster), |roster| {
            !roster.shutting_down && (roster.pauses > 0 || roster.queues.is_empty())
        });
        if roster.shutting_down {
            return None;
        }
        roster.rounds_in_progress += 1;
        Some(Round { shared: self, queues: roster.queues.clone() })
    }

    /// Polls all queues until one has a long job, and claims that one's engine.
    fn poll(&self) -> Option<Arc<Engine>> {
        let _polling = lock(&self.polling);
        let mut backoff = Backoff::new();
        loop {
            let round = self.begin_round()?;
            let mut worked = false;
            for Entry { engine, queue } in round.queues.iter() {
                if engine.claimed.load(Ordering::SeqCst) {
                    continue;
                }
                match queue.take_turn() {
                    Activity::Idle => {}
                    Activity::Worked => worked = true,
                    Activity::Busy => {
                        engine.claimed.store(true, Ordering::SeqCst);
                        return Some(engine.clone());
                    }
                }
            }
            drop(round);
            if worked {
                backoff.reset();
            } else {
                backoff.wait();
            }
        }
    }

    /// Gives the queues of one engine turn after turn, while any of them uses its turn up.
    fn work_off(&self, engine: &Arc<Engine>) {
        while let Some(round) = self.begin_round() {
            let entries = round.queues.iter().filter(|entry| Arc::ptr_eq(&entry.engine, engine));
            if entries.map(|entry| entry.queue.take_turn()).max() != Some(Activity::Busy) {
                return;
            }
        }
    }
}
