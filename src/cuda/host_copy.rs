//! Copies from host memory to host memory. CUDA makes its own on the calling thread, after waiting
//! for the stream, so a kernel makes ours.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::api::{Api, CUstream, Handle, Outcome, fetch};
use super::module::Entry;

const PTX: &str = concat!(include_str!("../../kernels/transfers.ptx"), "\0");
const GROUP_SIZE: u32 = 256;
const GROUP_BYTES: usize = 16 * GROUP_SIZE as usize;
/// Enough loads in flight to fill the link, and few enough to leave the GPU to other kernels.
const MOST_GROUPS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct HostCopy(Entry);

impl HostCopy {
    /// It stays loaded for as long as the current context.
    pub fn load(api: &Api) -> Outcome<Self> {
        let (image, name) = (PTX.as_ptr().cast(), c"copy".as_ptr());
        // SAFETY: both texts end in a zero, and each call fills in a handle.
        unsafe {
            let module =
                fetch(|out| api.cuModuleLoadDataEx(out, image, 0, null_mut(), null_mut()))?;
            fetch(|out| api.cuModuleGetFunction(out, module, name)).map(|entry| Self(Handle(entry)))
        }
    }

    /// # Safety
    ///
    /// The GPU reaches both ranges until the stream has made the copy.
    pub unsafe fn launch(
        self,
        api: &Api,
        stream: CUstream,
        to: u64,
        from: u64,
        len: usize,
    ) -> Outcome {
        let (Self(Handle(entry)), groups) =
            (self, len.div_ceil(GROUP_BYTES).min(MOST_GROUPS) as u32);
        // The last parameter has 32 bits, which are the first of the 64 here.
        let mut values = [to, from, len as u64, u64::from(groups * GROUP_SIZE)];
        let mut pointers = values.each_mut().map(|value| (&raw mut *value).cast::<c_void>());
        let parameters = pointers.as_mut_ptr();
        // SAFETY: these are the kernel's parameters, and it touches only the two ranges.
        unsafe {
            api.cuLaunchKernel(
                entry,
                groups,
                1,
                1,
                GROUP_SIZE,
                1,
                1,
                0,
                stream,
                parameters,
                null_mut(),
            )
        }
    }
}
