//! Misuses that must not build. Each stands beside a twin that differs only in the misuse, so that
//! it cannot fail to build for another reason.

/// `$good` builds and `$bad` does not, as the body of a function of these arguments.
macro_rules! misuse {
    ($name:ident, $good:literal, $bad:literal) => {
        #[doc = concat!("```no_run\n", misuse!(@in $good), "\n```")]
        #[doc = concat!("```compile_fail\n", misuse!(@in $bad), "\n```")]
        mod $name {}
    };
    (@in $body:literal) => {
        concat!(
            "use hcq::*;\n",
            "fn f(gpu: Device, a: Buffer, kernel: Kernel, grid: Grid) -> Result<()> {\n",
            $body,
            "\nOk(()) }"
        )
    };
}

misuse!(
    a_launch_is_unsafe,
    "unsafe { gpu.compute_list().exec(&kernel, grid, (&a,)) }?;",
    "gpu.compute_list().exec(&kernel, grid, (&a,))?;"
);
misuse!(
    so_is_aiming_it_elsewhere,
    "let _ = |list: &mut ComputeList, slot| unsafe { list.patch_args(slot, (&a,)) };",
    "let _ = |list: &mut ComputeList, slot| list.patch_args(slot, (&a,));"
);
misuse!(
    a_list_goes_only_to_its_kind_of_queue,
    "gpu.copy_queue()?.submit(&mut gpu.copy_list())?;",
    "gpu.copy_queue()?.submit(&mut gpu.compute_list())?;"
);
misuse!(
    a_copy_list_does_not_launch,
    "unsafe { gpu.compute_list().exec(&kernel, grid, (&a,)) }?;",
    "unsafe { gpu.copy_list().exec(&kernel, grid, (&a,)) }?;"
);
misuse!(
    a_slot_patches_only_its_kind_of_command,
    "let (s, mut l) = (gpu.signal(0)?, gpu.copy_list()); let at = l.wait(&s, 1)?; l.patch_wait(at, &s, 2)?;",
    "let (s, mut l) = (gpu.signal(0)?, gpu.copy_list()); let at = l.wait(&s, 1)?; l.patch_signal(at, &s, 2)?;"
);
misuse!(
    a_host_slice_is_no_kernel_argument,
    "unsafe { gpu.compute_list().exec(&kernel, grid, (1f32,)) }?;",
    "unsafe { gpu.compute_list().exec(&kernel, grid, (&[1f32][..],)) }?;"
);
misuse!(
    device_bytes_cannot_become_references,
    "a.read(0, &mut [0u8])?;",
    "a.read(0, &mut [&0u8])?;"
);
misuse!(
    a_queue_is_not_shared_between_threads,
    "let queue = gpu.copy_queue()?; std::thread::scope(|s| drop(s.spawn(move || queue.engine())));",
    "let queue = gpu.copy_queue()?; std::thread::scope(|s| drop(s.spawn(|| queue.engine())));"
);
misuse!(
    an_imports_owner_cannot_be_borrowed,
    "let mut pages = vec![0u8]; unsafe { gpu.import(pages.as_mut_slice().into(), pages) }?;",
    "let mut pages = vec![0u8]; unsafe { gpu.import(pages.as_mut_slice().into(), &pages) }?;"
);
