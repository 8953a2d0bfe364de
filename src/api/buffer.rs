//! Memory that a GPU can reach.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::api::device::{Device, Shared};
use crate::api::guard::Placement;
use crate::api::names::{self, Name};
use crate::backend::{Allocation, Pageable};
use crate::error::{Error, Result, refuse};
use crate::host::sync::lock;
use crate::info::Memory;
use crate::staging::{Layout, LoadReport, Source, shared_copy};

/// A run of bytes that a GPU can reach. Clones and slices refer to the same memory, which is freed
/// when they, and all lists and submitted work that name it, are gone.
///
/// [`read`](Self::read) and [`write`](Self::write) do not wait for queues, as those of
/// a [`Queue`](crate::Queue::write) do. If they race with a
/// queue or another thread, each byte is the old or the new one.
///
/// ```
/// use hcq::{Device, Memory};
///
/// let gpu = Device::open("sim:0")?;
/// let buffer = gpu.alloc(4 * size_of::<u32>(), Memory::Device)?;
/// buffer.write(0, &[1u32, 2, 3, 4])?;
///
/// // Offsets count bytes, and a slice shares the buffer's memory.
/// let second_half = buffer.slice(8..)?;
/// second_half.write(0, &[30u32])?;
/// assert_eq!(buffer.to_vec::<u32>()?, [1, 2, 30, 4]);
/// # Ok::<(), hcq::Error>(())
/// ```
#[derive(Clone)]
pub struct Buffer {
    pub(crate) backing: Arc<Backing>,
    address: u64,
    offset: usize,
    len: usize,
}

pub(crate) struct Backing {
    pub allocation: Arc<dyn Allocation>,
    pub memory: Memory,
    pub origin: Origin,
    bypasses_cache: AtomicBool,
    /// The indices of the other devices that reach it.
    peers: Mutex<Vec<usize>>,
    /// By the offset and the length of the slice that each names.
    labels: Mutex<BTreeMap<(usize, usize), Name>>,
    device: Device,
}

/// Where a buffer's memory comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Driver,
    /// It goes to the cache, as an allocation of this size, when the buffer is dropped.
    Cache(usize),
    Guarded(Placement),
    Imported,
    ReadOnly,
}

impl Backing {
    /// Fills `bytes` from an offset of the allocation. The range is within it.
    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        let Shared { stager, backend, .. } = &*self.device.0;
        match self.allocation.host()? {
            // SAFETY: the range is within the allocation, into which no reference points.
            Some(host) => unsafe { shared_copy::load(host.add(start), bytes) },
            None => stager.read(&**backend, &self.allocation, start, bytes)?,
        }
        Ok(())
    }

    pub fn name_of(&self, offset: usize, len: usize) -> String {
        lock(&self.labels).get(&(offset, len)).map(Name::text).unwrap_or_default()
    }

    pub fn take_names(&self) -> Vec<Name> {
        std::mem::take(&mut *lock(&self.labels)).into_values().collect()
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        match self.origin {
            _ if !self.device.0.fork_guard.is_same_process() => {}
            Origin::Cache(_) if *self.bypasses_cache.get_mut() => {}
            // A failed transfer keeps a second reference, since its engine may still write there.
            // Such memory must not be reused.
            Origin::Cache(size) if Arc::strong_count(&self.allocation) == 1 => {
                self.device.cache(self.memory).put(size, self.allocation.clone());
            }
            Origin::Guarded(placement) => {
                self.device.platform().guard().quarantine(self, placement)
            }
            _ => {}
        }
    }
}

impl Buffer {
    pub(crate) fn new(
        device: Device,
        allocation: Arc<dyn Allocation>,
        range: Range<usize>,
        memory: Memory,
        origin: Origin,
    ) -> Self {
        let (bypasses_cache, peers, labels) = Default::default();
        Self {
            address: allocation.address() + range.start as u64,
            offset: range.start,
            len: range.len(),
            backing: Arc::new(Backing {
                allocation,
                memory,
                origin,
                bypasses_cache,
                peers,
                labels,
                device,
            }),
        }
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address as kernels see it, on every device that reaches it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Where it lives.
    pub fn memory(&self) -> Memory {
        self.backing.memory
    }

    /// The device that made it.
    pub fn device(&self) -> &Device {
        &self.backing.device
    }

    /// Where the host reaches it, if it is in host memory and this is no forked child.
    ///
    /// The pointer is valid for as long as the buffer or any slice of it lives. Signals must order
    /// its use against the GPU's, and no Rust reference may point there while the GPU writes.
    pub fn host_pointer(&self) -> Option<NonNull<[u8]>> {
        // SAFETY: the buffer lies within its allocation.
        let start = unsafe { self.backing.allocation.host().ok()??.add(self.offset) };
        Some(NonNull::slice_from_raw_parts(start, self.len))
    }

    /// Sends its memory back to the driver when it is dropped, and not to the device's cache.
    ///
    /// Call this before you lend the address to another CUDA library. hcq cannot see that library's
    /// unfinished work, and would give the memory to the next buffer at once. CUDA's own free waits.
    pub fn bypass_cache(&self) {
        self.backing.bypasses_cache.store(true, Ordering::Relaxed);
    }

    /// Whether it came from [`Device::import_read_only`].
    pub fn is_read_only(&self) -> bool {
        self.backing.origin == Origin::ReadOnly
    }

    /// Names these bytes in faults and in the virtual GPU's reports. Each slice can have its own
    /// label, which lasts as long as the memory.
    pub fn set_label(&self, label: &str) {
        self.set_name(names::labelled("buffer", label));
    }

    pub(crate) fn set_name(&self, text: String) {
        let (device, addresses) = (self.device(), self.address..self.address + self.len as u64);
        if device.0.fork_guard.is_same_process() {
            let name = device.platform().names().add(addresses, text);
            lock(&self.backing.labels).insert((self.offset, self.len), name);
        }
    }

    /// Whether other buffers may have the same memory at other addresses.
    pub(crate) fn is_imported(&self) -> bool {
        matches!(self.backing.origin, Origin::Imported | Origin::ReadOnly)
    }

    pub(crate) fn expect_writable(&self) -> Result<()> {
        if self.is_read_only() {
            refuse!(
                "the buffer of {} bytes at {:#x} was imported read-only",
                self.len,
                self.address
            );
        }
        Ok(())
    }

    /// A part of it, by byte offsets.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            refuse!("bytes {start}..{end} are not within a buffer of {} bytes", self.len);
        }
        Ok(Self {
            backing: self.backing.clone(),
            address: self.address + start as u64,
            offset: self.offset + start,
            len: end - start,
        })
    }

    /// Copies `data` to the byte `offset`, and returns when it has arrived.
    ///
    /// A large copy to or from device memory runs on several threads, through pinned memory that
    /// the device keeps for the next one.
    pub fn write<T: Pod>(&self, offset: usize, data: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(data);
        self.expect_writable()?;
        let start = self.locate(offset, bytes.len())?;
        let Backing { allocation, device, .. } = &*self.backing;
        let Shared { stager, backend, .. } = &*device.0;
        match allocation.host()? {
            // SAFETY: `locate` checked the range, and no reference points into the allocation.
            Some(host) => unsafe { shared_copy::store(host.add(start), bytes) },
            None => device.reclaiming(|| stager.write(&**backend, allocation, start, bytes))?,
        }
        Ok(())
    }

    /// Fills `data` from the byte `offset`.
    pub fn read<T: Pod>(&self, offset: usize, data: &mut [T]) -> Result<()> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(data);
        let start = self.locate(offset, bytes.len())?;
        self.device().reclaiming(|| self.backing.read(start, bytes))?;
        self.check_guard()
    }

    /// Copies the byte `range` of `file` to the byte `offset`, and returns when it has arrived.
    ///
    /// Several threads read the file: from the page cache where it is there, and by direct I/O
    /// elsewhere. A range that passes the file's end is refused before anything is copied, and a
    /// file that is written to meanwhile is an error. Its position is neither used nor changed.
    pub fn write_from_file(
        &self,
        offset: usize,
        file: &File,
        range: Range<u64>,
    ) -> Result<LoadReport> {
        let source = Source::new(file, None)?;
        let len = source.measure(&range)?;
        let mut layout = Layout::new(None);
        layout.push(len, 1, (&source, range.start));
        self.gather(offset, &layout)?;
        source.expect_unchanged()?;
        Ok(layout.tally.report())
    }

    /// Writes what `layout` describes at `offset`, and unspecified bytes in its gaps.
    pub(crate) fn gather(&self, offset: usize, layout: &Layout<'_>) -> Result<()> {
        let start = self.locate(offset, layout.len())?;
        let Backing { allocation, device, .. } = &*self.backing;
        self.expect_writable()?;
        device.reclaiming(|| device.0.stager.gather(&*device.0.backend, allocation, start, layout))
    }

    /// Like [`write`](Self::write), but always by the GPU driver's own path for ordinary memory,
    /// which takes no pinned memory or threads of this crate. It is slower for large copies.
    ///
    /// Only CUDA has such a path, and only for device memory. Anything else gives
    /// [`Error::Unsupported`].
    pub fn write_unstaged<T: Pod>(&self, offset: usize, data: &[T]) -> Result<()> {
        self.locate(offset, size_of_val(data))?;
        self.pageable()?.write(self.address + offset as u64, bytemuck::cast_slice(data))
    }

    /// Like [`read`](Self::read), by the path of [`write_unstaged`](Self::write_unstaged).
    pub fn read_unstaged<T: Pod>(&self, offset: usize, data: &mut [T]) -> Result<()> {
        self.locate(offset, size_of_val(data))?;
        self.pageable()?.read(self.address + offset as u64, bytemuck::cast_slice_mut(data))?;
        self.check_guard()
    }

    fn check_guard(&self) -> Result<()> {
        match self.backing.origin {
            Origin::Guarded(_) => self.device().platform().guard().check(&self.backing),
            _ => Ok(()),
        }
    }

    /// Reads the whole buffer as elements of `T`.
    pub fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        let size = size_of::<T>();
        if size == 0 || !self.len.is_multiple_of(size) {
            refuse!("a buffer of {} bytes is not made of {size}-byte elements", self.len);
        }
        let data = bytemuck::try_zeroed_vec(self.len / size);
        let mut data = data.map_err(|()| Error::out_of(Memory::Host, self.len))?;
        self.read(0, &mut data)?;
        Ok(data)
    }

    /// Lets `peer`'s lists name this buffer and its slices.
    ///
    /// Host memory can always be shared. Device memory gives [`Error::Unsupported`] unless the two
    /// GPUs reach each other over PCIe or xGMI; copy through host memory then.
    pub fn share_with(&self, peer: &Device) -> Result<()> {
        if peer.platform() != self.device().platform() {
            refuse!("{peer:?} and {:?} belong to different platforms", self.device());
        }
        peer.0.fork_guard.check()?;
        let mut peers = lock(&self.backing.peers);
        if peer != self.device() && !peers.contains(&peer.0.index) {
            self.backing.allocation.share(&*peer.0.backend)?;
            peers.push(peer.0.index);
        }
        Ok(())
    }

    /// Refuses a buffer that would make `device` fault.
    #[inline]
    pub(crate) fn expect_reachable(&self, device: &Device) -> Result<()> {
        if self.device() == device { Ok(()) } else { self.expect_shared(device) }
    }

    fn expect_shared(&self, device: &Device) -> Result<()> {
        let (owner, user) = (&self.device().info().name, &device.info().name);
        if self.device().platform() != device.platform() {
            refuse!("{user} cannot reach a buffer of {owner} of another platform");
        }
        device.0.fork_guard.check()?;
        if !lock(&self.backing.peers).contains(&device.0.index) {
            refuse!("{user} cannot reach a buffer of {owner} without `Buffer::share_with`");
        }
        Ok(())
    }

    fn pageable(&self) -> Result<&dyn Pageable> {
        let Backing { device, memory, .. } = &*self.backing;
        device.0.backend.pageable().filter(|_| *memory == Memory::Device).ok_or_else(|| {
            let name = &device.info().name;
            Error::Unsupported(format!(
                "{name} has no driver path for pageable copies of this memory"
            ))
        })
    }

    /// The offset in the allocation of `len` bytes at `offset`.
    pub(crate) fn locate(&self, offset: usize, len: usize) -> Result<usize> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            refuse!("{len} bytes at offset {offset} do not fit a buffer of {} bytes", self.len);
        }
        Ok(self.offset + offset)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("device", &self.device().info().name)
            .field("memory", &self.memory())
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &self.len)
            .finish()
    }
}
