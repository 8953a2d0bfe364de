//! A model's weights on a device.

use std::path::PathBuf;

use hcq::checkpoint::{Checkpoint, Dtype, LoadOptions, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Element;
use crate::buffer::Buffer;
use crate::device::Device;
use crate::error::{Result, exception};

/// Loads a safetensors or PyTorch file, an index of shards, or a model's folder.
///
/// It gives each tensor's Buffer by its name; `only` picks some. The tensors share one allocation,
/// which is freed when the last is gone. What cannot be loaded, such as a sparse matrix, gives a
/// SkippedTensorWarning. Nothing in a pickle is run.
#[pyfunction]
#[pyo3(signature = (path, device, *, only = None))]
pub fn load_checkpoint<'py>(
    py: Python<'py>,
    path: PathBuf,
    device: &Device,
    only: Option<Vec<String>>,
) -> Result<Bound<'py, PyDict>> {
    let checkpoint = py.detach(|| Checkpoint::open(path))?;
    let names: Option<Vec<_>> = only.as_ref().map(|it| it.iter().map(String::as_str).collect());
    if names.is_none() {
        for skipped in checkpoint.skipped() {
            let message = format!("{:?} was skipped: {}", skipped.name, skipped.reason);
            let warning = PyErr::from(exception("SkippedTensorWarning", message));
            py.import("warnings")?.call_method1("warn", (warning.value(py),))?;
        }
    }
    let all = LoadOptions::default();
    let options = names.as_deref().map_or(all, |names| all.only(names));
    let tensors = PyDict::new(py);
    for tensor in py.detach(|| checkpoint.load_with(&device.0, options))?.all() {
        tensors.set_item(tensor.name(), buffer(tensor))?;
    }
    Ok(tensors)
}

fn buffer(tensor: &Tensor) -> Buffer {
    let (memory, mut shape) = (tensor.buffer().clone(), tensor.shape().to_vec());
    let name = match (tensor.dtype(), shape.last_mut()) {
        // PyTorch counts these in pairs, and so does safetensors when it loads for PyTorch.
        (Dtype::F4, Some(last)) if last.is_multiple_of(2) => {
            *last /= 2;
            "float4_e2m1fn_x2"
        }
        (dtype, _) => name(dtype),
    };
    match Element::find(|named| named.name == name) {
        Some(element) => Buffer { memory, element, shape },
        None => Buffer::of_bytes(memory),
    }
}

fn name(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::Bool => "bool",
        Dtype::U8 => "uint8",
        Dtype::U16 => "uint16",
        Dtype::U32 => "uint32",
        Dtype::U64 => "uint64",
        Dtype::I8 => "int8",
        Dtype::I16 => "int16",
        Dtype::I32 => "int32",
        Dtype::I64 => "int64",
        Dtype::F4 => "float4_e2m1fn",
        Dtype::F6E2M3 => "float6_e2m3fn",
        Dtype::F6E3M2 => "float6_e3m2fn",
        Dtype::F8E4M3 => "float8_e4m3fn",
        Dtype::F8E4M3Fnuz => "float8_e4m3fnuz",
        Dtype::F8E5M2 => "float8_e5m2",
        Dtype::F8E5M2Fnuz => "float8_e5m2fnuz",
        Dtype::F8E5M3Fnu => "float8_e5m3fnu",
        Dtype::F8E8M0 => "float8_e8m0fnu",
        Dtype::F16 => "float16",
        Dtype::Bf16 => "bfloat16",
        Dtype::F32 => "float32",
        Dtype::F64 => "float64",
        Dtype::C32 => "complex32",
        Dtype::Bc32 => "bcomplex32",
        Dtype::C64 => "complex64",
        Dtype::C128 => "complex128",
        other => other.name(),
    }
}
