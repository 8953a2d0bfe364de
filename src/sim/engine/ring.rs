//! A queue's ring, with its write pointer, read pointer and doorbell.

use super::packet_source::PacketSource;
use super::turn::{Halt, Outcome, Turn};
use super::{EngineId, QueueSetup};
use crate::sim::memory::{Use, Width};
use crate::sim::monitor::Report;

/// What a ring's pointers count (Q15).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    /// PM4. The read pointer has 32 bits and wraps with the ring (Q16).
    Dwords,
    /// SDMA. The read pointer has 64 bits and never wraps (Q17).
    Bytes,
}

/// All positions are in dwords since the queue was made.
pub struct Ring {
    unit: Unit,
    base: u64,
    size: u64,
    consumed: u64,
    /// The write pointer when it was last read.
    written: u64,
    /// The last doorbell.
    rung: u64,
    /// How far the hazard checks know when the packets were submitted.
    informed: u64,
}

impl Ring {
    pub fn new(queue: &QueueSetup) -> Self {
        let unit = if queue.engine == EngineId::Compute { Unit::Dwords } else { Unit::Bytes };
        let size = u64::from(queue.ring_bytes / 4);
        Self { unit, base: queue.ring, size, consumed: 0, written: 0, rung: 0, informed: 0 }
    }

    /// Pointer units in a dword.
    fn scale(&self) -> u64 {
        if self.unit == Unit::Bytes { 4 } else { 1 }
    }

    /// Looks for new packets.
    ///
    /// Only the doorbell wakes an empty queue, so forgetting it shows. A queue that is awake
    /// follows the write pointer, so moving that too early shows too (Q19).
    pub fn poll(&mut self, turn: &Turn<'_>) -> Outcome {
        let doorbell = turn.queue.doorbell.take().map_err(Halt::stuck)?;
        // Linux has an SDMA 4 engine poll no write pointer, so it learns only from its doorbell (C19).
        let polls = self.unit == Unit::Dwords || !turn.queue.gpu.chip.generation.has_sdma_4;
        if doorbell.is_none() && (self.available() == 0 || !polls) {
            return Ok(());
        }
        let pointer = turn.memory.load(turn.queue.write_pointer, Width::Qword)?;
        let mut written = self.position("write pointer", pointer, self.written)?;
        if let Some(value) = doorbell {
            self.rung = self.position("doorbell", value, self.rung)?;
            if self.rung > written {
                let message =
                    format!("the doorbell {value} is ahead of the write pointer {pointer}");
                return Err(Halt::stuck(Report::error("Q19", message)));
            }
        }
        if !polls {
            written = self.rung;
        }
        if written - self.consumed >= self.size {
            let rule = if self.unit == Unit::Dwords { "Q16" } else { "Q17" };
            let (unread, size) = (written - self.consumed, self.size);
            let message = format!("the ring of {size} dwords is overrun: {unread} are unread");
            return Err(Halt::stuck(Report::error(rule, message)));
        }
        if std::mem::replace(&mut self.written, written) != written {
            turn.hesitate();
        }
        Ok(())
    }

    fn position(&self, name: &str, value: u64, previous: u64) -> Outcome<u64> {
        let scale = self.scale();
        let problem = if !value.is_multiple_of(scale) {
            "is not the byte count of whole dwords".into()
        } else if value / scale < previous {
            format!("went back from {}, and must never wrap", previous * scale)
        } else {
            return Ok(value / scale);
        };
        Err(Halt::stuck(Report::error("Q15", format!("the {name} {value} {problem}"))))
    }

    /// Checks, as the queue is destroyed, that the client rang for all that it wrote.
    pub fn check_announced(&mut self, turn: &Turn<'_>) -> Outcome {
        self.poll(turn)?;
        let pointer = turn.memory.load(turn.queue.write_pointer, Width::Qword)?;
        if pointer != self.rung * self.scale() {
            return Err(Halt::stuck(turn.queue.doorbell.explain_silence(pointer)));
        }
        Ok(())
    }

    /// Whether the next `dwords` run over the ring's end.
    pub fn straddles(&self, dwords: u32) -> bool {
        self.offset() + u64::from(dwords) > self.size
    }

    fn offset(&self) -> u64 {
        self.consumed & (self.size - 1)
    }
}

impl PacketSource for Ring {
    fn available(&self) -> u64 {
        self.written - self.consumed
    }

    fn peek(&self, turn: &Turn<'_>, into: &mut [u32]) -> Outcome {
        let offset = self.offset();
        let (head, tail) = into.split_at_mut(into.len().min((self.size - offset) as usize));
        let address = self.base.wrapping_add(offset * 4);
        turn.memory.read(address, bytemuck::cast_slice_mut(head), Use::Command)?;
        Ok(turn.memory.read(self.base, bytemuck::cast_slice_mut(tail), Use::Command)?)
    }

    /// Frees the space at once: the read pointer says nothing about completion (Q18).
    fn consume(&mut self, turn: &Turn<'_>, dwords: u32) -> Outcome {
        let end = self.consumed + u64::from(dwords);
        if self.consumed < self.rung && self.rung < end {
            let value = self.rung * self.scale();
            turn.error("Q15", format!("the doorbell {value} points into a packet, not after one"));
        }
        if self.consumed >= self.informed
            && let Some(watch) = turn.watch()
        {
            let scale = self.scale();
            self.informed = watch.inform_at(self.consumed * scale, self.written * scale) / scale;
        }
        self.consumed = end;
        let (width, value) = match self.unit {
            Unit::Dwords => (Width::Dword, self.offset()),
            Unit::Bytes => (Width::Qword, self.consumed * 4),
        };
        Ok(turn.memory.store(turn.queue.read_pointer, width, value)?)
    }

    fn truncated(&self, dwords: u32) -> Report {
        let available = self.available();
        Report::error(
            "Q19",
            format!("only {available} of a packet's {dwords} dwords are published"),
        )
    }

    fn diagnose(&self, report: Report) -> Report {
        if self.unit == Unit::Bytes || report.rule != "P2" || self.written != self.consumed * 4 {
            return report;
        }
        let message = format!("the write pointer {} counts bytes, not dwords", self.written);
        Report::error("Q15", message)
    }

    fn place(&self) -> String {
        format!("ring dword {:#x}", self.offset())
    }
}
