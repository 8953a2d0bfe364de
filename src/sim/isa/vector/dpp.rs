//! Data-parallel primitives: the first operand comes from another lane (§7.7).

use crate::sim::bits::{bit, field};
use crate::sim::isa::wave::{Row, lanes_where};

/// The lanes among which a DPP operand moves.
const ROW: usize = 16;

/// A pattern that repeats in each row of 16 lanes.
#[derive(Clone, Copy)]
pub struct Dpp {
    /// Four bits for each lane of a row: the lane that it reads.
    pub selects: u64,
    /// The lanes of a row whose source would lie outside it.
    pub outside: u16,
    /// The lanes of a row that may write.
    pub banks: u16,
    /// The rows of the wave that may write.
    pub rows: u8,
    /// Inactive lanes can be read.
    pub fetch_inactive: bool,
    /// A lane with no source gets zero, instead of not writing.
    pub zero_if_absent: bool,
}

impl Dpp {
    /// Every lane writes, and reads the lane that `selects` gives it.
    pub fn selecting(selects: u64, fetch_inactive: bool, zero_if_absent: bool) -> Self {
        Self { selects, outside: 0, banks: u16::MAX, rows: 0xf, fetch_inactive, zero_if_absent }
    }

    /// Each lane reads this lane of its quad, whether or not that one executes.
    pub fn quad_broadcast(lane: u64) -> Self {
        Self::selecting(0xcccc_8888_4444_0000 | (0x1111_1111_1111_1111 * lane), true, true)
    }

    /// Decodes a DPP8 dword.
    pub fn eight(word: u32, fetch_inactive: bool) -> Self {
        let source = |lane: u32| lane & 8 | field(word >> (8 + 3 * (lane % 8)), 2, 0);
        let selects = (0..16).map(|lane| u64::from(source(lane)) << (4 * lane)).sum();
        Self::selecting(selects, fetch_inactive, true)
    }

    /// Decodes a DPP16 dword; `None` if its control value is reserved.
    pub fn sixteen(word: u32) -> Option<Self> {
        let control = field(word, 16, 8);
        let amount = control % 16;
        let mut dpp = Self::selecting(0, bit(word, 18), bit(word, 19));
        (dpp.banks, dpp.rows) = (0, field(word, 31, 28) as u8);
        for lane in 0..16 {
            let source = match control {
                0x000..=0x0ff => lane & !3 | control >> (2 * (lane % 4)) & 3,
                0x101..=0x10f => lane + amount,
                0x111..=0x11f => lane.wrapping_sub(amount),
                0x121..=0x12f => lane.wrapping_sub(amount) % 16,
                0x140 => lane ^ 15,
                0x141 => lane ^ 7,
                0x150..=0x15f => amount,
                0x160..=0x16f => lane ^ amount,
                _ => return None,
            };
            dpp.selects |= u64::from(source % 16) << (4 * lane);
            dpp.outside |= u16::from(source >= 16) << lane;
            dpp.banks |= u16::from(bit(word, 24 + lane / 4)) << lane;
        }
        Some(dpp)
    }

    /// Gathers from the lane's own row, and returns the lanes that write.
    #[inline(never)]
    pub fn gather(&self, from: &Row, half: usize, active: u32, to: &mut Row) -> u32 {
        self.gather_selected(|lane| self.select(lane), 0, from, half, active, to)
    }

    /// The lane of its row that `lane` reads, in the low four bits.
    pub fn select(&self, lane: usize) -> usize {
        (self.selects >> (4 * (lane % ROW))) as usize
    }

    /// Gathers from the row whose lane numbers differ by `across`, 0 or 16.
    pub fn gather_selected(
        &self,
        select: impl Fn(usize) -> usize,
        across: usize,
        from: &Row,
        half: usize,
        active: u32,
        to: &mut Row,
    ) -> u32 {
        let source = |lane: usize| (lane ^ across) & ROW | select(lane) & (ROW - 1);
        let both_rows = |pattern: u16| u32::from(pattern) * 0x1_0001;
        let readable = if self.fetch_inactive { u32::MAX } else { active };
        let present =
            lanes_where(|lane| bit(readable, source(lane) as u32)) & !both_rows(self.outside);
        *to = Row::from_fn(|lane| if bit(present, lane as u32) { from[source(lane)] } else { 0 });
        let rows = lanes_where(|lane| bit(self.rows, (2 * half + lane / ROW) as u32));
        active & rows & both_rows(self.banks) & if self.zero_if_absent { u32::MAX } else { present }
    }
}
