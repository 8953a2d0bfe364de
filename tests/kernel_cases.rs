//! Each case in tests/data/kernel-cases, through `hcq run` on the virtual GPU.

#[path = "common/command.rs"]
mod command;

use std::fs;
use std::path::Path;

use command::{Run, hcq};
use half::f16;
use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

/// One build of the cases.
#[derive(Clone, Copy)]
struct Build {
    chip: &'static str,
    object: &'static str,
    launch: &'static str,
    cases: usize,
}

const BUILDS: [Build; 2] = [
    Build { chip: "gfx1100", object: "kernel.hsaco", launch: "case.json", cases: 18 },
    Build { chip: "gfx1201", object: "gfx1201.hsaco", launch: "gfx1201.json", cases: 15 },
];

fn main() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/kernel-cases");
    let mut trials = Vec::new();
    for build in BUILDS {
        let mut folders: Vec<_> =
            fs::read_dir(&cases).unwrap().map(|it| it.unwrap().path()).collect();
        folders.retain(|folder| folder.join(build.launch).exists());
        folders.sort();
        assert_eq!(folders.len(), build.cases);
        trials.extend(folders.into_iter().map(|folder| {
            let name = format!("{}::{}", build.chip, folder.file_name().unwrap().display());
            Trial::test(name, move || {
                run(&folder, build);
                Ok(())
            })
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn run(folder: &Path, build: Build) {
    let case: Value =
        serde_json::from_slice(&fs::read(folder.join(build.launch)).unwrap()).unwrap();
    let results = tempfile::tempdir().unwrap();
    let result = |index: usize| results.path().join(index.to_string());
    let extent = |key: &str| format!("{},{},{}", case[key][0], case[key][1], case[key][2]);
    let args = case["args"].as_array().unwrap();

    let mut command = hcq(&format!("run {} --strict", build.object));
    command.env("HCQ_SIM", format!("chip={}", build.chip));
    command.current_dir(folder).arg(case["kernel"].as_str().unwrap());
    command.args(["--groups", &extent("groups"), "--local", &extent("local")]);
    command.args(["--lds", &case["dynamic_lds"].to_string(), "--device", "sim:0", "--json"]);
    for (index, arg) in args.iter().enumerate() {
        command.args(["--arg", &spec(arg, &result(index))]);
    }
    let report = Run::of(&mut command).ended_with(0).json();
    assert_eq!((&report["virtual"], &report["warnings"]), (&json!(true), &json!([])));

    let checked: Vec<_> = (0..args.len()).filter(|&at| args[at]["expect"].is_string()).collect();
    assert!(!checked.is_empty());
    for index in checked {
        let expected = fs::read(folder.join(args[index]["expect"].as_str().unwrap())).unwrap();
        compare(&fs::read(result(index)).unwrap(), &expected, &args[index]);
    }
}

fn spec(arg: &Value, result: &Path) -> String {
    let result = result.display();
    match (arg["buffer"].as_str(), arg["buffer_zeros"].as_u64()) {
        (Some(file), _) if arg["expect"].is_null() => format!("in:{file}"),
        (Some(file), _) => format!("inout:{file}:{result}"),
        (_, Some(bytes)) => format!("out:{bytes}:{result}"),
        _ => {
            let (kind, number) = arg.as_object().unwrap().iter().next().unwrap();
            format!("{kind}:{number}")
        }
    }
}

fn compare(got: &[u8], expected: &[u8], arg: &Value) {
    assert_eq!(got.len(), expected.len(), "{arg}");
    let dtype = arg["dtype"].as_str().unwrap();
    let size = dtype[1..].parse::<usize>().unwrap() / 8;
    let [rtol, atol] = ["rtol", "atol"].map(|key| arg[key].as_f64().unwrap());
    let float = |bytes: &[u8]| match dtype {
        "f16" => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        "f32" => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        "f64" => f64::from_le_bytes(bytes.try_into().unwrap()),
        _ => panic!("a tolerance on {dtype}"),
    };
    for (index, (got, expected)) in got.chunks(size).zip(expected.chunks(size)).enumerate() {
        let close = || (float(got) - float(expected)).abs() <= atol + rtol * float(expected).abs();
        assert!(
            got == expected || (rtol + atol > 0.0 && close()),
            "element {index} is {got:02x?}, not {expected:02x?}: {arg}"
        );
    }
}
