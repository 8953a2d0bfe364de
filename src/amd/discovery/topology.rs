//! The GPUs that KFD lists in sysfs.

use std::collections::BTreeMap;
use std::path::Path;

use nix::errno::Errno;

use super::chip::{self, CHIPS, Chip};
use crate::amd::kfd::failure;
use crate::amd::kfd::os::Os;
use crate::error::{Error, Obstacle, Result};

pub const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// One GPU's node.
#[derive(Clone, Debug)]
pub struct Node {
    pub gpu_id: u32,
    number: u32,
    pub properties: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Topology {
    /// In the order of their node numbers.
    pub gpus: Vec<Node>,
    /// How many more GPUs there are that a device cgroup hides from this process (K3).
    pub hidden: usize,
}

impl Topology {
    /// Gives no GPUs if KFD is not there at all.
    pub fn read(os: &dyn Os) -> Result<Self> {
        let mut numbers: Vec<u32> = match os.list_dir(Path::new(NODES)) {
            Ok(names) => names.iter().filter_map(|name| name.parse().ok()).collect(),
            Err(Errno::ENOENT) => Vec::new(),
            Err(errno) => return Err(failure("opendir", NODES.into(), errno)),
        };
        numbers.sort_unstable();
        let mut topology = Self::default();
        for number in numbers {
            match Node::read(os, number) {
                // A node whose `gpu_id` is 0 is a CPU (K1).
                Ok(node) if node.gpu_id == 0 => {}
                Ok(node) => topology.gpus.push(node),
                Err(Errno::EPERM) => topology.hidden += 1,
                Err(errno) => return Err(failure("read", format!("{NODES}/{number}"), errno)),
            }
        }
        Ok(topology)
    }
}

impl Node {
    fn read(os: &dyn Os, number: u32) -> Result<Self, Errno> {
        let gpu_id = os.read_text(format!("{NODES}/{number}/gpu_id"))?;
        let properties = os.read_text(format!("{NODES}/{number}/properties"))?;
        Ok(Self {
            gpu_id: gpu_id.parse().map_err(|_| Errno::EBADMSG)?,
            number,
            properties: parse_properties(&properties),
        })
    }

    /// A property that some kernels lack (K4).
    pub fn optional(&self, name: &str) -> Option<u64> {
        self.properties.get(name).copied()
    }

    /// A count that every kernel lists, and that is never 0 on a working GPU.
    pub fn count(&self, name: &str) -> Result<u32> {
        let count = self.optional(name).and_then(|count| u32::try_from(count).ok());
        count.filter(|&count| count > 0).ok_or_else(|| Error::Unavailable {
            obstacle: Obstacle::Unsupported,
            cause: format!("KFD's topology gives no {name} for the {}", self.target()),
            remedy: "Look in `dmesg` for what amdgpu said as it started".into(),
        })
    }

    pub fn target(&self) -> String {
        chip::target(self.optional("gfx_target_version").unwrap_or(0))
    }

    pub fn pci_address(&self) -> String {
        // `location_id` packs bus, device and function as 8, 5 and 3 bits (linux pci_dev_id).
        let location = self.optional("location_id").unwrap_or(0);
        let domain = self.optional("domain").unwrap_or(0);
        let (bus, device, function) = (location >> 8 & 0xFF, location >> 3 & 0x1F, location & 7);
        format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")
    }

    /// The GPU's own render node, which is not always renderD128 (K7).
    pub fn render_node(&self) -> String {
        format!("/dev/dri/renderD{}", self.optional("drm_render_minor").unwrap_or(0))
    }

    /// The virtual machine marks its GPUs. This changes labels, never what the driver sends.
    pub fn is_virtual(&self) -> bool {
        self.optional("hcq_virtual").is_some()
    }

    /// Fails unless the driver supports it.
    pub fn chip(&self) -> Result<&'static Chip> {
        let version = self.optional("gfx_target_version");
        CHIPS.iter().find(|chip| Some(chip.version) == version).ok_or_else(|| {
            let supported: Vec<_> = CHIPS.iter().map(|chip| chip::target(chip.version)).collect();
            Error::Unavailable {
                obstacle: Obstacle::Unsupported,
                cause: format!("the {} at {} is not supported", self.target(), self.pci_address()),
                remedy: format!("hcq drives these RDNA3 chips: {}", supported.join(", ")),
            }
        })
    }

    /// The size of the memory that KFD gives out as VRAM. On an APU that may be the host's (K41).
    pub fn memory_bytes(&self, os: &dyn Os) -> Option<u64> {
        let bank = os.read_text(format!("{NODES}/{}/mem_banks/0/properties", self.number)).ok()?;
        parse_properties(&bank).get("size_in_bytes").copied()
    }
}

fn parse_properties(text: &str) -> BTreeMap<String, u64> {
    let property = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.trim().parse().ok()?))
    };
    text.lines().filter_map(property).collect()
}
