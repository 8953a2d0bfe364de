use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::fake::{Machine, REFUSED};
use super::lane::{BURST, WINDOW};
use super::{Cell, Lane};
use crate::backend::recording::Fill;
use crate::cuda::plan::{Plan, Point, Step, Work};
use crate::error::{Awaited, Error, Fault, Result};

const PATIENCE: Duration = Duration::from_secs(30);
const BRIEFLY: Duration = Duration::from_millis(10);

fn work(label: u32) -> Step {
    Step::Work(Work::Fill(Fill { to: 0, len: 4, pattern: label, imported: false, byte_table: 0 }))
}

fn wait(cell: &Arc<Cell>, value: u32) -> Step {
    Step::Wait(Point { cell: cell.clone(), value })
}

fn signal(cell: &Arc<Cell>, value: u32) -> Step {
    Step::Signal(Point { cell: cell.clone(), value }, None)
}

fn try_submit(lane: &Arc<Lane>, steps: impl IntoIterator<Item = Step>) -> Result<()> {
    lane.submit([Arc::new(Plan { steps: steps.into_iter().collect(), ..Plan::default() })], BRIEFLY)
}

fn submit(lane: &Arc<Lane>, steps: impl IntoIterator<Item = Step>) {
    try_submit(lane, steps).unwrap();
}

/// For what the scheduler's own thread must bring about.
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(50));
    }
}

fn finish(machine: &Machine, lanes: &[Arc<Lane>]) {
    eventually(|| {
        machine.run();
        lanes.iter().all(|lane| lane.fence().completed() == lane.fence().submitted())
    });
}

#[test]
fn a_wait_before_its_signal_stays_on_the_host_until_the_host_sets_it() {
    let machine = Machine::new();
    let (lane, gate) = (machine.lane(), machine.cell(0));
    submit(&lane, [work(1), wait(&gate, 5), work(2)]);
    submit(&lane, [work(3)]);
    gate.set(4);
    machine.run();
    assert_eq!((machine.finished(), lane.fence().completed()), (vec![1], 0));
    gate.set(5);
    assert_eq!(machine.pending_waits(), 0);
    machine.run();
    assert_eq!((machine.finished(), lane.fence().completed()), (vec![1, 2, 3], 2));
}

#[test]
fn a_wait_whose_signal_is_issued_goes_to_the_gpu() {
    let machine = Machine::new();
    let (producer, consumer, count) = (machine.lane(), machine.lane(), machine.cell(0));
    submit(&producer, [work(1), signal(&count, 1), work(3), signal(&count, 2)]);
    submit(&consumer, [wait(&count, 1), work(2)]);
    assert_eq!(machine.pending_waits(), 1);
    assert!(!machine.step(1));
    // It is the first signal that ends the wait, not the latest.
    while !machine.step(1) {
        assert!(machine.step(0));
    }
    while machine.step(1) {}
    assert_eq!(machine.finished(), [1, 2]);
}

#[test]
fn a_chain_in_reverse_is_issued_in_order_by_its_last_submission() {
    let machine = Machine::new();
    let batons: Vec<_> = (0..=32).map(|place| machine.cell(u32::from(place == 0))).collect();
    let lanes: Vec<_> = (0..32).map(|_| machine.lane()).collect();
    for (place, lane) in lanes.iter().enumerate().rev() {
        assert_eq!(machine.pending(), 0);
        submit(lane, [wait(&batons[place], 1), work(place as u32), signal(&batons[place + 1], 1)]);
    }
    machine.run();
    assert_eq!(machine.finished(), Vec::from_iter(0..32));
}

#[test]
fn a_store_that_the_host_saw_and_lowered_ends_no_later_wait() {
    let machine = Machine::new();
    let (producer, consumer, flag) = (machine.lane(), machine.lane(), machine.cell(0));
    submit(&producer, [signal(&flag, 1)]);
    // The signal has landed, but the progress word after it has not.
    assert!(machine.step(0) && flag.load() == 1);
    flag.set(0);
    submit(&consumer, [wait(&flag, 1), work(1)]);
    machine.run();
    std::thread::sleep(BRIEFLY);
    assert_eq!((machine.pending(), machine.finished()), (0, vec![]));
    flag.set(1);
    finish(&machine, &[consumer]);
}

#[test]
fn a_store_that_the_host_overtook_still_ends_a_wait_when_it_lands() {
    let machine = Machine::new();
    let (producer, consumer, count) = (machine.lane(), machine.lane(), machine.cell(0));
    submit(&producer, [work(1), signal(&count, 7)]);
    count.set(3);
    submit(&consumer, [wait(&count, 7), work(2)]);
    finish(&machine, &[consumer]);
    assert_eq!(machine.finished(), [1, 2]);
}

#[test]
fn a_queue_that_lowers_a_signal_waits_for_it_to_rise_again() {
    let machine = Machine::new();
    let (lane, flag) = (machine.lane(), machine.cell(1));
    for round in 0..3 {
        submit(&lane, [wait(&flag, 1), work(round), signal(&flag, 0)]);
    }
    for rounds in 1..=3 {
        eventually(|| {
            machine.run();
            lane.fence().completed() == rounds
        });
        std::thread::sleep(BRIEFLY);
        assert_eq!(machine.pending(), 0);
        flag.set(1);
    }
}

#[test]
fn lowering_a_signal_cannot_strand_a_wait_on_the_gpu() {
    let machine = Machine::new();
    let (producer, consumer, flag) = (machine.lane(), machine.lane(), machine.cell(0));
    submit(&producer, [signal(&flag, 1)]);
    submit(&consumer, [wait(&flag, 1), work(1)]);
    while machine.step(0) {}
    flag.set(0);
    // Nor can a new queue that takes over the producer's word.
    drop((producer, flag));
    submit(&machine.lane(), []);
    machine.run();
    assert_eq!(machine.finished(), [1]);
}

#[test]
fn a_long_list_goes_in_a_window_at_a_time() {
    let machine = Machine::new();
    let (lane, count) = (machine.lane(), machine.cell(0));
    let length = 3 * WINDOW as u32;
    submit(&lane, (0..length).map(work).chain((1..=1000).map(|value| signal(&count, value))));
    assert!((WINDOW..WINDOW + 3).contains(&(machine.pending() as u64)));
    finish(&machine, &[lane]);
    assert_eq!((machine.finished(), count.load()), (Vec::from_iter(0..length), 1000));
}

#[test]
fn the_end_of_a_burst_is_reported_by_a_wait_or_by_itself() {
    for waits in [true, false] {
        let machine = Machine::new();
        let (lane, count) = (machine.lane(), 3 * BURST + 5);
        (0..count).for_each(|label| submit(&lane, [work(label as u32)]));
        if waits {
            assert!(lane.fence().wait(count, Duration::ZERO).is_err());
            machine.run();
            assert_eq!(lane.fence().completed(), count);
        } else {
            finish(&machine, &[lane]);
        }
        assert_eq!(machine.finished(), Vec::from_iter(0..count as u32));
    }
}

#[test]
fn a_full_queue_times_out_and_takes_nothing() {
    let machine = Machine::new();
    let (lane, gate) = (machine.lane(), machine.cell(0));
    (0..64).for_each(|label| submit(&lane, [wait(&gate, 1), work(label)]));
    let Err(Error::Timeout(timeout)) = try_submit(&lane, [work(64)]) else { panic!("it fit") };
    assert_eq!((&timeout.awaited, timeout.queues[0].submitted), (&Awaited::RingSpace, 64));
    gate.set(1);
    machine.run();
    assert_eq!(machine.finished(), Vec::from_iter(0..64));
}

#[test]
fn stopping_cancels_held_work_but_not_issued_work() {
    let machine = Machine::new();
    let (lane, gate) = (machine.lane(), machine.cell(0));
    submit(&lane, [work(1), wait(&gate, 1), work(2)]);
    assert!(matches!(lane.stop(), Err(Error::Timeout(_))));
    gate.set(1);
    machine.run();
    lane.stop().unwrap();
    assert_eq!(machine.finished(), [1]);
}

#[test]
fn a_refused_call_fails_its_queue_alone() {
    let machine = Machine::new();
    let (lane, other, gate) = (machine.lane(), machine.lane(), machine.cell(0));
    submit(&lane, [wait(&gate, 1), work(1), work(REFUSED), work(2)]);
    gate.set(1);
    submit(&other, [work(3)]);
    machine.run();
    assert!(matches!(lane.fence().wait(1, PATIENCE), Err(Error::Unsupported(_))));
    assert!(try_submit(&lane, [work(4)]).is_err());
    lane.stop().unwrap();
    assert_eq!(machine.finished(), [1, 3]);
}

#[test]
fn a_fault_ends_waits_and_frees_garbage() {
    let machine = Machine::new();
    let (lane, memory) = (machine.lane(), Arc::new(()));
    submit(&lane, [work(1)]);
    machine.scheduler.dispose(memory.clone(), 1);
    machine.driver.fault.set(Fault::Reset { memory_lost: true }).unwrap();
    assert!(matches!(lane.fence().wait(1, PATIENCE), Err(Error::Fault { .. })));
    eventually(|| Arc::strong_count(&memory) == 1);
}

#[test]
fn frees_wait_for_issued_work_but_not_for_held_work() {
    let machine = Machine::new();
    let (lane, gate, memory) = (machine.lane(), machine.cell(0), Arc::new(()));
    submit(&lane, [work(1), wait(&gate, 1)]);
    machine.scheduler.dispose(memory.clone(), 100);
    assert!(machine.scheduler.reclaim(BRIEFLY).is_err());
    assert_eq!((Arc::strong_count(&memory), machine.scheduler.garbage_bytes()), (2, 100));
    machine.run();
    eventually(|| Arc::strong_count(&memory) == 1);
    machine.scheduler.dispose(memory.clone(), 100);
    machine.scheduler.collect_if_idle();
    assert_eq!((Arc::strong_count(&memory), machine.scheduler.garbage_bytes()), (1, 0));
}

#[test]
fn no_work_goes_in_during_a_free() {
    struct Garbage<F: FnMut()>(F);
    impl<F: FnMut()> Drop for Garbage<F> {
        fn drop(&mut self) {
            self.0();
        }
    }
    let machine = Machine::new();
    let (lane, (began, begun), (end, ended)) = (machine.lane(), channel(), channel::<()>());
    let slow = Garbage(move || began.send(()).map(|()| _ = ended.recv()).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| machine.scheduler.dispose(slow, 1));
        begun.recv().unwrap();
        scope.spawn(|| submit(&lane, [work(1)]));
        std::thread::sleep(BRIEFLY);
        let issued = machine.pending();
        drop(end);
        assert_eq!(issued, 0);
    });
    machine.run();
    // What is freed may itself submit.
    machine.scheduler.dispose(Garbage(move || submit(&lane, [work(2)])), 1);
    machine.run();
    assert_eq!(machine.finished(), [1, 2]);
}

#[test]
fn threads_that_take_turns_lose_no_wake_up() {
    const THREADS: u32 = 4;
    const TURNS: u32 = 4000;
    let machine = Machine::new();
    let turn = machine.cell(0);
    std::thread::scope(|scope| {
        for first in 0..THREADS {
            let (lane, turn) = (machine.lane(), &turn);
            scope.spawn(move || {
                for number in (first..TURNS).step_by(THREADS as usize) {
                    let steps = vec![wait(turn, number), work(number), signal(turn, number + 1)];
                    lane.submit([Arc::new(Plan { steps, ..Plan::default() })], PATIENCE).unwrap();
                }
                lane.fence().wait(lane.fence().submitted(), PATIENCE).unwrap();
            });
        }
        eventually(|| {
            machine.run();
            turn.load() == TURNS
        });
    });
    assert_eq!(machine.finished(), Vec::from_iter(0..TURNS));
}

const LANES: usize = 5;

proptest! {
    /// Each task waits for some earlier ones. Lanes get their tasks in any order between them,
    /// while the GPU runs streams at random.
    #[test]
    fn any_graph_of_tasks_finishes_in_an_order_that_it_allows(
        tasks in prop::collection::vec((0..LANES, prop::collection::vec(0..40usize, 0..3)), 1..40),
        moves in prop::collection::vec((0..LANES, any::<bool>()), 0..400),
    ) {
        let machine = Machine::new();
        let lanes: Vec<_> = (0..LANES).map(|_| machine.lane()).collect();
        let counts: Vec<_> = (0..LANES).map(|_| machine.cell(0)).collect();
        let needs = |task: usize| tasks[task].1.iter().copied().filter(move |&need| need < task);
        let mut unsubmitted = Vec::from_iter(0..tasks.len());
        let the_rest = (0..LANES).flat_map(|lane| vec![(lane, true); tasks.len()]);
        for (lane, submits) in moves.into_iter().chain(the_rest) {
            let next = unsubmitted.iter().position(|&task| tasks[task].0 == lane);
            let Some(task) = next.filter(|_| submits).map(|place| unsubmitted.remove(place)) else {
                machine.step(lane);
                continue;
            };
            let waits = needs(task).map(|need| wait(&counts[tasks[need].0], need as u32 + 1));
            let end = [work(task as u32), signal(&counts[lane], task as u32 + 1)];
            submit(&lanes[lane], waits.chain(end));
        }
        machine.run();
        let finished = machine.finished();
        prop_assert_eq!(finished.len(), tasks.len());
        let when = |task: usize| finished.iter().position(|&label| label == task as u32);
        prop_assert!((0..tasks.len()).all(|task| needs(task).all(|need| when(need) < when(task))));
    }
}
