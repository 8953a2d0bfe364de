//! Finds the transfers that must wait for earlier ones.
//!
//! A copy engine may start a transfer before the one ahead of it has ended (S4). Draining it between
//! all of them would take a good part of a small copy's time. So it is drained only where one
//! transfer writes what another reads or writes.

use std::ops::Range;

use crate::backend::recording::Command;

/// A set that has this many ranges is taken to overlap with anything, which bounds its cost.
const MOST_RANGES: usize = 1024;
/// The same pages can be imported twice, at two GPU addresses. So all imported memory counts as this
/// one range, where no buffer lies.
const IMPORTED: Range<u64> = 0..1;

/// What the transfers since the engine was last drained read and write.
#[derive(Default)]
pub struct Overlap {
    read: Ranges,
    written: Ranges,
}

impl Overlap {
    pub fn clear(&mut self) {
        self.read.0.clear();
        self.written.0.clear();
    }

    /// Adds a copy or a fill. Returns whether the engine must be drained before it.
    pub fn add(&mut self, transfer: &Command) -> bool {
        let range = |start, len: usize, imported| {
            if imported { IMPORTED } else { start..start + len as u64 }
        };
        let (written, read) = match *transfer {
            Command::Copy { to, from, len, imported, .. } => {
                (range(to, len, imported[0]), range(from, len, imported[1]))
            }
            // The gaps between rows count too, which at worst costs a needless drain.
            Command::CopyRows(rows) => (
                range(rows.to, rows.count * rows.to_pitch, false),
                range(rows.from, rows.count * rows.from_pitch, false),
            ),
            Command::Fill(fill) => (range(fill.to, fill.len, fill.imported), 0..0),
            _ => unreachable!("not a transfer"),
        };
        let must_drain =
            self.written.meets(&written) || self.written.meets(&read) || self.read.meets(&written);
        if must_drain {
            self.clear();
        }
        self.written.insert(written);
        self.read.insert(read);
        must_drain
    }
}

/// Ranges that neither overlap nor touch, in order.
#[derive(Default)]
struct Ranges(Vec<Range<u64>>);

impl Ranges {
    fn meets(&self, new: &Range<u64>) -> bool {
        let next = self.0.get(self.0.partition_point(|range| range.end <= new.start));
        self.0.len() >= MOST_RANGES
            || !new.is_empty() && next.is_some_and(|range| range.start < new.end)
    }

    fn insert(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|range| range.end < new.start);
        let end = self.0.partition_point(|range| range.start <= new.end);
        if first == end {
            self.0.insert(first, new);
        } else {
            self.0[first] = self.0[first].start.min(new.start)..self.0[end - 1].end.max(new.end);
            self.0.drain(first + 1..end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_drains_exactly_where_a_byte_by_byte_model_does() {
        let (mut overlap, mut rng) = (Overlap::default(), fastrand::Rng::with_seed(0));
        let (mut read, mut written) = (Vec::new(), Vec::new());
        for _ in 0..5000 {
            let (to, from, len) = (rng.u64(100..400), rng.u64(100..400), rng.u64(..12));
            let wanted = (to..to + len).any(|byte| read.contains(&byte) || written.contains(&byte))
                || (from..from + len).any(|byte| written.contains(&byte));
            let copy = Command::Copy {
                to,
                from,
                len: len as usize,
                within_host: false,
                imported: [false; 2],
            };
            assert_eq!(overlap.add(&copy), wanted);
            if wanted {
                (read, written) = Default::default();
            }
            read.extend(from..from + len);
            written.extend(to..to + len);
        }
    }
}
