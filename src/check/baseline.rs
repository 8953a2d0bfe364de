//! An earlier run's JSON, which this run must not fall behind.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::evidence::location;
use super::{Evidence, Key};
use crate::Link;
use crate::bench::HOST;

/// The version of the JSON. It changes when a reader of the old one would misread the new.
pub const FORMAT: u64 = 1;

/// What is kept of an earlier run. GPUs go by PCI address, since a lost card renames the others.
#[derive(Clone, Debug)]
pub struct Baseline {
    is_virtual: bool,
    pub(super) gpus: BTreeMap<String, StoredGpu>,
    /// The medians, by the row's name and the addresses of its ends.
    rates: BTreeMap<[String; 3], f64>,
}

#[derive(Deserialize)]
struct Version {
    format: Option<u64>,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "virtual")]
    is_virtual: bool,
    gpus: Vec<StoredGpu>,
    results: Vec<StoredRow>,
    error: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct StoredGpu {
    device: String,
    pub pci_address: String,
    partition: Option<usize>,
    pub target: String,
    pub link_now: Option<Link>,
}

#[derive(Deserialize)]
struct StoredRow {
    name: String,
    from: String,
    to: String,
    median: f64,
}

impl Baseline {
    /// Reads the output of `hcq check --json`, or says why it is none.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as that")?;
        let text = text.trim_start_matches('\u{FEFF}');
        let foreign = "it is not a report of `hcq check --json`";
        let Version { format } =
            serde_json::from_str(text).map_err(|error| match error.is_eof() {
                true if text.trim().is_empty() => "it is empty".into(),
                true => format!("it is cut short: {error}"),
                false if error.is_syntax() => {
                    format!("{foreign}, or its JSON is malformed: {error}")
                }
                false => format!("{foreign}: {error}"),
            })?;
        match format {
            None => return Err(format!("{foreign}, since it has no \"format\"")),
            Some(FORMAT) => {}
            Some(other) => {
                return Err(format!("it has format {other}, and this hcq reads {FORMAT}"));
            }
        }
        let stored = serde_json::from_str(text).map_err(|error| error.to_string());
        stored.and_then(Self::new).map_err(|error| format!("it is damaged: {error}"))?.ok_or_else(
            || "the run that made it did not finish, or measured nothing; make a new one".into(),
        )
    }

    fn new(stored: Stored) -> Result<Option<Self>, String> {
        let mut addresses = BTreeMap::from([(HOST.to_owned(), HOST.to_owned())]);
        let mut gpus = BTreeMap::new();
        for mut gpu in stored.gpus {
            gpu.pci_address = gpu.pci_address.trim().to_lowercase();
            let (name, address) = (gpu.device.clone(), location(&gpu.pci_address, gpu.partition));
            if addresses.insert(name.clone(), address.clone()).is_some() {
                return Err(format!("it has {name:?} twice"));
            } else if gpus.insert(address.clone(), gpu).is_some() {
                return Err(format!("it has two GPUs at {address:?}"));
            }
        }
        let mut rates = BTreeMap::new();
        for StoredRow { name, from, to, median } in stored.results {
            let address = |end: &String| {
                addresses
                    .get(end)
                    .cloned()
                    .ok_or(format!("a row names {end:?}, which it does not list"))
            };
            if median <= 0.0 {
                return Err(format!("{name:?} from {from:?} to {to:?} has the rate {median}"));
            } else if rates.insert([name.clone(), address(&from)?, address(&to)?], median).is_some()
            {
                return Err(format!("it has {name:?} from {from:?} to {to:?} twice"));
            }
        }
        let is_usable = stored.error.is_none() && !rates.is_empty();
        Ok(is_usable.then_some(Self { is_virtual: stored.is_virtual, gpus, rates }))
    }

    /// Refuses the baseline of another kind of machine.
    pub fn expect_to_fit(&self, evidence: &Evidence) -> Result<(), String> {
        let gpus = || evidence.gpus.iter();
        let Some(first) = gpus().next() else { return Ok(()) };
        if self.is_virtual != gpus().any(|gpu| gpu.is_virtual) {
            let [then, now] =
                if self.is_virtual { ["virtual", "real"] } else { ["real", "virtual"] };
            return Err(format!("its GPUs were {then}, and these are {now}"));
        }
        if !(0..evidence.gpus.len()).any(|gpu| self.gpu(evidence, gpu).is_some()) {
            let (address, old) = self.gpus.first_key_value().ok_or("it lists no GPU")?;
            return Err(format!(
                "it is another machine's: no GPU here has the address and chip of one of its own. It \
                 has a {} at {address}, and here is a {} at {}",
                old.target,
                first.about.target,
                first.location()
            ));
        }
        Ok(())
    }

    /// The same chip at the same address.
    pub(super) fn gpu(&self, evidence: &Evidence, gpu: usize) -> Option<&StoredGpu> {
        let gpu = &evidence.gpus[gpu];
        self.gpus.get(&gpu.location()).filter(|old| old.target == gpu.about.target)
    }

    pub(super) fn rate(&self, evidence: &Evidence, key: &Key) -> Option<f64> {
        let address = |end: Option<usize>| match end {
            None => Some(HOST.into()),
            Some(gpu) => self.gpu(evidence, gpu).map(|_| evidence.gpus[gpu].location()),
        };
        self.rates.get(&[key.name(), address(key.from)?, address(key.to)?]).copied()
    }
}
