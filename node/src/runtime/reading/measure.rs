//! Sizes and backlogs, which take reading the log. They are kept until something moves.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::Result;
use geminga_proto::v1::TopicStats;
use geminga_storage::LogIndex;
use tokio::sync::Mutex;

use super::backlog::{Counter, Readings};
use super::{Extents, LastPublish, Reader};
use crate::model::records::summary::{self, Measures, Spare};
use crate::model::time::age_in_seconds;
use crate::model::{Extent, links, trimmed_meanwhile};
use crate::segment::{Cursor, LagCause, Positions};

/// Beyond this many subscriptions, a closed segment's backlogs are counted anew on each request.
const MAX_SAVED_BACKLOGS: usize = 1000;

/// Locked while a measure is taken, so that callers who come together read nothing twice.
#[derive(Clone, Default)]
pub struct LastMeasured(Arc<Mutex<(Option<Arc<Measured>>, Readings)>>);

#[derive(Default)]
pub struct Measured {
    positions: Positions,
    pub storage_size: u64,
    pub backlog_size: u64,
    /// By subscription.
    pub backlogs: BTreeMap<Arc<str>, Backlog>,
    oldest_unacked_time: Option<u64>,
    /// See [`Spare`].
    acked_bytes: Option<u64>,
    uncompacted_size: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub messages: u64,
    /// Unless it is empty.
    pub details: Option<summary::Backlog>,
}

impl Backlog {
    async fn of(cursor: &Cursor, end: u64, counter: &mut Counter<'_>) -> Result<Self> {
        let Some(first) = counter.first_unacked(cursor) else { return Ok(Self::default()) };
        let (broker_time, publish_time) = counter.times(first).await?;
        let bytes = counter.message_bytes_in(first..end).await?;
        let details = Some(summary::Backlog { bytes, publish_time, broker_time });
        Ok(Self { messages: counter.count_unacked(cursor, end).await?, details })
    }
}

/// Fills in what the stats say of each backlog, and of the oldest. Links then leave the subscriptions.
pub fn add_backlogs(stats: &mut TopicStats, backlogs: &BTreeMap<Arc<str>, Backlog>, now: u64) {
    let mut oldest = None;
    for (name, subscription) in &mut stats.subscriptions {
        let cause = subscription.lag_cause.take();
        let Some(&Backlog { messages, details: Some(details) }) = backlogs.get(&**name) else {
            continue;
        };
        subscription.backlog_age_seconds = age_in_seconds(details.broker_time, now);
        // A consumer that keeps up has no permits either, for a moment between its requests.
        let passing = [LagCause::NoPermits.name(), LagCause::OpenTransaction.name()];
        let lasts = subscription.backlog_age_seconds > 0;
        subscription.lag_cause = match subscription.consumers.is_empty() {
            true => Some(LagCause::NoConsumer.name().to_owned()),
            false => cause.filter(|it| lasts || !passing.contains(&it.as_str())),
        };
        subscription.msg_backlog = messages;
        subscription.msg_backlog_no_delayed = messages.saturating_sub(subscription.msg_delayed);
        subscription.backlog_size = details.bytes;
        subscription.earliest_msg_publish_time_in_backlog = details.publish_time;
        if subscription.is_durable
            && oldest.is_none_or(|(it, _): (summary::Backlog, _)| details.bytes > it.bytes)
        {
            oldest = Some((details, name));
        }
    }
    let age = |(it, _): (summary::Backlog, _)| age_in_seconds(it.broker_time, now) as i64;
    stats.oldest_backlog_message_age_seconds = oldest.map_or(-1, age);
    stats.earliest_msg_publish_time_in_backlogs = oldest.map_or(0, |(it, _)| it.publish_time);
    stats.oldest_backlog_message_subscription_name = oldest.map(|(_, name)| links::shown(name));
    for (name, cursor) in
        stats.subscriptions.extract_if(.., |name, _| links::peer_of(name).is_some())
    {
        let link = stats
            .replicators
            .entry(links::peer_of(&name).unwrap_or_default().to_owned())
            .or_default();
        (link.replication_backlog, link.replication_delay_in_seconds) =
            (cursor.msg_backlog, cursor.backlog_age_seconds);
        link.msg_rate_expired = cursor.msg_rate_expired;
    }
}

impl LastMeasured {
    /// Recovers the last publish time too. `known` is an extent that needs no reading.
    pub async fn renew(
        &self,
        reader: Reader,
        known: Extent,
        positions: Positions,
        last_publish: LastPublish,
    ) -> Result<Arc<Measured>> {
        last_publish.time(&reader).await.map_err(trimmed_meanwhile)?;
        let (last, readings) = &mut *self.0.lock().await;
        if let Some(measured) = last.clone().filter(|it| it.positions == positions) {
            return Ok(measured);
        }
        let counter = Counter::new(Extents { log: &reader.log, known }, &reader.view, readings);
        Ok(last.insert(Arc::new(Measured::by(counter, positions).await?)).clone())
    }
}

impl Measured {
    pub async fn take(reader: &Reader, positions: Positions) -> Result<Self> {
        let readings = &mut Readings::default();
        Self::by(Counter::of(reader, readings), positions).await
    }

    async fn by(mut counter: Counter<'_>, positions: Positions) -> Result<Self> {
        let measure = async {
            let mut backlogs = BTreeMap::new();
            for (name, (_, cursor)) in &positions.cursors {
                backlogs
                    .insert(name.clone(), Backlog::of(cursor, positions.end, &mut counter).await?);
            }
            let oldest_unacked_time = match positions.unacked_from < positions.end {
                true => Some(counter.times(positions.unacked_from).await?.0),
                false => None,
            };
            let stored = counter.extent_before(positions.stored_from).await?;
            let unacked = counter.extent_before(positions.unacked_from).await?;
            let end = counter.extent_before(positions.end).await?;
            let acked_bytes = match positions.spare_end {
                Some(end) => Some(unacked.bytes - counter.extent_before(end - 1).await?.bytes),
                None => None,
            };
            let uncompacted_size = match positions.uncompacted_from {
                Some(offset) => Some(end.bytes - counter.extent_before(offset).await?.bytes),
                None => None,
            };
            let backlog_size =
                counter.message_bytes_in(positions.unacked_from..positions.end).await?;
            counter.finish();
            Ok(Self {
                storage_size: end.bytes - stored.bytes,
                backlog_size,
                positions,
                backlogs,
                oldest_unacked_time,
                acked_bytes,
                uncompacted_size,
            })
        };
        measure.await.map_err(trimmed_meanwhile)
    }

    /// `log` has been closed since.
    pub fn to_record(&self, log: &LogIndex) -> Measures {
        let cursors =
            self.positions.cursors.iter().filter(|_| self.backlogs.len() <= MAX_SAVED_BACKLOGS);
        let backlogs = cursors.filter_map(|(name, (id, _))| Some(((*id)?, self.backlogs[name])));
        let spare =
            self.acked_bytes.zip(self.positions.spare_end.and_then(|end| log.close_time(end - 1)));
        Measures {
            storage_size: self.storage_size,
            backlog_size: self.backlog_size,
            backlogs: backlogs.clone().map(|(id, it)| (id, it.messages)).collect(),
            backlog_details: backlogs.filter_map(|(id, it)| Some((id, it.details?))).collect(),
            oldest_unacked_time: self.oldest_unacked_time,
            uncompacted_size: self.uncompacted_size,
            open_since: self.positions.open_since,
            spare: spare.map(|(acked_bytes, close_time)| Spare { close_time, acked_bytes }),
        }
    }
}
