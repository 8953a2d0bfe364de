//! LDS instructions that act on the wave as a whole (§12.5.2).

use super::lds;
use super::request::misaligned_atomic;
use crate::sim::bits::{bit, field};
use crate::sim::isa::stop::Executed;
use crate::sim::isa::wave::{LANES, Row, Wave, each_lane, sgpr};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CrossLaneKind {
    Swizzle,
    Scatter,
    Gather { fetch_inactive: bool },
    Append,
    Consume,
}

pub struct CrossLane {
    pub kind: CrossLaneKind,
    pub destination: u8,
    pub address: u8,
    pub data: u8,
    pub offset: u16,
    /// The lanes that a permute reaches: on RDNA3 each half of a wave64 permutes by itself.
    pub span: u8,
    /// Whether M0 is added to a counter's address, as on RDNA3.
    pub adds_m0: bool,
}

impl CrossLane {
    /// An inactive lane reads as zero.
    #[inline(never)]
    pub fn execute(&self, wave: &mut Wave, lds: &mut [u8]) -> Executed {
        let counter = match self.kind {
            CrossLaneKind::Append | CrossLaneKind::Consume => self.count(wave, lds)?,
            _ => 0,
        };
        let readable = match self.kind {
            CrossLaneKind::Gather { fetch_inactive: true } => u64::MAX,
            _ => wave.mask(sgpr::EXEC),
        };
        let read = |lane: usize| match bit(readable, lane as u32) {
            true => wave.vgpr(lane / LANES, self.data)[lane % LANES],
            false => 0,
        };
        let mut rows = [Row([counter; LANES]); 2];
        for half in 0..wave.halves() {
            let (first, addresses) = (LANES * half, wave.vgpr(half, self.address));
            let within = usize::from(self.span) - 1;
            let named = |lane: usize| {
                first & !within
                    | (addresses[lane].wrapping_add(self.offset.into()) / 4) as usize & within
            };
            match self.kind {
                CrossLaneKind::Swizzle => {
                    rows[half] =
                        Row::from_fn(|lane| read(first + self.swizzle(lane as u32) as usize));
                }
                CrossLaneKind::Gather { .. } => rows[half] = Row::from_fn(|lane| read(named(lane))),
                CrossLaneKind::Scatter => each_lane(wave.active(half), |lane| {
                    rows[named(lane) / LANES][named(lane) % LANES] = read(first + lane);
                }),
                CrossLaneKind::Append | CrossLaneKind::Consume => {}
            }
        }
        for (half, row) in rows[..wave.halves()].iter().enumerate() {
            let active = wave.active(half);
            wave.vgpr_mut(half, self.destination).merge(row, active, u32::MAX);
        }
        Ok(())
    }

    /// Moves a counter by the number of active lanes, and returns what it was.
    fn count(&self, wave: &Wave, lds: &mut [u8]) -> Executed<u32> {
        let base = if self.adds_m0 { field(wave.sgpr(sgpr::M0), 15, 0) } else { 0 };
        let address = base + u32::from(self.offset);
        if !address.is_multiple_of(4) {
            return Err(misaligned_atomic(address.into(), 0));
        }
        let lanes = i64::from(wave.mask(sgpr::EXEC).count_ones());
        let step = if self.kind == CrossLaneKind::Append { lanes } else { -lanes };
        Ok(lds::update(lds, address, 4, |old| old.wrapping_add_signed(step)) as u32)
    }

    /// The lane that `lane` reads.
    fn swizzle(&self, lane: u32) -> u32 {
        let [low, middle, high] = [0, 5, 10].map(|first| field(self.offset, first + 4, first));
        let source = match self.offset {
            // The order of a fast Fourier transform.
            0xe000.. => lane.reverse_bits() >> 27 >> low.count_ones() | lane & low,
            0xc000.. => {
                let rotation = if bit(self.offset, 10) { 32 - middle } else { middle };
                lane & low | (lane + rotation) & !low
            }
            0x8000.. => lane & !3 | field(self.offset >> (2 * (lane % 4)), 1, 0),
            _ => (lane & low | middle) ^ high,
        };
        source % LANES as u32
    }
}
