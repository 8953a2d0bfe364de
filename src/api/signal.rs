//! Words in memory that order queues and the host.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::device::Device;
use crate::api::names::{self, Name};
use crate::backend::Word;
use crate::backend::recording::Mark;
use crate::error::{Error, Result, refuse};
use crate::host::sync::lock;

/// A number that queues and the host set, and wait to see reach a value.
///
/// It works on every device of its platform. Clones refer to the same signal. For a count that
/// only rises and may pass [`Signal::MAX`], use a [`Timeline`](crate::Timeline).
///
/// ```
/// # use std::time::Duration;
/// # let gpu = hcq::Device::open("sim:0")?;
/// let (gate, done) = (gpu.signal(0)?, gpu.signal(0)?);
/// let (mut list, mut queue) = (gpu.copy_list(), gpu.copy_queue()?);
/// list.wait(&gate, 1)?;
/// list.signal(&done, 7)?;
/// queue.submit(&mut list)?;
/// assert_eq!(done.value(), 0); // The queue is waiting at the gate.
///
/// gate.set(1)?;
/// done.wait(7, Duration::from_secs(60))?;
/// # Ok::<(), hcq::Error>(())
/// ```
#[derive(Clone)]
pub struct Signal(pub(crate) Arc<Cell>);

pub(crate) struct Cell {
    word: Box<dyn Word>,
    /// What the host last read or wrote, for a forked child, which cannot read the word.
    last_seen: AtomicU32,
    label: Mutex<Option<(String, Name)>>,
    pub device: Device,
}

impl Signal {
    /// The highest value. The engines compare 32 bits, perhaps as signed numbers.
    pub const MAX: u64 = i32::MAX as u64;

    pub(crate) fn new(device: &Device, value: u64) -> Result<Self> {
        let value = narrow(value)?;
        let word = device
            .reclaiming(|| device.0.backend.word(value))
            .map_err(|error| error.needed_for("signals"))?;
        Ok(Self(Arc::new(Cell {
            word,
            last_seen: value.into(),
            label: Mutex::default(),
            device: device.clone(),
        })))
    }

    /// Its value now. In a forked child, that is the last value that the parent saw.
    pub fn value(&self) -> u64 {
        let Some(value) = self.0.word.load() else { return self.0.last_seen.load(Relaxed).into() };
        self.0.last_seen.store(value, Relaxed);
        value.into()
    }

    /// Sets it from the host. Lower it only while no pending work names it, or that work may miss
    /// the higher value.
    pub fn set(&self, value: u64) -> Result<()> {
        let value = narrow(value)?;
        self.0.word.store(value).map(|()| self.0.last_seen.store(value, Relaxed))
    }

    /// Waits until it is at least `value`. What was written before that signal is then visible.
    ///
    /// A fault of the signal's own device ends the wait with that error. So does a fault of another
    /// AMD device that was to set the signal; [`set`](Self::set) clears that. Any other device's
    /// fault shows in the timeout.
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        self.0.word.wait(narrow(value)?, timeout).map_err(|mut error| {
            if let Error::Timeout(timeout) = &mut error {
                timeout.label = lock(&self.0.label).as_ref().map(|(label, _)| label.clone());
            }
            self.0.device.platform().explain(error)
        })?;
        self.value();
        Ok(())
    }

    /// Names it in timeouts, and in the virtual GPU's reports.
    pub fn set_label(&self, label: &str) {
        let (device, address) = (&self.0.device, self.0.word.mark(0).address);
        if device.0.fork_guard.is_same_process() {
            let name = device
                .platform()
                .names()
                .add(address..address + 1, names::labelled("signal", label));
            *lock(&self.0.label) = Some((label.into(), name));
        }
    }

    /// Calls `submit`, which has a queue set the signal. Returns whether an interrupt told of that.
    pub(crate) fn interrupts(
        &self,
        mut submit: impl FnMut() -> Result<()>,
        timeout: Duration,
    ) -> Result<bool> {
        self.0.word.interrupts(&mut submit, timeout)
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
