//! Creating and destroying queues, with their SDMA slots and doorbells.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::process::{KfdProcess, State};
use super::sdma_slots::{DOORBELL_MIRROR, SdmaSlot};
use super::uapi::{self, CreateQueue};
use super::{events, lowest_free};

use crate::sim::config::{Linux, Rejected};
use crate::sim::engine::{Doorbell, EngineId, MecSlot, Queue, QueueClock, QueueSetup, Shuffle};
use crate::sim::gpu::Gpu;
use crate::sim::hazard::{Arrivals, Watch};
use crate::sim::memory::{Region, Vm};
use crate::sim::sync::{lock, thread_refused};

const TYPE_COMPUTE: u32 = 0;
const TYPE_SDMA: u32 = 1;
pub(super) const TYPE_AQL: u32 = 2;
const TYPE_SDMA_XGMI: u32 = 3;
const TYPE_SDMA_BY_ENGINE: u32 = 4;

const MAX_PERCENTAGE: u32 = 100;
const MAX_PRIORITY: u32 = 15;
const MIN_RING_BYTES: u32 = 1024;
const MAX_QUEUES_PER_GPU: usize = 127;
const MAX_QUEUES_WITH_SEVERAL_DIES: usize = 255;
/// The kernel's internal errno for an unknown queue type, which leaks to user space.
pub const ENOTSUPP: i32 = 524;

/// The doorbells of each page that are not for compute queues.
const NON_CP_DOORBELLS: RangeInclusive<u32> = 0x100..=0x18F;

/// The kind of queue that was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Compute,
    /// On any of the engines that are meant for PCIe.
    Sdma,
    /// On any of the engines that are meant for xGMI.
    XgmiSdma,
    SdmaOnEngine(u32),
}

pub(super) struct QueueRecord {
    queue: Arc<Queue>,
    gpu: usize,
    doorbell: u32,
    sdma_slot: Option<SdmaSlot>,
    /// The address and the size of its ring.
    ring: (u64, u32),
    /// The handles of the buffers that it needs for as long as it lives (Q21).
    buffers: Vec<u64>,
}

impl QueueRecord {
    pub fn uses(&self, gpu: &Gpu, handle: u64) -> bool {
        self.gpu == gpu.index && self.buffers.contains(&handle)
    }
}

impl State {
    fn queues_on(&self, gpu: &Gpu) -> impl Iterator<Item = &QueueRecord> {
        self.queues.values().filter(move |queue| queue.gpu == gpu.index)
    }

    /// A doorbell for a compute queue (`allocate_doorbell`).
    fn free_doorbell(&self, gpu: &Gpu) -> Option<u32> {
        (0..2 * DOORBELL_MIRROR)
            .filter(|index| !NON_CP_DOORBELLS.contains(&(index % DOORBELL_MIRROR)))
            .find(|index| self.queues_on(gpu).all(|queue| queue.doorbell != *index))
    }
}

impl KfdProcess {
    /// The checks that making and updating a queue share.
    fn check_properties(
        &self,
        percentage: u32,
        priority: u32,
        ring_size: u32,
    ) -> Result<(), Errno> {
        if percentage > MAX_PERCENTAGE || priority > MAX_PRIORITY {
            let message = format!("percentage {percentage} or priority {priority} is too high");
            return Err(self.kernel.refuse(Errno::EINVAL, "Q2", message));
        }
        if ring_size != 0 && !ring_size.is_power_of_two() {
            let message = format!("ring_size {ring_size} is no power of two");
            return Err(self.kernel.refuse(Errno::EINVAL, "Q3", message));
        }
        Ok(())
    }

    /// The engines from which an SDMA queue gets one.
    fn sdma_engines(&self, gpu: &Gpu, kind: Kind) -> Result<Option<Range<u32>>, Errno> {
        let (pcie, all) = (gpu.pcie_engines(), gpu.sdma_engines());
        let rule = |usual| if gpu.chip.xgmi_rate.is_some() { "C20" } else { usual };
        match kind {
            Kind::Compute => Ok(None),
            Kind::Sdma => Ok(Some(0..pcie)),
            Kind::XgmiSdma if pcie < all => Ok(Some(pcie..all)),
            Kind::XgmiSdma => {
                Err(self.kernel.refuse(Errno::ENOMEM, rule("Q2"), "this GPU has no xGMI engines"))
            }
            Kind::SdmaOnEngine(engine) if engine < all => Ok(Some(engine..engine + 1)),
            Kind::SdmaOnEngine(engine) => {
                let message = format!("there is no SDMA engine {engine}");
                Err(self.kernel.refuse(Errno::EINVAL, rule("S15"), message))
            }
        }
    }

    /// `set_queue_properties_from_user`. It raises a tiny `ring_size` in place (Q3).
    fn queue_kind(&self, args: &mut CreateQueue) -> Result<Kind, Errno> {
        let refuse = |errno, rule, message: String| Err(self.kernel.refuse(errno, rule, message));
        let percentage = args.queue_percentage;
        self.check_properties(percentage, args.queue_priority, args.ring_size)?;
        if percentage == 0 {
            self.kernel.warn("Q2", "a queue with percentage 0 never runs");
        }
        let size = args.ring_size;

        if size < 4096 {
            self.kernel.warn("Q3", format!("ring_size {size} is under a page"));
            args.ring_size = size.max(MIN_RING_BYTES);
        }
        self.check_padding("CREATE_QUEUE", args.metadata_ring_size);
        let unsupported = Errno::from_raw(ENOTSUPP);
        match args.queue_type {
            TYPE_COMPUTE | TYPE_AQL => Ok(Kind::Compute),
            TYPE_SDMA => Ok(Kind::Sdma),
            TYPE_SDMA_BY_ENGINE if self.linux() == Linux::V6_1 => {
                refuse(unsupported, "K13", "choosing an SDMA engine needs KFD 1.17".into())
            }
            TYPE_SDMA_BY_ENGINE => Ok(Kind::SdmaOnEngine(args.sdma_engine_id)),
            TYPE_SDMA_XGMI => Ok(Kind::XgmiSdma),
            other => refuse(unsupported, "Q2", format!("there is no queue type {other}")),
        }
    }

    pub(super) fn create_queue(&self, args: &mut CreateQueue) -> Result<(), Errno> {
        let kind = self.queue_kind(args)?;
        let gpu = self.gpu(args.gpu_id)?;
        let mut state = lock(&self.state);
        let device = self.device(&mut state, gpu, Errno::ESRCH)?;
        let (vm, doorbells) = (device.vm.clone(), device.doorbells.clone());
        let register_page = device.register_page.clone();
        let doorbells_offset = self.kfd_offset(device, uapi::MMAP_TYPE_DOORBELL);
        let engines = self.sdma_engines(gpu, kind)?;
        let buffers = self.acquire_buffers(device, kind, args)?;
        let most =
            if gpu.chip.dies > 1 { MAX_QUEUES_WITH_SEVERAL_DIES } else { MAX_QUEUES_PER_GPU };
        if state.queues_on(gpu).count() >= most {
            return Err(Errno::ENOSPC);
        }
        let mut usage = lock(&self.kernel.usage);
        let sdma_slot = engines
            .map(|engines| usage.sdma_slots.take(gpu, engines).ok_or(Errno::ENOMEM))
            .transpose()?;
        let doorbell = match sdma_slot {
            Some(slot) => slot.doorbell(gpu, self.linux()),
            None => state.free_doorbell(gpu).ok_or(Errno::EBUSY)?,
        };
        let rejected = self.kernel.config.flaws.rejected;
        let never_runs = rejected.contains(Rejected::RUNTIME_ENABLE)
            && self.interrupts.runtime_enabled.load(Ordering::SeqCst);
        let id = lowest_free(0, state.queues.keys().copied());
        let mec_slot =
            sdma_slot.is_none().then(|| MecSlot::new(self.kernel.mecs[gpu.index].clone()));
        let compute_queues = mec_slot.as_ref().map_or(0, MecSlot::queues);
        let setup = QueueSetup {
            id,
            engine: sdma_slot.map_or(EngineId::Compute, |slot| EngineId::Sdma(slot.engine)),
            aql: args.queue_type == TYPE_AQL,
            active: args.queue_percentage != 0 && !never_runs,
            ring: args.ring_base_address,
            ring_bytes: args.ring_size,
            write_pointer: args.write_pointer_address,
            read_pointer: args.read_pointer_address,
            eop_buffer: args.eop_buffer_address,
            save_area: args.ctx_save_restore_address,
            doorbell: Doorbell::new(doorbells, doorbell),
            fault_at_dispatch: self.kernel.config.fault_at_dispatch,
            hang_at_dispatch: self.kernel.config.hang_at_dispatch,
            check_lds: self.kernel.config.check_lds,
            watch: self.watch(gpu, id, args, &vm, register_page),
            shuffle: self.kernel.config.shuffle.map(|seed| Shuffle::new(seed, id)),
            mec_slot,
            rejected,
            clock: QueueClock::default(),
            fabric: self.kernel.fabric.clone(),
            gpu: gpu.clone(),
            vm,
            interrupts: self.interrupts.clone(),
            monitor: self.kernel.monitor.clone(),
        };
        let queue = self.kernel.scheduler.add(setup).map_err(|error| {
            sdma_slot.inspect(|&slot| usage.sdma_slots.give_back(slot));
            // The host's errno is EAGAIN, on which a client would rightly repeat the call for ever.
            self.kernel.refuse(Errno::ENOMEM, "Q20", thread_refused(&error).to_string())
        })?;
        self.kernel.monitor.most_compute_queues_by_gpu[gpu.index].raise_to(compute_queues.into());
        let ring = (args.ring_base_address, args.ring_size);
        state
            .queues
            .insert(id, QueueRecord { queue, gpu: gpu.index, doorbell, sdma_slot, ring, buffers });

        if self.linux() == Linux::V6_12 && gpu.is_gfx12() {
            self.kernel.warn(
                "N1",
                "the first Linux 6.12 caches all host memory in GL2, even a queue's ring",
            );
        }
        if !self.events.has(events::MEMORY) || !self.events.has(events::HARDWARE_EXCEPTION) {
            self.kernel.warn("E9", "a queue exists before the memory and hardware events");
        }
        args.queue_id = id;
        args.doorbell_offset = doorbells_offset | u64::from(doorbell * 8);
        Ok(())
    }

    fn watch(
        &self,
        gpu: &Gpu,
        id: u32,
        args: &CreateQueue,
        vm: &Vm,
        register_page: Arc<Region>,
    ) -> Option<Watch> {
        let hazards = self.hazards.clone()?;
        if args.queue_type == TYPE_AQL {
            // ROCr flushes its stores to VRAM by reading them back, which cannot be seen (K38).
            // And the write pointer moves before a packet is submitted.
            return Some(Watch::new(hazards, gpu, id, None, None));
        }
        let pointer = args.write_pointer_address;
        let arrivals = vm.table().find(pointer).and_then(|page| Arrivals::new(page, pointer));
        Some(Watch::new(hazards, gpu, id, Some(register_page), arrivals))
    }

    /// Only checks its arguments: the interpreter has no global wave sync, and refuses its
    /// instructions. HIP asks for it on the queue that stages copies between GPUs.
    pub(super) fn alloc_queue_gws(&self, args: &mut uapi::QueueGws) -> Result<(), Errno> {
        if !lock(&self.state).queues.contains_key(&args.queue_id) {
            let message = format!("there is no queue {} to give wave sync to", args.queue_id);
            return Err(self.kernel.refuse(Errno::EINVAL, "Q21", message));
        }
        args.first_gws = 0;
        Ok(())
    }

    /// Takes a queue off its engine, or puts it back with its state as it was (Q24).
    pub(super) fn update_queue(&self, args: &mut uapi::UpdateQueue) -> Result<(), Errno> {
        self.check_properties(args.queue_percentage, args.queue_priority, args.ring_size)?;
        let refuse = |message: String| Err(self.kernel.refuse(Errno::EFAULT, "Q24", message));
        let (id, ring) =
            (args.queue_id, (args.ring_base_address, args.ring_size.max(MIN_RING_BYTES)));
        let state = lock(&self.state);
        let Some(record) = state.queues.get(&id) else {
            return refuse(format!("there is no queue {id} to update"));
        };
        // Linux would take any other buffer of the right size, but moving a ring is not modelled.
        if ring.0 != 0 && ring != record.ring {
            return refuse(format!("queue {id} has the ring {:#x?}, not {ring:#x?}", record.ring));
        }
        record.queue.set_active(ring.0 != 0 && args.queue_percentage != 0);
        Ok(())
    }

    /// Only checks its arguments: the interpreter has no compute units to leave out.
    pub(super) fn set_cu_mask(&self, args: &mut uapi::ComputeUnitMask) -> Result<(), Errno> {
        const MOST_BITS: u32 = 1024;
        const EVEN_BITS: u32 = 0x5555_5555;
        let refuse = |errno, message: String| Err(self.kernel.refuse(errno, "Q25", message));
        if args.bits == 0 || !args.bits.is_multiple_of(32) {
            return refuse(
                Errno::EINVAL,
                format!("a mask of {} bits is not whole dwords", args.bits),
            );
        }
        let mut mask = vec![0u32; args.bits.min(MOST_BITS) as usize / 32];
        self.client.read(args.address, bytemuck::cast_slice_mut::<_, u8>(&mut mask).into())?;
        let Some(gpu) = lock(&self.state).queues.get(&args.queue_id).map(|queue| queue.gpu) else {
            return refuse(Errno::EFAULT, format!("there is no queue {} to mask", args.queue_id));
        };
        let has_pairs = self.kernel.fabric.gpus[gpu].chip.generation.simds_per_unit == 2;
        match mask.iter().find(|&word| has_pairs && word & EVEN_BITS != word >> 1 & EVEN_BITS) {
            Some(word) => {
                refuse(Errno::EINVAL, format!("the mask {word:#x} splits a pair of compute units"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn destroy_queue(&self, args: &mut uapi::ObjectId) -> Result<(), Errno> {
        self.check_padding("DESTROY_QUEUE", args.pad);
        let mut state = lock(&self.state);
        let Some(record) = state.queues.remove(&args.id) else {
            let message = format!("there is no queue {} to destroy", args.id);
            return Err(self.kernel.refuse(Errno::EINVAL, "Q21", message));
        };
        self.retire(&record);
        Ok(())
    }

    pub(super) fn retire(&self, record: &QueueRecord) {
        self.kernel.scheduler.remove(&record.queue);
        if let Some(slot) = record.sdma_slot {
            lock(&self.kernel.usage).sdma_slots.give_back(slot);
        }
    }
}
