//! When each launch, copy and fill ran, by the GPU's own clock.
//!
//! ```
//! # #[cfg(feature = "sim")] {
//! use hcq::profile::Profiler;
//!
//! let gpu = hcq::Device::open("sim:0")?;
//! let profiler = Profiler::start([&gpu])?;
//! gpu.upload(&[0u8; 100])?;
//! let profile = profiler.finish();
//! assert_eq!((&*profile.events[0].name, profile.events[0].bytes), ("copy", Some(100)));
//!
//! let mut trace = Vec::new(); // or a file, for https://ui.perfetto.dev
//! profile.write_trace(&mut trace).unwrap();
//! # }
//! # Ok::<(), hcq::Error>(())
//! ```

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Device;
use crate::backend::submitter::Work;
use crate::error::{Result, refuse};

/// How long a device's busy queues are waited for when profiling ends.
const GRACE: Duration = Duration::from_secs(1);

/// Watches all queues of some devices, until it is finished or dropped.
///
/// Meanwhile each submission is encoded afresh, with a timestamp around each piece of work. That
/// costs the host a few microseconds for each, can keep independent launches from overlapping, and
/// on CUDA keeps launches out of graphs.
#[derive(Debug)]
pub struct Profiler {
    devices: Vec<Device>,
}

/// What a [`Profiler`] saw.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// Those of each queue are in order.
    pub events: Vec<Event>,
    /// How many are missing: work that had not finished, and any after a device's first million.
    pub missed: usize,
}

/// A launch, a copy or a fill.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The command's [label](crate::List::label), or else the kernel's name, `copy` or `fill`.
    pub name: String,
    /// The name of the device.
    pub device: String,
    /// Whether that is simulated, so that the times say nothing about a card.
    pub is_virtual: bool,
    /// The queue's [name](crate::Queue::name). One that ends in `(staging)` serves
    /// [`Buffer::write`](crate::Buffer::write) and the like.
    pub queue: String,
    /// When the queue's earlier work had finished, in nanoseconds on the device's clock.
    pub start_ns: u64,
    /// When this had too.
    pub end_ns: u64,
    /// What a copy or a fill on a copy queue wrote.
    pub bytes: Option<u64>,
}

impl Profiler {
    /// A device can have one profiler at a time.
    pub fn start<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Result<Self> {
        let mut profiler = Self { devices: Vec::new() };
        for device in devices {
            device.0.fork_guard.check()?;
            if !device.0.submitter.turn_on() {
                refuse!("{} is being profiled already", device.info().name);
            }
            profiler.devices.push(device.clone());
        }
        Ok(profiler)
    }

    /// Wait for the work first: what has not finished is left out.
    pub fn finish(mut self) -> Profile {
        let mut profile = Profile::default();
        for device in self.take_devices() {
            let (log, info) = (device.0.submitter.turn_off(GRACE), device.info());
            profile.missed += log.submitted.saturating_sub(log.finished.len());
            let event =
                |(Work { queue, name, bytes }, [start_ns, end_ns]): (Work, [u64; 2])| Event {
                    name,
                    device: info.name.clone(),
                    is_virtual: info.is_virtual,
                    queue: queue.to_string(),
                    start_ns,
                    end_ns,
                    bytes,
                };
            profile.events.extend(log.finished.into_iter().map(event));
        }
        profile
    }

    /// A forked child gets none, since another thread may have held their locks.
    fn take_devices(&mut self) -> impl Iterator<Item = Device> + use<> {
        let devices = std::mem::take(&mut self.devices).into_iter();
        devices.filter(|device| device.0.fork_guard.is_same_process())
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        for device in self.take_devices() {
            device.0.submitter.turn_off(Duration::ZERO);
        }
    }
}

impl Profile {
    /// Writes it in the Trace Event format, which Perfetto opens: a process for each device, and a
    /// track for each queue. Devices have separate clocks, so each starts at 0.
    pub fn write_trace(&self, writer: impl io::Write) -> io::Result<()> {
        let mut origins = HashMap::new();
        for Event { device, start_ns, .. } in &self.events {
            let origin = origins.entry(device).or_insert(*start_ns);
            *origin = (*start_ns).min(*origin);
        }
        let mut trace = Trace { writer: io::BufWriter::new(writer), ids: HashMap::new(), count: 0 };
        for event in &self.events {
            let label = if event.is_virtual { " (virtual: not a card's times)" } else { "" };
            let pid = trace.id_of(None, format!("{}{label}", event.device))?;
            let tid = trace.id_of(Some(pid), event.queue.clone())?;
            let microseconds = |from, to: u64| to.saturating_sub(from) as f64 / 1e3;
            trace.add(&json!({
                "ph": "X",
                "name": event.name,
                "pid": pid,
                "tid": tid,
                "ts": microseconds(origins[&event.device], event.start_ns),
                "dur": microseconds(event.start_ns, event.end_ns),
                "args": event.bytes.map_or(json!({}), |bytes| json!({ "bytes": bytes })),
            }))?;
        }
        trace.end()
    }
}

/// A JSON array that is written an element at a time, since it can be long.
struct Trace<W> {
    writer: W,
    /// By the process, if it is a track's, and the name.
    ids: HashMap<(Option<usize>, String), usize>,
    count: usize,
}

impl<W: io::Write> Trace<W> {
    const OPENING: &str = r#"{"displayTimeUnit": "ns", "traceEvents": ["#;

    /// Declares a process or a track when it is first met.
    fn id_of(&mut self, process: Option<usize>, name: String) -> io::Result<usize> {
        let key = (process, name);
        if let Some(&id) = self.ids.get(&key) {
            return Ok(id);
        }
        let id = self.ids.len() + 1;
        let (what, pid) = process.map_or(("process_name", id), |pid| ("thread_name", pid));
        self.add(
            &json!({ "ph": "M", "name": what, "pid": pid, "tid": id, "args": { "name": key.1 } }),
        )?;
        self.ids.insert(key, id);
        Ok(id)
    }

    fn add(&mut self, element: &Value) -> io::Result<()> {
        let before = if self.count == 0 { Self::OPENING } else { "," };
        self.count += 1;
        write!(self.writer, "{before}\n{element}")
    }

    fn end(mut self) -> io::Result<()> {
        writeln!(self.writer, "{}\n]}}", if self.count == 0 { Self::OPENING } else { "" })?;
        self.writer.flush()
    }
}
