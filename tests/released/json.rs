//! The facts in a JSON text: each key's type, and the values that programs compare.
//!
//! A fact is `PATH: TYPE` or `PATH = VALUE`. An array's element goes by its name if it has one, as
//! in `.results[h2d].unit = "GB/s"`, so the names of rows, steps and tests are facts too.

use serde_json::Value;

use crate::run::Facts;

/// Keys whose values are fixed words, or show that a flag or setting had its effect.
const COMPARED: [&str; 19] = [
    "compute_units",
    "container",
    "device",
    "driver",
    "dtype",
    "failed",
    "kind",
    "link",
    "memory_bytes",
    "passed",
    "peer",
    "ph",
    "sha256",
    "status",
    "target",
    "tensors",
    "unit",
    "version",
    "wave_size",
];
/// Objects whose keys are data.
const MAPS: [&str; 2] = [".host.mthp", ".tensors"];
/// What is null or empty on some hosts. The rest comes from the virtual machine or from a file.
const OF_THE_HOST: [&str; 7] = [
    ".cpu_affinity",
    ".default",
    ".files[].resident_bytes",
    ".gpu_numa_node",
    ".host.",
    ".numa_node",
    ".problem",
];

/// There are none if `text` is not JSON. Each path starts with `root`.
pub fn facts(root: &str, text: &str) -> Facts {
    let mut facts = Facts::new();
    if let Ok(value) = serde_json::from_str(text) {
        add(root, &value, &mut facts);
    }
    facts
}

fn add(path: &str, value: &Value, facts: &mut Facts) {
    let key = path.rsplit('.').next().unwrap();
    // Outside a code object, `version` is that of hcq itself.
    let is_own_version = key == "version" && !path.starts_with(".objects");
    let is_compared = COMPARED.contains(&key) && !is_own_version;
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                let key = if MAPS.contains(&path) { "*" } else { key };
                add(&format!("{path}.{key}"), member, facts);
            }
        }
        Value::Array(elements) => {
            for element in elements {
                add(&format!("{path}[{}]", name_of(path, element)), element, facts);
            }
        }
        Value::Bool(_) => drop(facts.insert(format!("{path} = {value}"))),
        Value::Number(_) | Value::String(_) if is_compared => {
            facts.insert(format!("{path} = {value}"));
        }
        _ => {}
    }
    if is_of_the_host(path) {
        facts.insert(format!("{path} is there"));
        if value.is_null() || ["[]", "{}"].contains(&&*value.to_string()) {
            facts.insert(format!("{path}{UNTOLD}"));
            return;
        }
    }
    facts.insert(format!("{path}: {}", type_of(value)));
}

/// Which queues and events there are depends on timing, and which arguments on the test's file.
fn name_of<'a>(array: &str, element: &'a Value) -> &'a str {
    let is_named = [".devices", ".results", ".skipped", ".steps", ".tests"].contains(&array);
    let name = element["name"].as_str().or(element["device"].as_str());
    name.filter(|_| is_named).unwrap_or_default()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn is_of_the_host(path: &str) -> bool {
    OF_THE_HOST.iter().any(|start| path.starts_with(start)) || path.contains("].numa_found")
}

const UNTOLD: &str = " is not told by this host";

/// Whether `fact` belongs in the snapshot. It does not if another fact implies it, or if it is
/// true only of this host.
pub fn is_worth_keeping(fact: &str, all: &Facts) -> bool {
    let has = |start: String| all.iter().any(|other| other.starts_with(&start));
    match fact.split_once(": ") {
        Some((path, "object")) => !has(format!("{path}.")),
        Some((path, "array")) => !has(format!("{path}[")),
        Some((path, _)) if path.ends_with("].name") && !path.ends_with("[].name") => {
            !has(format!("{}status", path.trim_end_matches("name")))
        }
        Some((path, _)) => !has(format!("{path} = ")),
        None => match fact.strip_suffix(" is there") {
            Some(path) => !has(format!("{path}: ")),
            None => !fact.ends_with(UNTOLD),
        },
    }
}

/// Whether this host is the reason that `fact` is not among `found`: it does not tell that value,
/// or cannot measure that row, for want of huge pages or of a file system that evicts.
pub fn is_excused(fact: &str, found: &Facts) -> bool {
    let is_inside =
        |path| fact.strip_prefix(path).is_some_and(|it| it.starts_with([':', '.', '[']));
    let row = fact.strip_prefix(".results[").and_then(|rest| Some(rest.split_once(']')?.0));
    let row = row.filter(|row| ["_cold", "_warm", "_thp_on"].iter().any(|end| row.ends_with(end)));
    found.iter().filter_map(|other| other.strip_suffix(UNTOLD)).any(is_inside)
        || row.is_some_and(|row| found.contains(&format!(".skipped[{row}].reason: string")))
}
