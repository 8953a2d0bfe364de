//! Where kernels read their arguments, and how much is copied to get them there.

use hcq::{Buffer, ComputeList, ComputeQueue, ExecSlot, Grid, Memory, QueueOptions};

use crate::common::{MOMENT, PATIENCE, Rig, run};

/// The arguments of one `multiply_add`, the hidden ones included.
const BLOCK_BYTES: u64 = 320;

/// Launches that each triple a word and add a number of their own.
struct Chain {
    list: ComputeList,
    word: Buffer,
    slots: Vec<ExecSlot>,
    addends: Vec<u32>,
    wanted: u32,
}

impl Chain {
    fn new(rig: &Rig, launches: u32) -> Self {
        let (word, kernel) = (rig.buffer(Memory::Device, &[0u32]), rig.kernel("multiply_add"));
        let (mut list, addends) = (rig.gpu.compute_list(), Vec::from_iter(0..launches));
        let launch = |&addend: &u32| {
            // SAFETY: one work-item touches the one word.
            unsafe { list.exec(&kernel, Grid::linear(1, 1), (&word, &word, 3u32, addend)) }.unwrap()
        };
        Self { slots: addends.iter().map(launch).collect(), list, word, addends, wanted: 0 }
    }

    fn patch(&mut self, launch: usize, addend: u32) {
        self.addends[launch] = addend;
        // SAFETY: the word is the same.
        unsafe { self.list.patch_args(self.slots[launch], (&self.word, &self.word, 3u32, addend)) }
            .unwrap();
    }

    fn submit(&mut self, queue: &mut ComputeQueue) {
        queue.submit(&mut self.list).unwrap();
        let step = |word: u32, addend: &u32| word.wrapping_mul(3).wrapping_add(*addend);
        self.wanted = self.addends.iter().fold(self.wanted, step);
    }

    #[track_caller]
    fn check(&self, queue: &mut ComputeQueue) {
        queue.synchronize(PATIENCE).unwrap();
        assert_eq!(self.word.to_vec::<u32>().unwrap(), [self.wanted]);
    }

    /// Runs it, and gives the bytes that were copied to VRAM.
    #[track_caller]
    fn run(&mut self, rig: &Rig, queue: &mut ComputeQueue) -> u64 {
        let before = rig.machine.counters().cp_dma_bytes;
        self.submit(queue);
        self.check(queue);
        rig.machine.counters().cp_dma_bytes - before
    }
}

#[test]
fn a_card_s_long_chain_reads_no_argument_from_host_memory_and_is_copied_once() {
    let rig = Rig::new("small-bar");
    let (mut chain, mut queue) = (Chain::new(&rig, 2000), rig.gpu.compute_queue().unwrap());
    assert_eq!([0, 1].map(|_| chain.run(&rig, &mut queue)), [2000 * BLOCK_BYTES, 0]);
    let counters = rig.machine.counters();
    assert_eq!((counters.dispatches, counters.dispatches_with_host_arguments), (4000, 0));
}

#[test]
fn an_apu_a_short_list_and_the_switch_leave_them_in_host_memory() {
    for (spec, switches, launches) in
        [("chip=gfx1103", "", 2000), ("", "", 8), ("", "host-arguments", 50)]
    {
        let rig = Rig::with_switches(spec, switches);
        let copied = Chain::new(&rig, launches).run(&rig, &mut rig.gpu.compute_queue().unwrap());
        assert_eq!(
            (copied, rig.machine.counters().dispatches_with_host_arguments),
            (0, launches.into())
        );
    }
}

#[test]
fn a_patch_moves_about_as_much_as_it_changed() {
    for launches in [10, 400] {
        let rig = Rig::new("");
        let (mut chain, mut queue) = (Chain::new(&rig, launches), rig.gpu.compute_queue().unwrap());
        chain.run(&rig, &mut queue);
        // Earlier patches must not be copied again, and many far apart need an indirect buffer.
        for patched in
            [vec![9], vec![0], vec![8, 1], Vec::from_iter((0..launches as usize).step_by(9))]
        {
            patched.iter().for_each(|&launch| chain.patch(launch, chain.wanted));
            assert_eq!(chain.run(&rig, &mut queue), patched.len() as u64 * BLOCK_BYTES);
        }
    }
}

#[test]
fn versions_in_flight_keep_their_own_arguments() {
    let (rig, mut rng) = (Rig::new("shuffle=1"), fastrand::Rng::with_seed(0));
    let (mut chain, mut queue) = (Chain::new(&rig, 20), rig.gpu.compute_queue().unwrap());
    for depth in [3, 1, 7, 7, 2] {
        let stall = rig.machine.hold_engines();
        for _ in 0..depth {
            (0..rng.u8(..3)).for_each(|_| chain.patch(rng.usize(..20), rng.u32(..)));
            chain.submit(&mut queue);
        }
        drop(stall);
        chain.check(&mut queue);
    }
}

#[test]
fn a_second_queue_does_not_count_on_an_upload_that_has_yet_to_run_or_never_will() {
    for is_cancelled in [false, true] {
        let rig = Rig::new("");
        let (mut chain, mut second) = (Chain::new(&rig, 20), rig.gpu.compute_queue().unwrap());
        let mut first =
            rig.gpu.compute_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap();
        let (gate, mut waiting) = (rig.gpu.signal(0).unwrap(), rig.gpu.compute_list());
        waiting.wait(&gate, 1).unwrap();
        first.submit(&mut waiting).unwrap();
        first.submit(&mut chain.list).unwrap();
        let first = (!is_cancelled).then_some(first);
        assert_eq!(chain.run(&rig, &mut second), 20 * BLOCK_BYTES);
        // That upload has finished, so any queue can use it.
        assert_eq!(chain.run(&rig, &mut rig.gpu.compute_queue().unwrap()), 0);
        drop(first);
    }
}

#[test]
fn a_submission_that_timed_out_uploads_when_it_is_tried_again() {
    let rig = Rig::new("");
    let small = QueueOptions::default().ring_bytes(4096).timeout(MOMENT);
    let (mut chain, mut queue) = (Chain::new(&rig, 20), rig.gpu.compute_queue_with(small).unwrap());
    let stall = rig.machine.hold_engines();
    while queue.submit(&mut rig.gpu.compute_list()).is_ok() {}
    assert!(queue.submit(&mut chain.list).is_err());
    drop(stall);
    run(&mut queue, &mut rig.gpu.compute_list());
    chain.patch(3, 99);
    assert_eq!(chain.run(&rig, &mut queue), 20 * BLOCK_BYTES);
}

#[test]
fn a_full_card_still_runs_a_long_list() {
    let rig = Rig::new("vram=64M");
    let (mut chain, mut queue) = (Chain::new(&rig, 20), rig.gpu.compute_queue().unwrap());
    let _all: Vec<_> = std::iter::from_fn(|| rig.gpu.alloc(1 << 20, Memory::Device).ok()).collect();
    assert_eq!(chain.run(&rig, &mut queue), 0);
    chain.patch(3, 99);
    assert_eq!(chain.run(&rig, &mut queue), 0);
}
