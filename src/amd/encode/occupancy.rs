//! How many of a kernel's groups a GPU holds at once.
//!
//! The unit is the work-group processor (WGP): two compute units, whose four SIMDs and LDS a group
//! can share. The figures are those by which LLVM reckons occupancy (`AMDGPUBaseInfo.cpp`).

use crate::amd::discovery::generation::Compute;
use crate::amd::gpu::Gpu;
use crate::backend::grid::Grid;
use crate::backend::recording::Signature;

const SIMDS: u32 = 4;
/// Each group of more than one wave needs a barrier.
const BARRIERS: u32 = 32;
/// A SIMD's registers are handed out in this many equal blocks.
const REGISTER_BLOCKS: u32 = 64;

pub struct Capacity {
    processors: u32,
    waves_per_simd: u32,
    register_bytes_per_simd: u32,
    lds_bytes: u32,
    lds_granule_bytes: u32,
}

impl Capacity {
    pub fn of(gpu: &Gpu, compute: &Compute) -> Self {
        Self {
            processors: gpu.info.compute_units.div_ceil(2),
            waves_per_simd: compute.wave_state.waves / 2,
            register_bytes_per_simd: gpu.chip.vgpr_bytes / 2,
            lds_bytes: 2 * compute.wave_state.lds_bytes,
            lds_granule_bytes: compute.lds_granule_bytes,
        }
    }

    pub fn resident_groups(&self, kernel: &Signature, grid: Grid) -> u32 {
        let wave_bytes = kernel.registers.max(1).saturating_mul(kernel.wave_size * 4);
        let blocks = wave_bytes.div_ceil(self.register_bytes_per_simd / REGISTER_BLOCKS);
        let waves = SIMDS * self.waves_per_simd.min(REGISTER_BLOCKS / blocks);
        let waves_per_group = grid.group_size.iter().product::<u32>().div_ceil(kernel.wave_size);
        let by_barriers = if waves_per_group > 1 { BARRIERS } else { u32::MAX };
        let lds_bytes = (kernel.static_lds_bytes + grid.dynamic_lds_bytes)
            .next_multiple_of(self.lds_granule_bytes);
        let by_lds = self.lds_bytes.checked_div(lds_bytes).unwrap_or(u32::MAX);
        self.processors * (waves / waves_per_group).min(by_barriers).min(by_lds)
    }
}
