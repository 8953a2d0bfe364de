//! KFD's topology in sysfs, with the keys and order of `kfd_topology.c`.

mod links;

use super::SYSTEM_MEMORY_BYTES;
use super::files::{FileTree, KFD_PROCESSES, Node};
use super::pci::AMD_GPU_VENDOR;
use crate::sim::config::{Config, Linux};
use crate::sim::gpu::{self, Gpu};
use links::Links;

const KFD: &str = "/sys/devices/virtual/kfd/kfd";

const CORES_PER_CPU_NODE: u64 = 8;

const CAPABILITY_DEBUG_FIRMWARE: u64 = 1 << 29;
/// The bits about the debugger interface, which Linux 6.1 lacks.
const CAPABILITY_DEBUGGER: u64 = CAPABILITY_DEBUG_FIRMWARE | 0x7_8000;

const HEAP_SYSTEM: u64 = 0;
const HEAP_PUBLIC_VRAM: u64 = 1;
const HEAP_PRIVATE_VRAM: u64 = 2;

type Properties = Vec<(&'static str, u64)>;

struct TopologyNode {
    number: u32,
    gpu_id: u32,
    name: &'static str,
    hidden: bool,
    properties: Properties,
    bank: Properties,
    caches: Vec<Properties>,
    links: Links,
}

pub fn add(tree: &mut FileTree, config: &Config, gpus: &[&Gpu]) {
    tree.insert("/sys/class/kfd/kfd", Node::Link(KFD.into()));
    tree.insert_line(format!("{KFD}/topology/generation_id"), 1 + gpus.len());
    let platform = vec![("platform_oem", 0), ("platform_id", 0), ("platform_rev", 2)];
    tree.insert(format!("{KFD}/topology/system_properties"), Node::Text(lines(&platform)));
    let cpus = (0..config.cpu_nodes).map(|number| cpu_node(config, gpus, number));
    for node in cpus.chain(gpus.iter().map(|gpu| gpu_node(config, gpus, gpu))) {
        node.write(tree, config.linux);
    }
    // The virtual kernel never evicts a process to make room for another.
    for gpu in gpus {
        tree.insert_line(format!("{KFD_PROCESSES}/PID/stats_{}/evicted_ms", gpu.id), 0);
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
        for (index, cache) in self.caches.iter().enumerate() {
            file(&format!("caches/{index}/properties"), lines(cache) + "sibling_map 1\n");
        }
        for (name, links) in [("io_links", self.links.io), ("p2p_links", self.links.p2p)] {
            for (index, link) in links.iter().enumerate() {
                let mut link = link.properties(self.number);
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

fn first_simd(gpu: &Gpu) -> u32 {
    0x8000_1000 + gpu.index as u32 * 0x1000
}

/// One data cache of each level. A card lists one of the first level for each compute unit.
fn caches(gpu: &Gpu) -> Vec<Properties> {
    const DATA_OF_A_GPU: u64 = 9;
    let [l2, l3] = gpu.chip.cache_kib;
    let cache = |(level, kib): (u64, u32)| {
        vec![
            ("processor_id_low", first_simd(gpu).into()),
            ("level", level),
            ("size", kib.into()),
            ("cache_line_size", 128),
            ("cache_lines_per_tag", 0),
            ("association", 0),
            ("latency", 0),
            ("type", DATA_OF_A_GPU),
        ]
    };
    (1..).zip([32, l2, l3]).filter(|&(_, kib)| kib != 0).map(cache).collect()
}

fn cpu_node(config: &Config, gpus: &[&Gpu], number: u32) -> TopologyNode {
    let links = links::of_cpu(config, gpus, number);
    let mut properties = common_properties(None, &links, number);
    properties.push(("max_engine_clk_ccompute", 4500));
    let bank = bank(HEAP_SYSTEM, SYSTEM_MEMORY_BYTES / u64::from(config.cpu_nodes), 64, 4800);
    TopologyNode {
        number,
        gpu_id: 0,
        name: "",
        hidden: false,
        properties,
        bank,
        caches: Vec::new(),
        links,
    }
}

fn gpu_node(config: &Config, gpus: &[&Gpu], gpu: &Gpu) -> TopologyNode {
    let (links, generation) = (links::of_gpu(config, gpus, gpu), gpu.chip.generation);

    let capability = match config.linux {
        Linux::V6_1 => generation.capability & !CAPABILITY_DEBUGGER,
        _ if !gpu.config.debug_firmware => generation.capability & !CAPABILITY_DEBUG_FIRMWARE,
        _ => generation.capability,
    };
    let mut properties = common_properties(Some(gpu), &links, gpu.node);
    properties.extend([
        ("max_engine_clk_fcompute", gpu::ENGINE_MHZ.into()),
        ("local_mem_size", 0),
        ("fw_version", generation.firmware[0].into()),
        ("capability", capability),
        ("debug_prop", 1495),
        ("sdma_fw_version", generation.firmware[1].into()),
        // Beyond i64, as on real cards (K4).
        ("unique_id", 0xA200_0000_0000_0000 | u64::from(gpu.id)),
        ("num_xcc", gpu.dies().into()),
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
        caches: caches(gpu),
        links,
    }
}

/// The keys that every node lists. A CPU node has zeros for the GPU's.
fn common_properties(gpu: Option<&Gpu>, links: &Links, node: u32) -> Properties {
    let of_gpu = |value: fn(&Gpu) -> u32| gpu.map_or(0, |gpu| u64::from(value(gpu)));
    let cores = if gpu.is_some() { 0 } else { CORES_PER_CPU_NODE };
    vec![
        ("cpu_cores_count", cores),
        ("simd_count", of_gpu(|gpu| gpu.config.compute_units * gpu.chip.generation.simds_per_unit)),
        ("mem_banks_count", 1),
        ("caches_count", of_gpu(|gpu| caches(gpu).len() as u32)),
        ("io_links_count", links.io.len() as u64),
        ("p2p_links_count", links.p2p.len() as u64),
        ("cpu_core_id_base", cores * u64::from(node)),
        ("simd_id_base", of_gpu(first_simd)),
        ("max_waves_per_simd", of_gpu(|gpu| gpu.chip.generation.waves_per_simd)),
        ("lds_size_in_kb", of_gpu(|gpu| gpu.chip.lds_kib)),
        ("gds_size_in_kb", 0),
        ("num_gws", of_gpu(|_| 64)),
        ("wave_front_size", of_gpu(|gpu| gpu.chip.generation.wave_size)),
        ("array_count", of_gpu(|gpu| gpu.shader_engines() * gpu.arrays_per_engine())),
        ("simd_arrays_per_engine", of_gpu(Gpu::arrays_per_engine)),
        ("cu_per_simd_array", of_gpu(Gpu::compute_units_per_array)),
        ("simd_per_cu", of_gpu(|gpu| gpu.chip.generation.simds_per_unit)),
        ("max_slots_scratch_cu", of_gpu(|_| gpu::SCRATCH_SLOTS_PER_CU)),
        ("gfx_target_version", of_gpu(|gpu| gpu.config.gfx_target_version)),
        ("vendor_id", of_gpu(|_| AMD_GPU_VENDOR)),
        ("device_id", of_gpu(|gpu| gpu.chip.pci_device_id)),
        // A partition's number takes the place of the PCI function (C2).
        ("location_id", of_gpu(|gpu| gpu.pci_bus() << 8 | gpu.config.partition.unwrap_or(0))),
        ("domain", 0),
        ("drm_render_minor", of_gpu(|gpu| gpu.render_minor)),
        ("hive_id", gpu.and_then(|gpu| gpu.hive).unwrap_or(0)),
        ("num_sdma_engines", of_gpu(Gpu::pcie_engines)),
        ("num_sdma_xgmi_engines", of_gpu(|gpu| gpu.sdma_engines() - gpu.pcie_engines())),
        ("num_sdma_queues_per_engine", of_gpu(|gpu| gpu.sdma_queues().len() as u32)),
        ("num_cp_queues", of_gpu(|gpu| gpu.chip.generation.compute_queue_slots)),
        ("cwsr_size", of_gpu(|gpu| gpu.save_area().context)),
        ("ctl_stack_size", of_gpu(|gpu| gpu.save_area().control_stack)),
    ]
}
