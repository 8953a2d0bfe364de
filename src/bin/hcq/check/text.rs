//! The report for people, in 80 columns.

use std::collections::BTreeMap;

use hcq::Link;
use hcq::internal::bench::{By, Row};
use hcq::internal::check::{Evidence, Finding, Gpu, Measure, Severity, Standard, judge};

use super::report::Report;
use crate::invocation::{Environment, Invocation};
use crate::matrix::{Matrix, rate};
use crate::output::{self, COLUMNS, printable, wrap};

/// A matrix of more GPUs than this is too much to read.
const LARGEST_MATRIX: usize = 16;
const MATRICES: [(Measure, &str); 4] = [
    (Measure::Push(By::Sdma), "push by engine"),
    (Measure::Pull(By::Sdma), "pull by engine"),
    (Measure::Push(By::Shader), "push by kernel"),
    (Measure::Pull(By::Shader), "pull by kernel"),
];

pub fn heading(invocation: &Invocation, evidence: &Evidence) -> String {
    let mut kinds = BTreeMap::<_, usize>::new();
    evidence
        .gpus
        .iter()
        .for_each(|gpu| *kinds.entry((gpu.is_virtual, &gpu.about.target)).or_default() += 1);
    let kind = |(&(is_virtual, target), count): (&(bool, &String), _)| {
        format!("{count} {}{target}", if is_virtual { "virtual " } else { "" })
    };
    let mut lines = vec![invocation.line()];
    if !kinds.is_empty() {
        let is_virtual = kinds.keys().any(|&(is_virtual, _)| is_virtual);
        let label = if is_virtual { " (a simulator, not hardware)" } else { "" };
        lines
            .push(format!("Checking {}{label}", Vec::from_iter(kinds.iter().map(kind)).join(", ")));
    }
    lines.extend(Environment::read().lines().lines().skip(1).map(String::from));
    lines.iter().map(|line| wrap("", line) + "\n").collect()
}

/// The line that follows a round of `--for`.
pub fn round(evidence: &Evidence, standard: &Standard) -> String {
    let seconds = evidence.seconds as u64;
    let time = format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let checked = |row: &Row| {
        row.bytes.unwrap_or(0) as f64 * row.checked.unwrap_or(row.samples as u64) as f64
    };
    let gigabytes =
        rate(evidence.rows.values().map(checked).fold(0.0, |sum, bytes| sum + bytes) / 1e9);
    let mut parts = vec![format!("round {}", evidence.rounds), format!("{gigabytes} GB checked")];
    let errors = evidence.gpus.iter().filter_map(Gpu::error_count).max();
    parts.extend(errors.map(|count| format!("{count} link errors")));
    let hottest = evidence.gpus.iter().filter_map(Gpu::hottest).reduce(f64::max);
    parts.extend(hottest.map(|celsius| format!("up to {celsius:.0} °C")));
    let has_failed = judge(evidence, standard).iter().any(|it| it.severity == Severity::Fail);
    parts.push(if has_failed { "FAIL" } else { "ok" }.into());
    wrap(&format!("{time}  "), &parts.join(", "))
}

pub fn report(report: &Report<'_>) -> String {
    let evidence = &report.evidence;
    let findings = report.findings.iter().map(finding);
    let blocks = [gpus(report), pairs(report), notes(evidence)].into_iter().chain(findings);
    let blocks =
        blocks.chain(report.error.iter().map(|error| wrap("", &format!("The check was {error}."))));
    let blocks = blocks.chain([verdict(report)]).filter(|block| !block.is_empty());
    let gap = if evidence.rounds > 0 { "\n" } else { "" };
    format!("{gap}{}", Vec::from_iter(blocks).join("\n\n"))
}

fn label(severity: Severity) -> &'static str {
    if severity == Severity::Fail { "FAIL" } else { "warn" }
}

fn finding(Finding { severity, message, remedy, .. }: &Finding) -> String {
    wrap(&format!("{}  ", label(*severity)), &format!("{message} {remedy}"))
}

fn gpus(report: &Report<'_>) -> String {
    let evidence = &report.evidence;
    let address = |address: &str| printable(address.strip_prefix("0000:").unwrap_or(address));
    let line = |(place, gpu): (usize, &Gpu)| {
        let [up, down] =
            evidence.host_rows(Measure::Alone, place).map(|row| row.map(|it| rate(it.median)));
        let together = evidence.host_rows(Measure::Together, place).into_iter().flatten();
        let memory = evidence.row(Measure::Vram, Some(place), Some(place));
        let count = |count| match count {
            0 => "0".into(),
            1..10_000 => format!("+{count}"),
            _ => ">9999".into(),
        };
        let cells = [
            Some(gpu.about.device.clone()),
            Some(address(&gpu.about.pci_address)),
            gpu.about.numa_node.map(|node| node.to_string()),
            link(gpu),
            up,
            down,
            together.map(|row| row.median).reduce(f64::min).map(rate),
            memory.map(|row| if row.verified { "ok" } else { "BAD" }.into()),
            gpu.error_count().map(count),
            gpu.hottest().map(|celsius| format!("{celsius:.0}")),
            Some(report.findings_on(gpu).next().map_or("", |it| label(it.severity)).into()),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).to_vec()
    };
    let header = ["gpu", "pci", "numa", "link (max)", "h2d", "d2h", "all", "vram", "aer", "°C", ""];
    let table = |gap| {
        output::spaced_table(
            gap,
            &header,
            &[4, 5, 6, 8, 9],
            evidence.gpus.iter().enumerate().map(line),
        )
    };
    let fits = |table: &String| table.lines().all(|line| line.chars().count() <= COLUMNS);
    let table = (!evidence.gpus.is_empty())
        .then(|| Some(table(2)).filter(fits).unwrap_or_else(|| table(1)));
    let indent = evidence.gpus.iter().map(|gpu| gpu.about.device.len()).max().unwrap_or(1);
    let unlisted = evidence.unlisted.iter().map(|gpu| {
        format!(
            "{:indent$}  {}  on the PCI bus, but not in its driver's list",
            "-",
            address(&gpu.pci_address)
        )
    });
    Vec::from_iter(table.into_iter().chain(unlisted)).join("\n")
}

/// As `--expect` takes it.
fn link(gpu: &Gpu) -> Option<String> {
    let words = |link: Link| format!("{}x{}", link.gigatransfers, link.lanes);
    Some(match (gpu.about.link_now, gpu.about.link?) {
        (Some(now), best) if now == best => words(now),
        (now, best) => format!("{} ({})", now.map_or("-".into(), words), words(best)),
    })
}

/// The first matrix in full, and a line for each of the others.
fn pairs(report: &Report<'_>) -> String {
    let evidence = &report.evidence;
    let devices: Vec<_> = evidence.gpus.iter().map(|gpu| &*gpu.about.device).collect();
    let (mut blocks, mut lines) = (Vec::new(), Vec::new());
    for (measure, title) in MATRICES {
        let rows = evidence.rows.iter().filter(|(key, _)| key.measure == measure && !key.is_hot);
        let rows: Vec<_> = rows.map(|(_, row)| row).collect();
        let rates = || rows.iter().map(|row| row.median);
        let Some((least, most)) = rates().reduce(f64::min).zip(rates().reduce(f64::max)) else {
            continue;
        };
        let wrong = rows.iter().filter(|row| !row.verified).count();
        if blocks.is_empty() && lines.is_empty() && devices.len() <= LARGEST_MATRIX {
            blocks.push(Matrix::new(title, &devices, rows).text());
            lines.extend((wrong > 0).then(|| "! marks wrong data".to_owned()));
        } else {
            let data =
                if wrong == 0 { "all data right".into() } else { format!("wrong data in {wrong}") };
            lines.push(format!(
                "{title}: {} to {} GB/s in {} pairs, {data}",
                rate(least),
                rate(most),
                rows.len()
            ));
        }
    }
    blocks.extend(lines);
    blocks.join("\n")
}

/// How much memory was tested, and what could not be checked.
fn notes(evidence: &Evidence) -> String {
    let mut lines = Vec::new();
    let tested = evidence.gpus.iter().enumerate().filter_map(|(place, gpu)| {
        Some((evidence.row(Measure::Vram, Some(place), Some(place))?.bytes?, gpu.free_bytes?))
    });
    if let Some((tested, free)) = tested.reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1)) {
        let why = if evidence.gpus.iter().any(|gpu| gpu.is_virtual) {
            ", since a virtual GPU's memory is the host's"
        } else {
            ""
        };
        lines.push(wrap(
            "",
            &format!("The memory test covered {} of {} free MiB{why}.", tested >> 20, free >> 20),
        ));
    }
    let mut unchecked = BTreeMap::<_, Vec<_>>::new();
    for gpu in &evidence.gpus {
        gpu.not_checked
            .iter()
            .for_each(|what| unchecked.entry(what).or_default().push(&*gpu.about.device));
    }
    for (what, gpus) in unchecked {
        let place = if gpus.len() == evidence.gpus.len() {
            String::new()
        } else {
            format!(" on {}", gpus.join(", "))
        };
        lines.push(wrap("", &format!("Not checked{place}: {what}.")));
    }
    lines.join("\n")
}

fn verdict(report: &Report<'_>) -> String {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let gpus = counted(
        report.evidence.gpus.len(),
        if report.is_virtual() { "virtual GPU" } else { "GPU" },
    );
    let [failures, warnings] = [Severity::Fail, Severity::Warn].map(|it| report.count(it));
    let word = match &report.error {
        Some(_) => "NOT FINISHED",
        None => {
            if report.ok {
                "PASSED"
            } else {
                "FAILED"
            }
        }
    };
    let (failures, warnings) = (counted(failures, "failure"), counted(warnings, "warning"));
    let seconds = report.evidence.seconds;
    wrap("", &format!("{word}: {failures} and {warnings} on {gpus}, in {seconds:.1} s"))
}
