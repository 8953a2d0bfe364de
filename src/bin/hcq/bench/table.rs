//! A report's rows as text.

use std::collections::{BTreeMap, BTreeSet};

use hcq::internal::bench::{Ends, HOST, Report, Row, Skipped};

use crate::matrix::Matrix;
use crate::{output, size};

/// A longer copy's time is better read from its rate.
const LONGEST_COPY_NS: f64 = 1e6;

/// A heading, whether the cells are numbers, and a row's cell if it has one.
type Column = (&'static str, bool, fn(&Row) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("name", false, |row| Some(row.name.clone())),
    ("size", true, |row| row.bytes.map(size::exact)),
    ("median", true, |row| Some(figure(row.median))),
    ("min", true, |row| Some(figure(row.min))),
    ("max", true, |row| Some(figure(row.max))),
    ("unit", false, |row| Some(row.unit.into())),
    ("µs a copy", true, |row| {
        row.copy_ns.filter(|&time| time < LONGEST_COPY_NS).map(|time| figure(time / 1e3))
    }),
    ("of link", true, |row| row.link_share.map(percent)),
    ("of peak", true, |row| row.peak_share.map(|share| figure(share * 100.0) + "%")),
    ("blocked", true, |row| row.caller.map(|caller| milliseconds(caller.blocked_ns))),
    ("of pinned", true, |row| row.caller.map(|caller| percent(caller.blocked_share))),
    ("first call", true, |row| row.caller.map(|caller| milliseconds(caller.first_call_ns))),
    ("time", true, |row| row.paging.map(|paging| milliseconds(paging.time_ns))),
    ("minor faults", true, |row| row.paging.map(|paging| paging.minor_faults.to_string())),
    ("major faults", true, |row| row.paging.map(|paging| paging.major_faults.to_string())),
    ("in huge pages", true, |row| row.paging?.huge_page_bytes.map(size::exact)),
    ("result", false, |row| Some(if row.verified { "verified" } else { "WRONG" }.into())),
    ("caveat", false, |row| row.may_be_cached.then(|| "may be cached".into())),
    ("on", false, |row| row.engine.clone()),
    ("stages", false, stages),
];

pub fn results(report: &Report) -> String {
    if report.results.iter().all(|row| row.ends.is_none()) {
        return table(&report.results);
    }
    Vec::from_iter(matrices(report).iter().map(Matrix::text)).join("\n\n")
}

pub fn matrices(report: &Report) -> Vec<Matrix<'_>> {
    Matrix::of_benchmark(
        &Vec::from_iter(report.gpus.iter().map(|gpu| &*gpu.device)),
        &report.results,
    )
}

/// The lines on what was wrong, what was skipped, and what a matrix does not show.
pub fn remarks(report: &Report) -> Vec<String> {
    let route = |ends: &Option<Ends>| {
        ends.iter().map(|Ends { from, to }| format!(" from {from} to {to}")).collect::<String>()
    };
    let mut lines = Vec::new();
    for Row { name, ends, bytes, mismatch, .. } in &report.results {
        let row = || format!("{name}{}{}", size::of(*bytes), route(ends));
        lines.extend(mismatch.map(|mismatch| format!("WRONG {}: {mismatch}", row())));
    }
    // A matrix may lack thousands of cells for one reason.
    let mut told = BTreeSet::new();
    for Skipped { name, ends, bytes, reason, .. } in &report.skipped {
        if ends.is_none() || told.insert(name) {
            let alike = report.skipped.iter().filter(|it| it.ends.is_some() && it.name == *name);
            let more = match alike.count() {
                0 | 1 => String::new(),
                count => format!(", and {} more", count - 1),
            };
            lines.push(format!(
                "skipped {name}{}{}{more}: {reason}",
                size::of(*bytes),
                route(ends)
            ));
        }
    }
    if let Some(row) = report.results.iter().find(|row| row.ends.is_some()) {
        let is_cached = report.results.iter().any(|row| row.may_be_cached);
        lines.push(format!(
            "Each cell is the median for copies{} from its row to its column.{}",
            size::of(row.bytes),
            if is_cached { " Those within and between GPUs may be cached." } else { "" }
        ));
    }
    lines.extend(host_memory(report));
    lines
}

/// Where the host's buffers really were: a line for each place, with the GPUs that used it.
fn host_memory(report: &Report) -> Vec<String> {
    let mut places = BTreeMap::<_, Vec<&str>>::new();
    for row in &report.results {
        let Some((memory, Ends { from, to })) = row.host_memory.as_ref().zip(row.ends.as_ref())
        else {
            continue;
        };
        let (gpus, gpu) = (
            places.entry((memory.numa_wanted, &memory.numa_found)).or_default(),
            if from == HOST { to } else { from },
        );
        gpus.extend((!gpus.contains(&&**gpu)).then_some(&**gpu));
    }
    let line = |((wanted, found), gpus): ((Option<u32>, &BTreeSet<u32>), Vec<&str>)| {
        let nodes = Vec::from_iter(found.iter().map(u32::to_string)).join(" and ");
        let place = if found.is_empty() {
            "a NUMA node that Linux does not tell".into()
        } else {
            format!("NUMA node {nodes}")
        };
        let miss = wanted
            .filter(|node| !found.iter().eq([node]))
            .map(|node| format!("; node {node} was asked for"));
        format!(
            "The host's buffers for {} were on {place}{}.",
            gpus.join(", "),
            miss.unwrap_or_default()
        )
    };
    places.into_iter().map(line).collect()
}

/// Leaves out the columns that no row has.
fn table(rows: &[Row]) -> String {
    let used = |(_, _, cell): &&Column| rows.iter().any(|row| cell(row).is_some());
    let columns: Vec<&Column> = COLUMNS.iter().filter(used).collect();
    let header: Vec<&str> = columns.iter().map(|column| column.0).collect();
    let numeric: Vec<usize> = (0..columns.len()).filter(|&index| columns[index].1).collect();
    let cells = |row| columns.iter().map(|(_, _, cell)| cell(row).unwrap_or_default()).collect();
    output::table(&header, &numeric, rows.iter().map(cells))
}

fn stages(row: &Row) -> Option<String> {
    let stages = row.stages.iter().map(|(name, time)| format!("{name} {}", milliseconds(*time)));
    Some(stages.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn milliseconds(nanoseconds: f64) -> String {
    format!("{} ms", figure(nanoseconds / 1e6))
}

/// At least three significant digits.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}
