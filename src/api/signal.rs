//! Words in memory that order queues and the host.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::api::device::Device;
use crate::backend::Word;
use crate::backend::recording::Mark;
use crate::error::{Result, refuse};

/// A number that queues and the host set, and wait to see reach a value.
///
/// It works on every device of its platform. Clones refer to the same signal. For a count that
/// only rises and may pass [`Signal::MAX`], use a [`Timeline`](crate::Timeline).
#[derive(Clone)]
pub struct Signal(pub(crate) Arc<Cell>);

pub(crate) struct Cell {
    word: Box<dyn Word>,
    pub device: Device,
}

impl Signal {
    /// The highest value. The engines compare 32 bits, perhaps as signed numbers (P19, S6).
    pub const MAX: u64 = i32::MAX as u64;

    pub(crate) fn new(device: &Device, value: u64) -> Result<Self> {
        let word = device.0.backend.word(narrow(value)?)?;
        Ok(Self(Arc::new(Cell { word, device: device.clone() })))
    }

    /// Its value now.
    pub fn value(&self) -> u64 {
        self.0.word.load().into()
    }

    /// Sets it from the host. Lower it only while no pending work names it, or that work may miss
    /// the higher value.
    pub fn set(&self, value: u64) -> Result<()> {
        self.0.word.store(narrow(value)?)
    }

    /// Waits until it is at least `value`. What was written before that signal is then visible.
    ///
    /// A fault ends the wait if it stops the device that made the signal, or an AMD device whose
    /// list sets it, until the host sets it after that fault. Any other shows in the timeout.
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        self.0.word.wait(narrow(value)?, timeout)
    }

    /// Notes that a list of this device sets it.
    pub(crate) fn expect_store_from(&self, writer: &Device) {
        if *writer != self.0.device {
            self.0.word.expect_store_from(&*writer.0.backend);
        }
    }

    pub(crate) fn mark(&self, value: u64) -> Result<Mark> {
        Ok(self.0.word.mark(narrow(value)?))
    }
}

fn narrow(value: u64) -> Result<u32> {
    if value > Signal::MAX {
        refuse!("a signal holds at most {}, not {value}; a timeline has no limit", Signal::MAX);
    }
    Ok(value as u32)
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.value()).finish()
    }
}
