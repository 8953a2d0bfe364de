//! `hcq doctor`

use hcq::doctor::{Step, diagnose, facts};
use hcq::{Platform, QueueState};
use nix::sys::utsname::uname;
use serde_json::{Value, json};

use crate::output::{Failure, Output};
use crate::{choice, info};

#[derive(clap::Args)]
pub struct Options {
    /// Such as amd:1 or sim:0 [default: the AMD GPU that other commands would choose]
    #[arg(long)]
    device: Option<String>,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    // Never the virtual GPU unasked: a clean bill of health for it would mislead.
    let (platform, index) = match &options.device {
        Some(name) => choice::locate(name).map(|(platform, index)| (platform, Some(index)))?,
        None => (Platform::amd(), None),
    };
    let listed = platform.devices().unwrap_or_default();
    let chosen = index.or_else(|| platform.preferred().ok().flatten());
    let name =
        chosen.and_then(|index| Some(listed.get(index)?.name.clone())).or(options.device.clone());
    let is_virtual = is_simulated(&platform) || listed.iter().any(|listing| listing.is_virtual);
    let label = if is_virtual { " (virtual: a simulator, not hardware)" } else { "" };
    output.text(format_args!("Checking {}{label}", name.as_deref().unwrap_or("for an AMD GPU")))?;

    let steps = diagnose(&platform, index);
    for Step { name, outcome, .. } in &steps {
        match outcome {
            Ok(found) => output.text(format_args!("ok    {name:<12}  {found}"))?,
            Err(failure) => {
                output.text(format_args!("FAIL  {name:<12}  {}", failure.cause))?;
                failure.queues.iter().try_for_each(|queue| show_packets(queue, output))?;
                output.text(format_args!("\n{}", failure.remedy))?;
            }
        }
    }
    let healthy = steps.iter().all(|step| step.outcome.is_ok());
    if output.json {
        let opened = steps.iter().any(|step| step.name == "open" && step.outcome.is_ok());
        let device = chosen.filter(|_| opened).and_then(|index| platform.open(index).ok());
        let system = facts(&platform, index);
        let host_kernel = || Some(uname().ok()?.release().to_string_lossy().into_owned());
        let devices = listed.iter().map(|listing| {
            let problem = listing.problem.as_ref().map(ToString::to_string);
            json!({ "device": listing.name, "target": listing.target, "problem": problem })
        });
        output.object(&json!({
            "device": name,
            "virtual": is_virtual,
            "ok": healthy,
            "version": env!("CARGO_PKG_VERSION"),
            "kernel": system.get("kernel").cloned().or_else(host_kernel),
            "architecture": std::env::consts::ARCH,
            "gpu": device.and_then(|device| info::device_json(&device).ok()),
            "devices": devices.collect::<Value>(),
            "steps": steps.iter().map(step_json).collect::<Value>(),
            "system": system,
        }))?;
    }
    if healthy { Ok(()) } else { Err(Failure::Reported) }
}

/// Such a machine may list no GPU at all.
#[cfg(feature = "sim")]
fn is_simulated(platform: &Platform) -> bool {
    platform.machine().is_some()
}

#[cfg(not(feature = "sim"))]
fn is_simulated(_: &Platform) -> bool {
    false
}

fn step_json(Step { name, outcome, .. }: &Step) -> Value {
    match outcome {
        Ok(found) => json!({ "name": name, "status": "pass", "detail": found }),
        Err(failure) => {
            json!({
                "name": name,
                "status": "fail",
                "detail": failure.cause,
                "remedy": failure.remedy,
                "queues": failure.queues.iter().map(queue_json).collect::<Value>(),
            })
        }
    }
}

fn queue_json(queue: &QueueState) -> Value {
    let packets = queue.packets.iter().map(|one| json!({ "offset": one.offset, "text": one.text }));
    json!({
        "name": queue.name,
        "read_pointer": queue.read_pointer,
        "write_pointer": queue.write_pointer,
        "submitted": queue.submitted,
        "completed": queue.completed,
        "fault": queue.fault.as_ref().map(ToString::to_string),
        "packets": packets.collect::<Value>(),
    })
}

fn show_packets(queue: &QueueState, output: &Output) -> Result<(), Failure> {
    if !queue.packets.is_empty() {
        output.text(format_args!("\nThe ring of {}:", queue.name))?;
    }
    queue.packets.iter().try_for_each(|packet| {
        let state = if packet.offset < queue.read_pointer { "read" } else { "unread" };
        output.text(format_args!("  {:#08x}  {state:<6}  {}", packet.offset, packet.text))
    })
}
