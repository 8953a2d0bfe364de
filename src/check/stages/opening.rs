//! The doctor's stage, which ends with each healthy GPU open.

use super::{Run, stop_for};
use crate::check::station::{Sharing, Station};
use crate::check::{Code, Rung, Stage, Stop};
use crate::doctor::{self, Event, Step};
use crate::{Error, Obstacle, Platform};

impl Run<'_> {
    /// Returns whether the GPU is healthy.
    pub(super) fn examine(&self, place: usize) -> bool {
        let (platform, index) = &self.check.options.gpus[place];
        let stop = self.diagnose(place, platform, *index);
        let gpu = &mut self.evidence().gpus[place];
        gpu.finished.extend(stop.is_none().then_some(Stage::Doctor));
        gpu.stopped = stop;
        gpu.stopped.is_none()
    }

    pub(super) fn open(&self, place: usize) -> Option<Station> {
        let (platform, index) = &self.check.options.gpus[place];
        let sharing = {
            let gpus = &self.evidence().gpus;
            let on_card = gpus
                .iter()
                .filter(|gpu| gpu.about.pci_address == gpus[place].about.pci_address)
                .count();
            Sharing { on_card, on_host: gpus.len() }
        };
        let timeout = self.check.options.timeout;
        let station =
            platform.open(*index).and_then(|gpu| Station::new(place, gpu, sharing, timeout));
        let station =
            station.inspect_err(|error| self.stop(place, stop_for(Stage::Link, error))).ok()?;
        let (info, gpu) = (station.device.info(), &mut self.evidence().gpus[place]);
        (gpu.integrated, gpu.product) = (info.is_integrated, info.product.clone());
        (gpu.memory_bytes, gpu.free_bytes) = (Some(info.memory_bytes), Some(station.free_bytes));
        gpu.driver = Some(info.driver.clone());
        Some(station)
    }

    fn diagnose(&self, place: usize, platform: &Platform, index: usize) -> Option<Stop> {
        let name = self.evidence().gpus[place].about.device.clone();
        let steps = doctor::diagnose_with(platform, Some(index), |event| match event {
            Event::Starting(step) => self.starting(format!("doctor on {name}: {step}")),
            Event::Finished(step) => self.evidence().gpus[place].doctor.push(rung(step)),
        });
        let (step, failure) =
            steps.into_iter().find_map(|it| Some((it.name, it.outcome.err()?)))?;
        let problem = platform.devices().ok().and_then(|listed| listed.get(index)?.problem.clone());
        let (code, cause) = match problem {
            Some(Error::Unavailable { obstacle: Obstacle::Unsupported, .. }) => {
                (Code::GpuUnsupported, format!("it was not checked: {}", failure.cause))
            }
            _ => (
                Code::DoctorFailed,
                format!("the doctor's step \"{step}\" failed: {}", failure.cause),
            ),
        };
        let setting = failure.setting.filter(|setting| !failure.remedy.contains(setting));
        let setting =
            setting.map(|setting| format!(". {setting} works round it")).unwrap_or_default();
        let remedy = format!("{}{setting}.", failure.remedy.trim_end_matches('.'));
        Some(Stop { stage: Stage::Doctor, code, cause, remedy })
    }
}

fn rung(step: &Step) -> Rung {
    let (status, detail) = match &step.outcome {
        Ok(found) => (if step.skipped { "skip" } else { "pass" }, found),
        Err(failure) => ("fail", &failure.cause),
    };
    Rung { name: step.name, status, detail: detail.clone() }
}
