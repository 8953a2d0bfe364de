//! `s_getreg` and `s_setreg` (§3.4).

use crate::sim::bits::{bit, field, ones};
use crate::sim::isa::execute::Unit;
use crate::sim::isa::wave::{Wave, sgpr};

const MODE: u32 = 1;
const STATUS: u32 = 2;
const TRAPSTS: u32 = 3;
const SH_MEM_BASES: u32 = 15;
const FLAT_SCRATCH_LO: u32 = 20;
const FLAT_SCRATCH_HI: u32 = 21;
const HW_ID1: u32 = 23;
const SHADER_CYCLES: u32 = 29;

/// Shader cycles in one tick of the 100 MHz clock, at 2.5 GHz.
const CYCLES_PER_TICK: u64 = 25;

/// The register, the first bit and the mask of the bits that an instruction selects.
fn selection(selector: u16) -> (u32, u32, u32) {
    let first = field(selector, 10, 6);
    (field(selector, 5, 0), first, (ones(field(selector, 15, 11) + 1) << first) as u32)
}

/// Registers that say nothing about a virtual wave read as zero.
pub fn read(selector: u16, wave: &Wave, unit: &Unit) -> u32 {
    let (register, first, mask) = selection(selector);
    let registers = &unit.launch.registers;
    let value = match register {
        MODE => wave.mode.0,
        STATUS => status(wave, unit),
        TRAPSTS => wave.trap_status,
        SH_MEM_BASES => {
            field(registers.shared_aperture, 63, 48) << 16
                | field(registers.private_aperture, 63, 48)
        }
        FLAT_SCRATCH_LO => field(unit.launch.scratch_of(wave.slot), 31, 0),
        FLAT_SCRATCH_HI => field(unit.launch.scratch_of(wave.slot), 63, 32),
        HW_ID1 => position(wave.slot),
        SHADER_CYCLES => field((unit.clock)().wrapping_mul(CYCLES_PER_TICK), 19, 0),
        _ => 0,
    };
    (value & mask) >> first
}

/// Writes to the other registers are for trap handlers, and are ignored.
pub fn write(selector: u16, value: u32, wave: &mut Wave) {
    let (register, first, mask) = selection(selector);
    let target = match register {
        MODE => &mut wave.mode.0,
        TRAPSTS => &mut wave.trap_status,
        _ => return,
    };
    *target = *target & !mask | value << first & mask;
}

fn status(wave: &Wave, unit: &Unit) -> u32 {
    let privileged = bit(unit.launch.registers.rsrc1, 20);
    let valid = true;
    let flags = [
        (0, wave.scc()),
        (5, privileged),
        (9, wave.mask(sgpr::EXEC) == 0),
        (10, wave.mask(sgpr::VCC) == 0),
        (11, unit.launch.group_waves > 1),
        (16, valid),
        (29, unit.launch.scratch_bytes != 0),
    ];
    flags.into_iter().map(|(index, set)| u32::from(set) << index).sum()
}

/// A place on the chip that no other resident wave has: 16 waves to a SIMD, 4 SIMDs to a
/// work-group processor, 4 of those to a shader array, and 2 arrays to an engine.
fn position(slot: u32) -> u32 {
    field(slot, 3, 0)
        | field(slot, 5, 4) << 8
        | field(slot, 7, 6) << 10
        | field(slot, 8, 8) << 16
        | field(slot, 11, 9) << 18
}
