//! The machine's files, put together: device files and the user's identity are made here.

use std::sync::Arc;

use nix::errno::Errno;

use super::files::{DeviceKind, FileTree, Node, Stat};
use super::{pci, topology};
use crate::sim::config::{Access, Config, Linux};
use crate::sim::fabric::Fabric;

const USER: u32 = 1000;
const VIDEO_GROUP: u32 = 44;
const RENDER_GROUP: u32 = 109;

pub const DRM_MAJOR: u32 = 226;
/// Linux picks KFD's major number at boot.
const KFD_DEVICE: (u32, u32) = (235, 0);

pub fn build(config: &Config, fabric: &Arc<Fabric>) -> FileTree {
    let gpus: Vec<_> = fabric.gpus.iter().filter(|gpu| !gpu.lost).map(|gpu| &**gpu).collect();
    let mut tree = FileTree::default();
    let denied = config.kfd == Access::Denied
        || gpus.iter().any(|gpu| gpu.config.render_node == Access::Denied);
    add_identity(&mut tree, config.linux, !denied);
    for directory in ["/dev", "/sys/module", "/sys/class/drm"] {
        tree.insert(directory, Node::Directory);
    }
    pci::add(&mut tree, config, fabric);
    if config.module_loaded {
        tree.insert_line("/sys/module/amdgpu/initstate", "live");
        tree.insert_line("/sys/module/amdgpu/parameters/cwsr_enable", 1);
        topology::add(&mut tree, config, &gpus);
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
    for (path, target) in &config.links {
        tree.insert_link(path, tree.resolve(target));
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
