//! KFD's topology in sysfs, with the keys and order of `kfd_topology.c`.

use super::files::{FileTree, Node};
use super::sysfs::AMD_GPU_VENDOR;
use super::{SYSTEM_MEMORY_BYTES, peers_reach};
use crate::sim::config::{Config, Linux};
use crate::sim::gpu::{self, Gpu};

const KFD: &str = "/sys/devices/virtual/kfd/kfd";

const CORES_PER_CPU_NODE: u64 = 8;
/// A 7900 XTX's `capability` on a current kernel, less bit 27: this one is built without SVM.
const CAPABILITY: u64 = 0x2007_A280;
const CAPABILITY_DEBUG_FIRMWARE: u64 = 1 << 29;
/// The bits about the debugger interface, which Linux 6.1 lacks.
const CAPABILITY_DEBUGGER: u64 = CAPABILITY_DEBUG_FIRMWARE | 0x7_8000;

const HEAP_SYSTEM: u64 = 0;
const HEAP_PUBLIC_VRAM: u64 = 1;
const HEAP_PRIVATE_VRAM: u64 = 2;

const LINK_HYPERTRANSPORT: u64 = 1;
const LINK_PCIE: u64 = 2;
const LINK_ENABLED: u64 = 1;
const LINK_NON_COHERENT: u64 = 1 << 1;
const LINK_NO_ATOMICS: u64 = 3 << 2;

type Properties = Vec<(&'static str, u64)>;

struct TopologyNode {
    number: u32,
    gpu_id: u32,
    name: &'static str,
    hidden: bool,
    properties: Properties,
    bank: Properties,
    io_links: Vec<Properties>,
    p2p_links: Vec<Properties>,
}

pub fn add(tree: &mut FileTree, config: &Config, gpus: &[Gpu]) {
    tree.insert("/sys/class/kfd/kfd", Node::Link(KFD.into()));
    tree.insert_line(format!("{KFD}/topology/generation_id"), 1 + gpus.len());
    let platform = vec![("platform_oem", 0), ("platform_id", 0), ("platform_rev", 2)];
    tree.insert(format!("{KFD}/topology/system_properties"), Node::Text(lines(&platform)));
    let cpus = (0..config.cpu_nodes).map(|number| cpu_node(config, gpus, number));
    for node in cpus.chain(gpus.iter().map(|gpu| gpu_node(config, gpus, gpu))) {
        node.write(tree, config.linux);
    }
}

fn lines(properties: &Properties) -> String {
    properties.iter().map(|(key, value)| format!("{key} {value}\n")).collect()
}

impl TopologyNode {
    fn write(mut self, tree: &mut FileTree, linux: Linux) {
        let directory = format!("{KFD}/topology/nodes/{}", self.number);
        for name in ["caches", "io_links", "p2p_links"] {
            tree.insert(format!("{directory}/{name}"), Node::Directory);
        }
        let mut file = |name: &str, text: String| {
            let node = if self.hidden { Node::Hidden } else { Node::Text(text) };
            tree.insert(format!("{directory}/{name}"), node);
        };
        let listed = |&(key, _): &(&str, u64)| match key {
            "cwsr_size" | "ctl_stack_size" => linux >= Linux::V7_2,
            "num_xcc" | "debug_prop" | "recommended_sdma_engine_id_mask" => linux >= Linux::V6_12,
            _ => true,
        };
        file("gpu_id", format!("{}\n", self.gpu_id));
        file("name", format!("{}\n", self.name));
        self.properties.retain(listed);
        file("properties", lines(&self.properties));
        file("mem_banks/0/properties", lines(&self.bank));
        for (name, links) in [("io_links", self.io_links), ("p2p_links", self.p2p_links)] {
            for (index, mut link) in links.into_iter().enumerate() {
                link.retain(listed);
                file(&format!("{name}/{index}/properties"), lines(&link));
            }
        }
    }
}

fn bank(heap_type: u64, bytes: u64, width: u32, megahertz: u32) -> Properties {
    vec![
        ("heap_type", heap_type),
        ("size_in_bytes", bytes),
        ("flags", 0),
        ("width", width.into()),
        ("mem_clk_max", megahertz.into()),
    ]
}

fn link(kind: u64, from: u32, to: u32, weight: u64, flags: u64) -> Properties {
    let (slowest, fastest) = if kind == LINK_PCIE { (312, 32_000) } else { (0, 0) };
    vec![
        ("type", kind),
        ("version_major", 0),
        ("version_minor", 0),
        ("node_from", from.into()),
        ("node_to", to.into()),
        ("weight", weight),
        ("min_latency", 0),
        ("max_latency", 0),
        ("min_bandwidth", slowest),
        ("max_bandwidth", fastest),
        ("recommended_transfer_size", 0),
        ("recommended_sdma_engine_id_mask", 0),
        ("flags", flags),
    ]
}

/// Every GPU hangs off CPU node 0.
fn cpu_node(config: &Config, gpus: &[Gpu], number: u32) -> TopologyNode {
    let other_cpus = (0..config.cpu_nodes).filter(|&other| other != number);
    let mut io_links: Vec<_> =
        other_cpus.map(|to| link(LINK_HYPERTRANSPORT, number, to, 32, LINK_ENABLED)).collect();
    let mut p2p_links = Vec::new();
    for gpu in gpus.iter().filter(|gpu| gpu.large_bar()) {
        let (links, weight) = if number == 0 { (&mut io_links, 20) } else { (&mut p2p_links, 52) };
        links.push(link(LINK_PCIE, number, gpu.node, weight, LINK_ENABLED | LINK_NON_COHERENT));
    }
    let mut properties = common_properties(None, io_links.len(), p2p_links.len(), number);
    properties.push(("max_engine_clk_ccompute", 4500));
    let bank = bank(HEAP_SYSTEM, SYSTEM_MEMORY_BYTES / u64::from(config.cpu_nodes), 64, 4800);
    TopologyNode {
        number,
        gpu_id: 0,
        name: "",
        hidden: false,
        properties,
        bank,
        io_links,
        p2p_links,
    }
}

fn gpu_node(config: &Config, gpus: &[Gpu], gpu: &Gpu) -> TopologyNode {
    let flags = LINK_ENABLED | if gpu.config.pcie_atomics { 0 } else { LINK_NO_ATOMICS };
    let to = |node, weight| link(LINK_PCIE, gpu.node, node, weight, flags);
    // As in Linux, the far CPU nodes are listed among the peers.
    let peers = gpus.iter().filter(|peer| peer.index != gpu.index && peers_reach(config, peer));
    let far_cpus = (1..config.cpu_nodes).map(|node| to(node, 52));
    let p2p_links: Vec<_> = far_cpus.chain(peers.map(|peer| to(peer.node, 40))).collect();

    let capability = match config.linux {
        Linux::V6_1 => CAPABILITY & !CAPABILITY_DEBUGGER,
        _ if !gpu.config.debug_firmware => CAPABILITY & !CAPABILITY_DEBUG_FIRMWARE,
        _ => CAPABILITY,
    };
    let mut properties = common_properties(Some(gpu), 1, p2p_links.len(), gpu.node);
    properties.extend([
        ("max_engine_clk_fcompute", gpu::ENGINE_MHZ.into()),
        ("local_mem_size", 0),
        ("fw_version", 2140),
        ("capability", capability),
        ("debug_prop", 1495),
        ("sdma_fw_version", 20),
        // Beyond i64, as on real cards (K4).
        ("unique_id", 0xA200_0000_0000_0000 | u64::from(gpu.id)),
        ("num_xcc", 1),
        ("max_engine_clk_ccompute", 4500),
        ("hcq_virtual", 1),
    ]);
    let bytes = if gpu.vram_is_gtt() { gpu::GTT_BYTES } else { gpu.config.vram_bytes };
    let heap = if gpu.large_bar() { HEAP_PUBLIC_VRAM } else { HEAP_PRIVATE_VRAM };
    TopologyNode {
        number: gpu.node,
        gpu_id: gpu.id,
        name: "ip discovery",
        hidden: gpu.config.hidden,
        properties,
        bank: bank(heap, bytes, gpu::VRAM_BUS_BITS, gpu::MEMORY_MHZ),
        io_links: vec![to(0, 20)],
        p2p_links,
    }
}

/// The keys that every node lists. A CPU node has zeros for the GPU's.
fn common_properties(gpu: Option<&Gpu>, io_links: usize, peers: usize, node: u32) -> Properties {
    let of_gpu = |value: fn(&Gpu) -> u32| gpu.map_or(0, |gpu| u64::from(value(gpu)));
    let cores = if gpu.is_some() { 0 } else { CORES_PER_CPU_NODE };
    let sdma_queues = |_: &Gpu| gpu::SDMA_QUEUES_PER_ENGINE - gpu::RESERVED_SDMA_QUEUES_PER_ENGINE;
    vec![
        ("cpu_cores_count", cores),
        ("simd_count", of_gpu(|gpu| gpu.config.compute_units * 2)),
        ("mem_banks_count", 1),
        ("caches_count", 0),
        ("io_links_count", io_links as u64),
        ("p2p_links_count", peers as u64),
        ("cpu_core_id_base", cores * u64::from(node)),
        ("simd_id_base", of_gpu(|gpu| 0x8000_1000 + gpu.index as u32 * 0x1000)),
        ("max_waves_per_simd", of_gpu(|_| 16)),
        ("lds_size_in_kb", of_gpu(|_| 64)),
        ("gds_size_in_kb", 0),
        ("num_gws", of_gpu(|_| 64)),
        ("wave_front_size", of_gpu(|_| 32)),
        ("array_count", of_gpu(|gpu| gpu.shader_engines() * gpu.arrays_per_engine())),
        ("simd_arrays_per_engine", of_gpu(Gpu::arrays_per_engine)),
        ("cu_per_simd_array", of_gpu(Gpu::compute_units_per_array)),
        ("simd_per_cu", of_gpu(|_| 2)),
        ("max_slots_scratch_cu", of_gpu(|_| gpu::SCRATCH_SLOTS_PER_CU)),
        ("gfx_target_version", of_gpu(|gpu| gpu.config.gfx_target_version)),
        ("vendor_id", of_gpu(|_| AMD_GPU_VENDOR)),
        ("device_id", of_gpu(Gpu::pci_device_id)),
        ("location_id", of_gpu(|gpu| gpu.pci_bus << 8)),
        ("domain", 0),
        ("drm_render_minor", of_gpu(|gpu| gpu.render_minor)),
        ("hive_id", 0),
        ("num_sdma_engines", of_gpu(Gpu::sdma_engines)),
        ("num_sdma_xgmi_engines", 0),
        ("num_sdma_queues_per_engine", of_gpu(sdma_queues)),
        ("num_cp_queues", of_gpu(|_| 8)),
        ("cwsr_size", of_gpu(|gpu| gpu.save_area().context)),
        ("ctl_stack_size", of_gpu(|gpu| gpu.save_area().control_stack)),
    ]
}
