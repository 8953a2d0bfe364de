//! DLPack: lending memory to other libraries, and borrowing theirs.

mod export;
mod import;

use dlpark::ffi::DLDevice;
use hcq::{Memory, Vendor};

use crate::error::{Exception, Result, exception};

pub use export::export;
pub use import::import;

/// `CU_STREAM_LEGACY`, which is also DLPack's number for CUDA's default stream.
const DEFAULT_STREAM: usize = 1;

fn refuse(message: impl Into<String>) -> Exception {
    exception("DLPackError", message)
}

pub fn device_of(buffer: &hcq::Buffer) -> Result<DLDevice> {
    let gpu = buffer.device();
    match (buffer.memory(), gpu.info().vendor) {
        (Memory::Host, _) => Ok(DLDevice::CPU),
        (_, Vendor::Nvidia) => Ok(DLDevice::cuda(gpu.index() as i32)),
        _ => Err(refuse(
            "on AMD only host buffers cross by DLPack, since ROCm cannot share a process with hcq; \
             copy this one with `.numpy()`, or allocate with `host=True`",
        )),
    }
}
