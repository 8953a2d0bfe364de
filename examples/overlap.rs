//! Three queues form a pipeline: one chunk goes up while another is scaled and a third comes down.

#![allow(clippy::print_stdout)]

mod common;

use hcq::profile::Profiler;
use hcq::{Grid, Memory};

const CHUNKS: usize = 8;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gpu = common::open()?;
    let scale = common::kernel(&gpu, "scale")?;
    // A chunk must take longer to move than the lists take to submit.
    let chunk_floats: u32 = if gpu.info().is_virtual { 1 << 18 } else { 1 << 23 };
    let chunk_bytes = chunk_floats as usize * 4;
    let numbers: Vec<f32> = (0..CHUNKS * chunk_bytes / 4).map(|number| number as f32).collect();
    let on_host = gpu.alloc(CHUNKS * chunk_bytes, Memory::Host)?;
    let on_device = gpu.alloc(CHUNKS * chunk_bytes, Memory::Device)?;
    on_host.write(0, &numbers)?;

    // Each timeline counts the chunks that have passed its stage.
    let (uploaded, scaled, downloaded) = (gpu.timeline(0)?, gpu.timeline(0)?, gpu.timeline(0)?);
    let (mut upload, mut compute, mut download) =
        (gpu.copy_list(), gpu.compute_list(), gpu.copy_list());
    for (count, start) in (1..).zip((0..on_host.len()).step_by(chunk_bytes)) {
        let host = on_host.slice(start..start + chunk_bytes)?;
        let device = on_device.slice(start..start + chunk_bytes)?;
        upload.copy(&device, &host)?;
        upload.signal(&uploaded, count)?;

        compute.wait(&uploaded, count)?;
        let grid = Grid::covering(chunk_floats, 256);
        // SAFETY: the kernel touches the floats of one chunk.
        unsafe { compute.exec(&scale, grid, (&device, 2f32, chunk_floats)) }?;
        compute.signal(&scaled, count)?;

        download.wait(&scaled, count)?;
        download.copy(&host, &device)?;
        download.signal(&downloaded, count)?;
    }

    let profiler = Profiler::start([&gpu])?;
    let mut queues = (gpu.copy_queue()?, gpu.compute_queue()?, gpu.copy_queue()?);
    queues.0.submit(&mut upload)?;
    queues.1.submit(&mut compute)?;
    queues.2.submit(&mut download)?;
    downloaded.wait(CHUNKS as u64, common::TIMEOUT)?;
    let events = profiler.finish().events;

    assert!(on_host.to_vec::<f32>()?.into_iter().eq(numbers.iter().map(|number| number * 2.0)));
    let busy: u64 = events.iter().map(|event| event.end_ns - event.start_ns).sum();
    let start = events.iter().map(|event| event.start_ns).min().ok_or("nothing ran")?;
    let end = events.iter().map(|event| event.end_ns).max().ok_or("nothing ran")?;
    println!("the queues did {} µs of work in {} µs", busy / 1000, (end - start) / 1000);
    Ok(())
}
