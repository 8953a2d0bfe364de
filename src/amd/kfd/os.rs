//! Every way in which the driver reaches the operating system.
//!
//! One implementation calls Linux, and the other hands the same bytes to the virtual machine. The
//! rest of the driver does not know which it has.

use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags};
use nix::sys::stat::Mode;

use crate::host::files::{Files, Linux, errno_of};

const SHARED_FIXED: MapFlags = MapFlags::MAP_SHARED.union(MapFlags::MAP_FIXED);

pub trait Os: Files {
    /// Opens a device file for reading and writing, closed on exec (K10).
    fn open(&self, path: &Path) -> Result<OwnedFd, Errno>;

    /// Runs a device file's flush handler, as closing a duplicate of its descriptor does.
    fn flush(&self, fd: BorrowedFd<'_>) -> Result<(), Errno>;

    /// # Safety
    ///
    /// `argument` points to the structure of `request`, and the addresses in it are valid for it.
    unsafe fn ioctl(
        &self,
        fd: BorrowedFd<'_>,
        request: u32,
        argument: *mut u8,
    ) -> Result<(), Errno>;

    /// Maps part of a device file, shared, in place of `range`.
    ///
    /// # Safety
    ///
    /// The caller owns the address range.
    unsafe fn mmap(
        &self,
        range: NonNull<[u8]>,
        protection: ProtFlags,
        fd: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<(), Errno>;

    /// Maps address space with no memory behind it. Plain `munmap` gives it back.
    fn reserve(&self, len: NonZeroUsize) -> Result<NonNull<u8>, Errno>;

    /// Sets whether a forked child gets these pages.
    fn set_inherited(&self, pages: NonNull<[u8]>, inherited: bool) -> Result<(), Errno>;

    /// The group that owns a file.
    fn group_of(&self, path: &Path) -> Result<u32, Errno>;
}

impl Os for Linux {
    fn open(&self, path: &Path) -> Result<OwnedFd, Errno> {
        nix::fcntl::open(path, OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())
    }

    fn flush(&self, fd: BorrowedFd<'_>) -> Result<(), Errno> {
        fd.try_clone_to_owned().map(drop).map_err(errno_of)
    }

    unsafe fn ioctl(
        &self,
        fd: BorrowedFd<'_>,
        request: u32,
        argument: *mut u8,
    ) -> Result<(), Errno> {
        // SAFETY: the caller vouches for the argument.
        Errno::result(unsafe { libc::ioctl(fd.as_raw_fd(), request as libc::Ioctl, argument) })?;
        Ok(())
    }

    unsafe fn mmap(
        &self,
        range: NonNull<[u8]>,
        protection: ProtFlags,
        fd: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<(), Errno> {
        let len = NonZeroUsize::new(range.len()).ok_or(Errno::EINVAL)?;
        // A doorbell's offset has its top bit set, so it is negative as an `off_t`. Linux reads only
        // the bits (Q13).
        let offset = offset as libc::off_t;
        // SAFETY: the caller owns the range that is replaced.
        unsafe {
            nix::sys::mman::mmap(Some(range.addr()), len, protection, SHARED_FIXED, fd, offset)
        }?;
        Ok(())
    }

    fn reserve(&self, len: NonZeroUsize) -> Result<NonNull<u8>, Errno> {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        Ok(unsafe { nix::sys::mman::mmap_anonymous(None, len, ProtFlags::PROT_NONE, flags) }?
            .cast())
    }

    fn set_inherited(&self, pages: NonNull<[u8]>, inherited: bool) -> Result<(), Errno> {
        let advice = if inherited { MmapAdvise::MADV_DOFORK } else { MmapAdvise::MADV_DONTFORK };
        // SAFETY: this advice changes no memory of this process.
        unsafe { nix::sys::mman::madvise(pages.cast(), pages.len(), advice) }
    }

    fn group_of(&self, path: &Path) -> Result<u32, Errno> {
        Ok(nix::sys::stat::stat(path)?.st_gid)
    }
}

#[cfg(feature = "sim")]
impl Os for crate::sim::Process {
    fn open(&self, path: &Path) -> Result<OwnedFd, Errno> {
        Self::open(self, path).map_err(errno_of)
    }

    fn flush(&self, fd: BorrowedFd<'_>) -> Result<(), Errno> {
        Self::flush(self, fd).map_err(errno_of)
    }

    unsafe fn ioctl(
        &self,
        fd: BorrowedFd<'_>,
        request: u32,
        argument: *mut u8,
    ) -> Result<(), Errno> {
        // SAFETY: the contract is the same.
        unsafe { Self::ioctl(self, fd, request, argument) }.map_err(errno_of)
    }

    unsafe fn mmap(
        &self,
        range: NonNull<[u8]>,
        protection: ProtFlags,
        fd: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<(), Errno> {
        let (start, flags) = (range.as_ptr().cast(), SHARED_FIXED.bits());
        // SAFETY: the contract is the same.
        unsafe { Self::mmap(self, start, range.len(), protection.bits(), flags, fd, offset) }
            .map_err(errno_of)?;
        Ok(())
    }

    fn reserve(&self, len: NonZeroUsize) -> Result<NonNull<u8>, Errno> {
        self.admit("mmap")?;
        Linux.reserve(len)
    }

    fn set_inherited(&self, pages: NonNull<[u8]>, inherited: bool) -> Result<(), Errno> {
        self.admit(if inherited { "MADV_DOFORK" } else { "MADV_DONTFORK" })?;
        Linux.set_inherited(pages, inherited)
    }

    fn group_of(&self, path: &Path) -> Result<u32, Errno> {
        Ok(self.stat(path).map_err(errno_of)?.gid)
    }
}

#[cfg(feature = "sim")]
impl Files for crate::sim::Process {
    fn read_file(&self, path: &Path) -> Result<Vec<u8>, Errno> {
        Self::read_file(self, path).map_err(errno_of)
    }

    fn list_dir(&self, path: &Path) -> Result<Vec<String>, Errno> {
        Self::list_dir(self, path).map_err(errno_of)
    }

    fn read_link(&self, path: &Path) -> Result<std::path::PathBuf, Errno> {
        Self::read_link(self, path).map_err(errno_of)
    }
}
