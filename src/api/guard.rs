//! Catches a kernel that reaches outside its buffer, or into one that was dropped.
//!
//! A GPU faults only on an unmapped page. So a guarded buffer gets pages of its own, and lies at their
//! end. Its alignment leaves a few bytes of slack there, and more before it. Those hold a pattern,
//! which is checked.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::api::buffer::{Backing, Buffer, Origin};
use crate::api::device::Device;
use crate::api::names::Name;
use crate::backend::Reservation;
use crate::error::{Error, Result, refuse};
use crate::host::sync::lock;
use crate::host::unwind::log;
use crate::info::Memory;

const PAGE: usize = 4096;
/// What [`Device::alloc`] promises.
const ALIGNMENT: usize = 256;
/// How many dropped buffers keep their addresses unused.
const MOST_QUARANTINED: usize = 1024;
/// Linux frees host memory only when its addresses are given up, so that is bounded too.
const MOST_QUARANTINED_HOST_BYTES: usize = 256 << 20;

/// One platform's guarded buffers.
pub(crate) struct Guard {
    is_on: AtomicBool,
    /// Why `HCQ_GUARD` makes no sense, if it does not.
    setting: Result<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the address of the allocation.
    live: BTreeMap<u64, (Weak<Backing>, Option<Reservation>)>,
    /// From the oldest.
    quarantine: VecDeque<Dropped>,
    quarantined_host_bytes: usize,
    /// The first overrun. It is kept, since it may be found in a drop, which cannot return it.
    overrun: Option<Error>,
}

struct Dropped {
    _addresses: Reservation,
    _names: Vec<Name>,
    host_bytes: usize,
}

/// Where a guarded buffer lies in its allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Placement {
    start: usize,
    len: usize,
    size: usize,
}

impl Placement {
    fn of(len: usize) -> Option<Self> {
        let aligned = len.checked_next_multiple_of(ALIGNMENT)?;
        let size = aligned.max(1).checked_next_multiple_of(PAGE)?;
        // Even an empty buffer starts within its allocation.
        Some(Self { start: size - aligned.max(ALIGNMENT), len, size })
    }

    /// The bytes after the buffer, and those before it.
    fn slack(self) -> [Range<usize>; 2] {
        [self.start + self.len..self.size, 0..self.start]
    }
}

/// What the slack holds at an offset. It is never 0 or 255, and no two neighbours are alike, so that
/// an ordinary value is unlikely to leave it unchanged.
fn pattern(offset: usize) -> u8 {
    0x81 + (offset % 0x7D) as u8
}

impl Guard {
    pub fn from_environment() -> Self {
        let text = std::env::var_os("HCQ_GUARD").unwrap_or_default();
        let is_on = || match text.to_string_lossy().trim() {
            "" | "0" => Ok(false),
            "1" => Ok(true),
            other => refuse!("HCQ_GUARD takes 0 or 1, not {other:?}"),
        };
        let is_on = is_on();
        Self {
            is_on: matches!(is_on, Ok(true)).into(),
            setting: is_on.map(drop),
            state: Mutex::default(),
        }
    }

    pub fn expect_valid_setting(&self) -> Result<()> {
        self.setting.clone()
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub fn set(&self, is_on: bool) {
        self.is_on.store(is_on, Ordering::Relaxed);
    }

    #[cold]
    pub fn alloc(&self, device: &Device, len: usize, memory: Memory) -> Result<Buffer> {
        let placement = Placement::of(len).ok_or_else(|| Error::out_of(memory, len))?;
        device.retire()?;
        let (allocation, addresses) = device
            .reclaiming(|| device.0.backend.alloc_apart(placement.size, memory))
            .map_err(|error| error.asked_for(len))?;
        let part =
            |range, origin| Buffer::new(device.clone(), allocation.clone(), range, memory, origin);
        for slack in placement.slack() {
            let bytes: Vec<u8> = slack.clone().map(pattern).collect();
            part(slack, Origin::Driver).write(0, &bytes)?;
        }
        let buffer = part(placement.start..placement.start + len, Origin::Guarded(placement));
        buffer.set_name(format!("an unlabelled buffer of {len} bytes"));
        lock(&self.state)
            .live
            .insert(allocation.address(), (Arc::downgrade(&buffer.backing), addresses));
        Ok(buffer)
    }

    /// Fails if any buffer has been overrun.
    pub fn check_all(&self) -> Result<()> {
        let live: Vec<_> =
            lock(&self.state).live.values().map(|(buffer, _)| buffer.clone()).collect();
        for buffer in live.iter().filter_map(Weak::upgrade) {
            match self.check(&buffer) {
                // A GPU that has stopped cannot be read, and the others go on.
                Err(Error::Fault { .. }) => {}
                outcome => outcome?,
            }
        }
        self.earlier_overrun()
    }

    /// Fails if this buffer has been overrun, or another is known to have been.
    #[cold]
    pub fn check(&self, buffer: &Backing) -> Result<()> {
        self.earlier_overrun()?;
        let Origin::Guarded(placement) = buffer.origin else { return Ok(()) };
        for slack in placement.slack() {
            let mut bytes = vec![0; slack.len()];
            buffer.read(slack.start, &mut bytes)?;
            if let Some((changed, _)) = slack.zip(bytes).find(|&(at, byte)| byte != pattern(at)) {
                let Placement { start, len, .. } = placement;
                let offset = changed as i64 - start as i64;
                let overrun = Error::Overrun { buffer: buffer.name_of(start, len), len, offset };
                log!(error, "{overrun}");
                return Err(lock(&self.state).overrun.get_or_insert(overrun).clone());
            }
        }
        Ok(())
    }

    fn earlier_overrun(&self) -> Result<()> {
        lock(&self.state).overrun.clone().map_or(Ok(()), Err)
    }

    /// Checks a buffer that is about to be freed, and keeps its addresses from being used again.
    #[cold]
    pub fn quarantine(&self, buffer: &Backing, placement: Placement) {
        // An overrun is kept for the next check, and a GPU that has stopped says so itself.
        let _ = self.check(buffer);
        let names = buffer.take_names();
        names.iter().for_each(|name| name.append(", which was dropped"));
        let state = &mut *lock(&self.state);
        let Some((_, Some(addresses))) = state.live.remove(&buffer.allocation.address()) else {
            return;
        };
        let host_bytes = if buffer.memory == Memory::Host { placement.size } else { 0 };
        state.quarantine.push_back(Dropped { _addresses: addresses, _names: names, host_bytes });
        state.quarantined_host_bytes += host_bytes;
        while (state.quarantine.len() > MOST_QUARANTINED
            || state.quarantined_host_bytes > MOST_QUARANTINED_HOST_BYTES)
            && let Some(oldest) = state.quarantine.pop_front()
        {
            state.quarantined_host_bytes -= oldest.host_bytes;
        }
    }
}
