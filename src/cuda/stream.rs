//! The CUDA calls behind a queue.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
use cudarc::driver::sys::CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64;

use super::api::{Api, CUDA_MEMCPY2D, CUstream, CUstreamBatchMemOpParams, Handle, Outcome};
use super::context::{Context, create_stream};
use super::plan::{Plan, Step, Work};
use super::schedule::Issuer;
use crate::backend::recording::Rows;
use crate::error::Result;
use crate::info::Priority;

/// `CU_STREAM_WAIT_VALUE_GEQ`.
pub(super) const AT_LEAST: u32 = 0;
/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`.
const LARGEST_PITCH: usize = i32::MAX as usize;

pub(super) struct Stream {
    handle: Handle<CUstream>,
    /// Kept between calls for its capacity.
    batch: Vec<CUstreamBatchMemOpParams>,
    context: Arc<Context>,
}

impl Stream {
    pub fn new(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        let handle = context.call(|api| create_stream(api, priority))?;
        Ok(Self { handle, batch: Vec::new(), context: context.clone() })
    }
}

impl Issuer for Stream {
    fn run(&mut self, plan: &Plan, index: usize) -> Result<usize> {
        let (context, stream) = (&self.context, self.handle.0);
        if let Some(run) = plan.run_with(index).map(|place| &plan.runs[place]) {
            run.launch(plan, stream)?;
            return Ok(run.steps.end - index);
        }
        let Step::Work(work) = &plan.steps[index] else { return Ok(1) };
        match *work {
            Work::Launch(ref launch) => context.call(|api| {
                launch.with_parameters(plan, |node| {
                    // SAFETY: whoever recorded the launch has vouched for it.
                    unsafe {
                        api.cuLaunchKernel(
                            node.func,
                            node.gridDimX,
                            node.gridDimY,
                            node.gridDimZ,
                            node.blockDimX,
                            node.blockDimY,
                            node.blockDimZ,
                            node.sharedMemBytes,
                            stream,
                            node.kernelParams,
                            node.extra,
                        )
                    }
                })
            }),
            Work::WaitForEvent(ref event) => event.hold(stream),
            Work::Timestamp(ref stamp) => stamp.record(stream),
            Work::Copy { to, from, len, within_host } => {
                let kernel = context.host_copy.filter(|_| within_host);
                // SAFETY: the API keeps both ranges allocated until the submission has finished.
                context.call(|api| unsafe {
                    match kernel {
                        Some(kernel) => kernel.launch(api, stream, to, from, len),
                        None => api.cuMemcpyAsync(to, from, len, stream),
                    }
                })
            }
            // SAFETY: as above.
            Work::CopyRows(rows) => context.call(|api| unsafe { copy_rows(api, rows, stream) }),
            Work::Fill(fill) => {
                let (to, len, word) = fill.words();
                // SAFETY: as above.
                context.call(|api| unsafe {
                    if len > 0 {
                        api.cuMemsetD32Async(to, word, len / size_of::<u32>(), stream)?;
                    }
                    fill.odd_bytes()
                        .try_for_each(|(to, byte)| api.cuMemsetD8Async(to, byte, 1, stream))
                })
            }
        }?;
        Ok(1)
    }

    fn wait(&mut self, address: u64, value: u64) -> Result<()> {
        let stream = self.handle.0;
        // SAFETY: the word's page is never freed.
        self.context
            .call(|api| unsafe { api.cuStreamWaitValue64_v2(stream, address, value, AT_LEAST) })
    }

    fn store(&mut self, stores: &[(u64, u64)]) -> Result<()> {
        self.batch.clear();
        self.batch.extend(stores.iter().map(|&(address, value)| {
            // With no flag set, a system-wide memory barrier comes before the store.
            let mut operation = CUstreamBatchMemOpParams { pad: [0; 6] };
            operation.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
            operation.writeValue.address = address;
            operation.writeValue.__bindgen_anon_1.value64 = value;
            operation
        }));
        let (stream, count, batch) = (self.handle.0, stores.len() as u32, self.batch.as_mut_ptr());
        // SAFETY: the batch has that many entries, and the words' pages are never freed.
        self.context.call(|api| unsafe { api.cuStreamBatchMemOp_v2(stream, count, batch, 0) })
    }
}

/// # Safety
///
/// The rows stay allocated until the stream has copied them.
unsafe fn copy_rows(api: &Api, rows: Rows, stream: CUstream) -> Outcome {
    if rows.count == 1 || rows.to_pitch > LARGEST_PITCH {
        // SAFETY: as the caller promises.
        let copy = |(to, from)| unsafe { api.cuMemcpyAsync(to, from, rows.len, stream) };
        return rows.addresses().try_for_each(copy);
    }
    let copy = CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: CU_MEMORYTYPE_UNIFIED,
        srcHost: null_mut(),
        srcDevice: rows.from,
        srcArray: null_mut(),
        srcPitch: rows.from_pitch,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: CU_MEMORYTYPE_UNIFIED,
        dstHost: null_mut(),
        dstDevice: rows.to,
        dstArray: null_mut(),
        dstPitch: rows.to_pitch,
        WidthInBytes: rows.len,
        Height: rows.count,
    };
    // SAFETY: as the caller promises. CUDA reads the description before it returns.
    unsafe { api.cuMemcpy2DAsync_v2(&copy, stream) }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is its last use. CUDA lets its work finish, without waiting for that.
        self.context.release(|api| unsafe { api.cuStreamDestroy_v2(self.handle.0) });
    }
}
