//! The chips that the driver supports, one row each.
//!
//! What a whole generation shares is in [`Generation`]. The numbers of compute units, shader
//! engines and copy engines, and the size of memory, come from the topology.

use super::generation::{CDNA2, CDNA3, GFX10_3, GFX11, GFX12, Generation};

pub struct Chip {
    /// The topology's `gfx_target_version`, such as 110000 for the gfx1100 (K5).
    pub version: u64,
    pub generation: &'static Generation,
    /// Whether it is the GPU of an APU, whose "VRAM" may be the host's memory (K41).
    pub integrated: bool,
    /// Whether one card can appear as several GPUs (C2).
    pub can_be_partitioned: bool,
    /// The size of one compute unit's vector registers, which the wave save area must hold (Q9).
    pub vgpr_bytes: u32,
    /// The smaller size that some kernels wrongly assume for this chip, and insist on (Q22).
    pub mistaken_vgpr_bytes: Option<u32>,
    pub privilege: Privilege,
    /// A version of the scheduler's firmware that AMD has withdrawn.
    pub broken_mes_firmware: Option<u64>,
    /// Trouble that other drivers have with this chip too, for the doctor to mention.
    pub caution: Option<&'static str>,
}

/// Whether waves must run privileged. Some chips cannot save them for preemption otherwise (P4).
#[derive(Clone, Copy)]
pub enum Privilege {
    Always,
    /// Two dies share the target. Only the one whose graphics core is 11.0.3 or older needs it.
    ByGraphicsCore,
    Never,
}

const LARGE_VGPR_FILE: u32 = 0x60000;
const SMALL_VGPR_FILE: u32 = 0x40000;

const fn card(version: u64, generation: &'static Generation) -> Chip {
    Chip {
        version,
        generation,
        integrated: false,
        can_be_partitioned: false,
        vgpr_bytes: SMALL_VGPR_FILE,
        mistaken_vgpr_bytes: None,
        privilege: Privilege::Never,
        broken_mes_firmware: None,
        caution: None,
    }
}

const fn apu(version: u64, generation: &'static Generation) -> Chip {
    Chip { integrated: true, ..card(version, generation) }
}

const fn rdna2_apu(version: u64) -> Chip {
    // Linux works round this only for its own queues (linux sdma_v5_2_ring_begin_use).
    let caution =
        "its copy engine can miss a doorbell while the GPU powers down, so a copy may hang";
    Chip { caution: Some(caution), ..apu(version, &GFX10_3) }
}

pub static CHIPS: [Chip; 20] = [
    Chip { vgpr_bytes: LARGE_VGPR_FILE, privilege: Privilege::Always, ..card(110_000, &GFX11) },
    Chip { vgpr_bytes: LARGE_VGPR_FILE, privilege: Privilege::Always, ..card(110_001, &GFX11) },
    Chip { privilege: Privilege::Always, ..card(110_002, &GFX11) },
    Chip {
        privilege: Privilege::ByGraphicsCore,
        caution: Some(
            "the scheduler of this chip is reported to hang under ROCm too, and the GPU may refuse \
             new processes after a reset: save your work before long runs",
        ),
        ..apu(110_003, &GFX11)
    },
    apu(110_500, &GFX11),
    Chip {
        vgpr_bytes: LARGE_VGPR_FILE,
        mistaken_vgpr_bytes: Some(SMALL_VGPR_FILE),
        broken_mes_firmware: Some(0x83),
        ..apu(110_501, &GFX11)
    },
    apu(110_502, &GFX11),
    apu(110_503, &GFX11),
    Chip { vgpr_bytes: LARGE_VGPR_FILE, ..card(120_000, &GFX12) },
    Chip { vgpr_bytes: LARGE_VGPR_FILE, ..card(120_001, &GFX12) },
    card(90_010, &CDNA2),
    Chip { can_be_partitioned: true, ..card(90_402, &CDNA3) },
    Chip { can_be_partitioned: true, ..card(90_500, &CDNA3) },
    card(100_300, &GFX10_3),
    card(100_301, &GFX10_3),
    card(100_302, &GFX10_3),
    rdna2_apu(100_303),
    card(100_304, &GFX10_3),
    rdna2_apu(100_305),
    rdna2_apu(100_306),
];

impl Chip {
    /// `graphics_core` is the version of that block, if sysfs tells it (K43). Without it the answer
    /// is yes, which is what tinygrad does on every gfx11 chip.
    pub fn needs_privilege(&self, graphics_core: impl FnOnce() -> Option<[u32; 3]>) -> bool {
        match self.privilege {
            Privilege::Always => true,
            Privilege::ByGraphicsCore => graphics_core().is_none_or(|core| core <= [11, 0, 3]),
            Privilege::Never => false,
        }
    }
}

/// The name of a `gfx_target_version`, such as `gfx1100` or `gfx90a` (K5).
pub fn target(version: u64) -> String {
    format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
}
