//! The `hcq` command, as a user runs it.

mod bench;
#[path = "../common/command.rs"]
mod command;
#[path = "../common/mod.rs"]
mod common;
mod conform;
mod outputs;
mod reports;

use command::{Run, hcq};
use serde_json::Value;

fn hcq_with(environment: &[(&str, &str)], line: &str) -> Run {
    Run::of(hcq(line).envs(environment.iter().copied()))
}

/// Runs a command on the first GPU of a virtual machine.
fn on_sim(spec: &str, line: &str) -> Run {
    hcq_with(&[("HCQ_SIM", spec)], &format!("{line} --device sim:0"))
}

/// The member of an array of objects that has this name.
fn named<'a>(array: &'a Value, name: &str) -> &'a Value {
    let found = array.as_array().unwrap().iter().find(|member| member["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {array:#}"))
}
