//! Turns evidence into findings.
//!
//! Causes come before their effects. A GPU whose link has failed is slow with every peer, and that
//! is not reported again.

mod data;
mod inventory;
mod links;
mod rates;

use std::collections::{BTreeMap, BTreeSet};

use super::{Baseline, Code, Evidence, Expect, Finding, Severity};

/// What a machine is held to, beside its own links and its other GPUs.
#[derive(Clone, Debug)]
pub struct Standard {
    /// What the user says that it has.
    pub expect: Expect,
    /// An earlier run.
    pub baseline: Option<Baseline>,
    /// By what share a rate may fall short of the siblings' or the baseline's.
    pub tolerance: f64,
}

impl Default for Standard {
    fn default() -> Self {
        Self { expect: Expect::default(), baseline: None, tolerance: 0.1 }
    }
}

/// Failures come first.
pub fn judge(evidence: &Evidence, standard: &Standard) -> Vec<Finding> {
    let mut judge = Judge { evidence, standard, findings: Vec::new(), slowed: Gpus::new() };
    judge.inventory();
    judge.stopped_gpus();
    judge.links();
    judge.data();
    judge.own_rates();
    judge.shared_links();
    judge.peer_access();
    judge.peer_rates();
    judge.memory_in_use();
    judge.temperatures();
    judge.findings.sort_by_key(|finding| finding.severity);
    judge.findings
}

/// Places in [`Evidence::gpus`].
type Gpus = BTreeSet<usize>;
/// Two of them, the lower first.
type Pair = (usize, usize);

struct Judge<'a> {
    evidence: &'a Evidence,
    standard: &'a Standard,
    findings: Vec<Finding>,
    /// The GPUs whose slow copies a failure already explains.
    slowed: Gpus,
}

impl Judge<'_> {
    fn find(
        &mut self,
        severity: Severity,
        code: Code,
        gpus: &Gpus,
        message: String,
        remedy: &str,
    ) -> &mut Finding {
        let about = || gpus.iter().map(|&gpu| &self.evidence.gpus[gpu].about);
        let subject = if gpus.is_empty() { String::new() } else { self.names(gpus) + ": " };
        self.findings.push(Finding {
            severity,
            code,
            pci_addresses: Vec::from_iter(
                about().map(|gpu| gpu.pci_address.clone()).collect::<BTreeSet<_>>(),
            ),
            devices: about().map(|gpu| gpu.device.clone()).collect(),
            message: format!("{subject}{}.", message.trim_end_matches('.')),
            remedy: remedy.into(),
            stage: code.stage(),
        });
        let last = self.findings.len() - 1;
        &mut self.findings[last]
    }

    fn name(&self, gpu: usize) -> &str {
        &self.evidence.gpus[gpu].about.device
    }

    fn names(&self, gpus: &Gpus) -> String {
        match &gpus.iter().map(|&gpu| self.name(gpu)).collect::<Vec<_>>()[..] {
            [first, second, rest @ ..] if rest.len() > 2 => {
                format!("{first}, {second} and {} more", rest.len())
            }
            [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
            few => few.concat(),
        }
    }

    fn places(&self) -> std::ops::Range<usize> {
        0..self.evidence.gpus.len()
    }

    /// The GPUs on each card.
    fn cards(&self) -> Vec<Gpus> {
        group(self.places().map(|gpu| (&self.evidence.gpus[gpu].about.pci_address, gpu)))
            .into_values()
            .collect()
    }

    /// The pairs between which something was copied.
    fn measured_pairs(&self) -> BTreeSet<Pair> {
        self.evidence.rows.keys().filter_map(|key| key.pair().map(ordered)).collect()
    }
}

fn ordered((one, other): (usize, usize)) -> Pair {
    (one.min(other), one.max(other))
}

fn group<K: Ord, V: Ord>(items: impl Iterator<Item = (K, V)>) -> BTreeMap<K, BTreeSet<V>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    items.for_each(|(key, value)| _ = groups.entry(key).or_default().insert(value));
    groups
}

/// The fewest GPUs that explain some bad pairs: each entry has the GPUs to name, and their pairs.
///
/// A GPU that is bad with most of its peers is named alone. Any other pair is named as a pair,
/// since either end may be the cause.
fn explain(mut bad: BTreeSet<Pair>, all: &BTreeSet<Pair>) -> Vec<(Gpus, BTreeSet<Pair>)> {
    let by_gpu =
        |pairs: &BTreeSet<Pair>| group(pairs.iter().flat_map(|&it| [(it.0, it), (it.1, it)]));
    let (peers, mut explained) = (by_gpu(all), Vec::new());
    let is_the_cause = |(gpu, own): &(usize, BTreeSet<Pair>)| {
        own.len() >= 2 && 4 * own.len() >= 3 * peers.get(gpu).map_or(0, BTreeSet::len)
    };
    if bad.len() > 1 && 4 * bad.len() >= 3 * all.len() {
        // What nearly all pairs have in common is the machine.
        return vec![(by_gpu(&bad).into_keys().collect(), bad)];
    }
    let causes: Vec<_> = by_gpu(&bad).into_iter().filter(is_the_cause).collect();
    for (gpu, own) in causes {
        bad.retain(|pair| !own.contains(pair));
        explained.push((Gpus::from([gpu]), own));
    }
    explained.extend(bad.into_iter().map(|pair| (Gpus::from([pair.0, pair.1]), [pair].into())));
    explained
}
