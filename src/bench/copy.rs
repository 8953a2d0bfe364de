//! The copy engines' rates: to, from and within a device, and between two.

use super::gpu::Watch;
use super::trial::{self, Flow, Mover, Plan, Queues, Sampling};
use super::{Recorder, Row};
use crate::error::refuse;
use crate::{Device, Error, Memory, Result, Route};

pub(super) const RATE_NOTE: &str = "Rates are in GB/s (10^9 bytes a second) of bytes copied, counted once, \
    by GPU timestamps. A same-device copy reads and writes each byte, so tools that count both \
    show twice this.";
pub(super) const CACHE_NOTE: &str = "A repeated copy can stay in the GPU's last cache (96 MiB on a 7900 XTX), and \
    then does not show the memory's rate. So on a card, copies within and between GPUs move \
    through 512 MiB of buffers. A row that had less says \"may be cached\".";

/// The names of all the rows.
pub const COPY_ROWS: [&str; 12] = [
    "h2d",
    "h2d_striped",
    "d2h",
    "d2h_striped",
    "bidirectional",
    "bidirectional_striped",
    "d2d",
    "d2d_striped",
    "d2d_shader",
    "peer",
    "peer_striped",
    "peer_staged",
];

/// What [`copy`] measures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CopyOptions {
    /// The sizes of the copies. The default is 4 KiB to 1 GiB, or to 16 MiB on a virtual GPU.
    pub sizes: Vec<usize>,
    /// How many samples there are, and which are checked.
    pub sampling: Sampling,
    /// Keeps to this engine. By default each route is measured on its quickest engine, and
    /// striped over all that suit it.
    pub engine: Option<u32>,
    /// The other end of the `peer` rows.
    pub peer: Option<Device>,
    /// Unless this is empty, only the rows whose names start with one of these are measured.
    pub only: Vec<String>,
}

impl CopyOptions {
    /// The defaults for a device.
    pub fn new(device: &Device) -> Self {
        let largest = if device.info().is_virtual { 16 << 20 } else { 1 << 30 };
        let sizes = [4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20, 1 << 30];
        let sizes = sizes.into_iter().filter(|&size| size <= largest).collect();
        Self { sizes, sampling: Sampling::default(), engine: None, peer: None, only: Vec::new() }
    }

    fn wants(&self, row: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|start| row.starts_with(start))
    }
}

/// Measures the rows `h2d`, `d2h`, `bidirectional`, `d2d` and `peer` on one engine, the same with
/// `_striped` over several, and `d2d_shader`. Without peer access, `peer_staged` goes through host
/// memory instead.
pub fn copy(device: &Device, options: &CopyOptions, recorder: &Recorder) -> Result<()> {
    if options.sampling.iterations == 0 || options.sizes.contains(&0) {
        refuse!("a copy benchmark needs at least one iteration, and sizes of at least one byte");
    }
    if options.peer.as_ref() == Some(device) {
        refuse!("{} cannot be its own peer", device.info().name);
    }
    let devices = || [device].into_iter().chain(&options.peer);
    let (queues, watches) =
        devices().map(|device| (Queues::new(device), Watch::new(device))).unzip();
    let bench = Bench { device, options, queues, watches };
    if let Some(engine) = options.engine {
        bench.queues[0].copy(engine, 0)?;
    }
    let rows = bench.rows(recorder)?;
    for note in
        [RATE_NOTE, "A bidirectional row adds up a copy of the size in each direction.", CACHE_NOTE]
    {
        recorder.note(note);
    }
    for &size in &options.sizes {
        for &(way, spread) in &rows {
            let name = format!("{}{}", way.name(), spread.suffix());
            recorder.measure(&name, Some(size), || bench.measure(&name, way, spread, size))?;
            recorder.describe(&bench.watches);
        }
    }
    bench.watches.iter().filter_map(Watch::note).for_each(|note| recorder.note(note));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    ToDevice,
    FromDevice,
    Both,
    OnDevice,
    ToPeer,
    ToPeerStaged,
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::ToDevice => "h2d",
            Self::FromDevice => "d2h",
            Self::Both => "bidirectional",
            Self::OnDevice => "d2d",
            Self::ToPeer => "peer",
            Self::ToPeerStaged => "peer_staged",
        }
    }
}

/// What carries a row's copies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spread {
    OneEngine,
    Striped,
    Shader,
}

impl Spread {
    fn suffix(self) -> &'static str {
        match self {
            Self::OneEngine => "",
            Self::Striped => "_striped",
            Self::Shader => "_shader",
        }
    }
}

struct Bench<'a> {
    device: &'a Device,
    options: &'a CopyOptions,
    /// The device's, and then the peer's.
    queues: Vec<Queues>,
    watches: Vec<Watch>,
}

impl Bench<'_> {
    /// The rows for each size. Those that this machine cannot have are noted as skipped.
    fn rows(&self, recorder: &Recorder) -> Result<Vec<(Way, Spread)>> {
        let mut ways = vec![Way::ToDevice, Way::FromDevice, Way::Both, Way::OnDevice];
        match &self.options.peer {
            _ if !["peer_striped", "peer_staged"].iter().any(|row| self.options.wants(row)) => {}
            None => recorder.skip("peer", None, "there is no second GPU"),
            Some(peer) => match peer.alloc(1, Memory::Device)?.share_with(self.device) {
                Err(Error::Unsupported(reason)) => {
                    recorder.skip("peer", None, reason);
                    ways.push(Way::ToPeerStaged);
                }
                shared => shared.map(|()| ways.push(Way::ToPeer))?,
            },
        }
        let can_stripe = self.device.info().copy_engines > 1;
        if !can_stripe {
            recorder.skip("striped", None, "there is only one copy engine");
        }
        let mut rows = Vec::new();
        for way in ways {
            rows.push((way, Spread::OneEngine));
            if can_stripe && self.options.engine.is_none() && way != Way::ToPeerStaged {
                if self.engines(way)?.len() > 1 {
                    rows.push((way, Spread::Striped));
                } else {
                    let name = format!("{}_striped", way.name());
                    if self.options.wants(&name) {
                        recorder.skip(&name, None, "only one copy engine suits that route");
                    }
                }
            }
            rows.extend((way == Way::OnDevice).then_some((way, Spread::Shader)));
        }
        rows.retain(|(way, spread)| {
            self.options.wants(&format!("{}{}", way.name(), spread.suffix()))
        });
        Ok(rows)
    }

    /// Quickest first.
    fn engines(&self, way: Way) -> Result<Vec<u32>> {
        let route = match (way, &self.options.peer) {
            (Way::FromDevice | Way::ToPeerStaged, _) => Route::ToHost,
            (Way::ToPeer, Some(peer)) => Route::ToPeer(peer),
            _ => Route::FromHost,
        };
        self.options.engine.map_or_else(|| self.queues[0].engines_for(route), |one| Ok(vec![one]))
    }

    fn measure(&self, name: &str, way: Way, spread: Spread, size: usize) -> Result<Row> {
        let is_to_peer = matches!(way, Way::ToPeer | Way::ToPeerStaged);
        let watches = &self.watches[..if is_to_peer { 2 } else { 1 }];
        let rotates = matches!(way, Way::OnDevice | Way::ToPeer);
        let devices: Vec<_> = watches.iter().map(|watch| &watch.device).collect();
        let plan = Plan::for_benchmark(&devices, size, self.options.sampling, rotates)?;
        let (label, flows) = self.flows(way, spread, &plan)?;
        let outcomes = trial::run(&plan, &flows, || watches.iter().for_each(Watch::sample))?;
        let row = trial::row(name, &plan, &outcomes);
        let ceiling = match (way, watches) {
            (Way::OnDevice, _) => None,
            (Way::ToPeer, [own, peer]) => own.ceiling_to(peer, row.median),
            _ => watches.iter().filter_map(Watch::ceiling).reduce(f64::min),
        };
        Ok(Row {
            engine: Some(label),
            link_share: ceiling.map(|rate| row.median / (rate * flows.len() as f64)),
            may_be_cached: rotates && plan.fits_a_cache(),
            ..row
        })
    }

    /// With what the row says of the engines.
    fn flows(&self, way: Way, spread: Spread, plan: &Plan) -> Result<(String, Vec<Flow>)> {
        let (queues, engines) = (&self.queues[0], self.engines(way)?);
        // Not every engine that can upload can also download.
        let downloaders = self.engines(Way::FromDevice)?;
        let uploader = |is_fit: &dyn Fn(u32) -> bool| {
            let unfit = || Error::Unsupported("no copy engine suits that".into());
            engines.iter().copied().find(|&engine| is_fit(engine)).ok_or_else(unfit)
        };
        let mover = match (way, spread) {
            (Way::ToPeerStaged, _) => queues.staged(engines[0], &self.queues[1], plan.size)?,
            (_, Spread::Shader) => queues.shader()?,
            (_, Spread::Striped) => queues.engines(&engines)?,
            (_, Spread::OneEngine) => queues.engines(&engines[..1])?,
        };
        let flow = |mover: Mover, from, (owner, to): (&Device, _)| {
            let from = self.device.alloc(plan.source_bytes(), from)?;
            Ok::<_, Error>(Flow { from, to: owner.alloc(plan.destination_bytes(), to)?, mover })
        };
        let upload = |mover| flow(mover, Memory::Host, (self.device, Memory::Device));
        let download = |mover| flow(mover, Memory::Device, (self.device, Memory::Host));
        let mut label = mover.label.clone();
        let flows = match (way, &self.options.peer) {
            (Way::ToDevice, _) => vec![upload(mover)?],
            (Way::FromDevice, _) => vec![download(mover)?],
            // Two directions are best served by an engine each.
            (Way::Both, _) if spread == Spread::Striped => {
                let other = downloaders.iter().find(|&&engine| engine != engines[0]);
                let down = *other.unwrap_or(&downloaders[0]);
                let up = uploader(&|engine| engine != down)?;
                vec![upload(queues.engines(&[up])?)?, download(queues.engines(&[down])?)?]
            }
            (Way::Both, _) => {
                let both = uploader(&|engine| downloaders.contains(&engine))?;
                label = format!("engine {both}");
                vec![upload(queues.engines(&[both])?)?, download(queues.second_on(both)?)?]
            }
            (Way::ToPeer | Way::ToPeerStaged, Some(peer)) => {
                let flow = flow(mover, Memory::Device, (peer, Memory::Device))?;
                if way == Way::ToPeer {
                    flow.to.share_with(self.device)?;
                }
                vec![flow]
            }
            _ => vec![flow(mover, Memory::Device, (self.device, Memory::Device))?],
        };
        Ok((label, flows))
    }
}
