//! What a backend provides. The API above it has checked every argument.

pub mod grid;
pub mod recording;
pub mod submitter;

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::info::{DeviceInfo, Memory};
use recording::{Command, Function, Mark, Recording};

/// For a kernel whose stack the compiler could not bound, unless the user names a size.
pub(crate) const DEFAULT_STACK_BYTES: u32 = 8192;

/// Something that must outlive the work that uses it.
pub(crate) type Hold = Arc<dyn Any + Send + Sync>;

/// Everything that one version of a list names, shared with the queues that run it.
pub(crate) type HoldSet = Arc<Vec<Hold>>;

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
}

/// Finds and opens the devices of one kind.
pub(crate) trait Driver: Send + Sync {
    fn list(&self) -> Result<Vec<Listing>>;
    /// The device to use when none is named; `None` if the machine has no such hardware.
    fn preferred(&self) -> Result<Option<usize>>;
    /// What must hold before a device, or the preferred one, can be opened.
    fn checks(&self, index: Option<usize>) -> Vec<Check<'_>>;
    /// What a bug report should say of the system, and of that device without opening it.
    fn facts(&self, _index: Option<usize>) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
    fn open(&self, index: usize) -> Result<Box<dyn Device>>;
}

pub(crate) trait Device: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;
    fn available_memory(&self) -> Result<u64>;
    /// Fails if the device has stopped.
    fn check(&self) -> Result<()>;
    fn alloc(&self, len: usize, memory: Memory) -> Result<Arc<dyn Allocation>>;
    /// # Safety
    ///
    /// `pages` stays mapped, and free of Rust references, until `owner` is dropped.
    unsafe fn import(
        &self,
        pages: NonNull<[u8]>,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Arc<dyn Allocation>>;
    /// The driver's own copies of ordinary host memory, if it has any.
    fn pageable(&self) -> Option<&dyn Pageable> {
        None
    }
    fn word(&self, value: u32) -> Result<Box<dyn Word>>;
    fn stamp(&self) -> Result<Box<dyn Stamp>>;
    fn load(&self, object: &[u8], upload: Upload<'_>) -> Result<Box<dyn Module>>;
    fn encoder(&self, kind: Kind) -> Box<dyn Encoder>;
    fn queue(&self, kind: Kind, ring_bytes: usize, engine: Option<u32>) -> Result<Box<dyn Queue>>;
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
    /// A list of another device will store to it, so that device's fault should end a wait.
    fn expect_store_from(&self, _writer: &dyn Device) {}
    fn load(&self) -> u32;
    fn store(&self, value: u32) -> Result<()>;
    fn wait(&self, value: u32, timeout: Duration) -> Result<()>;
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
    /// Readies the next submission.
    fn prepare(&mut self, recording: &Recording) -> Result<()>;
    /// The memory that the prepared submission reads. It is not changed while it is held.
    fn memory(&self) -> Option<&Hold>;
}

pub(crate) trait Queue: Send {
    /// Submits a prepared encoder. An error may still count as a submission, if part went in.
    fn submit(&mut self, encoder: &dyn Encoder, timeout: Duration) -> Result<()>;
    fn name(&self) -> &str;
    fn fence(&self) -> Arc<dyn Fence>;
    fn engine(&self) -> Option<u32>;
    /// Takes the queue off the device. Unless this succeeds, its work may still touch memory.
    fn stop(&mut self) -> Result<()>;
}

/// A queue's private count of its submissions.
pub(crate) trait Fence: Send + Sync {
    fn submitted(&self) -> u64;
    fn completed(&self) -> u64;
    fn wait(&self, count: u64, timeout: Duration) -> Result<()>;
}
