//! The results so far, and the forms in which they are reported.

use hcq::conformance::{Status, Test};
use hcq::profile::Profile;
use serde::{Deserialize, Serialize};

use crate::choice::Labelled;
use crate::devices::Part;
use crate::junit::{Case, Outcome, Suite};

/// One test's result, as the JSON report shows it.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub status: Status,
    pub detail: String,
    pub seconds: f64,
}

/// One GPU's results.
#[derive(Default, Serialize)]
pub struct Results {
    pub peer: Option<String>,
    pub passed: usize,
    pub failed: usize,
    /// With the tests that were not run.
    pub skipped: usize,
    pub tests: Vec<Record>,
    pub seed: u64,
    pub not_run: usize,
    /// Why the run ended early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

pub type Report = Part<Labelled<Results>>;

impl Results {
    pub fn push(&mut self, record: Record) {
        *match record.status {
            Status::Pass => &mut self.passed,
            Status::Skip => &mut self.skipped,
            _ => &mut self.failed,
        } += 1;
        self.tests.push(record);
    }

    pub fn summary(&self) -> String {
        let Self { passed, failed, skipped, not_run, .. } = self;
        let rest = if *not_run > 0 { format!(", {not_run} not run") } else { String::new() };
        format!("{passed} passed, {failed} failed, {} skipped{rest}", skipped - not_run)
    }
}

/// A run may end at any moment, with a frozen machine or a signal. So a test without a result is
/// listed too: the one that is running as an error, and the later ones as skipped.
pub fn suite(report: &Report, tests: &[&Test]) -> Suite {
    let unfinished = |name: &str, outcome, detail: &str| Case {
        name: name.into(),
        seconds: 0.0,
        outcome,
        detail: detail.into(),
    };
    let (title, cases) = match report {
        Part::Failed { device, error } => {
            (device.clone(), vec![unfinished("open", Outcome::Error, error)])
        }
        Part::Report(Labelled { device, is_virtual, body, .. }) => {
            let pending = tests[body.tests.len()..].iter().enumerate().map(|(place, test)| {
                let (outcome, detail) = match place {
                    0 => (Outcome::Error, "the run ended before this test did"),
                    _ => (Outcome::Skipped, "not run"),
                };
                unfinished(test.name(), outcome, detail)
            });
            let cases = body.tests.iter().map(finished).chain(pending).collect();
            (format!("{device}{}", if *is_virtual { " (virtual)" } else { "" }), cases)
        }
    };
    Suite { name: format!("hcq conform on {title}"), class: "hcq.conform", cases }
}

fn finished(Record { name, status, detail, seconds }: &Record) -> Case {
    let outcome = match status {
        Status::Pass => Outcome::Passed,
        Status::Skip => Outcome::Skipped,
        _ => Outcome::Failed,
    };
    Case { name: name.clone(), seconds: *seconds, outcome, detail: detail.clone() }
}

/// Adds one test's profile to the whole run's, with each queue named after the test.
pub fn merge(all: &mut Profile, test: &Test, mut profile: Profile) {
    for event in &mut profile.events {
        event.queue = format!("{}: {}", test.name(), event.queue);
    }
    all.events.extend(profile.events);
    all.missed += profile.missed;
}
