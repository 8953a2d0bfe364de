//! The verdict, with all that led to it. As JSON it is a stored format, since it serves as a baseline.

use hcq::internal::bench::Row;
use hcq::internal::check::{Evidence, FORMAT, Finding, Gpu, Severity, Standard, judge};
use serde::{Serialize, Serializer};

use crate::info::Unlisted;
use crate::invocation::{Environment, Invocation};

pub struct Report<'a> {
    pub ok: bool,
    pub invocation: &'a Invocation,
    pub evidence: Evidence,
    pub findings: Vec<Finding>,
    /// Why the check did not finish.
    pub error: Option<String>,
}

impl<'a> Report<'a> {
    pub fn new(
        invocation: &'a Invocation,
        evidence: Evidence,
        standard: &Standard,
        error: Option<String>,
    ) -> Self {
        let findings = judge(&evidence, standard);
        let ok = error.is_none() && findings.iter().all(|it| it.severity != Severity::Fail);
        Self { ok, invocation, evidence, findings, error }
    }

    /// For a check that could not start.
    pub fn of_failure(invocation: &'a Invocation, error: &str) -> Self {
        let (evidence, findings) = Default::default();
        Self { ok: false, invocation, evidence, findings, error: Some(error.into()) }
    }

    pub fn is_virtual(&self) -> bool {
        self.evidence.gpus.iter().any(|gpu| gpu.is_virtual)
    }

    pub fn findings_on(&self, gpu: &Gpu) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.devices.contains(&gpu.about.device))
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

/// The word by which the JSON knows a code, a stage or a severity.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|it| Some(it.as_str()?.into())).unwrap_or_default()
}

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            format: u64,
            ok: bool,
            #[serde(rename = "virtual")]
            is_virtual: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<&'a str>,
            run: &'a Invocation,
            environment: Environment,
            seconds: f64,
            rounds: u64,
            findings: &'a [Finding],
            gpus: &'a [Gpu],
            unlisted: Vec<Unlisted>,
            no_peer_access: Vec<[&'a str; 2]>,
            results: Vec<&'a Row>,
        }
        let Evidence { gpus, unlisted, no_peer_access, rows, seconds, rounds, .. } = &self.evidence;
        let names = |&(one, other): &(usize, usize)| [one, other].map(|it| &*gpus[it].about.device);
        let json = Json {
            format: FORMAT,
            ok: self.ok,
            is_virtual: self.is_virtual(),
            error: self.error.as_deref(),
            run: self.invocation,
            environment: Environment::read(),
            seconds: *seconds,
            rounds: *rounds,
            findings: &self.findings,
            gpus,
            unlisted: unlisted.iter().map(Unlisted::from).collect(),
            no_peer_access: no_peer_access.keys().map(names).collect(),
            results: rows.values().collect(),
        };
        json.serialize(serializer)
    }
}
