//! Questions about a loaded segment: stats, its last message, and what a cursor has left.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::v1::topic_stats::Consumer as ConsumerStats;
use geminga_proto::v1::{CompactionStatus, InternalStats, TopicStats};
use geminga_proto::{Error, MessageId, Position, Result};

use super::driver::Driver;
use super::reading::{Extents, search};
use super::{Client, Reader, SegmentHandle};
use crate::model::{envelope, trimmed_meanwhile};
use crate::quota::Payer;
use crate::segment::{ClientId, ConsumerRef, Cursor, LATENCY_BUCKETS, Stored};

pub struct Report {
    pub stats: TopicStats,
    /// Entries a minute, in each of the latency buckets.
    pub write_latencies: [f64; LATENCY_BUCKETS.len()],
}

impl Driver {
    fn permits_of(&self, id: ClientId) -> i64 {
        match self.in_flight.clients.get(&id) {
            Some(Client::Consumer { permits, .. }) => permits.load(Ordering::Relaxed),
            _ => 0,
        }
    }
}

impl SegmentHandle {
    pub async fn report(&self) -> Result<Report> {
        let describe = |driver: &Driver| {
            let stats = driver.segment.stats(&|id| driver.permits_of(id));
            let report = Report { stats, write_latencies: driver.segment.write_latencies() };
            (report, driver.measure(), driver.last_publish(), driver.segment.view())
        };
        let (mut report, measuring, last_publish, view) = self.look(describe).await?;
        let (stats, measured) = (&mut report.stats, measuring.await?);
        stats.owner_broker = self.runtime.info.any_http_address().to_owned();
        (stats.storage_size, stats.backlog_size) = (measured.storage_size, measured.backlog_size);
        stats.last_publish_time_stamp = last_publish.time(&self.reader(view)).await?;
        for (name, subscription) in &mut stats.subscriptions {
            subscription.msg_backlog = measured.backlogs.get(&**name).copied().unwrap_or(0);
        }
        Ok(report)
    }

    /// With its subscription's type and backlog.
    pub async fn consumer_stats(
        &self,
        consumer: ConsumerRef,
    ) -> Result<(ConsumerStats, &'static str, u64)> {
        let name = consumer.subscription.clone();
        let describe = move |driver: &Driver| {
            let (stats, kind) =
                driver.segment.consumer_stats(&consumer, &|id| driver.permits_of(id))?;
            Some((stats, kind, driver.measure()))
        };
        let (stats, kind, measuring) = self
            .look(describe)
            .await?
            .ok_or_else(|| Error::unavailable("the consumer is detached"))?;
        Ok((stats, kind, measuring.await?.backlogs.get(&name).copied().unwrap_or(0)))
    }

    /// About how many messages a second pass through it.
    pub async fn busyness(&self) -> Result<u64> {
        self.look(|driver| driver.segment.busyness()).await
    }

    pub async fn compaction_status(&self) -> Result<CompactionStatus> {
        self.look(|driver| driver.segment.compaction_status()).await
    }

    pub async fn last_publish_time(&self) -> Result<u64> {
        let (last_publish, view) = self.look(|it| (it.last_publish(), it.segment.view())).await?;
        last_publish.time(&self.reader(view)).await
    }

    pub async fn internal_stats(&self) -> Result<InternalStats> {
        let describe = |Driver { segment, end_at_load, .. }: &Driver| {
            let (mut stats, view) = (segment.internal_stats(), segment.view());
            stats.entries_added_counter = view.log.end() - end_at_load;
            segment.require_storage().map(|()| (stats, view, segment.confirmed()))
        };
        let (stats, view, known) = self.look(describe).await??;
        Extents { log: &self.reader(view).log, known }.add_ledgers_to(stats).await
    }

    /// The last message that a reader would get, and whether its entry is a batch. A compacted
    /// reader gives its subscription's name.
    pub async fn last_message(
        &self,
        compacted_for: Option<&str>,
    ) -> Result<Option<(MessageId, bool)>> {
        let name = compacted_for.map(str::to_owned);
        let look = move |Driver { segment, .. }: &Driver| {
            let view =
                name.map_or_else(|| segment.view(), |name| segment.compacted_view_for(&name));
            Ok(segment.require_storage().ok().and_then(|()| Some((view.last()?, view))))
        };
        let Some((last, view)) = self.query(look).await? else { return Ok(None) };
        let position = view.position(last);
        let entries = self.reader(view).read_from(last).await.map_err(trimmed_meanwhile)?;
        let (Some(position), Some(Stored { bytes, kept, .. })) = (position, entries.first()) else {
            return Ok(None);
        };
        let entry = Entry::parse(envelope::unwrap(bytes)?.1)?;
        let size = entry.message_count();
        let index = (0..size).rfind(|&index| kept.is_empty() || kept.contains(index)).unwrap_or(0);
        Ok(Some((MessageId::new(self.key.id, position, index, size), entry.is_batch())))
    }

    /// The message at `position`, from 1, and the entry that holds it: of a subscription's backlog
    /// or, with no name, of the log.
    pub async fn peek(
        &self,
        name: &str,
        position: u64,
        from_latest: bool,
    ) -> Result<(MessageId, Bytes)> {
        let skipped =
            position.checked_sub(1).ok_or_else(|| Error::invalid("positions start at 1"))?;
        let (workers, payer) = (&self.runtime.workers, Payer::from(&self.key.topic));
        let _turn = workers.begin_scan(&payer).await;
        let (reader, found, place) = if name.is_empty() {
            let view = self.query(|it| it.segment.require_storage().map(|()| it.segment.view()));
            let reader = self.reader(view.await?);
            let found = search::nth_stored(&reader, skipped, from_latest).await;
            (reader, found, "topic")
        } else if from_latest {
            return Err(Error::invalid("a backlog is counted from its oldest message"));
        } else {
            let (reader, cursor, _) = self.cursor_of(name).await?;
            let found = search::nth_unacked(&reader, &cursor, skipped).await;
            (reader, found, "backlog")
        };
        let found = found.map_err(trimmed_meanwhile)?;
        let (at, found) = (found
            .and_then(|found| Some((reader.view.position(found.offset)?, found))))
        .ok_or_else(|| {
            Error::not_found(format!("the {place} has fewer than {position} messages"))
        })?;
        let entry = match &found.links {
            Some(links) => {
                let _room =
                    workers.reserve(&payer, MAX_MESSAGE_SIZE_LIMIT.min(links.bytes as usize)).await;
                reader.join_chunks(found.offset, links, found.entry).await?
            }
            None => found.entry,
        };
        Ok((MessageId::new(self.key.id, at, found.batch_index, found.batch_size), entry))
    }

    /// The last entry of a subscription's acked prefix, if the log still has it.
    pub async fn mark_delete_position(&self, name: Arc<str>) -> Result<Option<Position>> {
        self.query(move |driver| {
            let last = driver.segment.cursor(&name)?.0.first_unacked().checked_sub(1);
            Ok(last.and_then(|last| driver.segment.view().position(last)))
        })
        .await
    }

    /// The log, and a subscription's cursor and generation, as of one moment.
    pub(super) async fn cursor_of(&self, name: &str) -> Result<(Reader, Cursor, u64)> {
        let name = name.to_owned();
        self.query(move |driver| {
            driver.segment.require_storage()?;
            let (cursor, generation) = driver.segment.cursor(&name)?;
            Ok((driver.reader(driver.segment.view()), cursor.clone(), generation))
        })
        .await
    }
}
