//! The cache of decoded code. Like the instruction cache, it does not notice stores.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::access::Bus;
use super::decode::decode;
use super::instruction::{Instruction, Op};
use super::set::Dialect;
use super::waits::Summary;

/// The longest block. A wave's turn can only end between blocks.
const BLOCK_INSTRUCTIONS: usize = 256;
/// The cache starts again when it holds this many, which bounds its memory.
const CAPACITY: usize = 1 << 18;

pub struct Cached {
    pub instruction: Instruction,
    /// Filled in only if waits are checked.
    pub summary: OnceCell<Box<Summary>>,
}

#[derive(Default)]
pub struct Code {
    instructions: Vec<Cached>,
    blocks: FxHashMap<(u64, Dialect), Range<usize>>,
}

impl Code {
    pub fn clear(&mut self) {
        self.instructions.clear();
        self.blocks.clear();
    }

    /// The instructions from `pc` to the next that may leave the straight line; at least one.
    #[inline(always)]
    pub fn block(&mut self, pc: u64, dialect: Dialect, bus: &mut Bus) -> &[Cached] {
        let known = self.blocks.get(&(pc, dialect)).cloned();
        let range = known.unwrap_or_else(|| self.decode_block(pc, dialect, bus));
        &self.instructions[range]
    }

    #[inline(never)]
    fn decode_block(&mut self, start: u64, dialect: Dialect, bus: &mut Bus) -> Range<usize> {
        if self.instructions.len() >= CAPACITY {
            self.clear();
        }
        let first = self.instructions.len();
        let mut pc = start;
        for _ in 0..BLOCK_INSTRUCTIONS {
            let (instruction, _) =
                decode(dialect, &mut |dword| bus.fetch(pc.wrapping_add(4 * dword)));
            pc = pc.wrapping_add(instruction.size.into());
            let last = match &instruction.op {
                Op::Control(op) => op.control.ends_block(),
                op => matches!(op, Op::Invalid(_)),
            };
            self.instructions.push(Cached { instruction, summary: OnceCell::new() });
            if last {
                break;
            }
        }
        let range = first..self.instructions.len();
        // A page that could not be fetched may be mapped later.
        if self.instructions[range.end - 1].instruction.name.is_some() {
            self.blocks.insert((start, dialect), range.clone());
        }
        range
    }
}
