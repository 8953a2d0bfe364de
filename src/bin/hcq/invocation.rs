//! What a report says about the run that made it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::SystemTime;

use serde::Serialize;

use crate::output::printable;

/// The variables that change which GPUs hcq sees, or what it sends them.
const VARIABLES: [&str; 5] = [
    "HCQ_AMD",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];

#[derive(Serialize)]
pub struct Invocation {
    version: &'static str,
    #[serde(skip)]
    pub time: SystemTime,
    started: String,
    pub hostname: Option<String>,
    pub kernel: Option<String>,
    argv: Vec<String>,
}

impl Invocation {
    pub fn now() -> Self {
        let text = |text: &OsStr| text.to_string_lossy().into_owned();
        let (host, time) = (nix::sys::utsname::uname().ok(), SystemTime::now());
        Self {
            version: env!("CARGO_PKG_VERSION"),
            time,
            started: humantime::format_rfc3339_seconds(time).to_string(),
            hostname: host.map(|host| text(host.nodename())),
            kernel: host.map(|host| text(host.release())),
            argv: std::env::args_os().map(|word| text(&word)).collect(),
        }
    }

    /// The same in one line, but for the arguments.
    pub fn line(&self) -> String {
        let [host, kernel] =
            [&self.hostname, &self.kernel].map(|text| printable(text.as_deref().unwrap_or("?")));
        format!("hcq {} on {host}, Linux {kernel}, {}", self.version, self.started)
    }
}

/// Those of [`VARIABLES`] that are set.
#[derive(Serialize)]
pub struct Environment(BTreeMap<&'static str, String>);

impl Environment {
    /// A GPU's UUID identifies the card as a serial number does, so it is left out.
    pub fn read() -> Self {
        let shown = |value: &str| {
            let item = |item| match str::trim(item).get(..4) {
                Some(prefix @ ("GPU-" | "MIG-")) => format!("{prefix}(uuid)"),
                _ => String::from(item),
            };
            value.split(',').map(item).collect::<Vec<_>>().join(",")
        };
        let read = |name| Some((name, shown(&std::env::var_os(name)?.to_string_lossy())));
        Self(VARIABLES.into_iter().filter_map(read).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A line for each variable, each after a line break, to follow a report's heading.
    pub fn lines(&self) -> String {
        self.0.iter().map(|(name, value)| format!("\nwith {name}={}", printable(value))).collect()
    }
}
