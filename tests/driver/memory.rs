//! Allocation, lifetimes, imports and peers.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use hcq::{Error, Memory};
use memmap2::MmapMut;

use crate::common::{PATIENCE, Rig, assert_refused, eventually, run};

#[test]
fn buffers_of_every_size_are_aligned_and_apart() {
    let rig = Rig::new("");
    let sizes = [0, 1, 255, 256, 257, 4096, 65_536, 65_537, 3 << 20].repeat(40);
    let buffers: Vec<_> =
        sizes.iter().map(|&len| rig.gpu.alloc(len, Memory::Device).unwrap()).collect();
    let mut spans: Vec<_> =
        buffers.iter().map(|buffer| (buffer.address(), buffer.len() as u64)).collect();
    spans.sort_unstable();
    assert!(spans.iter().all(|(address, _)| address % 256 == 0));
    assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
}

#[test]
fn pools_give_their_memory_back() {
    let rig = Rig::new("vram=256M");
    let free = rig.gpu.available_memory().unwrap();
    let small: Vec<_> = std::iter::from_fn(|| rig.gpu.alloc(50_000, Memory::Device).ok()).collect();
    assert!(small.len() > 3000);
    drop(small);
    assert_eq!(rig.gpu.available_memory().unwrap(), free - (2 << 20));
}

#[test]
fn available_memory_never_wraps() {
    let rig = Rig::new("vram=64M,kernel=6.1");
    let _buffers = [1 << 20; 40].map(|len| rig.gpu.alloc(len, Memory::Device).unwrap());
    assert_eq!(rig.gpu.available_memory().unwrap(), 0);
}

#[test]
fn running_out_of_memory_is_typed_and_leaks_nothing() {
    let rig = Rig::new("vram=256M");
    let live = rig.machine.counters().live_allocations;
    for len in [300 << 20, 1 << 50, usize::MAX - 4096, usize::MAX] {
        let result = rig.gpu.alloc(len, Memory::Device);
        assert!(
            matches!(result, Err(Error::OutOfMemory { bytes, .. }) if bytes == len),
            "{result:?}"
        );
    }
    assert_eq!(rig.machine.counters().live_allocations, live);
}

/// Nothing is asked of the queue between the signal and the next allocation.
#[test]
fn a_dropped_buffer_s_memory_is_free_once_its_work_has_signalled() {
    let rig = Rig::new("vram=256M");
    let (mut queue, done) = (rig.gpu.copy_queue().unwrap(), rig.gpu.signal(0).unwrap());
    for round in 1..=20 {
        let (most, mut list) =
            (rig.gpu.alloc(200 << 20, Memory::Device).unwrap(), rig.gpu.copy_list());
        list.fill(&most.slice(..64).unwrap(), 0).unwrap();
        list.signal(&done, round).unwrap();
        queue.submit(&mut list).unwrap();
        done.wait(round, PATIENCE).unwrap();
        // An allocation waits only briefly for the fence, and a busy host may hold the engine up.
        eventually(|| format!("{queue:?}").contains(&format!("completed: {round}")));
    }
}

#[test]
fn a_list_lets_go_of_what_it_no_longer_names() {
    let rig = Rig::new("");
    let (mut queue, mut list) = (rig.gpu.copy_queue().unwrap(), rig.gpu.copy_list());
    let free = rig.gpu.available_memory().unwrap();
    let large = || rig.gpu.alloc(8 << 20, Memory::Device).unwrap().slice(..4).unwrap();
    let slot = list.fill(&large(), 0).unwrap();
    for _ in 0..5 {
        run(&mut queue, &mut list);
        list.patch_fill(slot, &large(), 0).unwrap();
        assert_eq!(rig.gpu.available_memory().unwrap(), free - (8 << 20));
    }
    run(&mut queue, &mut list);
    list.clear();
    assert_eq!(rig.gpu.available_memory().unwrap(), free);
}

#[test]
fn imported_pages_keep_their_owner_until_the_work_is_done() {
    let rig = Rig::new("");
    let mut pages = MmapMut::map_anon(8192).unwrap();
    let range = NonNull::from(&mut pages[..]);
    let owner = Arc::new(pages);
    // SAFETY: the owner keeps the pages mapped, and they are not looked at until it is let go.
    let [first, second] = [0, 1].map(|_| unsafe { rig.gpu.import(range, owner.clone()) }.unwrap());
    let (gate, mut list) = (rig.gpu.signal(0).unwrap(), rig.gpu.copy_list());
    list.wait(&gate, 1).unwrap();
    list.fill(&first.slice(..4096).unwrap(), 0x0101_0101).unwrap();
    list.fill(&second.slice(4096..).unwrap(), 0x0202_0202).unwrap();
    let mut queue = rig.gpu.copy_queue().unwrap();
    queue.submit(&mut list).unwrap();
    drop((first, second, list));
    assert_eq!(Arc::strong_count(&owner), 3);
    gate.set(1).unwrap();
    queue.synchronize(PATIENCE).unwrap();
    assert_eq!(Arc::into_inner(owner).unwrap()[..], [[1; 4096], [2; 4096]].concat());
}

/// Each mapping of this process: its addresses, its line of `maps`, and its flags.
pub fn mappings() -> Vec<(Range<usize>, String, String)> {
    let text = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let heads = text.lines().filter_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).unwrap());
        Some((start..end, line.to_owned()))
    });
    let flags = text.lines().filter_map(|line| line.strip_prefix("VmFlags:"));
    heads.zip(flags).map(|((range, line), flags)| (range, line, flags.to_owned())).collect()
}

#[test]
fn a_forked_child_gets_pages_again_only_when_no_import_covers_them() {
    let rig = Rig::new("");
    let mut pages = MmapMut::map_anon(4 * 4096).unwrap();
    let (start, peer) = (pages.as_mut_ptr(), rig.peer());
    let import = |gpu: &hcq::Device, part: Range<usize>| {
        let first = NonNull::new(start.wrapping_add(part.start * 4096)).unwrap();
        // SAFETY: the pages outlive every import, and nothing looks at them.
        unsafe { gpu.import(NonNull::slice_from_raw_parts(first, part.len() * 4096), ()) }.unwrap()
    };
    let withheld = || {
        let marked: Vec<_> = mappings().into_iter().filter(|it| it.2.contains(" dc")).collect();
        [0, 1, 2, 3]
            .map(|page| marked.iter().any(|it| it.0.contains(&(start.addr() + page * 4096))))
    };
    let (all, one, twin) = (import(&rig.gpu, 0..4), import(&rig.gpu, 1..3), import(&peer, 1..3));
    assert_eq!(withheld(), [true; 4]);
    drop((all, one));
    assert_eq!(withheld(), [false, true, true, false]);
    drop(twin);
    assert_eq!(withheld(), [false; 4]);
}

#[test]
fn an_import_needs_at_least_one_byte() {
    let rig = Rig::new("");
    let mut pages = MmapMut::map_anon(8192).unwrap();
    // SAFETY: the pages outlive the call, which fails.
    let result = unsafe { rig.gpu.import(NonNull::from(&mut pages[8..8]), ()) };
    assert_refused(result, &["at least one byte"]);
}

#[test]
fn f10_without_peer_access_sharing_says_why_and_host_memory_still_works() {
    for (spec, reason) in [("no-peer", "chipset"), ("small-bar", "Resizable BAR")] {
        let rig = Rig::new(spec);
        let (vram, peer) = (rig.gpu.alloc(4, Memory::Device).unwrap(), rig.peer());
        assert!(matches!(vram.share_with(&peer), Err(Error::Unsupported(_))));
        assert_refused(vram.share_with(&peer), &["sim:1 has no peer access", reason]);
        assert_refused(peer.copy_list().fill(&vram, 0), &["share_with"]);

        let (host, mut list) = (rig.buffer(Memory::Host, &[0u32]), peer.copy_list());
        host.share_with(&peer).unwrap();
        list.fill(&host, 7).unwrap();
        run(&mut peer.copy_queue().unwrap(), &mut list);
        assert_eq!(host.to_vec::<u32>().unwrap(), [7]);
    }
}

/// A peer's writes reach VRAM through the HDP block, so its owner must flush that from then on.
#[test]
fn sharing_device_memory_adds_an_hdp_flush_to_recorded_copy_lists() {
    let rig = Rig::new("");
    let buffer = rig.buffer(Memory::Device, &[0f32]);
    let (mut launch, mut fill) = (rig.add_one_at(buffer.address()), rig.gpu.copy_list());
    fill.fill(&buffer, 0).unwrap();
    let (mut compute, mut dma) = (rig.gpu.compute_queue().unwrap(), rig.gpu.copy_queue().unwrap());
    let mut dwords = || {
        let before = rig.machine.counters();
        run(&mut compute, &mut launch);
        run(&mut dma, &mut fill);
        let after = rig.machine.counters();
        [after.pm4_dwords - before.pm4_dwords, after.sdma_dwords - before.sdma_dwords]
    };
    dwords();
    let [pm4, sdma] = dwords();
    buffer.share_with(&rig.peer()).unwrap();
    assert_eq!(dwords(), [pm4, sdma + 6]);
}

#[test]
fn f6_every_byte_of_a_2_000_000_000_byte_copy_arrives() {
    let rig = Rig::new("");
    let mut setup = hcq::conformance::Setup::new(rig.gpu.clone());
    (setup.large, setup.timeout) = (true, PATIENCE);
    let test = hcq::conformance::tests().find(|test| test.name() == "copy_bandwidth").unwrap();
    let outcome = test.run(&setup);
    assert_eq!(outcome.status, hcq::conformance::Status::Pass, "{outcome:?}");
    assert!(outcome.detail.starts_with("2000000000 bytes verified"), "{outcome:?}");
}
