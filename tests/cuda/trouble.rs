//! Faults, forks, exhaustion and abandoned work.

use std::process::Command;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use hcq::{Device, Error, Fault, Grid, Memory, QueueOptions};
use memmap2::MmapMut;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::{OWN, PASSED, TIMEOUT, Verdict, kernel, tests, words};

tests![
    a_trap_is_a_sticky_fault,
    a_forked_child_gets_errors,
    too_much_memory_is_refused,
    dropping_a_waiting_queue_cancels_its_work,
    pages_can_be_imported_twice,
];

const CHILD: &str = "HCQ_TEST_TRAP";

/// A fault ends CUDA for its process, so this runs in one of its own.
pub fn run_child_if_asked() {
    if std::env::var_os(CHILD).is_some() {
        trap().unwrap();
        std::process::exit(0);
    }
}

fn trap() -> hcq::Result<()> {
    let gpu = Device::open("cuda:0")?;
    let (done, buffer) = (gpu.signal(0)?, words(&gpu, Memory::Device, &[0])?);
    let (mut queue, mut list) = (gpu.compute_queue()?, gpu.compute_list());
    // SAFETY: it touches no memory.
    unsafe { list.exec(&kernel(&gpu, OWN, "fail")?, Grid::linear(1, 1), ()) }?;
    list.signal(&done, 1)?;
    // The fault may come back from this very call.
    let _ = queue.submit(&mut list);
    let results = [
        done.wait(1, TIMEOUT),
        gpu.check(),
        gpu.alloc(1, Memory::Device).map(drop),
        buffer.write(0, &[1u32]),
        queue.submit(&mut list),
        queue.synchronize(TIMEOUT),
    ];
    for result in results {
        assert!(
            matches!(result, Err(Error::Fault { fault: Fault::Cuda { .. }, .. })),
            "{result:?}"
        );
    }
    Ok(())
}

fn a_trap_is_a_sticky_fault(_: &Device) -> Verdict {
    assert!(Command::new(std::env::current_exe()?).env(CHILD, "1").status()?.success());
    PASSED
}

fn a_forked_child_gets_errors(gpu: &Device) -> Verdict {
    let (signal, pinned) = (gpu.signal(0)?, words(gpu, Memory::Host, &[7; 1 << 20])?);
    let (mut queue, mut list) = (gpu.copy_queue()?, gpu.copy_list());
    list.signal(&signal, 1)?;
    // SAFETY: no other thread is at work, so the child finds no lock taken.
    let ForkResult::Parent { child } = unsafe { fork() }? else {
        let results =
            [signal.set(1), pinned.write(0, &[1u8]), queue.submit(&mut list), gpu.check()];
        drop((queue, list, signal, pinned));
        let refused = results.iter().all(|result| matches!(result, Err(Error::Forked)));
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(i32::from(!refused)) }
    };
    assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
    queue.submit(&mut list)?;
    signal.wait(1, TIMEOUT)?;
    assert!(pinned.to_vec::<u32>()?.iter().all(|&word| word == 7));
    PASSED
}

fn too_much_memory_is_refused(gpu: &Device) -> Verdict {
    let twice_all = 2 * gpu.info().memory_bytes as usize;
    let absurd =
        [(twice_all, Memory::Device), (usize::MAX, Memory::Device), (usize::MAX, Memory::Host)];
    for (len, memory) in absurd {
        let result = gpu.alloc(len, memory);
        assert!(
            matches!(result, Err(Error::OutOfMemory { .. })),
            "{len} of {memory:?}: {result:?}"
        );
    }
    for memory in [Memory::Device, Memory::Host] {
        for len in [0, 1, 1, 300, 3 << 20] {
            assert!(gpu.alloc(len, memory)?.address().is_multiple_of(256));
        }
    }
    PASSED
}

fn dropping_a_waiting_queue_cancels_its_work(gpu: &Device) -> Verdict {
    let (gate, done, mut list) = (gpu.signal(0)?, gpu.signal(0)?, gpu.copy_list());
    list.wait(&gate, 1)?;
    list.signal(&done, 1)?;
    let briefly = Duration::from_millis(20);
    gpu.copy_queue_with(QueueOptions::default().timeout(briefly))?.submit(&mut list)?;
    gate.set(1)?;
    assert!(matches!(done.wait(1, briefly), Err(Error::Timeout(_))));
    PASSED
}

fn pages_can_be_imported_twice(gpu: &Device) -> Verdict {
    let mut mapping = MmapMut::map_anon(3 * 4096)?;
    let whole = NonNull::from(&mut mapping[..]);
    // SAFETY: the second page is within the mapping.
    let middle = NonNull::slice_from_raw_parts(unsafe { whole.cast::<u8>().add(4096) }, 4096);
    let owner = Arc::new(mapping);
    // SAFETY: the owner keeps the pages mapped, and is never looked into.
    let (first, second) =
        unsafe { (gpu.import(whole, owner.clone())?, gpu.import(middle, owner.clone())?) };
    let (mut queue, mut list) = (gpu.copy_queue()?, gpu.copy_list());
    list.fill(&second, 9)?;
    queue.submit(&mut list)?;
    queue.synchronize(TIMEOUT)?;
    assert_eq!(first.to_vec::<u32>()?, [[0; 1024], [9; 1024], [0; 1024]].concat());
    drop((list, first, second));
    assert_eq!(Arc::strong_count(&owner), 1);
    PASSED
}
