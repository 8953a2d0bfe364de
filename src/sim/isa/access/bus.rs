//! The path from waves to GPU memory. Every byte that a wave touches there goes through it.
//!
//! Loads acquire and stores release, which costs nothing on x86 and makes the cache instructions
//! and the waits of a kernel unnecessary on any host.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::footprint::Footprint;
use super::request::{Action, Loaded, Request, misaligned_atomic, set_old};
use crate::sim::bits::{join, sign_extend};
use crate::sim::isa::host;
use crate::sim::isa::memory::{Access, Memory, Window};
use crate::sim::isa::stop::{Cause, Executed};
use crate::sim::isa::wave::{LANES, each_lane, lanes_where};

/// Windows remembered for each kind of access.
const WINDOWS: usize = 8;
const NO_WINDOW: Window = Window { start: 0, len: 0, host: ptr::null_mut() };

/// The address of each lane.
pub type Addresses = [u64; LANES];

pub struct Bus<'a> {
    memory: &'a dyn Memory,
    /// Valid while `memory` is borrowed, by the contract of [`Memory`].
    windows: [[Window; WINDOWS]; 3],
    misses: usize,
    /// Where accesses are recorded, if they are.
    pub footprint: Option<&'a mut Footprint>,
}

impl<'a> Bus<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, windows: [[NO_WINDOW; WINDOWS]; 3], misses: 0, footprint: None }
    }

    #[inline(always)]
    fn window(&mut self, address: u64, access: Access) -> Result<Window, Cause> {
        let known = &self.windows[access as usize];
        match known.iter().find(|window| address.wrapping_sub(window.start) < window.len) {
            Some(&window) => Ok(window),
            None => self.translate(address, access),
        }
    }

    #[inline(never)]
    fn translate(&mut self, address: u64, access: Access) -> Result<Window, Cause> {
        if sign_extend(address, 48) as u64 != address {
            let reason = "it lies outside the 48-bit address space";
            return Err(Cause::IllegalAddress { address, reason });
        }
        let window = self.memory.translate(address, access);
        let window = window.map_err(|fault| Cause::PageFault { address, access, fault })?;
        self.windows[access as usize][self.misses % WINDOWS] = window;
        self.misses += 1;
        Ok(window)
    }

    /// Where the byte at `address` lies in this process.
    #[inline(always)]
    fn host(&mut self, address: u64, access: Access) -> Result<*mut u8, Cause> {
        let window = self.window(address, access)?;
        Ok(window.host.wrapping_add((address - window.start) as usize))
    }

    /// Reads the aligned dword that holds `address`.
    #[inline(always)]
    pub fn dword(&mut self, address: u64, access: Access) -> Result<u32, Cause> {
        let host = self.host(address & !3, access)?;
        // SAFETY: windows are whole pages, so an aligned dword that starts in one lies in it.
        Ok(unsafe { load(host, 4) })
    }

    pub fn fetch(&mut self, address: u64) -> Result<u32, Cause> {
        if let Some(footprint) = &mut self.footprint {
            footprint.code_end = footprint.code_end.max(address.wrapping_add(4));
        }
        self.dword(address, Access::Fetch)
    }

    #[inline(always)]
    pub fn note_scalar(&mut self, address: u64, bytes: u64) {
        if let Some(footprint) = &mut self.footprint {
            footprint.note_scalar(self.memory, address, bytes);
        }
    }

    pub fn note_fence(&mut self) {
        if let Some(footprint) = &mut self.footprint {
            footprint.fenced = true;
        }
    }

    /// Serves `request` for the `lanes`, whose dwords lie `stride` bytes apart.
    #[inline(always)]
    pub fn transfer(
        &mut self,
        request: Request,
        addresses: &Addresses,
        stride: usize,
        lanes: u32,
        loaded: &mut Loaded,
    ) -> Executed {
        if let Some(footprint) = &mut self.footprint
            && request.watched
        {
            host::fastest(
                *footprint,
                #[inline(always)]
                |footprint| footprint.note_lanes(self.memory, request, addresses, stride, lanes),
            );
        }
        host::fastest(
            loaded,
            #[inline(always)]
            |loaded| self.serve(request, addresses, stride, lanes, loaded),
        )
    }

    #[inline(always)]
    fn serve(
        &mut self,
        request: Request,
        addresses: &Addresses,
        stride: usize,
        mut lanes: u32,
        loaded: &mut Loaded,
    ) -> Executed {
        let access = match request.action {
            Action::Load => Access::Read,
            Action::Store(_) => Access::Write,
            Action::Atomic(_) => return self.atomics(request, addresses, stride, lanes, loaded),
        };
        let unit = request.bytes.min(4);
        let span = ((request.bytes - 1) / 4 * stride + unit) as u64;
        // Usually one pass: all lanes that are aligned and in the first one's window go together.
        while lanes != 0 {
            let first = lanes.trailing_zeros() as usize % LANES;
            let window = self.window(addresses[first], access).map_err(|c| c.in_lane(first))?;
            let mut served = lanes
                & lanes_where(|lane| {
                    let offset = addresses[lane].wrapping_sub(window.start);
                    (offset <= window.len - span) & (offset & (unit as u64 - 1) == 0)
                });
            if served & 1 << first == 0 {
                let place =
                    |byte| addresses[first].wrapping_add((byte / 4 * stride + byte % 4) as u64);
                self.bytewise(request, first, place, loaded)?;
                served = 1 << first;
            } else {
                let origin = window.host.wrapping_sub(window.start as usize);
                let host = |lane: usize| origin.wrapping_add(addresses[lane] as usize);
                // SAFETY: the lanes served are aligned, and their whole span is in the window.
                unsafe { copy_lanes(request, host, stride, served, loaded) };
            }
            lanes &= !served;
        }
        Ok(())
    }

    /// Serves a load or store of one lane, whose bytes may lie anywhere.
    #[inline(never)]
    pub fn bytewise(
        &mut self,
        request: Request,
        lane: usize,
        place: impl Fn(usize) -> u64,
        loaded: &mut Loaded,
    ) -> Executed {
        let mut dwords = [0; 4];
        for byte in 0..request.bytes {
            let (dword, shift) = (byte / 4, byte % 4 * 8);
            let mut host = |access| self.host(place(byte), access).map_err(|c| c.in_lane(lane));
            if let Action::Store(rows) = request.action {
                // SAFETY: one byte of a window that may be written.
                unsafe { store(host(Access::Write)?, 1, rows[dword][lane] >> shift) };
            } else {
                // SAFETY: one byte of a window.
                dwords[dword] |= unsafe { load(host(Access::Read)?, 1) } << shift;
            }
        }
        loaded.iter_mut().zip(dwords).for_each(|(row, dword)| row[lane] = dword);
        Ok(())
    }

    #[inline(never)]
    fn atomics(
        &mut self,
        request: Request,
        addresses: &Addresses,
        stride: usize,
        lanes: u32,
        loaded: &mut Loaded,
    ) -> Executed {
        let Action::Atomic(atomic) = request.action else { return Ok(()) };
        let wide = request.bytes == 8;
        for lane in (0..LANES).filter(|lane| lanes & 1 << lane != 0) {
            let address = addresses[lane];
            if wide && stride != 4 {
                let reason = "a 64-bit atomic cannot be swizzled";
                return Err(Cause::IllegalAddress { address, reason }.in_lane(lane));
            }
            if !address.is_multiple_of(request.bytes as u64) {
                return Err(misaligned_atomic(address, lane));
            }
            let host = self.host(address, Access::Write).map_err(|cause| cause.in_lane(lane))?;
            let new = |old| Some(atomic.apply(old, lane, wide, false));
            let (Ok(old) | Err(old)) = if wide {
                // SAFETY: aligned to its size, so wholly in the window, which may be written.
                unsafe { AtomicU64::from_ptr(host.cast()) }.fetch_update(SeqCst, SeqCst, new)
            } else {
                // SAFETY: as above.
                unsafe { AtomicU32::from_ptr(host.cast()) }
                    .fetch_update(SeqCst, SeqCst, |old| new(old.into()).map(|new| new as u32))
                    .map(u64::from)
                    .map_err(u64::from)
            };
            set_old(loaded, lane, old);
        }
        Ok(())
    }
}

/// # Safety
///
/// For each of the `lanes`, `host` is aligned for a dword or for the request if that is smaller,
/// and every dword of the request lies in a window that allows the access.
#[inline(always)]
unsafe fn copy_lanes(
    request: Request,
    host: impl Fn(usize) -> *mut u8,
    stride: usize,
    lanes: u32,
    loaded: &mut Loaded,
) {
    // Compilers rely on an aligned 64-bit access being indivisible.
    let whole = if request.bytes == 8 && stride == 4 {
        lanes & lanes_where(|lane| host(lane).cast::<u64>().is_aligned())
    } else {
        0
    };
    each_lane(whole, |lane| {
        // SAFETY: the caller vouches for the eight bytes, and they are aligned.
        let cell = unsafe { AtomicU64::from_ptr(host(lane).cast()) };
        match request.action {
            Action::Store(rows) => cell.store(join(rows[0][lane], rows[1][lane]), Release),
            _ => set_old(loaded, lane, cell.load(Acquire)),
        }
    });
    let (unit, lanes) = (request.bytes.min(4), lanes & !whole);
    for (dword, to) in loaded.iter_mut().enumerate().take(request.bytes.div_ceil(4)) {
        let host = |lane| host(lane).wrapping_add(dword * stride);
        // SAFETY: the caller vouches for each of these.
        unsafe {
            match request.action {
                Action::Store(rows) => {
                    let from = &rows[dword];
                    each_lane(lanes, |lane| store(host(lane), unit, from[lane]));
                }
                _ => each_lane(lanes, |lane| to[lane] = load(host(lane), unit)),
            }
        }
    }
}

/// # Safety
///
/// `host` is valid for `bytes` bytes, which is 1, 2 or 4, and aligned for them.
#[inline(always)]
unsafe fn load(host: *mut u8, bytes: usize) -> u32 {
    // SAFETY: by the contract; others use this memory through atomics or from another process.
    unsafe {
        match bytes {
            4 => AtomicU32::from_ptr(host.cast()).load(Acquire),
            2 => AtomicU16::from_ptr(host.cast()).load(Acquire).into(),
            _ => AtomicU8::from_ptr(host).load(Acquire).into(),
        }
    }
}

/// # Safety
///
/// As for [`load`], and the memory may be written.
#[inline(always)]
unsafe fn store(host: *mut u8, bytes: usize, value: u32) {
    // SAFETY: by the contract.
    unsafe {
        match bytes {
            4 => AtomicU32::from_ptr(host.cast()).store(value, Release),
            2 => AtomicU16::from_ptr(host.cast()).store(value as u16, Release),
            _ => AtomicU8::from_ptr(host).store(value as u8, Release),
        }
    }
}
