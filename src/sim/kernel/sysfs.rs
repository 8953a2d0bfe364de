//! The machine's files, apart from KFD's topology: PCI, DRM, device files and identity.

use nix::errno::Errno;

use super::files::{DeviceKind, FileTree, Node, Stat};
use super::topology;
use crate::sim::config::{Access, Config, Linux};
use crate::sim::gpu::Gpu;

pub const AMD_GPU_VENDOR: u32 = 0x1002;

const USER: u32 = 1000;
const VIDEO_GROUP: u32 = 44;
const RENDER_GROUP: u32 = 109;

const DRM_MAJOR: u32 = 226;
/// Linux picks KFD's major number at boot.
const KFD_DEVICE: (u32, u32) = (235, 0);

/// The hardware ids (`soc15_hw_ip.h`) of the GC, SDMA and NBIF blocks.
const BLOCK_IDS: [u32; 3] = [11, 42, 108];

pub fn build(config: &Config, gpus: &[Gpu]) -> FileTree {
    let mut tree = FileTree::default();
    let denied = config.kfd == Access::Denied
        || gpus.iter().any(|gpu| gpu.config.render_node == Access::Denied);
    add_identity(&mut tree, config.linux, !denied);
    for directory in ["/dev", "/sys/module", "/sys/class/drm"] {
        tree.insert(directory, Node::Directory);
    }
    add_pci_function(&mut tree, "0000:00:00.0", 0x1022, 0x14D8, 0x06_0000);
    for gpu in gpus {
        add_card(&mut tree, gpu, config.module_loaded);
    }
    if config.module_loaded {
        tree.insert_line("/sys/module/amdgpu/initstate", "live");
        topology::add(&mut tree, config, gpus);
        if let Some(node) = device_file((DeviceKind::Kfd, KFD_DEVICE), config.kfd, false, !denied) {
            tree.insert("/dev/kfd", node);
        }
        for gpu in gpus {
            let device = (DeviceKind::Render(gpu.index), (DRM_MAJOR, gpu.render_minor));
            if let Some(node) =
                device_file(device, gpu.config.render_node, gpu.config.hidden, !denied)
            {
                tree.insert(format!("/dev/dri/renderD{}", gpu.render_minor), node);
            }
        }
    }
    for (path, text) in &config.files {
        tree.insert(path, Node::Text(text.clone()));
        if path.starts_with("/sys") {
            tree.claim(path);
        }
    }
    tree
}

fn add_identity(tree: &mut FileTree, linux: Linux, in_render_group: bool) {
    let release = match linux {
        Linux::V6_1 => "6.1.0",
        Linux::V6_12 => "6.12.0",
        Linux::V7_2 => "7.2.0",
    };
    tree.insert_line("/proc/sys/kernel/osrelease", format!("{release}-virtual"));
    let (groups, members) = match in_render_group {
        true => (format!("{VIDEO_GROUP} {RENDER_GROUP} {USER} "), "user"),
        false => (format!("{USER} "), ""),
    };
    let ids = format!("{USER}\t{USER}\t{USER}\t{USER}");
    let status = format!("Name:\tclient\nUid:\t{ids}\nGid:\t{ids}\nGroups:\t{groups}");
    tree.insert_line("/proc/self/status", status);
    tree.insert_line(
        "/etc/group",
        format!(
            "root:x:0:\nvideo:x:{VIDEO_GROUP}:{members}\nrender:x:{RENDER_GROUP}:{members}\n\
             user:x:{USER}:"
        ),
    );
}

fn device_file(
    (kind, device): (DeviceKind, (u32, u32)),
    access: Access,
    hidden: bool,
    in_group: bool,
) -> Option<Node> {
    let (permissions, refusal) = match access {
        Access::Absent => return None,
        Access::Denied => (0o660, Some(Errno::EACCES)),
        // Outside the group, a file that opens all the same must be open to everyone.
        Access::Granted => (if in_group { 0o660 } else { 0o666 }, None),
    };
    let stat = Stat { mode: libc::S_IFCHR | permissions, uid: 0, gid: RENDER_GROUP, device };
    Some(Node::Device { kind, stat, refusal: hidden.then_some(Errno::EPERM).or(refusal) })
}

/// Gives the function's directory.
fn add_pci_function(tree: &mut FileTree, slot: &str, vendor: u32, id: u32, class: u32) -> String {
    let directory = format!("/sys/devices/pci0000:00/{slot}");
    tree.insert_line(format!("{directory}/vendor"), format!("{vendor:#06x}"));
    tree.insert_line(format!("{directory}/device"), format!("{id:#06x}"));
    tree.insert_line(format!("{directory}/class"), format!("{class:#08x}"));
    tree.insert(format!("/sys/bus/pci/devices/{slot}"), Node::Link(directory.clone().into()));
    directory
}

/// A card is a display controller and, under the same vendor, an audio device.
fn add_card(tree: &mut FileTree, gpu: &Gpu, module_loaded: bool) {
    let slot = |function| format!("0000:{:02x}:00.{function}", gpu.pci_bus);
    let audio = add_pci_function(tree, &slot(1), AMD_GPU_VENDOR, 0xAB30, 0x04_0300);
    let device = add_pci_function(tree, &slot(0), AMD_GPU_VENDOR, gpu.pci_device_id(), 0x03_0000);
    tree.claim(audio);
    tree.claim(&device);
    for limit in ["current", "max"] {
        tree.insert_line(format!("{device}/{limit}_link_speed"), "16.0 GT/s PCIe");
        tree.insert_line(format!("{device}/{limit}_link_width"), 16);
    }
    if !module_loaded {
        return;
    }
    if !gpu.config.integrated {
        let levels = "0: 2.5GT/s, x1 78Mhz \n1: 5.0GT/s, x4 156Mhz \n2: 16.0GT/s, x16 623Mhz *";
        tree.insert_line(format!("{device}/pp_dpm_pcie"), levels);
    }
    tree.insert_line(format!("{device}/fw_version/mes_fw_version"), "0x00000080");
    if let Some(chip) = gpu.chip() {
        for (block, version) in BLOCK_IDS.into_iter().zip(chip.blocks) {
            for (part, number) in ["major", "minor", "revision"].into_iter().zip(version) {
                tree.insert_line(format!("{device}/ip_discovery/die/0/{block}/0/{part}"), number);
            }
        }
    }
    // libdrm tells GPUs apart by the name of the primary node beside the render node.
    let minor = gpu.render_minor;
    tree.insert(format!("{device}/drm/card{}", gpu.index), Node::Directory);
    let node = format!("{device}/drm/renderD{minor}");
    tree.insert(format!("{node}/device"), Node::Link(device.into()));
    tree.insert(format!("/sys/class/drm/renderD{minor}"), Node::Link(node.clone().into()));
    tree.insert(format!("/sys/dev/char/{DRM_MAJOR}:{minor}"), Node::Link(node.into()));
}
