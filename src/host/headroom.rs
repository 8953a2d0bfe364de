//! Whether the process may take more memory.
//!
//! Rust aborts when an allocation is refused, as under `ulimit -v`. Work that makes many small
//! allocations, or lets another crate make them, therefore asks first for all that it may need.

use memmap2::MmapMut;

/// For the allocator's own overhead, and for reporting an error.
const SPARE_BYTES: usize = 2 << 20;

/// It maps that much and gives it back untouched, which takes a few microseconds at any size.
pub fn has_room_for(bytes: usize) -> bool {
    MmapMut::map_anon(bytes.saturating_add(SPARE_BYTES)).is_ok()
}
