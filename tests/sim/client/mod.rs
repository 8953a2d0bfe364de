//! A bare KFD client. Its layouts are written out as words from the hardware rules, and it shares
//! no table with the simulator or the driver.

mod buffer;
pub mod kernels;
pub mod packets;
mod queue;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

pub use buffer::*;
use hcq::sim::{Config, Machine, Process, Report, Severity};
pub use nix::errno::Errno;
pub use queue::*;

pub const GET_VERSION: u32 = 0x8008_4B01;
pub const CREATE_QUEUE: u32 = 0xC060_4B02;
pub const UPDATE_QUEUE: u32 = 0x4018_4B07;
pub const DESTROY_QUEUE: u32 = 0xC008_4B03;
pub const CREATE_EVENT: u32 = 0xC020_4B08;
pub const DESTROY_EVENT: u32 = 0x4008_4B09;
pub const SET_EVENT: u32 = 0x4008_4B0A;
pub const RESET_EVENT: u32 = 0x4008_4B0B;
pub const WAIT_EVENTS: u32 = 0xC018_4B0C;
pub const ACQUIRE_VM: u32 = 0x4008_4B15;
pub const ALLOC: u32 = 0xC028_4B16;
pub const FREE: u32 = 0x4008_4B17;
pub const MAP: u32 = 0xC018_4B18;
pub const UNMAP: u32 = 0xC018_4B19;
pub const SET_MEMORY_POLICY: u32 = 0x4020_4B04;
pub const RUNTIME_ENABLE: u32 = 0xC010_4B25;

pub const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
pub const PROFILES: [&str; 3] = ["kernel=6.1", "kernel=6.12", "kernel=latest"];

pub const SIGNAL_EVENT: u32 = 0;
pub const HARDWARE_EVENT: u32 = 3;
pub const MEMORY_EVENT: u32 = 8;

pub const DEADLINE: Duration = Duration::from_secs(60);

/// One entry of `WAIT_EVENTS` (E7).
pub type EventEntry = [u32; 12];

pub fn entry(event_id: u32) -> EventEntry {
    let mut entry = [0; 12];
    entry[10] = event_id;
    entry
}

pub fn lo(value: u64) -> u32 {
    value as u32
}

pub fn hi(value: u64) -> u32 {
    (value >> 32) as u32
}

pub fn qword(words: &[u32], index: usize) -> u64 {
    u64::from(words[index + 1]) << 32 | u64::from(words[index])
}

pub fn address_of<T>(items: &mut [T]) -> u64 {
    items.as_mut_ptr().expose_provenance() as u64
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < DEADLINE, "the deadline passed");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Gives the engines time to do what they must not.
pub fn linger() {
    std::thread::sleep(Duration::from_millis(30));
}

pub struct Gpu {
    pub id: u32,
    pub render: OwnedFd,
    /// `gfx_target_version`.
    pub chip: u32,
}

pub struct Client {
    pub machine: Machine,
    pub process: Process,
    pub kfd: OwnedFd,
    pub gpus: Vec<Gpu>,
    pub event_page: Option<Buffer>,
    pub memory_event: u32,
    pub hardware_event: u32,
}

impl Client {
    /// Only opens the device files, and lets their page tables be cleared (K42).
    pub fn opened(config: Config) -> Client {
        let (first, count) = (config.cpu_nodes, config.gpus.len() as u32);
        let chips = Vec::from_iter(config.gpus.iter().map(|gpu| gpu.gfx_target_version));
        let machine = Machine::new(config).unwrap();
        let process = machine.process();
        let gpus = (0..count).filter_map(|index| {
            let id = read(&process, &format!("{NODES}/{}/gpu_id", first + index)).ok()?;
            let render = process.open(format!("/dev/dri/renderD{}", 128 + index).as_ref());
            Some(Gpu {
                id: id.trim().parse().unwrap(),
                render: render.unwrap(),
                chip: chips[index as usize],
            })
        });
        let (gpus, kfd) = (Vec::from_iter(gpus), process.open("/dev/kfd".as_ref()).unwrap());
        gpus.iter().for_each(|gpu| process.flush(gpu.render.as_fd()).unwrap());
        std::thread::sleep(Duration::from_millis(1));
        Client { machine, process, kfd, gpus, event_page: None, memory_event: 0, hardware_event: 0 }
    }

    /// Also acquires every GPU.
    pub fn acquired(spec: &str) -> Client {
        let client = Client::opened(Config::from_spec(spec).unwrap());
        for gpu in &client.gpus {
            client.acquire(&gpu.render, gpu.id).unwrap();
        }
        client
    }

    /// Does all that comes before the first queue.
    pub fn ready(spec: &str) -> Client {
        let mut client = Client::acquired(spec);
        if client.call(GET_VERSION, [0; 2]).unwrap()[1] >= 13 {
            for gpu in &client.gpus {
                client.call(SET_MEMORY_POLICY, [0, 0, 0, 0, gpu.id, 1, 0, 0]).unwrap();
            }
            client.call(RUNTIME_ENABLE, [0, 0, 1, 0]).unwrap();
        }
        let page = client.buffer(32768, GTT);
        client.create_event(SIGNAL_EVENT, false, page.handle).unwrap();
        client.event_page = Some(page);
        client.memory_event = client.create_event(MEMORY_EVENT, false, 0).unwrap();
        client.hardware_event = client.create_event(HARDWARE_EVENT, false, 0).unwrap();
        client
    }

    pub fn ioctl_on(&self, fd: &OwnedFd, request: u32, args: &mut [u32]) -> Result<(), Errno> {
        // SAFETY: the tests pass structs of the request's size, and addresses of live memory.
        unsafe { self.process.ioctl(fd.as_fd(), request, args.as_mut_ptr().cast()) }.map_err(errno)
    }

    pub fn call<const N: usize>(
        &self,
        request: u32,
        mut args: [u32; N],
    ) -> Result<[u32; N], Errno> {
        self.ioctl_on(&self.kfd, request, &mut args).map(|()| args)
    }

    pub fn acquire(&self, render: &OwnedFd, gpu_id: u32) -> Result<(), Errno> {
        self.call(ACQUIRE_VM, [render.as_raw_fd() as u32, gpu_id]).map(drop)
    }

    pub fn create_event(&self, kind: u32, auto_reset: bool, page: u64) -> Result<u32, Errno> {
        Ok(self.call(CREATE_EVENT, [lo(page), hi(page), 0, kind, auto_reset.into(), 0, 0, 0])?[6])
    }

    /// Gives `wait_result`.
    pub fn wait(&self, entries: &mut [EventEntry], all: bool, timeout: u32) -> Result<u32, Errno> {
        let (count, array) = (entries.len() as u32, address_of(entries));
        Ok(self.call(WAIT_EVENTS, [lo(array), hi(array), count, all.into(), timeout, 9])?[5])
    }

    pub fn is_set(&self, event: u32) -> bool {
        self.wait(&mut [entry(event)], false, 0) == Ok(0)
    }

    /// Sleeps until the event fires, and gives its entry.
    #[track_caller]
    pub fn await_event(&self, event: u32) -> EventEntry {
        let mut entries = [entry(event)];
        let result = self.wait(&mut entries, false, DEADLINE.as_millis() as u32);
        assert_eq!(result, Ok(0), "{:#?}", self.machine.reports());
        entries[0]
    }

    pub fn mailbox(&self, event: u32) -> u64 {
        self.event_page.as_ref().unwrap().address + 8 * u64::from(event)
    }

    /// Checks the rules reported so far. A warning is written with a `?` after its rule.
    #[track_caller]
    pub fn expect(&self, rules: &[&str]) {
        let reports = self.machine.reports();
        assert_eq!(Vec::from_iter(reports.iter().map(marked)), rules, "{reports:#?}");
    }

    /// Waits for an engine to report these rules, and gives the last message.
    #[track_caller]
    pub fn expect_soon(&self, rules: &[&str]) -> String {
        eventually(|| self.machine.reports().len() >= rules.len());
        self.expect(rules);
        self.machine.reports().pop().unwrap().message
    }
}

/// A report's rule, with `?` after a warning's.
pub fn marked(report: &Report) -> String {
    report.rule.to_owned() + if report.severity == Severity::Warning { "?" } else { "" }
}

pub fn read(process: &Process, path: &str) -> Result<String, Errno> {
    process.read_file(path.as_ref()).map(|bytes| String::from_utf8(bytes).unwrap()).map_err(errno)
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::try_from(error).unwrap()
}
