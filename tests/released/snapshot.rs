//! Reads and renews `command.txt`.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use crate::json;
use crate::run::{Answer, Facts};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/command.txt");
const HEADING: &str = "\
# What released versions of `hcq` answer to each `$` line. main.rs checks that it all still holds.
# A fact is left out if an earlier line has it, with the same subcommand and exit status.
";

/// A command line, and the facts of its released answer.
#[derive(Clone)]
pub struct Entry {
    pub line: String,
    facts: Facts,
}

impl Entry {
    /// The released facts that are not true of `answer`.
    pub fn broken_by(&self, answer: &Answer) -> Vec<String> {
        let found = answer.facts();
        self.facts.difference(&found).filter(|it| !json::is_excused(it, &found)).cloned().collect()
    }

    fn subcommand(&self) -> String {
        let words = self.line.rsplit("hcq ").next().unwrap().split(' ');
        let is_kept = |word: &&str| *word == "-h" || word.starts_with(char::is_alphabetic);
        words.take_while(|word| is_kept(word) && !word.contains(['/', '_'])).collect()
    }
}

pub fn read() -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in fs::read_to_string(PATH).unwrap().lines() {
        if let Some(line) = line.strip_prefix("$ ") {
            entries.push(Entry { line: line.into(), facts: Facts::new() });
        } else if !line.is_empty() && !line.starts_with('#') {
            entries.last_mut().unwrap().facts.insert(line.into());
        }
    }
    entries
}

/// Adds what `program` answers. It drops no fact, and refuses a program that breaks one.
pub fn renew(entries: Vec<Entry>, program: &Path) {
    let mut text = String::from(HEADING);
    let mut earlier: HashMap<_, Facts> = HashMap::new();
    for mut entry in entries {
        let answer = Answer::to(&entry.line, program);
        assert_eq!(answer.obstacle(), None);
        assert_eq!(entry.broken_by(&answer), [""; 0], "{}", entry.line);
        let found = answer.facts();
        let earlier = earlier.entry((entry.subcommand(), answer.status)).or_default();
        let is_new = |fact: &&String| fact.starts_with("exit status") || !earlier.contains(*fact);
        let new = found.iter().filter(is_new).filter(|fact| json::is_worth_keeping(fact, &found));
        entry.facts.extend(new.cloned());
        earlier.extend(entry.facts.iter().cloned());
        writeln!(text, "\n$ {}", entry.line).unwrap();
        text.extend(entry.facts.iter().map(|fact| format!("{fact}\n")));
    }
    fs::write(PATH, text).unwrap();
}
