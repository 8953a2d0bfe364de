//! Does one script of a graph, on a queue or on the host.

use std::time::Duration;

use fastrand::Rng;

use super::graph::{GROUP, Part, Step, Work, Worker};
use crate::conformance::context::{Context, Verdict, ensure};
use crate::{
    Buffer, ComputeList, ComputeQueue, CopyList, CopyQueue, Grid, Kernel, List, Queue, Result,
    Timeline,
};

/// Small, so that it wraps and fills often.
const RING_BYTES: usize = 16 << 10;

pub(super) enum Performer {
    Compute(ComputeQueue, Kernel),
    Copy(CopyQueue),
    Host,
}

/// What the scripts of a round share.
pub(super) struct Stage<'a> {
    pub buffers: &'a [Buffer],
    /// For each script, the timeline that counts its steps, and its value when the round began.
    pub counts: &'a [(Timeline, u64)],
    pub timeout: Duration,
}

impl Performer {
    pub fn new(cx: &Context<'_>, worker: Worker, engine: u32) -> Result<Self> {
        let options = cx.options().ring_bytes(RING_BYTES);
        Ok(match worker {
            Worker::Compute => {
                Self::Compute(cx.gpu.compute_queue_with(options)?, cx.kernel("multiply_add")?)
            }
            Worker::Copy => Self::Copy(cx.gpu.copy_queue_with(options.engine(engine))?),
            Worker::Host => Self::Host,
        })
    }

    /// Submits all steps of the script `own`. The last one is always signalled.
    pub fn perform(
        &mut self,
        stage: &Stage<'_>,
        own: usize,
        steps: &[Step],
        rng: &mut Rng,
    ) -> Verdict {
        let turn = Turn { stage, own, steps };
        match self {
            Self::Compute(queue, kernel) => {
                let list = queue.device().compute_list();
                turn.submit(queue, list, rng, |queue, list, work, rng| {
                    stage.launch(queue, list, kernel, work, rng)
                })
            }
            Self::Copy(queue) => {
                let list = queue.device().copy_list();
                turn.submit(queue, list, rng, |_, list, work, rng| stage.copy(list, work, rng))
            }
            Self::Host => turn.on_the_host(),
        }
    }
}

struct Turn<'a> {
    stage: &'a Stage<'a>,
    own: usize,
    steps: &'a [Step],
}

impl Turn<'_> {
    fn submit<K>(
        &self,
        queue: &mut Queue<K>,
        mut list: List<K>,
        rng: &mut Rng,
        record: impl Fn(&mut Queue<K>, &mut List<K>, &Work, &mut Rng) -> Result<()>,
    ) -> Verdict {
        let (list_length, mut readbacks) = (1 << rng.u32(..7), Vec::new());
        for (count, Step { waits, work, is_awaited }) in (1..).zip(self.steps) {
            let waits = waits.iter().map(|&(other, count)| self.stage.point(other, count));
            let signal = (*is_awaited || count == self.steps.len())
                .then(|| self.stage.point(self.own, count));
            let is_one_command = !matches!(work, Work::Replay { .. } | Work::Exchange { .. });
            if is_one_command && rng.u8(..8) == 0 {
                // The step goes alone, with its waits and its signal as tickets.
                let ticket = |(timeline, value): (&Timeline, u64)| timeline.at(value);
                flush(queue, &mut list)?;
                record(queue, &mut list, work, rng)?;
                queue.submit_with(
                    &mut list,
                    &Vec::from_iter(waits.map(ticket)),
                    signal.map(ticket).as_slice(),
                )?;
                list.clear();
                continue;
            }
            for (timeline, value) in waits {
                list.wait(timeline, value)?;
            }
            if let Work::Exchange { part, found, written } = work {
                flush(queue, &mut list)?;
                let buffer = self.stage.slice(part)?;
                readbacks.push((queue.read(&buffer)?, found, part));
                queue.write(&buffer, 0, written)?;
            } else {
                record(queue, &mut list, work, rng)?;
            }
            if let Some((timeline, value)) = signal {
                list.signal(timeline, value)?;
            }
            if rng.usize(..list_length) == 0 {
                flush(queue, &mut list)?;
            }
        }
        queue.submit(&mut list)?;
        readbacks.into_iter().try_for_each(|(readback, found, part)| {
            ensure(readback.to_vec::<u8>(self.stage.timeout)? == *found, || {
                format!("a queue finds {part:?} wrong")
            })
        })
    }

    fn on_the_host(&self) -> Verdict {
        for (count, Step { waits, work, .. }) in (1..).zip(self.steps) {
            for &(other, count) in waits {
                let (timeline, value) = self.stage.point(other, count);
                timeline.wait(value, self.stage.timeout)?;
            }
            let Work::Exchange { part, found, written } = work else { unreachable!("{work:?}") };
            let buffer = self.stage.slice(part)?;
            ensure(buffer.to_vec::<u8>()? == *found, || format!("the host finds {part:?} wrong"))?;
            buffer.write(0, written)?;
            let (timeline, value) = self.stage.point(self.own, count);
            timeline.set(value)?;
        }
        Ok(())
    }
}

impl Stage<'_> {
    /// What shows that `count` steps of a script are over.
    pub fn point(&self, script: usize, count: usize) -> (&Timeline, u64) {
        let (timeline, start) = &self.counts[script];
        (timeline, start + count as u64)
    }

    fn slice(&self, part: &Part) -> Result<Buffer> {
        self.buffers[part.buffer].slice(part.bytes.clone())
    }

    fn launch(
        &self,
        queue: &mut ComputeQueue,
        list: &mut ComputeList,
        kernel: &Kernel,
        work: &Work,
        rng: &mut Rng,
    ) -> Result<()> {
        match *work {
            Work::Kernel { ref to, ref from, step: (factor, addend), is_independent } => {
                let (to, from) = (self.slice(to)?, self.slice(from)?);
                let (grid, args) = (grid_for(&to), (&to, &from, factor, addend));
                // SAFETY: each work-item touches one word of each slice, and the graph calls a
                // launch independent only if it is.
                unsafe {
                    if is_independent {
                        list.exec_independent(kernel, grid, args)?;
                    } else if rng.u8(..8) == 0 {
                        let slot =
                            list.exec(kernel, Grid::linear(1, 1), (&from, &to, 0u32, 0u32))?;
                        list.patch_args(slot, args)?;
                        list.patch_grid(slot, grid)?;
                    } else {
                        list.exec(kernel, grid, args)?;
                    }
                }
                Ok(())
            }
            Work::Replay { ref part, factor, ref addends } => {
                flush(queue, list)?;
                let part = self.slice(part)?;
                let (grid, args) = (grid_for(&part), |addend: u32| (&part, &part, factor, addend));
                // SAFETY: each work-item touches one word of the slice.
                unsafe {
                    list.exec(kernel, grid, args(0))?;
                    let slot = list.exec(kernel, grid, args(0))?;
                    for &addend in addends {
                        list.patch_arg(slot, 3, addend)?;
                        queue.submit(list)?;
                    }
                }
                list.clear();
                Ok(())
            }
            Work::Copy { ref to, ref from } => {
                list.copy(&self.slice(to)?, &self.slice(from)?).map(drop)
            }
            Work::Fill { ref to, pattern } => list.fill(&self.slice(to)?, pattern).map(drop),
            Work::Update { ref to, ref data } => list.update(&self.slice(to)?, data).map(drop),
            _ => unreachable!("{work:?}"),
        }
    }

    fn copy(&self, list: &mut CopyList, work: &Work, rng: &mut Rng) -> Result<()> {
        match work {
            Work::Copy { to, from } if rng.u8(..8) == 0 => {
                let (to, from) = (self.slice(to)?, self.slice(from)?);
                let slot = list.copy(&from.slice(..1)?, &to.slice(..1)?)?;
                list.patch_copy(slot, &to, &from)
            }
            Work::Copy { to, from } => list.copy(&self.slice(to)?, &self.slice(from)?).map(drop),
            Work::Fill { to, pattern } => list.fill(&self.slice(to)?, *pattern).map(drop),
            _ => unreachable!("{work:?}"),
        }
    }
}

fn flush<K>(queue: &mut Queue<K>, list: &mut List<K>) -> Result<()> {
    queue.submit(list)?;
    list.clear();
    Ok(())
}

fn grid_for(buffer: &Buffer) -> Grid {
    let words = buffer.len() / 4;
    Grid::covering(words as u32, words.min(GROUP) as u32)
}
