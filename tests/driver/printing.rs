//! Device `printf` and `assert`. The kernels are in tests/data/printing/src.

use hcq::{Args, Error, Fault, Grid, Kernel, Memory, Printed};

use crate::common::{PATIENCE, Rig, assert_mentions, assert_refused};

const CHIPS: [&str; 2] = ["chip=gfx1100", "chip=gfx1201"];
const LONG: &str = "a string of more than the seven words that fit in one piece";

/// `CHIP` in the file's name stands for the rig's.
fn load(rig: &Rig, file: &str, name: &str) -> Kernel {
    let file = file.replace("CHIP", &rig.gpu.info().target);
    let path = format!("{}/tests/data/printing/{file}", env!("CARGO_MANIFEST_DIR"));
    rig.gpu.load(&std::fs::read(path).unwrap()).unwrap().kernel(name).unwrap()
}

fn launch(rig: &Rig, kernel: &Kernel, grid: Grid, args: impl Args) -> hcq::Result<()> {
    let (mut queue, mut list) = (rig.gpu.compute_queue()?, rig.gpu.compute_list());
    // SAFETY: the GPU is virtual, and reaches only memory that it has mapped.
    unsafe { list.exec(kernel, grid, args) }?;
    queue.submit_with(&mut list, &[], &[])?.wait(PATIENCE)
}

fn text(rig: &Rig) -> String {
    let Printed { text, is_truncated, .. } = rig.gpu.take_printed().unwrap();
    assert!(!is_truncated);
    text
}

fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.split_inclusive('\n').map(String::from).collect();
    lines.sort();
    lines
}

fn greeting(item: u32) -> String {
    format!("{LONG} {item}: {:.2} x -1099511627776\n", f64::from(item) / 4.0)
}

#[test]
fn f28_every_work_item_of_a_hip_kernel_prints_its_line() {
    for (chip, file) in
        CHIPS.into_iter().flat_map(|it| [(it, "hip.hipfb"), (it, "hip-wave64.hipfb")])
    {
        let rig = Rig::new(chip);
        let returned = rig.buffer(Memory::Host, &[0u32; 140]);
        launch(&rig, &load(&rig, file, "greet"), Grid::linear(2, 70), (&returned,)).unwrap();
        let lines: Vec<_> = (0..140).map(greeting).collect();
        assert_eq!(sorted_lines(&text(&rig)), sorted_lines(&lines.concat()));
        let lengths: Vec<_> = lines.iter().map(|line| line.len() as u32).collect();
        assert_eq!(returned.to_vec::<u32>().unwrap(), lengths);
        assert_eq!(text(&rig), "");
    }
}

#[test]
fn f28_two_queues_print_at_once_without_interrupts() {
    let rig = Rig::new("shuffle=3");
    rig.machine.lose_interrupts(true);
    let greet = load(&rig, "hip.hipfb", "greet");
    std::thread::scope(|scope| {
        for _ in 0..2 {
            let (rig, greet, returned) = (&rig, &greet, rig.buffer(Memory::Host, &[0u32]));
            scope.spawn(move || launch(rig, greet, Grid::linear(1, 1), (&returned,)).unwrap());
        }
    });
    assert_eq!(text(&rig), greeting(0).repeat(2));
}

#[test]
fn f28_opencl_and_buffered_hip_kernels_print() {
    for chip in CHIPS {
        let rig = Rig::new(chip);
        let greet = load(&rig, "opencl-CHIP.hsaco", "greet");
        for value in [6, 7] {
            launch(&rig, &greet, Grid::linear(1, 2), (value,)).unwrap();
            let first =
                |item| format!("items: {item} 200 {:.2} -1099511627776\n", value as f32 / 4.0);
            let second = format!("1,-2,{value}|a,b,c,ff|0.5,{value}.0|-1,{value}\n");
            let expected = first(0) + &first(1) + &second + &second;
            assert_eq!(sorted_lines(&text(&rig)), sorted_lines(&expected));
        }
        // The text outlives the kernel.
        launch(&rig, &load(&rig, "buffered.hipfb", "greet"), Grid::linear(1, 1), (1,)).unwrap();
        assert_eq!(text(&rig), "hashed: -7 word 2.5\ninline 8\n");
    }
}

#[test]
fn f28_a_kernel_that_prints_too_much_is_cut_short_and_says_so() {
    let rig = Rig::new("no-hazards");
    for (file, lines) in [("hip.hipfb", 300), ("opencl-CHIP.hsaco", 9000)] {
        let chatter = load(&rig, file, "chatter");
        launch(&rig, &chatter, Grid::linear(1, 1), (lines,)).unwrap();
        let Printed { text: kept, is_truncated, .. } = rig.gpu.take_printed().unwrap();
        assert!(is_truncated && (500_000..=Printed::MAX_BYTES).contains(&kept.len()), "{file}");
        launch(&rig, &chatter, Grid::linear(1, 1), (2,)).unwrap();
        assert!(kept.starts_with(&text(&rig)));
    }
}

#[test]
fn f28_a_failed_assertion_stops_the_device_and_the_kernel_with_its_message() {
    for machine in CHIPS.into_iter().chain(["kernel=6.1"]) {
        let rig = Rig::new(machine);
        let (check, out) = (load(&rig, "hip.hipfb", "check"), rig.buffer(Memory::Host, &[0; 4]));
        launch(&rig, &check, Grid::linear(1, 2), (&out, 2)).unwrap();
        let error = launch(&rig, &check, Grid::linear(1, 4), (&out, 3)).unwrap_err();
        assert!(matches!(error, Error::Fault { fault: Fault::Assertion { .. }, .. }), "{error}");
        assert_mentions(&error.to_string(), &["kernels.hip:16", "`threadIdx.x < limit' failed"]);
        assert_eq!(out.to_vec::<i32>().unwrap()[3], 0);
        assert!(rig.gpu.check().is_err());
    }
}

#[test]
fn f28_a_service_that_is_lacking_is_named() {
    let allocate = |rig: &Rig, bytes: i32| {
        let out = rig.buffer(Memory::Host, &[0u64]);
        launch(rig, &load(rig, "hip.hipfb", "allocate"), Grid::linear(1, 1), (&out, bytes))
    };
    // The device library takes a large block from the host, and a small one from its heap.
    assert_refused(
        allocate(&Rig::new(""), 1 << 20),
        &["device malloc, which hcq does not provide"],
    );
    let mut rig = Rig::new("");
    assert_refused(allocate(&rig, 16), &["(device malloc), which hcq does not provide"]);
    rig.expect_report("page fault");

    let mut rig = Rig::new("no-atomics");
    let (check, out) = (load(&rig, "hip.hipfb", "check"), rig.buffer(Memory::Host, &[0]));
    launch(&rig, &check, Grid::linear(1, 1), (&out, 1)).unwrap();
    let failed = launch(&rig, &check, Grid::linear(1, 1), (&out, 0));
    assert_refused(failed, &["hostcall buffer (printf and assert)", "PCIe atomics"]);
    rig.expect_report("page fault");
}

#[test]
fn f28_only_a_kernel_that_can_print_costs_anything() {
    let rig = Rig::new("");
    let live = || (rig.machine.counters().live_allocations, rig.machine.counters().live_events);
    let object = include_bytes!("../data/printing/hip.hipfb");
    let (program, silent) =
        (rig.gpu.load(object).unwrap(), rig.gpu.load(crate::common::SUITE).unwrap());
    let before = live();
    let _add_one = silent.kernel("add_one").unwrap();
    assert_eq!(live(), before);
    let kernels = ["greet", "check"].map(|name| program.kernel(name).unwrap());
    assert_eq!(live(), (before.0 + 1, before.1 + 1));
    drop(kernels);
    assert_eq!(live(), before);
}

#[test]
fn a_report_names_the_kernel_the_offset_and_the_source_line() {
    let mut rig = Rig::new("");
    let (stray, out) = (load(&rig, "opencl-CHIP.hsaco", "stray"), rig.buffer(Memory::Host, &[0]));
    launch(&rig, &stray, Grid::linear(1, 1), (&out,)).unwrap_err();
    let report = rig.machine.reports().remove(0).message;
    assert_mentions(&report, &[r#"is the kernel "stray""#, "at offset +0x", "src/kernels.cl:13"]);
    rig.expect_report("page fault");
}
