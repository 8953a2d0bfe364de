//! Commands that are recorded once, patched, and submitted many times.

pub mod launch;
pub mod patch;

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use hcq::{
    ComputeList, CopyList, CopySlot, ExecSlot, FillSlot, SignalSlot, TimestampSlot, UpdateSlot,
    WaitSlot,
};

use crate::buffer::hcq_buffer;
use crate::device::hcq_device;
use crate::handle::{create, get, lock};
use crate::pointer::slice;
use crate::signal::{hcq_signal, hcq_timestamp};
use crate::status::{Failure, Result, guard, hcq_status, invalid};

/// Commands for a queue of the same engine, which runs them in order. A list can be submitted any
/// number of times, and changed at any time: unfinished work keeps the form that it was submitted in.
pub struct hcq_list;

/// What runs a list or a queue.
pub type hcq_engine = u32;
/// The compute units, which launch kernels and can copy between them.
pub const HCQ_ENGINE_COMPUTE: hcq_engine = 0;
/// A copy engine, which works beside the kernels.
pub const HCQ_ENGINE_COPY: hcq_engine = 1;

/// Names a recorded command for an hcq_patch, until its list is cleared. It needs no release. The
/// pointer for it may be null.
pub type hcq_slot = u64;

pub(crate) struct List {
    pub commands: Commands,
    slots: Vec<Slot>,
    /// The upper half of each `hcq_slot`, so that an old one or another list's can be refused.
    identity: u32,
}

pub(crate) enum Commands {
    Compute(ComputeList),
    Copy(CopyList),
}

#[derive(Clone, Copy)]
enum Slot {
    Exec(ExecSlot),
    Copy(CopySlot),
    Fill(FillSlot),
    Update(UpdateSlot),
    Wait(WaitSlot),
    Signal(SignalSlot),
    Timestamp(TimestampSlot),
}

macro_rules! on_either_engine {
    ($list:expr, $name:ident => $body:expr) => {
        match &mut $list.commands {
            $crate::list::Commands::Compute($name) => $body,
            $crate::list::Commands::Copy($name) => $body,
        }
    };
}
use on_either_engine;

impl List {
    pub fn label(&mut self, label: &str) -> hcq::Result<()> {
        on_either_engine!(self, list => list.label(label))
    }

    fn compute(&mut self) -> Result<&mut ComputeList> {
        match &mut self.commands {
            Commands::Compute(list) => Ok(list),
            Commands::Copy(_) => Err(invalid("only a list of HCQ_ENGINE_COMPUTE has that command")),
        }
    }

    fn find(&self, slot: hcq_slot) -> Result<Slot> {
        let found =
            self.slots.get(slot as u32 as usize).filter(|_| slot >> 32 == u64::from(self.identity));
        found.copied().ok_or_else(|| {
            invalid("the slot is from another list, or from before this one was cleared")
        })
    }
}

fn new_identity() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn unknown_engine(engine: hcq_engine) -> Failure {
    invalid(format!("{engine} is not an hcq_engine"))
}

/// The body of a function that records a command. The pointers must be as hcq.h asks.
unsafe fn record(
    list: *mut hcq_list,
    slot: *mut hcq_slot,
    command: impl FnOnce(&mut List) -> Result<Slot>,
) -> hcq_status {
    // SAFETY: as the caller promises.
    guard(|| unsafe {
        let mut list = lock(get(list)?);
        let recorded = command(&mut list)?;
        if !slot.is_null() {
            slot.write(u64::from(list.identity) << 32 | list.slots.len() as u64);
            list.slots.push(recorded);
        }
        Ok(())
    })
}

/// Starts an empty list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_create(
    device: *const hcq_device,
    engine: hcq_engine,
    list: *mut *mut hcq_list,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(list, || {
            let commands = match engine {
                HCQ_ENGINE_COMPUTE => Commands::Compute(get(device)?.gpu.compute_list()),
                HCQ_ENGINE_COPY => Commands::Copy(get(device)?.gpu.copy_list()),
                _ => return Err(unknown_engine(engine)),
            };
            Ok(Mutex::new(List { commands, slots: Vec::new(), identity: new_identity() }))
        })
    }
}

/// Empties a list and voids its slots. It keeps its memory, so recording again is cheap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_clear(list: *mut hcq_list) -> hcq_status {
    guard(|| {
        // SAFETY: the pointer is as hcq.h asks.
        let mut list = lock(unsafe { get(list) }?);
        on_either_engine!(list, list => list.clear());
        list.slots.clear();
        list.identity = new_identity();
        Ok(())
    })
}

/// Records a copy between two buffers of one length that do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_copy(
    list: *mut hcq_list,
    to: *const hcq_buffer,
    from: *const hcq_buffer,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        record(list, slot, |list| {
            Ok(Slot::Copy(on_either_engine!(list, list => list.copy(get(to)?, get(from)?))?))
        })
    }
}

/// Records a fill of a buffer with the four little-endian bytes of `pattern`, over and over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_fill(
    list: *mut hcq_list,
    to: *const hcq_buffer,
    pattern: u32,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        record(list, slot, |list| {
            Ok(Slot::Fill(on_either_engine!(list, list => list.fill(get(to)?, pattern))?))
        })
    }
}

/// Records a write of up to 256 bytes to the start of a buffer, in a compute list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_update(
    list: *mut hcq_list,
    to: *const hcq_buffer,
    data: *const c_void,
    bytes: usize,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        record(list, slot, |list| {
            let data = slice(data.cast::<u8>(), bytes, "the data")?;
            Ok(Slot::Update(list.compute()?.update(get(to)?, data)?))
        })
    }
}

/// Records a wait until a signal is at least `value`. The signal may be submitted later, but to
/// another queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_wait(
    list: *mut hcq_list,
    signal: *const hcq_signal,
    value: u64,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        record(list, slot, |list| {
            Ok(Slot::Wait(
                on_either_engine!(list, list => list.wait(get(signal)?.as_ref(), value))?,
            ))
        })
    }
}

/// Records that a signal is set once all earlier work of the queue has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_signal(
    list: *mut hcq_list,
    signal: *const hcq_signal,
    value: u64,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        record(list, slot, |list| {
            let signal = get(signal)?.as_ref();
            Ok(Slot::Signal(on_either_engine!(list, list => list.signal(signal, value))?))
        })
    }
}

/// Records a write of the time at which all earlier work of the queue has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_timestamp(
    list: *mut hcq_list,
    timestamp: *const hcq_timestamp,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        record(list, slot, |list| {
            Ok(Slot::Timestamp(on_either_engine!(list, list => list.timestamp(get(timestamp)?))?))
        })
    }
}

/// Has a list hold on to a buffer that its kernels reach by a raw address, as in a packed block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_keep_alive(
    list: *mut hcq_list,
    buffer: *const hcq_buffer,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        Ok(on_either_engine!(lock(get(list)?), list => list.keep_alive(get(buffer)?))?)
    })
}
