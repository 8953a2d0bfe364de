//! Carries out the SDMA packets of one queue, in order.

use super::dependences::Dependences;
use super::packet::{self, Packet};
use super::window::Window;
use crate::sim::config::Rejected;
use crate::sim::engine::EngineId;
use crate::sim::engine::packet_source::PacketSource;
use crate::sim::engine::queue::Processor;
use crate::sim::engine::ring::Ring;
use crate::sim::engine::transfers::{Source, Transfers};
use crate::sim::engine::turn::{Outcome, Step, Turn};
use crate::sim::engine::wait::Wait;
use crate::sim::fabric::Place;
use crate::sim::memory::{Use, Width};

/// The largest fill that has run on a user queue (S10).
const PROVEN_FILL: u64 = 0x3F_FFE0;

#[derive(Default)]
pub struct CopyProcessor {
    /// The poll that holds back the next packet.
    poll: Option<Wait>,
    /// The rows that are left of the latest packet.
    window: Option<Window>,
    transfers: Transfers,
    dependences: Dependences,
    /// Room for the packet at hand.
    dwords: Vec<u32>,
}

impl Processor for CopyProcessor {
    fn step(&mut self, turn: &Turn<'_>, ring: &mut Ring) -> Outcome<Step> {
        match self.poll {
            Some(wait) if !wait.is_over(turn)? => return Ok(Step::Blocked),
            Some(_) => self.poll = None,
            None if self.transfers.is_empty() => return self.next_packet(turn, ring),
            None => {
                let runs_ahead = turn.runs_ahead() && self.transfers.has_room();
                if !runs_ahead || self.next_packet(turn, ring)? == Step::Blocked {
                    self.transfers.step(turn)?;
                }
            }
        }
        Ok(Step::Advanced)
    }
}

impl CopyProcessor {
    fn next_packet(&mut self, turn: &Turn<'_>, ring: &mut Ring) -> Outcome<Step> {
        if let Some((to, from, bytes)) = self.window.as_mut().and_then(Iterator::next) {
            self.begin_copy(turn, to, from, bytes);
            return Ok(Step::Advanced);
        }
        self.window = None;
        let Some(len) = ring.next_packet(turn, packet::frame, &mut self.dwords)? else {
            return Ok(Step::Blocked);
        };
        let dwords = std::mem::take(&mut self.dwords);
        let packet = packet::decode(&dwords, turn.queue.gpu.chip.generation)
            .map_err(|report| ring.reject(report, &dwords))?;
        let may_overtake =
            matches!(packet, Packet::Copy { .. } | Packet::Fill { .. } | Packet::Write { .. });
        if !may_overtake && !self.transfers.is_empty() {
            self.dwords = dwords;
            return Ok(Step::Blocked);
        }
        if ring.straddles(len) {
            turn.warn("S13", format!("the packet at {} straddles the ring's end", ring.place()));
        }
        turn.trace("sdma", &dwords, &packet);
        turn.queue.monitor.sdma_dwords.add(len.into());
        ring.consume(turn, len)?;
        self.execute(turn, packet)?;
        self.dwords = dwords;
        Ok(Step::Advanced)
    }

    fn execute(&mut self, turn: &Turn<'_>, packet: Packet<'_>) -> Outcome {
        match packet {
            Packet::Nop => {
                turn.queue.monitor.sdma_drains.add(self.dependences.has_transfers().into());
                self.barrier(turn);
            }
            Packet::HdpFlush => turn.flush_hdp(),
            Packet::Copy { to, from, bytes } => self.begin_copy(turn, to, from, bytes),
            Packet::Broadcast { to, from, bytes } => {
                to.into_iter().for_each(|to| self.begin_copy(turn, to, from, bytes))
            }
            Packet::Window(window) => self.window = Some(window),
            Packet::Fill { to, pattern, bytes } => {
                if bytes > PROVEN_FILL {
                    turn.warn(
                        "S10",
                        format!("a fill of {bytes:#x} bytes is untried on user queues"),
                    );
                }
                self.begin_transfer(turn, to, Source::Pattern(pattern), bytes);
            }
            Packet::Write { to, data } => {
                let bytes = size_of_val(data) as u64;
                self.dependences.transfer(turn, to, None, bytes);
                if let Some(watch) = turn.watch() {
                    watch.write_at_once();
                    watch.overwrite(to, bytes);
                }
                turn.memory.write(to, bytemuck::cast_slice(data))?;
            }
            Packet::Fence { address, value } => {
                self.announce(turn);
                turn.store(address, Width::Dword, value.into())?;
            }
            Packet::Trap { context } => turn.interrupt(context),
            Packet::Poll(wait) => {
                wait.begin(turn)?;
                self.poll = Some(wait);
            }
            Packet::AtomicAdd { address, operand } => {
                self.announce(turn);
                turn.watch().inspect(|watch| watch.overwrite(address, 8));
                if turn.is_off_card(address)? && !turn.queue.gpu.config.pcie_atomics {
                    turn.error(
                        "K19",
                        format!("an atomic on {address:#x} is lost: no PCIe atomics"),
                    );
                } else {
                    turn.memory
                        .update(address, Width::Qword, &mut |old| old.wrapping_add(operand))?;
                }
            }
            Packet::Timestamp { address } => turn.stamp(address)?,
            Packet::CacheControl { control } => {
                turn.hang_if_rejected(Rejected::SDMA_GCR)?;
                turn.operate_caches(control);
            }
        }
        Ok(())
    }

    fn begin_copy(&mut self, turn: &Turn<'_>, to: u64, from: u64, bytes: u64) {
        let gpu = &turn.queue.gpu;
        if bytes > gpu.chip.proven_copy_bytes {
            turn.warn(
                "C19",
                format!("a copy of {bytes:#x} bytes is untried on this chip's user queues"),
            );
        }
        let is_foreign = |buffer| Place::of(buffer) != Place::Vram(gpu.index);
        let is_own = |buffer| !is_foreign(buffer);
        if gpu.chip.first_engine_only_uploads
            && turn.queue.engine == EngineId::Sdma(0)
            && turn.memory.translate(from, Use::Read).is_ok_and(is_own)
            && turn.memory.translate(to, Use::Write).is_ok_and(is_foreign)
        {
            turn.warn(
                "C20",
                format!(
                    "engine 0 copies out of the GPU, to {to:#x}, which ROCr forbids on this chip"
                ),
            );
        }
        self.begin_transfer(turn, to, Source::Memory(from), bytes);
    }

    fn begin_transfer(&mut self, turn: &Turn<'_>, to: u64, source: Source, bytes: u64) {
        self.dependences.transfer(turn, to, source.address(), bytes);
        self.transfers.begin(turn, to, source, bytes);
    }

    /// The transfers have ended, and nothing later can overtake them (S4).
    fn barrier(&mut self, turn: &Turn<'_>) {
        self.dependences.barrier();
        turn.watch().inspect(|watch| watch.drain());
    }

    /// Comes before a write that waits for the transfers (S5).
    fn announce(&mut self, turn: &Turn<'_>) {
        self.barrier(turn);
        turn.watch().inspect(|watch| watch.announce(watch.now()));
    }
}
