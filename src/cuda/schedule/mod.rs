//! Decides when work goes to CUDA. It makes no CUDA call itself, so it is tested everywhere.
//!
//! CUDA cannot see that a stream waits for a word in memory. It may put another stream behind that
//! one, or wait for it inside a free or a module load, and so keep the word from ever being
//! written. One rule prevents that: **what is issued depends only on what was issued before it.**
//! Then the order of issue is always a valid order of execution, however much CUDA serialises.
//!
//! - A wait whose signal has been issued goes to the GPU.
//! - Any other holds its queue's work on the host. The thread that issues or sets the signal then
//!   issues that work too.
//! - A thread of our own looks after what only the GPU's progress can release.

mod cell;
#[cfg(test)]
mod fake;
mod gate;
mod lane;
mod progress;
mod slot;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::plan::Plan;
use crate::error::{Awaited, Error, Fault, Result, Timeout};
use crate::host::fork::ForkGuard;
use crate::host::sync::lock;
pub(super) use cell::Cell;
use gate::Gate;
pub(super) use lane::Lane;
use progress::Counter;
pub(super) use slot::{Line, Slots};

/// A short list finishes within this, and a wait for it makes no system call.
const SPIN: Duration = Duration::from_micros(50);
/// No interrupt follows a signal, and until this a nap would add much to the wait.
const SPIN_AND_YIELD: Duration = Duration::from_millis(5);
/// A nap is this share of the wait so far, and so is the most that it can add.
const NAP_SHARE: u32 = 128;
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// Between looks at a queue that waits for the GPU. A full window of work outlasts it.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// The CUDA calls that feed one queue. Each returns once its work is issued.
pub(super) trait Issuer: Send {
    /// Issues the work at `index`, and returns the number of steps that it covered.
    fn run(&mut self, plan: &Plan, index: usize) -> Result<usize>;
    /// Holds the stream until the word at `address` is at least `value`.
    fn wait(&mut self, address: u64, value: u64) -> Result<()>;
    /// Stores values at addresses in order, once all earlier work has finished and is visible.
    fn store(&mut self, stores: &[(u64, u64)]) -> Result<()>;
}

/// Whether a device still runs this process's work.
pub(super) trait Health: Send + Sync {
    /// Fails with what is already known.
    fn check(&self) -> Result<()>;
    /// Asks the driver.
    fn poll(&self) -> Result<()>;
    fn fault(&self) -> Option<&Fault>;
}

/// Frees something when it is dropped.
type Garbage = Box<dyn Send>;

/// Watches the queues of all CUDA devices, since signals and memory pass between them.
pub(super) struct Scheduler {
    pub fork_guard: ForkGuard,
    queues: Mutex<Vec<Weak<Counter>>>,
    chores: Mutex<Chores>,
    new_chore: Condvar,
    /// Whoever needs memory that is being freed also waits for that here.
    gate: Gate,
}

#[derive(Default)]
struct Chores {
    polled: Vec<Weak<Lane>>,
    /// With its size in bytes.
    garbage: Vec<(Garbage, usize)>,
    garbage_bytes: usize,
}

impl Scheduler {
    /// Its thread sleeps while there is nothing to do, and lasts as long as the process.
    pub fn start() -> Result<Arc<Self>> {
        let scheduler = Arc::new(Self {
            fork_guard: ForkGuard::new(),
            queues: Mutex::default(),
            chores: Mutex::default(),
            new_chore: Condvar::new(),
            gate: Gate::default(),
        });
        let own = scheduler.clone();
        let thread = std::thread::Builder::new().name("hcq-cuda".into());
        thread.spawn(move || own.do_chores()).map_err(|error| Error::no_thread(&error))?;
        Ok(scheduler)
    }

    /// Drops `garbage` once the GPUs are idle. CUDA's frees wait for all its work, and would stall
    /// the caller and every other thread that submits.
    pub fn dispose(&self, garbage: impl Send + 'static, bytes: usize) {
        if !self.fork_guard.is_same_process() {
            std::mem::forget(garbage);
        } else if let Some(_freeing) = self.gate.try_freeing().filter(|_| self.is_idle()) {
            drop(garbage);
        } else {
            let mut chores = lock(&self.chores);
            chores.garbage.push((Box::new(garbage), bytes));
            chores.garbage_bytes += bytes;
            self.new_chore.notify_one();
        }
    }

    pub fn garbage_bytes(&self) -> usize {
        lock(&self.chores).garbage_bytes
    }

    pub fn collect_if_idle(&self) {
        self.collect_while(|| self.is_idle());
    }

    /// Frees all garbage, after giving the work issued so far `timeout` to finish.
    pub fn reclaim(&self, timeout: Duration) -> Result<()> {
        if !lock(&self.chores).garbage.is_empty() {
            self.live_queues().iter().try_for_each(|queue| queue.drain(timeout))?;
        }
        self.collect_while(|| true);
        Ok(())
    }

    /// Waits until `done`, the deadline, or a failure of `check`, which is not called in a short
    /// wait.
    pub fn wait(
        &self,
        timeout: Duration,
        mut done: impl FnMut() -> bool,
        check: impl Fn() -> Result<()>,
        awaited: impl FnOnce() -> Awaited,
    ) -> Result<()> {
        const LOOKS_PER_CLOCK_READING: usize = 8;
        self.fork_guard.check()?;
        let start = Instant::now();
        loop {
            let elapsed = start.elapsed();
            for _ in 0..LOOKS_PER_CLOCK_READING {
                if done() {
                    return Ok(());
                }
                std::hint::spin_loop();
            }
            if elapsed >= timeout {
                break;
            } else if elapsed >= SPIN_AND_YIELD {
                check()?;
                std::thread::sleep((elapsed / NAP_SHARE).min(LONGEST_NAP));
            } else if elapsed >= SPIN {
                std::thread::yield_now();
            }
        }
        check()?;
        let queues = self.live_queues().iter().filter_map(|queue| queue.state_if_busy()).collect();
        Err(Error::Timeout(Box::new(Timeout {
            awaited: awaited(),
            after: timeout,
            queues,
            page_fault: None,
            label: None,
        })))
    }

    fn watch(&self, queue: &Arc<Counter>) {
        let mut queues = lock(&self.queues);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    fn poll_later(&self, lane: &Arc<Lane>) {
        lock(&self.chores).polled.push(Arc::downgrade(lane));
        self.new_chore.notify_one();
    }

    fn live_queues(&self) -> Vec<Arc<Counter>> {
        lock(&self.queues).iter().filter_map(Weak::upgrade).collect()
    }

    fn is_idle(&self) -> bool {
        self.live_queues().iter().all(|queue| queue.is_idle())
    }

    fn collect_while(&self, may_free: impl Fn() -> bool) {
        // A look at a busy GPU must not hold up its queues.
        while may_free() {
            let _freeing = self.gate.freeing();
            let mut chores = lock(&self.chores);
            let Some((garbage, bytes)) = chores.garbage.pop_if(|_| may_free()) else { break };
            chores.garbage_bytes -= bytes;
            // Freeing one thing may dispose of another.
            drop(chores);
            drop(garbage);
        }
    }

    fn do_chores(&self) {
        loop {
            let mut chores = self
                .new_chore
                .wait_while(lock(&self.chores), |chores| {
                    chores.polled.is_empty() && chores.garbage.is_empty()
                })
                .unwrap_or_else(PoisonError::into_inner);
            let polled = std::mem::take(&mut chores.polled);
            drop(chores);
            if polled.is_empty() {
                self.collect_if_idle();
            }
            polled.iter().filter_map(Weak::upgrade).for_each(|lane| lane.poll());
            std::thread::sleep(if polled.is_empty() { LONGEST_NAP } else { POLL_INTERVAL });
        }
    }
}
