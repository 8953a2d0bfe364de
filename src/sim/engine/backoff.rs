//! How the polling thread passes the time between rounds that found nothing.

use std::time::{Duration, Instant};
use std::{hint, thread};

/// After work it spins, then yields, then sleeps for a growing share of the idle time.
const SPIN: Duration = Duration::from_micros(20);
const YIELD: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// Yielding to a thread that spins loses a whole time slice, while a sleep ends on time. So after
/// one slow yield, the poller only sleeps for this long.
const CROWDED: Duration = Duration::from_millis(100);

pub struct Backoff {
    last_work: Instant,
    crowded_until: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { last_work: now, crowded_until: now }
    }

    pub fn reset(&mut self) {
        self.last_work = Instant::now();
    }

    pub fn wait(&mut self) {
        let now = Instant::now();
        let idle = now - self.last_work;
        if idle < SPIN {
            hint::spin_loop();
        } else if idle < YIELD && now >= self.crowded_until {
            thread::yield_now();
            if now.elapsed() > YIELD {
                self.crowded_until = now + CROWDED;
            }
        } else {
            thread::sleep((idle / 8).min(LONGEST_SLEEP));
        }
    }
}
