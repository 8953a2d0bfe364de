//! How fast the virtual GPU runs kernels: on one core and on all, without and with the hazard
//! checks.
//!
//! `cargo bench --bench interpreter [-- WORD...]` runs the rows whose chip or workload has each
//! word. Each figure is the median of its runs, whose results are checked. Rates are in millions of
//! wave-instructions, for each second between GPU timestamps and for each second of the process's
//! CPU time, which a busy machine disturbs less.

#![allow(clippy::print_stdout)]

mod cpu_time;

use std::error::Error;
use std::time::Duration;

use cpu_time::cpu_time;
use hcq::{Grid, Memory, Platform};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A chip, and the kernels as built for it.
type Chip = (&'static str, &'static [u8]);

const CHIPS: [Chip; 2] = [
    ("gfx1100", include_bytes!("../kernels/interpreter_bench.hsaco")),
    ("gfx1201", include_bytes!("../kernels/interpreter_bench.gfx12.hsaco")),
];
const RUNS: usize = 11;
/// The elements of a long vector, and the side of a matrix.
const LENGTH: u32 = 1 << 22;
const SIDE: u32 = 384;

/// A kernel that computes `c` from `a`, `b` and `n`.
struct Workload {
    name: &'static str,
    kernel: &'static str,
    grid: Grid,
    n: u32,
    dispatches: u32,
    elements: u32,
    expected: fn(a: &[f32], b: &[f32], index: usize) -> f32,
}

fn sum(name: &'static str, n: u32, dispatches: u32) -> Workload {
    let grid = Grid::linear(n.div_ceil(256), n.min(256));
    let expected = |a: &[f32], b: &[f32], index: usize| a[index] + b[index];
    Workload { name, kernel: "vector_add", grid, n, dispatches, elements: n, expected }
}

fn product(kernel: &'static str, group_height: u32) -> Workload {
    let grid = Grid::new([SIDE / 16, SIDE / 16, 1], [16, group_height, 1]);
    let expected = |a: &[f32], b: &[f32], index: usize| {
        let side = SIDE as usize;
        (0..side).map(|k| a[index / side * side + k] * b[k * side + index % side]).sum()
    };
    Workload { name: kernel, kernel, grid, n: SIDE, dispatches: 1, elements: SIDE * SIDE, expected }
}

/// The instructions of one run, and the median of its elapsed time and of its CPU time.
fn measure((chip, kernels): Chip, work: &Workload, hazards: bool) -> Result<(u64, [Duration; 2])> {
    // A new machine, so that its threads inherit the cores of this one.
    let mut config = hcq::sim::Config::from_spec(&format!("chip={chip}"))?;
    config.hazards = hazards;
    let platform = Platform::new_sim(config)?;
    let (gpu, machine) = (platform.open(0)?, platform.machine().ok_or("no virtual machine")?);
    // Small whole numbers, whose sums and products are exact in any order, and in f16.
    let inputs =
        [7, 11].map(|period| Vec::from_iter((0..work.elements).map(|i| (i % period) as f32)));
    let buffer = || gpu.alloc(4 * work.elements as usize, Memory::Device);
    let (a, b, c) = (buffer()?, buffer()?, buffer()?);
    a.write(0, &inputs[0])?;
    b.write(0, &inputs[1])?;

    let kernel = gpu.load(kernels)?.kernel(work.kernel)?;
    let (start, end) = (gpu.timestamp()?, gpu.timestamp()?);
    let (mut queue, mut list) = (gpu.compute_queue()?, gpu.compute_list());
    list.timestamp(&start)?;
    for _ in 0..work.dispatches {
        // SAFETY: the kernel reads `a` and `b` and writes `c`, `elements` floats of each.
        unsafe { list.exec(&kernel, work.grid, (&c, &a, &b, work.n))? };
    }
    list.timestamp(&end)?;
    let (mut elapsed, mut cpu) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let before = cpu_time();
        queue.submit(&mut list)?;
        queue.synchronize(Duration::from_secs(60))?;
        cpu.push(cpu_time() - before);
        elapsed.push(end.since(&start)?);
    }
    let times = [elapsed, cpu].map(|mut times| *times.select_nth_unstable(RUNS / 2).1);

    let expected = (0..work.elements as usize).map(|i| (work.expected)(&inputs[0], &inputs[1], i));
    if !c.to_vec::<f32>()?.into_iter().eq(expected) {
        return Err(format!("{} computed a wrong result", work.name).into());
    }
    if let Some(report) = machine.reports().first() {
        return Err(report.to_string().into());
    }
    Ok((machine.counters().wave_instructions / RUNS as u64, times))
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let workloads = [
        sum("vector_add", LENGTH, 1),
        product("matrix_product", 16),
        product("tiled_product", 16),
        product("wmma_product", 2),
        sum("one_wave", 32, 10_000),
    ];
    let this_thread = Pid::from_raw(0);
    let (all_cores, mut one_core) = (sched_getaffinity(this_thread)?, CpuSet::new());
    one_core.set(sched_getcpu()?)?;

    println!(
        "chip     workload         cores  checks  instructions  CPU µs a dispatch  a second  \
         a CPU second"
    );
    for (chip, work) in
        CHIPS.iter().flat_map(|&chip| workloads.iter().map(move |work| (chip, work)))
    {
        let label = format!("{}  {}", chip.0, work.name);
        if !words.iter().all(|word| label.contains(word)) {
            continue;
        }
        let settings = [("one", one_core), ("all", all_cores)].map(|on| [(on, false), (on, true)]);
        for &((cores, set), hazards) in settings.as_flattened() {
            sched_setaffinity(this_thread, &set)?;
            let (instructions, [elapsed, cpu]) = measure(chip, work, hazards)?;
            let rate = |time: Duration| instructions as f64 / time.as_secs_f64() / 1e6;
            println!(
                "{label:<25} {cores:>5} {:>7} {:>13} {:>18.2} {:>9.0} {:>13.0}",
                if hazards { "on" } else { "off" },
                instructions / u64::from(work.dispatches),
                cpu.as_secs_f64() * 1e6 / f64::from(work.dispatches),
                rate(elapsed),
                rate(cpu),
            );
        }
    }
    Ok(())
}
