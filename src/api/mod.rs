//! The public objects. This layer checks every argument once and owns all lifetimes, so a backend
//! does neither.

pub mod args;
pub mod buffer;
mod cache;
pub mod device;
mod foreign;
mod guard;
mod in_flight;
pub mod list;
#[cfg(doctest)]
mod misuse;
mod names;
pub mod platform;
pub mod program;
pub mod queue;
pub mod signal;
pub mod ticket;
pub mod timeline;
pub mod timestamp;
