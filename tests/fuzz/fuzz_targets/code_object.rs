//! Feeds arbitrary bytes to the code-object reader. docs/code-objects.md has the command.

#![no_main]

#[path = "../../code_object/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::check(bytes);
});
