//! The `hcq` command, as a user runs it.

mod bench;
mod check;
#[path = "../common/command.rs"]
mod command;
#[path = "../common/mod.rs"]
mod common;
mod conform;
mod matrix;
mod outputs;
mod reports;

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use command::{Run, hcq};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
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

/// Presses Ctrl-C once a command's log has shown `packet`, and gives the JSON that it then prints.
fn interrupted_at(packet: &str, spec: &str, line: &str) -> Value {
    interrupted_after(|_| (), packet, spec, line)
}

/// The same, but just before Ctrl-C `meddle` is given the process's id.
fn interrupted_after(meddle: impl FnOnce(i32), packet: &str, spec: &str, line: &str) -> Value {
    let mut command = command::unwatched(line);
    command.env("HCQ_SIM", spec).env("HCQ_LOG", "packets");
    // SAFETY: `signal` may be called after a fork. A job in the background ignores SIGINT.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains(packet)));
    meddle(child.id() as i32);
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    std::thread::spawn(move || log.count());
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGINT));
    serde_json::from_slice(&output.stdout).unwrap()
}
