//! Memory and streams that belong to another CUDA library in the process.

use cudarc::driver::{CudaContext, DevicePtr};
use hcq::{Device, Memory};

use crate::stalls::Stall;
use crate::{PASSED, TIMEOUT, Verdict, tests, words};

tests![a_foreign_stream_takes_its_turn_between_two_queues];

fn a_foreign_stream_takes_its_turn_between_two_queues(gpu: &Device) -> Verdict {
    let stream = CudaContext::new(0)?.new_stream()?;
    let (mut theirs, sevens) = (stream.clone_htod(&[1u32; 4])?, stream.clone_htod(&[7u32; 4])?);
    stream.synchronize()?;
    let address = theirs.device_ptr(&stream).0;
    // SAFETY: `theirs` has those bytes, and is declared before all that uses them.
    let wrapped = unsafe { gpu.wrap(address, 16, ()) }?;
    let result = words(gpu, Memory::Host, &[0; 4])?;
    let (mut queue, mut list) = (gpu.copy_queue()?, gpu.copy_list());
    list.copy(&result, &wrapped)?;

    let mut stall = Stall::start(gpu)?;
    // SAFETY: the stream is of this device's primary context.
    unsafe { stall.queue.make_stream_wait(stream.cu_stream().cast()) }?;
    stream.memcpy_dtod(&sevens, &mut theirs)?;
    // SAFETY: as above.
    unsafe { queue.wait_for_stream(stream.cu_stream().cast()) }?;
    queue.submit(&mut list)?;
    assert_eq!(wrapped.to_vec::<u32>()?, [1; 4], "the stream did not wait for the kernel");
    assert_eq!(result.to_vec::<u32>()?, [0; 4], "the queue did not wait for the stream");

    stall.end()?;
    queue.synchronize(TIMEOUT)?;
    assert_eq!(result.to_vec::<u32>()?, [7; 4]);
    PASSED
}
