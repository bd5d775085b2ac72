//! Sizes and durations as people type them, in settings and in flags alike.

use std::str::FromStr;
use std::time::Duration;

/// In lower case. The binary ones are those that the commands and the console print.
const SIZE_UNITS: [(&str, u64); 9] = [
    ("b", 1),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
];

/// Such as `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    // The library panics on a sum just past the longest duration, which these limits keep out of reach.
    let has_long_number =
        text.split(|it: char| !it.is_ascii_digit() && !it.is_whitespace()).any(|it| it.len() > 11);
    match text.len() > 64 || has_long_number {
        true => Err(humantime::DurationError::NumberOverflow),
        false => humantime::parse_duration(text),
    }
}

/// A number of seconds, or a duration with units that comes to whole seconds.
pub fn parse_whole_seconds<T: FromStr + TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let with_units = || {
        let duration = parse_duration(text).ok().filter(|it| it.subsec_nanos() == 0)?;
        T::try_from(duration.as_secs()).ok()
    };
    let seconds = text.parse::<T>().ok().or_else(with_units);
    seconds.ok_or("expected a whole number of seconds, or a duration such as 90m or 7d")
}

/// A number of bytes, or a whole number with a unit.
pub fn parse_bytes<T: FromStr + TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let with_unit = || {
        let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
        let (_, factor) =
            SIZE_UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
        T::try_from(number.parse::<u64>().ok()?.checked_mul(factor)?).ok()
    };
    let bytes = text.parse::<T>().ok().or_else(with_unit);
    bytes.ok_or("expected a number of bytes, or a size such as 64KiB or 10GB")
}

/// The value as a plain number, if the key is in bytes or seconds and the value has a unit for that.
pub fn without_unit(key: &str, value: &str) -> Option<String> {
    let number: Result<u64, _> = if key.ends_with("seconds") {
        parse_whole_seconds(value)
    } else if key.contains("bytes") || key.ends_with("_size") {
        parse_bytes(value)
    } else {
        return None;
    };
    number.ok().map(|it| it.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_may_have_units() {
        for (text, seconds) in [("0", 0), ("3600", 3600), ("1h", 3600), ("7d", 604_800)] {
            assert_eq!(parse_whole_seconds::<u64>(text), Ok(seconds), "{text}");
        }
        for bad in ["", "-1", "1.5", "1500ms", "soon", "18446744073709551615s 1000ms"] {
            assert!(parse_whole_seconds::<u64>(bad).is_err(), "{bad}");
        }
        assert_eq!(parse_whole_seconds::<i64>("-1"), Ok(-1));
        assert!(parse_whole_seconds::<u32>("200y").is_err());
    }

    #[test]
    fn bytes_may_have_a_unit() {
        for (text, bytes) in [("0", 0), ("7B", 7), ("64KiB", 65_536), ("10 gb", 10_000_000_000)] {
            assert_eq!(parse_bytes::<u64>(text), Ok(bytes), "{text}");
        }
        // A lone M could be either kind of unit.
        for bad in ["", "-1", "KiB", "1M", "1.5GiB", "1é", "20000000TiB"] {
            assert!(parse_bytes::<u64>(bad).is_err(), "{bad}");
        }
        assert_eq!(parse_bytes::<i64>("-1"), Ok(-1));
    }
}
