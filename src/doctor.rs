//! Tries a device step by step, and says where it first fails and what to do about it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::probe::kernels;
use crate::{Device, Error, Grid, Memory, Platform, QueueState, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

/// One check of [`diagnose`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// What it tries, such as `groups` or `dispatch`.
    pub name: &'static str,
    /// What it found, or why it failed.
    pub outcome: Result<String, Failure>,
}

/// Why a step failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    /// After a timeout, the queues that still had work.
    pub queues: Vec<QueueState>,
}

/// A check of an open device, and the remedy for a failure that brings none of its own.
type DeviceCheck = (&'static str, fn(&Device) -> Result<String>, &'static str);

const DEVICE_CHECKS: [DeviceCheck; 5] = [
    ("allocate", allocate, "Free some memory: other processes share the GPU's"),
    (
        "queue",
        create_queues,
        "Stop other programs that use the GPU, and look in `dmesg` for MES errors",
    ),
    ("signal", signal, "An engine does not answer. Look in `dmesg`, and update linux-firmware"),
    (
        "copy",
        copy,
        "Look in `dmesg` for IOMMU or page faults; booting with `iommu=pt` often mends them",
    ),
    ("dispatch", dispatch, "Look in `dmesg` for page faults, and report this with HCQ_LOG=all"),
];

/// Checks the device with this index, or the preferred one, from the kernel module to a running
/// kernel. The last step is the first that failed, if any did.
pub fn diagnose(platform: &Platform, index: Option<usize>) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut passes = |name, result: Result<String>, fallback: &str| {
        let outcome = result.map_err(|error| explain(error, fallback));
        steps.push(Step { name, outcome });
        steps.last().is_some_and(|step| step.outcome.is_ok())
    };
    let look_in_log = "Look in `dmesg` for lines from the GPU's driver";
    if platform
        .driver()
        .checks(index)
        .iter()
        .all(|(name, check)| passes(name, check(), look_in_log))
    {
        let preferred = || Ok(platform.driver().preferred()?.unwrap_or(0));
        let device = index.map_or_else(preferred, Ok).and_then(|index| platform.open(index));
        passes("open", device.as_ref().map(describe).map_err(Error::clone), look_in_log);
        if let Ok(device) = device {
            let _ = DEVICE_CHECKS
                .iter()
                .all(|(name, check, remedy)| passes(name, check(&device), remedy));
        }
    }
    steps
}

/// What a bug report should say about the system and the device that [`diagnose`] checks, as far as
/// that is known without opening it. The names are for people, and may change.
pub fn facts(platform: &Platform, index: Option<usize>) -> BTreeMap<String, String> {
    platform.driver().facts(index)
}

fn explain(error: Error, fallback: &str) -> Failure {
    let queues = stuck_queues(&error);
    match error {
        Error::Unavailable { cause, remedy, .. } => Failure { cause, remedy, queues },
        other => Failure { cause: other.to_string(), remedy: fallback.into(), queues },
    }
}

fn stuck_queues(error: &Error) -> Vec<QueueState> {
    match error {
        Error::Timeout(timeout) => timeout.queues.clone(),
        Error::QueueFailed(cause) => stuck_queues(cause),
        _ => Vec::new(),
    }
}

fn describe(device: &Device) -> String {
    let info = device.info();
    let kind = if info.is_virtual { "virtual " } else { "" };
    format!(
        "{kind}{} with {} compute units, through {}",
        info.target, info.compute_units, info.driver
    )
}

fn allocate(device: &Device) -> Result<String> {
    device.alloc(1 << 20, Memory::Device)?;
    device.alloc(1 << 20, Memory::Host)?;
    let info = device.info();
    let bar = match info.bar_bytes {
        _ if info.is_integrated => "it shares the host's memory".into(),
        None => "the size of the BAR is not known".into(),
        Some(bytes) if bytes >= info.memory_bytes => "the BAR covers all device memory".into(),
        Some(bytes) => format!(
            "small BAR of {} MiB: all works but peer access, which needs Resizable BAR turned on \
             in the firmware setup",
            bytes >> 20
        ),
    };
    Ok(format!("{} MiB free; {bar}", device.available_memory()? >> 20))
}

fn create_queues(device: &Device) -> Result<String> {
    device.compute_queue()?;
    device.copy_queue()?;
    Ok("a compute and a copy queue".into())
}

fn signal(device: &Device) -> Result<String> {
    let signal = device.signal(0)?;
    let (mut compute, mut copy) = (device.compute_list(), device.copy_list());
    compute.signal(&signal, 1)?;
    copy.signal(&signal, 2)?;
    run(device.compute_queue_with(impatient())?, compute, || signal.wait(1, TIMEOUT))?;
    run(device.copy_queue_with(impatient())?, copy, || signal.wait(2, TIMEOUT))?;
    Ok("both kinds of queue signal the host".into())
}

fn copy(device: &Device) -> Result<String> {
    let sent: Vec<u32> = (0..1 << 14).collect();
    let buffer = device.upload(&sent)?;
    if buffer.to_vec::<u32>()? != sent {
        return Err(Error::Unsupported("data came back from device memory changed".into()));
    }
    Ok(format!("{} bytes to device memory and back", buffer.len()))
}

fn dispatch(device: &Device) -> Result<String> {
    let add_one = kernels::load(device)?.kernel("add_one")?;
    let (data, done) = (device.alloc(8, Memory::Device)?, device.signal(0)?);
    data.write(0, &[1f32, 2.0])?;
    let mut list = device.compute_list();
    // SAFETY: two work-items each touch one of the buffer's two floats.
    unsafe { list.exec(&add_one, Grid::linear(1, 2), (&data, &data)) }?;
    list.signal(&done, 1)?;
    run(device.compute_queue_with(impatient())?, list, || done.wait(1, TIMEOUT))?;
    match data.to_vec::<f32>()?[..] {
        [2.0, 3.0] => Ok("a kernel gave the right answer".into()),
        ref wrong => Err(Error::Unsupported(format!("[1, 2] plus one came out as {wrong:?}"))),
    }
}

/// A queue that has just missed one deadline is not given another as it is dropped.
fn impatient() -> crate::QueueOptions {
    crate::QueueOptions::default().timeout(Duration::from_millis(100))
}

fn run<K>(
    mut queue: crate::Queue<K>,
    mut list: crate::List<K>,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    queue.submit(&mut list)?;
    wait()
}
