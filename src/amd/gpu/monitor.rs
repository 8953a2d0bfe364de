//! Host waits, and the faults and deadlines that end them.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::events::{Events, Sleeper, Waking};
use super::page_fault;
use crate::amd::kfd::Vm;
use crate::error::{Awaited, Error, Fault, PageFault, QueueState, Result, Timeout};
use crate::host::fork::ForkGuard;
use crate::host::sync::lock;
use crate::host::unwind::log;

/// A wait spins for this long. A short list finishes within it, and then costs no system call.
const SPIN: Duration = Duration::from_micros(20);
/// Then it spins and yields until this time, since sleeping would add much to so short a wait.
const SPIN_AND_YIELD: Duration = Duration::from_micros(200);
/// No sleep is longer than this, since a wake-up can be lost or taken by another thread (E8).
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// The longest pause between two looks at something that raises no interrupt.
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// What the monitor needs to know of a queue.
pub trait Watched: Send + Sync {
    /// The health of the queue's GPU.
    fn health(&self) -> &Health;
    /// The error that Linux has reported for it, if any.
    fn error(&self) -> Option<Fault>;
    /// Whether it is a compute queue with unfinished work.
    fn is_computing(&self) -> bool;
    /// Decoding the packets takes far longer than the rest.
    fn state_if_busy(&self, with_packets: bool) -> Option<QueueState>;
}

/// Whether a GPU still runs this process's work.
pub struct Health {
    name: String,
    vm: Arc<Vm>,
    /// This GPU's bit in a set of GPUs. KFD has at most 64 (linux `MAX_GPU_INSTANCE`).
    pub bit: u64,
    fork_guard: ForkGuard,
    /// Set once, since Linux never restarts a process's queues after a fault (E9).
    fault: OnceLock<(Fault, Option<PageFault>)>,
}

impl Health {
    /// Fails if the GPU is already known to have stopped. It makes no system call.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.fork_guard.check()?;
        match self.fault.get() {
            None => Ok(()),
            Some((fault, page_fault)) => Err(Error::Fault {
                device: self.name.clone(),
                fault: fault.clone(),
                page_fault: page_fault.clone(),
                context: None,
            }),
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.fault.get().map(|(fault, _)| fault)
    }

    pub fn stop(&self, fault: Fault) {
        self.fault.get_or_init(|| {
            let page_fault = page_fault::last(&self.vm);
            // Linux resets a GPU whose faulting queue does not come off, and may tell of the reset
            // first. The fault is the cause, and the more useful fact (E14).
            let fault = match (fault, &page_fault) {
                (reset @ Fault::Reset { .. }, Some(cause)) => {
                    log!(error, "{} had a page fault, and then {reset}", self.name);
                    cause.as_fault()
                }
                (fault, _) => fault,
            };
            log!(error, "{} has stopped: {fault}", self.name);
            (fault, page_fault)
        });
    }
}

/// Watches all the GPUs and queues of the process, since KFD's fault events are not per GPU.
pub struct Monitor {
    pub events: Events,
    gpus: Vec<Arc<Health>>,
    queues: Mutex<Vec<Weak<dyn Watched>>>,
}

impl Monitor {
    pub fn new(events: Events, gpus: impl Iterator<Item = (String, Arc<Vm>)>) -> Self {
        let health = |((name, vm), index)| {
            let bit = 1u64.unbounded_shl(index);
            Arc::new(Health { name, vm, bit, fork_guard: ForkGuard::new(), fault: OnceLock::new() })
        };
        Self { events, gpus: gpus.zip(0..).map(health).collect(), queues: Mutex::default() }
    }

    pub fn health(&self, gpu_id: u32) -> Arc<Health> {
        let known = self.gpus.iter().find(|health| health.vm.gpu_id == gpu_id);
        known.expect("the monitor was made with every acquired GPU").clone()
    }

    /// Fails if one of a set of GPUs is known to have stopped.
    pub fn check_each(&self, set: u64) -> Result<()> {
        self.gpus.iter().filter(|gpu| set & gpu.bit != 0).try_for_each(|gpu| gpu.check())
    }

    pub fn watch(&self, queue: Weak<dyn Watched>) {
        let mut queues = lock(&self.queues);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(queue);
    }

    pub fn has_no_kernel_running(&self, gpu: &Health) -> bool {
        !self.live_queues().iter().any(|it| it.health().bit == gpu.bit && it.is_computing())
    }

    /// Asks the kernel for faults, and fails if one has stopped this GPU.
    pub fn poll(&self, gpu: &Health) -> Result<()> {
        gpu.check()?;
        self.sleep(&mut self.events.sleeper(None), Duration::ZERO)?;
        gpu.check()
    }

    /// Waits until `done` returns true. With a `waker` it sleeps until that event interrupts, and
    /// without one it polls.
    pub fn wait(
        &self,
        gpu: &Health,
        waker: Option<u32>,
        timeout: Duration,
        mut done: impl FnMut() -> bool,
        awaited: impl FnOnce() -> Awaited,
    ) -> Result<()> {
        gpu.fork_guard.check()?;
        if done() {
            return Ok(());
        }
        let start = Instant::now();
        if spin(start, timeout, &mut done) {
            return Ok(());
        }
        let mut sleeper = self.events.sleeper(waker);
        loop {
            if done() {
                return Ok(());
            }
            gpu.check()?;
            let elapsed = start.elapsed();
            let left = timeout.saturating_sub(elapsed);
            if left.is_zero() {
                break;
            }
            // The sleeps start short and grow, so that a lost wake-up at most doubles the wait.
            let slice = elapsed.min(LONGEST_SLEEP).min(left);
            if waker.is_some() {
                self.sleep(&mut sleeper, slice)?;
            } else {
                std::thread::sleep((slice / 8).min(LONGEST_NAP));
                self.sleep(&mut sleeper, Duration::ZERO)?;
            }
        }
        self.poll(gpu)?;
        // A wait with no time is a poll, and must stay cheap.
        let is_diagnosed = !timeout.is_zero();
        let mut page_fault = is_diagnosed.then(|| page_fault::last(&gpu.vm)).flatten();
        let mut queues = Vec::new();
        for queue in self.live_queues() {
            let Some(state) = queue.state_if_busy(is_diagnosed) else { continue };
            if is_diagnosed && page_fault.is_none() && queue.health().bit != gpu.bit {
                page_fault = page_fault::last(&queue.health().vm);
            }
            queues.push(state);
        }
        let timeout =
            Timeout { awaited: awaited(), after: timeout, queues, page_fault, label: None };
        Err(Error::Timeout(Box::new(timeout)))
    }

    /// Calls `submit`, and sleeps on a waker without looking at any memory. Returns whether an
    /// interrupt ended the sleep.
    pub fn interrupts(
        &self,
        gpu: &Health,
        waker: u32,
        submit: &mut dyn FnMut() -> Result<()>,
        timeout: Duration,
    ) -> Result<bool> {
        gpu.check()?;
        let mut sleeper = self.events.sleeper(Some(waker));
        // This takes any earlier wake-up, which must not pass for the new one.
        self.sleep(&mut sleeper, Duration::ZERO)?;
        submit()?;
        let was_woken = self.sleep(&mut sleeper, timeout)?;
        gpu.check().map(|()| was_woken)
    }

    /// Sleeps, and notes any fault. Returns whether an event ended the sleep.
    fn sleep(&self, sleeper: &mut Sleeper<'_>, time: Duration) -> Result<bool> {
        let waking = sleeper.sleep(time.as_nanos().div_ceil(1_000_000) as u32)?;
        // A GPU keeps the first cause that it is given. A reset comes last, since the others can
        // lead to one (E14).
        if let Some(Waking { memory_fault: Some((gpu_id, fault)), .. }) = &waking {
            self.stop(Some(*gpu_id), fault);
        }
        // Another thread may have taken the event for queue errors, so every queue is asked.
        for queue in self.live_queues() {
            if let Some(fault) = queue.error() {
                queue.health().stop(fault);
            }
        }
        let Some(waking) = waking else { return Ok(false) };
        if let Some((gpu_id, fault)) = &waking.reset {
            self.stop(*gpu_id, fault);
        }
        self.events.rearm(&waking).map(|()| true)
    }

    /// Without a `gpu_id`, every GPU counts as stopped.
    fn stop(&self, gpu_id: Option<u32>, fault: &Fault) {
        let stricken = self.gpus.iter().filter(|gpu| gpu_id.is_none_or(|id| id == gpu.vm.gpu_id));
        stricken.for_each(|gpu| gpu.stop(fault.clone()));
    }

    fn live_queues(&self) -> Vec<Arc<dyn Watched>> {
        lock(&self.queues).iter().filter_map(Weak::upgrade).collect()
    }
}

/// Returns whether `done` came true.
fn spin(start: Instant, timeout: Duration, done: &mut impl FnMut() -> bool) -> bool {
    const LOOKS_PER_CLOCK_READING: usize = 16;
    loop {
        for _ in 0..LOOKS_PER_CLOCK_READING {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.elapsed() {
            elapsed if elapsed >= timeout.min(SPIN_AND_YIELD) => return false,
            elapsed if elapsed >= SPIN => std::thread::yield_now(),
            _ => {}
        }
    }
}
