//! Deleting inactive topics. Only a closed one is ever deleted, and only once retention has emptied
//! it, so that this takes neither a client nor a message.

use geminga_proto::Result;
use geminga_raft::Txn;

use crate::catalog::delete_topic;
use crate::clock::ago;
use crate::model::SegmentKey;
use crate::runtime::Runtime;
use crate::settings::Mode;

const SUBSCRIPTIONS_PER_STEP: usize = 500;

/// The transaction that deletes the segment, if the local replica says that it is time. It fails
/// if the segment is loaded, or the topic changed, before it commits.
pub fn plan(runtime: &Runtime, key: &SegmentKey) -> Result<Option<Txn>> {
    let Runtime { catalog, metadata, settings, .. } = runtime;
    let topic = catalog.topic_of(key)?;
    let Some(rule) = settings.inactive_topics.deleting(&catalog.policies_in_force(key)?) else {
        return Ok(None);
    };
    let (summary, stat) = catalog.summary(key)?;
    let subscriptions = metadata.list(&key.subscriptions_prefix());
    let is_empty = summary.measures.is_some_and(|it| it.storage_size == 0)
        && metadata.get(&key.compaction_key()).is_none();
    // A partition that has never been loaded is as old as the topic's last change at most.
    let active_at = stat.map_or(topic.stat.mtime, |_| summary.active_at);
    if !is_empty
        || topic.is_scalable()
        // Whoever holds them could not create it again.
        || !topic.record.grants.is_empty()
        // A namesake would have lost its marks, and would be sent everything again.
        || topic.record.has_copies
        || catalog.is_importing(&topic)?
        || !runtime.peers_of(&topic)?.is_empty()
        || active_at > ago(rule.duration)
        || (rule.mode != Mode::CaughtUp && !subscriptions.is_empty())
    {
        return Ok(None);
    }
    let txn = Txn::new()
        .if_absent(key.owner_key())
        .if_version(key.summary_key(), stat.map_or(0, |stat| stat.version))
        .if_version(topic.key(), topic.stat.version);
    Ok(match key.partition() {
        None => Some(delete_topic(txn, &topic.key(), topic.home())),
        // The partitioned topic stays, as in Pulsar, so subscriptions are all that is left to delete.
        Some(_) if subscriptions.is_empty() => None,
        Some(_) => {
            let some = subscriptions.iter().take(SUBSCRIPTIONS_PER_STEP);
            Some(some.fold(txn.touch(topic.key()), |txn, (key, _)| txn.delete(&**key)))
        }
    })
}

pub async fn delete(runtime: &Runtime, key: &SegmentKey) -> Result<()> {
    // The local replica could be missing a policy that spares it.
    runtime.metadata.catch_up().await;
    if let Some(txn) = plan(runtime, key)?
        && runtime.metadata.commit(txn).await?.is_ok()
    {
        tracing::info!(topic = %key.name(), "deleted as inactive");
        metrics::counter!("geminga_inactive_deletions_total").increment(1);
    }
    Ok(())
}
