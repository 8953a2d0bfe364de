//! `s_getreg` and `s_setreg` (§3.4 of both manuals).

use crate::sim::bits::{bit, field, ones};
use crate::sim::isa::environment::Environment;
use crate::sim::isa::float::Mode;
use crate::sim::isa::launch::Launch;
use crate::sim::isa::set::InstructionSet;
use crate::sim::isa::wave::{Wave, sgpr};

/// The registers that say something about a virtual wave.
enum Register {
    Mode,
    Status,
    /// What RDNA4 has split off from STATUS.
    PrivateState,
    ExceptionFlags,
    ApertureBases,
    ScratchBase {
        high: bool,
    },
    Position,
    /// These bits of the count of shader cycles.
    Cycles(u32, u32),
}

impl Register {
    fn numbered(number: u32, set: InstructionSet) -> Option<Self> {
        Some(match (number, set.is_rdna4()) {
            (1, _) => Self::Mode,
            (2, _) => Self::Status,
            (3, false) | (18, true) => Self::ExceptionFlags,
            (4, true) => Self::PrivateState,
            (15, false) => Self::ApertureBases,
            (20 | 21, _) => Self::ScratchBase { high: number == 21 },
            (23, _) => Self::Position,
            (29, false) => Self::Cycles(19, 0),
            (29, true) => Self::Cycles(31, 0),
            (30, true) => Self::Cycles(59, 32),
            _ => return None,
        })
    }
}

/// Shader cycles in one tick of the 100 MHz clock, at 2.5 GHz.
const CYCLES_PER_TICK: u64 = 25;

/// The register, the first bit and the mask of the bits that an instruction selects.
fn selection(selector: u16, set: InstructionSet) -> Option<(Register, u32, u32)> {
    let (register, first) =
        (Register::numbered(field(selector, 5, 0), set)?, field(selector, 10, 6));
    Some((register, first, (ones(field(selector, 15, 11) + 1) << first) as u32))
}

/// The other registers read as zero.
pub fn read(selector: u16, wave: &Wave, environment: &Environment) -> u32 {
    let launch = environment.launch;
    let Some((register, first, mask)) = selection(selector, launch.dialect.set) else { return 0 };
    let value = match register {
        Register::Mode => wave.mode.0,
        Register::Status => status(wave, launch),
        Register::PrivateState => flags([(9, wave.scc()), (18, launch.scratch_bytes != 0)]),
        Register::ExceptionFlags => wave.trap_status,
        Register::ApertureBases => {
            field(launch.registers.shared_aperture, 63, 48) << 16
                | field(launch.registers.private_aperture, 63, 48)
        }
        Register::ScratchBase { high } => {
            (launch.scratch_of(wave.slot) >> (32 * u32::from(high))) as u32
        }
        Register::Position => position(wave.slot),
        Register::Cycles(high, low) => {
            field((environment.clock)().wrapping_mul(CYCLES_PER_TICK), high, low)
        }
    };
    (value & mask) >> first
}

/// Writes to the other registers are for trap handlers, and are ignored.
pub fn write(selector: u16, value: u32, wave: &mut Wave, set: InstructionSet) {
    let (target, first, mask) = match selection(selector, set) {
        Some((Register::Mode, first, mask)) => {
            (&mut wave.mode.0, first, mask & Mode::defined_bits(set))
        }
        Some((Register::ExceptionFlags, first, mask)) => (&mut wave.trap_status, first, mask),
        _ => return,
    };
    *target = *target & !mask | value << first & mask;
}

fn status(wave: &Wave, launch: &Launch) -> u32 {
    let privileged = bit(launch.registers.rsrc1, 20);
    let valid = true;
    let common = flags([
        (5, privileged),
        (9, wave.mask(sgpr::EXEC) == 0),
        (10, wave.mask(sgpr::VCC) == 0),
        (11, launch.group_waves > 1),
        (16, valid),
    ]);
    match launch.dialect.set.is_rdna4() {
        true => common | flags([(29, wave.wave64)]),
        false => common | flags([(0, wave.scc()), (29, launch.scratch_bytes != 0)]),
    }
}

fn flags<const N: usize>(bits: [(u32, bool); N]) -> u32 {
    bits.into_iter().map(|(index, set)| u32::from(set) << index).sum()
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
