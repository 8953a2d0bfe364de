//! Sizes as people write them.

/// Takes `4096`, `64K`, `1.5G`, `16MiB` and `2GB` in any letter case. A bare letter is binary.
pub fn parse(text: &str) -> Result<usize, String> {
    let malformed = || format!("{text:?} is not a size; write 4096, 64K, 1.5G, 16MiB or 2GB");
    let lowered = text.trim().to_ascii_lowercase().replace('_', "");
    let number = lowered.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = unit(&lowered[number.len()..]).ok_or_else(malformed)?;
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return Err(malformed());
    }
    let too_large = || format!("{text:?} is too large");
    let scaled = digits.parse::<u128>().ok().and_then(|digits| digits.checked_mul(unit));
    let scaled = scaled.ok_or_else(too_large)?;
    let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or_else(malformed)?;
    match (scaled / divisor, scaled % divisor) {
        (_, 1..) if unit == 1 => Err(format!("{text:?} is not a whole number of bytes")),
        (0, _) => Err(format!("{text:?} is less than one byte")),
        (bytes, _) => usize::try_from(bytes).map_err(|_| too_large()),
    }
}

fn unit(suffix: &str) -> Option<u128> {
    if matches!(suffix, "" | "b") {
        return Some(1);
    }
    let power = 1 + "kmgt".find(&suffix[..1])? as u32;
    match &suffix[1..] {
        "" | "i" | "ib" => Some(1024u128.pow(power)),
        "b" => Some(1000u128.pow(power)),
        _ => None,
    }
}

/// In the largest binary unit that is exact.
pub fn exact(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// The words " of 4 KiB", or none.
pub fn of(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!(" of {}", exact(bytes))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_written() {
        for (text, bytes) in [
            ("4099", 4099),
            ("64K", 65_536),
            ("64k", 65_536),
            ("1.5G", 3 << 29),
            ("16MiB", 16 << 20),
            (" 16 mib ", 16 << 20),
            ("2GB", 2_000_000_000),
            ("0.3gb", 300_000_000),
            (".5K", 512),
            ("2_000b", 2000),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_is_refused_with_the_cause() {
        for (text, cause) in [
            ("", "not a size"),
            ("M", "not a size"),
            ("-1", "not a size"),
            ("1e9", "not a size"),
            ("1.2.3K", "not a size"),
            ("4Q", "not a size"),
            ("4µ", "not a size"),
            ("0", "less than one byte"),
            ("1.5", "whole number"),
            ("99999999999T", "too large"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn printing_never_rounds() {
        assert_eq!(
            [4099, 4096, 3 << 29, 1 << 30].map(exact),
            ["4099 B", "4 KiB", "1536 MiB", "1 GiB"]
        );
    }
}
