//! `hcq bench`

mod plot;
mod session;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use hcq::internal::bench::{
    self, By, CopyOptions, HostCopyOptions, MatrixOptions, Numa, Options, Sampling, Verify,
};

use crate::checkpoint::make;
use crate::choice::PeerChoice;
use crate::destination::expect_apart;
use crate::devices::DeviceSet;
use crate::output::{Failure, Output};
use crate::profile::ProfileChoice;
use crate::{seconds, size};
use plot::PlotChoice;
use session::{Job, Session};

const MAX_SAMPLES: u64 = 1_000_000;
const MATRIX_DEVICES: &str =
    "Such as all, amd:0,2-5 or sim:all [default: every GPU of the default device's kind]";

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
        #[command(flatten)]
        sampling: SamplingChoice,
        /// Use only this engine [default: engine 0, and all engines striped; on an Instinct GPU, those
        /// that suit each route]
        #[arg(long, value_name = "N")]
        engine: Option<u32>,
        /// Only these rows, such as h2d,peer; a name includes its variants, such as h2d_striped
        #[arg(long, value_name = "ROWS", value_delimiter = ',', ignore_case = true)]
        #[arg(value_parser = PossibleValuesParser::new(bench::COPY_ROWS), hide_possible_values = true)]
        only: Vec<String>,
        #[command(flatten)]
        plot: PlotChoice,
    },
    /// The rate between every two GPUs, and between each and the host
    #[command(mut_arg("device", |arg| arg.help(MATRIX_DEVICES)))]
    Matrix {
        #[command(flatten)]
        target: Target,
        /// Of each copy [default: 256M, or 1M on a virtual GPU]
        #[arg(long, value_parser = size::parse)]
        size: Option<usize>,
        /// What makes the copies; there is a matrix for each
        #[arg(long, value_delimiter = ',', default_value = "sdma", ignore_case = true)]
        by: Vec<By>,
        /// Have the destination make each copy between two GPUs, rather than the source
        #[arg(long)]
        pull: bool,
        /// The NUMA node of the host's buffers: each GPU's own, all in turn, or a number
        #[arg(long, value_name = "local|all|N", default_value = "local", value_parser = numa)]
        numa: Numa,
        #[command(flatten)]
        sampling: SamplingChoice,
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
        /// Which of the timed copies are checked
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        verify: Verify,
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
    device: DeviceSet,
    #[command(flatten)]
    profile: ProfileChoice,
}

#[derive(clap::Args)]
pub struct SamplingChoice {
    /// Samples for each row
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = count())]
    iters: usize,
    /// Which of the timed copies are checked
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    verify: Verify,
    /// How long one sample may take
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds::parse)]
    timeout: Duration,
}

impl SamplingChoice {
    fn get(&self) -> Sampling {
        Sampling { iterations: self.iters, verify: self.verify, timeout: self.timeout }
    }
}

fn numa(text: &str) -> Result<Numa, &'static str> {
    match &*text.trim().to_ascii_lowercase() {
        "local" => Ok(Numa::Local),
        "all" => Ok(Numa::All),
        number => number.parse().map(Numa::Node).or(Err("expected local, all or a node's number")),
    }
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=MAX_SAMPLES).into()
}

pub fn run(benchmark: Benchmark, output: &Output) -> Result<(), Failure> {
    let session = Session::start(output)?;
    match benchmark {
        Benchmark::Copy { target, peer, sizes, sampling, engine, only, plot } => {
            session.plotting(&plot, plot::sweep).on_each(&target, |device| {
                let mut options = CopyOptions::new(&device);
                options.sizes = sizes.clone().unwrap_or(options.sizes);
                options.sampling = sampling.get();
                options.only = only.iter().map(|name| name.to_ascii_lowercase()).collect();
                options.engine = engine;
                options.peer = peer.open(&device)?;
                let peer = options.peer.clone();
                Ok(Job::on(device, move |device, to| bench::copy(device, &options, to))
                    .with_peer(peer))
            })
        }
        Benchmark::Matrix { target, size, by, pull, numa, sampling, plot } => {
            let options = MatrixOptions { size, sampling: sampling.get(), by, pull, numa };
            let devices = target.device.or_all_of_the_default_kind()?;
            let job = Job::new(devices.clone(), |to| bench::matrix(&devices, &options, to));
            session.plotting(&plot, plot::heat_map).once(job, &target.profile)
        }
        Benchmark::Flops { target, iters } => session.on_each(&target, |device| {
            Ok(Job::on(device, move |device, to| bench::flops(device, Options::new(iters), to)))
        }),
        Benchmark::HostCopy { target, sizes, iters, verify, plot } => {
            session.plotting(&plot, plot::sweep).on_each(&target, |device| {
                let mut options = HostCopyOptions::new(&device);
                options.sizes = sizes.clone().unwrap_or(options.sizes);
                options.iterations = (iters > 0).then_some(iters);
                options.verify = verify;
                Ok(Job::on(device, move |device, to| bench::host_copy(device, &options, to)))
            })
        }
        Benchmark::Latency { target, iters } => session.on_each(&target, |device| {
            Ok(Job::on(device, move |device, to| bench::latency(device, Options::new(iters), to)))
        }),
        Benchmark::Load { file, target, iters } => {
            expect_apart(target.profile.path(), [&*file])?;
            let (file, options) = (&file, Options::new(iters));
            session.on_each(&target, |device| {
                Ok(Job::on(device, move |device, to| bench::load(device, file, options, to)))
            })
        }
        Benchmark::Pages { file, size, iters } => {
            let (_temporary, path) = match file {
                Some(path) => (None, path),
                None => make::temporary(size).map(|(file, path)| (Some(file), path))?,
            };
            let job = Job::new(Vec::new(), |to| bench::pages(&path, size, Options::new(iters), to));
            session.once(job, &ProfileChoice::default())
        }
    }
}
