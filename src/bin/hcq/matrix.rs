//! Rows that each have a source and a destination, laid out as a matrix.

use std::collections::BTreeMap;

use hcq::internal::bench::{Ends, HOST, Row};

use crate::output::{self, COLUMNS};

/// The most that a cell and its gap take, as in "1234.5! ".
const CELL_WIDTH: usize = 8;

/// Sources go down, and destinations across.
pub struct Matrix<'a> {
    pub title: &'static str,
    /// The sources, which are also the destinations.
    pub places: Vec<String>,
    cells: BTreeMap<(usize, usize), &'a Row>,
}

impl<'a> Matrix<'a> {
    /// `devices` gives the order of the GPUs. Host memory comes before them, once for each NUMA
    /// node if a GPU was measured with several.
    pub fn new(title: &'static str, devices: &[&str], rows: Vec<&'a Row>) -> Self {
        let node = |row: &Row| row.host_memory.as_ref().and_then(|memory| memory.numa_wanted);
        let uploads =
            || rows.iter().filter(|row| row.ends.as_ref().is_some_and(|it| it.from == HOST));
        let has_nodes =
            uploads().any(|row| uploads().any(|it| it.ends == row.ends && node(it) != node(row)));
        let place = |row: &Row, end: &str| match node(row).filter(|_| has_nodes && end == HOST) {
            Some(node) => format!("node{node}"),
            None => end.into(),
        };
        let mut places: Vec<_> = uploads().map(|row| place(row, HOST)).collect();
        places.sort();
        places.dedup();
        places.extend(devices.iter().map(|&name| name.into()));
        let cell = |&row: &&'a Row| {
            let Ends { from, to } = row.ends.as_ref()?;
            let index = |end| places.iter().position(|known| *known == place(row, end));
            Some(((index(from)?, index(to)?), row))
        };
        Self { title, cells: rows.iter().filter_map(cell).collect(), places }
    }

    /// One for copy engines and one for kernels, where each has rows.
    pub fn of_benchmark(devices: &[&str], rows: &'a [Row]) -> Vec<Self> {
        let pulls = rows.iter().any(|row| row.name.starts_with("pull"));
        let titles = match pulls {
            true => ["pull by engine", "pull by kernel"],
            false => ["push by engine", "push by kernel"],
        };
        let (kernel, engine): (Vec<_>, _) =
            rows.iter().partition(|row| row.name.ends_with("_shader"));
        let all = titles.into_iter().zip([engine, kernel]).filter(|(_, rows)| !rows.is_empty());
        all.map(|(title, rows)| Self::new(title, devices, rows)).collect()
    }

    pub fn cell(&self, from: usize, to: usize) -> Option<&'a Row> {
        self.cells.get(&(from, to)).copied()
    }

    pub fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.cells.values().copied()
    }

    /// In as many blocks of columns as it takes. A cell with wrong data is marked.
    pub fn text(&self) -> String {
        let corner = format!("{}, GB/s", self.title);
        let all: Vec<_> = (0..self.places.len()).collect();
        let blocks = all.len().div_ceil((COLUMNS - corner.len()) / CELL_WIDTH).max(1);
        let block = |columns: &[usize]| {
            let names = columns.iter().map(|&to| format!("{} ", self.places[to]));
            let header: Vec<_> = [corner.clone()].into_iter().chain(names).collect();
            let line = |&from: &usize| {
                let cells =
                    columns.iter().map(|&to| self.cell(from, to).map_or("- ".into(), figure));
                [self.places[from].clone()].into_iter().chain(cells).collect()
            };
            let header: Vec<_> = header.iter().map(String::as_str).collect();
            output::spaced_table(1, &header, &Vec::from_iter(1..header.len()), all.iter().map(line))
        };
        Vec::from_iter(all.chunks(all.len().div_ceil(blocks).max(1)).map(block)).join("\n\n")
    }
}

pub fn rate(rate: f64) -> String {
    let decimals = if rate < 1.0 { 2 } else { usize::from(rate < 100.0) };
    if rate > 0.0 && rate < 0.01 { "<0.01".into() } else { format!("{rate:.decimals$}") }
}

fn figure(row: &Row) -> String {
    rate(row.median) + if row.verified { " " } else { "!" }
}
