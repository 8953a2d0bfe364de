//! One acquired GPU: its shape, and what its queues and buffers share.

pub mod doorbells;
pub mod events;
pub mod monitor;
mod page_fault;
pub mod session;

use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use crate::amd::discovery::chip::Chip;
use crate::amd::discovery::facts;
use crate::amd::discovery::generation::Compute;
use crate::amd::discovery::links::Links;
use crate::amd::discovery::topology::Node;
use crate::amd::kfd::Vm;
use crate::amd::kfd::os::Os;
use crate::amd::kfd::uapi;
use crate::amd::memory::bo::Heap;
use crate::amd::memory::command_memory::IndirectBuffers;
use crate::amd::memory::pool::Pool;
use crate::error::{Error, Result};
use crate::host::unwind::log;
use crate::info::DeviceInfo;
use doorbells::Doorbells;
use monitor::{Health, Monitor};

/// The most work-items of a group, on every generation.
const MAX_GROUP_SIZE: u32 = 1024;

pub struct Gpu {
    pub info: DeviceInfo,
    pub node: Node,
    pub chip: &'static Chip,
    /// Whether its waves must run privileged, so that they can be saved (P4).
    pub privileged_waves: bool,
    pub links: Links,
    pub vm: Arc<Vm>,
    pub shader_engines: u32,
    /// The rate of the clock that timestamps read (P23).
    pub clock_khz: u32,
    pub monitor: Arc<Monitor>,
    pub health: Arc<Health>,
    pub vram: Arc<Pool>,
    /// The heap of users' host buffers. Imported memory is cached as this heap is.
    pub host_heap: Heap,
    pub pinned: Arc<Pool>,
    /// VRAM for kernel arguments. It is apart from users' data, which may be shared with peers.
    pub arguments: Arc<Pool>,
    /// Host memory for signals and timestamps. It is mapped on every GPU, and kept apart from users'
    /// data.
    pub control: Arc<Pool>,
    /// Host memory for command buffers.
    pub commands: Arc<Pool>,
    pub indirect_buffers: IndirectBuffers,
    /// Mapped when the first queue is created, since only a queue tells where they are (Q13).
    pub doorbells: Mutex<Option<Arc<Doorbells>>>,
    /// Whether a peer can write its VRAM over PCIe. Such writes pass through the HDP block, as the
    /// CPU's would, so from then on its copy queues flush that before they read, as ROCr's do (S12).
    /// Compute queues never do: their way of flushing can hang when two use it at once (P21).
    pub written_by_peers: AtomicBool,
    /// How many compute queues this process has on it.
    pub compute_queues: AtomicU32,
}

/// What a GPU has in common with the others of the process.
pub struct Neighbours {
    /// The ids of all acquired GPUs, its own included.
    pub gpu_ids: Vec<u32>,
    pub host_heap: Heap,
    pub monitor: Arc<Monitor>,
}

impl Gpu {
    pub fn new(
        os: &dyn Os,
        name: String,
        node: &Node,
        vm: Arc<Vm>,
        Neighbours { gpu_ids, host_heap, monitor }: Neighbours,
    ) -> Result<Self> {
        let device: uapi::DrmDevice = vm.query(uapi::AMDGPU_INFO_DEV_INFO)?;
        let memory: uapi::DrmMemory = vm.query(uapi::AMDGPU_INFO_MEMORY)?;
        if device.gpu_counter_freq == 0 {
            return Err(Error::Unsupported(format!("amdgpu gives no timestamp rate for {name}")));
        }
        let (chip, arrays_per_engine) = (node.chip()?, node.count("simd_arrays_per_engine")?);
        if let Some(warning) = facts::outdated_linux(os, node) {
            log!(warn, "{warning}");
        }
        // For an APU amdgpu counts only the carve-out, and for a partition the whole card. The
        // topology has what KFD really gives out (K41, C2).
        let is_share = chip.integrated || chip.can_be_partitioned;
        let share_bytes = is_share.then(|| node.memory_bytes(os)).flatten();
        let memory_bytes = share_bytes.unwrap_or(memory.vram.total_heap_size);
        let visible_bytes = memory.cpu_accessible_vram.total_heap_size;
        let compute = chip.generation.compute.as_ref();
        let links = Links::read(os, node)?;
        let info = DeviceInfo {
            name,
            target: node.target(),
            pci_address: node.pci_address(),
            is_virtual: node.is_virtual(),
            is_integrated: chip.integrated,
            has_compute: compute.is_some(),
            resident_compute_queues: node.count("num_cp_queues").ok(),
            // Cut-down cards have fewer than the chip, so the topology is asked (K6).
            compute_units: node.count("simd_count")? / node.count("simd_per_cu")?,
            wave_size: node.count("wave_front_size")?,
            max_lds_bytes: compute.map_or(0, |compute| compute.family.max_lds_bytes),
            max_group_size: compute.map_or(0, |_| MAX_GROUP_SIZE),
            max_groups: compute.map_or([0; 3], |compute| compute.max_groups),
            max_clock_mhz: (device.max_engine_clock / 1000) as u32,
            memory_bytes,
            bar_bytes: Some(if chip.integrated {
                memory_bytes
            } else {
                visible_bytes.min(memory_bytes)
            }),
            copy_engines: links.pcie_engines + links.xgmi_engines,
            link: facts::link(os, node),
            driver: format!("KFD 1.{}", vm.kfd.minor_version),
            firmware: facts::firmware(os, node),
            product: None,
            attributes: Vec::new(),
            vendor: crate::info::Vendor::Amd,
        };
        Ok(Self {
            info,
            node: node.clone(),
            chip,
            privileged_waves: chip.needs_privilege(|| facts::graphics_core(os, node)),
            links,
            shader_engines: node.count("array_count")?.div_ceil(arrays_per_engine),
            clock_khz: device.gpu_counter_freq,
            health: monitor.health(vm.gpu_id),
            monitor,
            vram: Pool::new(&vm, Heap::Vram, &[vm.gpu_id]),
            host_heap,
            pinned: Pool::new(&vm, host_heap, &[vm.gpu_id]),
            arguments: Pool::new(&vm, Heap::Vram, &[vm.gpu_id]),
            commands: Pool::new(&vm, Heap::Gtt, &[vm.gpu_id]),
            control: Pool::new(&vm, Heap::Gtt, &gpu_ids),
            indirect_buffers: IndirectBuffers::default(),
            doorbells: Mutex::default(),
            written_by_peers: AtomicBool::new(false),
            compute_queues: AtomicU32::new(0),
            vm,
        })
    }

    /// Frees the memory that is only kept for later use.
    pub fn trim(&self) {
        self.indirect_buffers.free_spares();
        for pool in [&self.vram, &self.pinned, &self.arguments, &self.control, &self.commands] {
            pool.free_empty_slabs();
        }
    }

    /// How it launches kernels, or why it does not.
    pub fn compute(&self) -> Result<&'static Compute> {
        self.chip.generation.compute.as_ref().ok_or_else(|| Error::no_compute(&self.info))
    }
}
