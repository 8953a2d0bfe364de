//! Memory that a GPU can reach.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use hcq::{Buffer, Memory};

use crate::device::hcq_device;
use crate::handle::{create, get};
use crate::pointer::{array, fill, slice};
use crate::status::{Result, guard, hcq_status, invalid};

/// A run of bytes that a GPU can reach. Its memory is freed when it, its slices, and all lists and
/// unfinished work that name it are gone.
pub struct hcq_buffer;

/// Where a buffer lives.
pub type hcq_memory = u32;
/// The GPU's own memory.
pub const HCQ_MEMORY_DEVICE: hcq_memory = 0;
/// Pinned host memory, which both sides reach.
pub const HCQ_MEMORY_HOST: hcq_memory = 1;

/// Called once, when hcq no longer needs your memory. That can be later than the buffer's release,
/// within any call to hcq or on one of its threads. So it must not call hcq, nor wait for a lock that
/// is held around such calls. It may be null.
pub type hcq_release_callback = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// What a buffer is.
#[repr(C)]
pub struct hcq_buffer_info {
    size: usize,
    /// Its address as kernels see it.
    address: u64,
    bytes: usize,
    /// Where the host reaches it, for as long as it lives. Null for device memory.
    host_pointer: *mut c_void,
}

/// The caller's claim on memory that it has lent.
struct Loan {
    release: hcq_release_callback,
    context: *mut c_void,
}

// SAFETY: hcq.h says that the callback may come on any thread.
unsafe impl Send for Loan {}
// SAFETY: only its drop uses it.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller gave this function for this context.
            unsafe { release(self.context) };
        }
    }
}

/// The loan begins only once `make` has succeeded, since a failed call takes ownership of nothing.
fn borrow(
    release: hcq_release_callback,
    context: *mut c_void,
    make: impl FnOnce(Arc<OnceLock<Loan>>) -> hcq::Result<Buffer>,
) -> Result<Buffer> {
    let owner = Arc::new(OnceLock::new());
    let buffer = make(owner.clone())?;
    owner.get_or_init(|| Loan { release, context });
    Ok(buffer)
}

/// Allocates bytes with unspecified contents, aligned to at least 256. In a steady state this makes
/// no call to the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_alloc(
    device: *const hcq_device,
    bytes: usize,
    memory: hcq_memory,
    buffer: *mut *mut hcq_buffer,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(buffer, || {
            let memory = match memory {
                HCQ_MEMORY_DEVICE => Memory::Device,
                HCQ_MEMORY_HOST => Memory::Host,
                _ => return Err(invalid(format!("{memory} is not an hcq_memory"))),
            };
            Ok(get(device)?.gpu.alloc(bytes, memory)?)
        })
    }
}

/// Lets the GPU use your own host memory, at any address. It must stay mapped until `release` is
/// called. Memory that is `read_only` must not change either, and on AMD is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_import(
    device: *const hcq_device,
    start: *const c_void,
    bytes: usize,
    read_only: bool,
    release: hcq_release_callback,
    context: *mut c_void,
    buffer: *mut *mut hcq_buffer,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks, and the memory lasts as long as the loan.
    unsafe {
        create(buffer, || {
            let (gpu, bytes) = (&get(device)?.gpu, array(start.cast(), bytes, "the memory")?);
            borrow(release, context, |owner| match read_only {
                true => gpu.import_read_only(bytes, owner),
                false => gpu.import(bytes, owner),
            })
        })
    }
}

/// Makes a buffer of another library's device memory, such as that of cudaMalloc. It must stay
/// allocated until `release` is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_wrap(
    device: *const hcq_device,
    address: u64,
    bytes: usize,
    release: hcq_release_callback,
    context: *mut c_void,
    buffer: *mut *mut hcq_buffer,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks, and the memory lasts as long as the loan.
    unsafe {
        create(buffer, || {
            let gpu = &get(device)?.gpu;
            borrow(release, context, |owner| gpu.wrap(address, bytes, owner))
        })
    }
}

/// Makes a buffer of a part of another. The two share their memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_buffer_slice(
    buffer: *const hcq_buffer,
    offset: usize,
    bytes: usize,
    part: *mut *mut hcq_buffer,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe { create(part, || Ok(get(buffer)?.slice(offset..offset.saturating_add(bytes))?)) }
}

/// Describes a buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_buffer_describe(
    buffer: *const hcq_buffer,
    info: *mut hcq_buffer_info,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let buffer = get(buffer)?;
        let (address, bytes) = (buffer.address(), buffer.len());
        let host_pointer = buffer.host_pointer().map(|it| it.as_ptr().cast()).unwrap_or_default();
        fill(info, |size| Ok(hcq_buffer_info { size, address, bytes, host_pointer }))
    })
}

/// Copies bytes to a buffer, and returns when they have arrived. It does not wait for any queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_buffer_write(
    buffer: *const hcq_buffer,
    offset: usize,
    data: *const c_void,
    bytes: usize,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        Ok(get(buffer)?.write(offset, slice(data.cast::<u8>(), bytes, "the data")?)?)
    })
}

/// Copies bytes from a buffer. It does not wait for any queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_buffer_read(
    buffer: *const hcq_buffer,
    offset: usize,
    data: *mut c_void,
    bytes: usize,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        Ok(get(buffer)?.read(offset, array(data.cast::<u8>(), bytes, "the data")?.as_mut())?)
    })
}

/// Lets another device's lists name a buffer. Device memory gives HCQ_UNSUPPORTED unless the two GPUs
/// reach each other; copy through host memory then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_buffer_share(
    buffer: *const hcq_buffer,
    peer: *const hcq_device,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe { Ok(get(buffer)?.share_with(&get(peer)?.gpu)?) })
}
