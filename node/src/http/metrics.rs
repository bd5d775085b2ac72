//! `/metrics`. The node's own series come from the recorder. Those of topics are written at each
//! scrape, so that a closed topic leaves none behind.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures::StreamExt;
use geminga_proto::v1::TopicStats;
use geminga_proto::v1::topic_stats::Subscription;
use geminga_raft::blocking;
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};

use super::Node;
use crate::broker::Broker;
use crate::segment::{LATENCY_BUCKETS, Report, SegmentHandle};

const SECONDS_BUCKETS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
const REPORTS_AT_ONCE: usize = 256;
/// Topics that have not answered by then are left out. Prometheus gives up after ten seconds.
const SCRAPE_TIME: Duration = Duration::from_secs(5);

/// The node's own series, after `geminga_`. The suffix says which kind each is.
const NODE_SERIES: &[(&str, &str)] = &[
    ("messages_in_total", "Messages stored in the topics owned here."),
    ("bytes_in_total", "Bytes stored in the topics owned here."),
    ("messages_out_total", "Messages sent to consumers."),
    ("publish_seconds", "From accepting a send to its quorum."),
    ("loaded_topics", "Topics and partitions in memory here."),
    ("cache_bytes", "Entries held for consumers at the tail."),
    ("unconfirmed_bytes", "Entries that await their quorum."),
    ("idle_closes_total", "Topics and partitions closed as inactive."),
    ("inactive_deletions_total", "Topics and partitions deleted as inactive."),
    ("sweeper_visits_total", "Loads to recover a topic or apply its policies."),
    ("takeovers_total", "Topics and partitions taken from an owner that did not close them."),
    ("ledgers_recovered_total", "Open ledgers fenced and closed."),
    ("sessions_expired_total", "Silent nodes whose session this node ended."),
    ("ready", "1 if the node can serve."),
    ("connections_refused_total", "Connections that were over a limit."),
    ("connections_shed_total", "Connections closed for holding too much in flight."),
    ("in_flight_bytes", "What clients' connections hold, of a quarter of the node's memory."),
    ("rebalanced_total", "Topics and partitions unloaded for another node to own."),
    (
        "under_replicated_ledgers",
        "The cluster's ledgers that lack a copy, as far as this node knows.",
    ),
    ("repaired_bytes_total", "Bytes copied here by repair."),
    ("scrubbed_bytes_total", "Bytes verified by the scrub."),
    ("disk_free_bytes", "Free space on the data directory's disk."),
    ("disk_total_bytes", "The size of that disk."),
    ("disk_full", "1 if that disk is down to its reserve."),
    ("bookie_commit_seconds", "Journal writes, each with one sync."),
    ("bookie_written_bytes_total", "Bytes written to the journal."),
    ("bookie_reads_total", "Reads of stored entries."),
    ("bookie_read_errors_total", "Reads that found a damaged copy."),
    ("bookie_deleted_ledgers_total", "Ledgers deleted from this node."),
    ("raft_term", "The current Raft term."),
    ("raft_is_leader", "1 if this node leads Raft."),
    ("raft_applied_index", "The last Raft entry applied."),
    ("raft_purged_index", "The last Raft entry dropped behind a snapshot."),
    ("raft_proposal_seconds", "From proposing metadata writes to applying them."),
    ("raft_transactions_total", "Metadata writes made by this node."),
    ("raft_snapshots_installed_total", "Snapshots received from a leader."),
];

/// A name, its help, and how to get its value.
type Series<T> = (&'static str, &'static str, fn(&T) -> f64);

const TOPIC_SERIES: &[Series<TopicStats>] = &[
    ("pulsar_producers_count", "Attached producers.", |it| it.publishers.len() as f64),
    ("pulsar_consumers_count", "Attached consumers.", |it| sum(it, |it| it.consumers.len() as u64)),
    ("pulsar_subscriptions_count", "Subscriptions.", |it| it.subscriptions.len() as f64),
    ("pulsar_rate_in", "Messages in, per second.", |it| it.msg_rate_in),
    ("pulsar_rate_out", "Messages out, per second.", |it| it.msg_rate_out),
    ("pulsar_throughput_in", "Bytes in, per second.", |it| it.msg_throughput_in),
    ("pulsar_throughput_out", "Bytes out, per second.", |it| it.msg_throughput_out),
    ("pulsar_in_messages_total", "Messages in, since the load.", |it| it.msg_in_counter as f64),
    ("pulsar_in_bytes_total", "Bytes in, since the load.", |it| it.bytes_in_counter as f64),
    ("pulsar_storage_size", "Bytes of one copy.", |it| it.storage_size as f64),
    ("pulsar_storage_backlog_size", "Bytes from the oldest unacked message on.", |it| {
        it.backlog_size as f64
    }),
    ("pulsar_msg_backlog", "Unacked messages of all subscriptions.", |it| {
        sum(it, |it| it.msg_backlog)
    }),
    ("geminga_topic_creation_timestamp_seconds", "When the topic was created.", |it| {
        it.topic_creation_time_stamp as f64 / 1e3
    }),
    (
        "geminga_topic_last_publish_timestamp_seconds",
        "The last message's publish time, or 0.",
        |it| it.last_publish_time_stamp as f64 / 1e3,
    ),
];

const SUBSCRIPTION_SERIES: &[Series<Subscription>] = &[
    ("pulsar_subscription_back_log", "Unacked messages.", |it| it.msg_backlog as f64),
    ("pulsar_subscription_delayed", "Messages held until their time.", |it| it.msg_delayed as f64),
    ("pulsar_subscription_unacked_messages", "Sent and not yet acked.", |it| {
        it.unacked_messages as f64
    }),
    ("pulsar_subscription_consumers_count", "Attached consumers.", |it| it.consumers.len() as f64),
    ("pulsar_subscription_msg_rate_out", "Messages out, per second.", |it| it.msg_rate_out),
    ("pulsar_subscription_msg_throughput_out", "Bytes out, per second.", |it| {
        it.msg_throughput_out
    }),
    ("pulsar_subscription_msg_rate_redeliver", "Messages sent again, per second.", |it| {
        it.msg_rate_redeliver
    }),
    ("pulsar_out_messages_total", "Messages out, since the load.", |it| it.msg_out_counter as f64),
    ("pulsar_out_bytes_total", "Bytes out, since the load.", |it| it.bytes_out_counter as f64),
];

fn sum(stats: &TopicStats, value: fn(&Subscription) -> u64) -> f64 {
    stats.subscriptions.values().map(value).sum::<u64>() as f64
}

/// Every series exists from the start, so that its first change shows as one.
pub fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), SECONDS_BUCKETS)?
        .install_recorder()?;
    for &(name, help) in NODE_SERIES {
        let name = format!("geminga_{name}");
        if name.ends_with("_total") {
            metrics::describe_counter!(name.clone(), help);
            _ = metrics::counter!(name);
        } else if name.ends_with("_seconds") {
            metrics::describe_histogram!(name.clone(), help);
            _ = metrics::histogram!(name);
        } else {
            metrics::describe_gauge!(name.clone(), help);
            _ = metrics::gauge!(name);
        }
    }
    Ok(handle)
}

pub async fn scrape(State(node): State<Node>) -> impl IntoResponse {
    node.replica.record_metrics();
    if let Some(broker) = node.broker.get() {
        broker.record_metrics().await;
    }
    let mut text = node.metrics.render();
    if let Some(broker) = node.broker.get().filter(|broker| broker.settings.topic_metrics) {
        let reports = gather(broker).await;
        text = blocking(move || write_topics(text, &reports)).await;
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}

/// Each loaded segment's labels and report.
async fn gather(broker: &Arc<Broker>) -> Vec<(String, Report)> {
    let cluster = &broker.settings.cluster_name;
    let report = |segment: SegmentHandle| async move {
        let name = segment.key.name();
        let labels = format!(
            r#"cluster="{cluster}",namespace="{}",topic="{}""#,
            name.namespace(),
            escape(&name.to_string())
        );
        Some((labels, segment.report().await.ok()?))
    };
    let reports = futures::stream::iter(broker.loaded_segments())
        .map(report)
        .buffer_unordered(REPORTS_AT_ONCE);
    reports
        .take_until(tokio::time::sleep(SCRAPE_TIME))
        .filter_map(std::future::ready)
        .collect()
        .await
}

fn write_topics(mut text: String, reports: &[(String, Report)]) -> String {
    for (name, help, value) in TOPIC_SERIES {
        write_family(
            &mut text,
            name,
            help,
            reports.iter().map(|(labels, it)| (labels, value(&it.stats))),
        );
    }
    for (index, (bucket, _)) in LATENCY_BUCKETS.iter().enumerate() {
        let name = format!("pulsar_storage_write_latency_{bucket}");
        let samples = reports.iter().map(|(labels, it)| (labels, it.write_latencies[index]));
        write_family(
            &mut text,
            &name,
            "Entries a minute that took this many milliseconds.",
            samples,
        );
    }
    let subscriptions: Vec<_> = (reports.iter())
        .flat_map(|(labels, report)| report.stats.subscriptions.iter().map(move |it| (labels, it)))
        .map(|(labels, (name, stats))| {
            (format!(r#"{labels},subscription="{}""#, escape(name)), stats)
        })
        .collect();
    for (name, help, value) in SUBSCRIPTION_SERIES {
        write_family(
            &mut text,
            name,
            help,
            subscriptions.iter().map(|(labels, it)| (labels, value(it))),
        );
    }
    text
}

fn write_family<'a>(
    text: &mut String,
    name: &str,
    help: &str,
    samples: impl ExactSizeIterator<Item = (&'a String, f64)>,
) {
    let kind = match name.rsplit('_').next() {
        Some("total") => "counter",
        // Pulsar's names, but Prometheus keeps that suffix for histograms.
        Some("count") => "untyped",
        _ => "gauge",
    };
    if samples.len() > 0 {
        _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }
    for (labels, value) in samples {
        // A rate that has died away would otherwise run to hundreds of digits.
        _ = writeln!(text, "{name}{{{labels}}} {}", (value * 1e3).round() / 1e3);
    }
}

/// Names hold no control characters, so no line feed.
fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#)
}
