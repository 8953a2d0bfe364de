//! What a virtual machine is made of.

mod flaws;
mod spec;

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::chip::{Block, Chip};
pub(super) use flaws::{Flaws, Rejected};

/// The Linux release whose behaviour the machine has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Linux {
    /// KFD 1.11. It hardly checks a queue's buffers, and has no event ages or queue errors.
    V6_1,
    /// KFD 1.17 as first released. It demands exact save-area sizes, and sysfs does not list them.
    V6_12,
    /// KFD 1.23. It accepts larger save areas, and sysfs lists the sizes.
    #[default]
    V7_2,
}

/// What opening a device file gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It opens.
    #[default]
    Granted,
    /// `EACCES`: the process is not in the file's group.
    Denied,
    /// `ENOENT`, as in a container that was not given the device.
    Absent,
}

/// One GPU. The default is a Radeon RX 7900 XTX with a large BAR.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuConfig {
    /// The chip, as in the topology: 110000 for a gfx1100. Only gfx11 and gfx12 chips run kernels.
    pub gfx_target_version: u32,
    /// The number of compute units.
    pub compute_units: u32,
    /// The size of VRAM, or of an APU's carve-out. Only pages that are touched cost host memory.
    pub vram_bytes: u64,
    /// Whether the BAR covers all VRAM.
    pub large_bar: bool,
    /// Whether this is the GPU of an APU.
    pub integrated: bool,
    /// Whether the device cgroup hides the GPU.
    pub hidden: bool,
    /// The number in `/dev/dri/renderD<number>`; by default the first free one from 128.
    pub render_minor: Option<u32>,
    /// What opening the render node gives.
    pub render_node: Access,
    /// Whether the scheduler firmware supports `RUNTIME_ENABLE`.
    pub debug_firmware: bool,
    /// Whether the GPU can do atomic operations on host memory.
    pub pcie_atomics: bool,
    /// The version of the graphics core, where the chip has several dies to choose from.
    pub(super) graphics_core: Option<Block>,
    /// Its number within its card, if the card is split into one partition for each compute die.
    pub(super) partition: Option<u32>,
}

impl Default for GpuConfig {
    fn default() -> Self {
        Self {
            gfx_target_version: 110_000,
            compute_units: 96,
            vram_bytes: 24 << 30,
            large_bar: true,
            integrated: false,
            hidden: false,
            render_minor: None,
            render_node: Access::Granted,
            debug_firmware: true,
            pcie_atomics: true,
            graphics_core: None,
            partition: None,
        }
    }
}

/// A whole machine. The default has the latest Linux and two GPUs that reach each other's VRAM.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The kernel's behaviour.
    pub linux: Linux,
    /// The number of CPU nodes, which come first in the topology.
    pub cpu_nodes: u32,
    /// The GPUs, in topology order.
    pub gpus: Vec<GpuConfig>,
    /// Whether the chipset routes traffic between GPUs.
    pub peer_access: bool,
    /// What opening `/dev/kfd` gives.
    pub kfd: Access,
    /// Whether amdgpu is loaded. Without it only the PCI devices show.
    pub module_loaded: bool,
    /// Plain files to add, or to put in place of the machine's own, by absolute path.
    pub files: BTreeMap<PathBuf, String>,
    /// Symbolic links to add or replace, such as a PCI device's `driver`. Paths and targets are
    /// absolute.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The machine's Nth kernel dispatch, counted from 1, raises a memory fault.
    pub fault_at_dispatch: Option<u64>,
    /// The machine's Nth kernel dispatch, counted from 1, never ends.
    pub hang_at_dispatch: Option<u64>,
    /// Whether races, stale reads and a kernel's missing waits are reported. On by default.
    pub hazards: bool,
    /// Whether the hazard checks also look for races in LDS and for uses of unwritten LDS. This
    /// makes kernels that use LDS up to twenty times slower, and is off by default.
    pub check_lds: bool,
    /// With a seed, the GPUs delay and reorder whatever a card may.
    pub shuffle: Option<u64>,
    pub(super) flaws: Flaws,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            linux: Linux::default(),
            cpu_nodes: 1,
            gpus: vec![GpuConfig::default(); 2],
            peer_access: true,
            kfd: Access::Granted,
            module_loaded: true,
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            fault_at_dispatch: None,
            hang_at_dispatch: None,
            hazards: true,
            check_lds: false,
            shuffle: None,
            flaws: Flaws::default(),
        }
    }
}

/// Why a machine's description was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad virtual machine setting `{setting}`: expected {expected}")]
pub struct ConfigError {
    setting: String,
    expected: String,
}

/// Linux has this many render nodes.
const MAX_GPUS: u64 = 64;
const MAX_CPU_NODES: u64 = 64;
const MAX_COMPUTE_UNITS: u64 = 512;
const MIN_VRAM_BYTES: u64 = 16 << 20;
const MAX_VRAM_BYTES: u64 = 1 << 40;

impl Config {
    /// Refuses what the fields allow and no machine has.
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        let check = |name: &str, value: u64, min, max| {
            within(&format!("{name}={value}"), Some(value), min, max)
        };
        check("gpus", self.gpus.len() as u64, 0, MAX_GPUS)?;
        check("cpu_nodes", self.cpu_nodes.into(), 1, MAX_CPU_NODES)?;
        for (index, gpu) in self.gpus.iter().enumerate() {
            check("compute_units", gpu.compute_units.into(), 1, MAX_COMPUTE_UNITS)?;
            check("vram_bytes", gpu.vram_bytes, MIN_VRAM_BYTES, MAX_VRAM_BYTES)?;
            if self.linux < Chip::nearest(gpu.gfx_target_version).since {
                let setting = if self.linux == Linux::V6_1 { "kernel=6.1" } else { "kernel=6.12" };
                return Err(ConfigError::new(setting, "a later Linux, which knows this chip"));
            }
            if let Some(minor) = gpu.render_minor
                && self.gpus[..index].iter().any(|other| other.render_minor == Some(minor))
            {
                let setting = format!("render_minor={minor}");
                return Err(ConfigError::new(&setting, "a number that no other GPU has"));
            }
        }
        self.flaws.validate(self)?;
        let mut paths = self.files.keys().chain(self.links.keys()).chain(self.links.values());
        match paths.find(|path| !path.is_absolute() || path.file_name().is_none()) {
            Some(path) => Err(ConfigError::new(&path.to_string_lossy(), "a file's absolute path")),
            None => Ok(()),
        }
    }
}

impl ConfigError {
    fn new(setting: &str, expected: &str) -> Self {
        Self { setting: setting.into(), expected: expected.into() }
    }
}

fn within(setting: &str, value: Option<u64>, min: u64, max: u64) -> Result<u64, ConfigError> {
    value.filter(|value| (min..=max).contains(value)).ok_or_else(|| match max {
        u64::MAX => ConfigError::new(setting, &format!("a number from {min}")),
        _ => ConfigError::new(setting, &format!("a number from {min} to {max}")),
    })
}
