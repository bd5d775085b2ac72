//! Questions about a loaded segment: stats, its last message, and what a cursor has left.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::v1::topic_stats::{
    Consumer as ConsumerStats, Publisher, Subscription as SubscriptionStats,
};
use geminga_proto::v1::{AccessMode, InternalStats, Policies, TopicStats, internal_stats};
use geminga_proto::{Error, MessageId, Position, Result, build};
use geminga_storage::LogView;

use super::access::AttachedProducer;
use super::cursor::Cursor;
use super::delivery::read_window;
use super::dispatcher::Token;
use super::measure::trimmed_meanwhile;
use super::search::{Ruler, nth_stored, nth_unacked};
use super::subscription::{Session, Subscription, no_such_subscription, type_name};
use super::{Consumer, LATENCY_BUCKETS, Segment, SegmentHandle, chunk_reader, envelope};
use crate::memory::Payer;

const RANGES_SHOWN: usize = 100;

pub struct Report {
    pub stats: TopicStats,
    /// Entries a minute, in each of the latency buckets.
    pub write_latencies: [f64; LATENCY_BUCKETS.len()],
}

impl SegmentHandle {
    pub async fn report(&self) -> Result<Report> {
        let describe = |segment: &mut Segment| {
            let report = Report {
                stats: segment.stats_in_memory(),
                write_latencies: segment.traffic.writes_per_minute(),
            };
            (
                report,
                segment.measure(),
                segment.last_publish.clone(),
                segment.data.log.view().clone(),
            )
        };
        let (mut report, measured, last_publish, log) = self.look(describe).await?;
        let (stats, measured) = (&mut report.stats, measured.await?);
        (stats.storage_size, stats.backlog_size) = (measured.storage_size, measured.backlog_size);
        stats.last_publish_time_stamp = last_publish.time(&log).await?;
        for (name, subscription) in &mut stats.subscriptions {
            subscription.msg_backlog = measured.backlogs.get(&**name).copied().unwrap_or(0);
        }
        Ok(report)
    }

    pub async fn last_publish_time(&self) -> Result<u64> {
        let (last_publish, log) =
            self.look(|it| (it.last_publish.clone(), it.data.log.view().clone())).await?;
        last_publish.time(&log).await
    }

    pub async fn internal_stats(&self) -> Result<InternalStats> {
        let describe = |segment: &mut Segment| {
            let log = segment.data.log.view();
            let state = if segment.record.is_sealed { "Terminated" } else { "LedgerOpened" };
            let mut stats = describe_log(log, &segment.subscriptions, state);
            stats.entries_added_counter = log.end() - segment.end_at_load;
            segment.require_storage().map(|()| (stats, log.clone(), segment.marks.covered))
        };
        let (stats, log, known) = self.look(describe).await??;
        measure_ledgers(stats, Ruler { log: &log, known }).await
    }

    /// The last message that a reader would get, and whether its entry is a batch. A compacted
    /// reader gives its subscription's name.
    pub async fn last_message(
        &self,
        compacted_for: Option<&str>,
    ) -> Result<Option<(MessageId, bool)>> {
        let name = compacted_for.map(str::to_owned);
        let look = move |segment: &mut Segment| {
            let compacted = name
                .and_then(|name| segment.compaction.awaited_by(segment.subscriptions.get(&*name)));
            let log = segment.data.log.view();
            let last = segment
                .chunks
                .early
                .last_other(log.start()..log.end())
                .filter(|_| !segment.is_volatile);
            Ok((log.clone(), compacted, last))
        };
        let (log, compacted, last) = self.query(look).await?;
        let last = compacted
            .as_ref()
            .filter(|compacted| last < Some(compacted.horizon))
            .map_or(last, |compacted| compacted.last_kept());
        let Some(last) = last else { return Ok(None) };
        let position = log.position(last).or_else(|| compacted.as_ref()?.position(last));
        let window = read_window(log, compacted, last).await.map_err(trimmed_meanwhile)?;
        let (Some(position), Some((_, stored, kept))) = (position, window.first()) else {
            return Ok(None);
        };
        let entry = geminga_proto::entry::Entry::parse(envelope::unwrap(stored)?.1)?;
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
        let (workers, payer) = (&self.broker.workers, Payer::from(&self.key.topic));
        let _turn = workers.begin_scan(&payer).await;
        let (log, found, place) = if name.is_empty() {
            let log =
                self.query(|it| it.require_storage().map(|()| it.data.log.view().clone())).await?;
            let found = nth_stored(&log, skipped, from_latest).await;
            (log, found, "topic")
        } else if from_latest {
            return Err(Error::invalid("a backlog is counted from its oldest message"));
        } else {
            let (log, early, cursor, _) = self.cursor_of(name).await?;
            let found = nth_unacked(&log, &cursor, &early, skipped).await;
            (log, found, "backlog")
        };
        let found = found
            .map_err(trimmed_meanwhile)?
            .and_then(|found| Some((log.position(found.offset)?, found)));
        let (at, found) = found.ok_or_else(|| {
            Error::not_found(format!("the {place} has fewer than {position} messages"))
        })?;
        let entry = match &found.links {
            Some(links) => {
                let _room =
                    workers.reserve(&payer, MAX_MESSAGE_SIZE_LIMIT.min(links.bytes as usize)).await;
                chunk_reader::join(&log, found.offset, links, found.entry).await?
            }
            None => found.entry,
        };
        Ok((MessageId::new(self.key.id, at, found.batch_index, found.batch_size), entry))
    }
}

impl SegmentHandle {
    /// The last entry of a subscription's acked prefix, if the log still has it.
    pub async fn mark_delete_position(&self, name: Arc<str>) -> Result<Option<Position>> {
        self.query(move |segment| {
            let subscription =
                segment.subscriptions.get(&name).ok_or_else(|| no_such_subscription(&name))?;
            Ok(subscription
                .cursor
                .floor()
                .checked_sub(1)
                .and_then(|last| segment.data.log.view().position(last)))
        })
        .await
    }
}

impl Consumer {
    /// This consumer's stats, and its subscription's type and backlog.
    pub fn stats(
        &self,
    ) -> impl Future<Output = Result<(ConsumerStats, &'static str, u64)>> + use<> {
        let (handle, name, token) = (self.segment.clone(), self.subscription.clone(), self.token);
        async move {
            let subscription = name.clone();
            let look = move |segment: &mut Segment| {
                let session = segment.subscriptions.get(&subscription)?.session.as_ref()?;
                let kind = type_name(session.dispatcher.kind);
                Some((describe_consumer(session, token)?, kind, segment.measure()))
            };
            let found = handle.look(look).await?;
            let (own, kind, measured) =
                found.ok_or_else(|| Error::unavailable("the consumer is detached"))?;
            Ok((own, kind, measured.await?.backlogs.get(&name).copied().unwrap_or(0)))
        }
    }
}

/// All but the ledgers' sizes.
pub fn describe_log(
    log: &LogView,
    subscriptions: &HashMap<Arc<str>, Subscription>,
    state: &str,
) -> InternalStats {
    build!(InternalStats {
        number_of_entries: log.end() - log.start(),
        last_confirmed_entry: show_before(log, log.end()),
        state: state.to_owned(),
        cursors: subscriptions
            .iter()
            .map(|(name, it)| (name.to_string(), describe_cursor(log, it)))
            .collect(),
    })
}

pub async fn measure_ledgers(mut stats: InternalStats, ruler: Ruler<'_>) -> Result<InternalStats> {
    for (ledger_id, offsets) in ruler.log.ledgers().collect::<Vec<_>>() {
        let size =
            ruler.bytes_between(offsets.start, offsets.end).await.map_err(trimmed_meanwhile)?;
        stats.total_size += size;
        stats.ledgers.push(build!(internal_stats::Ledger {
            ledger_id,
            entries: offsets.end - offsets.start,
            size
        }));
    }
    Ok(stats)
}

pub fn deduplication_status(policies: &Policies) -> String {
    if policies.deduplication == Some(true) { "Enabled" } else { "Disabled" }.to_owned()
}

impl Segment {
    fn stats_in_memory(&self) -> TopicStats {
        let traffic = &self.traffic;

        build!(TopicStats {
            msg_rate_in: traffic.messages_in.per_second,
            msg_rate_out: traffic.out.messages.per_second,
            msg_throughput_in: traffic.bytes_in.per_second,
            msg_throughput_out: traffic.out.bytes.per_second,
            msg_in_counter: traffic.messages_in.total,
            msg_out_counter: traffic.out.messages.total,
            bytes_in_counter: traffic.bytes_in.total,
            bytes_out_counter: traffic.out.bytes.total,
            average_msg_size: traffic.bytes_in.total as f64
                / traffic.messages_in.total.max(1) as f64,
            deduplication_status: deduplication_status(&self.policies),
            topic_creation_time_stamp: self.created_at,
            owner_broker: self.broker.info.any_http_address().to_owned(),
            publishers: self.producers.values().map(describe_producer).collect(),
            subscriptions: self
                .subscriptions
                .iter()
                .map(|(name, it)| (name.to_string(), describe_subscription(it)))
                .collect(),
        })
    }
}

fn describe_producer(AttachedProducer { options, .. }: &AttachedProducer) -> Publisher {
    let access_mode = match options.access {
        AccessMode::Shared => "Shared",
        AccessMode::Exclusive => "Exclusive",
        AccessMode::WaitForExclusive => "WaitForExclusive",
        AccessMode::ExclusiveWithFencing => "ExclusiveWithFencing",
    };
    build!(Publisher {
        producer_name: options.name.to_string(),
        producer_id: options.client.id,
        access_mode: access_mode.to_owned(),
        address: options.client.address.clone(),
        connected_since: options.client.connected_since.clone(),
        client_version: options.client.version.clone(),
        metadata: options.client.metadata.clone(),
        is_legacy: options.client.is_legacy,
    })
}

fn describe_subscription(subscription: &Subscription) -> SubscriptionStats {
    let traffic = &subscription.traffic;
    let mut stats = build!(SubscriptionStats {
        is_durable: subscription.is_durable(),
        msg_rate_out: traffic.messages.per_second,
        msg_throughput_out: traffic.bytes.per_second,
        msg_rate_redeliver: traffic.redelivered.per_second,
        msg_out_counter: traffic.messages.total,
        bytes_out_counter: traffic.bytes.total,
    });
    if let Some(session @ Session { dispatcher, consumers, .. }) = &subscription.session {
        stats.r#type = type_name(dispatcher.kind).to_owned();
        stats.msg_delayed = dispatcher.delayed_count() as u64;
        stats.unacked_messages = dispatcher.members().map(|member| member.unacked).sum();
        stats.active_consumer_name =
            dispatcher.active().map(|token| shown_name(&consumers[&token].options));
        stats.consumers =
            dispatcher.members().filter_map(|it| describe_consumer(session, it.token)).collect();
    }
    stats
}

/// A consumer of the SDK that has no name is told apart by its instance, on every partition alike.
fn shown_name(options: &super::ConsumerOptions) -> String {
    match options.name.is_empty() && !options.client.is_legacy {
        true => format!("{:016x}", options.attachment.instance),
        false => options.name.clone(),
    }
}

fn describe_consumer(session: &Session, token: Token) -> Option<ConsumerStats> {
    let member = session.dispatcher.member(token)?;
    let consumer = session.consumers.get(&token)?;
    let client = &consumer.options.client;
    Some(build!(ConsumerStats {
        consumer_name: shown_name(&consumer.options),
        available_permits: consumer.status.borrow().permits.load(Ordering::Relaxed),
        unacked_messages: member.unacked,
        blocked_consumer_on_unacked_msgs: session.dispatcher.is_blocked(member),
        address: client.address.clone(),
        connected_since: client.connected_since.clone(),
        client_version: client.version.clone(),
        metadata: client.metadata.clone(),
        is_legacy: client.is_legacy,
    }))
}

/// The position of the entry before `offset`, with Pulsar's -1 where there is none.
fn show_before(log: &LogView, offset: u64) -> String {
    match (offset.checked_sub(1).and_then(|last| log.position(last)), log.ledgers().next()) {
        (Some(position), _) => position.to_string(),
        (None, Some((ledger, _))) => format!("{ledger}:-1"),
        (None, None) => "-1:-1".to_owned(),
    }
}

fn describe_cursor(log: &LogView, subscription: &Subscription) -> internal_stats::Cursor {
    let cursor: &Cursor = &subscription.cursor;
    let read = cursor
        .next_unacked(subscription.session.as_ref().map_or(0, |it| it.dispatcher.next_offset()))
        .max(log.start());
    let after_last = || {
        log.ledgers()
            .last()
            .map(|(ledger, offsets)| Position { ledger, entry: offsets.end - offsets.start })
    };
    let ranges = cursor.acked_ranges().take(RANGES_SHOWN);
    let ranges: Vec<_> = ranges
        .map(|it| format!("({}..{}]", show_before(log, it.start), show_before(log, it.end)))
        .collect();
    build!(internal_stats::Cursor {
        mark_delete_position: show_before(log, cursor.floor()),
        read_position: log
            .position(read)
            .or_else(after_last)
            .map_or("-1:0".to_owned(), |it| it.to_string()),
        individually_deleted_messages: format!("[{}]", ranges.join(",")),
    })
}
