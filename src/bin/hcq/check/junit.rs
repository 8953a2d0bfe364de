//! The report as JUnit suites: one for the machine, and one for each GPU with a case for each stage.

use hcq::internal::check::{Finding, Gpu, Measure, Severity, Stage};

use super::report::{Report, word};
use crate::junit::{Case, Outcome, Suite};
use crate::matrix::rate;

const CLASS: &str = "hcq.check";

pub fn suites(report: &Report<'_>) -> Vec<Suite> {
    let kind = if report.is_virtual() { " (virtual)" } else { "" };
    let of_machine = report.findings.iter().filter(|finding| finding.stage == Stage::Inventory);
    let count = format!("GPUs listed: {}", report.evidence.gpus.len());
    let run = Case {
        name: "run".into(),
        seconds: report.evidence.seconds,
        outcome: if report.error.is_some() { Outcome::Error } else { Outcome::Passed },
        detail: report.error.clone().unwrap_or(report.invocation.line()),
    };
    let cases = vec![
        run,
        case(word(Stage::Inventory), of_machine, report.error.is_none().then_some(count)),
    ];
    let machine = Suite { name: format!("hcq check{kind}"), class: CLASS, cases };

    let of_gpu = |(place, gpu): (usize, &Gpu)| {
        let stage = |stage: Stage| {
            let findings = report.findings_on(gpu).filter(|finding| finding.stage == stage);
            let measured = gpu.finished.contains(&stage).then(|| measured(report, place, stage));
            // CI systems tell cases apart by their names, whatever suite they are in.
            case(format!("{} {}", gpu.location(), word(stage)), findings, measured)
        };
        let name = format!("hcq check on {} at {}{kind}", gpu.about.device, gpu.location());
        Suite { name, class: CLASS, cases: Stage::OF_A_GPU.map(stage).into() }
    };
    [machine].into_iter().chain(report.evidence.gpus.iter().enumerate().map(of_gpu)).collect()
}

/// `measured` is `None` for a stage that did not run to its end.
fn case<'a>(
    name: String,
    findings: impl Iterator<Item = &'a Finding>,
    measured: Option<String>,
) -> Case {
    let findings: Vec<_> = findings.collect();
    let outcome = match measured {
        _ if findings.iter().any(|finding| finding.severity == Severity::Fail) => Outcome::Failed,
        Some(_) => Outcome::Passed,
        None => Outcome::Skipped,
    };
    let sentence = |it: &&Finding| {
        format!("{} {}: {} {}", word(it.severity), word(it.code), it.message, it.remedy)
    };
    let mut parts: Vec<_> =
        findings.iter().map(sentence).chain(measured).filter(|it| !it.is_empty()).collect();
    parts.extend((outcome == Outcome::Skipped && parts.is_empty()).then(|| "not run".into()));
    Case { name, seconds: 0.0, outcome, detail: parts.join(" ") }
}

fn measured(report: &Report<'_>, gpu: usize, stage: Stage) -> String {
    let evidence = &report.evidence;
    let own = |measure| [evidence.row(measure, Some(gpu), Some(gpu)), None];
    let rows = match stage {
        Stage::Link => evidence.host_rows(Measure::Alone, gpu),
        Stage::Together => evidence.host_rows(Measure::Together, gpu),
        Stage::Vram => own(Measure::Vram),
        Stage::Heat => own(Measure::Heat),
        _ => [None, None],
    };
    let rates = rows
        .into_iter()
        .flatten()
        .map(|row| format!("{} {} {}", row.name, rate(row.median), row.unit));
    Vec::from_iter(rates).join(", ")
}
