//! A model's weights on a device.

use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use hcq::checkpoint::Tensors;

use crate::buffer::hcq_buffer;
use crate::device::hcq_device;
use crate::handle::{create, get, new_handle};
use crate::pointer::{c_str, fill, output};
use crate::status::{c_string, guard, hcq_status, invalid};

/// The tensors of a checkpoint, in device memory.
pub struct hcq_checkpoint;

pub(crate) struct Checkpoint {
    tensors: Tensors,
    /// The name and type of each tensor, and then the name and reason of each that was skipped.
    texts: Vec<[CString; 2]>,
}

/// One tensor of a checkpoint. The strings and the shape last as long as the checkpoint's handle.
#[repr(C)]
pub struct hcq_tensor {
    size: usize,
    name: *const c_char,
    /// Why it could not be loaded, as a sparse matrix cannot, or null if it was. If this is not null,
    /// all that follow are.
    skipped: *const c_char,
    /// As safetensors spells it, such as "BF16".
    dtype: *const c_char,
    shape: *const usize,
    rank: usize,
    /// Its row-major elements. This is a new handle, which you release.
    buffer: *mut hcq_buffer,
}

/// Loads a safetensors or PyTorch file, an index of shards, or a model's folder, and gives the number
/// of its tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_checkpoint_load(
    device: *const hcq_device,
    path: *const c_char,
    checkpoint: *mut *mut hcq_checkpoint,
    count: *mut usize,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(checkpoint, || {
            let (gpu, count) = (&get(device)?.gpu, output(count)?);
            let path = OsStr::from_bytes(c_str(path, "the path")?.to_bytes());
            let opened = hcq::checkpoint::Checkpoint::open(path)?;
            let tensors = opened.load(gpu)?;
            let loaded = tensors.all().iter().map(|tensor| [tensor.name(), tensor.dtype().name()]);
            let skipped = opened.skipped().iter().map(|it| [&*it.name, &*it.reason]);
            let texts: Vec<_> = loaded.chain(skipped).map(|pair| pair.map(c_string)).collect();
            count.write(texts.len());
            Ok(Checkpoint { tensors, texts })
        })
    }
}

/// Gives the tensor at `index`, counted from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_checkpoint_tensor(
    checkpoint: *const hcq_checkpoint,
    index: usize,
    tensor: *mut hcq_tensor,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let Checkpoint { tensors, texts } = get(checkpoint)?;
        let Some([name, detail]) = texts.get(index) else {
            return Err(invalid(format!("there is no tensor {index} among {}", texts.len())));
        };
        let (name, detail, loaded) = (name.as_ptr(), detail.as_ptr(), tensors.all().get(index));
        fill(tensor, |size| {
            Ok(hcq_tensor {
                size,
                name,
                skipped: loaded.map_or(detail, |_| null()),
                dtype: loaded.map_or(null(), |_| detail),
                shape: loaded.map_or(null(), |it| it.shape().as_ptr()),
                rank: loaded.map_or(0, |it| it.shape().len()),
                buffer: loaded.map(|it| new_handle(it.buffer().clone())).unwrap_or_default(),
            })
        })
    })
}
