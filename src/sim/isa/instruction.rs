//! An instruction after decoding.

use super::access::{CacheOp, CrossLane, MemoryOp, ScalarLoad};
use super::scalar::{ControlOp, ScalarOp, Wait};
use super::stop::Cause;
use super::vector::{LaneOp, MatrixOp, VectorOp};

pub struct Instruction {
    pub op: Op,
    pub name: Option<&'static str>,
    /// The size in bytes, with any literal.
    pub size: u8,
    /// How many vector registers the wave must have.
    pub vgprs: u16,
}

/// What an instruction does. Both operations of a pair read before either writes.
#[repr(u8)]
pub enum Op {
    Nothing,
    Wait(Wait),
    Scalar(ScalarOp),
    Control(ControlOp),
    ScalarLoad(ScalarLoad),
    Vector([VectorOp; 1]),
    /// Packed 16-bit math, a swap, or dual issue.
    VectorPair(Box<[VectorOp; 2]>),
    /// Float arithmetic from scalar registers to a scalar register, or to SCC if it compares.
    Uniform(Box<VectorOp>),
    Lane(Box<LaneOp>),
    Matrix(MatrixOp),
    Memory([MemoryOp; 1]),
    /// The `2addr` forms of LDS instructions.
    MemoryPair(Box<[MemoryOp; 2]>),
    /// The access of the first of 32 registers. M0 says which of them move.
    MemoryBlock(MemoryOp),
    /// A load whose elements change lanes, so that they become an operand of a matrix product.
    TransposedLoad(MemoryOp),
    CrossLane(CrossLane),
    Cache(CacheOp),
    /// Not an error until a wave gets here: data may follow code.
    Invalid(Box<Cause>),
}
