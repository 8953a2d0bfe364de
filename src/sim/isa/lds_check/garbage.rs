//! Which registers of a wave hold values that come from unwritten LDS (W5).
//!
//! Correct kernels often load such values and throw them away, with a mask or a select. So garbage
//! is followed only through arithmetic that is sure to depend on it, and in doubt is forgotten.

use std::ops::Range;

use crate::sim::isa::access::MemoryOp;
use crate::sim::isa::instruction::Op;
use crate::sim::isa::operand::{FIRST_VGPR, Part, Source};
use crate::sim::isa::vector::{Form, VectorOp};
use crate::sim::isa::waits::each_use;
use crate::sim::isa::wave::{Wave, sgpr};

/// The load that brought garbage into the registers, and one address that it read.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub pc: u64,
    pub address: u32,
}

/// The lanes in which half a register holds garbage.
#[derive(Clone, Copy, Default)]
struct Stain {
    lanes: u64,
    origin: Origin,
}

#[derive(Default)]
pub struct Garbage {
    /// The low and then the high half of each register. Empty until the wave loads garbage.
    halves: Vec<Stain>,
}

/// The halves of `count` registers, or one half of the first.
fn halves(first: u8, count: u32, part: Part) -> Range<usize> {
    let low = 2 * usize::from(first);
    match part {
        Part::Whole => low..low + 2 * count as usize,
        Part::Low => low..low + 1,
        Part::High => low + 1..low + 2,
    }
}

impl Garbage {
    pub fn exists(&self) -> bool {
        !self.halves.is_empty()
    }

    pub fn lanes(&self, half: usize) -> u64 {
        self.halves.get(half).map_or(0, |stain| stain.lanes)
    }

    pub fn origin(&self, half: usize) -> Origin {
        self.halves[half].origin
    }

    fn set(&mut self, halves: Range<usize>, active: u64, new: Stain) {
        for stain in self.halves.get_mut(halves).into_iter().flatten() {
            stain.lanes = stain.lanes & !active | new.lanes & active;
            if new.lanes & active != 0 {
                stain.origin = new.origin;
            }
        }
    }

    /// A load by the `active` lanes, of which some found nothing written in each pair of bytes.
    pub fn load(
        &mut self,
        op: &MemoryOp,
        active: u64,
        unwritten: [u64; 8],
        origin: Option<Origin>,
    ) {
        if origin.is_some() {
            self.halves.resize(2 * 256, Stain::default());
        }
        let (transfer, origin) = (op.transfer, origin.unwrap_or_default());
        let part = if transfer.registers == 1 { transfer.last_part } else { Part::Whole };
        for (index, half) in halves(op.destination, transfer.registers.into(), part).enumerate() {
            // A byte or a short decides its whole register.
            let lanes = unwritten[if transfer.bytes < 4 { 0 } else { index }];
            self.set(half..half + 1, active, Stain { lanes, origin });
        }
    }

    /// Any instruction but a plain access to memory.
    pub fn compute(&mut self, op: &Op, wave: &Wave) {
        if !self.exists() {
            return;
        }
        let ops = match op {
            Op::Vector(ops) => &ops[..],
            Op::VectorPair(ops) => &ops[..],
            _ => return self.clean_results(op, wave),
        };
        let results = [0, ops.len() - 1].map(|index| (&ops[index], self.result(&ops[index], wave)));
        for (op, stain) in results {
            let written = halves(op.destination, op.formula.result.registers(), op.part);
            self.set(written, wave.mask(sgpr::EXEC), stain);
        }
    }

    fn result(&self, op: &VectorOp, wave: &Wave) -> Stain {
        let selected = wave.scalar(op.flags_from, wave.wave64);
        let heeded = match op.formula.form {
            _ if op.formula.spreads_garbage => [u64::MAX; 3],
            // `v_cndmask`
            Form::ReadsMask if !op.formula.writes_flags => [!selected, selected, 0],
            _ => [0; 3],
        };
        let mut result = Stain::default();
        // With DPP the first operand comes from another lane.
        for (index, heeded) in heeded.into_iter().enumerate().skip(op.dpp.is_some().into()) {
            let (operand, of) = (op.operands[index], op.formula.sources[index]);
            let Source::Vgpr(first) = operand.source else { continue };
            let is_half = of.bits() == 16 || operand.modifiers.widen;
            let part =
                if is_half { Part::half(operand.modifiers.from_high[0]) } else { Part::Whole };
            let stains = &self.halves[halves(first, of.registers(), part)];
            let lanes = stains.iter().fold(heeded, |lanes, stain| lanes & stain.lanes);
            if lanes != 0 {
                result = Stain { lanes: result.lanes | lanes, origin: stains[0].origin };
            }
        }
        result
    }

    fn clean_results(&mut self, op: &Op, wave: &Wave) {
        let mut clean = |first: u32, count, lanes| {
            self.set(
                halves((first - FIRST_VGPR) as u8, count, Part::Whole),
                lanes,
                Stain::default(),
            );
        };
        // A swap by index names its registers as read, so whatever a lane operation names is lost.
        let cleans_all = matches!(op, Op::Lane(_));
        each_use(op, wave.wave64, wave.sgpr(sgpr::M0), &mut |used| {
            if used.first >= FIRST_VGPR && (used.written || cleans_all) {
                let lanes = if used.ignores_exec { u64::MAX } else { wave.mask(sgpr::EXEC) };
                clean(used.first, used.count, lanes);
            }
        });
    }
}
