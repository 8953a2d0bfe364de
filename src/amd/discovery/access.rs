//! Why this process cannot reach a GPU, and what to do about it.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;

use super::topology::{NODES, Node, Topology};
use crate::amd::kfd::failure;
use crate::amd::kfd::os::Os;
use crate::error::{Error, Obstacle, Result};
use crate::host::bus;
use crate::info::{UnlistedGpu, Vendor};

pub const KFD: &str = "/dev/kfd";
const PASS_DEVICES: &str = "Start the container with `--device /dev/kfd --device /dev/dri`";

fn unavailable(obstacle: Obstacle, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::Unavailable { obstacle, cause: cause.into(), remedy: remedy.into() }
}

/// Fails unless amdgpu and its KFD part are loaded. Returns the kernel's release.
pub fn module(os: &dyn Os) -> Result<String> {
    let exists = |folder: &str| os.list_dir(Path::new(folder)).is_ok();
    let release = os.read_text("/proc/sys/kernel/osrelease").unwrap_or_else(|_| "unknown".into());
    if exists(NODES) {
        return Ok(release);
    }
    let gpus = bus::gpus(os, Vendor::Amd);
    let is_taken = |gpu: &&UnlistedGpu| gpu.driver.as_ref().is_some_and(|name| name != "amdgpu");
    let (cause, remedy) = match gpus.iter().find(|gpu| !is_taken(gpu)) {
        None if !gpus.is_empty() => return Err(unlisted(&gpus[0])),
        None if release.contains("WSL2") || os.group_of("/dev/dxg".as_ref()).is_ok() => (
            "this is WSL2, where a GPU is behind /dev/dxg and there is no /dev/kfd".into(),
            "hcq needs native Linux to drive an AMD GPU. The virtual GPU, sim:0, works here",
        ),
        None => (
            "there is no AMD GPU on the PCI bus".into(),
            "To try hcq without one, choose the virtual GPU, sim:0",
        ),
        Some(gpu) if exists("/sys/module/amdgpu") => (
            format!("the amdgpu module is loaded without KFD, its compute interface; {gpu}"),
            "Run a kernel built with CONFIG_HSA_AMD, and look in `dmesg` for lines from kfd",
        ),
        Some(gpu) => (
            format!(
                "the AMD GPU at {} has no driver: the amdgpu module is not loaded",
                gpu.pci_address
            ),
            "Run `sudo modprobe amdgpu`; if that fails, look for a blacklist or `nomodeset`",
        ),
    };
    Err(unavailable(Obstacle::Absent, cause, remedy))
}

/// Explains a card that is on the PCI bus, but not in KFD.
pub fn unlisted(gpu: &UnlistedGpu) -> Error {
    let remedy = match gpu.driver.as_deref() {
        None | Some("amdgpu") => {
            "Look in `dmesg` for why amdgpu or kfd skipped it; missing firmware is the usual cause"
        }
        Some(_) => "To use it here, take it from that driver and bind it to amdgpu",
    };
    unavailable(Obstacle::Absent, gpu.to_string(), remedy)
}

/// Why a GPU cannot be used, as far as that shows without acquiring it.
pub fn problem(os: &dyn Os, node: &Node) -> Option<Error> {
    let refusal = |path: &str| open(os, path).err();
    node.chip().err().or_else(|| refusal(KFD)).or_else(|| refusal(&node.render_node()))
}

/// Fails if a device file is not there.
pub fn exists(os: &dyn Os, path: &str) -> Result<()> {
    match os.group_of(Path::new(path)) {
        Err(Errno::ENOENT) => Err(missing(os, path)),
        // Any other trouble shows when the file is opened.
        _ => Ok(()),
    }
}

/// Opens a device file, and explains a refusal.
pub fn open(os: &dyn Os, path: &str) -> Result<OwnedFd> {
    os.open(Path::new(path)).map_err(|errno| match errno {
        Errno::ENOENT => module(os).err().unwrap_or_else(|| missing(os, path)),
        Errno::EACCES => denied(os, path),
        Errno::EPERM => unavailable(
            Obstacle::Denied,
            format!("a device cgroup forbids {path}"),
            format!("{PASS_DEVICES}, or allow the device in the service or job's settings"),
        ),
        // KFD answers so while it has no GPU, and while it is locked for a reset (K11).
        Errno::EINVAL | Errno::EAGAIN if path == KFD => unavailable(
            Obstacle::Busy,
            "KFD has no GPU at present, or is resetting one",
            "Try again shortly, and look in `dmesg` for lines from amdgpu",
        ),
        _ => failure("open", path.into(), errno),
    })
}

pub fn in_container(os: &dyn Os) -> bool {
    let marked = |file: &str| os.read_file(Path::new(file)).is_ok();
    let cgroups = os.read_text("/proc/1/cgroup").unwrap_or_default();
    marked("/.dockerenv") || marked("/run/.containerenv") || cgroups.contains("kubepods")
}

/// Explains a topology that has no GPU for this process.
pub fn no_gpu(os: &dyn Os, topology: &Topology) -> Error {
    if let Err(error) = module(os) {
        error
    } else if let Some(selection) =
        topology.selection.as_ref().filter(|_| !topology.excluded.is_empty())
    {
        unavailable(
            Obstacle::Denied,
            format!("{selection} leaves this process no AMD GPU"),
            "List a GPU there by its index, counted from 0, or ask the job scheduler for one",
        )
    } else if topology.hidden > 0 {
        unavailable(
            Obstacle::Denied,
            "a device cgroup hides every GPU from this process",
            format!("{PASS_DEVICES}, or ask the job scheduler for a GPU"),
        )
    } else if let Some(gpu) = topology.unlisted(os).first() {
        unlisted(gpu)
    } else {
        unavailable(
            Obstacle::Absent,
            "KFD lists no GPU",
            "Look in `lspci` and `dmesg` for the card",
        )
    }
}

fn missing(os: &dyn Os, path: &str) -> Error {
    let remedy = if in_container(os) {
        PASS_DEVICES
    } else {
        "In a container, pass `--device /dev/kfd --device /dev/dri`; otherwise run \
         `sudo udevadm trigger`"
    };
    unavailable(Obstacle::Absent, format!("{path} does not exist"), remedy)
}

fn denied(os: &dyn Os, path: &str) -> Error {
    let remedy = match os.group_of(Path::new(path)) {
        Ok(group) if is_member(os, group) || group == 0 => format!(
            "No group that you can join may write to it: see `ls -l {path}`, and give it to the \
             render group with mode 0660 in a udev rule"
        ),
        Ok(group) if in_container(os) => {
            format!("Start the container with `--group-add {group}`, the group that owns it")
        }
        Ok(group) => {
            let name = group_name(os, group).unwrap_or_else(|| group.to_string());
            format!("Join its group with `sudo usermod -aG {name} $USER`, then log in again")
        }
        Err(_) => format!("Check the permissions of the folders that lead to {path}"),
    };
    unavailable(Obstacle::Denied, format!("permission to open {path} is denied"), remedy)
}

fn is_member(os: &dyn Os, group: u32) -> bool {
    let status = os.read_text("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .filter_map(|line| line.strip_prefix("Groups:").or_else(|| line.strip_prefix("Gid:")))
        .flat_map(str::split_whitespace)
        .any(|member| member.parse() == Ok(group))
}

fn group_name(os: &dyn Os, group: u32) -> Option<String> {
    os.read_text("/etc/group").ok()?.lines().find_map(|line| {
        let mut fields = line.split(':');
        let (name, number) = (fields.next()?, fields.nth(1)?);
        (number.parse() == Ok(group)).then(|| name.to_owned())
    })
}
