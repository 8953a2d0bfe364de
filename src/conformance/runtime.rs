//! What a runtime builds on: transfers among launches, tickets, reused memory, and foreign memory.

use std::pin::pin;
use std::ptr::NonNull;
use std::sync::{Arc, mpsc};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use memmap2::MmapMut;

use super::context::{
    Context, Step, Stop, Verdict, WORDS, ensure, expect, expect_timeout, linger, words,
};
use crate::probe::kernels;
use crate::profile::Profiler;
use crate::{
    Buffer, Error, ErrorKind, Grid, List, Memory, Packed, Priority, Queue, Result, Ticket,
};

tests![
    compute_copy_any_alignment,
    fill_any_alignment,
    transfers_among_launches,
    ordered_writes_and_reads,
    submit_with_tickets,
    wait_for_any_and_all,
    await_a_ticket,
    freed_memory_is_reused,
    patch_one_argument,
    packed_arguments,
    import_part_of_a_page,
    import_read_only,
    wrap_device_memory,
    kernel_facts,
    queue_priorities,
    labels,
];

/// Offsets and lengths that cover every remainder by 4 and by 16, and several groups.
const RANGES: [(usize, usize); 9] =
    [(0, 0), (1, 1), (2, 3), (3, 6), (4, 12), (5, 40), (16, 4096), (15, 9001), (8, 8195)];
const ROOM: usize = 9100;

fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Runs a generic check on each kind of queue that the device has.
macro_rules! on_each_queue {
    ($cx:ident, $check:ident) => {{
        if $cx.gpu.info().has_compute {
            $check($cx, $cx.compute_queue()?, $cx.gpu.compute_list())?;
        }
        $check($cx, $cx.copy_queue()?, $cx.gpu.copy_list())
    }};
}

fn compute_copy_any_alignment(cx: &Context<'_>) -> Verdict {
    let (source, mut wanted) = (bytes(1, ROOM), bytes(2, ROOM * RANGES.len()));
    let (from, to) = (cx.buffer(Memory::Host, &source)?, cx.buffer(Memory::Device, &wanted)?);
    let mut list = cx.gpu.compute_list();
    for (index, (offset, len)) in RANGES.into_iter().enumerate() {
        // The source is in step with the target, or off by a word, or off by a byte.
        let (start, source_start) =
            (index * ROOM / 16 * 16 + offset, offset + [0, 4, 1][index % 3]);
        list.copy(&to.slice(start..start + len)?, &from.slice(source_start..source_start + len)?)?;
        wanted[start..][..len].copy_from_slice(&source[source_start..][..len]);
    }
    cx.compute(list)?;
    expect("the copies", &to, &wanted)
}

fn fill_any_alignment(cx: &Context<'_>) -> Verdict {
    const PATTERN: [u8; 4] = [0x11, 0x22, 0x33, 0x44];
    let before = bytes(3, ROOM * RANGES.len());
    let ranges =
        (0..).zip(RANGES).map(|(index, (offset, len))| (index * ROOM / 16 * 16 + offset, len));
    let mut wanted = before.clone();
    for (start, len) in ranges.clone() {
        (0..len).for_each(|at| wanted[start + at] = PATTERN[at % 4]);
    }
    let [by_engine, by_kernel] =
        [cx.buffer(Memory::Device, &before)?, cx.buffer(Memory::Device, &before)?];
    let (mut copy, mut compute) = (cx.gpu.copy_list(), cx.gpu.compute_list());
    for (start, len) in ranges.clone() {
        copy.fill(&by_engine.slice(start..start + len)?, u32::from_le_bytes(PATTERN))?;
    }
    cx.transfer(copy)?;
    expect("a copy queue's fills", &by_engine, &wanted)?;
    if !cx.gpu.info().has_compute {
        return Ok(());
    }
    for (start, len) in ranges {
        compute.fill(&by_kernel.slice(start..start + len)?, u32::from_le_bytes(PATTERN))?;
    }
    cx.compute(compute)?;
    expect("a compute queue's fills", &by_kernel, &wanted)
}

/// A decode step in small: each submission computes a row and appends it to a cache.
fn transfers_among_launches(cx: &Context<'_>) -> Verdict {
    const ROWS: usize = 4;
    let (arithmetic, row) = (cx.arithmetic()?, cx.buffer(Memory::Device, &words(0))?);
    let cache = cx.buffer(Memory::Device, &[0u32; ROWS * WORDS])?;
    let cached_row = |index: usize| cache.slice(index * row.len()..)?.slice(..row.len());
    let (mut queue, mut list) = (cx.compute_queue()?, cx.gpu.compute_list());
    let fill = list.fill(&row, 0)?;
    let update = list.update(&row, &[0u32])?;
    arithmetic.record(&mut list, &row, &row, Step(3, 1))?;
    let append = list.copy(&cached_row(0)?, &row)?;
    let mut wanted = Vec::new();
    for index in 0..ROWS {
        let (mut input, token) = ([index as u32 + 100; WORDS], &words(7)[..21 * index + 1]);
        input[1..][..token.len()].copy_from_slice(token);
        wanted.extend(Step(3, 1).apply(&input));
        list.patch_fill(fill, &row, input[0])?;
        list.patch_update(update, &row.slice(4..)?, token)?;
        list.patch_copy(append, &cached_row(index)?, &row)?;
        queue.submit(&mut list)?;
    }
    queue.synchronize(cx.timeout)?;
    expect("the appended rows", &cache, &wanted)
}

/// The queue is held at a gate, so a transfer that waited for it would time out, and one that
/// ignored it would be out of order.
fn ordered_writes_and_reads(cx: &Context<'_>) -> Verdict {
    fn check<K>(cx: &Context<'_>, mut queue: Queue<K>, mut list: List<K>) -> Verdict {
        // Through pinned memory, and through device memory.
        for len in [1001, (2 << 20) + 16] {
            let versions = [1, 2].map(|seed| bytes(seed, len));
            let (buffer, gate) = (cx.buffer(Memory::Device, &versions[0])?, cx.gpu.signal(0)?);
            queue.submit_with(&mut list, &[gate.at(1)], &[])?;
            let before = queue.read(&buffer.slice(len - 1000..)?)?;
            queue.write(&buffer, 0, &versions[1])?;
            let after = queue.read(&buffer)?;
            ensure(!queue.is_idle() && !before.ticket().is_reached(), || {
                "the queue passed its gate".into()
            })?;
            expect("the buffer before its turn", &buffer, &versions[0])?;
            gate.set(1)?;
            let are_right = before.to_vec::<u8>(cx.timeout)? == versions[0][len - 1000..]
                && after.to_vec::<u8>(cx.timeout)? == versions[1];
            ensure(are_right, || format!("reads around a write of {len} bytes are out of order"))?;
        }
        Ok(())
    }
    on_each_queue!(cx, check)
}

/// One list is replayed on each of two queues with no patch, and only tickets order them.
fn submit_with_tickets(cx: &Context<'_>) -> Verdict {
    fn check<K>(cx: &Context<'_>, mut queue: Queue<K>, mut shift: List<K>) -> Verdict {
        const ROUNDS: u64 = 3;
        let (gate, rounds) = (cx.gpu.signal(0)?, cx.gpu.timeline(0)?);
        let buffer = cx.buffer(Memory::Host, &[1u32, 2, 3, 4])?;
        let word = |index: usize| buffer.slice(4 * index..4 * index + 4);
        let (mut other, mut close) = (cx.copy_queue()?, cx.gpu.copy_list());
        // Together they rotate the first three words, by way of the fourth.
        for (to, from) in [(3, 0), (0, 1), (1, 2)] {
            shift.copy_on_any_engine(&word(to)?, &word(from)?)?;
        }
        close.copy(&word(2)?, &word(3)?)?;
        let mut last = gate.at(1);
        for round in 1..ROUNDS {
            let shifted = queue.submit_with(&mut shift, &[last], &[])?;
            last = other.submit_with(&mut close, &[shifted], &[rounds.at(round)])?;
        }
        expect_timeout(rounds.wait(1, Duration::from_millis(10)), 1)?;
        let refused = queue.submit_with(&mut shift, &[], std::slice::from_ref(&last));
        ensure(refused.is_err(), || "a submission's ticket could be signalled".into())?;
        gate.set(1)?;
        last.wait(cx.timeout)?;
        ensure(rounds.value() == ROUNDS - 1, || format!("{rounds:?} is behind the ticket"))?;
        expect("the rotated words", &buffer, &[3u32, 1, 2, 2])
    }
    on_each_queue!(cx, check)
}

/// Tickets of a signal that is never set, and of a submission that waits at `gate`.
fn never_and_gated<K>(
    cx: &Context<'_>,
    queue: &mut Queue<K>,
    mut list: List<K>,
    gate: Ticket,
) -> Result<[Ticket; 2]> {
    Ok([cx.gpu.signal(0)?.at(1), queue.submit_with(&mut list, &[gate], &[])?])
}

fn wait_for_any_and_all(cx: &Context<'_>) -> Verdict {
    let (gate, mut queue) = (cx.gpu.signal(0)?, cx.copy_queue()?);
    let tickets = never_and_gated(cx, &mut queue, cx.gpu.copy_list(), gate.at(1))?;
    expect_timeout(Ticket::wait_any(&tickets, Duration::from_millis(10)).map(drop), 1)?;
    let first = std::thread::scope(|scope| {
        scope.spawn(|| (linger(), gate.set(1)));
        Ticket::wait_any(&tickets, cx.timeout)
    })?;
    ensure(first == 1, || "the wait ended for a signal that nothing had set".into())?;
    expect_timeout(Ticket::wait_all(&tickets, Duration::from_millis(10)), 1)?;
    Ok(Ticket::wait_all(&[gate.at(1), tickets[1].clone()], cx.timeout)?)
}

/// Polls a future only when it is woken, and fails if that takes longer than `patience`.
fn block_on(
    future: impl Future<Output = Result<()>>,
    patience: Duration,
) -> Result<Result<()>, Stop> {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let (bell, rings) = mpsc::channel();
    let (waker, mut future) = (Waker::from(Arc::new(Bell(bell))), pin!(future));
    loop {
        if let Poll::Ready(result) =
            future.as_mut().poll(&mut std::task::Context::from_waker(&waker))
        {
            return Ok(result);
        }
        rings
            .recv_timeout(patience)
            .map_err(|_| Stop::Fail("the future was never woken".into()))?;
    }
}

fn await_a_ticket(cx: &Context<'_>) -> Verdict {
    let (gate, mut queue) = (cx.gpu.signal(0)?, cx.copy_queue()?);
    let [never, gated] = never_and_gated(cx, &mut queue, cx.gpu.copy_list(), gate.at(1))?;
    expect_timeout(block_on(never.reached(Duration::from_millis(20)), cx.timeout)?, 1)?;
    std::thread::scope(|scope| {
        scope.spawn(|| (linger(), gate.set(1)));
        Ok(block_on(gated.reached(Duration::MAX), cx.timeout)??)
    })
}

/// A dropped buffer's memory is not handed out while work that names it is pending, and is after.
fn freed_memory_is_reused(cx: &Context<'_>) -> Verdict {
    let (gate, mut queue, mut list) = (cx.gpu.signal(0)?, cx.copy_queue()?, cx.gpu.copy_list());
    let allocate = || cx.gpu.alloc(300_000, Memory::Device);
    let temporary = allocate()?;
    let address = temporary.address();
    list.fill(&temporary, 0)?;
    queue.submit_with(&mut list, &[gate.at(1)], &[])?;
    drop((temporary, list));
    let other = allocate()?;
    gate.set(1)?;
    ensure(other.address() != address, || "memory was reused under pending work".into())?;
    queue.synchronize(cx.timeout)?;
    ensure(allocate()?.address() == address, || "freed memory was not reused".into())
}

fn patch_one_argument(cx: &Context<'_>) -> Verdict {
    let (arithmetic, input) = (cx.arithmetic()?, cx.buffer(Memory::Device, &words(0))?);
    let (gate, mut queue, mut list) =
        (cx.gpu.signal(0)?, cx.compute_queue()?, cx.gpu.compute_list());
    let scratch = cx.buffer(Memory::Device, &words(0))?;
    // A long list, so that it is replayed as a graph or from an indirect buffer.
    (0..20)
        .try_for_each(|_| arithmetic.record(&mut list, &scratch, &input, Step(2, 0)).map(drop))?;
    let slot = arithmetic.record(&mut list, &scratch, &scratch, Step(5, 0))?;
    let mut outputs = Vec::new();
    for addend in 1..=4u32 {
        let output = cx.buffer(Memory::Host, &words(0))?;
        // SAFETY: each buffer is as long as the one that it replaces.
        unsafe {
            list.patch_arg(slot, 0, &output)?;
            list.patch_arg(slot, 1, cx.buffer(Memory::Device, &words(addend))?)?;
            list.patch_arg(slot, 3, addend)?;
        }
        queue.submit_with(&mut list, &[gate.at(1)], &[])?;
        outputs.push((output, Step(5, addend).apply(&words(addend))));
    }
    gate.set(1)?;
    queue.synchronize(cx.timeout)?;
    outputs.iter().try_for_each(|(output, wanted)| expect("a version's result", output, wanted))
}

/// Only `keep_alive` holds the input, while another buffer of its size is allocated and written.
fn packed_arguments(cx: &Context<'_>) -> Verdict {
    let (kernel, output) = (cx.kernel("multiply_add")?, cx.buffer(Memory::Host, &words(0))?);
    let (input, mut list) = (cx.buffer(Memory::Device, &words(4))?, cx.gpu.compute_list());
    let block = [output.address(), input.address(), 9 << 32 | 7];
    // SAFETY: each work-item touches one word of each buffer, and the list keeps both.
    unsafe {
        list.exec(&kernel, Grid::linear(1, WORDS as u32), Packed(bytemuck::cast_slice(&block)))
    }?;
    [&output, &input].into_iter().try_for_each(|buffer| list.keep_alive(buffer))?;
    drop(input);
    let _usurper = cx.buffer(Memory::Device, &words(999))?;
    cx.compute(list)?;
    expect("the result", &output, &Step(7, 9).apply(&words(4)))
}

/// Copies the buffer through device memory, and fails unless it held `wanted`.
fn expect_through_device(cx: &Context<'_>, buffer: &Buffer, wanted: &[u8]) -> Verdict {
    let (copy, mut list) = (cx.gpu.alloc(buffer.len(), Memory::Device)?, cx.gpu.copy_list());
    list.copy(&copy, buffer)?;
    cx.transfer(list)?;
    expect("the copy", &copy, wanted)
}

/// Two imports of one vector share a page, as neighbours on the heap do.
fn import_part_of_a_page(cx: &Context<'_>) -> Verdict {
    let (mut wanted, mut heap) = (bytes(4, 20_000), bytes(4, 20_000));
    let all = NonNull::from(&mut heap[..]).cast::<u8>();
    let owner = Arc::new(heap);
    // SAFETY: both ranges lie in the vector, which each import keeps and nothing else looks at.
    let import = |start, len| unsafe {
        cx.gpu.import(NonNull::slice_from_raw_parts(all.add(start), len), owner.clone())
    };
    let (first, second) = (import(3, 10_000)?, import(10_003, 101)?);
    expect_through_device(cx, &first, &wanted[3..10_003])?;
    let mut list = cx.gpu.copy_list();
    list.fill(&second, 0)?;
    cx.transfer(list)?;
    wanted[10_003..][..101].fill(0);
    let pointer =
        second.host_pointer().map(|bytes| (bytes.addr().get() - all.addr().get(), bytes.len()));
    ensure(pointer == Some((10_003, 101)), || {
        format!("the import is at {pointer:?} of the vector")
    })?;
    // SAFETY: the vector is still there, and the GPU has finished with it.
    ensure(unsafe { NonNull::slice_from_raw_parts(all, wanted.len()).as_ref() } == wanted, || {
        "the fill missed its bytes".into()
    })
}

fn import_read_only(cx: &Context<'_>) -> Verdict {
    let wanted = bytes(5, 12_288);
    let mapped = MmapMut::map_anon(wanted.len()).and_then(|mut pages| {
        pages.copy_from_slice(&wanted);
        pages.make_read_only()
    });
    let pages =
        mapped.map_err(|error| Stop::Fail(format!("cannot map pages to import: {error}")))?;
    // SAFETY: the mapping is its own owner, and cannot change.
    let weights = unsafe { cx.gpu.import_read_only(NonNull::from(&pages[100..]), pages) }?;
    expect_through_device(cx, &weights, &wanted[100..])?;
    let writes = [
        weights.write(0, &[0u8]),
        cx.gpu.copy_list().fill(&weights, 0).map(drop),
        cx.copy_queue()?.write(&weights, 0, &[0u8]),
    ];
    let are_refused = writes
        .iter()
        .all(|write| write.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid));
    ensure(are_refused, || format!("writes to read-only memory gave {writes:?}"))
}

fn wrap_device_memory(cx: &Context<'_>) -> Verdict {
    let tensor = cx.buffer(Memory::Device, &[1u8; 64])?;
    // SAFETY: the bytes lie within the buffer that is their owner.
    let wrapped = unsafe { cx.gpu.wrap(tensor.address() + 16, 32, tensor.clone()) }?;
    wrapped.write(0, &[2u8; 16])?;
    expect_through_device(cx, &wrapped, [[2; 16], [1; 16]].as_flattened())?;
    expect("the owner's view", &tensor, [[1u8; 16], [2; 16], [1; 16], [1; 16]].as_flattened())
}

fn kernel_facts(cx: &Context<'_>) -> Verdict {
    let (info, program) = (cx.gpu.info(), kernels::load(cx.gpu)?);
    let names = program.kernel_names()?;
    ensure(names.len() == 10 && names[0] == "add_one", || format!("the kernels are {names:?}"))?;
    let (plain, look_up) = (program.kernel("multiply_add")?, program.kernel("look_up_256")?);
    let layout: Vec<_> =
        plain.parameters().unwrap_or_default().iter().map(|it| (it.offset, it.size)).collect();
    ensure(layout == [(0, 8), (8, 8), (16, 4), (20, 4)], || {
        format!("the arguments lie at {layout:?}")
    })?;
    let needs =
        (plain.wave_size(), plain.registers(), plain.scratch_bytes(), look_up.scratch_bytes());
    ensure(matches!(needs, (32, 2..=32, 0, 1024..=1100)), || {
        format!("waves, registers and scratch: {needs:?}")
    })?;
    let limits = (info.wave_size, info.max_group_size, info.max_lds_bytes, info.max_groups);
    ensure(matches!(limits, (32, 1024, 49_152.., [(65_535..), (65_535..), (65_535..)])), || {
        format!("the limits are {limits:?}")
    })?;
    // A group that takes all the LDS that it may has a compute unit to itself.
    let grid = Grid::linear(1, 64);
    let (free, greedy) =
        (plain.occupancy(grid)?, plain.occupancy(grid.with_dynamic_lds(info.max_lds_bytes))?);
    ensure(greedy == info.compute_units && free >= 16 * greedy, || {
        format!("{free} groups fit, and {greedy} with all LDS")
    })
}

fn queue_priorities(cx: &Context<'_>) -> Verdict {
    for priority in [Priority::Low, Priority::High] {
        let options = cx.options().priority(priority);
        if cx.gpu.info().has_compute {
            cx.finish(&mut cx.gpu.compute_queue_with(options)?, cx.gpu.compute_list())?;
        }
        cx.finish(&mut cx.gpu.copy_queue_with(options)?, cx.gpu.copy_list())?;
    }
    Ok(())
}

fn labels(cx: &Context<'_>) -> Verdict {
    let (gate, done) = (cx.gpu.signal(0)?, cx.gpu.timeline(0)?);
    let (buffer, mut queue, mut list) =
        (cx.gpu.alloc(4, Memory::Host)?, cx.copy_queue()?, cx.gpu.copy_list());
    done.set_label("steps");
    list.fill(&buffer, 0)?;
    list.label("clear the cache")?;
    // A device that is being profiled already cannot be again.
    let profiler = Profiler::start([cx.gpu]).ok();
    queue.submit_with(&mut list, &[gate.at(1)], &[done.at(1)])?;
    let waited = done.wait(1, Duration::from_millis(10));
    gate.set(1)?;
    queue.synchronize(cx.timeout)?;
    let text = waited.as_ref().err().map(Error::to_string).unwrap_or_default();
    ensure(text.contains("\"steps\"") && text.contains("\"clear the cache\""), || {
        format!("the timeout lacks a label: {text}")
    })?;
    let Some(profile) = profiler.map(Profiler::finish) else { return Ok(()) };
    ensure(profile.events.iter().any(|event| event.name == "clear the cache"), || {
        format!("the profile lacks the label: {profile:?}")
    })
}
