//! Runs the tests in child processes, and reports each result as it comes.
//!
//! A fault stops a process's queues for good (E9, K9), so each failure is followed by a new child.

use std::time::Instant;

use hcq::conformance::{Setup, Status, Test};
use hcq::profile::Profile;

use super::Options;
use super::results::{self, Record, Report, Results};
use super::worker::{Message, Worker};
use crate::choice;
use crate::destination::Destination;
use crate::devices::Part;
use crate::junit;
use crate::output::{Failure, Output};

pub struct Supervisor<'a> {
    pub options: &'a Options,
    pub tests: &'a [&'static Test],
    pub output: &'a Output,
    pub junit: Option<Destination<'a>>,
    pub reports: Vec<Report>,
    pub profile: Profile,
    /// Why no more tests are run on AMD hardware.
    pub stopped: Option<String>,
}

impl Supervisor<'_> {
    pub fn run_on(&mut self, setup: &Setup) -> Result<(), Failure> {
        let (output, start, info) = (self.output, Instant::now(), setup.device.info());
        output.text(choice::heading(&setup.device))?;
        if let Some(time) = setup.stress {
            output.text(format_args!("random graphs for {time:?}, from --seed {}", setup.seed))?;
        }
        let peer = setup.peer.as_ref().map(|peer| peer.info().name.clone());
        let results = Results { peer, seed: setup.seed, ..Results::default() };
        self.reports.push(Part::Report(choice::labelled(&setup.device, results)));

        let (mut worker, mut not_run) = (None, 0);
        let width = self.tests.iter().map(|test| test.name().len()).max().unwrap_or(0);
        for (index, test) in self.tests.iter().enumerate() {
            let is_spared = self.stopped.is_some() && choice::can_be_reset(&setup.device);
            let record = if is_spared {
                not_run += 1;
                let (name, detail) = (test.name().into(), "not run".into());
                Record { name, status: Status::Skip, detail, seconds: 0.0 }
            } else {
                self.run_test(setup, index, &mut worker)?
            };
            let word = match record.status {
                _ if is_spared => "-   ",
                Status::Pass => "pass",
                Status::Skip => "skip",
                _ => "FAIL",
            };
            let line = format!("{word}  {:<width$}  {}", record.name, record.detail);
            self.update(|results| results.push(record));
            output.text(line.trim_end())?;
            if !is_spared {
                self.keep_results();
            }
        }
        let stopped = self.stopped.clone().filter(|_| not_run > 0);
        let mut summary = String::new();
        self.update(|results| {
            (results.not_run, results.stopped) = (not_run, stopped.clone());
            summary = results.summary();
        });
        stopped.into_iter().try_for_each(|why| output.text(format_args!("\nStopped: {why}")))?;
        let kind = if info.is_virtual { "the virtual GPU " } else { "" };
        let seconds = start.elapsed().as_secs_f64();
        output.text(format_args!("\n{summary} on {kind}{} in {seconds:.1} s", info.name))
    }

    fn run_test(
        &mut self,
        setup: &Setup,
        index: usize,
        worker: &mut Option<Worker>,
    ) -> Result<Record, Failure> {
        let test = self.tests[index];
        if index == 0 {
            self.keep_results();
        }
        if !worker.as_ref().is_some_and(Worker::goes_on) {
            // The new child needs the queues and the memory that the old one has.
            *worker = None;
        }
        let worker = match worker {
            Some(worker) => worker,
            None => worker.insert(Worker::start(self.options, setup, index)?),
        };
        let Message { mut record, hung_or_faulted, profile } = worker.next_result(test, setup);
        results::merge(&mut self.profile, test, profile.unwrap_or_default());
        if self.options.no_skips && record.status == Status::Skip {
            record.status = Status::Fail;
            record.detail = format!("skipped, which --no-skips forbids: {}", record.detail);
        }
        if hung_or_faulted && choice::can_be_reset(&setup.device) && !self.options.keep_going {
            let name = &setup.device.info().name;
            self.stopped = Some(format!(
                "{} hung or faulted on {name}. Linux may reset the GPU after each such failure, \
                 and a desktop with it.\n`hcq doctor` looks for the cause, and --keep-going runs \
                 the other tests.",
                test.name()
            ));
        }
        Ok(record)
    }

    fn update(&mut self, change: impl FnOnce(&mut Results)) {
        if let Some(Part::Report(report)) = self.reports.last_mut() {
            change(&mut report.body);
        }
    }

    /// A file that cannot be written now is tried again, and reported, at the end.
    fn keep_results(&self) {
        if self.junit.as_ref().is_some_and(|junit| !junit.is_stream()) {
            let _ = self.write_junit();
        }
    }

    pub fn write_junit(&self) -> Result<(), Failure> {
        let Some(destination) = &self.junit else { return Ok(()) };
        let suites = self.reports.iter().map(|report| results::suite(report, self.tests));
        destination.write(|bytes| junit::write(&suites.collect::<Vec<_>>(), bytes))
    }
}
