//! Small allocations, carved out of shared buffer objects so that they cost no ioctl.

use std::sync::{Arc, Mutex};

use super::bo::{Bo, HUGE_PAGE, Heap};
use crate::amd::kfd::Vm;
use crate::error::Result;
use crate::host::sync::lock;

/// A cache line, so that no two signals share one.
const SMALLEST: usize = 64;
pub const LARGEST: usize = 64 << 10;
const CLASSES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;
const SLAB_BYTES: usize = HUGE_PAGE;

/// Hands out blocks whose sizes are powers of two, each aligned to its size.
pub struct Pool {
    vm: Arc<Vm>,
    heap: Heap,
    gpu_ids: Vec<u32>,
    classes: [Mutex<Vec<Slab>>; CLASSES],
}

/// A buffer object cut into blocks of one size.
struct Slab {
    bo: Arc<Bo>,
    /// The offsets of blocks that came back.
    returned: Vec<usize>,
    /// Where the blocks that were never handed out begin.
    untouched: usize,
    /// The number of blocks in use.
    lent: usize,
}

/// Part of a buffer object, or all of one. Its contents start out unspecified.
pub struct Block {
    pub bo: Arc<Bo>,
    pub offset: usize,
    pub len: usize,
    pool: Option<Arc<Pool>>,
}

impl Pool {
    pub fn new(vm: &Arc<Vm>, heap: Heap, gpu_ids: &[u32]) -> Arc<Self> {
        let (vm, gpu_ids) = (vm.clone(), gpu_ids.to_vec());
        Arc::new(Self { vm, heap, gpu_ids, classes: Default::default() })
    }

    /// A block of at least `len` bytes. A large one gets a buffer object of its own.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Block> {
        self.vm.kfd.fork_guard.check()?;
        if len > LARGEST {
            return Ok(self.new_bo(len)?.into());
        }
        let len = len.max(SMALLEST).next_power_of_two();
        let mut slabs = lock(self.class(len));
        let index = match slabs.iter().rposition(|slab| slab.lent < SLAB_BYTES / len) {
            Some(index) => index,
            None => {
                let bo = Arc::new(self.new_bo(SLAB_BYTES)?);
                slabs.push(Slab { bo, returned: Vec::new(), untouched: 0, lent: 0 });
                slabs.len() - 1
            }
        };
        let slab = &mut slabs[index];
        slab.lent += 1;
        let offset = slab.returned.pop().unwrap_or_else(|| {
            slab.untouched += len;
            slab.untouched - len
        });
        Ok(Block { bo: slab.bo.clone(), offset, len, pool: Some(self.clone()) })
    }

    fn give_back(&self, block: &Block) {
        let mut slabs = lock(self.class(block.len));
        let Some(index) = slabs.iter().rposition(|slab| Arc::ptr_eq(&slab.bo, &block.bo)) else {
            return;
        };
        slabs[index].returned.push(block.offset);
        slabs[index].lent -= 1;
        // One empty slab is kept. Otherwise a program that takes and returns one block, when the
        // other slabs are full, would allocate and free a slab each time.
        if slabs[index].lent == 0 && slabs.iter().filter(|slab| slab.lent == 0).count() > 1 {
            slabs.remove(index);
        }
    }

    pub fn free_empty_slabs(&self) {
        self.classes.iter().for_each(|slabs| lock(slabs).retain(|slab| slab.lent > 0));
    }

    /// A buffer object with the pool's heap and mappings.
    pub fn new_bo(&self, len: usize) -> Result<Bo> {
        let bo = Bo::new(&self.vm, self.heap, len)?;
        bo.map_on(&self.gpu_ids)?;
        Ok(bo)
    }

    fn class(&self, len: usize) -> &Mutex<Vec<Slab>> {
        &self.classes[(len / SMALLEST).ilog2() as usize]
    }
}

impl Block {
    pub fn address(&self) -> u64 {
        self.bo.address() + self.offset as u64
    }

    /// The host's view of a GTT block.
    ///
    /// # Safety
    ///
    /// No engine uses the block during the borrow, and this process is not a forked child.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: blocks do not overlap, so only an engine could share these bytes.
        unsafe { std::slice::from_raw_parts_mut(self.bo.bytes(self.offset, self.len), self.len) }
    }
}

impl From<Bo> for Block {
    fn from(bo: Bo) -> Self {
        Self { offset: 0, len: bo.len(), bo: Arc::new(bo), pool: None }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // In a forked child, the pool's lock may be held by a thread that is not there.
        if let Some(pool) = self.pool.as_ref().filter(|_| self.bo.fork_guard().is_same_process()) {
            pool.give_back(self);
        }
    }
}
