//! What each generation of GPU can do, and the figures that it needs.
//!
//! The rest of the driver reads these fields, and never asks which generation it has.

use crate::amd::packets::Caches;
use crate::amd::packets::pm4::Release;
use crate::amd::packets::sdma::FenceFlags;
use crate::code_object::loader::{self, Family};

pub struct Generation {
    pub compute: Compute,
    pub sdma: Sdma,
}

/// How kernels are launched with PM4.
pub struct Compute {
    /// The code objects that it runs, with their limits on LDS and scratch.
    pub family: &'static Family,
    /// Makes visible what the host or another engine wrote, new code included (P24).
    pub acquire_all: Caches,
    /// Makes visible what an earlier kernel on the same queue wrote (P24).
    pub acquire_between_kernels: Caches,
    /// Makes what kernels wrote visible to the host and to other engines (P16).
    pub release: Release,
    /// Whether a launch sets TRAP_PRESENT, which lets Linux's trap handler save its waves (P25).
    pub sets_trap_present: bool,
    /// The most work-groups along each axis.
    pub max_groups: [u32; 3],
    /// The unit in which a launch states its LDS (P5).
    pub lds_granule_bytes: u32,
    /// The unit in which a queue states the scratch of one wave (P10).
    pub scratch_granule_bytes: u32,
    pub wave_state: WaveState,
}

/// What Linux saves of one compute unit when it preempts a queue, besides the vector registers,
/// whose size differs from chip to chip (Q9).
pub struct WaveState {
    pub waves: u32,
    pub control_stack_bytes_per_wave: u32,
    pub sgpr_bytes: u32,
    pub lds_bytes: u32,
    pub hardware_register_bytes: u32,
}

/// How the copy engines are driven.
pub struct Sdma {
    /// The longest copy in one packet that every source allows (S3).
    pub max_copy_bytes: usize,
    pub fence: FenceFlags,
    /// The cache operations that ROCr sends before a run of transfers, and after it (S11).
    pub cache_control: [Caches; 2],
}

/// RDNA3 and RDNA3.5.
pub static GFX11: Generation = Generation {
    compute: Compute {
        family: &loader::GFX11,
        acquire_all: Caches::all(),
        // Kernels share GL2, and none writes code.
        acquire_between_kernels: Caches::all()
            .difference(Caches::GLI_INV.union(Caches::GL2_INV).union(Caches::GL2_WB)),
        release: Release::all(),
        sets_trap_present: true,
        max_groups: [u32::MAX; 3],
        lds_granule_bytes: 512,
        scratch_granule_bytes: 256,
        wave_state: WaveState {
            waves: 32,
            control_stack_bytes_per_wave: 12,
            sgpr_bytes: 0x4000,
            lds_bytes: 0x10000,
            hardware_register_bytes: 0x1000,
        },
    },
    sdma: Sdma {
        max_copy_bytes: 0x3FFF_FF00,
        fence: FenceFlags::UNCACHED,
        cache_control: [WRITE_BACK.union(INVALIDATE_DATA), WRITE_BACK],
    },
};

const WRITE_BACK: Caches = Caches::GL2_WB.union(Caches::GLK_WB);
const INVALIDATE_DATA: Caches =
    Caches::GL2_INV.union(Caches::GL1_INV).union(Caches::GLV_INV).union(Caches::GLK_INV);

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are those that the rules quote from clients that run on the card.
    #[test]
    fn gfx11_has_the_words_of_the_hardware_rules() {
        let Generation { compute, sdma } = &GFX11;
        assert_eq!(compute.acquire_all.bits(), 0xC3F1);
        assert_eq!(compute.acquire_between_kernels.bits(), 0x3F0);
        assert_eq!(compute.release.bits(), 0x0070_F000);
        assert_eq!(sdma.cache_control.map(|caches| caches.bits()), [0xC3C0, 0x8040]);
        assert_eq!(sdma.fence.bits(), 0x0003_0000);
    }
}
