//! Keeps the pages that a GPU uses out of forked children.
//!
//! A fork would make them copy-on-write, and Linux stops all of the process's queues whenever such
//! a page moves (K37).

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use crate::amd::kfd::{Kfd, failure};
use crate::error::Result;
use crate::host::sync::lock;
use crate::host::unwind::log;

/// The addresses of every live [`Withheld`]. Imports may overlap, and Linux keeps no count.
static WITHHELD: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// Keeps pages out of forked children. For the driver's own mappings this need not be undone, since
/// it ends with the mapping.
pub fn withhold(kfd: &Kfd, pages: NonNull<[u8]>) -> Result<()> {
    kfd.os.set_inherited(pages, false).map_err(|errno| {
        let arguments = format!("{:#x}, {:#x} bytes, MADV_DONTFORK", pages.addr(), pages.len());
        failure("madvise", arguments, errno)
    })
}

/// A claim that keeps imported pages out of forked children. They are inherited again once no claim
/// covers them.
pub struct Withheld {
    /// Weak, so that a claim that is leaked with its buffer keeps no file open.
    kfd: Weak<Kfd>,
    pages: NonNull<[u8]>,
}

impl Withheld {
    pub fn new(kfd: &Arc<Kfd>, pages: NonNull<[u8]>) -> Result<Self> {
        // In a forked child, the lock may be held by a thread that is not there.
        kfd.fork_guard.check()?;
        // The claim is made first, so that its drop undoes an `madvise` that fails part of the way.
        let claim = Self { kfd: Arc::downgrade(kfd), pages };
        lock(&WITHHELD).push(claim.addresses());
        withhold(kfd, pages).map(|()| claim)
    }

    fn addresses(&self) -> Range<usize> {
        let start = self.pages.addr().get();
        start..start.saturating_add(self.pages.len())
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        let own = self.addresses();
        // The lock is held to the end, or this could undo the `madvise` of a claim made meanwhile.
        let mut all = lock(&WITHHELD);
        if let Some(index) = all.iter().position(|range| *range == own) {
            all.swap_remove(index);
        }
        let Some(kfd) = self.kfd.upgrade() else { return };
        for gap in uncovered(own.clone(), &all) {
            let start = self.pages.cast::<u8>().as_ptr().wrapping_add(gap.start - own.start);
            if let Some(pages) = NonNull::new(std::ptr::slice_from_raw_parts_mut(start, gap.len()))
                && let Err(errno) = kfd.os.set_inherited(pages, true)
            {
                log!(warn, "a forked child will lack the pages at {gap:#x?}: {errno}");
            }
        }
    }
}

/// The parts of `whole` that lie in none of `others`.
fn uncovered(whole: Range<usize>, others: &[Range<usize>]) -> Vec<Range<usize>> {
    let overlaps = |other: &&Range<usize>| other.start < whole.end && whole.start < other.end;
    let mut covers: Vec<_> = others.iter().filter(overlaps).collect();
    covers.sort_unstable_by_key(|cover| cover.start);
    let (mut gaps, mut next) = (Vec::new(), whole.start);
    for cover in covers {
        gaps.push(next..cover.start);
        next = next.max(cover.end);
    }
    gaps.push(next..whole.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}
