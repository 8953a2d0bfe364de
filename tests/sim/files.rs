//! Configurations, and the files that they give.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::Path;

use hcq::sim::{Access, Config, GpuConfig, Linux, Machine, Process};

use crate::client::*;

pub fn boot(spec: &str, change: impl FnOnce(&mut Config)) -> Process {
    let mut config = Config::from_spec(spec).unwrap();
    change(&mut config);
    Machine::new(config).unwrap().process()
}

pub fn properties(process: &Process, below_nodes: &str) -> BTreeMap<String, u64> {
    let text = read(process, &format!("{NODES}/{below_nodes}/properties")).unwrap();
    let pairs = text.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|(key, value)| (key.into(), value.parse().unwrap())).collect()
}

#[test]
fn a_spec_sets_its_fields_in_any_order() {
    assert_eq!(Config::from_spec(""), Ok(Config::default()));
    let spec = "small-bar,cus=84, vram=1.5g,gpus=3,kernel=6.1,no-peer,kfd=denied,fault=2,hang=7";
    let config = Config::from_spec(spec).unwrap();
    assert_eq!(
        (config.linux, config.peer_access, config.kfd),
        (Linux::V6_1, false, Access::Denied)
    );
    assert_eq!((config.fault_at_dispatch, config.hang_at_dispatch), (Some(2), Some(7)));
    let gpus: Vec<_> =
        config.gpus.iter().map(|g| (g.large_bar, g.compute_units, g.vram_bytes)).collect();
    assert_eq!(gpus, [(false, 84, 3 << 29); 3]);
}

#[test]
fn a_bad_setting_is_named() {
    for setting in [
        "gpus",
        "gpus=-1",
        "gpus=99",
        "kernel=5.4",
        "cus=0",
        "vram=1K",
        "vram=xG",
        "fault=0",
        "small-bar=1",
        "kfd=no",
        "turbo",
    ] {
        let message = Config::from_spec(&format!("no-peer,{setting}")).unwrap_err().to_string();
        assert!(message.contains(&format!("`{setting}`: expected")), "{message}");
    }
}

#[test]
fn an_impossible_machine_is_refused() {
    let changes: [fn(&mut Config); 4] = [
        |config| config.cpu_nodes = 0,
        |config| config.gpus[1].compute_units = 0,
        |config| config.gpus.iter_mut().for_each(|gpu| gpu.render_minor = Some(130)),
        |config| drop(config.files.insert("relative".into(), String::new())),
    ];
    for change in changes {
        let mut config = Config::default();
        change(&mut config);
        assert_eq!(Machine::new(config).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn the_topology_is_that_of_a_7900_xtx() {
    let process = boot("", |_| {});
    assert_eq!(process.list_dir(NODES.as_ref()).unwrap(), ["2", "1", "0"]);
    assert_eq!(
        read(&process, "/sys/devices/virtual/kfd/kfd/topology/nodes/0/gpu_id").unwrap(),
        "0\n"
    );
    let gpu = properties(&process, "1");
    for (key, value) in [
        ("simd_count", 192),
        ("array_count", 12),
        ("cu_per_simd_array", 8),
        ("gfx_target_version", 110_000),
        ("device_id", 29_772),
        ("num_sdma_engines", 2),
        ("num_sdma_queues_per_engine", 6),
        ("capability", 671_588_992 - (1 << 27)),
        ("cwsr_size", 46_047_232),
        ("ctl_stack_size", 40_960),
        ("local_mem_size", 0),
        ("drm_render_minor", 128),
        ("hcq_virtual", 1),
    ] {
        assert_eq!(gpu[key], value, "{key}");
    }
    assert!(gpu["unique_id"] > i64::MAX as u64);
    let bank = properties(&process, "1/mem_banks/0");
    assert_eq!((bank["heap_type"], bank["size_in_bytes"]), (1, 24 << 30));
    assert_eq!(properties(&process, "1/p2p_links/0")["node_to"], 2);

    let device = format!("/sys/bus/pci/devices/0000:{:02x}:00.0", gpu["location_id"] >> 8);
    assert_eq!(read(&process, &format!("{device}/vendor")).unwrap(), "0x1002\n");
    assert_eq!(read(&process, "/sys/class/drm/renderD128/device/class").unwrap(), "0x030000\n");
}

#[test]
fn profiles_change_the_topology() {
    let cut_down = properties(&boot("cus=84", |_| {}), "1");
    assert_eq!((cut_down["cwsr_size"], cut_down["ctl_stack_size"]), (0x266_C000, 0x8000));
    assert_eq!(cut_down["array_count"], 12);
    for (spec, sizes, xcc) in [("kernel=6.1", false, false), ("kernel=6.12", false, true)] {
        let gpu = properties(&boot(spec, |_| {}), "1");
        assert_eq!((gpu.contains_key("cwsr_size"), gpu.contains_key("num_xcc")), (sizes, xcc));
    }
    assert_eq!(properties(&boot("small-bar", |_| {}), "1/mem_banks/0")["heap_type"], 2);
    assert_eq!(properties(&boot("no-atomics", |_| {}), "1/io_links/0")["flags"], 0b1101);
    for spec in ["small-bar", "no-peer"] {
        assert_eq!(properties(&boot(spec, |_| {}), "1")["p2p_links_count"], 0);
    }
}

#[test]
fn a_hidden_gpu_keeps_its_directory() {
    let process = boot("", |config| {
        config.cpu_nodes = 2;
        config.gpus[0].hidden = true;
        config.gpus[1].render_minor = Some(130);
    });
    assert_eq!(process.list_dir(NODES.as_ref()).unwrap().len(), 4);
    for file in ["gpu_id", "name", "properties", "mem_banks/0/properties", "io_links/0/properties"]
    {
        assert_eq!(read(&process, &format!("{NODES}/2/{file}")), Err(Errno::EPERM));
    }
    assert_eq!(properties(&process, "3")["drm_render_minor"], 130);
    assert_eq!(process.open("/dev/dri/renderD128".as_ref()).err().map(errno), Some(Errno::EPERM));
    assert!(process.open("/dev/dri/renderD130".as_ref()).is_ok());
}

#[test]
fn device_files_can_be_denied_or_absent() {
    let kfd = Path::new("/dev/kfd");
    let in_group = |process: &Process| {
        let gid = process.stat(kfd).unwrap().gid;
        assert!(read(process, "/etc/group").unwrap().contains(&format!("render:x:{gid}:")));
        read(process, "/proc/self/status").unwrap().contains(&format!(" {gid} "))
    };
    assert!(in_group(&boot("", |_| {})));
    let denied = boot("kfd=denied", |_| {});
    assert_eq!(denied.open(kfd).err().map(errno), Some(Errno::EACCES));
    assert_eq!(denied.stat(kfd).unwrap().mode, libc::S_IFCHR | 0o660);
    assert!(!in_group(&denied));
    assert_eq!(boot("kfd=absent", |_| {}).open(kfd).err().map(errno), Some(Errno::ENOENT));
    assert_eq!(boot("gpus=0", |_| {}).open(kfd).err().map(errno), Some(Errno::EINVAL));
}

#[test]
fn without_the_module_only_the_cards_show() {
    let process = boot("", |config| {
        config.module_loaded = false;
        config.gpus = vec![GpuConfig::default()];
    });
    for path in ["/sys/module/amdgpu", "/sys/class/kfd", "/dev/kfd", "/dev/dri/renderD128"] {
        assert_eq!(process.stat(path.as_ref()).map_err(errno), Err(Errno::ENOENT));
    }
    let functions = process.list_dir("/sys/bus/pci/devices".as_ref()).unwrap();
    let bridges = ["0000:02:00.0", "0000:01:00.0", "0000:00:01.1", "0000:00:00.0"];
    assert_eq!(functions, [&["0000:03:00.1", "0000:03:00.0"][..], &bridges].concat());
}

#[test]
fn extra_files_add_and_override() {
    let speed = "/sys/class/drm/renderD128/device/current_link_speed";
    let process = boot("", |config| {
        config.files.insert("/.dockerenv".into(), "here".into());
        config.files.insert(speed.into(), "slow".into());
    });
    let other_path = "/sys/bus/pci/devices/0000:03:00.0/current_link_speed";
    assert_eq!(read(&process, other_path).unwrap(), "slow");
    let mut text = String::new();
    let file = process.open("/.dockerenv".as_ref()).unwrap();
    std::fs::File::from(file).read_to_string(&mut text).unwrap();
    assert_eq!(text, "here");
    assert_eq!(read(&process, "/dev"), Err(Errno::EISDIR));
    assert_eq!(read(&process, "/.dockerenv/x"), Err(Errno::ENOTDIR));
    assert_eq!(process.list_dir("/.dockerenv".as_ref()).map_err(errno), Err(Errno::ENOTDIR));
}

/// The ways in which a source file could reach the rest of the crate.
fn outside_references(text: &str, depth: usize) -> Vec<String> {
    // An inline module adds a level that the file's place does not show.
    let inline = text.lines().filter(|line| line.contains("mod ") && line.ends_with('{')).count();
    let too_far = "super::".repeat(depth + inline.min(1));
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.filter(|line| {
        line.replace("crate::sim", "").contains("crate::")
            || line.contains(&too_far)
            || line.contains("#[path")
    })
    .map(String::from)
    .collect()
}

#[test]
fn the_simulator_uses_nothing_else_in_the_crate() {
    assert_eq!(outside_references("use crate::amd::pm4;\nuse super::super::amd;", 2).len(), 2);
    let mut directories = vec![(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/sim"), 1)];
    let mut files = 0;
    while let Some((directory, depth)) = directories.pop() {
        for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                directories.push((path, depth + 1));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let depth = depth + usize::from(!path.ends_with("mod.rs"));
                let found = outside_references(&std::fs::read_to_string(&path).unwrap(), depth);
                assert!(found.is_empty(), "{}: {found:?}", path.display());
                files += 1;
            }
        }
    }
    assert!(files > 20);
}
