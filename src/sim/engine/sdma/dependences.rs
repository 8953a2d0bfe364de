//! Finds transfers that depend on each other and that the engine may run at once (S4).

use std::collections::VecDeque;
use std::ops::Range;

use crate::sim::engine::turn::Turn;

/// How many transfers back a dependence is looked for.
const WINDOW: usize = 16;

/// The transfers since the last NOP or fence.
#[derive(Default)]
pub struct Dependences {
    in_flight: VecDeque<Transfer>,
}

struct Transfer {
    reads: Range<u64>,
    writes: Range<u64>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl Dependences {
    /// Notes a write of `bytes` at `to`, which are read at `from` if it is a copy.
    pub fn transfer(&mut self, turn: &Turn<'_>, to: u64, from: Option<u64>, bytes: u64) {
        let range = |start: u64| start..start.saturating_add(bytes);
        let (reads, writes) = (from.map_or(0..0, range), range(to));
        if overlap(&reads, &writes) {
            turn.warn("S4", format!("a copy from {reads:#x?} to {writes:#x?} overlaps itself"));
        }
        let conflicts = |earlier: &&Transfer| {
            overlap(&earlier.writes, &reads)
                || overlap(&earlier.writes, &writes)
                || overlap(&earlier.reads, &writes)
        };
        if let Some(earlier) = self.in_flight.iter().find(conflicts) {
            let message = format!(
                "the transfer to {writes:#x?} depends on the one to {:#x?}, with no NOP or fence \
                 between them",
                earlier.writes
            );
            turn.warn("S4", message);
        }
        self.in_flight.truncate(WINDOW - 1);
        self.in_flight.push_front(Transfer { reads, writes });
    }

    pub fn has_transfers(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn barrier(&mut self) {
        self.in_flight.clear();
    }
}
