//! `hcq bench copy` and `hcq bench latency`.

use serde_json::Value;

use crate::common::assert_mentions;
use crate::{hcq_with, interrupted_at, named, on_sim};

/// The rows' names, once each has been seen to be a verified measurement.
fn measured<'a>(report: &'a Value, unit: &str) -> Vec<&'a str> {
    assert_eq!(report["virtual"], true);
    let check = |row: &'a Value| {
        let [min, median, max] = ["min", "median", "max"].map(|key| row[key].as_f64().unwrap());
        assert!(0.0 < min && min <= median && median <= max, "{row}");
        assert_eq!((&row["unit"], &row["verified"]), (&unit.into(), &true.into()));
        row["name"].as_str().unwrap()
    };
    report["results"].as_array().unwrap().iter().map(check).collect()
}

#[test]
fn copy_has_every_row_for_every_size() {
    let report = on_sim("", "bench copy --sizes 1,4099,1m --iters 2 --json").ended_with(0).json();
    let rows = "h2d h2d_striped d2h d2h_striped bidirectional bidirectional_striped \
                d2d d2d_striped d2d_shader peer peer_striped";
    assert_eq!(measured(&report, "GB/s"), rows.split(' ').collect::<Vec<_>>().repeat(3));
    assert_eq!([0, 11, 22].map(|row| &report["results"][row]["bytes"]), [1, 4099, 1 << 20]);
    assert_eq!(report["skipped"], serde_json::json!([]));

    for (name, link) in [("h2d", 31.5), ("bidirectional", 63.0)] {
        let row = named(&report["results"], name);
        let implied = row["median"].as_f64().unwrap() / row["link_share"].as_f64().unwrap();
        assert!((implied - link).abs() < 0.1, "{row}");
    }
}

#[test]
fn f11_engines_and_the_convention_are_printed_with_the_shader_beside_sdma() {
    let text = on_sim("", "bench copy --sizes 64K --iters 1").ended_with(0).out;
    assert_mentions(&text, &["counted once", "describe the simulator, not a card"]);
    let same_device: Vec<_> = text.lines().filter(|line| line.starts_with("d2d")).collect();
    for (line, engine) in same_device.iter().zip(["engine 0", "engines 0-1", "shader"]) {
        assert!(line.ends_with(engine), "{line}");
    }
    assert_eq!(same_device.len(), 3);
}

#[test]
fn one_engine_can_be_named() {
    let report =
        on_sim("kernel=6.1", "bench copy --sizes 4K --engine 1 --json").ended_with(0).json();
    assert_eq!(
        measured(&report, "GB/s"),
        ["h2d", "d2h", "bidirectional", "d2d", "d2d_shader", "peer"]
    );
    assert_eq!(named(&report["results"], "d2h")["engine"], "engine 1");
    assert_mentions(&on_sim("", "bench copy --engine 2").ended_with(1).err, &["no copy engine 2"]);
}

#[test]
fn f10_a_staged_figure_is_labelled_staged() {
    let report = on_sim("no-peer", "bench copy --sizes 4099 --iters 2 --json").ended_with(0).json();
    let peer_rows = measured(&report, "GB/s").into_iter().filter(|name| name.starts_with("peer"));
    assert_eq!(peer_rows.collect::<Vec<_>>(), ["peer_staged"]);
    assert_mentions(
        named(&report["skipped"], "peer")["reason"].as_str().unwrap(),
        &["no peer access"],
    );
}

#[test]
fn a_size_that_does_not_fit_is_skipped_and_the_others_are_kept() {
    let line = "bench copy --sizes 1G,4K --iters 1 --json";
    let report = on_sim("vram=256M,gpus=1", line).ended_with(0).json();
    assert_eq!(measured(&report, "GB/s").len(), 9);
    let skipped = named(&report["skipped"], "h2d");
    assert_eq!(skipped["bytes"], 1 << 30);
    assert_mentions(skipped["reason"].as_str().unwrap(), &["out of memory"]);
    assert_mentions(named(&report["skipped"], "peer")["reason"].as_str().unwrap(), &["second GPU"]);
}

#[test]
fn latency_has_its_four_rows() {
    let report = on_sim("", "bench latency --iters 2 --json").ended_with(0).json();
    let rows = ["record_dispatch", "resubmit", "signal_round_trip", "dispatch_chain"];
    assert_eq!(measured(&report, "ns"), rows);
}

#[test]
fn a_fault_ends_a_benchmark_with_its_cause() {
    assert_mentions(&on_sim("fault=5", "bench latency").ended_with(1).err, &["memory fault"]);
}

#[test]
fn a_fault_loses_no_finished_row() {
    let run = on_sim("fault=1", "bench copy --sizes 4K --iters 1 --json").ended_with(1);
    let report = run.json();
    assert_eq!(measured(&report, "GB/s").last(), Some(&"d2d_striped"));
    assert_mentions(report["error"].as_str().unwrap(), &["memory fault"]);
    assert_eq!((&report["peer"], &report["run"]["argv"][1]), (&"sim:1".into(), &"bench".into()));
}

#[test]
fn ctrl_c_during_a_hang_loses_no_finished_row() {
    let line = "bench copy --sizes 4K --iters 1 --device sim:0 --json";
    let report = interrupted_at("DISPATCH_DIRECT", "hang=1", line);
    assert_eq!(measured(&report, "GB/s").last(), Some(&"d2d_striped"));
    assert_eq!(report["error"], "interrupted by SIGINT");
}

#[test]
fn a_set_of_devices_has_a_report_for_each() {
    let line = "bench host-copy --sizes 4K --iters 1 --device sim:all";
    let report = hcq_with(&[], &format!("{line} --json")).ended_with(0).json();
    assert_eq!([0, 1].map(|place| &report["reports"][place]["device"]), ["sim:0", "sim:1"]);
    assert_mentions(&hcq_with(&[], &format!("{line} --plot a.svg")).ended_with(2).err, &["matrix"]);
}
