//! The registers that an instruction reads and writes.
//!
//! M0 and EXEC are left out where they are implied, since no load may write them.

use std::ops::Range;

use crate::sim::bits::bit;
use crate::sim::isa::access::{
    Address, BLOCK_REGISTERS, CrossLane, CrossLaneKind, Direction, MemoryOp,
};
use crate::sim::isa::instruction::Op;
use crate::sim::isa::operand::{FIRST_VGPR, Part, Source};
use crate::sim::isa::scalar::{Condition, Control, ControlOp};
use crate::sim::isa::vector::{Indexing, LaneOp, MatrixOp, Operand, Selects, VectorOp};
use crate::sim::isa::wave::sgpr;

/// Consecutive registers, by their operand codes.
#[derive(Clone, Copy)]
pub struct Use {
    pub first: u32,
    pub count: u32,
    /// How much of the last one takes part.
    pub last_part: Part,
    pub written: bool,
    /// Whether lanes that do not execute take part too.
    pub ignores_exec: bool,
}

impl Use {
    pub const NONE: Self =
        Self { first: 0, count: 0, last_part: Part::Whole, written: false, ignores_exec: false };

    fn of(source: Source, count: u32) -> Self {
        match source {
            Source::Vgpr(first) => {
                Self { first: FIRST_VGPR + u32::from(first), count, ..Self::NONE }
            }
            Source::Sgpr(first) if first < sgpr::DISCARD => {
                Self { first: first.into(), count, ..Self::NONE }.in_any_lane()
            }
            _ => Self::NONE,
        }
    }

    fn written(self) -> Self {
        Self { written: true, ..self }
    }

    fn in_any_lane(self) -> Self {
        Self { ignores_exec: true, ..self }
    }

    fn part(self, last_part: Part) -> Self {
        Self { last_part, ..self }
    }

    /// The registers `offset` further on, if they are in the same file.
    fn indexed(self, offset: u32) -> Self {
        let end = if self.first < FIRST_VGPR { sgpr::DISCARD.into() } else { 2 * FIRST_VGPR };
        let first = self.first.saturating_add(offset);
        if first <= end - self.count { Self { first, ..self } } else { Self::NONE }
    }

    pub fn codes(&self) -> Range<u32> {
        self.first..self.first + self.count
    }

    pub fn bits_of(&self, code: u32) -> u32 {
        match code {
            _ if !self.codes().contains(&code) => 0,
            _ if code + 1 == self.codes().end => self.last_part.mask(),
            _ => u32::MAX,
        }
    }
}

fn vgprs(first: u8, count: u32) -> Use {
    Use::of(Source::Vgpr(first), count)
}

fn sgprs(first: u8, count: u32) -> Use {
    Use::of(Source::Sgpr(first), count)
}

/// Visits what `op` reads and writes, in a wave of this size with this value in M0.
pub fn each_use(op: &Op, wave64: bool, m0: u32, visit: &mut dyn FnMut(Use)) {
    let mut uses = Uses { wave64, m0, visit };
    match op {
        Op::Nothing | Op::Cache(_) | Op::Invalid(_) => {}
        Op::Wait(wait) => uses.add([Use::of(wait.register, 1)]),
        Op::Scalar(op) => {
            uses.add([0, 1].map(|i| Use::of(op.sources[i], op.formula.sources[i].registers())));
            uses.add([sgprs(op.destination, op.formula.result.registers()).written()]);
        }
        Op::Control(op) => uses.control(op),
        Op::ScalarLoad(op) => uses.add([
            sgprs(op.base, if op.buffer { 4 } else { 2 }),
            Use::of(op.scalar_offset, 1),
            sgprs(op.destination, op.dwords().into()).written(),
        ]),
        Op::Vector([op]) => uses.vector(op, [0, 0]),
        Op::VectorPair(ops) => ops.iter().for_each(|op| uses.vector(op, [0, 0])),
        Op::Uniform(op) => {
            uses.add(op.operands.map(|operand| Use::of(operand.source, 1)));
            uses.add([sgprs(op.destination, 1).written()]);
        }
        Op::Lane(op) => uses.lane(op),
        Op::Matrix(op) => uses.matrix(op),
        Op::Memory([op]) | Op::TransposedLoad(op) => uses.memory(op),
        Op::MemoryBlock(op) => uses.block(op),
        Op::MemoryPair(ops) => ops.iter().for_each(|op| uses.memory(op)),
        Op::CrossLane(op) => uses.cross_lane(op),
    }
}

struct Uses<'a> {
    wave64: bool,
    m0: u32,
    visit: &'a mut dyn FnMut(Use),
}

impl Uses<'_> {
    fn add(&mut self, uses: impl IntoIterator<Item = Use>) {
        uses.into_iter().filter(|used| used.count > 0).for_each(&mut self.visit);
    }

    fn mask_registers(&self) -> u32 {
        1 + u32::from(self.wave64)
    }

    fn control(&mut self, op: &ControlOp) {
        let (count, offsets) = match op.control {
            Control::Branch(Condition::VccZero(_)) => {
                return self.add([sgprs(sgpr::VCC, self.mask_registers())]);
            }
            Control::Call | Control::GetPc | Control::SetPc | Control::SwapPc => (2, [0, 0]),
            Control::Ask { wide } => (1 + u32::from(wide), [0, 0]),
            Control::MoveRelative { wide, indexing } => {
                (1 + u32::from(wide), indexing.offsets(self.m0).map(|by| by & !u32::from(wide)))
            }
            _ => (1, [0, 0]),
        };
        let (from, to) = (Use::of(op.source, count), sgprs(op.destination, count));
        self.add([from.indexed(offsets[0]), to.indexed(offsets[1]).written()]);
    }

    /// `offsets` move the first operand and the destination.
    fn vector(&mut self, op: &VectorOp, offsets: [u32; 2]) {
        let [mut first, second, mut third] = [0, 1, 2].map(|index| {
            let (Operand { source, modifiers }, of) =
                (op.operands[index], op.formula.sources[index]);
            let [low, high] = modifiers.from_high;
            let one_half = of.bits() == 16 || modifiers.widen || low == high;
            Use::of(source, of.registers()).part(if one_half {
                Part::half(low)
            } else {
                Part::Whole
            })
        });
        first.ignores_exec |= op.dpp.is_some();
        third.ignores_exec |= op.takes_addend_from_quad();
        let result = vgprs(op.destination, op.formula.result.registers()).part(op.part);
        let flags = Use::of(op.flags_from, self.mask_registers());
        self.add([first.indexed(offsets[0]), second, third, flags]);
        self.add([result.indexed(offsets[1]).written()]);
        if op.formula.writes_flags {
            self.add([sgprs(op.flags_to, self.mask_registers()).written()]);
        }
    }

    fn lane(&mut self, op: &LaneOp) {
        let one = |source| Use::of(source, 1).in_any_lane();
        match *op {
            LaneOp::Read { to, from, lane } => {
                self.add([one(from), one(lane), sgprs(to, 1).written()]);
            }
            LaneOp::Write { to, from, lane } => {
                self.add([one(from), one(lane), one(Source::Vgpr(to)).written()]);
            }
            LaneOp::Permute16 { to, from, selects, .. } => {
                match selects {
                    Selects::Uniform(dwords) => self.add(dwords.map(one)),
                    Selects::PerLane(vgpr) => self.add([vgprs(vgpr, 1)]),
                }
                self.add([one(from), vgprs(to, 1).written()]);
            }
            LaneOp::Permute64 { to, from } => self.add([one(from), vgprs(to, 1).written()]),
            LaneOp::MoveRelative(indexing, ref op) => self.vector(op, indexing.offsets(self.m0)),
            LaneOp::SwapRelative(bases) => {
                let offsets = Indexing::Split.offsets(self.m0);
                self.add([0, 1].map(|i| vgprs(bases[i], 1).indexed(offsets[i])));
            }
            LaneOp::FourMaskedSums { to, bytes, reference, sums, .. } => self.add([
                Use::of(bytes, 2),
                Use::of(reference, 1),
                vgprs(sums, 4),
                vgprs(to, 4).written(),
            ]),
        }
    }

    fn matrix(&mut self, op: &MatrixOp) {
        let sums = op.kind.sum_registers(self.wave64);
        let addend = Use::of(op.addend, if let Source::Vgpr(_) = op.addend { sums } else { 1 });
        let [a, b] = [0, 1].map(|i| vgprs(op.factors[i], op.kind.factor_registers(i, self.wave64)));
        let indices = op.indices.map_or(Use::NONE, |(register, _)| vgprs(register, 1));
        self.add(
            [a, b, addend, indices, vgprs(op.destination, sums).written()].map(Use::in_any_lane),
        );
    }

    fn block(&mut self, op: &MemoryOp) {
        self.address(op.address);
        let first = match op.transfer.writes_registers() {
            true => vgprs(op.destination, 1).written(),
            false => vgprs(op.data[0], 1),
        };
        let mask = self.m0;
        let moved = (0..BLOCK_REGISTERS.into()).filter(|&index| bit(mask, index));
        self.add(moved.map(|index| first.indexed(index)));
    }

    fn address(&mut self, address: Address) {
        let optional = |vgpr: Option<u8>| vgpr.map_or(Use::NONE, |vgpr| vgprs(vgpr, 1));
        match address {
            Address::Global { vgpr } | Address::Flat { vgpr } => self.add([vgprs(vgpr, 2)]),
            Address::GlobalOffset { base, vgpr } => self.add([sgprs(base, 2), optional(vgpr)]),
            Address::Scratch { base, vgpr } => self.add([Use::of(base, 1), optional(vgpr)]),
            Address::Lds { vgpr } => self.add([optional(vgpr)]),
            Address::Buffer(buffer) => self.add([
                sgprs(buffer.resource, 4),
                Use::of(buffer.scalar_offset, 1),
                optional(buffer.index_vgpr),
                optional(buffer.offset_vgpr),
            ]),
        }
    }

    fn memory(&mut self, op: &MemoryOp) {
        self.address(op.address);
        let transfer = op.transfer;
        let data = |first| vgprs(first, transfer.registers.into()).part(transfer.last_part);
        let is_short = matches!(transfer.bytes, 1 | 2) && transfer.last_part == Part::Whole;
        match transfer.direction {
            Direction::Load => {}
            Direction::Store if is_short => self.add([data(op.data[0]).part(Part::Low)]),
            Direction::Store => self.add([data(op.data[0])]),
            Direction::Atomic { operands, .. } => {
                self.add(op.data.map(data).into_iter().take(operands.into()));
            }
        }
        if transfer.writes_registers() {
            self.add([data(op.destination).written()]);
        }
    }

    fn cross_lane(&mut self, op: &CrossLane) {
        match op.kind {
            CrossLaneKind::Swizzle => self.add([vgprs(op.data, 1)]),
            CrossLaneKind::Gather { fetch_inactive: true } => {
                self.add([vgprs(op.address, 1), vgprs(op.data, 1).in_any_lane()]);
            }
            CrossLaneKind::Scatter | CrossLaneKind::Gather { .. } => {
                self.add([vgprs(op.address, 1), vgprs(op.data, 1)]);
            }
            CrossLaneKind::Append | CrossLaneKind::Consume => {}
        }
        self.add([vgprs(op.destination, 1).written()]);
    }
}
