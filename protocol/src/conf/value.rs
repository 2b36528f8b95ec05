//! The syntax of values. Each parser takes trimmed lower-case text, and its error completes a
//! sentence whose subject is that text.

use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

pub(super) fn duration(text: &str, bare_unit: Duration) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "is not a time: expected a whole number and one of us, ms, s, m, h or d";
    let magnitude = text.strip_prefix('-');
    let (digits, suffix) = split_number(magnitude.unwrap_or(text)).ok_or(EXPECTED)?;
    let unit = match suffix {
        "" => bare_unit,
        "us" => Duration::from_micros(1),
        "ms" => Duration::from_millis(1),
        "s" => Duration::from_secs(1),
        "m" | "min" => Duration::from_secs(60),
        "h" => Duration::from_secs(60 * 60),
        "d" => Duration::from_secs(24 * 60 * 60),
        _ => return Err(EXPECTED),
    };
    if magnitude.is_some() {
        return Ok(Duration::ZERO);
    }
    let nanos = scale(digits, unit.as_nanos(), MAX_TIME.as_nanos())?;
    Ok(Duration::new(
        (nanos / NANOS_PER_SEC) as u64,
        (nanos % NANOS_PER_SEC) as u32,
    ))
}

/// A time that nobody could have meant otherwise. Unlike the other parsers, this takes the text in
/// its own letter case.
pub(super) fn unambiguous_duration(text: &str) -> Result<Duration, &'static str> {
    let time = duration(&text.to_ascii_lowercase(), Duration::from_secs(1))?;
    match split_number(text) {
        _ if time.is_zero() => Ok(time),
        Some((_, "")) => Err("could mean seconds, hours or days: add s, min, h or d"),
        Some((_, "M")) => Err("could mean minutes or months: use min or d"),
        _ => Ok(time),
    }
}

/// Spark counts a bare number in bytes, KiB or MiB, depending on the key. Only a large one is
/// plainly bytes.
pub(super) fn unambiguous_size(text: &str) -> Result<u64, &'static str> {
    match (size(text, 1)?, split_number(text)) {
        (0, _) => Err("could mean no room or no limit: give a size such as 64m"),
        (..0x10_0000, Some((_, ""))) => Err("could mean bytes, KiB or MiB: add b, k, m or g"),
        (bytes, _) => Ok(bytes),
    }
}

pub(super) fn size(text: &str, bare_unit: u64) -> Result<u64, &'static str> {
    const EXPECTED: &str = "is not a size: expected a whole number and one of b, k, m, g, t or p";
    let (digits, suffix) = split_number(text).ok_or(EXPECTED)?;
    let unit = match suffix.as_bytes() {
        [] => bare_unit,
        [b'b'] => 1,
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            let index = b"kmgtp".iter().position(|known| known == prefix);
            1024 << (10 * index.ok_or(EXPECTED)?)
        }
        _ => return Err(EXPECTED),
    };
    scale(digits, unit.into(), i64::MAX as u128).map(|bytes| bytes as u64)
}

pub(super) fn integer<T: FromStr<Err = ParseIntError>>(text: &str) -> Result<T, &'static str> {
    match split_number(text.strip_prefix(['-', '+']).unwrap_or(text)) {
        Some((_, "")) => text.parse().map_err(|_| OUT_OF_RANGE),
        _ => Err("is not a plain whole number"),
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    text.parse().map_err(|_| "is neither true nor false")
}

/// The leading digits, if there are any, and the rest.
fn split_number(text: &str) -> Option<(&str, &str)> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    (digits > 0).then(|| text.split_at(digits))
}

fn scale(digits: &str, unit: u128, max: u128) -> Result<u128, &'static str> {
    let count = digits.parse::<u128>().ok();
    count
        .and_then(|count| count.checked_mul(unit))
        .filter(|&product| product <= max)
        .ok_or(OUT_OF_RANGE)
}

const OUT_OF_RANGE: &str = "is out of range";
const NANOS_PER_SEC: u128 = 1_000_000_000;

/// The longest time that a JVM can count in milliseconds.
const MAX_TIME: Duration = Duration::from_millis(i64::MAX as u64);

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn times() {
        for (text, micros) in [
            ("120", 120_000_000),
            ("7us", 7),
            ("999ms", 999_000),
            ("010s", 10_000_000),
            ("2m", 120_000_000),
            ("2min", 120_000_000),
            ("1h", 3_600_000_000),
            ("30d", 2_592_000_000_000),
            ("-1", 0),
            ("-5s", 0),
        ] {
            assert_eq!(duration(text, SECOND), Ok(Duration::from_micros(micros)));
        }
        for text in ["", "s", "-", "1.5s", "+1s", "1 s", "1sec", "--1", "-1x"] {
            assert!(duration(text, SECOND).unwrap_err().contains("not a time"));
        }
        assert_eq!(duration("9223372036854775807d", SECOND), Err(OUT_OF_RANGE));
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("3", 3 << 20),
            ("3b", 3),
            ("64k", 64 << 10),
            ("48mb", 48 << 20),
            ("1gi", 1 << 30),
            ("2tib", 2 << 40),
            ("1p", 1 << 50),
            ("9223372036854775807b", i64::MAX as u64),
        ] {
            assert_eq!(size(text, 1 << 20), Ok(bytes));
        }
        for text in ["", "k", "-1", "1.5g", "1 k", "1bb", "1ib", "1e", "1é"] {
            assert!(size(text, 1).unwrap_err().contains("not a size"));
        }
        assert_eq!(size("8192p", 1), Err(OUT_OF_RANGE));
    }

    #[test]
    fn integers() {
        assert_eq!(integer("-1"), Ok(-1));
        assert_eq!(integer::<u32>("-1"), Err(OUT_OF_RANGE));
        assert_eq!(integer::<u8>("256"), Err(OUT_OF_RANGE));
        assert_eq!(integer::<u32>("64k"), Err("is not a plain whole number"));
    }
}
