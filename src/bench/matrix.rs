//! The rate from each GPU, and from the host, to each other one.

use std::collections::BTreeSet;

use super::copy::{CACHE_NOTE, RATE_NOTE};
use super::gpu::Watch;
use super::recorder::is_reason_to_skip;
use super::trial::{self, Flow, Mover, Plan, Queues, Sampling};
use super::{Ends, HOST, Recorder, Row, Skipped, numa};
use crate::error::refuse;
use crate::{Device, Error, Memory, Result, Route};

/// What makes a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum By {
    /// A copy engine
    #[value(alias = "engine")]
    Sdma,
    /// A kernel
    #[value(alias = "kernel")]
    Shader,
}

impl By {
    pub(crate) fn suffix(self) -> &'static str {
        if self == Self::Shader { "_shader" } else { "" }
    }

    pub(crate) fn mover(self, queues: &Queues, route: Route<'_>) -> Result<Mover> {
        if self == Self::Shader { queues.shader() } else { queues.best_engine(route) }
    }
}

/// Which NUMA node has the host's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numa {
    /// The one that each GPU's slot belongs to.
    Local,
    /// Each in turn.
    All,
    /// This one.
    Node(u32),
}

/// What [`matrix`] measures.
#[derive(Clone, Debug)]
pub struct MatrixOptions {
    /// The size of the copies. The default is 256 MiB, or 1 MiB with a virtual GPU.
    pub size: Option<usize>,
    /// How many samples there are, and which are checked.
    pub sampling: Sampling,
    /// There is a matrix for each of these.
    pub by: Vec<By>,
    /// Whether the destination makes each copy between two GPUs, rather than the source.
    pub pull: bool,
    /// Where the host's buffers are.
    pub numa: Numa,
}

/// Measures `h2d`, `d2h` and `d2d` on each device, and `push` or `pull` for each ordered pair. The
/// rows of a kernel's copies end in `_shader`. Only one copy runs at a time.
pub fn matrix(devices: &[Device], options: &MatrixOptions, recorder: &Recorder) -> Result<()> {
    let is_virtual = devices.iter().any(|device| device.info().is_virtual);
    let size = options.size.unwrap_or(if is_virtual { 1 << 20 } else { 256 << 20 });
    if options.sampling.iterations == 0 || size == 0 {
        refuse!("a copy benchmark needs at least one iteration, and a size of at least one byte");
    }
    let (queues, watches) = devices.iter().map(|gpu| (Queues::new(gpu), Watch::new(gpu))).unzip();
    let bench = Bench { options, size, queues, watches };
    let cells = bench.cells()?;
    [RATE_NOTE, CACHE_NOTE].into_iter().for_each(|note| recorder.note(note));
    for by in BTreeSet::from_iter(&options.by) {
        cells.iter().try_for_each(|&cell| bench.record(cell, *by, recorder))?;
    }
    let is_degraded =
        |watch: &&Watch| watch.gpu().link_now.is_some_and(|now| Some(now) != watch.gpu().link);
    bench
        .watches
        .iter()
        .filter(is_degraded)
        .filter_map(Watch::note)
        .for_each(|it| recorder.note(it));
    Ok(())
}

/// GPUs are given by their places in the list.
#[derive(Clone, Copy)]
enum Cell {
    Upload { gpu: usize, node: Option<u32> },
    Download { gpu: usize, node: Option<u32> },
    Between { from: usize, to: usize },
}

struct Bench<'a> {
    options: &'a MatrixOptions,
    size: usize,
    queues: Vec<Queues>,
    watches: Vec<Watch>,
}

impl Bench<'_> {
    fn cells(&self) -> Result<Vec<Cell>> {
        let local: Vec<_> = self.watches.iter().map(|watch| watch.gpu().numa_node).collect();
        let mut known = numa::nodes();
        known.extend(local.iter().flatten());
        let mut cells = Vec::new();
        for (gpu, &local) in local.iter().enumerate() {
            let nodes = match self.options.numa {
                Numa::Node(node) if !known.contains(&node) => {
                    refuse!("there is no NUMA node {node} with memory; this machine has {known:?}")
                }
                Numa::Node(node) => vec![Some(node)],
                Numa::All if !known.is_empty() => known.iter().copied().map(Some).collect(),
                _ => vec![local],
            };
            for node in nodes {
                cells.extend([Cell::Upload { gpu, node }, Cell::Download { gpu, node }]);
            }
        }
        for from in 0..local.len() {
            cells.extend((0..local.len()).map(|to| Cell::Between { from, to }));
        }
        Ok(cells)
    }

    fn record(&self, cell: Cell, by: By, recorder: &Recorder) -> Result<()> {
        let named = |gpu: usize| self.queues[gpu].device.info().name.clone();
        let (name, from, to) = match cell {
            Cell::Upload { gpu, .. } => ("h2d", HOST.into(), named(gpu)),
            Cell::Download { gpu, .. } => ("d2h", named(gpu), HOST.into()),
            Cell::Between { from, to } if from == to => ("d2d", named(from), named(to)),
            Cell::Between { from, to } => {
                (if self.options.pull { "pull" } else { "push" }, named(from), named(to))
            }
        };
        let name = format!("{name}{}", by.suffix());
        recorder.starting(&format!("{from} to {to}: {name}"), Some(self.size));
        let ends = Some(Ends { from, to });
        match self.measure(&name, cell, by) {
            Ok(row) => recorder.update(|report| report.results.push(Row { ends, ..row })),
            Err(error) if is_reason_to_skip(&error) => recorder.update(|report| {
                report
                    .skipped
                    .push(Skipped { ends, ..Skipped::new(&name, Some(self.size), error) });
            }),
            Err(error) => return Err(error),
        }
        recorder.describe(&self.watches);
        Ok(())
    }

    fn measure(&self, name: &str, cell: Cell, by: By) -> Result<Row> {
        let (own, other) = match cell {
            Cell::Upload { gpu, .. } | Cell::Download { gpu, .. } => (gpu, gpu),
            Cell::Between { from, to } if self.options.pull => (to, from),
            Cell::Between { from, to } => (from, to),
        };
        let (queues, watches) = (&self.queues[own], [&self.watches[own], &self.watches[other]]);
        let (device, peer) = (&queues.device, &self.queues[other].device);
        if device.platform() != peer.platform() {
            return Err(Error::Unsupported("the two GPUs have different drivers".into()));
        }
        let rotates = matches!(cell, Cell::Between { .. });
        let plan = Plan::for_benchmark(&[device, peer], self.size, self.options.sampling, rotates)?;
        let (source, destination) = (plan.source_bytes(), plan.destination_bytes());
        let vram = |gpu: usize, len| {
            let buffer = self.queues[gpu].device.alloc(len, Memory::Device)?;
            buffer.share_with(device).map(|()| buffer)
        };
        let (flow, host_memory) = match cell {
            Cell::Upload { gpu, node } => {
                let (mover, to) = (by.mover(queues, Route::FromHost)?, vram(gpu, destination)?);
                let (from, place) = numa::pinned(device, source, node)?;
                (Flow { from, to, mover }, Some(place))
            }
            Cell::Download { gpu, node } => {
                let (mover, from) = (by.mover(queues, Route::ToHost)?, vram(gpu, source)?);
                let (to, place) = numa::pinned(device, destination, node)?;
                (Flow { from, to, mover }, Some(place))
            }
            Cell::Between { from, to } => {
                let route = if from == to { Route::FromHost } else { Route::ToPeer(peer) };
                let mover = by.mover(queues, route)?;
                (Flow { from: vram(from, source)?, to: vram(to, destination)?, mover }, None)
            }
        };
        let engine = Some(flow.mover.label.clone());
        let sample =
            || watches[..if own == other { 1 } else { 2 }].iter().for_each(|it| it.sample());
        let row = trial::row(name, &plan, &trial::run(&plan, &[flow], sample)?);
        let ceiling = match cell {
            Cell::Between { from, to } if from == to => None,
            Cell::Between { .. } => watches[0].ceiling_to(watches[1], row.median),
            _ => watches[0].ceiling(),
        };
        let link_share = ceiling.map(|rate| row.median / rate);
        let may_be_cached = rotates && plan.fits_a_cache();
        Ok(Row { engine, host_memory, link_share, may_be_cached, ..row })
    }
}
