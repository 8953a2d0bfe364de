//! Allocating, mapping and freeing (K20 to K40).

use std::os::fd::AsFd;

use crate::client::*;

const MMIO: u32 = 1 << 4 | WRITABLE | 1 << 26;

type Attempt = fn(&Client) -> Result<(), Errno>;

fn map_at(client: &Client, address: u64) -> Result<(), Errno> {
    client.map(client.alloc_at(0, address, 8192, GTT, 0).unwrap().0, 0)
}

fn import(client: &Client, address: u64, size: u64) -> Result<(), Errno> {
    client.alloc(0, size, USERPTR, address).map(drop)
}

fn view(client: &Client, buffer: &Buffer, gpu: usize) -> Result<(), Errno> {
    client.mmap(buffer, &client.gpus[gpu].render, buffer.mmap_offset, libc::MAP_SHARED)
}

#[track_caller]
fn check(spec: &str, cases: &[(&str, Option<Errno>, Attempt)]) {
    for (index, (rule, errno, attempt)) in cases.iter().enumerate() {
        let client = Client::acquired(spec);
        assert_eq!(attempt(&client).err(), *errno, "case {index}, {rule}");
        client.expect(&[rule]);
    }
}

#[test]
fn a_buffer_lives_and_dies_without_a_report() {
    for spec in PROFILES {
        let client = Client::acquired(spec);
        for flags in [GTT, VRAM | PUBLIC, GTT | PUBLIC] {
            let buffer = client.buffer(5000, flags);
            assert_eq!(hi(buffer.handle), client.gpus[0].id);
            assert_eq!(lo(buffer.handle), 0, "indices are reused");
            buffer.set(4096, &[7]);
            assert_eq!(client.mapping(MAP, buffer.handle, &[0, 1], 0), (Ok(()), 2));
            assert_eq!(client.machine.counters().live_allocations, 1);
            assert_eq!(client.mapping(UNMAP, buffer.handle, &[0, 1], 0), (Ok(()), 2));
            client.free(buffer.handle).unwrap();
        }
        assert_eq!(client.machine.counters().live_allocations, 0);
        client.expect(&[]);
    }
}

#[test]
fn bad_allocations_are_named() {
    let invalid = Some(Errno::EINVAL);
    check(
        "small-bar",
        &[
            ("K20", None, |c| c.alloc(0, 4096, GTT | 1 << 10, 0).map(drop)),
            ("K21", invalid, |c| c.alloc(0, 0, GTT, 0).map(drop)),
            ("K21", invalid, |c| c.alloc(0, 4096, WRITABLE, 0).map(drop)),
            ("K21", None, |c| c.alloc(0, 8192, GTT | 1 << 27, 0).map(drop)),
            ("K21?", None, |c| c.alloc(0, 4096, GTT | 1, 0).map(drop)),
            ("K25", invalid, |c| c.alloc(0, 4096, VRAM | PUBLIC, 0).map(drop)),
            ("K34", invalid, |c| import(c, 0, 4096)),
            ("K34", Some(Errno::EFAULT), |c| import(c, 4096, 4096)),
            ("K34?", None, |c| import(c, Pages::anonymous(8192, READ_WRITE).address + 8, 100)),
            ("K35", Some(Errno::EPERM), |c| {
                import(c, Pages::anonymous(4096, libc::PROT_READ).address, 4096)
            }),
            ("K39", invalid, |c| c.alloc(0, 8192, MMIO, 0).map(drop)),
            ("Q13", invalid, |c| c.alloc(0, 4096, 1 << 3, 0).map(drop)),
        ],
    );
}

#[test]
fn bad_mappings_are_named() {
    let invalid = Some(Errno::EINVAL);
    fn stale(client: &Client) -> u64 {
        u64::from(client.gpus[0].id) << 32 | 99
    }
    check(
        "",
        &[
            ("K26", None, |c| map_at(c, 0x1000)),
            ("K27", invalid, |c| map_at(c, 0)),
            ("K27", invalid, |c| map_at(c, 0x10_0800)),
            ("K27", invalid, |c| map_at(c, u64::MAX - 4095)),
            ("K27", invalid, |c| map_at(c, 0x10_1000).and(map_at(c, 0x10_0000))),
            ("K27", invalid, |c| map_at(c, 0x10_0000).and(map_at(c, 0x10_1000))),
            ("K30", invalid, |c| c.mapping(MAP, c.buffer(4096, GTT).handle, &[], 0).0),
            ("K30", invalid, |c| c.mapping(MAP, c.buffer(4096, GTT).handle, &[0], 2).0),
            ("K30", None, |c| c.mapping(UNMAP, c.buffer(4096, GTT).handle, &[0], 1).0),
            ("K31", Some(Errno::ENOMEM), |c| c.map(stale(c), 0)),
            ("K31", Some(Errno::ENOMEM), |c| c.unmap(stale(c), 0)),
            ("K31", invalid, |c| c.free(stale(c))),
            ("K31", invalid, |c| c.map(0, 0)),
            ("K32", Some(Errno::EBUSY), |c| c.free(c.buffer(4096, GTT).handle)),
            ("K32", invalid, |c| c.unmap(c.buffer(4096, GTT).handle, 1)),
        ],
    );
}

#[test]
fn bad_cpu_views_are_named() {
    let invalid = Some(Errno::EINVAL);
    fn device_view(client: &Client, size: u64, offset: u64) -> Result<(), Errno> {
        let offset = offset | u64::from(client.gpus[0].id) << 46;
        client.mmap(&Pages::anonymous(size, 0), &client.kfd, offset, libc::MAP_SHARED)
    }
    check(
        "",
        &[
            ("K25?", None, |c| view(c, &c.buffer(4096, VRAM), 0)),
            ("K28", invalid, |c| view(c, &c.buffer(4096, GTT), 1)),
            ("K28", invalid, |c| {
                let buffer = c.buffer(4096, GTT);
                c.mmap(&buffer, &c.gpus[0].render, buffer.mmap_offset, libc::MAP_PRIVATE)
            }),
            ("K28", invalid, |c| {
                let offset = c.buffer(4096, GTT).mmap_offset;
                c.mmap(&Pages::anonymous(8192, 0), &c.gpus[0].render, offset, libc::MAP_SHARED)
            }),
            ("K28", Some(Errno::EACCES), |c| {
                let buffer = c.buffer(4096, GTT);
                let other = c.process.open("/dev/dri/renderD128".as_ref()).unwrap();
                c.mmap(&buffer, &other, buffer.mmap_offset, libc::MAP_SHARED)
            }),
            ("K28", Some(Errno::ENODEV), |c| {
                let buffer = c.buffer(4096, GTT);
                c.mmap(&buffer, &c.kfd, buffer.mmap_offset, libc::MAP_SHARED)
            }),
            ("K28", Some(Errno::EPERM), |c| {
                view(c, &c.import(&Pages::anonymous(4096, READ_WRITE)), 0)
            }),
            ("K39", invalid, |c| device_view(c, 8192, 0)),
            ("Q13", invalid, |c| device_view(c, 4096, 3 << 62)),
            ("Q13", invalid, |c| device_view(c, 8192, 3 << 62 | 8)),
            ("Q13", None, |c| device_view(c, 8192, 3 << 62 | 4096)),
        ],
    );
}

#[test]
fn the_register_page_is_mapped_through_kfd() {
    let client = Client::acquired("");
    let page = client.alloc(1, 4096, MMIO, 0).unwrap();
    assert_eq!(page.mmap_offset, u64::from(client.gpus[1].id) << 46);
    client.mmap(&page, &client.kfd, page.mmap_offset, libc::MAP_SHARED).unwrap();
    page.set(0, &[1]);
    client.free(page.handle).unwrap();
    client.expect(&[]);
}

#[test]
fn a_refused_peer_is_only_an_errno() {
    for spec in ["no-peer", "small-bar"] {
        let client = Client::acquired(spec);
        let vram = client.alloc(0, 4096, VRAM, 0).unwrap();
        assert_eq!(client.mapping(MAP, vram.handle, &[0, 1], 0), (Err(Errno::EINVAL), 1));
        assert_eq!(client.map(client.buffer(4096, GTT).handle, 1), Ok(()));
        client.expect(&[]);
    }
}

#[test]
fn after_6_1_nothing_keeps_an_apu_from_mapping_vram_that_it_cannot_reach() {
    for (kernel, result, reports) in
        [("6.1", Err(Errno::EINVAL), &[][..]), ("6.12", Ok(()), &["K33"])]
    {
        let mut config = hcq::sim::Config::from_spec(&format!("no-peer,kernel={kernel}")).unwrap();
        (config.gpus[1].integrated, config.gpus[1].gfx_target_version) = (true, 110_003);
        let client = Client::opened(config);
        client.gpus.iter().for_each(|gpu| client.acquire(&gpu.render, gpu.id).unwrap());
        let vram = client.alloc(0, 4096, VRAM, 0).unwrap();
        assert_eq!(client.map(vram.handle, 1), result);
        client.expect(reports);
    }
}

#[test]
fn vram_runs_out_below_its_size() {
    let client = Client::acquired("vram=64M");
    let available = || qword(&client.call(0xC010_4B23, [0, 0, client.gpus[0].id, 0]).unwrap(), 0);
    assert_eq!(client.alloc(0, 64 << 20, VRAM, 0).err(), Some(Errno::ENOMEM));
    let all = client.alloc(0, available(), VRAM, 0).unwrap();
    assert_eq!(available(), 0);
    assert_eq!(client.alloc(0, 4096, VRAM, 0).err(), Some(Errno::ENOMEM));
    assert!(client.alloc(1, 4096, VRAM, 0).is_ok());
    client.free(all.handle).unwrap();
    assert_eq!(available(), 56 << 20);
    assert_eq!(client.alloc_at(0, 0, u64::MAX >> 1, GTT, 0), Err(Errno::ENOMEM));
    client.expect(&[]);
}

#[test]
fn available_memory_counts_rounded_buffers_and_wraps_on_6_1() {
    for (kernel, wanted) in [("6.1", -2 << 20), ("6.12", 0)] {
        let client = Client::acquired(&format!("vram=16M,kernel={kernel}"));
        let _small = [0; 5].map(|gpu| client.alloc(gpu, 4096, VRAM, 0).unwrap());
        let reply = client.call(0xC010_4B23, [0, 0, client.gpus[0].id, 0]).unwrap();
        assert_eq!(qword(&reply, 0).cast_signed(), wanted);
    }
}

#[test]
fn new_vram_is_garbage_and_costs_little_until_touched() {
    let client = Client::acquired("");
    let resident = || nix::sys::stat::fstat(client.gpus[0].render.as_fd()).unwrap().st_blocks * 512;
    let buffer = client.buffer(16 << 30, VRAM | PUBLIC);
    assert!(buffer.get(0) != 0 && buffer.get(buffer.size - 4) != 0);
    let untouched = resident();
    assert!(untouched <= 8 << 20, "{untouched}");
    (0..4096).for_each(|page| buffer.set((8 << 30) + page * 4096, &[1]));
    assert!(resident() >= untouched + (16 << 20));
    client.unmap(buffer.handle, 0).unwrap();
    client.free(buffer.handle).unwrap();
    assert_eq!(resident(), 0);
    assert_eq!(client.buffer(4096, GTT).get(0), 0);
}

#[test]
fn an_address_at_the_very_end_is_refused_only_by_map() {
    for flags in [VRAM, VRAM | PUBLIC, GTT] {
        for address in [u64::MAX, u64::MAX - 4095] {
            let client = Client::acquired("");
            let (handle, _) = client.alloc_at(0, address, 8192, flags, 0).unwrap();
            assert_eq!(client.map(handle, 0), Err(Errno::EINVAL));
            client.free(handle).unwrap();
            client.expect(&["K27"]);
        }
    }
}

#[test]
fn no_huge_field_of_an_allocation_or_a_queue_brings_the_kernel_down() {
    fn with_each_field_huge<const N: usize>(client: &Client, request: u32, good: [u32; N]) {
        for (index, low) in (0..N - 1).flat_map(|index| [(index, !0), (index, !0 << 12)]) {
            for huge in [&[low][..], &[low, !0]] {
                let mut args = good;
                args[index..][..huge.len()].copy_from_slice(huge);
                match client.call(request, args) {
                    Ok(made) if request == ALLOC => {
                        let handle = qword(&made, 4);
                        let _ = client.map(handle, 0).and_then(|()| client.unmap(handle, 0));
                        client.free(handle).unwrap();
                    }
                    Ok(made) => _ = client.call(DESTROY_QUEUE, [made[13], 0]).unwrap(),
                    Err(_) => {}
                }
            }
        }
    }
    for profile in PROFILES {
        let (client, host) = (Client::ready(profile), Pages::anonymous(4096, READ_WRITE));
        let (cpu, id) = (host.address, client.gpus[0].id);
        for flags in [VRAM | PUBLIC, GTT, USERPTR] {
            let good = [1 << 20, 0, 4096, 0, 0, 0, lo(cpu), hi(cpu), id, flags];
            with_each_field_huge(&client, ALLOC, good);
        }
        let _held = client.machine.hold_engines();
        for kind in [COMPUTE, SDMA] {
            let plan = client.plan(kind);
            with_each_field_huge(&client, CREATE_QUEUE, plan.args(&client));
        }
    }
}
