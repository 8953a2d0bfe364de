//! The families of GPUs whose code can be loaded, and what differs between them.

/// GPUs that share an instruction set, a descriptor layout and their limits.
#[derive(Debug, PartialEq, Eq)]
pub struct Family {
    /// Such as `gfx11`.
    pub name: &'static str,
    /// The target whose code runs on every one of the processors (L2).
    pub generic: &'static str,
    /// The targets that belong to it.
    pub processors: &'static [&'static str],
    /// The most LDS that one work-group can have (P5).
    pub max_lds_bytes: u32,
    /// The most scratch that one wave can have. It is ROCr's limit, just below what the size
    /// register holds (P11).
    pub max_wave_scratch_bytes: u32,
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
};

static FAMILIES: [&Family; 1] = [&GFX11];

impl Family {
    /// The family of a processor, such as `gfx1100`.
    pub fn of_processor(target: &str) -> Option<&'static Self> {
        FAMILIES.into_iter().find(|family| family.processors.contains(&target))
    }

    /// The family that runs code built for `target`, which may be a generic one.
    pub(super) fn of_code(target: &str) -> Option<&'static Self> {
        let generic = || FAMILIES.into_iter().find(|family| family.generic == target);
        Self::of_processor(target).or_else(generic)
    }
}
