//! The calls that come before memory and queues, and how ioctls are told apart.

use hcq::sim::Config;

use crate::client::*;

const AMDGPU_INFO: u32 = 0x4020_6445;

fn info(client: &Client, gpu: usize, query: u32, bytes: u32) -> Result<[u32; 128], Errno> {
    let mut answer = [0xEEEE_EEEE; 128];
    let place = address_of(&mut answer);
    let mut args = [lo(place), hi(place), bytes, query, 0, 0, 0, 0];
    client.ioctl_on(&client.gpus[gpu].render, AMDGPU_INFO, &mut args).map(|()| answer)
}

#[test]
fn each_profile_has_its_version() {
    for (spec, minor) in PROFILES.into_iter().zip([11, 17, 23]) {
        let client = Client::ready(spec);
        let calls = client.machine.counters().calls;
        assert_eq!(client.call(GET_VERSION, [0; 2]), Ok([1, minor]));
        assert_eq!(client.machine.counters().calls, calls + 1);
        client.expect(&[]);
    }
}

#[test]
fn an_unknown_ioctl_is_named() {
    let client = Client::acquired("kernel=6.1");
    assert_eq!(client.call(RUNTIME_ENABLE, [0, 0, 1, 0]), Err(Errno::ENOTTY));
    assert_eq!(client.call(0xC008_4B7F, [0; 2]), Err(Errno::ENOTTY));
    assert_eq!(client.call(0xC010_4B1F, [0; 4]), Err(Errno::ENOTTY));
    assert!(client.expect_soon(&["K13"; 3]).contains("SMI_EVENTS"));
}

#[test]
fn the_calls_that_only_rocr_makes_are_answered() {
    let client = Client::acquired("kernel=6.1");
    let (render, id) = (&client.gpus[0].render, client.gpus[0].id);
    let mut name = [0u8; 8];
    let place = address_of(&mut name);
    let mut version = [0, 0, 0, 0, 5, 0, lo(place), hi(place), 0, 0, 0, 0, 0, 0, 0, 0];
    client.ioctl_on(render, 0xC040_6400, &mut version).unwrap();
    assert_eq!((&version[..5], &name), (&[3, 49, 0, 0, 6][..], b"amdgp\0\0\0"));

    let read_register = |number| {
        client.ioctl_on(render, AMDGPU_INFO, &mut [lo(place), hi(place), 4, 0x15, number, 1, !0, 0])
    };
    assert_eq!(read_register(0x263E), Ok(()));
    assert_eq!(info(&client, 0, 0x03, 4).unwrap()[0], 1);
    assert_eq!(info(&client, 0, 0x02, 32).unwrap()[..8], [11, 0, 0, 0, 256, 4, 1, 0xB_0000]);
    client.call(0xC010_4B11, [0x1000, 0, id, 0]).unwrap();
    let tiling = client.call(0xC028_4B12, [lo(place), hi(place), 0, 0, 2, 0, id, 0, 9, 9]).unwrap();
    assert_eq!((&tiling[4..], name), (&[2, 0, id, 0x545, 0, 0][..], [0; 8]));
    client.call(0x4018_4B13, [0x1000, 0, 0, 0, id, 0]).unwrap();
    assert_eq!(client.call(0xC004_4B21, [!0]), Err(Errno::EPERM));
    client.expect(&[]);
    assert_eq!(read_register(0x263F), Err(Errno::EINVAL));
    assert_eq!(client.call(0xC010_4B1E, [5, 1, 0, 0]), Err(Errno::EINVAL));
    client.expect(&["K13", "Q21"]);
}

#[test]
fn only_the_number_of_an_ioctl_counts() {
    let client = Client::acquired("");
    assert_eq!(client.call(0x8004_4B01, [7, 7]), Ok([1, 7]));
    client.expect(&["K15"]);
    assert_eq!(client.call(0xC010_4B23, [0, 0, client.gpus[0].id, 1]).map(drop), Ok(()));
    client.expect(&["K15", "K14"]);
}

#[test]
fn a_bad_pointer_is_an_errno() {
    let client = Client::ready("");
    assert_eq!(client.call(WAIT_EVENTS, [8, 0, 1, 0, 0, 0]), Err(Errno::EFAULT));
    assert_eq!(client.call(MAP, [0, 0, 8, 0, 1, 0]), Err(Errno::EFAULT));
}

#[test]
fn a_vm_is_acquired_once_and_first() {
    let client = Client::opened(Config::default());
    let [first, second] = &client.gpus[..] else { panic!("two GPUs by default") };
    assert_eq!(client.alloc(0, 4096, GTT, 0).err(), Some(Errno::ENODEV));
    assert_eq!(client.acquire(&first.render, 1), Err(Errno::EINVAL));
    assert_eq!(client.acquire(&client.kfd, first.id), Err(Errno::EINVAL));
    assert_eq!(client.acquire(&second.render, first.id), Err(Errno::EINVAL));
    assert_eq!(client.acquire(&first.render, first.id), Ok(()));
    assert_eq!(client.acquire(&first.render.try_clone().unwrap(), first.id), Ok(()));
    let again = client.process.open("/dev/dri/renderD128".as_ref()).unwrap();
    assert_eq!(client.acquire(&again, first.id), Err(Errno::EBUSY));
    client.expect(&["K8", "K2", "K7", "K7", "K8"]);
}

#[test]
fn naming_a_hidden_gpu_is_only_an_errno() {
    let id = Client::opened(Config::default()).gpus[0].id;
    let mut config = Config::default();
    config.gpus[0].hidden = true;
    let client = Client::opened(config);
    assert_eq!(client.acquire(&client.gpus[0].render, id), Err(Errno::EINVAL));
    assert_eq!(client.call(0xC010_4B14, [0; 4]), Ok([0, 0, 1, 0]));
    client.expect(&[]);
}

#[test]
fn state_outlives_the_descriptor() {
    let mut client = Client::ready("");
    let buffer = client.alloc(0, 4096, GTT, 0).unwrap();
    client.kfd = client.machine.process().open("/dev/kfd".as_ref()).unwrap();
    assert_eq!(client.free(buffer.handle), Ok(()));
    client.expect(&[]);
}

#[test]
fn runtime_enable_comes_once_and_early() {
    let client = Client::ready("");
    assert_eq!(client.call(RUNTIME_ENABLE, [0, 0, 1, 0]), Err(Errno::EBUSY));
    client.call(RUNTIME_ENABLE, [0; 4]).unwrap();
    client.expect(&["K16"]);
    client.call(RUNTIME_ENABLE, [0; 4]).unwrap();
    let _queue = client.queue(SDMA);
    assert_eq!(client.call(RUNTIME_ENABLE, [0, 0, 1, 0]), Err(Errno::EEXIST));
    client.expect(&["K16", "K17?", "K16"]);

    let mut config = Config::default();
    config.gpus[1].debug_firmware = false;
    let client = Client::opened(config);
    client.call(RUNTIME_ENABLE, [0, 0, 1, 0]).unwrap();
    assert!(client.expect_soon(&["K16", "K16"]).contains("before any ACQUIRE_VM"));
}

#[test]
fn apertures_clocks_and_policy_are_answered() {
    let client = Client::acquired("");
    let id = client.gpus[1].id;
    let mut apertures = [[0u32; 14]; 2];
    let array = address_of(&mut apertures);
    client.call(0xC010_4B14, [lo(array), hi(array), 2, 0]).unwrap();
    let second = apertures[1];
    assert_eq!(
        [0, 4, 8, 10].map(|at| qword(&second, at)),
        [1 << 48, 2 << 48, 0x1_0000, (1 << 47) - 1]
    );
    assert_eq!(second[12], id);

    let before = qword(&info(&client, 1, 5, 8).unwrap(), 0);
    let clocks = client.call(0xC028_4B05, [0, 0, 0, 0, 0, 0, 0, 0, id, 0]).unwrap();
    let after = qword(&info(&client, 1, 5, 8).unwrap(), 0);
    assert!((before..=after).contains(&qword(&clocks, 0)));
    assert_eq!(qword(&clocks, 6), 1_000_000_000);

    assert!(client.call(SET_MEMORY_POLICY, [0, 0, 0, 0, id, 1, 0, 0]).is_ok());
    assert_eq!(client.call(SET_MEMORY_POLICY, [0, 0, 0, 0, id, 2, 0, 0]), Err(Errno::EINVAL));
    client.expect(&["K18"]);
}

#[test]
fn the_render_node_describes_the_device() {
    for (spec, bytes) in PROFILES.into_iter().zip([368, 440, 448]) {
        let device = info(&Client::acquired(spec), 0, 0x16, 512).unwrap();
        assert_eq!(
            [device[0], device[4], device[5], device[7], device[12]],
            [0x744C, 145, 6, 100_000, 96]
        );
        assert_eq!(device[14..30].iter().map(|units| units.count_ones()).sum::<u32>(), 96);
        assert_eq!((qword(&device, 34), device[44], device[60]), (0, 9, 32));
        assert_eq!(device.iter().position(|&word| word == 0xEEEE_EEEE), Some(bytes / 4));
    }
    let mut config = Config::from_spec("small-bar").unwrap();
    (config.gpus[1].integrated, config.gpus[1].gfx_target_version) = (true, 110_003);
    let client = Client::opened(config);
    assert_eq!(info(&client, 1, 0x16, 448).unwrap()[34], 1);
    let heaps = info(&client, 0, 0x19, 96).unwrap();
    assert_eq!((qword(&heaps, 0), qword(&heaps, 8)), (24 << 30, 256 << 20));
    assert_eq!(info(&client, 0, 0, 4).unwrap()[..2], [1, 0xEEEE_EEEE]);
    assert_eq!(info(&client, 0, 0x7777, 4), Err(Errno::EINVAL));
    client.expect(&["K13"]);
}

#[test]
fn the_last_page_fault_names_its_page_and_its_requester() {
    use crate::client::kernels::*;
    const GPUVM_FAULT: u32 = 0x23;
    const WILD: u64 = 0x5_0123;
    // The ids of `gfxhub_client_ids`: the vector cache, the scalar cache, CPC, SDMA0.
    for (requester, is_write) in [(8, 1), (10, 0), (5, 1), (13, 0)] {
        let client = Client::ready("");
        let (program, page) = (Program::new(&client, 0, &add()), client.buffer(4096, GTT));
        assert_eq!(info(&client, 0, GPUVM_FAULT, 16).unwrap()[..4], [0; 4]);
        let (kind, packets) = match requester {
            8 => (COMPUTE, program.launch(0, 1, arguments(WILD & !3, page.address, 0))),
            10 => (
                COMPUTE,
                [registers_for(&client, program.code.address), user_data(WILD & !63), dispatch(1)]
                    .concat(),
            ),
            5 => (COMPUTE, packets::dma_data(WILD, page.address, 4)),
            _ => (SDMA, packets::copy(page.address, WILD, 4)),
        };
        let queue = client.queue(kind);
        queue.start(&packets);
        client.await_event(client.memory_event);
        let [low, high, status, hub, ..] = info(&client, 0, GPUVM_FAULT, 16).unwrap();
        assert_eq!(
            [low, high, status >> 9 & 0x1FF, status >> 18 & 1, hub],
            [0x5_0000, 0, requester, is_write, 0]
        );
        assert_eq!(info(&client, 1, GPUVM_FAULT, 16).unwrap()[..4], [0; 4]);
    }
    assert_eq!(info(&Client::acquired("kernel=6.1"), 0, GPUVM_FAULT, 16), Err(Errno::EINVAL));
}

#[test]
fn a_render_node_is_flushed_before_it_is_acquired() {
    for (spec, rules) in [("", &["K42?"][..]), ("kernel=6.12", &[]), ("small-bar", &[])] {
        let client = Client::opened(Config::from_spec(spec).unwrap());
        let fresh = client.process.open("/dev/dri/renderD128".as_ref()).unwrap();
        client.acquire(&fresh, client.gpus[0].id).unwrap();
        client.acquire(&client.gpus[1].render, client.gpus[1].id).unwrap();
        client.expect(rules);
    }
}
