//! Who touched which bytes lately.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::operation::Operation;
use super::pages::{Extent, PageMap};
use crate::sim::memory::ByteSet;

const MARKS_PER_PAGE: usize = 8;
/// The ranges of transfers that are remembered. A copy has two: its source and its destination.
const SPANS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Store,
    Atomic,
}

impl Kind {
    fn conflicts_with(self, other: Kind) -> bool {
        self != other || self == Kind::Store
    }
}

/// An earlier access to one of the same bytes.
pub struct Conflict<'a> {
    pub operation: &'a Arc<Operation>,
    pub kind: Kind,
    pub address: u64,
}

struct Mark<Bytes> {
    operation: Arc<Operation>,
    kind: Kind,
    bytes: Bytes,
}

/// Kernels are recorded by the page. A transfer may have gigabytes, and stays a range.
#[derive(Default)]
pub struct History {
    pages: PageMap<Vec<Mark<ByteSet>>>,
    spans: VecDeque<Mark<Range<u64>>>,
}

impl History {
    /// Gives the first verdict of `judge`, which sees the newest accesses first.
    pub fn find_conflict<T>(
        &self,
        extent: &Extent<'_>,
        kind: Kind,
        mut judge: impl FnMut(Conflict<'_>) -> Option<T>,
    ) -> Option<T> {
        let mut spans = self.spans.iter().filter(|span| span.kind.conflicts_with(kind));
        let verdict = spans.find_map(|Mark { operation, kind, bytes }| {
            judge(Conflict { operation, kind: *kind, address: extent.first_in(bytes)? })
        });
        verdict.or_else(|| {
            self.pages.overlapping(extent.bounds()).find_map(|(page, marks)| {
                let touched = extent.in_page(page);
                let mut marks = marks.iter().rev().filter(|mark| mark.kind.conflicts_with(kind));
                marks.find_map(|Mark { operation, kind, bytes }| {
                    let address = page + bytes.first_common(&touched, u64::MAX)? as u64;
                    judge(Conflict { operation, kind: *kind, address })
                })
            })
        })
    }

    pub fn add_span(&mut self, operation: &Arc<Operation>, kind: Kind, bytes: Range<u64>) {
        self.spans.truncate(SPANS - 1);
        self.spans.push_front(Mark { operation: operation.clone(), kind, bytes });
    }

    pub fn add_page(&mut self, operation: &Arc<Operation>, kind: Kind, page: u64, bytes: &ByteSet) {
        let marks = self.pages.entry(page);
        let is_own = |mark: &Mark<_>| mark.kind == kind && Arc::ptr_eq(&mark.operation, operation);
        // What races with an access that this one follows and repeats, races with this one too.
        marks.retain_mut(|mark| {
            if (kind == Kind::Store || kind == mark.kind) && operation.follows(&mark.operation) {
                mark.bytes.remove_all(bytes);
            }
            !mark.bytes.is_empty()
        });
        if let Some(mark) = marks.iter_mut().find(|mark| is_own(mark)) {
            return mark.bytes.insert_all(bytes);
        }
        if marks.len() == MARKS_PER_PAGE {
            marks.remove(0);
        }
        marks.reserve_exact(1);
        marks.push(Mark { operation: operation.clone(), kind, bytes: bytes.clone() });
    }

    /// Drops what one GPU did in `range`, where another buffer may come to lie.
    pub fn forget(&mut self, gpu: usize, range: Range<u64>) {
        let extent = Extent::Range(range.clone());
        self.spans.retain(|span| {
            span.operation.queue.gpu != gpu || extent.first_in(&span.bytes).is_none()
        });
        self.pages.retain_in(range, |marks| {
            marks.retain(|mark| mark.operation.queue.gpu != gpu);
            !marks.is_empty()
        });
    }
}
