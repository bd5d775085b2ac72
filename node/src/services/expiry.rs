//! Deletes the subscriptions that have had no consumer for as long as their policy allows.
//!
//! A subscription is judged over its whole topic. A consumer that is still busy with a sealed segment
//! has not attached to its successors yet, and must find its place there when it does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::{self, Policies};
use geminga_proto::{ErrorKind, Result};
use geminga_raft::FeatureLevel;

use crate::model::{SegmentKey, Topic, policies};
use crate::runtime::{Owners, Runtime};

pub fn allowed_idleness(policies: &Policies) -> Option<Duration> {
    policies::limit(policies.subscription_expiry_seconds).map(Duration::from_secs)
}

/// `key` is any of the topic's segments.
pub async fn expire_subscriptions(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<()> {
    if !runtime.metadata.has_level(FeatureLevel::V2) {
        return Ok(());
    }
    // The local replica could be missing a policy that spares them.
    runtime.metadata.catch_up().await;
    let topic = runtime.catalog.topic_of(key)?;
    let Some(allowed) = allowed_idleness(&runtime.policies_of(&topic)?) else { return Ok(()) };
    let (owners, used_by) = (Owners::new(runtime.clone()), runtime.clock.now().ago(allowed));
    let mut is_expired = BTreeMap::new();
    for stats in owners.stats_of_chosen(&topic, |_| true).await? {
        for (name, it) in stats.subscriptions {
            *is_expired.entry(name).or_insert(true) &= it.is_durable
                && !it.is_replicated
                && it.idle_since_timestamp.is_some_and(|since| since <= used_by);
        }
    }
    for (subscription, _) in is_expired.into_iter().filter(|&(_, is_expired)| is_expired) {
        match delete_if_unused(&owners, &topic, &subscription, used_by).await {
            Ok(()) => {
                tracing::info!(topic = %topic.name, subscription, "deleted an expired subscription");
                metrics::counter!("geminga_expired_subscriptions_total").increment(1);
            }
            // A consumer has come after all.
            Err(error) if error.kind() == ErrorKind::Busy => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Segment by segment, oldest first, so that a consumer which arrives meanwhile saves all the rest.
async fn delete_if_unused(
    owners: &Owners,
    topic: &Topic,
    subscription: &str,
    used_by: u64,
) -> Result<()> {
    for key in topic.segments() {
        let request = v1::DeleteSubscriptionRequest {
            subscription: subscription.to_owned(),
            unless_used_after: Some(used_by),
            ..Default::default()
        };
        match owners.delete_subscription(vec![key], request).await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
