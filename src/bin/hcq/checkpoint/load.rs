//! `hcq checkpoint load`

use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use hcq::checkpoint::{Checkpoint, LoadOptions, Progress, Tensor, Tensors};
use hcq::{Device, Error, LoadReport, Memory};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::account::{self, Account};
use crate::choice::{self, DeviceChoice};
use crate::output::{self, Failure, Members, Output, printable};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A driver clears freed memory in the background, on the engine that the next load needs.
const PAUSE: Duration = Duration::from_millis(100);
const HASHED_AT_ONCE: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    checkpoint: account::Options,
    #[command(flatten)]
    device: DeviceChoice,
    /// Read each tensor back from the device, and print its SHA-256
    #[arg(long)]
    sha256: bool,
    /// Load only this tensor; may be given many times
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Load it this many times, and time each
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = RangedU64ValueParser::<u32>::from(1..=10_000))]
    repeat: u32,
}

/// One load, timed from opening the checkpoint until its tensors have arrived.
struct Timed {
    time: Duration,
    report: LoadReport,
}

#[derive(Serialize)]
struct Report<'a> {
    device: &'a str,
    r#virtual: bool,
    bytes: u64,
    loads: Vec<LoadRow>,
    peak_host_bytes: Option<u64>,
    #[serde(flatten)]
    account: Account<'a>,
    tensors: Members<&'a str, LoadedTensor<'a>>,
}

#[derive(Serialize)]
struct LoadRow {
    time_ns: u64,
    cached_bytes: u64,
    direct_bytes: u64,
    buffered_bytes: u64,
    converted_bytes: u64,
}

#[derive(Serialize)]
struct LoadedTensor<'a> {
    dtype: &'static str,
    shape: &'a [usize],
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let device = options.device.open()?;
    let mut loads = Vec::new();
    let (checkpoint, tensors) = loop {
        let start = Instant::now();
        let checkpoint = Checkpoint::open(&options.checkpoint.path)?;
        let tensors = load(&checkpoint, &device, options)?;
        loads.push(Timed { time: start.elapsed(), report: tensors.report() });
        if loads.len() == options.repeat as usize {
            break (checkpoint, tensors);
        }
        drop(tensors);
        std::thread::sleep(PAUSE);
    };
    let account = Account::of(&checkpoint, &options.checkpoint)?;
    let digest = |tensor| options.sha256.then(|| sha256(tensor)).transpose();
    let digests: hcq::Result<Vec<_>> = tensors.all().iter().map(digest).collect();
    let digests = digests.map_err(|error| choice::failure_of(&device, &error))?;
    let all: Vec<_> = tensors.all().iter().zip(digests).collect();

    output.text(choice::heading(&device))?;
    account.print(&options.checkpoint, output)?;
    for (tensor, digest) in &all {
        if let Some(digest) = digest {
            output.text(format_args!("{digest}  {}", printable(tensor.name())))?;
        }
    }
    loads.iter().try_for_each(|load| output.text(load.describe(all.len())))?;
    output.object(&Report {
        device: &device.info().name,
        r#virtual: device.info().is_virtual,
        bytes: tensors.report().wanted_bytes,
        loads: loads.iter().map(Timed::row).collect(),
        peak_host_bytes: peak_host_bytes(),
        account,
        tensors: Members(all.into_iter().map(member).collect()),
    })
}

fn load(checkpoint: &Checkpoint, device: &Device, options: &Options) -> Result<Tensors, Failure> {
    let names: Vec<&str> = options.only.iter().map(String::as_str).collect();
    let progress = Progress::default();
    let all = LoadOptions::default().progress(&progress);
    let chosen = if names.is_empty() { all } else { all.only(&names) };
    watching(&progress, || checkpoint.load_with(device, chosen)).map_err(|error| {
        match (&error, device.available_memory()) {
            (Error::OutOfMemory { memory: Memory::Device, .. }, Ok(free)) => {
                let name = &device.info().name;
                Failure::Error(format!("{error}; {name} has {free} bytes free"))
            }
            _ => choice::failure_of(device, &error),
        }
    })
}

/// Runs `work`, and meanwhile shows its progress if standard error is a terminal.
fn watching<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    std::thread::scope(|scope| {
        let (_working, finished) = channel::<()>();
        // Without the thread, no progress is shown.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            while finished.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let report = progress.report();
                let (read, wanted) = (amount(report.read_bytes()), amount(report.wanted_bytes));
                let percent = report.read_bytes() * 100 / report.wanted_bytes.max(1);
                output::progress(format_args!("loading: {read} of {wanted} ({percent}%)"));
            }
        });
        work()
    })
}

fn sha256(tensor: &Tensor) -> hcq::Result<String> {
    output::progress(format_args!("hashing {}", printable(tensor.name())));
    let (buffer, mut hash) = (tensor.buffer(), Sha256::new());
    for offset in (0..buffer.len()).step_by(HASHED_AT_ONCE) {
        let piece = buffer.slice(offset..buffer.len().min(offset + HASHED_AT_ONCE))?;
        hash.update(piece.to_vec::<u8>()?);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn member((tensor, sha256): (&Tensor, Option<String>)) -> (&str, LoadedTensor<'_>) {
    (tensor.name(), LoadedTensor { dtype: tensor.dtype().name(), shape: tensor.shape(), sha256 })
}

impl Timed {
    fn describe(&self, tensors: usize) -> String {
        let report = self.report;
        let routes = [
            (report.cached_bytes, "from the page cache"),
            (report.direct_bytes, "by direct I/O"),
            (report.buffered_bytes, "by buffered I/O"),
            (report.converted_bytes, "converted"),
        ];
        let used = routes.iter().filter(|(bytes, _)| *bytes > 0);
        let routes: String =
            used.map(|(bytes, how)| format!("; {} {how}", amount(*bytes))).collect();
        let (tensors, seconds) = (super::counted(tensors, "tensor"), self.time.as_secs_f64());
        let (size, rate) =
            (amount(report.wanted_bytes), report.wanted_bytes as f64 / seconds / 1e9);
        format!("{tensors}, {size} in {seconds:.3} s ({rate:.2} GB/s){routes}")
    }

    fn row(&self) -> LoadRow {
        let LoadReport { cached_bytes, direct_bytes, buffered_bytes, converted_bytes, .. } =
            self.report;
        let time_ns = self.time.as_nanos() as u64;
        LoadRow { time_ns, cached_bytes, direct_bytes, buffered_bytes, converted_bytes }
    }
}

fn amount(bytes: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(unit, _)| bytes as f64 >= unit) {
        Some((unit, name)) => format!("{:.2} {name}", bytes as f64 / unit),
        None => format!("{bytes} B"),
    }
}

/// This process's peak resident set size.
fn peak_host_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}
