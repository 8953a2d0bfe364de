//! Putting allocations into the page tables of GPUs, and taking them out.

use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::allocation::Allocation;
use super::peers_reach;
use super::process::{GPU_ADDRESSES, KfdProcess, State};
use super::uapi::MapMemory;
use crate::sim::config::Linux;
use crate::sim::gpu::Gpu;
use crate::sim::memory::{Mapping, PAGE, Placement};
use crate::sim::sync::lock;

/// The size of a GPU's address space; a process is meant to use its lower half.
const ADDRESS_SPACE: u64 = 1 << 48;
/// `kmalloc` gives out at most 4 MiB.
const MAX_DEVICE_IDS: u32 = 1 << 20;

/// Maps or unmaps the allocation with this owner and handle on the last GPU.
type Step = fn(&KfdProcess, &mut State, &Gpu, u64, &Gpu) -> Result<(), Errno>;

impl KfdProcess {
    pub(super) fn map_memory(&self, args: &mut MapMemory) -> Result<(), Errno> {
        self.for_each_gpu(args, Self::map_on)
    }

    pub(super) fn unmap_memory(&self, args: &mut MapMemory) -> Result<(), Errno> {
        self.for_each_gpu(args, Self::unmap_from)
    }

    /// Works through the listed GPUs from `n_success` on, and counts them there (K30).
    fn for_each_gpu(&self, args: &mut MapMemory, step: Step) -> Result<(), Errno> {
        let MapMemory { handle, n_devices, n_success, .. } = *args;
        let counts = || format!("n_success is {n_success} on entry, with n_devices {n_devices}");
        if n_devices == 0 || n_success > n_devices {
            return Err(self.kernel.refuse(Errno::EINVAL, "K30", counts()));
        }
        if n_success == n_devices {
            self.kernel.error("K30", format!("{}, so nothing is done", counts()));
        }
        if n_devices > MAX_DEVICE_IDS {
            return Err(self.kernel.refuse(Errno::ENOMEM, "K30", counts()));
        }
        let mut gpu_ids = vec![0u32; n_devices as usize];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut gpu_ids);
        self.client.read(args.device_ids_address, bytes.into())?;

        let mut state = lock(&self.state);
        let owner = self.owner_of(handle)?;
        self.mappable(&mut state, owner, handle)?;
        for &gpu_id in &gpu_ids[n_success as usize..] {
            step(self, &mut state, owner, handle, self.gpu(gpu_id)?)?;
            args.n_success += 1;
        }
        Ok(())
    }

    fn mappable<'a>(
        &self,
        state: &'a mut State,
        owner: &Gpu,
        handle: u64,
    ) -> Result<&'a mut Allocation, Errno> {
        state.allocation(owner, handle).ok_or_else(|| self.stale_handle(Errno::ENOMEM, handle))
    }

    fn map_on(&self, state: &mut State, owner: &Gpu, handle: u64, gpu: &Gpu) -> Result<(), Errno> {
        let vm = self.device(state, gpu, Errno::ENODEV)?.vm.clone();
        let allocation = self.mappable(state, owner, handle)?;
        if allocation.mapped_on.contains(&gpu.index) {
            return Ok(());
        }
        let Mapping { start, size, placement, .. } = allocation.mapping;
        let on_the_card = match placement {
            Placement::Vram => !owner.vram_is_gtt(),
            _ => !matches!(placement, Placement::Gtt | Placement::Userptr),
        };
        let reaches = gpu.index == owner.index
            || gpu.shares_hive_with(owner)
            || peers_reach(&self.kernel.config, owner);
        if on_the_card && !reaches {
            if !gpu.config.integrated || self.linux() == Linux::V6_1 {
                return Err(Errno::EINVAL);
            }
            let message = format!("an APU maps the VRAM at {start:#x}, which it cannot reach");
            self.kernel.error("K33", message);
        }
        let refuse = |problem: String| {
            let message = format!("the buffer of {size:#x} bytes at {start:#x} {problem}");
            Err(self.kernel.refuse(Errno::EINVAL, "K27", message))
        };
        if start == 0 || !start.is_multiple_of(PAGE) || start >= ADDRESS_SPACE {
            return refuse("needs a nonzero, page-aligned 48-bit address".into());
        }
        let end = allocation.views(gpu).last().map_or(start, |view| view.end());
        if end > ADDRESS_SPACE {
            return refuse("ends beyond 48 bits".into());
        }
        let mut table = vm.table_mut();
        if let Some(other) = table.overlapping(start..end) {
            return refuse(format!("overlaps {:#x}..{:#x}", other.start, other.end()));
        }
        if start < GPU_ADDRESSES.start || end > GPU_ADDRESSES.end {
            self.kernel
                .error("K26", format!("{start:#x}..{end:#x} is outside {GPU_ADDRESSES:#x?}"));
        }
        allocation.views(gpu).for_each(|view| table.insert(view));
        allocation.mapped_on.insert(gpu.index);
        if placement == Placement::Vram && gpu.index != owner.index {
            vm.maps_peers.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn unmap_from(
        &self,
        state: &mut State,
        owner: &Gpu,
        handle: u64,
        gpu: &Gpu,
    ) -> Result<(), Errno> {
        let vm = self.device(state, gpu, Errno::EINVAL)?.vm.clone();
        let user =
            state.queues.iter().find(|(_, queue)| queue.uses(gpu, handle)).map(|(id, _)| *id);
        let allocation = self.mappable(state, owner, handle)?;
        let start = allocation.mapping.start;
        if !allocation.mapped_on.contains(&gpu.index) {
            let message = format!("the buffer at {start:#x} is not mapped on gpu_id {}", gpu.id);
            return Err(self.kernel.refuse(Errno::EINVAL, "K32", message));
        }
        if let Some(queue) = user {
            let message = format!("the buffer at {start:#x} is unmapped under live queue {queue}");
            if self.linux() > Linux::V6_1 {
                return Err(self.kernel.refuse(Errno::EBUSY, "Q21", message));
            }
            self.kernel.error("Q21", message);
        }
        let mut table = vm.table_mut();
        allocation.views(gpu).for_each(|view| table.remove(view.start));
        allocation.mapped_on.remove(&gpu.index);
        let hazards = self.hazards.as_ref();
        if let Some(report) = hazards.and_then(|all| all.unmapped(gpu.index, &allocation.mapping))
            && !vm.is_evicted()
        {
            self.kernel.monitor.report(report);
        }
        Ok(())
    }
}
