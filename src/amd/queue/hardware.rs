//! A queue as KFD knows it: its buffers, its id and its doorbell.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::save_area::{SaveArea, Sizes};
use super::status::Status;
use crate::amd::gpu::Gpu;
use crate::amd::gpu::doorbells::Doorbells;
use crate::amd::kfd::uapi;
use crate::amd::kfd::{errno_of, since};
use crate::amd::memory::address_range::PAGE;
use crate::amd::memory::bo::{Bo, Heap};
use crate::backend::{Kind, QueueSpec};
use crate::error::{Error, Result};
use crate::host::sync::lock;
use crate::host::unwind::log;
use crate::info::Priority;

/// SDMA engine 0 has the doorbells from 0x100 of each page, and each further engine starts 10
/// later (linux `allocate_doorbell`, `AMDGPU_NAVI10_DOORBELL_sDMA_ENGINE0`).
const FIRST_SDMA_DOORBELL: usize = 0x100;
const DOORBELLS_PER_SDMA_ENGINE: usize = 10;

pub struct HardwareQueue {
    /// Leaked if the kernel could not stop the queue.
    buffers: ManuallyDrop<Buffers>,
    id: u32,
    priority: u32,
    /// What DESTROY_QUEUE answered. It is never sent twice, since even after a failure the id may
    /// belong to another queue (Q21).
    destroyed: Option<Result<()>>,
    /// The copy engine that KFD was told to use.
    chosen_engine: Option<u32>,
    doorbell_offset: u64,
    doorbells: Option<Arc<Doorbells>>,
}

/// Each is a buffer object of its own, of exactly the size that the kernel expects (Q5).
struct Buffers {
    ring: Arc<Bo>,
    status: Arc<Status>,
    /// The end-of-pipe buffer (Q8) and the wave save area, for a compute queue.
    compute: Option<(Bo, SaveArea)>,
}

#[derive(Clone, Copy)]
enum Role {
    Compute(Sizes),
    /// A copy queue on any engine that is tuned for PCIe. On most GPUs all are.
    Copy,
    /// A copy queue on any engine that is tuned for xGMI (C20).
    XgmiCopy,
    CopyOnEngine(u32),
}

impl HardwareQueue {
    pub fn new(gpu: &Arc<Gpu>, spec: QueueSpec) -> Result<Self> {
        let QueueSpec { kind, engine, .. } = spec;
        gpu.health.check()?;
        // A queue that may be given any copy must stay off a gfx90a's engine 0, which only uploads.
        let sdma = &gpu.chip.generation.sdma;
        let two_way = || gpu.links.engines_for_host(sdma, false).first().copied();
        let engine = engine.or_else(|| sdma.upload_engine_is_one_way.then(two_way).flatten());
        let mut queue = match (kind, engine) {
            (Kind::Compute, _) => Self::create_compute(gpu, spec),
            (Kind::Copy, None) => Self::create(gpu, Role::Copy, spec),
            (Kind::Copy, Some(engine)) => Self::create_on_engine(gpu, spec, engine),
        }?;
        queue.doorbells = Some(map_doorbells(gpu, queue.doorbell_offset)?);
        gpu.monitor.watch(Arc::downgrade(queue.status()) as _);
        Ok(queue)
    }

    fn create_compute(gpu: &Arc<Gpu>, spec: QueueSpec) -> Result<Self> {
        let (sizes, fallback) = Sizes::of(gpu, &gpu.compute()?.wave_state);
        match (Self::create(gpu, Role::Compute(sizes), spec), fallback) {
            (Err(error), Some(smaller)) if errno_of(&error) == Some(Errno::EINVAL) => {
                log!(warn, "this kernel insists on too small a wave save area; update Linux");
                Self::create(gpu, Role::Compute(smaller), spec)
            }
            (queue, _) => queue,
        }
    }

    fn create_on_engine(gpu: &Arc<Gpu>, spec: QueueSpec, engine: u32) -> Result<Self> {
        if gpu.vm.kfd.minor_version >= since::SDMA_BY_ENGINE {
            return Self::create(gpu, Role::CopyOnEngine(engine), spec);
        }
        // An older kernel cannot be told the engine. On an MI300 the driver cannot find out
        // which one it chose either, so the right kind of engine has to do, as it does for ROCr.
        let role = if engine < gpu.links.pcie_engines { Role::Copy } else { Role::XgmiCopy };
        if !gpu.chip.generation.sdma.doorbell_tells_engine {
            return Self::create(gpu, role, spec);
        }
        // Elsewhere it hands out the first free slot of any engine (S15). So take slots until one is
        // on the right engine, and then give the others back.
        let mut others = Vec::new();
        loop {
            let queue = Self::create(gpu, role, spec)?;
            if queue.engine() == Some(engine) {
                return Ok(queue);
            }
            others.push(queue);
        }
    }

    fn create(gpu: &Arc<Gpu>, role: Role, spec: QueueSpec) -> Result<Self> {
        let (kind, queue_type, engine) = match role {
            Role::Compute(_) => (Kind::Compute, uapi::KFD_IOC_QUEUE_TYPE_COMPUTE, None),
            Role::Copy => (Kind::Copy, uapi::KFD_IOC_QUEUE_TYPE_SDMA, None),
            Role::XgmiCopy => (Kind::Copy, uapi::KFD_IOC_QUEUE_TYPE_SDMA_XGMI, None),
            Role::CopyOnEngine(engine) => {
                (Kind::Copy, uapi::KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID, Some(engine))
            }
        };
        let QueueSpec { ring_bytes, priority, .. } = spec;
        // The scale is 0 to 15, and these are ROCr's three levels (Q2).
        let priority = match priority {
            Priority::Low => 3,
            Priority::Normal => 7,
            Priority::High => 11,
        };
        let ring = Arc::new(Bo::new(&gpu.vm, Heap::Gtt, ring_bytes)?);
        let status = Arc::new(Status::new(gpu, kind, &ring)?);
        let mut request = uapi::CreateQueue {
            ring_base_address: ring.address(),
            ring_size: ring_bytes as u32,
            write_pointer_address: status.write_pointer_address(),
            read_pointer_address: status.read_pointer_address(),
            gpu_id: gpu.vm.gpu_id,
            queue_type,
            queue_percentage: uapi::KFD_MAX_QUEUE_PERCENTAGE,
            queue_priority: priority,
            sdma_engine_id: engine.unwrap_or(0),
            ..Default::default()
        };
        let compute = match role {
            Role::Compute(sizes) => {
                let save_area = SaveArea::new(gpu, sizes, status.error_address())?;
                Some((Bo::new(&gpu.vm, Heap::Vram, PAGE)?, save_area))
            }
            _ => None,
        };
        if let Some((end_of_pipe, save_area)) = &compute {
            request.eop_buffer_address = end_of_pipe.address();
            request.eop_buffer_size = end_of_pipe.len() as u64;
            request.ctx_save_restore_address = save_area.bo.address();
            request.ctx_save_restore_size = save_area.sizes.waves;
            request.ctl_stack_size = save_area.sizes.control_stack;
        }
        // SAFETY: the queue keeps its buffers until it has been destroyed.
        let reply = unsafe { gpu.vm.kfd.call_unchecked(request) }
            .map_err(|error| explain(gpu, kind, error))?;
        if kind == Kind::Compute {
            count_compute_queue(gpu);
        }
        Ok(Self {
            buffers: ManuallyDrop::new(Buffers { ring, status, compute }),
            id: reply.queue_id,
            priority,
            destroyed: None,
            chosen_engine: engine,
            doorbell_offset: reply.doorbell_offset,
            doorbells: None,
        })
    }

    pub fn ring(&self) -> &Bo {
        &self.buffers.ring
    }

    pub fn status(&self) -> &Arc<Status> {
        &self.buffers.status
    }

    /// The SDMA engine. KFD does not say which it chose, but on most GPUs each has its own range of
    /// doorbells.
    pub fn engine(&self) -> Option<u32> {
        if !self.status().gpu.chip.generation.sdma.doorbell_tells_engine {
            return self.chosen_engine;
        }
        let doorbell = self.doorbell_offset as usize % PAGE / size_of::<u64>();
        let engine = doorbell.checked_sub(FIRST_SDMA_DOORBELL)? / DOORBELLS_PER_SDMA_ENGINE;
        self.buffers.compute.is_none().then_some(engine as u32)
    }

    /// # Safety
    ///
    /// The ring holds whole packets up to `write_pointer`, and this is not a forked child.
    #[inline]
    pub unsafe fn ring_doorbell(&self, write_pointer: u64) {
        if let Some(doorbells) = &self.doorbells {
            // SAFETY: the offset is this queue's, and the caller promises the rest.
            unsafe { doorbells.ring(self.doorbell_offset, write_pointer) };
        }
    }

    /// A `queue_percentage` of 0 takes the queue off its engine, and saves its running waves (Q24).
    pub fn set_scheduled(&self, scheduled: bool) -> Result<()> {
        let request = uapi::UpdateQueue {
            ring_base_address: self.ring().address(),
            queue_id: self.id,
            ring_size: self.ring().len() as u32,
            queue_percentage: if scheduled { uapi::KFD_MAX_QUEUE_PERCENTAGE } else { 0 },
            queue_priority: self.priority,
        };
        // SAFETY: the ring is the one that the queue has already.
        unsafe { self.status().gpu.vm.kfd.call_unchecked(request) }.map(drop)
    }

    /// Takes it off the engine, with any work that it still has.
    pub fn destroy(&mut self) -> Result<()> {
        let kfd = &self.buffers.status.gpu.vm.kfd;
        let request = uapi::DestroyQueue { queue_id: self.id, pad: 0 };
        self.destroyed.get_or_insert_with(|| kfd.call(request).map(drop)).clone()
    }
}

impl Drop for HardwareQueue {
    fn drop(&mut self) {
        if self.buffers.compute.is_some() {
            self.status().gpu.compute_queues.fetch_sub(1, Ordering::Relaxed);
        }
        match self.destroy() {
            // SAFETY: this is the field's last use.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.buffers) },
            Err(Error::Forked) => {}
            Err(error) => log!(warn, "leaking the memory of {}: {error}", self.status().name),
        }
    }
}

/// Warns at the first queue that may have to be swapped out, where that is risky (N13).
fn count_compute_queue(gpu: &Gpu) {
    let earlier = gpu.compute_queues.fetch_add(1, Ordering::Relaxed);
    let is_risky = gpu.compute().is_ok_and(|compute| compute.may_lose_doorbells);
    if is_risky && gpu.info.resident_compute_queues == Some(earlier) {
        let name = &gpu.info.name;
        log!(
            warn,
            "{name} runs {earlier} compute queues at once; with more, some may never be woken"
        );
    }
}

fn map_doorbells(gpu: &Gpu, offset: u64) -> Result<Arc<Doorbells>> {
    let mut mapped = lock(&gpu.doorbells);
    if let Some(doorbells) = &*mapped {
        return Ok(doorbells.clone());
    }
    Ok(mapped.insert(Arc::new(Doorbells::map(&gpu.vm.kfd, offset)?)).clone())
}

/// Names the limit on queues that was reached, or the reset that is under way (Q20).
fn explain(gpu: &Gpu, kind: Kind, error: Error) -> Error {
    let name = &gpu.info.name;
    match (kind, errno_of(&error)) {
        (Kind::Copy, Some(Errno::ENOMEM)) => {
            let each = gpu.node.optional("num_sdma_queues_per_engine").unwrap_or(0);
            Error::OutOfQueues(format!(
                "each copy engine of {name} has {each} queues for all processes together"
            ))
        }
        (_, Some(Errno::ENOSPC)) => {
            Error::OutOfQueues(format!("this process has as many queues as {name} allows it"))
        }
        (_, Some(Errno::EIO)) => gpu.monitor.poll(&gpu.health).err().unwrap_or(error),
        _ => error,
    }
}
