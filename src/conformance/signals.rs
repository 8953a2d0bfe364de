//! Signals, timelines and timestamps.

use std::time::Duration;

use super::context::{
    AnyQueue, Context, Verdict, ensure, expect, expect_pending, expect_timeout, linger,
};
use crate::{Grid, Memory, Signal, Timeline, Timestamp};

tests![
    late_host_signal,
    wait_is_at_least,
    highest_signal_value,
    timeline_rollover,
    timeline_skips_values,
    timestamps_in_order,
    copy_timestamps,
    timeline_never_falls,
];

/// The signal comes from another thread, once the waiting one and both queues have gone to sleep.
fn late_host_signal(cx: &Context<'_>) -> Verdict {
    let (gate, relay, done) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    let (mut other, mut dma) = (cx.other_queue()?, AnyQueue::Copy(cx.copy_queue()?));
    other.pass_on((&gate, 1), (&relay, 1))?;
    dma.pass_on((&relay, 1), (&done, 1))?;
    std::thread::scope(|scope| {
        let opener = scope.spawn(|| {
            linger();
            (done.value(), gate.set(1))
        });
        gate.wait(1, cx.timeout)?;
        done.wait(1, cx.timeout)?;
        let opened = opener.join();
        ensure(matches!(opened, Ok((0, Ok(())))), || format!("before the gate opened: {opened:?}"))
    })
}

/// Both kinds of queue hold at a gate that is at `closed`, and pass once it is at `open`.
fn gate_holds(cx: &Context<'_>, closed: u64, awaited: u64, open: u64) -> Verdict {
    let (gate, computed, copied) = (cx.gpu.signal(closed)?, cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    let (mut other, mut dma) = (cx.other_queue()?, AnyQueue::Copy(cx.copy_queue()?));
    other.pass_on((&gate, awaited), (&computed, open))?;
    dma.pass_on((&gate, awaited), (&copied, open))?;
    expect_pending(&computed, 1)?;
    ensure(copied.value() == 0, || format!("a copy queue took {closed} for {awaited}"))?;
    gate.set(open)?;
    computed.wait(awaited, cx.timeout)?;
    Ok(copied.wait(awaited, cx.timeout)?)
}

fn wait_is_at_least(cx: &Context<'_>) -> Verdict {
    gate_holds(cx, 4, 5, 70_000)
}

fn highest_signal_value(cx: &Context<'_>) -> Verdict {
    gate_holds(cx, Signal::MAX - 1, Signal::MAX, Signal::MAX)?;
    let refused = cx.gpu.copy_list().signal(&cx.gpu.signal(0)?, Signal::MAX + 1).is_err();
    ensure(refused, || "a value above Signal::MAX was accepted".into())
}

/// The two queues hand a count back and forth across the places where 32-bit words give out.
fn timeline_rollover(cx: &Context<'_>) -> Verdict {
    let (mut other, mut dma) = (cx.other_queue()?, AnyQueue::Copy(cx.copy_queue()?));
    for edge in [1 << 31, 1 << 32, 1 << 63] {
        for (start, end) in [(edge - 4, edge + 5), (edge - 5, edge + 4)] {
            let timeline = cx.gpu.timeline(start)?;
            for value in (start + 1..end).step_by(2) {
                let [first, second, third] = [0, 1, 2].map(|step| (&timeline, value + step));
                other.pass_on(first, second)?;
                dma.pass_on(second, third)?;
            }
            expect_timeout(timeline.wait(edge, Duration::from_millis(10)), edge)?;
            expect_value(&timeline, start)?;
            timeline.set(start + 1)?;
            timeline.wait(end, cx.timeout)?;
            expect_value(&timeline, end)?;
        }
    }
    Ok(())
}

/// A wait ends when the count passes its value, even if that is never signalled itself.
fn timeline_skips_values(cx: &Context<'_>) -> Verdict {
    let edge = 1 << 32;
    let (timeline, passed) = (cx.gpu.timeline(edge - 100)?, cx.gpu.timeline(0)?);
    let (mut other, mut dma) = (cx.other_queue()?, AnyQueue::Copy(cx.copy_queue()?));
    dma.pass_on((&timeline, edge - 50), (&passed, 1))?;
    other.pass_on((&passed, 0), (&timeline, edge + 50))?;
    passed.wait(1, cx.timeout)?;
    expect_value(&timeline, edge + 50)?;

    other.pass_on((&timeline, 3 * edge), (&passed, 2))?;
    timeline.set(9 * edge)?;
    passed.wait(2, cx.timeout)?;
    dma.pass_on((&timeline, 5), (&passed, 3))?;
    passed.wait(3, cx.timeout)?;
    expect_value(&timeline, 9 * edge)
}

fn expect_value(timeline: &Timeline, wanted: u64) -> Verdict {
    let value = timeline.value();
    ensure(value == wanted, || format!("the timeline is at {value}, and should be at {wanted}"))
}

/// A list that would lower a timeline is refused, and what a queue does lower stays hidden.
fn timeline_never_falls(cx: &Context<'_>) -> Verdict {
    let (timeline, gate, mut queue) = (cx.gpu.timeline(0)?, cx.gpu.signal(0)?, cx.copy_queue()?);
    let mut late = cx.gpu.copy_list();
    late.wait(&gate, 1)?;
    late.signal(&timeline, 1)?;
    queue.submit(&mut late)?;
    timeline.set(5)?;
    gate.set(1)?;
    queue.synchronize(cx.timeout)?;
    expect_value(&timeline, 5)?;
    timeline.wait(5, Duration::ZERO)?;
    ensure(queue.submit(&mut late).is_err(), || "a list that lowers a timeline was taken".into())?;
    let mut waiting = cx.gpu.copy_list();
    waiting.wait(&timeline, 5)?;
    Ok(cx.finish(&mut queue, waiting)?)
}

/// A copy queue's timestamps enclose the copy between them.
fn copy_timestamps(cx: &Context<'_>) -> Verdict {
    let [to, from] = [cx.gpu.alloc(1 << 20, Memory::Device)?, cx.gpu.alloc(1 << 20, Memory::Host)?];
    let (start, end, mut list) = (cx.gpu.timestamp()?, cx.gpu.timestamp()?, cx.gpu.copy_list());
    list.timestamp(&start)?;
    list.copy(&to, &from)?;
    list.timestamp(&end)?;
    cx.transfer(list)?;
    let time = end.since(&start)?;
    ensure(!time.is_zero() && time < cx.timeout, || format!("a copy of 1 MiB took {time:?}"))
}

/// Timestamps follow the work before them, share one clock, and tick at the rate that they claim.
fn timestamps_in_order(cx: &Context<'_>) -> Verdict {
    const STEPS: u32 = 2000;
    let stamps = (0..5).map(|_| cx.gpu.timestamp()).collect::<Result<Vec<Timestamp>, _>>()?;
    let (state, churn) = (cx.buffer(Memory::Device, &[1u32])?, cx.kernel("churn")?);
    let [to, from] = [cx.gpu.alloc(1 << 20, Memory::Device)?, cx.gpu.alloc(1 << 20, Memory::Host)?];
    let (computed, gate, done) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    let (mut compute, mut dma) = (cx.compute_queue()?, cx.copy_queue()?);

    let mut launch = cx.gpu.compute_list();
    launch.timestamp(&stamps[0])?;
    // SAFETY: one work-item touches the buffer's one word.
    unsafe { launch.exec(&churn, Grid::linear(1, 1), (&state, STEPS)) }?;
    launch.timestamp(&stamps[1])?;
    launch.signal(&computed, 1)?;
    let mut copy = cx.gpu.copy_list();
    copy.wait(&gate, 1)?;
    copy.timestamp(&stamps[2])?;
    copy.copy(&to, &from)?;
    copy.timestamp(&stamps[3])?;
    copy.timestamp(&stamps[4])?;
    copy.signal(&done, 1)?;

    let whole = std::time::Instant::now();
    dma.submit(&mut copy)?;
    compute.submit(&mut launch)?;
    computed.wait(1, cx.timeout)?;
    let pause = std::time::Instant::now();
    linger();
    let pause = pause.elapsed();
    gate.set(1)?;
    done.wait(1, cx.timeout)?;
    let whole = whole.elapsed();

    let gaps =
        stamps.windows(2).map(|pair| pair[1].since(&pair[0])).collect::<Result<Vec<_>, _>>()?;
    ensure(!gaps[0].is_zero() && !gaps[2].is_zero(), || format!("work took no time: {gaps:?}"))?;
    // The device's clock may be off by a little, but not by a unit.
    ensure((pause.mul_f64(0.9)..whole.mul_f64(1.1)).contains(&gaps[1]), || {
        format!("{:?} on the device lasted between {pause:?} and {whole:?} on the host", gaps[1])
    })?;
    let churned =
        (0..STEPS).fold(1u32, |x, _| x.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    expect("the timed kernel's result", &state, &[churned])
}
