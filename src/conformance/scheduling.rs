//! What the driver assumes of a GPU's scheduler, and only a card can settle.
//!
//! Each test belongs to a rule of `docs/hardware-rules.md` that is marked Unconfirmed.

use std::time::{Duration, Instant};

use super::context::{Context, Step, Stop, Verdict, WORDS, expect, expect_pattern, words};
use crate::{Grid, Memory, Result, Route, Vendor};

tests![registers_persist_for_each_queue, copy_engines_overlap, preempted_chain_resumes];

/// Two queues take turns, each with a kernel and a group size of its own. Each is sent its registers
/// only before its first launch, and must find them unchanged after the other's (P27).
fn registers_persist_for_each_queue(cx: &Context<'_>) -> Verdict {
    const TURNS: u64 = 9;
    const GROUP: usize = 16;
    let (arithmetic, reverse) = (cx.arithmetic()?, cx.kernel("reverse_in_groups")?);
    let (mut wanted, turn) = (words(0), cx.gpu.signal(0)?);
    let buffer = cx.buffer(Memory::Device, &wanted)?;
    let (mut first, mut second) = (cx.gpu.compute_list(), cx.gpu.compute_list());
    for number in 0..TURNS {
        first.wait(&turn, 2 * number)?;
        arithmetic.record(&mut first, &buffer, &buffer, Step(3, 1))?;
        first.signal(&turn, 2 * number + 1)?;
        second.wait(&turn, 2 * number + 1)?;
        let grid = Grid::linear((WORDS / GROUP) as u32, GROUP as u32);
        // SAFETY: each work-item touches one word of the buffer, and one of the kernel's 256 shared.
        unsafe { second.exec(&reverse, grid, (&buffer, &buffer)) }?;
        second.signal(&turn, 2 * number + 2)?;
        wanted = Step(3, 1).apply(&wanted);
        wanted.chunks_mut(GROUP).for_each(<[u32]>::reverse);
    }
    let mut queues = [cx.compute_queue()?, cx.compute_queue()?];
    queues[0].submit(&mut first)?;
    queues[1].submit(&mut second)?;
    turn.wait(2 * TURNS, cx.timeout)?;
    expect("the result", &buffer, &wanted)
}

/// Where the firmware schedules copy queues, the engine that a queue is given may be only a label
/// (S15). Copies in opposite directions then take as long on "two engines" as on one. The test fails
/// only for wrong bytes, and tells the times.
fn copy_engines_overlap(cx: &Context<'_>) -> Verdict {
    let upload = cx.gpu.copy_engines_for(Route::FromHost)[0];
    let mut downloaders = cx.gpu.copy_engines_for(Route::ToHost).into_iter();
    let Some(download) = downloaders.find(|&engine| engine != upload) else {
        return Err(Stop::Skip("it needs two copy engines that a queue can be given".into()));
    };
    let len = if cx.gpu.info().is_virtual { 1 << 16 } else { 128 << 20 };
    let mut times = Vec::new();
    for engines in [[upload, download], [download, download]] {
        let mut copies = Vec::new();
        for (engine, [to, from]) in engines
            .into_iter()
            .zip([[Memory::Device, Memory::Host], [Memory::Host, Memory::Device]])
        {
            let (to, (from, pattern)) = (cx.gpu.alloc(len, to)?, cx.patterned(from, len)?);
            let (mut queue, mut list) =
                (cx.gpu.copy_queue_with(cx.options().engine(engine))?, cx.gpu.copy_list());
            list.copy(&to, &from)?;
            // A new queue's first list includes the time to schedule the queue.
            cx.finish(&mut queue, cx.gpu.copy_list())?;
            copies.push((queue, list, to, pattern));
        }
        let start = Instant::now();
        copies.iter_mut().try_for_each(|(queue, list, ..)| queue.submit(list))?;
        copies.iter_mut().try_for_each(|(queue, ..)| queue.synchronize(cx.timeout))?;
        times.push(start.elapsed());
        copies.iter().try_for_each(|(.., to, pattern)| expect_pattern("a copy", to, *pattern))?;
    }
    cx.note(if cx.gpu.info().is_virtual {
        "a virtual GPU's times say nothing about a card's engines".into()
    } else {
        let (apart, together) = (times[0], times[1]);
        format!("128 MiB each way took {apart:.1?} on engines {upload} and {download}, and {together:.1?} on engine {download} alone")
    });
    Ok(())
}

/// A desktop has a queue's waves saved and restored at any moment. This has that done again and
/// again, under a chain of launches that keep their state in registers, LDS and scratch (Q24).
fn preempted_chain_resumes(cx: &Context<'_>) -> Verdict {
    const GROUP: usize = 64;
    let info = cx.gpu.info();
    if info.vendor != Vendor::Amd {
        return Err(Stop::Skip("only an AMD queue can be preempted on request".into()));
    }
    if !cx.has_consent() {
        return Err(Stop::Skip(super::NEEDS_CONSENT.into()));
    }
    // On a card the chain fills every compute unit, and lasts some tenths of a second.
    let (groups, rounds, steps) = if info.is_virtual { (2, 4, 50u32) } else { (512, 1000, 20_000) };
    let [churn, reverse, look_up] =
        ["churn", "reverse_in_groups", "look_up_256"].map(|name| cx.kernel(name));
    let (churn, reverse, look_up) = (churn?, reverse?, look_up?);
    let mut wanted: Vec<u32> = (0..(groups * GROUP) as u32).collect();
    let (buffer, done) = (cx.buffer(Memory::Device, &wanted)?, cx.gpu.signal(0)?);

    // `steps` steps of the generator in `churn` are one step with other constants.
    let one = |Step(factor, addend): Step, _| {
        Step(
            factor.wrapping_mul(1_664_525),
            addend.wrapping_mul(1_664_525).wrapping_add(1_013_904_223),
        )
    };
    let all_steps = (0..steps).fold(Step(1, 0), one);
    let (mut list, grid) = (cx.gpu.compute_list(), Grid::linear(groups as u32, GROUP as u32));
    let looked_up_words = cx.gpu.alloc(buffer.len(), Memory::Device)?;
    for _ in 0..rounds {
        // SAFETY: each work-item touches one word of each buffer, one of the 256 shared words, and
        // its own table.
        unsafe {
            list.exec(&churn, grid, (&buffer, steps))?;
            list.exec(&reverse, grid, (&buffer, &buffer))?;
            list.exec(&look_up, grid, (&looked_up_words, &buffer))?;
            list.exec(&churn, grid, (&looked_up_words, 1u32))?;
            list.exec(&reverse, grid, (&buffer, &looked_up_words))?;
        }
        let looked_up =
            all_steps.apply(&wanted).into_iter().map(|word| word.wrapping_mul(word % 256 + 1));
        wanted = one(Step(1, 0), 0).apply(&looked_up.collect::<Vec<_>>());
    }
    list.signal(&done, 1)?;

    let mut queue = cx.compute_queue()?;
    queue.submit(&mut list)?;
    let (start, mut preemptions) = (Instant::now(), 0);
    let mut preempt = || -> Result<()> {
        queue.set_scheduled(false)?;
        queue.set_scheduled(true)?;
        std::thread::sleep(Duration::from_millis(2));
        Ok(())
    };
    while preemptions == 0 || done.value() == 0 && start.elapsed() < cx.timeout / 2 {
        preempt()?;
        preemptions += 1;
    }
    done.wait(1, cx.timeout)?;
    cx.note(format!("{} launches, preempted {preemptions} times", 5 * rounds));
    expect("the result", &buffer, &wanted)
}
