//! `/metrics`. The node's own series come from the recorder. Those of topics are written at each
//! scrape, so that a closed topic leaves none behind.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures::StreamExt;
use geminga_proto::Error;
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};

use super::cluster_metrics::cluster_lines;
use super::topic_metrics::{gather, lines};
use super::{Node, PIECE_BYTES};
use crate::frontend::listen::Remote;

const SECONDS_BUCKETS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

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
    (
        "lost_outcomes_total",
        "Transactions that a topic needed the outcome of, and the metadata lacked.",
    ),
    ("replication_failures_total", "Times that a link to another cluster broke."),
    ("replication_dropped_total", "Messages removed before another cluster got them, at most."),
    ("sweeper_visits_total", "Loads to recover a topic or apply its policies."),
    ("takeovers_total", "Topics and partitions taken from an owner that did not close them."),
    ("ledgers_recovered_total", "Open ledgers fenced and closed."),
    ("sessions_expired_total", "Silent nodes whose session this node ended."),
    ("ready", "1 if the node can serve."),
    ("connections_refused_total", "Connections that were over a limit."),
    ("connections_shed_total", "Connections closed for holding too much in flight."),
    ("handshakes_failed_total", "Connections that failed at TLS, or at Pulsar's CONNECT."),
    ("sign_ins_refused_total", "Calls and connections whose credentials were wrong or missing."),
    ("password_hashes_total", "Passwords that were checked against their slow hash."),
    ("token_renewals_total", "Tokens that Pulsar's clients renewed without reconnecting."),
    ("oidc_key_fetches_total", "Times that an issuer was asked for its keys."),
    ("oidc_key_fetch_failures_total", "Times that an issuer did not give its keys."),
    ("reloads_total", "Times that the settings and the credentials' files were read again."),
    ("reload_refusals", "The kinds of file that the last reload refused."),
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
    ("namespaces_over_quota", "Namespaces that are over their storage quota."),
    ("work_jobs_total", "Jobs that the pool of workers has run."),
    ("compactions_running", "Compactions that have their turn."),
    ("audit_records_total", "Audit records that this node has stored."),
    ("audit_records_lost_total", "Audit records that this node had no room to keep."),
    ("audit_waiting_records", "Audit records that are not stored yet."),
    ("websocket_sessions", "Producers, consumers and readers that are attached by WebSocket."),
    ("moved_for_load_total", "Topics and partitions given to an idler node."),
    ("rebalanced_total", "Topics and partitions unloaded for another node to own."),
    (
        "under_replicated_ledgers",
        "The cluster's ledgers that lack a copy, as far as this node knows.",
    ),
    ("repaired_bytes_total", "Bytes copied here by repair."),
    ("scrubbed_bytes_total", "Bytes verified by the scrub."),
    ("offloaded_bytes_total", "Bytes of ledgers that this node has put in the object store."),
    ("offload_failures_total", "Times that a topic or partition could not be offloaded."),
    ("backup_failures_total", "Attempts to create or verify a backup that have failed here."),
    ("deleted_objects_total", "Objects that this node has deleted."),
    ("object_cache_bytes", "What is held of objects, for their readers."),
    ("object_store_requests_total", "Requests to the object store, by operation."),
    ("object_store_bytes_total", "Bytes sent to it and fetched from it."),
    (
        "object_store_errors_total",
        "Requests to it that failed, and answers that failed their checks.",
    ),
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
    let of_cluster = match node.broker.get() {
        Some(broker) => tokio::join!(broker.record_metrics(), cluster_lines(broker)).1,
        None => String::new(),
    };
    let own = node.metrics.render() + &of_cluster;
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
