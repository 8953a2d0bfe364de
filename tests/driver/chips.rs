//! The chips other than the gfx1100. `tests/conformance.rs` runs the suite on each.

use hcq::sim::{Access, Config};
use hcq::{ComputeList, Error, Grid, Memory, Platform, QueueOptions};

use crate::common::{MOMENT, Rig, assert_refused, eventually};
use crate::discovery::{integrated_gpu, machine, runs_a_kernel};

const CHIPS: [&str; 8] =
    ["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"];

/// The lines of the machine's trace that have `text`, while a kernel is run.
fn traced(spec: &str, text: &'static str) -> Vec<String> {
    let rig = Rig::new(spec);
    let lines = rig.trace(text);
    runs_a_kernel(&rig);
    lines()
}

#[test]
fn every_chip_runs_a_kernel_on_every_linux_that_knows_it() {
    for chip in CHIPS {
        for kernel in ["6.1", "6.12", "latest"] {
            let config = Config::from_spec(&format!("kernel={kernel},chip={chip}")).unwrap();
            if kernel == "6.1" && chip.starts_with("gfx115")
                || (kernel, chip) == ("6.12", "gfx1153")
            {
                assert_refused(Platform::new_sim(config), &["a later Linux"]);
                continue;
            }
            let rig = Rig::with(config);
            assert_eq!(rig.gpu.info().target, chip);
            runs_a_kernel(&rig);
        }
    }
}

#[test]
fn waves_always_have_trap_present_and_are_privileged_only_where_linux_turns_traps_off() {
    for (spec, wanted) in [
        ("chip=gfx1102", true),
        ("chip=gfx1103", true),
        // The graphics core decides, whatever the number of shader arrays.
        ("cus=4,chip=gfx1103,gc=11.0.1", true),
        ("chip=gfx1103,gc=11.0.4", false),
        ("chip=gfx1152", false),
        ("chip=gfx1150", false),
        ("chip=gfx1151", false),
    ] {
        let sets_rsrc1 = "[c0027600, 00000212, ";
        let line = traced(spec, sets_rsrc1).remove(0);
        let values = line.split_once(sets_rsrc1).unwrap().1;
        let [rsrc1, rsrc2] = [0, 10].map(|at| u32::from_str_radix(&values[at..][..8], 16).unwrap());
        assert_eq!((rsrc1 & 1 << 20 != 0, rsrc2 & 1 << 6 != 0), (wanted, true), "{spec}");
    }
}

#[test]
fn a_gfx1151_gets_the_smaller_save_area_only_from_a_kernel_that_insists() {
    let offered = |spec| {
        let sizes = traced(spec, "ctl_stack_size: 4000").into_iter();
        let size = |line: String| line.split_once("restore_size: ").unwrap().1[..7].to_owned();
        sizes.map(size).collect::<Vec<_>>()
    };
    assert_eq!(offered("chip=gfx1151"), ["124c000"]);
    assert_eq!(offered("chip=gfx1151,kernel=6.12"), ["124c000", "d4c000,"]);
}

#[test]
fn an_apu_has_the_memory_that_kfd_serves_it_from() {
    for (spec, bytes) in [("kernel=6.1", 512 << 20), ("", 32 << 30), ("vram=48G", 48 << 30)] {
        let rig = Rig::new(&format!("chip=gfx1103,{spec}"));
        let info = rig.gpu.info();
        assert_eq!((info.memory_bytes, info.bar_bytes), (bytes, Some(bytes)), "{spec}");
        assert_eq!((info.is_integrated, info.copy_engines, info.link), (true, 1, None));
        assert_eq!(rig.gpu.alloc(1 << 30, Memory::Device).is_ok(), bytes > 1 << 30);
        assert_refused(rig.gpu.copy_queue_with(QueueOptions::default().engine(1)), &["engine"]);
    }
}

#[test]
fn a_supported_apu_is_the_default_only_without_a_supported_card() {
    let beside = |change: fn(&mut Config)| {
        let platform = machine(|config| {
            config.gpus[0] = integrated_gpu(110_003);
            change(config);
        });
        platform.preferred()
    };
    assert_eq!(beside(|_| ()).unwrap(), Some(1));
    assert_eq!(beside(|config| config.gpus[1].gfx_target_version = 100_100).unwrap(), Some(0));
    assert_refused(beside(|config| config.gpus[1].render_node = Access::Denied), &["denied"]);
}

#[test]
fn a_card_s_memory_is_never_shared_with_an_apu() {
    for spec in ["kernel=6.1,no-peer", "kernel=6.12,no-peer", "small-bar", ""] {
        let mut config = Config::from_spec(spec).unwrap();
        config.gpus[1] = integrated_gpu(110_003);
        let rig = Rig::with(config);
        let share = |memory| rig.gpu.alloc(4, memory).unwrap().share_with(&rig.peer());
        assert_refused(share(Memory::Device), &["sim:1 has no peer access", "APU"]);
        share(Memory::Host).unwrap();
    }
}

#[test]
fn code_for_one_chip_loads_on_no_other() {
    let for_gfx1100 = include_bytes!("../data/code-objects/pair-v5.hsaco");
    for chip in &CHIPS[1..] {
        let rig = Rig::new(&format!("chip={chip}"));
        assert_refused(rig.gpu.load(for_gfx1100), &["built for gfx1100", chip]);
    }
}

#[test]
fn where_waves_are_not_privileged_a_trap_is_a_timeout() {
    let mut rig = Rig::new("chip=gfx1150");
    let mut list = rig.gpu.compute_list();
    // SAFETY: it touches no memory.
    unsafe { list.exec(&rig.kernel("trap"), Grid::linear(1, 1), ()) }.unwrap();
    gets_stuck(&rig, &mut list);
    rig.expect_report("trapped");
}

pub fn gets_stuck(rig: &Rig, list: &mut ComputeList) {
    let mut queue = rig.gpu.compute_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap();
    queue.submit(list).unwrap();
    eventually(|| !rig.machine.reports().is_empty());
    assert!(matches!(queue.synchronize(MOMENT), Err(Error::Timeout(_))));
}
