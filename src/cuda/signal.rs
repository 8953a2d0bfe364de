//! A signal as the API sees it.

use std::sync::Arc;
use std::time::Duration;

use super::device::Gpu;
use super::pinning;
use super::schedule::{Cell, Health};
use crate::backend;
use crate::backend::recording::Mark;
use crate::error::{Awaited, Result};

pub(super) struct Word {
    cell: Arc<Cell>,
    gpu: Arc<Gpu>,
}

impl Word {
    pub fn new(gpu: &Arc<Gpu>, value: u32) -> Result<Self> {
        gpu.context.fork_guard.check()?;
        let slot = gpu.common.signal_slots.take(|| pinning::lines(&gpu.context))?;
        let cell = Arc::new(Cell::new(slot, value));
        gpu.common.cells.insert(cell.address(), &cell);
        Ok(Self { cell, gpu: gpu.clone() })
    }
}

impl backend::Word for Word {
    fn mark(&self, value: u32) -> Mark {
        Mark { address: self.cell.address(), wake: 0, value }
    }

    fn load(&self) -> Option<u32> {
        self.gpu.context.fork_guard.is_same_process().then(|| self.cell.load())
    }

    fn store(&self, value: u32) -> Result<()> {
        self.gpu.context.fork_guard.check()?;
        self.cell.set(value);
        Ok(())
    }

    fn wait(&self, value: u32, timeout: Duration) -> Result<()> {
        self.gpu.common.scheduler.wait(
            timeout,
            || self.cell.load() >= value,
            || self.gpu.context.poll(),
            || Awaited::Value { wanted: value.into(), current: self.cell.load().into() },
        )
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        self.gpu.common.cells.remove(self.cell.address());
    }
}
