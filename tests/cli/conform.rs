//! `hcq conform`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::command::{assert_suite_passed, unwatched};
use crate::common::{assert_mentions, ending_of, eventually};
use crate::{hcq_with, named, on_sim};

/// The tests that come from tinygrad's, under its names.
const TINYGRAD_SUITE: [&str; 17] = [
    "run_1000_times_one_submit",
    "run_1000_times",
    "run_to_3",
    "wait_signal",
    "wait_copy_signal",
    "run_normal",
    "submit_empty_queues",
    "signal_timeout",
    "signal",
    "copy_signal",
    "run_signal",
    "copy_1000_times",
    "copy",
    "copy_bandwidth",
    "cross_device_copy_bandwidth",
    "interleave_compute_and_copy",
    "cross_device_signal",
];

#[test]
fn the_suite_passes_and_is_labelled_virtual() {
    let run = on_sim("", "conform --json --timeout 60").ended_with(0);
    let report = run.json();
    assert_eq!((&report["device"], &report["virtual"]), (&"sim:0".into(), &true.into()));
    for name in TINYGRAD_SUITE {
        assert_eq!(named(&report["tests"], name)["status"], "pass");
    }
    assert_suite_passed(&report, &["copy_past_4_gib"]);
    assert_eq!(run.err, "");
    let listed = hcq_with(&[], "conform --list").ended_with(0).out;
    assert_eq!(listed.lines().count(), report["tests"].as_array().unwrap().len());
}

#[test]
fn a_filter_picks_tests_by_part_of_the_name_or_all_of_it() {
    let list = |filter| hcq_with(&[], &format!("conform --list {filter}")).ended_with(0).out;
    assert_eq!(list("run_1000"), "run_1000_times_one_submit\nrun_1000_times\n");
    assert_eq!(list("--exact test_copy"), "copy\n");
    assert_mentions(&on_sim("", "conform nonesuch").ended_with(2).err, &["nonesuch", "--list"]);
    let text = on_sim("", "conform run_to_3").ended_with(0).out;
    assert_mentions(&text, &["virtual gfx1100", "pass  run_to_3", "1 passed, 0 failed, 0 skipped"]);
}

#[test]
fn f10_peer_tests_are_skipped_with_the_reason() {
    for (spec, reason) in [("no-peer", "no peer access"), ("gpus=1", "second GPU")] {
        let report = on_sim(spec, "conform --json cross_device_copy").ended_with(0).json();
        let test = named(&report["tests"], "cross_device_copy_bandwidth");
        assert_eq!(test["status"], "skip");
        assert_mentions(test["detail"].as_str().unwrap(), &[reason]);
    }
}

#[test]
fn f12_three_groups_of_64_read_back_3_and_64() {
    assert_mentions(
        &on_sim("", "conform hidden_arguments").ended_with(0).out,
        &["pass  hidden_arguments"],
    );
}

/// Only the 2000th dispatch of a process faults, so only the two longest tests meet it.
#[test]
fn after_a_fault_the_tests_go_on_in_a_new_process() {
    let report = on_sim("fault=2000", "conform run_ --json --timeout 60").ended_with(1).json();
    assert_long_tests_failed(&report, "memory fault");
    assert_eq!((&report["passed"], &report["failed"]), (&3.into(), &2.into()), "{report:#}");
}

/// Only the first dispatch of a process hangs, so the second test meets it only in a new one. No
/// test has to finish within the short timeout.
#[test]
fn after_a_hang_the_tests_go_on_in_a_new_process() {
    let report = on_sim("hang=1", "conform run_1000 --json --timeout 2").ended_with(1).json();
    assert_long_tests_failed(&report, "timed out");
}

fn assert_long_tests_failed(report: &serde_json::Value, cause: &str) {
    for name in ["run_1000_times_one_submit", "run_1000_times"] {
        let test = named(&report["tests"], name);
        assert_eq!(test["status"], "fail");
        assert_mentions(test["detail"].as_str().unwrap(), &[cause]);
    }
}

/// The child logs to a pipe that nobody reads, so it cannot finish however quick the host is.
#[test]
fn a_test_that_passes_its_deadline_is_killed() {
    let mut command = unwatched("conform --exact copy_1000_times --timeout 0.25 --device sim:0");
    command.env("HCQ_LOG", "packets").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut parent = command.spawn().unwrap();
    assert_eq!(ending_of(&mut parent).code(), Some(1));
    let text = std::io::read_to_string(parent.stdout.take().unwrap()).unwrap();
    assert_mentions(&text, &["FAIL  copy_1000_times", "deadline of 1.5s"]);
}

/// Both processes write to the log's pipe, so it closes only when both have gone.
#[test]
fn x5_a_killed_run_leaves_no_worker_and_has_its_results_on_disk() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = format!(
            "conform signal --timeout 1000 --device sim:0 --junit {}",
            file.path().display()
        );
        let mut command = unwatched(&line);
        command.env("HCQ_SIM", "hang=1").env("HCQ_LOG", "packets");
        let mut parent = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(parent.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(log.any(|line| line.contains("DISPATCH_DIRECT")));
        let xml = || std::fs::read_to_string(file.path()).unwrap();
        eventually(|| xml().contains("the run ended before this test did"));
        kill(Pid::from_raw(parent.id() as i32), signal).unwrap();
        let rest = std::thread::spawn(move || log.count());
        eventually(|| rest.is_finished());
        ending_of(&mut parent);
        assert_mentions(&xml(), &[r#"errors="1""#, r#"<skipped message="not run""#]);
    }
}

#[test]
fn a_set_of_devices_has_a_report_for_each() {
    let line = "conform run_to_3 --json --device sim:2,0-1";
    let report = hcq_with(&[("HCQ_SIM", "gpus=3")], line).ended_with(0).json();
    let reports = report["reports"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(reports.iter().map(|one| &one["device"])),
        ["sim:2", "sim:0", "sim:1"]
    );
    assert!(report["ok"] == true && reports.iter().all(|one| one["passed"] == 1));
}

#[test]
fn no_skips_fails_a_test_that_cannot_run() {
    let text = on_sim("gpus=1", "conform cross_device_signal --no-skips").ended_with(1).out;
    assert_mentions(&text, &["FAIL  cross_device_signal", "--no-skips", "second GPU"]);
}

#[test]
fn junit_keeps_a_measurement_and_tells_of_a_gpu_that_does_not_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let line = format!("conform --stress 0.01 --seed 7 --junit {}", file.path().display());
    assert_mentions(&on_sim("", &line).ended_with(0).out, &["--seed 7"]);
    let xml = || std::fs::read_to_string(file.path()).unwrap();
    assert_mentions(&xml(), &["<system-out>", "operations from seed 7"]);
    on_sim("kfd=denied", &line).ended_with(1);
    assert_mentions(&xml(), &[r#"name="open""#, "<error message=", "permission"]);
}

#[test]
fn junit_has_each_kind_of_result() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("results.xml");
    on_sim("fault=1,no-peer", &format!("conform peer_ --junit {}", path.display())).ended_with(0);
    let xml = std::fs::read_to_string(&path).unwrap();
    assert_mentions(
        &xml,
        &["(virtual)", r#"tests="4" failures="0" errors="0" skipped="3""#, "<skipped message="],
    );
    on_sim("fault=1", &format!("conform run_normal --junit {}", path.display())).ended_with(1);
    let xml = std::fs::read_to_string(&path).unwrap();
    assert_mentions(
        &xml,
        &[r#"failures="1""#, r#"name="run_normal""#, "<failure message=\"sim:0 has stopped"],
    );
    assert!(!xml.contains("peer_"));

    let run = on_sim("", &format!("conform --junit {}/no/results.xml", folder.path().display()));
    assert_eq!((run.status.code(), &*run.out), (Some(1), ""), "it must fail before any test runs");
    assert_mentions(&run.err, &["cannot write", "no/results.xml"]);
}
