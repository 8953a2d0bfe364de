//! Commands that are recorded once, patched, and submitted many times.

mod builtins;
mod compute;
mod copy;
mod holds;
mod lease;
mod timeline_steps;

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::api::buffer::Buffer;
use crate::api::device::Device;
use crate::api::signal::Signal;
use crate::api::timeline::{Point, Timeline};
use crate::api::timestamp::Timestamp;
use crate::backend::recording::{Command, Recording};
use crate::backend::{Encoder, Kind};
use crate::error::{Error, Result, refuse};
pub(crate) use builtins::Builtins;
pub(crate) use copy::check_target;
pub(crate) use holds::Holds;
pub(crate) use lease::Lease;
pub(crate) use timeline_steps::{PendingSteps, TimelineSteps};

/// The most words that one call of [`List::raw_packets`] takes: a quarter of the smallest ring.
const MAX_RAW_WORDS: usize = 256;

/// Marks the lists and queues that launch kernels.
#[derive(Debug)]
pub enum ComputeEngine {}

/// Marks the lists and queues of the copy engines.
#[derive(Debug)]
pub enum CopyEngine {}

/// A list of kernel launches, and of copies and fills that are ordered among them.
pub type ComputeList = List<ComputeEngine>;

/// A list of copies and fills.
pub type CopyList = List<CopyEngine>;

/// Commands for a [`Queue`](crate::Queue) of the same kind, which runs them in order.
///
/// A list keeps alive whatever it names. It can be submitted any number of times, to any of its
/// device's queues, and changed or dropped at any time: work in flight keeps the form in which it
/// was submitted. A call that fails leaves the list as it was.
///
/// Recording a command gives a slot, by which it can be patched later:
///
/// ```
/// # use std::time::Duration;
/// # let gpu = hcq::Device::open("sim:0")?;
/// let (first, second) = (gpu.upload(&[1u32])?, gpu.upload(&[2u32])?);
/// let both = gpu.upload(&[0u32; 2])?;
/// let (mut list, mut queue) = (gpu.copy_list(), gpu.copy_queue()?);
///
/// let copy = list.copy(&both.slice(..4)?, &first)?;
/// queue.submit(&mut list)?;
/// // This does not change the submission above, even if that has not run yet.
/// list.patch_copy(copy, &both.slice(4..)?, &second)?;
/// queue.submit(&mut list)?;
///
/// queue.synchronize(Duration::from_secs(60))?;
/// assert_eq!(both.to_vec::<u32>()?, [1, 2]);
/// # Ok::<(), hcq::Error>(())
/// ```
pub struct List<K> {
    pub(crate) recording: Recording,
    pub(crate) encoder: Box<dyn Encoder>,
    pub(crate) holds: Holds,
    pub(crate) timeline_steps: TimelineSteps,
    pub(crate) device: Device,
    /// Each slot carries this number, which changes when the list is cleared. So a slot of another
    /// list, or an old one, can be refused.
    identity: u64,
    kind: Kind,
    engine: PhantomData<fn() -> K>,
}

/// Where a command and the things that it names are in a list.
#[derive(Clone, Copy, Debug)]
struct Place {
    list: u64,
    command: usize,
    first_hold: usize,
}

/// A recorded wait, for [`List::patch_wait`].
#[derive(Clone, Copy, Debug)]
pub struct WaitSlot(Place);

/// A recorded signal, for [`List::patch_signal`].
#[derive(Clone, Copy, Debug)]
pub struct SignalSlot(Place);

/// A recorded timestamp, for [`List::patch_timestamp`].
#[derive(Clone, Copy, Debug)]
pub struct TimestampSlot(Place);

pub use builtins::UpdateSlot;
pub use compute::ExecSlot;
pub use copy::{CopySlot, FillSlot};

/// What a list can wait for or signal. A `&Signal` or a `&Timeline` converts to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum SignalRef<'a> {
    /// A signal.
    Signal(&'a Signal),
    /// A timeline.
    Timeline(&'a Timeline),
}

impl<'a> From<&'a Signal> for SignalRef<'a> {
    fn from(signal: &'a Signal) -> Self {
        Self::Signal(signal)
    }
}

impl<'a> From<&'a Timeline> for SignalRef<'a> {
    fn from(timeline: &'a Timeline) -> Self {
        Self::Timeline(timeline)
    }
}

impl SignalRef<'_> {
    fn expect_reachable(self, device: &Device) -> Result<()> {
        let owner = match self {
            Self::Signal(signal) => &signal.0.device,
            Self::Timeline(timeline) => timeline.device(),
        };
        if owner.platform() != device.platform() {
            refuse!("a signal of {owner:?} cannot be used on {device:?} of another platform");
        }
        device.0.fork_guard.check()
    }

    /// The command that waits for `value`, and the signal that it names.
    pub(crate) fn wait(self, value: u64, device: &Device) -> Result<(Command, Signal)> {
        self.expect_reachable(device)?;
        let (signal, value) = match self {
            Self::Signal(signal) => (signal.clone(), value),
            Self::Timeline(timeline) => timeline.point_to_await(value)?,
        };
        Ok((Command::Wait(signal.mark(value)?), signal))
    }

    /// The command that signals `value`, and the signals that it names.
    pub(crate) fn signal(
        self,
        value: u64,
        device: &Device,
    ) -> Result<(Command, [Option<Signal>; 2])> {
        self.expect_reachable(device)?;
        let (first, second) = match self {
            Self::Signal(signal) => ((signal.clone(), value), None),
            Self::Timeline(timeline) => timeline.points_to_store(value)?,
        };
        let mark = |(signal, value): &Point| {
            signal.expect_store_from(device);
            signal.mark(*value)
        };
        let command = Command::Signal(mark(&first)?, second.as_ref().map(mark).transpose()?);
        Ok((command, [Some(first.0), second.map(|point| point.0)]))
    }
}

impl<K> List<K> {
    pub(crate) fn new(device: &Device, kind: Kind) -> Self {
        Self {
            recording: Recording::default(),
            encoder: device.0.backend.encoder(kind),
            holds: Holds::default(),
            timeline_steps: TimelineSteps::default(),
            device: device.clone(),
            identity: new_identity(),
            kind,
            engine: PhantomData,
        }
    }

    /// Holds back the rest of the queue until `signal` is at least `value`. What was written
    /// before that signal is then visible.
    ///
    /// The signal may be submitted later, but to another queue. Linux 6.1 does not share a copy
    /// engine's time among its queues, so there a waiting copy queue may hold up the others on its
    /// engine, and with them [`Buffer::read`](crate::Buffer::read) and `write`.
    pub fn wait<'a>(&mut self, signal: impl Into<SignalRef<'a>>, value: u64) -> Result<WaitSlot> {
        let (command, signal) = signal.into().wait(value, &self.device)?;
        let place = self.append(command);
        self.holds.push(Some(&signal.0));
        Ok(WaitSlot(place))
    }

    /// Makes a recorded wait one for `signal` to reach `value`.
    pub fn patch_wait<'a>(
        &mut self,
        WaitSlot(place): WaitSlot,
        signal: impl Into<SignalRef<'a>>,
        value: u64,
    ) -> Result<()> {
        self.expect_own(place)?;
        let (command, signal) = signal.into().wait(value, &self.device)?;
        self.replace(place, command);
        self.holds.replace(place.first_hold, Some(&signal.0));
        Ok(())
    }

    /// Sets `signal` to `value` once all earlier work of the queue has finished.
    ///
    /// A timeline only rises, so a list that signals one must be [patched](Self::patch_signal)
    /// before it is submitted again.
    pub fn signal<'a>(
        &mut self,
        signal: impl Into<SignalRef<'a>>,
        value: u64,
    ) -> Result<SignalSlot> {
        let target = signal.into();
        let (command, signals) = target.signal(value, &self.device)?;
        let place = self.append(command);
        self.timeline_steps.set(place.command, target, value);
        for signal in &signals {
            self.holds.push(signal.as_ref().map(|signal| &signal.0));
        }
        Ok(SignalSlot(place))
    }

    /// Makes a recorded signal one that sets `signal` to `value`.
    pub fn patch_signal<'a>(
        &mut self,
        SignalSlot(place): SignalSlot,
        signal: impl Into<SignalRef<'a>>,
        value: u64,
    ) -> Result<()> {
        self.expect_own(place)?;
        let target = signal.into();
        let (command, signals) = target.signal(value, &self.device)?;
        self.replace(place, command);
        self.timeline_steps.set(place.command, target, value);
        for (hold, signal) in (place.first_hold..).zip(&signals) {
            self.holds.replace(hold, signal.as_ref().map(|signal| &signal.0));
        }
        Ok(())
    }

    /// Writes the time at which all earlier work of the queue has finished.
    pub fn timestamp(&mut self, timestamp: &Timestamp) -> Result<TimestampSlot> {
        self.device.expect_own(&timestamp.0.device, "timestamp")?;
        self.device.0.fork_guard.check()?;
        let place = self.append(Command::Timestamp(timestamp.0.stamp.handle()));
        self.holds.push(Some(&timestamp.0));
        Ok(TimestampSlot(place))
    }

    /// Makes a recorded timestamp write to another place, so that the next submission does not
    /// overwrite the last one's time.
    pub fn patch_timestamp(
        &mut self,
        TimestampSlot(place): TimestampSlot,
        timestamp: &Timestamp,
    ) -> Result<()> {
        self.expect_own(place)?;
        self.device.expect_own(&timestamp.0.device, "timestamp")?;
        self.device.0.fork_guard.check()?;
        self.replace(place, Command::Timestamp(timestamp.0.stamp.handle()));
        self.holds.replace(place.first_hold, Some(&timestamp.0));
        Ok(())
    }

    /// Adds up to 256 words of whole packets in the engine's own format: PM4 in a compute list,
    /// SDMA in a copy list. A CUDA device gives [`Error::Unsupported`].
    ///
    /// # Safety
    ///
    /// The packets may touch only memory that stays allocated, and free of Rust references, until
    /// each submission of the list has finished.
    pub unsafe fn raw_packets(&mut self, words: &[u32]) -> Result<()> {
        if !self.encoder.takes_packets() {
            let name = &self.device.info().name;
            return Err(Error::Unsupported(format!("{name} does not run AMD's packets")));
        }
        if words.len() > MAX_RAW_WORDS {
            refuse!("one call takes at most {MAX_RAW_WORDS} words, not {}", words.len());
        }
        let span = self.recording.reserve(size_of_val(words));
        self.recording.span_mut(span).copy_from_slice(bytemuck::cast_slice(words));
        self.append(Command::Packets(span));
        Ok(())
    }

    /// Keeps a buffer allocated until the list is cleared or dropped, and then until its submissions have
    /// finished. This is for memory that a kernel reaches by a raw address: through a table of
    /// pointers, or a [`Packed`](crate::Packed) block.
    pub fn keep_alive(&mut self, buffer: &Buffer) -> Result<()> {
        buffer.expect_reachable(&self.device)?;
        self.holds.push(Some(&buffer.backing));
        Ok(())
    }

    /// Names the command that was recorded last. A profile shows the label in place of the kernel's
    /// name. A timeout or a fault shows the first label of each unfinished list.
    pub fn label(&mut self, label: &str) -> Result<()> {
        let Some(command) = self.len().checked_sub(1) else {
            refuse!("the list has no command to label {label:?}")
        };
        self.recording.labels.pop_if(|(last, _)| *last == command);
        self.recording.labels.push((command, label.into()));
        Ok(())
    }

    /// Empties the list and voids its slots. It keeps its memory, so recording again is cheap.
    pub fn clear(&mut self) {
        self.recording.clear();
        self.encoder.clear();
        self.holds.clear();
        self.timeline_steps.clear();
        self.identity = new_identity();
    }

    /// The number of commands.
    pub fn len(&self) -> usize {
        self.recording.commands.len()
    }

    /// Whether it has no commands.
    pub fn is_empty(&self) -> bool {
        self.recording.commands.is_empty()
    }

    /// Adds a command. The caller must then add the objects that it names to `holds`.
    #[inline(always)]
    fn append(&mut self, command: Command) -> Place {
        let place =
            Place { list: self.identity, command: self.len(), first_hold: self.holds.len() };
        self.recording.commands.push(command);
        self.encoder.append(&self.recording);
        place
    }

    fn replace(&mut self, place: Place, command: Command) {
        let before = std::mem::replace(&mut self.recording.commands[place.command], command);
        self.encoder.update(&self.recording, place.command, &before);
    }

    fn expect_own(&self, place: Place) -> Result<()> {
        if place.list != self.identity {
            refuse!("the slot is from another list, or from before this one was cleared");
        }
        Ok(())
    }
}

fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl<K> fmt::Debug for List<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").field("device", &self.device).field("len", &self.len()).finish()
    }
}
