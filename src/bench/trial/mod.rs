//! Times copies by the device's clock, and checks those same copies.

mod mover;
mod plan;

use std::time::Instant;

use super::{Mismatch, Row};
use crate::probe::pattern::Pattern;
use crate::{Buffer, Result, Signal};
use mover::{Frame, Transfer};
pub(crate) use mover::{Mover, Queues, striding_grid};
use plan::Move;
pub(crate) use plan::{Plan, WARM_UP};
pub use plan::{Sampling, Verify};

/// A stream of copies in one direction.
pub(crate) struct Flow {
    /// At least [`Plan::source_bytes`] long.
    pub from: Buffer,
    /// At least [`Plan::destination_bytes`] long.
    pub to: Buffer,
    pub mover: Mover,
}

/// What one flow did.
#[derive(Default)]
pub(crate) struct Outcome {
    /// When each sample started and ended, in nanoseconds on the clock of the GPU that ran it.
    spans: Vec<(u64, u64)>,
    pub checked: u64,
    /// Its offset is within one copy.
    pub mismatch: Option<Mismatch>,
}

/// Runs all `flows` at the same time, with fresh data. `meanwhile` is called while copies run.
pub(crate) fn run(plan: &Plan, flows: &[Flow], meanwhile: impl Fn()) -> Result<Vec<Outcome>> {
    let runners = flows.iter().map(|flow| Runner::new(plan, flow)).collect::<Result<_>>()?;
    let mut trial = Trial::new(plan, runners)?;
    let (start, mut warm_ups) = (Instant::now(), 0);
    while plan.warm_up.is_some_and(|time| warm_ups == 0 || start.elapsed() < time) {
        trial.copy(&plan.warming(warm_ups), &meanwhile)?;
        warm_ups += 1;
    }
    // Checking leaves the GPU idle, so it waits until a slot is needed again.
    let mut unchecked = Vec::new();
    for sample in 0..plan.sampling.iterations {
        let moves = plan.timed(warm_ups, sample);
        if unchecked.len() + moves.len() > plan.slots {
            trial.check(&std::mem::take(&mut unchecked))?;
        }
        trial.copy(&moves, &meanwhile)?;
        trial.runners.iter_mut().try_for_each(Runner::read_clocks)?;
        unchecked.extend(moves.into_iter().filter(|_| plan.checks(sample)));
    }
    trial.check(&unchecked)?;
    Ok(trial.runners.into_iter().map(|runner| runner.outcome).collect())
}

/// Each sample's GB/s for flows of one GPU together, from the first start to the last end.
pub(crate) fn rates(plan: &Plan, outcomes: &[Outcome]) -> Vec<f64> {
    let bytes = (plan.size * plan.repeats * outcomes.len()) as f64;
    let rate = |sample: usize| {
        let (start, end) = hull(outcomes.iter().map(|outcome| outcome.spans[sample]));
        // The clock cannot show less than one of its ticks.
        bytes / end.saturating_sub(start).max(1) as f64
    };
    (0..plan.sampling.iterations).map(rate).collect()
}

/// The row for flows of one GPU together.
pub(crate) fn row(name: &str, plan: &Plan, outcomes: &[Outcome]) -> Row {
    let mismatch = outcomes.iter().map(|outcome| outcome.mismatch).fold(None, Mismatch::sum);
    let row = Row::new(name, "GB/s", rates(plan, outcomes), mismatch.is_none());
    Row {
        bytes: Some(plan.size as u64),
        copy_ns: Some((plan.size * outcomes.len()) as f64 / row.median),
        checked: Some(outcomes.iter().map(|outcome| outcome.checked).sum()),
        mismatch,
        ..row
    }
}

fn hull(spans: impl Iterator<Item = (u64, u64)>) -> (u64, u64) {
    spans.fold((u64::MAX, 0), |(first, last), (start, end)| (first.min(start), last.max(end)))
}

struct Trial<'a> {
    plan: &'a Plan,
    runners: Vec<Runner<'a>>,
    /// One for each platform, since a signal does not reach another vendor's GPU.
    gates: Vec<Signal>,
}

impl<'a> Trial<'a> {
    fn new(plan: &'a Plan, mut runners: Vec<Runner<'a>>) -> Result<Self> {
        let (mut platforms, mut gates) = (Vec::new(), Vec::new());
        let is_alone = matches!(&runners[..], [only] if only.frames.len() == 1);
        for runner in runners.iter_mut().filter(|_| !is_alone) {
            let device = runner.flow.mover.device();
            let known = platforms.iter().position(|platform| platform == device.platform());
            if known.is_none() {
                platforms.push(device.platform().clone());
                gates.push(device.signal(0)?);
            }
            let gate = &gates[known.unwrap_or(gates.len() - 1)];
            runner.frames.iter_mut().for_each(|frame| frame.gate = Some(gate.clone()));
        }
        Ok(Self { plan, runners, gates })
    }

    fn copy(&self, moves: &[Move], meanwhile: impl Fn()) -> Result<()> {
        let set_gates = |value| self.gates.iter().try_for_each(|gate| gate.set(value));
        set_gates(0)?;
        let submitted = self.runners.iter().try_for_each(|runner| runner.submit(self.plan, moves));
        // Even after a failure, no queue may be left waiting at the gate.
        submitted.and(set_gates(1))?;
        meanwhile();
        let finish = |runner: &Runner<'_>| runner.flow.mover.finish(self.plan.sampling.timeout);
        self.runners.iter().map(finish).fold(Ok(()), Result::and)
    }

    fn check(&mut self, moves: &[Move]) -> Result<()> {
        self.runners.iter_mut().try_for_each(|runner| runner.check(self.plan, moves))
    }
}

struct Runner<'a> {
    flow: &'a Flow,
    pattern: Pattern,
    frames: Vec<Frame>,
    outcome: Outcome,
}

impl<'a> Runner<'a> {
    fn new(plan: &Plan, flow: &'a Flow) -> Result<Self> {
        let (device, pattern) = (flow.mover.device(), Pattern::fresh());
        pattern.write(&flow.from.slice(..plan.source_bytes())?)?;
        let frame =
            |_| Ok(Frame { gate: None, start: device.timestamp()?, end: device.timestamp()? });
        let frames = (0..flow.mover.width()).map(frame).collect::<Result<_>>()?;
        Ok(Self { flow, pattern, frames, outcome: Outcome::default() })
    }

    fn submit(&self, plan: &Plan, moves: &[Move]) -> Result<()> {
        let transfer = |&one: &Move| {
            let (from, to) = plan.offsets(one);
            let part = |buffer: &Buffer, start: usize| buffer.slice(start..start + plan.size);
            Ok(Transfer { to: part(&self.flow.to, to)?, from: part(&self.flow.from, from)? })
        };
        let transfers = moves.iter().map(transfer).collect::<Result<Vec<_>>>()?;
        self.flow.mover.submit(&self.frames, &transfers)
    }

    fn read_clocks(&mut self) -> Result<()> {
        let span = |frame: &Frame| Ok((frame.start.nanoseconds()?, frame.end.nanoseconds()?));
        let spans = self.frames.iter().map(span).collect::<Result<Vec<_>>>()?;
        self.outcome.spans.push(hull(spans.into_iter()));
        Ok(())
    }

    fn check(&mut self, plan: &Plan, moves: &[Move]) -> Result<()> {
        // Neighbouring slots with no gap between them are read as one.
        let adjoin = |a: &Move, b: &Move| {
            plan.size == plan.stride() && a.slot + 1 == b.slot && a.shift == b.shift
        };
        for run in moves.chunk_by(adjoin) {
            let (from, to) = plan.offsets(run[0]);
            let arrived = self.flow.to.slice(to..to + run.len() * plan.size)?;
            let found = self.pattern.after(from).compare(&arrived)?;
            let found = found.map(|at| Mismatch { offset: at.offset % plan.size as u64, ..at });
            self.outcome.mismatch = Mismatch::sum(self.outcome.mismatch, found);
        }
        self.outcome.checked += moves.len() as u64;
        // A signal can arrive before the fault of the work that it follows.
        self.flow.mover.device().check()
    }
}
