//! Large copies, with their data verified and, on hardware, their rates checked.

use std::ops::Range;
use std::time::Instant;

use super::context::{Context, Stop, Verdict, ensure, expect_pattern};
use super::peers::share;
use crate::{Buffer, Memory, Result, Vendor};

tests![copy_bandwidth, cross_device_copy_bandwidth, copy_past_4_gib];

const FULL_BYTES: usize = 2_000_000_000;
const VIRTUAL_BYTES: usize = 8_000_000;
/// Neither a whole number of packets nor of words.
const PAST_4_GIB: usize = (4 << 30) + (1 << 20) + 3;

/// The believable rates in GB/s. AMD's are those of the original suite; NVIDIA's reach past HBM3e
/// and NVLink.
struct Rates {
    amd: Range<f64>,
    cuda: Range<f64>,
}

const OWN_RATES: Rates = Rates { amd: 10.0..1000.0, cuda: 10.0..8000.0 };
const PEER_RATES: Rates = Rates { amd: 2.0..50.0, cuda: 2.0..1800.0 };
const ANY_RATE: Rates = Rates { amd: 0.0..f64::INFINITY, cuda: 0.0..f64::INFINITY };

fn copy_bandwidth(cx: &Context<'_>) -> Verdict {
    let len = usual_size(cx).min(room(cx)? / 2);
    measure(cx, &cx.gpu.alloc(len, Memory::Device)?, OWN_RATES)
}

fn cross_device_copy_bandwidth(cx: &Context<'_>) -> Verdict {
    let peer = cx.peer()?;
    let len = usual_size(cx).min(room(cx)?).min(room(&peer)?);
    let (from, pattern) = peer.patterned(Memory::Device, len)?;
    share(&from, cx)?;
    let to = cx.gpu.alloc(len, Memory::Device)?;
    let rate = timed_copy(cx, &to, &from)?;
    expect_pattern("the copy", &to, pattern)?;
    judge(cx, len, rate, PEER_RATES)
}

fn copy_past_4_gib(cx: &Context<'_>) -> Verdict {
    if !cx.large && cx.gpu.info().is_virtual {
        return Err(Stop::Skip("on a virtual GPU it runs with --large".into()));
    }
    if room(cx)? < 2 * PAST_4_GIB {
        return Err(Stop::Skip(format!("it needs {} bytes of device memory", 2 * PAST_4_GIB)));
    }
    measure(cx, &cx.gpu.alloc(PAST_4_GIB, Memory::Device)?, ANY_RATE)
}

fn usual_size(cx: &Context<'_>) -> usize {
    if cx.large || !cx.gpu.info().is_virtual { FULL_BYTES } else { VIRTUAL_BYTES }
}

/// The device memory that a test may take, leaving some for page tables and other programs.
fn room(cx: &Context<'_>) -> Result<usize> {
    Ok(usize::try_from(cx.gpu.available_memory()?).unwrap_or(usize::MAX) / 4096 * 3584)
}

/// Copies a pattern into `to` from the same device.
fn measure(cx: &Context<'_>, to: &Buffer, rates: Rates) -> Verdict {
    let (from, pattern) = cx.patterned(Memory::Device, to.len())?;
    let rate = timed_copy(cx, to, &from)?;
    expect_pattern("the copy", to, pattern)?;
    judge(cx, to.len(), rate, rates)
}

/// In GB/s, by the host's clock from submission to signal.
fn timed_copy(cx: &Context<'_>, to: &Buffer, from: &Buffer) -> Result<f64> {
    let (mut queue, mut list) = (cx.copy_queue()?, cx.gpu.copy_list());
    list.copy(to, from)?;
    // A new queue's first list includes the time to schedule the queue.
    cx.finish(&mut queue, cx.gpu.copy_list())?;
    let start = Instant::now();
    cx.finish(&mut queue, list)?;
    Ok(to.len() as f64 / start.elapsed().as_secs_f64() / 1e9)
}

fn judge(cx: &Context<'_>, len: usize, rate: f64, rates: Rates) -> Verdict {
    let info = cx.gpu.info();
    if info.is_virtual {
        cx.note(format!("{len} bytes verified; a virtual GPU's rate is not checked"));
        return Ok(());
    }
    cx.note(format!("{len} bytes verified, at {rate:.2} GB/s"));
    // An APU's rate is that of the host's memory, which the original suite's bounds are not for.
    // They are not for an Instinct GPU's memory and links either.
    let rates = if info.is_integrated || !info.has_compute { ANY_RATE } else { rates };
    let rates = if info.vendor == Vendor::Amd { rates.amd } else { rates.cuda };
    ensure(rates.contains(&rate), || {
        format!("{len} bytes arrived intact, but at {rate:.2} GB/s, outside {rates:?}")
    })
}
