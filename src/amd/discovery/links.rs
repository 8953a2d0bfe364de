//! A GPU's links to the host and to its peers, and which copy engines suit each.
//!
//! An Instinct GPU has two engines that are tuned for PCIe, numbered first, and more that are tuned
//! for xGMI, AMD's link between GPUs. The choices here are those of ROCr (C20).

use super::generation::Sdma;
use super::topology::{NODES, Node, read_properties};
use crate::amd::kfd::os::Os;
use crate::amd::kfd::uapi::HSA_IOLINK_TYPE_XGMI;
use crate::error::Result;

pub struct Links {
    pub pcie_engines: u32,
    pub xgmi_engines: u32,
    /// Whether the host too is reached over xGMI, as on some MI250X machines.
    pub host_is_on_xgmi: bool,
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
        let xgmi_link = |name: &String| {
            let link = read_properties(os, &format!("{folder}/{name}/properties")).ok()?;
            let recommended = link.get("recommended_sdma_engine_id_mask").copied().unwrap_or(0);
            (*link.get("type")? == HSA_IOLINK_TYPE_XGMI)
                .then_some(XgmiLink { node: *link.get("node_to")?, recommended })
        };
        let names = os.list_dir(folder.as_ref()).unwrap_or_default();
        let xgmi: Vec<_> = names.iter().filter_map(xgmi_link).collect();
        let leads_to_cpu = |link: &XgmiLink| {
            os.read_text(&format!("{NODES}/{}/gpu_id", link.node)).is_ok_and(|id| id == "0")
        };
        Ok(Self {
            pcie_engines: node.count("num_sdma_engines")?,
            xgmi_engines: node.count("num_sdma_xgmi_engines").unwrap_or(0),
            host_is_on_xgmi: xgmi.iter().any(leads_to_cpu),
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
