//! `hcq sim`: runs a program on the virtual GPU.

mod child;
mod trace;
mod watchdog;
mod withheld;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use hcq::sim::{Config, ConfigError, Machine, Severity, SpawnError};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use crate::destination::expect_apart;
use crate::output::{Failure, printable};
use child::{Ending, Role, die_of, kill_descendants, split, take_over_signals, wait_for};
use trace::Trace;
use watchdog::Watchdog;

/// As `env` and `timeout` have them.
const OWN_FAILURE: i32 = 125;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;
const RULE_BROKEN: i32 = 123;
const NOT_MODELLED: i32 = 122;

const REPORTS_SHOWN_PER_RULE: usize = 3;
/// Whether ROCm allocates host memory as userptr [libhsakmt fmm.c].
const ROCM_USERPTR: &str = "HSA_USERPTR_FOR_PAGED_MEM";

#[derive(clap::Args)]
#[command(after_help = "Broken hardware rules are reported on standard error.
HCQ_SIM gives further settings, as in vram=8G,no-peer.

Exit status: the program's; 125 if the virtual GPU cannot be served, 126 if the program cannot
be run, 127 if it is not found; 122 if it was ended for using something that is not modelled;
with --strict, 123 if it has broken a rule, and then succeeds or hangs.")]
pub struct Options {
    /// The chip: gfx1100 to gfx1103, gfx1150 to gfx1153, gfx1200 or gfx1201; without kernels
    /// gfx1030, gfx1036, gfx90a, gfx942 or gfx950; or several, as in gfx1100+gfx1036 [default: gfx1100]
    #[arg(long, value_name = "NAME", value_parser = chip)]
    chip: Option<String>,
    /// The number of GPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=32))]
    gpus: Option<u8>,
    /// The Linux release whose driver is imitated [default: latest]
    #[arg(long, value_parser = ["6.1", "6.12", "7.2", "latest"])]
    kernel: Option<String>,
    /// Keep VRAM out of the CPU's reach, as without Resizable BAR
    #[arg(long)]
    small_bar: bool,
    /// Run faster, and report no races, stale reads or missing waits in kernels
    #[arg(long)]
    no_hazards: bool,
    /// Delay and reorder whatever a card may, by choices that this number seeds
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    /// Check the kernels' use of LDS too, and fail if the program breaks a rule that the hardware
    /// or Linux is known to have
    #[arg(long)]
    strict: bool,
    /// Write each ioctl, packet and report to a file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn chip(name: &str) -> Result<String, ConfigError> {
    // A comma would start another setting.
    Config::from_spec(&format!("chip={}", name.replace(',', " "))).map(|_| name.into())
}

impl Options {
    /// The flags come last, so they win over the environment.
    fn config(&self) -> Result<Config, Failure> {
        let settings = [
            std::env::var_os("HCQ_SIM").map(|spec| spec.to_string_lossy().into()),
            self.chip.as_ref().map(|name| format!("chip={name}")),
            self.gpus.map(|count| format!("gpus={count}")),
            self.kernel.as_ref().map(|release| format!("kernel={release}")),
            self.small_bar.then(|| "small-bar".into()),
            self.no_hazards.then(|| "no-hazards".into()),
            self.strict.then(|| "check-lds".into()),
            self.shuffle.map(|seed| format!("shuffle={seed}")),
        ];
        let spec = settings.into_iter().flatten().collect::<Vec<String>>().join(",");
        let mut config = Config::from_spec(&spec)
            .map_err(|error| Failure::Usage(format!("HCQ_SIM: {error}")))?;
        withheld::keep_on_the_bus(&mut config);
        Ok(config)
    }
}

/// Ends as the program does, so it returns only for wrong usage.
pub fn run(options: &Options) -> Result<(), Failure> {
    expect_apart(options.trace.as_deref(), options.command.iter().map(Path::new))?;
    let ending = supervise(options.config()?, options).unwrap_or_else(|(status, message)| {
        say(format_args!("error: {message}"));
        Ending::Exited(status)
    });
    match ending {
        Ending::Exited(status) => std::process::exit(status),
        Ending::Killed(signal) => die_of(signal),
    }
}

/// An exit status of `hcq sim`'s own, and its reason.
type Refusal = (i32, String);

fn own(error: &dyn ToString) -> Refusal {
    (OWN_FAILURE, error.to_string())
}

fn supervise(config: Config, options: &Options) -> Result<Ending, Refusal> {
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    // Waves work on copies of a program's own pages, so their atomics there can be lost. ROCm's
    // printf and assert would then hang. With this setting ROCm takes GTT, which is truly shared.
    if std::env::var_os(ROCM_USERPTR).is_none() {
        command.env(ROCM_USERPTR, "0");
    }
    let signals = take_over_signals(&mut command).map_err(|errno| own(&errno))?;
    // SAFETY: the command has started no thread yet.
    match unsafe { split() } {
        Ok(Role::Front { server }) => {
            let ending = wait_for(server, &signals, None, || false);
            kill_descendants();
            Ok(ending)
        }
        Ok(Role::Server { front }) => serve(config, options, command, &signals, front),
        Err(errno) => Err(own(&format!(
            "cannot start a process; the limit on them (ulimit -u, or a cgroup's pids.max) may be reached: {errno}"
        ))),
    }
}

fn serve(
    config: Config,
    options: &Options,
    command: Command,
    signals: &SigSet,
    front: Pid,
) -> Result<Ending, Refusal> {
    let trace_failed = |failure| match failure {
        Failure::Error(cause) | Failure::Usage(cause) => own(&format!("--trace: {cause}")),
        Failure::Reported => own(&"--trace"),
    };
    let machine = Machine::new(config).map_err(|error| own(&error))?;
    let watchdog = Watchdog::new(options.strict);
    show_reports(&machine, watchdog.clone());
    let trace = options.trace.as_deref().map(|path| Trace::follow(&machine, path));
    let trace = trace.transpose().map_err(trace_failed)?;

    let (child, supervisor) = machine.spawn(command).map_err(|error| match error {
        SpawnError::Program(error) => (
            if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE },
            format!("cannot run {}: {error}", printable(&options.command[0].to_string_lossy())),
        ),
        other => own(&other),
    })?;
    let ending = wait_for(Pid::from_raw(child.id() as i32), signals, Some(front), || {
        watchdog.verdict().is_some()
    });
    kill_descendants();
    drop(supervisor);
    trace.map_or(Ok(()), Trace::finish).map_err(trace_failed)?;
    if let Some(report) = watchdog.verdict().filter(|_| matches!(ending, Ending::Killed(_))) {
        let status = if report.is_unmodelled { NOT_MODELLED } else { RULE_BROKEN };
        return Err((status, format!("ended the program, which cannot go on: {}", report.message)));
    }
    let has_error = || machine.reports().iter().any(|report| report.severity == Severity::Error);
    if options.strict && matches!(ending, Ending::Exited(0)) && has_error() {
        return Err((RULE_BROKEN, "the program has broken a hardware rule".into()));
    }
    Ok(ending)
}

/// In one write, so that the program's output does not cut into the line.
fn say(line: std::fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("hcq sim: {line}\n").as_bytes());
}

fn show_reports(machine: &Machine, watchdog: Watchdog) {
    let shown = Mutex::new(BTreeMap::<_, Vec<String>>::new());
    machine.on_report(move |report| {
        watchdog.hear(report);
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        let of_rule = shown.entry((report.rule, report.severity)).or_default();
        // A warning that differs from an earlier one only in its numbers tells nothing new.
        let words =
            report.message.split(' ').filter(|word| !word.contains(char::is_numeric)).collect();
        if report.severity == Severity::Warning && of_rule.contains(&words) {
            return;
        }
        of_rule.push(words);
        match of_rule.len() {
            ..REPORTS_SHOWN_PER_RULE => say(format_args!("{report}")),
            REPORTS_SHOWN_PER_RULE => say(format_args!("{report} (more of these are not shown)")),
            _ => {}
        }
    });
}
