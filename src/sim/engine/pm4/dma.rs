//! The command processor's own copy engine, which `DMA_DATA` feeds (P26).
//!
//! Its transfers run in order, beside the queue's kernels. Neither a partial flush nor a signal
//! waits for them: only a `DMA_DATA` of no bytes does.

use std::ops::Range;

use crate::sim::config::Rejected;
use crate::sim::engine::transfers::{Source, Transfers};
use crate::sim::engine::turn::{Outcome, Turn};

/// The most that Mesa puts in one packet on gfx11 and later.
const PROVEN_BYTES: u64 = 32767;

#[derive(Default)]
pub struct Dma {
    pub transfers: Transfers,
    /// What the latest transfer writes, until a drain.
    last_written: Range<u64>,
}

impl Dma {
    pub fn begin(
        &mut self,
        turn: &Turn<'_>,
        to: u64,
        source: Source,
        bytes: u64,
        waits_for_writes: bool,
    ) -> Outcome {
        turn.hang_if_rejected(Rejected::DMA_DATA)?;
        if bytes > PROVEN_BYTES {
            turn.warn(
                "P26",
                format!("a DMA_DATA of {bytes} bytes, where Mesa stops at {PROVEN_BYTES}"),
            );
        }
        let written = std::mem::replace(&mut self.last_written, to..to.saturating_add(bytes));
        if let Some(from) = source.address().filter(|_| !waits_for_writes)
            && from.max(written.start) < from.saturating_add(bytes).min(written.end)
        {
            turn.error(
                "P26",
                format!(
                    "a DMA_DATA without RAW_WAIT reads {from:#x}, which the one before it writes"
                ),
            );
        }
        self.transfers.begin(turn, to, source, bytes);
        Ok(())
    }

    /// Notes that the queue has waited for its transfers.
    pub fn drain(&mut self, turn: &Turn<'_>) {
        self.last_written = 0..0;
        turn.watch().inspect(|watch| watch.drain_cp_dma());
    }
}
