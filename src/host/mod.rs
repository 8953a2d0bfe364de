//! What any backend needs from Linux and the host's CPU.

pub mod bus;
pub mod files;
pub mod fork;
pub mod headroom;
pub mod page_cache;
pub mod pci;
pub mod procfs;
pub mod sync;
pub mod unwind;
