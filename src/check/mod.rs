//! Accepts or rejects a whole machine.
//!
//! [`Check::run`] loads the GPUs and gathers [`Evidence`]. [`judge`] turns evidence into findings,
//! and touches no GPU. So a run that is cut short can be judged by what it has found.

mod baseline;
mod evidence;
mod expect;
mod finding;
mod heat;
mod judge;
mod nvml;
mod pairs;
mod sensors;
mod stages;
mod station;
mod vram;

use std::sync::Mutex;
use std::time::Duration;

pub use baseline::{Baseline, FORMAT};
pub use evidence::{Evidence, Gpu, Key, Measure, Rung, Stage, Stop};
pub use expect::Expect;
pub use finding::{Code, Finding, Severity};
pub use judge::{Standard, judge};
pub use sensors::{Errors, Temperature};

use crate::host::sync::lock;
use crate::probe::kernels::{Builds, builds};
pub use crate::probe::slot::{Hop, Port};
use crate::{Platform, doctor};

static KERNELS: Builds = builds!("check");

/// What to check, and for how long.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Each GPU's platform, and its index there.
    pub gpus: Vec<(Platform, usize)>,
    /// The platforms that must have every GPU on the bus.
    pub whole: Vec<Platform>,
    /// How long to repeat the load, with heat, after the first pass.
    pub soak: Option<Duration>,
    /// How long one wait may take. The default is 10 seconds, or 60 on a virtual GPU.
    pub timeout: Option<Duration>,
}

/// How a run is getting on.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// This work is starting.
    Starting(&'a str),
    /// A round of the repeated load has ended.
    Round,
}

/// One run. Another thread can read its evidence meanwhile.
pub struct Check {
    options: Options,
    evidence: Mutex<Evidence>,
}

impl Check {
    /// Compares the PCI bus with the drivers' lists. It opens no GPU.
    pub fn new(options: Options) -> Self {
        let mut evidence = Evidence::default();
        // Listing a platform looks at every GPU's files, so it is done once for each.
        for same in options.gpus.chunk_by(|a, b| a.0 == b.0) {
            let platform = &same[0].0;
            let listed = platform.devices().unwrap_or_default();
            evidence.gpus.extend(same.iter().map(|&(_, index)| Gpu::new(platform, index, &listed)));
        }
        for platform in &options.whole {
            evidence.unlisted.extend(platform.unlisted());
            evidence.driver_errors.extend(platform.devices().err().map(|error| error.to_string()));
        }
        // NVIDIA's driver keeps a card that has fallen off the bus, and one that a container hides.
        #[cfg(feature = "cuda")]
        if options.whole.contains(&Platform::cuda()) {
            let mut bound = crate::host::bus::gpus(Platform::cuda().files(), crate::Vendor::Nvidia);
            bound.retain(|gpu| !evidence.unlisted.contains(gpu));
            bound.retain(|gpu| {
                evidence.gpus.iter().all(|listed| listed.about.pci_address != gpu.pci_address)
            });
            evidence.unlisted.extend(bound);
        }
        if let (true, Some(platform)) = (options.gpus.is_empty(), options.whole.first()) {
            let failure =
                doctor::diagnose(platform, None).pop().and_then(|step| step.outcome.err());
            evidence.absence = failure.map(|failure| (failure.cause, failure.remedy));
        }
        evidence.is_whole = !options.whole.is_empty();
        Self { options, evidence: Mutex::new(evidence) }
    }

    /// Runs every stage. A GPU that fails is left out of the later ones.
    pub fn run(&self, progress: &(dyn Fn(Progress<'_>) + Sync)) {
        stages::Run::start(self, progress).finish();
    }

    /// All that is known so far.
    pub fn evidence(&self) -> Evidence {
        lock(&self.evidence).clone()
    }
}
