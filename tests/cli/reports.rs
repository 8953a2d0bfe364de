//! `info`, `doctor`, and what all commands share.

use crate::command::unwatched;
use crate::common::{assert_mentions, ending_of};
use crate::{hcq_with, named, on_sim};

#[test]
fn info_describes_devices_and_the_host() {
    let report =
        hcq_with(&[("HCQ_SIM", "small-bar,kernel=6.1")], "info --json").ended_with(0).json();
    let devices = report["devices"].as_array().unwrap();
    let second = devices.iter().find(|device| device["device"] == "sim:1").unwrap();
    assert_eq!((&second["virtual"], &second["large_bar"]), (&true.into(), &false.into()));
    assert_eq!((&second["target"], &second["driver"]), (&"gfx1100".into(), &"KFD 1.11".into()));
    assert!(report["host"]["page_bytes"].as_u64().unwrap().is_power_of_two());
    let text = hcq_with(&[("HCQ_SIM", "kfd=denied")], "info").ended_with(0).out;
    assert_mentions(&text, &["sim:0: virtual gfx1100", "not usable", "usermod"]);
}

#[test]
fn doctor_ends_with_the_remedy_and_the_right_status() {
    let healthy = on_sim("", "doctor --json").ended_with(0).json();
    assert_eq!((&healthy["virtual"], &healthy["ok"]), (&true.into(), &true.into()));
    assert_eq!(named(&healthy["steps"], "dispatch")["status"], "pass");

    let text = on_sim("kfd=denied", "doctor").ended_with(1).out;
    assert_mentions(&text, &["virtual", "ok    device files", "FAIL  groups"]);
    assert!(text.trim_end().ends_with("log in again"), "{text}");
    let broken = on_sim("kfd=absent", "doctor --json").ended_with(1).json();
    assert_mentions(
        named(&broken["steps"], "device files")["remedy"].as_str().unwrap(),
        &["/dev/kfd"],
    );
}

#[test]
fn doctor_s_json_is_a_whole_bug_report() {
    let report = on_sim("hang=1,kernel=6.12,small-bar", "doctor --json").ended_with(1).json();
    assert_eq!(report["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(report["kernel"], "6.12.0-virtual");
    let gpu = &report["gpu"];
    assert_eq!((&gpu["driver"], &gpu["bar_bytes"]), (&"KFD 1.17".into(), &(256 << 20).into()));
    assert_eq!((&gpu["firmware"]["mes"], &gpu["link"]["lanes"]), (&128.into(), &16.into()));
    let queue = &named(&report["steps"], "dispatch")["queues"][0];
    assert_mentions(&queue["packets"].to_string(), &["DISPATCH_DIRECT 1x1x1", "RELEASE_MEM"]);

    let unopened = on_sim("chip=gfx1201,kfd=denied", "doctor --json").ended_with(1).json();
    assert_eq!(unopened["devices"][0]["target"], "gfx1201");
    assert_eq!(unopened["system"]["firmware.compute"], "2140");
    assert!(unopened["gpu"].is_null());
}

/// The worker shares standard error, so that closes only when both processes have gone.
#[test]
fn ctrl_c_ends_a_command_whose_gpu_hangs() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Stdio;

    let mut command = unwatched("conform run_normal --device sim:0 --timeout 100");
    command.env("HCQ_SIM", "hang=1").env("HCQ_LOG", "packets").process_group(0);
    // SAFETY: `signal` may be called after a fork. A job in the background ignores SIGINT.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("DISPATCH_DIRECT")));
    let group = nix::unistd::Pid::from_raw(child.id() as i32);
    nix::sys::signal::killpg(group, nix::sys::signal::SIGINT).unwrap();
    assert!(!log.any(|line| line.contains("panicked") || line.contains("timed out")));
    assert_eq!(ending_of(&mut child).signal(), Some(libc::SIGINT));
}

#[test]
fn wrong_usage_is_2_and_a_missing_device_is_1() {
    for (line, status, cause) in [
        ("conform --device gpu0", 2, "not a device name"),
        ("conform --device sim:0 --peer sim:0", 2, "another GPU"),
        ("conform --timeout 0", 2, "seconds"),
        ("sim --chip gfx9 -- true", 2, "'--chip"),
        ("bench copy --sizes 4X", 2, "not a size"),
        ("bench copy --sizes 0", 2, "less than one byte"),
        ("bench copy --iters 0", 2, "--iters"),
        ("conform --device sim:7", 1, "there is no sim:7"),
        ("bench copy --device sim:0 --peer sim:2", 1, "there is no sim:2"),
        ("bench latency --device amd:99", 1, "there is no"),
    ] {
        let run = hcq_with(&[], line).ended_with(status);
        assert_mentions(&run.err, &[cause]);
        assert_eq!(run.out, "");
    }
    assert_mentions(&on_sim("gpus=many", "info").ended_with(2).err, &["HCQ_SIM", "many"]);
    let report = hcq_with(&[], "conform --json --device sim:7").ended_with(1).json();
    assert_mentions(report["error"].as_str().unwrap(), &["sim:7"]);
}

#[test]
fn the_log_shows_ioctls_and_decoded_packets_on_standard_error() {
    let log = |setting| {
        let run =
            hcq_with(&[("HCQ_LOG", setting)], "conform run_1000_times_one --device sim:0 --json");
        assert_eq!(run.json()["passed"], 1);
        run.err
    };
    let (ioctls, packets) = (log("ioctls"), log("packets"));
    assert_mentions(&ioctls, &["AMDKFD_IOC_CREATE_QUEUE", "ring_size: 100000", "mmap"]);
    assert_mentions(
        &packets,
        &["INDIRECT_BUFFER", "DISPATCH_DIRECT 1x1x1", "COPY 8 bytes", "GL2_INV"],
    );
    assert!(
        !ioctls.contains("DISPATCH_DIRECT")
            && !packets.contains("AMDKFD")
            && !packets.contains("raw")
    );
    assert_eq!(log("off"), "");
    assert_mentions(
        &hcq_with(&[("HCQ_LOG", "loud")], "info").ended_with(2).err,
        &["HCQ_LOG", "loud"],
    );
}

#[test]
fn doctor_names_each_rung_before_it_runs_and_the_setting_that_avoids_a_failure() {
    let text = on_sim("reject=offload", "doctor").ended_with(1).out;
    assert_mentions(&text, &["try   wait offload\nFAIL  wait offload", "HCQ_AMD=no-offload"]);
    let report = on_sim("chip=gfx1030", "doctor --json").ended_with(0).json();
    assert_eq!(named(&report["steps"], "dispatch")["status"], "skip");
    let line = "doctor --device sim:all --json";
    let set = hcq_with(&[("HCQ_SIM", "fault=1")], line).ended_with(1).json();
    assert_eq!([0, 1].map(|place| &set["reports"][place]["ok"]), [false, true]);
}

#[test]
fn f23_a_card_that_kfd_lacks_is_named_beside_a_usable_one() {
    for line in ["info", "doctor --device sim:0"] {
        let run =
            |flag| hcq_with(&[("HCQ_SIM", "lost=1")], &format!("{line} {flag}")).ended_with(0);
        assert_mentions(&run("").out, &["0000:07:00.0 has no driver"]);
        assert_eq!(run("--json").json()["unlisted"][0]["pci_address"], "0000:07:00.0");
    }
}

#[test]
fn info_tells_what_sysfs_knows_of_any_gpu_and_whether_it_computes() {
    let line = "info --device sim:0-1 --json";
    let both = hcq_with(&[("HCQ_SIM", "chip=gfx1100+gfx90a")], line).ended_with(0).json();
    assert_eq!([0, 1].map(|place| &both["devices"][place]["has_compute"]), [true, false]);
    let closed = &hcq_with(&[("HCQ_SIM", "kfd=denied")], line).ended_with(1).json()["devices"][1];
    assert_eq!(
        (&closed["usable"], &closed["memory_bytes"]),
        (&false.into(), &(24u64 << 30).into())
    );
    assert_eq!((&closed["link"]["lanes"], &closed["large_bar"]), (&16.into(), &true.into()));
    assert!(closed["firmware"]["sdma"].is_u64());
}

/// Cargo would turn that feature on for every program that depends on hcq, and reorder its maps.
#[test]
fn serde_json_does_not_preserve_order() {
    assert_eq!(serde_json::json!({"b": 0, "a": 0}).to_string(), r#"{"a":0,"b":0}"#);
}
