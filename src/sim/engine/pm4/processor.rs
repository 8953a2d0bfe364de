//! Carries out the PM4 packets of one queue, in order.

use super::dma::Dma;
use super::indirect::IndirectBuffer;
use super::packet::{self, Packet};
use super::pipe::Pipe;
use super::registers::{RSRC2_SCRATCH, RSRC2_TRAP_PRESENT, Registers};
use crate::sim::bits::{field, join};
use crate::sim::config::Rejected;
use crate::sim::engine::packet_source::PacketSource;
use crate::sim::engine::queue::Processor;
use crate::sim::engine::ring::Ring;
use crate::sim::engine::turn::{Halt, Outcome, Step, Turn};
use crate::sim::engine::wait::Wait;
use crate::sim::engine::{MecSlot, QueueError};
use crate::sim::gpu::Gpu;
use crate::sim::isa::Dispatch;
use crate::sim::memory::{Fault, Requester, Use, Width};
use crate::sim::monitor::Report;

pub struct CommandProcessor {
    registers: Registers,
    pipe: Pipe,
    dma: Dma,
    /// The base and the wave size of the scratch that waves might still be using (P12).
    scratch_in_use: Option<(u64, u32)>,
    indirect: IndirectBuffer,
    pending: Pending,
    /// Room for the packet at hand.
    dwords: Vec<u32>,
}

/// What holds back the next packet.
#[derive(Default)]
enum Pending {
    #[default]
    Nothing,
    Wait(Wait),
    Waves,
    Dma,
    /// The machine was configured to hang here.
    Hang,
}

impl Processor for CommandProcessor {
    fn step(&mut self, turn: &Turn<'_>, ring: &mut Ring) -> Outcome<Step> {
        self.advance(turn, ring)
    }
}

impl CommandProcessor {
    pub fn new(gpu: &Gpu) -> Self {
        let (pipe, dma, scratch_in_use, indirect, pending, dwords) = Default::default();
        Self {
            registers: Registers::new(gpu),
            pipe,
            dma,
            scratch_in_use,
            indirect,
            pending,
            dwords,
        }
    }

    /// Whether it has more to do before it needs another packet.
    pub fn is_busy(&self) -> bool {
        !matches!(self.pending, Pending::Nothing)
            || self.indirect.available() > 0
            || !self.pipe.is_empty()
            || !self.dma.transfers.is_empty()
    }

    pub fn advance(&mut self, turn: &Turn<'_>, ring: &mut dyn PacketSource) -> Outcome<Step> {
        let is_copying = !self.dma.transfers.is_empty();
        if self.pipe.is_empty() && !is_copying {
            return self.advance_stream(turn, ring);
        }
        let runs_ahead = turn.runs_ahead() && self.pipe.has_room() && self.dma.transfers.has_room();
        if !runs_ahead || self.advance_stream(turn, ring)? == Step::Blocked {
            if is_copying && (self.pipe.is_empty() || turn.choose(2) == 0) {
                self.dma.transfers.step(turn)?;
            } else {
                self.pipe.step(turn)?;
            }
        }
        Ok(Step::Advanced)
    }

    fn advance_stream(&mut self, turn: &Turn<'_>, ring: &mut dyn PacketSource) -> Outcome<Step> {
        match &self.pending {
            Pending::Nothing => {
                let mut dwords = std::mem::take(&mut self.dwords);
                let step = self.next_packet(turn, ring, &mut dwords);
                self.dwords = dwords;
                return step;
            }
            Pending::Wait(wait) if wait.is_over(turn)? => {}
            Pending::Wait(_) => return check_residence(turn).map(|()| Step::Blocked),
            Pending::Waves if !self.pipe.has_waves() => self.drain(turn),
            Pending::Dma if self.dma.transfers.is_empty() => self.dma.drain(turn),
            _ => return Ok(Step::Blocked),
        }
        self.pending = Pending::Nothing;
        Ok(Step::Advanced)
    }

    /// Notes that the queue has waited for its waves.
    pub fn drain(&mut self, turn: &Turn<'_>) {
        self.scratch_in_use = None;
        turn.watch().inspect(|watch| watch.drain());
    }

    fn next_packet(
        &mut self,
        turn: &Turn<'_>,
        ring: &mut dyn PacketSource,
        dwords: &mut Vec<u32>,
    ) -> Outcome<Step> {
        let in_indirect = self.indirect.available() > 0;
        let stream: &mut dyn PacketSource = if in_indirect { &mut self.indirect } else { ring };
        let Some(len) = stream.next_packet(turn, packet::frame, dwords)? else {
            return Ok(Step::Blocked);
        };
        let reject = |report| stream.reject(report, dwords);
        let packet = packet::decode(dwords).map_err(reject)?;
        // What is refused must be refused before the read pointer passes it.
        match packet {
            Packet::SetRegisters { first, values } => {
                self.registers.set(first, values).map_err(reject)?;
            }
            Packet::Indirect { chain: false, .. } if in_indirect => {
                return Err(reject(Report::warning(
                    "P22",
                    "a call from inside an indirect buffer",
                )));
            }
            Packet::Indirect { chain: true, .. } if !in_indirect => {
                return Err(reject(Report::error("P22", "a chain from the ring")));
            }
            _ => {}
        }
        turn.trace(if in_indirect { "pm4-indirect" } else { "pm4" }, dwords, &packet);
        turn.queue.monitor.pm4_dwords.add(len.into());
        stream.consume(turn, len)?;
        if packet::has_offload(dwords) {
            turn.hang_if_rejected(Rejected::OFFLOAD)?;
        }
        self.execute(turn, packet)?;
        Ok(Step::Advanced)
    }

    fn execute(&mut self, turn: &Turn<'_>, packet: Packet<'_>) -> Outcome {
        match packet {
            Packet::Nop | Packet::SetRegisters { .. } => {}
            Packet::HdpFlush { bits } => {
                check_hdp_handshake(turn, bits);
                turn.flush_hdp();
            }
            Packet::Dma { to, source, bytes, waits_for_writes } => {
                self.dma.begin(turn, to, source, bytes, waits_for_writes)?
            }
            Packet::DmaDrain => {
                turn.hang_if_rejected(Rejected::DMA_DATA)?;
                self.pending = Pending::Dma;
            }
            Packet::Dispatch { size, initiator } => self.dispatch(turn, size, initiator)?,
            Packet::PartialFlush if self.pipe.has_waves() => self.pending = Pending::Waves,
            Packet::PartialFlush => self.drain(turn),
            Packet::AcquireMem { cache_control } => turn.operate_caches(cache_control),
            Packet::ReleaseMem(release) => {
                // The client can learn from it that earlier waves have ended.
                self.scratch_in_use = None;
                self.pipe.release(turn, release)?;
            }
            Packet::WriteData { address, same_address, data } => {
                turn.watch().inspect(|watch| watch.write_at_once());
                for (index, &value) in (0..).zip(data) {
                    let offset = if same_address { 0 } else { index * 4 };
                    turn.store(address.wrapping_add(offset), Width::Dword, value.into())?;
                }
            }
            Packet::Wait(wait) => {
                wait.begin(turn)?;
                self.pending = Pending::Wait(wait);
            }
            Packet::Indirect { address, dwords, .. } => {
                turn.hang_if_rejected(Rejected::INDIRECT_BUFFER)?;
                self.indirect.enter(turn, address, dwords)?;
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, turn: &Turn<'_>, size: [u32; 3], initiator: u32) -> Outcome {
        if turn.queue.rejected.contains(Rejected::KEPT_REGISTERS)
            && !self.registers.is_complete(initiator)
        {
            return Err(Box::new(Halt::Hang));
        }
        let dispatch = self.registers.dispatch(turn, size, initiator);
        let dispatch =
            dispatch.map_err(|report| Halt::Error(QueueError::InvalidDispatch, report))?;
        if turn.queue.rejected.contains(Rejected::KEPT_REGISTERS) {
            self.registers.forget();
        }
        if dispatch.rsrc2 & RSRC2_TRAP_PRESENT != 0 {
            turn.hang_if_rejected(Rejected::TRAP_PRESENT)?;
        }
        if dispatch.groups.contains(&0) {
            turn.warn("P9", format!("a dispatch of the empty grid {size:?}"));
            return Ok(());
        }
        let number = turn.queue.monitor.dispatches.add(1);
        turn.queue
            .monitor
            .dispatches_with_host_arguments
            .add(points_into_host(turn, &dispatch).into());
        if turn.queue.fault_at_dispatch == Some(number) {
            let fault = Fault::unmapped(0, Use::Write).by(Requester::VectorCache);
            let report = Report::error("E9", format!("{fault}, injected at dispatch {number}"));
            return Err(Box::new(Halt::Fault(fault, Some(report))));
        }
        if turn.queue.hang_at_dispatch == Some(number) {
            self.pending = Pending::Hang;
            return Ok(());
        }
        if dispatch.rsrc2 & RSRC2_SCRATCH != 0 {
            let (base, stride) = (dispatch.scratch_base, field(dispatch.tmpring_size, 29, 12));
            let earlier = self.scratch_in_use.replace((base, stride));
            if earlier.is_some_and(|earlier| earlier.0 == base && earlier.1 != stride) {
                turn.error("P12", "WAVESIZE changes while earlier waves may use the scratch");
            }
        }
        self.pipe.start(turn, &dispatch, number)
    }
}

/// Whether any pointer among the user SGPRs leads to host memory. The registers do not say which
/// is the arguments' and which the dispatch packet's, and a kernel reads its arguments from both.
fn points_into_host(turn: &Turn<'_>, dispatch: &Dispatch) -> bool {
    let count = field(dispatch.rsrc2, 5, 1).min(16) as usize;
    dispatch.user_data[..count].chunks_exact(2).any(|pair| {
        let buffer = turn.table.find(join(pair[0], pair[1]));
        buffer.is_some_and(|buffer| turn.queue.fabric.is_in_host(buffer))
    })
}

/// Each request toggles its bits of the register that is waited on, so two users of a bit can
/// leave each other waiting (P21).
fn check_hdp_handshake(turn: &Turn<'_>, bits: u32) {
    let shared = turn.queue.mec_slot.as_ref().map_or(0, |slot| slot.request_hdp_flush(bits));
    if shared != 0 {
        turn.warn("P21", format!("another queue also makes the HDP handshake on the bits {shared:#x}, and both can hang"));
    }
    if bits == u32::MAX && turn.queue.gpu.is_gfx12() {
        turn.warn("N9", "the HDP handshake on all bits races with Linux's own, and can hang");
    }
}

/// With more queues than slots, the scheduler has to swap out one that waits. Whether it can is
/// unconfirmed (Q20, N13), so it fails only on a machine that was configured to.
fn check_residence(turn: &Turn<'_>) -> Outcome {
    let generation = turn.queue.gpu.chip.generation;
    let (queues, slots) =
        (turn.queue.mec_slot.as_ref().map_or(0, MecSlot::queues), generation.compute_queue_slots);
    if queues <= slots || !turn.queue.rejected.contains(Rejected::OVERSUBSCRIPTION) {
        return Ok(());
    }
    let rule = if turn.queue.gpu.is_gfx12() { "N13" } else { "Q20" };
    let message =
        format!("a queue waits while {queues} share {slots} slots, and cannot be swapped out");
    Err(Box::new(Halt::Reset(Report::warning(rule, message))))
}
