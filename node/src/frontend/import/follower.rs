//! Follows one partition at the source: its entries, its schemas and its subscriptions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::import_status::Partition;
use geminga_proto::{Error, Result, unix_millis};
use hyper::Method;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::entries::{Pump, subscribe};
use super::look::Look;
use super::schemas::Schemas;
use super::{Source, path_of};
use crate::broker::Broker;
use crate::catalog::with_quorum;
use crate::model::SegmentKey;
use crate::model::keys::Key;
use crate::model::links::IMPORTED;
use crate::model::policies::limit;
use crate::model::records::import::State;
use crate::model::time::age_in_seconds;
use crate::runtime::{SegmentHandle, Sink};
use crate::segment::SourceCursor;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// For a topic that is compacted by hand at the source. Without one, retention would take its keys.
const COMPACTION_THRESHOLD: u64 = 100 << 20;

pub struct Follower {
    pub broker: Arc<Broker>,
    pub source: Arc<Source>,
    pub key: SegmentKey,
    pub subscription: String,
    pub reporter: Reporter,
    schemas: Mutex<Schemas>,
}

/// Writes one partition's part of the import's status.
#[derive(Clone)]
pub struct Reporter {
    broker: Arc<Broker>,
    topic: Arc<str>,
}

impl Reporter {
    fn change(&self, change: impl FnOnce(&mut Partition)) {
        if let Some(partition) = self.broker.imports.lock().get_mut(&*self.topic) {
            change(partition);
        }
    }

    /// `published` is the last message's publish time.
    pub fn count(&self, messages: u64, withheld: u64, published: u64) {
        self.change(|it| {
            it.copied += messages;
            it.withheld += withheld;
            if messages > 0 {
                it.lag_seconds = age_in_seconds(published, unix_millis());
            }
        });
    }

    fn report(&self, look: &Look, round: u64) {
        self.change(|it| {
            it.backlog = look.backlog;
            it.checked = round + 1;
            it.last_error = String::new();
            it.objection = look.objection.clone().unwrap_or_default();
            it.warning = look.warning.clone().unwrap_or_default();
            if look.backlog == 0 {
                it.lag_seconds = 0;
            }
        });
    }
}

impl Follower {
    pub fn new(
        broker: Arc<Broker>,
        source: Arc<Source>,
        key: SegmentKey,
        subscription: String,
    ) -> Self {
        let reporter = Reporter { broker: broker.clone(), topic: key.name().to_string().into() };
        Self { broker, source, key, subscription, reporter, schemas: Mutex::default() }
    }

    /// Ends at its first error.
    pub async fn run(self) {
        let Err(error) = Box::pin(self.follow()).await;
        self.reporter.change(|it| {
            if std::mem::replace(&mut it.last_error, error.to_string()).is_empty() {
                tracing::warn!(topic = %self.key.name(), %error, "cannot follow the source");
            }
            it.objection = error.to_string();
            it.checked = 0;
        });
    }

    pub async fn own_schema_version(&self, version: u64) -> Result<Option<u64>> {
        self.schemas.lock().await.own_version(&self.broker, &self.source, &self.key, version).await
    }

    async fn copy_schemas(&self) -> Result<()> {
        self.schemas.lock().await.copy_all(&self.broker, &self.source, &self.key, None).await
    }

    async fn follow(&self) -> Result<Infallible> {
        self.copy_schemas().await?;
        let look = self.first_look().await?;
        let segment = self.broker.segment(&self.key)?;
        // Before any entry, which retention would otherwise be free to take.
        segment.follow_source(look.cursors, true).await?;
        let (sink, mark) = Sink::open(segment.clone(), IMPORTED, "", String::new()).await?;
        // The copy here has been deleted, and made again.
        if mark.next == 0 && look.own_floor.is_some() {
            let path = format!(
                "{}/subscription/{}/resetcursor/0",
                path_of("persistent", self.key.name()),
                self.subscription
            );
            self.source.rest.call(Method::POST, &path).await?;
        }
        let connection = subscribe(self, Some(&self.subscription)).await?;
        tracing::info!(topic = %self.key.name(), source = connection.address(), "following the source");
        let mut pump = Pump { follower: self, sink, next: mark.next };
        let copy = async {
            let look = self.look(&[]).await?.unwrap_or_default();
            if let Some(floor) =
                look.own_floor.filter(|&floor| look.compacted_entries > 0 && mark.next < floor)
            {
                self.keep_compacting().await?;
                pump.copy_compacted(look.compacted_entries, floor).await?;
                // The count may then have been too low. The next attempt goes on from the mark.
                if self.look(&[]).await?.and_then(|it| it.compacted_ledger) != look.compacted_ledger
                {
                    return Err(Error::unavailable("the source has compacted the topic meanwhile"));
                }
            }
            tokio::select! {
                outcome = pump.follow(connection) => outcome,
                outcome = self.keep_looking(&segment) => outcome,
            }
        };
        tokio::select! {
            outcome = copy => outcome,
            cause = segment.ended() => Err(cause),
        }
    }

    async fn keep_compacting(&self) -> Result<()> {
        let topic = self.broker.catalog.topic_of(&self.key)?;
        if limit(self.broker.policies_of(&topic)?.compaction_threshold_bytes).is_some() {
            return Ok(());
        }
        with_quorum(self.broker.catalog.update_topic_policies(&topic.name, |it| {
            it.with_compaction_threshold(COMPACTION_THRESHOLD)
        }))
        .await
    }

    /// The import's round, and whether that is a promotion.
    fn round(&self) -> Result<(u64, bool)> {
        Ok(self
            .broker
            .catalog
            .import()?
            .map_or((0, false), |it| (it.round, it.state() == State::Promoting)))
    }

    /// Pulsar makes a partition only at its first use. Until then it has nothing to copy.
    async fn first_look(&self) -> Result<Look> {
        let mut changes = self.broker.watchers.watch(Key::Import.into());
        loop {
            let (round, _) = self.round()?;
            if let Some(look) = self.look(&[]).await? {
                return Ok(look);
            }
            let whole = path_of("persistent", &self.key.name().with_partition(None));
            let partitions =
                self.source.rest.find(&format!("{whole}/partitions")).await?["partitions"].as_u64();
            if self.key.partition().is_none_or(|own| Some(own.into()) >= partitions) {
                return Err(Error::not_found("the source no longer has it; delete it here too"));
            }
            self.reporter.report(&Look::default(), round);
            _ = timeout(LOOK_INTERVAL, changes.changed()).await;
        }
    }

    /// `None` if the source lacks the partition.
    async fn look(&self, earlier: &[SourceCursor]) -> Result<Option<Look>> {
        let rest = &self.source.rest;
        let path = path_of("persistent", self.key.name());
        // In this order: with no client and no backlog, the cursors that are read next are final.
        let stats = rest.find(&format!("{path}/stats?getPreciseBacklog=true")).await?;
        if stats.is_null() {
            return Ok(None);
        }
        let internal: Value = rest.get(&format!("{path}/internalStats")).await?;
        let (own, earlier) = (self.subscription.clone(), earlier.to_vec());
        Ok(Some(geminga_raft::blocking(move || Look::new(&stats, &internal, &own, &earlier)).await))
    }

    async fn keep_looking(&self, segment: &SegmentHandle) -> Result<Infallible> {
        let mut changes = self.broker.watchers.watch(Key::Import.into());
        let mut cursors = Vec::new();
        loop {
            let (round, is_final) = self.round()?;
            let mut look = self
                .look(&cursors)
                .await?
                .ok_or_else(|| Error::not_found("the source no longer has it"))?;
            if is_final {
                self.copy_schemas().await?;
            }
            cursors = std::mem::take(&mut look.cursors);
            if segment.follow_source(cursors.clone(), is_final).await? {
                look.warning = Some(
                    "a subscription is before the oldest message that is still here".to_owned(),
                );
            }
            self.reporter.report(&look, round);
            _ = timeout(LOOK_INTERVAL, changes.changed()).await;
        }
    }
}
