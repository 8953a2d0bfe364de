//! What has been found in a pickle so far, and how it is named.

use std::borrow::Cow;

use crate::checkpoint::error::Result;
use crate::checkpoint::pickle::{Pickle, Value};
use crate::checkpoint::tensor::Contents;
use crate::checkpoint::{limits, memory};

/// A key or an index, and its position in case it cannot be spelled.
pub(super) type Step = (Value, usize);

pub(super) struct Findings {
    pub contents: Contents,
    /// For each persistent id and then each object, whether its data is loaded or named as skipped.
    accounted: Vec<u8>,
    persistent_ids: usize,
    name_bytes: usize,
}

impl Findings {
    pub fn new(pickle: &Pickle<'_>) -> Result<Self> {
        let persistent_ids = pickle.persistent_ids.len();
        let accounted = memory::zeros(persistent_ids + pickle.objects.len())?;
        Ok(Self { contents: Contents::default(), accounted, persistent_ids, name_bytes: 0 })
    }

    pub fn len(&self) -> usize {
        self.contents.tensors.len() + self.contents.skipped.len()
    }

    pub fn account_for(&mut self, data: Value) {
        if let Some(place) = self.place_of(data) {
            self.accounted[place] = 1;
        }
    }

    pub fn has_accounted_for(&self, data: Value) -> bool {
        self.place_of(data).is_some_and(|place| self.accounted[place] == 1)
    }

    fn place_of(&self, data: Value) -> Option<usize> {
        match data {
            Value::Persistent(index) => Some(index),
            Value::Object(index) => Some(self.persistent_ids + index),
            _ => None,
        }
    }

    /// The name of what was just found, which counts against the limits.
    pub fn name<'a>(&mut self, pickle: &Pickle<'a>, path: &[Step]) -> Result<Cow<'a, str>> {
        limits::TENSORS.check(self.len() + 1)?;
        let mut name = Cow::Borrowed("");
        for &(key, position) in path {
            memory::require(2 * name.len() + pickle.bytes_to_spell(key))?;
            let key = pickle.spell(key).unwrap_or_else(|| format!("#{position}").into());
            self.name_bytes += key.len() + 1;
            limits::NAMES.check(self.name_bytes)?;
            if name.is_empty() {
                name = key;
            } else {
                name.to_mut().extend([".", &key]);
            }
        }
        Ok(name)
    }

    pub fn skip(&mut self, pickle: &Pickle<'_>, path: &[Step], reason: &str) -> Result<()> {
        let name = self.name(pickle, path)?;
        self.contents.skip(&name, reason)
    }
}
