//! `hcq bench`

mod plot;
mod table;

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use hcq::Device;
use hcq::internal::bench::{
    self, CopyOptions, HostCopyOptions, Options, Placement, Report, Skipped,
};

use crate::checkpoint::make;
use crate::choice::{self, DeviceChoice, PeerChoice};
use crate::destination::expect_apart;
use crate::output::{self, Failure, Output};
use crate::profile::ProfileChoice;
use crate::size;
use plot::PlotChoice;
use table::table;

const MAX_SAMPLES: u64 = 1_000_000;
const VIRTUAL_NOTE: &str =
    "This GPU is virtual: the device's rates and times describe the simulator, not a card.";
const PROFILED_NOTE: &str = "The figures include the cost of profiling.";

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// The copy engines: to, from and both ways, on the device, and between peers
    Copy {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        peer: PeerChoice,
        /// Such as 4096,64K,1.5G,2GB [default: 4K to 1G, or to 16M on a virtual GPU]
        #[arg(long, value_delimiter = ',', value_parser = size::parse)]
        sizes: Option<Vec<usize>>,
        /// Samples for each row
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = count())]
        iters: usize,
        /// Use only this engine [default: engine 0, and all engines striped]
        #[arg(long, value_name = "N")]
        engine: Option<u32>,
        #[command(flatten)]
        plot: PlotChoice,
    },
    /// Peak arithmetic: WMMA, dual-issue and single-issue loops
    Flops {
        #[command(flatten)]
        target: Target,
        /// Samples for each row
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = count())]
        iters: usize,
    },
    /// Pageable, pinned and staged copies, and the time for which the caller is blocked
    HostCopy {
        #[command(flatten)]
        target: Target,
        /// Such as 4096,64K,1.5G,2GB [default: 1M,16M,256M,1G, or 1M,16M on a virtual GPU]
        #[arg(long, value_delimiter = ',', value_parser = size::parse)]
        sizes: Option<Vec<usize>>,
        /// Samples for each row; 0 takes as many as move 4 GiB, but from 3 to 200
        #[arg(long, value_name = "N", default_value_t = 0)]
        #[arg(value_parser = RangedU64ValueParser::<usize>::from(0..=MAX_SAMPLES))]
        iters: usize,
        #[command(flatten)]
        plot: PlotChoice,
    },
    /// Recording, submitting, a signal's round trip, and a chain of dispatches
    Latency {
        #[command(flatten)]
        target: Target,
        /// Samples for each row
        #[arg(long, value_name = "N", default_value_t = 30, value_parser = count())]
        iters: usize,
    },
    /// A file to the GPU by each strategy, cold and warm
    Load {
        /// Any file; it is evicted from the page cache, and never written
        file: PathBuf,
        #[command(flatten)]
        target: Target,
        /// Samples for each row
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = count())]
        iters: usize,
    },
    /// The host's page faults and time: ways to read a file, and new memory with and without THP
    Pages {
        /// It is evicted from the page cache, and never written [default: a temporary checkpoint]
        file: Option<PathBuf>,
        /// Of the new memory, and of the temporary checkpoint
        #[arg(long, default_value = "512M", value_parser = size::parse)]
        size: usize,
        /// Samples for each row
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = count())]
        iters: usize,
    },
}

/// What is measured.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    profile: ProfileChoice,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=MAX_SAMPLES).into()
}

pub fn run(benchmark: Benchmark, output: &Output) -> Result<(), Failure> {
    match benchmark {
        Benchmark::Copy { target, peer, sizes, iters, engine, plot } => {
            let device = target.device.open()?;
            let mut options = CopyOptions::new(&device);
            options.sizes = sizes.unwrap_or(options.sizes);
            options.iterations = iters;
            options.engine = engine;
            options.peer = peer.open(&device)?;
            let run = Run { peer: options.peer.as_ref(), ..Run::on(&device, &target, output) };
            run.sweep(&plot, || bench::copy(&device, &options, show_progress))
        }
        Benchmark::Flops { target, iters } => {
            let device = target.device.open()?;
            Run::on(&device, &target, output).report(|| bench::flops(&device, Options::new(iters)))
        }
        Benchmark::HostCopy { target, sizes, iters, plot } => {
            let device = target.device.open()?;
            let mut options = HostCopyOptions::new(&device);
            options.sizes = sizes.unwrap_or(options.sizes);
            options.iterations = (iters > 0).then_some(iters);
            let measure = || bench::host_copy(&device, &options, show_progress);
            Run::on(&device, &target, output).sweep(&plot, measure)
        }
        Benchmark::Latency { target, iters } => {
            let device = target.device.open()?;
            Run::on(&device, &target, output)
                .report(|| bench::latency(&device, Options::new(iters)))
        }
        Benchmark::Load { file, target, iters } => {
            expect_apart(target.profile.path(), [&*file])?;
            let device = target.device.open()?;
            let measure = || bench::load(&device, &file, Options::new(iters), show_progress);
            Run::on(&device, &target, output).report(measure)
        }
        Benchmark::Pages { file, size, iters } => pages(file, size, iters, output),
    }
}

/// A benchmark of a device.
struct Run<'a> {
    device: &'a Device,
    peer: Option<&'a Device>,
    profile: &'a ProfileChoice,
    output: &'a Output,
}

impl<'a> Run<'a> {
    fn on(device: &'a Device, target: &'a Target, output: &'a Output) -> Self {
        Self { device, peer: None, profile: &target.profile, output }
    }

    fn report(&self, measure: impl FnOnce() -> hcq::Result<Report>) -> Result<(), Failure> {
        self.measure(measure, |report| print(self.device, report, self.output))
    }

    fn sweep(
        &self,
        plot: &PlotChoice,
        measure: impl FnOnce() -> hcq::Result<Report>,
    ) -> Result<(), Failure> {
        expect_apart(plot.path(), self.profile.path())?;
        let (picture, title) = (plot.claim()?, choice::heading(self.device));
        self.measure(measure, |report| {
            let picture = picture.filter(|_| !report.results.is_empty());
            let drawn = picture.map_or(Ok(()), |file| plot::save(&title, &report.results, &file));
            print(self.device, report, self.output).and(drawn)
        })
    }

    /// The report is shown before the profile is saved, so that a full disk does not lose it.
    fn measure(
        &self,
        measure: impl FnOnce() -> hcq::Result<Report>,
        show: impl FnOnce(Report) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.profile.around([self.device].into_iter().chain(self.peer), || {
            let mut report = measure().map_err(|error| choice::failure_of(self.device, &error))?;
            report.notes.extend(self.profile.is_wanted().then(|| PROFILED_NOTE.into()));
            show(report)
        })
    }
}

fn pages(file: Option<PathBuf>, size: usize, iters: usize, output: &Output) -> Result<(), Failure> {
    let (_temporary, path) = match file {
        Some(path) => (None, path),
        None => make::temporary(size).map(|(file, path)| (Some(file), path))?,
    };
    let report = bench::pages(&path, size, Options::new(iters), show_progress)?;
    output.text("host: no GPU takes part")?;
    let object = choice::Labelled { device: "host".into(), is_virtual: false, body: &report };
    print_rows(&report, &object, output)
}

fn show_progress(name: &str, bytes: usize) {
    output::progress(format_args!("{name}, {}", size::exact(bytes as u64)));
}

fn print(device: &Device, mut report: Report, output: &Output) -> Result<(), Failure> {
    if device.info().is_virtual {
        report.notes.insert(0, VIRTUAL_NOTE.into());
    }
    output.text(choice::heading(device))?;
    if let Some(placement) = &report.placement {
        output.text(describe(placement))?;
    }
    print_rows(&report, &choice::labelled(device, &report), output)
}

fn print_rows(
    report: &Report,
    object: &impl serde::Serialize,
    output: &Output,
) -> Result<(), Failure> {
    if !report.results.is_empty() {
        output.text(format_args!("\n{}", table(&report.results)))?;
    }
    output.text("")?;
    for Skipped { name, bytes, reason, .. } in &report.skipped {
        let size = bytes.map(|bytes| format!(" of {}", size::exact(bytes))).unwrap_or_default();
        output.text(format_args!("skipped {name}{size}: {reason}"))?;
    }
    report.notes.iter().try_for_each(|note| output.text(note))?;
    output.object(object)?;
    let sound = !report.results.is_empty() && report.results.iter().all(|row| row.verified);
    if sound { Ok(()) } else { Err(Failure::Reported) }
}

fn describe(Placement { cpu_affinity, numa_node, gpu_numa_node, .. }: &Placement) -> String {
    let cpus = cpu_affinity.as_deref().unwrap_or("unknown");
    let [own, gpu] = [numa_node, gpu_numa_node]
        .map(|node| node.map_or("unknown".into(), |node| node.to_string()));
    format!("CPU affinity: {cpus}; NUMA node: {own}; the GPU's NUMA node: {gpu}")
}
