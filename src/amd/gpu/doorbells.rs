//! A GPU's doorbell pages, which Linux may take away at any moment (Q13, Q23).
//!
//! It does so when it resets the GPU. A store to them then raises SIGBUS, before any event has told
//! of the reset. So a handler puts plain memory in their place; the store goes nowhere, and the next
//! wait reports the reset. Any other SIGBUS goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::amd::kfd::Kfd;
use crate::amd::memory::address_range::{AddressRange, PAGE};
use crate::error::{Result, refuse};

/// A process has two pages of 64-bit doorbells on each GPU (Q13).
const BYTES: usize = 0x2000;

/// Where the doorbell pages of each open GPU start, or 0. These are atomics because a signal handler
/// may take no lock.
static GUARDED: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];
/// `None` within means that no handler was installed, and none will be.
static EARLIER_ACTION: OnceLock<Option<SigAction>> = OnceLock::new();

/// Keeps hcq from installing its SIGBUS handler, for a program that must own every signal.
///
/// The first AMD queue installs that handler, so call this before opening a device. Without it, a
/// submission just after Linux has reset the GPU raises SIGBUS instead of giving an error.
pub fn decline_sigbus_handler() -> Result<()> {
    if EARLIER_ACTION.get_or_init(|| None).is_some() {
        refuse!("the SIGBUS handler is already installed; decline it before opening a device");
    }
    Ok(())
}

pub struct Doorbells {
    pages: AddressRange,
    guard: Option<&'static AtomicUsize>,
}

impl Doorbells {
    /// `offset` is that of any queue's doorbell on the GPU.
    pub fn map(kfd: &Kfd, offset: u64) -> Result<Self> {
        let pages = AddressRange::reserve(kfd, BYTES, PAGE)?;
        // SAFETY: the range is new.
        unsafe { kfd.map_doorbells(pages.bytes(), offset & !(BYTES as u64 - 1)) }?;
        EARLIER_ACTION.get_or_init(|| {
            let handler = SigHandler::SigAction(on_bus_error);
            let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
            // SAFETY: the handler uses only atomics and plain system calls.
            unsafe { sigaction(Signal::SIGBUS, &action) }.ok()
        });
        let start = pages.address() as usize;
        let claim = |slot: &&AtomicUsize| {
            slot.compare_exchange(0, start, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        };
        Ok(Self { pages, guard: GUARDED.iter().find(claim) })
    }

    /// Rings a doorbell, which must be done with one aligned 64-bit store (Q14).
    ///
    /// # Safety
    ///
    /// `offset` is a queue's, its ring holds whole packets up to `write_pointer`, and this is not a
    /// forked child.
    #[inline]
    pub unsafe fn ring(&self, offset: u64, write_pointer: u64) {
        let first = self.pages.bytes().cast::<u64>();
        // SAFETY: the kernel gave an aligned offset within the mapped pages.
        unsafe { first.byte_add(offset as usize % BYTES).write_volatile(write_pointer) };
    }
}

impl Drop for Doorbells {
    fn drop(&mut self) {
        if let Some(slot) = self.guard {
            slot.store(0, Ordering::SeqCst);
        }
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid structure, and any bits are an address.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr().addr()) };
    if is_fault && replace_doorbells_at(address) {
        return;
    }
    let earlier = EARLIER_ACTION.get().copied().flatten();
    match earlier.map_or(SigHandler::SigDfl, |action| action.handler()) {
        SigHandler::SigAction(handler) => handler(signal, info, context),
        SigHandler::Handler(handler) => handler(signal),
        SigHandler::SigIgn if !is_fault => {}
        SigHandler::SigIgn | SigHandler::SigDfl => {
            // SAFETY: the default action runs none of this process's code.
            let _ = unsafe { nix::sys::signal::signal(Signal::SIGBUS, SigHandler::SigDfl) };
            let _ = raise(Signal::SIGBUS);
        }
    }
}

fn replace_doorbells_at(address: usize) -> bool {
    let mut starts = GUARDED.iter().map(|slot| slot.load(Ordering::SeqCst));
    starts.find(|&start| start != 0 && address.wrapping_sub(start) < BYTES).is_some_and(|start| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let start = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: the range is a live `Doorbells`' own, since this thread was storing to it.
        unsafe { libc::mmap(start, BYTES, libc::PROT_WRITE, flags, -1, 0) != libc::MAP_FAILED }
    })
}
