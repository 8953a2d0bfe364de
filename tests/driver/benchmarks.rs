//! The benchmarks break no rule. `tests/cli/bench.rs` has their rows and their text.

use hcq::internal::bench::{self, CopyOptions, Options};

use crate::common::Rig;

#[test]
fn every_copy_row_keeps_the_rules() {
    for (spec, rows) in [("", 11), ("kernel=6.1", 11), ("no-peer", 10), ("small-bar", 10)] {
        let rig = Rig::new(spec);
        let mut options = CopyOptions::new(&rig.gpu);
        (options.sizes, options.sampling.iterations) = (vec![1, 4099, 1 << 20], 2);
        options.peer = Some(rig.peer());
        let report = bench::Recorder::collect(|to| bench::copy(&rig.gpu, &options, to)).unwrap();
        assert_eq!(report.results.iter().filter(|row| row.verified).count(), 3 * rows, "{spec}");
    }
}

/// Its engine 0 must not download, and the simulator reports one that does.
#[test]
fn a_gfx90a_downloads_only_on_engines_that_may() {
    let rig = Rig::new("chip=gfx90a");
    let mut options = CopyOptions::new(&rig.gpu);
    (options.sizes, options.peer) = (vec![4099], Some(rig.peer()));
    let report = bench::Recorder::collect(|to| bench::copy(&rig.gpu, &options, to)).unwrap();
    assert_eq!(
        report.results.iter().filter(|row| row.name.starts_with("bidirectional")).count(),
        2
    );
}

#[test]
fn every_latency_row_keeps_the_rules() {
    for spec in ["", "kernel=6.1,small-bar"] {
        let rig = Rig::new(spec);
        let report =
            bench::Recorder::collect(|to| bench::latency(&rig.gpu, Options::new(1), to)).unwrap();
        assert_eq!(report.results.iter().filter(|row| row.verified).count(), 5, "{spec}");
    }
}

#[test]
fn the_peak_loops_run_on_the_smallest_and_the_newest_chip() {
    for chip in ["gfx1103", "gfx1151"] {
        let rig = Rig::new(&format!("chip={chip}"));
        let report =
            bench::Recorder::collect(|to| bench::flops(&rig.gpu, Options::new(1), to)).unwrap();
        assert_eq!(report.results.iter().filter(|row| row.verified).count(), 4);
    }
}
