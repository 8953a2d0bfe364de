//! A GPU's links to the host and to its peers, and which copy engines suit each.
//!
//! An Instinct GPU has two engines that are tuned for PCIe, numbered first, and more that are tuned
//! for xGMI, AMD's link between GPUs. The choices here are those of ROCr (C20).

use super::generation::Sdma;
use super::topology::{NODES, Node, read_properties};
use crate::amd::kfd::os::Os;
use crate::amd::kfd::uapi::{HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT, HSA_IOLINK_TYPE_XGMI};
use crate::error::Result;

pub struct Links {
    pub pcie_engines: u32,
    pub xgmi_engines: u32,
    /// Whether the host too is reached over xGMI, as on some MI250X machines.
    pub host_is_on_xgmi: bool,
    /// Whether its atomic instructions work on host memory. Some chipsets, risers and virtual
    /// machines do not pass them on (K19).
    pub has_host_atomics: bool,
    xgmi: Vec<XgmiLink>,
}

struct XgmiLink {
    /// The number of the node at its far end.
    node: u64,
    /// The engines that Linux recommends for it, one bit each. Older kernels recommend none.
    recommended: u64,
}

impl Links {
    pub fn read(os: &dyn Os, node: &Node) -> Result<Self> {
        let folder = format!("{NODES}/{}/io_links", node.number);
        let names = os.list_dir(folder.as_ref()).unwrap_or_default();
        let read = |name| read_properties(os, &format!("{folder}/{name}/properties")).ok();
        let (mut xgmi, mut host_is_on_xgmi, mut has_host_atomics) = (Vec::new(), false, true);
        for link in names.iter().filter_map(read) {
            let value = |key: &str| link.get(key).copied().unwrap_or(0);
            let (node, is_xgmi) = (value("node_to"), value("type") == HSA_IOLINK_TYPE_XGMI);
            if is_xgmi {
                xgmi.push(XgmiLink { node, recommended: value("recommended_sdma_engine_id_mask") });
            }
            if os.read_text(&format!("{NODES}/{node}/gpu_id")).is_ok_and(|id| id == "0") {
                host_is_on_xgmi |= is_xgmi;
                has_host_atomics &= value("flags") & HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT == 0;
            }
        }
        Ok(Self {
            pcie_engines: node.count("num_sdma_engines")?,
            xgmi_engines: node.count("num_sdma_xgmi_engines").unwrap_or(0),
            host_is_on_xgmi,
            has_host_atomics,
            xgmi,
        })
    }

    /// The engines for copies to or from the host, quickest first. It is empty on a GPU whose
    /// engines are all alike.
    pub fn engines_for_host(&self, sdma: &Sdma, is_upload: bool) -> Vec<u32> {
        if self.xgmi_engines == 0 && !sdma.upload_engine_is_one_way {
            return Vec::new();
        }
        let mut engines = rotated(0, self.pcie_engines, sdma.upload_engine + u32::from(!is_upload));
        engines.retain(|&engine| {
            is_upload || !sdma.upload_engine_is_one_way || engine != sdma.upload_engine
        });
        engines
    }

    /// The same for copies to another GPU.
    pub fn engines_for_peer(&self, sdma: &Sdma, peer: &Node) -> Vec<u32> {
        match self
            .xgmi
            .iter()
            .find(|link| link.node == u64::from(peer.number))
            .filter(|_| self.xgmi_engines > 0)
        {
            Some(link) if link.recommended.is_power_of_two() => vec![link.recommended.ilog2()],
            // Each peer starts on another engine, so that copies to several run side by side.
            Some(_) => rotated(self.pcie_engines, self.xgmi_engines, peer.number),
            None => self.engines_for_host(sdma, false),
        }
    }
}

/// `count` numbers from `first`, starting `turn` places in and wrapping around.
fn rotated(first: u32, count: u32, turn: u32) -> Vec<u32> {
    (0..count).map(|step| first + (turn + step) % count).collect()
}
