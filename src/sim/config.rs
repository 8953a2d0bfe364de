//! What a virtual machine is made of, and the short text form that chooses it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::chip::CHIPS;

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
    /// The chip, as in the topology (K5). Only gfx11 chips run kernels.
    pub gfx_target_version: u32,
    /// The number of compute units.
    pub compute_units: u32,
    /// The size of VRAM, or of an APU's carve-out. Only pages that are touched cost host memory.
    pub vram_bytes: u64,
    /// Whether the BAR covers all VRAM (K25).
    pub large_bar: bool,
    /// Whether this is the GPU of an APU.
    pub integrated: bool,
    /// Whether the device cgroup hides the GPU (K3).
    pub hidden: bool,
    /// The number in `/dev/dri/renderD<number>`; by default the first free one from 128.
    pub render_minor: Option<u32>,
    /// What opening the render node gives.
    pub render_node: Access,
    /// Whether the scheduler firmware supports `RUNTIME_ENABLE` (K16).
    pub debug_firmware: bool,
    /// Whether the GPU can do atomic operations on host memory (K19).
    pub pcie_atomics: bool,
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
        }
    }
}

impl GpuConfig {
    /// The largest product with this chip. An APU has the carve-out that firmware usually sets.
    fn of_chip(name: &str) -> Result<Self, ConfigError> {
        let chip = CHIPS.iter().find(|chip| chip.name == name).ok_or_else(|| {
            let names: Vec<_> = CHIPS.iter().map(|chip| chip.name).collect();
            ConfigError::new(&format!("chip={name}"), &format!("one of {}", names.join(", ")))
        })?;
        Ok(Self {
            gfx_target_version: chip.version,
            compute_units: chip.compute_units,
            vram_bytes: chip.vram_gib.map_or(512 << 20, |gib| gib << 30),
            integrated: chip.vram_gib.is_none(),
            ..Self::default()
        })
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
    /// Whether the chipset routes traffic between GPUs (K33).
    pub peer_access: bool,
    /// What opening `/dev/kfd` gives.
    pub kfd: Access,
    /// Whether amdgpu is loaded. Without it only the PCI devices show.
    pub module_loaded: bool,
    /// Plain files to add, or to put in place of the machine's own, by absolute path.
    pub files: BTreeMap<PathBuf, String>,
    /// The machine's Nth kernel dispatch, counted from 1, raises a memory fault.
    pub fault_at_dispatch: Option<u64>,
    /// The machine's Nth kernel dispatch, counted from 1, never ends.
    pub hang_at_dispatch: Option<u64>,
    /// Whether races, stale reads and a kernel's missing waits are reported. On by default.
    pub hazards: bool,
    /// With a seed, the GPUs delay and reorder whatever a card may.
    pub shuffle: Option<u64>,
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
            fault_at_dispatch: None,
            hang_at_dispatch: None,
            hazards: true,
            shuffle: None,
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

const MAX_GPUS: u64 = 32;
const MAX_CPU_NODES: u64 = 64;
const MAX_COMPUTE_UNITS: u64 = 512;
const MIN_VRAM_BYTES: u64 = 16 << 20;
const MAX_VRAM_BYTES: u64 = 1 << 40;
const KEYS: &str = "chip=NAME, gpus=N, kernel=6.1|6.12|7.2|latest, small-bar, no-peer, \
                    no-atomics, cus=N, vram=SIZE, kfd=denied|absent, fault=N, hang=N, \
                    no-hazards or shuffle=SEED";

impl Config {
    /// Parses comma-separated settings. The empty string is the default machine.
    ///
    /// ```
    /// let config = hcq::sim::Config::from_spec("gpus=1,kernel=6.12,small-bar,vram=512M")?;
    /// assert_eq!(config.gpus[0].vram_bytes, 512 << 20);
    /// # Ok::<(), hcq::sim::ConfigError>(())
    /// ```
    pub fn from_spec(spec: &str) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        // The chip comes first, so that other settings change it wherever they stand.
        let chip = spec.rsplit(',').find_map(|setting| setting.trim().strip_prefix("chip="));
        let mut gpu = chip.map_or(Ok(GpuConfig::default()), GpuConfig::of_chip)?;
        let mut gpu_count = config.gpus.len();
        for setting in spec.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let number = |text: &str, min, max| within(setting, text.parse().ok(), min, max);
            match setting.split_once('=').map_or((setting, None), |(k, v)| (k, Some(v))) {
                ("chip", Some(_)) => {}
                ("gpus", Some(count)) => gpu_count = number(count, 0, MAX_GPUS)? as usize,
                ("kernel", Some("6.1")) => config.linux = Linux::V6_1,
                ("kernel", Some("6.12")) => config.linux = Linux::V6_12,
                ("kernel", Some("7.2" | "latest")) => config.linux = Linux::V7_2,
                ("kernel", _) => return Err(ConfigError::new(setting, "6.1, 6.12, 7.2 or latest")),
                ("small-bar", None) => gpu.large_bar = false,
                ("no-peer", None) => config.peer_access = false,
                ("no-atomics", None) => gpu.pcie_atomics = false,
                ("cus", Some(count)) => {
                    gpu.compute_units = number(count, 1, MAX_COMPUTE_UNITS)? as u32;
                }
                ("vram", Some(size)) => {
                    gpu.vram_bytes = parse_size(size)
                        .filter(|bytes| (MIN_VRAM_BYTES..=MAX_VRAM_BYTES).contains(bytes))
                        .ok_or_else(|| ConfigError::new(setting, "a size from 16M to 1024G"))?;
                }
                ("kfd", Some("denied")) => config.kfd = Access::Denied,
                ("kfd", Some("absent")) => config.kfd = Access::Absent,
                ("kfd", _) => return Err(ConfigError::new(setting, "denied or absent")),
                ("fault", Some(n)) => config.fault_at_dispatch = Some(number(n, 1, u64::MAX)?),
                ("hang", Some(n)) => config.hang_at_dispatch = Some(number(n, 1, u64::MAX)?),
                ("no-hazards", None) => config.hazards = false,
                ("shuffle", Some(seed)) => config.shuffle = Some(number(seed, 0, u64::MAX)?),
                _ => return Err(ConfigError::new(setting, KEYS)),
            }
        }
        config.gpus = vec![gpu; gpu_count];
        Ok(config)
    }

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
            if self.linux == Linux::V6_1 && gpu.gfx_target_version >= 110_500 {
                return Err(ConfigError::new("kernel=6.1", "a later Linux, which knows this chip"));
            }
            if let Some(minor) = gpu.render_minor
                && self.gpus[..index].iter().any(|other| other.render_minor == Some(minor))
            {
                let setting = format!("render_minor={minor}");
                return Err(ConfigError::new(&setting, "a number that no other GPU has"));
            }
        }
        match self.files.keys().find(|path| !path.is_absolute() || path.file_name().is_none()) {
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

/// A bare K, M, G or T is binary, as are KiB and the like; KB and the like are decimal.
fn parse_size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit: f64 = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" => 1.0,
        "k" | "kib" => 1024.0,
        "m" | "mib" => 1024.0 * 1024.0,
        "g" | "gib" => 1024.0 * 1024.0 * 1024.0,
        "t" | "tib" => 1024.0 * 1024.0 * 1024.0 * 1024.0,
        "kb" => 1e3,
        "mb" => 1e6,
        "gb" => 1e9,
        "tb" => 1e12,
        _ => return None,
    };
    Some((digits.parse::<f64>().ok()? * unit) as u64)
}
