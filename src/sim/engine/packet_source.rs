//! Taking whole packets out of a run of dwords, whatever holds it and whatever they mean.

use super::turn::{Halt, Outcome, Turn};
use crate::sim::monitor::Report;

/// The size of a packet, in dwords.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub len: u32,
    /// How many of them matter; the body of a NOP is never read.
    pub needed: u32,
}

impl Frame {
    pub fn whole(len: u32) -> Self {
        Self { len, needed: len }
    }

    pub fn header_only(len: u32) -> Self {
        Self { len, needed: 1 }
    }
}

/// Sizes a packet from its first dwords. It is asked again once it has as many as it needed.
pub type Framer = fn(&[u32]) -> Result<Frame, Report>;

/// A ring, an indirect buffer, or the PM4 that an AQL packet stands for.
pub trait PacketSource {
    /// The dwords that have been published and not consumed.
    fn available(&self) -> u64;

    /// Reads the next dwords without consuming them.
    fn peek(&self, turn: &Turn<'_>, into: &mut [u32]) -> Outcome;

    fn consume(&mut self, turn: &Turn<'_>, dwords: u32) -> Outcome;

    /// The report for a packet of `dwords` that runs past what is available.
    fn truncated(&self, dwords: u32) -> Report;

    /// Replaces the report on a bad packet, if the source knows a likelier cause.
    fn diagnose(&self, report: Report) -> Report {
        report
    }

    /// Where the next dword is, for a report.
    fn place(&self) -> String;

    /// Reads the next packet into `dwords` and gives its length, if there is one.
    fn next_packet(
        &self,
        turn: &Turn<'_>,
        framer: Framer,
        dwords: &mut Vec<u32>,
    ) -> Outcome<Option<u32>> {
        if self.available() == 0 {
            return Ok(None);
        }
        let mut frame = Frame::whole(1);
        dwords.clear();
        loop {
            if u64::from(frame.len) > self.available() {
                return Err(self.reject(self.truncated(frame.len), dwords));
            }
            if frame.needed as usize == dwords.len() {
                return Ok(Some(frame.len));
            }
            dwords.resize(frame.needed as usize, 0);
            self.peek(turn, dwords)?;
            frame = framer(dwords).map_err(|report| self.reject(report, dwords))?;
        }
    }

    /// Stops the queue at the next packet, and adds its place and its dwords to the report.
    fn reject(&self, report: Report, dwords: &[u32]) -> Box<Halt> {
        let report = self.diagnose(report);
        let shown = &dwords[..dwords.len().min(10)];
        let message = format!("{}, at {}: {shown:08x?}", report.message, self.place());
        Halt::bad_packet(Report { message, ..report })
    }
}
