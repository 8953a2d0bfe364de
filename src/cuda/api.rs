//! The functions of the CUDA driver that hcq calls.
//!
//! cudarc finds the library and describes its types. Its own wrappers would not do: they panic on
//! a missing symbol, come and go with the CUDA version that a project pins, and return an enum for
//! which a newer driver's code is undefined behaviour.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::LazyLock;

pub(super) use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY2D, CUcontext, CUevent, CUfunction, CUgraph, CUgraphExec,
    CUgraphNode, CUmemAllocationProp, CUmodule, CUstream, CUstreamBatchMemOpParams,
};

use crate::error::{Error, Obstacle, Result};

// Values of `CUresult`.
pub(super) const INVALID_VALUE: u32 = 1;
pub(super) const OUT_OF_MEMORY: u32 = 2;
const STUB_LIBRARY: u32 = 34;
const NO_DEVICE: u32 = 100;
pub(super) const OPERATING_SYSTEM: u32 = 304;
pub(super) const NOT_FOUND: u32 = 500;
pub(super) const NOT_READY: u32 = 600;
pub(super) const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;

/// A call that did not succeed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    pub call: &'static str,
    pub code: u32,
}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

/// A handle of the driver, which takes it from any thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Handle<T>(pub T);

// SAFETY: it is opaque to us, and the driver locks what it stands for.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        #[allow(non_snake_case, reason = "these are the library's symbols")]
        pub(super) struct Api {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments, reason = "as in cuda.h")]
        impl Api {
            /// Fails with the name of a missing symbol.
            ///
            /// # Safety
            ///
            /// The library is present.
            unsafe fn resolve() -> Result<Self, &'static str> {
                // SAFETY: the library is never unloaded, and the types are those of cuda.h.
                unsafe {
                    let library = cudarc::driver::sys::culib();
                    Ok(Self {$(
                        $name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,
                    )*})
                }
            }

            $(#[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> Outcome {
                // SAFETY: the caller keeps the function's contract.
                match unsafe { (self.$name)($($argument),*) } {
                    0 => Ok(()),
                    code => Err(Refusal { call: stringify!($name), code }),
                }
            })*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(code: u32, text: *mut *const c_char);
    cuGetErrorString(code: u32, text: *mut *const c_char);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: c_int);

    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    cuCtxGetLimit(value: *mut usize, limit: c_uint);
    cuCtxSetLimit(limit: c_uint, value: usize);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemGetAllocationGranularity(bytes: *mut usize, of: *const CUmemAllocationProp, kind: c_uint);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(host: *mut c_void);
    cuMemHostRegister_v2(host: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostUnregister(host: *mut c_void);
    cuMemHostGetDevicePointer_v2(address: *mut u64, host: *mut c_void, flags: c_uint);

    cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream);
    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: u64, byte: u8, bytes: usize, stream: CUstream);
    cuMemsetD32Async(to: u64, pattern: c_uint, words: usize, stream: CUstream);

    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitValue64_v2(stream: CUstream, address: u64, value: u64, flags: c_uint);
    cuStreamBatchMemOp_v2(
        stream: CUstream, count: c_uint, operations: *mut CUstreamBatchMemOpParams, flags: c_uint,
    );

    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void,
        count: c_uint, options: *mut c_uint, values: *mut *mut c_void,
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleGetFunctionCount(count: *mut c_uint, module: CUmodule);
    cuModuleEnumerateFunctions(functions: *mut CUfunction, count: c_uint, module: CUmodule);
    cuFuncGetName(name: *mut *const c_char, function: CUfunction);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, block_size: c_int, shared_bytes: usize,
    );
    cuModuleGetGlobal_v2(address: *mut u64, len: *mut usize, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: c_uint, value: c_int);
    cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    cuLaunchKernel(
        function: CUfunction, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint,
        size_x: c_uint, size_y: c_uint, size_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );

    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    // These two read the first version of the parameters, with which every later one starts.
    cuGraphAddKernelNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        parameters: *const CUDA_KERNEL_NODE_PARAMS,
    );
    cuGraphExecKernelNodeSetParams(
        instance: CUgraphExec, node: CUgraphNode, parameters: *const CUDA_KERNEL_NODE_PARAMS,
    );
    cuGraphInstantiateWithFlags(instance: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(instance: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(instance: CUgraphExec);
}

impl Api {
    /// Loads and starts the driver, the first time.
    pub fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(Api::load);
        API.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let unavailable = |obstacle, cause: String, remedy: &str| Error::Unavailable {
            obstacle,
            cause,
            remedy: remedy.into(),
        };
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        if !unsafe { cudarc::driver::sys::is_culib_present() } {
            let cause = "the CUDA driver (libcuda.so.1) is not installed".into();
            let remedy = "Install NVIDIA's driver; start a container with `--gpus all`";
            return Err(unavailable(Obstacle::Absent, cause, remedy));
        }
        // SAFETY: the library is present.
        let api = unsafe { Self::resolve() }.map_err(|symbol| {
            let cause = format!("the CUDA driver is too old: it has no {symbol}");
            unavailable(Obstacle::Unsupported, cause, "Install version 550 (CUDA 12.4) or later")
        })?;
        // SAFETY: it takes no pointers.
        let Err(Refusal { code, .. }) = (unsafe { api.cuInit(0) }) else { return Ok(api) };
        let (obstacle, remedy) = match code {
            NO_DEVICE => (Obstacle::Absent, "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
            STUB_LIBRARY => (Obstacle::Absent, "Take the toolkit's stubs out of LD_LIBRARY_PATH"),
            _ => (Obstacle::Busy, "Check `nvidia-smi`, and reboot if the driver was updated"),
        };
        Err(unavailable(obstacle, format!("CUDA does not start: {}", api.describe(code)), remedy))
    }

    pub fn error(&self, Refusal { call, code }: Refusal) -> Error {
        Error::Cuda { call: call.trim_end_matches("_v2"), code, description: self.describe(code) }
    }

    pub fn describe(&self, code: u32) -> String {
        let (mut name, mut words) = (null(), null());
        // SAFETY: on success, each gives a string that lasts as long as the library.
        unsafe {
            match self.cuGetErrorName(code, &mut name).and(self.cuGetErrorString(code, &mut words))
            {
                Ok(()) => {
                    let [name, words] = [name, words].map(|text| CStr::from_ptr(text));
                    format!("{} ({})", words.to_string_lossy(), name.to_string_lossy())
                }
                Err(_) => format!("CUDA error {code}"),
            }
        }
    }
}

/// Runs a call that fills in one value.
pub(super) fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Outcome) -> Outcome<T> {
    let mut value = T::default();
    call(&mut value)?;
    Ok(value)
}

/// `None` for the one refusal that is an answer, not a failure.
pub(super) fn unless<T>(code: u32, outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(refusal) if refusal.code == code => Ok(None),
        other => other.map(Some),
    }
}
