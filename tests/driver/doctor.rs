//! The doctor stops at the right step, with the right remedy.

use hcq::doctor::{Event, Step, diagnose, diagnose_with, facts};
use hcq::sim::{Access, Config};
use hcq::{Memory, Platform};

use crate::common::{CheckedPlatform, Rig, assert_mentions};
use crate::discovery::{integrated_gpu, machine};

const STEPS: [&str; 22] = [
    "module",
    "device files",
    "groups",
    "container",
    "topology",
    "open",
    "allocate",
    "queue",
    "signal",
    "copy",
    "dispatch",
    "interrupt",
    "two dispatches",
    "indirect buffer",
    "wait",
    "timestamp",
    "cache packets",
    "kept registers",
    "wait offload",
    "trap handler",
    "vram arguments",
    "queue errors",
];

fn names(steps: &[Step]) -> Vec<&str> {
    steps.iter().map(|step| step.name).collect()
}

#[track_caller]
fn assert_stops_at(platform: &Platform, step: &str, in_cause: &str, in_remedy: &str) {
    let steps = diagnose(platform, None);
    let (last, before) = steps.split_last().unwrap();
    assert_eq!((last.name, names(before)), (step, STEPS[..before.len()].to_vec()), "{steps:#?}");
    assert!(before.iter().all(|step| step.outcome.is_ok()));
    let failure = last.outcome.as_ref().unwrap_err();
    assert_mentions(&failure.cause, &[in_cause]);
    assert_mentions(&failure.remedy, &[in_remedy]);
}

fn in_docker(config: &mut Config) {
    config.files.insert("/.dockerenv".into(), String::new());
}

#[test]
fn f2_a_small_bar_passes_every_step_and_is_mentioned() {
    for (spec, mention) in [("small-bar", "Resizable BAR"), ("", "BAR covers all")] {
        let rig = Rig::new(spec);
        let steps = diagnose(rig.gpu.platform(), Some(1));
        assert_eq!(names(&steps), STEPS);
        let found: Vec<_> = steps.into_iter().map(|step| step.outcome.unwrap()).collect();
        assert_mentions(&found.join("\n"), &[mention, "sim:1", "renderD129", "virtual"]);
    }
}

#[test]
fn the_system_is_checked_in_order() {
    assert_stops_at(
        &machine(|config| config.module_loaded = false),
        "module",
        "not loaded",
        "modprobe",
    );
    let no_kfd = machine(|config| {
        in_docker(config);
        config.kfd = Access::Absent;
    });
    assert_stops_at(
        &no_kfd,
        "device files",
        "/dev/kfd",
        "Start the container with `--device /dev/kfd",
    );
    let no_render_node =
        machine(|config| config.gpus.iter_mut().for_each(|gpu| gpu.render_node = Access::Absent));
    assert_stops_at(&no_render_node, "device files", "renderD128", "udevadm");
    assert_stops_at(&machine(|config| config.kfd = Access::Denied), "groups", "denied", "usermod");
    let denied_in_docker = machine(|config| {
        in_docker(config);
        config.kfd = Access::Denied;
    });
    assert_stops_at(&denied_in_docker, "groups", "denied", "--group-add");
    let hidden = machine(|config| config.gpus.iter_mut().for_each(|gpu| gpu.hidden = true));
    assert_stops_at(&hidden, "container", "cgroup", "--device /dev/dri");
    let unsupported = machine(|config| config.gpus = vec![integrated_gpu(90_012)]);
    assert_stops_at(&unsupported, "topology", "gfx90c", "gfx1100, gfx1101");
}

#[test]
fn another_runtime_in_the_process_stops_the_open() {
    // On the latest Linux, the other runtime's haste would draw a warning of its own (K42).
    let mut platform = machine(|config| {
        config.gpus.truncate(1);
        config.linux = hcq::sim::Linux::V6_12;
    });
    let process = platform.machine().unwrap().process();
    let [kfd, render] =
        ["/dev/kfd", "/dev/dri/renderD128"].map(|path| process.open(path.as_ref()).unwrap());
    let gpu_id = process.read_file("/sys/class/kfd/kfd/topology/nodes/1/gpu_id".as_ref()).unwrap();
    let gpu_id = String::from_utf8(gpu_id).unwrap().trim().parse().unwrap();
    let mut acquire_vm = [std::os::fd::AsRawFd::as_raw_fd(&render), gpu_id];
    // SAFETY: that is the structure of ACQUIRE_VM.
    unsafe {
        process.ioctl(std::os::fd::AsFd::as_fd(&kfd), 0x4008_4B15, acquire_vm.as_mut_ptr().cast())
    }
    .unwrap();
    // The ioctl's name, arguments and errno are all there.
    for part in ["AMDKFD_IOC_ACQUIRE_VM", &format!("gpu_id: {gpu_id:x}"), "EBUSY"] {
        assert_stops_at(&platform, "open", part, "ROCm");
        platform.expect_report("acquired through another file");
    }
}

#[test]
fn a_gpu_that_is_full_or_broken_stops_a_later_step() {
    let rig = Rig::new("vram=256M");
    let platform = rig.gpu.platform();
    let everything =
        rig.gpu.alloc(rig.gpu.available_memory().unwrap() as usize, Memory::Device).unwrap();
    let crumbs: Vec<_> =
        std::iter::from_fn(|| rig.gpu.alloc(1 << 20, Memory::Device).ok()).collect();
    assert_stops_at(platform, "allocate", "out of memory", "Free");
    drop((everything, crumbs));

    let queues: Vec<_> = std::iter::from_fn(|| rig.gpu.copy_queue().ok()).collect();
    assert_stops_at(platform, "queue", "no queue is free", "other programs");
    drop(queues);

    let mut faulty = machine(|config| config.fault_at_dispatch = Some(1));
    assert_stops_at(&faulty, "dispatch", "memory fault", "dmesg");
    faulty.expect_report("fault");
}

#[test]
fn an_engine_that_does_not_answer_stops_the_signal_step() {
    let rig = Rig::new("");
    let _stalled = rig.machine.hold_engines();
    assert_stops_at(rig.gpu.platform(), "signal", "finished 0 of 1 lists", "firmware");
}

/// The two steps before the copy step make four queues.
#[test]
fn a_refused_staging_queue_stops_the_copy_step() {
    let (platform, mut queues) = (machine(|_| ()), 0);
    platform.machine().unwrap().fail_calls(move |name| {
        queues += u32::from(name == "CREATE_QUEUE");
        (name == "CREATE_QUEUE" && queues > 4).then_some(libc::EFAULT)
    });
    assert_stops_at(&platform, "copy", "EFAULT", "IOMMU");
}

#[test]
fn the_facts_need_no_access_and_omit_the_serial_number() {
    let facts = facts(&machine(|config| config.kfd = Access::Denied), None);
    let found = ["kernel", "firmware.mes", "topology.simd_count"].map(|name| &*facts[name]);
    assert_eq!(found, ["7.2.0-virtual", "128", "192"]);
    assert!(!facts.contains_key("topology.unique_id"));
}

#[test]
fn known_trouble_of_a_gfx1151_is_mentioned() {
    let topology = |spec, mes: &str| {
        let mut config = Config::from_spec(spec).unwrap();
        let path = "/sys/bus/pci/devices/0000:03:00.0/fw_version/mes_fw_version";
        config.files.insert(path.into(), mes.into());
        diagnose(&CheckedPlatform::new(config), None).remove(4).outcome.unwrap()
    };
    let bad = topology("chip=gfx1151,kernel=6.12", "0x00000083");
    assert_mentions(&bad, &["MES firmware 0x83", "save area"]);
    for (spec, mes) in [("chip=gfx1151", "0x00000080"), ("kernel=6.12", "0x00000083")] {
        assert!(!topology(spec, mes).contains("update"));
    }
}

#[test]
fn the_780m_s_reported_hangs_are_mentioned() {
    let topology = diagnose(Rig::new("chip=gfx1103").gpu.platform(), None).remove(4);
    assert_mentions(&topology.outcome.unwrap(), &["reported to hang under ROCm too"]);
}

#[test]
fn each_step_is_announced_before_it_touches_the_gpu() {
    let platform = machine(|_| ());
    let (machine, mut told) = (platform.machine().unwrap(), Vec::new());
    let steps = diagnose_with(&platform, None, |event| match event {
        Event::Starting(name) => told.push((name, machine.counters().dispatches)),
        Event::Finished(step) => assert_eq!(told.last().unwrap().0, step.name),
        _ => unreachable!(),
    });
    assert_eq!((names(&steps), told.len()), (STEPS.to_vec(), STEPS.len()));
    assert_eq!(told[10..12], [("dispatch", 0), ("interrupt", 1)]);
}

/// The GPU hangs on just one choice. The doctor must get as far as that choice's rung, and with the
/// setting that it names, to the top.
fn finds(rejected: &str, rung: &str, switch: Option<&str>) {
    let examine = |switches| {
        let config = Config::from_spec(&format!("gpus=1,reject={rejected}")).unwrap();
        diagnose(&hcq::internal::sim_with_switches(config, switches).unwrap(), None)
    };
    let last = examine("").pop().unwrap();
    assert_eq!(last.name, rung, "{last:?}");
    let failure = last.outcome.unwrap_err();
    assert_eq!(failure.setting, switch.map(|name| format!("HCQ_AMD={name}")));
    let Some(switch) = switch else { return };
    assert_mentions(&failure.remedy, &[&format!("HCQ_AMD={switch}")]);
    let steps = examine(switch);
    assert!(
        steps.len() == STEPS.len() && steps.iter().all(|step| step.outcome.is_ok()),
        "{steps:#?}"
    );
    let skipped: Vec<_> = steps.iter().filter(|step| step.skipped).map(|step| step.name).collect();
    assert_eq!(skipped, [rung]);
}

#[test]
fn each_rung_finds_the_gpu_that_rejects_just_its_choice() {
    // Each case waits out a timeout, so they run side by side.
    std::thread::scope(|scope| {
        for (rejected, rung, switch) in [
            ("interrupts", "interrupt", None),
            ("indirect-buffer", "indirect buffer", None),
            ("wait", "wait", None),
            ("timestamp", "timestamp", None),
            ("sdma-gcr", "cache packets", Some("no-sdma-gcr")),
            ("kept-registers", "kept registers", Some("all-registers")),
            ("offload", "wait offload", Some("no-offload")),
            ("trap-present", "trap handler", Some("tinygrad-waves")),
            ("dma-data", "vram arguments", Some("host-arguments")),
            ("runtime-enable", "queue errors", Some("runtime-mode-0")),
        ] {
            scope.spawn(move || finds(rejected, rung, switch));
        }
    });
}

#[test]
fn a_second_dispatch_that_hangs_stops_its_own_rung() {
    assert_stops_at(
        &machine(|config| config.hang_at_dispatch = Some(3)),
        "two dispatches",
        "timed out",
        "dmesg",
    );
}

#[test]
fn interrupts_are_proven_on_every_linux() {
    for kernel in ["6.1", "6.12"] {
        let steps = diagnose(
            &CheckedPlatform::new(Config::from_spec(&format!("kernel={kernel}")).unwrap()),
            None,
        );
        assert!(
            steps.len() == STEPS.len() && steps.iter().all(|step| step.outcome.is_ok()),
            "{steps:#?}"
        );
    }
}

#[test]
fn a_mistyped_switch_stops_the_open() {
    let platform = hcq::internal::sim_with_switches(Config::default(), "plane").unwrap();
    assert_stops_at(&platform, "open", "\"plane\" is neither plain nor", "");
}
