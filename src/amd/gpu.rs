//! One acquired GPU: its shape, and what its queues and buffers share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::chip::Chip;
use super::doorbells::Doorbells;
use super::facts;
use super::images::Images;
use super::kfd::Vm;
use super::memory::Heap;
use super::monitor::{Health, Monitor};
use super::os::Os;
use super::pool::Pool;
use super::topology::Node;
use super::uapi;
use crate::error::{Error, Result};
use crate::host::pci;
use crate::info::DeviceInfo;

pub(super) struct Gpu {
    pub info: DeviceInfo,
    pub node: Node,
    pub chip: &'static Chip,
    /// Whether its waves run with PRIV (P4).
    pub privileged_waves: bool,
    pub vm: Arc<Vm>,
    pub shader_engines: u32,
    /// The rate of timestamps (P23).
    pub clock_khz: u32,
    pub monitor: Arc<Monitor>,
    pub health: Arc<Health>,
    pub vram: Arc<Pool>,
    pub pinned: Arc<Pool>,
    /// Signals, arguments and indirect buffers: apart from users' data, and mapped on every GPU.
    pub control: Arc<Pool>,
    /// Those of its lists' images that have held indirect buffers.
    pub images: Images,
    /// Mapped with the first queue (Q13).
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
            // K6.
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
            images: Images::default(),
            doorbells: Mutex::default(),
            written_by_peers: AtomicBool::new(false),
            vm,
        })
    }
}
