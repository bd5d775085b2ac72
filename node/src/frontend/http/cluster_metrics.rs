//! The series of the cluster as a whole: closed topics, transactions, backups, peers and the import.

use super::exposition::family;
use crate::broker::Broker;
use crate::model::keys::Key;
use crate::model::time::age_in_seconds;
use crate::model::transaction::Status;
use crate::runtime::ClosedBacklog;
use crate::services::backup;

/// The node's version and, on the Raft leader, each namespace's backlog in closed topics.
pub async fn cluster_lines(broker: &Broker) -> String {
    let cluster = format!(r#"cluster="{}""#, broker.settings.cluster_name);
    let version = format!(r#"{cluster},version="{}""#, env!("CARGO_PKG_VERSION"));
    let closed = broker.closed_census.take(broker).await;
    let now = broker.clock.now().wall;
    let of_closed = |name: &str, help, value: fn(&ClosedBacklog, u64) -> u64| {
        let samples = closed.iter().map(|(namespace, backlog)| {
            (format!(r#"{cluster},namespace="{namespace}""#), value(backlog, now) as f64)
        });
        String::from_iter(family(name.to_owned(), help, samples))
    };
    let help = "Dashboards find their clusters by it.";
    String::from_iter(family("pulsar_version_info".into(), help, [(version, 1.0)].into_iter()))
        + &of_closed("geminga_closed_msg_backlog", "Unacked messages of closed topics.", |it, _| {
            it.messages
        })
        + &of_closed(
            "geminga_closed_backlog_age_seconds",
            "Since the oldest of them was stored.",
            |it, now| age_in_seconds(it.since.unwrap_or(now), now),
        )
        + &transaction_lines(broker, &cluster)
        + &backup_lines(broker, &cluster)
        + &remote_lines(broker, &cluster)
}

/// How this node reaches each peer, and what it follows of an import.
fn remote_lines(broker: &Broker, cluster: &str) -> String {
    let peers = broker.peers.all().into_iter().filter_map(|(name, peer)| {
        Some((
            format!(r#"{cluster},remote_cluster="{name}""#),
            u8::from(peer.health()?.is_ok()).into(),
        ))
    });
    let followed = broker.imports.lock();
    let series = [
        (
            "geminga_import_backlog",
            "Entries that the source has yet to hand over.",
            followed.values().map(|it| it.backlog as f64).sum(),
        ),
        (
            "geminga_import_failing_partitions",
            "Those that cannot be followed.",
            followed.values().filter(|it| !it.last_error.is_empty()).count() as f64,
        ),
    ];
    let of_import =
        series.into_iter().filter(|_| !followed.is_empty()).flat_map(|(name, help, value)| {
            family(name.to_owned(), help, [(cluster.to_owned(), value)].into_iter())
        });
    family("geminga_replication_peer_up".into(), "1 if this node reaches that cluster.", peers)
        .chain(of_import)
        .collect()
}

/// On the Raft leader, if there is an object store.
fn backup_lines(broker: &Broker, cluster: &str) -> String {
    let settings = &broker.settings.object_store;
    if settings.address.is_none() || !broker.metadata.is_leader() {
        return String::new();
    }
    let backups = broker.storage.backups().unwrap_or_default();
    let founded = broker.metadata.get(&Key::Initialised.to_string()).map_or(0, |it| it.stat.ctime);
    let since = backup::newest(&backups).map_or(founded, |it| it.time);
    let damaged = backups.iter().filter(|it| !it.damage.is_empty()).count();
    let series = [
        ("geminga_backups", "The backups that are kept.", backups.len() as u64),
        ("geminga_damaged_backups", "Those whose last verification failed.", damaged as u64),
        (
            "geminga_backup_age_seconds",
            "Since the newest sound backup began, or else the cluster.",
            age_in_seconds(since, broker.clock.now().wall),
        ),
        (
            "geminga_backup_interval_seconds",
            "Of the schedule, or 0.",
            settings.schedule.interval.as_secs(),
        ),
    ];
    let sample = |value: u64| [(cluster.to_owned(), value as f64)].into_iter();
    series
        .into_iter()
        .flat_map(|(name, help, value)| family(name.to_owned(), help, sample(value)))
        .collect()
}

/// What this node has opened and ended and, on the Raft leader, what is open.
fn transaction_lines(broker: &Broker, cluster: &str) -> String {
    let transactions = &broker.catalog.transactions;
    let count = |status| transactions.count_written(status);
    let mut series = vec![
        ("pulsar_txn_created_total", "Transactions opened through this node.", count(Status::Open)),
        ("pulsar_txn_committed_total", "Those committed through it.", count(Status::Committed)),
        (
            "pulsar_txn_aborted_total",
            "Those aborted through it, for any cause.",
            count(Status::Aborted) + count(Status::TimedOut),
        ),
        ("pulsar_txn_timeout_total", "Those aborted at their timeouts.", count(Status::TimedOut)),
    ];
    if broker.metadata.is_leader() {
        let register = transactions.register();
        let now = broker.clock.now().wall;
        let oldest = register.open().values().map(|it| it.opened_at).min().unwrap_or(now);
        series.push((
            "pulsar_txn_active_count",
            "The cluster's open transactions.",
            register.open().len() as u64,
        ));
        series.push((
            "geminga_oldest_transaction_age_seconds",
            "Since the oldest was opened.",
            age_in_seconds(oldest, now),
        ));
    }
    let sample =
        |value: u64| [(format!(r#"{cluster},coordinator_id="0""#), value as f64)].into_iter();
    series
        .into_iter()
        .flat_map(|(name, help, value)| family(name.to_owned(), help, sample(value)))
        .collect()
}
