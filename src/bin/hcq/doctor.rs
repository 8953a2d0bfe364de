//! `hcq doctor`

use std::collections::BTreeMap;

use hcq::doctor::{self, Event, Step};
use hcq::{Listing, Packet, Platform, QueueState};
use serde::Serialize;

use crate::devices::{DeviceSet, Selection};
use crate::info::{Gpu, Unlisted};
use crate::invocation::{Environment, Invocation};
use crate::output::{Failure, Output};

const DEVICES: &str = "Such as amd:1, sim:0, amd:0,2-5 or all [default: the AMD GPU that other commands would choose]";
/// The longest name of a step.
const NAME_WIDTH: usize = 15;

#[derive(clap::Args)]
#[command(mut_arg("device", |arg| arg.help(DEVICES)))]
pub struct Options {
    #[command(flatten)]
    device: DeviceSet,
}

#[derive(Serialize)]
struct Report {
    device: Option<String>,
    #[serde(rename = "virtual")]
    is_virtual: bool,
    ok: bool,
    version: &'static str,
    kernel: Option<String>,
    architecture: &'static str,
    gpu: Option<Gpu>,
    devices: Vec<Listed>,
    unlisted: Vec<Unlisted>,
    steps: Vec<StepJson>,
    system: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Environment::is_empty")]
    environment: Environment,
}

#[derive(Serialize)]
struct Listed {
    device: String,
    target: String,
    problem: Option<String>,
}

#[derive(Serialize)]
struct StepJson {
    name: &'static str,
    status: &'static str,
    detail: String,
    #[serde(flatten)]
    failure: Option<FailureJson>,
}

#[derive(Serialize)]
struct FailureJson {
    remedy: String,
    setting: Option<String>,
    queues: Vec<QueueJson>,
}

#[derive(Serialize)]
struct QueueJson {
    name: String,
    read_pointer: u64,
    write_pointer: u64,
    submitted: u64,
    completed: u64,
    fault: Option<String>,
    packets: Vec<PacketJson>,
}

#[derive(Serialize)]
struct PacketJson {
    offset: u64,
    text: String,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let selection = options.device.select()?.unwrap_or_default();
    let Selection { gpus, whole, .. } = &selection;
    let mut reports = Vec::new();
    for gpu in gpus {
        if !reports.is_empty() {
            output.text("")?;
        }
        reports.push(examine(&gpu.platform, Some((gpu.index, &gpu.name)), output)?);
    }
    if gpus.is_empty() {
        // Never the virtual GPU unasked: a clean bill of health for it would mislead.
        reports.push(examine(whole.first().unwrap_or(&Platform::amd()), None, output)?);
    }
    let ok = reports.iter().all(|report| report.ok);
    selection.print(ok, &reports, output)?;
    if ok { Ok(()) } else { Err(Failure::Reported) }
}

/// Examines the GPU with this index and name, or the preferred one.
fn examine(
    platform: &Platform,
    gpu: Option<(usize, &str)>,
    output: &Output,
) -> Result<Report, Failure> {
    let (index, listed) = (gpu.map(|(index, _)| index), platform.devices().unwrap_or_default());
    let chosen = index.or_else(|| platform.preferred().ok().flatten());
    let name =
        gpu.map(|(_, name)| name).or_else(|| Some(&listed.get(chosen?)?.name)).map(String::from);
    let is_virtual = is_simulated(platform) || listed.iter().any(|listing| listing.is_virtual);
    let label = if is_virtual { " (virtual: a simulator, not hardware)" } else { "" };
    let (subject, environment) = (name.as_deref().unwrap_or("for an AMD GPU"), Environment::read());
    output.text(format_args!("Checking {subject}{label}{}", environment.lines()))?;

    let (mut printed, mut is_open) = (Ok(()), false);
    let steps = doctor::diagnose_with(platform, index, |event| {
        let shown = match event {
            // Only work on the GPU can freeze the machine.
            Event::Starting(name) if is_open => output.announce(format_args!("try   {name}")),
            Event::Finished(step) => {
                is_open |= step.name == "open" && step.outcome.is_ok();
                output.text(text(step))
            }
            _ => Ok(()),
        };
        printed = std::mem::replace(&mut printed, Ok(())).and(shown);
    });
    printed?;

    let opened =
        chosen.filter(|_| is_open && output.json).and_then(|index| platform.open(index).ok());
    let system = doctor::facts(platform, index);
    let brief = |Listing { name, target, problem, .. }: Listing| Listed {
        device: name,
        target,
        problem: problem.map(|problem| problem.to_string()),
    };
    Ok(Report {
        device: name,
        is_virtual,
        ok: steps.iter().all(|step| step.outcome.is_ok()),
        version: env!("CARGO_PKG_VERSION"),
        kernel: system.get("kernel").cloned().or_else(|| Invocation::now().kernel),
        architecture: std::env::consts::ARCH,
        gpu: opened.and_then(|device| Gpu::open(&device).ok()),
        devices: listed.into_iter().map(brief).collect(),
        unlisted: platform.unlisted().iter().map(Unlisted::from).collect(),
        steps: steps.into_iter().map(step_json).collect(),
        system,
        environment,
    })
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

fn text(Step { name, outcome, skipped, .. }: &Step) -> String {
    let line = |word, detail| format!("{word:<4}  {name:<NAME_WIDTH$}  {detail}");
    let failure = match outcome {
        Ok(found) => return line(if *skipped { "skip" } else { "ok" }, found),
        Err(failure) => failure,
    };
    let rings = failure.queues.iter().filter(|queue| !queue.packets.is_empty()).map(ring);
    let setting = failure.setting.iter().filter(|setting| !failure.remedy.contains(*setting));
    let setting = setting.map(|setting| format!("{setting} works round it"));
    let blocks = [line("FAIL", &failure.cause)].into_iter().chain(rings);
    Vec::from_iter(blocks.chain([failure.remedy.clone()]).chain(setting)).join("\n\n")
}

fn ring(queue: &QueueState) -> String {
    let line = |Packet { offset, text, .. }: &Packet| {
        let state = if *offset < queue.read_pointer { "read" } else { "unread" };
        format!("\n  {offset:#08x}  {state:<6}  {text}")
    };
    format!("The ring of {}:{}", queue.name, String::from_iter(queue.packets.iter().map(line)))
}

fn step_json(Step { name, outcome, skipped, .. }: Step) -> StepJson {
    match outcome {
        Ok(detail) => {
            StepJson { name, status: if skipped { "skip" } else { "pass" }, detail, failure: None }
        }
        Err(doctor::Failure { cause, remedy, setting, queues, .. }) => {
            let queues = queues.into_iter().map(queue_json).collect();
            StepJson {
                name,
                status: "fail",
                detail: cause,
                failure: Some(FailureJson { remedy, setting, queues }),
            }
        }
    }
}

fn queue_json(queue: QueueState) -> QueueJson {
    let packet = |Packet { offset, text, .. }| PacketJson { offset, text };
    QueueJson {
        name: queue.name,
        read_pointer: queue.read_pointer,
        write_pointer: queue.write_pointer,
        submitted: queue.submitted,
        completed: queue.completed,
        fault: queue.fault.map(|fault| fault.to_string()),
        packets: queue.packets.into_iter().map(packet).collect(),
    }
}
