//! What a program may do while a queue waits. A driver that cannot see the wait deadlocks on each.

use std::sync::mpsc;
use std::time::Duration;

use super::context::{Context, Step, Stop, Verdict, ensure, expect, expect_pending, words};
use crate::{Error, Grid, List, Memory, Queue, Result, Signal};

tests![
    free_while_waiting,
    load_while_waiting,
    create_queues_while_waiting,
    chain_of_4_queues_in_reverse,
    chain_of_32_queues_in_reverse,
    wait_behind_long_kernel,
];

/// Runs `act` while a queue of each kind that the device has waits at a gate, which then opens.
fn while_waiting(cx: &Context<'_>, act: impl FnOnce() -> Verdict) -> Verdict {
    let (gate, computed, copied) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    let (mut first, mut dma) = (cx.other_queue()?, cx.copy_queue()?);
    first.pass_on((&gate, 1), (&computed, 1))?;
    submit_between(&mut dma, cx.gpu.copy_list(), &gate, &copied, |_| Ok(()))?;
    expect_pending(&computed, 1)?;

    let (gate, timeout, (returned, has_returned)) = (&gate, cx.timeout, mpsc::channel::<()>());
    let (verdict, gate_was_open) = std::thread::scope(|scope| {
        // If `act` is stuck behind the waits, this frees it.
        scope.spawn(move || (has_returned.recv_timeout(timeout), gate.set(1)));
        let outcome = (act(), gate.value() + computed.value() + copied.value() != 0);
        drop(returned);
        outcome
    });
    verdict?;
    ensure(!gate_was_open, || "it did not return while the queues waited".into())?;
    computed.wait(1, cx.timeout)?;
    Ok(copied.wait(1, cx.timeout)?)
}

/// Submits what `record` adds, after a wait for one signal and before the setting of another.
fn submit_between<K>(
    queue: &mut Queue<K>,
    mut list: List<K>,
    awaited: &Signal,
    signalled: &Signal,
    record: impl FnOnce(&mut List<K>) -> Result<()>,
) -> Result<()> {
    list.wait(awaited, 1)?;
    record(&mut list)?;
    list.signal(signalled, 1)?;
    queue.submit(&mut list)
}

fn free_while_waiting(cx: &Context<'_>) -> Verdict {
    let kinds = [Memory::Device, Memory::Host].map(|memory| [(256, memory), (8 << 20, memory)]);
    let allocate = || -> Result<Vec<_>> {
        kinds.as_flattened().iter().map(|&(len, memory)| cx.gpu.alloc(len, memory)).collect()
    };
    let earlier = allocate()?;
    while_waiting(cx, || {
        drop(earlier);
        drop(allocate()?);
        expect("a new buffer", &cx.buffer(Memory::Device, &words(3))?, &words(3))
    })
}

/// The program is loaded, run for the first time, and unloaded.
fn load_while_waiting(cx: &Context<'_>) -> Verdict {
    if !cx.gpu.info().has_compute {
        return Err(Error::no_compute(cx.gpu.info()).into());
    }
    while_waiting(cx, || {
        let (buffer, mut list) = (cx.buffer(Memory::Device, &words(0))?, cx.gpu.compute_list());
        cx.arithmetic()?.record(&mut list, &buffer, &buffer, Step(7, 1))?;
        cx.compute(list)?;
        expect("the result", &buffer, &Step(7, 1).apply(&words(0)))
    })
}

/// Twelve are more than CUDA has hardware channels, so some share one with a waiting queue.
fn create_queues_while_waiting(cx: &Context<'_>) -> Verdict {
    while_waiting(cx, || {
        let count = if cx.gpu.info().has_compute {
            12.min(cx.most_compute_queues().saturating_sub(1))
        } else {
            0
        };
        let mut queues = (0..count).map(|_| cx.compute_queue()).collect::<Result<Vec<_>>>()?;
        queues.iter_mut().try_for_each(|queue| cx.finish(queue, cx.gpu.compute_list()))?;
        Ok(cx.transfer(cx.gpu.copy_list())?)
    })
}

fn chain_of_4_queues_in_reverse(cx: &Context<'_>) -> Verdict {
    chain_in_reverse::<4>(cx)
}

/// An AMD GPU holds fewer at once, so its scheduler must swap out queues that wait.
fn chain_of_32_queues_in_reverse(cx: &Context<'_>) -> Verdict {
    chain_in_reverse::<32>(cx)
}

/// Each queue is given its list before the one that it waits for.
fn chain_in_reverse<const QUEUES: usize>(cx: &Context<'_>) -> Verdict {
    if QUEUES > cx.most_compute_queues() {
        return Err(Stop::Skip(super::NEEDS_CONSENT.into()));
    }
    let (arithmetic, buffer) = (cx.arithmetic()?, cx.buffer(Memory::Device, &words(0))?);
    let batons = (0..=QUEUES).map(|_| cx.gpu.signal(0)).collect::<Result<Vec<_>>>()?;
    let mut queues = (0..QUEUES).map(|_| cx.compute_queue()).collect::<Result<Vec<_>>>()?;
    let step = |place: usize| Step(3, place as u32);
    for (place, queue) in queues.iter_mut().enumerate().rev() {
        let (awaited, signalled) = (&batons[place], &batons[place + 1]);
        submit_between(queue, cx.gpu.compute_list(), awaited, signalled, |list| {
            arithmetic.record(list, &buffer, &buffer, step(place)).map(drop)
        })?;
    }
    expect_pending(&batons[1], 1)?;
    batons[0].set(1)?;
    batons[QUEUES].wait(1, cx.timeout)?;
    let wanted = (0..QUEUES).fold(words(0), |words, place| step(place).apply(&words));
    expect("the result", &buffer, &wanted)
}

/// The waiting list is with the GPU while the kernel still runs, so it is the GPU that waits. The
/// kernel is made longer until it is caught running.
fn wait_behind_long_kernel(cx: &Context<'_>) -> Verdict {
    let churn = cx.kernel("churn")?;
    for steps in [1u32 << 18, 1 << 21, 1 << 24, 1 << 27] {
        let (mut compute, mut dma) = (cx.compute_queue()?, cx.copy_queue()?);
        let (state, result) =
            (cx.buffer(Memory::Device, &[1u32])?, cx.buffer(Memory::Host, &[0u32])?);
        let (open, computed, done) = (cx.gpu.signal(1)?, cx.gpu.signal(0)?, cx.gpu.signal(0)?);
        submit_between(&mut compute, cx.gpu.compute_list(), &open, &computed, |list| {
            // SAFETY: one work-item touches the buffer's one word.
            unsafe { list.exec(&churn, Grid::linear(1, 1), (&state, steps)) }.map(drop)
        })?;
        submit_between(&mut dma, cx.gpu.copy_list(), &computed, &done, |list| {
            list.copy(&result, &state).map(drop)
        })?;
        let look = done.wait(1, Duration::ZERO);
        let was_running = computed.value() == 0;

        done.wait(1, cx.timeout)?;
        let churned =
            (0..steps).fold(1u32, |x, _| x.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        expect("the copy of the kernel's result", &result, &[churned])?;
        if was_running && let Err(Error::Timeout(timeout)) = look {
            let with_gpu = timeout.queues.iter().filter(|queue| queue.write_pointer > 0).count();
            cx.note(format!("behind a kernel of {steps} steps"));
            return ensure(with_gpu >= 2, || format!("the wait was not with the GPU: {timeout}"));
        }
    }
    Err(Stop::Fail("even the longest kernel was over before the host could look".into()))
}
