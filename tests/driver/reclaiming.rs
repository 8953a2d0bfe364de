//! Memory and queues that are kept for later give way before anything fails.

use std::time::{Duration, Instant};

use hcq::{Buffer, Error, Grid, Memory, QueueOptions};

use crate::common::{MOMENT, PATIENCE, Rig, eventually, run};
use crate::discovery::runs_a_kernel;

fn all_of(rig: &Rig, len: usize) -> Vec<Buffer> {
    std::iter::from_fn(|| rig.gpu.alloc(len, Memory::Device).ok()).collect()
}

#[test]
fn the_cache_is_bounded_counts_as_available_and_can_be_emptied() {
    let rig = Rig::new("vram=512M");
    let live = || rig.machine.counters().live_allocations;
    let (before, free) = (live(), rig.gpu.available_memory().unwrap());
    drop(all_of(&rig, 4 << 20));
    // An eighth of the memory.
    assert_eq!((live() - before, rig.gpu.available_memory().unwrap()), (16, free));
    // A size that is in use pushes out one that no longer is.
    drop([0; 8].map(|_| rig.gpu.alloc(8 << 20, Memory::Device).unwrap()));
    assert_eq!(live() - before, 8);
    drop(rig.gpu.alloc((64 << 20) + 1, Memory::Device).unwrap());
    assert_eq!(live() - before, 8, "a large buffer goes straight back");
    rig.gpu.trim();
    assert_eq!(live(), before);
    rig.gpu.alloc(8 << 20, Memory::Device).unwrap().slice(1..).unwrap().bypass_cache();
    assert_eq!(live(), before, "so does one that another library may still be using");
}

#[test]
fn the_cache_and_empty_slabs_give_way_to_an_allocation() {
    let rig = Rig::new("vram=256M");
    let free = rig.gpu.available_memory().unwrap() as usize;
    for len in [256, 4096, 65_536, 1 << 20, 20 << 20] {
        rig.gpu.alloc(len, Memory::Device).unwrap();
    }
    rig.gpu.alloc(free, Memory::Device).unwrap();
}

#[test]
fn the_cache_gives_way_to_scratch() {
    let rig = Rig::new("vram=256M");
    let (kernel, word) = (rig.kernel("look_up_256"), rig.buffer(Memory::Host, &[3u32]));
    let (mut queue, mut list) = (rig.gpu.compute_queue().unwrap(), rig.gpu.compute_list());
    // SAFETY: one work-item touches the one word.
    unsafe { list.exec(&kernel, Grid::linear(1, 1), (&word, &word)) }.unwrap();
    let mut all = all_of(&rig, 1 << 20);
    all.truncate(all.len() - 30);
    run(&mut queue, &mut list);
    assert_eq!(word.to_vec::<u32>().unwrap(), [12]);
}

#[test]
fn memory_is_reclaimed_from_a_queue_whose_submit_is_waiting_for_room() {
    let rig = Rig::new("vram=256M");
    let small = QueueOptions::default().ring_bytes(4096).timeout(PATIENCE);
    let (mut queue, mut list) = (rig.gpu.copy_queue_with(small).unwrap(), rig.gpu.copy_list());
    let (first, second, passed) =
        (rig.gpu.signal(0).unwrap(), rig.gpu.signal(0).unwrap(), rig.gpu.signal(0).unwrap());
    list.wait(&first, 1).unwrap();
    list.fill(&rig.gpu.alloc(200 << 20, Memory::Device).unwrap().slice(..4).unwrap(), 0).unwrap();
    queue.submit(&mut list).unwrap();
    list.clear();
    list.signal(&passed, 1).unwrap();
    (0..500).for_each(|_| _ = list.wait(&second, 1).unwrap());
    let sleepers = rig.count_sleepers();
    std::thread::scope(|scope| {
        scope.spawn(|| queue.submit(&mut list).unwrap());
        eventually(|| sleepers() == 1);
        first.set(1).unwrap();
        passed.wait(1, PATIENCE).unwrap();
        let again = rig.gpu.alloc(200 << 20, Memory::Device);
        second.set(1).unwrap();
        again.unwrap();
    });
}

#[test]
fn an_idle_list_s_spare_command_buffers_can_be_freed_and_it_still_runs() {
    let rig = Rig::with_switches("", "host-arguments");
    let (word, mut queue) = (rig.buffer(Memory::Host, &[0u32]), rig.gpu.compute_queue().unwrap());
    let (mut list, open) = (rig.gpu.compute_list(), rig.gpu.signal(1).unwrap());
    (0..3000).for_each(|_| _ = list.wait(&open, 1).unwrap());
    let slot = list.update(&word, &[0u32]).unwrap();
    let live = || rig.machine.counters().live_allocations;
    for round in 0..2 {
        let stall = rig.machine.hold_engines();
        for value in 1..=4u32 {
            list.patch_update(slot, &word, &[10 * round + value]).unwrap();
            queue.submit(&mut list).unwrap();
        }
        rig.gpu.trim();
        let in_flight = live();
        drop(stall);
        queue.synchronize(PATIENCE).unwrap();
        rig.gpu.trim();
        assert_eq!((in_flight - live(), word.to_vec::<u32>().unwrap()), (3, vec![10 * round + 4]));
    }
}

#[test]
fn transfers_and_loads_work_when_every_copy_queue_is_taken() {
    for chip in ["gfx1100", "gfx1201"] {
        let rig = Rig::new(&format!("chip={chip},shuffle=1"));
        let queues: Vec<_> = std::iter::from_fn(|| rig.gpu.copy_queue().ok()).collect();
        assert_eq!(queues.len(), 12);
        runs_a_kernel(&rig);
        let data: Vec<u8> = (0..300_001u32).map(|index| (index % 251) as u8).collect();
        assert!(rig.gpu.upload(&data).unwrap().to_vec::<u8>().unwrap() == data);
    }
}

#[test]
fn threads_in_line_behind_a_stalled_engine_share_one_timeout() {
    let rig = Rig::new("");
    let buffer = rig.buffer(Memory::Device, &[0u32]);
    let _stall = rig.machine.hold_engines();
    let errors = std::thread::scope(|scope| {
        [0; 4]
            .map(|_| scope.spawn(|| buffer.write(0, &[1u32]).unwrap_err().to_string()))
            .map(|thread| thread.join().unwrap())
    });
    // A thread that had its own turn would have made a queue with another number.
    assert!(errors.iter().all(|error| *error == errors[0]), "{errors:#?}");
}

#[test]
fn a_poll_decodes_no_packets_and_a_failed_allocation_has_one_deadline() {
    let rig = Rig::new("cus=2,vram=256M");
    let (never, mut list) = (rig.gpu.signal(0).unwrap(), rig.gpu.compute_list());
    list.wait(&never, 1).unwrap();
    let mut queues = [0; 8]
        .map(|_| rig.gpu.compute_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap());
    queues.iter_mut().for_each(|queue| queue.submit(&mut list).unwrap());
    let calls = rig.machine.counters().calls;
    let Err(Error::Timeout(timeout)) = never.wait(1, Duration::ZERO) else { panic!("no timeout") };
    assert!(
        timeout.queues.len() == 8 && timeout.queues.iter().all(|queue| queue.packets.is_empty())
    );
    assert_eq!(rig.machine.counters().calls - calls, 1);

    // Each look at a busy queue is a call, and no two are less than a millisecond apart for long.
    let (calls, start) = (rig.machine.counters().calls, Instant::now());
    assert!(rig.gpu.alloc(1 << 30, Memory::Device).is_err());
    assert!(rig.machine.counters().calls - calls < 400, "in {:?}", start.elapsed());
    never.set(1).unwrap();
}

#[test]
fn a_parked_queue_s_writes_pin_a_bounded_amount_of_memory() {
    let rig = Rig::new("no-hazards");
    let (gate, mut queue) = (rig.gpu.signal(0).unwrap(), rig.gpu.copy_queue().unwrap());
    let (buffer, data) = (rig.gpu.alloc(2 << 20, Memory::Device).unwrap(), vec![7u64; 1 << 18]);
    queue.submit_with(&mut rig.gpu.copy_list(), &[gate.at(1)], &[]).unwrap();
    let free = rig.gpu.available_memory().unwrap();
    (0..35).for_each(|_| queue.write(&buffer, 0, &data).unwrap());
    // 32 went to pinned memory, and the rest to device memory.
    assert_eq!(free - rig.gpu.available_memory().unwrap(), 3 * (2 << 20));
    gate.set(1).unwrap();
    queue.synchronize(PATIENCE).unwrap();
    assert!(buffer.to_vec::<u64>().unwrap() == data);
}
