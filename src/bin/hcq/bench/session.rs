//! Runs a benchmark on each of its devices, and reports the rows however it ends.

use std::io::{self, Write};
use std::sync::Mutex;

use hcq::Device;
use hcq::internal::bench::{Placement, Recorder, Report};
use serde::Serialize;

use super::Target;
use super::plot::PlotChoice;
use super::table::{remarks, results};
use crate::choice::{self, Labelled};
use crate::destination::{Destination, expect_apart};
use crate::devices::{Part, Selection};
use crate::interrupt::Interrupt;
use crate::invocation::Invocation;
use crate::output::{self, Failure, Output};
use crate::profile::ProfileChoice;
use crate::size;

const VIRTUAL_NOTE: &str =
    "This GPU is virtual: the device's rates and times describe the simulator, not a card.";
const PROFILED_NOTE: &str = "The figures include the cost of profiling.";

/// Gives the SVG text of a report's picture, under a title.
type Draw = fn(&str, &Report) -> io::Result<String>;
type Measure<'a> = Box<dyn Fn(&Recorder) -> hcq::Result<()> + Sync + 'a>;

/// The work for one report.
pub struct Job<'a> {
    /// Every GPU that takes part. The report goes by the first one's name.
    devices: Vec<Device>,
    peer: Option<Device>,
    measure: Measure<'a>,
    recorder: Recorder,
}

impl<'a> Job<'a> {
    pub fn new(
        devices: Vec<Device>,
        measure: impl Fn(&Recorder) -> hcq::Result<()> + Sync + 'a,
    ) -> Self {
        let recorder = Recorder::with_progress(|name, bytes| {
            output::progress(format_args!("{name}{}", size::of(bytes.map(|bytes| bytes as u64))));
        });
        recorder.introduce(&devices);
        Self { devices, peer: None, measure: Box::new(measure), recorder }
    }

    pub fn on(
        device: Device,
        measure: impl Fn(&Device, &Recorder) -> hcq::Result<()> + Sync + 'a,
    ) -> Self {
        Self::new(vec![device.clone()], move |recorder| measure(&device, recorder))
    }

    pub fn with_peer(mut self, peer: Option<Device>) -> Self {
        self.devices.extend(peer.clone());
        self.recorder.introduce(&self.devices);
        Self { peer, ..self }
    }
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<String>,
    run: &'a Invocation,
    #[serde(flatten)]
    report: Report,
    /// Why it ended early.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

type Object<'a> = Part<Labelled<Body<'a>>>;

pub struct Session<'a> {
    output: &'a Output,
    interrupt: Interrupt,
    plot: Option<(&'a PlotChoice, Draw)>,
}

impl<'a> Session<'a> {
    pub fn start(output: &'a Output) -> Result<Self, Failure> {
        Ok(Self { output, interrupt: Interrupt::catch()?, plot: None })
    }

    pub fn plotting(self, plot: &'a PlotChoice, draw: Draw) -> Self {
        Self { plot: Some((plot, draw)), ..self }
    }

    /// One report for each GPU that `--device` names.
    pub fn on_each<'b>(
        self,
        target: &Target,
        job: impl Fn(Device) -> Result<Job<'b>, Failure>,
    ) -> Result<(), Failure> {
        let selection = target.device.or_default()?;
        if selection.gpus.len() > 1 && self.plot.is_some_and(|(plot, _)| plot.path().is_some()) {
            let complaint = "--plot draws one GPU's rates here; `hcq bench matrix` draws several";
            return Err(Failure::Usage(complaint.into()));
        }
        let jobs = selection.gpus.iter().map(|gpu| match gpu.open().and_then(&job) {
            Ok(job) => Ok(Part::Report(job)),
            Err(failure) => selection.tolerate(gpu, failure),
        });
        self.run(&jobs.collect::<Result<Vec<_>, _>>()?, &selection, &target.profile)
    }

    pub fn once(self, job: Job<'_>, profile: &ProfileChoice) -> Result<(), Failure> {
        self.run(&[Part::Report(job)], &Selection::default(), profile)
    }

    fn run(
        self,
        jobs: &[Part<Job<'_>>],
        selection: &Selection,
        profile: &ProfileChoice,
    ) -> Result<(), Failure> {
        let Self { output, interrupt, plot } = self;
        expect_apart(plot.and_then(|(plot, _)| plot.path()), profile.path())?;
        let picture = plot.map(|(plot, draw)| Ok::<_, Failure>(plot.claim()?.map(|to| (to, draw))));
        let printer = Printer {
            output,
            invocation: Invocation::now(),
            picture: picture.transpose()?.flatten(),
            is_profiled: profile.is_wanted(),
        };
        let mut devices = Vec::new();
        for device in jobs.iter().filter_map(Part::report).flat_map(|job| &job.devices) {
            devices.extend((!devices.contains(&device)).then_some(device));
        }
        // Each job's object, once its text has been printed.
        let finished = Mutex::new(Vec::new());
        let finish = |place: usize, error: Option<String>| {
            let mut finished = finished.lock().unwrap_or_else(|poison| poison.into_inner());
            if let Some(job) = jobs.get(place).filter(|_| place == finished.len()) {
                finished.push(printer.print(job, error)?);
            }
            Ok::<_, Failure>(())
        };
        let conclude = |is_whole: bool| {
            let finished = finished.lock().unwrap_or_else(|poison| poison.into_inner());
            let ok = is_whole && finished.iter().all(is_sound);
            selection.print(ok, &finished, output)?;
            finished.iter().try_for_each(|object| printer.draw(object, jobs))?;
            if ok { Ok(()) } else { Err(Failure::Reported) }
        };
        let work = || {
            jobs.iter().enumerate().try_for_each(|(place, job)| {
                finish(place, job.report().and_then(|job| job.run().err()))
            })
        };
        let interrupted = |why| {
            finish(finished.lock().map_or(0, |finished| finished.len()), Some(why))?;
            conclude(false)
        };
        // The report is shown before the profile is saved, so that a full disk does not lose it.
        profile
            .around(devices, || interrupt.during(work, interrupted)?.and_then(|()| conclude(true)))
    }
}

impl Job<'_> {
    fn run(&self) -> Result<(), String> {
        (self.measure)(&self.recorder).map_err(|error| match self.devices.first() {
            Some(device) => choice::explain(device, &error),
            None => error.to_string(),
        })
    }
}

fn is_sound(object: &Object<'_>) -> bool {
    object.report().is_some_and(|Labelled { body: Body { report, error, .. }, .. }| {
        error.is_none()
            && !report.results.is_empty()
            && report.results.iter().all(|row| row.verified)
    })
}

struct Printer<'a> {
    output: &'a Output,
    invocation: Invocation,
    picture: Option<(Destination<'a>, Draw)>,
    is_profiled: bool,
}

impl Printer<'_> {
    /// Prints a job's text, and gives its JSON.
    fn print(&self, job: &Part<Job<'_>>, error: Option<String>) -> Result<Object<'_>, Failure> {
        let job = match job {
            Part::Report(job) => job,
            Part::Failed { device, error } => {
                return Ok(Part::Failed { device: device.clone(), error: error.clone() });
            }
        };
        let mut report = job.recorder.report();
        let first = job.devices.first().map(Device::info);
        let is_virtual = job.devices.iter().any(|device| device.info().is_virtual);
        if is_virtual {
            report.notes.insert(0, VIRTUAL_NOTE.into());
        }
        report.notes.extend(self.is_profiled.then(|| PROFILED_NOTE.into()));
        if error.is_none() || !report.results.is_empty() {
            self.print_text(job, &report)?;
        }
        error.iter().for_each(output::error);
        let peer = job.peer.as_ref().map(|peer| peer.info().name.clone());
        let body = Body { peer, run: &self.invocation, report, error };
        Ok(Part::Report(Labelled::new(first.map_or("host", |info| &info.name), is_virtual, body)))
    }

    fn print_text(&self, job: &Job<'_>, report: &Report) -> Result<(), Failure> {
        let mut lines = match &job.devices[..] {
            [] => vec!["host: no GPU takes part".into()],
            [first, others @ ..] => {
                let role = if job.peer.is_some() { "peer " } else { "" };
                let others = others.iter().map(|other| format!("{role}{}", choice::title(other)));
                [choice::heading(first)].into_iter().chain(others).collect()
            }
        };
        lines.push(self.invocation.line());
        lines.extend(report.placement.as_ref().map(describe));
        if !report.results.is_empty() {
            lines.push(format!("\n{}", results(report)));
        }
        lines.push(String::new());
        lines.extend(remarks(report));
        lines.extend(report.notes.iter().cloned());
        self.output.text(lines.join("\n"))
    }

    fn draw(&self, object: &Object<'_>, jobs: &[Part<Job<'_>>]) -> Result<(), Failure> {
        let report = object.report().map(|object| &object.body.report);
        let report = report.filter(|report| !report.results.is_empty());
        let device = jobs.first().and_then(|job| job.report()?.devices.first());
        let (Some((file, draw)), Some(report), Some(device)) = (&self.picture, report, device)
        else {
            return Ok(());
        };
        file.write(|bytes| bytes.write_all(draw(&choice::title(device), report)?.as_bytes()))
    }
}

fn describe(Placement { cpu_affinity, numa_node, gpu_numa_node, .. }: &Placement) -> String {
    let cpus = cpu_affinity.as_deref().unwrap_or("unknown");
    let [own, gpu] = [numa_node, gpu_numa_node]
        .map(|node| node.map_or("unknown".into(), |node| node.to_string()));
    format!("CPU affinity: {cpus}; NUMA node: {own}; the GPU's NUMA node: {gpu}")
}
