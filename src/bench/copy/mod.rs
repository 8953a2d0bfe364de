//! The copy engines' rates: to, from and within a device, and between two.

mod trial;

use super::{Recorder, Row};
use crate::error::refuse;
use crate::probe::kernels;
use crate::probe::pattern::Pattern;
use crate::{Buffer, CopyQueue, Device, Error, Memory, QueueOptions, Result};
use trial::{Transfer, Trial};

/// Where a copy is cut to stripe it: on page boundaries, which suit the engines best.
const STRIPE_ALIGNMENT: usize = 4096;

/// What [`copy`] measures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CopyOptions {
    /// The sizes of the copies. The default is 4 KiB to 1 GiB, or to 16 MiB on a virtual GPU.
    pub sizes: Vec<usize>,
    /// The samples for each row, after a warm-up. The default is 10.
    pub iterations: usize,
    /// Keeps to this engine. By default engine 0 is measured, and all engines striped.
    pub engine: Option<u32>,
    /// The other end of the `peer` rows.
    pub peer: Option<Device>,
}

impl CopyOptions {
    /// The defaults for a device.
    pub fn new(device: &Device) -> Self {
        let largest = if device.info().is_virtual { 16 << 20 } else { 1 << 30 };
        let sizes = [4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20, 1 << 30];
        let sizes = sizes.into_iter().filter(|&size| size <= largest).collect();
        Self { sizes, iterations: 10, engine: None, peer: None }
    }
}

/// Measures the rows `h2d`, `d2h`, `bidirectional`, `d2d` and `peer` on one engine, the same with
/// `_striped` over all engines, and `d2d_shader`. Without peer access, `peer_staged` goes through
/// host memory instead.
pub fn copy(device: &Device, options: &CopyOptions, recorder: &Recorder) -> Result<()> {
    if options.iterations == 0 || options.sizes.contains(&0) {
        refuse!("a copy benchmark needs at least one iteration, and sizes of at least one byte");
    }
    if options.peer.as_ref() == Some(device) {
        refuse!("{} cannot be its own peer", device.info().name);
    }
    let mut bench = Bench::new(device, options)?;
    notes(device).into_iter().for_each(|note| recorder.note(note));
    for &size in &options.sizes {
        for (route, spread) in bench.rows() {
            let name = format!("{}{}", route.name(), spread.suffix());
            recorder.measure(&name, Some(size), || bench.measure(&name, route, spread, size))?;
        }
    }
    bench.no_peer_access.inspect(|reason| recorder.skip("peer", None, reason));
    bench.no_striping.inspect(|reason| recorder.skip("striped", None, reason));
    Ok(())
}

fn notes(device: &Device) -> Vec<String> {
    let mut notes = vec![
        "Rates are in GB/s (10^9 bytes a second) of bytes copied, counted once, by GPU timestamps. \
         A same-device copy reads and writes each byte, so tools that count both show twice this."
            .into(),
        "A bidirectional row adds up a copy of the size in each direction.".into(),
    ];
    if let Some(link) = device.info().link {
        notes.push(format!(
            "The PCIe link ({} GT/s x{}) carries {:.1} GB/s each way, packet headers included.",
            link.gigatransfers,
            link.lanes,
            link.gigabytes_per_second()
        ));
    }
    notes
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    ToDevice,
    FromDevice,
    BothWays,
    OnDevice,
    ToPeer,
    ToPeerStaged,
}

impl Route {
    fn name(self) -> &'static str {
        match self {
            Self::ToDevice => "h2d",
            Self::FromDevice => "d2h",
            Self::BothWays => "bidirectional",
            Self::OnDevice => "d2d",
            Self::ToPeer => "peer",
            Self::ToPeerStaged => "peer_staged",
        }
    }

    /// How many of the link's two directions it uses.
    fn link_directions(self) -> Option<f64> {
        match self {
            Self::OnDevice => None,
            Self::BothWays => Some(2.0),
            _ => Some(1.0),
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
    /// Two on the chosen engine, one for each direction.
    single: Vec<CopyQueue>,
    /// One on each of the other engines.
    others: Vec<CopyQueue>,
    no_peer_access: Option<String>,
    no_striping: Option<String>,
}

impl<'a> Bench<'a> {
    fn new(device: &'a Device, options: &'a CopyOptions) -> Result<Self> {
        let queue_on = |engine| device.copy_queue_with(QueueOptions::default().engine(engine));
        let (chosen, engines) = (options.engine.unwrap_or(0), device.info().copy_engines);
        let others = if options.engine.is_none() { 1..engines } else { 0..0 };
        let no_peer_access = match &options.peer {
            None => Some("there is no second GPU".into()),
            Some(peer) => match peer.alloc(1, Memory::Device)?.share_with(device) {
                Err(Error::Unsupported(reason)) => Some(reason),
                shared => shared.map(|()| None)?,
            },
        };
        Ok(Self {
            device,
            options,
            single: vec![queue_on(chosen)?, queue_on(chosen)?],
            others: others.map(queue_on).collect::<Result<_>>()?,
            no_peer_access,
            no_striping: (engines < 2).then(|| "there is only one copy engine".into()),
        })
    }

    fn rows(&self) -> Vec<(Route, Spread)> {
        use Route::*;
        let mut rows = Vec::new();
        let direct_peer = self.no_peer_access.is_none().then_some(ToPeer);
        for route in [ToDevice, FromDevice, BothWays, OnDevice].into_iter().chain(direct_peer) {
            rows.push((route, Spread::OneEngine));
            rows.extend((!self.others.is_empty()).then_some((route, Spread::Striped)));
            rows.extend((route == OnDevice).then_some((route, Spread::Shader)));
        }
        if self.options.peer.is_some() && direct_peer.is_none() {
            rows.push((ToPeerStaged, Spread::OneEngine));
        }
        rows
    }

    fn measure(&mut self, name: &str, route: Route, spread: Spread, size: usize) -> Result<Row> {
        let (transfers, pattern) = (self.transfers(route, size)?, Pattern::fresh());
        for transfer in &transfers {
            pattern.write(&transfer.from)?;
            // With a single byte, a fresh pattern may be there by chance.
            transfer.to.write(0, &[!pattern.bytes(1)[0]])?;
        }
        let (engine, seconds) = self.time(route, spread, &transfers)?;
        let mut verified = true;
        for transfer in &transfers {
            verified &= pattern.first_mismatch(&transfer.to)?.is_none();
        }
        let gigabytes = (size * transfers.len()) as f64 / 1e9;
        let row =
            Row::new(name, "GB/s", seconds.iter().map(|time| gigabytes / time).collect(), verified);
        let link = self.device.info().link.zip(route.link_directions());
        Ok(Row {
            bytes: Some(size as u64),
            engine: Some(engine),
            link_share: link.map(|(link, ways)| row.median / (link.gigabytes_per_second() * ways)),
            ..row
        })
    }

    fn transfers(&self, route: Route, size: usize) -> Result<Vec<Transfer>> {
        let on = |memory| self.device.alloc(size, memory);
        let upload = || Ok(Transfer { to: on(Memory::Device)?, from: on(Memory::Host)? });
        let download = || Ok(Transfer { to: on(Memory::Host)?, from: on(Memory::Device)? });
        match (route, &self.options.peer) {
            (Route::ToDevice, _) => [upload()].into_iter().collect(),
            (Route::FromDevice, _) => [download()].into_iter().collect(),
            (Route::BothWays, _) => [upload(), download()].into_iter().collect(),
            (Route::ToPeer | Route::ToPeerStaged, Some(peer)) => {
                let to = peer.alloc(size, Memory::Device)?;
                if route == Route::ToPeer {
                    to.share_with(self.device)?;
                }
                Ok(vec![Transfer { to, from: on(Memory::Device)? }])
            }
            _ => Ok(vec![Transfer { to: on(Memory::Device)?, from: on(Memory::Device)? }]),
        }
    }

    /// What did the work, and each sample's seconds for all of `transfers` together.
    fn time(
        &mut self,
        route: Route,
        spread: Spread,
        transfers: &[Transfer],
    ) -> Result<(String, Vec<f64>)> {
        let trial = Trial::new(self.device, transfers[0].from.len(), self.options.iterations)?;
        let one_engine = format!("engine {}", self.options.engine.unwrap_or(0));
        Ok(match (route, spread) {
            (Route::ToPeerStaged, _) => {
                let seconds = trial.staged(&mut self.single[0], &transfers[0])?;
                (format!("{one_engine}, staged through host memory"), seconds)
            }
            (_, Spread::Shader) => {
                let kernel = kernels::load(self.device)?.kernel("copy_bytes")?;
                ("shader".into(), trial.shader(&kernel, &transfers[0])?)
            }
            (_, Spread::OneEngine) => {
                (one_engine, trial.engines(self.single.iter_mut().zip(transfers))?)
            }
            (_, Spread::Striped) => {
                let queues: Vec<_> =
                    self.single.iter_mut().take(1).chain(&mut self.others).collect();
                // Two directions are best served by an engine each.
                let stripes = match transfers {
                    [whole] => stripes(whole, queues.len())?,
                    several => several.to_vec(),
                };
                let last = stripes.len() - 1;
                (format!("engines 0-{last}"), trial.engines(queues.into_iter().zip(&stripes))?)
            }
        })
    }
}

/// Cuts a transfer into `count` parts. Some of a very short one may be empty.
fn stripes(whole: &Transfer, count: usize) -> Result<Vec<Transfer>> {
    let len = whole.from.len();
    let share = len.div_ceil(count);
    let step =
        share.next_multiple_of(if share < 2 * STRIPE_ALIGNMENT { 4 } else { STRIPE_ALIGNMENT });
    let part = |buffer: &Buffer, index: usize| {
        buffer.slice(len.min(index * step)..len.min((index + 1) * step))
    };
    (0..count)
        .map(|index| Ok(Transfer { to: part(&whole.to, index)?, from: part(&whole.from, index)? }))
        .collect()
}
