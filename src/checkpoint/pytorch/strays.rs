//! Names the data that the walk has not come to, so that none is left out in silence: a tensor that
//! is an attribute of a module, of a dictionary or of another tensor, or a key; or a bare storage.
//!
//! It follows every reference in the pickle, whatever that means in Python.

use rustc_hash::FxHashMap;

use super::findings::{Findings, Step};
use super::meaning::holds_data;
use crate::checkpoint::error::Result;
use crate::checkpoint::memory;
use crate::checkpoint::pickle::{Identity, Kind, Pickle, Value};

/// A module's members are named without these, as in its state dictionary.
const MODULE_DICTIONARIES: [&[u8]; 3] = [b"_modules", b"_parameters", b"_buffers"];

#[derive(Clone, Copy)]
struct Place {
    value: Value,
    /// The last step of its name, by its position in [`Search::steps`].
    name: Option<usize>,
    /// Whether it is among a call's arguments or an object's state, whose positions name nothing.
    is_internal: bool,
}

struct Search<'p, 'a> {
    pickle: &'p Pickle<'a>,
    /// Breadth first, so that everything gets its shortest name.
    places: Vec<Place>,
    /// Each with the one before it.
    steps: Vec<(Step, Option<usize>)>,
    seen: FxHashMap<Identity, ()>,
}

pub(super) fn name_the_rest(pickle: &Pickle<'_>, findings: &mut Findings) -> Result<()> {
    let is_stray = |findings: &Findings, value| {
        !findings.has_accounted_for(value) && holds_data(pickle, value)
    };
    let ids = (0..pickle.persistent_ids.len()).map(Value::Persistent);
    if !ids.chain((0..pickle.objects.len()).map(Value::Object)).any(|it| is_stray(findings, it)) {
        return Ok(());
    }
    let mut search =
        Search { pickle, places: Vec::new(), steps: Vec::new(), seen: FxHashMap::default() };
    search.add(Place { value: pickle.root, name: None, is_internal: false }, None)?;
    let (mut next, mut named) = (0, FxHashMap::default());
    while let Some(&place) = search.places.get(next) {
        next += 1;
        if !is_stray(findings, place.value) {
            search.look_inside(place)?;
            continue;
        }
        findings.account_for(place.value);
        // A sparse tensor has several storages, and one name.
        memory::require_for_map(&named, 1)?;
        if named.insert(place.name, ()).is_none() {
            let reason = match place {
                Place { value: Value::Persistent(_), is_internal: false, .. } => {
                    "it is a bare storage; save a tensor of it"
                }
                _ => {
                    "it is an attribute or a key, which no state_dict() has; save it under a key of its own"
                }
            };
            findings.skip(pickle, &search.path_to(place)?, reason)?;
        }
    }
    Ok(())
}

impl Search<'_, '_> {
    fn look_inside(&mut self, place: Place) -> Result<()> {
        let (pickle, name) = (self.pickle, place.name);
        let at = |value, is_internal| Place { value, name, is_internal };
        let index = |position: usize| (Value::Int(position as i64), position);
        for (position, &item) in pickle.tuple(place.value).unwrap_or_default().iter().enumerate() {
            self.add(at(item, place.is_internal), (!place.is_internal).then(|| index(position)))?;
        }
        let Some(object) = pickle.object(place.value) else { return Ok(()) };
        if object.kind == Kind::Dict {
            for (position, &[key, value]) in pickle.pairs(place.value).iter().enumerate() {
                let is_named =
                    pickle.text(key).is_none_or(|key| !MODULE_DICTIONARIES.contains(&key));
                self.add(at(value, false), is_named.then_some((key, position)))?;
                self.add(at(key, true), Some((Value::Opaque, position)))?;
            }
        } else {
            for (position, &item) in object.items.iter().enumerate() {
                self.add(at(item, false), Some(index(position)))?;
            }
        }
        [object.maker, object.arguments, object.state]
            .into_iter()
            .try_for_each(|part| self.add(at(part, true), None))
    }

    fn add(&mut self, mut place: Place, step: Option<Step>) -> Result<()> {
        memory::require_for_map(&self.seen, 1)?;
        let is_new = match self.pickle.identity(place.value) {
            Some(identity) => self.seen.insert(identity, ()).is_none(),
            None => matches!(place.value, Value::Persistent(_)),
        };
        if !is_new {
            return Ok(());
        }
        if let Some(step) = step {
            memory::push(&mut self.steps, (step, place.name))?;
            place.name = Some(self.steps.len() - 1);
        }
        memory::push(&mut self.places, place)
    }

    fn path_to(&self, place: Place) -> Result<Vec<Step>> {
        let mut path = Vec::new();
        for last in std::iter::successors(place.name, |&last| self.steps[last].1) {
            memory::push(&mut path, self.steps[last].0)?;
        }
        path.reverse();
        Ok(path)
    }
}
