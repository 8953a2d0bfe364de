//! `hcq check`: its flags, its exit status and its outputs. `tests/check` has its verdicts.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::command::Run;
use crate::common::assert_mentions;
use crate::{hcq_with, interrupted_at};

const STORED: &str = "tests/data/check/format-1.json";

fn check(spec: &str, flags: &str) -> Run {
    hcq_with(&[("HCQ_SIM", spec)], &format!("check --device sim:all {flags}"))
}

/// The path and the type of every value that is not null.
fn shape(path: &str, value: &Value, all: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        // These names are for people.
        Value::Object(_) if path.ends_with(".system") => {}
        Value::Object(members) => {
            members.iter().for_each(|(key, it)| shape(&format!("{path}.{key}"), it, all))
        }
        Value::Array(elements) => {
            elements.iter().for_each(|it| shape(&format!("{path}[]"), it, all))
        }
        leaf => _ = all.insert(format!("{path}: {:?}", std::mem::discriminant(leaf))),
    }
}

#[test]
fn a_healthy_machine_passes_against_the_stored_report_and_keeps_its_keys() {
    let report = check("", &format!("--json --baseline {STORED} --expect gpus=2,link=16x16,peer"))
        .ended_with(0)
        .json();
    assert_eq!(
        (&report["format"], &report["ok"], &report["virtual"]),
        (&1.into(), &true.into(), &true.into())
    );
    assert_eq!(report["findings"], serde_json::json!([]));
    let stored: Value = serde_json::from_slice(&std::fs::read(STORED).unwrap()).unwrap();
    let (mut old, mut new) = Default::default();
    shape("", &stored, &mut old);
    shape("", &report, &mut new);
    assert_eq!(Vec::from_iter(old.difference(&new)), [""; 0], "a new format needs a new number");
}

#[test]
fn a_bad_machine_is_told_in_80_columns_and_in_each_file() {
    let folder = tempfile::tempdir().unwrap();
    let [junit, prom] = ["a.xml", "a.prom"].map(|name| folder.path().join(name));
    let flags = format!("--junit {} --prom {}", junit.display(), prom.display());
    let text = check("chip=gfx1030,gpus=4,link=2:x1,lost=1,bad-peer=3:0", &flags).ended_with(1).out;
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert_mentions(
        &text,
        &[
            "not hardware",
            "16x1 (16x16)",
            "07:00.0  on the PCI bus",
            "FAIL  sim:1: the link",
            "FAILED: 3 failures",
        ],
    );
    let xml = std::fs::read_to_string(junit).unwrap();
    assert_mentions(&xml, &[r#"failures="4""#, r#"name="0000:0b:00.0 link""#, "<system-out>h2d "]);
    assert_mentions(
        &std::fs::read_to_string(prom).unwrap(),
        &[
            "\nhcq_check_ok 0\n",
            r#"hcq_check_findings{severity="fail",code="link_narrow",pci_address="0000:0b:00.0"} 1"#,
            r#"hcq_check_link_lanes{pci_address="0000:0b:00.0",device="sim:1",state="loaded"} 1"#,
        ],
    );
}

#[test]
fn partitions_at_one_address_are_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let [baseline, prom] = ["a.json", "a.prom"].map(|name| folder.path().join(name));
    let spec = "chip=gfx942,gpus=1,partitions=cpx";
    std::fs::write(&baseline, check(spec, "--json").clean()).unwrap();
    let text = check(spec, &format!("--baseline {} --prom {}", baseline.display(), prom.display()))
        .clean();
    assert_mentions(&text, &["0 failures and 0 warnings on 8"]);
    let metrics = std::fs::read_to_string(prom).unwrap();
    assert_eq!(metrics.matches(r#"{row="push",from="0000:03:00.0/"#).count(), 8 * 7);
}

#[test]
fn ctrl_c_gives_all_that_is_known() {
    let report =
        interrupted_at("DISPATCH_DIRECT", "hang=1,lost=1", "check --device sim:all --json");
    assert_eq!((&report["ok"], &report["error"]), (&false.into(), &"interrupted by SIGINT".into()));
    assert_eq!(report["findings"][0]["pci_addresses"][0], "0000:07:00.0");
    assert_eq!(report["gpus"][0]["doctor"][0]["status"], "pass");
}

#[test]
fn the_repeated_load_prints_a_line_as_it_goes() {
    assert_mentions(
        &check("gpus=1", "--for 0.5").ended_with(0).out,
        &["round 1, ", "up to 58 °C, ok"],
    );
}

#[test]
fn a_check_that_cannot_start_says_why_and_leaves_no_old_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let prom = folder.path().join("a.prom");
    for (spec, baseline, cause) in [
        ("chip=gfx1201", STORED, "another machine's"),
        ("", "Cargo.toml", "not a report"),
        ("", "/dev/zero", "larger than 64 MiB"),
    ] {
        std::fs::write(&prom, "hcq_check_ok 1\n").unwrap();
        let run =
            check(spec, &format!("--baseline {baseline} --prom {}", prom.display())).ended_with(1);
        assert_mentions(&run.err, &[baseline, cause]);
        assert_mentions(&std::fs::read_to_string(&prom).unwrap(), &["\nhcq_check_ok 0\n"]);
    }
    for (flags, cause) in [
        ("--expect link=4x16", "PCIe 4 x16"),
        ("--expect peer,no-peer", "contradicts"),
        ("--expect gpu=2", "gpus=N"),
        ("--tolerance 0.1", "with %"),
        ("--for soon", "30m"),
        (&format!("--baseline {0} --junit {0}", prom.display()), "would destroy"),
    ] {
        assert_mentions(&check("", flags).ended_with(2).err, &[cause]);
    }
    assert_mentions(
        &hcq_with(&[], "check --device sim:7").ended_with(1).err,
        &["there is no sim:7"],
    );
}

#[test]
fn the_report_has_no_serial_number() {
    let json = check("chip=gfx942,gpus=2", "--json").ended_with(0).out;
    assert!(
        json.contains("topology.num_xcc")
            && !json.contains("unique_id")
            && !json.contains("hive_id")
    );
}
