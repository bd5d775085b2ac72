//! What a segment can say of its traffic and its clients from memory.

use std::sync::Arc;

use geminga_proto::v1::policies::BacklogQuota;
use geminga_proto::v1::topic_stats::{
    Consumer as ConsumerStats, Publisher, Subscription as SubscriptionStats,
};
use geminga_proto::v1::{AccessMode, Explanation, Policies, SubscriptionType, TopicStats};
use geminga_proto::{Result, build};

use super::subscriptions::{Consumers, MessageAt, Subscription, type_name};
use super::traffic::Inflow;
use super::{Activity, ClientId, ConsumerRef, Cursor, ProducerOptions, Restored, Segment};
use crate::model::records::Summary;
use crate::model::time::rfc3339;
use crate::model::{Lane, SegmentKey};

/// What only a consumer's front end knows.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    /// How many more messages it would accept.
    pub permits: i64,
    /// When it last gave some.
    pub granted_at: u64,
}

type FlowOf<'a> = dyn Fn(ClientId) -> Flow + 'a;

impl Segment {
    /// Without the sizes, backlogs and times that take reading.
    pub fn stats(&self, flow: &FlowOf) -> TopicStats {
        let traffic = &self.cx.traffic;
        let mut stats = stats_of_policies(&self.cx.topic.policies);
        (stats.msg_rate_in, stats.msg_in_counter) =
            (traffic.messages_in.per_second, traffic.messages_in.total);
        (stats.msg_throughput_in, stats.bytes_in_counter) =
            (traffic.bytes_in.per_second, traffic.bytes_in.total);
        (stats.msg_rate_out, stats.msg_out_counter) =
            (traffic.out.messages.per_second, traffic.out.messages.total);
        (stats.msg_throughput_out, stats.bytes_out_counter) =
            (traffic.out.bytes.per_second, traffic.out.bytes.total);
        stats.average_msg_size =
            traffic.bytes_in.total as f64 / traffic.messages_in.total.max(1) as f64;
        stats.msg_chunk_published = traffic.has_chunks;
        stats.topic_creation_time_stamp = self.cx.topic.created_at;
        stats.topic_epoch = self.producers.topic_epoch;
        stats.waiting_publishers = self.producers.waiting_count() as u64;
        self.add_transaction_counts(&mut stats);
        self.cx.data.copies.add_to(&mut stats);
        self.subscriptions.add_links_to(&mut stats);
        stats.publishers = self.producers.iter().map(describe_producer).collect();
        for (name, subscription) in self.subscriptions.iter() {
            let mut described = describe_subscription(subscription, flow);
            let hindrances = subscription.hindrances(&self.cx);
            described.lag_cause = hindrances.first().map(|it| it.cause().name().to_owned());
            let stuck_for = hindrances.iter().find_map(|it| it.stuck_for(self.cx.now));
            described.stuck_message_seconds = stuck_for.unwrap_or_default().as_secs();
            stats.non_contiguous_deleted_messages_ranges +=
                described.non_contiguous_deleted_messages_ranges;
            stats.subscriptions.insert(name.to_string(), described);
        }
        stats
    }

    /// Its subscription's, with no other consumer in them.
    pub fn consumer_stats(
        &self,
        consumer: &ConsumerRef,
        flow: &FlowOf,
    ) -> Option<SubscriptionStats> {
        let subscription = self.subscriptions.get(&consumer.subscription)?;
        let consumers = subscription.consumers.as_ref()?;
        Some(build!(SubscriptionStats {
            r#type: type_name(consumers.dispatcher.kind).to_owned(),
            msg_rate_expired: subscription.expired.per_second,
            consumers: vec![describe_consumer(consumers, consumer.id, flow)?],
        }))
    }

    /// The older segments that share a slot with it.
    pub fn predecessors(&self) -> &[SegmentKey] {
        &self.cx.topic.lineage.predecessors
    }

    pub fn activity(&self) -> Activity {
        self.cx.traffic.activity()
    }

    /// Without the backlog and the keys, which take reading.
    pub fn explain(&self, name: &str) -> Result<(Explanation, Vec<Option<MessageAt>>)> {
        self.require_storage()?;
        let subscription = self.subscriptions.existing(name)?;
        let hindrances = subscription.hindrances(&self.cx);
        let findings = hindrances.iter().map(|it| subscription.describe(&self.cx, it));
        let (findings, messages) = findings.unzip();
        let explanation = build!(Explanation {
            last_acked_timestamp: subscription.traffic.last_acked_at,
            last_consumed_timestamp: subscription.traffic.last_sent_at,
            has_consumers: subscription.consumers.is_some(),
            findings,
        });
        Ok((explanation, messages))
    }

    /// About how many messages a second pass through it.
    pub fn busyness(&self) -> u64 {
        self.cx.traffic.messages_in.lately() + self.cx.traffic.out.messages.lately()
    }

    /// The messages and the bytes that have come in or gone out since it was loaded.
    pub fn traffic(&self) -> (u64, u64) {
        let it = &self.cx.traffic;
        (it.messages_in.total + it.out.messages.total, it.bytes_in.total + it.out.bytes.total)
    }

    /// With its generation.
    pub fn cursor(&self, subscription: &str) -> Result<(&Cursor, u64)> {
        self.subscriptions.existing(subscription).map(|it| (&it.cursor, it.generation))
    }
}

impl Restored {
    /// Of each subscription of a closed segment: its name, its id, and its stats without the backlog.
    pub fn subscription_stats(
        mut self,
        summary: &Summary,
    ) -> Vec<(String, Option<u64>, SubscriptionStats)> {
        let describe = |(name, it): (&Arc<str>, &mut Subscription)| {
            it.restore_idle_since(&summary.idle_since, summary.active_at);
            (name.to_string(), it.id(), describe_subscription(it, &|_| Flow::default()))
        };
        self.subscriptions.iter_mut().map(describe).collect()
    }
}

/// What follows from the policies alone.
pub fn stats_of_policies(policies: &Policies) -> TopicStats {
    let limit =
        |quota: Option<BacklogQuota>| quota.and_then(|it| it.limit.try_into().ok()).unwrap_or(-1);
    build!(TopicStats {
        deduplication_status: if policies.deduplication() { "Enabled" } else { "Disabled" }
            .to_owned(),
        backlog_quota_limit_size: limit(policies.backlog_bytes),
        backlog_quota_limit_time: limit(policies.backlog_seconds),
    })
}

fn describe_producer((options, traffic): (&ProducerOptions, &Inflow)) -> Publisher {
    let access_mode = match options.access {
        AccessMode::Shared => "Shared",
        AccessMode::Exclusive => "Exclusive",
        AccessMode::WaitForExclusive => "WaitForExclusive",
        AccessMode::ExclusiveWithFencing => "ExclusiveWithFencing",
    };
    build!(Publisher {
        producer_name: Lane::name_in(&options.name).to_owned(),
        producer_id: options.client.id,
        access_mode: access_mode.to_owned(),
        address: options.client.address.clone(),
        connected_since: rfc3339(options.client.connected_at),
        client_version: options.client.version.clone(),
        metadata: options.client.metadata.clone(),
        is_legacy: options.client.is_legacy,
        follows_layout: options.client.follows_layout,
        encrypts: options.encrypts,
        msg_rate_in: traffic.messages.per_second,
        msg_throughput_in: traffic.bytes.per_second,
        average_msg_size: traffic.bytes.total as f64 / traffic.messages.total.max(1) as f64,
        chunked_message_rate: traffic.chunked.per_second,
    })
}

fn describe_subscription(subscription: &Subscription, flow: &FlowOf) -> SubscriptionStats {
    let Subscription { traffic, expired, .. } = subscription;
    let mut stats = build!(SubscriptionStats {
        is_durable: subscription.is_durable(),
        is_replicated: subscription.is_replicated(),
        msg_rate_out: traffic.messages.per_second,
        msg_throughput_out: traffic.bytes.per_second,
        msg_rate_redeliver: traffic.redelivered.per_second,
        message_ack_rate: traffic.acked.per_second,
        chunked_message_rate: traffic.chunked.per_second,
        msg_out_counter: traffic.messages.total,
        bytes_out_counter: traffic.bytes.total,
        msg_rate_expired: expired.per_second,
        msg_expired: expired.total,
        total_msg_expired: expired.total,
        last_expire_timestamp: subscription.last_expired_at,
        last_acked_timestamp: traffic.last_acked_at,
        last_consumed_timestamp: traffic.last_sent_at,
        last_mark_delete_advanced_timestamp: subscription.last_advanced_at,
        non_contiguous_deleted_messages_ranges: subscription.cursor.acked_ranges().count() as u64,
        subscription_properties: subscription.properties().clone(),
        idle_since_timestamp: subscription.idle_since(),
    });
    let Some(consumers @ Consumers { dispatcher, attached, .. }) =
        subscription.consumers.as_deref()
    else {
        return stats;
    };
    stats.r#type = type_name(dispatcher.kind).to_owned();
    stats.msg_delayed = dispatcher.delayed_count() as u64;
    stats.msg_in_replay = dispatcher.waiting() as u64 - stats.msg_delayed;
    stats.unacked_messages = dispatcher.members().map(|member| member.unacked).sum();
    stats.blocked_subscription_on_unacked_msgs = dispatcher.is_full();
    stats.active_consumer_name = dispatcher.active().map(|id| attached[&id].options.shown_name());
    stats.consumers =
        dispatcher.members().filter_map(|it| describe_consumer(consumers, it.id, flow)).collect();
    let flows = stats.consumers.iter().map(|it| it.last_consumed_flow_timestamp);
    stats.last_consumed_flow_timestamp = flows.max().unwrap_or(0);
    if let Some(member) =
        dispatcher.members().next().filter(|_| dispatcher.kind == SubscriptionType::KeyShared)
    {
        let mode = if member.sticky_ranges.is_empty() { "AUTO_SPLIT" } else { "STICKY" };
        stats.key_shared_mode = Some(mode.to_owned());
        stats.allow_out_of_order_delivery = member.is_unordered;
    }
    stats
}

fn describe_consumer(consumers: &Consumers, id: ClientId, flow: &FlowOf) -> Option<ConsumerStats> {
    let member = consumers.dispatcher.member(id)?;
    let consumer = consumers.attached.get(&id)?;
    let (client, traffic, flow) = (&consumer.options.client, &consumer.traffic, flow(id));
    let ranges = member.sticky_ranges.iter().map(|it| format!("[{}, {}]", it.start(), it.end()));
    Some(build!(ConsumerStats {
        consumer_name: consumer.options.shown_name(),
        available_permits: flow.permits,
        unacked_messages: member.unacked,
        blocked_consumer_on_unacked_msgs: consumers.dispatcher.is_blocked(member),
        address: client.address.clone(),
        connected_since: rfc3339(client.connected_at),
        client_version: client.version.clone(),
        metadata: client.metadata.clone(),
        is_legacy: client.is_legacy,
        follows_layout: client.follows_layout,
        app_id: client.role.as_deref().map(str::to_owned),
        key_hash_ranges: ranges.collect(),
        msg_rate_out: traffic.messages.per_second,
        msg_throughput_out: traffic.bytes.per_second,
        msg_rate_redeliver: traffic.redelivered.per_second,
        message_ack_rate: traffic.acked.per_second,
        chunked_message_rate: traffic.chunked.per_second,
        msg_out_counter: traffic.messages.total,
        bytes_out_counter: traffic.bytes.total,
        avg_messages_per_entry: traffic.messages.total / traffic.entries.max(1),
        last_acked_timestamp: traffic.last_acked_at,
        last_consumed_timestamp: traffic.last_sent_at,
        last_consumed_flow_timestamp: flow.granted_at,
    }))
}
