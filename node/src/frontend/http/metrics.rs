//! `/metrics`. The node's own series come from the recorder. Those of topics are written at each
//! scrape, so that a closed topic leaves none behind.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures::StreamExt;
use geminga_proto::Error;
use geminga_proto::v1::TopicStats;
use geminga_proto::v1::topic_stats::Subscription;
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};

use super::{Node, PIECE_BYTES};
use crate::broker::Broker;
use crate::frontend::listen::Remote;
use crate::quota::{Account, Charge, Payer};
use crate::runtime::{Report, SegmentHandle};
use crate::segment::LATENCY_BUCKETS;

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
    ("shared_produce_calls_total", "Producers' attachments that have shared a stream."),
    ("loaded_topics", "Topics and partitions in memory here."),
    ("cache_bytes", "Entries held for consumers at the tail."),
    ("unconfirmed_bytes", "Entries that await their quorum."),
    (
        "classic_forwarded_bytes",
        "Classic producers' entries that await the owners of their segments.",
    ),
    (
        "classic_divided_batches_total",
        "Classic producers' batches that went to several segments or buckets.",
    ),
    ("classic_reroutes_total", "Times that a classic producer's segments or their owners changed."),
    ("idle_closes_total", "Topics and partitions closed as inactive."),
    ("inactive_deletions_total", "Topics and partitions deleted as inactive."),
    ("expired_subscriptions_total", "Subscriptions deleted for having had no consumer."),
    ("sweeper_visits_total", "Loads to recover a topic or apply its policies."),
    ("takeovers_total", "Topics and partitions taken from an owner that did not close them."),
    ("ledgers_recovered_total", "Open ledgers fenced and closed."),
    ("sessions_expired_total", "Silent nodes whose session this node ended."),
    ("ready", "1 if the node can serve."),
    ("connections_refused_total", "Connections that were over a limit."),
    ("connections_shed_total", "Connections closed for holding too much in flight."),
    ("in_flight_bytes", "What clients' connections hold, of a quarter of the node's memory."),
    (
        "work_bytes",
        "What large jobs in the pool of workers hold, of an eighth of the node's memory.",
    ),
    ("metadata_bytes", "What this node's copy of the metadata holds."),
    (
        "metadata_fullness",
        "The part of its limit that the metadata has. At 1, nothing new is made.",
    ),
    ("work_jobs_total", "Jobs that the pool of workers has run."),
    ("compactions_running", "Compactions that have their turn."),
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
    ("bookie_forgotten_ledgers_total", "Deleted ledgers whose fences were dropped."),
    ("bad_records_total", "Times that a background task skipped a record that it could not use."),
    ("feature_level", "The cluster's feature level."),
    ("supported_feature_level", "The highest feature level that this release has."),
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

/// The figures are gathered first, since each family's samples must come together. Their text, which
/// repeats every label on each line, is made only as the client takes it.
pub async fn scrape(
    State(node): State<Node>,
    Extension(remote): Extension<Remote>,
) -> impl IntoResponse {
    node.replica.record_metrics();
    if let Some(broker) = node.broker.get() {
        broker.record_metrics().await;
    }
    let own = node.metrics.render();
    let topics = match node.broker.get().filter(|broker| broker.settings.topic_metrics) {
        Some(broker) => gather(broker, &remote.account).await,
        None => Vec::new(),
    };
    let pieces = std::iter::once(own).chain(in_pieces(lines(topics)));
    let body = futures::stream::iter(pieces).then(|piece| async {
        tokio::task::yield_now().await;
        Ok::<_, Error>(piece)
    });
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], Body::from_stream(body))
}

/// What is kept of a loaded segment's report, in the order of the series above.
struct Figures {
    labels: String,
    /// Its own series, then its latency buckets.
    values: Vec<f64>,
    subscriptions: Vec<(String, [f64; SUBSCRIPTION_SERIES.len()])>,
    _charge: Charge,
}

impl Figures {
    fn new(labels: String, Report { stats, write_latencies }: Report, account: &Account) -> Self {
        let values = TOPIC_SERIES.iter().map(|(.., value)| value(&stats)).chain(write_latencies);
        let values = Vec::from_iter(values);
        let subscriptions = Vec::from_iter(stats.subscriptions.into_iter().map(|(name, it)| {
            (name, std::array::from_fn(|index| SUBSCRIPTION_SERIES[index].2(&it)))
        }));
        let bytes = subscriptions.iter().map(|it| size_of_val(it) + it.0.len()).sum::<usize>();
        let _charge = account.charge(bytes + labels.len() + size_of_val(&*values));
        Self { labels, values, subscriptions, _charge }
    }
}

async fn gather(broker: &Arc<Broker>, account: &Account) -> Vec<Figures> {
    let _turn = broker.workers.begin_scan(&Payer::operators("metrics")).await;
    let cluster = &broker.settings.cluster_name;
    let report = |segment: SegmentHandle| async move {
        let name = segment.key.name();
        let labels = format!(
            r#"cluster="{cluster}",namespace="{}",topic="{}""#,
            name.namespace(),
            escape(&name.to_string())
        );
        Some(Figures::new(labels, segment.report().await.ok()?, account))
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

fn lines(topics: Vec<Figures>) -> impl Iterator<Item = String> {
    let topics = Vec::from_iter(topics.into_iter().map(Arc::new));
    let latencies = LATENCY_BUCKETS.iter().map(|(bucket, _)| {
        let help = "Entries a minute that took this many milliseconds.";
        (format!("pulsar_storage_write_latency_{bucket}"), help)
    });
    let own = TOPIC_SERIES.iter().map(|&(name, help, _)| (name.to_owned(), help)).chain(latencies);
    let all = topics.clone();
    let of_topics = own.enumerate().flat_map(move |(index, (name, help))| {
        family(
            name,
            help,
            all.clone().into_iter().map(move |it| (it.labels.clone(), it.values[index])),
        )
    });
    let of_subscriptions =
        SUBSCRIPTION_SERIES.iter().enumerate().flat_map(move |(index, &(name, help, _))| {
            let samples = topics.clone().into_iter().flat_map(move |topic| {
                (0..topic.subscriptions.len()).map(move |number| {
                    let (name, values) = &topic.subscriptions[number];
                    (format!(r#"{},subscription="{}""#, topic.labels, escape(name)), values[index])
                })
            });
            family(name.to_owned(), help, samples)
        });
    of_topics.chain(of_subscriptions)
}

/// `samples` are labels and values. Without any, the family is left out.
fn family(
    name: String,
    help: &'static str,
    samples: impl Iterator<Item = (String, f64)>,
) -> impl Iterator<Item = String> {
    let kind = match name.rsplit('_').next() {
        Some("total") => "counter",
        // Pulsar's names, but Prometheus keeps that suffix for histograms.
        Some("count") => "untyped",
        _ => "gauge",
    };
    let mut head = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
    samples.map(move |(labels, value)| {
        let mut line = head.take().unwrap_or_default();
        // A rate that has died away would otherwise run to hundreds of digits.
        _ = writeln!(line, "{name}{{{labels}}} {}", (value * 1e3).round() / 1e3);
        line
    })
}

fn in_pieces(mut lines: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let mut piece = lines.next()?;
        while piece.len() < PIECE_BYTES
            && let Some(line) = lines.next()
        {
            piece += &line;
        }
        Some(piece)
    })
}

/// Names hold no control characters, so no line feed.
fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#)
}
