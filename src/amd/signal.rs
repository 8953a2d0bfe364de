//! Signal words and timestamps, in uncached host memory that every GPU maps (K19, K24).

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use super::device::Device;
use super::gpu::Gpu;
use super::gpu::events::WAKERS;
use super::memory::pool::Block;
use crate::backend;
use crate::backend::recording::Mark;
use crate::error::{Awaited, Result};

pub struct Word {
    block: Block,
    waker: u32,
    /// The other GPUs that store to it, as a set of [`Health::bit`](super::gpu::monitor::Health::bit).
    writers: AtomicU64,
    gpu: Arc<Gpu>,
}

impl Word {
    pub fn new(gpu: &Arc<Gpu>, value: u32) -> Result<Self> {
        let block = gpu.control.take(size_of::<u32>())?;
        let waker = (block.offset / block.len % WAKERS) as u32;
        let word = Self { block, waker, writers: AtomicU64::new(0), gpu: gpu.clone() };
        word.cell().store(value, Ordering::Release);
        Ok(word)
    }

    fn cell(&self) -> &AtomicU32 {
        self.block.bo.word(self.block.offset)
    }
}

impl backend::Word for Word {
    fn mark(&self, value: u32) -> Mark {
        Mark { address: self.block.address(), wake: self.waker, value }
    }

    fn expect_store_from(&self, writer: &dyn backend::Device) {
        if let Some(writer) = Device::gpu_of(writer) {
            self.writers.fetch_or(writer.health.bit, Ordering::Relaxed);
        }
    }

    fn load(&self) -> Option<u32> {
        self.block.bo.fork_guard().is_same_process().then(|| self.cell().load(Ordering::Acquire))
    }

    fn store(&self, value: u32) -> Result<()> {
        self.block.bo.fork_guard().check()?;
        if self.gpu.monitor.check_each(self.writers.load(Ordering::Relaxed)).is_err() {
            // A GPU that was to set it has stopped, and the host has set it instead. So later waits
            // should no longer fail with that GPU's fault.
            self.writers.store(0, Ordering::Relaxed);
        }
        self.cell().store(value, Ordering::SeqCst);
        self.gpu.monitor.events.wake(self.waker)
    }

    fn wait(&self, value: u32, timeout: Duration) -> Result<()> {
        let (cell, monitor) = (self.cell(), &self.gpu.monitor);
        let mut writers_health = Ok(());
        let reached_or_hopeless = || {
            cell.load(Ordering::SeqCst) >= value || {
                writers_health = monitor.check_each(self.writers.load(Ordering::Relaxed));
                writers_health.is_err()
            }
        };
        monitor.wait(&self.gpu.health, Some(self.waker), timeout, reached_or_hopeless, || {
            Awaited::Value { wanted: value.into(), current: cell.load(Ordering::Acquire).into() }
        })?;
        writers_health
    }

    fn interrupts(
        &self,
        submit: &mut dyn FnMut() -> Result<()>,
        timeout: Duration,
    ) -> Result<bool> {
        self.gpu.monitor.interrupts(&self.gpu.health, self.waker, submit, timeout)
    }
}

/// The memory of a timestamp. An SDMA engine may need it aligned to 32 bytes (S9), and the pool's
/// blocks are aligned to 64.
pub struct Stamp {
    block: Block,
    clock_khz: u32,
}

impl Stamp {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let stamp = Self { block: gpu.control.take(size_of::<u64>())?, clock_khz: gpu.clock_khz };
        stamp.cell().store(0, Ordering::Release);
        Ok(stamp)
    }

    fn cell(&self) -> &AtomicU64 {
        self.block.bo.double_word(self.block.offset)
    }
}

impl backend::Stamp for Stamp {
    fn handle(&self) -> u64 {
        self.block.address()
    }

    fn nanoseconds(&self) -> Result<Option<u64>> {
        self.block.bo.fork_guard().check()?;
        let ticks = u128::from(self.cell().load(Ordering::Acquire));
        Ok((ticks != 0).then(|| (ticks * 1_000_000 / u128::from(self.clock_khz)) as u64))
    }
}
