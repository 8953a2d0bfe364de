//! What a run has seen, before any of it is judged.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::sensors::{Errors, Temperature};
use crate::bench::{self, By, Ends, HOST, Mismatch, Row};
use crate::probe::slot::{Hop, Slot};
use crate::{Listing, Platform, UnlistedGpu, doctor};

/// All that a run has seen. GPUs go by their places in [`Self::gpus`].
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The GPUs that were to be checked.
    pub gpus: Vec<Gpu>,
    /// Whether they are all that their drivers list.
    pub is_whole: bool,
    /// The GPUs on the bus that no driver lists.
    pub unlisted: Vec<UnlistedGpu>,
    /// Why a driver could not list its GPUs.
    pub driver_errors: Vec<String>,
    /// If there is no GPU: why not, and what to do about it.
    pub absence: Option<(String, String)>,
    /// What was measured.
    pub rows: BTreeMap<Key, Row>,
    /// The pairs in which one GPU cannot reach the other's memory, lower place first, and why.
    pub no_peer_access: BTreeMap<(usize, usize), String>,
    /// The finished rounds of the repeated load.
    pub rounds: u64,
    /// How long the run has taken.
    pub seconds: f64,
    /// Every sample of each row, since later rounds add to it.
    samples: BTreeMap<Key, Vec<f64>>,
}

/// The parts of a check, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The bus against the driver's list.
    Inventory,
    /// The steps of `hcq doctor`.
    Doctor,
    /// Copies to and from each GPU alone.
    Link,
    /// The same on all at once.
    Together,
    /// Copies between GPUs.
    Peers,
    /// The memory test.
    Vram,
    /// Arithmetic, and the temperature.
    Heat,
}

impl Stage {
    /// Those that each GPU goes through.
    pub const OF_A_GPU: [Self; 6] =
        [Self::Doctor, Self::Link, Self::Together, Self::Peers, Self::Vram, Self::Heat];
}

/// One GPU, and what is known about it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    /// Its name, place and link.
    #[serde(flatten)]
    pub about: bench::Gpu,
    /// Whether it is simulated.
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Whether hcq runs kernels on it.
    pub has_compute: bool,
    /// The name under which it is sold.
    pub product: Option<String>,
    /// Its kernel driver's interface.
    pub driver: Option<String>,
    /// Its number among the GPUs at its PCI address, if its card is split into several.
    pub partition: Option<usize>,
    /// The size of its memory.
    pub memory_bytes: Option<u64>,
    /// How much of that was free for the check.
    pub free_bytes: Option<u64>,
    /// The links from it to its root port.
    pub hops: Vec<Hop>,
    /// What each of `hops` has counted since the run began.
    pub new_errors: Vec<Errors>,
    /// The highest reading of each sensor.
    pub temperatures: Vec<Temperature>,
    /// The stages that it has been through.
    pub finished: BTreeSet<Stage>,
    /// Why it took no further part.
    pub stopped: Option<Stop>,
    /// What could not be read, or done.
    pub not_checked: BTreeSet<String>,
    /// The steps of `hcq doctor`.
    pub doctor: Vec<Rung>,
    /// What else a bug report should say. The names are for people.
    pub system: BTreeMap<String, String>,
}

/// A step of `hcq doctor`.
#[derive(Clone, Debug, Serialize)]
pub struct Rung {
    /// What it tried.
    pub name: &'static str,
    /// `pass`, `skip` or `fail`.
    pub status: &'static str,
    /// What it found.
    pub detail: String,
}

/// Why a GPU was left out of the rest of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Stop {
    /// What it was doing.
    pub stage: Stage,
    /// The kind of finding that this is.
    pub code: super::Code,
    /// What happened.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

/// What a row measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// Copies between the host and one GPU.
    Alone,
    /// The same, while all other GPUs do so too.
    Together,
    /// Copies between two GPUs, made by the source.
    Push(By),
    /// The same, made by the destination.
    Pull(By),
    /// The memory test.
    Vram,
    /// The arithmetic that heats a GPU.
    Heat,
}

/// Which row it is. `None` stands for the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Whether it ran beside the arithmetic, which disturbs its rate.
    pub is_hot: bool,
    /// What it measures.
    pub measure: Measure,
    /// The source.
    pub from: Option<usize>,
    /// The destination.
    pub to: Option<usize>,
}

impl Key {
    /// A row that did not run beside the arithmetic.
    pub fn new(measure: Measure, from: Option<usize>, to: Option<usize>) -> Self {
        Self { is_hot: false, measure, from, to }
    }

    /// The row's name.
    pub fn name(&self) -> String {
        let direction = if self.from.is_none() { "h2d" } else { "d2h" };
        let (name, suffix) = match self.measure {
            Measure::Alone => (direction, ""),
            Measure::Together => (direction, "_all"),
            Measure::Push(by) => ("push", by.suffix()),
            Measure::Pull(by) => ("pull", by.suffix()),
            Measure::Vram => ("vram", ""),
            Measure::Heat => ("heat", ""),
        };
        format!("{name}{suffix}{}", if self.is_hot { "_hot" } else { "" })
    }

    /// The GPUs at its ends: one or two.
    pub fn gpus(&self) -> BTreeSet<usize> {
        self.from.into_iter().chain(self.to).collect()
    }

    /// Its source and destination, if those are two GPUs.
    pub fn pair(&self) -> Option<(usize, usize)> {
        self.from.zip(self.to).filter(|(from, to)| from != to)
    }
}

impl Evidence {
    /// A row that did not run beside the arithmetic.
    pub fn row(&self, measure: Measure, from: Option<usize>, to: Option<usize>) -> Option<&Row> {
        self.rows.get(&Key::new(measure, from, to))
    }

    /// A GPU's rows for copies from and to the host.
    pub fn host_rows(&self, measure: Measure, gpu: usize) -> [Option<&Row>; 2] {
        [self.row(measure, None, Some(gpu)), self.row(measure, Some(gpu), None)]
    }

    /// Adds `row`, which summarises `samples`, to what earlier rounds have measured.
    pub(super) fn add(&mut self, key: Key, mut row: Row, samples: Vec<f64>) {
        let name = |gpu: Option<usize>| gpu.map_or(HOST, |gpu| &self.gpus[gpu].about.device).into();
        row.ends = Some(Ends { from: name(key.from), to: name(key.to) });
        let all = self.samples.entry(key).or_default();
        all.extend(samples);
        if let Some(earlier) = self.rows.get(&key) {
            let whole =
                Row::new(&row.name, row.unit, all.clone(), earlier.verified && row.verified);
            row.link_share = row.link_share.map(|share| share * whole.median / row.median);
            row.copy_ns = row.copy_ns.map(|time| time * row.median / whole.median);
            row.checked = row.checked.zip(earlier.checked).map(|(new, old)| new + old);
            row.mismatch = Mismatch::sum(earlier.mismatch, row.mismatch);
            (row.min, row.median, row.max) = (whole.min, whole.median, whole.max);
            (row.samples, row.verified) = (whole.samples, whole.verified);
        }
        self.rows.insert(key, row);
    }
}

impl Gpu {
    /// What is known without opening it.
    pub(super) fn new(platform: &Platform, index: usize, listed: &[Listing]) -> Self {
        let listing = listed.get(index);
        let text = |part: fn(&Listing) -> &String| listing.map(part).cloned().unwrap_or_default();
        let pci_address = text(|listing| &listing.pci_address);
        let slot = Slot::find(platform.files(), &pci_address);
        let on_card =
            |gpus: &[Listing]| gpus.iter().filter(|it| it.pci_address == pci_address).count();
        let partition = listed.get(..index).filter(|_| on_card(listed) > 1).map(on_card);
        let mut system = doctor::facts(platform, Some(index));
        // These identify a card, as its serial number does.
        system.retain(|name, _| !name.ends_with("unique_id") && !name.ends_with("hive_id"));
        Self {
            about: bench::Gpu {
                device: text(|listing| &listing.name),
                target: text(|listing| &listing.target),
                pci_address,
                numa_node: slot.numa_node(platform.files()),
                link: listing.and_then(|listing| listing.link),
                link_now: None,
                firmware: listing.iter().flat_map(|it| it.firmware.iter().copied()).collect(),
            },
            is_virtual: listing.is_some_and(|listing| listing.is_virtual),
            integrated: false,
            has_compute: listing.is_some_and(|listing| listing.has_compute),
            product: None,
            driver: None,
            partition,
            memory_bytes: listing.and_then(|listing| listing.memory_bytes),
            free_bytes: None,
            hops: slot.hops,
            new_errors: Vec::new(),
            temperatures: Vec::new(),
            finished: BTreeSet::new(),
            stopped: None,
            not_checked: BTreeSet::new(),
            doctor: Vec::new(),
            system,
        }
    }

    /// Its PCI address, with its partition's number after a slash if it has one. Unlike its name,
    /// that stays the same when another card is lost.
    pub fn location(&self) -> String {
        location(&self.about.pci_address, self.partition)
    }

    /// The errors that all its links have counted during the run, if any of them counts.
    pub fn error_count(&self) -> Option<u64> {
        self.new_errors.iter().filter_map(Errors::total).reduce(u64::saturating_add)
    }

    /// The highest reading of any of its sensors.
    pub fn hottest(&self) -> Option<f64> {
        self.temperatures.iter().map(|sensor| sensor.celsius).reduce(f64::max)
    }
}

pub(super) fn location(pci_address: &str, partition: Option<usize>) -> String {
    partition.map_or(pci_address.into(), |number| format!("{pci_address}/{number}"))
}
