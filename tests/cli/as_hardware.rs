//! The commands under `hcq sim`, where they take the virtual GPUs for the machine's own.

use crate::command::{HCQ, Run, hcq, unwatched};
use crate::common::{assert_mentions, ending_of};

pub const TESTS: [(&str, fn()); 4] = named![
    m4_amd_hardware_is_spared_after_the_first_fault,
    text_from_sysfs_stays_text,
    check_takes_the_real_gpus_and_never_the_virtual_one,
    f25_info_shows_the_trained_link_beside_the_possible_one
];

fn hcq_with(environment: &[(&str, &str)], line: &str) -> Run {
    Run::of(hcq(line).envs(environment.iter().copied()))
}

/// Runs a command as `hcq sim` would, on a machine that `HCQ_SIM` cannot describe. Gives its
/// standard output.
fn on_machine(spec: &str, files: &[(&str, &str)], line: &str) -> String {
    let mut config = hcq::sim::Config::from_spec(spec).unwrap();
    config.files.extend(files.iter().map(|&(path, text)| (path.into(), text.into())));
    let (machine, out) =
        (hcq::sim::Machine::new(config).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut command = unwatched(line);
    command.stdout(out.reopen().unwrap());
    let (mut child, _supervisor) = machine.spawn(command).unwrap();
    ending_of(&mut child);
    std::fs::read_to_string(out).unwrap()
}

fn m4_amd_hardware_is_spared_after_the_first_fault() {
    let line = format!("sim -- {HCQ} conform run_ --json --timeout 60");
    let statuses = |flag| {
        let report =
            hcq_with(&[("HCQ_SIM", "fault=1")], &format!("{line} {flag}")).ended_with(1).json();
        (report["failed"].clone(), report["not_run"].clone(), report["stopped"].clone())
    };
    let (failed, not_run, stopped) = statuses("");
    assert_eq!((failed, not_run), (1.into(), 4.into()));
    assert_mentions(stopped.as_str().unwrap(), &["run_1000_times_one_submit", "--keep-going"]);
    let (_, not_run, stopped) = statuses("--keep-going");
    assert!(not_run == 0 && stopped.is_null());
}

fn text_from_sysfs_stays_text() {
    let gpu = "/sys/devices/pci0000:00/0000:00:01.1/0000:01:00.0/0000:02:00.0/0000:03:00.0";
    let (label, reading) =
        (format!("{gpu}/hwmon/hwmon0/temp1_label"), format!("{gpu}/hwmon/hwmon0/temp1_input"));
    let files = [(&*label, "a\"} 1\n<b>&\x1b[2J\\"), (&reading, "120000")];
    let folder = tempfile::tempdir().unwrap();
    let [junit, prom] = ["a.xml", "a.prom"].map(|name| folder.path().join(name));
    let line = format!("check --junit {} --prom {}", junit.display(), prom.display());
    let text = on_machine("chip=gfx1030,gpus=1", &files, &line);
    let [xml, metrics] = [junit, prom].map(|path| std::fs::read_to_string(path).unwrap());
    assert!([&text, &xml, &metrics].iter().all(|output| !output.contains('\x1b')));
    assert_mentions(&xml, &["&lt;b&gt;&amp;"]);
    assert_mentions(&metrics, &[r#"sensor="a\"} 1\\n<b>&\\u{1b}[2J\\"} 120"#]);
}

fn check_takes_the_real_gpus_and_never_the_virtual_one() {
    let report = hcq_with(&[], &format!("sim --chip gfx1030 --gpus 1 -- {HCQ} check --json"))
        .ended_with(0)
        .json();
    assert_eq!((&report["gpus"][0]["device"], &report["virtual"]), (&"amd:0".into(), &true.into()));
    let hidden = [("HCQ_SIM", "gpus=0"), ("CUDA_VISIBLE_DEVICES", "")];
    let report = hcq_with(&hidden, &format!("sim -- {HCQ} check --json")).ended_with(1).json();
    assert_eq!(
        (&report["findings"][0]["code"], &report["gpus"]),
        (&"no_gpu".into(), &serde_json::json!([]))
    );
}

/// The second is a report from the field: a port above the card trained at two lanes.
fn f25_info_shows_the_trained_link_beside_the_possible_one() {
    let file = |name| format!("/sys/devices/pci0000:00/{name}");
    let names =
        ["current_link_speed", "max_link_speed", "current_link_width", "max_link_width"].map(file);
    let files: Vec<_> = names
        .iter()
        .map(String::as_str)
        .zip(["16.0 GT/s PCIe", "16.0 GT/s PCIe", "2", "16"])
        .collect();
    for text in [
        on_machine("link=0:x2", &[], "info --device amd:0"),
        on_machine("", &files, "info --device amd:0"),
    ] {
        assert_mentions(&text, &["PCIe 16 GT/s x16", "link now       PCIe 16 GT/s x2, 3.9 GB/s"]);
    }
}
