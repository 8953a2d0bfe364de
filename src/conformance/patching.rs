//! Lists that are recorded once, patched, and submitted again.

use super::context::{
    Context, Step, Verdict, WORDS, ensure, expect, expect_pattern, expect_pending, words,
};
use super::launches::Description;
use crate::{Grid, List, Memory, Queue, Result};

tests![
    patch_signal,
    patch_wait,
    patch_timestamp,
    patch_grid,
    patch_arguments,
    patch_copy,
    patch_fill,
    patch_in_flight,
    patch_long_list_in_flight,
    record_again_in_flight,
];

/// Submits a list, and waits for the queue.
fn replay<K>(cx: &Context<'_>, queue: &mut Queue<K>, list: &mut List<K>) -> Result<()> {
    queue.submit(list)?;
    queue.synchronize(cx.timeout)
}

fn patch_signal(cx: &Context<'_>) -> Verdict {
    fn check<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Verdict {
        let (first, second) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?);
        let slot = list.signal(&first, 1)?;
        for (signal, value) in [(&first, 1), (&first, 9), (&second, 4)] {
            list.patch_signal(slot, signal, value)?;
            replay(cx, &mut queue, &mut list)?;
        }
        let values = (first.value(), second.value());
        ensure(values == (9, 4), || format!("the signals are at {values:?}, not (9, 4)"))?;

        let timeline = cx.gpu.timeline((1 << 32) - 3)?;
        for value in (1 << 32) - 2..(1 << 32) + 3 {
            list.patch_signal(slot, &timeline, value)?;
            replay(cx, &mut queue, &mut list)?;
            ensure(timeline.value() == value, || format!("{timeline:?} should be at {value}"))?;
        }
        Ok(())
    }
    if cx.gpu.info().has_compute {
        check(cx, cx.compute_queue()?, cx.gpu.compute_list())?;
    }
    check(cx, cx.copy_queue()?, cx.gpu.copy_list())
}

fn patch_timestamp(cx: &Context<'_>) -> Verdict {
    fn check<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Verdict {
        let (first, second) = (cx.gpu.timestamp()?, cx.gpu.timestamp()?);
        let slot = list.timestamp(&first)?;
        replay(cx, &mut queue, &mut list)?;
        let time = first.nanoseconds()?;
        list.patch_timestamp(slot, &second)?;
        replay(cx, &mut queue, &mut list)?;
        ensure(first.nanoseconds()? == time, || "the first timestamp was written again".into())?;
        ensure(second.nanoseconds()? > time, || format!("{second:?} is not after {first:?}"))
    }
    // Long enough to be replayed through an indirect buffer.
    let (open, mut long) = (cx.gpu.signal(1)?, cx.gpu.compute_list());
    (0..100).try_for_each(|_| long.wait(&open, 1).map(drop))?;
    if cx.gpu.info().has_compute {
        check(cx, cx.compute_queue()?, long)?;
        check(cx, cx.compute_queue()?, cx.gpu.compute_list())?;
    }
    check(cx, cx.copy_queue()?, cx.gpu.copy_list())
}

fn patch_wait(cx: &Context<'_>) -> Verdict {
    fn check<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Verdict {
        let (first, second, done) = (cx.gpu.signal(1)?, cx.gpu.signal(0)?, cx.gpu.signal(0)?);
        let slot = list.wait(&first, 1)?;
        list.signal(&done, 1)?;
        replay(cx, &mut queue, &mut list)?;
        for gate in [&first, &second] {
            done.set(0)?;
            list.patch_wait(slot, gate, 2)?;
            queue.submit(&mut list)?;
            expect_pending(&done, 1)?;
            gate.set(2)?;
            done.wait(1, cx.timeout)?;
        }
        Ok(())
    }
    if cx.gpu.info().has_compute {
        check(cx, cx.compute_queue()?, cx.gpu.compute_list())?;
    }
    check(cx, cx.copy_queue()?, cx.gpu.copy_list())
}

/// The launch after the patched one keeps its own grid.
fn patch_grid(cx: &Context<'_>) -> Verdict {
    let (describe, recorded) = (cx.kernel("describe_grid")?, Grid::linear(2, 32));
    let (mut queue, mut list) = (cx.compute_queue()?, cx.gpu.compute_list());
    let mut slots = Vec::new();
    for found in [Description::new(cx)?, Description::new(cx)?] {
        // SAFETY: each work-item writes one word of `places`, and the grids here are smaller than
        // it.
        slots.push(unsafe { list.exec(&describe, recorded, (&found.places, &found.shape)) }?);
    }
    let grids =
        [Grid::linear(5, 32), Grid::linear(0, 32), Grid::new([1, 2, 3], [4, 5, 6]), recorded];
    for grid in grids {
        let outputs = [Description::new(cx)?, Description::new(cx)?];
        for (&slot, found) in slots.iter().zip(&outputs) {
            // SAFETY: as above.
            unsafe { list.patch_args(slot, (&found.places, &found.shape)) }?;
        }
        // SAFETY: as above.
        unsafe { list.patch_grid(slots[0], grid) }?;
        replay(cx, &mut queue, &mut list)?;
        outputs[0].expect(grid)?;
        outputs[1].expect(recorded)?;
    }
    Ok(())
}

fn patch_arguments(cx: &Context<'_>) -> Verdict {
    let (arithmetic, mut queue) = (cx.arithmetic()?, cx.compute_queue()?);
    let (mut from, mut wanted) = (cx.buffer(Memory::Device, &words(0))?, words(0));
    let mut list = cx.gpu.compute_list();
    let slot = arithmetic.record(&mut list, &from, &from, Step(0, 0))?;
    for step in [Step(2, 1), Step(7, 100), Step(3, 0)] {
        let to = cx.buffer(Memory::Device, &[0u32; WORDS])?;
        arithmetic.patch(&mut list, slot, &to, &from, step)?;
        replay(cx, &mut queue, &mut list)?;
        expect("the input", &from, &wanted)?;
        wanted = step.apply(&wanted);
        expect("the output", &to, &wanted)?;
        from = to;
    }
    Ok(())
}

fn patch_copy(cx: &Context<'_>) -> Verdict {
    let (mut queue, mut list) = (cx.copy_queue()?, cx.gpu.copy_list());
    let [a, b] = [cx.gpu.alloc(8, Memory::Device)?, cx.gpu.alloc(8, Memory::Device)?];
    let slot = list.copy(&a, &b)?;
    for len in [8, 100_001, 0, 33] {
        let (from, pattern) = cx.patterned(Memory::Host, len)?;
        let to = cx.buffer(Memory::Device, &vec![0u8; len + 5])?;
        list.patch_copy(slot, &to.slice(..len)?, &from)?;
        replay(cx, &mut queue, &mut list)?;
        expect_pattern(format_args!("a copy of {len} bytes"), &to.slice(..len)?, pattern)?;
        expect("the bytes after it", &to.slice(len..)?, &[0u8; 5])?;
    }
    Ok(())
}

fn patch_fill(cx: &Context<'_>) -> Verdict {
    let mut wanted = vec![0u32; 3 << 19];
    let buffer = cx.buffer(Memory::Device, &wanted)?;
    let (mut queue, mut list) = (cx.copy_queue()?, cx.gpu.copy_list());
    let slot = list.fill(&buffer.slice(..4)?, 0)?;
    for (range, pattern) in [(1..9, 1), (5..wanted.len() - 1, 2), (7..8, 3)] {
        list.patch_fill(slot, &buffer.slice(range.start * 4..range.end * 4)?, pattern)?;
        replay(cx, &mut queue, &mut list)?;
        wanted[range].fill(pattern);
        expect(format_args!("fill {pattern}"), &buffer, &wanted)?;
    }
    Ok(())
}

fn patch_in_flight(cx: &Context<'_>) -> Verdict {
    versions_in_flight(cx, 0)
}

fn patch_long_list_in_flight(cx: &Context<'_>) -> Verdict {
    versions_in_flight(cx, 40)
}

/// Several versions of one list queue up behind a gate. Each must run as it was submitted, also in
/// the second round, when the memory of the first round's versions is used again.
fn versions_in_flight(cx: &Context<'_>, fixed_launches: usize) -> Verdict {
    let (arithmetic, gate, mut wanted) = (cx.arithmetic()?, cx.gpu.signal(0)?, words(0));
    let (buffer, mut queue) = (cx.buffer(Memory::Device, &wanted)?, cx.compute_queue()?);
    let mut list = cx.gpu.compute_list();
    let wait = list.wait(&gate, 0)?;
    let mut steps = vec![Step(3, 1); fixed_launches + 2];
    let record = |&step: &Step| arithmetic.record(&mut list, &buffer, &buffer, step);
    let slots = steps.iter().map(record).collect::<Result<Vec<_>>>()?;
    for round in 1..=2 {
        list.patch_wait(wait, &gate, round.into())?;
        for version in 0..6 {
            // The first and the last launch in turn, so that each version inherits a patch.
            let index = version as usize % 2 * (steps.len() - 1);
            steps[index] = Step(2 * version + 5, round);
            arithmetic.patch(&mut list, slots[index], &buffer, &buffer, steps[index])?;
            queue.submit(&mut list)?;
            wanted = steps.iter().fold(wanted, |words, step| step.apply(&words));
        }
        gate.set(round.into())?;
        queue.synchronize(cx.timeout)?;
        expect(format_args!("round {round}"), &buffer, &wanted)?;
    }
    Ok(())
}

fn record_again_in_flight(cx: &Context<'_>) -> Verdict {
    let (arithmetic, gate, mut wanted) = (cx.arithmetic()?, cx.gpu.signal(0)?, words(0));
    let (buffer, mut queue) = (cx.buffer(Memory::Device, &wanted)?, cx.compute_queue()?);
    let mut list = cx.gpu.compute_list();
    for launches in [1, 30, 2, 0, 30, 1] {
        list.clear();
        list.wait(&gate, 1)?;
        for launch in 0..launches {
            arithmetic.record(&mut list, &buffer, &buffer, Step(3, launch))?;
            wanted = Step(3, launch).apply(&wanted);
        }
        queue.submit(&mut list)?;
    }
    gate.set(1)?;
    queue.synchronize(cx.timeout)?;
    expect("the result", &buffer, &wanted)
}
