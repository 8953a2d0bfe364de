//! The GPUs that KFD lists in sysfs.

use std::collections::BTreeMap;
use std::path::Path;

use nix::errno::Errno;

use super::chip::{self, CHIPS, Chip};
use super::visibility::Visibility;
use crate::amd::kfd::failure;
use crate::amd::kfd::os::Os;
use crate::error::{Error, Obstacle, Result};
use crate::host::bus;
use crate::info::{UnlistedGpu, Vendor};

pub const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// The PCI device id of an APU that calls itself a gfx942. Its memory works in other ways than that
/// of the cards, and the rules do not cover it (C1).
const MI300A: u64 = 0x74A0;

/// One GPU's node.
#[derive(Clone, Debug)]
pub struct Node {
    pub gpu_id: u32,
    pub number: u32,
    pub properties: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Topology {
    /// Those that this process may use, in the order of their indices.
    pub gpus: Vec<Node>,
    /// The others, which ROCm's variables keep from it. They must never be opened.
    pub excluded: Vec<Node>,
    /// Those variables, if any is set.
    pub selection: Option<String>,
    /// How many more GPUs there are that a device cgroup hides from this process (K3).
    pub hidden: usize,
}

impl Topology {
    /// Gives no GPUs if KFD is not there at all.
    pub fn read(os: &dyn Os, visibility: &Visibility) -> Result<Self> {
        let mut numbers: Vec<u32> = match os.list_dir(Path::new(NODES)) {
            Ok(names) => names.iter().filter_map(|name| name.parse().ok()).collect(),
            Err(Errno::ENOENT) => Vec::new(),
            Err(errno) => return Err(failure("opendir", NODES.into(), errno)),
        };
        numbers.sort_unstable();
        let (mut all, mut hidden) = (Vec::new(), 0);
        for number in numbers {
            match Node::read(os, number) {
                // A node whose `gpu_id` is 0 is a CPU (K1).
                Ok(node) if node.gpu_id == 0 => {}
                Ok(node) => all.push(node),
                Err(Errno::EPERM) => hidden += 1,
                Err(errno) => return Err(failure("read", format!("{NODES}/{number}"), errno)),
            }
        }
        // ROCr does not count a GPU whose render node a container lacks, and the indices in the
        // variables are ROCr's (libhsakmt topology_sysfs_check_node_supported).
        let selection = visibility.describe();
        let is_counted = |node: &&Node| {
            selection.is_none() || os.group_of(node.render_node().as_ref()) != Err(Errno::ENOENT)
        };
        let gpus = visibility.select(&all.iter().filter(is_counted).cloned().collect::<Vec<_>>());
        all.retain(|node| gpus.iter().all(|chosen| chosen.gpu_id != node.gpu_id));
        Ok(Self { gpus, excluded: all, selection, hidden })
    }

    /// The AMD GPUs on the PCI bus that KFD lacks.
    pub fn unlisted(&self, os: &dyn Os) -> Vec<UnlistedGpu> {
        let listed: Vec<_> =
            self.gpus.iter().chain(&self.excluded).map(Node::pci_address).collect();
        let mut gpus = bus::gpus(os, Vendor::Amd);
        // A cgroup hides a node's address too, so any card that amdgpu has could be that node.
        let may_be_hidden =
            |gpu: &UnlistedGpu| self.hidden > 0 && gpu.driver.as_deref() == Some("amdgpu");
        gpus.retain(|gpu| !listed.contains(&gpu.pci_address) && !may_be_hidden(gpu));
        gpus
    }
}

impl Node {
    fn read(os: &dyn Os, number: u32) -> Result<Self, Errno> {
        let gpu_id = os.read_text(&format!("{NODES}/{number}/gpu_id"))?;
        Ok(Self {
            gpu_id: gpu_id.parse().map_err(|_| Errno::EBADMSG)?,
            number,
            properties: read_properties(os, &format!("{NODES}/{number}/properties"))?,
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
        // The partitions of an Instinct card put their own numbers in the function's bits. The card
        // itself is function 0 (C2).
        let can_be_partitioned = self.row().is_some_and(|chip| chip.can_be_partitioned);
        let function = if can_be_partitioned { 0 } else { function };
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
        let is_mi300a = self.optional("device_id") == Some(MI300A);
        self.row().filter(|_| !is_mi300a).ok_or_else(|| {
            let names = |has_compute| {
                let chips =
                    CHIPS.iter().filter(|chip| chip.generation.compute.is_some() == has_compute);
                chips.map(|chip| chip::target(chip.version)).collect::<Vec<_>>().join(", ")
            };
            let name = if is_mi300a { "MI300A".into() } else { self.target() };
            Error::Unavailable {
                obstacle: Obstacle::Unsupported,
                cause: format!("the {name} at {} is not supported", self.pci_address()),
                remedy: format!(
                    "hcq drives {}; and for copies alone, {}",
                    names(true),
                    names(false)
                ),
            }
        })
    }

    fn row(&self) -> Option<&'static Chip> {
        CHIPS.iter().find(|chip| Some(chip.version) == self.optional("gfx_target_version"))
    }

    /// The size of the memory that KFD gives out as VRAM. On an APU that may be the host's (K41).
    pub fn memory_bytes(&self, os: &dyn Os) -> Option<u64> {
        let bank = read_properties(os, &format!("{NODES}/{}/mem_banks/0/properties", self.number));
        bank.ok()?.get("size_in_bytes").copied()
    }
}

/// Reads a file whose lines each have a name and a number.
pub fn read_properties(os: &dyn Os, path: &str) -> Result<BTreeMap<String, u64>, Errno> {
    let property = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.trim().parse().ok()?))
    };
    Ok(os.read_text(path)?.lines().filter_map(property).collect())
}
