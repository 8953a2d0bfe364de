//! An indirect buffer in the course of being read (P22).

use crate::sim::engine::packet_source::PacketSource;
use crate::sim::engine::turn::{Outcome, Turn};
use crate::sim::memory::Use;
use crate::sim::monitor::Report;

const POLICY_ALIGNMENT: u64 = 256;

#[derive(Default)]
pub struct IndirectBuffer {
    address: u64,
    consumed: usize,
    /// Its dwords when it was entered, as a prefetch would have them. Packets are read afresh
    /// and compared with these.
    on_entry: Vec<u32>,
}

impl IndirectBuffer {
    pub fn enter(&mut self, turn: &Turn<'_>, address: u64, dwords: u32) -> Outcome {
        turn.queue.monitor.indirect_buffers.add(1);
        if dwords == 0 || !address.is_multiple_of(POLICY_ALIGNMENT) {
            let buffer = format!("the indirect buffer of {dwords} dwords at {address:#x}");
            turn.warn("P22", format!("{buffer} is empty or not {POLICY_ALIGNMENT}-aligned"));
        }
        (self.address, self.consumed) = (address, 0);
        self.on_entry.resize(dwords as usize, 0);
        Ok(turn.memory.read(address, bytemuck::cast_slice_mut(&mut self.on_entry), Use::Command)?)
    }
}

impl PacketSource for IndirectBuffer {
    fn available(&self) -> u64 {
        (self.on_entry.len() - self.consumed) as u64
    }

    fn peek(&self, turn: &Turn<'_>, into: &mut [u32]) -> Outcome {
        let address = self.address + self.consumed as u64 * 4;
        turn.memory.read(address, bytemuck::cast_slice_mut(into), Use::Command)?;
        if !self.on_entry[self.consumed..].starts_with(into) {
            turn.warn("P22", format!("{} changed while the buffer was running", self.place()));
        }
        Ok(())
    }

    fn consume(&mut self, _: &Turn<'_>, dwords: u32) -> Outcome {
        self.consumed += dwords as usize;
        Ok(())
    }

    fn truncated(&self, dwords: u32) -> Report {
        Report::error("P22", format!("a packet of {dwords} dwords runs past its buffer's end"))
    }

    fn place(&self) -> String {
        format!("dword {:#x} of the indirect buffer at {:#x}", self.consumed, self.address)
    }
}
