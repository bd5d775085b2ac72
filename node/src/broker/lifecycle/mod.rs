//! What happens to topics that nobody uses: the monitor closes those that are loaded, and the
//! sweeper brings retention, TTL and deletion to those that are not.

mod deletion;
mod scaling;
mod sweeper;
mod trimming;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{MissedTickBehavior, interval, timeout};

pub use sweeper::sweep_closed_segments;
pub use trimming::trim_heap_after_closes;

use super::Broker;

/// Enough to share Raft's syncs, and few enough to leave room for clients' writes.
const CLOSES_AT_ONCE: usize = 256;
/// A segment that takes longer no longer holds up the others.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn close_idle_segments(broker: Arc<Broker>) {
    let mut rounds = interval(broker.settings.inactive_topics.frequency);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        // A close that cannot finish would keep a client waiting that could have been served.
        if broker.readiness().is_err() {
            continue;
        }
        let segments = futures::stream::iter(broker.loaded_segments());
        let closes = segments.for_each_concurrent(CLOSES_AT_ONCE, async |segment| {
            if let Ok(Ok(true)) = timeout(PATIENCE, segment.close_if_inactive()).await {
                metrics::counter!("geminga_idle_closes_total").increment(1);
            }
        });
        closes.await;
    }
}
