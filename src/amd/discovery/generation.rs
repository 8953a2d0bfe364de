//! What each generation of GPU can do, and the figures that it needs.
//!
//! The rest of the driver reads these fields, and never asks which generation it has.

use crate::amd::packets::Caches;
use crate::amd::packets::pm4::Release;
use crate::amd::packets::sdma::FenceFlags;
use crate::code_object::loader::{self, Family};

pub struct Generation {
    /// `None` where hcq only copies.
    pub compute: Option<Compute>,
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
    /// On RDNA4 the same bit turns on dynamic register allocation, and must stay clear (N3).
    pub sets_trap_present: bool,
    /// The most work-groups along each axis.
    pub max_groups: [u32; 3],
    /// The unit in which a launch states its LDS (P5).
    pub lds_granule_bytes: u32,
    /// The unit in which a queue states the scratch of one wave (P10).
    pub scratch_granule_bytes: u32,
    pub wave_state: WaveState,
    /// Whether a wave's reads and writes of one address keep their order in uncached memory. Where
    /// they do not, host memory that kernels write must be cached (N8).
    pub orders_uncached_accesses: bool,
    /// Whether a queue that is swapped out can miss its doorbell, and so never run again (N13).
    pub may_lose_doorbells: bool,
    /// The first release with a needed fix, in each series of Linux that once lacked it. For example,
    /// `[6, 12, 21]` means that 6.12.20 is too old.
    pub oldest_linux: &'static [[u32; 3]],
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
    /// `None` where the engine has no such packet (C19).
    pub cache_control: Option<[Caches; 2]>,
    /// Whether a client that is proven on hardware, tinygrad, does without those packets.
    pub proven_without_cache_control: bool,
    /// Whether a queue's doorbell tells its engine (S15). From the MI300 on it does not (C20).
    pub doorbell_tells_engine: bool,
    /// Which of an Instinct GPU's two PCIe engines is the quicker from the host. The other is the
    /// quicker towards it (C20).
    pub upload_engine: u32,
    /// Whether that engine must make no copy out of the GPU. ROCr forbids those on the MI200 series,
    /// because of a fault in its error handling (C20).
    pub upload_engine_is_one_way: bool,
}

/// RDNA3 and RDNA3.5.
pub static GFX11: Generation = Generation { compute: Some(GFX11_COMPUTE), sdma: SDMA_6 };

/// RDNA4. It takes gfx11's cache operations, and ignores those of the caches that it lacks (N6).
pub static GFX12: Generation = Generation {
    compute: Some(Compute {
        family: &loader::GFX12,
        sets_trap_present: false,
        // A wave finds its group's Y and Z in the two halves of one register (N5).
        max_groups: [u32::MAX, 0xFFFF, 0xFFFF],
        orders_uncached_accesses: false,
        may_lose_doorbells: true,
        // Older ones cache all host memory in GL2, whatever the driver asks for (N1).
        oldest_linux: &[[6, 12, 21], [6, 13, 9]],
        ..GFX11_COMPUTE
    }),
    // Every fence goes to host memory, and RDNA4's fence packet has a bit that says so (N10).
    sdma: Sdma { fence: FenceFlags::UNCACHED.union(FenceFlags::SYSTEM), ..SDMA_6 },
};

/// RDNA2.
pub static GFX10_3: Generation = Generation {
    compute: None,
    sdma: Sdma { max_copy_bytes: SHORT_COPY_BYTES, proven_without_cache_control: false, ..SDMA_6 },
};

/// The MI200 series.
pub static CDNA2: Generation =
    Generation { compute: None, sdma: Sdma { upload_engine_is_one_way: true, ..SDMA_4 } };

/// The MI300 series, and the MI350 series of CDNA4.
pub static CDNA3: Generation = Generation {
    compute: None,
    sdma: Sdma { upload_engine: 1, doorbell_tells_engine: false, ..SDMA_4 },
};

const GFX11_COMPUTE: Compute = Compute {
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
    orders_uncached_accesses: true,
    may_lose_doorbells: false,
    oldest_linux: &[],
};

const SDMA_6: Sdma = Sdma {
    max_copy_bytes: 0x3FFF_FF00,
    fence: FenceFlags::UNCACHED,
    cache_control: Some([WRITE_BACK.union(INVALIDATE_DATA), WRITE_BACK]),
    proven_without_cache_control: true,
    doorbell_tells_engine: true,
    upload_engine: 0,
    upload_engine_is_one_way: false,
};

const SDMA_4: Sdma = Sdma {
    max_copy_bytes: SHORT_COPY_BYTES,
    fence: FenceFlags::empty(),
    cache_control: None,
    proven_without_cache_control: true,
    doorbell_tells_engine: true,
    upload_engine: 0,
    upload_engine_is_one_way: false,
};

/// Every source allows a copy of this length on every engine from gfx9 on (C19).
const SHORT_COPY_BYTES: usize = 0x3F_FFE0;
const WRITE_BACK: Caches = Caches::GL2_WB.union(Caches::GLK_WB);
const INVALIDATE_DATA: Caches =
    Caches::GL2_INV.union(Caches::GL1_INV).union(Caches::GLV_INV).union(Caches::GLK_INV);

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are those that the rules quote from clients that run on the card.
    #[test]
    fn gfx11_has_the_words_of_the_hardware_rules() {
        let (compute, sdma) = (GFX11_COMPUTE, &GFX11.sdma);
        assert_eq!(compute.acquire_all.bits(), 0xC3F1);
        assert_eq!(compute.acquire_between_kernels.bits(), 0x3F0);
        assert_eq!(compute.release.bits(), 0x0070_F000);
        assert_eq!(sdma.cache_control.unwrap().map(|caches| caches.bits()), [0xC3C0, 0x8040]);
        assert_eq!(sdma.fence.bits(), 0x0003_0000);
        assert_eq!(
            [&GFX12, &GFX10_3, &CDNA3].map(|it| it.sdma.fence.bits()),
            [0x13_0000, 0x3_0000, 0]
        );
    }
}
