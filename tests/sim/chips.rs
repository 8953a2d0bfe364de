//! Each chip's topology, against listings of real machines.

use hcq::sim::{Config, Machine};

use crate::client::packets::*;
use crate::client::*;
use crate::files::{boot, properties};

const KEYS: [&str; 14] = [
    "gfx_target_version",
    "device_id",
    "num_xcc",
    "simd_count",
    "simd_per_cu",
    "array_count",
    "cu_per_simd_array",
    "lds_size_in_kb",
    "num_sdma_engines",
    "num_sdma_xgmi_engines",
    "num_sdma_queues_per_engine",
    "num_cp_queues",
    "ctl_stack_size",
    "cwsr_size",
];

#[test]
fn nodes_have_the_figures_of_real_cards() {
    #[rustfmt::skip]
    let cards = [
        ("gfx1200", [120_000, 0x7590, 1, 64, 2, 4, 8, 64, 2, 0, 6, 4, 0x4000, 0xEA_4000]),
        ("gfx1201", [120_001, 0x7550, 1, 128, 2, 8, 8, 64, 2, 0, 6, 4, 0x7000, 0x1D4_7000]),
        ("gfx942", [90_402, 0x74A1, 8, 1216, 4, 32, 10, 64, 2, 14, 8, 24, 0x3000, 0x162_1000]),
        ("gfx942,partitions=cpx", [90_402, 0x74A1, 1, 152, 4, 4, 10, 64, 2, 0, 8, 24, 0x3000, 0x162_1000]),
        ("gfx950", [90_500, 0x75A0, 8, 1024, 4, 32, 9, 160, 2, 14, 8, 24, 0x3000, 0x15A_3000]),
    ];
    for (chip, figures) in cards {
        let node = properties(&boot(&format!("chip={chip}"), |_| {}), "1");
        assert_eq!(KEYS.map(|key| node[key]), figures, "{chip}");
    }
}

#[test]
fn every_chip_copies_in_one_mixed_machine() {
    let chips = "gfx1100+gfx1101+gfx1102+gfx1103+gfx1150+gfx1151+gfx1152+gfx1153+gfx1200+gfx1201+gfx1030+gfx1036+gfx90a+gfx942+gfx950";
    let client = Client::ready(&format!("chip={chips}"));
    assert_eq!(client.gpus.len(), 15);
    for gpu in 0..15 {
        let (queue, page) = (
            client.create(client.plan_on(gpu, SDMA, 4096)).unwrap(),
            client.buffer_on(gpu, 4096, GTT),
        );
        page.set(0, &[9]);
        queue.run(&copy(page.address + 64, page.address, 4));
        assert_eq!(page.get(64), 9);
    }
    client.expect(&[]);
}

#[test]
fn eight_cards_recommend_one_engine_for_each_peer() {
    let links = |spec, count| {
        let process = boot(spec, |_| {});
        assert_eq!(properties(&process, "1")["io_links_count"], count);
        let link = |index| properties(&process, &format!("1/io_links/{index}"));
        Vec::from_iter(
            (0..count)
                .map(link)
                .map(|link| (link["type"], link["recommended_sdma_engine_id_mask"])),
        )
    };
    let peers = [14, 12, 2, 4, 8, 10, 6].map(|engine| (11, 1 << engine));
    assert_eq!(links("chip=gfx942,gpus=8", 8), [&[(2, 3)][..], &peers].concat());
    assert_eq!(links("chip=gfx942,gpus=2", 2), [(2, 3), (11, 0xFFFC)]);
    assert_eq!(links("chip=gfx90a,gpus=2", 2), [(2, 3), (11, 0x1C)]);
}

#[test]
fn a_partition_is_a_node_and_no_pci_device() {
    let process = boot("chip=gfx942,gpus=8,partitions=cpx", |_| {});
    assert_eq!(process.list_dir(NODES.as_ref()).unwrap().len(), 1 + 64);
    let [first, second, last] = ["1", "2", "64"].map(|node| properties(&process, node));
    assert_eq!([first["location_id"], second["location_id"]], [0x300, 0x301]);
    assert_eq!([last["drm_render_minor"], last["hive_id"]], [191, first["hive_id"]]);
    assert_eq!(read(&process, "/sys/bus/pci/devices/0000:03:00.1/vendor"), Err(Errno::ENOENT));
    let link = |index| properties(&process, &format!("1/io_links/{index}"));
    assert_eq!([link(7)["weight"], link(8)["weight"], link(8)["max_bandwidth"]], [13, 41, 0]);
}

#[test]
fn the_xgmi_type_takes_the_engines_after_the_first_two() {
    let client = Client::ready("chip=gfx90a");
    let page = client.buffer(4096, GTT);
    for (kind, count) in [(SDMA, 2), (SDMA_XGMI, 3)] {
        let queues = Vec::from_iter((0..count).map(|_| client.queue(kind)));
        queues.iter().for_each(|queue| queue.run(&fill(page.address, 0, 4 * count - 4)));
    }
    assert_eq!(client.machine.counters().sdma_bytes_by_engine, [8, 8, 12, 12, 12]);
    client.expect(&[]);
}

#[test]
fn an_sdma_4_engine_hears_only_its_doorbell() {
    let client = Client::ready("chip=gfx942");
    let (queue, gate) = (client.queue(SDMA), client.buffer(4096, GTT));
    queue.start(&queue.wait(gate.address, 1));
    eventually(|| queue.read_pointer() != 0);
    queue.write(&plain_fence(gate.address + 4, 1));
    queue.set_write_pointer(queue.pointer());
    linger();
    gate.set(0, &[1]);
    eventually(|| queue.is_done());
    linger();
    assert_eq!(gate.get(4), 0);
    queue.publish();
    eventually(|| gate.get(4) == 1);
}

#[test]
fn ip_discovery_tells_the_two_dies_of_a_gfx1103_apart() {
    for (spec, revision) in
        [("", "1\n"), ("cus=4", "4\n"), ("gc=11.0.4", "4\n"), ("cus=4,gc=11.0.1", "1\n")]
    {
        let process = boot(&format!("chip=gfx1103,{spec}"), |_| {});
        let core = "/sys/class/drm/renderD128/device/ip_discovery/die/0/GC/0";
        assert_eq!(read(&process, &format!("{core}/revision")).unwrap(), revision);
    }
}

#[test]
fn a_kernel_that_is_too_old_for_a_chip_is_named() {
    let machine = |spec| Machine::new(Config::from_spec(spec).unwrap());
    assert!(machine("chip=gfx950,kernel=6.12").unwrap_err().to_string().contains("a later Linux"));
    let client = Client::ready("chip=gfx1201,kernel=6.12");
    client.queue(SDMA);
    client.expect(&["N1?"]);
}

#[test]
fn the_topology_lists_each_level_of_cache() {
    let process = boot("", |_| {});
    assert_eq!(properties(&process, "1")["caches_count"], 3);
    let last = properties(&process, "1/caches/2");
    assert_eq!([last["level"], last["size"]], [3, 96 << 10]);
}
