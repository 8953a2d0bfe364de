//! The memory behind a user's buffer.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::api::{
    INVALID_VALUE, OPERATING_SYSTEM, OUT_OF_MEMORY, PEER_ACCESS_ALREADY_ENABLED, fetch, unless,
};
use super::context::Context;
use super::device::{Device, Gpu};
use super::pinning::Pinned;
use crate::backend;
use crate::error::{Error, Result, refuse};
use crate::host::unwind::log;
use crate::info::Memory;

/// Freed memory waits for the GPUs to be idle. Past this much, an allocation waits for it.
const MAX_GARBAGE_BYTES: usize = 4 << 30;
/// For the issued work that keeps freed memory from being used again.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Allocation {
    address: u64,
    host: Option<NonNull<u8>>,
    len: usize,
    /// Frees the memory when it is dropped, which it is only by the scheduler.
    keeper: Option<Box<dyn Send + Sync>>,
    gpu: Arc<Gpu>,
}

// SAFETY: `host` points to memory that `keeper` owns, and is only ever used as a raw pointer.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

/// Device memory. Dropping it waits for all of the GPU's work.
struct Vram {
    address: u64,
    context: Arc<Context>,
}

impl Drop for Vram {
    fn drop(&mut self) {
        // SAFETY: no work names it any more.
        self.context.release(|api| unsafe { api.cuMemFree_v2(self.address) });
    }
}

pub(super) fn available(gpu: &Gpu) -> Result<u64> {
    gpu.context.fork_guard.check()?;
    gpu.common.scheduler.collect_if_idle();
    // SAFETY: it fills in two numbers.
    let free =
        gpu.context.call(|api| fetch(|free| unsafe { api.cuMemGetInfo_v2(free, &mut 0) }))?;
    Ok(free as u64)
}

pub(super) fn allocate(gpu: &Arc<Gpu>, len: usize, memory: Memory) -> Result<Allocation> {
    let Gpu { context, common, .. } = &**gpu;
    context.fork_guard.check()?;
    // CUDA refuses to allocate nothing.
    let bytes = len.max(1);
    let attempt = || match memory {
        Memory::Device => {
            // SAFETY: it fills in the address.
            let address =
                context.call(|api| fetch(|out| unsafe { api.cuMemAlloc_v2(out, bytes) }))?;
            Ok(Allocation::new(gpu, address, None, len, Vram { address, context: context.clone() }))
        }
        Memory::Host => {
            let pinned = Pinned::new(context, bytes)?;
            Ok(Allocation::new(gpu, pinned.address, pinned.host(), len, pinned))
        }
    };
    let attempt = || {
        attempt().map_err(|error| match error {
            // An absurd size is an invalid value to CUDA.
            Error::Cuda { code: OUT_OF_MEMORY | INVALID_VALUE, .. } => Error::out_of(memory, len),
            other => other,
        })
    };
    if common.scheduler.garbage_bytes() <= MAX_GARBAGE_BYTES {
        match attempt() {
            Err(Error::OutOfMemory { .. }) => {}
            other => return other,
        }
    }
    if let Err(error) = common.scheduler.reclaim(RECLAIM_TIMEOUT) {
        log!(warn, "freed memory cannot be used again yet: {error}");
    }
    attempt()
}

/// # Safety
///
/// `pages` stays mapped, and free of Rust references, until `owner` is dropped.
pub(super) unsafe fn import(
    gpu: &Arc<Gpu>,
    pages: NonNull<[u8]>,
    writable: bool,
    owner: Box<dyn Send + Sync>,
) -> Result<Allocation> {
    gpu.common.scheduler.collect_if_idle();
    // SAFETY: the contract is the same.
    let import = unsafe { gpu.common.imports.add(&gpu.context, pages, writable, owner) }.map_err(
        |error| match error {
            Error::Cuda { description, .. } if !writable => Error::Unsupported(description),
            Error::Cuda { code: INVALID_VALUE | OPERATING_SYSTEM, .. } => {
                Error::unimportable(pages)
            }
            other => other,
        },
    )?;
    let address = import.pinned.address + import.offset as u64;
    Ok(Allocation::new(gpu, address, Some(pages.cast()), pages.len(), import))
}

impl Allocation {
    pub fn new(
        gpu: &Arc<Gpu>,
        address: u64,
        host: Option<NonNull<u8>>,
        len: usize,
        keeper: impl Send + Sync + 'static,
    ) -> Self {
        Self { address, host, len, keeper: Some(Box::new(keeper)), gpu: gpu.clone() }
    }
}

impl backend::Allocation for Allocation {
    fn address(&self) -> u64 {
        self.address
    }

    fn host(&self) -> Result<Option<NonNull<u8>>> {
        self.gpu.context.fork_guard.check()?;
        Ok(self.host)
    }

    fn share(&self, peer: &dyn backend::Device) -> Result<()> {
        let Some(Device(peer)) = (peer as &dyn Any).downcast_ref() else {
            refuse!("{} is not a CUDA device", peer.info().name);
        };
        let (owner, peer) = (&self.gpu.context, &peer.context);
        // SAFETY: the calls fill in one number each, and the contexts are retained for good.
        let reached = peer.call(|api| unsafe {
            if let Some(host) = self.host {
                let host = host.as_ptr().cast();
                return Ok(
                    fetch(|out| api.cuMemHostGetDevicePointer_v2(out, host, 0))? == self.address
                );
            }
            if fetch(|can| api.cuDeviceCanAccessPeer(can, peer.device, owner.device))? == 0 {
                return Ok(false);
            }
            unless(PEER_ACCESS_ALREADY_ENABLED, api.cuCtxEnablePeerAccess(owner.handle.0, 0))?;
            Ok(true)
        })?;
        if !reached {
            let (peer, owner) = (&peer.name, &owner.name);
            return Err(Error::Unsupported(format!(
                "{peer} has no peer access to the memory of {owner}: see `nvidia-smi topo -p2p r`"
            )));
        }
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.gpu.common.scheduler.dispose(self.keeper.take(), self.len);
    }
}
