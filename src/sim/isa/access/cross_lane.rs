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
    Gather,
    Append,
    Consume,
}

pub struct CrossLane {
    pub kind: CrossLaneKind,
    pub destination: u8,
    pub address: u8,
    pub data: u8,
    pub offset: u16,
}

impl CrossLane {
    /// Each half of a wave64 permutes by itself, and an inactive lane reads as zero.
    #[inline(never)]
    pub fn execute(&self, wave: &mut Wave, lds: &mut [u8]) -> Executed {
        let counter = match self.kind {
            CrossLaneKind::Append | CrossLaneKind::Consume => self.count(wave, lds)?,
            _ => 0,
        };
        for half in 0..wave.halves() {
            let (active, data) = (wave.active(half), wave.vgpr(half, self.data));
            let addresses = wave.vgpr(half, self.address);
            let named = |lane: usize| field(addresses[lane].wrapping_add(self.offset.into()), 6, 2);
            let read = |lane: u32| if bit(active, lane) { data[lane as usize] } else { 0 };
            let mut row = Row([counter; LANES]);
            match self.kind {
                CrossLaneKind::Swizzle => {
                    row = Row::from_fn(|lane| read(self.swizzle(lane as u32)))
                }
                CrossLaneKind::Gather => row = Row::from_fn(|lane| read(named(lane))),
                CrossLaneKind::Scatter => {
                    each_lane(active, |lane| row[named(lane) as usize] = data[lane]);
                }
                CrossLaneKind::Append | CrossLaneKind::Consume => {}
            }
            wave.vgpr_mut(half, self.destination).merge(&row, active, u32::MAX);
        }
        Ok(())
    }

    /// Moves a counter by the number of active lanes, and returns what it was.
    fn count(&self, wave: &Wave, lds: &mut [u8]) -> Executed<u32> {
        let address = field(wave.sgpr(sgpr::M0), 15, 0) + u32::from(self.offset);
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
