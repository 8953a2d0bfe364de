//! Staged transfers, on the virtual GPU.

mod common;

use common::{Rig, assert_refused};
use hcq::internal::bench::{self, HostCopyOptions};
use hcq::{Error, Memory};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// No byte is zero, and no two pieces are alike.
fn bytes(len: usize, seed: usize) -> Vec<u8> {
    (seed..seed + len).map(|index| (index.wrapping_mul(0x9E37_79B1) >> 24) as u8 | 1).collect()
}

/// Around each length at which the pieces, the threads or the kind of store change.
#[test]
fn exactly_the_range_is_copied_at_every_length() {
    let rig = Rig::new("");
    let edges = [1, 256 * KIB, 512 * KIB, 2 * MIB, 7 * MIB, 64 * MIB];
    for (seed, len) in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]).enumerate() {
        let (offset, sent) = (seed + 1, bytes(len + 3, seed));
        let mut wanted = vec![0u8; len + 64];
        let buffer = rig.buffer(Memory::Device, &wanted);
        buffer.write(offset, &sent[3..]).unwrap();
        wanted[offset..][..len].copy_from_slice(&sent[3..]);
        assert!(buffer.to_vec::<u8>().unwrap() == wanted, "writing {len} bytes");

        let mut received = vec![0u8; len + 64];
        buffer.read(offset, &mut received[offset..][..len]).unwrap();
        assert!(received == wanted, "reading {len} bytes");
    }
}

/// A mistake that reading and writing share would cancel out in a round trip.
#[test]
fn a_copy_engine_finds_the_bytes_where_they_belong() {
    let (rig, sent) = (Rig::new(""), bytes(9 * MIB + 5, 0));
    let on_device = rig.buffer(Memory::Device, &sent);
    let (pinned, mut list) =
        (rig.gpu.alloc(sent.len(), Memory::Host).unwrap(), rig.gpu.copy_list());
    list.copy(&pinned, &on_device).unwrap();
    common::run(&mut rig.gpu.copy_queue().unwrap(), &mut list);
    assert!(pinned.to_vec::<u8>().unwrap() == sent);
}

#[test]
fn a_small_copy_takes_one_queue_and_large_ones_reuse_a_bounded_pool() {
    let rig = Rig::new("");
    let (buffer, sent) = (rig.gpu.alloc(64 * MIB, Memory::Device).unwrap(), bytes(64 * MIB, 0));
    buffer.write(0, &sent[..64 * KIB]).unwrap();
    assert_eq!(rig.machine.counters().live_queues, 1);

    buffer.write(0, &sent).unwrap();
    let grown = rig.machine.counters();
    for len in [64 * MIB, 5, 7 * MIB] {
        buffer.write(0, &sent[..len]).unwrap();
        buffer.read(0, &mut vec![0u8; len]).unwrap();
    }
    let now = rig.machine.counters();
    assert_eq!(
        (now.live_queues, now.live_allocations),
        (grown.live_queues, grown.live_allocations)
    );
    assert_eq!(now.live_queues, 1);
}

#[test]
fn a_large_copy_makes_do_with_the_last_free_queue() {
    let rig = Rig::new("");
    let mut others: Vec<_> = std::iter::from_fn(|| rig.gpu.copy_queue().ok()).collect();
    // With no copy queue left, staging would take a compute queue.
    let _compute: Vec<_> = std::iter::from_fn(|| rig.gpu.compute_queue().ok()).collect();
    let (buffer, sent) = (rig.gpu.alloc(8 * MIB, Memory::Device).unwrap(), bytes(8 * MIB, 0));
    assert!(matches!(buffer.write(0, &sent), Err(Error::OutOfQueues(_))));
    others.pop();
    buffer.write(0, &sent).unwrap();
    assert!(buffer.to_vec::<u8>().unwrap() == sent);
}

#[test]
fn threads_share_a_device() {
    let rig = Rig::new("");
    std::thread::scope(|scope| {
        for (seed, len) in [100, 300 * KIB, 3 * MIB, 5 * MIB].into_iter().enumerate() {
            let rig = &rig;
            scope.spawn(move || {
                for round in 0..4 {
                    let sent = bytes(len, 4 * seed + round);
                    assert!(rig.buffer(Memory::Device, &sent).to_vec::<u8>().unwrap() == sent);
                }
            });
        }
    });
}

#[test]
fn the_jobs_of_a_rayon_pool_share_a_device() {
    let (rig, sent) = (Rig::new(""), bytes(4 * MIB, 0));
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let round_trip = || assert!(rig.gpu.upload(&sent).unwrap().to_vec::<u8>().unwrap() == sent);
    pool.scope(|scope| (0..8).for_each(|_| scope.spawn(|_| round_trip())));
}

#[test]
fn a_reset_ends_a_large_copy_on_every_thread() {
    let rig = Rig::new("");
    let mut data = bytes(8 * MIB, 0);
    let buffer = rig.buffer(Memory::Device, &data);
    // SAFETY: the doorbells stay mapped.
    unsafe { rig.machine.reset_gpu(0) };
    assert!(matches!(buffer.read(0, &mut data), Err(Error::Fault { .. })));
    assert!(buffer.write(0, &data).is_err());
}

#[test]
fn amd_has_no_unstaged_path() {
    let rig = Rig::new("");
    let buffer = rig.buffer(Memory::Device, &[0u32]);
    assert!(matches!(buffer.write_unstaged(0, &[1u32]), Err(Error::Unsupported(_))));
    assert_refused(buffer.read_unstaged(1, &mut [0u32]), &["do not fit"]);
}

#[test]
fn the_benchmark_verifies_each_row_and_says_what_it_skipped() {
    let rig = Rig::new("vram=256M");
    let mut options = HostCopyOptions::new(&rig.gpu);
    (options.sizes, options.iterations) = (vec![1, 1 << 30, 3 * MIB + 1], Some(2));
    let report = bench::Recorder::collect(|to| bench::host_copy(&rig.gpu, &options, to)).unwrap();

    let names: Vec<_> = report.results.iter().map(|row| &*row.name).collect();
    assert_eq!(names, ["h2d_staged", "h2d_pinned", "d2h_staged", "d2h_pinned"].repeat(2));
    for row in &report.results {
        let caller = row.caller.unwrap();
        assert!(row.verified && row.samples == 2, "{row:?}");
        assert!(caller.blocked_share.is_normal() && caller.first_call_ns > 0.0, "{row:?}");
    }
    let skipped: Vec<_> = report.skipped.iter().map(|row| &*row.name).collect();
    assert_eq!(skipped, ["h2d_pageable", "d2h_pageable", "all", "h2d_pageable", "d2h_pageable"]);
    assert!(report.placement.unwrap().cpu_affinity.is_some());
}
