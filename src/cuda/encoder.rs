//! Keeps a recording as a plan.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::device::Gpu;
use super::graph::Run;
use super::module::Kernel;
use super::plan::{Launch, Plan, Step, Work};
use crate::backend::recording::{Command, Dispatch, Fill, Recording};
use crate::backend::{self, Hold};
use crate::error::Result;
use crate::host::unwind::log;

/// A lone launch gains too little to be worth a graph, and nothing if it is patched.
const SHORTEST_RUN: usize = 2;
/// Making a graph costs more than launching its kernels, so a list must first be seen again.
const SUBMISSIONS_BEFORE_GRAPHS: u32 = 1;

pub(super) struct Encoder {
    /// Copied before a change, if a queue still holds it.
    plan: Arc<Plan>,
    /// How often the plan has been submitted since it last changed its shape.
    submissions: u32,
    gpu: Arc<Gpu>,
}

impl Encoder {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { plan: Arc::default(), submissions: 0, gpu: gpu.clone() }
    }

    /// The plan for the next submission.
    pub fn prepare(&mut self) -> &Arc<Plan> {
        if self.submissions == SUBMISSIONS_BEFORE_GRAPHS {
            self.make_graphs();
        }
        self.submissions = self.submissions.saturating_add(1);
        &self.plan
    }

    fn step(&self, recording: &Recording, index: usize) -> Step {
        let point = |mark| self.gpu.point(mark);
        match recording.commands[index] {
            Command::Wait(mark) => Step::Wait(point(mark)),
            Command::Signal(first, second) => Step::Signal(point(first), second.map(point)),
            Command::Timestamp(handle) => Step::Work(Work::Timestamp(self.gpu.stamps.find(handle))),
            Command::Dispatch(Dispatch { grid, .. }) if grid.groups.contains(&0) => Step::Nothing,
            Command::Dispatch(Dispatch { function, grid, args, independent }) => {
                let kernel: Option<&Kernel> =
                    (&*recording.functions[function] as &dyn Any).downcast_ref();
                let entry = kernel.expect("the API admits only this device's kernels").entry;
                Step::Work(Work::Launch(Launch { entry, grid, args, independent }))
            }
            Command::Copy { len: 0, .. } | Command::Fill(Fill { len: 0, .. }) => Step::Nothing,
            Command::Copy { to, from, len, within_host, .. } => {
                Step::Work(Work::Copy { to, from, len, within_host })
            }
            Command::CopyRows(rows) => Step::Work(Work::CopyRows(rows)),
            Command::Fill(fill) => Step::Work(Work::Fill(fill)),
            Command::Barrier | Command::Packets(_) => Step::Nothing,
        }
    }

    fn make_graphs(&mut self) {
        let run = |steps| Run::new(&self.gpu.context, &self.plan, steps);
        match long_runs(&self.plan.steps).map(run).collect::<Result<Vec<_>>>() {
            Ok(runs) if runs.is_empty() => {}
            Ok(runs) => Arc::make_mut(&mut self.plan).runs = runs,
            Err(error) => log!(warn, "a list is replayed without graphs: {error}"),
        }
    }
}

impl backend::Encoder for Encoder {
    fn takes_packets(&self) -> bool {
        false
    }

    fn append(&mut self, recording: &Recording) {
        let step = self.step(recording, self.plan.steps.len());
        let plan = Arc::make_mut(&mut self.plan);
        plan.steps.push(step);
        plan.arguments.extend_from_slice(&recording.bytes[plan.arguments.len()..]);
        plan.runs.clear();
        self.submissions = 0;
    }

    fn update(&mut self, recording: &Recording, index: usize, _: &Command) {
        let step = self.step(recording, index);
        let plan = Arc::make_mut(&mut self.plan);
        if let Command::Dispatch(Dispatch { args, .. }) = recording.commands[index] {
            plan.arguments[args.start..][..args.len].copy_from_slice(recording.span(args));
        }
        if matches!(step, Step::Nothing) != matches!(plan.steps[index], Step::Nothing) {
            plan.runs.clear();
            self.submissions = 0;
        } else if let Some(place) = plan.run_with(index) {
            let run = &mut plan.runs[place];
            run.patches.add(index - run.steps.start);
        }
        plan.steps[index] = step;
    }

    fn clear(&mut self) {
        match Arc::get_mut(&mut self.plan) {
            Some(Plan { steps, arguments, runs }) => {
                steps.clear();
                arguments.clear();
                runs.clear();
            }
            None => self.plan = Arc::default(),
        }
        self.submissions = 0;
    }

    /// CUDA copies what it is given, and a queue keeps a plan that it has not issued.
    fn memory(&self) -> Option<&Hold> {
        None
    }
}

/// The stretches with nothing but launches that are worth a graph.
fn long_runs(steps: &[Step]) -> impl Iterator<Item = Range<usize>> {
    let interrupts = |step: &Step| !matches!(step, Step::Nothing | Step::Work(Work::Launch(_)));
    let mut next = 0;
    steps.split(interrupts).filter_map(move |stretch| {
        let range = next..next + stretch.len();
        next = range.end + 1;
        (stretch.iter().filter_map(Step::launch).count() >= SHORTEST_RUN).then_some(range)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::grid::Grid;
    use crate::backend::recording::Span;
    use crate::cuda::api::Handle;

    #[test]
    fn only_long_stretches_of_launches_become_graphs() {
        let (entry, args) = (Handle(std::ptr::null_mut()), Span { start: 0, len: 0 });
        let step = |letter| match letter {
            'k' => Step::Work(Work::Launch(Launch {
                entry,
                grid: Grid::linear(1, 1),
                args,
                independent: false,
            })),
            '.' => Step::Nothing,
            _ => Step::Work(Work::Copy { to: 0, from: 1, len: 1, within_host: false }),
        };
        let steps: Vec<_> = "kkk|.k..||k.kk.|kkkk".chars().map(step).collect();
        assert_eq!(long_runs(&steps).collect::<Vec<_>>(), [0..3, 10..15, 16..20]);
    }
}
