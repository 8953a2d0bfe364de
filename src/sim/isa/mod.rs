//! The interpreter of RDNA3, RDNA3.5 and RDNA4 machine code.
//!
//! A queue keeps an [`Interpreter`] for each dispatch that it has in flight, up to four. It hands
//! over the registers with [`Interpreter::start`] and calls [`Interpreter::run`] until the end.
//! Between two calls nothing runs and no memory is in use, so the caller may hold the queue, serve
//! another one, change the page tables or give the dispatch up.
//!
//! "The manual" is AMD's *"RDNA3" Instruction Set Architecture Reference Guide*, and `§` cites it.
//! "RDNA4 §" cites the RDNA4 guide.
//! docs/interpreter.md describes the design and where the model departs from the hardware.

mod access;
mod barrier;
mod code;
mod decode;
mod dispatch;
mod environment;
mod execute;
mod float;
mod group;
mod host;
mod instruction;
mod interpreter;
mod launch;
mod lds_check;
mod meaning;
mod memory;
mod opcodes;
mod operand;
mod scalar;
mod set;
mod stop;
#[cfg(test)]
mod tests;
mod vector;
mod waits;
mod wave;
mod worker;

pub(super) use access::{Footprint, Touched};
pub(super) use dispatch::{Dispatch, GroupSize};
pub(super) use interpreter::{Interpreter, Progress};
pub(super) use launch::MAX_LDS_BYTES;
pub(super) use memory::{Access, Memory, PageFault, Window};
pub(super) use set::InstructionSet;
pub(super) use stop::{Cause, Stop};
pub(super) use worker::Options;
