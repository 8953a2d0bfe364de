//! A forked child gets errors, and neither hangs nor harms its parent.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hcq::profile::Profiler;
use hcq::{Error, Memory};

use crate::common::{MOMENT, PATIENCE, Rig, run};

/// Runs `check` in a forked child, and returns whether it ended and gave true.
fn holds_in_a_child(check: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child only calls hcq, which is what is being tested, and leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(i32::from(!check()));
        }
        let mut status = -1;
        (libc::waitpid(child, &mut status, 0), status) == (child, 0)
    }
}

fn all_forked(results: &[hcq::Result<()>]) -> bool {
    results.iter().all(|result| matches!(result, Err(Error::Forked)))
}

#[test]
fn a_forked_child_gets_errors_and_harms_nothing() {
    let rig = Rig::new("");
    let (number, signal) = (rig.buffer(Memory::Host, &[0f32]), rig.gpu.signal(0).unwrap());
    let mut parts = Some((rig.gpu.compute_queue().unwrap(), rig.add_one_at(number.address())));
    let file = std::fs::File::open("Cargo.toml").unwrap();
    for _ in 0..2 {
        let (queue, list) = parts.as_mut().unwrap();
        run(queue, list);
        assert!(holds_in_a_child(|| {
            let (mut queue, mut list) = parts.take().unwrap();
            all_forked(&[
                queue.submit(&mut list),
                queue.synchronize(MOMENT),
                signal.set(1),
                signal.wait(1, MOMENT),
                number.write(0, &[9f32]),
                number.write_from_file(0, &file, 0..4).map(drop),
            ])
        }));
    }
    assert_eq!(number.to_vec::<f32>().unwrap(), [2.0]);
}

#[test]
fn a_child_takes_no_lock_that_another_thread_of_its_parent_may_have_held() {
    let (rig, stop) = (Rig::new(""), AtomicBool::new(false));
    let (timeline, signal) = (rig.gpu.timeline(7).unwrap(), rig.gpu.signal(7).unwrap());
    let (buffer, peer) = (rig.gpu.alloc(4, Memory::Host).unwrap(), rig.peer());
    let mut queue = Some(rig.gpu.copy_queue().unwrap());
    let use_everything = || {
        [
            timeline.wait(7, MOMENT),
            timeline.set(7),
            rig.gpu.platform().open(0).map(drop),
            rig.gpu.alloc(4, Memory::Device).map(drop),
            rig.gpu.available_memory().map(drop),
            rig.gpu.copy_list().signal(&timeline, 8).map(drop),
            buffer.share_with(&peer),
            peer.copy_list().fill(&buffer, 0).map(drop),
            Profiler::start([&peer]).map(drop),
        ]
    };
    let all_ended_well = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                use_everything().into_iter().for_each(Result::unwrap);
            }
        });
        let all_ended_well = (0..40).all(|_| {
            holds_in_a_child(|| {
                drop(queue.take());
                all_forked(&use_everything()) && (timeline.value(), signal.value()) == (7, 7)
            })
        });
        stop.store(true, Relaxed);
        all_ended_well
    });
    assert!(all_ended_well);
}
