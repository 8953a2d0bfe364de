//! Which paths are the machine's, and which the host's.

use std::path::{Component, Path};

use crate::sim::kernel::{FileTree, PCI_DEVICES};

/// Below these the host shows nothing, so a program cannot reach a real GPU by accident.
const REPLACED: [&str; 7] = [
    PCI_DEVICES,
    "/dev/kfd",
    "/dev/dri",
    "/sys/class/kfd",
    "/sys/class/drm",
    "/sys/devices/virtual/kfd",
    "/sys/module/amdgpu",
];

/// The links to DRM's nodes, by device number, are replaced too. libdrm starts from them.
const DRM_LINKS: &str = "/sys/dev/char/226:";

fn is_replaced(files: &FileTree, path: &Path) -> bool {
    let resolved = files.resolve(path);
    REPLACED.iter().any(|root| resolved.starts_with(root))
        || resolved.as_os_str().as_encoded_bytes().starts_with(DRM_LINKS.as_bytes())
        || files.is_claimed(&resolved)
}

/// Whether the machine answers for `path`, if only to say that there is no such file.
pub fn is_virtual(files: &FileTree, path: &Path, host_has: fn(&Path) -> bool) -> bool {
    if is_replaced(files, path) {
        return true;
    }
    if path.components().any(|part| part == Component::ParentDir) {
        let entered: Vec<_> = path.ancestors().filter(|step| is_replaced(files, step)).collect();
        // The host would take such a step to a place of its own, perhaps a real card.
        let differs = |step: &&Path| files.link(step).is_some() || files.node(step).is_err();
        if !entered.is_empty() {
            return files.node(path).is_ok() || entered.iter().any(differs);
        }
    }
    // Elsewhere in sysfs the machine only adds what the host lacks.
    files.resolve(path).starts_with("/sys") && files.node(path).is_ok() && !host_has(path)
}

#[cfg(test)]
mod tests {
    use super::is_virtual;
    use crate::sim::config::Config;
    use crate::sim::kernel::Kernel;

    #[test]
    fn a_host_s_card_never_shows_and_its_other_files_do() {
        let files = &Kernel::new(Config::default()).files;
        // Whether it is virtual on a host that has such a path, and on one that has not.
        for (path, wanted) in [
            ("/sys/dev/char/226:128", [true; 2]),
            ("/sys/dev/char/226:128/device/drm", [true; 2]),
            ("/sys/dev/char/226:128/device/config", [true; 2]),
            ("/sys/dev/char/226:0/device", [true; 2]),
            ("/sys/bus/pci/devices/0000:03:00.0/drm", [true; 2]),
            ("/sys/bus/pci/devices/0000:03:00.0/../max_link_speed", [true; 2]),
            ("/sys/class/drm/card0/../../vendor", [true; 2]),
            ("/dev/shm/../kfd", [true; 2]),
            ("/dev/dri/..", [true; 2]),
            ("/sys/bus/pci/devices/0000:00:00.0/vendor", [false, true]),
            ("/sys/bus/pci/devices", [true; 2]),
            ("/sys/dev/char", [false, true]),
            ("/sys/dev/char/1:3", [false; 2]),
            ("/dev/dri/../null", [false; 2]),
            ("/etc/group", [false; 2]),
        ] {
            let hosts: [fn(&std::path::Path) -> bool; 2] = [|_| true, |_| false];
            assert_eq!(hosts.map(|has| is_virtual(files, path.as_ref(), has)), wanted, "{path}");
        }
    }
}
