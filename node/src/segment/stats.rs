//! What a segment can say of itself from memory.

use std::sync::Arc;

use geminga_proto::v1::topic_stats::{
    Consumer as ConsumerStats, Publisher, Subscription as SubscriptionStats,
};
use geminga_proto::v1::{AccessMode, InternalStats, Policies, TopicStats, internal_stats};
use geminga_proto::{Position, Result, build};
use geminga_storage::LogIndex;

use super::subscriptions::{Consumers, Subscription, type_name};
use super::{
    ClientId, ConsumerOptions, ConsumerRef, Cursor, LATENCY_BUCKETS, ProducerOptions, Restored,
    Segment,
};
use crate::model::time::rfc3339;

const RANGES_SHOWN: usize = 100;

/// How many more messages a consumer would accept, which only its front end knows.
type PermitsOf<'a> = dyn Fn(ClientId) -> i64 + 'a;

impl Segment {
    /// Without the sizes, backlogs and times that take reading.
    pub fn stats(&self, permits: &PermitsOf) -> TopicStats {
        let traffic = &self.cx.traffic;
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
            deduplication_status: deduplication_status(&self.cx.topic.policies),
            topic_creation_time_stamp: self.cx.topic.created_at,
            publishers: self.producers.options().map(describe_producer).collect(),
            subscriptions: self
                .subscriptions
                .iter()
                .map(|(name, it)| (name.to_string(), describe_subscription(it, permits)))
                .collect(),
        })
    }

    /// With its subscription's type.
    pub fn consumer_stats(
        &self,
        consumer: &ConsumerRef,
        permits: &PermitsOf,
    ) -> Option<(ConsumerStats, &'static str)> {
        let consumers = self.subscriptions.get(&consumer.subscription)?.consumers.as_ref()?;
        Some((
            describe_consumer(consumers, consumer.id, permits)?,
            type_name(consumers.dispatcher.kind),
        ))
    }

    /// Without the ledgers, whose sizes take reading.
    pub fn internal_stats(&self) -> InternalStats {
        let state = if self.cx.data.is_sealed() { "Terminated" } else { "LedgerOpened" };
        describe_log(&self.cx.data.index, self.subscriptions.iter(), state)
    }

    /// Entries a minute, in each of the latency buckets.
    pub fn write_latencies(&self) -> [f64; LATENCY_BUCKETS.len()] {
        self.cx.traffic.writes_per_minute()
    }

    /// About how many messages a second pass through it.
    pub fn busyness(&self) -> u64 {
        self.cx.traffic.messages_in.lately() + self.cx.traffic.out.messages.lately()
    }

    /// With its generation.
    pub fn cursor(&self, subscription: &str) -> Result<(&Cursor, u64)> {
        self.subscriptions.existing(subscription).map(|it| (&it.cursor, it.generation))
    }
}

impl Restored {
    /// Without the ledgers, whose sizes take reading.
    pub fn internal_stats(&self, data: &LogIndex, is_sealed: bool) -> InternalStats {
        describe_log(
            data,
            self.subscriptions.iter(),
            if is_sealed { "Terminated" } else { "Closed" },
        )
    }
}

fn describe_log<'a>(
    log: &LogIndex,
    subscriptions: impl Iterator<Item = (&'a Arc<str>, &'a Subscription)>,
    state: &str,
) -> InternalStats {
    build!(InternalStats {
        number_of_entries: log.end() - log.start(),
        last_confirmed_entry: show_before(log, log.end()),
        state: state.to_owned(),
        cursors: subscriptions
            .map(|(name, it)| (name.to_string(), describe_cursor(log, it)))
            .collect(),
    })
}

pub fn deduplication_status(policies: &Policies) -> String {
    if policies.deduplication == Some(true) { "Enabled" } else { "Disabled" }.to_owned()
}

fn describe_producer(options: &ProducerOptions) -> Publisher {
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
        connected_since: rfc3339(options.client.connected_at),
        client_version: options.client.version.clone(),
        metadata: options.client.metadata.clone(),
        is_legacy: options.client.is_legacy,
    })
}

fn describe_subscription(subscription: &Subscription, permits: &PermitsOf) -> SubscriptionStats {
    let traffic = &subscription.traffic;
    let mut stats = build!(SubscriptionStats {
        is_durable: subscription.is_durable(),
        msg_rate_out: traffic.messages.per_second,
        msg_throughput_out: traffic.bytes.per_second,
        msg_rate_redeliver: traffic.redelivered.per_second,
        msg_out_counter: traffic.messages.total,
        bytes_out_counter: traffic.bytes.total,
    });
    if let Some(consumers @ Consumers { dispatcher, attached, .. }) =
        subscription.consumers.as_deref()
    {
        stats.r#type = type_name(dispatcher.kind).to_owned();
        stats.msg_delayed = dispatcher.delayed_count() as u64;
        stats.unacked_messages = dispatcher.members().map(|member| member.unacked).sum();
        stats.active_consumer_name =
            dispatcher.active().map(|id| shown_name(&attached[&id].options));
        stats.consumers = dispatcher
            .members()
            .filter_map(|it| describe_consumer(consumers, it.id, permits))
            .collect();
    }
    stats
}

/// A consumer of the SDK that has no name is told apart by its instance, on every partition alike.
fn shown_name(options: &ConsumerOptions) -> String {
    match options.name.is_empty() && !options.client.is_legacy {
        true => format!("{:016x}", options.attachment.instance),
        false => options.name.clone(),
    }
}

fn describe_consumer(
    consumers: &Consumers,
    id: ClientId,
    permits: &PermitsOf,
) -> Option<ConsumerStats> {
    let member = consumers.dispatcher.member(id)?;
    let consumer = consumers.attached.get(&id)?;
    let client = &consumer.options.client;
    Some(build!(ConsumerStats {
        consumer_name: shown_name(&consumer.options),
        available_permits: permits(id),
        unacked_messages: member.unacked,
        blocked_consumer_on_unacked_msgs: consumers.dispatcher.is_blocked(member),
        address: client.address.clone(),
        connected_since: rfc3339(client.connected_at),
        client_version: client.version.clone(),
        metadata: client.metadata.clone(),
        is_legacy: client.is_legacy,
    }))
}

/// The position of the entry before `offset`, with Pulsar's -1 where there is none.
fn show_before(log: &LogIndex, offset: u64) -> String {
    match (offset.checked_sub(1).and_then(|last| log.position(last)), log.ledgers().next()) {
        (Some(position), _) => position.to_string(),
        (None, Some((ledger, _))) => format!("{ledger}:-1"),
        (None, None) => "-1:-1".to_owned(),
    }
}

fn describe_cursor(log: &LogIndex, subscription: &Subscription) -> internal_stats::Cursor {
    let cursor: &Cursor = &subscription.cursor;
    let read = cursor
        .next_unacked(subscription.consumers.as_ref().map_or(0, |it| it.dispatcher.next_offset()))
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
        mark_delete_position: show_before(log, cursor.first_unacked()),
        read_position: log
            .position(read)
            .or_else(after_last)
            .map_or("-1:0".to_owned(), |it| it.to_string()),
        individually_deleted_messages: format!("[{}]", ranges.join(",")),
    })
}
