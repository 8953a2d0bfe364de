//! Changes to recorded commands.

use std::ffi::c_void;

use hcq::Packed;

use super::launch::{hcq_arg, hcq_grid};
use super::{List, Slot, hcq_slot, on_either_engine};
use crate::buffer::hcq_buffer;
use crate::handle::get;
use crate::pointer::slice;
use crate::signal::{hcq_signal, hcq_timestamp};
use crate::status::{Result, invalid};

/// A change to one recorded command. Only the fields for that kind of command are read.
#[repr(C)]
pub struct hcq_patch {
    size: usize,
    slot: hcq_slot,
    /// For a launch, set one of three: `grid`; `data`, as its whole packed block; or `arg`, as its
    /// argument `arg_index`, counted from 0.
    grid: *const hcq_grid,
    arg_index: usize,
    arg: hcq_arg,
    /// For a copy, a fill or an update.
    to: *const hcq_buffer,
    /// For a copy.
    from: *const hcq_buffer,
    /// For an update.
    data: *const c_void,
    bytes: usize,
    /// For a wait or a signal.
    signal: *const hcq_signal,
    value: u64,
    /// For a timestamp.
    timestamp: *const hcq_timestamp,
    /// For a fill.
    pattern: u32,
}

impl hcq_patch {
    /// Its pointers must be as hcq.h asks, and a launch must keep the promise of `hcq_list_exec`.
    pub(crate) unsafe fn apply(&self, list: &mut List) -> Result {
        // SAFETY: as the caller promises.
        unsafe {
            let data = || slice(self.data.cast::<u8>(), self.bytes, "the data");
            let outcome = match list.find(self.slot)? {
                Slot::Exec(slot) => match (self.grid.as_ref(), self.data.is_null()) {
                    (None, true) => {
                        list.compute()?.patch_arg(slot, self.arg_index, self.arg.read()?)
                    }
                    (Some(&grid), true) if self.arg.is_unset() => {
                        list.compute()?.patch_grid(slot, grid.into())
                    }
                    (None, false) if self.arg.is_unset() => {
                        list.compute()?.patch_args(slot, Packed(data()?))
                    }
                    _ => return Err(invalid("it sets more than one of `grid`, `data` and `arg`")),
                },
                Slot::Copy(slot) => {
                    on_either_engine!(list, list => list.patch_copy(slot, get(self.to)?, get(self.from)?))
                }
                Slot::Fill(slot) => {
                    on_either_engine!(list, list => list.patch_fill(slot, get(self.to)?, self.pattern))
                }
                Slot::Update(slot) => list.compute()?.patch_update(slot, get(self.to)?, data()?),
                Slot::Wait(slot) => {
                    let signal = get(self.signal)?.as_ref();
                    on_either_engine!(list, list => list.patch_wait(slot, signal, self.value))
                }
                Slot::Signal(slot) => {
                    let signal = get(self.signal)?.as_ref();
                    on_either_engine!(list, list => list.patch_signal(slot, signal, self.value))
                }
                Slot::Timestamp(slot) => {
                    on_either_engine!(list, list => list.patch_timestamp(slot, get(self.timestamp)?))
                }
            };
            Ok(outcome?)
        }
    }
}
