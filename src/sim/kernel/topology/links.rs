//! The links between the nodes of the topology (`kfd_crat.c`, `kfd_fill_iolink_non_crat_info`).

use super::Properties;
use crate::sim::config::Config;
use crate::sim::gpu::Gpu;
use crate::sim::kernel::peers_reach;

const HYPERTRANSPORT: u64 = 1;
const PCIE: u64 = 2;
const XGMI: u64 = 11;

const ENABLED: u64 = 1;
const NON_COHERENT: u64 = 1 << 1;
const NO_ATOMICS: u64 = 3 << 2;

const PCIE_WEIGHT: u64 = 20;
const SOCKET_TO_SOCKET_WEIGHT: u64 = 32;
const XGMI_WEIGHT: u64 = 15;
const WITHIN_CARD_WEIGHT: u64 = 13;
const WITHIN_CARD_MEGABYTES: u64 = 819_200;

/// The SDMA engine nearest to the xGMI link from each of eight cards to each other
/// (`rec_sdma_eng_map`).
const NEAREST_ENGINE: [[u32; 8]; 8] = [
    [0, 14, 12, 2, 4, 8, 10, 6],
    [14, 0, 2, 10, 8, 4, 6, 12],
    [10, 2, 0, 12, 14, 6, 4, 8],
    [2, 12, 10, 0, 6, 14, 8, 4],
    [4, 8, 14, 6, 0, 10, 12, 2],
    [8, 4, 6, 14, 12, 0, 2, 10],
    [10, 6, 4, 8, 12, 2, 0, 14],
    [6, 12, 8, 4, 2, 10, 14, 0],
];

#[derive(Clone, Copy, Default)]
pub struct Link {
    kind: u64,
    to: u32,
    weight: u64,
    /// The least and the most, in MB/s.
    bandwidth: (u64, u64),
    /// A bit for each SDMA engine that is recommended for it.
    engines: u64,
    flags: u64,
}

/// A node's direct links, and those that pass through another node.
#[derive(Default)]
pub struct Links {
    pub io: Vec<Link>,
    pub p2p: Vec<Link>,
}

impl Link {
    pub fn properties(&self, from: u32) -> Properties {
        vec![
            ("type", self.kind),
            ("version_major", 0),
            ("version_minor", 0),
            ("node_from", from.into()),
            ("node_to", self.to.into()),
            ("weight", self.weight),
            ("min_latency", 0),
            ("max_latency", 0),
            ("min_bandwidth", self.bandwidth.0),
            ("max_bandwidth", self.bandwidth.1),
            ("recommended_transfer_size", 0),
            ("recommended_sdma_engine_id_mask", self.engines),
            ("flags", self.flags),
        ]
    }

    /// Through the slot of `gpu`. Linux gives what the link can do, not what it has trained at.
    fn pcie(gpu: &Gpu, to: u32, weight: u64, flags: u64) -> Self {
        let (speed, lanes) = gpu.chip.pcie;
        let bandwidth = (312, u64::from(speed * lanes) * 1000 / 8);
        Self { kind: PCIE, to, weight, bandwidth, engines: 0, flags: ENABLED | flags }
    }

    /// `kfd_fill_gpu_xgmi_link_to_gpu` (C3).
    fn xgmi(gpu: &Gpu, peer: &Gpu, hive: &[&Gpu]) -> Self {
        let (weight, megabytes) = match gpu.config.partition {
            None => (XGMI_WEIGHT, gpu.chip.xgmi_rate.unwrap_or(0).into()),
            Some(_) if gpu.card == peer.card => (WITHIN_CARD_WEIGHT, WITHIN_CARD_MEGABYTES),
            Some(_) => (2 * WITHIN_CARD_WEIGHT + XGMI_WEIGHT, 0),
        };
        let socket = |gpu: &Gpu| hive.iter().position(|it| it.index == gpu.index).unwrap_or(0);
        let (all, pcie) = ((1 << gpu.sdma_engines()) - 1, pcie_engines(gpu));
        // `kfd_set_recommended_sdma_engines` (C20).
        let engines = if hive.len() == NEAREST_ENGINE.len() && gpu.dies() > 1 {
            1 << NEAREST_ENGINE[socket(gpu)][socket(peer)]
        } else if all != pcie {
            all & !pcie
        } else {
            pcie
        };
        let bandwidth = (megabytes, megabytes);
        Self { kind: XGMI, to: peer.node, weight, bandwidth, engines, flags: ENABLED }
    }
}

fn pcie_engines(gpu: &Gpu) -> u64 {
    (1 << gpu.pcie_engines()) - 1
}

pub fn of_cpu(config: &Config, gpus: &[&Gpu], node: u32) -> Links {
    let (kind, weight) = (HYPERTRANSPORT, SOCKET_TO_SOCKET_WEIGHT);
    let others = (0..config.cpu_nodes).filter(|&other| other != node);
    let io = others.map(|to| Link { kind, to, weight, flags: ENABLED, ..Link::default() });
    let mut links = Links { io: io.collect(), p2p: Vec::new() };
    for gpu in gpus.iter().filter(|gpu| gpu.large_bar()) {
        let link = Link::pcie(gpu, gpu.node, PCIE_WEIGHT, NON_COHERENT);
        match gpu.numa_node == node {
            true => links.io.push(Link { engines: pcie_engines(gpu), ..link }),
            false => links.p2p.push(Link { weight: PCIE_WEIGHT + weight, ..link }),
        }
    }
    links
}

pub fn of_gpu(config: &Config, gpus: &[&Gpu], gpu: &Gpu) -> Links {
    let flags = if gpu.config.pcie_atomics { 0 } else { NO_ATOMICS };
    let detour = |node| if node == gpu.numa_node { 0 } else { SOCKET_TO_SOCKET_WEIGHT };
    let to_cpu = |node| Link::pcie(gpu, node, PCIE_WEIGHT + detour(node), flags);
    // Linux recommends engines only on a link that has a reverse.
    let engines = if gpu.large_bar() { pcie_engines(gpu) } else { 0 };
    let mut links = Links {
        io: vec![Link { engines, ..to_cpu(gpu.numa_node) }],
        // As in Linux, the far CPU nodes are listed among the peers.
        p2p: (0..config.cpu_nodes).filter(|&node| node != gpu.numa_node).map(to_cpu).collect(),
    };
    let hive: Vec<_> = gpus.iter().copied().filter(|other| other.shares_hive_with(gpu)).collect();
    for peer in gpus.iter().filter(|peer| peer.index != gpu.index) {
        if peer.shares_hive_with(gpu) {
            links.io.push(Link::xgmi(gpu, peer, &hive));
        } else if peers_reach(config, peer) {
            let weight = 2 * PCIE_WEIGHT + detour(peer.numa_node);
            links.p2p.push(Link::pcie(gpu, peer.node, weight, flags));
        }
    }
    links
}
