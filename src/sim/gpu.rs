//! The fixed facts about one GPU, which the topology, the ioctls and the engines share.

use std::ops::Range;
use std::time::Instant;

use super::chip::{Block, Chip, Compute, SMALL_VGPR_FILE};
use super::config::{Config, GpuConfig, Linux};
use super::memory::PAGE;

/// The rate of the clock behind timestamps (P23).
pub const CLOCK_KHZ: u32 = 100_000;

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

const FIRST_RENDER_MINOR: u32 = 128;
const SMALL_BAR_BYTES: u64 = 256 << 20;

/// One node of KFD's topology: a card, an APU's GPU, or one partition of a card.
pub struct Gpu {
    pub config: GpuConfig,
    pub chip: &'static Chip,
    /// The position among the machine's GPUs.
    pub index: usize,
    /// The number of its directory in the topology.
    pub node: u32,
    /// The `gpu_id` that ioctls take (K2).
    pub id: u32,
    pub render_minor: u32,
    /// The position of its card among the machine's. A card's partitions share it.
    pub card: u32,
    pub numa_node: u32,
    /// The lanes at which its slot has trained.
    pub lanes: u32,
    /// Whether amdgpu failed to take the card, which then shows only on the PCI bus.
    pub lost: bool,
    /// The id of the group of GPUs that xGMI links join, if it is in one (C3).
    pub hive: Option<u64>,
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
    pub fn all(config: &Config, powered_on: Instant) -> Vec<Gpu> {
        let cards: Vec<u32> = (config.gpus.iter())
            .scan(0, |count, gpu| {
                *count += u32::from(gpu.partition.unwrap_or(0) == 0);
                Some(count.saturating_sub(1))
            })
            .collect();
        let card_count = cards.last().map_or(1, |last| last + 1);
        let taken = |minor: &u32| config.gpus.iter().any(|gpu| gpu.render_minor == Some(*minor));
        let mut free_minors = (FIRST_RENDER_MINOR..).filter(|minor| !taken(minor));
        let mut nodes = config.cpu_nodes..;
        let gpus = config.gpus.iter().zip(&cards).enumerate().map(|(index, (gpu, &card))| {
            let (version, flaws) = (gpu.gfx_target_version, &config.flaws);
            let chip = Chip::nearest(version);
            let lost = flaws.lost.iter().any(|&other| cards[other] == card);
            let narrow = flaws.narrow_links.iter().find(|(other, _)| cards[**other] == card);
            let alike = config.gpus.iter().filter(|other| other.gfx_target_version == version);
            let in_hive = config.peer_access && chip.xgmi_rate.is_some() && alike.count() > 1;
            let take = |numbers: &mut dyn Iterator<Item = u32>| {
                if lost { 0 } else { numbers.next().unwrap_or(0) }
            };
            Gpu {
                config: gpu.clone(),
                chip,
                index,
                node: take(&mut nodes),
                // Like Linux's hash, these are 16 bits wide and in no order.
                id: (0xC53A + index as u32 * 0x9E37) & 0xFFFF,
                render_minor: gpu.render_minor.unwrap_or_else(|| take(&mut free_minors)),
                card,
                numa_node: card * config.cpu_nodes / card_count,
                lanes: narrow.map_or(chip.pcie.1, |(_, &lanes)| lanes),
                lost,
                hive: in_hive.then_some(0xD2CA_0000_0000_0000 | u64::from(version)),
                linux: config.linux,
                powered_on,
            }
        });
        gpus.collect()
    }

    /// The three buses below this one are left for the bridges above the card.
    pub fn pci_bus(&self) -> u32 {
        3 + 4 * self.card
    }

    /// Whether this is the chip that its row describes, and not just one like it.
    pub fn is_known(&self) -> bool {
        self.chip.version == self.config.gfx_target_version
    }

    /// `None` if the simulator runs no kernels on it.
    pub fn compute(&self) -> Option<Compute> {
        self.chip.generation.compute
    }

    pub fn is_gfx12(&self) -> bool {
        self.compute().is_some_and(|compute| compute.has_gfx12_registers)
    }

    /// The number of partitions of its card.
    pub fn partitions(&self) -> u32 {
        if self.config.partition.is_some() { self.chip.dies } else { 1 }
    }

    /// Its compute dies (XCCs).
    pub fn dies(&self) -> u32 {
        self.chip.dies / self.partitions()
    }

    /// A gfx1103 of four compute units or fewer is usually the smaller of that chip's two dies.
    fn is_small_gfx1103(&self) -> bool {
        self.config.gfx_target_version == 110_003 && self.config.compute_units <= 4
    }

    /// The versions of GC, SDMA and NBIF.
    pub fn blocks(&self) -> [Block; 3] {
        let [usual, sdma, nbif] = self.chip.blocks;
        let usual = if self.is_small_gfx1103() { [11, 0, 4] } else { usual };
        [self.config.graphics_core.unwrap_or(usual), sdma, nbif]
    }

    pub fn arrays_per_engine(&self) -> u32 {
        if self.is_small_gfx1103() { 1 } else { self.chip.arrays_per_engine }
    }

    /// Whether its waves can be saved only if they are privileged (P4, `kfd_dbg_has_cwsr_workaround`).
    pub fn needs_priv(&self) -> bool {
        ([11, 0, 0]..=[11, 0, 3]).contains(&self.blocks()[0])
    }

    pub fn shader_engines(&self) -> u32 {
        let of_card = self.chip.shader_engines;
        of_card.map_or(self.config.compute_units.div_ceil(20), |count| count / self.partitions())
    }

    /// RDNA pairs its compute units. A CDNA array has room for one spare, or for part of one.
    pub fn compute_units_per_array(&self) -> u32 {
        let (units, arrays) =
            (self.config.compute_units, self.shader_engines() * self.arrays_per_engine());
        match self.chip.generation.simds_per_unit {
            2 => units.div_ceil(arrays).next_multiple_of(2),
            _ => units / arrays + 1,
        }
    }

    /// The engines for PCIe, which have the lowest numbers (`kfd_get_num_sdma_engines`).
    pub fn pcie_engines(&self) -> u32 {
        self.sdma_engines().min(2)
    }

    /// All its SDMA engines. A card's partitions share them out evenly (C2).
    pub fn sdma_engines(&self) -> u32 {
        if self.config.integrated { 1 } else { self.chip.sdma_engines / self.partitions() }
    }

    /// The numbers of the queues of each SDMA engine that Linux leaves to processes
    /// (`kfd_device_info_set_sdma_info`).
    pub fn sdma_queues(&self) -> Range<u32> {
        let reserved = if self.chip.generation.has_mes { 2 } else { 0 };
        reserved..self.chip.sdma_queues_per_engine
    }

    pub fn shares_hive_with(&self, other: &Gpu) -> bool {
        self.hive.is_some() && self.hive == other.hive
    }

    /// An APU's memory is all within the CPU's reach.
    pub fn large_bar(&self) -> bool {
        self.config.large_bar || self.config.integrated
    }

    /// The part of its VRAM that the CPU can reach.
    pub fn visible_vram_bytes(&self) -> u64 {
        let all = self.config.vram_bytes;
        if self.large_bar() { all } else { SMALL_BAR_BYTES.min(all / 2) }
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
        self.save_area_with(if mistaken { SMALL_VGPR_FILE } else { self.chip.vgpr_bytes })
    }

    /// The sizes for one compute die, after `kfd_queue_ctx_save_restore_size`.
    pub fn save_area_with(&self, vgpr_bytes: u32) -> SaveArea {
        const HEADER: u32 = 40;
        const SGPRS_AND_HWREGS: u32 = 0x4000 + 0x1000;
        const GFX10_CONTROL_STACK_LIMIT: u32 = 0x7000;
        let (version, units) =
            (self.config.gfx_target_version, self.config.compute_units / self.dies());
        let (waves, stack_per_wave) = match version {
            ..100_100 => ((units * 40).min(self.shader_engines() * 512), 8),
            _ => (units * 32, 12),
        };
        let mut control_stack = (HEADER + waves * stack_per_wave + 8).next_multiple_of(PAGE as u32);
        if version / 10_000 == 10 {
            control_stack = control_stack.min(GFX10_CONTROL_STACK_LIMIT);
        }
        let per_unit = vgpr_bytes + SGPRS_AND_HWREGS + self.chip.lds_kib * 1024;
        let data = (units * per_unit).next_multiple_of(PAGE as u32);
        SaveArea {
            control_stack,
            context: control_stack + data,
            debug: (waves * 32).next_multiple_of(64),
        }
    }

    /// The nanoseconds since the machine was powered on.
    pub fn uptime(&self) -> u64 {
        self.powered_on.elapsed().as_nanos() as u64
    }

    pub fn clock(&self) -> u64 {
        self.clock_at(self.uptime())
    }

    /// What its clock shows at an uptime. Each GPU counts from its own start, beyond 32 bits, so a
    /// client that compares two GPUs' clocks, or drops the high word, goes wrong.
    pub fn clock_at(&self, uptime: u64) -> u64 {
        let nanoseconds_per_tick = 1_000_000 / u64::from(CLOCK_KHZ);
        ((self.index as u64 + 1) << 36) + uptime / nanoseconds_per_tick
    }
}
