//! One version of a list. A queue keeps it for as long as part of it is held on the host.

use std::sync::Arc;

use super::clock::{Event, Stamp};
use super::graph::Run;
use super::module::Entry;
use super::schedule::Cell;
use crate::backend::grid::Grid;
use crate::backend::recording::{Fill, Rows, Span};

#[derive(Clone, Default)]
pub(super) struct Plan {
    /// One for each command of the recording.
    pub steps: Vec<Step>,
    /// A copy of the recording's bytes.
    pub arguments: Vec<u8>,
    /// The launches that are replayed as graphs, in the order of their steps.
    pub runs: Vec<Run>,
}

#[derive(Clone)]
pub(super) enum Step {
    /// A barrier, which only a graph's branches need, or work of no size.
    Nothing,
    Wait(Point),
    Signal(Point, Option<Point>),
    Work(Work),
}

/// A value of a signal.
#[derive(Clone)]
pub(super) struct Point {
    pub cell: Arc<Cell>,
    pub value: u32,
}

#[derive(Clone)]
pub(super) enum Work {
    Launch(Launch),
    Timestamp(Arc<Stamp>),
    Copy {
        to: u64,
        from: u64,
        len: usize,
        within_host: bool,
    },
    CopyRows(Rows),
    Fill(Fill),
    /// For the work of another library's stream.
    WaitForEvent(Arc<Event>),
}

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub entry: Entry,
    pub grid: Grid,
    pub args: Span,
    pub independent: bool,
}

impl Plan {
    pub fn arguments_of(&self, launch: &Launch) -> &[u8] {
        &self.arguments[launch.args.start..][..launch.args.len]
    }

    /// The place in `runs` of the one that has this step.
    pub fn run_with(&self, step: usize) -> Option<usize> {
        let place = self.runs.partition_point(|run| run.steps.end <= step);
        self.runs.get(place).filter(|run| run.steps.contains(&step)).map(|_| place)
    }
}

impl Step {
    /// What a signal stores, in order.
    pub fn stores(&self) -> impl Iterator<Item = &Point> + Clone {
        let points = match self {
            Self::Signal(first, second) => [Some(first), second.as_ref()],
            _ => [None, None],
        };
        points.into_iter().flatten()
    }

    pub fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Work(Work::Launch(launch)) => Some(launch),
            _ => None,
        }
    }
}
