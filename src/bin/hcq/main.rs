//! The `hcq` command. Each subcommand has a file that parses, calls the library and prints.

mod bench;
mod check;
mod checkpoint;
mod choice;
mod completions;
mod conform;
mod destination;
mod devices;
mod doctor;
mod info;
mod input;
mod inspect;
mod interrupt;
mod invocation;
mod junit;
mod log;
mod matrix;
mod output;
mod profile;
mod run;
mod seconds;
#[cfg(feature = "sim")]
mod sim;
mod size;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use output::{Failure, Output};

/// Drives AMD GPUs straight through /dev/kfd, with no ROCm.
#[derive(Parser)]
#[command(
    version,
    after_help = "Environment:
  HCQ_AMD    send an AMD GPU only what other drivers do: plain, or a list of switches
  HCQ_GUARD  if 1, a kernel that reaches outside a buffer is an error
  HCQ_LOG    trace to standard error: ioctls, packets or all
  HCQ_SIM    configure the virtual machine, as in gpus=1,kernel=6.1,small-bar"
)]
struct Cli {
    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the GPUs, and how the host is set up
    Info(info::Options),
    /// Find out why a GPU is unusable, and what to do about it
    Doctor(doctor::Options),
    /// Accept or reject this machine: every GPU, link, pair and byte of memory
    Check(check::Options),
    /// Run the conformance suite
    Conform(conform::Options),
    /// Measure a device
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// List a code object's targets, kernels, arguments and resources
    Inspect(inspect::Options),
    /// Launch a kernel and print its GPU time
    Run(run::Options),
    /// Make, evict, list and load model weights
    #[command(subcommand)]
    Checkpoint(checkpoint::Action),
    /// Run any program on the virtual GPU, which it finds at /dev/kfd
    #[cfg(feature = "sim")]
    Sim(sim::Options),
    /// Print the script that completes hcq's arguments in a shell
    Completions(completions::Options),
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::try_parse().unwrap_or_else(|error| refuse(&error));
    let output = Output::new(json);
    match log::start().and_then(|()| run(command, &output)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => output.fail(&failure),
    }
}

/// Exits as clap does, but a caller that asked for JSON gets its object.
fn refuse(error: &clap::Error) -> ! {
    let wants_json =
        std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if error.use_stderr() {
        let text = error.to_string();
        let complaint = text.split("\n\n").next().unwrap_or(&text).trim_start_matches("error: ");
        Output::new(wants_json).error_object(complaint);
    }
    error.exit()
}

fn run(command: Command, output: &Output) -> Result<(), Failure> {
    match command {
        Command::Info(options) => info::run(&options, output),
        Command::Doctor(options) => doctor::run(&options, output),
        Command::Check(options) => check::run(&options, output),
        Command::Conform(options) => conform::run(&options, output),
        Command::Bench(benchmark) => bench::run(benchmark, output),
        Command::Inspect(options) => inspect::run(&options, output),
        Command::Run(options) => run::run(&options, output),
        Command::Checkpoint(action) => checkpoint::run(&action, output),
        #[cfg(feature = "sim")]
        Command::Sim(options) => sim::run(&options),
        Command::Completions(options) => completions::run(&options, output),
    }
}
