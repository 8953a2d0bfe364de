//! A 64-bit count made of 31-bit signals.
//!
//! The engines store and compare only 32 bits. So the count's values are cut into epochs of 2³⁰, and
//! each epoch has a signal of its own. With epochs of 10, a count of 23 would look like this:
//!
//! | epoch | values | its signal |
//! |---|---|---|
//! | 1 | 10 to 19 | `Signal::MAX`: the count has left it, so every wait in it passes |
//! | 2 | 20 to 29 | 4: the count's position in it, plus one |
//! | 3 | 30 to 39 | 0: the count has not entered it |
//!
//! No signal is ever lowered or reused, so a wait is right however late it runs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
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
/// ```
/// # use std::time::Duration;
/// # let gpu = hcq::Device::open("sim:0")?;
/// let (steps, mut queue) = (gpu.timeline(0)?, gpu.copy_queue()?);
/// let mut list = gpu.copy_list();
/// let slot = list.signal(&steps, 1)?;
/// for step in 1..=3 {
///     list.patch_signal(slot, &steps, step)?;
///     queue.submit(&mut list)?;
/// }
/// steps.wait(3, Duration::from_secs(60))?;
///
/// steps.set(10)?;
/// assert!(queue.submit(&mut list).is_err()); // It would take the count back to 3.
/// # Ok::<(), hcq::Error>(())
/// ```
///
/// # Signals must run in the order of their values
///
/// An engine stores the value that its list was given. A submission is refused if that is below the
/// timeline's value, or below an earlier signal on the same queue. But hcq cannot know the order of
/// two queues, or of a queue and [`set`](Self::set): order those with waits.
///
/// If a lower value does land after a higher one, the host still never sees the count fall. But a
/// wait that is already under way can miss the higher value, and then lasts until the count is back
/// there.
#[derive(Clone)]
pub struct Timeline(Arc<Inner>);

struct Inner {
    id: u64,
    epochs: Mutex<Epochs>,
    /// The highest value that the host has seen.
    highest: AtomicU64,
    /// Always at `LEFT`. A wait for a value that is long past uses this, since that epoch's own signal
    /// has been freed.
    past: Signal,
    device: Device,
}

struct Epochs {
    /// By the epoch's number. The count has always reached the first of them.
    signals: BTreeMap<u64, Signal>,
    label: Option<String>,
}

/// One of a timeline's signals, and a value of that signal.
pub(crate) type Point = (Signal, u64);

impl Timeline {
    /// The largest step that a list can signal. The step counts from the timeline's value when the
    /// signal is recorded or patched.
    pub const MAX_STEP: u64 = 1 << 30;

    pub(crate) fn new(device: &Device, value: u64) -> Result<Self> {
        let signals = BTreeMap::from([(value / EPOCH, device.signal(position(value))?)]);
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Ok(Self(Arc::new(Inner {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            highest: AtomicU64::new(value),
            epochs: Mutex::new(Epochs { signals, label: None }),
            past: device.signal(LEFT)?,
            device: device.clone(),
        })))
    }

    /// Its value now. In a forked child, that is the last value that the parent saw.
    pub fn value(&self) -> u64 {
        self.see(self.epochs().map_or(0, |epochs| epochs.value()))
    }

    /// Raises it from the host, by any amount.
    pub fn set(&self, value: u64) -> Result<()> {
        let mut epochs = self.epochs()?;
        let current = self.see(epochs.value());
        if value < current {
            refuse!("a timeline only rises: it is at {current} and cannot be set to {value}");
        }
        self.signal_of(&mut epochs, value / EPOCH)?.set(position(value))?;
        self.see(value);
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
        })?;
        self.see(value);
        Ok(())
    }

    /// Names it in timeouts, and in the virtual GPU's reports.
    pub fn set_label(&self, label: &str) {
        if let Ok(mut epochs) = self.epochs() {
            epochs.signals.values().for_each(|signal| signal.set_label(label));
            epochs.label = Some(label.into());
        }
    }

    /// What a wait for `value` waits for.
    pub(crate) fn point_to_await(&self, value: u64) -> Result<Point> {
        let mut epochs = self.epochs()?;
        // A signal that ran out of order may have lowered the word since the count was there.
        if value <= self.0.highest.load(Ordering::Acquire) && epochs.value() < value {
            return Ok((self.0.past.clone(), position(value)));
        }
        Ok((self.signal_of(&mut epochs, value / EPOCH)?, position(value)))
    }

    /// What a list stores to signal `value`: the position in its epoch, and then `LEFT` in the epoch
    /// before, unless the count has left that already.
    pub(crate) fn points_to_store(&self, value: u64) -> Result<(Point, Option<Point>)> {
        let mut epochs = self.epochs()?;
        let (number, current) = (value / EPOCH, self.see(epochs.value()));
        if value < current {
            refuse!("a timeline only rises: it is at {current} and cannot be signalled to {value}");
        }
        // A list marks only the epoch before its own as left. A longer step could skip an epoch, and
        // a wait for a value in that one would never end.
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

    /// No other timeline of the process has it.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    fn epochs(&self) -> Result<MutexGuard<'_, Epochs>> {
        self.0.device.0.fork_guard.check()?;
        Ok(lock(&self.0.epochs))
    }

    /// Notes that the count has reached `value`, and returns the highest that it is known to have.
    fn see(&self, value: u64) -> u64 {
        self.0.highest.fetch_max(value, Ordering::AcqRel).max(value)
    }

    fn signal_of(&self, epochs: &mut Epochs, number: u64) -> Result<Signal> {
        if number < epochs.first() {
            return Ok(self.0.past.clone());
        }
        if let Some(signal) = epochs.signals.get(&number) {
            return Ok(signal.clone());
        }
        let signal = self.0.device.signal(0)?;
        epochs.label.iter().for_each(|label| signal.set_label(label));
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
        // A list enters the next epoch before it leaves the last. Reading the oldest first therefore
        // never finds one epoch left and the next not yet entered.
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
