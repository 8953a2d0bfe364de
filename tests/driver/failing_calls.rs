//! Every `open`, `ioctl`, `mmap` and `madvise` of a full run fails in turn.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use hcq::sim::{Config, Counters};
use hcq::{Error, Grid, Memory, Platform, Result};
use memmap2::MmapMut;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};

use crate::common::{CheckedPlatform, PATIENCE, Rig, SUITE, assert_refused, eventually};
use crate::memory::mappings;

/// Makes every kind of call that the driver has. It panics if a result is wrong.
fn full_run(platform: &Platform) -> Result<()> {
    let (gpu, peer) = (platform.open(0)?, platform.open(1)?);
    gpu.available_memory()?;
    let data = gpu.alloc(1 << 20, Memory::Device)?.slice(..4)?;
    data.write(0, &[3u32])?;
    data.share_with(&peer)?;
    let mut pages = MmapMut::map_anon(4096).unwrap();
    // SAFETY: the buffer owns the pages.
    let imported = unsafe { gpu.import(NonNull::from(&mut pages[..]), pages) }?.slice(..4)?;
    let (kernel, done) = (gpu.load(SUITE)?.kernel("look_up_16")?, gpu.signal(0)?);

    let (mut launch, mut copy) = (gpu.compute_list(), gpu.copy_list());
    // SAFETY: one work-item touches the buffer's one word.
    unsafe { launch.exec(&kernel, Grid::linear(1, 1), (&data, &data)) }?;
    launch.timestamp(&gpu.timestamp()?)?;
    launch.signal(&done, 1)?;
    copy.wait(&done, 1)?;
    copy.copy(&imported, &data)?;
    let (mut compute, mut dma) = (gpu.compute_queue()?, gpu.copy_queue()?);
    compute.submit(&mut launch)?;
    dma.submit(&mut copy)?;
    dma.synchronize(PATIENCE)?;
    assert_eq!(imported.to_vec::<u32>()?, [12]);

    let calls = || platform.machine().unwrap().counters().calls;
    let before = calls();
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| done.wait(2, PATIENCE));
        eventually(|| calls() != before);
        done.set(2).and(sleeper.join().unwrap())
    })
}

/// How often each call has been made.
type Tally = BTreeMap<&'static str, u32>;

/// A full run on a new machine. `decide` is given each call's name and its number among those.
fn attempt(
    mut decide: impl FnMut(&str, u32) -> Option<Errno> + Send + 'static,
) -> (Result<()>, Tally, Counters) {
    let platform = Platform::new_sim(Config::from_spec("cus=2").unwrap()).unwrap();
    let (machine, tally) =
        (platform.machine().unwrap().clone(), Arc::new(Mutex::new(Tally::new())));
    let counted = tally.clone();
    machine.fail_calls(move |name| {
        let mut tally = counted.lock().unwrap();
        decide(name, *tally.entry(name).and_modify(|count| *count += 1).or_insert(1))
            .map(|errno| errno as i32)
    });
    let result = full_run(&platform);
    drop(platform);
    assert_eq!(machine.reports(), []);
    let tally = tally.lock().unwrap().clone();
    (result, tally, machine.counters())
}

/// The process's descriptors, its mappings of device files, and the address space it has reserved.
fn held() -> (usize, usize, usize) {
    // An arena of malloc is a reservation too, and ends at a multiple of this.
    const ARENA: usize = 64 << 20;
    let all = mappings();
    let reserved = all.iter().filter(|(range, line, flags)| {
        line.contains(" ---p ") && flags.contains(" nr") && range.end % ARENA != 0
    });
    (
        std::fs::read_dir("/proc/self/fd").unwrap().count(),
        all.iter().filter(|(_, line, _)| line.contains("/memfd:")).count(),
        reserved.map(|(range, ..)| range.len()).sum(),
    )
}

fn fail_one(call: &'static str, number: u32, errno: Errno) {
    let before = held();
    let (result, _, left) = attempt(move |name, n| (name == call && n == number).then_some(errno));
    let case = format!("{call} {number} with {errno}: {result:?}, {left:?}");
    let releases = ["UNMAP_MEMORY_FROM_GPU", "FREE_MEMORY_OF_GPU", "DESTROY_QUEUE"].contains(&call);
    match &result {
        Err(Error::System { errno: told, .. }) => assert_eq!(*told, errno as i32, "{case}"),
        Err(Error::OutOfMemory { .. } | Error::OutOfQueues(_)) if errno == Errno::ENOMEM => {}
        Err(_) => panic!("{case}"),
        // An allocation is tried again after reclaiming, and the others can be done without.
        Ok(()) if errno == Errno::ENOMEM => {}
        Ok(()) => {
            let optional =
                ["RUNTIME_ENABLE", "WAIT_EVENTS", "open", "flush", "MADV_DOFORK"].contains(&call);
            assert!(releases || optional, "{case}");
        }
    }
    // The event page stays once the kernel has it (E2), as does what it refuses to let go of.
    let event_page = left.live_events.min(1);
    let remains = (left.live_allocations - event_page, left.live_queues);
    match (call, errno) {
        ("DESTROY_QUEUE", _) => assert_eq!(left.live_queues, 1, "{case}"),
        ("FREE_MEMORY_OF_GPU", _) | ("UNMAP_MEMORY_FROM_GPU", Errno::EIO) => {
            assert_eq!((remains, held().0), ((1, 0), before.0), "{case}");
        }
        _ => assert_eq!((remains, held()), ((0, 0), before), "{case}"),
    }
}

#[test]
fn each_call_fails_in_turn_with_a_typed_error_and_no_leak() {
    // Counting descriptors and mappings needs a process without other tests.
    if crate::ran_alone("failing_calls::each_call_fails_in_turn") {
        return;
    }
    let (result, tally, _) = attempt(|_, _| None);
    result.unwrap();
    // Fourteen KFD ioctls, the DRM query, `open`, `flush`, `mmap`, and the two kinds of advice.
    assert_eq!(tally.len(), 20, "{tally:?}");
    // Each buffer's addresses are reserved by an anonymous one, and host memory takes another.
    assert!(tally["mmap"] > tally["ALLOC_MEMORY_OF_GPU"], "{tally:?}");
    for (call, count) in tally {
        // How often a wait sleeps is a matter of timing.
        let count = if call == "WAIT_EVENTS" { count.min(8) } else { count };
        (1..=count).for_each(|number| fail_one(call, number, Errno::ENOMEM));
        [1, count].into_iter().for_each(|number| fail_one(call, number, Errno::EIO));
    }
}

#[test]
fn an_interrupted_ioctl_is_made_again() {
    let (result, _, left) = attempt(|name, number| {
        let errno = [None, Some(Errno::EINTR), Some(Errno::EAGAIN)][number as usize % 3];
        let once = ["open", "flush", "mmap", "MADV_DONTFORK", "MADV_DOFORK", "FREE_MEMORY_OF_GPU"];
        errno.filter(|_| !once.contains(&name))
    });
    result.unwrap();
    assert_eq!((left.live_allocations, left.live_queues), (1, 0));
}

#[test]
fn a_free_is_shielded_from_signals_and_never_made_again() {
    let is_blocked = || SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR1);
    let (rig, (sender, frees)) = (Rig::new(""), std::sync::mpsc::channel());
    let buffer = rig.gpu.alloc(1 << 20, Memory::Device).unwrap();
    drop(buffer);
    let mut failure = Some(libc::EINTR);
    rig.machine.fail_calls(move |name| {
        (name == "FREE_MEMORY_OF_GPU").then(|| _ = sender.send(is_blocked()))?;
        failure.take()
    });
    rig.gpu.trim();
    assert_eq!((frees.try_iter().collect(), is_blocked()), (vec![true], false));
}

#[test]
fn each_linux_s_answer_during_a_reset_is_explained() {
    for errno in [libc::EAGAIN, libc::EINVAL] {
        let platform = CheckedPlatform::new(Config::default());
        platform.machine().unwrap().fail_calls(move |name| (name == "open").then_some(errno));
        assert_refused(platform.open(0), &["resetting", "Try again"]);
    }
}
