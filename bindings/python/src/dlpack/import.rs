//! Borrowing another library's memory.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::python::{DlpackStream, ImportRequest, StreamArg, consumer};
use dlpark::{AllocationDeleter, DlpackFlags};
use hcq::{Memory, Vendor};
use pyo3::ffi;
use pyo3::prelude::*;

use super::{DEFAULT_STREAM, refuse};
use crate::array::Element;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::queue::{Queue, Shared};
use crate::wait::DEFAULT_TIMEOUT;

pub fn import(
    gpu: &hcq::Device,
    array: &Bound<'_, PyAny>,
    queue: Option<&Queue>,
) -> Result<Buffer> {
    let py = array.py();
    if queue.is_some_and(|queue| !queue.is_on(gpu)) {
        return Err(refuse(format!("the queue is not one of {}", gpu.info().name)));
    }
    let request = ImportRequest::new(array.as_borrowed())?;
    let is_host = is_host_memory(gpu, request.device()?)?;
    let imported = request.import(if is_host { None } else { Some(&DefaultStream) }, None)?;
    let tensor = imported.validate().map_err(|error| refuse(error.to_string()))?;
    let (dtype, flags) = (tensor.dtype(), imported.flags());
    let element = Element::find(|named| named.dlpack.is_some_and(|known| known.matches(dtype)))
        .filter(|_| !flags.contains(DlpackFlags::IS_SUBBYTE_TYPE_PADDED))
        .ok_or_else(|| refuse(format!("hcq has no dtype for {dtype:?}")))?;
    if tensor.strides().is_some_and(|strides| !is_row_major(tensor.shape(), strides)) {
        return Err(refuse("the array is not contiguous in row-major order; make a copy that is"));
    }
    let shape: Vec<usize> = tensor.shape().iter().map(|&length| length as usize).collect();
    let (len, is_read_only) = (element.bytes_of(&shape)?, flags.contains(DlpackFlags::READ_ONLY));
    if is_read_only && !is_host {
        return Err(refuse("hcq cannot keep kernels from writing to a read-only array on a GPU"));
    }
    let address = tensor.data_ptr().expose_provenance().wrapping_add(tensor.byte_offset() as usize);
    let owner = Loan(Some(imported.into_deleter()));
    let memory = py.detach(|| {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address));
        let bytes = start.filter(|_| len > 0).map(|it| NonNull::slice_from_raw_parts(it, len));
        // SAFETY: by DLPack's rules the memory lasts until the deleter is called.
        unsafe {
            match bytes {
                _ if !is_host => gpu.wrap(address as u64, len, owner),
                Some(bytes) if is_read_only => gpu.import_read_only(bytes, owner),
                Some(bytes) => gpu.import(bytes, owner),
                None => gpu.alloc(len, Memory::Host),
            }
        }
    })?;
    if !is_host {
        wait_for_producer(py, gpu, queue)?;
    }
    Ok(Buffer { memory, element, shape })
}

fn is_host_memory(
    gpu: &hcq::Device,
    DLDevice { device_type, device_id }: DLDevice,
) -> Result<bool> {
    let name = &gpu.info().name;
    match device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Ok(true),
        DLDeviceType::CUDA
            if gpu.info().vendor == Vendor::Nvidia && device_id == gpu.index() as i32 =>
        {
            Ok(false)
        }
        DLDeviceType::CUDA => {
            Err(refuse(format!("the array is on cuda:{device_id}, not on {name}")))
        }
        DLDeviceType::ROCM => {
            Err(refuse("the array is ROCm's, which cannot share a process with hcq"))
        }
        DLDeviceType(other) => {
            Err(refuse(format!("{name} cannot reach DLPack's device type {other}")))
        }
    }
}

/// The stride of a dimension of length 1 means nothing, and libraries leave anything there.
fn is_row_major(shape: &[i64], strides: &[i64]) -> bool {
    let next = |wanted: i64, (&length, &stride): (&i64, &i64)| {
        (length == 1 || stride == wanted).then(|| wanted.saturating_mul(length))
    };
    shape.contains(&0) || shape.iter().zip(strides).rev().try_fold(1, next).is_some()
}

/// The producer has put CUDA's default stream behind its own. Without a queue to put behind that in
/// turn, the host waits, so that every queue and `Buffer.numpy` see the data.
fn wait_for_producer(py: Python<'_>, gpu: &hcq::Device, queue: Option<&Queue>) -> Result {
    // SAFETY: the default stream is every context's.
    let hold_back = |queue: &Shared| unsafe { queue.wait_for_stream(py, DEFAULT_STREAM) };
    if let Some(queue) = queue {
        return hold_back(queue.shared());
    }
    let own = Queue::copy(py.detach(|| gpu.copy_queue())?);
    hold_back(own.shared())?;
    own.shared().synchronize(py, DEFAULT_TIMEOUT)
}

struct DefaultStream;

// SAFETY: the default stream always exists, and null is how dlpark is told of it.
unsafe impl DlpackStream for DefaultStream {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(consumer::stream::cuda(std::ptr::null_mut()))
    }
}

/// hcq drops this on any thread, perhaps under its own locks. A deleter takes the GIL and runs any
/// Python code, which could deadlock there. So Python's main thread is asked to call it.
struct Loan(Option<AllocationDeleter>);

/// The deleters that are due, and whether Python has been asked to call them.
static ENDED: Mutex<(Vec<AllocationDeleter>, bool)> = Mutex::new((Vec::new(), false));

impl Drop for Loan {
    fn drop(&mut self) {
        let (deleters, is_asked) = &mut *ENDED.lock().unwrap_or_else(PoisonError::into_inner);
        deleters.extend(self.0.take());
        // SAFETY: neither call needs the GIL. If Python has no room for the request, the next loan
        // to end asks again.
        *is_asked = *is_asked
            || unsafe {
                ffi::Py_IsInitialized() != 0
                    && ffi::Py_AddPendingCall(Some(call_deleters), std::ptr::null_mut()) == 0
            };
    }
}

extern "C" fn call_deleters(_: *mut c_void) -> c_int {
    let due = std::mem::take(&mut *ENDED.lock().unwrap_or_else(PoisonError::into_inner));
    drop(due);
    0
}
