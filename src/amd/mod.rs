//! The AMD backend: GPUs through KFD, Linux's compute interface.
//!
//! Each folder imports only from those listed before it:
//!
//! 1. [`packets`]: the words that the engines understand
//! 2. [`kfd`]: typed calls into Linux, or into the virtual machine
//! 3. [`discovery`]: which GPUs there are, and the tables of chips and generations
//! 4. [`memory`]: buffer objects, and pools of small blocks
//! 5. [`gpu`]: an acquired GPU, its interrupts and its faults
//! 6. [`printf`]: the text that kernels print
//! 7. [`encode`]: turning a list's commands into packets
//! 8. [`queue`]: feeding packets to an engine
//!
//! The files beside this one implement the traits of [`crate::backend`] with those parts.
//!
//! A comment that ends in a number such as (K9) cites that rule of `docs/hardware-rules.md`, which
//! gives the sources.

mod allocation;
mod device;
mod discovery;
mod driver;
mod encode;
mod gpu;
mod kfd;
mod memory;
mod packets;
mod printf;
mod program;
mod queue;
mod signal;

pub use discovery::visibility::Visibility;
pub use driver::Driver;
pub use gpu::doorbells::decline_sigbus_handler;
