//! Puts names to the addresses in faults, timeouts and the virtual GPU's reports.
//!
//! Backends and the simulator know only addresses. The names are added to their words here, and only
//! when something has gone wrong.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::code_object::lines::Lines;
use crate::host::fork::ForkGuard;
use crate::host::sync::lock;

const PAGE: u64 = 4096;
/// An address less than this far past a buffer's end is taken for an overrun of that buffer.
const NEAR: u64 = PAGE;

/// What the addresses of one platform stand for.
#[derive(Default)]
pub(crate) struct Names(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// By a number that is never used again.
    all: BTreeMap<u64, (Range<u64>, String)>,
    /// For the entries that are kernels: the address of the program, and its line tables.
    lines: BTreeMap<u64, (u64, Arc<Lines>)>,
    next: u64,
}

/// An entry, which is removed when this is dropped.
pub(crate) struct Name {
    names: Arc<Names>,
    number: u64,
    fork_guard: ForkGuard,
}

/// The words for a thing of some kind, such as `the buffer "keys"`.
pub(crate) fn labelled(kind: &str, label: &str) -> String {
    format!("the {kind} {label:?}")
}

impl Names {
    /// The caller has ruled out a forked child.
    pub fn add(self: &Arc<Self>, addresses: Range<u64>, text: String) -> Name {
        let Entries { all, next, .. } = &mut *lock(&self.0);
        *next += 1;
        all.insert(*next, (addresses, text));
        Name { names: self.clone(), number: *next, fork_guard: ForkGuard::new() }
    }

    /// The smallest thing that has this address, or else the one that ends just before it.
    pub fn describe(&self, address: u64) -> Option<String> {
        let entries = lock(&self.0);
        let near = entries
            .all
            .values()
            .filter(|(range, _)| (range.start..range.end.saturating_add(NEAR)).contains(&address));
        // A kernel or a signal is known by its first byte alone, and has no end to overrun.
        let candidates =
            near.filter(|(range, _)| range.end - range.start > 1 || range.start == address);
        let (range, name) = candidates.min_by_key(|(range, _)| {
            ((address + 1).saturating_sub(range.end), range.end - range.start)
        })?;
        Some(match address.checked_sub(range.end) {
            Some(distance) => format!("{address:#x} is {distance} bytes past the end of {name}"),
            None if address == range.start => format!("{address:#x} is {name}"),
            None => format!("{address:#x} is byte {} of {name}", address - range.start),
        })
    }

    /// The same for a page fault, of which Linux tells only the page.
    pub fn describe_page(&self, page: u64) -> Option<String> {
        self.describe(page).or_else(|| {
            let entries = lock(&self.0);
            let mut all = entries.all.values();
            let (_, name) = all.find(|(range, _)| range.start / PAGE == page / PAGE)?;
            Some(format!("the page at {page:#x} has the start of {name}"))
        })
    }

    fn source_line(&self, address: u64) -> Option<String> {
        let entries = lock(&self.0);
        let line =
            entries.lines.values().find_map(|(base, it)| it.find(address.checked_sub(*base)?));
        Some(format!("{address:#x} is at {}", line?))
    }

    /// Appends what is known of each hexadecimal address in `text`.
    pub fn annotate(&self, text: &mut String) {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric());
        let addresses =
            words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let mut notes = Vec::new();
        for note in addresses.filter_map(|it| self.describe(it).or_else(|| self.source_line(it))) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        if !notes.is_empty() {
            *text += &format!(" ({})", notes.join("; "));
        }
    }
}

impl Name {
    pub fn text(&self) -> String {
        lock(&self.names.0).all.get(&self.number).map(|(_, text)| text.clone()).unwrap_or_default()
    }

    pub fn with_lines(self, lines: Option<(u64, Arc<Lines>)>) -> Self {
        lock(&self.names.0).lines.extend(lines.map(|lines| (self.number, lines)));
        self
    }

    pub fn append(&self, more: &str) {
        lock(&self.names.0).all.entry(self.number).and_modify(|(_, text)| *text += more);
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        if self.fork_guard.is_same_process() {
            let mut entries = lock(&self.names.0);
            entries.all.remove(&self.number);
            entries.lines.remove(&self.number);
        }
    }
}
