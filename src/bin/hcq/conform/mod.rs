//! `hcq conform`

mod junit;
mod worker;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hcq::conformance::{self, Setup, Status, Test};
use hcq::profile::Profile;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::choice::{self, DeviceChoice, PeerChoice};
use crate::destination::{Destination, expect_apart};
use crate::output::{self, Failure, Output};
use crate::profile::{self, ProfileChoice};
use crate::seconds;
use worker::Worker;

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
    device: DeviceChoice,
    #[command(flatten)]
    peer: PeerChoice,
    /// On a virtual GPU too, copy past 4 GiB and run the bandwidth tests at full size
    #[arg(long)]
    large: bool,
    /// On hardware too, run the tests that fault or hang the GPU. They can reset it, and a desktop
    /// with it
    #[arg(long)]
    destructive: bool,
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
    /// Be the process that runs the tests, from this one on
    #[arg(long, hide = true)]
    worker: Option<usize>,
}

/// One test's result, as the worker sends it and as the JSON report shows it.
#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    status: Status,
    detail: String,
    seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    profile: Option<Profile>,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let tests = options.selected()?;
    if options.list {
        tests.iter().try_for_each(|test| output.text(test.name()))?;
        let names: Vec<_> = tests.iter().map(|test| json!({ "name": test.name() })).collect();
        return output.object(&json!({ "tests": names }));
    }
    let setup = options.setup()?;
    if let Some(first) = options.worker {
        return worker::serve(
            tests.iter().copied().skip(first),
            &setup,
            options.profile.is_wanted(),
        );
    }
    expect_apart(options.profile.path(), options.junit.as_deref())?;
    let junit = options.junit.as_deref().map(Destination::claim).transpose()?;
    let trace = options.profile.claim()?;

    output.text(choice::heading(&setup.device))?;
    let start = Instant::now();
    let mut records = supervise(options, &setup, &tests, output)?;
    let traced = trace.map_or(Ok(()), |trace| profile::save(&take_profiles(&mut records), &trace));
    let count = |status| records.iter().filter(|record| record.status == status).count();
    let [passed, failed, skipped] = [Status::Pass, Status::Fail, Status::Skip].map(count);
    let (info, elapsed) = (setup.device.info(), start.elapsed().as_secs_f64());
    let kind = if info.is_virtual { "the virtual GPU " } else { "" };
    output.text(format_args!(
        "\n{passed} passed, {failed} failed, {skipped} skipped on {kind}{} in {elapsed:.1} s",
        info.name
    ))?;
    let written = junit.map_or(Ok(()), |junit| {
        junit.write(|file| file.write_all(&junit::document(&setup.device, &records)?))
    });
    let report = json!({
        "peer": setup.peer.as_ref().map(|peer| &peer.info().name),
        "passed": passed,
        "failed": failed,
        "skipped": skipped,
        "tests": records,
    });
    output.object(&choice::labelled(&setup.device, report))?;
    traced.and(written)?;
    if failed == 0 { Ok(()) } else { Err(Failure::Reported) }
}

/// A fault stops a process's queues for good (E9, K9), so the tests run in a child, and each
/// failure is followed by a new one.
fn supervise(
    options: &Options,
    setup: &Setup,
    tests: &[&Test],
    output: &Output,
) -> Result<Vec<Record>, Failure> {
    let width = tests.iter().map(|test| test.name().len()).max().unwrap_or(0);
    let mut records = Vec::new();
    let mut healthy_worker = None;
    for (index, test) in tests.iter().enumerate() {
        output::progress(format_args!("running {}", test.name()));
        let mut worker = match healthy_worker.take() {
            Some(worker) => worker,
            None => Worker::start(options, setup, index)?,
        };
        let record = worker.next_record(test);
        let word = match record.status {
            Status::Pass => "pass",
            Status::Skip => "skip",
            _ => "FAIL",
        };
        output.text(format!("{word}  {:<width$}  {}", record.name, record.detail).trim_end())?;
        healthy_worker =
            (record.status != Status::Fail && !test.stops_the_device(setup)).then_some(worker);
        records.push(record);
    }
    Ok(records)
}

/// Each queue is named after its test.
fn take_profiles(records: &mut [Record]) -> Profile {
    let mut all = Profile::default();
    for Record { name, profile, .. } in records {
        let Profile { mut events, missed, .. } = profile.take().unwrap_or_default();
        events.iter_mut().for_each(|event| event.queue = format!("{name}: {}", event.queue));
        all.events.extend(events);
        all.missed += missed;
    }
    all
}

impl Options {
    fn selected(&self) -> Result<Vec<&'static Test>, Failure> {
        let filter =
            self.filter.as_deref().or(self.stress.and(Some("random_graphs"))).unwrap_or_default();
        // As the names stand in tinygrad's suite.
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

    fn setup(&self) -> Result<Setup, Failure> {
        let mut setup = Setup::new(self.device.open()?);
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
