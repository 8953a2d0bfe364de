//! The fixed facts about one GPU, which the topology, the ioctls and the engines share.

use std::time::Instant;

use super::chip::{CHIPS, Chip};
use super::config::{Config, GpuConfig, Linux};
use super::memory::PAGE;

/// The rate of the clock behind timestamps (P23).
pub const CLOCK_KHZ: u32 = 100_000;
pub const SMALL_VGPR_FILE: u32 = 0x4_0000;
/// The virtual machine's RAM, whatever the host has.
pub const SYSTEM_MEMORY_BYTES: u64 = 64 << 30;
/// TTM's default limit on GTT.
pub const GTT_BYTES: u64 = SYSTEM_MEMORY_BYTES / 2;
pub const SCRATCH_SLOTS_PER_CU: u32 = 32;
pub const ENGINE_MHZ: u32 = 2482;
pub const MEMORY_MHZ: u32 = 1249;
pub const VRAM_BUS_BITS: u32 = 384;
/// `GB_ADDR_CONFIG`. Only the layout of images depends on it, so the value is nominal.
pub const TILING: u32 = 0x545;
/// Of an SDMA engine's eight queues Linux keeps two (`kfd_device_info_set_sdma_info`).
pub const SDMA_QUEUES_PER_ENGINE: u32 = 8;
pub const RESERVED_SDMA_QUEUES_PER_ENGINE: u32 = 2;

const FIRST_RENDER_MINOR: u32 = 128;

#[derive(Debug)]
pub struct Gpu {
    pub config: GpuConfig,
    /// The position among the machine's GPUs.
    pub index: usize,
    /// The number of its directory in the topology.
    pub node: u32,
    /// The `gpu_id` that ioctls take (K2).
    pub id: u32,
    pub render_minor: u32,
    pub pci_bus: u32,
    linux: Linux,
    powered_on: Instant,
}

/// The sizes of a compute queue's wave save area (Q9).
#[derive(Clone, Copy, Debug)]
pub struct SaveArea {
    pub control_stack: u32,
    pub context: u32,
    pub debug: u32,
}

impl Gpu {
    pub fn all(config: &Config) -> Vec<Gpu> {
        let taken = |minor: &u32| config.gpus.iter().any(|gpu| gpu.render_minor == Some(*minor));
        let mut free_minors = (FIRST_RENDER_MINOR..).filter(|minor| !taken(minor));
        let gpus = config.gpus.iter().zip(0u32..).map(|(gpu, index)| Gpu {
            config: gpu.clone(),
            index: index as usize,
            node: config.cpu_nodes + index,
            // Like Linux's hash, these are 16 bits wide and in no order.
            id: (0xC53A + index * 0x9E37) & 0xFFFF,
            render_minor: gpu.render_minor.or_else(|| free_minors.next()).unwrap_or_default(),
            pci_bus: 3 + 4 * index,
            linux: config.linux,
            powered_on: Instant::now(),
        });
        gpus.collect()
    }

    pub fn chip(&self) -> Option<&'static Chip> {
        CHIPS.iter().find(|chip| chip.version == self.config.gfx_target_version)
    }

    pub fn pci_device_id(&self) -> u32 {
        self.chip().unwrap_or(&CHIPS[0]).pci_device_id
    }

    /// The gfx1103 of four compute units or fewer is another die, GC 11.0.4.
    pub fn arrays_per_engine(&self) -> u32 {
        let small_die = self.config.gfx_target_version == 110_003 && self.config.compute_units <= 4;
        if small_die { 1 } else { 2 }
    }

    /// GC 11.0.0 to 11.0.3 (P4, `kfd_dbg_has_cwsr_workaround`).
    pub fn needs_priv(&self) -> bool {
        (110_000..=110_003).contains(&self.config.gfx_target_version)
            && self.arrays_per_engine() == 2
    }

    /// The vector registers of a compute unit (`kfd_get_vgpr_size_per_cu`).
    pub fn vgpr_bytes(&self) -> u32 {
        match self.config.gfx_target_version {
            90_008 | 90_010 | 90_402 => 0x8_0000,
            110_000 | 110_001 | 110_501 | 120_000 | 120_001 => 0x6_0000,
            _ => SMALL_VGPR_FILE,
        }
    }

    pub fn shader_engines(&self) -> u32 {
        match self.config.gfx_target_version {
            // Cut-down cards lose compute units, not engines.
            110_000 => 6,
            _ => self.config.compute_units.div_ceil(20),
        }
    }

    pub fn compute_units_per_array(&self) -> u32 {
        let arrays = self.shader_engines() * self.arrays_per_engine();
        self.config.compute_units.div_ceil(arrays).next_multiple_of(2)
    }

    pub fn sdma_engines(&self) -> u32 {
        if self.config.integrated { 1 } else { 2 }
    }

    /// An APU's memory is all within the CPU's reach.
    pub fn large_bar(&self) -> bool {
        self.config.large_bar || self.config.integrated
    }

    /// Whether KFD serves requests for VRAM from GTT (K41, `apu_prefer_gtt`).
    pub fn vram_is_gtt(&self) -> bool {
        self.config.integrated
            && match self.linux {
                Linux::V6_1 => false,
                Linux::V6_12 => true,
                Linux::V7_2 => self.config.vram_bytes < GTT_BYTES,
            }
    }

    /// What this Linux demands. The first 6.12 is wrong about the gfx1151 (Q22).
    pub fn save_area(&self) -> SaveArea {
        let mistaken = self.linux == Linux::V6_12 && self.config.gfx_target_version == 110_501;
        self.save_area_with(if mistaken { SMALL_VGPR_FILE } else { self.vgpr_bytes() })
    }

    /// After `kfd_queue_ctx_save_restore_size`.
    pub fn save_area_with(&self, vgpr_bytes: u32) -> SaveArea {
        const HEADER: u32 = 40;
        const SGPRS_LDS_AND_HWREGS: u32 = 0x4000 + 0x1_0000 + 0x1000;
        const GFX10_CONTROL_STACK_LIMIT: u32 = 0x7000;
        let (version, units) = (self.config.gfx_target_version, self.config.compute_units);
        let (waves, stack_per_wave) = match version {
            ..100_100 => ((units * 40).min(self.shader_engines() * 512), 8),
            _ => (units * 32, 12),
        };
        let mut control_stack = (HEADER + waves * stack_per_wave + 8).next_multiple_of(PAGE as u32);
        if version / 10_000 == 10 {
            control_stack = control_stack.min(GFX10_CONTROL_STACK_LIMIT);
        }
        let data = (units * (vgpr_bytes + SGPRS_LDS_AND_HWREGS)).next_multiple_of(PAGE as u32);
        SaveArea {
            control_stack,
            context: control_stack + data,
            debug: (waves * 32).next_multiple_of(64),
        }
    }

    /// The GPU's clock. Each GPU counts from its own start, beyond 32 bits.
    pub fn clock(&self) -> u64 {
        let nanoseconds_per_tick = 1_000_000 / u128::from(CLOCK_KHZ);
        let ticks = self.powered_on.elapsed().as_nanos() / nanoseconds_per_tick;
        ((self.index as u64 + 1) << 36) + ticks as u64
    }
}
