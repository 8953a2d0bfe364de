//! Memory that the client and the engines share.
//!
//! Allocations live in sparse memfds, which are also the device files, so a client in any
//! process can map them. The client's own memory is reached only through [`Client`], and
//! engines reach everything only through [`GpuMemory`].

mod access;
mod byte_set;
mod client;
mod loan;
mod page_table;
mod region;
mod span;

pub use access::{Fault, GpuMemory, Requester, Use};
pub use byte_set::{ByteSet, LINE, each_bit};
pub use client::{Client, LocalClient};
pub use loan::Loan;
pub use page_table::{FaultRecord, Mapping, PageTable, Pages, Placement, Vm};
pub use region::{FileId, Region, SparseFile};
pub use span::{Sink, Source, Width};

pub const PAGE: u64 = 4096;
/// What part of new VRAM holds (K40). The rest holds zeros.
pub const POISON: u8 = 0xCD;

pub type PageBytes = [u8; PAGE as usize];
