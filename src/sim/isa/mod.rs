//! The RDNA3 interpreter.
//!
//! A queue keeps an [`Interpreter`] for each dispatch that it has in flight, up to four. It hands
//! over the registers with [`Interpreter::start`] and calls [`Interpreter::run`] until the end.
//! Between two calls nothing runs and no memory is in use, so the caller may hold the queue, serve
//! another one, change the page tables or give the dispatch up.
//!
//! "The manual" is AMD's *"RDNA3" Instruction Set Architecture Reference Guide*, and `§` cites it.
//! docs/interpreter.md describes the design and where the model departs from the hardware.

mod access;
mod code;
mod decode;
mod dispatch;
mod execute;
mod float;
mod group;
mod host;
mod instruction;
mod interpreter;
mod launch;
mod memory;
mod opcodes;
mod scalar;
mod stop;
#[cfg(test)]
mod tests;
mod vector;
mod waits;
mod wave;
mod worker;

pub(super) use access::{Footprint, Touched};
pub(super) use dispatch::{Dispatch, GroupSize};
pub(super) use interpreter::{Interpreter, Options, Progress};
pub(super) use launch::MAX_LDS_BYTES;
pub(super) use memory::{Access, Memory, PageFault, Window};
pub(super) use stop::{Cause, Stop};
