//! Values as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

use spinwire_core::Error;

use crate::common::bare;

/// A decimal number times its unit, which `scale` looks up in lower case, if that is whole.
fn scaled(text: &str, scale: impl FnOnce(&str) -> Option<u128>) -> Option<u64> {
    let text = bare(text).replace('_', "");
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scale = scale(&unit.trim().to_lowercase())?;
    // Without a unit, `1.000` may mean a thousand.
    let digits: u128 =
        format!("{whole}{fraction}").parse().ok().filter(|_| fraction.is_empty() || scale != 1)?;
    let (product, divisor) =
        (digits.checked_mul(scale)?, 10u128.checked_pow(fraction.len().try_into().ok()?)?);
    (product / divisor).try_into().ok().filter(|_| product.is_multiple_of(divisor))
}

/// Reads a size or a count: `4096`, `64k`, `64 KiB`, `1.5M`. Every unit is a power of 1,024.
///
/// ```
/// assert_eq!(spinwire::parse_size("64 KiB"), Ok(65_536));
/// ```
pub fn parse_size(text: &str) -> Result<usize, Error> {
    let scale = |unit: &str| match unit {
        "" | "b" | "bytes" => Some(1),
        "k" | "kb" | "ki" | "kib" => Some(1 << 10),
        "m" | "mb" | "mi" | "mib" => Some(1 << 20),
        "g" | "gb" | "gi" | "gib" => Some(1 << 30),
        _ => None,
    };
    let size = scaled(text, scale).and_then(|size| size.try_into().ok());
    size.ok_or(Error::Invalid(
        "expected a whole number, optionally with K, M or G, such as 4096 or 64K",
    ))
}

pub(super) fn duration(text: &str) -> Result<Duration, Error> {
    let scale = |unit: &str| match unit {
        "" if bare(text) == "0" => Some(1),
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" | "sec" | "seconds" => Some(1_000_000_000),
        "min" => Some(60_000_000_000),
        _ => None,
    };
    scaled(text, scale)
        .map(Duration::from_nanos)
        .ok_or(Error::Invalid("expected a time with its unit, such as 250us, 20ms or 10s"))
}

pub(super) fn switch(text: &str) -> Result<bool, Error> {
    match bare(text).to_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Ok(true),
        "0" | "n" | "no" | "off" | "false" => Ok(false),
        _ => Err(Error::Invalid("expected yes or no")),
    }
}

/// One port, or the first and last of a range.
pub(super) fn ports(text: &str) -> Result<RangeInclusive<u16>, Error> {
    let text = if bare(text).eq_ignore_ascii_case("any") { "0" } else { bare(text) };
    let (first, last) = text.split_once(['-', '–', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) => Ok(first..=last),
        _ => Err(Error::Invalid(
            "expected a port up to 65535, a range such as 9000-9009, `any` or `off`",
        )),
    }
}

pub(super) fn list(text: &str) -> Vec<&str> {
    text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';'))
        .map(bare)
        .filter(|item| !item.is_empty())
        .collect()
}

pub(super) fn optional<V>(
    read: fn(&str) -> Result<V, Error>,
) -> impl Fn(&str) -> Result<Option<V>, Error> {
    move |text| match bare(text).to_lowercase().as_str() {
        "off" | "none" | "never" => Ok(None),
        _ => read(text).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_read_however_they_are_spelled() {
        for typed in [
            "65536",
            "64k",
            "64K",
            "64 KiB",
            "64kb",
            " 64K\r\n",
            "'64K'",
            "“64K”\u{200b}",
            "65_536",
            "0.0625 MiB",
            "64\u{a0}KiB",
        ] {
            assert_eq!(parse_size(typed), Ok(65_536), "{typed:?}");
        }
        for typed in ["1500ms", "1.5 s", "1500000 µs", "1.5S"] {
            assert_eq!(duration(typed), Ok(Duration::from_millis(1500)), "{typed:?}");
        }
    }

    #[test]
    fn port_range_reads_however_it_is_spelled() {
        for typed in ["9000-9009", " 9000 - 9009\n", "'9000–9009'", "9000:9009"] {
            assert_eq!(ports(typed), Ok(9000..=9009), "{typed:?}");
        }
        assert_eq!([ports("9000"), ports("Any")], [Ok(9000..=9000), Ok(0..=0)]);
        for typed in ["9000-", "-9000", "9000-70000", "1-2-3", "9000,9001", "9000..9009"] {
            assert!(ports(typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn ambiguous_or_impossible_values_are_errors() {
        for typed in [
            "",
            "K",
            "-1",
            "1,000",
            "1.000",
            "1.5",
            "0.3K",
            "64 Q",
            "1.2.3K",
            "99999999999999999999G",
        ] {
            assert!(parse_size(typed).is_err(), "{typed:?}");
        }
        assert!(duration("10").is_err());
    }
}
