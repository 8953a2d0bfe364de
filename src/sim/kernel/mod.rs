//! The virtual Linux: sysfs, the device files, and the KFD and DRM calls on them.
//!
//! A [`Kernel`] is what all processes share, and a [`KfdProcess`] is one address space's state.
//! Each handler follows the function of amdkfd that it stands for, check by check, so that the
//! first fault decides the errno as it does there.

mod allocation;
mod device_files;
mod drm;
mod events;
mod files;
mod interrupts;
mod ioctl;
mod mapping;
mod pci;
mod process;
mod queue_buffers;
mod queues;
mod sdma_slots;
mod sysfs;
mod topology;
mod uapi;

use std::sync::{Arc, Mutex};

use nix::errno::Errno;

pub use device_files::MapRequest;
pub use files::{FileTree, Node, Stat, memfd_for, path_of_memfd};
pub use ioctl::{ioctl_name, may_sleep};
pub use pci::PCI_DEVICES;
pub use process::{KfdProcess, host_errno};
pub use queues::ENOTSUPP;

use super::config::Config;
use super::engine::{Mec, Scheduler};
use super::fabric::Fabric;
use super::gpu::{GTT_BYTES, Gpu, SYSTEM_MEMORY_BYTES};
use super::monitor::{Monitor, Report};

pub struct Kernel {
    pub config: Config,
    pub files: FileTree,
    pub monitor: Arc<Monitor>,
    pub scheduler: Scheduler,
    fabric: Arc<Fabric>,
    /// By GPU.
    mecs: Vec<Arc<Mec>>,
    usage: Mutex<Usage>,
}

/// The resources that processes compete for.
struct Usage {
    /// Bytes allocated, by GPU.
    vram: Vec<u64>,
    /// The same with each allocation rounded up (`vram_used_aligned`).
    rounded_vram: Vec<u64>,
    gtt: u64,
    userptr: u64,
    sdma_slots: sdma_slots::SdmaSlots,
}

impl Kernel {
    pub fn new(config: Config) -> Kernel {
        let fabric = Arc::new(Fabric::new(&config));
        let count = fabric.gpus.len();
        let engines = fabric.gpus.iter().map(|gpu| gpu.sdma_engines()).fold(2, u32::max);
        let usage = Usage {
            vram: vec![0; count],
            rounded_vram: vec![0; count],
            gtt: 0,
            userptr: 0,
            sdma_slots: Default::default(),
        };
        Kernel {
            files: sysfs::build(&config, &fabric),
            config,
            monitor: Arc::new(Monitor::new(count, engines as usize)),
            scheduler: Scheduler::default(),
            mecs: (0..count).map(|_| Arc::default()).collect(),
            fabric,
            usage: Mutex::new(usage),
        }
    }

    /// The GPUs that KFD has.
    fn gpus(&self) -> impl Iterator<Item = &Arc<Gpu>> {
        self.fabric.gpus.iter().filter(|gpu| !gpu.lost)
    }

    /// Notes a broken rule, and gives back the errno with which Linux refuses the call.
    fn refuse(&self, errno: Errno, rule: &'static str, message: impl Into<String>) -> Errno {
        self.error(rule, format!("{} ({errno:?})", message.into()));
        errno
    }

    /// Notes a broken rule that Linux lets pass.
    fn error(&self, rule: &'static str, message: impl Into<String>) {
        self.monitor.report(Report::error(rule, message));
    }

    fn warn(&self, rule: &'static str, message: impl Into<String>) {
        self.monitor.report(Report::warning(rule, message));
    }
}

/// Whether other GPUs can map this one's VRAM over PCIe (K33, `amdgpu_device_is_peer_accessible`).
fn peers_reach(config: &Config, owner: &Gpu) -> bool {
    config.peer_access && owner.config.large_bar && !owner.config.integrated
}

/// The lowest number from `first` on that is not among the ascending `used`, as Linux's IDR gives.
fn lowest_free(first: u32, used: impl Iterator<Item = u32>) -> u32 {
    let used = used.skip_while(|&id| id < first);
    first + used.zip(first..).take_while(|(id, expected)| id == expected).count() as u32
}
