//! The seeded choices of a queue that uses the hardware's freedom to delay and to reorder.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sim::random::Random;
use crate::sim::sync::lock;

/// Delays are spread evenly over the powers of two up to these, in microseconds.
const LONG_DELAY_BITS: u64 = 11;
const SHORT_DELAY_BITS: u64 = 7;
/// One step in so many is followed by a short stall.
const STEPS_PER_STALL: u64 = 32;

pub struct Shuffle(Mutex<State>);

struct State {
    random: Random,
    stalled_until: Instant,
    /// The contexts of interrupts on their way, and when each arrives.
    interrupts: VecDeque<(u32, Instant)>,
}

impl State {
    fn below(&mut self, limit: u64) -> u64 {
        self.random.next() % limit
    }

    fn later(&mut self, bits: u64) -> Instant {
        Instant::now() + Duration::from_micros(1 << self.below(bits))
    }
}

impl Shuffle {
    pub fn new(seed: u64, queue: u32) -> Self {
        let random = Random(Random(seed).next() ^ u64::from(queue));
        Self(Mutex::new(State {
            random,
            stalled_until: Instant::now(),
            interrupts: VecDeque::new(),
        }))
    }

    pub(super) fn below(&self, limit: u64) -> u64 {
        lock(&self.0).below(limit)
    }

    fn stall(&self, one_in: u64, bits: u64) {
        let mut state = lock(&self.0);
        if state.below(one_in) == 0 {
            state.stalled_until = state.later(bits).max(state.stalled_until);
        }
    }

    /// May stall for long. It is called where other queues and the CPU would notice: before new
    /// work starts, and before a signal.
    pub(super) fn hesitate(&self) {
        self.stall(2, LONG_DELAY_BITS);
    }

    pub(super) fn after_step(&self) {
        self.stall(STEPS_PER_STALL, SHORT_DELAY_BITS);
    }

    pub(super) fn is_stalled(&self) -> bool {
        Instant::now() < lock(&self.0).stalled_until
    }

    pub(super) fn send_interrupt(&self, context: u32) {
        let mut state = lock(&self.0);
        let arrival = state.later(LONG_DELAY_BITS);
        state.interrupts.push_back((context, arrival));
    }

    /// The next interrupt, if it is due or if the queue has `stopped`.
    pub(super) fn take_interrupt(&self, stopped: bool) -> Option<u32> {
        let interrupts = &mut lock(&self.0).interrupts;
        let &(context, _) =
            interrupts.front().filter(|(_, due)| stopped || *due <= Instant::now())?;
        interrupts.pop_front();
        Some(context)
    }
}
