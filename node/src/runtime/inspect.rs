//! Questions about a loaded segment: its stats, and where a cursor is.

use std::sync::Arc;

use geminga_proto::v1::topic_stats::Subscription as SubscriptionStats;
use geminga_proto::v1::{CompactionStatus, InternalStats, TopicStats};
use geminga_proto::{Error, Position, Result};

use super::driver::Driver;
use super::reading::{Extents, add_backlogs};
use super::{Client, Reader, SegmentHandle};
use crate::segment::{Activity, ClientId, ConsumerRef, Cursor, Flow};

pub struct Report {
    pub stats: TopicStats,
    pub activity: Activity,
}

impl Driver {
    fn flow_of(&self, id: ClientId) -> Flow {
        match self.in_flight.clients.get(&id) {
            Some(Client::Consumer { flow, .. }) => *flow.lock(),
            _ => Flow::default(),
        }
    }
}

impl SegmentHandle {
    pub async fn report(&self) -> Result<Report> {
        let describe = |driver: &Driver| {
            let stats = driver.segment.stats(&|id| driver.flow_of(id));
            let report = Report { stats, activity: driver.segment.activity() };
            let earlier = driver.segment.predecessors().to_vec();
            (report, driver.measure(), driver.last_publish(), driver.segment.view(), earlier)
        };
        let (mut report, measuring, last_publish, view, earlier) = self.look(describe).await?;
        let (stats, measured) = (&mut report.stats, measuring.await?);
        stats.publish_rate_limited_times = self.pace.waits();
        stats.owner_broker = self.runtime.info.any_http_address().to_owned();
        (stats.storage_size, stats.backlog_size) = (measured.storage_size, measured.backlog_size);
        stats.last_publish_time_stamp = last_publish.time(&self.reader(view)).await?;
        self.runtime.add_offload_stats(&self.key, stats)?;
        add_backlogs(stats, &measured.backlogs, self.runtime.clock.now().wall);
        self.runtime.excuse_unvisited(stats, &earlier);
        self.runtime.add_peers_health(stats);
        Ok(report)
    }

    /// Its subscription's, with no other consumer in them.
    pub async fn consumer_stats(&self, consumer: ConsumerRef) -> Result<SubscriptionStats> {
        let name = consumer.subscription.clone();
        let describe = move |driver: &Driver| {
            Some((
                driver.segment.consumer_stats(&consumer, &|id| driver.flow_of(id))?,
                driver.measure(),
            ))
        };
        let (mut stats, measuring) = self
            .look(describe)
            .await?
            .ok_or_else(|| Error::unavailable("the consumer is detached"))?;
        stats.msg_backlog = measuring.await?.backlogs.get(&name).map_or(0, |it| it.messages);
        Ok(stats)
    }

    pub async fn is_used_without_schema(&self) -> Result<bool> {
        self.query(|driver| Ok(driver.segment.is_used_without_schema())).await
    }

    /// About how many messages a second pass through it.
    pub async fn busyness(&self) -> Result<u64> {
        self.look(|driver| driver.segment.busyness()).await
    }

    /// The messages and the bytes that have come in or gone out since it was loaded.
    pub async fn traffic(&self) -> Result<(u64, u64)> {
        self.look(|driver| driver.segment.traffic()).await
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
