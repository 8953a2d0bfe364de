//! Holds the `hcq` command to what its releases did.
//!
//! `command.txt` lists command lines, each with facts about what a released `hcq` answered: its
//! exit status, the flags in its help, and the keys, types and names in its JSON. Each line is run
//! again here, and every fact must still hold. New facts are welcome.
//!
//! `HCQ_RELEASE=path/to/hcq cargo test --test released` adds that program's facts to the file.

#[path = "../common/command.rs"]
mod command;
mod help;
mod json;
mod planted;
mod run;
mod snapshot;

use std::path::Path;

use libtest_mimic::{Arguments, Completion, Trial};
use run::Answer;
use snapshot::Entry;

fn main() {
    let entries = snapshot::read();
    if let Some(program) = std::env::var_os("HCQ_RELEASE") {
        return snapshot::renew(entries, &Path::new(&program).canonicalize().unwrap());
    }
    let planted = planted::trials(&entries);
    let trials = entries.into_iter().map(trial).chain(planted).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trial(entry: Entry) -> Trial {
    Trial::ignorable_test(entry.line.clone(), move || {
        let answer = Answer::to(&entry.line, command::HCQ.as_ref());
        if let Some(obstacle) = answer.obstacle() {
            return Ok(Completion::ignored_with(obstacle));
        }
        match &entry.broken_by(&answer)[..] {
            [] => Ok(Completion::Completed),
            broken => Err(format!("no longer true:\n{}\n{}", broken.join("\n"), answer.err).into()),
        }
    })
}
