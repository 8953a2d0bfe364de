//! RDNA4's cache instructions. Memory is coherent here, so they matter only to the checks.

use super::bus::Bus;

pub struct CacheOp {
    /// It invalidates a cache that other work-groups share.
    pub acquires: bool,
    /// It counts as a store, and otherwise as a load (RDNA4 §5.7.1).
    pub writes_back: bool,
}

impl CacheOp {
    pub fn execute(&self, bus: &mut Bus) {
        if self.acquires {
            bus.note_fence();
        }
    }
}
