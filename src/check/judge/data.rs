//! Whether data stayed right, and whether it could be sent at all.

use std::collections::BTreeSet;

use super::{Gpus, Judge, explain, group, ordered};
use crate::bench::{By, Mismatch};
use crate::check::Severity::{Fail, Warn};
use crate::check::{Code, Key, Measure};

impl Judge<'_> {
    pub(super) fn data(&mut self) {
        let rows = &self.evidence.rows;
        let wrong: Vec<Key> =
            rows.iter().filter(|(_, row)| !row.verified).map(|(&key, _)| key).collect();
        // Copies between GPUs are written and read through the host, so they go wrong with it.
        let mut corrupts_every_copy = Gpus::new();
        let own = wrong.iter().filter(|key| key.pair().is_none()).map(|&key| (key.gpus(), key));
        for (gpu, keys) in group(own) {
            let of = |measure| keys.iter().filter(move |key| key.measure == measure);
            let copies: Vec<_> = of(Measure::Alone).chain(of(Measure::Together)).copied().collect();
            if let Some(key) = of(Measure::Vram).next() {
                let message = format!("its memory test found {}", self.damage(&[*key]));
                self.find(
                    Fail,
                    Code::VramCorrupt,
                    &gpu,
                    message,
                    "Replace the card, unless its memory is overclocked.",
                );
            } else if !copies.is_empty() {
                let message = format!(
                    "its copies with the host ({}) had {}",
                    kinds(&copies),
                    self.damage(&copies)
                );
                let remedy = "Reseat the card and its riser. If other GPUs have this too, test the host's memory.";
                self.find(Fail, Code::CopyCorrupt, &gpu, message, remedy);
            }
            if of(Measure::Heat).next().is_some() {
                let remedy =
                    "Check its cooling and its power, and undo any overclocking or undervolting.";
                self.find(
                    Fail,
                    Code::ComputeWrong,
                    &gpu,
                    "its arithmetic went wrong under load".into(),
                    remedy,
                );
            }
            corrupts_every_copy.extend(gpu.iter().filter(|_| !copies.is_empty()));
        }

        let between = wrong.iter().filter(|key| key.gpus().is_disjoint(&corrupts_every_copy));
        let between = group(between.filter_map(|&key| Some((ordered(key.pair()?), key))));
        for (gpus, pairs) in explain(between.keys().copied().collect(), &self.measured_pairs()) {
            let keys: Vec<_> = pairs.iter().flat_map(|pair| &between[pair]).copied().collect();
            let directions: BTreeSet<_> = keys.iter().filter_map(Key::pair).collect();
            let route = match (directions.first(), directions.len(), pairs.len()) {
                (Some(&(from, to)), 1, _) => {
                    format!("from {} to {}", self.name(from), self.name(to))
                }
                (_, _, 1) => "in both directions".into(),
                (_, _, count) => format!("in {count} pairs"),
            };
            let message = format!("copies {route} ({}) had {}", kinds(&keys), self.damage(&keys));
            let remedy = match gpus.len() {
                1 => "Reseat this card and its riser or bridge: it is in all of those pairs.",
                2 => {
                    "Do not use peer access between them. Reseat both, or swap one to see whether the fault follows it."
                }
                _ => {
                    "Do not use peer access on this machine. Check the IOMMU and ACS in the firmware setup."
                }
            };
            self.find(Fail, Code::PeerCorrupt, &gpus, message, remedy);
        }
    }

    fn damage(&self, keys: &[Key]) -> String {
        let all = keys.iter().map(|key| self.evidence.rows[key].mismatch).fold(None, Mismatch::sum);
        all.map_or("wrong data".into(), |mismatch| mismatch.to_string())
    }

    pub(super) fn peer_access(&mut self) {
        let (evidence, standard) = (self.evidence, self.standard);
        let had_access = |&(one, other): &(usize, usize)| {
            let had = |from, to| {
                let key = Key::new(Measure::Push(By::Sdma), Some(from), Some(to));
                standard.baseline.as_ref().and_then(|it| it.rate(evidence, &key)).is_some()
            };
            had(one, other) && had(other, one)
        };
        // An APU has no memory of its own to reach.
        let are_cards = |pair: &&(usize, usize)| {
            ![pair.0, pair.1].iter().any(|&it| evidence.gpus[it].integrated)
        };
        let lacking: BTreeSet<_> =
            evidence.no_peer_access.keys().filter(are_cards).copied().collect();
        let (severity, source) = match standard.expect.peer {
            Some(false) => return,
            Some(true) => (Fail, ", and --expect says peer"),
            None if lacking.iter().any(had_access) => (Fail, ", and the baseline had it"),
            None => (Warn, ""),
        };
        let Some(first) = lacking.first() else { return };
        let all: BTreeSet<_> =
            self.measured_pairs().into_iter().chain(lacking.iter().copied()).collect();
        let gpus = explain(lacking.clone(), &all).into_iter().flat_map(|(gpus, _)| gpus).collect();
        let message = format!(
            "no peer access in {} of {} pairs{source}: {}",
            lacking.len(),
            all.len(),
            evidence.no_peer_access[first]
        );
        let remedy = "Turn on Resizable BAR and Above 4G Decoding in the firmware setup. If the machine is not meant to have it, say --expect no-peer.";
        self.find(severity, Code::NoPeerAccess, &gpus, message, remedy);
    }
}

/// The rows' names, each once.
fn kinds(keys: &[Key]) -> String {
    Vec::from_iter(keys.iter().map(Key::name).collect::<BTreeSet<_>>()).join(", ")
}
