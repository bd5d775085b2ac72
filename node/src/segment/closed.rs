//! Questions about a segment that must not load it.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_proto::v1::{CompactionStatus, InternalStats, TopicStats, topic_stats};
use geminga_proto::{Domain, Error, Result, build};
use geminga_storage::LogView;

use super::chunks::Chunks;
use super::inspect::{deduplication_status, describe_log, measure_ledgers};
use super::last_publish::LastPublish;
use super::load::{replay, stored_subscriptions};
use super::measure::{Positions, trimmed_meanwhile};
use super::search::Ruler;
use super::subscription::Subscription;
use super::{SegmentHandle, stores_nothing};
use crate::broker::{Broker, SegmentKey};
use crate::records::summary::Measures;
use crate::records::{self, Summary};

/// A segment as the metadata and the bookies have it.
pub struct ClosedSegment {
    broker: Arc<Broker>,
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
                let has_run = segment.broker.metadata.get(&segment.key.compaction_key()).is_some();
                Ok(build!(CompactionStatus {
                    status: if has_run { "SUCCESS" } else { "NOT_RUN" }.to_owned()
                }))
            }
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
    /// `None` if the segment has an owner, or had one that did not close it.
    pub fn find(broker: &Arc<Broker>, key: &SegmentKey) -> Result<Option<Self>> {
        if broker.metadata.get(&key.owner_key()).is_some() {
            return Ok(None);
        }
        let (summary, _) = broker.catalog.summary(key)?;
        Ok(Some(Self { broker: broker.clone(), key: key.clone(), summary }))
    }

    /// Of any segment, whoever owns it: from its summary if that is up to date, else from its log.
    pub async fn last_publish_time(broker: &Broker, key: &SegmentKey) -> Result<u64> {
        let is_closed = broker.metadata.get(&key.owner_key()).is_none();
        let (summary, _) = broker.catalog.summary(key)?;
        if is_closed && summary.measures.is_some() {
            return Ok(summary.last_publish.unwrap_or_default().time);
        }
        if key.topic.domain() == Domain::NonPersistent && broker.ownership.owner(key)?.is_some() {
            return Err(Error::unavailable("only its owner knows"));
        }
        let log = LogView::peek(broker.storage.clone(), &key.data_log_prefix()).await?;
        // Read after the log, so that it covers whatever has been trimmed from that.
        let saved = broker.catalog.summary(key)?.0.last_publish.unwrap_or_default();
        LastPublish::new(saved, Default::default()).time(&log).await.map_err(trimmed_meanwhile)
    }

    async fn stats(&self) -> Result<TopicStats> {
        let Self { broker, key, .. } = self;
        let ids: Vec<_> = stored_subscriptions(broker, key)?
            .into_iter()
            .map(|(name, it)| (name, it.id()))
            .collect();
        let saved = |measures: &Measures| -> Option<Vec<_>> {
            let backlog = |id: Option<u64>| match measures.storage_size {
                0 => Some(0),
                _ => measures.backlogs.get(&id?).copied(),
            };
            ids.iter().map(|(name, id)| Some((name.clone(), backlog(*id)?))).collect()
        };
        let (storage_size, backlog_size, backlogs) =
            match self.summary.measures.as_ref().and_then(|it| Some((it, saved(it)?))) {
                Some((measures, backlogs)) => {
                    (measures.storage_size, measures.backlog_size, backlogs)
                }
                None => {
                    let positions = |(log, subscriptions, chunks): (LogView, _, Chunks)| {
                        (Positions::new(&log, &subscriptions, &chunks, None), log, chunks.early)
                    };
                    let (positions, log, early) = self.read().await.map(positions)?;
                    let measured = positions.measure(Ruler::new(&log), &early).await;
                    let measured = measured.map_err(trimmed_meanwhile)?;
                    (
                        measured.storage_size,
                        measured.backlog_size,
                        measured.backlogs.into_iter().collect(),
                    )
                }
            };
        let describe = |(name, msg_backlog): (Arc<str>, u64)| {
            (name.to_string(), build!(topic_stats::Subscription { msg_backlog, is_durable: true }))
        };
        Ok(build!(TopicStats {
            storage_size,
            backlog_size,
            subscriptions: backlogs.into_iter().map(describe).collect(),
            deduplication_status: deduplication_status(
                &broker.catalog.policies_in_force(key)?.or(broker.settings.default_policies)
            ),
            topic_creation_time_stamp: broker.catalog.topic_of(key)?.stat.ctime,
            last_publish_time_stamp: Self::last_publish_time(broker, key).await?,
        }))
    }

    async fn internal_stats(&self) -> Result<InternalStats> {
        if self.key.topic.domain() == Domain::NonPersistent {
            return Err(stores_nothing());
        }
        let record = self.broker.catalog.read::<records::Segment>(&self.key.record_key())?;
        let state =
            if record.is_some_and(|(it, _)| it.is_sealed) { "Terminated" } else { "Closed" };
        let (log, subscriptions, _) = self.read().await?;
        measure_ledgers(describe_log(&log, &subscriptions, state), Ruler::new(&log)).await
    }

    /// The data log and the cursors, read without ownership.
    async fn read(&self) -> Result<(LogView, HashMap<Arc<str>, Subscription>, Chunks)> {
        let peek = async |prefix: String| LogView::peek(self.broker.storage.clone(), &prefix).await;
        let mut subscriptions = stored_subscriptions(&self.broker, &self.key)?;
        let state = peek(self.key.state_log_prefix()).await?;
        let data = peek(self.key.data_log_prefix()).await?;
        let replayed =
            replay(&state, &data, &mut subscriptions).await.map_err(trimmed_meanwhile)?;
        Ok((data, subscriptions, replayed.chunks))
    }
}
