//! PTX, cubins and fatbins, and what their kernels demand.

use std::process::Command;

use hcq::{Device, Error, Grid, Memory};
use libtest_mimic::Completion;

use crate::{OWN, PASSED, SUITE, Verdict, kernel, run, tests, words};

tests![
    cubins_and_fatbins_run,
    bad_ptx_gives_the_compilers_words,
    globals_and_kernels_without_parameters,
    shared_memory_beyond_48_kib,
    launches_are_checked_as_they_are_recorded,
];

fn cubins_and_fatbins_run(gpu: &Device) -> Verdict {
    let folder = tempfile::tempdir()?;
    let (source, built) = (folder.path().join("suite.ptx"), folder.path().join("built"));
    std::fs::write(&source, SUITE)?;
    for format in ["-cubin", "-fatbin"] {
        let mut nvcc = Command::new("nvcc");
        nvcc.args([format, "-arch", &gpu.info().target, "-o"]).args([&built, &source]);
        let Ok(status) = nvcc.status() else {
            return Ok(Completion::ignored_with("nvcc is not installed"));
        };
        assert!(status.success());
        let image = std::fs::read(&built)?;
        let (buffer, mut list) = (words(gpu, Memory::Device, &[1, 2])?, gpu.compute_list());
        let multiply_add = kernel(gpu, &image, "multiply_add")?;
        // SAFETY: two work-items each touch one of the two words.
        unsafe { list.exec(&multiply_add, Grid::linear(1, 2), (&buffer, &buffer, 10u32, 3u32)) }?;
        run(gpu, &mut list)?;
        assert_eq!(buffer.to_vec::<u32>()?, [13, 23]);
        assert!(gpu.load(&image[..image.len() - 1]).unwrap_err().to_string().contains("cut short"));
    }
    PASSED
}

fn bad_ptx_gives_the_compilers_words(gpu: &Device) -> Verdict {
    let text = String::from_utf8(OWN.into())?.replace("trap;", "frobnicate;");
    let complaint = gpu.load(text.as_bytes()).unwrap_err().to_string();
    assert!(complaint.contains("frobnicate") && complaint.contains("line"), "{complaint}");
    for name in ["absent", "", "count\0"] {
        assert!(matches!(kernel(gpu, OWN, name), Err(Error::NotFound { .. })), "{name:?}");
        assert!(matches!(gpu.load(OWN)?.global(name), Err(Error::NotFound { .. })), "{name:?}");
    }
    gpu.check()?;
    PASSED
}

fn globals_and_kernels_without_parameters(gpu: &Device) -> Verdict {
    let program = gpu.load(OWN)?;
    let (count, counter) = (program.kernel_with_stack("count", 2048)?, program.global("counter")?);
    let mut list = gpu.compute_list();
    for _ in 0..10 {
        // SAFETY: it touches only its program's variable.
        unsafe { list.exec(&count, Grid::linear(1, 1), ()) }?;
    }
    drop((program, count));
    for _ in 0..3 {
        run(gpu, &mut list)?;
    }
    drop(list);
    assert_eq!(counter.to_vec::<u32>()?, [70]);
    PASSED
}

fn shared_memory_beyond_48_kib(gpu: &Device) -> Verdict {
    const BYTES: u32 = 60 << 10;
    let (out, mut list) = (words(gpu, Memory::Host, &[0])?, gpu.compute_list());
    let (through, grid) =
        (kernel(gpu, OWN, "through_shared")?, Grid::linear(1, 1).with_dynamic_lds(BYTES));
    // SAFETY: it touches the last word of its shared memory, and the buffer's one.
    unsafe { list.exec(&through, grid, (77u8, &out, BYTES - 4)) }?;
    run(gpu, &mut list)?;
    assert_eq!(out.to_vec::<u32>()?, [77]);
    PASSED
}

fn launches_are_checked_as_they_are_recorded(gpu: &Device) -> Verdict {
    let (count, one, mut list) =
        (kernel(gpu, OWN, "count")?, Grid::linear(1, 1), gpu.compute_list());
    let grids = [
        Grid::new([1, 65_536, 1], [1; 3]),
        Grid::new([1; 3], [1, 1, 65]),
        Grid::linear(1 << 31, 1),
        Grid::linear(1, 1025),
        one.with_dynamic_lds(1 << 20),
    ];
    // SAFETY: the list is never submitted.
    unsafe {
        for grid in grids {
            assert!(matches!(list.exec(&count, grid, ()), Err(Error::Invalid(_))), "{grid:?}");
        }
        assert!(list.exec(&count, one, (1u32,)).is_err());
        assert!(list.exec(&kernel(gpu, OWN, "stall")?, one, (1u32,)).is_err());
        assert!(matches!(list.raw_packets(&[0]), Err(Error::Unsupported(_))));
    }
    assert!(list.is_empty());
    PASSED
}
