//! The PM4 that an AQL packet stands for. The firmware is closed, so this is what the HSA memory
//! model and LLVM's AMDGPUUsage demand of it, not what it is known to send.

use std::collections::VecDeque;

use super::packet::{Launch, Scope};
use super::shared::{KernelDescriptor, QueueDescriptor};
use crate::sim::engine::packet_source::PacketSource;
use crate::sim::engine::pm4::{opcodes, registers};
use crate::sim::engine::turn::{Outcome, Turn};
use crate::sim::monitor::Report;

#[derive(Default)]
pub struct Microcode {
    dwords: VecDeque<u32>,
    /// The index of the packet, and its address in the ring.
    pub index: u64,
    pub slot: u64,
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Microcode {
    pub fn append(&mut self, dwords: &[u32]) {
        self.dwords.extend(dwords);
    }

    fn packet(&mut self, opcode: u32, body: &[u32]) {
        self.append(&[3 << 30 | (body.len() as u32 - 1) << 16 | opcode << 8]);
        self.append(body);
    }

    fn set(&mut self, register: u32, values: &[u32]) {
        self.packet(opcodes::SET_SH_REG, &[&[register], values].concat());
    }

    /// No scope takes in the instruction cache (P15).
    pub fn acquire(&mut self, scope: Scope) {
        const BELOW_L2: u32 = 0x3F0;
        const WITH_L2: u32 = 0xC3F0;
        let caches = match scope {
            Scope::None => return,
            Scope::Agent => BELOW_L2,
            Scope::System => WITH_L2,
        };
        self.packet(opcodes::ACQUIRE_MEM, &[0, u32::MAX, u32::MAX, 0, 0, 0, caches]);
    }

    /// Waits for the waves (P13).
    pub fn barrier(&mut self) {
        self.packet(opcodes::EVENT_WRITE, &[opcodes::CS_PARTIAL_FLUSH]);
    }

    /// The caches below the L2 write through (P16).
    pub fn release(&mut self, scope: Scope) {
        const WRITE_BACK_L2: u32 = 0x0070_F514;
        if scope == Scope::System {
            self.packet(opcodes::RELEASE_MEM, &[WRITE_BACK_L2, 0, 0, 0, 0, 0, 0]);
        }
    }

    pub fn dispatch(
        &mut self,
        turn: &Turn<'_>,
        launch: &Launch,
        kernel: &KernelDescriptor,
        queue: &QueueDescriptor,
    ) {
        use registers::*;
        // By their bits in the kernel's properties (P6).
        let user_sgprs: [&[u32]; 7] = [
            &queue.scratch_descriptor,
            &halves(self.slot),
            &halves(queue.address(turn)),
            &halves(launch.arguments),
            &halves(self.index),
            &halves(queue.scratch_base),
            &[launch.private_bytes],
        ];
        let wanted = (0..).zip(user_sgprs).filter(|(bit, _)| kernel.properties >> bit & 1 != 0);
        let user_data: Vec<u32> = wanted.flat_map(|(_, dwords)| dwords).copied().collect();
        if !user_data.is_empty() {
            self.set(USER_DATA, &user_data);
        }
        let entry = launch.descriptor.wrapping_add_signed(kernel.entry_offset);
        let lds = launch.lds_bytes.div_ceil(512) << 15;
        self.set(START_X, &[[0; 3], launch.group_size].concat());
        self.set(PGM_LO, &halves(entry >> 8));
        self.set(SCRATCH_BASE_LO, &halves(queue.scratch_base >> 8));
        let is_gfx12 = turn.queue.gpu.is_gfx12();
        let (privileged, trap_present) =
            if is_gfx12 { (0, 0) } else { (RSRC1_PRIV, RSRC2_TRAP_PRESENT) };
        self.set(RSRC1, &[kernel.rsrc1 | privileged, kernel.rsrc2 | trap_present | lds]);
        self.set(RESOURCE_LIMITS, &[0]);
        self.set(TMPRING_SIZE, &[queue.tmpring_size]);
        self.set(RESTART_X, &[0; 3]);
        self.set(RSRC3, &[kernel.rsrc3]);
        let wave_size = if kernel.is_wave32() { WAVE32 } else { 0 };
        let [x, y, z] = launch.grid;
        let initiator = SHADER_ENABLE | START_AT_ZERO | SIZE_IN_ITEMS | wave_size;
        self.packet(opcodes::DISPATCH_DIRECT, &[x, y, z, initiator]);
    }
}

impl PacketSource for Microcode {
    fn available(&self) -> u64 {
        self.dwords.len() as u64
    }

    fn peek(&self, _: &Turn<'_>, into: &mut [u32]) -> Outcome {
        into.iter_mut().zip(&self.dwords).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    fn consume(&mut self, _: &Turn<'_>, dwords: u32) -> Outcome {
        self.dwords.drain(..dwords as usize);
        Ok(())
    }

    fn truncated(&self, dwords: u32) -> Report {
        Report::error("E11", format!("a PM4 packet of {dwords} dwords does not fit its AQL packet"))
    }

    fn place(&self) -> String {
        format!("AQL packet {}", self.index)
    }
}
