//! What a machine costs its host process. Each test runs again, alone, in a process of its own.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use crate::client::*;
use crate::dispatch::{Bench, ENDLESS};

fn alone(name: &str, test: fn()) {
    const MARK: &str = "HCQ_SIM_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = process::Command::new(env::current_exe().unwrap());
    let output =
        command.args(["--exact", &format!("host::{name}")]).env(MARK, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

fn count(directory: &str) -> usize {
    fs::read_dir(directory).unwrap().count()
}

/// The share of one core that this process uses while the caller sleeps.
fn core_share(period: Duration) -> f64 {
    let cpu_seconds = || {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `now` is a valid place for the result.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
        now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
    };
    let (began, before) = (Instant::now(), cpu_seconds());
    thread::sleep(period);
    (cpu_seconds() - before) / began.elapsed().as_secs_f64()
}

/// A queue on every engine of both GPUs, each parked on a wait.
fn parked_queues(client: &Client) -> Vec<Queue> {
    let places = [0, 1].into_iter().flat_map(|gpu| [COMPUTE, SDMA, SDMA].map(|kind| (gpu, kind)));
    let queues = places.map(|(gpu, kind)| client.create(client.plan_on(gpu, kind, 4096)).unwrap());
    queues.inspect(|queue| queue.start(&queue.wait(queue.plan.cells.address + 512, 1))).collect()
}

#[test]
fn threads_and_files_come_late_and_go_with_the_machine() {
    alone("threads_and_files_come_late_and_go_with_the_machine", || {
        let (threads, files) = (count("/proc/self/task"), count("/proc/self/fd"));
        let idle = Client::ready("");
        assert_eq!(count("/proc/self/task"), threads);
        let bench = Bench::new("", ENDLESS);
        bench.queue.start(&bench.launch(&[]));
        eventually(|| bench.client.machine.counters().dispatches == 1);
        assert!(count("/proc/self/task") > threads);
        let held = Bench::new("", ENDLESS);
        let _hold = held.client.machine.hold_engines();
        drop((idle, bench, held));
        eventually(|| count("/proc/self/task") == threads);
        assert_eq!(count("/proc/self/fd"), files);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("hcq-sim"));
    });
}

#[test]
fn parked_engines_leave_the_cores_free() {
    alone("parked_engines_leave_the_cores_free", || {
        let client = Client::ready("");
        let _queues = parked_queues(&client);
        let share = core_share(Duration::from_millis(300));
        assert!(share < 0.25, "{share}");
    });
}

fn heap_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn the_hazard_checks_stop_growing() {
    alone("the_hazard_checks_stop_growing", || {
        const PAGES: u64 = 20_000;
        const BATCH: u64 = 16;
        let client = Client::ready("");
        let (compute, dma) = (client.queue(COMPUTE), client.queue(SDMA));
        let program = kernels::Program::new(&client, 0, &kernels::add());
        let data = client.buffer(PAGES * 4096, GTT & !UNCACHED);
        let sweep = |pages: u64| {
            for first in (0..PAGES).step_by(BATCH as usize) {
                let (mut launches, mut copies) = (packets::acquire(0xC3F1), Vec::new());
                for slot in 0..BATCH {
                    let page = data.address + (first + slot) % pages * 4096;
                    launches.extend(program.launch(slot, 1, kernels::arguments(page, page, 1)));
                    copies.extend(packets::copy(page + 128, page, 128));
                }
                compute.run(&launches);
                dma.run(&copies);
            }
            heap_kib()
        };
        let sizes = [BATCH, BATCH, PAGES].map(sweep);
        // Keeping 16 bytes for each operation would exceed the first, and every page the second.
        assert!(sizes[1] < sizes[0] + 512 && sizes[2] < 64 << 10, "{sizes:?}");
        client.expect(&[]);
    });
}

#[test]
fn a_userptr_released_before_free_is_named() {
    alone("a_userptr_released_before_free_is_named", || {
        let client = Client::acquired("");
        let buffer = client.import(&Pages::anonymous(4096, READ_WRITE));
        client.unmap(buffer.handle, 0).unwrap();
        client.free(buffer.handle).unwrap();
        client.expect(&["K36?"]);
    });
}

#[test]
fn a_forked_child_is_refused_and_harms_nothing() {
    alone("a_forked_child_is_refused_and_harms_nothing", || {
        let client = Client::ready("");
        let (queue, page) = (client.queue(SDMA), client.buffer(4096, GTT));
        page.set(0, &[7]);
        // SAFETY: the child only makes calls that are refused, drops the machine and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let refused = client.call(GET_VERSION, [0; 2]) == Err(Errno::EBADF);
            let doorbells = queue.doorbells.address as *mut libc::c_void;
            // SAFETY: an asynchronous msync only tells whether the page is mapped.
            let gone = unsafe { libc::msync(doorbells, 4096, libc::MS_ASYNC) } != 0;
            drop(client);
            // SAFETY: leaving at once runs nothing of the parent's.
            unsafe { libc::_exit(i32::from(!(refused && gone))) };
        }
        let mut status = -1;
        // SAFETY: `status` is a valid place for the result.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status, page.get(0)), (0, 7));
        queue.run(&[]);
    });
}

/// Feeds an engine one packet on a new machine, and destroys the queue whatever came of it.
fn survive(kind: u32, packet: &[u32]) {
    let client = Client::ready("gpus=1");
    client.map(client.alloc_at(0, LONE_PAGE, 4096, GTT, 0).unwrap().0, 0).unwrap();
    let queue = client.queue(kind);
    queue.submit(packet);
    eventually(|| queue.read_pointer() != 0 || !client.machine.reports().is_empty());
    client.destroy(&queue).unwrap();
}

/// A GPU address that is more than one bit away from any other buffer.
const LONE_PAGE: u64 = 0x10_0000;

#[test]
fn no_flipped_bit_brings_an_engine_down() {
    alone("no_flipped_bit_brings_an_engine_down", || {
        std::panic::set_hook(Box::new(|panic| {
            let _ = writeln!(std::io::stdout(), "{panic}");
            process::exit(1);
        }));
        let at = LONE_PAGE;
        for (kind, packet) in [
            (COMPUTE, packets::set_registers(0x24F, &[0])),
            (COMPUTE, packets::release(at, 1)),
            (COMPUTE, packets::write_data(at, &[1, 2])),
            (COMPUTE, packets::wait(0, at, 0)),
            (COMPUTE, packets::indirect(at, 0)),
            (SDMA, packets::copy(at, at + 8, 8)),
            (SDMA, packets::fill(at, 0, 3)),
            (SDMA, packets::atomic_add(at, 1)),
            (SDMA, vec![2, lo(at), 0, 0, 1]),
        ] {
            for bit in 0..packet.len() * 32 {
                survive(kind, &packets::flip(packet.clone(), bit / 32, 1 << (bit % 32)));
            }
        }
    });
}

#[test]
fn a_thread_that_cannot_start_fails_its_queue_and_names_the_limit() {
    use nix::sys::resource::{Resource::RLIMIT_AS, getrlimit, setrlimit};
    alone("a_thread_that_cannot_start_fails_its_queue_and_names_the_limit", || {
        let client = Client::ready("gpus=1");
        let plans = [SDMA, COMPUTE].map(|kind| client.plan(kind));
        let statm = fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
        let (soft, hard) = getrlimit(RLIMIT_AS).unwrap();
        // A thread's stack needs 2 MiB.
        setrlimit(RLIMIT_AS, pages * 4096 + (1 << 20), hard).unwrap();
        let results =
            plans.each_ref().map(|plan| client.call(CREATE_QUEUE, plan.args(&client)).err());
        setrlimit(RLIMIT_AS, soft, hard).unwrap();
        assert_eq!(results, [Some(Errno::ENOMEM); 2]);
        assert!(client.expect_soon(&["Q20", "Q20"]).contains("ulimit -v"));
        for plan in plans {
            client.create(plan).unwrap().run(&[]);
        }
        assert_eq!(client.machine.counters().most_compute_queues_by_gpu, [1]);
    });
}
