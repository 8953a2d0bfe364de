//! Allocating and freeing memory (`amdgpu_amdkfd_gpuvm.c`).

use std::collections::BTreeSet;
use std::sync::Arc;

use nix::errno::Errno;

use super::drm::RESERVED_VRAM;
use super::process::{Device, KfdProcess, State, host_errno};
use super::uapi::{self, AllocFlags};
use super::{GTT_BYTES, SYSTEM_MEMORY_BYTES, Usage, lowest_free};
use crate::sim::chip::Uncached;
use crate::sim::config::Linux;
use crate::sim::engine::DOORBELL_BYTES;
use crate::sim::gpu::Gpu;
use crate::sim::memory::{Mapping, PAGE, POISON, Pages, Placement, Region};
use crate::sim::sync::lock;

/// New VRAM is poisoned (K40) this far, and in its last page. Filling all of it would make every
/// page resident.
const POISONED_HEAD: u64 = 256 << 10;
/// `VRAM_AVAILABLITY_ALIGN`.
const AVAILABLE_GRANULE: u64 = 2 << 20;

pub(super) struct Allocation {
    /// How it appears in a GPU that maps it, but for `uncached`, which depends on the chip.
    pub mapping: Mapping,
    pub flags: AllocFlags,
    pub mmap_offset: u64,
    /// The indices of the GPUs that map it.
    pub mapped_on: BTreeSet<usize>,
}

impl Allocation {
    /// Its entries in a GPU's page table: `AQL_QUEUE_MEM` appears twice in a row (K21).
    pub fn views(&self, gpu: &Gpu) -> impl Iterator<Item = Mapping> + use<> {
        let count = if self.flags.contains(AllocFlags::AQL_QUEUE_MEM) { 2 } else { 1 };
        let first = Mapping { uncached: self.is_uncached_on(gpu), ..self.mapping.clone() };
        (0..count).map(move |n| Mapping { start: first.start + n * first.size, ..first.clone() })
    }

    /// The same flags mean different things to different chips (K23, N8, C17).
    fn is_uncached_on(&self, gpu: &Gpu) -> bool {
        self.flags.contains(AllocFlags::UNCACHED)
            || match gpu.chip.uncached {
                Uncached::EitherFlag => {
                    self.flags.intersects(AllocFlags::COHERENT | AllocFlags::EXT_COHERENT)
                }
                Uncached::OwnFlag(_) => false,
                Uncached::OwnFlagOrHostMemory => self.mapping.placement != Placement::Vram,
            }
    }
}

impl State {
    /// The allocation with this handle on its owning GPU.
    pub fn allocation(&mut self, owner: &Gpu, handle: u64) -> Option<&mut Allocation> {
        self.devices.get_mut(&owner.index)?.allocations.get_mut(&(handle as u32))
    }
}

impl Usage {
    /// The count of bytes that a placement is charged to, and its limit (K40).
    fn account(&mut self, gpu: &Gpu, placement: Placement) -> Option<(&mut u64, u64)> {
        match placement {
            Placement::Vram if !gpu.vram_is_gtt() => {
                Some((&mut self.vram[gpu.index], gpu.config.vram_bytes - RESERVED_VRAM))
            }
            Placement::Vram | Placement::Gtt => Some((&mut self.gtt, GTT_BYTES)),
            Placement::Userptr => Some((&mut self.userptr, SYSTEM_MEMORY_BYTES / 16 * 15)),
            Placement::Doorbell | Placement::Mmio => None,
        }
    }

    fn charge(&mut self, gpu: &Gpu, placement: Placement, size: u64) {
        self.change(gpu, placement, size, |count, bytes| *count += bytes);
    }

    pub(super) fn refund(&mut self, gpu: &Gpu, placement: Placement, size: u64) {
        self.change(gpu, placement, size, |count, bytes| *count -= bytes);
    }

    fn change(&mut self, gpu: &Gpu, placement: Placement, size: u64, apply: fn(&mut u64, u64)) {
        if let Some((used, _)) = self.account(gpu, placement) {
            apply(used, size);
        }
        if placement == Placement::Vram && !gpu.vram_is_gtt() {
            apply(&mut self.rounded_vram[gpu.index], size.next_multiple_of(AVAILABLE_GRANULE));
        }
    }
}

impl KfdProcess {
    /// The GPU in the upper half of a handle (K31).
    pub(super) fn owner_of(&self, handle: u64) -> Result<&Arc<Gpu>, Errno> {
        let owner = self.kernel.gpus().find(|gpu| u64::from(gpu.id) == handle >> 32);
        owner.ok_or_else(|| self.stale_handle(Errno::EINVAL, handle))
    }

    pub(super) fn stale_handle(&self, errno: Errno, handle: u64) -> Errno {
        self.kernel.refuse(errno, "K31", format!("no allocation has the handle {handle:#x}"))
    }

    pub(super) fn alloc_memory(&self, args: &mut uapi::AllocMemory) -> Result<(), Errno> {
        if args.size == 0 {
            return Err(self.kernel.refuse(Errno::EINVAL, "K21", "an allocation of 0 bytes"));
        }
        let gpu = self.gpu(args.gpu_id)?;
        let flags = AllocFlags::from_bits_truncate(args.flags);
        if flags.contains(AllocFlags::VRAM | AllocFlags::PUBLIC) && !gpu.large_bar() {
            return Err(self.kernel.refuse(Errno::EINVAL, "K25", "PUBLIC VRAM on a small BAR"));
        }
        let mut state = lock(&self.state);
        let device = self.device(&mut state, gpu, Errno::ENODEV)?;
        let placement = self.placement(args)?;
        let halved = flags.contains(AllocFlags::AQL_QUEUE_MEM);
        let size = args.size.div_ceil(if halved { 2 } else { 1 });
        let size = size.checked_next_multiple_of(PAGE).ok_or(Errno::EINVAL)?;

        let mut usage = lock(&self.kernel.usage);
        if usage.account(gpu, placement).is_some_and(|(used, limit)| size > limit - *used) {
            return Err(Errno::ENOMEM);
        }
        // Every allocation has an offset in the render file, even one that cannot be mapped there.
        let region = device.render_file.append(size).map_err(host_errno)?;
        let mmap_offset = region.file_offset();
        let pages = self.pages(device, placement, region, args)?;
        usage.charge(gpu, placement, size);

        let index = lowest_free(0, device.allocations.keys().copied());
        args.handle = u64::from(gpu.id) << 32 | u64::from(index);
        args.mmap_offset = match placement {
            Placement::Mmio => self.kfd_offset(device, uapi::MMAP_TYPE_MMIO),
            _ => mmap_offset,
        };
        let mapping = Mapping {
            start: args.va_addr,
            size,
            pages,
            placement,
            writable: flags.contains(AllocFlags::WRITABLE),
            executable: flags.contains(AllocFlags::EXECUTABLE),
            uncached: flags
                .intersects(AllocFlags::COHERENT | AllocFlags::EXT_COHERENT | AllocFlags::UNCACHED),
            cpu_access: placement != Placement::Vram || flags.contains(AllocFlags::PUBLIC),
            owner: gpu.index,
            handle: args.handle,
        };
        if let Some(hazards) = &self.hazards {
            hazards.allocated(&mapping);
        }
        let allocation = Allocation { mapping, flags, mmap_offset, mapped_on: BTreeSet::new() };
        device.allocations.insert(index, allocation);
        Ok(())
    }

    /// Checks the flags, of whose type bits the lowest decides (K21).
    fn placement(&self, args: &uapi::AllocMemory) -> Result<Placement, Errno> {
        let flags = AllocFlags::from_bits_truncate(args.flags);
        let mut known = AllocFlags::all();
        if self.linux() == Linux::V6_1 {
            known -= AllocFlags::CONTIGUOUS | AllocFlags::EXT_COHERENT;
        }
        let unknown = args.flags & !known.bits();
        if unknown != 0 {
            self.kernel.error("K20", format!("this kernel has no allocation flags {unknown:#x}"));
        }
        if flags.contains(AllocFlags::AQL_QUEUE_MEM) {
            self.kernel.error("K21", "AQL_QUEUE_MEM halves the memory and maps it twice");
        }
        for (flag, rule, size) in
            [(AllocFlags::DOORBELL, "Q13", DOORBELL_BYTES), (AllocFlags::MMIO_REMAP, "K39", PAGE)]
        {
            if flags.contains(flag) && args.size != size {
                let message = format!("{flag:?} takes {size} bytes, not {}", args.size);
                return Err(self.kernel.refuse(Errno::EINVAL, rule, message));
            }
        }
        let types = [
            (AllocFlags::VRAM, Placement::Vram),
            (AllocFlags::GTT, Placement::Gtt),
            (AllocFlags::USERPTR, Placement::Userptr),
            (AllocFlags::DOORBELL, Placement::Doorbell),
            (AllocFlags::MMIO_REMAP, Placement::Mmio),
        ];
        let mut chosen = types.into_iter().filter(|(flag, _)| flags.contains(*flag));
        let Some((_, placement)) = chosen.next() else {
            let message = format!("the flags {:#x} have no type bit", args.flags);
            return Err(self.kernel.refuse(Errno::EINVAL, "K21", message));
        };
        if chosen.next().is_some() {
            self.kernel.warn("K21", format!("the flags {:#x} have several type bits", args.flags));
        }
        Ok(placement)
    }

    fn pages(
        &self,
        device: &Device,
        placement: Placement,
        region: Region,
        args: &uapi::AllocMemory,
    ) -> Result<Pages, Errno> {
        Ok(match placement {
            Placement::Vram => {
                poison(&region);
                let region = Arc::new(region);
                self.kernel.fabric.allocated(device.gpu.index, &region);
                Pages::Device(region)
            }
            Placement::Gtt => Pages::Device(Arc::new(region)),
            Placement::Userptr => Pages::Client(self.user_pages(args, region.len())?),
            Placement::Doorbell => Pages::Device(device.doorbells.clone()),
            Placement::Mmio => Pages::Device(device.register_page.clone()),
        })
    }

    /// Gives the CPU address of a userptr's first page.
    fn user_pages(&self, args: &uapi::AllocMemory, size: u64) -> Result<u64, Errno> {
        let address = args.mmap_offset;
        let what = || format!("the userptr of {:#x} bytes at {address:#x}", args.size);
        if address == 0 {
            return Err(self.kernel.refuse(Errno::EINVAL, "K34", "a userptr needs mmap_offset"));
        }
        if !(address | args.size).is_multiple_of(PAGE) {
            self.kernel.warn("K34", format!("{} is not whole pages", what()));
        }
        let first_page = address - address % PAGE;
        self.client.check_writable(first_page, size).map_err(|errno| match errno {
            Errno::EPERM => self.kernel.refuse(errno, "K35", format!("{} is read-only", what())),
            _ => self.kernel.refuse(errno, "K34", format!("{} is not mapped", what())),
        })?;
        Ok(first_page)
    }

    pub(super) fn free_memory(&self, args: &mut uapi::FreeMemory) -> Result<(), Errno> {
        let handle = args.handle;
        let mut state = lock(&self.state);
        if state.event_page == Some(handle) {
            return Err(self.kernel.refuse(Errno::EPERM, "E2", "the event page cannot be freed"));
        }
        let gpu = self.owner_of(handle)?;
        let Some(allocation) = state.allocation(gpu, handle) else {
            return Err(self.stale_handle(Errno::EINVAL, handle));
        };
        let Mapping { start, size, placement, .. } = allocation.mapping;
        if !allocation.mapped_on.is_empty() {
            let message = format!("the buffer at {start:#x} is freed while a GPU maps it");
            return Err(self.kernel.refuse(Errno::EBUSY, "K32", message));
        }
        // No GPU maps it any more, so releasing the pages first only stalls the queues.
        if let Pages::Client(address) = allocation.mapping.pages
            && self.client.check_writable(address, size) == Err(Errno::EFAULT)
        {
            let message = format!("the userptr pages at {address:#x} were released before FREE");
            self.kernel.warn("K36", message);
        }
        if let Some(hazards) = &self.hazards {
            hazards.freed(&allocation.mapping);
        }
        lock(&self.kernel.usage).refund(gpu, placement, size);
        self.device(&mut state, gpu, Errno::EINVAL)?.allocations.remove(&(handle as u32));
        Ok(())
    }

    pub(super) fn available_memory(&self, args: &mut uapi::AvailableMemory) -> Result<(), Errno> {
        self.check_padding("AVAILABLE_MEMORY", args.pad);
        let gpu = self.gpu(args.gpu_id)?;
        let mut usage = lock(&self.kernel.usage);
        let rounded = usage.rounded_vram[gpu.index];
        let free = usage.account(gpu, Placement::Vram).map_or(0, |(used, limit)| {
            // The rounded count can exceed the limit (K40).
            let used = rounded.max(*used);
            match self.linux() {
                Linux::V6_1 => limit.wrapping_sub(used),
                _ => limit.saturating_sub(used),
            }
        });
        args.available = free - free % AVAILABLE_GRANULE;
        Ok(())
    }
}

fn poison(region: &Region) {
    let head = (0..region.len().min(POISONED_HEAD)).step_by(PAGE as usize);
    for offset in head.chain([region.len() - PAGE]) {
        region.write(offset, &[POISON; PAGE as usize]);
    }
}
