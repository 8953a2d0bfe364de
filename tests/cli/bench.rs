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
    assert!(
        text.lines().any(|line| line.starts_with("d2h ") && line.ends_with("engine 0")),
        "{text}"
    );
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
fn latency_has_its_rows() {
    let report = on_sim("", "bench latency --iters 2 --json").ended_with(0).json();
    let rows = [
        "record_dispatch",
        "resubmit",
        "signal_round_trip",
        "dispatch_chain",
        "dispatch_chain_host_arguments",
    ];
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

/// The first copy of all is spoiled, and every fifth after it. A sample has four.
#[test]
fn the_timed_copies_are_what_is_checked() {
    let peer = |flags| {
        let run = on_sim(
            "bad-peer=0:1",
            &format!("bench copy --sizes 4099 --only peer --engine 0 --json {flags}"),
        );
        (run.status.code(), run.json()["results"][0].clone())
    };
    let (status, row) = peer("--iters 4");
    assert_eq!((status, &row["checked"]), (Some(0), &4.into()), "copies 17 to 20 are sound");
    let (status, row) = peer("--iters 4 --verify each");
    assert_eq!(
        (status, &row["checked"], &row["mismatch"]["count"]),
        (Some(1), &16.into(), &3.into())
    );
    let [offset, expected, found] =
        ["offset", "expected", "found"].map(|key| row["mismatch"][key].as_u64().unwrap());
    assert!(offset < 4099 && (expected ^ found).count_ones() == 1, "{row}");
    assert_eq!(peer("--iters 1").0, Some(1), "copy 6 is neither the last nor the warm-up");
}

#[test]
fn f25_f26_a_narrow_link_and_a_cache_are_told() {
    let text =
        on_sim("link=0:x2", "bench copy --sizes 64K --iters 1 --only h2d,d2d").ended_with(0).out;
    assert_mentions(
        &text,
        &[
            "16 GT/s x2 under load, of a possible 16 GT/s x16",
            "3.9 GB/s",
            "last cache",
            "µs a copy",
        ],
    );
    for line in text.lines().filter(|line| line.contains("verified")) {
        assert_eq!(line.contains("may be cached"), line.starts_with("d2d"), "{line}");
    }
}

#[test]
fn a_device_without_compute_runs_every_row_that_needs_no_kernel() {
    let run = |line| on_sim("chip=gfx942,gpus=8", &format!("bench {line} --iters 1 --json"));
    let copy = run("copy --sizes 64K").ended_with(0).json();
    assert_mentions(
        named(&copy["skipped"], "d2d_shader")["reason"].as_str().unwrap(),
        &["no kernels"],
    );
    let engine = |row| named(&copy["results"], row)["engine"].as_str().unwrap();
    assert_eq!(
        ["h2d", "d2h", "h2d_striped", "peer"].map(engine),
        ["engine 1", "engine 0", "engines 0-1", "engine 14"]
    );
    assert!(named(&copy["results"], "peer")["link_share"].is_null(), "it goes by xGMI");
    assert_eq!(measured(&run("host-copy --sizes 64K").ended_with(0).json(), "GB/s").len(), 4);
    for (line, status, reason) in [("latency", 0, "no kernels"), ("flops", 1, "gfx942")] {
        assert_mentions(&run(line).ended_with(status).json()["skipped"].to_string(), &[reason]);
    }
}

#[test]
fn a_hang_ends_at_the_timeout_that_was_given() {
    let run =
        on_sim("hang=1", "bench copy --sizes 4K --only d2d_shader --timeout 0.2").ended_with(1);
    assert_mentions(&run.err, &["timed out after 200ms"]);
}
