//! Host memory that the GPUs reach.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Advice, MmapMut};

use super::api::{Handle, fetch};
use super::context::Context;
use super::schedule::Line;
use crate::error::{Error, Result};
use crate::host::sync::lock;
use crate::host::unwind::log;

/// `PORTABLE | DEVICEMAP`, in both `cuMemHostAlloc` and `cuMemHostRegister`.
const MAPPED_ON_EVERY_GPU: u32 = 3;
/// `CU_MEMHOSTREGISTER_READ_ONLY`.
const READ_ONLY: u32 = 8;
const HUGE_PAGE: usize = 2 << 20;
const LINES_PER_ALLOCATION: usize = 1024;

/// Pinned pages. Dropping them waits for all of the GPU's work.
pub(super) struct Pinned {
    pub address: u64,
    start: Handle<*mut c_void>,
    len: usize,
    writable: bool,
    /// What keeps registered pages mapped; `None` for pages that CUDA allocated.
    owner: ManuallyDrop<Option<Box<dyn Send + Sync>>>,
    context: Arc<Context>,
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        if len >= HUGE_PAGE
            && let Some(pinned) = Self::on_huge_pages(context, len)
        {
            return Ok(pinned);
        }
        let start = allocate(context, len)?;
        let (address, owner) = (start.addr() as u64, ManuallyDrop::new(None));
        Ok(Self {
            address,
            start: Handle(start),
            len,
            writable: true,
            owner,
            context: context.clone(),
        })
    }

    /// Registering huge pages is several times quicker than CUDA's own allocation.
    fn on_huge_pages(context: &Arc<Context>, len: usize) -> Option<Self> {
        let mut mapping = MmapMut::map_anon(len.checked_add(HUGE_PAGE)?).ok()?;
        // Small pages serve too, only more slowly.
        let _ = mapping.advise(Advice::HugePage);
        mapping.advise(Advice::DontFork).ok()?;
        let skipped = mapping.as_ptr().align_offset(HUGE_PAGE);
        let pages = NonNull::from(&mut mapping[skipped..][..len]);
        // SAFETY: the mapping is the owner, and is not looked at again.
        unsafe { Self::register(context, pages, true, Box::new(mapping)) }.ok()
    }

    /// # Safety
    ///
    /// `pages` stays mapped, and free of Rust references, until `owner` is dropped.
    unsafe fn register(
        context: &Arc<Context>,
        pages: NonNull<[u8]>,
        writable: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        let (start, len) = (pages.as_ptr().cast(), pages.len());
        let flags = MAPPED_ON_EVERY_GPU | if writable { 0 } else { READ_ONLY };
        // SAFETY: the owner is kept until the pages are unregistered.
        context.call(|api| unsafe { api.cuMemHostRegister_v2(start, len, flags) })?;
        let owner = ManuallyDrop::new(Some(owner));
        let mut pinned = Self {
            address: 0,
            start: Handle(start),
            len,
            writable,
            owner,
            context: context.clone(),
        };
        // SAFETY: it fills in one number.
        pinned.address = context
            .call(|api| fetch(|out| unsafe { api.cuMemHostGetDevicePointer_v2(out, start, 0) }))?;
        Ok(pinned)
    }

    pub fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start.0.cast())
    }

    /// Where `pages` start within these, if they all lie there.
    fn offset_of(&self, pages: NonNull<[u8]>) -> Option<usize> {
        let offset = pages.addr().get().checked_sub(self.start.0.addr())?;
        (offset + pages.len() <= self.len).then_some(offset)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let start = self.start.0;
        // SAFETY: no work names the pages any more.
        let released = self.context.call(|api| unsafe {
            if self.owner.is_some() {
                api.cuMemHostUnregister(start)
            } else {
                api.cuMemFreeHost(start)
            }
        });
        match released {
            // SAFETY: this is the field's last use, and a GPU that has stopped touches nothing.
            Ok(()) | Err(Error::Fault { .. }) => unsafe { ManuallyDrop::drop(&mut self.owner) },
            Err(Error::Forked) => {}
            Err(error) => log!(warn, "leaking {} pinned bytes: {error}", self.len),
        }
    }
}

/// The user's pages that are registered. CUDA takes each page only once.
#[derive(Default)]
pub(super) struct Imports(Mutex<Vec<Weak<Pinned>>>);

/// Part of a registration.
pub(super) struct Import {
    pub pinned: Arc<Pinned>,
    pub offset: usize,
    /// Of an import that lies within an earlier one.
    _owner: Option<Box<dyn Send + Sync>>,
}

impl Imports {
    /// # Safety
    ///
    /// `pages` stays mapped, and free of Rust references, until `owner` is dropped.
    pub unsafe fn add(
        &self,
        context: &Arc<Context>,
        pages: NonNull<[u8]>,
        writable: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Import> {
        let mut imports = lock(&self.0);
        imports.retain(|import| import.strong_count() > 0);
        for pinned in imports.iter().filter_map(Weak::upgrade) {
            if let Some(offset) = pinned.offset_of(pages).filter(|_| pinned.writable || !writable) {
                return Ok(Import { pinned, offset, _owner: Some(owner) });
            }
        }
        // SAFETY: the contract is the same.
        let pinned = Arc::new(unsafe { Pinned::register(context, pages, writable, owner) }?);
        imports.push(Arc::downgrade(&pinned));
        Ok(Import { pinned, offset: 0, _owner: None })
    }
}

/// Zeroed words that are never freed.
pub(super) fn lines(context: &Context) -> Result<&'static [Line]> {
    let start = allocate(context, LINES_PER_ALLOCATION * size_of::<Line>())?.cast::<Line>();
    // SAFETY: the allocation is that long and aligned to 256 bytes, and a line may be all zeros.
    unsafe {
        start.write_bytes(0, LINES_PER_ALLOCATION);
        Ok(std::slice::from_raw_parts(start, LINES_PER_ALLOCATION))
    }
}

/// With unified addressing, the GPUs reach it at the host's address.
fn allocate(context: &Context, len: usize) -> Result<*mut c_void> {
    // SAFETY: it fills in the pointer.
    context.call(|api| fetch(|out| unsafe { api.cuMemHostAlloc(out, len, MAPPED_ON_EVERY_GPU) }))
}
