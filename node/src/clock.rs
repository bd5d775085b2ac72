//! Reading the clocks. The rules in `model` and `segment` are given the time instead.

use std::time::Duration;

use geminga_proto::unix_millis;
use tokio::time::Instant;

use crate::model::Now;

/// Gives the steady clock its zero.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Now {
        Now { wall: unix_millis(), steady: self.0.elapsed() }
    }

    /// `None` if that is too far off ever to come.
    pub fn instant_of(self, steady: Duration) -> Option<Instant> {
        self.0.checked_add(steady)
    }

    pub fn steady_of(self, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.0)
    }
}

/// The wall clock's reading that long ago.
pub fn ago(duration: Duration) -> u64 {
    Now { wall: unix_millis(), ..Now::default() }.ago(duration)
}
