//! Whether every GPU is there, and kept working.

use std::collections::BTreeSet;

use super::{Gpus, Judge, group};
use crate::check::Severity::{Fail, Warn};
use crate::check::{Code, Gpu};

/// A sensor this near to its critical temperature is worth a warning.
const MARGIN_CELSIUS: f64 = 5.0;
const RESEAT: &str =
    "Reseat the card and its power cables, and look for it in `lspci` and `dmesg`.";

impl Judge<'_> {
    pub(super) fn inventory(&mut self) {
        let (evidence, nobody) = (self.evidence, &Gpus::new());
        for error in &evidence.driver_errors {
            let remedy = "Look in `dmesg` for what the driver said as it started.";
            self.find(
                Fail,
                Code::DriverFailed,
                nobody,
                format!("A driver cannot list its GPUs: {error}"),
                remedy,
            );
        }
        let counts = [evidence.gpus.len(), self.cards().len()];
        let expected = self.standard.expect.gpus;
        let is_expected = |more| counts.iter().any(|count| expected == Some(count + more));
        for gpu in &evidence.unlisted {
            let remedy = match gpu.driver.as_deref() {
                Some("nvidia") => {
                    "Unless a container or a variable hides it, look for Xid lines in `dmesg`."
                }
                None | Some("amdgpu") => {
                    "Look in `dmesg` for why its driver did not start it, and reseat the card."
                }
                Some(_) => "Unbind it from that driver, or leave it out with --expect gpus=N.",
            };
            let message = format!("A card is on the PCI bus, but cannot be used: {gpu}");
            let may_be_hidden = gpu.driver.as_deref() == Some("nvidia") && expected.is_none();
            let severity =
                if is_expected(0) || may_be_hidden && counts[0] > 0 { Warn } else { Fail };
            self.find(severity, Code::GpuMissing, nobody, message, remedy).pci_addresses =
                vec![gpu.pci_address.clone()];
        }
        let missing = evidence.unlisted.len() + self.against_baseline();
        if let Some(count) = expected.filter(|_| !is_expected(0) && !is_expected(missing)) {
            let message = format!("--expect says gpus={count}, and the count is {}", counts[0]);
            let remedy =
                if count > counts[0] { RESEAT } else { "Check that this is the right machine." };
            self.find(Fail, Code::GpuCount, nobody, message, remedy);
        }
        let is_unsupported =
            |gpu: &Gpu| gpu.stopped.as_ref().is_some_and(|stop| stop.code == Code::GpuUnsupported);
        if evidence.gpus.iter().all(is_unsupported) && evidence.unlisted.is_empty() {
            let unsupported =
                || ("hcq supports none of them".into(), "`hcq info` lists them".into());
            let (cause, remedy): (String, String) =
                evidence.absence.clone().unwrap_or_else(unsupported);
            self.find(
                Fail,
                Code::NoGpu,
                nobody,
                format!("No GPU was checked: {cause}"),
                &format!("{remedy}."),
            );
        }
    }

    /// Returns how many cards have left the bus.
    fn against_baseline(&mut self) -> usize {
        let (evidence, Some(baseline)) = (self.evidence, &self.standard.baseline) else { return 0 };
        let new =
            self.places().filter(|&gpu| baseline.gpu(evidence, gpu).is_none()).collect::<Gpus>();
        if !new.is_empty() {
            let message = "the baseline has no such chip at that address, so nothing was compared";
            self.find(Warn, Code::GpuChanged, &new, message.into(), "Make a new baseline.");
        }
        let present = evidence.gpus.iter().map(|gpu| &gpu.about.pci_address);
        let present: BTreeSet<_> =
            present.chain(evidence.unlisted.iter().map(|it| &it.pci_address)).collect();
        let earlier =
            baseline.gpus.values().map(|gpu| &gpu.pci_address).filter(|_| evidence.is_whole);
        let gone: BTreeSet<_> = earlier.filter(|address| !present.contains(address)).collect();
        for &address in &gone {
            let message = format!("The baseline has a GPU at {address}, which is gone");
            self.find(Fail, Code::GpuMissing, &Gpus::new(), message, RESEAT).pci_addresses =
                vec![address.clone()];
        }
        gone.len()
    }

    pub(super) fn stopped_gpus(&mut self) {
        let stops = self.evidence.gpus.iter().enumerate().filter_map(|(place, gpu)| {
            gpu.stopped.as_ref().map(|it| ((it.stage, it.code, &it.cause, &it.remedy), place))
        });
        for ((stage, code, cause, remedy), gpus) in group(stops) {
            let severity = if code == Code::GpuUnsupported { Warn } else { Fail };
            self.find(severity, code, &gpus, cause.clone(), remedy).stage = stage;
        }
    }

    pub(super) fn memory_in_use(&mut self) {
        for (place, gpu) in self.evidence.gpus.iter().enumerate().filter(|(_, gpu)| !gpu.integrated)
        {
            if let Some((free, all)) =
                gpu.free_bytes.zip(gpu.memory_bytes).filter(|(free, all)| 2 * free < *all)
            {
                let message =
                    format!("only {} of its {} MiB were free to be tested", free >> 20, all >> 20);
                let remedy = "Stop the programs that use it. They also make its rates lower.";
                self.find(Warn, Code::VramInUse, &[place].into(), message, remedy);
            }
        }
    }

    pub(super) fn temperatures(&mut self) {
        for card in self.cards() {
            let sensors = card.iter().flat_map(|&gpu| &self.evidence.gpus[gpu].temperatures);
            let margins = sensors.filter_map(|it| Some((it.critical_celsius? - it.celsius, it)));
            let least = margins.min_by(|one, other| one.0.total_cmp(&other.0));
            if let Some((margin, reading)) = least.filter(|(margin, _)| *margin < MARGIN_CELSIUS) {
                let message = format!(
                    "its sensor {:?} reached {:.0} °C, and its limit is {:.0} °C",
                    reading.sensor,
                    reading.celsius,
                    reading.celsius + margin
                );
                let severity = if margin <= 0.0 { Fail } else { Warn };
                self.find(
                    severity,
                    Code::TooHot,
                    &card,
                    message,
                    "Check its fans, its heat sink and the airflow.",
                );
            }
        }
    }
}
