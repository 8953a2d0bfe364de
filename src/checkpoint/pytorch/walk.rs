//! Finds a pickle's tensors, and names each by the keys and indices that lead to it.

use rustc_hash::FxHashMap;

use super::Locate;
use super::arrays::Arrays;
use super::findings::{Findings, Step};
use super::meaning::{Meaning, Module, holds_data, meaning};
use super::rebuild::rebuild;
use crate::checkpoint::error::{Result, escape};
use crate::checkpoint::pickle::{Identity, Pickle, Value};
use crate::checkpoint::tensor::Rank;
use crate::checkpoint::{limits, memory};

enum State {
    /// The walk is inside it, so to enter it again would be a cycle.
    Entered,
    /// It gave nothing, and would not the next time. That keeps shared parts from multiplying.
    Barren,
}

struct Walk<'p, 'a> {
    pickle: &'p Pickle<'a>,
    locate: Locate<'p>,
    findings: Findings,
    arrays: Arrays,
    /// Spelled out only for what is found.
    path: Vec<Step>,
    /// That of a tensor at the end of `path`.
    rank: Rank,
    states: FxHashMap<Identity, State>,
    /// What has been searched on behalf of something that is skipped.
    searched: FxHashMap<Identity, ()>,
    visits: u64,
}

pub(super) fn walk(pickle: &Pickle<'_>, locate: Locate<'_>) -> Result<Findings> {
    let mut walk = Walk {
        pickle,
        locate,
        findings: Findings::new(pickle)?,
        arrays: Arrays::default(),
        path: Vec::new(),
        rank: Rank::Tensor,
        states: FxHashMap::default(),
        searched: FxHashMap::default(),
        visits: 0,
    };
    walk.visit(pickle.root)?;
    Ok(walk.findings)
}

impl<'p> Walk<'p, '_> {
    fn count_visits(&mut self, count: usize) -> Result<()> {
        self.visits += count as u64;
        limits::VISITS.check(self.visits)
    }

    fn visit(&mut self, value: Value) -> Result<()> {
        self.count_visits(1)?;
        let pickle = self.pickle;
        let Some(identity) = pickle.identity(value) else { return Ok(()) };
        if self.states.contains_key(&identity) {
            return Ok(());
        }
        let (name, rebuilt, data) = match meaning(pickle, value) {
            Meaning::Tensor { arguments, has_dtype } => {
                let name = self.findings.name(pickle, &self.path)?;
                let rebuilt =
                    rebuild(pickle, (&name, self.rank), arguments, has_dtype, self.locate)?;
                (name, rebuilt, arguments[0])
            }
            Meaning::Array(array) => {
                let name = self.findings.name(pickle, &self.path)?;
                let rebuilt = self.arrays.rebuild(pickle, &name, array)?;
                (name, rebuilt, value)
            }
            other => return self.visit_container(value, identity, other),
        };
        self.findings.account_for(data);
        match rebuilt {
            Ok(tensor) => self.findings.contents.add(tensor),
            Err(reason) => {
                self.search(value).and_then(|_| self.findings.contents.skip(&name, &reason))
            }
        }
    }

    fn visit_container(
        &mut self,
        value: Value,
        identity: Identity,
        meaning: Meaning<'p>,
    ) -> Result<()> {
        let before = self.findings.len();
        memory::require_for_map(&self.states, 1)?;
        self.states.insert(identity, State::Entered);
        self.enter(value, meaning)?;
        if self.findings.len() > before {
            self.states.remove(&identity);
        } else if let Some(state) = self.states.get_mut(&identity) {
            *state = State::Barren;
        }
        Ok(())
    }

    fn enter(&mut self, value: Value, meaning: Meaning<'p>) -> Result<()> {
        let pickle = self.pickle;
        match meaning {
            Meaning::Exotic(reason) => {
                self.search(value).and_then(|_| self.findings.skip(pickle, &self.path, reason))
            }
            Meaning::Dict(pairs) => self.descend(pairs.iter().copied()),
            Meaning::Pairs(pairs) => self.descend(pairs.iter().map(|&pair| {
                let pair = pickle.sequence(pair).and_then(|pair| pair.try_into().ok());
                pair.unwrap_or([Value::None; 2])
            })),
            Meaning::List(items) => {
                self.descend(items.iter().zip(0..).map(|(&item, index)| [Value::Int(index), item]))
            }
            Meaning::Module(module) => self.enter_module(&module),
            _ if self.search(value)? => {
                let reason = format!(
                    "its tensors are inside {}; save its state_dict(), or a dictionary of them",
                    describe(pickle, value)
                );
                self.findings.skip(pickle, &self.path, &reason)
            }
            _ => Ok(()),
        }
    }

    fn enter_module(&mut self, module: &Module<'p>) -> Result<()> {
        let pickle = self.pickle;
        let names = || module.transient.iter().filter_map(|&name| pickle.text(name));
        let members = || module.members.into_iter().flatten();
        let keys = members().filter_map(|[key, _]| pickle.text(*key));
        self.count_visits(
            module.transient.len() + names().chain(keys).map(<[u8]>::len).sum::<usize>(),
        )?;
        memory::require(64 * module.transient.len())?;
        let transient: std::collections::HashSet<_> = names().collect();
        let is_transient = |key| pickle.text(key).is_some_and(|key| transient.contains(key));
        let outer = std::mem::replace(&mut self.rank, Rank::Member);
        self.descend(
            members()
                .map(|&[key, member]| [key, if is_transient(key) { Value::None } else { member }]),
        )?;
        self.rank = outer;
        Ok(())
    }

    fn descend(&mut self, pairs: impl Iterator<Item = [Value; 2]>) -> Result<()> {
        for (position, [key, value]) in pairs.enumerate() {
            self.path.push((key, position));
            limits::NESTING.check(self.path.len())?;
            self.visit(value)?;
            self.path.pop();
        }
        Ok(())
    }

    /// Accounts for the data that can be reached from `value`, which is about to be named as
    /// skipped. Returns whether there is any that no earlier search came to.
    fn search(&mut self, value: Value) -> Result<bool> {
        let pickle = self.pickle;
        let (mut pending, mut holds) = (vec![value], false);
        while let Some(next) = pending.pop() {
            self.count_visits(1)?;
            if let Some(identity) = pickle.identity(next) {
                let is_ancestor = matches!(self.states.get(&identity), Some(State::Entered))
                    && Some(identity) != pickle.identity(value);
                memory::require_for_map(&self.searched, 1)?;
                if is_ancestor || self.searched.insert(identity, ()).is_some() {
                    continue;
                }
            }
            if holds_data(pickle, next) {
                self.findings.account_for(next);
                holds = true;
            }
            let object = pickle.object(next);
            let items = object.map_or(pickle.tuple(next).unwrap_or_default(), |it| &it.items);
            memory::reserve(&mut pending, items.len() + 2)?;
            pending.extend(items);
            pending.extend(object.into_iter().flat_map(|it| [it.arguments, it.state]));
        }
        Ok(holds)
    }
}

fn describe(pickle: &Pickle<'_>, value: Value) -> String {
    match pickle.object(value).and_then(|object| pickle.global(object.maker)) {
        Some((module, name)) => {
            let [module, name] = [module, name].map(|part| &part[..part.len().min(100)]);
            format!(
                "an object of {}",
                escape(&String::from_utf8_lossy(&[module, name].join(&b'.')))
            )
        }
        None => "an object of an unknown class".into(),
    }
}
