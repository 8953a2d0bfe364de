//! `hcq conform`

mod results;
mod supervisor;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

use hcq::Device;
use hcq::conformance::{self, Setup, Test};
use serde::Serialize;

use crate::choice::PeerChoice;
use crate::destination::{Destination, expect_apart};
use crate::devices::{DeviceSet, Part, Selection};
use crate::output::{Failure, Output};
use crate::profile::{self, ProfileChoice};
use crate::seconds;
use supervisor::Supervisor;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// The filter is a whole name
    #[arg(long, requires = "filter")]
    exact: bool,
    /// Print the tests' names, and run nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    device: DeviceSet,
    #[command(flatten)]
    peer: PeerChoice,
    /// On a virtual GPU too, copy past 4 GiB and run the bandwidth tests at full size
    #[arg(long)]
    large: bool,
    /// On hardware too, run the tests that fault or hang the GPU. They can reset it, and a desktop
    /// with it
    #[arg(long)]
    destructive: bool,
    /// On AMD hardware, go on after a hang or a fault, although each can reset the GPU
    #[arg(long)]
    keep_going: bool,
    /// Count a test that is skipped as failed
    #[arg(long)]
    no_skips: bool,
    /// How long one wait may take; a test gets six times that [default: 10, or 60 with --large]
    #[arg(long, value_name = "SECONDS", value_parser = seconds::parse)]
    timeout: Option<Duration>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Run only the test random_graphs, for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds::parse, conflicts_with = "filter")]
    stress: Option<Duration>,
    /// Choose its graphs [default: 0, or a new seed with --stress]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    profile: ProfileChoice,
    /// Run the tests in this process, starting with the Nth, for a parent that reports them
    #[arg(long, hide = true)]
    worker: Option<usize>,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let tests = options.selected()?;
    if options.list {
        return list(&tests, output);
    }
    if let Some(first) = options.worker {
        let setup = options.setup(options.device.or_default()?.gpus[0].open()?)?;
        let tests = tests.iter().copied().skip(first);
        return worker::serve(tests, &setup, options.profile.is_wanted());
    }
    expect_apart(options.profile.path(), options.junit.as_deref())?;
    let junit = options.junit.as_deref().map(Destination::claim).transpose()?;
    let trace = options.profile.claim()?;
    let (reports, profile) = Default::default();
    let mut supervisor =
        Supervisor { options, tests: &tests, output, junit, reports, profile, stopped: None };

    let selection = match run_on_each(&mut supervisor) {
        Err(Failure::Error(error)) => {
            // CI must find this run's failure in the file, and not an earlier run's results.
            let device = options.device.text().unwrap_or("the default GPU").into();
            supervisor.reports.push(Part::Failed { device, error: error.clone() });
            if let Err(Failure::Error(unwritten)) = supervisor.write_junit() {
                crate::output::error(unwritten);
            }
            return Err(Failure::Error(error));
        }
        other => other?,
    };
    let written = supervisor.write_junit();
    let traced = trace.map_or(Ok(()), |trace| profile::save(&supervisor.profile, &trace));
    let ok = supervisor.reports.iter().all(|report| match report {
        Part::Report(report) => report.body.failed + report.body.not_run == 0,
        Part::Failed { .. } => false,
    });
    selection.print(ok, &supervisor.reports, output)?;
    traced.and(written)?;
    if ok { Ok(()) } else { Err(Failure::Reported) }
}

fn run_on_each(supervisor: &mut Supervisor<'_>) -> Result<Selection, Failure> {
    let options = supervisor.options;
    let selection = options.device.or_default()?;
    for gpu in &selection.gpus {
        if !supervisor.reports.is_empty() {
            supervisor.output.text("")?;
        }
        match gpu.open().and_then(|device| options.setup(device)) {
            Ok(setup) => supervisor.run_on(&setup)?,
            Err(failure) => supervisor.reports.push(selection.tolerate(gpu, failure)?),
        }
    }
    Ok(selection)
}

fn list(tests: &[&Test], output: &Output) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Listed {
        tests: Vec<Name>,
    }
    #[derive(Serialize)]
    struct Name {
        name: &'static str,
    }
    tests.iter().try_for_each(|test| output.text(test.name()))?;
    output.object(&Listed { tests: tests.iter().map(|test| Name { name: test.name() }).collect() })
}

impl Options {
    fn selected(&self) -> Result<Vec<&'static Test>, Failure> {
        let filter =
            self.filter.as_deref().or(self.stress.and(Some("random_graphs"))).unwrap_or_default();
        // tinygrad's suite has the same names with this prefix.
        let wanted = filter.strip_prefix("test_").unwrap_or(filter).to_lowercase();
        let matches = |test: &&Test| {
            if self.exact { test.name() == wanted } else { test.name().contains(&wanted) }
        };
        let tests: Vec<_> = conformance::tests().filter(matches).collect();
        if tests.is_empty() {
            return Err(Failure::Usage(format!(
                "no test matches {filter:?}; --list shows them all"
            )));
        }
        Ok(tests)
    }

    fn setup(&self, device: Device) -> Result<Setup, Failure> {
        let mut setup = Setup::new(device);
        setup.peer = self.peer.open(&setup.device)?;
        setup.large = self.large;
        setup.destructive = self.destructive;
        let usual = if self.large { Duration::from_secs(60) } else { setup.timeout };
        setup.timeout = self.timeout.unwrap_or(usual);
        setup.stress = self.stress;
        setup.seed = self.seed.or(self.stress.map(|_| fastrand::u32(..).into())).unwrap_or(0);
        Ok(setup)
    }
}
