//! What sysfs says about the kernel and a GPU, whether or not the GPU can be opened.

use std::collections::BTreeMap;

use super::topology::Node;
use crate::amd::kfd::os::Os;
use crate::amd::kfd::since;
use crate::host::pci::{self, DEVICES};
use crate::info::Link;

/// The parameters of amdgpu that change how user queues and memory behave.
const PARAMETERS: [&str; 8] = [
    "cwsr_enable",
    "gpu_recovery",
    "gttsize",
    "mes",
    "noretry",
    "pcie_p2p",
    "runpm",
    "sched_policy",
];
/// The firmware that amdgpu lists and KFD does not.
const OTHER_FIRMWARE: [&str; 4] = ["mes", "mes_kiq", "rlc", "smc"];
/// The MES firmware's own version. The higher bits give that of its interface (linux
/// `AMDGPU_MES_VERSION_MASK`).
const MES_VERSION_MASK: u64 = 0xFFF;

pub fn firmware(os: &dyn Os, node: &Node) -> Vec<(&'static str, u64)> {
    let of_kfd = [("compute", "fw_version"), ("sdma", "sdma_fw_version")]
        .map(|(engine, property)| (engine, node.optional(property)));
    let others = OTHER_FIRMWARE.map(|engine| (engine, firmware_of(os, node, engine)));
    of_kfd.into_iter().chain(others).filter_map(|(engine, found)| Some((engine, found?))).collect()
}

fn firmware_of(os: &dyn Os, node: &Node, engine: &str) -> Option<u64> {
    let path = format!("{DEVICES}/{}/fw_version/{engine}_fw_version", node.pci_address());
    u64::from_str_radix(os.read_text(&path).ok()?.strip_prefix("0x")?, 16).ok()
}

/// The version of the GPU's graphics core, which tells apart dies of one target (K43).
pub fn graphics_core(os: &dyn Os, node: &Node) -> Option<[u32; 3]> {
    let folder = format!("{DEVICES}/{}/ip_discovery/die/0/GC/0", node.pci_address());
    let read = |part| os.read_text(&format!("{folder}/{part}")).ok()?.parse().ok();
    Some([read("major")?, read("minor")?, read("revision")?])
}

/// How much of the GPU's memory the BAR covers.
pub fn bar_bytes(os: &dyn Os, node: &Node) -> Option<u64> {
    let path = format!("{DEVICES}/{}/mem_info_vis_vram_total", node.pci_address());
    os.read_text(&path).ok()?.parse().ok()
}

/// An APU has none: the link that sysfs shows for it is nominal (K41).
pub fn link(os: &dyn Os, node: &Node) -> Option<Link> {
    let is_apu = node.chip().is_ok_and(|chip| chip.integrated);
    pci::link(&node.pci_address(), |path| os.read_text(&path).ok()).filter(|_| !is_apu)
}

/// Warns of a Linux that is known to mishandle this chip's memory (N1).
pub fn outdated_linux(os: &dyn Os, node: &Node) -> Option<String> {
    // AMD's own module has a version, and brings its fixes to whichever kernel it is built for.
    if os.read_text("/sys/module/amdgpu/version").is_ok() {
        return None;
    }
    let oldest = node.chip().ok()?.generation.compute.as_ref()?.oldest_linux;
    let release = os.read_text("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    let running: [u32; 3] =
        [numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)];
    let needed @ [major, minor, patch] = *oldest.iter().find(|fixed| running[..2] <= fixed[..2])?;
    (running < needed).then(|| {
        format!(
            "Linux {release} may cache host memory on a {}, so that waits hang and results are \
             stale: update to {major}.{minor}.{patch} or later",
            node.target()
        )
    })
}

/// Known faults of this chip with this kernel or firmware, which a short test may not run into.
pub fn cautions(
    os: &dyn Os,
    node: &Node,
    kfd_minor: Option<u32>,
) -> impl Iterator<Item = String> + use<> {
    let chip = node.chip().ok();
    let mes = firmware_of(os, node, "mes").map(|version| version & MES_VERSION_MASK);
    let broken = chip.and_then(|chip| chip.broken_mes_firmware).filter(|&bad| Some(bad) == mes);
    let unlisted = chip.is_some_and(|chip| chip.mistaken_vgpr_bytes.is_some())
        && node.optional("cwsr_size").is_none();
    let firmware =
        broken.map(|bad| format!("its MES firmware {bad:#x} causes faults: update linux-firmware"));
    let kernel = unlisted.then(|| {
        "this kernel may give it too small a wave save area, so that it hangs: update Linux".into()
    });
    let silent = kfd_minor
        .filter(|&minor| minor < since::FAULT_EVENTS)
        .map(|_| "this kernel shows the GPU's page faults only in `dmesg`: update Linux".into());
    let known = chip.and_then(|chip| chip.caution).map(String::from);
    [firmware, kernel, outdated_linux(os, node), silent, known].into_iter().flatten()
}

pub fn gather(os: &dyn Os, node: Option<&Node>) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    let mut add = |name: String, path: String| {
        facts.extend(os.read_text(&path).ok().map(|text| (name, text)));
    };
    add("kernel".into(), "/proc/sys/kernel/osrelease".into());
    // Only a module built apart from the kernel has a version.
    add("amdgpu.version".into(), "/sys/module/amdgpu/version".into());
    for name in PARAMETERS {
        add(format!("amdgpu.{name}"), format!("/sys/module/amdgpu/parameters/{name}"));
    }
    let Some(node) = node else { return facts };
    for name in ["revision", "max_link_speed", "max_link_width", "mem_info_vis_vram_total"] {
        add(format!("pci.{name}"), format!("{DEVICES}/{}/{name}", node.pci_address()));
    }
    for (engine, version) in firmware(os, node) {
        facts.insert(format!("firmware.{engine}"), version.to_string());
    }
    // `unique_id` is the card's serial number, and bug reports are made public.
    for (name, value) in node.properties.iter().filter(|(name, _)| *name != "unique_id") {
        facts.insert(format!("topology.{name}"), value.to_string());
    }
    facts
}
