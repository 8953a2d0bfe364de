//! The driver on virtual machines that are odd, short of something, or broken.
//!
//! A name that starts with `f` and a number is that row of the table in `docs/testing.md`.

#[cfg(feature = "cli")]
mod benchmarks;
mod chips;
#[path = "../common/mod.rs"]
mod common;
mod discovery;
mod doctor;
mod drops;
mod failing_calls;
mod faults;
mod memory;
mod queues;
mod refusals;
