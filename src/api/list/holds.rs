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

use super::lease::{Lease, Leases};
use crate::backend::Hold;

/// The key of a place that names nothing, such as a scalar argument.
const NOTHING: usize = 0;
const RECENT: usize = 16;

#[derive(Default)]
pub(crate) struct Holds {
    /// For each place in the list, the address of the object that it names.
    keys: Vec<usize>,
    /// Each named object, and the number of places that name it.
    objects: FxHashMap<usize, (Hold, usize)>,
    /// Those numbers cover only this many places. Only a patch needs them, so recording saves the
    /// time of counting, and the next patch catches up.
    counted: usize,
    /// A small cache of keys that `objects` is known to have, which saves most look-ups.
    recent: [usize; RECENT],
    leases: Leases,
}

impl Holds {
    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn push<T: Any + Send + Sync>(&mut self, object: Option<&Arc<T>>) {
        let key = key_of(object);
        if let Some(object) = object.filter(|_| self.recent[recent_index(key)] != key) {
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
                self.recent[recent_index(before)] = NOTHING;
                self.leases.release(entry.remove().0);
            }
        }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        (self.counted, self.recent) = Default::default();
        self.leases.release_all(self.objects.drain().map(|(_, (object, _))| object));
    }

    /// What a submission must keep until it has finished. `spare` supplies an unused lease.
    #[inline]
    pub fn lease(&mut self, spare: impl FnMut() -> Lease) -> &Lease {
        self.leases.for_submission(spare)
    }

    /// Makes sure that the object is held, and returns the number of places counted for it.
    fn retain<T: Any + Send + Sync>(&mut self, object: &Arc<T>) -> &mut usize {
        let key = key_of(Some(object));
        self.recent[recent_index(key)] = key;
        let (_, uses) = self.objects.entry(key).or_insert_with(|| (object.clone(), 0));
        uses
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        self.clear();
    }
}

fn key_of<T>(object: Option<&Arc<T>>) -> usize {
    object.map_or(NOTHING, |object| Arc::as_ptr(object).addr())
}

#[inline]
fn recent_index(key: usize) -> usize {
    FxBuildHasher.hash_one(key) as usize % RECENT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_named_or_in_flight_is_held_and_nothing_else_once_that_has_run() {
        let (objects, mut rng) =
            (Vec::from_iter((0..40).map(Arc::new)), fastrand::Rng::with_seed(0));
        let (mut holds, mut named) = (Holds::default(), Vec::new());
        // The leases of one queue's unfinished submissions, each with what it named.
        let mut in_flight = std::collections::VecDeque::<(Lease, Vec<usize>)>::new();
        for _ in 0..5000 {
            let index = rng.usize(..=objects.len());
            match rng.u8(..100) {
                0 => {
                    holds.clear();
                    named.clear();
                }
                1..10 => in_flight.push_back((holds.lease(Lease::default).clone(), named.clone())),
                10..25 => drop(in_flight.pop_front()),
                25..80 if !named.is_empty() => {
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
                let is_needed = named.contains(&index)
                    || in_flight.iter().any(|(_, named)| named.contains(&index));
                let is_held = Arc::strong_count(object) > 1;
                assert!(is_held == is_needed || is_held && !in_flight.is_empty());
            }
        }
    }
}
