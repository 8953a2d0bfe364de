//! `hcq check`

mod junit;
mod prometheus;
mod report;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hcq::internal::check::{self, Baseline, Check, Expect, Progress, Standard};

use crate::destination::{Destination, expect_apart};
use crate::devices::{DeviceSet, Selection};
use crate::interrupt::Interrupt;
use crate::invocation::Invocation;
use crate::output::{self, Failure, Output};
use crate::{input, seconds};
use report::Report;

/// Ten times the report of 64 partitions.
const LARGEST_BASELINE: u64 = 64 << 20;
/// Rounds that are shorter than this share a line.
const TIME_BETWEEN_LINES: Duration = Duration::from_secs(5);
const DEVICES: &str =
    "Such as amd:0,2-5, a PCI address, or sim:all to rehearse [default: every real GPU]";

#[derive(clap::Args)]
#[command(mut_arg("device", |arg| arg.help(DEVICES)))]
pub struct Options {
    #[command(flatten)]
    device: DeviceSet,
    /// What the machine must have, as in gpus=6,link=16x16,peer; a link is GT/s by lanes
    #[arg(long, value_name = "LIST")]
    expect: Option<Expect>,
    /// Then repeat the load for this long, with arithmetic for heat, as in 30m
    #[arg(long = "for", value_name = "TIME", value_parser = seconds::parse)]
    soak: Option<Duration>,
    /// Also compare with the --json output of an earlier check
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How far a rate may fall short of its siblings' or the baseline's
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = tolerance)]
    tolerance: f64,
    /// How long one wait may take before a GPU counts as hung [default: 10, or 60 on a virtual GPU]
    #[arg(long, value_name = "SECONDS", value_parser = seconds::parse)]
    timeout: Option<Duration>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the results in Prometheus's text format
    #[arg(long, value_name = "FILE")]
    prom: Option<PathBuf>,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let (number, has_sign) = text.trim().strip_suffix('%').map_or((text, false), |it| (it, true));
    match number.trim().parse::<f64>() {
        Ok(number) if !has_sign && number > 0.0 && number < 1.0 => {
            Err("that may be a share or a percentage; write it with %, as in 10%")
        }
        Ok(percent) if (0.0..=100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("expected a percentage from 0% to 100%"),
    }
}

/// The files for machines to read.
struct Files<'a> {
    junit: Option<Destination<'a>>,
    prom: Option<Destination<'a>>,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let (interrupt, invocation) = (Interrupt::catch()?, Invocation::now());
    let [baseline, junit, prom] =
        [&options.baseline, &options.junit, &options.prom].map(Option::as_deref);
    expect_apart(junit, baseline.into_iter().chain(prom))?;
    expect_apart(prom, baseline)?;
    let files = Files {
        junit: junit.map(Destination::claim).transpose()?,
        prom: prom.map(Destination::claim).transpose()?,
    };
    let (check, standard) = options.prepare().inspect_err(|failure| {
        // CI must find this run's failure in the files, and not an earlier run's verdict.
        if let Failure::Error(error) = failure {
            let report = Report::of_failure(&invocation, error);
            if let Err(Failure::Error(unwritten)) = files.write(&report) {
                output::error(unwritten);
            }
        }
    })?;
    output.text(text::heading(&invocation, &check.evidence()))?;

    let conclude = |error: Option<String>| {
        let report = Report::new(&invocation, check.evidence(), &standard, error);
        let printed = output.text(text::report(&report)).and_then(|()| output.object(&report));
        files.write(&report).and(printed)?;
        if report.ok { Ok(()) } else { Err(Failure::Reported) }
    };
    let last_line = Mutex::new(None::<Instant>);
    let show = |progress: Progress<'_>| match (progress, last_line.lock()) {
        (Progress::Starting(work), _) => output::progress(work),
        (Progress::Round, Ok(mut last))
            if last.is_none_or(|at| at.elapsed() >= TIME_BETWEEN_LINES) =>
        {
            *last = Some(Instant::now());
            output.as_it_goes(text::round(&check.evidence(), &standard));
        }
        _ => {}
    };
    interrupt.during(|| check.run(&show), |why| conclude(Some(why)))?;
    conclude(None)
}

impl Options {
    fn prepare(&self) -> Result<(Check, Standard), Failure> {
        // Never the virtual GPU unasked: a clean bill of health for it would mislead.
        let Selection { gpus, whole, .. } = Selection::parse(self.device.text().unwrap_or("all"))?;
        let read = |path: &PathBuf| {
            Baseline::parse(&input::read_small(path, LARGEST_BASELINE)?)
                .map_err(|why| self.unfit(why))
        };
        let baseline = self.baseline.as_ref().map(read).transpose()?;
        if whole.is_empty() {
            gpus.iter().try_for_each(|gpu| gpu.listing().map(drop))?;
        }
        let gpus = gpus.into_iter().map(|gpu| (gpu.platform, gpu.index)).collect();
        let check =
            Check::new(check::Options { gpus, whole, soak: self.soak, timeout: self.timeout });
        if let Some(baseline) = &baseline {
            baseline.expect_to_fit(&check.evidence()).map_err(|why| self.unfit(why))?;
        }
        let expect = self.expect.unwrap_or_default();
        Ok((check, Standard { expect, baseline, tolerance: self.tolerance }))
    }

    fn unfit(&self, why: String) -> Failure {
        let path = self.baseline.clone().unwrap_or_default();
        Failure::Error(format!("cannot use {path:?} as a baseline: {}", output::printable(&why)))
    }
}

impl Files<'_> {
    fn write(&self, report: &Report<'_>) -> Result<(), Failure> {
        let xml = |file: &Destination<'_>| {
            file.write(|to| crate::junit::write(&junit::suites(report), to))
        };
        let metrics = |file: &Destination<'_>| {
            file.write(|to| to.write_all(prometheus::text(report).as_bytes()))
        };
        self.junit.iter().try_for_each(xml).and(self.prom.iter().try_for_each(metrics))
    }
}
