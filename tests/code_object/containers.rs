//! Bundles, compressed bundles and host binaries.

use hcq::code_object::{Container, Error, inspect};
use hcq::internal::loader::{launch_info, offset_of};

use crate::*;

fn targets(bytes: &[u8]) -> (Container, Vec<String>) {
    let inventory = inspect(bytes).unwrap();
    let entries = inventory.entries.iter();
    (inventory.container, entries.map(|entry| format!("{} {}", entry.unit, entry.target)).collect())
}

#[test]
fn f13_a_compressed_bundle_loads_and_a_wrong_chip_names_both_targets() {
    let bundle = case("02-f16-compressed-bundle");
    assert_eq!(load(&bundle).kernels()[0].name, "halves");
    let error = CodeObject::parse(&bundle, "gfx1102").unwrap_err();
    assert_mentions(error, &["built for gfx1030, gfx1100, gfx1201", "GPU is gfx1102"]);
}

#[test]
fn every_header_version_and_method_gives_the_same_image() {
    let plain = case("03-f64-plain-bundle");
    let zstd = case("13-wmma-compressed-bundle");
    for (original, method, raw_size, stream) in [
        (&plain, 0, plain.len() as u64, &zlib(&plain)[..]),
        (&zstd, 1, u32_at(&zstd, 12).into(), &zstd[24..]),
    ] {
        for version in 1..=3 {
            let bundle = compressed_bundle(version, method, raw_size, stream);
            assert!(load(&bundle).link(BASE) == load(original).link(BASE), "{version} {method}");

            // What follows is found only if the bundle's end is, which version 1 does not state.
            let joined = [bundle, vec![0; 5], case("02-f16-compressed-bundle")].concat();
            assert_eq!(load(&joined).kernels()[1].name, "halves", "{version} {method}");
        }
    }
}

#[test]
fn an_exact_target_is_preferred_to_the_generic_one() {
    let bundle = fixture("generic-and-gfx1101.hipfb");
    // The image starts with the ELF header, and so with the machine in `e_flags`.
    let machine = |target| CodeObject::parse(&bundle, target).unwrap().link(BASE).unwrap()[48];
    assert_eq!(["gfx1100", "gfx1101", "gfx1151"].map(machine), [0x54, 0x46, 0x54]);
}

#[test]
fn targets_that_cannot_run_are_listed_with_their_kernels() {
    let bundle = case("03-f64-plain-bundle");
    let listed = ["0 gfx1010", "0 gfx1100", "0 gfx1101", "0 gfx90a"].map(String::from).to_vec();
    assert_eq!(targets(&bundle), (Container::Bundle, listed));
    for entry in inspect(&bundle).unwrap().entries {
        let contents = entry.contents.unwrap();
        assert_eq!(contents.problems, []);
        assert_eq!(contents.kernels[0].args.as_ref().unwrap().len(), 7);
        assert_eq!(contents.kernels[0].wave_size(), if entry.target == "gfx90a" { 64 } else { 32 });
    }
    assert_eq!(targets(&case("13-wmma-compressed-bundle")).0, Container::CompressedBundle);
}

#[test]
fn damage_to_another_target_does_not_matter() {
    let bundle = case("03-f64-plain-bundle");
    let first_object = bundle.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap();
    let bundle = patched(bundle, first_object as u64, &[0xff; 64]);
    assert_eq!(load(&bundle).kernels()[0].name, "doubles");
    let entry = inspect(&bundle).unwrap().entries.remove(0);
    assert_eq!((&*entry.target, entry.contents.is_err()), ("gfx1010", true));
}

#[test]
fn a_host_object_loads() {
    assert!(runs_literal(&load(&fixture("host.o")), "unit1", 0x1111_1111));
}

#[test]
fn every_translation_unit_of_a_host_binary_is_loaded() {
    let library = fixture("host.so");
    let listed = ["0 gfx1100", "1 gfx1030", "1 gfx1100"].map(String::from).to_vec();
    assert_eq!(targets(&library), (Container::HostBinary, listed));

    let object = load(&library);
    let image = object.link(BASE).unwrap();
    for unit in 1..=2 {
        let kernel = object.kernel(&format!("unit{unit}")).unwrap();
        assert!(runs_literal(&object, &kernel.name, 0x1111_1111 * unit));
        let to_entry = u64_at(&image, launch_info(kernel).descriptor_offset + 16);
        assert_eq!(
            launch_info(kernel).descriptor_offset + to_entry,
            launch_info(kernel).entry_offset
        );
        let at = |name| offset_of(object.global(&format!("{name}{unit}")).unwrap());
        assert_eq!(u32_at(&image, at("value")), 100 * unit);
        assert_eq!(u64_at(&image, at("pointer")), BASE + at("value"));
    }
}

#[test]
fn a_name_in_several_units_is_one_template_or_an_error() {
    let object = load(&fixture("host.so"));
    assert_eq!(object.kernels().iter().filter(|k| k.name == "_Z4fillIiEvPT_").count(), 1);
    assert!(matches!(object.kernel("_ZL10own_kernelPi"), Err(Error::Ambiguous { .. })));
    assert!(matches!(object.global("_ZL12own_variable"), Err(Error::Ambiguous { .. })));

    let alone = load(&fixture("host.o"));
    assert_eq!(alone.kernel("_ZL10own_kernelPi").unwrap().args.as_ref().unwrap().len(), 1);
    assert_eq!(alone.global("_ZL12own_variable").unwrap().bytes, 4);
}
