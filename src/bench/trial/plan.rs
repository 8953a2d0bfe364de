//! How many copies a trial makes, and between which parts of its buffers.

use std::time::Duration;

use crate::{Device, Result};

/// A sample repeats a short copy until it has moved about this much, so that the timestamps and
/// cache flushes around it do not count for much.
const BYTES_PER_SAMPLE: usize = 256 << 20;
const MAX_REPEATS: usize = 64;
/// A virtual GPU has no fixed costs that are worth the time to hide.
const VIRTUAL_BYTES_PER_SAMPLE: usize = 4 << 20;
const VIRTUAL_MAX_REPEATS: usize = 4;
/// Twice the largest last-level cache of any GPU so far, the MI300X's.
const ROTATION_BYTES: usize = 512 << 20;
/// An idle card needs some tens of milliseconds to raise its clocks and its link's speed.
pub(crate) const WARM_UP: Duration = Duration::from_millis(100);
/// Slots start on page boundaries, which suit the engines best.
pub(super) const PAGE: usize = 4096;
/// The source is this many pages longer than the destination.
const MAX_SHIFT: usize = 3;

/// Which of the timed copies are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Verify {
    /// Those of the last sample
    #[default]
    Last,
    /// All of them
    Each,
}

/// How a copy benchmark takes its samples.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The samples for each row, after a warm-up.
    pub iterations: usize,
    /// Which copies are checked.
    pub verify: Verify,
    /// How long a sample may take.
    pub timeout: Duration,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { iterations: 10, verify: Verify::Last, timeout: Duration::from_secs(60) }
    }
}

/// The destination is a row of slots, and each copy goes to the next one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// The bytes of one copy.
    pub size: usize,
    /// The copies in one sample.
    pub repeats: usize,
    /// At least `repeats`, so that no copy of a sample hides another.
    pub slots: usize,
    /// Untimed samples run for this long first.
    pub warm_up: Option<Duration>,
    pub sampling: Sampling,
}

/// One copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Move {
    pub slot: usize,
    /// By how many pages its source lies after the slot's own place in the source buffer. So a slot
    /// gets new data, and the source need not be written again.
    pub shift: usize,
}

impl Plan {
    /// `rotates` is for copies that have device memory at both ends, and so could stay in a cache.
    pub fn for_benchmark(
        devices: &[&Device],
        size: usize,
        sampling: Sampling,
        rotates: bool,
    ) -> Result<Self> {
        let mut plan = Self { size, repeats: 1, slots: 1, warm_up: Some(WARM_UP), sampling };
        let mut room = usize::MAX;
        for device in devices {
            room = room.min(device.available_memory()? as usize / 4 / plan.stride());
        }
        let mut rotation = if rotates { ROTATION_BYTES.div_ceil(plan.stride()) } else { 0 };
        let mut repeats = (BYTES_PER_SAMPLE / size).min(MAX_REPEATS);
        if devices.iter().any(|device| device.info().is_virtual) {
            repeats = (VIRTUAL_BYTES_PER_SAMPLE / size).min(VIRTUAL_MAX_REPEATS);
            (rotation, plan.warm_up) = (0, Some(Duration::ZERO));
        }
        plan.repeats = repeats.min(room).max(1);
        plan.slots = rotation.min(room).max(plan.repeats);
        Ok(plan)
    }

    pub fn fits_a_cache(&self) -> bool {
        self.destination_bytes() < ROTATION_BYTES
    }

    pub fn destination_bytes(&self) -> usize {
        self.stride().saturating_mul(self.slots)
    }

    pub fn source_bytes(&self) -> usize {
        self.destination_bytes().saturating_add(MAX_SHIFT * PAGE)
    }

    pub(super) fn stride(&self) -> usize {
        self.size.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX)
    }

    /// The copies of a run to warm up.
    pub(super) fn warming(&self, run: usize) -> Vec<Move> {
        let copies = run * self.repeats..(run + 1) * self.repeats;
        copies.map(|copy| Move { slot: copy % self.slots, shift: 0 }).collect()
    }

    /// The copies of a sample that follows `warm_ups` runs. A copy that is checked never brings what
    /// its slot may hold already.
    pub(super) fn timed(&self, warm_ups: usize, sample: usize) -> Vec<Move> {
        let is_only_one_checked = self.sampling.verify == Verify::Last && self.checks(sample);
        let step = |copy: usize| Move {
            slot: (warm_ups * self.repeats + copy) % self.slots,
            shift: if is_only_one_checked { MAX_SHIFT } else { 1 + copy / self.slots % 2 },
        };
        (sample * self.repeats..(sample + 1) * self.repeats).map(step).collect()
    }

    pub(super) fn checks(&self, sample: usize) -> bool {
        self.sampling.verify == Verify::Each || sample + 1 == self.sampling.iterations
    }

    /// Where a copy starts in the source and in the destination.
    pub(super) fn offsets(&self, Move { slot, shift }: Move) -> (usize, usize) {
        (slot * self.stride() + shift * PAGE, slot * self.stride())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If the engine skipped a checked copy, its slot would keep what the last copy that is known
    /// to have happened brought, or any that is not known to.
    #[test]
    fn a_checked_copy_that_does_not_happen_leaves_wrong_data() {
        for verify in [Verify::Last, Verify::Each] {
            for (repeats, slots, warm_ups) in [(1, 1, 1), (4, 4, 3), (3, 7, 2), (2, 64, 40)] {
                let sampling = Sampling { iterations: 9, verify, ..Sampling::default() };
                let plan = Plan { size: 1, repeats, slots, warm_up: None, sampling };
                let mut may_hold: Vec<_> =
                    (0..warm_ups).flat_map(|run| plan.warming(run)).collect();
                let mut checked = 0;
                for sample in 0..9 {
                    for copy in plan.timed(warm_ups, sample) {
                        if plan.checks(sample) {
                            assert!(!may_hold.contains(&copy), "{plan:?}: {copy:?}");
                            assert!(plan.offsets(copy).0 + plan.size <= plan.source_bytes());
                            may_hold.retain(|other| other.slot != copy.slot);
                            checked += 1;
                        }
                        may_hold.push(copy);
                    }
                }
                assert_eq!(checked, if verify == Verify::Each { 9 * repeats } else { repeats });
            }
        }
    }
}
