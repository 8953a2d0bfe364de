//! The built-in kernels and test patterns with which hcq exercises a GPU.

pub mod kernels;
pub mod pattern;
#[cfg(feature = "cli")]
pub mod slot;
