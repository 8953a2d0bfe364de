//! A signal's word, with the stores that are on their way to it and the queues that wait for it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use super::lane::{self, Lane, Woken};
use super::progress::Counter;
use super::slot::Slot;
use crate::host::sync::lock;

pub(in crate::cuda) struct Cell {
    slot: Slot,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order of issue, which puts each store after all that are bound to come before it.
    promises: VecDeque<Promise>,
    waiters: Vec<(Weak<Lane>, u32)>,
}

/// A store that a queue has issued, or is about to.
struct Promise {
    value: u32,
    /// The least of this value and all stored after it. It never falls along the list.
    floor: u32,
    queue: Arc<Counter>,
    ticket: u64,
}

/// What becomes of a wait.
pub(super) enum Verdict {
    /// Nothing need be issued.
    Pass,
    /// It is over when this queue has reached this ticket. The signal's own word could be lowered
    /// before the GPU looks, and a wait that is on the GPU cannot be taken back.
    After(Arc<Counter>, u64),
    /// Only a new store can end it, and that wakes the queue.
    Hold,
    /// It depends on the order in which issued stores land, so it must be judged again.
    Poll,
}

impl Cell {
    pub fn new(slot: Slot, value: u32) -> Self {
        slot.word().store(value.into(), Ordering::Release);
        Self { slot, state: Mutex::default() }
    }

    pub fn address(&self) -> u64 {
        self.slot.address()
    }

    pub fn load(&self) -> u32 {
        self.slot.word().load(Ordering::Acquire) as u32
    }

    /// Stores from the host, and issues the work that waited for that.
    pub fn set(&self, value: u32) {
        let mut woken = Woken::new();
        let mut state = lock(&self.state);
        state.lower_floors(value);
        self.slot.word().store(value.into(), Ordering::Release);
        state.wake(value, &mut woken);
        drop(state);
        lane::advance(woken);
    }

    /// Announces the store that `queue`'s next call makes. It comes first, so that a host which
    /// sees the value and lowers it is always recorded later.
    pub(super) fn promise(&self, value: u32, queue: &Arc<Counter>) {
        let mut state = lock(&self.state);
        state.forget_kept();
        state.lower_floors(value);
        let ticket = queue.issued() + 1;
        state.promises.push_back(Promise { value, floor: value, queue: queue.clone(), ticket });
    }

    /// The promised store was issued.
    pub(super) fn confirm(&self, value: u32, woken: &mut Woken) {
        lock(&self.state).wake(value, woken);
    }

    /// The promised store was refused.
    pub(super) fn retract(&self, queue: &Arc<Counter>, woken: &mut Woken) {
        let mut state = lock(&self.state);
        state.promises.retain(|promise| promise.is_issued() || !Arc::ptr_eq(&promise.queue, queue));
        state.wake(u32::MAX, woken);
    }

    pub(super) fn judge(&self, wanted: u32, lane: &Arc<Lane>) -> Verdict {
        let mut state = lock(&self.state);
        state.forget_kept();
        let too_low = state.promises.partition_point(|promise| promise.floor < wanted);
        // The value now decides if no store can lower it, or if the queue is at the wait already.
        let decides = too_low == 0 || lane.progress.is_idle();
        let is_high = self.load() >= wanted;
        if is_high && decides {
            return Verdict::Pass;
        }
        match state.promises.get(too_low).filter(|promise| promise.is_issued()) {
            Some(promise) if Arc::ptr_eq(&promise.queue, &lane.progress) => return Verdict::Pass,
            Some(promise) => return Verdict::After(promise.queue.clone(), promise.ticket),
            None => {}
        }
        let is_other = |waiter: &Weak<Lane>| waiter.as_ptr() != Arc::as_ptr(lane);
        state.waiters.retain(|(waiter, _)| waiter.strong_count() > 0 && is_other(waiter));
        state.waiters.push((Arc::downgrade(lane), wanted));
        let may_rise = state.promises.iter().any(|promise| promise.value >= wanted);
        if is_high || may_rise { Verdict::Poll } else { Verdict::Hold }
    }
}

impl State {
    fn lower_floors(&mut self, value: u32) {
        let higher = self.promises.iter_mut().rev().take_while(|promise| promise.floor > value);
        higher.for_each(|promise| promise.floor = value);
    }

    fn forget_kept(&mut self) {
        while self.promises.front().is_some_and(Promise::is_kept) {
            self.promises.pop_front();
        }
        // A stalled queue at the front must not make the others' promises pile up.
        if self.promises.len() == self.promises.capacity() {
            self.promises.retain(|promise| !promise.is_kept());
        }
    }

    fn wake(&mut self, value: u32, woken: &mut Woken) {
        let satisfied = self.waiters.extract_if(.., |&mut (_, wanted)| wanted <= value);
        woken.extend(satisfied.filter_map(|(waiter, _)| waiter.upgrade()));
    }
}

impl Promise {
    fn is_issued(&self) -> bool {
        self.queue.issued() >= self.ticket
    }

    fn is_kept(&self) -> bool {
        self.queue.reached() >= self.ticket
    }
}
