//! The instruction cache. It knows code only by its GPU address, so it can hold a kernel whose
//! buffer has been freed and replaced.

use rustc_hash::FxHashMap;

use crate::sim::memory::{GpuMemory, Use};

/// The most that is kept of one kernel, and of all.
const KERNEL_BYTES: u64 = 32 << 10;
const ALL_BYTES: usize = 4 << 20;

/// The kernels that have run since the last `GLI_INV`, each from its entry as far as it was
/// fetched.
#[derive(Default)]
pub struct FetchedCode {
    kernels: FxHashMap<u64, Vec<u8>>,
    bytes: usize,
    present: Vec<u8>,
}

impl FetchedCode {
    pub fn clear(&mut self) {
        self.kernels.clear();
        self.bytes = 0;
    }

    pub fn extend(&mut self, entry: u64, end: u64, memory: &GpuMemory<'_>) {
        let len = end.saturating_sub(entry);
        if len == 0 {
            return;
        }
        let Ok(buffer) = memory.translate(entry, Use::Execute) else { return };
        if self.bytes > ALL_BYTES {
            self.clear();
        }
        let code = self.kernels.entry(entry).or_default();
        let len = (len.min(KERNEL_BYTES).min(buffer.end() - entry) as usize).max(code.len());
        self.bytes += len - code.len();
        code.resize(len, 0);
        if memory.read(entry, code, Use::Read).is_err() {
            code.clear();
        }
    }

    /// The first address at which the kernel differs from what the cache has.
    pub fn first_change(&mut self, entry: u64, memory: &GpuMemory<'_>) -> Option<u64> {
        let code = self.kernels.get(&entry)?;
        self.present.resize(code.len(), 0);
        memory.read(entry, &mut self.present, Use::Read).ok()?;
        if *code == self.present {
            return None;
        }
        let offset = code.iter().zip(&self.present).position(|(old, new)| old != new)?;
        Some(entry + offset as u64)
    }
}
