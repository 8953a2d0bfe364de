//! `hcq completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::output::{Failure, Output};

#[derive(clap::Args)]
pub struct Options {
    shell: Shell,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    script: &'a str,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "hcq", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.text(script.trim_end())?;
    output.object(&Report { script: &script })
}
