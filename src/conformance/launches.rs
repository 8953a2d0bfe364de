//! What a kernel finds when it starts.

use super::context::{Context, Step, Verdict, WORDS, expect, words};
use crate::{Buffer, Grid, Memory, Result};

tests![
    hidden_arguments,
    three_dimensional_grid,
    group_shared_memory,
    scratch_grows,
    alternating_kernels,
    independent_launches,
];

/// The outputs of the kernel `describe_grid`.
pub(super) struct Description {
    pub places: Buffer,
    pub shape: Buffer,
}

impl Description {
    const ROOM: usize = 2048;

    pub fn new(cx: &Context<'_>) -> Result<Self> {
        let places = cx.buffer(Memory::Device, &[u32::MAX; Self::ROOM])?;
        Ok(Self { places, shape: cx.buffer(Memory::Device, &[0u32; 6])? })
    }

    /// Fails unless exactly the work-items of `grid` ran, and each knew its place.
    pub fn expect(&self, grid: Grid) -> Verdict {
        let [width, height, depth] =
            [0, 1, 2].map(|axis| grid.groups[axis] * grid.group_size[axis]);
        let place = |i: u32| (i % width) | (i / width % height) << 10 | (i / width / height) << 20;
        let mut places: Vec<u32> = (0..width * height * depth).map(place).collect();
        let shape = if places.is_empty() { [[0; 3]; 2] } else { [grid.groups, grid.group_size] };
        expect(format_args!("the shape of {grid:?}"), &self.shape, shape.as_flattened())?;
        places.resize(Self::ROOM, u32::MAX);
        expect(format_args!("the places in {grid:?}"), &self.places, &places)
    }
}

fn describes(cx: &Context<'_>, grid: Grid) -> Verdict {
    let (found, mut list) = (Description::new(cx)?, cx.gpu.compute_list());
    // SAFETY: each work-item writes one word of `places`, and the grids here are smaller than it.
    unsafe { list.exec(&cx.kernel("describe_grid")?, grid, (&found.places, &found.shape)) }?;
    cx.compute(list)?;
    found.expect(grid)
}

/// Left at zero, they make every group compute the same indices, and nothing faults.
fn hidden_arguments(cx: &Context<'_>) -> Verdict {
    describes(cx, Grid::linear(3, 64))
}

fn three_dimensional_grid(cx: &Context<'_>) -> Verdict {
    describes(cx, Grid::new([2, 3, 4], [5, 7, 2]))
}

fn group_shared_memory(cx: &Context<'_>) -> Verdict {
    const GROUP: usize = 200;
    let data: Vec<u32> = (0..3 * GROUP as u32).collect();
    let (buffer, mut list) = (cx.buffer(Memory::Device, &data)?, cx.gpu.compute_list());
    let (reverse, grid) = (cx.kernel("reverse_in_groups")?, Grid::linear(3, GROUP as u32));
    // SAFETY: each work-item touches one word of the buffer, and one of the kernel's 256 shared.
    unsafe { list.exec(&reverse, grid, (&buffer, &buffer)) }?;
    cx.compute(list)?;
    let reversed = data.chunks(GROUP).flat_map(|group| group.iter().rev().copied());
    expect("the reversed groups", &buffer, &reversed.collect::<Vec<_>>())
}

/// A list needs more private memory than the queue has, while one that needs less is in flight,
/// and that one is submitted again afterwards.
fn scratch_grows(cx: &Context<'_>) -> Verdict {
    let (input, gate) = (cx.buffer(Memory::Device, &words(1000))?, cx.gpu.signal(0)?);
    let mut runs = Vec::new();
    for table in [16, 256] {
        let (output, mut list) = (cx.buffer(Memory::Host, &words(0))?, cx.gpu.compute_list());
        let (look_up, grid) =
            (cx.kernel(&format!("look_up_{table}"))?, Grid::linear(2, WORDS as u32 / 2));
        list.wait(&gate, 1)?;
        // SAFETY: each work-item touches one word of each buffer.
        unsafe { list.exec(&look_up, grid, (&output, &input)) }?;
        let wanted: Vec<u32> = words(1000).iter().map(|word| word * (word % table + 1)).collect();
        runs.push((list, output, wanted));
    }
    let mut queue = cx.compute_queue()?;
    for _ in 0..2 {
        runs.iter_mut().try_for_each(|(list, ..)| queue.submit(list))?;
        gate.set(1)?;
        queue.synchronize(cx.timeout)?;
        for (_, output, wanted) in &runs {
            expect("the looked-up words", output, wanted)?;
            output.write(0, &words(0))?;
        }
    }
    Ok(())
}

/// No launch runs with the code, group size or shared memory of the one before it.
fn alternating_kernels(cx: &Context<'_>) -> Verdict {
    let (arithmetic, reverse) = (cx.arithmetic()?, cx.kernel("reverse_in_groups")?);
    let mut wanted = words(0);
    let (buffer, mut list) = (cx.buffer(Memory::Device, &wanted)?, cx.gpu.compute_list());
    for group in [128, 16, 16, 64, 2] {
        let grid = Grid::linear((WORDS / group) as u32, group as u32);
        // SAFETY: each work-item touches one word of the buffer, and one of the kernel's 256
        // shared.
        unsafe { list.exec(&reverse, grid, (&buffer, &buffer)) }?;
        wanted.chunks_mut(group).for_each(<[u32]>::reverse);
        arithmetic.record(&mut list, &buffer, &buffer, Step(3, group as u32))?;
        wanted = Step(3, group as u32).apply(&wanted);
    }
    cx.compute(list)?;
    expect("the result", &buffer, &wanted)
}

/// Launches that overlap each do their part, and a barrier gathers them.
fn independent_launches(cx: &Context<'_>) -> Verdict {
    const PARTS: usize = 4;
    let arithmetic = cx.arithmetic()?;
    let (buffer, mut list) = (cx.buffer(Memory::Device, &words(0))?, cx.gpu.compute_list());
    let mut wanted = words(0);
    for parts in [PARTS, 1] {
        let len = WORDS / parts;
        for (part, words) in wanted.chunks_mut(len).enumerate() {
            let (slice, step) = (buffer.slice(part * len * 4..)?, Step(5, part as u32));
            let (grid, args) = (Grid::linear(1, len as u32), (&slice, &slice, step.0, step.1));
            // SAFETY: the launches between two barriers touch different parts of the buffer.
            unsafe { list.exec_independent(arithmetic.kernel(), grid, args) }?;
            words.copy_from_slice(&step.apply(words));
        }
        list.barrier();
    }
    cx.compute(list)?;
    expect("the result", &buffer, &wanted)
}
