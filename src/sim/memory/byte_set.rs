//! Some of the bytes of one page, grouped by cache line.

use std::ops::Range;

use super::PAGE;

/// The shortest line of any cache: those of the scalar and instruction caches.
pub const LINE: usize = 64;
const LINES: usize = PAGE as usize / LINE;

/// Each operation visits only the lines that hold a member.
#[derive(Clone)]
pub struct ByteSet {
    /// One bit for each nonzero word of `bytes`.
    lines: u64,
    bytes: [u64; LINES],
}

impl Default for ByteSet {
    fn default() -> Self {
        Self::EMPTY
    }
}

/// The numbers of the set bits, from the lowest.
#[inline(always)]
pub fn each_bit(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize % LINES);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

impl ByteSet {
    pub const EMPTY: Self = Self { lines: 0, bytes: [0; LINES] };

    /// The bytes of `range` that lie in the page at `page`.
    pub fn within(page: u64, range: &Range<u64>) -> Self {
        let offset = |address: u64| address.saturating_sub(page).min(PAGE) as usize;
        let mut set = Self::EMPTY;
        set.insert(offset(range.start)..offset(range.end), &Self::EMPTY);
        set
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    pub fn line(&self, line: usize) -> u64 {
        self.bytes[line]
    }

    pub fn len(&self) -> u32 {
        each_bit(self.lines).map(|line| self.bytes[line].count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.lines == 0
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.bytes[offset / LINE] >> (offset % LINE) & 1 != 0
    }

    /// Adds those of the `offsets` that are not in `except`.
    #[inline(always)]
    pub fn insert(&mut self, offsets: Range<usize>, except: &Self) {
        let Range { mut start, end } = offsets;
        while start < end {
            let (line, first) = (start / LINE % LINES, start % LINE);
            let len = (end - start).min(LINE - first);
            self.add(line, u64::MAX >> (LINE - len) << first & !except.bytes[line]);
            start += len;
        }
    }

    #[inline(always)]
    fn add(&mut self, line: usize, bytes: u64) {
        self.bytes[line] |= bytes;
        self.lines |= u64::from(bytes != 0) << line;
    }

    pub fn insert_lines(&mut self, lines: u64) {
        each_bit(lines).for_each(|line| self.add(line, u64::MAX));
    }

    pub fn insert_all(&mut self, other: &Self) {
        each_bit(other.lines).for_each(|line| self.add(line, other.bytes[line]));
    }

    pub fn remove_all(&mut self, other: &Self) {
        for line in each_bit(self.lines & other.lines) {
            self.bytes[line] &= !other.bytes[line];
            self.lines &= !(u64::from(self.bytes[line] == 0) << line);
        }
    }

    pub fn clear(&mut self) {
        each_bit(std::mem::take(&mut self.lines)).for_each(|line| self.bytes[line] = 0);
    }

    /// The lowest offset in both sets that lies in one of the `lines`.
    pub fn first_common(&self, other: &Self, lines: u64) -> Option<usize> {
        each_bit(self.lines & other.lines & lines).find_map(|line| {
            each_bit(self.bytes[line] & other.bytes[line]).next().map(|byte| line * LINE + byte)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_ranges(bounds in prop::array::uniform4(PAGE - 70..2 * PAGE + 70)) {
            let (a, b) = (bounds[0]..bounds[1], bounds[2]..bounds[3]);
            let (mut set, other) = (ByteSet::within(PAGE, &a), ByteSet::within(PAGE, &b));
            let has = |range: &Range<u64>, offset: usize| range.contains(&(PAGE + offset as u64));
            let mut offsets = 0..PAGE as usize;
            let common = offsets.clone().find(|&offset| has(&a, offset) && has(&b, offset));
            prop_assert_eq!(set.first_common(&other, u64::MAX), common);
            set.remove_all(&other);
            let is_left = |offset| has(&a, offset) && !has(&b, offset);
            prop_assert_eq!(set.is_empty(), !offsets.clone().any(is_left));
            prop_assert!(offsets.all(|offset| set.contains(offset) == is_left(offset)));
        }
    }
}
