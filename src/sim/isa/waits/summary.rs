//! What the check needs to know of an instruction, worked out once.

use super::uses::{Use, each_use};
use crate::sim::isa::access::{Address, MemoryOp};
use crate::sim::isa::instruction::Op;
use crate::sim::isa::operand::Registers;
use crate::sim::isa::scalar::{Control, ControlOp};
use crate::sim::isa::vector::LaneOp;

/// How an instruction bears on the counters. RDNA3 has one for both LDS and scalar loads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    None,
    Wait,
    /// A global, scratch or buffer load, or an atomic that returns a value.
    VectorLoad,
    /// The other global and buffer accesses.
    VectorStore,
    ScratchStore,
    /// Any LDS instruction.
    Lds,
    /// Both an LDS instruction and a vector load, wherever it points (§11.1.1).
    FlatLoad,
    FlatStore,
    /// A scalar load or a message with an answer. These finish in any order.
    ScalarLoad,
    DeallocateVgprs,
}

pub struct Summary {
    /// All that it might use, whatever M0 holds.
    pub registers: Registers,
    pub event: Event,
    /// The registers that it writes, if it is a load.
    pub destination: Use,
    pub loaded: Registers,
}

impl Summary {
    #[cold]
    pub fn of(op: &Op, wave64: bool) -> Box<Self> {
        let (mut registers, mut destination) = (Registers::default(), Use::NONE);
        each_use(op, wave64, 0, &mut |used| {
            registers.insert(used.first, used.count);
            // The second result of a `2addr` load follows its first.
            match (used.written, destination.count) {
                (false, _) => {}
                (true, 0) => destination = used,
                (true, _) => destination.count += used.count,
            }
        });
        if is_indexed(op) {
            registers = Registers::ALL;
        }
        let (event, mut loaded) = (event(op), Registers::default());
        match event {
            Event::None => destination = Use::NONE,
            _ => loaded.insert(destination.first, destination.count),
        }
        Box::new(Self { registers, event, destination, loaded })
    }
}

fn is_indexed(op: &Op) -> bool {
    match op {
        Op::Control(op) => matches!(op.control, Control::MoveRelative { .. }),
        Op::Lane(op) => matches!(**op, LaneOp::MoveRelative(..) | LaneOp::SwapRelative(_)),
        Op::MemoryBlock(_) => true,
        _ => false,
    }
}

fn event(op: &Op) -> Event {
    match op {
        Op::Wait(_) => Event::Wait,
        Op::ScalarLoad(_) => Event::ScalarLoad,
        Op::Control(ControlOp {
            control: Control::Ask { .. } | Control::GetBarrierState, ..
        }) => Event::ScalarLoad,
        Op::Cache(op) if op.writes_back => Event::VectorStore,
        Op::Cache(_) | Op::TransposedLoad(_) => Event::VectorLoad,
        Op::Control(op) if op.deallocates_vgprs() => Event::DeallocateVgprs,
        Op::MemoryPair(_) | Op::CrossLane(_) => Event::Lds,
        Op::Memory([MemoryOp { address, transfer, .. }])
        | Op::MemoryBlock(MemoryOp { address, transfer, .. }) => {
            match (address, transfer.writes_registers()) {
                (Address::Lds { .. }, _) => Event::Lds,
                (Address::Flat { .. }, true) => Event::FlatLoad,
                (Address::Flat { .. }, false) => Event::FlatStore,
                (_, true) => Event::VectorLoad,
                (Address::Scratch { .. }, false) => Event::ScratchStore,
                (_, false) => Event::VectorStore,
            }
        }
        _ => Event::None,
    }
}
