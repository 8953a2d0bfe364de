//! Loading and launching through the public API. The kernels are in tests/data/launches/src.

mod common;

use common::{PATIENCE, Rig, assert_refused};
use hcq::internal::loader::{CodeObject, Properties, launch_info};
use hcq::{Args, Buffer, ComputeList, Error, Grid, Kernel, Memory, Program};

const ONE: Grid = Grid::linear(1, 1);
const LINKED: &str = "launches/linked.hsaco";
const UNLINKED: &str = "launches/unlinked.o";
const UNOPTIMISED: &str = "launches/unoptimised.hsaco";
const WAVE64: &str = "launches/wave64.hsaco";

impl Rig {
    fn load(&self, file: &str) -> Program {
        self.gpu.load(&read(file)).unwrap()
    }

    fn kernel_in(&self, file: &str, name: &str) -> Kernel {
        self.load(file).kernel(name).unwrap()
    }

    fn zeros(&self, words: usize) -> Buffer {
        self.buffer(Memory::Device, &vec![0u32; words])
    }

    fn run(&self, kernel: &Kernel, grid: Grid, args: impl Args) -> hcq::Result<()> {
        let mut list = self.gpu.compute_list();
        record(&mut list, kernel, grid, args).map(|()| self.compute(&mut list))
    }
}

fn record(list: &mut ComputeList, kernel: &Kernel, grid: Grid, args: impl Args) -> hcq::Result<()> {
    // SAFETY: every test gives its kernels the buffers that they need.
    unsafe { list.exec(kernel, grid, args) }.map(drop)
}

fn read(file: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn words(buffer: &Buffer) -> Vec<u32> {
    buffer.to_vec().unwrap()
}

#[test]
fn f13_compressed_bundles_run() {
    let rig = Rig::new("");
    for (file, name, mark) in [
        ("code-objects/generic-and-gfx1101.hipfb", "unit1", 0x1111_1111),
        ("code-objects/host.so", "unit1", 0x1111_1111),
        ("code-objects/host.so", "unit2", 0x2222_2222),
    ] {
        let out = rig.zeros(1);
        rig.run(&rig.kernel_in(file, name), ONE, (&out,)).unwrap();
        assert_eq!(words(&out), [mark], "{name} of {file}");
    }
}

#[test]
fn f13_the_wrong_chip_gets_both_targets_named() {
    let rig = Rig::new("");
    let load = |file| rig.gpu.load(&read(file));
    assert_refused(load("code-objects/pair-gfx900.hsaco"), &["for gfx900", "GPU is gfx1100"]);
    assert_refused(load("launches/other-chips.hipfb"), &["gfx1030, gfx1201", "GPU is gfx1100"]);
}

#[test]
fn f14_each_name_runs_its_own_code() {
    let rig = Rig::new("");
    for file in [LINKED, UNLINKED] {
        let (program, mut list) = (rig.load(file), rig.gpu.compute_list());
        let [first, second] = ["first", "second"].map(|name| program.kernel(name).unwrap());
        let outs = [8; 3].map(|len| rig.zeros(len));
        record(&mut list, &first, Grid::linear(1, 8), (&outs[0],)).unwrap();
        record(&mut list, &second, Grid::new([1; 3], [4, 2, 1]), (&outs[1], 7u32)).unwrap();
        record(&mut list, &first, Grid::linear(1, 8), (&outs[2],)).unwrap();
        rig.compute(&mut list);
        assert_eq!(outs.each_ref().map(words), [[0x1111_1111; 8], [7; 8], [0x1111_1111; 8]]);
        assert_refused(program.kernel("firs"), &["no kernel `firs`", "first", "second"]);
    }
}

#[test]
fn globals_are_read_and_written_by_name() {
    let rig = Rig::new("small-bar");
    for file in [LINKED, UNLINKED] {
        let program = rig.load(file);
        let [counter, history] = ["counter", "history"].map(|name| program.global(name).unwrap());
        assert_eq!((words(&counter), words(&history)), (vec![5], vec![0; 4]));
        assert_refused(program.global("count"), &["no global `count`", "counter, history"]);
        assert_refused(counter.write(0, &[0u32; 2]), &["buffer of 4 bytes"]);

        let (count, other, out) = (program.kernel("count").unwrap(), rig.zeros(1), rig.zeros(1));
        drop(program);
        for start in [42, 7] {
            counter.write(0, &[start]).unwrap();
            rig.run(&count, ONE, (&other, &other, &out)).unwrap();
        }
        assert_eq!([&counter, &history, &out].map(words), [&[8][..], &[0, 0, 42, 7], &[51]]);
        assert_eq!(words(&rig.load(file).global("counter").unwrap()), [5]);
    }
}

#[test]
fn arguments_must_match_the_metadata() {
    let rig = Rig::new("");
    let (second, out) = (rig.kernel_in(LINKED, "second"), rig.zeros(8));
    let grid = Grid::new([1; 3], [4, 2, 1]);
    let signature = "second(uint* out, uint value) takes 2 arguments";
    assert_refused(rig.run(&second, grid, (&out,)), &[signature, "not 1"]);
    assert_refused(rig.run(&second, grid, (&out, 1u32, 2u32)), &[signature, "not 3"]);
    assert_refused(rig.run(&second, grid, (&out, 1u64)), &["argument 2", "4 bytes, not 8"]);
    assert_refused(rig.run(&second, grid, (1u32, &out)), &["argument 1", "8 bytes, not 4"]);
    assert_eq!(rig.machine.counters().dispatches, 0);
}

#[test]
fn a_grid_must_be_one_that_the_kernel_was_built_for() {
    let rig = Rig::new("");
    let (first, second) = (rig.kernel_in(LINKED, "first"), rig.kernel_in(LINKED, "second"));
    let out = rig.zeros(256);
    for size in [[257, 1, 1], [16, 16, 2], [8, 0, 1], [1 << 16, 1 << 16, 1]] {
        let result = rig.run(&first, Grid::new([1; 3], size), (&out,));
        assert_refused(result, &["1 to 256 work-items", &format!("{size:?}")]);
    }
    assert_refused(rig.run(&first, Grid::linear(1 << 24, 256), (&out,)), &["along an axis"]);
    let result = rig.run(&second, Grid::linear(1, 8), (&out, 1u32));
    assert_refused(result, &["exactly [4, 2, 1], not [8, 1, 1]"]);

    rig.run(&first, Grid::linear(0, 256), (&out,)).unwrap();
    assert_eq!(words(&out), [0; 256]);
    rig.run(&first, Grid::linear(1, 256), (&out,)).unwrap();
    assert_eq!(words(&out), [0x1111_1111; 256]);
}

#[test]
fn dynamic_lds_follows_the_static_up_to_the_limit() {
    let rig = Rig::new("");
    let (locals, out) = (rig.kernel_in(LINKED, "locals"), rig.zeros(27));
    assert_eq!(locals.static_lds_bytes(), 100);
    let (most, last_vectors) = (65_536 - 100, 65_536u32 - 400);
    let run = |lds| {
        rig.run(&locals, Grid::linear(1, 25).with_dynamic_lds(lds), (&out, 100, last_vectors))
    };
    run(most).unwrap();
    assert_eq!(words(&out)[..25], Vec::from_iter((0..25).rev().map(|i| i * 1_001_001)));
    for lds in [most + 1, 1 << 18, u32::MAX] {
        assert_refused(run(lds), &["100 bytes of LDS", &lds.to_string(), "at most 65536"]);
    }
}

#[test]
fn a_kernel_finds_its_dispatch_packet_queue_and_id() {
    let rig = Rig::new("");
    for file in [LINKED, UNOPTIMISED, WAVE64] {
        let (kernel, mut list) = (rig.kernel_in(file, "surroundings"), rig.gpu.compute_list());
        let outs = [23; 3].map(|len| rig.zeros(len));
        for (index, out) in (0..).zip(&outs) {
            let grid = Grid::new([2 + index, 3, 2], [4, 1, 5]).with_dynamic_lds(100);
            record(&mut list, &kernel, grid, (out, 70 + index)).unwrap();
        }
        rig.compute(&mut list);
        let object = CodeObject::parse(&read(file), "gfx1100").unwrap();
        let info = object.kernel("surroundings").unwrap();
        for (index, out) in (0..).zip(outs.each_ref().map(words)) {
            let (sizes, items) = ([4 | 1 << 16, 5], [4 * (2 + index), 3, 10]);
            assert_eq!((out[0] >> 16, &out[1..3], &out[3..6]), (3, &sizes[..], &items[..]));
            assert_eq!(out[6..8], [info.scratch_bytes, info.lds_bytes + 100]);
            // The queue's apertures are those that the hardware has.
            assert!(out[16..18] == out[18..20] && out[16] != out[17], "{out:x?}");
            // The id; an argument and the descriptor's first word, both through the packet.
            assert_eq!(out[20..23], [index, 70 + index, info.lds_bytes], "{file}");
        }
    }
}

/// What `recurse` gives each of `items` work-items.
fn descents(depth: u32, items: u32) -> Vec<u32> {
    (0..items).map(|item| depth * (depth + 1) / 2 + depth * item).collect()
}

#[test]
fn a_dynamic_stack_has_the_size_that_is_asked_for() {
    let rig = Rig::new("");
    for file in [LINKED, UNLINKED, WAVE64] {
        let (program, out) = (rig.load(file), rig.zeros(200));
        let deep = program.kernel_with_stack("recurse", 64 << 10).unwrap();
        for (kernel, depth) in [(program.kernel("recurse").unwrap(), 15), (deep, 150)] {
            rig.run(&kernel, Grid::linear(2, 100), (&out, depth)).unwrap();
            assert_eq!(words(&out), descents(depth, 200), "{file}");
        }
        assert_refused(program.kernel_with_stack("recurse", u32::MAX), &["stack", "at most"]);
        program.kernel_with_stack("first", u32::MAX).expect("it has no dynamic stack");
    }
}

#[test]
fn scratch_grows_under_work_in_flight() {
    let rig = Rig::new("");
    let (program, mut queue) = (rig.load(LINKED), rig.gpu.compute_queue().unwrap());
    let launches = [(1 << 10, 2), (8 << 10, 20), (1 << 10, 1), (32 << 10, 100)];
    let launches = launches.map(|(stack, depth)| {
        (program.kernel_with_stack("recurse", stack).unwrap(), depth, rig.zeros(128))
    });
    let hold = rig.machine.hold_engines();
    for (kernel, depth, out) in &launches {
        let mut list = rig.gpu.compute_list();
        record(&mut list, kernel, Grid::linear(2, 64), (out, *depth)).unwrap();
        queue.submit(&mut list).unwrap();
    }
    drop(hold);
    queue.synchronize(PATIENCE).unwrap();
    for (_, depth, out) in launches {
        assert_eq!(words(&out), descents(depth, 128));
    }
}

#[test]
fn scratch_shrinks_to_the_memory_that_there_is() {
    // A slot for every wave of `spill` would take nearly 400 MiB.
    let rig = Rig::new("vram=128M");
    let (program, out) = (rig.load(LINKED), rig.zeros(64 * 256));
    let mut queue = rig.gpu.compute_queue().unwrap();
    let [mut greedy, mut modest] = [(); 2].map(|()| rig.gpu.compute_list());
    let recurse = program.kernel_with_stack("recurse", 200 << 10).unwrap();
    record(&mut greedy, &recurse, ONE, (&out, 1u32)).unwrap();
    record(&mut modest, &program.kernel("spill").unwrap(), Grid::linear(64, 256), (&out,)).unwrap();

    let error = queue.submit(&mut greedy).unwrap_err();
    assert!(
        matches!(
            error,
            Error::OutOfMemory { memory: Memory::Device, purpose: Some("scratch"), .. }
        ),
        "{error}"
    );
    queue.submit(&mut modest).unwrap();
    queue.synchronize(PATIENCE).unwrap();
    assert_eq!(words(&out), Vec::from_iter((0..64 * 256).map(|item| 2 * item + 1023)));
}

#[test]
fn both_wave_sizes_run_in_one_list() {
    let rig = Rig::new("");
    let mut list = rig.gpu.compute_list();
    let outs = [(LINKED, 32), (WAVE64, 64), (UNLINKED, 32)].map(|(file, lanes)| {
        let out = rig.zeros(150);
        record(&mut list, &rig.kernel_in(file, "lanes"), Grid::linear(1, 150), (&out,)).unwrap();
        (out, lanes)
    });
    rig.compute(&mut list);
    for (out, lanes) in outs {
        assert_eq!(words(&out), Vec::from_iter((0..150).map(|item| item % lanes)));
    }
}

#[test]
fn without_metadata_arguments_lie_at_their_natural_alignment() {
    let rig = Rig::new("");
    let program = rig.load("launches/bare.o");
    for name in ["sized", "unsized"] {
        let (kernel, out) = (program.kernel(name).unwrap(), rig.buffer(Memory::Device, &[9u32; 4]));
        rig.run(&kernel, ONE, (&out, 1u8, 2u16, 3u64 << 32)).unwrap();
        assert_eq!(words(&out), [1 | 2 << 16, 0, 0, 3], "{name}");
    }
    let (sized, out) = (program.kernel("sized").unwrap(), rig.zeros(4));
    assert_refused(rig.run(&sized, ONE, (&out, 1u64, 2u64, 3u8)), &["at most 24 bytes", "not 25"]);
    assert_refused(rig.run(&sized, Grid::linear(1, 1025), (&out,)), &["1 to 1024"]);
}

#[test]
fn a_repeated_dispatch_with_every_user_sgpr_is_at_most_24_dwords() {
    let object = CodeObject::parse(&read(UNOPTIMISED), "gfx1100").unwrap();
    let pointers = Properties::DISPATCH_PTR | Properties::QUEUE_PTR | Properties::KERNARG_PTR;
    let properties = launch_info(object.kernel("count").unwrap()).properties;
    assert!(properties.contains(pointers | Properties::DISPATCH_ID), "{properties:?}");

    let rig = Rig::new("");
    let (count, input, other) = (rig.kernel_in(UNOPTIMISED, "count"), rig.zeros(1), rig.zeros(1));
    let dwords_for = |dispatches| {
        let mut list = rig.gpu.compute_list();
        for _ in 0..dispatches {
            record(&mut list, &count, ONE, (&input, &other, &other)).unwrap();
        }
        let before = rig.machine.counters().pm4_dwords;
        rig.compute(&mut list);
        rig.machine.counters().pm4_dwords - before
    };
    let (few, many) = (dwords_for(200), dwords_for(1200));
    assert_eq!(words(&input), [1400]);
    let each = ((many - few) as f64 / 1000.0).round();
    assert!((5.0..=24.0).contains(&each), "{each} dwords");
}
