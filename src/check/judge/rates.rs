//! Whether each rate is what the GPU's link, its siblings and the baseline lead one to expect.
//!
//! A row is slow only if its best sample is, so that a moment's disturbance fails nothing.

use std::collections::BTreeMap;

use super::{Gpus, Judge, explain, group, ordered};
use crate::bench::{By, HostMemory, Row};
use crate::check::Severity::{Fail, Warn};
use crate::check::{Code, Gpu, Key, Measure};

/// Healthy cards reach 70 to 90% of their link. This is low enough for any of them.
const LEAST_SHARE_OF_LINK: f64 = 0.4;
/// Routes between GPUs differ by design, by up to a factor of two.
const LEAST_SHARE_OF_OTHER_PAIRS: f64 = 0.45;
const LEAST_SHARE_TOGETHER: f64 = 0.7;

/// What rows have in common if their rates should agree.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Class<'a> {
    name: &'a str,
    copy_bytes: Option<u64>,
    ends: Vec<End<'a>>,
    crosses_cards: bool,
    crosses_sockets: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct End<'a> {
    /// One chip is sold with several sizes of memory, which differ in speed too.
    model: (&'a str, Option<&'a str>, Option<u64>),
    /// The bits of its speed, and its lanes.
    link: Option<(u64, u32)>,
    /// Its NUMA node, if the host's buffer may be on another.
    node: Option<u32>,
}

/// Why a row is slow.
struct Shortfall {
    words: String,
    is_against_baseline: bool,
}

impl<'a> Judge<'a> {
    pub(super) fn own_rates(&mut self) {
        let slow = self.slow_rows(|key| key.pair().is_none() && key.measure != Measure::Together);
        for ((gpu, measure), keys) in
            group(slow.keys().map(|&key| ((key.gpus(), key.measure), key)))
        {
            let phrases: Vec<_> = keys.iter().map(|key| &*slow[key].words).collect();
            let (severity, code, remedy) = match measure {
                Measure::Vram => (
                    Fail,
                    Code::VramSlow,
                    "Check its memory clock and its cooling, and that nothing else uses it.",
                ),
                // Chips of one kind differ in the clock that they hold at their power limit.
                Measure::Heat => {
                    (Warn, Code::ComputeSlow, "Check its cooling and its power limit.")
                }
                _ => {
                    self.slowed.extend(&gpu);
                    (
                        Fail,
                        Code::CopySlow,
                        "Check that nothing else uses it. Then swap it with a sibling, to see whether the card or the slot is slow.",
                    )
                }
            };
            self.find(severity, code, &gpu, phrases.join("; "), remedy);
        }
    }

    pub(super) fn peer_rates(&mut self) {
        let slow = self.slow_rows(|key| key.pair().is_some());
        let by_pair = group(slow.keys().filter_map(|&key| Some((ordered(key.pair()?), key))));
        for (gpus, pairs) in explain(by_pair.keys().copied().collect(), &self.measured_pairs()) {
            let rows = pairs.iter().flat_map(|pair| &by_pair[pair]).map(|key| &slow[key]);
            let Some(example) = rows.max_by_key(|row| row.is_against_baseline) else { continue };
            let message = match pairs.len() {
                1 => example.words.clone(),
                count => format!("{count} pairs are slow: for one, {}", example.words),
            };
            let severity = if gpus.len() == 1 || example.is_against_baseline { Fail } else { Warn };
            let remedy = "Reseat any bridge between the cards, and check ACS and the IOMMU in the firmware setup.";
            self.find(severity, Code::PeerSlow, &gpus, message, remedy);
        }
    }

    /// Finds the GPUs that slow each other down, and the link that they share if it can be seen.
    pub(super) fn shared_links(&mut self) {
        let evidence = self.evidence;
        let share = |gpu: usize| {
            let [alone, together] =
                [Measure::Alone, Measure::Together].map(|it| evidence.host_rows(it, gpu));
            let shares = alone
                .into_iter()
                .zip(together)
                .filter_map(|(one, all)| Some(all?.max / one?.median));
            shares.reduce(f64::min).filter(|&share| share < LEAST_SHARE_TOGETHER)
        };
        let mut slowed: BTreeMap<_, _> =
            self.places().filter_map(|it| Some((it, share(it)?))).collect();
        let hops =
            |&gpu: &usize| evidence.gpus[gpu].hops.iter().map(move |hop| (&hop.lower.address, gpu));
        let mut shared = Vec::from_iter(group(slowed.keys().flat_map(hops)));
        shared.retain(|(_, gpus)| gpus.len() > 1);
        shared.sort_by_key(|(_, gpus)| std::cmp::Reverse(gpus.len()));
        let shared = shared.into_iter().map(|(switch, gpus)| (Some(switch), gpus));
        for (switch, gpus) in shared.chain([(None, self.places().collect())]) {
            let (gpus, shares): (Gpus, Vec<_>) =
                gpus.iter().filter_map(|it| slowed.remove_entry(it)).unzip();
            let Some(least) = shares.into_iter().reduce(f64::min) else { continue };
            let message =
                format!("when all GPUs copy at once, the rate falls to {:.0}%", least * 100.0);
            let (code, message, remedy) = match switch {
                Some(switch) => (
                    Code::SharedUplink,
                    format!("{message}. They share the uplink of the switch at {switch}"),
                    "If that is not by design, move a card to a slot with a link of its own.",
                ),
                None => (
                    Code::SlowTogether,
                    format!("{message}. No shared link can be seen"),
                    "The host's memory may be the limit: check that every memory channel has a module.",
                ),
            };
            self.find(Warn, code, &gpus, message, remedy);
        }
        let behind = self.slow_rows(|key| key.measure == Measure::Together);
        if let Some((_, example)) = behind.first_key_value() {
            let gpus = behind.keys().flat_map(Key::gpus).collect();
            let remedy =
                "Check that no memory module is missing, and that no card has changed its slot.";
            self.find(Fail, Code::SlowTogether, &gpus, example.words.clone(), remedy);
        }
    }

    fn slow_rows(&self, is_wanted: impl Fn(&Key) -> bool) -> BTreeMap<Key, Shortfall> {
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for (key, row) in
            self.evidence.rows.iter().filter(|(key, _)| is_wanted(key) && self.counts(key))
        {
            classes.entry(self.class(key, row)).or_default().push((key, row));
        }
        let mut slow = BTreeMap::new();
        for mut rows in classes.into_values() {
            rows.sort_by(|one, other| one.1.median.total_cmp(&other.1.median));
            // The upper median, so that of two siblings the slower is held to the quicker.
            let usual = rows[rows.len() / 2].1.median;
            slow.extend(
                rows.iter()
                    .filter_map(|&(key, row)| Some((*key, self.shortfall(key, row, usual)?))),
            );
        }
        slow
    }

    /// Whether a row's rate says anything that is not known already.
    fn counts(&self, key: &Key) -> bool {
        let gpus = key.gpus();
        let uses_a_link = !matches!(key.measure, Measure::Vram | Measure::Heat);
        let is_by_engine = uses_a_link
            && !matches!(key.measure, Measure::Push(By::Shader) | Measure::Pull(By::Shader));
        // A virtual GPU's kernels go at the host's speed, and so does a memory test without kernels.
        let is_hosts_speed = |&gpu: &usize| {
            let Gpu { is_virtual, has_compute, .. } = self.evidence.gpus[gpu];
            (is_virtual && !is_by_engine) || (!has_compute && !uses_a_link)
        };
        let is_explained = uses_a_link && !gpus.is_disjoint(&self.slowed);
        !key.is_hot && !is_explained && !gpus.iter().any(is_hosts_speed)
    }

    fn class(&self, key: &Key, row: &'a Row) -> Class<'a> {
        let gpus = &self.evidence.gpus;
        let is_local = row.host_memory.as_ref().is_some_and(HostMemory::is_as_wanted);
        let may_be_remote = (key.from.is_none() || key.to.is_none()) && !is_local;
        let end = |place: usize| {
            let Gpu { about, product, memory_bytes, .. } = &gpus[place];
            End {
                model: (&about.target, product.as_deref(), memory_bytes.map(|bytes| bytes >> 30)),
                link: self.path(place).map(|link| (link.gigatransfers.to_bits(), link.lanes)),
                node: about.numa_node.filter(|_| may_be_remote),
            }
        };
        let pair = key.pair().map(|(from, to)| (&gpus[from], &gpus[to]));
        Class {
            name: &row.name,
            copy_bytes: row.checked.and(row.bytes),
            ends: key.from.into_iter().chain(key.to).map(end).collect(),
            crosses_cards: pair
                .is_some_and(|(from, to)| from.about.pci_address != to.about.pci_address),
            crosses_sockets: pair
                .is_some_and(|(from, to)| from.about.numa_node != to.about.numa_node),
        }
    }

    fn shortfall(&self, key: &Key, row: &Row, usual: f64) -> Option<Shortfall> {
        let kept = 1.0 - self.standard.tolerance;
        let earlier = self.standard.baseline.as_ref().and_then(|it| it.rate(self.evidence, key));
        let link =
            key.gpus().first().and_then(|&gpu| self.path(gpu)).map(|it| it.gigabytes_per_second());
        let (of_link, of_others, others) = match key.measure {
            Measure::Alone => (LEAST_SHARE_OF_LINK, kept, "its siblings reach"),
            Measure::Vram | Measure::Heat => (0.0, kept, "its siblings reach"),
            Measure::Together => (0.0, 0.0, ""),
            Measure::Push(_) | Measure::Pull(_) => {
                (0.0, LEAST_SHARE_OF_OTHER_PAIRS.min(kept), "like pairs reach")
            }
        };
        let yardsticks = [
            (earlier, kept, "the baseline had"),
            (Some(usual), of_others, others),
            (link, of_link, "its link carries"),
        ];
        let misses = |(rate, share, _): &(Option<f64>, f64, _)| {
            rate.is_some_and(|rate| row.max < rate * share)
        };
        let missed = yardsticks.iter().position(misses)?;
        let (rate, _, source) = yardsticks[missed];
        let route =
            key.pair().map(|(from, to)| format!(" from {} to {}", self.name(from), self.name(to)));
        let Row { name, median, unit, .. } = row;
        Some(Shortfall {
            words: format!(
                "{name}{} is {median:.1} {unit}, and {source} {:.1}",
                route.unwrap_or_default(),
                rate?
            ),
            is_against_baseline: missed == 0,
        })
    }
}
