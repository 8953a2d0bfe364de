//! Keeps alive the buffers, signals and kernels that a list names.
//!
//! An atomic reference count for each use would be a good part of the cost of recording a launch.
//! So the list takes one reference to each object, however often it names it. A "place" is one such
//! use, such as one argument of one launch.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::backend::{Hold, HoldSet};

/// The key of a place that names nothing, such as a scalar argument.
const NOTHING: usize = 0;
const RECENT: usize = 16;

#[derive(Default)]
pub(crate) struct Holds {
    /// For each place in the list, the address of the object that it names.
    keys: Vec<usize>,
    /// Each named object, and how many of the first `counted` places name it. Only a patch needs
    /// to know, so recording does not count.
    objects: FxHashMap<usize, (Hold, usize)>,
    counted: usize,
    /// A small cache of keys that `objects` is known to have, which saves most look-ups.
    recent: [usize; RECENT],
    /// The set that was last submitted.
    frozen: Option<HoldSet>,
    /// Whether `frozen` has exactly the members of `objects`.
    current: bool,
}

impl Holds {
    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn push<T: Any + Send + Sync>(&mut self, object: Option<&Arc<T>>) {
        let key = key_of(object);
        if let Some(object) = object.filter(|_| self.recent[place_of(key)] != key) {
            self.retain(object);
        }
        self.keys.push(key);
    }

    pub fn replace<T: Any + Send + Sync>(&mut self, place: usize, object: Option<&Arc<T>>) {
        if self.keys[place] == key_of(object) {
            return;
        }
        for key in &self.keys[self.counted..] {
            self.objects.entry(*key).and_modify(|(_, uses)| *uses += 1);
        }
        self.counted = self.keys.len();
        if let Some(object) = object {
            *self.retain(object) += 1;
        }
        let before = std::mem::replace(&mut self.keys[place], key_of(object));
        if let Entry::Occupied(mut entry) = self.objects.entry(before) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
                self.recent[place_of(before)] = NOTHING;
                self.thaw();
            }
        }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.objects.clear();
        (self.counted, self.recent) = Default::default();
        self.thaw();
    }

    /// The set for a submission. `spare` supplies an empty one, to save an allocation.
    pub fn freeze(&mut self, spare: impl FnOnce() -> HoldSet) -> &HoldSet {
        if !self.current {
            self.thaw();
        }
        let frozen = self.frozen.get_or_insert_with(spare);
        if !self.current {
            Arc::make_mut(frozen).extend(self.objects.values().map(|(hold, _)| hold.clone()));
            self.current = true;
        }
        frozen
    }

    /// Makes sure that the object is held, and returns the number of places counted for it.
    fn retain<T: Any + Send + Sync>(&mut self, object: &Arc<T>) -> &mut usize {
        let key = key_of(Some(object));
        self.recent[place_of(key)] = key;
        let (_, uses) = self.objects.entry(key).or_insert_with(|| {
            self.current = false;
            (object.clone(), 0)
        });
        uses
    }

    /// Gives up the set that was last submitted. It is emptied for reuse, unless a queue still has it.
    fn thaw(&mut self) {
        self.current = false;
        match self.frozen.as_mut().and_then(Arc::get_mut) {
            Some(set) => set.clear(),
            None => self.frozen = None,
        }
    }
}

fn key_of<T>(object: Option<&Arc<T>>) -> usize {
    object.map_or(NOTHING, |object| Arc::as_ptr(object).addr())
}

#[inline]
fn place_of(key: usize) -> usize {
    FxBuildHasher.hash_one(key) as usize % RECENT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_what_is_named_is_held() {
        let (objects, mut rng) =
            (Vec::from_iter((0..40).map(Arc::new)), fastrand::Rng::with_seed(0));
        let (mut holds, mut named) = (Holds::default(), Vec::new());
        for _ in 0..20_000 {
            let index = rng.usize(..=objects.len());
            match rng.u8(..100) {
                0 => {
                    holds.clear();
                    named.clear();
                }
                1..70 if !named.is_empty() => {
                    let place = rng.usize(..named.len());
                    holds.replace(place, objects.get(index));
                    named[place] = index;
                }
                _ => {
                    holds.push(objects.get(index));
                    named.push(index);
                }
            }
            for (index, object) in objects.iter().enumerate() {
                assert_eq!(Arc::strong_count(object) > 1, named.contains(&index));
            }
        }
    }
}
