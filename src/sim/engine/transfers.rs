//! The copies and fills that an SDMA engine or the command processor has begun. Only a shuffled
//! queue has more than one at a time.

use std::sync::Arc;

use super::EngineId;
use super::turn::{Outcome, Turn};
use crate::sim::fabric::Place;
use crate::sim::hazard::{Operation, Work};
use crate::sim::memory::Use;

/// The most that one step copies, and fills.
const COPY_STEP: u64 = 1 << 20;
const FILL_STEP: u64 = 16 << 10;
const MAX_TRANSFERS: usize = 4;
/// What a transfer takes beyond its bytes, in nanoseconds. It is nominal.
const LATENCY: f64 = 1000.0;

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Memory(u64),
    Pattern(u32),
}

impl Source {
    pub fn address(self) -> Option<u64> {
        match self {
            Self::Memory(address) => Some(address),
            Self::Pattern(_) => None,
        }
    }
}

struct Transfer {
    to: u64,
    source: Source,
    bytes: u64,
    done: u64,
    /// `None` if hazards are not checked.
    operation: Option<Arc<Operation>>,
}

#[derive(Default)]
pub struct Transfers {
    begun: Vec<Transfer>,
    /// A step's worth of a fill's pattern.
    pattern: Vec<u32>,
}

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.begun.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.begun.len() < MAX_TRANSFERS
    }

    pub fn begin(&mut self, turn: &Turn<'_>, to: u64, source: Source, bytes: u64) {
        let work = Work::Transfer { to, bytes, is_cp_dma: turn.queue.engine == EngineId::Compute };
        let operation = turn.watch().map(|watch| watch.begin(work));
        self.begun.push(Transfer { to, source, bytes, done: 0, operation });
    }

    /// Moves part of one transfer. SDMA may take any (S4), and the command processor the oldest.
    pub fn step(&mut self, turn: &Turn<'_>) -> Outcome {
        let monitor = &turn.queue.monitor;
        let (index, tally) = match turn.queue.engine {
            EngineId::Compute => (0, &monitor.cp_dma_bytes),
            EngineId::Sdma(engine) => {
                (turn.choose(self.begun.len()), &monitor.sdma_bytes_by_engine[engine as usize])
            }
        };
        let transfer = &mut self.begun[index];
        let (to, left) = (transfer.to + transfer.done, transfer.bytes - transfer.done);
        let moved = match transfer.source {
            Source::Memory(from) => {
                turn.memory.copy_some(to, from + transfer.done, left.min(COPY_STEP) as usize)?
            }
            Source::Pattern(pattern) => {
                let len = left.min(FILL_STEP) as usize;
                if self.pattern.first() != Some(&pattern) {
                    self.pattern.clear();
                }
                self.pattern.resize(len.div_ceil(4), pattern);
                turn.memory.write(to, &bytemuck::cast_slice(&self.pattern)[..len])?;
                len
            }
        };
        tally.add(moved as u64);
        transfer.done += moved as u64;
        if transfer.done == transfer.bytes {
            self.begun.remove(index).finish(turn)?;
        }
        Ok(())
    }
}

impl Transfer {
    /// Charges its time to the queue, lets a bad link spoil it, and checks it for hazards.
    fn finish(self, turn: &Turn<'_>) -> Outcome {
        let (fabric, from) = (&turn.queue.fabric, self.source.address());
        let place = |address| turn.memory.translate(address, Use::Read).map(Place::of);
        let (source, target) = (from.map(place).transpose()?, place(self.to)?);
        let time = |place| fabric.carry(&turn.queue.gpu, place, self.bytes);
        turn.queue.clock.add_copy(LATENCY + source.map_or(0.0, time).max(time(target)));
        if let Some(random) = source.and_then(|source| fabric.corruption(source, target)) {
            turn.memory.flip_bit(self.to + random % self.bytes, random)?;
        }
        if let (Some(watch), Some(operation)) = (turn.watch(), &self.operation) {
            turn.file(watch.transferred(operation, from, &turn.memory));
        }
        Ok(())
    }
}
