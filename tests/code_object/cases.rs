//! The objects in tests/data/kernel-cases.

use hcq::code_object::{ArgKind, LinkKind, inspect};
use hcq::internal::loader::{Properties, launch_info, offset_of};
use serde_json::Value;

use crate::*;

#[test]
fn every_case_loads_with_the_arguments_that_it_is_launched_with() {
    let names = case_names();
    assert_eq!(names.len(), 18);
    for name in names {
        let json = read(&format!("kernel-cases/{name}/case.json"));
        let launch: Value = serde_json::from_slice(&json).unwrap();
        let object = load(&case(&name));
        let kernel = object.kernel(launch["kernel"].as_str().unwrap()).unwrap();
        assert_eq!(object.link(BASE).unwrap().len(), object.image_bytes());
        assert_eq!(kernel.wave_size(), if name.contains("wave64") { 64 } else { 32 }, "{name}");

        let given = launch["args"].as_array().unwrap();
        let Some(args) = &kernel.args else {
            assert_eq!((name.as_str(), kernel.kernarg_bytes), ("15-asm-buffer-shared", 24));
            continue;
        };
        assert_eq!(args.len(), given.len(), "{name}");
        let mut end = 0u32;
        for (arg, given) in args.iter().zip(given) {
            let is_buffer = given.get("buffer").or(given.get("buffer_zeros")).is_some();
            let size = if is_buffer || given.get("u64").is_some() { 8 } else { 4 };
            assert_eq!((arg.offset, arg.bytes), (end.next_multiple_of(size), size), "{name}");
            assert!(!is_buffer || arg.kind == ArgKind::Buffer, "{name}");
            end = arg.offset + size;
        }
    }
}

#[test]
fn versions_and_link_kinds_are_reported() {
    for (name, target, version, link) in [
        ("01-f32-blend", "gfx1100", 5, LinkKind::Shared),
        ("04-integer-division", "gfx1100", 4, LinkKind::Shared),
        ("09-atomics-generic", "gfx11-generic", 6, LinkKind::Shared),
        ("14-asm-dual-pie", "gfx1100", 5, LinkKind::Pie),
        ("18-tinygrad-reduce", "gfx1100", 5, LinkKind::Unlinked),
    ] {
        let entry = inspect(&case(name)).unwrap().entries.remove(0);
        let contents = entry.contents.unwrap();
        assert_eq!((&*entry.target, contents.version, contents.link), (target, version, link));
    }
}

/// The expected values are those that llvm-readelf prints.
#[test]
fn tables_and_globals_are_placed_and_relocated() {
    let object = load(&case("12-tables-and-globals"));
    let image = object.link(BASE).unwrap();
    let at = |name| offset_of(object.global(name).unwrap());
    let kernel = object.kernel("lookup").unwrap();
    assert_eq!(
        (launch_info(kernel).descriptor_offset, launch_info(kernel).entry_offset),
        (0x13c0, 0x2700)
    );
    assert!(launch_info(kernel).properties.contains(Properties::DYNAMIC_STACK));
    assert_eq!(image[at("primes") as usize..][..8], [2, 0, 3, 0, 5, 0, 7, 0]);
    let rows = [0, 8, 16].map(|row| u64_at(&image, at("rows") + row) - BASE);
    assert_eq!(rows, [at("primes"), at("squares"), at("squares") + 4]);
    assert_eq!(u64_at(&image, at("steps") + 8), BASE + 0x250c);
    assert_eq!(object.global("mailbox").unwrap().bytes, 1024);
    assert_eq!(image[at("mailbox") as usize..][..1024], [0; 1024]);
    assert_mentions(object.global("prime").unwrap_err(), &["no global `prime`", "mailbox, primes"]);
}
