//! Times on the command line.

use std::time::Duration;

/// Takes seconds, as in `5`, `0.25` or `5s`, or a time with units, as in `30m` or `1h30m`.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs_f64()));
    let seconds = seconds.filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected seconds, from 0.001 to 1000000, or a time such as 30m")
}
