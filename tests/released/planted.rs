//! Shows that each kind of break is noticed, by planting it in a real answer.

use libtest_mimic::Trial;

use crate::command::HCQ;
use crate::run::Answer;
use crate::snapshot::Entry;

const COPY_HELP: &str = "hcq bench copy -h";
const FLOPS: &str = "hcq bench flops --device sim:0 --iters 1 --json";
const DOCTOR: &str = "hcq doctor --device sim:0 --json";
const DENIED: &str = "HCQ_SIM=kfd=denied hcq doctor --device sim:0 --json";
const INFO: &str = "hcq info --json";
const LOAD: &str = "hcq bench load input --device sim:0 --iters 1 --json";
const TESTS: &str = "hcq conform --list --json";
const SMALL_BAR: &str = "HCQ_SIM=small-bar hcq info --device sim:0 --json";

/// The break; a command line; text of its answer, and what replaces it; a fact that must then fail.
#[rustfmt::skip]
const BREAKS: &[[&str; 5]] = &[
    ["a removed subcommand", "hcq -h", "  doctor ", "  medic ", "command doctor"],
    ["a removed flag", COPY_HELP, "--engine", "--sdma", "--engine takes a value"],
    ["a removed short flag", "hcq -h", "-V, ", "    ", "--version is also -V"],
    ["a flag that gains a value", "hcq conform -h", "--large ", "--large <N>", "--large takes no value"],
    ["a flag that becomes required", COPY_HELP, "[OPTIONS]", "--plot <F>", "--plot is optional"],
    ["an argument that becomes required", "hcq bench pages -h", "[FILE]", "<FILE>", "argument 1 is optional"],
    ["a changed default", "hcq checkpoint make -h", "2G]", "1G]", "--size defaults to 2G"],
    ["a removed value", "hcq completions -h", "fish", "nu", "argument 1 accepts fish"],
    ["a renamed key", FLOPS, "\"min\"", "\"least\"", ".results[wmma_f16].min: float"],
    ["a changed type", FLOPS, "\"samples\": 1", "\"samples\": 1.0", ".results[wmma_f16].samples: integer"],
    ["a changed unit", FLOPS, "GFLOPS", "TFLOPS", ".results[wmma_f16].unit = \"GFLOPS\""],
    ["a renamed row", FLOPS, "wmma_f16", "wmma", ".results[wmma_f16].name: string"],
    ["a renamed row that a host may skip", LOAD, "read_cold", "cold", ".results[read_cold].name: string"],
    ["a renamed key that a host may not tell", INFO, "\"thp\"", "\"huge\"", ".host.thp: string"],
    ["a renamed key of a failure", DENIED, "\"remedy\"", "\"cure\"", ".steps[groups].remedy: string"],
    ["a renamed step", DOCTOR, "\"topology\"", "\"nodes\"", ".steps[topology].status = \"pass\""],
    ["a renamed status", DOCTOR, "\"pass\"", "\"ok\"", ".steps[open].status = \"pass\""],
    ["a renamed test", TESTS, "\"run_to_3\"", "\"run_3\"", ".tests[run_to_3].name: string"],
    ["a setting without effect", SMALL_BAR, "\"large_bar\": false", "\"large_bar\": true", ".devices[sim:0].large_bar = false"],
];

#[rustfmt::skip]
const ADDITIONS: &[[&str; 4]] = &[
    ["a new subcommand", "hcq -h", "Commands:\n", "Commands:\n  more  Does more\n"],
    ["a new flag", COPY_HELP, "Options:\n", "Options:\n  -m, --more <N>  More [default: 1]\n"],
    ["a new value", "hcq completions -h", "fish,", "fish, nu,"],
    ["a new key", FLOPS, "\"min\"", "\"more\": 1, \"min\""],
    ["a new test", TESTS, "\"tests\": [", "\"tests\": [{\"name\": \"more\"},"],
];

pub fn trials(entries: &[Entry]) -> Vec<Trial> {
    let entry = |line| entries.iter().find(|entry| entry.line == line).expect(line).clone();
    let breaks = BREAKS.iter().map(|&[name, line, old, new, fact]| {
        let entry = entry(line);
        Trial::test(format!("planted: {name} fails"), move || {
            let broken = entry.broken_by(&edited(line, old, new));
            assert!(broken.iter().any(|it| it == fact), "{broken:?}");
            Ok(())
        })
    });
    let additions = ADDITIONS.iter().map(|&[name, line, old, new]| {
        let entry = entry(line);
        Trial::test(format!("planted: {name} passes"), move || {
            assert_eq!(entry.broken_by(&edited(line, old, new)), [""; 0]);
            Ok(())
        })
    });
    let small_bar = entry(SMALL_BAR);
    let refusal = Trial::test("planted: a refused setting fails", move || {
        let answer = Answer::to(&SMALL_BAR.replace("small-bar", "tiny-bar"), HCQ.as_ref());
        assert!(small_bar.broken_by(&answer).contains(&"exit status 0".into()));
        Ok(())
    });
    breaks.chain(additions).chain([refusal]).collect()
}

fn edited(line: &str, old: &str, new: &str) -> Answer {
    let mut answer = Answer::to(line, HCQ.as_ref());
    assert!(answer.out.contains(old), "{}", answer.out);
    answer.out = answer.out.replace(old, new);
    answer
}
