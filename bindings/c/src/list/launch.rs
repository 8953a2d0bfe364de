//! Kernel launches.

use std::ffi::c_void;

use hcq::{Arg, Args, ComputeList, ExecSlot, Grid, Kernel, Packed};

use super::{Slot, hcq_list, hcq_slot, record};
use crate::buffer::hcq_buffer;
use crate::handle::{get, lock};
use crate::kernel::hcq_kernel;
use crate::pointer::{slice, structure};
use crate::status::{Result, guard, hcq_status, invalid};

/// The shape of a launch. An axis that is not used has 1, not 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hcq_grid {
    groups: [u32; 3],
    group_size: [u32; 3],
    /// Group-shared memory (LDS) beyond what the kernel declares.
    dynamic_lds_bytes: u32,
}

/// One argument of a kernel: a buffer, or else the bytes of a value. With neither, it is a null pointer.
#[repr(C)]
pub struct hcq_arg {
    buffer: *const hcq_buffer,
    value: *const c_void,
    bytes: usize,
}

/// A launch. Its arguments are `args`, or else the one block `packed`.
#[repr(C)]
pub struct hcq_launch {
    size: usize,
    kernel: *const hcq_kernel,
    grid: hcq_grid,
    /// Lets it overlap the launches before it, back to the last barrier or ordinary launch. It must
    /// neither write what they touch nor read what they write.
    independent: bool,
    args: *const hcq_arg,
    arg_count: usize,
    /// Laid out as hcq_kernel_info says. The buffers that it names need hcq_list_keep_alive().
    packed: *const c_void,
    packed_bytes: usize,
}

impl From<hcq_grid> for Grid {
    fn from(grid: hcq_grid) -> Self {
        Self::new(grid.groups, grid.group_size).with_dynamic_lds(grid.dynamic_lds_bytes)
    }
}

impl hcq_arg {
    pub(super) fn is_unset(&self) -> bool {
        self.buffer.is_null() && self.value.is_null() && self.bytes == 0
    }

    /// Its pointers must be as hcq.h asks.
    pub(super) unsafe fn read(&self) -> Result<Arg<'_>> {
        // SAFETY: as the caller promises.
        unsafe {
            match (self.buffer.is_null(), self.bytes) {
                _ if self.is_unset() => Ok(Arg::value(&0u64)),
                (true, bytes) => Ok(Arg::Bytes(slice(self.value.cast(), bytes, "the value")?)),
                (false, 0) => Ok(Arg::Buffer(get(self.buffer)?)),
                (false, _) => Err(invalid("an argument has both a buffer and a value")),
            }
        }
    }
}

impl hcq_launch {
    /// The promise of `hcq_list_exec` must hold.
    unsafe fn record(
        &self,
        list: &mut ComputeList,
        kernel: &Kernel,
        args: impl Args,
    ) -> hcq::Result<ExecSlot> {
        // SAFETY: as the caller promises.
        unsafe {
            match self.independent {
                true => list.exec_independent(kernel, self.grid.into(), args),
                false => list.exec(kernel, self.grid.into(), args),
            }
        }
    }
}

/// Records a launch in a compute list. The kernel must stay within the buffers that the list names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_exec(
    list: *mut hcq_list,
    launch: *const hcq_launch,
    slot: *mut hcq_slot,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks, and the caller vouches for the kernel.
    unsafe {
        record(list, slot, |list| {
            let launch = structure(launch, "the hcq_launch")?;
            let (list, kernel) = (list.compute()?, &get(launch.kernel)?.kernel);
            let args = slice(launch.args, launch.arg_count, "`args`")?;
            let recorded = match slice(launch.packed.cast(), launch.packed_bytes, "`packed`")? {
                [] => {
                    let args: Vec<_> = args.iter().map(|arg| arg.read()).collect::<Result<_>>()?;
                    launch.record(list, kernel, args)
                }
                block if args.is_empty() => launch.record(list, kernel, Packed(block)),
                _ => return Err(invalid("the hcq_launch has both `args` and `packed`")),
            };
            Ok(Slot::Exec(recorded?))
        })
    }
}

/// Records that all earlier launches finish before anything later starts. Only independent ones
/// need it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_list_barrier(list: *mut hcq_list) -> hcq_status {
    // SAFETY: the pointer is as hcq.h asks.
    guard(|| lock(unsafe { get(list) }?).compute().map(ComputeList::barrier))
}
