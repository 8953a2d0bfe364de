//! The copy engines (SDMA 6.0).

mod dependences;
mod packet;
mod processor;
mod transfers;

pub use processor::CopyProcessor;
