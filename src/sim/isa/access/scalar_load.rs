//! Loads into scalar registers (§8).

use super::buffer::Resource;
use super::bus::Bus;
use crate::sim::bits::{ones, sign_extend};
use crate::sim::isa::memory::Access;
use crate::sim::isa::operand::Source;
use crate::sim::isa::stop::{Cause, Executed};
use crate::sim::isa::wave::Wave;

pub struct ScalarLoad {
    pub destination: u8,
    /// 1 or 2 on RDNA4, or else whole dwords.
    pub bytes: u8,
    pub signed: bool,
    /// The first register of the address, or of the resource if `buffer`.
    pub base: u8,
    pub buffer: bool,
    /// With GLC or a wide scope, it takes nothing from the caches above GL2.
    pub coherent: bool,
    pub scalar_offset: Source,
    pub offset: i32,
    /// Low bits that each part of the address loses before they are added (RDNA4 §8.1.1).
    pub ignored_bits: u8,
}

impl ScalarLoad {
    pub fn dwords(&self) -> u8 {
        self.bytes.div_ceil(4)
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, bus: &mut Bus) -> Executed {
        let (kept, aligned) = (!u64::from(self.ignored_bits), !u64::from(self.bytes.min(4) - 1));
        let offset = wave.scalar(self.scalar_offset, false) & kept;
        let offset = offset.wrapping_add(i64::from(self.offset) as u64 & kept);
        let (address, room) = if self.buffer {
            self.in_buffer(wave, offset, aligned)?
        } else {
            ((wave.sgpr_pair(self.base) & kept).wrapping_add(offset) & aligned, u64::MAX)
        };
        if !self.coherent {
            bus.note_scalar(address, room.min(self.bytes.into()));
        }
        for dword in 0..self.dwords() {
            let distance = 4 * u64::from(dword);
            let value = match distance < room {
                true => bus.dword(address.wrapping_add(distance), Access::Read)?,
                false => 0,
            };
            wave.set_sgpr(self.destination + dword, value.into(), false);
        }
        if self.bytes < 4 {
            let bits = 8 * u32::from(self.bytes);
            let value = u64::from(wave.sgpr(self.destination)) >> (8 * (address % 4)) & ones(bits);
            let value = if self.signed { sign_extend(value, bits) as u64 } else { value };
            wave.set_sgpr(self.destination, value, false);
        }
        Ok(())
    }

    /// The address, and the bytes from there on that are in range.
    fn in_buffer(&self, wave: &Wave, offset: u64, aligned: u64) -> Result<(u64, u64), Cause> {
        let Resource { base, stride, records, .. } = Resource::read(wave, self.base);
        let offset = offset & aligned;
        let address = (base & aligned).wrapping_add(offset);
        if self.offset < 0 {
            let reason = "the offset of a scalar buffer load is negative";
            return Err(Cause::IllegalAddress { address, reason });
        }
        Ok((address, (u64::from(stride.max(1)) * u64::from(records)).saturating_sub(offset)))
    }
}
