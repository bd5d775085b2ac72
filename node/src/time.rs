//! Wall-clock times, which are milliseconds since the Unix epoch.

use std::time::{Duration, UNIX_EPOCH};

use geminga_proto::unix_millis;

/// The wall clock's reading that long ago.
pub fn ago(duration: Duration) -> u64 {
    unix_millis().saturating_sub(duration.as_millis().try_into().unwrap_or(u64::MAX))
}

/// A producer may claim any time, and those past the year 9999 have no such form.
pub fn rfc3339(time: u64) -> String {
    const YEAR_10000: u64 = 253_402_300_800_000;
    let time = UNIX_EPOCH + Duration::from_millis(time.min(YEAR_10000 - 1));
    humantime::format_rfc3339_millis(time).to_string()
}
