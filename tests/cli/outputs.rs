//! The files that commands write beside their reports, and pipes that close.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;

use crate::command::unwatched;
use crate::common::{assert_mentions, ending_of};
use crate::{hcq_with, interrupted_after, on_sim};

/// The names of a trace's elements of one kind.
fn names(trace: &Path, phase: &str) -> Vec<String> {
    let trace: Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    let elements = trace["traceEvents"].as_array().unwrap().iter();
    let name = |element: &Value| {
        element["args"]["name"].as_str().or(element["name"].as_str()).unwrap().into()
    };
    elements.filter(|element| element["ph"] == phase).map(name).collect()
}

#[test]
fn run_conform_and_bench_write_profiles() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, result) = (folder.path().join("trace.json"), folder.path().join("result"));
    let launch = format!(
        "run kernels/suite.hsaco churn --groups 1 --local 1 --repeat 3 --arg out:4:{} u32:9",
        result.display()
    );
    let launches = |line: &str, kernel: &str| {
        on_sim("", &format!("{line} --profile {}", trace.display())).ended_with(0);
        names(&trace, "X").iter().filter(|name| *name == kernel).count()
    };
    assert_eq!(launches(&launch, "churn"), 3);
    assert_eq!(launches("bench latency --iters 1", "add_one"), 3 * 2000);
    assert!(launches("conform cross_device", "copy") > 0);
    assert_mentions(
        &names(&trace, "M").join("\n"),
        &["sim:0", "sim:1", "cross_device_copy_bandwidth: sim:0 copy queue"],
    );
}

#[test]
fn a_sweep_is_drawn_with_a_line_for_each_row() {
    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("rates.svg");
    for (benchmark, row) in [("copy", "d2d_shader"), ("host-copy", "d2h_staged")] {
        let line =
            format!("bench {benchmark} --sizes 4K,1,64K --iters 1 --plot {}", picture.display());
        on_sim("", &line).ended_with(0);
        let drawn = std::fs::read_to_string(&picture).unwrap();
        assert_mentions(&drawn, &["<svg", row, "GB/s", "not hardware"]);
    }
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_work() {
    for line in ["bench copy --plot /nowhere/a.svg", "conform --profile /nowhere/a"] {
        let run = on_sim("", line).ended_with(1);
        assert!(run.out.is_empty() && run.err.contains("cannot write \"/nowhere/a"), "{}", run.err);
    }
    assert_mentions(&on_sim("", "bench copy --plot a.png").ended_with(2).err, &[".svg"]);
}

#[test]
fn stress_runs_random_graphs_from_the_seed_that_it_names() {
    let report = on_sim("", "conform --stress 0.2 --seed 7 --json").ended_with(0).json();
    assert_eq!(report["tests"].as_array().unwrap().len(), 1);
    assert_mentions(report["tests"][0]["detail"].as_str().unwrap(), &["operations from seed 7"]);
}

#[test]
fn each_shell_gets_its_completions() {
    for shell in ["bash", "zsh", "fish"] {
        let script = hcq_with(&[], &format!("completions {shell}")).ended_with(0).out;
        assert_mentions(&script, &["host-copy", "sha256"]);
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for line in ["conform --list", "info --json", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut child = unwatched(line).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        ending_of(&mut child);
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[test]
fn a_file_that_cannot_be_saved_loses_no_result() {
    for (line, key) in [
        ("conform run_to_3 --timeout 60s --profile", "tests"),
        ("conform run_to_3 --junit", "tests"),
        ("bench copy --sizes 4K --iters 1 --profile", "results"),
    ] {
        let run = on_sim("", &format!("{line} /dev/full --json")).ended_with(1);
        assert_mentions(&run.err, &["cannot write \"/dev/full"]);
        assert!(run.json()[key][0]["name"].is_string(), "{line}");
    }
}

#[test]
fn a_virtual_machine_without_a_gpu_is_still_called_virtual() {
    assert_eq!(on_sim("gpus=0", "doctor --json").ended_with(1).json()["virtual"], true);
}

#[test]
fn no_file_is_lost_to_a_second_use_of_its_name_or_to_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let [kept, link, new] = ["kept.svg", "link", "new"].map(|name| folder.path().join(name));
    let object = std::fs::read("kernels/suite.hsaco").unwrap();
    std::fs::write(&kept, &object).unwrap();
    std::os::unix::fs::symlink(&kept, &link).unwrap();
    let churn = "churn --groups 1 --local 1 --arg";
    for (line, status) in [
        ("bench load KEPT --profile LINK", 2),
        ("bench copy --plot KEPT --profile LINK", 2),
        ("bench copy --sizes 1T --plot KEPT", 1),
        ("conform --junit NEW --profile NEW", 2),
        (&format!("run KEPT {churn} out:4:LINK u32:1"), 2),
        (&format!("run KEPT {churn} out:4:NEW u32:1 --profile KEPT"), 2),
        (&format!("run KEPT {churn} out:4:NEW u32:1 --profile NEW"), 2),
        (&format!("run kernels/suite.hsaco {churn} in:LINK u32:1 --profile KEPT"), 2),
        (&format!("run kernels/suite.hsaco {churn} in:NEW u32:1 --profile KEPT"), 1),
    ] {
        let names = [("KEPT", &kept), ("LINK", &link), ("NEW", &new)].into_iter();
        let put =
            |line: String, (name, path): (_, &PathBuf)| line.replace(name, path.to_str().unwrap());
        on_sim("", &names.fold(line.into(), put)).ended_with(status);
        assert!(std::fs::read(&kept).unwrap() == object && !new.exists(), "{line}");
    }
}

#[test]
fn a_command_line_that_does_not_parse_still_gives_its_object() {
    let report = on_sim("", "run --json kernels/suite.hsaco churn").ended_with(2).json();
    assert_mentions(report["error"].as_str().unwrap(), &["required", "--groups"]);
}

/// A limit on the size of files stands for a full disk. It comes once the virtual GPU hangs, since
/// that GPU's memory is made of files too.
#[test]
fn x13_a_full_disk_leaves_the_old_file() {
    let old = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
    for (most, is_kept) in [(64, true), (1 << 20, false)] {
        std::fs::write(&old, "old").unwrap();
        let fill_the_disk = |process| {
            let (limit, unwanted) =
                (libc::rlimit { rlim_cur: most, rlim_max: most }, std::ptr::null_mut());
            // SAFETY: it only reads the limit.
            assert_eq!(unsafe { libc::prlimit(process, libc::RLIMIT_FSIZE, &limit, unwanted) }, 0);
        };
        let line =
            format!("bench copy --sizes 4K --json --device sim:0 --plot {}", old.path().display());
        interrupted_after(fill_the_disk, "DISPATCH_DIRECT", "hang=1", &line);
        let text = std::fs::read_to_string(&old).unwrap();
        assert!(if is_kept { text == "old" } else { text.contains("</svg>") }, "{text}");
    }
}
