//! Runs one command line of the snapshot, and states the facts of its answer.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use crate::command::{Run, watched};
use crate::{help, json};

pub type Facts = BTreeSet<String>;

/// What one run of `hcq` gave.
#[derive(Clone)]
pub struct Answer {
    line: String,
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
    /// The name and text of each file that it wrote.
    pub files: Vec<(String, String)>,
}

impl Answer {
    /// `line` is written as for a shell: settings, `hcq`, and arguments without spaces. It runs in
    /// a new folder, which has `tests/data` as `data`, the program as `hcq`, and two small files.
    pub fn to(line: &str, program: &Path) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let at = |name: &str| folder.path().join(name);
        symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"), at("data")).unwrap();
        symlink(program, at("hcq")).unwrap();
        fs::write(at("input"), [1; 64 << 10]).unwrap();
        fs::write(at("sixteen"), [1; 16]).unwrap();
        let names = || -> BTreeSet<String> {
            let entries = fs::read_dir(&folder).unwrap();
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
        };
        let before = names();

        let (settings, arguments) = line.split_once("hcq ").expect("a line that runs hcq");
        let mut command = std::process::Command::new(program);
        command.env_remove("HCQ_SIM").env_remove("HCQ_LOG").env_remove("HCQ_AMD");
        command.envs(settings.split_whitespace().map(|word| word.split_once('=').unwrap()));
        command.args(arguments.split_whitespace()).current_dir(&folder);
        let Run { status, out, err } = Run::of(&mut watched(command));

        let text = |name: &str| fs::read_to_string(at(name)).unwrap_or_default();
        let files = names().difference(&before).map(|name| (name.clone(), text(name))).collect();
        Self { line: line.into(), status: status.code(), out, err, files }
    }

    /// Why this host cannot give the answer, if it cannot. The tests of `hcq sim` check that its
    /// refusal is honest.
    pub fn obstacle(&self) -> Option<&str> {
        let file_system = statfs(env!("CARGO_TARGET_TMPDIR")).unwrap().filesystem_type();
        if self.line.contains("evict input") && file_system == TMPFS_MAGIC {
            return Some("nothing can be evicted from tmpfs");
        }
        let forbidden = "this system does not let a program be run on the virtual GPU";
        self.err.contains(forbidden).then_some(forbidden)
    }

    pub fn facts(&self) -> Facts {
        let mut facts = Facts::from([format!("exit status {}", self.status.unwrap_or(-1))]);
        if self.line.ends_with(" -h") {
            facts.extend(help::facts(&self.out));
        } else {
            facts.extend(json::facts("", &self.out));
        }
        if self.line.contains("HCQ_LOG") {
            let targets = ["hcq::ioctl", "hcq::packet"].into_iter();
            facts.extend(targets.filter(|it| self.err.contains(it)).map(|it| format!("logs {it}")));
        }
        for (name, text) in &self.files {
            facts.insert(format!("writes {name}"));
            facts.extend(json::facts(name, text));
        }
        facts
    }
}
