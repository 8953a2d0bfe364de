//! GPUs that are there but not this process's, and machines that have none for it.

use hcq::doctor::diagnose;
use hcq::sim::Config;

use crate::common::{CheckedPlatform, assert_mentions, assert_refused};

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
