//! Loads and stores of up to 32 registers at once (RDNA4 §11.5).

use super::bus::Bus;
use super::vector::{MemoryOp, Workspace, execute};
use crate::sim::bits::bit;
use crate::sim::isa::launch::Launch;
use crate::sim::isa::stop::Executed;
use crate::sim::isa::wave::{Wave, sgpr};

pub const BLOCK_REGISTERS: u8 = 32;

/// Repeats `first` for each register whose bit is set in M0. As on a card, one that the wave does
/// not have is not loaded, and v0 is stored in its place.
#[inline(never)]
pub fn move_block(
    first: &MemoryOp,
    wave: &mut Wave,
    bus: &mut Bus,
    launch: &Launch,
    workspace: &mut Workspace,
) -> Executed {
    let (mask, loads) = (wave.sgpr(sgpr::M0), first.transfer.writes_registers());
    for index in (0..BLOCK_REGISTERS).filter(|&index| bit(mask, index.into())) {
        let register = if loads { first.destination } else { first.data[0] };
        let register = register.checked_add(index).filter(|&it| wave.has_vgpr(it));
        if register.is_some() || !loads {
            let (register, offset) = (register.unwrap_or(0), first.offset + 4 * i32::from(index));
            let op = MemoryOp { offset, data: [register, 0], destination: register, ..*first };
            execute(&[op], wave, &mut [], bus, launch, workspace)?;
        }
    }
    Ok(())
}
