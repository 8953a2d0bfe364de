//! Buffer objects: one KFD allocation each.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;

use super::address_range::{AddressRange, PAGE};
use super::inheritance::{Withheld, withhold};
use crate::amd::kfd::uapi::{self, *};
use crate::amd::kfd::{Vm, address_of, errno_of};
use crate::error::{Error, Result};
use crate::host::fork::ForkGuard;
use crate::host::procfs;
use crate::host::sync::lock;
use crate::host::unwind::log;
use crate::info::Memory;

/// Buffers of this size get this alignment, so that the GPU can map them with large pages (K26).
pub const HUGE_PAGE: usize = 2 << 20;

// Every buffer is writable and executable, as those of ROCr and tinygrad are (K24).
const ANY_USE: u32 = KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
    | KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE
    | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE;
/// Keeps host memory out of the GPU's caches, so that each side sees the other's writes (K23).
const UNCACHED: u32 = KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heap {
    /// The GPU's own memory, which the host never maps.
    Vram,
    /// Host memory, which no GPU caches.
    Gtt,
    /// Host memory that RDNA4 keeps in GL2, as it does VRAM. The cache operations around each list
    /// keep it right (N8). RDNA3 treats it as uncached.
    CachedGtt,
}

impl Heap {
    /// The flags of host memory, apart from who allocates it.
    fn host_flags(self) -> u32 {
        ANY_USE | if self == Self::CachedGtt { KFD_IOC_ALLOC_MEM_FLAGS_COHERENT } else { UNCACHED }
    }
}

/// A buffer object. Whoever submits work that uses it keeps it until that work has finished.
pub struct Bo {
    vm: Arc<Vm>,
    handle: u64,
    /// Leaked if the kernel does not let go of the object.
    memory: ManuallyDrop<(Arc<AddressRange>, Option<Imported>)>,
    host: Option<NonNull<u8>>,
    mapped_on: Mutex<Vec<u32>>,
    /// Set for the event page, which KFD refuses to free (E2).
    permanent: bool,
}

// SAFETY: `host` points to memory that it owns, and that is only ever used through raw pointers
// and atomics.
unsafe impl Send for Bo {}
// SAFETY: as above.
unsafe impl Sync for Bo {}

struct Imported {
    /// Where the host has the first page.
    address: usize,
    /// Declared before the owner, so that it is dropped while the pages are still mapped.
    _claim: Option<Withheld>,
    _owner: Box<dyn Send + Sync>,
}

impl Bo {
    /// Allocates whole pages, and maps them on the GPU.
    pub fn new(vm: &Arc<Vm>, heap: Heap, len: usize) -> Result<Self> {
        Self::aligned(vm, heap, len, PAGE)
    }

    pub fn aligned(vm: &Arc<Vm>, heap: Heap, len: usize, alignment: usize) -> Result<Self> {
        let (flags, memory) = match heap {
            Heap::Vram => (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | ANY_USE, Memory::Device),
            _ => (KFD_IOC_ALLOC_MEM_FLAGS_GTT | heap.host_flags(), Memory::Host),
        };
        let allocate = || {
            let size = len.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
            let (mut bo, offset) = Self::allocate(vm, reserve(vm, size, alignment)?, flags, None)?;
            if memory == Memory::Host {
                let range = bo.memory.0.bytes();
                // SAFETY: the range is this object's own.
                unsafe { vm.map_for_host(range, offset) }?;
                withhold(&vm.kfd, range)?;
                bo.host = Some(range.cast());
            }
            bo.map_on(&[vm.gpu_id])?;
            Ok(bo)
        };
        allocate().map_err(|error| name_exhaustion(error, len, memory))
    }

    /// Registers the pages that hold the caller's bytes, at a GPU address of their own so that
    /// imports never collide (K34). They are cached as `heap` is.
    ///
    /// # Safety
    ///
    /// `bytes` stays mapped, and free of Rust references, until `owner` is dropped.
    pub unsafe fn import(
        vm: &Arc<Vm>,
        heap: Heap,
        bytes: NonNull<[u8]>,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        let (start, end) = (bytes.addr().get(), bytes.addr().get().saturating_add(bytes.len()));
        let pages = |from: usize, to: usize| {
            let first = NonNull::new(bytes.cast::<u8>().as_ptr().with_addr(from))?;
            (from < to).then(|| NonNull::slice_from_raw_parts(first, to - from))
        };
        let outer =
            end.checked_next_multiple_of(PAGE).and_then(|end| pages(start / PAGE * PAGE, end));
        let outer = outer.ok_or_else(|| Error::unimportable(bytes))?;
        // A forked child keeps the first and last page if they hold anything else, such as other
        // objects of the heap, without which it would crash.
        let inner = pages(start.next_multiple_of(PAGE), end / PAGE * PAGE);
        let _claim = inner.map(|inner| Withheld::new(&vm.kfd, inner)).transpose()?;
        let imported =
            Imported { address: outer.as_ptr().expose_provenance(), _claim, _owner: owner };
        let flags = KFD_IOC_ALLOC_MEM_FLAGS_USERPTR | heap.host_flags();
        let register = || {
            let (mut bo, _) =
                Self::allocate(vm, reserve(vm, outer.len(), PAGE)?, flags, Some(imported))?;
            bo.host = Some(outer.cast());
            bo.map_on(&[vm.gpu_id])?;
            Ok(bo)
        };
        register().map_err(|error| match errno_of(&error) {
            Some(Errno::EPERM | Errno::EFAULT) => Error::unimportable(bytes),
            _ => name_exhaustion(error, bytes.len(), Memory::Host).needed_for("an import"),
        })
    }

    /// Returns the object, and the offset at which the host can map it through the render node.
    fn allocate(
        vm: &Arc<Vm>,
        range: AddressRange,
        flags: u32,
        imported: Option<Imported>,
    ) -> Result<(Self, u64)> {
        let pages = imported.as_ref().map(|it| it.address);
        let request = uapi::AllocMemory {
            va_addr: range.address(),
            size: range.bytes().len() as u64,
            handle: 0,
            mmap_offset: pages.unwrap_or(0) as u64,
            gpu_id: vm.gpu_id,
            flags,
        };
        // SAFETY: the object owns the range and any imported pages for as long as it is allocated.
        let reply = unsafe { vm.kfd.call_unchecked(request) }?;
        let bo = Self {
            vm: vm.clone(),
            handle: reply.handle,
            memory: ManuallyDrop::new((Arc::new(range), imported)),
            host: None,
            mapped_on: Mutex::default(),
            permanent: false,
        };
        Ok((bo, reply.mmap_offset))
    }

    /// Maps it on each of these GPUs that lacks it. Until then a GPU cannot reach it, not even the
    /// one that allocated it (K29).
    pub fn map_on(&self, gpu_ids: &[u32]) -> Result<()> {
        let mut mapped_on = lock(&self.mapped_on);
        // Each GPU gets a call of its own, so that after a failure it is clear which have it mapped.
        for &gpu_id in gpu_ids {
            if !mapped_on.contains(&gpu_id) {
                let mut ids = [gpu_id];
                let request = uapi::MapMemory {
                    handle: self.handle,
                    device_ids_array_ptr: address_of(&mut ids),
                    n_devices: 1,
                    n_success: 0,
                };
                // SAFETY: the array has one entry.
                unsafe { self.vm.kfd.call_unchecked(request) }?;
                mapped_on.push(gpu_id);
            }
        }
        Ok(())
    }

    /// Marks it as one that the kernel keeps until the process ends.
    pub fn make_permanent(&mut self) {
        self.permanent = true;
    }

    pub fn handle(&self) -> u64 {
        self.handle
    }

    pub fn address(&self) -> u64 {
        self.memory.0.address()
    }

    /// While this lives, no other object gets the same addresses, even once this one is freed.
    pub fn addresses(&self) -> Arc<AddressRange> {
        self.memory.0.clone()
    }

    pub fn len(&self) -> usize {
        self.memory.0.bytes().len()
    }

    pub fn fork_guard(&self) -> ForkGuard {
        self.vm.kfd.fork_guard
    }

    /// Where the host reaches it, unless it is VRAM. A forked child must not follow the pointer.
    pub fn host(&self) -> Option<NonNull<u8>> {
        self.host
    }

    /// A word that the host shares with the GPU or the kernel.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: `cell` checks the place, and the memory lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.cell(offset)) }
    }

    #[inline]
    pub fn double_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as above.
        unsafe { AtomicU64::from_ptr(self.cell(offset)) }
    }

    /// The host's pointer to `len` bytes of one of the driver's own GTT objects.
    #[inline]
    pub fn bytes(&self, offset: usize, len: usize) -> *mut u8 {
        let host = self.host.expect("the driver's own structures are in host memory");
        assert!(offset + len <= self.len());
        // SAFETY: the offset is within the mapping.
        unsafe { host.as_ptr().add(offset) }
    }

    #[inline]
    fn cell<T>(&self, offset: usize) -> *mut T {
        assert!(offset.is_multiple_of(size_of::<T>()));
        self.bytes(offset, size_of::<T>()).cast()
    }

    /// Unmaps it from every GPU first, since KFD refuses to free what is mapped (K32).
    fn free(&mut self) -> Result<()> {
        let mut gpu_ids = std::mem::take(&mut *lock(&self.mapped_on));
        if !gpu_ids.is_empty() {
            let request = uapi::UnmapMemory {
                handle: self.handle,
                device_ids_array_ptr: address_of(&mut gpu_ids),
                n_devices: gpu_ids.len() as u32,
                n_success: 0,
            };
            // SAFETY: the array has that many entries, and no work uses the object any more.
            unsafe { self.vm.kfd.call_unchecked(request) }?;
        }
        // SAFETY: nothing refers to the object any more.
        unsafe { self.vm.kfd.call_unchecked(uapi::FreeMemory { handle: self.handle }) }?;
        Ok(())
    }
}

impl Drop for Bo {
    fn drop(&mut self) {
        match if self.permanent { Ok(()) } else { self.free() } {
            // SAFETY: this is the field's last use.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.memory) },
            Err(Error::Forked) => {}
            Err(error) => log!(warn, "leaking {} bytes: {error}", self.len()),
        }
    }
}

fn reserve(vm: &Vm, len: usize, alignment: usize) -> Result<AddressRange> {
    let alignment = alignment.max(if len >= HUGE_PAGE { HUGE_PAGE } else { PAGE });
    AddressRange::reserve(&vm.kfd, len, alignment)
}

/// ENOMEM can also mean that the process has reached one of its own limits.
fn name_exhaustion(error: Error, bytes: usize, memory: Memory) -> Error {
    match errno_of(&error) {
        Some(Errno::ENOMEM) => Error::OutOfMemory {
            bytes,
            memory,
            purpose: None,
            limit: procfs::limit_in_the_way_of(bytes),
        },
        _ => error,
    }
}
