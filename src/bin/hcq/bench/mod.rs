//! `hcq bench`

mod plot;
mod session;
mod table;

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use hcq::internal::bench::{self, CopyOptions, HostCopyOptions, Options};

use crate::checkpoint::make;
use crate::choice::PeerChoice;
use crate::destination::expect_apart;
use crate::devices::DeviceSet;
use crate::output::{Failure, Output};
use crate::profile::ProfileChoice;
use crate::size;
use plot::PlotChoice;
use session::{Job, Session};

const MAX_SAMPLES: u64 = 1_000_000;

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
    device: DeviceSet,
    #[command(flatten)]
    profile: ProfileChoice,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=MAX_SAMPLES).into()
}

pub fn run(benchmark: Benchmark, output: &Output) -> Result<(), Failure> {
    let session = Session::start(output)?;
    match benchmark {
        Benchmark::Copy { target, peer, sizes, iters, engine, plot } => {
            session.plotting(&plot, plot::sweep).on_each(&target, |device| {
                let mut options = CopyOptions::new(&device);
                options.sizes = sizes.clone().unwrap_or(options.sizes);
                options.iterations = iters;
                options.engine = engine;
                options.peer = peer.open(&device)?;
                let peer = options.peer.clone();
                Ok(Job::on(device, move |device, to| bench::copy(device, &options, to))
                    .with_peer(peer))
            })
        }
        Benchmark::Flops { target, iters } => session.on_each(&target, |device| {
            Ok(Job::on(device, move |device, to| bench::flops(device, Options::new(iters), to)))
        }),
        Benchmark::HostCopy { target, sizes, iters, plot } => {
            session.plotting(&plot, plot::sweep).on_each(&target, |device| {
                let mut options = HostCopyOptions::new(&device);
                options.sizes = sizes.clone().unwrap_or(options.sizes);
                options.iterations = (iters > 0).then_some(iters);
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
