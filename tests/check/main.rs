//! `hcq check`'s verdicts on virtual machines. `tests/cli/check.rs` has its flags and its outputs.

#[path = "../common/mod.rs"]
mod common;
mod machines;
mod rates;
mod sysfs;

use hcq::internal::check::{Check, Code, Evidence, Finding, Options, Severity, Standard, judge};
use hcq::sim::Config;

use common::CheckedPlatform;

fn config(spec: &str) -> Config {
    Config::from_spec(spec).unwrap()
}

/// A check of every GPU of a machine.
fn check_of(platform: &hcq::Platform, options: Options) -> Check {
    let gpus = (0..platform.devices().unwrap().len()).map(|index| (platform.clone(), index));
    Check::new(Options { gpus: gpus.collect(), whole: vec![platform.clone()], ..options })
}

/// Checks a machine, which must see no hardware rule broken.
fn examine(config: Config) -> Evidence {
    let platform = CheckedPlatform::new(config);
    let check = check_of(&platform, Options::default());
    check.run(&|_| ());
    check.evidence()
}

/// A finding's severity, its code, and the cards that it names, by their numbers in the machine.
type Brief = (Severity, Code, Vec<usize>);

fn brief(finding: &Finding) -> Brief {
    let card = |address: &String| (usize::from_str_radix(&address[5..7], 16).unwrap() - 3) / 4;
    (finding.severity, finding.code, finding.pci_addresses.iter().map(card).collect())
}

fn fails(code: Code, cards: &[usize]) -> Brief {
    (Severity::Fail, code, cards.to_vec())
}

fn warns(code: Code, cards: &[usize]) -> Brief {
    (Severity::Warn, code, cards.to_vec())
}

fn expecting(expect: &str) -> Standard {
    Standard { expect: expect.parse().unwrap(), ..Standard::default() }
}

/// Asserts that there are just these findings, in any order, and gives their messages.
#[track_caller]
fn assert_finds(evidence: &Evidence, standard: &Standard, wanted: &[Brief]) -> String {
    let findings = judge(evidence, standard);
    let (mut found, mut wanted) = (Vec::from_iter(findings.iter().map(brief)), wanted.to_vec());
    found.sort();
    wanted.sort();
    assert_eq!(found, wanted, "{findings:#?}");
    findings.into_iter().map(|finding| finding.message).collect()
}
