//! Whether each PCIe link trained at what it can do, and carries data without errors.

use std::collections::BTreeMap;

use super::{Gpus, Judge};
use crate::Link;
use crate::check::Severity::{Fail, Warn};
use crate::check::{Code, Errors, Hop, Measure};
use crate::host::pci::least;

/// PCIe allows one wrong bit in this many.
const BITS_PER_ERROR: f64 = 1e12;
/// Leaving a power-saving state can cost a few errors too.
const HARMLESS_ERRORS: f64 = 10.0;
const RESEAT: &str = "Reseat the card and its riser or cable, or try another slot.";

/// One link, as all the GPUs below it saw it.
struct Seen<'a> {
    hop: &'a Hop,
    gpus: Gpus,
    trained: Option<Link>,
    errors: Errors,
}

fn words(link: Link) -> String {
    format!("{} GT/s x{}", link.gigatransfers, link.lanes)
}

fn reaches(link: Link, least: Link) -> bool {
    link.gigatransfers >= least.gigatransfers && link.lanes >= least.lanes
}

impl<'a> Judge<'a> {
    pub(super) fn links(&mut self) {
        let mut links = BTreeMap::new();
        for (place, gpu) in self.evidence.gpus.iter().enumerate().filter(|(_, gpu)| !gpu.integrated)
        {
            for (number, hop) in gpu.hops.iter().enumerate() {
                let errors = gpu.new_errors.get(number).copied().unwrap_or_default();
                let new = || Seen { hop, gpus: Gpus::new(), trained: None, errors };
                let seen = links.entry(&hop.lower.address).or_insert_with(new);
                seen.gpus.insert(place);
                seen.errors = std::cmp::max_by_key(seen.errors, errors, Errors::total);
                let rate = |link: &Link| link.gigabytes_per_second();
                let trained = seen.trained.into_iter().chain(self.under_load(place, hop));
                seen.trained = trained.max_by(|one, other| rate(one).total_cmp(&rate(other)));
            }
            // A card whose links cannot be seen may still count its replays.
            if let (true, [errors]) = (gpu.hops.is_empty(), &gpu.new_errors[..]) {
                self.errors(errors, None, &[place].into(), "on its link");
            }
        }
        links.values().for_each(|seen| self.link(seen));
        self.cards().iter().for_each(|card| self.whole_path(card));
    }

    /// What a hop trained at. If data crossed it faster than the sampled speed allows, the samples
    /// caught it idling.
    fn under_load(&self, gpu: usize, hop: &Hop) -> Option<Link> {
        let (trained, rows) = (hop.trained?, self.evidence.host_rows(Measure::Alone, gpu));
        let rate = rows.into_iter().flatten().map(|row| row.median).reduce(f64::max)?;
        let was_idle = rate > trained.gigabytes_per_second();
        Some(if was_idle {
            Link { gigatransfers: hop.possible().gigatransfers, ..trained }
        } else {
            trained
        })
    }

    /// What a GPU's whole path trained at.
    pub(super) fn path(&self, gpu: usize) -> Option<Link> {
        least(self.evidence.gpus[gpu].hops.iter().filter_map(|hop| self.under_load(gpu, hop)))
    }

    fn link(&mut self, Seen { hop, gpus, trained, errors }: &Seen<'a>) {
        let (possible, expected) = (hop.possible(), self.standard.expect.link);
        let place = match &hop.upper {
            Some(bridge) => format!("at bridge {}", bridge.address),
            None => format!("at {}", hop.lower.address),
        };
        let is_expected = trained.zip(expected).is_some_and(|(link, least)| reaches(link, least));
        // A link may rest at a lower speed than it has if another hop is no faster.
        let limits = |speed| {
            let best = |&gpu: &usize| self.evidence.gpus[gpu].about.link;
            gpus.iter().filter_map(best).any(|path| speed < path.gigatransfers)
        };
        let (code, remedy) = match *trained {
            Some(link) if link.lanes < possible.lanes => (Code::LinkNarrow, RESEAT),
            Some(link)
                if link.gigatransfers < possible.gigatransfers && limits(link.gigatransfers) =>
            {
                (
                    Code::LinkSlow,
                    "Check the slot's speed in the firmware setup. If that is right, reseat the card or change its riser.",
                )
            }
            _ => {
                if possible.lanes < hop.lower.max.lanes && expected.is_none() {
                    let (slot, own) = (possible.lanes, hop.lower.max.lanes);
                    let message =
                        format!("the slot {place} has {slot} lanes, for a device of {own}");
                    let remedy =
                        "Use a wider slot, or say what this machine has with --expect link=.";
                    self.find(Warn, Code::SlotNarrow, gpus, message, remedy);
                }
                return self.errors(errors, Some(possible), gpus, &place);
            }
        };
        let ends = if hop.upper.is_some() { "both ends" } else { "the card" };
        let trained = words(trained.unwrap_or(possible));
        let mut message = format!(
            "the link {place} ran at {trained} under load, and {ends} can do {}",
            words(possible)
        );
        // With one end out of sight, the slot may be narrow by design.
        if is_expected || hop.upper.is_none() {
            self.find(Warn, code, gpus, message, remedy);
            return self.errors(errors, Some(possible), gpus, &place);
        }
        message.extend(count(errors).map(|errors| format!(". It had {errors}")));
        self.find(Fail, code, gpus, message, remedy);
        self.slowed.extend(gpus);
    }

    fn errors(&mut self, errors: &Errors, link: Option<Link>, gpus: &Gpus, place: &str) {
        let Some(count) = count(errors) else { return };
        let bits =
            link.map_or(0.0, |link| link.gigabytes_per_second() * 8e9) * self.evidence.seconds;
        let is_virtual = gpus.iter().any(|&gpu| self.evidence.gpus[gpu].is_virtual);
        let allowed = HARMLESS_ERRORS + if is_virtual { 0.0 } else { bits / BITS_PER_ERROR };
        let is_bad =
            errors.uncorrectable > Some(0) || errors.mended().unwrap_or(0) as f64 > allowed;
        let remedy =
            if is_bad { RESEAT } else { "A few do no harm. See whether they grow under --for." };
        let message = format!("{count} {place}");
        self.find(if is_bad { Fail } else { Warn }, Code::LinkErrors, gpus, message, remedy);
    }

    /// Holds a card's path to `--expect` and to the baseline.
    fn whole_path(&mut self, card: &Gpus) {
        let is_loaded = |gpu: &&usize| self.evidence.host_rows(Measure::Alone, **gpu)[0].is_some();
        let Some(&gpu) = card.iter().find(is_loaded) else { return };
        if self.slowed.contains(&gpu) || self.evidence.gpus[gpu].integrated {
            return;
        }
        let earlier =
            self.standard.baseline.as_ref().and_then(|it| it.gpu(self.evidence, gpu)?.link_now);
        for (least, source) in
            [(self.standard.expect.link, "--expect says"), (earlier, "the baseline had")]
        {
            let Some(least) = least else { continue };
            let Some(link) = self.path(gpu) else {
                let message = format!("its link cannot be read, and {source} {}", words(least));
                let remedy =
                    "Check it where sysfs shows the link, as on the host of a virtual machine.";
                self.find(Warn, Code::LinkBelowExpected, card, message, remedy);
                return;
            };
            if !reaches(link, least) {
                let message = format!(
                    "its link ran at {} under load, and {source} {}",
                    words(link),
                    words(least)
                );
                let remedy =
                    "Move it to a slot that can do that, or check the slot in the firmware setup.";
                self.slowed.extend(card);
                self.find(Fail, Code::LinkBelowExpected, card, message, remedy);
                return;
            }
        }
    }
}

/// Such as "412 new correctable errors". It is `None` if there were none.
fn count(errors: &Errors) -> Option<String> {
    let kinds = [
        (errors.uncorrectable, "uncorrectable error"),
        (errors.correctable, "correctable error"),
        (errors.replays, "replay"),
    ];
    let phrase = |(count, kind): (Option<u64>, &str)| match count? {
        0 => None,
        count => Some(format!("{count} new {kind}{}", if count == 1 { "" } else { "s" })),
    };
    kinds.into_iter().filter_map(phrase).reduce(|all, next| format!("{all} and {next}"))
}
