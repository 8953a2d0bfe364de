//! Holds the library to its layers: a module may name only those in layers below its own.

mod imports;

use imports::{Import, Library};

/// A module, and its children in layers from the bottom up. Children in one layer do not name each
/// other. The module's own file, and any child that is not listed, lie on top.
const LAYERS: &[(&str, &[&[&str]])] = &[
    (
        "",
        &[
            &["info", "code_object", "sim"],
            &["error"],
            &["host"],
            &["backend"],
            &["amd", "cuda", "staging"],
            &["api"],
            &["probe", "checkpoint", "profile"],
            &["doctor", "conformance"],
            &["bench"],
            &["check"],
            &["internal"],
        ],
    ),
    (
        "amd",
        &[
            &["packets"],
            &["kfd"],
            &["discovery"],
            &["memory"],
            &["gpu"],
            &["printf"],
            &["encode"],
            &["queue"],
        ],
    ),
    (
        "sim::isa",
        &[
            &["barrier", "host", "memory", "operand", "set"],
            &["dispatch", "float", "stop"],
            &["launch", "wave"],
            &["access", "vector"],
            &["environment"],
            &["scalar"],
            &["instruction", "meaning"],
            &["opcodes", "waits"],
            &["decode", "lds_check"],
            &["code"],
            &["execute"],
            &["group"],
            &["worker"],
            &["interpreter"],
        ],
    ),
];

/// Imports that point down and are still forbidden: from where, to where, and why.
const FORBIDDEN: &[(&[&str], &str, &str)] = &[(
    &["error", "host", "backend", "amd", "cuda", "staging"],
    "sim",
    "the driver must share nothing with the simulator that checks it",
)];

/// From where, to where, and why it is allowed.
const EXCEPTIONS: &[(&str, &str, &str)] = &[
    ("error", "checkpoint::Error", "`hcq::Error` has a variant that wraps it"),
    (
        "amd::kfd::os",
        "sim::Process",
        "the driver's system calls go to Linux or to a virtual process",
    ),
];

fn is_within(path: &[String], module: &str) -> bool {
    let names: Vec<_> = module.split("::").filter(|name| !name.is_empty()).collect();
    path.len() >= names.len() && names.iter().zip(path).all(|(name, own)| name == own)
}

fn is_excepted(import: &Import, (from, to, _): &(&str, &str, &str)) -> bool {
    is_within(&import.from, from) && is_within(&import.to, to)
}

fn objection(Import { from, to }: &Import) -> Option<&'static str> {
    for &(parent, layers) in LAYERS {
        if !is_within(from, parent) || !is_within(to, parent) {
            continue;
        }
        let depth = parent.split("::").filter(|name| !name.is_empty()).count();
        let layer = |path: &[String]| {
            let child = path.get(depth)?;
            layers.iter().position(|layer| layer.contains(&child.as_str()))
        };
        let is_own = from.get(depth) == to.get(depth);
        if !is_own && layer(from).is_some_and(|own| layer(to).is_none_or(|other| other >= own)) {
            return Some("that is not in a lower layer");
        }
    }
    let forbidden = FORBIDDEN.iter().find(|(importers, module, _)| {
        importers.iter().any(|it| is_within(from, it))
            && is_within(to, module)
            && !importers.iter().any(|it| is_within(to, it))
    });
    forbidden.map(|&(.., reason)| reason)
}

fn complaints(library: &Library) -> Vec<String> {
    let imports = library.imports.iter();
    let imports = imports.filter(|it| !EXCEPTIONS.iter().any(|one| is_excepted(it, one)));
    let wrong = imports.filter_map(|import| {
        let (from, to) = (import.from.join("::"), import.to.join("::"));
        Some(format!("{from} names crate::{to}, but {}", objection(import)?))
    });
    let has_layer = |name: &str| LAYERS[0].1.iter().any(|layer| layer.contains(&name));
    let homeless = library.modules.iter().filter(|path| path.len() == 1 && !has_layer(&path[0]));
    wrong.chain(homeless.map(|path| format!("{} has no layer", path[0]))).collect()
}

/// The library, as if `code` stood at the end of `file`.
fn library_with(file: &str, code: &str) -> Library {
    Library::read(&|path| {
        let text = std::fs::read_to_string(format!("{}/src/{path}", env!("CARGO_MANIFEST_DIR")));
        Some(text.ok()? + if path == file { code } else { "" })
    })
}

#[test]
fn imports_point_down() {
    let complaints = complaints(&library_with("", ""));
    assert!(complaints.is_empty(), "\n{}", complaints.join("\n"));
}

#[test]
fn each_exception_is_needed() {
    let imports = library_with("", "").imports;
    for exception in EXCEPTIONS {
        let needs_it = |import| is_excepted(import, exception) && objection(import).is_some();
        assert!(imports.iter().any(needs_it), "{exception:?}");
    }
}

/// How many more complaints there are with `code` at the end of `file`.
fn planted(file: &str, code: &str) -> usize {
    static BEFORE: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| complaints(&library_with("", "")).len());
    complaints(&library_with(file, code)).len() - *BEFORE
}

#[test]
fn an_upward_import_fails_in_any_form() {
    for code in [
        "use crate::api::device::Device;",
        "use crate::{error::Error, api::{device::{self as up}}};",
        "use {std::fs, crate::api};",
        "use super::super::api;",
        "use self::super::{super::api::*};",
        "use crate::Device;",
        "use crate::*;",
        "use crate as all;",
        "fn f() { let _ = crate::Device::open(\"sim:0\"); }",
        "fn f(_: Vec<crate::api::device::Device>) {}",
        "fn f() { crate::host::g::<crate::Device>() }",
        "fn f() { format!(\"{:?}\", crate::Platform::amd()); }",
        "macro_rules! m { () => { $crate::Device }; }",
        "mod inner { use super::super::super::api; }",
        "#[cfg(not(test))] use crate::api;",
        "#[cfg(test)] use std::fs; use crate::api;",
        "struct S { #[cfg(test)] a: u8, b: crate::Device }",
    ] {
        assert_eq!(planted("host/pci.rs", code), 1, "{code}");
    }
}

#[test]
fn so_do_imports_within_a_layer_and_forbidden_ones() {
    for (file, code) in [
        ("staging/mod.rs", "use crate::amd;"),
        ("sim/mod.rs", "use crate::Vendor;"),
        ("amd/mod.rs", "use crate::sim::Config;"),
        ("lib.rs", "mod stray {}"),
    ] {
        assert_eq!(planted(file, code), 1, "{file}: {code}");
    }
}

#[test]
fn tests_comments_and_downward_imports_are_free() {
    for code in [
        "use crate::{Error, info::Link};",
        "/// See [`crate::Device`].\nconst NAME: &str = \"crate::Device\"; // crate::api",
        "#[cfg(test)] mod more { use crate::Device; }",
        "#[cfg(test)] impl<A, B> From<(A, B)> for crate::Device {}",
        "pub(in crate::host) fn f(&self) { self.g() }",
    ] {
        assert_eq!(planted("host/pci.rs", code), 0, "{code}");
    }
}
