//! The chips that the driver supports, one row each.
//!
//! What a whole generation shares is in [`Generation`]. The numbers of compute units, shader
//! engines and copy engines, and the size of memory, come from the topology.

use super::generation::{GFX11, Generation};

pub struct Chip {
    /// The topology's `gfx_target_version`, such as 110000 for the gfx1100 (K5).
    pub version: u64,
    pub generation: &'static Generation,
    /// Whether it is the GPU of an APU, whose "VRAM" may be the host's memory (K41).
    pub integrated: bool,
    /// The size of one compute unit's vector registers, which the wave save area must hold (Q9).
    pub vgpr_bytes: u32,
    /// The smaller size that some kernels wrongly assume for this chip, and insist on (Q22).
    pub mistaken_vgpr_bytes: Option<u32>,
    pub privilege: Privilege,
    /// A version of the scheduler's firmware that AMD has withdrawn.
    pub broken_mes_firmware: Option<u64>,
}

/// Whether waves must run privileged. Some chips cannot save them for preemption otherwise (P4).
#[derive(Clone, Copy)]
pub enum Privilege {
    Always,
    /// Two dies share the target, and only the one with two shader arrays needs it.
    WithTwoArrays,
    Never,
}

const LARGE_VGPR_FILE: u32 = 0x60000;
const SMALL_VGPR_FILE: u32 = 0x40000;

const fn chip(version: u64, integrated: bool, vgpr_bytes: u32, privilege: Privilege) -> Chip {
    let (mistaken_vgpr_bytes, broken_mes_firmware) = (None, None);
    Chip {
        version,
        generation: &GFX11,
        integrated,
        vgpr_bytes,
        mistaken_vgpr_bytes,
        privilege,
        broken_mes_firmware,
    }
}

pub static CHIPS: [Chip; 6] = [
    chip(110_000, false, LARGE_VGPR_FILE, Privilege::Always),
    chip(110_001, false, LARGE_VGPR_FILE, Privilege::Always),
    chip(110_002, false, SMALL_VGPR_FILE, Privilege::Always),
    chip(110_003, true, SMALL_VGPR_FILE, Privilege::WithTwoArrays),
    chip(110_500, true, SMALL_VGPR_FILE, Privilege::Never),
    Chip {
        mistaken_vgpr_bytes: Some(SMALL_VGPR_FILE),
        broken_mes_firmware: Some(0x83),
        ..chip(110_501, true, LARGE_VGPR_FILE, Privilege::Never)
    },
];

impl Chip {
    pub fn needs_privilege(&self, arrays_per_engine: u32) -> bool {
        match self.privilege {
            Privilege::Always => true,
            Privilege::WithTwoArrays => arrays_per_engine > 1,
            Privilege::Never => false,
        }
    }
}

/// The name of a `gfx_target_version`, such as `gfx1100` or `gfx90a` (K5).
pub fn target(version: u64) -> String {
    format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
}
