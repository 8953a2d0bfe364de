//! The memory that holds indirect buffers, found by its address so that a timeout can show it.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::pool::Block;
use crate::backend::Hold;
use crate::host::sync::lock;

/// Keeps no image alive, and none from being reused.
#[derive(Default)]
pub(super) struct Images(Mutex<Vec<Weak<dyn Any + Send + Sync>>>);

/// The lock keeps a timeout from reading an image while its list rewrites it.
pub(super) fn new(block: Block) -> Hold {
    Arc::new(Mutex::new(block))
}

#[inline]
pub(super) fn open(image: &Hold) -> MutexGuard<'_, Block> {
    lock(image.downcast_ref().expect("an image is a locked block"))
}

impl Images {
    pub fn add(&self, image: &Hold) {
        let mut images = lock(&self.0);
        if images.len() == images.capacity() {
            images.retain(|image| image.strong_count() > 0);
            // So that the next sweep is as far off as this one was long.
            let live = images.len();
            images.reserve(live);
        }
        images.push(Arc::downgrade(image));
    }

    /// Gives nothing unless all the words lie in one live image.
    pub fn read(&self, address: u64, words: usize) -> Option<Vec<u32>> {
        let known = lock(&self.0).clone();
        known.iter().filter_map(Weak::upgrade).find_map(|image| {
            let block = open(&image);
            let start = usize::try_from(address.checked_sub(block.address())?).ok()?;
            let inside = start.is_multiple_of(4) && start.checked_add(words * 4)? <= block.len;
            let word = |index: usize| block.bo.word(block.offset + start + index * 4).load(Relaxed);
            inside.then(|| (0..words).map(word).collect())
        })
    }
}
