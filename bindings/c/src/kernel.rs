//! Loaded code.

use std::ffi::{c_char, c_void};

use crate::buffer::hcq_buffer;
use crate::device::hcq_device;
use crate::handle::{create, get};
use crate::pointer::{fill, slice, text};
use crate::status::{guard, hcq_status};

/// A code object in a device's memory.
pub struct hcq_program;

/// A kernel of a program, which it keeps loaded.
pub struct hcq_kernel;

pub(crate) struct Kernel {
    pub kernel: hcq::Kernel,
    offsets: Vec<usize>,
    sizes: Vec<usize>,
}

/// What a kernel needs. The arrays last as long as its handle.
#[repr(C)]
pub struct hcq_kernel_info {
    size: usize,
    /// The number of its arguments, or 0 if its code object does not describe them.
    arg_count: usize,
    /// Where each lies in a packed block, and its size in bytes.
    arg_offsets: *const usize,
    arg_sizes: *const usize,
    max_group_size: u32,
    static_lds_bytes: u32,
    wave_size: u32,
    /// The registers and the private memory of each work-item.
    registers: u32,
    scratch_bytes: u32,
}

/// Loads a code object, or on an NVIDIA GPU, PTX, a cubin or a fatbin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_load(
    device: *const hcq_device,
    code: *const c_void,
    bytes: usize,
    program: *mut *mut hcq_program,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(program, || Ok(get(device)?.gpu.load(slice(code.cast(), bytes, "the code")?)?))
    }
}

/// Finds a kernel by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_program_kernel(
    program: *const hcq_program,
    name: *const c_char,
    kernel: *mut *mut hcq_kernel,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(kernel, || {
            let kernel = get(program)?.kernel(text(name, "the name")?)?;
            let parameters = kernel.parameters().unwrap_or_default().iter();
            let (offsets, sizes) = parameters.map(|it| (it.offset, it.size)).unzip();
            Ok(Kernel { kernel, offsets, sizes })
        })
    }
}

/// Finds the memory of a global variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_program_global(
    program: *const hcq_program,
    name: *const c_char,
    buffer: *mut *mut hcq_buffer,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe { create(buffer, || Ok(get(program)?.global(text(name, "the name")?)?)) }
}

/// Describes a kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_kernel_describe(
    kernel: *const hcq_kernel,
    info: *mut hcq_kernel_info,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let Kernel { kernel, offsets, sizes } = get(kernel)?;
        fill(info, |size| {
            Ok(hcq_kernel_info {
                size,
                arg_count: offsets.len(),
                arg_offsets: offsets.as_ptr(),
                arg_sizes: sizes.as_ptr(),
                max_group_size: kernel.max_group_size(),
                static_lds_bytes: kernel.static_lds_bytes(),
                wave_size: kernel.wave_size(),
                registers: kernel.registers(),
                scratch_bytes: kernel.scratch_bytes(),
            })
        })
    })
}
