//! Finds an object by the number under which a recording names it.

use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use crate::host::sync::lock;

pub(super) struct Directory<T>(Mutex<FxHashMap<u64, Weak<T>>>);

impl<T> Directory<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn insert(&self, number: u64, object: &Arc<T>) {
        lock(&self.0).insert(number, Arc::downgrade(object));
    }

    pub fn remove(&self, number: u64) {
        lock(&self.0).remove(&number);
    }

    pub fn find(&self, number: u64) -> Arc<T> {
        let found = lock(&self.0).get(&number).and_then(Weak::upgrade);
        found.expect("the API records only live objects of this platform")
    }
}
