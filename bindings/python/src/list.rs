//! Commands that are recorded once, patched, and submitted many times.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hcq::{
    ComputeList, CopyList, CopySlot, ExecSlot, FillSlot, SignalSlot, TimestampSlot, UpdateSlot,
    WaitSlot,
};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyTuple;

use crate::args::{self, Value, with_args};
use crate::buffer::Buffer;
use crate::error::{Result, invalid};
use crate::kernel::Kernel;
use crate::signal::{Signal, Timestamp};

/// Commands for a queue of the same kind, which runs them in order.
///
/// A list keeps alive what it names. It can be submitted any number of times, and changed at any
/// time: unfinished work keeps the form in which it was submitted. Each command gives a `Slot`, by
/// which it can be patched. Only a compute list has launches, barriers and updates.
#[pyclass(frozen, module = "hcq")]
pub struct List(pub Mutex<Commands>);

pub enum Commands {
    Compute(ComputeList),
    Copy(CopyList),
}

/// A recorded command, for its list's `patch_` methods.
#[pyclass(frozen, module = "hcq")]
pub struct Slot(Recorded);

enum Recorded {
    /// With the kernel, whose parameters give Python's numbers their types.
    Exec(ExecSlot, hcq::Kernel),
    Copy(CopySlot),
    Fill(FillSlot),
    Update(UpdateSlot),
    Wait(WaitSlot),
    Signal(SignalSlot),
    Timestamp(TimestampSlot),
}

/// Calls a method that both kinds of list have.
macro_rules! forward {
    ($list:ident, $py:ident, $method:ident($($arg:expr),*)) => {{
        let mut commands = $list.lock($py);
        match &mut *commands {
            Commands::Compute(list) => list.$method($($arg),*),
            Commands::Copy(list) => list.$method($($arg),*),
        }
    }};
}

/// Gives what a slot holds, or returns an error if it is of another kind of command.
macro_rules! expect {
    ($slot:ident, $kind:ident($($part:ident),*)) => {
        let Recorded::$kind($($part),*) = &$slot.0 else {
            let method = stringify!($kind).to_lowercase();
            return Err(invalid(format!("this patch needs a slot that `{method}` gave")));
        };
    };
}

impl List {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Commands> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn compute<T>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut ComputeList) -> hcq::Result<T>,
    ) -> Result<T> {
        let outcome = match &mut *self.lock(py) {
            Commands::Compute(list) => Some(call(list)),
            Commands::Copy(_) => None,
        };
        Ok(outcome.ok_or_else(|| invalid("only a compute list has that command"))??)
    }
}

#[pymethods]
impl List {
    /// Launches a kernel on `groups` groups of `group_size` work-items, each one to three numbers.
    ///
    /// An argument is a Buffer, None for a null pointer, a NumPy scalar, or bytes. A Python number
    /// will do where the code object tells the type. `lds` is dynamic group-shared memory, in bytes.
    /// An `independent` launch may overlap those before it, back to the last barrier or ordinary one.
    ///
    /// Nothing checks that the kernel stays within its buffers. HCQ_GUARD=1 finds one that does not.
    #[pyo3(signature = (kernel, groups, group_size, *args, lds = 0, independent = false))]
    fn exec(
        &self,
        kernel: &Kernel,
        groups: &Bound<'_, PyAny>,
        group_size: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        lds: u32,
        independent: bool,
    ) -> Result<Slot> {
        let (py, kernel, grid) = (args.py(), &kernel.0, args::grid(groups, group_size, lds)?);
        let slot = with_args(kernel, args, |args| {
            // SAFETY: the program vouches for its kernel, as with any launch from Python.
            self.compute(py, |list| unsafe {
                match independent {
                    true => list.exec_independent(kernel, grid, args),
                    false => list.exec(kernel, grid, args),
                }
            })
        })?;
        Ok(Slot(Recorded::Exec(slot, kernel.clone())))
    }

    /// Changes one argument of a launch. `index` counts from 0.
    fn patch_arg(&self, slot: &Slot, index: usize, value: &Bound<'_, PyAny>) -> Result {
        expect!(slot, Exec(slot, kernel));
        let parsed = Value::parse(kernel, index, value.as_borrowed())?;
        // SAFETY: as in `exec`.
        self.compute(value.py(), |list| unsafe { list.patch_arg(*slot, index, parsed.as_arg()) })
    }

    /// Changes all the arguments of a launch.
    #[pyo3(signature = (slot, *args))]
    fn patch_args(&self, py: Python<'_>, slot: &Slot, args: &Bound<'_, PyTuple>) -> Result {
        expect!(slot, Exec(slot, kernel));
        with_args(kernel, args, |args| {
            // SAFETY: as in `exec`.
            self.compute(py, |list| unsafe { list.patch_args(*slot, args) })
        })
    }

    /// Changes the grid of a launch, its dynamic LDS included.
    #[pyo3(signature = (slot, groups, group_size, *, lds = 0))]
    fn patch_grid(
        &self,
        slot: &Slot,
        groups: &Bound<'_, PyAny>,
        group_size: &Bound<'_, PyAny>,
        lds: u32,
    ) -> Result {
        expect!(slot, Exec(slot, _kernel));
        let grid = args::grid(groups, group_size, lds)?;
        // SAFETY: as in `exec`.
        self.compute(groups.py(), |list| unsafe { list.patch_grid(*slot, grid) })
    }

    /// Lets all earlier launches finish before anything later starts. Only independent ones need it.
    fn barrier(&self, py: Python<'_>) -> Result {
        self.compute(py, |list| {
            list.barrier();
            Ok(())
        })
    }

    /// Copies between two buffers of one size that do not overlap.
    fn copy(&self, py: Python<'_>, to: &Buffer, source: &Buffer) -> Result<Slot> {
        Ok(Slot(Recorded::Copy(forward!(self, py, copy(&to.memory, &source.memory))?)))
    }

    /// Makes a copy one between other buffers.
    fn patch_copy(&self, py: Python<'_>, slot: &Slot, to: &Buffer, source: &Buffer) -> Result {
        expect!(slot, Copy(slot));
        Ok(forward!(self, py, patch_copy(*slot, &to.memory, &source.memory))?)
    }

    /// Fills a buffer with the four little-endian bytes of `pattern`, over and over.
    fn fill(&self, py: Python<'_>, to: &Buffer, pattern: u32) -> Result<Slot> {
        Ok(Slot(Recorded::Fill(forward!(self, py, fill(&to.memory, pattern))?)))
    }

    /// Gives a fill another buffer and pattern.
    fn patch_fill(&self, py: Python<'_>, slot: &Slot, to: &Buffer, pattern: u32) -> Result {
        expect!(slot, Fill(slot));
        Ok(forward!(self, py, patch_fill(*slot, &to.memory, pattern))?)
    }

    /// Writes up to 256 bytes to the start of a buffer. The data travels in the list.
    fn update(&self, to: &Buffer, data: &Bound<'_, PyAny>) -> Result<Slot> {
        let (py, data) = (data.py(), to.accept(data)?);
        Ok(Slot(Recorded::Update(self.compute(py, |list| list.update(&to.memory, data.bytes()))?)))
    }

    /// Gives an update another buffer and other data.
    fn patch_update(&self, slot: &Slot, to: &Buffer, data: &Bound<'_, PyAny>) -> Result {
        expect!(slot, Update(slot));
        let (py, data) = (data.py(), to.accept(data)?);
        self.compute(py, |list| list.patch_update(*slot, &to.memory, data.bytes()))
    }

    /// Holds back the rest of the queue until `signal` is at least `value`.
    fn wait(&self, py: Python<'_>, signal: &Signal, value: u64) -> Result<Slot> {
        Ok(Slot(Recorded::Wait(forward!(self, py, wait(signal, value))?)))
    }

    /// Makes a wait one for another signal or value.
    fn patch_wait(&self, py: Python<'_>, slot: &Slot, signal: &Signal, value: u64) -> Result {
        expect!(slot, Wait(slot));
        Ok(forward!(self, py, patch_wait(*slot, signal, value))?)
    }

    /// Sets `signal` to `value` once all earlier work of the queue has finished.
    fn signal(&self, py: Python<'_>, signal: &Signal, value: u64) -> Result<Slot> {
        Ok(Slot(Recorded::Signal(forward!(self, py, signal(signal, value))?)))
    }

    /// Gives a recorded `signal` another signal or value.
    fn patch_signal(&self, py: Python<'_>, slot: &Slot, signal: &Signal, value: u64) -> Result {
        expect!(slot, Signal(slot));
        Ok(forward!(self, py, patch_signal(*slot, signal, value))?)
    }

    /// Writes the time at which all earlier work of the queue has finished.
    fn timestamp(&self, py: Python<'_>, timestamp: &Timestamp) -> Result<Slot> {
        Ok(Slot(Recorded::Timestamp(forward!(self, py, timestamp(&timestamp.0))?)))
    }

    /// Makes a recorded `timestamp` write to another place.
    fn patch_timestamp(&self, py: Python<'_>, slot: &Slot, timestamp: &Timestamp) -> Result {
        expect!(slot, Timestamp(slot));
        Ok(forward!(self, py, patch_timestamp(*slot, &timestamp.0))?)
    }

    /// Holds on to a buffer that a kernel reaches by its raw address.
    fn keep_alive(&self, py: Python<'_>, buffer: &Buffer) -> Result {
        Ok(forward!(self, py, keep_alive(&buffer.memory))?)
    }

    /// Names the last command, in faults and timeouts.
    fn label(&self, py: Python<'_>, label: &str) -> Result {
        Ok(forward!(self, py, label(label))?)
    }

    /// Empties it and voids its slots. It keeps its memory, so recording again is cheap.
    fn clear(&self, py: Python<'_>) {
        forward!(self, py, clear());
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        forward!(self, py, len())
    }
}
