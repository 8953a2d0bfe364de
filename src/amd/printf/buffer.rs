//! The buffer to which OpenCL's `printf` appends, as does HIP's with `-mprintf-kind=buffered` (L21).
//!
//! A kernel first reserves room for a record, and then writes it. Nothing marks a record as whole, so
//! the host reads them only when no kernel is running.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::format::{self, Arguments, Words};
use super::transcript::Transcript;
use crate::amd::gpu::Gpu;
use crate::amd::memory::bo::{Bo, Heap};
use crate::error::{Awaited, Result};
use crate::host::sync::lock;

const BYTES: usize = 1 << 20;
// Two words come before the records: how many bytes of them are reserved, and the buffer's size.
const RESERVED: usize = 0;
const SIZE: usize = 4;
const RECORDS: usize = 8;
/// A kernel drops a record that does not fit, and leaves no sign of it. With less room than this
/// left, that is taken to have happened.
const NEARLY_FULL: usize = BYTES - 4096;
/// In the first word of a HIP record, below its size: the format is named by its hash.
const HASHED_FORMAT: u32 = 2;
/// A caller who has waited for a list's last signal can be a moment ahead of its queue's fence.
const FENCE_GRACE: Duration = Duration::from_millis(50);

pub struct PrintfBuffer {
    memory: Bo,
    formats: Formats,
    /// How many bytes of records are already in the transcript.
    read: Mutex<usize>,
    transcript: Arc<Transcript>,
    gpu: Arc<Gpu>,
}

impl PrintfBuffer {
    pub fn new(gpu: &Arc<Gpu>, formats: &[CString], transcript: &Arc<Transcript>) -> Result<Self> {
        let memory = Bo::new(&gpu.vm, Heap::Gtt, BYTES).map_err(|it| it.needed_for("printf"))?;
        memory.word(RESERVED).store(0, Release);
        memory.word(SIZE).store((BYTES - RECORDS) as u32, Release);
        let (formats, transcript) = (Formats::parse(formats), transcript.clone());
        Ok(Self { memory, formats, read: Mutex::new(0), transcript, gpu: gpu.clone() })
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    pub fn read_if_idle(&self) {
        let Gpu { monitor, health, .. } = &*self.gpu;
        let mut read = lock(&self.read);
        // This comes first. Then the kernel that reserved it has ended, if all are idle afterwards.
        let reserved = self.memory.word(RESERVED).load(Acquire);
        let is_idle = || monitor.has_no_kernel_running(health);
        if reserved as usize != *read
            && (monitor.wait(health, None, FENCE_GRACE, is_idle, || Awaited::Idle).is_ok()
                || health.fault().is_some())
        {
            self.read_to(reserved, &mut read);
        }
    }

    fn read_to(&self, reserved: u32, read: &mut usize) {
        let end = (reserved as usize).min(BYTES - RECORDS) / 4 * 4;
        let offsets = (*read..end).step_by(4);
        let words: Vec<_> =
            offsets.map(|at| self.memory.word(RECORDS + at).load(Relaxed)).collect();
        let mut records: &[u8] = bytemuck::cast_slice(&words);
        while let Some(text) = self.formats.render_first(&mut records) {
            self.transcript.append(&text);
        }
        if !records.is_empty() || end > NEARLY_FULL {
            self.transcript.note_loss();
        }
        // A kernel that has started meanwhile goes on where the last one ended.
        let emptied = self.memory.word(RESERVED).compare_exchange(reserved, 0, AcqRel, Acquire);
        *read = if emptied.is_ok() { 0 } else { end };
    }
}

impl Drop for PrintfBuffer {
    /// Work in flight keeps its kernels, and they keep this. So none is running.
    fn drop(&mut self) {
        if self.memory.fork_guard().is_same_process() {
            self.read_to(self.memory.word(RESERVED).load(Acquire), &mut lock(&self.read));
        }
    }
}

/// A program's format strings, from its metadata.
#[derive(Default)]
struct Formats {
    /// OpenCL's, by their number, each with the sizes of its arguments.
    numbered: HashMap<u32, (Vec<usize>, Vec<u8>)>,
    /// HIP's, by their hash.
    hashed: HashMap<u64, Vec<u8>>,
}

impl Formats {
    fn parse(entries: &[CString]) -> Self {
        let mut formats = Self::default();
        entries.iter().for_each(|entry| _ = formats.add(&entry.to_string_lossy()));
        formats
    }

    /// An entry is `NUMBER:COUNT:SIZE:...:FORMAT`, or `0:0:HASH,FORMAT`.
    fn add(&mut self, entry: &str) -> Option<()> {
        if let Some((hash, format)) = entry.strip_prefix("0:0:").and_then(|it| it.split_once(',')) {
            self.hashed.insert(u64::from_str_radix(hash, 16).ok()?, format.into());
            return Some(());
        }
        let mut rest = entry;
        let mut number = || {
            let (digits, after) = rest.split_once(':')?;
            rest = after;
            digits.parse::<u32>().ok()
        };
        let (id, count) = (number()?, number()?);
        let sizes = (0..count).map(|_| Some(number()? as usize)).collect::<Option<_>>()?;
        self.numbered.insert(id, (sizes, unescape(rest).into()));
        Some(())
    }

    /// Takes the first record off `records`, unless it makes no sense.
    fn render_first(&self, records: &mut &[u8]) -> Option<Vec<u8>> {
        let (first, rest) = records.split_first_chunk()?;
        let first = u32::from_le_bytes(*first);
        if self.hashed.is_empty() {
            let (sizes, format) = self.numbered.get(&first)?;
            let (bytes, rest) = rest.split_at_checked(sizes.iter().sum())?;
            *records = rest;
            return Some(format::render(format.as_slice(), &mut SizedArguments { bytes, sizes }));
        }
        let (bytes, rest) = rest.split_at_checked((first as usize >> 2).checked_sub(4)?)?;
        let mut words = Words(bytes);
        let format = match first & HASHED_FORMAT {
            0 => words.string()?,
            _ => self.hashed.get(&u64::from_le_bytes(words.value()?.try_into().ok()?))?,
        };
        *records = rest;
        Some(format::render(format, &mut words))
    }
}

/// Undoes what LLVM does to a format in the metadata.
fn unescape(format: &str) -> String {
    let escapes = ["\\a", "\\b", "\\f", "\\n", "\\r", "\\v", "\\72"];
    let meanings = ["\x07", "\x08", "\x0C", "\n", "\r", "\x0B", ":"];
    escapes.iter().zip(meanings).fold(format.into(), |text, (from, to)| text.replace(from, to))
}

/// Arguments whose sizes the metadata gives.
struct SizedArguments<'a> {
    bytes: &'a [u8],
    sizes: &'a [usize],
}

impl<'a> Arguments<'a> for SizedArguments<'a> {
    fn value(&mut self) -> Option<&'a [u8]> {
        self.bytes.split_off(..*self.sizes.split_off_first()?)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        self.value()?.split(|&byte| byte == 0).next()
    }
}
