//! Healthy machines pass, and each flaw is laid at the right door.

use std::time::Duration;

use hcq::Platform;
use hcq::internal::bench::By;
use hcq::internal::check::Code::*;
use hcq::internal::check::{Measure, Options, Stage, judge};

use crate::common::{CheckedPlatform, assert_mentions};
use crate::{Brief, assert_finds, check_of, config, examine, expecting, fails, warns};

#[test]
fn a_healthy_machine_has_every_row_and_no_finding() {
    for (spec, gpus, per_pair) in [
        ("gpus=1", 1, 4),
        ("gpus=3,numa=2,shuffle=1", 3, 4),
        ("chip=gfx1201", 2, 4),
        ("chip=gfx942,gpus=3", 3, 2),
    ] {
        let evidence = examine(config(spec));
        assert_finds(&evidence, &expecting(&format!("gpus={gpus},link=16x16,peer")), &[]);
        let per_gpu = if gpus == 1 { 3 } else { 5 };
        assert_eq!(evidence.rows.len(), gpus * per_gpu + gpus * (gpus - 1) * per_pair, "{spec}");
        for (key, row) in evidence.rows.iter().filter(|(key, _)| key.measure != Measure::Vram) {
            assert_eq!((row.verified, row.checked), (true, Some(10)), "{spec}: {key:?}");
        }
    }
}

/// Each kind of flaw on the cards of a machine of four, with what must be found.
fn flaws([a, b, c, d]: [usize; 4]) -> [(String, Brief); 4] {
    [
        (format!("link={a}:x4"), fails(LinkNarrow, &[a])),
        (format!("bad-peer={a}:{b}"), fails(PeerCorrupt, &[a.min(b), a.max(b)])),
        (format!("bad-vram={c}"), fails(VramCorrupt, &[c])),
        (format!("lost={d}"), fails(GpuMissing, &[d])),
    ]
}

#[test]
fn each_flaw_names_its_gpus_and_no_others() {
    for (flaw, finding) in flaws([2, 0, 1, 1]) {
        assert_finds(&examine(config(&format!("gpus=3,{flaw}"))), &expecting(""), &[finding]);
    }
}

/// A lost card renames the later ones, and two flaws can meet on one card.
#[test]
fn flaws_do_not_hide_each_other() {
    for (chip, cards) in [("gfx1100", [3, 1, 3, 0]), ("gfx90a", [0, 3, 1, 2])] {
        let (settings, findings): (Vec<_>, Vec<_>) = flaws(cards).into_iter().unzip();
        let evidence = examine(config(&format!("chip={chip},gpus=4,{}", settings.join(","))));
        let messages = assert_finds(&evidence, &expecting("gpus=4"), &findings);
        assert_mentions(
            &messages,
            &["x4 under load", "new correctable errors", "1 wrong byte, at"],
        );
    }
}

#[test]
fn corruption_is_seen_pushed_and_pulled_by_engine_and_kernel_and_only_in_its_direction() {
    let evidence = examine(config("bad-peer=1:0"));
    for measure in
        [By::Sdma, By::Shader].into_iter().flat_map(|by| [Measure::Push(by), Measure::Pull(by)])
    {
        let mismatch = |from, to| evidence.row(measure, Some(from), Some(to)).unwrap().mismatch;
        let wrong = mismatch(1, 0).unwrap();
        assert_eq!(
            (wrong.count, (wrong.found ^ wrong.expected).count_ones()),
            (2, 1),
            "{measure:?}"
        );
        assert_eq!(mismatch(0, 1), None);
    }
}

#[test]
fn a_gpu_that_is_bad_with_all_its_peers_is_named_alone() {
    let evidence = examine(config("chip=gfx1030,gpus=4,bad-peer=2:0,bad-peer=1:2,bad-peer=2:3"));
    assert_finds(&evidence, &expecting(""), &[fails(PeerCorrupt, &[2])]);
}

#[test]
fn a_partitioned_card_is_named_once_for_its_link() {
    let evidence = examine(config("chip=gfx942,gpus=1,partitions=cpx,link=5:x8,bad-vram=6"));
    let findings = [fails(LinkNarrow, &[0]), fails(VramCorrupt, &[0])];
    assert_finds(&evidence, &expecting("gpus=1"), &findings);
    assert_eq!(judge(&evidence, &expecting(""))[1].devices, ["sim:6"]);
}

#[test]
fn what_may_be_by_design_warns_until_it_is_expected_otherwise() {
    let evidence = examine(config("chip=gfx1030,gpus=4,no-peer,lost=3"));
    let (missing, all) = (fails(GpuMissing, &[3]), &[0, 1, 2]);
    assert_finds(&evidence, &expecting(""), &[missing.clone(), warns(NoPeerAccess, all)]);
    assert_finds(&evidence, &expecting("peer"), &[missing.clone(), fails(NoPeerAccess, all)]);
    assert_finds(&evidence, &expecting("no-peer,gpus=3"), &[warns(GpuMissing, &[3])]);
    assert_finds(&evidence, &expecting("no-peer,gpus=6"), &[missing, fails(GpuCount, &[])]);
}

#[test]
fn a_gpu_that_faults_or_hangs_is_left_out_and_the_others_finish() {
    let dispatches = |spec| {
        let platform = Platform::new_sim(config(spec)).unwrap();
        check_of(&platform, Options::default()).run(&|_| ());
        platform.machine().unwrap().counters().dispatches
    };
    // The last dispatch of a check of one GPU is in its memory test.
    let last = dispatches("gpus=1");
    for (flaw, code, stage) in [
        ("fault=1".into(), DoctorFailed, Stage::Doctor),
        (format!("fault={last}"), GpuFault, Stage::Vram),
        (format!("hang={last}"), GpuHung, Stage::Vram),
    ] {
        let platform =
            Platform::new_sim(config(&format!("chip=gfx1100+gfx1030,no-peer,{flaw}"))).unwrap();
        let timeout = (code == GpuHung).then_some(Duration::from_secs(10));
        let check = check_of(&platform, Options { timeout, ..Options::default() });
        check.run(&|_| ());
        let evidence = check.evidence();
        assert_finds(&evidence, &expecting("no-peer"), &[fails(code, &[0])]);
        assert_eq!(evidence.gpus[0].stopped.as_ref().unwrap().stage, stage);
        assert!(evidence.gpus[1].finished.contains(&Stage::Vram));
    }
}

#[test]
fn a_machine_without_a_usable_gpu_fails() {
    assert_finds(&examine(config("gpus=0")), &expecting(""), &[fails(NoGpu, &[])]);
    let messages = assert_finds(
        &examine(config("kfd=denied")),
        &expecting(""),
        &[fails(DoctorFailed, &[0, 1])],
    );
    assert_mentions(&messages, &["permission"]);
}

#[test]
fn the_repeated_load_heats_what_can_compute_and_checks_its_copies() {
    let platform = CheckedPlatform::new(config("chip=gfx1100+gfx1201+gfx1030"));
    let check =
        check_of(&platform, Options { soak: Some(Duration::from_secs(1)), ..Options::default() });
    check.run(&|_| ());
    let evidence = check.evidence();
    assert_finds(&evidence, &expecting("no-peer"), &[]);
    let heated = |gpu| evidence.row(Measure::Heat, Some(gpu), Some(gpu)).is_some();
    assert_eq!([0, 1, 2].map(heated), [true, true, false]);
    assert!(evidence.rounds > 0 && evidence.rows.values().any(|row| row.name == "d2h_all_hot"));
}
