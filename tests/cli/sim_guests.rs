//! Programs that the tests of `hcq sim` run under it. They know only Linux.

use std::fs::File;
use std::io::stdin;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::NonNull;
use std::time::Duration;

use hcq::{CopyQueue, Device, Grid, Memory};
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::common::{SUITE, run};

const GET_VERSION: u32 = 0x8008_4B01;
const CREATE_EVENT: u32 = 0xC020_4B08;
const SET_EVENT: u32 = 0x4008_4B0A;
const WAIT_EVENTS: u32 = 0xC018_4B0C;
const FREE: u32 = 0x4008_4B17;
const EXPORT_DMABUF: u32 = 0xC010_4B24;

/// Names the guest that this program is to be.
pub const GUEST: &str = "HCQ_TEST_GUEST";

pub fn be(guest: &str) {
    match guest {
        "hoard" => drop(hoard()),
        "hoard_and_exit" => std::mem::forget(hoard()),
        "hoard_and_exec" => {
            let _held = hoard();
            panic!("{}", Command::new("/proc/self/exe").env(GUEST, "hoard").exec());
        }
        "inherit" => inherit(),
        "heir" => assert_eq!(ioctl(stdin().as_fd(), GET_VERSION, [0; 2]), Err(Errno::EBADF)),
        "break_a_rule" => break_a_rule(),
        "export_a_buffer" => {
            let kfd = File::open("/dev/kfd").unwrap();
            assert_eq!(ioctl(kfd.as_fd(), EXPORT_DMABUF, [0; 4]), Err(Errno::ENOTTY));
        }
        "sample_an_image" => start("image"),
        "halt" | "stray" => start(guest),
        "race" => race(),
        "sleep" => sleep(),
        "meet_panics" => meet_panics(),
        "own_pages" => own_pages(),
        other => panic!("there is no guest {other}"),
    }
}

fn ioctl<const N: usize>(
    fd: BorrowedFd<'_>,
    request: u32,
    mut args: [u32; N],
) -> Result<[u32; N], Errno> {
    // SAFETY: the guests pass structs of the request's size, and addresses of live memory.
    let result = unsafe { libc::ioctl(fd.as_raw_fd(), request as libc::Ioctl, args.as_mut_ptr()) };
    Errno::result(result).map(|_| args)
}

/// Takes most of the VRAM and of the machine's 12 copy queues.
fn hoard() -> (hcq::Buffer, Vec<CopyQueue>) {
    let gpu = Device::open("amd:0").unwrap();
    let queues = (0..8).map(|_| gpu.copy_queue().unwrap()).collect();
    (gpu.alloc(20 << 30, Memory::Device).unwrap(), queues)
}

fn inherit() {
    let kfd = File::open("/dev/kfd").unwrap();
    let mut heir = Command::new("/proc/self/exe");
    assert!(heir.env(GUEST, "heir").stdin(kfd.try_clone().unwrap()).status().unwrap().success());
    let from_a_thread = std::thread::spawn(move || ioctl(kfd.as_fd(), GET_VERSION, [0; 2]));
    assert_eq!(from_a_thread.join().unwrap(), Ok([1, 23]));
}

fn break_a_rule() {
    let kfd = File::open("/dev/kfd").unwrap();
    for _ in 0..5 {
        assert_eq!(ioctl(kfd.as_fd(), FREE, [7, 0]), Err(Errno::EINVAL));
    }
}

/// Launches a kernel that never ends, and waits for it as a careless program does.
fn start(name: &str) {
    let gpu = Device::open("amd:0").unwrap();
    let program = gpu.load(include_bytes!("../data/launches/endless.hsaco")).unwrap();
    let (mut queue, mut list) = (gpu.compute_queue().unwrap(), gpu.compute_list());
    // SAFETY: the GPU is virtual, and reaches only memory that it has mapped.
    unsafe { list.exec(&program.kernel(name).unwrap(), Grid::linear(1, 1), ()) }.unwrap();
    queue.submit(&mut list).unwrap();
    queue.synchronize(Duration::from_secs(1000)).unwrap_err();
}

/// Calls two launches independent that are not. Prints whether they ever ran out of order.
#[allow(clippy::print_stdout)]
fn race() {
    let gpu = Device::open("amd:0").unwrap();
    let buffer = gpu.alloc(4, Memory::Host).unwrap();
    let kernel = gpu.load(SUITE).unwrap().kernel("multiply_add").unwrap();
    let (mut queue, mut list) = (gpu.compute_queue().unwrap(), gpu.compute_list());
    for value in [1u32, 2] {
        let args = (&buffer, &buffer, 0u32, value);
        // SAFETY: the one work-item touches the one word, and the virtual GPU survives the race.
        unsafe { list.exec_independent(&kernel, Grid::linear(1, 1), args) }.unwrap();
    }
    let overtaken = (0..100).any(|_| {
        run(&mut queue, &mut list);
        buffer.to_vec::<u32>().unwrap() == [1]
    });
    println!("{}", if overtaken { "overtaken" } else { "in order" });
}

/// One thread's sleep holds up no other's calls, and a signal ends it. The wake-up that it had
/// used is then given back.
fn sleep() {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe { signal(Signal::SIGUSR1, SigHandler::Handler(ignore)) }.unwrap();
    // It sets up the event page.
    let _gpu = Device::open("amd:0").unwrap();
    let kfd = &File::open("/dev/kfd").unwrap();
    let auto_reset = || ioctl(kfd.as_fd(), CREATE_EVENT, [0, 0, 0, 0, 1, 0, 0, 0]).unwrap()[6];
    let (fired, never) = (auto_reset(), auto_reset());
    ioctl(kfd.as_fd(), SET_EVENT, [fired, 0]).unwrap();
    let sleeper = std::thread::spawn(move || wait_for_all([fired, never], 600_000));
    while !sleeper.is_finished() {
        std::thread::sleep(Duration::from_millis(100));
        File::open("/dev/kfd").unwrap();
        let thread = std::os::unix::thread::JoinHandleExt::as_pthread_t(&sleeper);
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(thread as libc::pthread_t, libc::SIGUSR1) };
    }
    assert_eq!(sleeper.join().unwrap(), Err(Errno::EINTR));
    assert_eq!(
        [fired, fired, never].map(|event| wait_for_all([event], 0)),
        [true, false, false].map(Ok)
    );
}

/// Says whether they have all fired.
fn wait_for_all<const N: usize>(events: [u32; N], milliseconds: u32) -> Result<bool, Errno> {
    let mut entries = events.map(|event| [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, event, 0]);
    let array = entries.as_mut_ptr() as u64;
    let args = [array as u32, (array >> 32) as u32, N as u32, 1, milliseconds, 0];
    ioctl(File::open("/dev/kfd").unwrap().as_fd(), WAIT_EVENTS, args).map(|args| args[5] == 0)
}

/// The supervisor panics at each ioctl, on its main thread and on a sleeper's.
fn meet_panics() {
    let kfd = File::open("/dev/kfd").unwrap();
    assert!(wait_for_all([], 0).is_ok());
    assert_eq!(ioctl(kfd.as_fd(), GET_VERSION, [0; 2]), Ok([1, 23]));
}

/// A kernel reads and writes memory that only this process has, and leaves the rest of a page.
fn own_pages() {
    const WORDS: usize = 3 * 1024;
    const LAUNCHED: usize = WORDS - 64;
    let gpu = Device::open("amd:0").unwrap();
    let mut pages = memmap2::MmapMut::map_anon(4 * WORDS).unwrap();
    // SAFETY: the buffer owns the mapping, and nothing else refers to it.
    let buffer = unsafe { gpu.import(NonNull::from(&mut pages[..]), pages) }.unwrap();
    buffer.write(0, &Vec::from_iter(0..WORDS as u32)).unwrap();
    let kernel = gpu.load(SUITE).unwrap().kernel("multiply_add").unwrap();
    let mut list = gpu.compute_list();
    for _ in 0..2 {
        let grid = Grid::linear(LAUNCHED as u32 / 64, 64);
        // SAFETY: each work-item touches one word of the buffer.
        unsafe { list.exec(&kernel, grid, (&buffer, &buffer, 3u32, 0u32)) }.unwrap();
    }
    run(&mut gpu.compute_queue().unwrap(), &mut list);
    let expected = (0..WORDS).map(|word| if word < LAUNCHED { 9 * word } else { word } as u32);
    assert_eq!(buffer.to_vec::<u32>().unwrap(), Vec::from_iter(expected));
}
