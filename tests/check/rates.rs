//! Rates against the link, the siblings and a baseline. The virtual machine cannot be slow in these
//! ways, so a healthy one's evidence is edited.

use std::sync::LazyLock;

use hcq::internal::check::Code::*;
use hcq::internal::check::{Baseline, Evidence, Key, Measure, Standard};

use crate::common::assert_mentions;
use crate::{assert_finds, config, examine, expecting, fails, warns};

/// What the first release of the format wrote for a healthy machine of two GPUs. It must stay valid.
const STORED: &[u8] = include_bytes!("../data/check/format-1.json");

/// Four GPUs, with the rates of some rows multiplied by `share`.
fn slowed(share: f64, is_slow: impl Fn(&Key) -> bool) -> Evidence {
    static HEALTHY: LazyLock<Evidence> = LazyLock::new(|| examine(config("chip=gfx1030,gpus=4")));
    slow_down(HEALTHY.clone(), share, is_slow)
}

fn slow_down(mut evidence: Evidence, share: f64, is_slow: impl Fn(&Key) -> bool) -> Evidence {
    for (_, row) in evidence.rows.iter_mut().filter(|(key, _)| is_slow(key)) {
        (row.median, row.max) = (row.median * share, row.max * share);
    }
    evidence
}

#[test]
fn a_gpu_is_held_to_its_siblings_within_the_tolerance() {
    let evidence = slowed(0.85, |key| key.gpus().contains(&2));
    let messages = assert_finds(&evidence, &expecting(""), &[fails(CopySlow, &[2])]);
    assert_mentions(&messages, &["h2d", "d2h", "siblings"]);
    assert_finds(&evidence, &Standard { tolerance: 0.2, ..Standard::default() }, &[]);
}

#[test]
fn a_memory_test_s_rate_counts_only_if_a_real_gpu_s_kernel_ran_it() {
    let mut evidence = slowed(1.0, |_| false);
    for (key, row) in evidence.rows.iter_mut().filter(|(key, _)| key.measure == Measure::Vram) {
        row.median = if key.from == Some(1) { 300.0 } else { 400.0 };
        row.max = row.median;
    }
    for (is_virtual, has_compute) in [(true, true), (false, false), (false, true)] {
        evidence
            .gpus
            .iter_mut()
            .for_each(|gpu| (gpu.is_virtual, gpu.has_compute) = (is_virtual, has_compute));
        let wanted = (!is_virtual && has_compute).then(|| fails(VramSlow, &[1]));
        assert_finds(&evidence, &expecting(""), wanted.as_slice());
    }
}

#[test]
fn one_good_sample_clears_a_gpu() {
    let mut evidence = slowed(1.0, |_| false);
    evidence.rows.get_mut(&Key::new(Measure::Alone, None, Some(1))).unwrap().median = 15.0;
    assert_finds(&evidence, &expecting(""), &[]);
}

#[test]
fn gpus_that_are_all_slow_are_held_to_their_links() {
    let all = [0, 1, 2, 3].map(|gpu| fails(CopySlow, &[gpu]));
    assert_mentions(
        &assert_finds(&slowed(0.3, |_| true), &expecting(""), &all),
        &["link carries 31.5"],
    );
}

#[test]
fn slow_pairs_name_the_gpu_that_they_share_or_else_themselves() {
    let of_one = slowed(0.3, |key| key.pair().is_some() && key.gpus().contains(&3));
    assert_finds(&of_one, &expecting(""), &[fails(PeerSlow, &[3])]);
    let lone = slowed(0.3, |key| key.pair() == Some((2, 0)));
    assert_finds(&lone, &expecting(""), &[warns(PeerSlow, &[0, 2])]);
}

#[test]
fn gpus_that_slow_each_other_are_named_with_their_uplink() {
    let mut evidence = slowed(0.5, |key| {
        key.measure == Measure::Together && key.gpus().iter().all(|&gpu| gpu >= 2)
    });
    assert_finds(&evidence, &expecting(""), &[warns(SlowTogether, &[2, 3])]);
    let uplink = evidence.gpus[2].hops[1].clone();
    evidence.gpus[3].hops.push(uplink);
    let messages = assert_finds(&evidence, &expecting(""), &[warns(SharedUplink, &[2, 3])]);
    assert_mentions(&messages, &["50%", "0000:09:00.0"]);
}

#[test]
fn a_stored_baseline_finds_what_has_got_worse() {
    let standard =
        Standard { baseline: Some(Baseline::parse(STORED).unwrap()), ..Standard::default() };
    let healthy = examine(config(""));
    assert_finds(&healthy, &standard, &[]);

    let slower = slow_down(healthy.clone(), 0.8, |_| true);
    assert_finds(&slower, &Standard::default(), &[]);
    let messages =
        assert_finds(&slower, &standard, &[fails(CopySlow, &[0]), fails(CopySlow, &[1])]);
    assert_mentions(&messages, &["the baseline had"]);
    let pair = slow_down(healthy, 0.8, |key| key.pair().is_some());
    assert_finds(&pair, &standard, &[fails(PeerSlow, &[0, 1])]);

    assert_finds(&examine(config("no-peer")), &standard, &[fails(NoPeerAccess, &[0, 1])]);
    assert_finds(&examine(config("gpus=1")), &standard, &[fails(GpuMissing, &[1])]);
    // The second card is now sim:0, and is still compared with itself.
    assert_finds(&examine(config("lost=0")), &standard, &[fails(GpuMissing, &[0])]);
}

#[test]
fn a_baseline_is_read_as_editors_save_it_or_refused_with_the_cause() {
    let text = str::from_utf8(STORED).unwrap();
    Baseline::parse(format!("\u{FEFF}{}", text.replace('\n', "\r\n")).as_bytes()).unwrap();
    for (damaged, cause) in [
        (String::new(), "empty"),
        (text[..text.len() / 2].into(), "cut short"),
        ("gpu  pci".into(), "not a report"),
        (r#"{"device": "sim:0", "results": []}"#.into(), "no \"format\""),
        (text.replace("\"format\": 1", "\"format\": 2"), "format 2"),
        (text.replace("\"median\": ", "\"median\": -"), "has the rate -"),
        (text.replace("\"median\"", "\"mean\""), "missing field `median`"),
        (text.replace("0000:07:00.0", "0000:03:00.0"), "two GPUs at"),
        (text.replace("\"to\": \"sim:1", "\"to\": \"sim:9"), "sim:9"),
        (text.replace("\"ok\": true", "\"error\": \"interrupted\""), "did not finish"),
    ] {
        assert_mentions(&Baseline::parse(damaged.as_bytes()).unwrap_err(), &[cause]);
    }
    assert_mentions(&Baseline::parse(b"\xFF\xFE{\0").unwrap_err(), &["UTF-8"]);
}
