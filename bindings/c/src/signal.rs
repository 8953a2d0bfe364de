//! Signals, tickets and timestamps: order and time.

use std::time::Duration;

use hcq::{SignalRef, Ticket};

use crate::device::hcq_device;
use crate::handle::{create, get};
use crate::pointer::{output, slice};
use crate::status::{Result, guard, hcq_status};

/// A number that queues and the host set and wait for. What was written before it was set is
/// visible after a wait for it.
pub struct hcq_signal;

/// The moment at which a submission has finished, or a signal has reached a value.
pub struct hcq_ticket;

/// A place for a list to write the time.
pub struct hcq_timestamp;

pub(crate) enum Signal {
    Plain(hcq::Signal),
    Timeline(hcq::Timeline),
}

macro_rules! of_either_kind {
    ($signal:expr, $name:ident => $body:expr) => {
        match $signal {
            Signal::Plain($name) => $body,
            Signal::Timeline($name) => $body,
        }
    };
}

impl Signal {
    pub fn as_ref(&self) -> SignalRef<'_> {
        of_either_kind!(self, signal => signal.into())
    }

    pub fn set_label(&self, label: &str) {
        of_either_kind!(self, signal => signal.set_label(label));
    }
}

/// The array and its handles must be as hcq.h asks.
pub(crate) unsafe fn tickets(first: *const *mut hcq_ticket, count: usize) -> Result<Vec<Ticket>> {
    // SAFETY: as the caller promises.
    unsafe { slice(first, count, "the tickets")?.iter().map(|&it| get(it).cloned()).collect() }
}

/// Makes a signal. A timeline has 64 bits and only rises. Any other holds up to 2^31 - 1, and can be
/// lowered while no unfinished work names it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_signal_create(
    device: *const hcq_device,
    is_timeline: bool,
    value: u64,
    signal: *mut *mut hcq_signal,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(signal, || match is_timeline {
            true => Ok(Signal::Timeline(get(device)?.gpu.timeline(value)?)),
            false => Ok(Signal::Plain(get(device)?.gpu.signal(value)?)),
        })
    }
}

/// Gives a signal's value now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_signal_get(signal: *const hcq_signal, value: *mut u64) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        output(value)?.write(of_either_kind!(get(signal)?, signal => signal.value()));
        Ok(())
    })
}

/// Sets a signal from the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_signal_set(signal: *const hcq_signal, value: u64) -> hcq_status {
    // SAFETY: the pointer is as hcq.h asks.
    guard(|| Ok(of_either_kind!(unsafe { get(signal) }?, signal => signal.set(value))?))
}

/// Gives a ticket for the moment at which a signal is at least `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_signal_at(
    signal: *const hcq_signal,
    value: u64,
    ticket: *mut *mut hcq_ticket,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe { create(ticket, || Ok(of_either_kind!(get(signal)?, signal => signal.at(value)))) }
}

/// Waits for a ticket. A timeout of 0 only asks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_wait(ticket: *const hcq_ticket, timeout_ns: u64) -> hcq_status {
    // SAFETY: the pointer is as hcq.h asks.
    guard(|| Ok(unsafe { get(ticket) }?.wait(Duration::from_nanos(timeout_ns))?))
}

/// Waits until one of the tickets is reached, and gives the index of the first that is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_wait_any(
    candidates: *const *mut hcq_ticket,
    count: usize,
    timeout_ns: u64,
    index: *mut usize,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let timeout = Duration::from_nanos(timeout_ns);
        output(index)?.write(Ticket::wait_any(&tickets(candidates, count)?, timeout)?);
        Ok(())
    })
}

/// Makes a timestamp.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_timestamp_create(
    device: *const hcq_device,
    timestamp: *mut *mut hcq_timestamp,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe { create(timestamp, || Ok(get(device)?.gpu.timestamp()?)) }
}

/// Gives the time that a finished list wrote, on the device's clock. Only differences mean anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_timestamp_get(
    timestamp: *const hcq_timestamp,
    nanoseconds: *mut u64,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        output(nanoseconds)?.write(get(timestamp)?.nanoseconds()?);
        Ok(())
    })
}
