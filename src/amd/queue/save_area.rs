//! Where a compute queue's waves are saved when the scheduler preempts it (Q9 to Q11).

use crate::amd::discovery::generation::WaveState;
use crate::amd::gpu::Gpu;
use crate::amd::kfd::uapi::SaveAreaHeader;
use crate::amd::memory::address_range::PAGE;
use crate::amd::memory::bo::{Bo, Heap};
use crate::error::Result;

// Linux refuses a queue whose area differs from its own calculation, so these figures and the
// formula below are those of its kfd_queue_ctx_save_restore_size.
const CONTROL_STACK_END_BYTES: u32 = 8;
const DEBUG_BYTES_PER_WAVE: u32 = 32;
const DEBUG_ALIGNMENT: u32 = 64;

pub struct SaveArea {
    pub bo: Bo,
    pub sizes: Sizes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub control_stack: u32,
    /// The control stack and the waves' state together. This is the size that CREATE_QUEUE is told.
    pub waves: u32,
    /// The debugger's area. It follows them in the buffer object, but is not part of that size (Q10).
    debug: u32,
}

impl Sizes {
    fn new(count: u32, state: &WaveState, vgpr_bytes_per_cu: u32) -> Self {
        let pages = |bytes: u32| bytes.next_multiple_of(PAGE as u32);
        let waves = count * state.waves;
        let header = size_of::<SaveAreaHeader>() as u32;
        let control_stack =
            pages(header + waves * state.control_stack_bytes_per_wave + CONTROL_STACK_END_BYTES);
        let per_cu =
            vgpr_bytes_per_cu + state.sgpr_bytes + state.lds_bytes + state.hardware_register_bytes;
        Self {
            control_stack,
            waves: control_stack + pages(count * per_cu),
            debug: (waves * DEBUG_BYTES_PER_WAVE).next_multiple_of(DEBUG_ALIGNMENT),
        }
    }

    /// The right sizes, and those to offer if the kernel refuses them (Q22).
    pub fn of(gpu: &Gpu, state: &WaveState) -> (Self, Option<Self>) {
        let with = |vgpr_bytes| Self::new(gpu.info.compute_units, state, vgpr_bytes);
        let sizes = with(gpu.chip.vgpr_bytes);
        // Newer kernels list the sizes that they will insist on.
        match (gpu.node.count("ctl_stack_size"), gpu.node.count("cwsr_size")) {
            (Ok(control_stack), Ok(waves)) => (Self { control_stack, waves, ..sizes }, None),
            _ => (sizes, gpu.chip.mistaken_vgpr_bytes.map(with)),
        }
    }
}

impl SaveArea {
    /// `error_address` is the cell in which the kernel reports the queue's errors (E11).
    pub fn new(gpu: &Gpu, sizes: Sizes, error_address: u64) -> Result<Self> {
        let bo = Bo::new(&gpu.vm, Heap::Gtt, sizes.waves as usize + sizes.debug as usize)?;
        let header = SaveAreaHeader {
            debug_offset: sizes.waves,
            debug_size: sizes.debug,
            err_payload_addr: error_address,
            err_event_id: gpu.monitor.events.queue_error,
            ..Default::default()
        };
        // SAFETY: the object is new, page-aligned, and longer than the header.
        unsafe { bo.bytes(0, size_of_val(&header)).cast::<SaveAreaHeader>().write(header) };
        Ok(Self { bo, sizes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amd::discovery::generation::GFX11;

    #[test]
    fn sizes_are_those_of_q9() {
        let state = &GFX11.compute.as_ref().unwrap().wave_state;
        let full = Sizes { control_stack: 0xA000, waves: 0x2BE_A000, debug: 0x18000 };
        let cut_down = Sizes { control_stack: 0x8000, waves: 0x266_C000, debug: 0x15000 };
        assert_eq!(Sizes::new(96, state, 0x60000), full);
        assert_eq!(Sizes::new(84, state, 0x60000), cut_down);
    }
}
