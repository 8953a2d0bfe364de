//! Buffers in memory that hcq did not allocate.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::api::buffer::{Buffer, Origin};
use crate::api::device::Device;
use crate::backend::{self, Allocation};
use crate::error::{Error, Result, refuse};
use crate::host::unwind::Contained;
use crate::info::Memory;

impl Device {
    /// Lets the GPU use the caller's own memory, without copying it. Any address and length will do.
    ///
    /// `owner` is dropped once the buffer is gone and no submitted work names it. That can be
    /// later than the buffer's own drop, so pass whatever keeps the memory mapped. It may be dropped
    /// within any call into this crate, or on one of its threads, so its drop must not wait for a
    /// lock that is held around such calls.
    ///
    /// If the process forks while an AMD GPU has the memory, the child lacks every page that lies
    /// wholly within it.
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, `pages` must stay mapped for reading and writing. No Rust
    /// reference may point into it while submitted work or a call of the buffer uses it.
    pub unsafe fn import(
        &self,
        pages: NonNull<[u8]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.pin(pages, true, Arc::new(Contained::new(owner))) }
    }

    /// Like [`import`](Self::import), for memory that is only read, such as a mapped file of
    /// weights. Copies, fills and writes to the buffer are refused.
    ///
    /// Linux pins only writable pages for an AMD GPU. There, and wherever CUDA refuses them too, the
    /// buffer is a copy in pinned memory, and `owner` is dropped at once.
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, `bytes` must stay mapped for reading, and must not change.
    pub unsafe fn import_read_only(
        &self,
        bytes: NonNull<[u8]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer> {
        let owner = Arc::new(Contained::new(owner));
        // SAFETY: the caller makes the same promise.
        match unsafe { self.pin(bytes, false, owner.clone()) } {
            Err(Error::Unsupported(_)) => {
                let allocation =
                    self.reclaiming(|| self.0.backend.alloc(bytes.len(), Memory::Host))?;
                let writable = Buffer::new(
                    self.clone(),
                    allocation.clone(),
                    0..bytes.len(),
                    Memory::Host,
                    Origin::Driver,
                );
                // SAFETY: `owner` is still here, so the bytes are mapped and do not change.
                writable.write(0, unsafe { bytes.as_ref() })?;
                Ok(Buffer::new(
                    self.clone(),
                    allocation,
                    0..bytes.len(),
                    Memory::Host,
                    Origin::ReadOnly,
                ))
            }
            pinned => pinned,
        }
    }

    /// Makes a buffer of device memory that something else has allocated, such as a PyTorch tensor
    /// on a CUDA device. It cannot be shared with a peer.
    ///
    /// `owner` is kept as by [`import`](Self::import). To order a queue against the other library's
    /// work, see [`Queue::wait_for_stream`](crate::Queue::wait_for_stream).
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, the `len` bytes at `address` must be memory that this device can
    /// read and write, and that no Rust reference points into.
    pub unsafe fn wrap(
        &self,
        address: u64,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer> {
        let foreign = Foreign { address, _owner: Box::new(Contained::new(owner)) };
        if address == 0 && len > 0 || address.checked_add(len as u64).is_none() {
            refuse!("there cannot be {len} bytes of device memory at {address:#x}");
        }
        Ok(Buffer::new(self.clone(), Arc::new(foreign), 0..len, Memory::Device, Origin::Driver))
    }

    /// # Safety
    ///
    /// As for [`backend::Device::import`].
    unsafe fn pin(
        &self,
        bytes: NonNull<[u8]>,
        writable: bool,
        owner: Arc<dyn Send + Sync>,
    ) -> Result<Buffer> {
        if bytes.is_empty() {
            refuse!("an import needs at least one byte, and there is none at {:#x}", bytes.addr());
        }
        self.retire()?;
        // SAFETY: the caller makes the same promise.
        let import = || unsafe { self.0.backend.import(bytes, writable, Box::new(owner.clone())) };
        let allocation = self.reclaiming(import)?;
        let origin = if writable { Origin::Imported } else { Origin::ReadOnly };
        Ok(Buffer::new(self.clone(), allocation, 0..bytes.len(), Memory::Host, origin))
    }
}

struct Foreign {
    address: u64,
    _owner: Box<dyn Send + Sync>,
}

impl Allocation for Foreign {
    fn address(&self) -> u64 {
        self.address
    }

    fn host(&self) -> Result<Option<NonNull<u8>>> {
        Ok(None)
    }

    fn share(&self, _: &dyn backend::Device) -> Result<()> {
        Err(Error::Unsupported("hcq cannot share memory that it has only wrapped".into()))
    }
}
