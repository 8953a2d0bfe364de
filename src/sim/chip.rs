//! The chips that a machine can have. Each is a row of data, with the figures of its largest
//! product, and the rest of the simulator asks the row instead of comparing version numbers.

use super::config::Linux;
use super::isa::InstructionSet;

/// A version of an IP block: major, minor and revision.
pub type Block = [u32; 3];

/// What the chips of one architecture have in common.
pub struct Generation {
    /// How a queue's registers and caches behave. `None` if the simulator runs no kernels there.
    pub compute: Option<Compute>,
    /// Whether MES firmware schedules the queues. Linux then keeps two queues of each SDMA engine.
    pub has_mes: bool,
    /// Whether SDMA is version 4, which has no cache packet and no memory type in a fence (C19).
    pub has_sdma_4: bool,
    /// Whether SDMA is version 7, whose copy packet can have an eighth dword (N10).
    pub has_sdma_7: bool,
    pub wave_size: u32,
    pub simds_per_unit: u32,
    pub waves_per_simd: u32,
    pub compute_queue_slots: u32,
    /// The `capability` of the topology, less bit 27: the virtual kernel is built without SVM.
    pub capability: u64,
    /// The versions of the MEC and SDMA firmware, as on a real machine.
    pub firmware: [u32; 2],
}

#[derive(Clone, Copy)]
pub struct Compute {
    pub instruction_set: InstructionSet,
    /// Whether a cache lies between the vector caches and GL2 (N6).
    pub has_gl1: bool,
    /// Whether the command processor and SDMA are known to work outside GL2 (N7).
    pub engines_bypass_gl2: bool,
    /// Whether a wave's uncached reads and writes of one address can pass each other (N8).
    pub reorders_uncached: bool,
    /// Whether the dispatch registers have gfx12's fields (N3, N4).
    pub has_gfx12_registers: bool,
}

/// Which allocations bypass the L2 cache (`get_vm_pte` of each `gmc_v*.c`).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uncached {
    /// Those with either the UNCACHED or the COHERENT flag.
    EitherFlag,
    /// Only those with the UNCACHED flag, as this rule says.
    OwnFlag(&'static str),
    /// Those with the UNCACHED flag, and all host memory.
    OwnFlagOrHostMemory,
}

#[derive(Clone, Copy)]
pub struct Chip {
    pub name: &'static str,
    /// `gfx_target_version` (`kgd2kfd_probe`).
    pub version: u32,
    pub generation: &'static Generation,
    /// The oldest of the simulator's kernels that knows the chip.
    pub since: Linux,
    pub pci_device_id: u32,
    /// `AMDGPU_FAMILY_*`.
    pub family: u32,
    /// GC, SDMA and NBIF.
    pub blocks: [Block; 3],
    /// Compute dies (XCCs).
    pub dies: u32,
    /// This and the next two are totals over all dies.
    pub compute_units: u32,
    /// `None` if there is one for every 20 compute units or part of them.
    pub shader_engines: Option<u32>,
    pub arrays_per_engine: u32,
    /// The vector registers of a compute unit (`kfd_get_vgpr_size_per_cu`).
    pub vgpr_bytes: u32,
    pub lds_kib: u32,
    /// The L2 cache of one die, and the Infinity Cache or 0.
    pub cache_kib: [u32; 2],
    /// `None` for the GPU of an APU.
    pub vram_gib: Option<u64>,
    pub uncached: Uncached,
    /// All SDMA engines. Any beyond the first two are meant for xGMI links.
    pub sdma_engines: u32,
    pub sdma_queues_per_engine: u32,
    /// The largest copy that a proven client puts in one packet.
    pub proven_copy_bytes: u64,
    /// Whether SDMA engine 0 has a fault that makes it unfit for copies out of the GPU (C20).
    pub first_engine_only_uploads: bool,
    /// The PCIe link, in GT/s and lanes.
    pub pcie: (u32, u32),
    /// The MB/s of an xGMI link to a card of the same kind, if it has such links.
    pub xgmi_rate: Option<u32>,
}

pub const SMALL_VGPR_FILE: u32 = 0x4_0000;

const GFX11_COMPUTE: Compute = Compute {
    instruction_set: InstructionSet::Rdna3,
    has_gl1: true,
    engines_bypass_gl2: false,
    reorders_uncached: false,
    has_gfx12_registers: false,
};

const RDNA3: Generation = Generation {
    compute: Some(GFX11_COMPUTE),
    has_mes: true,
    has_sdma_4: false,
    has_sdma_7: false,
    wave_size: 32,
    simds_per_unit: 2,
    waves_per_simd: 16,
    compute_queue_slots: 8,
    capability: 0x2007_A280,
    firmware: [2140, 20],
};

const RDNA35: Generation = Generation {
    compute: Some(Compute { instruction_set: InstructionSet::Rdna35, ..GFX11_COMPUTE }),
    ..RDNA3
};

const RDNA4: Generation = Generation {
    compute: Some(Compute {
        instruction_set: InstructionSet::Rdna4,
        has_gl1: false,
        engines_bypass_gl2: true,
        reorders_uncached: true,
        has_gfx12_registers: true,
    }),
    compute_queue_slots: 4,
    has_sdma_7: true,
    ..RDNA3
};

const RDNA2: Generation = Generation { compute: None, has_mes: false, ..RDNA3 };

const CDNA: Generation = Generation {
    compute: None,
    has_mes: false,
    has_sdma_4: true,
    has_sdma_7: false,
    wave_size: 64,
    simds_per_unit: 4,
    waves_per_simd: 8,
    compute_queue_slots: 24,
    capability: 0xA477_A280,
    firmware: [177, 24],
};

/// Radeon RX 7900 XTX. Cards with fewer compute units keep all six shader engines.
const GFX1100: Chip = Chip {
    name: "gfx1100",
    version: 110_000,
    generation: &RDNA3,
    since: Linux::V6_1,
    pci_device_id: 0x744C,
    family: 145,
    blocks: [[11, 0, 0], [6, 0, 0], [4, 3, 0]],
    dies: 1,
    compute_units: 96,
    shader_engines: Some(6),
    arrays_per_engine: 2,
    vgpr_bytes: 0x6_0000,
    lds_kib: 64,
    cache_kib: [6 << 10, 96 << 10],
    vram_gib: Some(24),
    uncached: Uncached::EitherFlag,
    sdma_engines: 2,
    sdma_queues_per_engine: 8,
    proven_copy_bytes: 1 << 30,
    first_engine_only_uploads: false,
    pcie: (16, 16),
    xgmi_rate: None,
};

const CARD: Chip = Chip { shader_engines: None, ..GFX1100 };
const APU: Chip = Chip {
    cache_kib: [2 << 10, 0],
    vgpr_bytes: SMALL_VGPR_FILE,
    vram_gib: None,
    sdma_engines: 1,
    ..CARD
};
const RDNA35_APU: Chip = Chip { generation: &RDNA35, since: Linux::V6_12, family: 150, ..APU };

const RDNA4_CARD: Chip = Chip {
    generation: &RDNA4,
    since: Linux::V6_12,
    family: 152,
    uncached: Uncached::OwnFlag("N8"),
    pcie: (32, 16),
    ..CARD
};

const INSTINCT: Chip = Chip {
    generation: &CDNA,
    since: Linux::V6_12,
    family: 141,
    dies: 8,
    shader_engines: Some(32),
    cache_kib: [4 << 10, 256 << 10],
    arrays_per_engine: 1,
    vgpr_bytes: 0x8_0000,
    sdma_engines: 16,
    proven_copy_bytes: 1 << 22,
    pcie: (32, 16),
    xgmi_rate: Some(64_000),
    ..CARD
};

#[rustfmt::skip]
pub static CHIPS: [Chip; 15] = [
    GFX1100,
    Chip { name: "gfx1101", version: 110_001, pci_device_id: 0x747E, compute_units: 60,
        blocks: [[11, 0, 3], [6, 0, 3], [4, 3, 0]], vram_gib: Some(16),
        cache_kib: [4 << 10, 64 << 10], ..CARD },
    Chip { name: "gfx1102", version: 110_002, pci_device_id: 0x7480, compute_units: 32,
        blocks: [[11, 0, 2], [6, 0, 2], [4, 3, 1]], vram_gib: Some(8),
        vgpr_bytes: SMALL_VGPR_FILE, cache_kib: [2 << 10, 32 << 10], ..CARD },
    Chip { name: "gfx1103", version: 110_003, pci_device_id: 0x15BF, compute_units: 12,
        blocks: [[11, 0, 1], [6, 0, 1], [7, 7, 0]], family: 148, ..APU },
    Chip { name: "gfx1150", version: 110_500, pci_device_id: 0x150E, compute_units: 16,
        blocks: [[11, 5, 0], [6, 1, 0], [7, 11, 0]], ..RDNA35_APU },
    Chip { name: "gfx1151", version: 110_501, pci_device_id: 0x1586, compute_units: 40,
        blocks: [[11, 5, 1], [6, 1, 1], [7, 11, 1]], vgpr_bytes: 0x6_0000,
        cache_kib: [2 << 10, 32 << 10], ..RDNA35_APU },
    Chip { name: "gfx1152", version: 110_502, pci_device_id: 0x1114, compute_units: 8,
        blocks: [[11, 5, 2], [6, 1, 2], [7, 11, 3]], ..RDNA35_APU },
    Chip { name: "gfx1153", version: 110_503, pci_device_id: 0x1902, compute_units: 4,
        blocks: [[11, 5, 3], [6, 1, 3], [7, 11, 2]], since: Linux::V7_2, ..RDNA35_APU },
    Chip { name: "gfx1200", version: 120_000, pci_device_id: 0x7590, compute_units: 32,
        blocks: [[12, 0, 0], [7, 0, 0], [6, 3, 1]], vram_gib: Some(16),
        cache_kib: [4 << 10, 32 << 10], ..RDNA4_CARD },
    Chip { name: "gfx1201", version: 120_001, pci_device_id: 0x7550, compute_units: 64,
        blocks: [[12, 0, 1], [7, 0, 1], [6, 3, 1]], vram_gib: Some(16),
        cache_kib: [8 << 10, 64 << 10], ..RDNA4_CARD },
    Chip { name: "gfx1030", version: 100_300, pci_device_id: 0x73BF, compute_units: 80,
        blocks: [[10, 3, 0], [5, 2, 0], [2, 3, 0]], generation: &RDNA2, family: 143,
        vram_gib: Some(16), vgpr_bytes: SMALL_VGPR_FILE, cache_kib: [4 << 10, 128 << 10], ..CARD },
    Chip { name: "gfx1036", version: 100_306, pci_device_id: 0x164E, compute_units: 2,
        blocks: [[10, 3, 6], [5, 2, 6], [7, 3, 0]], generation: &RDNA2, family: 149,
        sdma_queues_per_engine: 2, cache_kib: [256, 0], ..APU },
    Chip { name: "gfx90a", version: 90_010, pci_device_id: 0x740F, compute_units: 104,
        blocks: [[9, 4, 2], [4, 4, 0], [7, 4, 4]], vram_gib: Some(64), since: Linux::V6_1,
        dies: 1, shader_engines: Some(8), uncached: Uncached::EitherFlag, sdma_engines: 5,
        proven_copy_bytes: 1 << 30, pcie: (16, 16), xgmi_rate: Some(50_000),
        cache_kib: [8 << 10, 0], first_engine_only_uploads: true, ..INSTINCT },
    Chip { name: "gfx942", version: 90_402, pci_device_id: 0x74A1, compute_units: 304,
        blocks: [[9, 4, 3], [4, 4, 2], [7, 9, 0]], vram_gib: Some(192),
        uncached: Uncached::OwnFlagOrHostMemory, ..INSTINCT },
    Chip { name: "gfx950", version: 90_500, pci_device_id: 0x75A0, compute_units: 256,
        blocks: [[9, 5, 0], [4, 4, 5], [7, 9, 1]], vram_gib: Some(288), since: Linux::V7_2,
        lds_kib: 160, uncached: Uncached::OwnFlag("C17"), ..INSTINCT },
];

impl Chip {
    /// The row for a `gfx_target_version`. A chip that has none is described by the nearest, since
    /// a test may want a GPU that nothing supports.
    pub fn nearest(version: u32) -> &'static Chip {
        CHIPS.iter().min_by_key(|chip| chip.version.abs_diff(version)).unwrap_or(&CHIPS[0])
    }
}
