//! The limits on transactions.

use std::time::Duration;

const LONGEST_REVIEW_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct TransactionLimits {
    pub max_open: usize,
    pub max_open_per_role: usize,
    pub max_timeout: Duration,
    /// Sent or acked, on one segment.
    pub max_entries: u64,
    pub outcome_retention: Duration,
}

impl TransactionLimits {
    /// How often segments say which outcomes they still need, and the rest are looked through.
    pub fn review_interval(&self) -> Duration {
        self.outcome_retention.min(LONGEST_REVIEW_INTERVAL)
    }
}

impl Default for TransactionLimits {
    fn default() -> Self {
        Self {
            max_open: 100_000,
            max_open_per_role: 10_000,
            max_timeout: Duration::from_secs(24 * 3600),
            max_entries: 100_000,
            outcome_retention: Duration::from_secs(6 * 3600),
        }
    }
}
