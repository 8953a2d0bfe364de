//! The compute engine (MEC), which runs PM4 packets.

mod dma;
mod indirect;
pub mod opcodes;
mod packet;
mod peer_traffic;
mod pipe;
mod processor;
pub mod registers;
mod symbols;
mod waves;

pub use processor::CommandProcessor;
