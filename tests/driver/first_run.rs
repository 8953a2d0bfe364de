//! What keeps a first run on a real card from harming the machine, and makes its failures clear.

use std::sync::mpsc::channel;

use hcq::conformance::{self, Setup, Status};
use hcq::sim::{Config, Machine};
use hcq::{Error, Fault, Grid, Memory, Platform};

use crate::common::{CheckedPlatform, MOMENT, PATIENCE, Rig, assert_mentions, eventually};
use crate::discovery::{machine, runs_a_kernel};

const UNMAPPED: u64 = 0x1234_5678_9000;

#[test]
fn every_render_node_is_flushed_before_any_is_acquired() {
    let (platform, (sender, calls)) = (machine(|_| ()), channel());
    platform.machine().unwrap().fail_calls(move |name| sender.send(name).ok().and(None));
    platform.open(1).unwrap();
    let calls: Vec<_> =
        calls.try_iter().filter(|name| ["flush", "ACQUIRE_VM"].contains(name)).collect();
    assert_eq!(calls, ["flush", "flush", "ACQUIRE_VM", "ACQUIRE_VM"]);
}

#[test]
fn no_compute_queue_flushes_hdp_and_no_queue_of_an_apu_does() {
    for (spec, copy_queue_flushes) in [("", true), ("chip=gfx1103", false)] {
        let rig = Rig::new(spec);
        let packets = rig.trace("");
        rig.buffer(Memory::Device, &[0u32]).share_with(&rig.peer()).unwrap();
        runs_a_kernel(&rig);
        let sent = |words| packets().iter().any(|line| line.contains(words));
        assert!(!sent("00000e26, 00000e27"), "{spec}");
        assert_eq!(sent("[00000008, 00000000, 80000000"), copy_queue_flushes, "{spec}");
    }
}

/// A machine whose GPU lacks the simulator's mark, so that the suite takes it for hardware.
fn hardware(spec: &str) -> CheckedPlatform {
    let mut config = Config::from_spec(spec).unwrap();
    let path = "/sys/class/kfd/kfd/topology/nodes/1/properties";
    let marked = Machine::new(config.clone()).unwrap().process().read_file(path.as_ref()).unwrap();
    config
        .files
        .insert(path.into(), String::from_utf8(marked).unwrap().replace("hcq_virtual 1\n", ""));
    CheckedPlatform::new(config)
}

fn run_test(
    name: &str,
    platform: &Platform,
    change: impl FnOnce(&mut Setup),
) -> conformance::Outcome {
    let mut setup = Setup::new(platform.open(0).unwrap());
    setup.timeout = PATIENCE;
    change(&mut setup);
    conformance::tests().find(|test| test.name() == name).unwrap().run(&setup)
}

#[test]
fn without_consent_the_suite_takes_half_of_the_queues_that_a_card_holds() {
    for (chip, most, chain_of_4) in [("gfx1100", 4, Status::Pass), ("gfx1201", 2, Status::Skip)] {
        let platform = hardware(&format!("gpus=1,chip={chip},reject=oversubscription"));
        for (name, wanted) in [
            ("create_queues_while_waiting", Status::Pass),
            ("chain_of_4_queues_in_reverse", chain_of_4),
            ("chain_of_32_queues_in_reverse", Status::Skip),
        ] {
            let outcome = run_test(name, &platform, |_| ());
            assert_eq!(outcome.status, wanted, "{chip} {name}: {outcome:?}");
        }
        assert_eq!(platform.machine().unwrap().counters().most_compute_queues_by_gpu, [most]);
    }
}

#[test]
fn an_outcome_tells_a_hang_or_a_fault_from_other_failures() {
    for (spec, hung_or_faulted) in [("hang=1", true), ("fault=1", true), ("vram=16M", false)] {
        let platform = Platform::new_sim(Config::from_spec(spec).unwrap()).unwrap();
        let gpu = platform.open(0).unwrap();
        let fill = || gpu.alloc(1 << 17, Memory::Device).ok().filter(|_| !hung_or_faulted);
        let _all: Vec<_> = std::iter::from_fn(fill).collect();
        let outcome = run_test("run_normal", &platform, |setup| setup.timeout = 20 * MOMENT);
        assert_eq!(
            (outcome.status, outcome.hung_or_faulted),
            (Status::Fail, hung_or_faulted),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_fault_has_its_page_and_its_engine_even_where_a_reset_is_told_first() {
    for spec in ["kernel=6.12", "", "fault-resets", "fault-resets,kernel=6.12"] {
        for by_kernel in [true, false] {
            let mut rig = Rig::new(spec);
            let error = if by_kernel {
                let mut queue = rig.gpu.compute_queue().unwrap();
                queue.submit(&mut rig.add_one_at(UNMAPPED)).and(queue.synchronize(PATIENCE))
            } else {
                let (mut queue, mut list) = (rig.gpu.copy_queue().unwrap(), rig.gpu.copy_list());
                // SAFETY: a fence to an address that no GPU maps.
                unsafe {
                    list.raw_packets(&[0x0003_0005, UNMAPPED as u32, (UNMAPPED >> 32) as u32, 1])
                }
                .unwrap();
                queue.submit(&mut list).and(queue.synchronize(PATIENCE))
            };
            let Err(Error::Fault { fault, page_fault: Some(found), .. }) = &error else {
                panic!("{spec}: {error:?}")
            };
            assert!(matches!(fault, Fault::Memory { page: UNMAPPED, .. }), "{spec}: {fault:?}");
            assert_eq!((found.page, found.write), (UNMAPPED, !by_kernel));
            let engine = if by_kernel { "by a kernel's" } else { "by a copy engine" };
            assert_mentions(&error.unwrap_err().to_string(), &["0x123456789000", engine]);
            rig.expect_report("0x123456789");
        }
    }
}

#[test]
fn a_bad_packet_that_leads_to_a_reset_is_told_as_a_bad_packet() {
    let mut rig = Rig::new("fault-resets");
    let (mut queue, mut list) = (rig.gpu.compute_queue().unwrap(), rig.gpu.compute_list());
    // SAFETY: no engine knows opcode 0xEE, so it touches nothing.
    unsafe { list.raw_packets(&[0xC000_EE00, 0]) }.unwrap();
    let error = queue.submit(&mut list).and(queue.synchronize(PATIENCE));
    assert!(matches!(error, Err(Error::Fault { fault: Fault::Queue { .. }, .. })), "{error:?}");
    rig.expect_report("c000ee00");
}

/// The wait is on another GPU, so the fault does not end it.
#[test]
fn a_timeout_has_the_page_fault_that_linux_recorded() {
    let mut rig = Rig::new("");
    let (mut queue, mut list) = (rig.gpu.compute_queue().unwrap(), rig.gpu.compute_list());
    // SAFETY: the GPU is virtual, and reaches only memory that it has mapped.
    unsafe { list.exec(&rig.kernel("add_one"), Grid::linear(1, 1), (UNMAPPED, UNMAPPED)) }.unwrap();
    queue.submit(&mut list).unwrap();
    eventually(|| rig.gpu.check().is_err());
    let Err(Error::Timeout(timeout)) = rig.peer().signal(0).unwrap().wait(1, MOMENT) else {
        panic!("no timeout")
    };
    assert_eq!(timeout.page_fault.as_ref().map(|fault| fault.page), Some(UNMAPPED));
    assert_mentions(&timeout.to_string(), &["Linux has recorded a memory fault", "by a kernel's"]);
    rig.expect_report("0x123456789");
}

#[test]
fn each_switch_alone_takes_back_its_own_choice() {
    for (switch, rejected) in [
        ("all-registers", "kept-registers"),
        ("no-offload", "offload"),
        ("no-sdma-gcr", "sdma-gcr"),
        ("tinygrad-waves", "trap-present"),
        ("runtime-mode-0", "runtime-enable"),
        ("host-arguments", "dma-data"),
    ] {
        let config = Config::from_spec(&format!("gpus=1,reject={rejected}")).unwrap();
        let platform = hcq::internal::sim_with_switches(config, switch).unwrap();
        for name in ["registers_persist_for_each_queue", "scratch_grows"] {
            let outcome = run_test(name, &platform, |_| ());
            assert_eq!(outcome.status, Status::Pass, "{switch} {name}: {outcome:?}");
        }
    }
}
