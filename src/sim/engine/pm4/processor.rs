//! Carries out the PM4 packets of one queue, in order.

use super::indirect::IndirectBuffer;
use super::packet::{self, Packet};
use super::pipe::Pipe;
use super::registers::{RSRC2_SCRATCH, Registers};
use crate::sim::bits::field;
use crate::sim::engine::QueueError;
use crate::sim::engine::queue::Processor;
use crate::sim::engine::ring::Ring;
use crate::sim::engine::stream::Stream;
use crate::sim::engine::turn::{Halt, Outcome, Step, Turn};
use crate::sim::engine::wait::Wait;
use crate::sim::memory::{Fault, Use, Width};
use crate::sim::monitor::Report;

#[derive(Default)]
pub struct CommandProcessor {
    registers: Registers,
    pipe: Pipe,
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
    /// The machine was configured to hang here.
    Hang,
}

impl Processor for CommandProcessor {
    fn step(&mut self, turn: &Turn<'_>, ring: &mut Ring) -> Outcome<Step> {
        self.advance(turn, ring)
    }
}

impl CommandProcessor {
    /// Whether it has more to do before it needs another packet.
    pub fn is_busy(&self) -> bool {
        !matches!(self.pending, Pending::Nothing)
            || self.indirect.available() > 0
            || !self.pipe.is_empty()
    }

    pub fn advance(&mut self, turn: &Turn<'_>, ring: &mut dyn Stream) -> Outcome<Step> {
        if self.pipe.is_empty() {
            return self.advance_stream(turn, ring);
        }
        let runs_ahead = turn.runs_ahead() && self.pipe.has_room();
        if !runs_ahead || self.advance_stream(turn, ring)? == Step::Blocked {
            self.pipe.step(turn)?;
        }
        Ok(Step::Advanced)
    }

    fn advance_stream(&mut self, turn: &Turn<'_>, ring: &mut dyn Stream) -> Outcome<Step> {
        match &self.pending {
            Pending::Nothing => {
                let mut dwords = std::mem::take(&mut self.dwords);
                let step = self.next_packet(turn, ring, &mut dwords);
                self.dwords = dwords;
                return step;
            }
            Pending::Wait(wait) if wait.is_over(turn)? => {}
            Pending::Waves if !self.pipe.has_waves() => self.drain(turn),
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
        ring: &mut dyn Stream,
        dwords: &mut Vec<u32>,
    ) -> Outcome<Step> {
        let in_indirect = self.indirect.available() > 0;
        let stream: &mut dyn Stream = if in_indirect { &mut self.indirect } else { ring };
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
        self.execute(turn, packet)?;
        Ok(Step::Advanced)
    }

    fn execute(&mut self, turn: &Turn<'_>, packet: Packet<'_>) -> Outcome {
        match packet {
            Packet::Nop | Packet::SetRegisters { .. } => {}
            Packet::HdpFlush => turn.flush_hdp(),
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
                self.indirect.enter(turn, address, dwords)?
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, turn: &Turn<'_>, size: [u32; 3], initiator: u32) -> Outcome {
        let dispatch = self.registers.dispatch(turn, size, initiator);
        let dispatch =
            dispatch.map_err(|report| Halt::Error(QueueError::InvalidDispatch, report))?;
        if dispatch.groups.contains(&0) {
            turn.warn("P9", format!("a dispatch of the empty grid {size:?}"));
            return Ok(());
        }
        let number = turn.queue.monitor.dispatches.add(1);
        if turn.queue.fault_at_dispatch == Some(number) {
            let fault = Fault::unmapped(0, Use::Write);
            let report = Report::error("E9", format!("{fault}, injected at dispatch {number}"));
            return Err(Box::new(Halt::Fault(fault, Some(report))));
        }
        if turn.queue.hang_at_dispatch == Some(number) {
            self.pending = Pending::Hang;
            return Ok(());
        }
        if dispatch.rsrc2 & RSRC2_SCRATCH != 0 {
            let (base, stride) = (dispatch.scratch_base, field(dispatch.tmpring_size, 26, 12));
            let earlier = self.scratch_in_use.replace((base, stride));
            if earlier.is_some_and(|earlier| earlier.0 == base && earlier.1 != stride) {
                turn.error("P12", "WAVESIZE changes while earlier waves may use the scratch");
            }
        }
        self.pipe.start(turn, &dispatch, number)
    }
}
