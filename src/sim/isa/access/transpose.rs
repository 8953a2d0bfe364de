//! Loads that turn the rows of a matrix in memory into columns in registers (RDNA4 §11.6).

use super::bus::Bus;
use super::request::Loaded;
use super::vector::MemoryOp;
use crate::sim::bits::ones;
use crate::sim::isa::launch::Launch;
use crate::sim::isa::stop::{Cause, Executed};
use crate::sim::isa::wave::{LANES, Row, Wave, folded, sgpr};

/// Each of 32 lanes loads this many elements, of 8 or 16 bits, and ends up with as many.
const ELEMENTS: usize = 8;

/// A wave64 uses the addresses of its lower half, and shares out the same result.
#[inline(never)]
pub fn load_transposed(op: &MemoryOp, wave: &mut Wave, bus: &mut Bus, launch: &Launch) -> Executed {
    match wave.mask(sgpr::EXEC) {
        0 => return Ok(()),
        exec if exec == ones((LANES * wave.halves()) as u32) => {}
        exec => {
            let detail = format!("a transposing load needs every lane, but EXEC is {exec:#x}");
            return Err(Cause::Rule { rule: "N15", detail }.into());
        }
    }
    let mut loaded = Loaded::default();
    op.access(wave, 0, &mut [], bus, launch, &mut loaded)?;
    let bits = 8 * usize::from(op.transfer.bytes) / ELEMENTS;
    let (registers, per_register) = (ELEMENTS * bits / 32, 32 / bits);
    // Element `index` of a lane comes from this lane, where it is element `lane % 8`.
    let supplier = |lane: usize, index: usize| match bits {
        16 => lane / 8 * 8 + index,
        _ => lane / 16 * 16 + lane / 8 % 2 * 4 + index / 4 * 8 + index % 4,
    };
    for register in 0..registers {
        let row = Row::from_fn(|lane| {
            let (from, first_bit) = (&loaded[lane % 8 * bits / 32], lane % 8 * bits % 32);
            let element = |place| {
                let dword = from[supplier(lane, register * per_register + place)];
                (dword >> first_bit & ones(bits as u32) as u32) << (place * bits)
            };
            (0..per_register).map(element).sum()
        });
        let (half, distance) = folded(register, registers, wave.wave64);
        *wave.vgpr_mut(half, op.destination + distance) = row;
    }
    Ok(())
}
