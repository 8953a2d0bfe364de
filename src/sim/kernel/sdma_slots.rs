//! The hardware queues of the SDMA engines, which all processes compete for, and their doorbells.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::sim::config::Linux;
use crate::sim::gpu::Gpu;

/// `KFD_QUEUE_DOORBELL_MIRROR_OFFSET`: the same doorbell in the second page.
pub const DOORBELL_MIRROR: u32 = 512;
/// `AMDGPU_NAVI10_DOORBELL_sDMA_ENGINE0`, and the distance to the next engine's.
const FIRST_DOORBELL: u32 = 0x100;
const DOORBELLS_PER_ENGINE: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SdmaSlot {
    gpu: usize,
    pub engine: u32,
    queue: u32,
}

#[derive(Default)]
pub struct SdmaSlots {
    used: BTreeSet<SdmaSlot>,
}

impl SdmaSlots {
    /// Takes the first free slot, going round these engines (S15, `allocate_sdma_queue`).
    pub fn take(&mut self, gpu: &Gpu, engines: Range<u32>) -> Option<SdmaSlot> {
        let slot = |queue, engine| SdmaSlot { gpu: gpu.index, engine, queue };
        let round = |queue| engines.clone().map(move |engine| slot(queue, engine));
        gpu.sdma_queues().flat_map(round).find(|&slot| self.used.insert(slot))
    }

    pub fn give_back(&mut self, slot: SdmaSlot) {
        self.used.remove(&slot);
    }
}

impl SdmaSlot {
    /// `allocate_doorbell`. It counts the engines of the whole card, and the latest Linux moves
    /// the odd ones of a chip with several dies (C20).
    pub fn doorbell(self, gpu: &Gpu, linux: Linux) -> u32 {
        let engine = gpu.config.partition.unwrap_or(0) * gpu.sdma_engines() + self.engine;
        let alignment = if gpu.chip.dies > 1 && linux >= Linux::V7_2 { 4 } else { 1 };
        let first = (FIRST_DOORBELL + engine * DOORBELLS_PER_ENGINE).next_multiple_of(alignment);
        first + self.queue % 2 * DOORBELL_MIRROR + self.queue / 2
    }
}
