//! Closes the loaded segments that nobody uses.

use std::sync::Arc;

use futures::StreamExt;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::PATIENCE;
use crate::model::SegmentKey;
use crate::runtime::Runtime;
use crate::segment::Idleness;

/// Enough to share Raft's syncs, and few enough to leave room for clients' writes.
const CLOSES_AT_ONCE: usize = 256;

pub async fn close_idle_segments(runtime: Arc<Runtime>) {
    let mut rounds = interval(runtime.settings.inactive_topics.frequency);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        // A close that cannot finish would keep a client waiting that could have been served.
        if runtime.readiness().is_err() {
            continue;
        }
        let segments = futures::stream::iter(runtime.loaded_segments());
        let closes = segments.for_each_concurrent(CLOSES_AT_ONCE, async |segment| {
            tokio::task::consume_budget().await;
            if !may_be_closed(&runtime, &segment.key) {
                return;
            }
            if let Ok(Ok(true)) = timeout(PATIENCE, segment.close_if(Idleness::Inactive)).await {
                metrics::counter!("geminga_idle_closes_total").increment(1);
            }
        });
        closes.await;
    }
}

/// Whether any rule applies to it. If none does, it need not be woken to be asked.
fn may_be_closed(runtime: &Runtime, key: &SegmentKey) -> bool {
    let rules = &runtime.settings.inactive_topics;
    let policies = runtime.catalog.policies_in_force(key);
    policies.is_ok_and(|policies| rules.closing(&policies).or(rules.deleting(&policies)).is_some())
}
