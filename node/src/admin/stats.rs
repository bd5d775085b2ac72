//! A topic's stats, from the owners of its segments.

use futures::FutureExt;
use geminga_proto::v1::topic_stats::{Replicator, Subscription};
use geminga_proto::v1::{self, TopicStats};
use geminga_proto::{Result, build};

use super::Admin;
use crate::cluster::forwarded;
use crate::model::Topic;
use crate::runtime::{Inspection, Owner, PATIENCE, on_owners};

impl Admin {
    pub async fn get_topic_stats(&self, request: v1::TopicRequest) -> Result<v1::PartitionedStats> {
        let topic = self.topic(&request.topic).await?;
        self.owners().across_prunes(topic, |topic| self.stats_of(topic, &request)).await
    }

    async fn stats_of(
        &self,
        topic: Topic,
        request: &v1::TopicRequest,
    ) -> Result<v1::PartitionedStats> {
        let mut each = self.owners().stats_of(topic.segments(), request).await?;
        if topic.is_single() {
            return Ok(build!(v1::PartitionedStats { total: each.pop() }));
        }
        let names = topic.segments().into_iter().map(|key| key.name().to_string());
        let nothing = build!(TopicStats {
            last_publish_time_stamp: topic.record.pruned_publish_time,
            oldest_backlog_message_age_seconds: -1
        });
        let total = Some(each.iter().fold(nothing, add_stats));
        Ok(build!(v1::PartitionedStats { total, partitions: names.zip(each).collect() }))
    }

    pub async fn get_internal_stats(&self, request: v1::TopicRequest) -> Result<v1::InternalStats> {
        let topic = self.topic(&request.topic).await?;
        let mut stats = on_owners!(
            self.owners(),
            get_internal_stats(request),
            vec![topic.only_segment()?],
            PATIENCE,
            |segment: Inspection| segment.internal_stats().await
        )
        .remove(0)?;
        stats.properties.clone_from(topic.properties());
        Ok(stats)
    }
}

/// Sets each of these fields of `$total` to what `$combine` makes of it and `$part`'s.
macro_rules! combine {
    ($total:ident, $part:ident, $combine:expr; $($field:ident)*) => {
        $($total.$field = $combine(std::mem::take(&mut $total.$field), Clone::clone(&$part.$field));)*
    };
}

fn sum<T: std::ops::Add<Output = T>>(total: T, part: T) -> T {
    total + part
}

fn latest<T>(_: T, part: T) -> T {
    part
}

/// Of times, for which 0 is none.
fn earliest(total: u64, part: u64) -> u64 {
    [total, part].into_iter().filter(|&time| time > 0).min().unwrap_or(0)
}

fn add_stats(mut total: TopicStats, part: &TopicStats) -> TopicStats {
    if part.oldest_backlog_message_age_seconds > total.oldest_backlog_message_age_seconds {
        combine!(total, part, latest; oldest_backlog_message_age_seconds oldest_backlog_message_subscription_name);
    }
    combine!(total, part, sum;
        msg_rate_in msg_rate_out msg_throughput_in msg_throughput_out storage_size backlog_size
        msg_in_counter msg_out_counter bytes_in_counter bytes_out_counter
        waiting_publishers publish_rate_limited_times non_contiguous_deleted_messages_ranges
        offloaded_storage_size ongoing_txn_count committed_txn_count aborted_txn_count);
    combine!(total, part, latest;
        topic_creation_time_stamp deduplication_status backlog_quota_limit_size backlog_quota_limit_time);
    combine!(total, part, Ord::max;
        last_publish_time_stamp msg_chunk_published
        last_offload_ledger_id last_offload_success_time_stamp last_offload_failure_time_stamp);
    combine!(total, part, earliest; earliest_msg_publish_time_in_backlogs);
    total.average_msg_size = total.bytes_in_counter as f64 / total.msg_in_counter.max(1) as f64;
    total.publishers.extend_from_slice(&part.publishers);
    for (name, part) in &part.replicators {
        total
            .replicators
            .entry(name.clone())
            .and_modify(|total| add_replicator(total, part))
            .or_insert_with(|| part.clone());
    }
    for (name, part) in &part.subscriptions {
        let entry = total.subscriptions.entry(name.clone());
        entry
            .and_modify(|total| add_subscription(total, part))
            .or_insert_with(|| part.clone())
            .active_consumer_name = None;
    }
    total
}

fn add_replicator(total: &mut Replicator, part: &Replicator) {
    combine!(total, part, sum; msg_rate_in msg_rate_out msg_throughput_in msg_throughput_out msg_rate_expired replication_backlog msg_dropped_out msg_dropped_in);
    combine!(total, part, Ord::max; replication_delay_in_seconds last_error inbound_connection inbound_connected_since outbound_connection outbound_connected_since);
    total.connected = total.last_error.is_empty() && (total.connected || part.connected);
}

fn add_subscription(total: &mut Subscription, part: &Subscription) {
    let is_older = part.backlog_age_seconds > total.backlog_age_seconds;
    if part.lag_cause.is_some() && (is_older || total.lag_cause.is_none()) {
        total.lag_cause.clone_from(&part.lag_cause);
    }
    combine!(total, part, sum;
        msg_backlog msg_backlog_no_delayed backlog_size msg_delayed msg_in_replay unacked_messages
        msg_rate_out msg_throughput_out msg_rate_redeliver message_ack_rate chunked_message_rate
        msg_out_counter bytes_out_counter msg_rate_expired msg_expired total_msg_expired
        non_contiguous_deleted_messages_ranges);
    combine!(total, part, Ord::max;
        r#type key_shared_mode allow_out_of_order_delivery is_replicated blocked_subscription_on_unacked_msgs
        last_expire_timestamp last_acked_timestamp last_consumed_timestamp
        last_consumed_flow_timestamp last_mark_delete_advanced_timestamp backlog_age_seconds
        stuck_message_seconds);
    combine!(total, part, latest; is_durable subscription_properties);
    combine!(total, part, earliest; earliest_msg_publish_time_in_backlog);
    total.idle_since_timestamp =
        total.idle_since_timestamp.zip(part.idle_since_timestamp).map(|(a, b)| a.max(b));
    total.consumers.extend_from_slice(&part.consumers);
}
