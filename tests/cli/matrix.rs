//! `hcq bench matrix`.

use serde_json::Value;

use crate::command::Run;
use crate::common::assert_mentions;
use crate::hcq_with;

fn matrix(spec: &str, flags: &str) -> Run {
    hcq_with(
        &[("HCQ_SIM", spec)],
        &format!("bench matrix --device sim:all --iters 2 --size 64K {flags}"),
    )
}

fn cell<'a>(rows: &'a Value, name: &str, from: &str, to: &str) -> &'a Value {
    let is_it = |row: &&Value| row["name"] == name && row["from"] == from && row["to"] == to;
    rows.as_array()
        .unwrap()
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("{name} {from} {to}: {rows:#}"))
}

#[test]
fn every_pair_has_a_row_whose_share_is_of_the_narrower_link() {
    let report = matrix("gpus=3,link=2:x4", "--by sdma,shader --json").ended_with(0).json();
    let rows = &report["results"];
    assert_eq!(rows.as_array().unwrap().len(), 2 * (4 * 4 - 1));
    assert_eq!(report["gpus"][2]["link_now"]["lanes"], 4);
    for (name, from, to, link) in [
        ("push", "sim:0", "sim:1", 31.5),
        ("push", "sim:0", "sim:2", 7.9),
        ("h2d", "host", "sim:2", 7.9),
    ] {
        let [rate, share] =
            ["median", "link_share"].map(|key| cell(rows, name, from, to)[key].as_f64().unwrap());
        assert!((rate / share - link).abs() < 0.1 && share > 0.6, "{from} {to}: {rate} {share}");
    }
}

#[test]
fn wrong_data_is_marked_in_the_text_and_the_picture() {
    let picture = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
    let flags = format!("--pull --verify each --plot {}", picture.path().display());
    let text = matrix("bad-peer=1:0", &flags).ended_with(1).out;
    assert_mentions(
        &text,
        &["pull by engine", "WRONG pull of 64 KiB from sim:1 to sim:0: 2 wrong bytes"],
    );
    assert_eq!(text.matches('!').count(), 1, "{text}");
    assert_mentions(&std::fs::read_to_string(picture).unwrap(), &["WRONG", "not hardware"]);
}

#[test]
fn what_a_machine_cannot_do_is_skipped_with_the_reason() {
    let report = matrix("chip=gfx1030,no-peer", "--by sdma,shader --json").ended_with(0).json();
    let reason =
        |name, from, to| cell(&report["skipped"], name, from, to)["reason"].as_str().unwrap();
    assert_mentions(reason("push", "sim:1", "sim:0"), &["no peer access"]);
    assert_mentions(reason("h2d_shader", "host", "sim:0"), &["no kernels"]);
}

/// The pages are the real host's, which need not have the virtual machine's second node.
#[test]
fn host_buffers_are_asked_for_on_each_node_and_found_where_they_are() {
    let report = matrix("numa=2", "--json").ended_with(0).json();
    for (gpu, node) in [("sim:0", 0), ("sim:1", 1)] {
        let row = cell(&report["results"], "d2h", gpu, "host");
        assert_eq!(row["numa_wanted"], node);
        let exists =
            |node: &Value| std::fs::exists(format!("/sys/devices/system/node/node{node}")).unwrap();
        assert!(
            row["numa_found"].as_array().unwrap().iter().all(|node| *node == 0 || exists(node)),
            "{row}"
        );
    }
    assert_mentions(&matrix("numa=2", "--numa all").ended_with(0).out, &["\nnode0 ", "\nnode1 "]);
    assert_mentions(&matrix("", "--numa 999").ended_with(1).err, &["no NUMA node 999"]);
}
