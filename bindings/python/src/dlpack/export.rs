//! Lending a buffer to another library.

use dlpark::ffi::{DLDataType, DLDevice};
use dlpark::metadata::Dynamic;
use dlpark::python::{CudaStreamRequest, ExportRequest};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::prelude::*;

use super::{DEFAULT_STREAM, device_of, refuse};
use crate::array::{Element, Named};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::queue::Shared;
use crate::wait::DEFAULT_TIMEOUT;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: usize = 2;

pub fn export(py: Python<'_>, buffer: &Buffer, request: &ExportRequest<'_>) -> Result<Py<PyAny>> {
    let Buffer { memory, element, .. } = buffer;
    let device = device_of(memory)?;
    let &Element::Named(&Named { dlpack: Some(dtype), .. }) = element else {
        return Err(refuse(format!("DLPack has no {element}; take `.view(\"uint8\")`")));
    };
    let flags = if memory.is_read_only() { DlpackFlags::READ_ONLY } else { DlpackFlags::empty() };
    request.validate_zero_copy(device, flags).map_err(|it| refuse(it.value(py).to_string()))?;
    order_after_queues(py, memory.device(), device, request)?;
    if device != DLDevice::CPU {
        memory.bypass_cache();
    }
    let legacy = || Ok(describe(buffer, device, dtype, flags)?);
    let versioned = || Ok(describe(buffer, device, dtype, flags)?);
    Ok(request.export_zero_copy(py, device, flags, legacy, versioned)?)
}

/// A list does not tell which buffers it writes, so the consumer comes after every queue.
fn order_after_queues(
    py: Python<'_>,
    gpu: &hcq::Device,
    device: DLDevice,
    request: &ExportRequest<'_>,
) -> Result {
    let stream = match request.cuda_stream()? {
        CudaStreamRequest::NoSync => return Ok(()),
        CudaStreamRequest::Omitted | CudaStreamRequest::LegacyDefault => DEFAULT_STREAM,
        CudaStreamRequest::PerThreadDefault => PER_THREAD_STREAM,
        CudaStreamRequest::Pointer(stream) => stream,
    };
    Shared::busy_on(py, gpu).iter().try_for_each(|queue| match device == DLDevice::CPU {
        true => queue.synchronize(py, DEFAULT_TIMEOUT),
        // SAFETY: by DLPack's rules the stream is one of this device.
        false => unsafe { queue.make_stream_wait(py, stream) },
    })
}

fn describe<M: ManagedTensorBase>(
    Buffer { memory, shape, .. }: &Buffer,
    device: DLDevice,
    dtype: DLDataType,
    flags: DlpackFlags,
) -> Result<Managed<M>> {
    let data = match memory.host_pointer() {
        Some(bytes) => bytes.as_ptr().cast(),
        // Only a forked child lacks a host buffer's pointer, and `check` says so.
        None if device == DLDevice::CPU => {
            memory.device().check()?;
            return Err(refuse("the host cannot reach this buffer"));
        }
        None => std::ptr::with_exposed_provenance_mut(memory.address() as usize),
    };
    let tensor = Dynamic::compact(&shape[..]).initialize_as::<M>(Box::new(memory.clone()));
    let mut tensor = tensor.map_err(|error| refuse(error.to_string()))?;
    tensor.set_data(data).set_device(device).set_dtype(dtype);
    tensor.set_flags(flags).map_err(|error| refuse(error.to_string()))?;
    // SAFETY: the tensor owns a reference to the memory, which its shape and dtype fill exactly.
    Ok(unsafe { tensor.finish() })
}
