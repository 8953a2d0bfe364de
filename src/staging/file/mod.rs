//! Reads of a file, each by the route that suits what the page cache holds of it.

mod version;

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, IoSliceMut};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memmap2::{Advice, MmapMut};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, PosixFadviseAdvice, fcntl, posix_fadvise};

use super::progress::Route;
use super::shape::SHARE_BYTES;
use crate::error::{Error, Result, refuse};
use crate::host::page_cache::Residency;
use crate::host::unwind::log;
#[cfg(feature = "checkpoint")]
pub(crate) use version::Change;
pub(crate) use version::Version;

/// What direct I/O is aligned to. A disk with larger blocks refuses it, and is read the other way.
const BLOCK: u64 = 4096;
/// Reading through a gap of this size costs less than another read.
const LARGEST_GAP: u64 = 32 << 10;
/// The most bytes of a file that one read covers: a share, with some gaps.
const LARGEST_SPAN: u64 = SHARE_BYTES as u64 * 3 / 2;
/// Holds a span's blocks, and is a whole huge page.
const LANDING_BYTES: usize = ((LARGEST_SPAN + 2 * BLOCK) as usize).next_multiple_of(2 << 20);
/// Each part takes a vector and so may the gap before it, out of Linux's 1,024.
const MOST_PARTS: usize = 512;

/// A place for the bytes from an offset of a file.
pub(super) struct Part<'a> {
    pub offset: u64,
    pub bytes: &'a mut [u8],
}

impl Part<'_> {
    /// Whether one read can serve `parts` and then this one.
    pub fn joins(&self, parts: &[Self]) -> bool {
        let span = span(parts);
        (span.end..=span.end + LARGEST_GAP).contains(&self.offset)
            && self.end() - span.start <= LARGEST_SPAN
            && parts.len() < MOST_PARTS
    }

    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

fn span(parts: &[Part<'_>]) -> Range<u64> {
    parts.first().map_or(0, |part| part.offset)..parts.last().map_or(0, Part::end)
}

/// A thread's memory for direct reads and for the gaps in other ones. Only what is used costs.
///
/// Direct I/O cannot go straight to a slot. It needs alignment, and pages that Linux can pin, which
/// AMD's GTT mappings are not (`VM_PFNMAP`, linux `ttm_bo_mmap_obj`).
#[derive(Default)]
pub(super) struct BounceBuffer(Option<MmapMut>);

impl BounceBuffer {
    fn bytes(&mut self, len: usize) -> io::Result<&mut [u8]> {
        let mapping = match self.0.take() {
            Some(mapping) => mapping,
            None => {
                let mapping = MmapMut::map_anon(LANDING_BYTES)?;
                // A huge page makes fewer and longer requests to the disk, but small ones serve.
                let _ = mapping.advise(Advice::HugePage);
                mapping
            }
        };
        Ok(&mut self.0.insert(mapping)[..len])
    }
}

/// A file, for the length of one load.
pub(crate) struct Source<'a> {
    file: &'a File,
    path: Option<&'a Path>,
    version: Version,
    /// Stands in for a `file` that was opened for direct I/O.
    buffered: Option<File>,
    residency: OnceLock<Option<Residency>>,
    /// For looking at the cache where `residency` cannot.
    probe: OnceLock<Option<File>>,
    direct: OnceLock<Option<File>>,
    refuses_direct: AtomicBool,
}

impl<'a> Source<'a> {
    /// `path` is only for messages.
    pub fn new(file: &'a File, path: Option<&'a Path>) -> Result<Self> {
        let version = Version::of(file).map_err(|cause| Error::read(path_of(file, path), cause))?;
        let mut source = Self {
            file,
            path,
            version,
            buffered: None,
            residency: OnceLock::new(),
            probe: OnceLock::new(),
            direct: OnceLock::new(),
            refuses_direct: AtomicBool::new(false),
        };
        source.examine().map_err(|cause| source.error(cause))?;
        Ok(source)
    }

    /// The length of `range`, which must lie within the file.
    pub fn measure(&self, range: &Range<u64>) -> Result<usize> {
        let len = self.version.metadata.len();
        if range.start > range.end || range.end > len {
            let path = self.path();
            refuse!("bytes {range:?} are not within {path:?}, which has {len} bytes");
        }
        Ok((range.end - range.start) as usize)
    }

    /// Fails if the file has been written to since [`new`](Self::new).
    pub fn expect_unchanged(&self) -> Result<()> {
        let change = self.version.change_in(self.file).map_err(|cause| self.error(cause))?;
        change.map_or(Ok(()), |change| Err(self.error(io::Error::other(change))))
    }

    /// Fills `parts`, of which each [joins](Part::joins) those before it.
    pub(super) fn read(&self, parts: &mut [Part<'_>], bounce: &mut BounceBuffer) -> Result<Route> {
        let route = match self.is_cached(span(parts)) {
            Some(true) => Route::Cached,
            Some(false) if self.read_direct(parts, bounce) => return Ok(Route::Direct),
            _ => Route::Buffered,
        };
        let file = self.buffered.as_ref().unwrap_or(self.file);
        let read = |vectors: &mut [IoSliceMut<'_>], offset| {
            Ok(nix::sys::uio::preadv(file, vectors, offset as i64)?)
        };
        match scatter(parts, bounce, read) {
            // FUSE may pin the pages even of an ordinary read.
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => {
                read_blocks(parts, bounce, |bytes, offset| file.read_at(bytes, offset))
            }
            other => other,
        }
        .map_err(|cause| self.error(cause))?;
        Ok(route)
    }

    fn examine(&mut self) -> io::Result<()> {
        let flags = OFlag::from_bits_retain(fcntl(self.file, FcntlArg::F_GETFL)?);
        if !self.version.metadata.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        }
        if flags.intersects(OFlag::O_WRONLY | OFlag::O_PATH) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not open for reading"));
        }
        self.buffered = flags.contains(OFlag::O_DIRECT).then(|| self.reopen(0)).transpose()?;
        Ok(())
    }

    /// Whether most of `span` is in the page cache; `None` if there is no telling.
    fn is_cached(&self, span: Range<u64>) -> Option<bool> {
        let len = span.end - span.start;
        match self.residency.get_or_init(|| Residency::of(self.file).ok()) {
            Some(residency) => Some(residency.bytes_within(span).ok()? > len / 2),
            // The look fetches its page, so another load must look elsewhere.
            None => self.is_byte_cached(span.start + RandomState::new().hash_one(()) % len),
        }
    }

    fn is_byte_cached(&self, offset: u64) -> Option<bool> {
        let without_read_ahead = || {
            let file = self.reopen(0).ok()?;
            posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM).ok()?;
            Some(file)
        };
        is_cached_at(self.probe.get_or_init(without_read_ahead).as_ref()?, offset)
    }

    /// After any failure the other route is taken, and reports it if it is more than a refusal.
    fn read_direct(&self, parts: &mut [Part<'_>], bounce: &mut BounceBuffer) -> bool {
        let file = self.direct.get_or_init(|| self.reopen(libc::O_DIRECT).ok());
        let Some(file) = file.as_ref().filter(|_| !self.refuses_direct.load(Relaxed)) else {
            return false;
        };
        read_blocks(parts, bounce, |bytes, offset| file.read_at(bytes, offset))
            .inspect_err(|error| {
                log!(debug, "no direct I/O for {:?}: {error}", self.path());
                self.refuses_direct.store(true, Relaxed);
            })
            .is_ok()
    }

    /// A duplicate would share its flags with the caller's descriptor, and the path may have come
    /// to name another file.
    fn reopen(&self, flags: i32) -> io::Result<File> {
        OpenOptions::new().read(true).custom_flags(flags).open(link_to(self.file))
    }

    fn path(&self) -> PathBuf {
        path_of(self.file, self.path)
    }

    fn error(&self, cause: io::Error) -> Error {
        Error::read(self.path(), cause)
    }
}

/// Tries a read of one byte that may not wait, which starts to fetch the byte if it is not cached.
/// `None` if the file system does not take such reads.
pub(crate) fn is_cached_at(file: &File, offset: u64) -> Option<bool> {
    let mut byte = 0u8;
    let vector = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: the one vector names the one byte.
    let read =
        unsafe { libc::preadv2(file.as_raw_fd(), &vector, 1, offset as i64, libc::RWF_NOWAIT) };
    match Errno::result(read) {
        Ok(_) => Some(true),
        Err(Errno::EAGAIN) => Some(false),
        Err(_) => None,
    }
}

fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn path_of(file: &File, given: Option<&Path>) -> PathBuf {
    given.map_or_else(|| link_to(file).read_link().unwrap_or(link_to(file)), Path::to_owned)
}

/// Reads straight into the parts.
fn scatter(
    parts: &mut [Part<'_>],
    bounce: &mut BounceBuffer,
    mut read: impl FnMut(&mut [IoSliceMut<'_>], u64) -> io::Result<usize>,
) -> io::Result<()> {
    let span = span(parts);
    let wanted: usize = parts.iter().map(|part| part.bytes.len()).sum();
    let mut gaps = match (span.end - span.start) as usize - wanted {
        0 => &mut [],
        len => bounce.bytes(len)?,
    };
    let (mut vectors, mut offset) = (Vec::with_capacity(2 * parts.len()), span.start);
    for part in parts {
        if part.offset > offset {
            let gap;
            (gap, gaps) = gaps.split_at_mut((part.offset - offset) as usize);
            vectors.push(IoSliceMut::new(gap));
        }
        offset = part.end();
        vectors.push(IoSliceMut::new(part.bytes));
    }
    let mut rest = &mut vectors[..];
    read_fully(span, |offset| {
        let len = read(rest, offset)?;
        IoSliceMut::advance_slices(&mut rest, len);
        Ok(len)
    })
}

/// Reads the whole blocks that hold the parts, and copies these out.
fn read_blocks(
    parts: &mut [Part<'_>],
    bounce: &mut BounceBuffer,
    mut read: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<()> {
    let span = span(parts);
    let start = span.start / BLOCK * BLOCK;
    let blocks = bounce.bytes((span.end.next_multiple_of(BLOCK) - start) as usize)?;
    read_fully(start..span.end, |offset| read(&mut blocks[(offset - start) as usize..], offset))?;
    for Part { offset, bytes } in parts {
        bytes.copy_from_slice(&blocks[(*offset - start) as usize..][..bytes.len()]);
    }
    Ok(())
}

/// Calls `read` with the next offset until it has reached the end of `range`.
fn read_fully(range: Range<u64>, mut read: impl FnMut(u64) -> io::Result<usize>) -> io::Result<()> {
    let mut offset = range.start;
    while offset < range.end {
        match read(offset) {
            Ok(0) => return Err(truncated(offset)),
            Ok(len) => offset += len as u64,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn truncated(missing: u64) -> io::Error {
    let reason = format!("it changed after it was opened, and is truncated before byte {missing}");
    io::Error::new(ErrorKind::UnexpectedEof, reason)
}

#[cfg(test)]
mod tests;
