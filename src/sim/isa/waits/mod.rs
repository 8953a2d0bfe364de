//! Finds a register that is used before the wait for its load (W1, W2; §5.6, RDNA4 §5.7).
//!
//! The interpreter finishes every access at once, so such a kernel still gets the right values
//! here. The check follows what a card might still have in flight, and leaves the kernel running.

mod counters;
mod summary;
mod uses;

pub use counters::Counters;
pub use summary::Summary;
pub use uses::each_use;
