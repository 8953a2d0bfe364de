use std::collections::HashMap;

use super::*;

/// C spells a few fields in camel case.
fn normalise(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

fn linux(name: &str) -> u64 {
    let table: HashMap<String, u64> = include_str!("linux.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split_once(" 0x").unwrap())
        .map(|(name, value)| (normalise(name), u64::from_str_radix(value, 16).unwrap()))
        .collect();
    *table.get(&normalise(name)).unwrap_or_else(|| panic!("linux.txt has no {name}"))
}

#[test]
fn the_table_is_from_the_newest_interface_that_we_claim() {
    assert_eq!((linux("KFD_IOCTL_MAJOR_VERSION"), linux("KFD_IOCTL_MINOR_VERSION")), (1, 23));
}

#[test]
fn structures_are_laid_out_as_in_linux() {
    for &(name, size, fields) in LAYOUTS {
        let end = match name {
            "drm_amdgpu_info_device" => linux("drm_amdgpu_info_device.max_memory_clock"),
            _ => linux(name),
        };
        assert_eq!(size as u64, end, "size of {name}");
        for &(field, offset) in fields {
            assert_eq!(offset as u64, linux(&format!("{name}.{field}")), "{name}.{field}");
        }
    }
}

#[test]
fn request_codes_and_constants_are_those_of_linux() {
    let codes = CODES.iter().map(|&(name, code)| (name, u64::from(code)));
    for (name, value) in codes.chain(CONSTANTS.iter().copied()) {
        assert_eq!(value, linux(name), "{name}");
    }
}
