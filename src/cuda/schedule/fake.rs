//! A stand-in for CUDA at its most hostile: work runs only when a test says so, and then either in
//! the order of issue, as if all streams shared one channel, or in any order that streams allow.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Cell, Health, Issuer, Lane, Line, Scheduler, Slots};
use crate::backend::recording::Fill;
use crate::cuda::plan::{Plan, Step, Work};
use crate::error::{Error, Fault, Result};
use crate::host::sync::lock;

/// The work that CUDA refuses.
pub const REFUSED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Work(u32),
    Wait(u64, u64),
    Store(u64, u64),
}

#[derive(Default)]
pub struct Driver {
    /// With its stream, in the order of issue.
    pending: Mutex<VecDeque<(usize, Operation)>>,
    finished: Mutex<Vec<u32>>,
    pub fault: OnceLock<Fault>,
}

pub struct Machine {
    pub scheduler: Arc<Scheduler>,
    pub driver: Arc<Driver>,
    signal_slots: Slots,
    progress_slots: Slots,
    streams: AtomicU64,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            scheduler: Scheduler::start().unwrap(),
            driver: Arc::default(),
            signal_slots: Slots::default(),
            progress_slots: Slots::default(),
            streams: AtomicU64::new(0),
        }
    }

    pub fn cell(&self, value: u32) -> Arc<Cell> {
        Arc::new(Cell::new(self.signal_slots.take(line).unwrap(), value))
    }

    /// Lanes are numbered from 0, and each takes 64 submissions.
    pub fn lane(&self) -> Arc<Lane> {
        let number = self.streams.fetch_add(1, Ordering::Relaxed) as usize;
        let stream = Box::new(FakeStream { number, driver: self.driver.clone() });
        let (name, slot) = (format!("queue {number}"), self.progress_slots.take(line).unwrap());
        Lane::new(&self.scheduler, self.driver.clone(), name, slot, stream, 4096)
    }

    /// Runs all that is issued, in that order. A wait that is not over by then is a deadlock.
    pub fn run(&self) {
        let mut pending = lock(&self.driver.pending);
        while let Some((stream, operation)) = pending.pop_front() {
            assert!(self.driver.perform(operation), "stream {stream} is parked on {operation:?}");
        }
    }

    /// Runs one operation of a stream, and returns whether there was one that could run.
    pub fn step(&self, stream: usize) -> bool {
        let mut pending = lock(&self.driver.pending);
        let Some(first) = pending.iter().position(|entry| entry.0 == stream) else { return false };
        self.driver.perform(pending[first].1) && pending.remove(first).is_some()
    }

    pub fn pending(&self) -> usize {
        lock(&self.driver.pending).len()
    }

    pub fn pending_waits(&self) -> usize {
        let pending = lock(&self.driver.pending);
        pending.iter().filter(|(_, operation)| matches!(operation, Operation::Wait(..))).count()
    }

    /// The work that has run, in order.
    pub fn finished(&self) -> Vec<u32> {
        lock(&self.driver.finished).clone()
    }
}

fn line() -> Result<&'static [Line]> {
    Ok(Box::leak(Box::new([Line::default()])))
}

impl Driver {
    fn perform(&self, operation: Operation) -> bool {
        // SAFETY: the address is that of a line, which is never freed.
        let word =
            |address| unsafe { &*std::ptr::with_exposed_provenance::<AtomicU64>(address as usize) };
        match operation {
            Operation::Work(label) => lock(&self.finished).push(label),
            Operation::Wait(address, value) => {
                return word(address).load(Ordering::Acquire) >= value;
            }
            Operation::Store(address, value) => word(address).store(value, Ordering::Release),
        }
        true
    }
}

impl Health for Driver {
    fn check(&self) -> Result<()> {
        let stopped = |fault: &Fault| Error::Fault {
            device: "fake".into(),
            fault: fault.clone(),
            page_fault: None,
            context: None,
        };
        self.fault.get().map(stopped).map_or(Ok(()), Err)
    }

    fn poll(&self) -> Result<()> {
        self.check()
    }

    fn fault(&self) -> Option<&Fault> {
        self.fault.get()
    }
}

struct FakeStream {
    number: usize,
    driver: Arc<Driver>,
}

impl FakeStream {
    fn issue(&self, operations: impl IntoIterator<Item = Operation>) {
        lock(&self.driver.pending).extend(operations.into_iter().map(|one| (self.number, one)));
    }
}

impl Issuer for FakeStream {
    fn run(&mut self, plan: &Plan, index: usize) -> Result<usize> {
        match plan.steps[index] {
            Step::Work(Work::Fill(Fill { pattern, .. })) if pattern != REFUSED => {
                self.issue([Operation::Work(pattern)]);
                Ok(1)
            }
            _ => Err(Error::Unsupported("refused".into())),
        }
    }

    fn wait(&mut self, address: u64, value: u64) -> Result<()> {
        self.issue([Operation::Wait(address, value)]);
        Ok(())
    }

    fn store(&mut self, stores: &[(u64, u64)]) -> Result<()> {
        assert!(stores.len() < 256, "CUDA takes no batch of {}", stores.len());
        self.issue(stores.iter().map(|&(address, value)| Operation::Store(address, value)));
        Ok(())
    }
}
