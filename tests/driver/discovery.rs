//! Finding GPUs and opening them.

use hcq::sim::{Access, Config, GpuConfig};
use hcq::{Error, Memory, Obstacle};

use crate::common::{CheckedPlatform, Rig, assert_mentions, assert_refused};

pub fn machine(change: impl FnOnce(&mut Config)) -> CheckedPlatform {
    let mut config = Config::default();
    change(&mut config);
    CheckedPlatform::new(config)
}

pub fn integrated_gpu(gfx_target_version: u32) -> GpuConfig {
    let mut gpu = GpuConfig::default();
    (gpu.gfx_target_version, gpu.integrated) = (gfx_target_version, true);
    (gpu.compute_units, gpu.vram_bytes) = (2, 512 << 20);
    gpu
}

pub fn runs_a_kernel(rig: &Rig) {
    let number = rig.buffer(Memory::Device, &[1f32]);
    rig.compute(&mut rig.add_one_at(number.address()));
    assert_eq!(number.to_vec::<f32>().unwrap(), [2.0]);
}

#[test]
fn a_7900_xtx_is_described() {
    let rig = Rig::new("kernel=6.12");
    let info = rig.gpu.info();
    assert_eq!((&*info.name, &*info.target, info.is_virtual), ("sim:0", "gfx1100", true));
    assert_eq!((info.compute_units, info.copy_engines, info.max_clock_mhz), (96, 2, 2482));
    assert_eq!((info.memory_bytes, info.bar_bytes), (24 << 30, Some(24 << 30)));
    assert_eq!(info.driver, "KFD 1.17");
    assert_eq!(info.link.unwrap().gigabytes_per_second().round(), 32.0);
}

#[test]
fn the_link_is_the_narrowest_on_the_way_to_the_host() {
    let card = format!("/sys/bus/pci/devices/{}", Rig::new("").gpu.info().pci_address);
    let platform = machine(|config| {
        for (port, speed, width) in
            [("..", "16.0", "16"), ("../..", "8.0", "16"), ("../../..", "32.0", "4")]
        {
            config.files.insert(
                format!("{card}/{port}/max_link_speed").into(),
                format!("{speed} GT/s PCIe\n"),
            );
            config
                .files
                .insert(format!("{card}/{port}/max_link_width").into(), format!("{width}\n"));
        }
    });
    let link = platform.open(0).unwrap().info().link.unwrap();
    assert_eq!((link.gigatransfers, link.lanes), (8.0, 4));
}

/// Only the latest kernel has the sizes in sysfs. All three report a wrong one.
#[test]
fn f1_queues_open_with_and_without_the_save_area_sizes_in_sysfs() {
    for kernel in ["6.1", "6.12", "latest"] {
        for compute_units in [96, 84] {
            let rig = Rig::new(&format!("kernel={kernel},cus={compute_units}"));
            assert_eq!(rig.gpu.info().compute_units, compute_units);
            runs_a_kernel(&rig);
        }
    }
}

#[test]
fn f3_two_cpu_nodes_and_a_hidden_gpu_leave_one_device() {
    for hidden in 0..2 {
        let mut config = Config::default();
        config.cpu_nodes = 2;
        config.gpus[hidden].hidden = true;
        config.gpus[1 - hidden].render_minor = Some(130);
        let rig = Rig::with(config);
        let listed = rig.gpu.platform().devices().unwrap();
        assert_eq!(listed.iter().map(|gpu| &*gpu.name).collect::<Vec<_>>(), ["sim:0"]);
        assert!(rig.gpu.next_peer().unwrap().is_none());
        runs_a_kernel(&rig);
    }
}

#[test]
fn nodes_are_ordered_as_numbers() {
    let platform = machine(|config| config.cpu_nodes = 9);
    let listed = platform.devices().unwrap();
    assert!(listed[0].pci_address < listed[1].pci_address, "{listed:?}");
}

#[test]
fn f4_the_discrete_gpu_is_the_default_wherever_the_integrated_one_is_listed() {
    for (place, version, target) in
        [(0, 100_103, "gfx1013"), (1, 90_002, "gfx902"), (0, 90_012, "gfx90c")]
    {
        let mut config = Config::from_spec("gpus=1").unwrap();
        config.gpus.insert(place, integrated_gpu(version));
        config.gpus[place].debug_firmware = false;
        let rig = Rig::with(config);
        assert_eq!(rig.gpu.info().name, format!("sim:{}", 1 - place));
        assert!(rig.gpu.next_peer().unwrap().is_none());
        runs_a_kernel(&rig);

        let other = &rig.gpu.platform().devices().unwrap()[place];
        assert_eq!(other.target, target);
        assert_mentions(&other.problem.as_ref().unwrap().to_string(), &[target, "not supported"]);
    }
}

#[test]
fn f5_absent_denied_and_unsupported_differ_and_have_remedies() {
    type Case = (fn(&mut Config), Obstacle, &'static str, &'static str);
    let cases: [Case; 7] = [
        (
            |config| config.kfd = Access::Absent,
            Obstacle::Absent,
            "/dev/kfd does not",
            "--device /dev/kfd",
        ),
        (
            |config| config.gpus[0].render_node = Access::Absent,
            Obstacle::Absent,
            "renderD128",
            "/dev/dri",
        ),
        (|config| config.module_loaded = false, Obstacle::Absent, "not loaded", "modprobe amdgpu"),
        (
            |config| config.kfd = Access::Denied,
            Obstacle::Denied,
            "/dev/kfd is denied",
            "usermod -aG render",
        ),
        (
            |config| config.gpus[0].render_node = Access::Denied,
            Obstacle::Denied,
            "renderD128",
            "-aG render",
        ),
        (|config| config.gpus[0].hidden = true, Obstacle::Denied, "cgroup", "--device /dev/dri"),
        (
            |config| config.gpus[0] = integrated_gpu(90_012),
            Obstacle::Unsupported,
            "gfx90c",
            "gfx1100",
        ),
    ];
    for (change, wanted, in_cause, in_remedy) in cases {
        let platform = machine(|config| {
            config.gpus.truncate(1);
            change(config);
        });
        let Err(Error::Unavailable { obstacle, cause, remedy, .. }) = platform.open(0) else {
            panic!("{in_cause}: {:?}", platform.open(0));
        };
        assert_eq!(obstacle, wanted, "{cause}");
        assert_mentions(&cause, &[in_cause]);
        assert_mentions(&remedy, &[in_remedy]);
        // A GPU that is there but unusable is never a reason to fall back.
        assert_refused(platform.preferred(), &[in_cause, in_remedy, "the device sim:0"]);
    }
}

#[test]
fn a_machine_without_an_amd_gpu_prefers_none() {
    let platform = machine(|config| (config.gpus, config.module_loaded) = (Vec::new(), false));
    assert_eq!(platform.preferred().unwrap(), None);
    assert_refused(platform.open(0), &["no AMD GPU"]);
}

#[test]
fn one_denied_gpu_does_not_keep_the_other_from_working() {
    let mut config = Config::default();
    config.gpus[0].render_node = Access::Denied;
    let rig = Rig::with(config);
    assert_eq!(rig.gpu.info().name, "sim:1");
    runs_a_kernel(&rig);
    assert_refused(rig.gpu.platform().open(0), &["denied"]);
}

#[test]
fn the_runtime_is_enabled_only_if_every_scheduler_that_it_commands_is_awake() {
    type Case = (fn(&mut GpuConfig), bool);
    let cases: [Case; 4] = [
        (|_| (), true),
        (|other| *other = integrated_gpu(100_306), true),
        (|other| other.gfx_target_version = 120_500, false),
        (|other| other.render_node = Access::Denied, false),
    ];
    for (change, wanted) in cases {
        let platform = machine(|config| change(&mut config.gpus[1]));
        let (machine, (sender, calls)) = (platform.machine().unwrap(), std::sync::mpsc::channel());
        machine.fail_calls(move |name| sender.send(name).ok().and(None));
        platform.open(0).unwrap();
        assert_eq!(calls.try_iter().any(|name| name == "RUNTIME_ENABLE"), wanted);
    }
}

#[test]
fn a_device_can_be_opened_again_and_from_many_threads() {
    let platform = machine(|_| ());
    for _ in 0..2 {
        let opened: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..4).map(|_| scope.spawn(|| platform.open(1).unwrap())).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(opened.iter().all(|device| *device == opened[0]));
        opened[0].alloc(8, Memory::Device).unwrap().write(0, &[1u64]).unwrap();
    }
    assert_refused(platform.open(2), &["no sim:2", "sim:0, sim:1"]);
}
