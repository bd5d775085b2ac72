//! Notices a write to disk that never returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const TICK: Duration = Duration::from_secs(1);

/// Watches work that one thread at a time does.
#[derive(Clone, Debug, Default)]
pub struct StallWatch {
    /// Odd while work is under way.
    phase: Arc<AtomicU64>,
}

impl StallWatch {
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.phase.fetch_add(1, Ordering::Relaxed);
        let outcome = work();
        self.phase.fetch_add(1, Ordering::Relaxed);
        outcome
    }

    /// Returns once one piece of work has taken `limit`. It counts ticks, so that a process which
    /// was paused does not blame its disk.
    pub async fn stalled(&self, limit: Duration) {
        let (mut seen, mut waited) = (0, Duration::ZERO);
        while waited < limit {
            tokio::time::sleep(TICK).await;
            let phase = self.phase.load(Ordering::Relaxed);
            waited = if phase == seen && phase % 2 == 1 { waited + TICK } else { Duration::ZERO };
            seen = phase;
        }
    }
}
