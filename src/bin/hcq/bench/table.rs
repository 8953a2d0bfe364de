//! A report's rows as text.

use hcq::internal::bench::Row;

use crate::{output, size};

/// A heading, whether the cells are numbers, and a row's cell if it has one.
type Column = (&'static str, bool, fn(&Row) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("name", false, |row| Some(row.name.clone())),
    ("size", true, |row| row.bytes.map(size::exact)),
    ("median", true, |row| Some(figure(row.median))),
    ("min", true, |row| Some(figure(row.min))),
    ("max", true, |row| Some(figure(row.max))),
    ("unit", false, |row| Some(row.unit.into())),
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
    ("on", false, |row| row.engine.clone()),
    ("stages", false, stages),
];

/// Leaves out the columns that no row has.
pub fn table(rows: &[Row]) -> String {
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
