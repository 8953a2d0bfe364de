//! Starting `hcq`, unaffected by the tester's settings and with a deadline.

#![allow(dead_code, reason = "each test program uses a part")]

use std::process::ExitStatus;
use std::time::Duration;

pub use assert_cmd::Command;
use serde_json::Value;

pub const HCQ: &str = env!("CARGO_BIN_EXE_hcq");
const DEADLINE: Duration = Duration::from_secs(600);

/// For a test that handles the pipes or the child itself, and so must set its own deadline.
pub fn unwatched(line: &str) -> std::process::Command {
    let mut command = std::process::Command::new(HCQ);
    for name in ["HCQ_SIM", "HCQ_LOG", "HCQ_AMD", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] {
        command.env_remove(name);
    }
    command.args(line.split_whitespace());
    command
}

pub fn watched(command: std::process::Command) -> Command {
    let mut command = Command::from_std(command);
    command.timeout(DEADLINE);
    command
}

/// `hcq` with the words of `line` as its arguments.
pub fn hcq(line: &str) -> Command {
    watched(unwatched(line))
}

/// How a run ended, and what it printed.
pub struct Run {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status, out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn ended_with(self, status: i32) -> Self {
        assert_eq!(self.status.code(), Some(status), "{}{}", self.out, self.err);
        self
    }

    /// Gives standard output, after a success with nothing on standard error.
    #[track_caller]
    pub fn clean(self) -> String {
        assert_eq!((self.status.code(), &*self.err), (Some(0), ""), "{}", self.out);
        self.out
    }

    /// Standard output, which must be one object.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.out, self.err))
    }
}

/// Asserts that a report of `conform` has the whole suite, and that all but `skipped` passed.
#[track_caller]
pub fn assert_suite_passed(report: &Value, skipped: &[&str]) {
    let wanted = |name| (name, if skipped.contains(&name) { "skip" } else { "pass" });
    let wanted: Vec<_> = hcq::conformance::tests().map(|test| wanted(test.name())).collect();
    let tests = report["tests"].as_array().unwrap();
    assert_eq!(tests.len(), wanted.len());
    for (test, (name, status)) in tests.iter().zip(wanted) {
        assert!(test["name"] == name && test["status"] == status, "not {status}: {test}");
    }
}
