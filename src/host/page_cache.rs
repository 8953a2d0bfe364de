//! How much of a file Linux has in memory, which decides how fast it loads.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::unistd::{SysconfVar, sysconf};

/// No folio reaches this far past the end of its file.
const BEYOND_END: usize = 1 << 30;
const PAGES_PER_QUERY: usize = 4096;

/// The bytes of `file` that are in the page cache.
///
/// Linux tells this only to root, to the file's owner and to users who may write it.
pub fn resident_bytes(file: &File) -> io::Result<u64> {
    let residency = Residency::of(file)?;
    residency.bytes_within(0..residency.len)
}

/// Asks Linux to drop `file` from the page cache, and returns the bytes that are still there.
///
/// Pages stay if any process has them mapped, or if the file system lives in memory, as tmpfs does.
pub fn evict(file: &File) -> io::Result<u64> {
    // Dirty pages are not dropped. A file system that cannot sync has none.
    let _ = file.sync_data();
    posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    resident_bytes(file)
}

/// A mapping that is only ever given to `mincore`, so it neither reads pages nor keeps them.
///
/// `cachestat` would need no mapping, but on overlayfs it finds nothing.
pub(crate) struct Residency {
    mapping: MmapRaw,
    len: u64,
    page: usize,
}

impl Residency {
    pub fn of(file: &File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let page = sysconf(SysconfVar::PAGE_SIZE)?.ok_or(io::ErrorKind::Unsupported)? as usize;
        let probe = (len as usize).next_multiple_of(page) + BEYOND_END;
        let mapping = MmapOptions::new().len(probe + page).map_raw_read_only(file)?;
        let residency = Self { mapping, len, page };
        // To a user who may not know, every page is reported as present.
        if residency.count(probe / page..probe / page + 1)? > 0 {
            let reason = "Linux shows what is cached only to a file's owner and its writers";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
        }
        Ok(residency)
    }

    /// To the nearest page.
    pub fn bytes_within(&self, range: Range<u64>) -> io::Result<u64> {
        let (start, end) = (range.start.min(self.len), range.end.min(self.len));
        let pages = self.count(start as usize / self.page..(end as usize).div_ceil(self.page))?;
        Ok(((pages * self.page) as u64).min(end - start))
    }

    fn count(&self, pages: Range<usize>) -> io::Result<usize> {
        let (mut flags, mut resident) = ([0u8; PAGES_PER_QUERY], 0);
        for first in pages.clone().step_by(PAGES_PER_QUERY) {
            let flags = &mut flags[..PAGES_PER_QUERY.min(pages.end - first)];
            let start = self.mapping.as_mut_ptr().wrapping_add(first * self.page).cast();
            // SAFETY: it writes one flag for each page, and touches no page.
            if unsafe { libc::mincore(start, flags.len() * self.page, flags.as_mut_ptr()) } != 0 {
                return Err(io::Error::last_os_error());
            }
            resident += flags.iter().filter(|&flag| flag & 1 == 1).count();
        }
        Ok(resident)
    }
}
