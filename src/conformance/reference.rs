//! The tests of tinygrad's original HCQ suite, under their own names; its two bandwidth tests are
//! in `bandwidth`. Its signals count down to 0 where ours count up.

use super::context::{Context, Verdict, ensure, expect, expect_pending, linger};
use crate::{Buffer, ComputeList, Grid, Kernel, List, Memory, Queue, Result};

tests![
    run_1000_times_one_submit,
    run_1000_times,
    run_to_3,
    wait_signal,
    wait_copy_signal,
    run_normal,
    submit_empty_queues,
    signal_timeout,
    signal,
    copy_signal,
    run_signal,
    copy_1000_times,
    copy,
    interleave_compute_and_copy,
    cross_device_signal,
];

/// Two buffers of two floats, and a kernel that adds one.
struct Pair {
    a: Buffer,
    b: Buffer,
    add_one: Kernel,
}

impl Pair {
    fn new(cx: &Context<'_>) -> Result<Self> {
        let [a, b] = Self::buffers(cx)?;
        Ok(Self { a, b, add_one: cx.kernel("add_one")? })
    }

    fn buffers(cx: &Context<'_>) -> Result<[Buffer; 2]> {
        Ok([cx.buffer(Memory::Device, &[0f32, 1.0])?, cx.buffer(Memory::Device, &[0f32, 0.0])?])
    }

    /// A list of `count` launches: b = a + 1, a = b + 1, and so on in turn.
    fn launches(&self, cx: &Context<'_>, count: usize) -> Result<ComputeList> {
        let mut list = cx.gpu.compute_list();
        for args in [(&self.b, &self.a), (&self.a, &self.b)].into_iter().cycle().take(count) {
            // SAFETY: two work-items each touch one of the two floats of each buffer.
            unsafe { list.exec(&self.add_one, Grid::linear(1, 2), args) }?;
        }
        Ok(list)
    }
}

fn run_1000_times_one_submit(cx: &Context<'_>) -> Verdict {
    let pair = Pair::new(cx)?;
    cx.compute(pair.launches(cx, 2000)?)?;
    expect("a", &pair.a, &[2000f32, 2001.0])
}

fn run_1000_times(cx: &Context<'_>) -> Verdict {
    let pair = Pair::new(cx)?;
    replay_1000_times(cx, cx.compute_queue()?, pair.launches(cx, 2)?, |_| Ok(()))?;
    expect("a", &pair.a, &[2000f32, 2001.0])
}

/// Submits the same list, and lowers its signal from the host after each time.
fn replay_1000_times<K>(
    cx: &Context<'_>,
    mut queue: Queue<K>,
    mut list: List<K>,
    mut after_round: impl FnMut(u32) -> Verdict,
) -> Verdict {
    let done = cx.gpu.signal(0)?;
    list.signal(&done, 1)?;
    for round in 0..1000 {
        queue.submit(&mut list)?;
        done.wait(1, cx.timeout)?;
        done.set(0)?;
        after_round(round)?;
    }
    expect_pending(&done, 1)
}

fn run_to_3(cx: &Context<'_>) -> Verdict {
    let pair = Pair::new(cx)?;
    cx.compute(pair.launches(cx, 3)?)?;
    expect("b", &pair.b, &[3f32, 4.0])
}

fn wait_signal(cx: &Context<'_>) -> Verdict {
    waits_at_a_gate(cx, cx.compute_queue()?, cx.gpu.compute_list())
}

fn wait_copy_signal(cx: &Context<'_>) -> Verdict {
    waits_at_a_gate(cx, cx.copy_queue()?, cx.gpu.copy_list())
}

/// With one signal as both gate and result, as in the original, a dead queue would pass.
fn waits_at_a_gate<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Verdict {
    let (gate, done) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    list.wait(&gate, 1)?;
    list.signal(&done, 1)?;
    queue.submit(&mut list)?;
    expect_pending(&done, 1)?;
    gate.set(1)?;
    Ok(done.wait(1, cx.timeout)?)
}

fn run_normal(cx: &Context<'_>) -> Verdict {
    let pair = Pair::new(cx)?;
    cx.compute(pair.launches(cx, 1)?)?;
    expect("a", &pair.a, &[0f32, 1.0])?;
    expect("b", &pair.b, &[1f32, 2.0])
}

fn submit_empty_queues(cx: &Context<'_>) -> Verdict {
    fn submit_nothing<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Result<()> {
        queue.submit(&mut list)?;
        queue.synchronize(cx.timeout)?;
        // The queue still works afterwards.
        cx.finish(&mut queue, list)
    }
    if cx.gpu.info().has_compute {
        submit_nothing(cx, cx.compute_queue()?, cx.gpu.compute_list())?;
    }
    Ok(submit_nothing(cx, cx.copy_queue()?, cx.gpu.copy_list())?)
}

fn signal_timeout(cx: &Context<'_>) -> Verdict {
    expect_pending(&cx.gpu.signal(0)?, 1)
}

fn signal(cx: &Context<'_>) -> Verdict {
    stores_its_value(cx, cx.compute_queue()?, cx.gpu.compute_list())
}

fn copy_signal(cx: &Context<'_>) -> Verdict {
    stores_its_value(cx, cx.copy_queue()?, cx.gpu.copy_list())
}

fn stores_its_value<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Verdict {
    let done = cx.gpu.signal(0)?;
    list.signal(&done, 7)?;
    queue.submit(&mut list)?;
    done.wait(7, cx.timeout)?;
    ensure(done.value() == 7, || format!("the signal was set to 7 and holds {}", done.value()))
}

/// The signal comes from a later list than the launch, and must still wait for it.
fn run_signal(cx: &Context<'_>) -> Verdict {
    let (pair, mut queue) = (Pair::new(cx)?, cx.compute_queue()?);
    queue.submit(&mut pair.launches(cx, 1)?)?;
    cx.finish(&mut queue, cx.gpu.compute_list())?;
    expect("b", &pair.b, &[1f32, 2.0])
}

/// The original copies zeros back and forth. Here each round carries a new number, from the host
/// through both buffers and back.
fn copy_1000_times(cx: &Context<'_>) -> Verdict {
    let [a, b] = Pair::buffers(cx)?;
    let sent = cx.buffer(Memory::Host, &[1u64])?;
    let returned = cx.buffer(Memory::Host, &[0u64])?;
    let mut list = cx.gpu.copy_list();
    list.copy(&a, &sent)?;
    list.copy(&b, &a)?;
    list.copy(&returned, &b)?;
    replay_1000_times(cx, cx.copy_queue()?, list, |round| {
        let number = u64::from(round) + 1;
        expect(format_args!("round {round}"), &returned, &[number])?;
        Ok(sent.write(0, &[number + 1])?)
    })?;
    expect("b", &b, &[1000u64])
}

fn copy(cx: &Context<'_>) -> Verdict {
    let [a, b] = Pair::buffers(cx)?;
    let mut list = cx.gpu.copy_list();
    list.copy(&b, &a)?;
    cx.transfer(list)?;
    expect("b", &b, &[0f32, 1.0])
}

fn interleave_compute_and_copy(cx: &Context<'_>) -> Verdict {
    let pair = Pair::new(cx)?;
    let (computed, copied) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    let (mut compute, mut dma) = (cx.compute_queue()?, cx.copy_queue()?);
    let mut launch = pair.launches(cx, 1)?;
    launch.signal(&computed, 1)?;
    let mut copy = cx.gpu.copy_list();
    copy.wait(&computed, 1)?;
    copy.copy(&pair.a, &pair.b)?;
    copy.signal(&copied, 1)?;

    dma.submit(&mut copy)?;
    linger();
    compute.submit(&mut launch)?;
    copied.wait(1, cx.timeout)?;
    expect("a", &pair.a, &[1f32, 2.0])
}

/// The original never sees the waiting queue get past its wait.
fn cross_device_signal(cx: &Context<'_>) -> Verdict {
    let peer = cx.peer()?;
    let (gate, done) = (cx.gpu.signal(0)?, cx.gpu.signal(0)?);
    let (mut here, mut there) = (cx.other_queue()?, peer.other_queue()?);
    here.pass_on((&gate, 1), (&done, 1))?;
    expect_pending(&done, 1)?;
    there.pass_on((&gate, 0), (&gate, 1))?;
    Ok(done.wait(1, cx.timeout)?)
}
