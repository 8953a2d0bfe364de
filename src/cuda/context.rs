//! A GPU's primary context, through which every call for that GPU goes.

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::api::{Api, CUcontext, CUstream, Handle, NOT_READY, Outcome, Refusal, fetch, unless};
use super::host_copy::HostCopy;
use super::schedule::Health;
use crate::backend::Pageable;
use crate::error::{Error, Fault, Result};
use crate::host::fork::ForkGuard;
use crate::host::unwind::log;
use crate::info::Priority;

/// `CU_STREAM_NON_BLOCKING`: nothing on another library's default stream orders our work.
const NON_BLOCKING: u32 = 1;
/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
const RELAXED: u32 = 2;
/// What a call can give while another library captures a graph. The context still works.
const CAPTURE_ERRORS: RangeInclusive<u32> = 900..=908;

/// It is the one that the CUDA runtime uses too, and is kept until the process ends.
pub(super) struct Context {
    pub name: String,
    pub device: c_int,
    pub handle: Handle<CUcontext>,
    pub fork_guard: ForkGuard,
    /// Loaded now, since a load can wait for running kernels. `None` if CUDA cannot compile PTX.
    pub host_copy: Option<HostCopy>,
    api: &'static Api,
    /// For pageable copies, and for asking whether the context still works.
    own_stream: Handle<CUstream>,
    fault: OnceLock<Fault>,
}

impl Context {
    pub fn new(api: &'static Api, device: c_int, name: String) -> Outcome<Self> {
        // SAFETY: it fills in the handle.
        let handle = fetch(|handle| unsafe { api.cuDevicePrimaryCtxRetain(handle, device) })?;
        let own_stream = within(api, handle, |api| create_stream(api, Priority::Normal))?;
        let host_copy = within(api, handle, HostCopy::load).ok();
        let (fork_guard, fault) = (ForkGuard::new(), OnceLock::new());
        Ok(Self {
            name,
            device,
            handle: Handle(handle),
            fork_guard,
            host_copy,
            api,
            own_stream,
            fault,
        })
    }

    /// Makes calls with this context current.
    #[inline]
    pub fn call<T>(&self, calls: impl FnOnce(&Api) -> Outcome<T>) -> Result<T> {
        self.check()?;
        within(self.api, self.handle.0, calls).map_err(|refusal| self.explain(refusal))
    }

    /// Makes the calls of a destructor, which can only leak if they fail.
    pub fn release(&self, calls: impl FnOnce(&Api) -> Outcome) {
        if let Err(error @ Error::Cuda { .. }) = self.call(calls) {
            log!(warn, "leaking an object of {}: {error}", self.name);
        }
    }

    /// A fault comes back from whichever call is next, and from every one after it.
    #[cold]
    fn explain(&self, refusal: Refusal) -> Error {
        self.poll().err().unwrap_or_else(|| self.api.error(refusal))
    }
}

impl Health for Context {
    #[inline]
    fn check(&self) -> Result<()> {
        self.fork_guard.check()?;
        match self.fault.get() {
            None => Ok(()),
            Some(fault) => Err(Error::Fault {
                device: self.name.clone(),
                fault: fault.clone(),
                page_fault: None,
                context: None,
            }),
        }
    }

    fn poll(&self) -> Result<()> {
        self.check()?;
        // SAFETY: the stream is never destroyed.
        let query = |api: &Api| unless(NOT_READY, unsafe { api.cuStreamQuery(self.own_stream.0) });
        if let Err(Refusal { code, .. }) = within(self.api, self.handle.0, query)
            && !CAPTURE_ERRORS.contains(&code)
        {
            self.fault.get_or_init(|| {
                let fault = Fault::Cuda { code, description: self.api.describe(code) };
                log!(error, "{} has stopped: {fault}", self.name);
                fault
            });
        }
        self.check()
    }

    fn fault(&self) -> Option<&Fault> {
        self.fault.get()
    }
}

impl Pageable for Context {
    fn write(&self, to: u64, from: &[u8]) -> Result<()> {
        let stream = self.own_stream.0;
        // SAFETY: the copy is over before `from` is returned.
        self.call(|api| unsafe {
            api.cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream)?;
            api.cuStreamSynchronize(stream)
        })
    }

    fn read(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let stream = self.own_stream.0;
        // SAFETY: the copy is over before `to` is returned.
        self.call(|api| unsafe {
            api.cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), stream)?;
            api.cuStreamSynchronize(stream)
        })
    }
}

pub(super) fn create_stream(api: &Api, priority: Priority) -> Outcome<Handle<CUstream>> {
    // A lower number comes first. The default, 0, is also the last.
    let priority = if priority == Priority::High { -1 } else { 0 };
    // SAFETY: it fills in the handle.
    fetch(|stream| unsafe { api.cuStreamCreateWithPriority(stream, NON_BLOCKING, priority) })
        .map(Handle)
}

/// Another library's context is put back afterwards. A thread that had none keeps ours, as it
/// would the CUDA runtime's.
#[inline]
fn within<T>(api: &Api, context: CUcontext, calls: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
    // SAFETY: it fills in the handle.
    let before = fetch(|current| unsafe { api.cuCtxGetCurrent(current) })?;
    if before == context {
        return apart_from_captures(api, calls);
    }
    // SAFETY: the context is retained for good.
    unsafe { api.cuCtxSetCurrent(context) }?;
    let outcome = apart_from_captures(api, calls);
    if !before.is_null() {
        // SAFETY: it was current a moment ago. If it is gone, its owner finds that out.
        let _ = unsafe { api.cuCtxSetCurrent(before) };
    }
    outcome
}

/// While any thread captures a graph in global mode, as PyTorch does, CUDA forbids every other
/// thread calls such as allocations and queries, and such a call spoils the capture. A thread in
/// relaxed mode is exempt. That is safe for hcq, whose streams are never part of a capture.
#[inline]
fn apart_from_captures<T>(api: &Api, calls: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
    let mut mode = RELAXED;
    // SAFETY: it swaps one number with the thread's own.
    unsafe { api.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
    let outcome = calls(api);
    // SAFETY: as above.
    let _ = unsafe { api.cuThreadExchangeStreamCaptureMode(&mut mode) };
    outcome
}
