//! The facts in the text of `-h`: subcommands, flags, arguments, defaults and accepted values.

use crate::run::Facts;

/// clap starts an entry at most this far in. Deeper lines continue the entry above.
const ENTRY_INDENT: usize = 6;

pub fn facts(help: &str) -> Facts {
    let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap_or_default();
    let mut facts = Facts::new();
    for entry in entries(help, "Commands:") {
        facts.extend(entry.split(' ').next().map(|name| format!("command {name}")));
    }
    for (index, entry) in entries(help, "Arguments:").iter().enumerate() {
        let name = format!("argument {}", index + 1);
        let placeholder = entry.split(' ').next().unwrap();
        facts.insert(format!("{name} is accepted"));
        facts.extend(placeholder.starts_with('[').then(|| format!("{name} is optional")));
        facts.extend(placeholder.ends_with("...").then(|| format!("{name} takes several values")));
        facts.extend(values(&name, entry));
    }
    for entry in entries(help, "Options:") {
        facts.extend(flag(&entry, usage));
    }
    facts
}

/// The entries under a heading, each as one line with single spaces.
fn entries(help: &str, heading: &str) -> Vec<String> {
    let section = help.lines().skip_while(|line| *line != heading).skip(1);
    let mut entries: Vec<String> = Vec::new();
    for line in section.take_while(|line| line.is_empty() || line.starts_with(' ')) {
        let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
        match entries.last_mut() {
            _ if words.is_empty() => {}
            Some(last) if line.len() - line.trim_start().len() > ENTRY_INDENT => {
                *last += &format!(" {words}");
            }
            _ => entries.push(words),
        }
    }
    entries
}

/// `entry` is such as `-n, --iters <N> Samples for each row [default: 10]`.
fn flag(entry: &str, usage: &str) -> Vec<String> {
    let mut words = entry.split(' ').peekable();
    let short = words.next_if(|word| word.ends_with(','));
    let name = words.next().unwrap();
    let placeholder = words.next().filter(|word| word.starts_with('<'));
    let takes = if placeholder.is_some() { "a value" } else { "no value" };
    let is_required = usage.split(' ').any(|word| word == name);
    let mut facts = vec![format!("{name} takes {takes}")];
    facts.extend((!is_required).then(|| format!("{name} is optional")));
    facts.extend(short.map(|short| format!("{name} is also {}", short.trim_end_matches(','))));
    let takes_several = placeholder.is_some_and(|word| word.ends_with("..."));
    facts.extend(takes_several.then(|| format!("{name} takes several values")));
    facts.extend(values(name, entry));
    facts
}

/// A default that is told in prose may be reworded, so only the figures in it are kept.
fn values(name: &str, entry: &str) -> Vec<String> {
    let bracketed = |label: &str| Some(entry.split_once(label)?.1.split_once(']')?.0);
    let accepted = bracketed("[possible values: ").into_iter().flat_map(|list| list.split(", "));
    let mut facts: Vec<_> = accepted.map(|value| format!("{name} accepts {value}")).collect();
    if let Some(default) = bracketed("[default: ") {
        let is_kept = |word: &&str| *word == default || word.starts_with(char::is_numeric);
        let kept = default.split(' ').filter(is_kept).map(|word| word.trim_end_matches([',', ';']));
        facts.extend(kept.enumerate().map(|(index, value)| match index {
            0 => format!("{name} defaults to {value}"),
            _ => format!("{name} also has the default {value}"),
        }));
    }
    facts
}
