//! The open `/dev/kfd` and render nodes, and typed calls on them.

pub mod os;
pub mod uapi;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use nix::errno::Errno;
use nix::sys::mman::ProtFlags;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Obstacle, Result};
use crate::host::fork::ForkGuard;
use crate::host::unwind::log;
use os::Os;
use uapi::Request;

/// The minor version of KFD's interface from which each feature is there (K13).
pub mod since {
    pub const OLDEST_SUPPORTED: u32 = 11;
    /// Older kernels only log a page fault of a gfx11 GPU, and do not tell the process (E9).
    pub const FAULT_EVENTS: u32 = 13;
    pub const RUNTIME_ENABLE: u32 = 13;
    pub const EVENT_AGE: u32 = 14;
    /// `AMDGPU_INFO_GPUVM_FAULT` came a little later, so the first kernels with this version
    /// refuse the query (E13).
    pub const FAULT_QUERY: u32 = 14;
    /// Older kernels may not say which GPU was reset (E10).
    pub const RESET_DATA: u32 = 17;
    pub const SDMA_BY_ENGINE: u32 = 17;
}

const UNMAP_RETRIES: u32 = 3;
/// An ioctl that asks to be made again is given up after this long.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The pause after EAGAIN, which means that the kernel is waiting for something.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub struct Kfd {
    pub os: Arc<dyn Os>,
    file: OwnedFd,
    pub minor_version: u32,
    pub fork_guard: ForkGuard,
}

/// One GPU's address space in this process.
pub struct Vm {
    pub kfd: Arc<Kfd>,
    pub gpu_id: u32,
    render: OwnedFd,
}

/// The ioctls that are safe to call: the kernel follows no pointer in them, and they free no memory.
pub trait Harmless: Request {}
impl Harmless for uapi::GetVersion {}
impl Harmless for uapi::AcquireVm {}
impl Harmless for uapi::RuntimeEnable {}
impl Harmless for uapi::AvailableMemory {}
impl Harmless for uapi::CreateEvent {}
impl Harmless for uapi::DestroyEvent {}
impl Harmless for uapi::SetEvent {}
impl Harmless for uapi::DestroyQueue {}

impl Kfd {
    pub fn new(os: Arc<dyn Os>, file: OwnedFd) -> Result<Self> {
        let mut kfd = Self { os, file, minor_version: 0, fork_guard: ForkGuard::new() };
        let uapi::GetVersion { major_version, minor_version } = kfd.call(Default::default())?;
        if major_version != 1 || minor_version < since::OLDEST_SUPPORTED {
            return Err(Error::Unavailable {
                obstacle: Obstacle::Unsupported,
                cause: format!("the kernel speaks KFD {major_version}.{minor_version}"),
                remedy: "hcq needs KFD 1.11 or a later 1.x: run Linux 6.1 or newer".into(),
            });
        }
        kfd.minor_version = minor_version;
        Ok(kfd)
    }

    pub fn call<R: Harmless>(&self, request: R) -> Result<R> {
        // SAFETY: a harmless request touches only its own structure.
        unsafe { self.call_unchecked(request) }
    }

    /// # Safety
    ///
    /// The addresses in `request` are valid for what the ioctl does with them.
    pub unsafe fn call_unchecked<R: Request>(&self, request: R) -> Result<R> {
        // SAFETY: as the caller promises.
        unsafe { self.ioctl(self.file.as_fd(), request) }
    }

    /// Maps a GPU's doorbell pages (Q13).
    ///
    /// # Safety
    ///
    /// The caller owns the address range.
    pub unsafe fn map_doorbells(&self, range: NonNull<[u8]>, offset: u64) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.mmap(range, self.file.as_fd(), offset) }
    }

    /// The ranges of flat addresses through which a GPU's kernels reach LDS and scratch.
    pub fn apertures(&self, gpu_id: u32) -> Result<uapi::Apertures> {
        // SAFETY: with no room offered, the kernel only counts the GPUs.
        let count = unsafe { self.call_unchecked(uapi::GetApertures::default()) }?.num_of_nodes;
        let mut all = vec![uapi::Apertures::default(); count as usize];
        let request = uapi::GetApertures {
            kfd_process_device_apertures_ptr: address_of(&mut all),
            num_of_nodes: count,
            pad: 0,
        };
        // SAFETY: the array has `count` entries.
        unsafe { self.call_unchecked(request) }?;
        let missing = || failure(uapi::GetApertures::NAME, format!("{gpu_id:#x}"), Errno::ENODEV);
        all.into_iter().find(|apertures| apertures.gpu_id == gpu_id).ok_or_else(missing)
    }

    unsafe fn ioctl<R: Request>(&self, fd: BorrowedFd<'_>, request: R) -> Result<R> {
        self.fork_guard.check()?;
        let mut reply = request;
        let (mut shortages, mut first_retry) = (0, None);
        // A FREE that a signal interrupts is left half done, and repeating it can crash Linux. So
        // it is never retried, and no signal may interrupt it (K32).
        let repeatable = R::CODE != uapi::FreeMemory::CODE;
        let _undisturbed = (!repeatable).then(BlockedSignals::new);
        loop {
            // SAFETY: `reply` is the request's structure, and the caller vouches for its contents.
            match unsafe { self.os.ioctl(fd, R::CODE, (&raw mut reply).cast()) } {
                // The retry passes the structure as the kernel left it, since that records how far
                // the call came (K12, K30).
                Err(errno @ (Errno::EINTR | Errno::EAGAIN))
                    if repeatable
                        && first_retry.get_or_insert_with(Instant::now).elapsed()
                            < LONGEST_RETRY =>
                {
                    if errno == Errno::EAGAIN {
                        std::thread::sleep(RETRY_PAUSE);
                    }
                }
                // UNMAP needs a little memory itself. Giving up would leak the buffer just when
                // memory is short (K32).
                Err(Errno::ENOMEM)
                    if R::CODE == uapi::UnmapMemory::CODE && shortages < UNMAP_RETRIES =>
                {
                    shortages += 1;
                }
                Ok(()) => {
                    log!(debug, target: "hcq::ioctl", "{} {reply:x?}", R::NAME);
                    return Ok(reply);
                }
                Err(errno) => return Err(failure(R::NAME, format!("{request:x?}"), errno)),
            }
        }
    }

    unsafe fn mmap(&self, range: NonNull<[u8]>, fd: BorrowedFd<'_>, offset: u64) -> Result<()> {
        let arguments =
            || format!("{:#x}, {:#x} bytes, offset {offset:#x}", range.addr(), range.len());
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the caller owns the range.
        unsafe { self.os.mmap(range, protection, fd, offset) }
            .map_err(|errno| failure("mmap", arguments(), errno))?;
        log!(debug, target: "hcq::ioctl", "mmap {}", arguments());
        Ok(())
    }
}

impl Vm {
    /// Hands KFD the address space of `render`, which must be a render node that was opened for
    /// this, and whose page table has been cleared (K7, K8, K42).
    pub fn acquire(kfd: &Arc<Kfd>, gpu_id: u32, render: OwnedFd) -> Result<Self> {
        match kfd.call(uapi::AcquireVm { drm_fd: render.as_raw_fd() as u32, gpu_id }) {
            Ok(_) => Ok(Self { kfd: kfd.clone(), gpu_id, render }),
            Err(error) if errno_of(&error) == Some(Errno::EBUSY) => Err(Error::Unavailable {
                obstacle: Obstacle::Busy,
                cause: format!("another runtime in this process has the GPU ({error})"),
                remedy: "hcq cannot share a process with ROCm, HIP or tinygrad".into(),
            }),
            Err(error) => Err(error),
        }
    }

    /// Maps an allocation into the host's address space, through the render node (K28).
    ///
    /// # Safety
    ///
    /// The caller owns the address range.
    pub unsafe fn map_for_host(&self, range: NonNull<[u8]>, offset: u64) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.kfd.mmap(range, self.render.as_fd(), offset) }
    }

    /// Asks amdgpu one of the `AMDGPU_INFO` queries that take no parameters.
    pub fn query<T: Pod>(&self, query: u32) -> Result<T> {
        let mut answer = [T::zeroed()];
        let request = uapi::DrmInfo {
            return_pointer: address_of(&mut answer),
            return_size: size_of::<T>() as u32,
            query,
            ..Default::default()
        };
        // SAFETY: the kernel writes at most `return_size` bytes, and any bytes are a valid `T`.
        unsafe { self.kfd.ioctl(self.render.as_fd(), request) }?;
        Ok(answer[0])
    }
}

/// Holds back this thread's signals until it is dropped.
struct BlockedSignals(Option<SigSet>);

impl BlockedSignals {
    fn new() -> Self {
        Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        let _ = self.0.map(|earlier| earlier.thread_set_mask());
    }
}

/// An array's address, as an ioctl takes it.
pub fn address_of<T: Pod>(array: &mut [T]) -> u64 {
    array.as_mut_ptr().expose_provenance() as u64
}

pub fn failure(call: &'static str, arguments: String, errno: Errno) -> Error {
    let error = Error::System { call, arguments, errno: errno as i32 };
    log!(debug, target: "hcq::ioctl", "{error}");
    error
}

pub fn errno_of(error: &Error) -> Option<Errno> {
    match error {
        Error::System { errno, .. } => Some(Errno::from_raw(*errno)),
        _ => None,
    }
}
