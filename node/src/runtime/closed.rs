//! Questions about a segment that must not load it.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::v1::transaction_info::Part;
use geminga_proto::v1::{CompactionStatus, Explanation, InternalStats, TopicStats};
use geminga_proto::{Domain, Error, Result, TransactionId, build};
use geminga_storage::{LogIndex, LogView};

use super::load::{replay, stored_subscriptions};
use super::reading::{Backlog, Extents, LastPublish, Measured, add_backlogs};
use super::{Reader, Runtime, SegmentHandle};
use crate::model::records::summary::Measures;
use crate::model::records::{self, Summary};
use crate::model::{SegmentKey, stores_nothing, trimmed_meanwhile};
use crate::segment::{LagCause, Lineage, Restored, View, no_such_subscription, stats_of_policies};

/// A segment as the metadata and the bookies have it.
pub struct ClosedSegment {
    runtime: Arc<Runtime>,
    key: SegmentKey,
    summary: Summary,
}

/// A segment, loaded here or closed, for those who only look at it.
pub enum Inspection {
    Loaded(SegmentHandle),
    Closed(Box<ClosedSegment>),
}

impl Inspection {
    pub async fn stats(&self) -> Result<TopicStats> {
        match self {
            Self::Loaded(segment) => Ok(segment.report().await?.stats),
            Self::Closed(segment) => segment.stats().await,
        }
    }

    pub async fn explain(&self, subscription: &str) -> Result<Explanation> {
        match self {
            Self::Loaded(segment) => segment.explain(subscription).await,
            Self::Closed(segment) => segment.explain(subscription).await,
        }
    }

    pub async fn internal_stats(&self) -> Result<InternalStats> {
        match self {
            Self::Loaded(segment) => segment.internal_stats().await,
            Self::Closed(segment) => segment.internal_stats().await,
        }
    }

    pub async fn compaction_status(&self) -> Result<CompactionStatus> {
        match self {
            Self::Loaded(segment) => segment.compaction_status().await,
            Self::Closed(segment) => {
                let has_run = segment.runtime.metadata.get(&segment.key.compaction_key()).is_some();
                Ok(build!(CompactionStatus {
                    status: if has_run { "SUCCESS" } else { "NOT_RUN" }.to_owned()
                }))
            }
        }
    }

    pub async fn parts_in_transactions(&self) -> Result<Vec<(TransactionId, Part)>> {
        match self {
            Self::Loaded(segment) => segment.parts_in_transactions().await,
            Self::Closed(_) => Ok(Vec::new()),
        }
    }

    pub async fn unload(&self) -> Result<()> {
        match self {
            Self::Loaded(segment) => segment.unload().await,
            Self::Closed(_) => Ok(()),
        }
    }
}

impl ClosedSegment {
    /// `None` if the segment has an owner, or had one that did not close it or left transactions open.
    pub fn find(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<Option<Self>> {
        if runtime.metadata.get(&key.owner_key()).is_some() || runtime.catalog.is_participant(key) {
            return Ok(None);
        }
        let (summary, _) = runtime.catalog.summary(key)?;
        Ok(Some(Self { runtime: runtime.clone(), key: key.clone(), summary }))
    }

    /// Of any segment, whoever owns it: from its summary if that is up to date, else from its log.
    pub async fn last_publish_time(runtime: &Runtime, key: &SegmentKey) -> Result<u64> {
        let is_closed = runtime.metadata.get(&key.owner_key()).is_none();
        let (summary, _) = runtime.catalog.summary(key)?;
        if is_closed && summary.measures.is_some() {
            return Ok(summary.last_publish.unwrap_or_default().time);
        }
        if key.topic.domain() == Domain::NonPersistent && runtime.ownership.owner(key)?.is_some() {
            return Err(Error::unavailable("only its owner knows"));
        }
        let log = LogView::peek(runtime.storage.clone(), &key.data_log_prefix()).await?;
        // Read after the log, so that it covers whatever has been trimmed from that.
        let saved = runtime.catalog.summary(key)?.0.last_publish.unwrap_or_default();
        let reader = Reader::new(&runtime.storage, key, View::of_bare(LogIndex::clone(&log)));
        LastPublish::new(saved).time(&reader).await.map_err(trimmed_meanwhile)
    }

    async fn stats(&self) -> Result<TopicStats> {
        let Self { runtime, key, .. } = self;
        let subscriptions = stored_subscriptions(runtime, key)?.subscription_stats(&self.summary);
        let saved = |measures: &Measures| -> Option<BTreeMap<_, _>> {
            let backlog = |id: u64| {
                let messages =
                    if measures.storage_size == 0 { 0 } else { *measures.backlogs.get(&id)? };
                let details = measures.backlog_details.get(&id).copied();
                (messages == 0 || details.is_some()).then_some(Backlog { messages, details })
            };
            subscriptions
                .iter()
                .map(|(name, id, _)| Some((name.as_str().into(), backlog((*id)?)?)))
                .collect()
        };
        let topic = runtime.catalog.topic_of(key)?;
        let mut stats = stats_of_policies(&runtime.policies_of(&topic)?);
        let backlogs;
        (stats.storage_size, stats.backlog_size, backlogs) =
            match self.summary.measures.as_ref().and_then(|it| Some((it, saved(it)?))) {
                Some((measures, backlogs)) => {
                    (measures.storage_size, measures.backlog_size, backlogs)
                }
                None => {
                    let (reader, restored) = self.read().await?;
                    let measured = Measured::take(&reader, restored.positions(&reader.log)).await?;
                    (measured.storage_size, measured.backlog_size, measured.backlogs)
                }
            };
        stats.subscriptions = subscriptions.into_iter().map(|(name, _, it)| (name, it)).collect();
        add_backlogs(&mut stats, &backlogs, runtime.clock.now().wall);
        for (peer, link) in &self.summary.links {
            let it = stats.replicators.entry(peer.clone()).or_default();
            (it.last_error, it.msg_dropped_out) = (link.last_error.clone(), link.dropped);
            it.connected = link.last_error.is_empty();
        }
        runtime.add_peers_health(&mut stats);
        if stats.backlog_size > 0 {
            runtime.excuse_unvisited(&mut stats, &Lineage::of(&topic, key.id).predecessors);
        }
        let record = runtime.catalog.read::<records::Segment>(&key.record_key())?;
        stats.topic_epoch = record.and_then(|(record, _)| record.topic_epoch);
        runtime.add_offload_stats(key, &mut stats)?;
        stats.topic_creation_time_stamp = topic.stat.ctime;
        stats.last_publish_time_stamp = Self::last_publish_time(runtime, key).await?;
        Ok(stats)
    }

    async fn explain(&self, name: &str) -> Result<Explanation> {
        if self.key.topic.domain() == Domain::NonPersistent {
            return Err(stores_nothing());
        }
        let stats = self.stats().await?.subscriptions.remove(name);
        let stats = stats.ok_or_else(|| no_such_subscription(name))?;
        let finding = LagCause::NoConsumer.found_in(&self.key, LagCause::NONE_ATTACHED.to_owned());
        Ok(build!(Explanation {
            msg_backlog: stats.msg_backlog,
            backlog_age_seconds: stats.backlog_age_seconds,
            findings: Vec::from_iter((stats.msg_backlog > 0).then_some(finding)),
        }))
    }

    async fn internal_stats(&self) -> Result<InternalStats> {
        if self.key.topic.domain() == Domain::NonPersistent {
            return Err(stores_nothing());
        }
        let record = self.runtime.catalog.read::<records::Segment>(&self.key.record_key())?;
        let is_sealed = record.is_some_and(|(record, _)| record.is_sealed);
        let (Reader { log, .. }, restored) = self.read().await?;
        Extents::new(&log).add_ledgers_to(restored.internal_stats(&log, is_sealed)).await
    }

    /// The data log and the cursors, read without ownership.
    async fn read(&self) -> Result<(Reader, Restored)> {
        let peek =
            async |prefix: String| LogView::peek(self.runtime.storage.clone(), &prefix).await;
        let mut restored = stored_subscriptions(&self.runtime, &self.key)?;
        let state = peek(self.key.state_log_prefix()).await?;
        let data = peek(self.key.data_log_prefix()).await?;
        replay(&state, &data, &mut restored).await.map_err(trimmed_meanwhile)?;
        Ok((Reader::new(&self.runtime.storage, &self.key, restored.view(&data)), restored))
    }
}
