//! Copies, fills and updates in a compute list.
//!
//! Each is a launch of a kernel of `kernels/transfers.h`. So it is ordered as any launch is, runs at
//! the rate of the GPU's memory, and on CUDA joins the graph of the launches around it.

use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use super::copy::{check_copy, check_target};
use super::{ComputeList, CopySlot, ExecSlot, FillSlot, List, Place};
use crate::api::args::{Arg, Given};
use crate::api::buffer::Buffer;
use crate::api::device::Device;
use crate::backend::Allocation;
use crate::backend::builds::{Builds, builds};
use crate::backend::grid::Grid;
use crate::backend::recording::Function;
use crate::error::{Error, Result, refuse};
use crate::info::{Memory, Vendor};
use crate::staging::shared_copy;

const GROUP_SIZE: u32 = 256;
/// Each work-item moves 16 bytes at a time.
const GROUP_BYTES: usize = 16 * GROUP_SIZE as usize;
/// Enough groups to fill a compute unit. Beyond that, each work-item loops.
const GROUPS_PER_UNIT: usize = 8;
const UPDATE_BYTES: usize = 256;

/// A recorded update, for [`ComputeList::patch_update`].
#[derive(Clone, Copy, Debug)]
pub struct UpdateSlot(Place);

/// What a device makes for its lists when one first needs it. Every queue holds its device, and so
/// keeps these for as long as its work runs.
#[derive(Default)]
pub(crate) struct Builtins {
    /// In the order of [`Builtin`].
    kernels: OnceLock<[Arc<dyn Function>; 3]>,
    byte_table: OnceLock<Arc<dyn Allocation>>,
}

#[derive(Clone, Copy)]
enum Builtin {
    Copy,
    Fill,
    Update,
}

impl Device {
    /// CUDA's load of a program can wait for running kernels, which recording a copy must not do.
    pub(crate) fn load_builtins_early(&self) {
        if self.info().vendor == Vendor::Nvidia {
            // A list that needs them tries again, and gives the error.
            let _ = self.builtin(Builtin::Copy);
        }
    }

    fn builtin(&self, which: Builtin) -> Result<&Arc<dyn Function>> {
        static TRANSFERS: Builds = builds!("transfers");
        let kernels = match self.0.builtins.kernels.get() {
            Some(kernels) => kernels,
            None => {
                let build = TRANSFERS
                    .for_device(self.info())
                    .ok_or_else(|| Error::no_compute(self.info()))?;
                let program = self.load(build)?;
                let kernels = [
                    program.function("copy")?,
                    program.function("fill")?,
                    program.function("update")?,
                ];
                self.0.builtins.kernels.get_or_init(|| kernels)
            }
        };
        Ok(&kernels[which as usize])
    }

    /// The address of 256 bytes that count from 0 to 255.
    pub(super) fn byte_table(&self) -> Result<u64> {
        if let Some(table) = self.0.builtins.byte_table.get() {
            return Ok(table.address());
        }
        let bytes: Vec<u8> = (0..=u8::MAX).collect();
        let table = self.reclaiming(|| self.0.backend.alloc(bytes.len(), Memory::Host))?;
        if let Some(host) = table.host()? {
            // SAFETY: the allocation is new, and that long.
            unsafe { shared_copy::store(host, &bytes) };
        }
        Ok(self.0.builtins.byte_table.get_or_init(|| table).address())
    }
}

impl ComputeList {
    /// Copies `from` to `to`. It is ordered as [`exec`](Self::exec) is, and is otherwise as
    /// [`CopyList::copy`](crate::CopyList::copy).
    ///
    /// It runs on the compute units. For a large copy that should overlap kernels, use a copy list.
    pub fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<CopySlot> {
        self.copy_by_kernel(None, to, from).map(CopySlot)
    }

    /// Makes a recorded copy one between other buffers, of any length.
    pub fn patch_copy(
        &mut self,
        CopySlot(place): CopySlot,
        to: &Buffer,
        from: &Buffer,
    ) -> Result<()> {
        self.copy_by_kernel(Some(place), to, from).map(drop)
    }

    /// Fills `to`. It is ordered as [`exec`](Self::exec) is, and is otherwise as
    /// [`CopyList::fill`](crate::CopyList::fill).
    pub fn fill(&mut self, to: &Buffer, pattern: u32) -> Result<FillSlot> {
        self.fill_by_kernel(None, to, pattern).map(FillSlot)
    }

    /// Gives a recorded fill another buffer and pattern.
    pub fn patch_fill(
        &mut self,
        FillSlot(place): FillSlot,
        to: &Buffer,
        pattern: u32,
    ) -> Result<()> {
        self.fill_by_kernel(Some(place), to, pattern).map(drop)
    }

    /// Writes up to 256 bytes to the start of `to`. It is ordered as [`exec`](Self::exec) is. The
    /// data travels in the list, so it needs no buffer of its own.
    pub fn update<T: Pod>(&mut self, to: &Buffer, data: &[T]) -> Result<UpdateSlot> {
        self.update_by_kernel(None, to, bytemuck::cast_slice(data)).map(UpdateSlot)
    }

    /// Gives a recorded update another buffer and other data.
    pub fn patch_update<T: Pod>(
        &mut self,
        UpdateSlot(place): UpdateSlot,
        to: &Buffer,
        data: &[T],
    ) -> Result<()> {
        self.update_by_kernel(Some(place), to, bytemuck::cast_slice(data)).map(drop)
    }
}

/// Each of these records a command, or with a `place` patches the one that is there.
impl<K> List<K> {
    pub(super) fn copy_by_kernel(
        &mut self,
        place: Option<Place>,
        to: &Buffer,
        from: &Buffer,
    ) -> Result<Place> {
        check_copy(&self.device, to, from)?;
        let (len, (grid, items)) = (to.len() as u64, self.grid_for(to.len()));
        self.run(
            place,
            Builtin::Copy,
            grid,
            &[Arg::Buffer(to), Arg::Buffer(from), Arg::value(&len), Arg::value(&items)],
        )
    }

    fn fill_by_kernel(&mut self, place: Option<Place>, to: &Buffer, pattern: u32) -> Result<Place> {
        check_target(&self.device, to)?;
        let (len, (grid, items)) = (to.len() as u64, self.grid_for(to.len()));
        self.run(
            place,
            Builtin::Fill,
            grid,
            &[Arg::Buffer(to), Arg::value(&len), Arg::value(&pattern), Arg::value(&items)],
        )
    }

    fn update_by_kernel(
        &mut self,
        place: Option<Place>,
        to: &Buffer,
        data: &[u8],
    ) -> Result<Place> {
        check_target(&self.device, to)?;
        to.locate(0, data.len())?;
        if data.len() > UPDATE_BYTES {
            refuse!(
                "an update takes at most {UPDATE_BYTES} bytes, not {}; `Queue::write` takes any",
                data.len()
            );
        }
        let (len, mut payload) = (data.len() as u32, [0; UPDATE_BYTES]);
        payload[..data.len()].copy_from_slice(data);
        self.run(
            place,
            Builtin::Update,
            Grid::linear(1, GROUP_SIZE),
            &[Arg::Buffer(to), Arg::value(&len), Arg::Bytes(&payload)],
        )
    }

    /// The grid for `len` bytes, and its number of work-items. It has a group even for no bytes,
    /// since a launch that comes and goes would have CUDA's graph built anew.
    fn grid_for(&self, len: usize) -> (Grid, u32) {
        let most = self.device.info().compute_units as usize * GROUPS_PER_UNIT;
        let groups = len.div_ceil(GROUP_BYTES).clamp(1, most) as u32;
        (Grid::linear(groups, GROUP_SIZE), groups * GROUP_SIZE)
    }

    fn run(
        &mut self,
        place: Option<Place>,
        which: Builtin,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<Place> {
        let given = Given::Each(args, 0);
        if let Some(place) = place {
            let slot = ExecSlot { place, arg_count: args.len() };
            return self.replace_launch(slot, Some(grid), given).map(|()| place);
        }
        let function = self.device.builtin(which)?.clone();
        let len = given.check(function.signature(), &self.device)?;
        Ok(self.append_launch(&function, function.signature(), grid, (given, len), false).place)
    }
}
