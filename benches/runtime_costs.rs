//! The costs that a runtime meets, each beside the cheapest way to do the same.
//!
//! `cargo bench --bench runtime_costs -- DEVICE`; the default is the virtual GPU. There only the
//! host's times are measured, since the others would be the simulator's.

#![allow(clippy::print_stdout, reason = "it is a report")]

use std::time::{Duration, Instant};

use hcq::{Buffer, Device, Grid, Kernel, Memory, Result, Vendor};

const PATIENCE: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    let name = std::env::args().skip(1).find(|argument| argument != "--bench");
    let gpu = Device::open(name.as_deref().unwrap_or("sim:0"))?;
    let code: &[u8] = match (gpu.info().vendor, gpu.info().target.starts_with("gfx12")) {
        (Vendor::Nvidia, _) => include_bytes!("../kernels/suite.ptx"),
        (_, true) => include_bytes!("../kernels/suite.gfx12.hsaco"),
        (_, false) => include_bytes!("../kernels/suite.hsaco"),
    };
    let kernel = gpu.load(code)?.kernel("multiply_add")?;
    println!(
        "{}: {}",
        gpu.info().name,
        gpu.info().product.as_deref().unwrap_or(&gpu.info().target)
    );

    for len in [256, 64 << 10, 1 << 20, 64 << 20] {
        let time = median(21, || each(1000, || gpu.alloc(len, Memory::Device).map(drop)))?;
        println!("allocate and drop {len} bytes: {time:.0?}");
    }
    // An AMD queue keeps at most 256 MiB of a list's versions in flight. Past that a submission waits
    // for the GPU, which is not the cost that this measures.
    let (few, length_for_many) =
        if gpu.info().vendor == Vendor::Amd { (4, 5_000) } else { (5, 100_000) };
    let cases = [
        (1, 100_000, true),
        (few, 100_000, true),
        (64, length_for_many, true),
        (64, 100_000, false),
    ];
    for (depth, length, patches) in cases {
        let [short, long] =
            [100, length].map(|launches| resubmit(&gpu, &kernel, launches, depth, patches));
        let work = if patches { "swap a buffer and submit" } else { "submit unchanged" };
        println!(
            "{work}, {depth} in flight: {:.1?} in 100 launches, {:.1?} in {length}",
            short?, long?
        );
    }
    if !gpu.info().is_virtual {
        temporaries(&gpu, &kernel)?;
        ordered_write(&gpu)?;
    }
    Ok(())
}

/// The median of several measurements, after one to warm up.
fn median(count: usize, mut measure: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..=count).map(|_| measure()).collect::<Result<Vec<_>>>()?.split_off(1);
    times.sort_unstable();
    Ok(times[count / 2])
}

fn each(count: u32, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    (0..count).try_for_each(|_| work())?;
    Ok(start.elapsed() / count)
}

/// The host's time. Each launch has a buffer of its own, and the patches go backward through them.
fn resubmit(
    gpu: &Device,
    kernel: &Kernel,
    launches: usize,
    depth: u32,
    patches: bool,
) -> Result<Duration> {
    // The virtual GPU would take seconds for each submission, if the launches had any groups.
    let grid = Grid::linear(u32::from(!gpu.info().is_virtual), 1);
    let (mut queue, mut list) = (gpu.compute_queue()?, gpu.compute_list());
    let (all, input) =
        (gpu.alloc(4 * (launches + 1), Memory::Device)?, gpu.alloc(4, Memory::Device)?);
    // Wrapping gives each word a buffer of its own, without so many calls to the driver.
    // SAFETY: the word lies within its owner.
    let word = |index: usize| unsafe { gpu.wrap(all.address() + 4 * index as u64, 4, all.clone()) };
    let mut outputs = (0..=launches).map(word).collect::<Result<Vec<Buffer>>>()?;
    // SAFETY: one work-item touches one word of each buffer, and only its own output is written.
    let launch =
        |output| unsafe { list.exec_independent(kernel, grid, (output, &input, 1u32, 0u32)) };
    let slots = outputs[..launches].iter().map(launch).collect::<Result<Vec<_>>>()?;
    let mut order = (0..launches).rev().cycle();
    median(5, || {
        #[cfg(feature = "sim")]
        let hold = gpu.platform().machine().map(|machine| machine.hold_engines());
        let time = each(depth, || {
            let index = order.next().unwrap_or(0);
            if patches {
                outputs.swap(index, launches);
                // SAFETY: no other launch has that word.
                unsafe { list.patch_arg(slots[index], 0, &outputs[index]) }?;
            }
            queue.submit(&mut list)
        })?;
        #[cfg(feature = "sim")]
        drop(hold);
        queue.synchronize(PATIENCE).map(|()| time)
    })
}

/// The whole time of each launch, the GPU's included.
fn temporaries(gpu: &Device, kernel: &Kernel) -> Result<()> {
    const LAUNCHES: u32 = 5000;
    let (mut queue, mut list) = (gpu.compute_queue()?, gpu.compute_list());
    let allocate = || gpu.alloc(1 << 20, Memory::Device);
    let (input, kept) = (allocate()?, allocate()?);
    let mut run = |output: &dyn Fn() -> Result<Buffer>| {
        median(9, || {
            let start = Instant::now();
            for _ in 0..LAUNCHES {
                list.clear();
                // SAFETY: each work-item touches one word of each buffer.
                unsafe {
                    list.exec(kernel, Grid::linear(1024, 256), (output()?, &input, 1u32, 0u32))
                }?;
                queue.submit(&mut list)?;
            }
            queue.synchronize(PATIENCE).map(|()| start.elapsed() / LAUNCHES)
        })
    };
    let (with_kept, with_new) = (run(&|| Ok(kept.clone()))?, run(&allocate)?);
    println!("a launch into 1 MiB: {with_kept:.2?} if it is kept, {with_new:.2?} if it is new");
    Ok(())
}

/// Until the data is in place.
fn ordered_write(gpu: &Device) -> Result<()> {
    let data = vec![7u8; 1 << 30];
    let (buffer, gate) = (gpu.alloc(data.len(), Memory::Device)?, gpu.signal(0)?);
    let (mut queue, mut empty) = (gpu.compute_queue()?, gpu.compute_list());
    let mut rates = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..9 {
        for (way, rates) in rates.iter_mut().enumerate() {
            gate.set(0)?;
            if way == 2 {
                queue.submit_with(&mut empty, &[gate.at(1)], &[])?;
            }
            let start = Instant::now();
            if way == 0 { buffer.write(0, &data) } else { queue.write(&buffer, 0, &data) }?;
            gate.set(1)?;
            queue.synchronize(PATIENCE)?;
            rates.push(data.len() as f64 / start.elapsed().as_secs_f64() / 1e9);
        }
    }
    let [plain, idle, busy] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    });
    println!(
        "write 1 GiB: {plain:.1} GB/s by Buffer::write, {idle:.1} on an idle queue, {busy:.1} on a busy one"
    );
    Ok(())
}
