//! The copy engines (SDMA 4.4 to 7.0).

mod dependences;
mod packet;
mod processor;
mod window;

pub use processor::CopyProcessor;
