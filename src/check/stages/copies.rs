//! The stages that copy: with the host, and between GPUs.

use std::collections::BTreeSet;
use std::time::Instant;

use super::{Run, names, side_by_side};
use crate::bench::trial::{self, Flow, Outcome, Plan};
use crate::bench::{By, Row};
use crate::check::station::{Station, common_plan};
use crate::check::{Key, Measure, Stage, pairs};
use crate::{Error, Result, Route};

impl Run<'_> {
    pub(super) fn each_alone(&self) {
        for station in self.working() {
            self.starting(format!("copying to and from {}", station.name()));
            self.attempt(Stage::Link, &[station], || {
                self.with_host(&[station], Measure::Alone, false)
            });
            self.finished(Stage::Link, station);
        }
    }

    /// Returns whether any GPU took part. Only one partition of each card does, since they share
    /// its link by design.
    pub(super) fn all_together(&self, is_hot: bool) -> bool {
        // If one GPU stops, the others start again without it.
        loop {
            let (mut stations, mut cards) = (self.working(), BTreeSet::new());
            stations.retain(|station| cards.insert(station.device.info().pci_address.clone()));
            if stations.len() < if is_hot { 1 } else { 2 } {
                return false;
            }
            self.starting(format!("copying to and from {} at once", names(&stations)));
            let copy = || self.with_host(&stations, Measure::Together, is_hot);
            if self.attempt(Stage::Together, &stations, copy).is_some() {
                stations.iter().for_each(|station| self.finished(Stage::Together, station));
                return true;
            }
        }
    }

    fn with_host(&self, stations: &[&Station], measure: Measure, is_hot: bool) -> Result<()> {
        let plan = common_plan(stations);
        for uploads in [true, false] {
            let flows =
                stations.iter().map(|it| it.host_flow(uploads)).collect::<Result<Vec<_>>>()?;
            // Looking at every link would take longer than the copies of all GPUs at once.
            let sample =
                || stations.iter().filter(|_| stations.len() == 1).for_each(|it| it.watch.sample());
            let outcomes = trial::run(&plan, &flows, sample)?;
            for ((station, flow), outcome) in stations.iter().zip(&flows).zip(outcomes) {
                let gpu = Some(station.place);
                let (from, to) = if uploads { (None, gpu) } else { (gpu, None) };
                self.add_copies(Key { is_hot, measure, from, to }, &plan, flow, outcome, |row| {
                    row.link_share = station.watch.ceiling().map(|ceiling| row.median / ceiling);
                    row.host_memory = station.host_memory.clone();
                });
            }
        }
        Ok(())
    }

    /// With `end`, this is part of the repeated load, and stops at that time.
    pub(super) fn every_pair(&self, end: Option<Instant>) {
        let stations = self.working();
        let mut wanted = Vec::new();
        for (count, one) in stations.iter().enumerate() {
            let others = stations[count + 1..].iter();
            let others = others.filter(|other| other.device.platform() == one.device.platform());
            wanted.extend(others.map(|other| (one.place, other.place)));
        }
        let rounds = pairs::rounds(&self.evidence().gpus, wanted.iter().copied());
        let station = |place| stations.iter().copied().find(|station| station.place == place);
        for (count, round) in rounds.iter().enumerate() {
            if end.is_some_and(|end| Instant::now() >= end) {
                return;
            }
            self.starting(format!("copying between GPUs, round {} of {}", count + 1, rounds.len()));
            let round: Vec<_> =
                round.iter().filter_map(|&(a, b)| station(a).zip(station(b))).collect();
            side_by_side(&round, |&(one, other)| {
                self.reach(one, other, end.is_some());
                self.reach(other, one, end.is_some());
            });
        }
        let evidence = self.evidence();
        let has_copied: BTreeSet<_> =
            evidence.rows.keys().filter_map(|key| Some(key.pair()?.0)).collect();
        drop(evidence);
        for station in stations.iter().filter(|station| has_copied.contains(&station.place)) {
            self.finished(Stage::Peers, station);
        }
    }

    /// The copies that `own` makes: it pushes to `peer` and pulls from it, by engine and by kernel.
    fn reach(&self, own: &Station, peer: &Station, is_hot: bool) {
        if !self.is_working(own) || !self.is_working(peer) {
            return;
        }
        self.attempt(Stage::Peers, &[own, peer], || {
            match [&peer.source, &peer.destination]
                .iter()
                .try_for_each(|it| it.share_with(&own.device))
            {
                Err(Error::Unsupported(reason)) => {
                    let pair = (own.place.min(peer.place), own.place.max(peer.place));
                    self.evidence().no_peer_access.entry(pair).or_insert(reason);
                    return Ok(());
                }
                shared => shared?,
            }
            for by in [By::Sdma, By::Shader] {
                if by == By::Shader && !own.device.info().has_compute {
                    self.not_checked(
                        own.place,
                        "copies by a kernel, since hcq runs no kernels on it",
                    );
                    break;
                }
                let plan = own.pair_plan(peer, by);
                for (measure, from, to) in
                    [(Measure::Push(by), own, peer), (Measure::Pull(by), peer, own)]
                {
                    let mover = by.mover(&own.queues, Route::ToPeer(&peer.device))?;
                    let flows =
                        [Flow { from: from.source.clone(), to: to.destination.clone(), mover }];
                    let outcome = trial::run(&plan, &flows, || ())?.remove(0);
                    let key = Key { is_hot, measure, from: Some(from.place), to: Some(to.place) };
                    self.add_copies(key, &plan, &flows[0], outcome, |row| {
                        let ceiling = own.watch.ceiling_to(&peer.watch, row.median);
                        row.link_share = ceiling.map(|ceiling| row.median / ceiling);
                    });
                }
            }
            Ok(())
        });
    }

    fn add_copies(
        &self,
        key: Key,
        plan: &Plan,
        flow: &Flow,
        outcome: Outcome,
        complete: impl FnOnce(&mut Row),
    ) {
        let outcomes = [outcome];
        let mut row = trial::row(&key.name(), plan, &outcomes);
        row.engine = Some(flow.mover.label.clone());
        complete(&mut row);
        self.evidence().add(key, row, trial::rates(plan, &outcomes));
    }
}
