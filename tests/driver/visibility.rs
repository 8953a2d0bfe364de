//! GPUs that are there but not this process's, and machines that have none for it.

use std::io::Read;
use std::process::Stdio;

use hcq::doctor::diagnose;
use hcq::sim::{Config, Machine};

use crate::command::unwatched;
use crate::common::{CheckedPlatform, assert_mentions, assert_refused, ending_of};

/// Runs the doctor as on a real machine with two cards. Gives whether it passed, and what it said.
fn doctor_with(variable: &str, value: &str) -> (bool, String, Machine) {
    let (machine, mut command) =
        (Machine::new(Config::default()).unwrap(), unwatched("doctor --device amd:0 --json"));
    command.env(variable, value).stdout(Stdio::piped());
    let (mut child, _supervisor) = machine.spawn(command).unwrap();
    let mut text = String::new();
    child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    (ending_of(&mut child).success(), text, machine)
}

#[test]
fn f22_a_job_that_was_given_the_second_gpu_never_touches_the_first() {
    for variable in ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] {
        let (passed, text, machine) = doctor_with(variable, "1");
        assert!(passed && !text.contains("0000:03:00.0"), "{text}");
        assert_mentions(&text, &["amd:0 is the gfx1100 at 0000:07:00.0", variable]);
        let counters = machine.counters();
        assert_eq!(
            (counters.render_opens_by_gpu[0], counters.acquisitions_by_gpu),
            (0, vec![0, 1])
        );
    }
}

#[test]
fn f22_an_empty_list_gives_no_gpu_and_is_named() {
    let (passed, text, machine) = doctor_with("ROCR_VISIBLE_DEVICES", "");
    assert!(!passed);
    assert_mentions(&text, &["ROCR_VISIBLE_DEVICES=", "leaves this process no AMD GPU"]);
    assert_eq!(machine.counters().render_opens_by_gpu, [0, 0]);
}

/// The machine of `spec`, with one more card that is passed to a virtual machine.
pub fn with_vfio_card(spec: &str, change: impl FnOnce(&mut Config)) -> CheckedPlatform {
    const CARD: &str = "/sys/bus/pci/devices/0000:41:00.0";
    let mut config = Config::from_spec(spec).unwrap();
    for (file, text) in [("vendor", "0x1002\n"), ("class", "0x030000\n")] {
        config.files.insert(format!("{CARD}/{file}").into(), text.into());
    }
    config.links.insert(format!("{CARD}/driver").into(), "/sys/bus/pci/drivers/vfio-pci".into());
    change(&mut config);
    CheckedPlatform::new(config)
}

#[test]
fn f23_a_card_that_kfd_lacks_is_named_with_its_driver() {
    const NAMED: &str = "the GPU at 0000:41:00.0 is bound to vfio-pci";
    let beside_an_apu = with_vfio_card("gpus=1,chip=gfx1103", |_| ());
    assert_eq!(
        beside_an_apu.unlisted().iter().map(ToString::to_string).collect::<Vec<_>>(),
        [NAMED]
    );
    assert_mentions(&diagnose(&beside_an_apu, None).remove(4).outcome.unwrap(), &[NAMED]);

    assert_refused(with_vfio_card("gpus=1,chip=gfx1036", |_| ()).preferred(), &[NAMED]);
    let alone = with_vfio_card("gpus=0", |config| config.module_loaded = false);
    let failure = diagnose(&alone, None).remove(0).outcome.unwrap_err();
    assert!(failure.cause == NAMED && !failure.remedy.contains("modprobe"), "{failure:?}");

    let lost = CheckedPlatform::new(Config::from_spec("lost=1").unwrap()).unlisted();
    assert_eq!(lost.iter().map(|gpu| &*gpu.pci_address).collect::<Vec<_>>(), ["0000:07:00.0"]);
    assert_eq!(crate::discovery::machine(|config| config.gpus[1].hidden = true).unlisted(), []);
}

#[test]
fn f24_wsl2_is_named() {
    let platform = crate::discovery::machine(|config| {
        (config.gpus, config.module_loaded) = (Vec::new(), false);
        config.files.insert(
            "/proc/sys/kernel/osrelease".into(),
            "6.6.87.2-microsoft-standard-WSL2\n".into(),
        );
    });
    let failure = diagnose(&platform, None).remove(0).outcome.unwrap_err();
    assert_mentions(&(failure.cause + &failure.remedy), &["WSL2", "/dev/dxg", "native Linux"]);
}
