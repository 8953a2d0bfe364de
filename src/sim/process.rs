//! The system calls of a client that lives in the simulator's own address space.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fmt, io, mem};

use nix::errno::Errno;

use super::kernel::{Kernel, KfdProcess, MapRequest, Stat, ioctl_name};
use super::memory::{FileId, LocalClient};
use super::sync::{contain, lock};

/// Decides, from a call's name, whether it fails.
pub(super) type Saboteur = Box<dyn FnMut(&'static str) -> Option<i32> + Send>;

/// The system calls through which a driver reaches a [`Machine`](super::Machine). Each error has
/// the errno that Linux would give.
#[derive(Clone)]
pub struct Process(Arc<Owner>);

struct Owner {
    pid: u32,
    kfd: Arc<KfdProcess>,
    saboteur: Mutex<Option<Saboteur>>,
}

impl Owner {
    fn forked(&self) -> bool {
        std::process::id() != self.pid
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A forked child has no engine threads to join, and the memory is its parent's.
        if self.forked() {
            mem::forget(self.kfd.clone());
        }
    }
}

impl Process {
    pub(super) fn new(kernel: Arc<Kernel>) -> io::Result<Process> {
        let kfd = Arc::new(KfdProcess::new(kernel, Arc::new(LocalClient))?);
        Ok(Process(Arc::new(Owner { pid: std::process::id(), kfd, saboteur: Mutex::default() })))
    }

    pub(super) fn kfd(&self) -> &KfdProcess {
        &self.0.kfd
    }

    pub(super) fn kernel(&self) -> &Kernel {
        self.kfd().kernel()
    }

    /// Counts one call that reads the file tree.
    fn file_call(&self) -> &Kernel {
        self.kernel().monitor.calls.add(1);
        self.kernel()
    }

    /// Counts one call on a device, which a forked child may not make (K10).
    fn device_call(&self, name: &'static str) -> Result<&KfdProcess, Errno> {
        self.kernel().monitor.calls.add(1);
        self.admit(name).map(|()| self.kfd())
    }

    /// Lets a test fail a call, even one that the host then serves.
    pub(crate) fn admit(&self, name: &'static str) -> Result<(), Errno> {
        if self.0.forked() {
            return Err(Errno::EBADF);
        }
        let failure = lock(&self.0.saboteur)
            .as_mut()
            .and_then(|decide| contain(|| decide(name)).unwrap_or(Some(libc::EIO)));
        failure.map(Errno::from_raw).map_or(Ok(()), Err)
    }

    pub(super) fn sabotage(&self, saboteur: Saboteur) {
        *lock(&self.0.saboteur) = Some(saboteur);
    }

    /// Opens a file, close-on-exec. The descriptor is a real one and is closed as usual.
    pub fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(self.device_call("open")?.open(path)?)
    }

    /// Stands for duplicating the descriptor and closing the duplicate, which the machine could
    /// not see. On a render node that makes Linux send the file's pending page-table updates to
    /// the GPU, as it should before `ACQUIRE_VM`.
    pub fn flush(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.device_call("flush")?.flush(FileId::of(fd)?);
        Ok(())
    }

    /// Performs a KFD or DRM ioctl.
    ///
    /// # Safety
    /// As for the system call: the machine reads and writes `arg` and the memory that it names,
    /// and memory registered as a userptr stays open to the GPU until it is unmapped from it.
    pub unsafe fn ioctl(&self, fd: BorrowedFd<'_>, request: u32, arg: *mut u8) -> io::Result<()> {
        let argument = arg.expose_provenance() as u64;
        Ok(self.device_call(ioctl_name(request))?.ioctl(
            FileId::of(fd)?,
            request,
            argument,
            &|| false,
        )?)
    }

    /// Maps a buffer, the doorbells or the register page. Undo it with plain `munmap`.
    ///
    /// # Safety
    /// As for the system call: with `MAP_FIXED`, whatever was at `address` is replaced.
    pub unsafe fn mmap(
        &self,
        address: *mut u8,
        len: usize,
        prot: i32,
        flags: i32,
        fd: BorrowedFd<'_>,
        offset: u64,
    ) -> io::Result<*mut u8> {
        let request = MapRequest { len: len as u64, prot, flags, offset };
        let target = self.device_call("mmap")?.locate(FileId::of(fd)?, &request)?;
        let offset = target.file_offset as libc::off_t;
        // SAFETY: the caller answers for the address, and the range lies within the file.
        let mapped =
            unsafe { libc::mmap(address.cast(), len, prot, flags, fd.as_raw_fd(), offset) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        if !target.inherited {
            // SAFETY: the range was mapped just now, and the advice changes none of its contents.
            unsafe { libc::madvise(mapped, len, libc::MADV_DONTFORK) };
        }
        Ok(mapped.cast())
    }

    /// Reads a whole file.
    pub fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.file_call().files.read(path).map(Vec::from)?)
    }

    /// Gives the target of a symbolic link, as an absolute path.
    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let files = &self.file_call().files;
        let not_a_link = || files.node(path).err().unwrap_or(Errno::EINVAL);
        Ok(files.link(path).ok_or_else(not_a_link)?.into())
    }

    /// Lists a directory. As on Linux, the names are not sorted.
    pub fn list_dir(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.file_call().files.list(path)?)
    }

    /// Gives a file's type, permissions and owner, following links.
    pub fn stat(&self, path: &Path) -> io::Result<Stat> {
        Ok(self.file_call().files.stat(path)?)
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("pid", &self.0.pid).finish_non_exhaustive()
    }
}
