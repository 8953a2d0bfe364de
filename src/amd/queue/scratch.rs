//! The memory behind kernels' private variables and stacks: one buffer for each queue (P10 to P12).

use std::collections::VecDeque;

use super::status::Status;
use crate::amd::gpu::Gpu;
use crate::amd::memory::bo::{Bo, Heap};
use crate::amd::packets::pm4::{self, ScratchRegisters};
use crate::backend::Fence;
use crate::error::{Error, Result};

/// Where TMPRING_SIZE has the size of one wave's scratch. The number of waves lies below it (P10).
const WAVESIZE_SHIFT: u32 = 12;
/// The waves of the largest work-group, which must all be resident on one shader engine.
const FEWEST_WAVES_PER_ENGINE: u32 = 32;
/// Beyond this, fewer waves get scratch at a time, and the hardware holds back the others.
const BUDGET_BYTES: usize = 1 << 30;

#[derive(Default)]
pub struct Scratch {
    current: Option<Buffer>,
    /// Outgrown buffers, each with the count of submissions that may use it.
    outgrown: VecDeque<(u64, Bo)>,
    /// Whether the waves that use an outgrown buffer must end before the next dispatch starts.
    changed: bool,
}

struct Buffer {
    bo: Bo,
    wave_bytes: u32,
    tmpring_size: u32,
}

impl Scratch {
    /// Adds the packets that give a list's waves `wave_bytes` each. They stand in the ring, not in
    /// the list, so a recorded list never holds the address of an outgrown buffer.
    #[inline]
    pub fn bind(
        &mut self,
        queue: &Status,
        wave_bytes: u32,
        words: &mut Vec<u32>,
    ) -> Result<ScratchRegisters> {
        while self.outgrown.front().is_some_and(|(count, _)| *count <= queue.completed()) {
            self.outgrown.pop_front();
        }
        if wave_bytes > self.current.as_ref().map_or(0, |buffer| buffer.wave_bytes) {
            self.grow(queue, wave_bytes)?;
        }
        if self.changed {
            words.extend_from_slice(&pm4::partial_flush());
        }
        let registers = |Buffer { bo, tmpring_size, .. }: &Buffer| ScratchRegisters {
            address: bo.address(),
            tmpring_size: *tmpring_size,
        };
        let registers = self.current.as_ref().map(registers).unwrap_or_default();
        pm4::set_scratch(words, registers);
        Ok(registers)
    }

    /// Notes that the packets from [`bind`](Self::bind) have reached the ring.
    pub fn bound(&mut self) {
        self.changed = false;
    }

    #[cold]
    fn grow(&mut self, queue: &Status, wave_bytes: u32) -> Result<()> {
        if queue.completed() == queue.submitted() {
            // Nothing uses it, and its memory may be just what the next one needs.
            self.current = None;
        }
        let buffer = Buffer::new(&queue.gpu, wave_bytes)?;
        if let Some(old) = self.current.replace(buffer) {
            self.outgrown.push_back((queue.submitted(), old.bo));
        }
        self.changed = true;
        Ok(())
    }
}

impl Buffer {
    fn new(gpu: &Gpu, wave_bytes: u32) -> Result<Self> {
        let granule = gpu.compute()?.scratch_granule_bytes;
        let wave_bytes = wave_bytes.next_multiple_of(granule);
        let engines = gpu.shader_engines;
        let slots_per_cu = gpu.node.count("max_slots_scratch_cu")?;
        let mut waves_per_engine = gpu.info.compute_units.div_ceil(engines) * slots_per_cu;
        loop {
            let len = (waves_per_engine * engines) as usize * wave_bytes as usize;
            let can_shrink = waves_per_engine > FEWEST_WAVES_PER_ENGINE;
            if len <= BUDGET_BYTES || !can_shrink {
                match Bo::new(&gpu.vm, Heap::Vram, len) {
                    Err(Error::OutOfMemory { .. }) if can_shrink => {}
                    Err(error) => return Err(error.needed_for("scratch")),
                    Ok(bo) => {
                        let tmpring_size =
                            waves_per_engine | (wave_bytes / granule) << WAVESIZE_SHIFT;
                        return Ok(Self { bo, wave_bytes, tmpring_size });
                    }
                }
            }
            waves_per_engine = FEWEST_WAVES_PER_ENGINE.max(waves_per_engine / 2);
        }
    }
}
