//! Addresses for buffer objects.
//!
//! The driver chooses each buffer's GPU address itself. It reserves the same range in the process's
//! own address space, so no two buffers collide, and CPU and GPU addresses are equal (K26).

use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman;

use crate::amd::kfd::{Kfd, failure};
use crate::error::Result;
use crate::host::fork::ForkGuard;

/// The size of a GPU page.
pub const PAGE: usize = 4096;

/// A reserved range, followed by at least a page that stays unmapped so that an overrun faults.
pub struct AddressRange {
    reserved: NonNull<[u8]>,
    usable: NonNull<[u8]>,
    fork_guard: ForkGuard,
}

// SAFETY: it owns its addresses and never reads or writes through them.
unsafe impl Send for AddressRange {}
// SAFETY: as above.
unsafe impl Sync for AddressRange {}

impl AddressRange {
    /// `len` is a multiple of a page, and `alignment` a power of two of at least one.
    pub fn reserve(kfd: &Kfd, len: usize, alignment: usize) -> Result<Self> {
        kfd.fork_guard.check()?;
        let refused = |errno| failure("mmap", format!("{len:#x} bytes of address space"), errno);
        let total = len.checked_add(alignment).and_then(NonZeroUsize::new);
        let total = total.ok_or_else(|| refused(Errno::ENOMEM))?;
        let start = kfd.os.reserve(total).map_err(refused)?;
        let skipped = start.addr().get().next_multiple_of(alignment) - start.addr().get();
        Ok(Self {
            reserved: NonNull::slice_from_raw_parts(start, total.get()),
            // SAFETY: at most `alignment - PAGE` bytes are skipped.
            usable: NonNull::slice_from_raw_parts(unsafe { start.add(skipped) }, len),
            fork_guard: ForkGuard::new(),
        })
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        self.usable
    }

    pub fn address(&self) -> u64 {
        self.usable.as_ptr().expose_provenance() as u64
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        // A forked child did not inherit all of it, and may have mapped something else there.
        if self.fork_guard.is_same_process() {
            // SAFETY: the range is ours, and whatever pointed into it borrowed from us.
            let _ = unsafe { mman::munmap(self.reserved.cast(), self.reserved.len()) };
        }
    }
}
