//! `hcq conform`.

use crate::command::assert_suite_passed;
use crate::common::assert_mentions;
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

/// The test pauses for longer than six of these timeouts.
#[test]
fn a_test_that_passes_its_deadline_is_killed() {
    let run = on_sim("", "conform signal_timeout --timeout 0.001").ended_with(1);
    assert_mentions(&run.out, &["FAIL  signal_timeout", "deadline of 6ms"]);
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
