//! Loaded PTX and cubins, and their kernels.

use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::ptr::without_provenance_mut;
use std::sync::Arc;

use super::api::{
    Api, CUfunction, CUmodule, Handle, INVALID_VALUE, NOT_FOUND, OUT_OF_MEMORY, Outcome, fetch,
    unless,
};
use super::context::Context;
use super::device::Gpu;
use super::image;
use super::memory::Allocation;
use crate::backend;
use crate::backend::grid::Grid;
use crate::backend::recording::{Function, Parameter, Signature};
use crate::error::{Error, Result, refuse};
use crate::info::Memory;

// Values of `CUjit_option`.
const ERROR_LOG_BUFFER: u32 = 5;
const ERROR_LOG_BUFFER_SIZE: u32 = 6;
// Values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const LOCAL_SIZE_BYTES: u32 = 3;
const NUM_REGS: u32 = 4;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
/// `CU_LIMIT_STACK_SIZE`.
const STACK_SIZE: u32 = 0;

const LOG_BYTES: usize = 4096;

/// A kernel's handle, which lasts as long as its module.
pub(super) type Entry = Handle<CUfunction>;

/// Dropping it waits for all of the GPU's work.
struct Loaded {
    handle: Handle<CUmodule>,
    context: Arc<Context>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: nothing names its kernels or variables any more.
        self.context.release(|api| unsafe { api.cuModuleUnload(self.handle.0) });
    }
}

pub(super) struct Module {
    handle: Handle<CUmodule>,
    /// Keeps it loaded, and has it unloaded as memory is freed.
    code: Arc<Allocation>,
    gpu: Arc<Gpu>,
}

impl Module {
    pub fn load(gpu: &Arc<Gpu>, bytes: &[u8]) -> Result<Self> {
        let image = image::prepare(bytes)?;
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES - 1)];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let loaded = gpu.context.call(|api| {
            // SAFETY: the image is whole, and the log is as long as the driver is told.
            fetch(|out| unsafe {
                api.cuModuleLoadDataEx(out, image.as_ptr().cast(), 2, options, values)
            })
        });
        let handle = match loaded {
            Err(Error::Cuda { code: OUT_OF_MEMORY, .. }) => {
                return Err(Error::out_of(Memory::Device, bytes.len()).needed_for("code"));
            }
            Err(Error::Cuda { description, .. }) => {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                let details: String = log.lines().flat_map(|line| ["\n", line]).collect();
                refuse!(
                    "the image cannot be loaded for {}: {description}{details}",
                    gpu.info.target
                )
            }
            other => Handle(other?),
        };
        let loaded = Loaded { handle, context: gpu.context.clone() };
        let code = Arc::new(Allocation::new(gpu, 0, None, bytes.len(), loaded));
        Ok(Self { handle, code, gpu: gpu.clone() })
    }

    /// Calls `find` with the name, and refuses one that the module does not have.
    fn look_up<T>(
        &self,
        what: &str,
        name: &str,
        find: impl FnOnce(&Api, &CStr) -> Outcome<T>,
    ) -> Result<T> {
        let found = match CString::new(name) {
            Ok(symbol) if !name.is_empty() => {
                self.gpu.context.call(|api| unless(NOT_FOUND, find(api, &symbol)))?
            }
            _ => None,
        };
        found.ok_or_else(|| Error::NotFound {
            name: name.into(),
            description: format!(
                "the image has no {what} called {name:?}; a C++ name is mangled unless it is \
                 declared extern \"C\""
            ),
        })
    }
}

impl backend::Module for Module {
    fn kernel_names(&self) -> Result<Vec<String>> {
        // SAFETY: the module is loaded, the array has room for `count` handles, and a name lasts as
        // long as its module.
        self.gpu.context.call(|api| unsafe {
            let count = fetch(|count| api.cuModuleGetFunctionCount(count, self.handle.0))?;
            let mut functions = vec![std::ptr::null_mut(); count as usize];
            if count > 0 {
                api.cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.handle.0)?;
            }
            let name = |function| {
                Ok(CStr::from_ptr(fetch(|name| api.cuFuncGetName(name, function))?)
                    .to_string_lossy()
                    .into())
            };
            functions.into_iter().map(name).collect()
        })
    }

    /// CUDA loads a kernel's code here at the latest, so no launch has to.
    fn function(&self, name: &str, stack_bytes: Option<u32>) -> Result<Arc<dyn Function>> {
        let entry = self.look_up("kernel", name, |api, symbol| {
            // SAFETY: the module is loaded, and the call fills in the handle.
            fetch(|out| unsafe { api.cuModuleGetFunction(out, self.handle.0, symbol.as_ptr()) })
        })?;
        let signature = self.gpu.context.call(|api| {
            stack_bytes.map_or(Ok(()), |bytes| raise_stack_limit(api, bytes as usize))?;
            // SAFETY: the module is loaded.
            unsafe { signature(api, entry, name, &self.gpu) }
        })?;
        Ok(Arc::new(Kernel {
            entry: Handle(entry),
            signature,
            gpu: self.gpu.clone(),
            _code: self.code.clone(),
        }))
    }

    fn global(&self, name: &str) -> Result<(Arc<dyn backend::Allocation>, Range<usize>)> {
        let mut len = 0;
        let address = self.look_up("variable", name, |api, symbol| {
            // SAFETY: the module is loaded, and the call fills in two numbers.
            fetch(|out| unsafe {
                api.cuModuleGetGlobal_v2(out, &mut len, self.handle.0, symbol.as_ptr())
            })
        })?;
        Ok((Arc::new(Allocation::new(&self.gpu, address, None, 0, self.code.clone())), 0..len))
    }
}

pub(super) struct Kernel {
    pub entry: Entry,
    signature: Signature,
    gpu: Arc<Gpu>,
    _code: Arc<Allocation>,
}

impl Function for Kernel {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn occupancy(&self, grid: Grid) -> Result<u32> {
        let (size, shared) =
            (grid.group_size.iter().product::<u32>() as c_int, grid.dynamic_lds_bytes as usize);
        let each = self.gpu.context.call(|api| {
            // SAFETY: the module is loaded, and the call fills in one number.
            fetch(|out| unsafe {
                api.cuOccupancyMaxActiveBlocksPerMultiprocessor(out, self.entry.0, size, shared)
            })
        })?;
        Ok(each.unsigned_abs() * self.gpu.info.compute_units)
    }
}

/// The limit holds for every kernel of the context, so it is never lowered.
fn raise_stack_limit(api: &Api, bytes: usize) -> Outcome {
    // SAFETY: the first fills in one number, and the second takes no pointers.
    unsafe {
        let limit = fetch(|limit| api.cuCtxGetLimit(limit, STACK_SIZE))?;
        if bytes > limit { api.cuCtxSetLimit(STACK_SIZE, bytes) } else { Ok(()) }
    }
}

/// Also lets the kernel have all the shared memory that there is, not only the first 48 KiB.
///
/// # Safety
///
/// The function's module is loaded.
unsafe fn signature(
    api: &Api,
    entry: CUfunction,
    name: &str,
    Gpu { limits, info, .. }: &Gpu,
) -> Outcome<Signature> {
    let attribute = |number| {
        // SAFETY: it fills in one number.
        fetch(|out| unsafe { api.cuFuncGetAttribute(out, number, entry) }).map(c_int::unsigned_abs)
    };
    let static_lds_bytes = attribute(SHARED_SIZE_BYTES)?;
    let dynamic_lds_bytes = limits.shared_bytes.saturating_sub(static_lds_bytes);
    // SAFETY: it takes no pointers but the function.
    unsafe {
        api.cuFuncSetAttribute(entry, MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_lds_bytes as c_int)
    }?;

    let mut parameters = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: it fills in two numbers.
        let found =
            unsafe { api.cuFuncGetParamInfo(entry, parameters.len(), &mut offset, &mut size) };
        if unless(INVALID_VALUE, found)?.is_none() {
            break;
        }
        parameters.push(Parameter {
            offset,
            size,
            label: format!("b{}", size * 8),
            is_pointer: false,
            number: None,
        });
    }
    Ok(Signature {
        name: name.into(),
        parameter_bytes: parameters.last().map_or(0, |last| last.offset + last.size),
        parameters: Some(parameters),
        max_groups: limits.groups,
        max_group_extent: limits.group_extent,
        max_group_size: attribute(MAX_THREADS_PER_BLOCK)?,
        required_group_size: None,
        static_lds_bytes,
        max_lds_bytes: limits.shared_bytes,
        wave_size: info.wave_size,
        registers: attribute(NUM_REGS)?,
        scratch_bytes: attribute(LOCAL_SIZE_BYTES)?,
    })
}
