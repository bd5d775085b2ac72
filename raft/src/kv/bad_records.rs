//! How a background job reports a record that it has to skip.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Jobs meet the same record on every round, so each is logged once in this time.
const LOG_PERIOD: Duration = Duration::from_secs(3600);
const MAX_LOGGED: usize = 1024;

static LOGGED: Mutex<Logged> = Mutex::new(Logged { since: None, records: BTreeSet::new() });

struct Logged {
    since: Option<Instant>,
    records: BTreeSet<(&'static str, String)>,
}

impl Logged {
    fn is_news(&mut self, job: &'static str, key: &str, now: Instant) -> bool {
        if self.since.is_none_or(|since| now - since >= LOG_PERIOD) {
            *self = Self { since: Some(now), records: BTreeSet::new() };
        }
        self.records.len() < MAX_LOGGED && self.records.insert((job, key.to_owned()))
    }
}

/// Counts and logs a record that `job` cannot use. The job then carries on with the rest.
pub fn report_bad_record(job: &'static str, key: &str, error: &dyn Display) {
    // Prometheus keeps the label `job` for itself.
    metrics::counter!("geminga_bad_records_total", "task" => job).increment(1);
    if LOGGED.lock().is_news(job, key, Instant::now()) {
        tracing::error!(job, key, %error, "skipping a bad record");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_logged_once_in_each_period() {
        let (mut logged, now) = (Logged { since: None, records: BTreeSet::new() }, Instant::now());
        assert!(logged.is_news("scrub", "a", now) && logged.is_news("scrub", "b", now));
        assert!(!logged.is_news("scrub", "a", now + LOG_PERIOD / 2));
        assert!(logged.is_news("scrub", "a", now + LOG_PERIOD));
    }
}
