//! Turns a list's commands into packets as they are recorded, and patches those packets in place.

mod argument_block;
mod command_buffers;
pub mod compute;
pub mod copy;
pub mod kernel;
mod occupancy;
mod overlap;
pub mod pm4_words;
mod upload;

use crate::amd::packets::{RingFormat, text};
use crate::host::unwind::{contain, log};

/// Logs each packet, if anyone listens. `place` names the ring or buffer that they go to.
#[inline]
pub fn log_packets(place: &str, format: RingFormat, words: &[u32]) {
    #[cold]
    fn log_each(place: &str, format: RingFormat, words: &[u32]) {
        for (_, text) in text::describe(format, words) {
            log!(trace, target: "hcq::packet", "{place}: {text}");
        }
    }
    if contain(|| tracing::enabled!(target: "hcq::packet", tracing::Level::TRACE)) == Some(true) {
        log_each(place, format, words);
    }
}
