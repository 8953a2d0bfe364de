//! What the tests are written with.

use std::cell::RefCell;
use std::fmt::{Debug, Display};
use std::time::Duration;

use bytemuck::Pod;

use super::Setup;
use crate::probe::kernels;
use crate::probe::pattern::{Pattern, first_difference};
use crate::{
    Awaited, Buffer, ComputeList, ComputeQueue, CopyList, CopyQueue, Device, Error, ExecSlot, Grid,
    Kernel, List, Memory, Queue, QueueOptions, Result, Signal, SignalRef, Vendor,
};

/// Long enough for work that was wrongly let through to show.
const QUIET_PERIOD: Duration = Duration::from_millis(50);

pub(super) type Verdict = Result<(), Stop>;

/// Why a test did not reach its end.
pub(super) enum Stop {
    Fail(String),
    /// A failure in which work missed its deadline or stopped the device.
    HangOrFault(String),
    /// The device lacks something. That fails the test, unless the device is known to only copy.
    Unsupported(String),
    /// That fails the test too, unless the device is an RDNA2 APU. Those have only two copy queues.
    OutOfQueues(String),
    Skip(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Unsupported(reason) => Self::Unsupported(reason),
            Error::OutOfQueues(_) => Self::OutOfQueues(error.to_string()),
            _ if error.is_hang_or_fault() => Self::HangOrFault(error.to_string()),
            _ => Self::Fail(error.to_string()),
        }
    }
}

impl Stop {
    /// Puts `place` before the cause of a failure.
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::Fail(cause) => Self::Fail(format!("{place}: {cause}")),
            Self::HangOrFault(cause) => Self::HangOrFault(format!("{place}: {cause}")),
            other => other,
        }
    }
}

pub(super) struct Context<'a> {
    pub gpu: &'a Device,
    pub large: bool,
    pub destructive: bool,
    pub timeout: Duration,
    pub stress: Option<Duration>,
    pub seed: u64,
    peer: Option<&'a Device>,
    note: RefCell<String>,
}

impl<'a> Context<'a> {
    pub fn new(
        Setup { device, peer, large, destructive, timeout, stress, seed }: &'a Setup,
    ) -> Self {
        let note = RefCell::default();
        Self {
            gpu: device,
            large: *large,
            destructive: *destructive,
            timeout: *timeout,
            stress: *stress,
            seed: *seed,
            peer: peer.as_ref(),
            note,
        }
    }

    /// The same, with the second device under test.
    pub fn peer(&self) -> Result<Context<'a>, Stop> {
        let gpu = self.peer.ok_or_else(|| Stop::Skip("it needs a second GPU".into()))?;
        Ok(Self { gpu, peer: Some(self.gpu), note: RefCell::default(), ..*self })
    }

    /// Whether the test may do what can reset an AMD GPU.
    pub fn has_consent(&self) -> bool {
        let info = self.gpu.info();
        self.destructive || info.is_virtual || info.vendor != Vendor::Amd
    }

    /// The most compute queues that the test may have at once. Without consent that is half of what
    /// the GPU holds, which leaves room for a desktop's. With more, the scheduler may have to swap
    /// out a queue that waits, and it resets the GPU if it cannot (Q20).
    pub fn most_compute_queues(&self) -> usize {
        let resident = self.gpu.info().resident_compute_queues.filter(|_| !self.has_consent());
        resident.map_or(usize::MAX, |count| count as usize / 2)
    }

    /// Says what a passing test measured.
    pub fn note(&self, text: String) {
        self.note.replace(text);
    }

    pub fn into_note(self) -> String {
        self.note.into_inner()
    }

    pub fn options(&self) -> QueueOptions {
        QueueOptions::default().timeout(self.timeout)
    }

    pub fn compute_queue(&self) -> Result<ComputeQueue> {
        self.gpu.compute_queue_with(self.options())
    }

    pub fn copy_queue(&self) -> Result<CopyQueue> {
        self.gpu.copy_queue_with(self.options())
    }

    /// A queue to work beside a copy queue in a test that launches no kernel.
    pub fn other_queue(&self) -> Result<AnyQueue> {
        if self.gpu.info().has_compute {
            self.compute_queue().map(AnyQueue::Compute)
        } else {
            self.copy_queue().map(AnyQueue::Copy)
        }
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        kernels::load(self.gpu)?.kernel(name)
    }

    pub fn arithmetic(&self) -> Result<Arithmetic> {
        self.kernel("multiply_add").map(Arithmetic)
    }

    /// A buffer that holds `data`.
    pub fn buffer<T: Pod>(&self, memory: Memory, data: &[T]) -> Result<Buffer> {
        let buffer = self.gpu.alloc(size_of_val(data), memory)?;
        buffer.write(0, data)?;
        Ok(buffer)
    }

    /// A buffer that holds a pattern of its own.
    pub fn patterned(&self, memory: Memory, len: usize) -> Result<(Buffer, Pattern)> {
        let (buffer, pattern) = (self.gpu.alloc(len, memory)?, Pattern::fresh());
        pattern.write(&buffer)?;
        Ok((buffer, pattern))
    }

    /// Ends a list with a signal, submits it, and waits for that.
    pub fn finish<K>(&self, queue: &mut Queue<K>, mut list: List<K>) -> Result<()> {
        let done = self.gpu.signal(0)?;
        list.signal(&done, 1)?;
        queue.submit(&mut list)?;
        done.wait(1, self.timeout)
    }

    pub fn compute(&self, list: ComputeList) -> Result<()> {
        self.finish(&mut self.compute_queue()?, list)
    }

    pub fn transfer(&self, list: CopyList) -> Result<()> {
        self.finish(&mut self.copy_queue()?, list)
    }
}

pub(super) enum AnyQueue {
    Compute(ComputeQueue),
    Copy(CopyQueue),
}

impl AnyQueue {
    /// Submits a list that waits for one value and then signals another.
    pub fn pass_on<'a, T: Into<SignalRef<'a>>>(
        &mut self,
        awaited: (T, u64),
        signalled: (T, u64),
    ) -> Result<()> {
        fn submit<'a, K, T: Into<SignalRef<'a>>>(
            mut list: List<K>,
            queue: &mut Queue<K>,
            (awaited, at_least): (T, u64),
            (signalled, value): (T, u64),
        ) -> Result<()> {
            list.wait(awaited, at_least)?;
            list.signal(signalled, value)?;
            queue.submit(&mut list)
        }
        match self {
            Self::Compute(queue) => {
                submit(queue.device().compute_list(), queue, awaited, signalled)
            }
            Self::Copy(queue) => submit(queue.device().copy_list(), queue, awaited, signalled),
        }
    }
}

/// The kernel `multiply_add`, whose steps do not commute, so that their order shows.
pub(super) struct Arithmetic(Kernel);

/// Multiplies by the first, then adds the second.
#[derive(Clone, Copy)]
pub(super) struct Step(pub u32, pub u32);

impl Step {
    pub fn apply(self, words: &[u32]) -> Vec<u32> {
        words.iter().map(|word| word.wrapping_mul(self.0).wrapping_add(self.1)).collect()
    }
}

/// The words in a buffer that [`Arithmetic`] works on: two waves of two groups each.
pub(super) const WORDS: usize = 128;
const GRID: Grid = Grid::linear(2, WORDS as u32 / 2);

impl Arithmetic {
    pub fn kernel(&self) -> &Kernel {
        &self.0
    }

    pub fn record(
        &self,
        list: &mut ComputeList,
        to: &Buffer,
        from: &Buffer,
        step: Step,
    ) -> Result<ExecSlot> {
        let (to, from) = (to.slice(..WORDS * 4)?, from.slice(..WORDS * 4)?);
        // SAFETY: each work-item touches one word of each buffer, and both have that many.
        unsafe { list.exec(&self.0, GRID, (&to, &from, step.0, step.1)) }
    }

    pub fn patch(
        &self,
        list: &mut ComputeList,
        slot: ExecSlot,
        to: &Buffer,
        from: &Buffer,
        step: Step,
    ) -> Result<()> {
        let (to, from) = (to.slice(..WORDS * 4)?, from.slice(..WORDS * 4)?);
        // SAFETY: as in `record`.
        unsafe { list.patch_args(slot, (&to, &from, step.0, step.1)) }
    }
}

/// [`WORDS`] different words.
pub(super) fn words(first: u32) -> Vec<u32> {
    (first..).take(WORDS).collect()
}

pub(super) fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Stop::Fail(complaint())) }
}

/// Fails unless the buffer holds exactly `wanted`.
pub(super) fn expect<T>(what: impl Display, buffer: &Buffer, wanted: &[T]) -> Verdict
where
    T: Pod + PartialEq + Debug,
{
    let found = buffer.to_vec::<T>()?;
    match first_difference(&found, wanted) {
        None => Ok(()),
        Some(index) => Err(Stop::Fail(format!(
            "{what}: element {index} is {:?}, and should be {:?}",
            found.get(index),
            wanted.get(index)
        ))),
    }
}

pub(super) fn expect_pattern(what: impl Display, buffer: &Buffer, pattern: Pattern) -> Verdict {
    match pattern.first_mismatch(buffer)? {
        None => Ok(()),
        Some(offset) => {
            Err(Stop::Fail(format!("{what}: byte {offset} of {} is wrong", buffer.len())))
        }
    }
}

/// Fails unless a wait for `value` times out, and says so.
pub(super) fn expect_pending(signal: &Signal, value: u64) -> Verdict {
    expect_timeout(signal.wait(value, QUIET_PERIOD), value)
}

pub(super) fn expect_timeout(wait: Result<()>, value: u64) -> Verdict {
    match wait {
        Ok(()) => Err(Stop::Fail(format!("a signal reached {value} before anything let it"))),
        Err(Error::Timeout(timeout)) => ensure(
            matches!(timeout.awaited, Awaited::Value { wanted, current } if wanted == value && current < value),
            || format!("a wait for {value} gave the wrong account: {timeout}"),
        ),
        Err(other) => Err(other.into()),
    }
}

/// Gives the queues time to do what they should not.
pub(super) fn linger() {
    std::thread::sleep(QUIET_PERIOD / 2);
}
