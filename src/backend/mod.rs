//! What a backend provides. The API above it has checked every argument.

pub mod builds;
pub mod grid;
pub mod patch_log;
pub mod recording;
pub mod submitter;
pub mod switches;

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::error::{Error, Fault, Result};
use crate::host::files::Files;
use crate::info::{DeviceInfo, Link, Memory, Printed, Priority, UnlistedGpu};
use recording::{Command, Function, Mark, Recording};
use switches::Switches;

/// The stack of a work-item whose kernel recurses, unless the user names a size.
pub(crate) const DEFAULT_STACK_BYTES: u32 = 8192;

/// Something that must outlive the work that uses it.
pub(crate) type Hold = Arc<dyn Any + Send + Sync>;

/// Copies bytes to the start of an allocation, and waits for them to arrive.
pub(crate) type Upload<'a> = &'a dyn Fn(&Arc<dyn Allocation>, &[u8]) -> Result<()>;

/// A named check of the system, which says what it found.
pub(crate) type Check<'a> = (&'static str, Box<dyn Fn() -> Result<String> + 'a>);

/// The two kinds of list and queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Compute,
    Copy,
}

impl Kind {
    /// The name of a new queue of this kind on `device`. No other in the process has its number.
    pub fn name_queue(self, device: &str) -> String {
        static QUEUES: AtomicU64 = AtomicU64::new(0);
        let role = if self == Self::Compute { "compute" } else { "copy" };
        format!("{device} {role} queue {}", QUEUES.fetch_add(1, Ordering::Relaxed))
    }
}

/// A GPU that a platform can see, whether or not it can be used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The name that opens it, such as `amd:0`.
    pub name: String,
    /// Its instruction set, such as `gfx1100`.
    pub target: String,
    /// Its place on the PCI bus, such as `0000:03:00.0`.
    pub pci_address: String,
    /// Whether it is simulated.
    pub is_virtual: bool,
    /// Why it cannot be opened, where that is known without trying.
    pub problem: Option<Error>,
    /// Whether hcq launches kernels on this kind of chip.
    pub has_compute: bool,
    /// Whether it is known to share the host's memory, as the GPU of an APU does.
    pub is_integrated: bool,
    /// The size of its memory. This and the rest are given as far as the system tells them.
    pub memory_bytes: Option<u64>,
    /// How much of that the PCI BAR covers.
    pub bar_bytes: Option<u64>,
    /// The narrowest and slowest PCIe link on the way to the host, at its best.
    pub link: Option<Link>,
    /// Firmware versions, by engine.
    pub firmware: Vec<(&'static str, u64)>,
}

/// Where a device's copy engine moves data.
#[derive(Clone, Copy)]
pub(crate) enum Route<'a> {
    FromHost,
    ToHost,
    ToPeer(&'a dyn Device),
}

/// What a new queue is to be.
#[derive(Clone, Copy)]
pub(crate) struct QueueSpec {
    pub kind: Kind,
    pub ring_bytes: usize,
    pub engine: Option<u32>,
    pub priority: Priority,
}

/// One submission: a list, between the waits and the signals that were given with it.
pub(crate) struct Batch<'a> {
    pub waits: &'a [Mark],
    pub recording: &'a Recording,
    /// It has followed the recording.
    pub encoder: &'a mut dyn Encoder,
    pub signals: &'a [Mark],
}

impl<'a> Batch<'a> {
    pub fn of(recording: &'a Recording, encoder: &'a mut dyn Encoder) -> Self {
        Self { waits: &[], recording, encoder, signals: &[] }
    }
}

/// Finds and opens the devices of one kind.
pub(crate) trait Driver: Send + Sync {
    fn list(&self) -> Result<Vec<Listing>>;
    /// The GPUs of this vendor that are on the PCI bus, and that the driver lacks.
    fn unlisted(&self) -> Vec<UnlistedGpu>;
    /// The sysfs and procfs of the machine that has these devices.
    fn files(&self) -> &dyn Files;
    /// The device to use when none is named; `None` if the machine has no such hardware.
    fn preferred(&self) -> Result<Option<usize>>;
    /// What must hold before a device, or the preferred one, can be opened.
    fn checks(&self, index: Option<usize>) -> Vec<Check<'_>>;
    /// What a bug report should say of the system, and of that device without opening it.
    fn facts(&self, _index: Option<usize>) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
    fn open(&self, index: usize, switches: Switches) -> Result<Box<dyn Device>>;
}

pub(crate) type Reservation = Arc<dyn Send + Sync>;

pub(crate) trait Device: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;
    fn available_memory(&self) -> Result<u64>;
    /// Fails if the device has stopped.
    fn check(&self) -> Result<()>;
    /// A likely cause of the fault that stopped it.
    fn explain(&self, _fault: &Fault) -> Option<String> {
        None
    }
    fn take_printed(&self) -> Printed {
        Printed::default()
    }
    fn alloc(&self, len: usize, memory: Memory) -> Result<Arc<dyn Allocation>>;
    /// Allocates whole pages between pages that are unmapped, if the backend can. Their addresses are
    /// not used again while the reservation lives.
    fn alloc_apart(
        &self,
        len: usize,
        memory: Memory,
    ) -> Result<(Arc<dyn Allocation>, Option<Reservation>)> {
        Ok((self.alloc(len, memory)?, None))
    }
    /// Allocations up to this size come from the backend's own pools, and are not worth caching.
    fn largest_pooled(&self) -> Option<usize> {
        None
    }
    /// Frees the memory that the backend keeps only for later use.
    fn trim(&self) {}
    /// Gives [`Error::Unsupported`] if the memory is not `writable`, and the driver pins only
    /// memory that is.
    ///
    /// # Safety
    ///
    /// `bytes` stays mapped until `owner` is dropped. If it is writable, it is free of Rust
    /// references while the device uses it.
    unsafe fn import(
        &self,
        bytes: NonNull<[u8]>,
        writable: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Arc<dyn Allocation>>;
    /// The driver's own copies of ordinary host memory, if it has any.
    fn pageable(&self) -> Option<&dyn Pageable> {
        None
    }
    /// The copy engines that suit a route, quickest first. It is empty if all are alike.
    fn quickest_engines(&self, _route: Route<'_>) -> Vec<u32> {
        Vec::new()
    }
    fn word(&self, value: u32) -> Result<Box<dyn Word>>;
    fn stamp(&self) -> Result<Box<dyn Stamp>>;
    fn load(&self, object: &[u8], upload: Upload<'_>) -> Result<Box<dyn Module>>;
    fn encoder(&self, kind: Kind) -> Box<dyn Encoder>;
    fn queue(&self, spec: QueueSpec) -> Result<Box<dyn Queue>>;
}

/// Copies to and from device memory that is allocated. Each returns when the bytes have arrived.
pub(crate) trait Pageable {
    fn write(&self, to: u64, from: &[u8]) -> Result<()>;
    fn read(&self, from: u64, to: &mut [u8]) -> Result<()>;
}

pub(crate) trait Allocation: Any + Send + Sync {
    fn address(&self) -> u64;
    /// Where the host reaches it, if it does.
    fn host(&self) -> Result<Option<NonNull<u8>>>;
    /// Makes it reachable from another device of the same driver, at the same address.
    fn share(&self, peer: &dyn Device) -> Result<()>;
}

/// The memory behind a signal. Every device of the driver reaches it.
pub(crate) trait Word: Send + Sync {
    fn mark(&self, value: u32) -> Mark;
    /// Notes that a list of another device stores to it. A fault there should then end a wait.
    fn expect_store_from(&self, _writer: &dyn Device) {}
    /// Gives `None` in a forked child, which does not have the memory.
    fn load(&self) -> Option<u32>;
    fn store(&self, value: u32) -> Result<()>;
    fn wait(&self, value: u32, timeout: Duration) -> Result<()>;
    /// Calls `submit`, which has a queue store to the word, and sleeps without looking at the word.
    /// Returns whether an interrupt ended that sleep.
    fn interrupts(
        &self,
        _submit: &mut dyn FnMut() -> Result<()>,
        _timeout: Duration,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// The memory behind a timestamp.
pub(crate) trait Stamp: Send + Sync {
    /// What [`Command::Timestamp`] names it by.
    fn handle(&self) -> u64;
    /// Nanoseconds on the device's clock; `None` until a queue has written it.
    fn nanoseconds(&self) -> Result<Option<u64>>;
}

/// A loaded code object.
pub(crate) trait Module: Send + Sync {
    fn kernel_names(&self) -> Result<Vec<String>>;
    /// `stack_bytes` is what a work-item gets if the compiler could not bound its stack.
    fn function(&self, name: &str, stack_bytes: Option<u32>) -> Result<Arc<dyn Function>>;
    fn global(&self, name: &str) -> Result<(Arc<dyn Allocation>, Range<usize>)>;
}

/// Keeps a recording in the form that the device runs.
pub(crate) trait Encoder: Any + Send {
    /// Whether the engine can be given [`Command::Packets`].
    fn takes_packets(&self) -> bool {
        true
    }
    /// The recording's last command is new.
    fn append(&mut self, recording: &Recording);
    /// The command at `index`, or its arguments, changed from `before`.
    fn update(&mut self, recording: &Recording, index: usize, before: &Command);
    fn clear(&mut self);
    /// The memory that the last submission reads. The encoder does not change it while anyone else
    /// holds it.
    fn memory(&self) -> Option<&Hold>;
}

pub(crate) trait Queue: Send {
    /// After an error, the fence still counts a submission if part of it reached the engine.
    fn submit(&mut self, batch: Batch<'_>, timeout: Duration) -> Result<()>;
    fn name(&self) -> &str;
    fn fence(&self) -> Arc<dyn Fence>;
    fn engine(&self) -> Option<u32>;
    /// Submits a wait for the work that a CUDA stream has been given so far.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of this device.
    unsafe fn wait_for_stream(&mut self, _stream: *mut c_void, _timeout: Duration) -> Result<()> {
        Err(Error::Unsupported(format!("{} is not on a CUDA device", self.name())))
    }
    /// Has a CUDA stream wait for the work that this queue has been given so far.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of this device.
    unsafe fn make_stream_wait(&mut self, _stream: *mut c_void, _timeout: Duration) -> Result<()> {
        Err(Error::Unsupported(format!("{} is not on a CUDA device", self.name())))
    }
    /// Has the scheduler save the queue's running work and take it off the engine, or put it back.
    fn set_scheduled(&mut self, _scheduled: bool) -> Result<()> {
        Err(Error::Unsupported(format!("{} cannot be preempted on request", self.name())))
    }
    /// Takes the queue off the device. Unless this succeeds, its work may still touch memory.
    fn stop(&mut self) -> Result<()>;
}

/// Counts a queue's submissions, and how many of them have finished.
pub(crate) trait Fence: Send + Sync {
    fn submitted(&self) -> u64;
    fn completed(&self) -> u64;
    fn wait(&self, count: u64, timeout: Duration) -> Result<()>;
}
