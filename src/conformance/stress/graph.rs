//! A random graph of work over several queues, and what plain code makes of the same work.

use std::ops::Range;

use fastrand::Rng;

const STEPS: usize = 400;
/// Of [`Work::Kernel`]: whole groups of this many work-items, or one smaller group.
pub(super) const GROUP: usize = 64;

/// Who does a script's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Worker {
    Compute,
    Copy,
    Host,
}

/// Bytes of one of the buffers.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub buffer: usize,
    pub bytes: Range<usize>,
}

#[derive(Debug)]
pub(super) enum Work {
    /// Multiplies each word by the first number and adds the second.
    Kernel {
        to: Part,
        from: Part,
        step: (u32, u32),
        is_independent: bool,
    },
    /// A list of two such kernels in place, submitted once for each addend.
    Replay {
        part: Part,
        factor: u32,
        addends: Vec<u32>,
    },
    Copy {
        to: Part,
        from: Part,
    },
    Fill {
        to: Part,
        pattern: u32,
    },
    Update {
        to: Part,
        data: Vec<u8>,
    },
    /// The host finds the first bytes there, and writes the second. A queue's script has it do that
    /// through the queue.
    Exchange {
        part: Part,
        found: Vec<u8>,
        written: Vec<u8>,
    },
}

#[derive(Debug)]
pub(super) struct Step {
    /// Other scripts, and how many steps of each must be over.
    pub waits: Vec<(usize, usize)>,
    pub work: Work,
    /// Whether another script waits for it.
    pub is_awaited: bool,
}

/// The steps of one queue, or of one host thread.
#[derive(Default)]
pub(super) struct Script {
    pub steps: Vec<Step>,
    /// For each script, how many of its steps are known to be over.
    known: Vec<usize>,
    /// The first of its launches that an independent one would overlap.
    overlapped_from: usize,
}

/// What the buffers hold, and who may touch them.
pub(super) struct Model {
    pub contents: Vec<Vec<u8>>,
    /// For each script, its worker and the buffers that it reaches: at least two.
    pub workers: Vec<(Worker, Vec<usize>)>,
}

/// The steps that last touched a buffer, each as a script and a count of its steps.
#[derive(Clone, Default)]
struct Uses {
    writer: Option<(usize, usize)>,
    readers: Vec<(usize, usize)>,
}

impl Model {
    /// Makes up a round of work, and does it to the contents.
    pub fn next_round(&mut self, rng: &mut Rng) -> Vec<Script> {
        let count = self.workers.len();
        let script = |_| Script { known: vec![0; count], ..Script::default() };
        let mut scripts: Vec<_> = (0..count).map(script).collect();
        let (mut uses, mut index) = (vec![Uses::default(); self.contents.len()], 0);
        for _ in 0..STEPS {
            // Runs on one queue show faults within it, and changes show those between queues.
            if rng.u8(..4) == 0 {
                index = rng.usize(..count);
            }
            let (work, written, read) = self.make_work(index, rng);
            let mut needs = std::mem::take(&mut uses[written].readers);
            needs.extend([written, read].into_iter().filter_map(|buffer| uses[buffer].writer));
            append(&mut scripts, index, work, &needs);
            let step = (index, scripts[index].steps.len());
            uses[read].readers.push(step);
            uses[written].writer = Some(step);
        }
        scripts
    }

    /// Also returns the buffer that it writes and the one that it reads.
    fn make_work(&mut self, script: usize, rng: &mut Rng) -> (Work, usize, usize) {
        let (worker, reached) = &self.workers[script];
        let [to, from] = [(); 2].map(|()| reached[rng.usize(..reached.len())]);
        let is_rare = rng.u8(..12) == 0;
        let work = match worker {
            Worker::Compute if is_rare => self.replay(to, rng),
            Worker::Copy if is_rare => self.exchange(to, rng),
            Worker::Compute if rng.u8(..8) == 0 => match rng.u8(..4) {
                0 if to != from => self.copy(to, from, rng),
                1 => self.update(to, rng),
                2 => self.exchange(to, rng),
                _ => self.fill(to, rng),
            },
            Worker::Compute => self.kernel(to, from, rng),
            Worker::Copy if to == from => self.fill(to, rng),
            Worker::Copy => self.copy(to, from, rng),
            Worker::Host => self.exchange(to, rng),
        };
        let reads_another = matches!(work, Work::Kernel { .. } | Work::Copy { .. });
        (work, to, if reads_another { from } else { to })
    }

    fn kernel(&mut self, to: usize, from: usize, rng: &mut Rng) -> Work {
        let len = launch_bytes(rng, self.contents[to].len().min(self.contents[from].len()));
        let from = self.part(from, len, 4, rng);
        let to = if to == from.buffer { from.clone() } else { self.part(to, len, 4, rng) };
        // An odd factor loses nothing, so a wrong word stays wrong.
        let step = (rng.u32(..) | 1, rng.u32(..));
        self.multiply_add(&to, &from, step);
        Work::Kernel { to, from, step, is_independent: rng.bool() }
    }

    fn replay(&mut self, buffer: usize, rng: &mut Rng) -> Work {
        let part = self.part(buffer, launch_bytes(rng, self.contents[buffer].len()), 4, rng);
        let factor = rng.u32(..) | 1;
        let addends: Vec<u32> = (0..rng.u8(1..6)).map(|_| rng.u32(..)).collect();
        for addend in addends.iter().flat_map(|&addend| [0, addend]) {
            self.multiply_add(&part, &part, (factor, addend));
        }
        Work::Replay { part, factor, addends }
    }

    fn copy(&mut self, to: usize, from: usize, rng: &mut Rng) -> Work {
        let len = length(rng, self.contents[to].len().min(self.contents[from].len()));
        let (to, from) = (self.part(to, len, 1, rng), self.part(from, len, 1, rng));
        let bytes = self.bytes(&from).to_vec();
        self.bytes(&to).copy_from_slice(&bytes);
        Work::Copy { to, from }
    }

    fn fill(&mut self, buffer: usize, rng: &mut Rng) -> Work {
        let unit = if rng.bool() { 4 } else { 1 };
        let len = unit * length(rng, self.contents[buffer].len() / 16);
        let (to, pattern) = (self.part(buffer, len, unit, rng), rng.u32(..));
        self.bytes(&to)
            .chunks_mut(4)
            .for_each(|word| word.copy_from_slice(&pattern.to_le_bytes()[..word.len()]));
        Work::Fill { to, pattern }
    }

    fn update(&mut self, buffer: usize, rng: &mut Rng) -> Work {
        let to = self.part(buffer, length(rng, self.contents[buffer].len().min(256)), 1, rng);
        rng.fill(self.bytes(&to));
        Work::Update { data: self.bytes(&to).to_vec(), to }
    }

    fn exchange(&mut self, buffer: usize, rng: &mut Rng) -> Work {
        let part = self.part(buffer, length(rng, self.contents[buffer].len()), 1, rng);
        let found = self.bytes(&part).to_vec();
        rng.fill(self.bytes(&part));
        Work::Exchange { written: self.bytes(&part).to_vec(), part, found }
    }

    fn multiply_add(&mut self, to: &Part, from: &Part, (factor, addend): (u32, u32)) {
        let words = self.bytes(from).as_chunks().0.to_vec();
        for (out, word) in self.bytes(to).as_chunks_mut().0.iter_mut().zip(words) {
            *out = u32::from_le_bytes(word).wrapping_mul(factor).wrapping_add(addend).to_le_bytes();
        }
    }

    fn part(&self, buffer: usize, len: usize, alignment: usize, rng: &mut Rng) -> Part {
        let start = rng.usize(..=self.contents[buffer].len() - len) / alignment * alignment;
        Part { buffer, bytes: start..start + len }
    }

    fn bytes(&mut self, part: &Part) -> &mut [u8] {
        &mut self.contents[part.buffer][part.bytes.clone()]
    }
}

/// Adds a step, with no more waits and barriers than it `needs`.
fn append(scripts: &mut [Script], index: usize, mut work: Work, needs: &[(usize, usize)]) {
    let mut waits = Vec::new();
    for &(other, count) in needs {
        if other != index && count > scripts[index].known[other] {
            scripts[index].known[other] = count;
            scripts[other].steps[count - 1].is_awaited = true;
            waits.push((other, count));
        }
    }
    let script = &mut scripts[index];
    let conflicts =
        needs.iter().any(|&(other, count)| other == index && count > script.overlapped_from);
    match &mut work {
        Work::Kernel { is_independent: true, .. } if !conflicts => {}
        other => {
            if let Work::Kernel { is_independent, .. } = other {
                *is_independent = false;
            }
            script.overlapped_from = script.steps.len();
        }
    }
    script.steps.push(Step { waits, work, is_awaited: false });
}

/// From 1 to `most`, with each power of two about as likely as the next.
fn length(rng: &mut Rng, most: usize) -> usize {
    let bound = most >> rng.u32(..=most.ilog2().min(10));
    rng.usize(1..=bound)
}

fn launch_bytes(rng: &mut Rng, most: usize) -> usize {
    const MOST_WORDS: usize = 8 * GROUP;
    let words = length(rng, MOST_WORDS.min(most / 4));
    4 * if words > GROUP { words / GROUP * GROUP } else { words }
}
