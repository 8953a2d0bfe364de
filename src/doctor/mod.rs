//! Tries a device step by step, and says where it first fails and what to do about it.
//!
//! On an AMD GPU the steps are a ladder. They start as `HCQ_AMD=plain` does, with only what a client
//! proven on hardware sends. Each later rung adds one of hcq's own choices. So a single run, and at
//! worst a single reset, shows which choice a card rejects.

mod trials;

use std::collections::BTreeMap;

use crate::backend::switches::Switches;
use crate::{Device, DeviceInfo, Error, Platform, QueueState, Result, Vendor};

/// One check of [`diagnose`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// What it tries, such as `groups` or `dispatch`.
    pub name: &'static str,
    /// What it found, or why it failed.
    pub outcome: Result<String, Failure>,
    /// Whether it was left out. The outcome is then `Ok`, and gives the reason.
    pub skipped: bool,
}

/// Why a step failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    /// After a timeout, the queues that still had work.
    pub queues: Vec<QueueState>,
    /// The setting that avoids what failed, such as `HCQ_AMD=no-offload`, if there is one.
    pub setting: Option<String>,
}

/// What [`diagnose_with`] tells as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The step of this name is about to run. If it takes the machine down, this is the last word.
    Starting(&'static str),
    /// A step has ended, or was skipped.
    Finished(&'a Step),
}

/// A check of an open device.
struct Rung {
    name: &'static str,
    trial: fn(&Device) -> Result<String>,
    needs_compute: bool,
    amd_only: bool,
    /// The switch of `HCQ_AMD` that is on before this rung, and off from it on.
    lifts: Switches,
    /// The remedy for a failure that brings none of its own.
    remedy: &'static str,
}

impl Rung {
    const fn new(
        name: &'static str,
        trial: fn(&Device) -> Result<String>,
        remedy: &'static str,
    ) -> Self {
        Self {
            name,
            trial,
            needs_compute: false,
            amd_only: false,
            lifts: Switches::empty(),
            remedy,
        }
    }

    const fn on_compute(self) -> Self {
        Self { needs_compute: true, ..self }
    }

    const fn on_amd(self) -> Self {
        Self { amd_only: true, ..self }
    }

    const fn lifting(self, lifts: Switches) -> Self {
        Self { lifts, ..self.on_amd() }
    }
}

const LOOK_IN_LOG: &str = "Look in `dmesg` for lines from the GPU's driver";
const MAKE_ROOM: &str =
    "Free some memory or queues by stopping other programs, or raise that limit";
const REPORT: &str = "Look in `dmesg` for page faults, and report this with HCQ_LOG=all";

const LADDER: [Rung; 16] = [
    Rung::new("allocate", trials::allocate, "Free some memory: other processes share the GPU's"),
    Rung::new(
        "queue",
        trials::create_queues,
        "Stop other programs that use the GPU, and look in `dmesg` for MES errors",
    ),
    Rung::new(
        "signal",
        trials::signal,
        "An engine does not answer. Look in `dmesg`, and update linux-firmware",
    ),
    Rung::new(
        "copy",
        trials::copy,
        "Look in `dmesg` for IOMMU or page faults; booting with `iommu=pt` often mends them",
    ),
    Rung::new("dispatch", trials::dispatch, REPORT).on_compute(),
    Rung::new(
        "interrupt",
        trials::interrupt,
        "hcq works without interrupts, but a long wait ends up to 20 ms late. Look for amdgpu in \
         /proc/interrupts, and for `amdgpu.msi=0` or `pci=nomsi` in /proc/cmdline",
    )
    .on_amd(),
    Rung::new("two dispatches", trials::two_dispatches, REPORT).on_compute(),
    Rung::new("indirect buffer", trials::long_list, REPORT).on_compute().on_amd(),
    Rung::new("wait", trials::wait, REPORT),
    Rung::new("timestamp", trials::timestamp, REPORT),
    Rung::new("cache packets", trials::copy, REPORT).lifting(Switches::NO_SDMA_GCR),
    Rung::new("kept registers", trials::two_queues, REPORT)
        .on_compute()
        .lifting(Switches::ALL_REGISTERS),
    Rung::new("wait offload", trials::wait, REPORT).on_compute().lifting(Switches::NO_OFFLOAD),
    Rung::new("trap handler", trials::dispatch, REPORT)
        .on_compute()
        .lifting(Switches::TINYGRAD_WAVES),
    Rung::new("vram arguments", trials::long_list, REPORT)
        .on_compute()
        .lifting(Switches::HOST_ARGUMENTS),
    // Last, since it holds for the whole process and cannot be taken back.
    Rung::new("queue errors", trials::signal_and_dispatch, REPORT)
        .lifting(Switches::RUNTIME_MODE_0),
];

/// Checks the device with this index, or the preferred one, from the kernel module to a running
/// kernel. The last step is the first that failed, if any did.
pub fn diagnose(platform: &Platform, index: Option<usize>) -> Vec<Step> {
    diagnose_with(platform, index, |_| ())
}

/// Does as [`diagnose`] does, and tells `observer` of each step before and after it.
pub fn diagnose_with(
    platform: &Platform,
    index: Option<usize>,
    mut observer: impl FnMut(Event<'_>),
) -> Vec<Step> {
    let mut examination = Examination { platform, steps: Vec::new(), observer: &mut observer };
    examination.run(index);
    examination.steps
}

/// What a bug report should say about the system and the device that [`diagnose`] checks, as far as
/// that is known without opening it. The names are for people, and may change.
pub fn facts(platform: &Platform, index: Option<usize>) -> BTreeMap<String, String> {
    platform.driver().facts(index)
}

struct Examination<'a> {
    platform: &'a Platform,
    steps: Vec<Step>,
    observer: &'a mut dyn FnMut(Event<'_>),
}

impl Examination<'_> {
    /// Gives `None` as soon as a step has failed.
    fn run(&mut self, index: Option<usize>) -> Option<()> {
        let platform = self.platform;
        for (name, check) in platform.driver().checks(index) {
            self.step(name, LOOK_IN_LOG, None, check)?;
        }
        let (mut switches, mut opened) = (Switches::all(), None);
        self.step("open", LOOK_IN_LOG, None, || {
            let preferred = || Ok::<_, Error>(platform.driver().preferred()?.unwrap_or(0));
            let (asked, index) = (platform.switches()?, index.map_or_else(preferred, Ok)?);
            let (_, device) = opened.insert((asked, platform.open_with(index, switches)?));
            Ok(describe(device.info()))
        })?;
        let (asked, device) = opened?;
        let (info, index, mut device) = (device.info().clone(), device.index(), Some(device));

        for rung in LADDER.iter().filter(|rung| !rung.amd_only || info.vendor == Vendor::Amd) {
            if let Some(reason) = reason_to_skip(rung, &info, asked) {
                self.finish(Step { name: rung.name, outcome: Ok(reason), skipped: true });
                continue;
            }
            let mut setting = None;
            if !rung.lifts.is_empty() {
                switches -= rung.lifts;
                setting = Some(format!("HCQ_AMD={}", (asked | rung.lifts).names()));
                // Its staging queue goes with it. Linux turns on queue errors only while a process
                // has no queue (K16).
                device = None;
            }
            self.step(rung.name, rung.remedy, setting, || match &device {
                Some(device) => (rung.trial)(device),
                None => (rung.trial)(device.insert(platform.open_with(index, switches)?)),
            })?;
        }
        Some(())
    }

    fn step(
        &mut self,
        name: &'static str,
        remedy: &str,
        setting: Option<String>,
        trial: impl FnOnce() -> Result<String>,
    ) -> Option<()> {
        (self.observer)(Event::Starting(name));
        let earlier_reports = self.platform.report_count();
        let mut outcome = trial().map_err(|error| explain(error, remedy, setting));
        if let Err(failure) = &mut outcome
            && let Some(report) = self.platform.first_report(earlier_reports, Switches::all(), None)
        {
            failure.cause += &format!("; the virtual GPU reports: {report}");
        }
        let passed = outcome.is_ok();
        self.finish(Step { name, outcome, skipped: false });
        passed.then_some(())
    }

    fn finish(&mut self, step: Step) {
        (self.observer)(Event::Finished(&step));
        self.steps.push(step);
    }
}

fn reason_to_skip(rung: &Rung, info: &DeviceInfo, asked: Switches) -> Option<String> {
    if rung.needs_compute && !info.has_compute {
        Some(Error::no_compute(info).to_string())
    } else if asked.intersects(rung.lifts) {
        Some(format!("HCQ_AMD has {}", rung.lifts.names()))
    } else if rung.lifts == Switches::HOST_ARGUMENTS && info.is_integrated {
        Some("an APU's kernels read their arguments from host memory".into())
    } else {
        None
    }
}

fn explain(error: Error, fallback: &str, setting: Option<String>) -> Failure {
    let queues = stuck_queues(&error);
    // A shortage can strike at any rung, and says nothing about that rung's choice.
    let (fallback, setting) =
        if is_shortage(&error) { (MAKE_ROOM, None) } else { (fallback, setting) };
    let (cause, remedy) = match (error, &setting) {
        (Error::Unavailable { cause, remedy, .. }, _) => (cause, remedy),
        (other, None) => (other.to_string(), fallback.into()),
        (other, Some(setting)) => (
            other.to_string(),
            format!("Set {setting} to do without this, run the doctor again, and report both runs"),
        ),
    };
    Failure { cause, remedy, queues, setting }
}

fn is_shortage(error: &Error) -> bool {
    matches!(
        error,
        Error::OutOfMemory { .. }
            | Error::OutOfQueues(_)
            | Error::System { errno: libc::ENOMEM | libc::EAGAIN | libc::EMFILE, .. }
    )
}

fn stuck_queues(error: &Error) -> Vec<QueueState> {
    match error {
        Error::Timeout(timeout) => timeout.queues.clone(),
        Error::QueueFailed(cause) => stuck_queues(cause),
        _ => Vec::new(),
    }
}

fn describe(info: &DeviceInfo) -> String {
    let kind = if info.is_virtual { "virtual " } else { "" };
    let DeviceInfo { target, compute_units, driver, .. } = info;
    format!("{kind}{target} with {compute_units} compute units, through {driver}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_is_not_blamed_on_the_rung() {
        let setting = |errno| {
            let error = Error::System { call: "mmap", arguments: String::new(), errno };
            explain(error, REPORT, Some("HCQ_AMD=no-offload".into())).setting
        };
        assert_eq!(setting(libc::ENOMEM), None);
        assert_eq!(setting(libc::EINVAL).as_deref(), Some("HCQ_AMD=no-offload"));
    }
}
