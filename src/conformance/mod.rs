//! The conformance suite: what every device must do. It uses the public API alone, but for
//! one test that has a queue preempted.
//!
//! ```
//! use hcq::conformance::{self, Setup, Status};
//!
//! let setup = Setup::new(hcq::Device::open("sim:0")?);
//! let test = conformance::tests().find(|test| test.name() == "run_to_3").unwrap();
//! assert_eq!(test.run(&setup).status, Status::Pass);
//! # Ok::<(), hcq::Error>(())
//! ```

/// A table of tests, each named after its function.
macro_rules! tests {
    ($($test:ident $(breaks $rule:literal)?),* $(,)?) => {
        pub(super) const TESTS: &[super::Test] = &[$(super::Test {
            name: stringify!($test),
            body: $test,
            breaks: <[&str]>::first(&[$($rule)?]).copied(),
        }),*];
    };
}

mod bandwidth;
mod context;
mod copies;
mod destructive;
mod handoff;
mod launches;
mod patching;
mod peers;
mod pending;
mod queues;
mod reference;
mod runtime;
mod scheduling;
mod signals;
mod stress;

use std::time::Duration;

use crate::Device;
use context::{Context, Stop, Verdict};

/// Every test, starting with those of tinygrad's original HCQ suite.
pub fn tests() -> impl Iterator<Item = &'static Test> {
    let groups = [
        reference::TESTS,
        bandwidth::TESTS,
        signals::TESTS,
        copies::TESTS,
        launches::TESTS,
        patching::TESTS,
        queues::TESTS,
        pending::TESTS,
        handoff::TESTS,
        peers::TESTS,
        runtime::TESTS,
        stress::TESTS,
        scheduling::TESTS,
        destructive::TESTS,
    ];
    groups.into_iter().flatten()
}

/// One test. It makes its own queues and buffers, and shares nothing with the others.
#[derive(Debug)]
pub struct Test {
    name: &'static str,
    body: fn(&Context<'_>) -> Verdict,
    /// The rule that it breaks, if it faults or hangs the GPU on purpose.
    breaks: Option<&'static str>,
}

/// What to run the tests on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The device under test.
    pub device: Device,
    /// A second device, without which the peer tests are skipped.
    pub peer: Option<Device>,
    /// Whether a virtual GPU too runs the bandwidth tests at full size, and the copy past 4 GiB.
    pub large: bool,
    /// Whether hardware too runs the tests that can reset it. A virtual GPU always does.
    pub destructive: bool,
    /// How long any one wait may take.
    pub timeout: Duration,
    /// How long the test `random_graphs` goes on. Without it, that runs a few thousand operations.
    pub stress: Option<Duration>,
    /// Chooses that test's graphs.
    pub seed: u64,
}

impl Setup {
    /// With no peer, the usual sizes, and a timeout of 10 seconds.
    pub fn new(device: Device) -> Self {
        Self {
            device,
            peer: None,
            large: false,
            destructive: false,
            timeout: Duration::from_secs(10),
            stress: None,
            seed: 0,
        }
    }
}

/// How a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// The device did what it must.
    Pass,
    /// It did not. After a fault or a hang, only a new process can use the device again.
    Fail,
    /// The test needs something that is not there.
    Skip,
}

/// A test's result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// The cause of a failure, the reason for a skip, or what a passing test measured.
    pub detail: String,
    /// Whether it failed by a hang, a fault or a reset. A real GPU that is given more tests after
    /// that can be reset by each of them.
    pub hung_or_faulted: bool,
}

impl Outcome {
    fn new(status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), hung_or_faulted: false }
    }
}

impl Test {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether, even if it passes, only a new process can use the device after it.
    pub fn stops_the_device(&self, setup: &Setup) -> bool {
        self.breaks.is_some() && !has_stand_in(setup) && reason_to_spare(setup).is_none()
    }

    /// Runs it. On a virtual GPU of this process, any report of a broken rule fails it, even a
    /// warning.
    ///
    /// A test that faults on purpose gets a virtual machine of its own in place of a virtual GPU,
    /// and may break the one rule that it is about.
    pub fn run(&self, setup: &Setup) -> Outcome {
        if self.breaks.is_none() {
            return self.run_on(setup);
        }
        #[cfg(feature = "sim")]
        if has_stand_in(setup) {
            return match stand_in(&setup.device) {
                Ok(device) => self.run_on(&Setup { device, peer: None, ..*setup }),
                Err(error) => Outcome::new(Status::Fail, error.to_string()),
            };
        }
        match reason_to_spare(setup) {
            Some(reason) => Outcome::new(Status::Skip, reason),
            None => self.run_on(setup),
        }
    }

    fn run_on(&self, setup: &Setup) -> Outcome {
        let platform = setup.device.platform();
        let (earlier_reports, switches) =
            (platform.report_count(), platform.switches().unwrap_or_default());
        let context = Context::new(setup);
        let only_copies =
            [&setup.device].into_iter().chain(&setup.peer).any(|gpu| !gpu.info().has_compute);
        let mut outcome = match (self.body)(&context) {
            Ok(()) => Outcome::new(Status::Pass, context.into_note()),
            Err(Stop::Skip(reason)) => Outcome::new(Status::Skip, reason),
            Err(Stop::Unsupported(reason)) if only_copies => Outcome::new(Status::Skip, reason),
            Err(Stop::OutOfQueues(reason)) if only_copies && setup.device.info().is_integrated => {
                Outcome::new(Status::Skip, reason)
            }
            Err(Stop::Fail(cause) | Stop::Unsupported(cause) | Stop::OutOfQueues(cause)) => {
                let hung_or_faulted = self.breaks.is_some() || setup.device.check().is_err();
                Outcome { hung_or_faulted, ..Outcome::new(Status::Fail, cause) }
            }
            Err(Stop::HangOrFault(cause)) => {
                Outcome { hung_or_faulted: true, ..Outcome::new(Status::Fail, cause) }
            }
        };
        if let Some(report) = platform.first_report(earlier_reports, switches, self.breaks) {
            let separator = if outcome.detail.is_empty() { "" } else { "; " };
            outcome.detail += &format!("{separator}the virtual GPU reports: {report}");
            outcome.status = Status::Fail;
        }
        outcome
    }
}

const NEEDS_CONSENT: &str = "it can stop the GPU, and a desktop with it; --destructive runs it";

fn reason_to_spare(setup: &Setup) -> Option<&'static str> {
    (!setup.device.info().is_virtual && !setup.destructive).then_some(NEEDS_CONSENT)
}

/// Under `hcq sim` a virtual GPU can be given up as a card is, if the user asks for that.
#[cfg(feature = "sim")]
fn has_stand_in(setup: &Setup) -> bool {
    let is_in_process = setup.device.platform().machine().is_some();
    setup.device.info().is_virtual && (is_in_process || !setup.destructive)
}

#[cfg(not(feature = "sim"))]
fn has_stand_in(_: &Setup) -> bool {
    false
}

/// A GPU like this virtual one, on a new machine.
#[cfg(feature = "sim")]
fn stand_in(device: &Device) -> crate::Result<Device> {
    use crate::{DeviceInfo, Error, Platform, sim::Config};
    let (mut config, index) = match device.platform().machine() {
        Some(machine) => (machine.config().clone(), device.index()),
        None => {
            let DeviceInfo { target, driver, .. } = device.info();
            let linux = match driver.as_str() {
                "KFD 1.11" => "6.1",
                "KFD 1.17" => "6.12",
                _ => "latest",
            };
            let config = Config::from_spec(&format!("gpus=1,chip={target},kernel={linux}"));
            (config.map_err(|error| Error::Invalid(error.to_string()))?, 0)
        }
    };
    (config.fault_at_dispatch, config.hang_at_dispatch) = (None, None);
    Platform::new_sim_with(config, device.platform().switches())?.open(index)
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::sim::Config;

    /// A machine whose GPU lacks the marker is taken for hardware.
    #[test]
    fn hardware_is_spared_without_consent() {
        let mut config = Config::from_spec("gpus=1").unwrap();
        let path = "/sys/class/kfd/kfd/topology/nodes/1/properties";
        let marked = crate::sim::Machine::new(config.clone()).unwrap().process();
        let text = String::from_utf8(marked.read_file(path.as_ref()).unwrap()).unwrap();
        config.files.insert(path.into(), text.replace("hcq_virtual 1\n", ""));
        let mut setup = Setup::new(crate::Platform::new_sim(config).unwrap().open(0).unwrap());
        let risky = |test: &&Test| {
            test.breaks.is_some()
                || ["chain_of_32_queues_in_reverse", "preempted_chain_resumes"].contains(&test.name)
        };
        assert_eq!(tests().filter(risky).count(), 5);
        for test in tests().filter(risky) {
            let Outcome { status, detail, .. } = test.run(&setup);
            assert_eq!((status, &*detail), (Status::Skip, NEEDS_CONSENT));
            assert!(!test.stops_the_device(&setup));
        }
        setup.destructive = true;
        assert_eq!(reason_to_spare(&setup), None);
    }
}
