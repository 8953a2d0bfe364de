//! An open GPU, from which everything else is made.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use crate::api::buffer::{Buffer, Origin};
use crate::api::cache::{self, Cache};
use crate::api::in_flight::Registry;
use crate::api::list::{Builtins, ComputeList, CopyList};
use crate::api::platform::Platform;
use crate::api::program::Program;
use crate::api::queue::{ComputeQueue, CopyQueue, Queue, QueueOptions};
use crate::api::signal::Signal;
use crate::api::timeline::Timeline;
use crate::api::timestamp::Timestamp;
use crate::backend::submitter::Submitter;
use crate::backend::{self, Kind, Listing};
use crate::error::{Error, Result, refuse};
use crate::host::fork::ForkGuard;
use crate::info::{DeviceInfo, Memory, Printed};
use crate::staging::Stager;

/// An allocation that fails gives the queues this long to finish, and tries again. A caller who has
/// waited for a list's last signal can be a moment ahead of the fence that releases its buffers.
const RECLAIM_GRACE: Duration = Duration::from_millis(200);

/// What any call of CUDA's driver can give, as when it makes a stream or a kernel's stack.
const CUDA_OUT_OF_MEMORY: u32 = 2;

/// An open GPU, from which buffers, programs, signals, lists and queues are made. Clones refer to
/// the same one.
///
/// ```
/// use hcq::{Device, Memory};
///
/// let gpu = Device::open("sim:0")?; // or "amd:0", "cuda:0", or `Device::open_default()`
/// assert!(gpu.info().has_compute && gpu.info().is_virtual);
///
/// let free = gpu.available_memory()?;
/// let buffer = gpu.alloc(8 << 20, Memory::Device)?;
/// assert_eq!(gpu.available_memory()?, free - buffer.len() as u64);
/// # Ok::<(), hcq::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub stager: Stager,
    pub submitter: Arc<Submitter>,
    pub backend: Arc<dyn backend::Device>,
    /// For device memory, and for host memory.
    caches: [Cache; 2],
    largest_pooled: Option<usize>,
    pub builtins: Builtins,
    pub index: usize,
    pub platform: Platform,
    /// Checked before any lock is taken. In a forked child, its holder may be a thread that is gone.
    pub fork_guard: ForkGuard,
}

/// Where a device's copy engine moves data, for [`Device::copy_engines_for`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Route<'a> {
    /// From host memory to the device's own.
    FromHost,
    /// From the device's memory to the host's.
    ToHost,
    /// Between the device's memory and that of this peer.
    ToPeer(&'a Device),
}

impl Device {
    pub(crate) fn new(platform: Platform, index: usize, backend: Box<dyn backend::Device>) -> Self {
        let backend: Arc<dyn backend::Device> = backend.into();
        let submitter = Arc::new(Submitter::new(backend.clone()));
        Self(Arc::new(Shared {
            stager: Stager::new(&submitter),
            submitter,
            caches: [
                Cache::new((backend.info().memory_bytes / 8).min(1 << 30) as usize),
                Cache::new(256 << 20),
            ],
            largest_pooled: backend.largest_pooled(),
            builtins: Builtins::default(),
            backend,
            index,
            platform,
            fork_guard: ForkGuard::new(),
        }))
    }

    /// Opens the device called `amd:N`, `cuda:N` or `sim:N`.
    pub fn open(name: &str) -> Result<Self> {
        let (platform, index) = Platform::locate(name)?;
        platform.open(index)
    }

    /// Opens the first AMD GPU that runs kernels, or else the first NVIDIA GPU, or else an AMD GPU
    /// that only copies, or else the virtual one. Among AMD GPUs, a card comes before an APU.
    ///
    /// An AMD GPU that cannot be used is an error, never a reason to fall back to the virtual one.
    pub fn open_default() -> Result<Self> {
        let amd = Platform::amd();
        let open = |index| amd.open(index).map_err(|cause| Error::NoUsableGpu(Box::new(cause)));
        let mut preferred = amd.preferred();
        if let Ok(Some(index)) = preferred
            && amd.devices()?.get(index).is_some_and(|gpu| gpu.has_compute)
        {
            match open(index) {
                Ok(device) => return Ok(device),
                Err(error) => preferred = Err(error),
            }
        }
        #[cfg(feature = "cuda")]
        if let Some(index) = Platform::cuda().preferred()? {
            return Platform::cuda().open(index);
        }
        match preferred? {
            Some(index) => open(index),
            None if cfg!(feature = "sim") => Self::open("sim:0"),
            None => amd.open(0),
        }
    }

    /// Opens the next usable device of the same platform, if there is one.
    ///
    /// A device that runs kernels gets only another that does. The small GPU of a desktop processor,
    /// which may be driving the display, is never taken unasked.
    pub fn next_peer(&self) -> Result<Option<Self>> {
        let listed = self.0.platform.devices()?;
        let later = (1..listed.len()).map(|step| (self.0.index + step) % listed.len());
        let suits =
            |gpu: &Listing| gpu.has_compute || !self.info().has_compute && !gpu.is_integrated;
        Ok(later
            .filter(|&index| listed[index].problem.is_none() && suits(&listed[index]))
            .find_map(|index| self.0.platform.open(index).ok()))
    }

    /// Its number within its platform, for [`Platform::open`].
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        self.0.backend.info()
    }

    /// The platform that it belongs to.
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// Returns the [`Error::Fault`] that has stopped this device, if one has.
    ///
    /// A signal can arrive before the fault of the work that it follows, so call this before you
    /// trust final results. On Linux 6.1 an AMD GPU's page faults show only in `dmesg`.
    ///
    /// It also checks the platform's [guarded](Platform::set_guarded) buffers.
    pub fn check(&self) -> Result<()> {
        self.expect_running()?;
        self.platform().guard().check_all()
    }

    /// Gives what kernels have printed since the last call. A failed assertion is not among it, but is
    /// a [`Fault::Assertion`](crate::Fault::Assertion).
    ///
    /// HIP and Triton kernels hand over their text as they run. An OpenCL kernel's text comes once all
    /// compute queues of the device are idle. On CUDA this gives nothing, since NVIDIA's driver prints
    /// the text itself.
    pub fn take_printed(&self) -> Result<Printed> {
        self.0.fork_guard.check()?;
        Ok(self.0.backend.take_printed())
    }

    pub(crate) fn expect_running(&self) -> Result<()> {
        self.0.backend.check().map_err(|error| self.platform().explain(error))
    }

    /// The bytes of device memory that can still be allocated, those in the cache included.
    pub fn available_memory(&self) -> Result<u64> {
        self.retire()?;
        Ok(self.0.backend.available_memory()? + self.cache(Memory::Device).bytes() as u64)
    }

    /// Allocates `len` bytes with unspecified contents, aligned to at least 256.
    ///
    /// The memory of a dropped buffer of up to 64 MiB is kept for the next of about its size, which
    /// then costs no call to the driver. The cache holds at most 1 GiB or an eighth of device memory,
    /// and 256 MiB of host memory. It is emptied before any allocation fails.
    pub fn alloc(&self, len: usize, memory: Memory) -> Result<Buffer> {
        self.0.fork_guard.check()?;
        if self.platform().is_guarded() {
            return self.platform().guard().alloc(self, len, memory);
        }
        let (backend, cache) = (&self.0.backend, self.cache(memory));
        let is_pooled = self.0.largest_pooled.is_some_and(|largest| len <= largest);
        if let Some(size) = cache::size_for(len).filter(|_| !is_pooled) {
            // Finished work may be all that still holds a buffer of that size.
            let cached =
                cache.take(size).or_else(|| self.retire().ok().and_then(|()| cache.take(size)));
            match cached.map_or_else(|| backend.alloc(size, memory), Ok) {
                Ok(allocation) => {
                    let start = cache::offset_in(size, len);
                    return Ok(Buffer::new(
                        self.clone(),
                        allocation,
                        start..start + len,
                        memory,
                        Origin::Cache(size),
                    ));
                }
                // When memory is short, none is spent on rounding up.
                Err(Error::OutOfMemory { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        if !is_pooled {
            self.retire()?;
        }
        let allocation =
            self.reclaiming(|| backend.alloc(len, memory)).map_err(|error| error.asked_for(len))?;
        Ok(Buffer::new(self.clone(), allocation, 0..len, memory, Origin::Driver))
    }

    /// Gives back to the system the memory that is kept only for later use: the cache of dropped
    /// buffers, and the spare command buffers of lists.
    ///
    /// hcq does this by itself when it is short of memory. Call it to make room for another library
    /// or process. CUDA frees it only once hcq's queues are idle.
    pub fn trim(&self) {
        if self.retire().is_ok() {
            self.0.caches.iter().for_each(Cache::empty);
            self.0.backend.trim();
        }
    }

    /// Allocates device memory, and copies `data` there.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer> {
        let buffer = self.alloc(size_of_val(data), Memory::Device)?;
        buffer.write(0, data)?;
        Ok(buffer)
    }

    /// Makes a signal that starts at `value`.
    pub fn signal(&self, value: u64) -> Result<Signal> {
        Signal::new(self, value)
    }

    /// Makes a timeline that starts at `value`.
    pub fn timeline(&self, value: u64) -> Result<Timeline> {
        Timeline::new(self, value)
    }

    /// Makes a place for a list to write the time.
    pub fn timestamp(&self) -> Result<Timestamp> {
        Timestamp::new(self)
    }

    /// Loads a code object: an ELF file, an offload bundle, or a host binary that holds one.
    /// A CUDA device loads PTX, a cubin or a fatbin instead.
    pub fn load(&self, object: &[u8]) -> Result<Program> {
        let Shared { stager, backend, .. } = &*self.0;
        let load = || backend.load(object, &|to, bytes| stager.write(&**backend, to, 0, bytes));
        let module = self.reclaiming(load)?;
        Ok(Program::new(self.clone(), module))
    }

    /// Starts an empty list of kernel launches.
    pub fn compute_list(&self) -> ComputeList {
        ComputeList::new(self, Kind::Compute)
    }

    /// Starts an empty list of copies.
    pub fn copy_list(&self) -> CopyList {
        CopyList::new(self, Kind::Copy)
    }

    /// Creates a compute queue.
    pub fn compute_queue(&self) -> Result<ComputeQueue> {
        self.compute_queue_with(QueueOptions::default())
    }

    /// Creates a compute queue with chosen options.
    pub fn compute_queue_with(&self, options: QueueOptions) -> Result<ComputeQueue> {
        if options.engine.is_some() {
            refuse!("only a copy queue can be given an engine");
        }
        Queue::new(self, Kind::Compute, options)
    }

    /// Creates a copy queue on any engine that suits copies to and from the host.
    pub fn copy_queue(&self) -> Result<CopyQueue> {
        self.copy_queue_with(QueueOptions::default())
    }

    /// Creates a copy queue with chosen options.
    pub fn copy_queue_with(&self, options: QueueOptions) -> Result<CopyQueue> {
        let DeviceInfo { name, copy_engines, .. } = self.info();
        if let Some(engine) = options.engine.filter(|engine| engine >= copy_engines) {
            refuse!("{name} has no copy engine {engine}: it has {copy_engines}, counted from 0");
        }
        Queue::new(self, Kind::Copy, options)
    }

    /// The copy engines that suit a route, quickest first, for [`QueueOptions::engine`].
    ///
    /// An Instinct GPU has some engines for the host and others for its peers. On other devices all
    /// are alike, and come in order.
    pub fn copy_engines_for(&self, route: Route<'_>) -> Vec<u32> {
        let mut engines = self.0.backend.quickest_engines(match route {
            Route::FromHost => backend::Route::FromHost,
            Route::ToHost => backend::Route::ToHost,
            Route::ToPeer(peer) => backend::Route::ToPeer(&*peer.0.backend),
        });
        if engines.is_empty() {
            engines.extend(0..self.info().copy_engines);
        }
        engines
    }

    /// Frees what only finished submissions still hold.
    pub(crate) fn retire(&self) -> Result<()> {
        self.0.fork_guard.check()?;
        self.queues().retire(Duration::ZERO);
        Ok(())
    }

    /// Makes something that takes memory or a queue. If there is none, it takes back what it can,
    /// and tries again.
    pub(crate) fn reclaiming<T>(&self, mut make: impl FnMut() -> Result<T>) -> Result<T> {
        self.0.fork_guard.check()?;
        make().or_else(|error| self.try_again(error, make))
    }

    /// Calls `make` again after freeing what may cure `error`: first without waiting, and then once
    /// the queues have had a moment to finish.
    #[cold]
    pub(crate) fn try_again<T>(
        &self,
        mut error: Error,
        mut make: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        for grace in [Duration::ZERO, RECLAIM_GRACE] {
            if !self.reclaim_for(&error, grace) {
                break;
            }
            match make() {
                Ok(made) => return Ok(made),
                Err(again) => error = again,
            }
        }
        Err(error)
    }

    /// Returns whether there was anything to try.
    fn reclaim_for(&self, error: &Error, grace: Duration) -> bool {
        match error {
            Error::OutOfMemory { .. } | Error::Cuda { code: CUDA_OUT_OF_MEMORY, .. } => {
                self.queues().retire(grace);
                self.trim();
                // The caches of other devices may hold the host memory that this one needs.
                self.0
                    .platform
                    .open_devices()
                    .iter()
                    .filter(|&other| other != self)
                    .for_each(Self::trim);
            }
            Error::OutOfQueues(_) if grace.is_zero() => self.0.stager.release_queues(),
            _ => return false,
        }
        true
    }

    pub(crate) fn cache(&self, memory: Memory) -> &Cache {
        &self.0.caches[usize::from(memory == Memory::Host)]
    }

    pub(crate) fn queues(&self) -> &Registry {
        self.0.platform.queues()
    }

    /// Refuses an object of another device.
    #[inline]
    pub(crate) fn expect_own(&self, owner: &Device, what: &str) -> Result<()> {
        if self == owner { Ok(()) } else { self.refuse_foreign(owner, what) }
    }

    #[cold]
    fn refuse_foreign(&self, owner: &Device, what: &str) -> Result<()> {
        let (ours, theirs) = (&self.info().name, &owner.info().name);
        let apart = if ours == theirs { " of another platform" } else { "" };
        refuse!("the {what} belongs to {theirs}{apart}, not to {ours}")
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().name).finish()
    }
}
