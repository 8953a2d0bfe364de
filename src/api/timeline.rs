//! A 64-bit count made of 31-bit signals.
//!
//! The values are cut into epochs, each with a signal of its own. That signal is 0 until the count
//! enters the epoch, then the position in it plus one, and `Signal::MAX` once the count has left.
//! No word is ever lowered or reused, so a wait is right however late it runs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::device::Device;
use crate::api::signal::Signal;
use crate::error::{Awaited, Error, Result, refuse};
use crate::host::sync::lock;

const EPOCH: u64 = Timeline::MAX_STEP;
const LEFT: u64 = Signal::MAX;

/// A count that only rises and never runs out. Lists wait for it and signal it as they do a
/// [`Signal`]. Clones refer to the same timeline.
///
/// A list stores the value that it was given. So signals must run in the order of their values, and
/// a list that signals a timeline is patched before it is submitted again.
#[derive(Clone)]
pub struct Timeline(Arc<Inner>);

struct Inner {
    epochs: Mutex<Epochs>,
    /// Stands in for every epoch that the count has left.
    past: Signal,
    device: Device,
}

struct Epochs {
    /// By number. The count has entered the first.
    signals: BTreeMap<u64, Signal>,
}

/// A value of one of a timeline's signals.
pub(crate) type Point = (Signal, u64);

impl Timeline {
    /// How far beyond a timeline's value at that moment a list may be recorded or patched to
    /// raise it.
    pub const MAX_STEP: u64 = 1 << 30;

    pub(crate) fn new(device: &Device, value: u64) -> Result<Self> {
        let signals = BTreeMap::from([(value / EPOCH, device.signal(position(value))?)]);
        Ok(Self(Arc::new(Inner {
            epochs: Mutex::new(Epochs { signals }),
            past: device.signal(LEFT)?,
            device: device.clone(),
        })))
    }

    /// Its value now.
    pub fn value(&self) -> u64 {
        lock(&self.0.epochs).value()
    }

    /// Raises it from the host, by any amount.
    pub fn set(&self, value: u64) -> Result<()> {
        let mut epochs = lock(&self.0.epochs);
        let current = epochs.value();
        if value < current {
            refuse!("a timeline only rises: it is at {current} and cannot be set to {value}");
        }
        self.signal_of(&mut epochs, value / EPOCH)?.set(position(value))?;
        epochs.signals.range(..value / EPOCH).try_for_each(|(_, left)| left.set(LEFT))
    }

    /// Waits until it is at least `value`. A fault ends the wait as it does [`Signal::wait`].
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        let (signal, position) = self.point_to_await(value)?;
        signal.wait(position, timeout).map_err(|mut error| {
            if let Error::Timeout(timeout) = &mut error {
                timeout.awaited = Awaited::Value { wanted: value, current: self.value() };
            }
            error
        })
    }

    pub(crate) fn point_to_await(&self, value: u64) -> Result<Point> {
        let mut epochs = lock(&self.0.epochs);
        Ok((self.signal_of(&mut epochs, value / EPOCH)?, position(value)))
    }

    /// What a list stores to signal `value`: its own epoch, then the end of the one before.
    pub(crate) fn points_to_store(&self, value: u64) -> Result<(Point, Option<Point>)> {
        let mut epochs = lock(&self.0.epochs);
        let (number, current) = (value / EPOCH, epochs.value());
        if value < current {
            refuse!("a timeline only rises: it is at {current} and cannot be signalled to {value}");
        }
        // A longer step could pass over an epoch, which would then never be left.
        if value - current > Self::MAX_STEP {
            let step = Self::MAX_STEP;
            refuse!("a list can raise a timeline by at most {step}, not from {current} to {value}");
        }
        let own = (self.signal_of(&mut epochs, number)?, position(value));
        let before = if number > epochs.first() {
            Some((self.signal_of(&mut epochs, number - 1)?, LEFT))
        } else {
            None
        };
        Ok((own, before))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    fn signal_of(&self, epochs: &mut Epochs, number: u64) -> Result<Signal> {
        if number < epochs.first() {
            return Ok(self.0.past.clone());
        }
        if let Some(signal) = epochs.signals.get(&number) {
            return Ok(signal.clone());
        }
        let signal = self.0.device.signal(0)?;
        epochs.signals.insert(number, signal.clone());
        Ok(signal)
    }
}

impl Epochs {
    /// The number of the oldest epoch that the count has not left. Forgets those before it.
    fn first(&mut self) -> u64 {
        while self.signals.len() > 1
            && self.signals.first_key_value().is_some_and(|(_, signal)| signal.value() == LEFT)
        {
            self.signals.pop_first();
        }
        self.signals.first_key_value().map_or(0, |(&number, _)| number)
    }

    fn value(&self) -> u64 {
        // Oldest first: an epoch is left only after a later one is entered, so that one is seen.
        let entered = self.signals.iter().filter_map(|(number, signal)| {
            let position = signal.value().min(EPOCH).checked_sub(1)?;
            Some(number * EPOCH + position)
        });
        entered.max().unwrap_or_default()
    }
}

fn position(value: u64) -> u64 {
    value % EPOCH + 1
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timeline").field(&self.value()).finish()
    }
}
