//! One acquired GPU: its shape, and what its queues and buffers share.

pub mod doorbells;
pub mod events;
pub mod monitor;
pub mod session;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use crate::amd::discovery::chip::Chip;
use crate::amd::discovery::facts;
use crate::amd::discovery::topology::Node;
use crate::amd::kfd::Vm;
use crate::amd::kfd::os::Os;
use crate::amd::kfd::uapi;
use crate::amd::memory::bo::Heap;
use crate::amd::memory::command_memory::IndirectBuffers;
use crate::amd::memory::pool::Pool;
use crate::error::{Error, Result};
use crate::host::pci;
use crate::info::DeviceInfo;
use doorbells::Doorbells;
use monitor::{Health, Monitor};

pub struct Gpu {
    pub info: DeviceInfo,
    pub node: Node,
    pub chip: &'static Chip,
    /// Whether its waves must run privileged, so that they can be saved (P4).
    pub privileged_waves: bool,
    pub vm: Arc<Vm>,
    pub shader_engines: u32,
    /// The rate of the clock that timestamps read (P23).
    pub clock_khz: u32,
    pub monitor: Arc<Monitor>,
    pub health: Arc<Health>,
    pub vram: Arc<Pool>,
    pub pinned: Arc<Pool>,
    /// Host memory for signals and command buffers. It is mapped on every GPU, and kept apart from
    /// users' data.
    pub control: Arc<Pool>,
    pub indirect_buffers: IndirectBuffers,
    /// Mapped when the first queue is created, since only a queue tells where they are (Q13).
    pub doorbells: Mutex<Option<Arc<Doorbells>>>,
    /// Whether a peer can write its VRAM. Such writes pass through the HDP block, as the CPU's
    /// would, so from then on its queues flush that before they read (K38).
    pub written_by_peers: AtomicBool,
}

impl Gpu {
    pub fn new(
        os: &dyn Os,
        name: String,
        node: &Node,
        vm: Arc<Vm>,
        all_gpus: &[u32],
        monitor: &Arc<Monitor>,
    ) -> Result<Self> {
        let device: uapi::DrmDevice = vm.query(uapi::AMDGPU_INFO_DEV_INFO)?;
        let memory: uapi::DrmMemory = vm.query(uapi::AMDGPU_INFO_MEMORY)?;
        if device.gpu_counter_freq == 0 {
            return Err(Error::Unsupported(format!("amdgpu gives no timestamp rate for {name}")));
        }
        let (chip, arrays_per_engine) = (node.chip()?, node.count("simd_arrays_per_engine")?);
        // amdgpu counts only an APU's carve-out, and the link that it shows is nominal (K41).
        let shared_bytes = chip.integrated.then(|| node.memory_bytes(os)).flatten();
        let link = || pci::link(&node.pci_address(), |path| os.read_text(path).ok());
        let info = DeviceInfo {
            name,
            target: node.target(),
            pci_address: node.pci_address(),
            is_virtual: node.is_virtual(),
            is_integrated: chip.integrated,
            // Cut-down cards have fewer than the chip, so the topology is asked (K6).
            compute_units: node.count("simd_count")? / node.count("simd_per_cu")?,
            max_clock_mhz: (device.max_engine_clock / 1000) as u32,
            memory_bytes: shared_bytes.unwrap_or(memory.vram.total_heap_size),
            bar_bytes: shared_bytes.or(Some(memory.cpu_accessible_vram.total_heap_size)),
            copy_engines: node.count("num_sdma_engines")?,
            link: if chip.integrated { None } else { link() },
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
            privileged_waves: chip.needs_privilege(arrays_per_engine),
            shader_engines: node.count("array_count")?.div_ceil(arrays_per_engine),
            clock_khz: device.gpu_counter_freq,
            monitor: monitor.clone(),
            health: monitor.health(vm.gpu_id),
            vram: Pool::new(&vm, Heap::Vram, &[vm.gpu_id]),
            pinned: Pool::new(&vm, Heap::Gtt, &[vm.gpu_id]),
            control: Pool::new(&vm, Heap::Gtt, all_gpus),
            indirect_buffers: IndirectBuffers::default(),
            doorbells: Mutex::default(),
            written_by_peers: AtomicBool::new(false),
            vm,
        })
    }
}
