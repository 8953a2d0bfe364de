//! The families of GPUs whose code can be loaded, and what differs between them.

/// GPUs that share an instruction set, a descriptor layout and their limits.
#[derive(Debug, PartialEq, Eq)]
pub struct Family {
    /// Such as `gfx11`.
    pub name: &'static str,
    /// The target whose code runs on every one of the processors.
    pub generic: &'static str,
    /// The targets that belong to it.
    pub processors: &'static [&'static str],
    /// The most LDS that one work-group can have.
    pub max_lds_bytes: u32,
    /// The most scratch that one wave can have. It is the limit of AMD's own runtimes, just below
    /// what the size register holds.
    pub max_wave_scratch_bytes: u32,
    /// The bits of RSRC1, RSRC2 and RSRC3 that a descriptor may set. The others are reserved, or
    /// are for a debugger or the firmware to set (P3, N3, N4).
    pub(super) resource_bits: [u32; 3],
    /// The width of RSRC3's prefetch size, which starts at bit 4 and counts 128 bytes.
    pub(super) prefetch_bits: u32,
    /// Whether RSRC2's bit 6 turns on dynamic VGPR allocation. Before gfx12 it said that a trap
    /// handler is present.
    pub(super) has_dynamic_vgprs: bool,
}

/// RDNA3 and RDNA3.5.
pub static GFX11: Family = Family {
    name: "gfx11",
    generic: "gfx11-generic",
    processors: &[
        "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
    ],
    max_lds_bytes: 64 << 10,
    max_wave_scratch_bytes: 8_387_584,
    resource_bits: [0xE5BF_FFFF, 0x7FFF_FFFF, 0x8000_03FF],
    prefetch_bits: 6,
    has_dynamic_vgprs: false,
};

/// RDNA4. gfx1250 and gfx1251 have another instruction set, in spite of their names.
pub static GFX12: Family = Family {
    name: "gfx12",
    generic: "gfx12-generic",
    processors: &["gfx1200", "gfx1201"],
    max_lds_bytes: 64 << 10,
    max_wave_scratch_bytes: 67_106_816,
    resource_bits: [0xE52F_FFFF, 0x7FFF_FFFF, 0x8000_2FFF],
    prefetch_bits: 8,
    has_dynamic_vgprs: true,
};

static FAMILIES: [&Family; 2] = [&GFX11, &GFX12];

impl Family {
    /// The family of a processor, such as `gfx1100`.
    pub fn of_processor(target: &str) -> Option<&'static Self> {
        FAMILIES.into_iter().find(|family| family.processors.contains(&target))
    }

    /// The end of the code that is fetched before a wave starts at `entry_offset`.
    pub(super) fn prefetch_end(&self, entry_offset: u64, rsrc3: u32) -> u64 {
        let lines = rsrc3 >> 4 & ((1 << self.prefetch_bits) - 1);
        entry_offset + u64::from(lines) * 128
    }

    /// The family that runs code built for `target`, which may be a generic one.
    pub(super) fn of_code(target: &str) -> Option<&'static Self> {
        let generic = || FAMILIES.into_iter().find(|family| family.generic == target);
        Self::of_processor(target).or_else(generic)
    }
}
