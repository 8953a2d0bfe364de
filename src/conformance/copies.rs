//! Copies and fills of awkward shapes, with guard bytes around them.

use std::ptr::NonNull;

use memmap2::MmapMut;

use super::context::{Context, Step, Stop, Verdict, WORDS, expect, expect_pattern, words};
use crate::Memory;
use crate::probe::pattern::Pattern;

tests![
    copy_one_byte,
    copy_odd_sizes,
    copy_odd_offsets,
    copy_nothing,
    copies_in_order,
    every_copy_engine,
    fill,
    read_and_write_anywhere,
    imported_memory,
];

const GUARD: usize = 64;
const MEMORIES: [Memory; 2] = [Memory::Device, Memory::Host];

/// A copy's length, and its offsets from an aligned address.
#[derive(Clone, Copy)]
struct Shape {
    len: usize,
    to: usize,
    from: usize,
}

/// Makes each copy between each two kinds of memory, and looks at every byte around them too.
fn guarded_copies(cx: &Context<'_>, shapes: &[Shape]) -> Verdict {
    let stride = |shape: &Shape| (shape.len + 3 * GUARD).next_multiple_of(GUARD);
    let total = shapes.iter().map(stride).sum();
    let mut queue = cx.copy_queue()?;
    for (to_memory, from_memory) in MEMORIES.map(|to| MEMORIES.map(|from| (to, from))).concat() {
        // No byte that is sent is zero, so even one that is missing or stray shows.
        let sent: Vec<u8> = Pattern::fresh().bytes(total).iter().map(|byte| byte | 1).collect();
        let mut wanted = vec![0u8; total];
        let (source, target) = (cx.buffer(from_memory, &sent)?, cx.buffer(to_memory, &wanted)?);

        let (mut list, mut base) = (cx.gpu.copy_list(), GUARD);
        for shape in shapes {
            let [to, from] =
                [shape.to, shape.from].map(|skew| base + skew..base + skew + shape.len);
            list.copy(&target.slice(to.clone())?, &source.slice(from.clone())?)?;
            wanted[to].copy_from_slice(&sent[from]);
            base += stride(shape);
        }
        cx.finish(&mut queue, list)?;
        expect(format_args!("{from_memory:?} to {to_memory:?}"), &target, &wanted)?;
        expect("the source", &source, &sent)?;
    }
    Ok(())
}

fn copy_one_byte(cx: &Context<'_>) -> Verdict {
    guarded_copies(cx, &[0, 1, 2, 3, 63].map(|to| Shape { len: 1, to, from: 63 - to }))
}

fn copy_odd_sizes(cx: &Context<'_>) -> Verdict {
    let sizes = [2, 3, 5, 7, 63, 65, 255, 257, 4095, 4097, 65_537, (1 << 20) + 3];
    guarded_copies(cx, &sizes.map(|len| Shape { len, to: 0, from: 0 }))
}

fn copy_odd_offsets(cx: &Context<'_>) -> Verdict {
    let offsets = [0, 1, 2, 3, 5, 31];
    let shapes =
        offsets.map(|to| offsets.map(|from| [4096, 4099].map(|len| Shape { len, to, from })));
    guarded_copies(cx, shapes.as_flattened().as_flattened())
}

/// In an SDMA packet, no bytes would read as a gibibyte.
fn copy_nothing(cx: &Context<'_>) -> Verdict {
    guarded_copies(cx, &[0, 8, 0].map(|len| Shape { len, to: 0, from: 0 }))
}

/// Each copy reads what the one before it wrote, and the last overwrites what the first read.
fn copies_in_order(cx: &Context<'_>) -> Verdict {
    const LEN: usize = 256 << 10;
    let (first, pattern) = cx.patterned(Memory::Device, LEN)?;
    let (other, other_pattern) = cx.patterned(Memory::Host, LEN)?;
    let (mut list, mut last) = (cx.gpu.copy_list(), first.clone());
    for memory in MEMORIES.repeat(4) {
        let next = cx.gpu.alloc(LEN, memory)?;
        list.copy(&next, &last)?;
        last = next;
    }
    list.copy(&first, &other)?;
    cx.transfer(list)?;
    expect_pattern("the end of the chain", &last, pattern)?;
    expect_pattern("the start of the chain", &first, other_pattern)
}

fn every_copy_engine(cx: &Context<'_>) -> Verdict {
    let engines = cx.gpu.info().copy_engines;
    // Highest first, since the kernel would pick the lowest by itself.
    for engine in (0..engines).rev() {
        let mut queue = cx.gpu.copy_queue_with(cx.options().engine(engine))?;
        if let Some(other) = queue.engine().filter(|&given| given != engine) {
            return Err(Stop::Fail(format!("asked for engine {engine} and got {other}")));
        }
        let (from, pattern) = cx.patterned(Memory::Host, 100_000)?;
        let (to, mut list) = (cx.gpu.alloc(from.len(), Memory::Device)?, cx.gpu.copy_list());
        list.copy(&to, &from)?;
        cx.finish(&mut queue, list)?;
        expect_pattern(format_args!("engine {engine}"), &to, pattern)?;
    }
    cx.note(format!("{engines} engines"));
    Ok(())
}

fn fill(cx: &Context<'_>) -> Verdict {
    // The last is longer than one SDMA packet.
    let lengths = [0, 1, 2, 1023, (1 << 20) + 5];
    for memory in MEMORIES {
        let mut wanted = vec![0u32; lengths.iter().map(|len| len + GUARD).sum::<usize>() + GUARD];
        let buffer = cx.buffer(memory, &wanted)?;
        let (mut list, mut start) = (cx.gpu.copy_list(), GUARD - 1);
        for (len, pattern) in lengths.into_iter().zip(0x0102_0304..) {
            list.fill(&buffer.slice(start * 4..(start + len) * 4)?, pattern)?;
            wanted[start..start + len].fill(pattern);
            start += len + GUARD;
        }
        cx.transfer(list)?;
        expect(format_args!("{memory:?} memory"), &buffer, &wanted)?;
    }
    Ok(())
}

/// The host's own reads and writes, which pass through pinned slots for device memory.
fn read_and_write_anywhere(cx: &Context<'_>) -> Verdict {
    const LEN: usize = (12 << 20) + 17;
    let ranges = [0..1, 3..3, 5..4101, 8191..(9 << 20) + 1, LEN - 7..LEN];
    for memory in MEMORIES {
        let (buffer, pattern) = cx.patterned(memory, LEN)?;
        let mut wanted = pattern.bytes(LEN);
        for range in ranges.clone() {
            let data = Pattern::fresh().bytes(range.len());
            buffer.write(range.start, &data)?;
            wanted[range].copy_from_slice(&data);
        }
        expect(format_args!("{memory:?} memory"), &buffer, &wanted)?;
        for range in ranges.clone() {
            expect(
                format_args!("bytes {range:?}"),
                &buffer.slice(range.clone())?,
                &wanted[range.clone()],
            )?;
        }
    }
    Ok(())
}

/// A copy engine reads the program's own pages, and a kernel writes them.
fn imported_memory(cx: &Context<'_>) -> Verdict {
    let no_pages = |error| Stop::Fail(format!("cannot map pages to import: {error}"));
    let mut pages = MmapMut::map_anon(64 << 10).map_err(no_pages)?;
    pages[..WORDS * 4].copy_from_slice(bytemuck::cast_slice(&words(7)));
    let range = NonNull::from(&mut pages[..]);
    // SAFETY: the mapping is its own owner, and moving it in leaves no reference to it.
    let imported = unsafe { cx.gpu.import(range, pages) }?;
    let [head, tail] =
        [imported.slice(..WORDS * 4)?, imported.slice(imported.len() - WORDS * 4..)?];

    let (copied, mut copy) = (cx.gpu.alloc(head.len(), Memory::Device)?, cx.gpu.copy_list());
    copy.copy(&copied, &head)?;
    copy.copy(&tail, &copied)?;
    cx.transfer(copy)?;
    expect("the copied pages", &tail, &words(7))?;
    if !cx.gpu.info().has_compute {
        return Ok(());
    }
    let mut launch = cx.gpu.compute_list();
    cx.arithmetic()?.record(&mut launch, &tail, &copied, Step(3, 1))?;
    cx.compute(launch)?;
    expect("the imported pages", &tail, &Step(3, 1).apply(&words(7)))
}
