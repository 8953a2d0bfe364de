//! The report in Prometheus's text format, for node_exporter's textfile collector.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use hcq::internal::bench::HOST;
use hcq::internal::check::{Measure, Severity};

use super::report::{Report, word};
use crate::output::printable;

/// Gauges by name: each has its help, and its values by their labels.
#[derive(Default)]
struct Metrics(BTreeMap<&'static str, (&'static str, BTreeMap<String, f64>)>);

/// A gauge's name after `hcq_check_`, and its help.
type Gauge = (&'static str, &'static str);

const OK: Gauge = ("ok", "1 if the check finished and nothing failed.");
const VIRTUAL: Gauge = ("virtual", "1 if the GPUs were simulated.");
const STARTED: Gauge = ("start_time_seconds", "When the check started, since 1970.");
const DURATION: Gauge = ("duration_seconds", "How long it took.");
const GPUS: Gauge = ("gpus", "The GPUs that the drivers list.");
const FINDINGS: Gauge = ("findings", "The findings that name a PCI address, or none.");
const GPU_OK: Gauge = ("gpu_ok", "1 if no failure names the GPU.");
const LANES: Gauge = ("link_lanes", "The lanes of the path to the host: under load, and at best.");
const SPEED: Gauge =
    ("link_transfers_per_second", "The speed of that path: under load, and at best.");
const ERRORS: Gauge = ("link_errors", "The PCIe errors on that path during the check.");
const CELSIUS: Gauge = ("temperature_celsius", "A sensor's highest reading.");
const TESTED: Gauge = ("vram_tested_bytes", "The memory that was tested.");
const RATE: Gauge = ("bytes_per_second", "A row's median rate, between PCI addresses or the host.");
const WRONG: Gauge = ("wrong_bytes", "The bytes that were wrong in a row.");

impl Metrics {
    /// Values with the same labels add up, since Prometheus refuses a series that stands twice.
    fn add(&mut self, (name, help): Gauge, labels: &[(&str, &str)], value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        let escape = |text| printable(text).replace('\\', r"\\").replace('"', "\\\"");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        *self.0.entry(name).or_insert((help, BTreeMap::new())).1.entry(labels).or_default() +=
            value;
    }
}

pub fn text(report: &Report<'_>) -> String {
    let (mut metrics, evidence) = (Metrics::default(), &report.evidence);
    metrics.add(OK, &[], f64::from(report.ok));
    metrics.add(VIRTUAL, &[], f64::from(report.is_virtual()));
    metrics.add(
        STARTED,
        &[],
        report.invocation.time.duration_since(UNIX_EPOCH).ok().map(|it| it.as_secs() as f64),
    );
    metrics.add(DURATION, &[], evidence.seconds);
    metrics.add(GPUS, &[], evidence.gpus.len() as f64);
    for finding in &report.findings {
        let (severity, code) = (word(finding.severity), word(finding.code));
        let nowhere = finding.pci_addresses.is_empty().then_some("");
        for address in finding.pci_addresses.iter().map(String::as_str).chain(nowhere) {
            metrics.add(
                FINDINGS,
                &[("severity", &severity), ("code", &code), ("pci_address", address)],
                1.0,
            );
        }
    }
    for (place, gpu) in evidence.gpus.iter().enumerate() {
        let own = [("pci_address", &*gpu.about.pci_address), ("device", &gpu.about.device)];
        let is_ok = report.findings_on(gpu).all(|finding| finding.severity != Severity::Fail);
        metrics.add(GPU_OK, &[own[0], own[1], ("target", &gpu.about.target)], f64::from(is_ok));
        for (state, link) in [("loaded", gpu.about.link_now), ("max", gpu.about.link)] {
            let labels = [own[0], own[1], ("state", state)];
            metrics.add(LANES, &labels, link.map(|link| f64::from(link.lanes)));
            metrics.add(SPEED, &labels, link.map(|link| link.gigatransfers * 1e9));
        }
        for errors in &gpu.new_errors {
            let kinds = [
                ("correctable", errors.correctable),
                ("uncorrectable", errors.uncorrectable),
                ("replay", errors.replays),
            ];
            for (kind, count) in kinds {
                metrics.add(
                    ERRORS,
                    &[own[0], own[1], ("kind", kind)],
                    count.map(|count| count as f64),
                );
            }
        }
        for reading in &gpu.temperatures {
            metrics.add(CELSIUS, &[own[0], own[1], ("sensor", &reading.sensor)], reading.celsius);
        }
        let memory = evidence.row(Measure::Vram, Some(place), Some(place));
        metrics.add(TESTED, &own, memory.and_then(|row| Some(row.bytes? as f64)));
    }
    for (key, row) in evidence.rows.iter().filter(|(key, _)| key.measure != Measure::Heat) {
        let end = |gpu: Option<usize>| gpu.map_or(HOST.into(), |gpu| evidence.gpus[gpu].location());
        let (from, to) = (end(key.from), end(key.to));
        let labels = [("row", &*row.name), ("from", &from), ("to", &to)];
        metrics.add(RATE, &labels, (row.median * 1e9).round());
        metrics.add(WRONG, &labels, row.mismatch.map(|mismatch| mismatch.count as f64));
    }

    let mut text = String::new();
    for (name, (help, values)) in metrics.0 {
        text += &format!("# HELP hcq_check_{name} {help}\n# TYPE hcq_check_{name} gauge\n");
        text.extend(
            values.iter().map(|(labels, value)| format!("hcq_check_{name}{labels} {value}\n")),
        );
    }
    text
}
