//! Machines with a flaw, and the modelled times by which a narrow link shows.

use hcq::sim::Config;

use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;
use crate::files::{boot, properties};

const PCI: &str = "/sys/bus/pci/devices";
const MIB: u64 = 1 << 20;

/// The ticks of 10 ns between two timestamps around these packets.
fn ticks(client: &Client, queue: &Queue, packets: &[u32]) -> u64 {
    let cells = client.buffer_on(queue.plan.gpu, 4096, GTT);
    let stamp = if queue.plan.kind == COMPUTE { timestamp } else { sdma_timestamp };
    queue.run(&[&stamp(cells.address), packets, &stamp(cells.address + 32)].concat());
    cells.get64(32) - cells.get64(0)
}

/// A buffer in the VRAM of `owner` that the first GPU maps too.
fn shared_vram(client: &Client, owner: usize, bytes: u64) -> Buffer {
    let buffer = client.buffer_on(owner, bytes, VRAM | PUBLIC);
    client.map(buffer.handle, 0).unwrap();
    buffer
}

#[test]
fn a_copy_takes_the_time_of_its_slowest_link() {
    // 1 us, and 1 MiB at 28.35 GB/s on 16 lanes, at 7.09 on four, or at 48 over xGMI.
    for (spec, upload, to_peer) in [
        ("", 3798, 3798),
        ("shuffle=3", 3798, 3798),
        ("link=0:x4", 14891, 14891),
        ("link=1:x4", 3798, 14891),
        ("chip=gfx942,link=1:x1", 1949, 2285),
    ] {
        let client = Client::ready(spec);
        let (queue, host) = (client.queue(SDMA), client.buffer(MIB, GTT));
        let [own, theirs] = [0, 1].map(|owner| shared_vram(&client, owner, MIB));
        for (to, from, expected) in [(&own, &host, upload), (&theirs, &own, to_peer)] {
            let found = ticks(&client, &queue, &copy(to.address, from.address, MIB));
            assert!(found.abs_diff(expected) <= 1, "{spec}: {found}, not {expected}");
        }
        client.expect(&[]);
    }
}

#[test]
fn a_kernel_that_reaches_a_peer_takes_the_time_of_the_link() {
    for (spec, expected) in [("", 231), ("no-hazards", 231), ("link=1:x1", 3698)] {
        let client = Client::ready(spec);
        let (queue, program) = (client.queue(COMPUTE), Program::new(&client, 0, &add()));
        let [own, theirs] = [0, 1].map(|owner| shared_vram(&client, owner, MIB));
        let launch = program.launch(0, 512, arguments(theirs.address, own.address, 0));
        let found = ticks(&client, &queue, &launch);
        assert!(found.abs_diff(expected) <= 2, "{spec}: {found}, not {expected}");
    }
}

#[test]
fn a_timestamp_follows_a_wait_and_never_lies_in_the_future() {
    const GET_CLOCK_COUNTERS: u32 = 0xC028_4B05;
    let client = Client::ready("link=0:x1");
    let now = || {
        qword(
            &client
                .call(GET_CLOCK_COUNTERS, [0, 0, 0, 0, 0, 0, 0, 0, client.gpus[0].id, 0])
                .unwrap(),
            0,
        )
    };
    let (queue, host, vram) =
        (client.queue(SDMA), client.buffer(MIB, GTT), client.buffer(MIB, VRAM));
    let cells = client.buffer(4096, GTT);
    let uploads = [copy(vram.address, host.address, MIB), vec![0]].concat().repeat(64);
    let stamp = |index: u64| sdma_timestamp(cells.address + 32 * index);
    queue.start(
        &[
            stamp(0),
            uploads,
            stamp(1),
            fill(vram.address, 0, 0),
            queue.wait(cells.address + 128, 1),
            stamp(2),
        ]
        .concat(),
    );
    eventually(|| cells.get64(32) != 0);
    assert!(cells.get64(32) <= now());
    linger();
    let opened = now();
    cells.set(128, &[1]);
    eventually(|| queue.is_done());
    assert!(cells.get64(64) >= opened);
}

#[test]
fn a_narrow_slot_shows_on_its_bridges_and_gathers_errors() {
    let client = Client::ready("link=1:x4");
    let file =
        |address, name| read(&client.process, &format!("{PCI}/0000:{address}/{name}")).unwrap();
    let widths = |address| file(address, "current_link_width") + &file(address, "max_link_width");
    // The root port and the card's switch, then the GPU behind it, and the other card's port.
    assert_eq!(
        ["00:01.2", "05:00.0", "07:00.0", "00:01.1"].map(widths),
        ["4\n16\n", "4\n16\n", "16\n16\n", "16\n16\n"]
    );
    for gpu in 0..2 {
        let (queue, host) = (
            client.create(client.plan_on(gpu, SDMA, 4096)).unwrap(),
            client.buffer_on(gpu, 3 * MIB, GTT),
        );
        queue.run(&fill(host.address, 0, 3 * MIB as u32 - 4));
    }
    assert!(file("00:01.2", "aer_dev_correctable").ends_with("TOTAL_ERR_COR 3\n"));
    assert_eq!(["07:00.0", "03:00.0"].map(|gpu| file(gpu, "pcie_replay_count")), ["3\n", "0\n"]);
}

#[test]
fn a_lost_card_is_on_the_bus_with_no_driver() {
    let process = boot("gpus=4,lost=1,numa=2", |_| {});
    assert_eq!(process.list_dir(NODES.as_ref()).unwrap().len(), 2 + 3);
    assert_eq!(
        ["2", "3", "4"].map(|node| properties(&process, node)["location_id"]),
        [0x300, 0xB00, 0xF00]
    );
    let file = |bus, name| format!("{PCI}/0000:{bus}:00.0/{name}");
    let driver = |bus| process.read_link(file(bus, "driver").as_ref()).map_err(errno);
    assert_eq!(
        ["03", "07"].map(driver),
        [Ok("/sys/bus/pci/drivers/amdgpu".into()), Err(Errno::ENOENT)]
    );
    let nodes =
        ["03", "07", "0b", "0f"].map(|bus| read(&process, &file(bus, "numa_node")).unwrap());
    assert_eq!(nodes.concat(), "0\n0\n1\n1\n");
}

#[test]
fn a_bad_peer_link_spoils_one_copy_in_five_in_one_direction() {
    for (spec, kind, spoiled) in [
        ("bad-peer=0:1", SDMA, 2),
        ("bad-peer=0:1,no-hazards", COMPUTE, 2),
        ("bad-peer=1:0", SDMA, 0),
        ("bad-peer=1:0", COMPUTE, 0),
    ] {
        let client = Client::ready(spec);
        let (queue, program) = (client.queue(kind), Program::new(&client, 0, &add()));
        let [own, theirs] = [0, 1].map(|owner| shared_vram(&client, owner, 4096));
        let wrong_bits = (0..10).map(|_| {
            queue.run(&match kind {
                SDMA => copy(theirs.address, own.address, 4096),
                _ => program.launch(0, 32, arguments(theirs.address, own.address, 0)),
            });
            (0..4096).step_by(4).map(|at| (own.get(at) ^ theirs.get(at)).count_ones()).sum::<u32>()
        });
        let wrong_bits = Vec::from_iter(wrong_bits.filter(|&count| count != 0));
        assert_eq!(wrong_bits, vec![1; spoiled], "{spec}");
    }
}

#[test]
fn one_bit_of_bad_vram_is_stuck() {
    const BYTES: u64 = 4 * MIB;
    let client = Client::ready("bad-vram=1");
    let stuck_bits = [0, 1].map(|gpu| {
        let queue = client.create(client.plan_on(gpu, SDMA, 4096)).unwrap();
        let [vram, host] = [VRAM, GTT].map(|flags| client.buffer_on(gpu, BYTES, flags));
        let wrong_bits = |pattern: u32| {
            let half = |at| fill(vram.address + at, pattern, BYTES as u32 / 2 - 4);
            queue.run(
                &[half(0), half(BYTES / 2), vec![0], copy(host.address, vram.address, BYTES)]
                    .concat(),
            );
            let words = (0..BYTES).step_by(8).map(|at| host.get64(at) ^ qword(&[pattern; 2], 0));
            words.map(u64::count_ones).sum::<u32>()
        };
        wrong_bits(0) + wrong_bits(u32::MAX)
    });
    assert_eq!(stuck_bits, [0, 1]);
}

#[test]
fn a_flaw_that_would_have_no_effect_is_refused() {
    for (spec, cause) in [
        ("link=2:x4", "one of the 2 GPUs"),
        ("link=0:x3", "x1, x2, x4"),
        ("link=0", "as in 3:x4"),
        ("chip=gfx1103,link=0:x4", "no slot"),
        ("lost=2", "one of the 2 GPUs"),
        ("bad-vram=two", "a number"),
        ("bad-peer=1:1", "two different GPUs"),
        ("partitions=cpx", "gfx942"),
        ("gc=11.0.4", "gfx1103"),
        ("reject=everything", "sdma-gcr"),
    ] {
        let error = Config::from_spec(spec).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
