//! One run: rounds of faults under a steady workload, then the audit and the check.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use geminga_client::admin::{AuditFilter, AuditRecord};

use super::clients::Clients;
use super::faults::{Fault, Schedule, Strike};
use super::history::{Event, Tag};
use super::peer::{self, Peer};
use super::report::{self, Report};
use super::workload::{Breadth, Workload};
use super::{GaveUp, MAX_MESSAGE_SIZE, Stage, audit};
use crate::{ClusterBuilder, S3};

/// Small limits, so that within a run ledgers roll, topics close and Raft takes snapshots.
const SETTINGS: &[&str] = &[
    "ledger.max_entries=300",
    "ledger.max_age_seconds=20",
    "cluster.snapshot_interval=200",
    "cluster.rebalance_delay_seconds=3",
    "repair.scrub_interval_seconds=3",
    "inactive_topics.close_enabled=true",
    "inactive_topics.mode=close_when_no_clients",
    "inactive_topics.frequency_seconds=1",
    "inactive_topics.max_inactive_duration_seconds=1",
    "scalable_topics.consumer_grace_seconds=3",
];

/// Settings that the last release lacks. With them, even the little traffic of a run moves topics, and
/// transactions' outcomes are soon forgotten.
pub(super) const NEWER_SETTINGS: &[&str] = &[
    "audit.enabled=true",
    "cluster.balance_interval_seconds=1",
    "cluster.balance_min_bytes_per_second=0",
    "transactions.outcome_retention_seconds=10",
];

/// Every closed ledger soon leaves the nodes, and packs are rewritten.
const TIERING_SETTINGS: &[&str] = &[
    "offload.threshold_bytes=0",
    "offload.deletion_lag_seconds=2",
    "object_store.interval_seconds=1",
    "object_store.purge_seconds=10",
];

pub struct Plan {
    pub seed: u64,
    /// Faults go on for this long, and until each has been used.
    pub duration: Duration,
    pub faults: Vec<Fault>,
    /// No node is of the last release, so the run also uses what that lacks.
    pub all_nodes_are_new: bool,
    /// The history, logs and data stay even if the run passes.
    pub keep: bool,
}

/// `cluster` has three nodes.
pub async fn run(cluster: ClusterBuilder, plan: &Plan) -> Report {
    let cluster = with_newer_features(cluster).await.secured();
    let cluster = cluster.set("backup.interval_seconds=15").set("backup.keep=2");
    let script = async |stage: &mut Stage, slowest: &mut Duration| {
        inject_faults(stage, plan, slowest).await?;
        stage.nodes.supervising(check_audit_log(&stage.clients)).await
    };
    run_script(cluster, plan, script).await
}

/// The audit log, balancing by traffic, and tiering to an S3 server that it starts.
pub(super) async fn with_newer_features(cluster: ClusterBuilder) -> ClusterBuilder {
    let cluster = cluster.with_s3(Arc::new(S3::start().await));
    cluster.set_all(NEWER_SETTINGS).set_all(TIERING_SETTINGS)
}

pub(super) fn with_small_limits(cluster: ClusterBuilder) -> ClusterBuilder {
    let cluster = cluster.set(&format!("broker.max_message_size={MAX_MESSAGE_SIZE}"));
    cluster.set_all(SETTINGS)
}

/// The topics were created before any fault, so each creation has its record, once.
async fn check_audit_log(clients: &Clients) -> Result<(), GaveUp> {
    let filter = AuditFilter::default().action_contains("create_").kind("change").outcome("ok");
    let records = clients.sdk.admin().audit(filter, usize::MAX).await;
    let records = records.map_err(|error| GaveUp(format!("reading the audit log: {error}")))?;
    for topic in Workload::topics() {
        let is_it = |it: &&AuditRecord| {
            it.action.ends_with("_topic") && it.target.ends_with(&format!("/{topic}"))
        };
        if let count @ (0 | 2..) = records.iter().filter(is_it).count() {
            return Err(GaveUp(format!("the audit log has {count} creations of {topic}")));
        }
    }
    Ok(())
}

/// `script` does what it likes to the nodes, and notes their slowest recovery.
pub(super) async fn run_script(
    cluster: ClusterBuilder,
    plan: &Plan,
    script: impl AsyncFnOnce(&mut Stage, &mut Duration) -> Result<(), GaveUp>,
) -> Report {
    let mut stage = Stage::start(with_small_limits(cluster)).await;
    // Said now, in case the run is interrupted or the harness panics.
    eprintln!("seed {} is running in {}", plan.seed, stage.clients.dir.display());
    let mut peer = if plan.all_nodes_are_new { Some(Peer::start(&stage).await) } else { None };
    let (start, mut slowest_recovery) = (Instant::now(), Duration::ZERO);
    let breadth = if plan.all_nodes_are_new { Breadth::Everything } else { Breadth::Released };
    let mut workload = Workload::start(&stage.clients, plan.seed, breadth).await;
    if let Some(peer) = &peer {
        peer.replicate(&stage.clients).await;
    }

    let faults = async {
        stage.nodes.supervising(audit::probe(&stage.clients, &Workload::topics())).await?;
        script(&mut stage, &mut slowest_recovery).await?;
        stage.nodes.until_repaired().await
    };
    let faults = faults.await;
    let ending =
        stage.nodes.supervising(finish(&stage.clients, &mut workload, peer.as_ref())).await;
    for GaveUp(what) in faults.err().into_iter().chain(ending) {
        stage.clients.history.record(Event::GaveUp(what));
    }

    let logs: String =
        stage.nodes.cluster.nodes().map(|node| stage.nodes.cluster.log(node)).collect();
    for line in logs.lines().filter(|line| line.contains("panicked at")) {
        stage.clients.history.record(Event::Crashed(line.to_owned()));
    }
    let mut report = Report {
        seed: plan.seed,
        took: start.elapsed(),
        violations: stage.check(),
        counts: report::count(&stage.clients.history.events(), &logs, plan.all_nodes_are_new),
        slowest_recovery,
        kept_in: None,
    };
    if plan.keep || !report.has_passed() {
        stage.nodes.cluster.keep();
        report.kept_in = Some(stage.clients.dir.clone());
        if let Some(Peer(site)) = &mut peer {
            site.cluster.keep();
            std::os::unix::fs::symlink(site.cluster.dir(), stage.clients.dir.join("peer")).unwrap();
        }
    }
    report
}

pub(super) async fn inject_faults(
    stage: &mut Stage,
    plan: &Plan,
    slowest_recovery: &mut Duration,
) -> Result<(), GaveUp> {
    let (start, mut schedule) = (Instant::now(), Schedule::new(plan.seed, &plan.faults));
    while start.elapsed() < plan.duration || !schedule.has_dealt_every_fault() {
        strike(stage, schedule.next_round(), slowest_recovery).await?;
    }
    Ok(())
}

/// Injects a round of faults, heals them, and waits until every topic takes a message.
pub(super) async fn strike(
    stage: &mut Stage,
    round: Vec<Strike>,
    slowest_recovery: &mut Duration,
) -> Result<(), GaveUp> {
    let (Stage { nodes, clients }, topics) = (stage, Workload::topics());
    let destroys_data = round.iter().any(|strike| strike.fault.destroys_data());
    if destroys_data {
        nodes.until_repaired().await?;
    }
    for strike in round {
        nodes.strike(strike, &topics).await?;
    }
    let healed = Instant::now();
    nodes.heal().await?;
    nodes.supervising(audit::probe(clients, &topics)).await?;
    *slowest_recovery = healed.elapsed().max(*slowest_recovery);
    if destroys_data {
        nodes.until_repaired().await?;
    }
    Ok(())
}

/// Goes on after a vain wait, so that the history shows all that is wrong.
async fn finish(clients: &Clients, workload: &mut Workload, peer: Option<&Peer>) -> Vec<GaveUp> {
    let mut waits = vec![workload.stop_writing().await, workload.bank.until_settled().await];
    for topic in workload.changed.topics() {
        waits.push(audit::read_log(clients, &topic).await.map(drop));
        // Each of the others would take as long to give up on.
        if waits.last().is_some_and(Result::is_err) {
            break;
        }
    }
    let topics = Workload::topics();
    let read = try_join_all(
        topics.iter().map(async |topic| Ok((topic, audit::read_log(clients, topic).await?))),
    );
    let (read, rest) = tokio::join!(read, workload.audit_the_rest(clients));
    waits.extend(rest);
    let logs: HashMap<&String, HashSet<Tag>> = match read {
        Ok(logs) => logs.into_iter().collect(),
        Err(gave_up) => {
            return waits.into_iter().filter_map(Result::err).chain([gave_up]).collect();
        }
    };
    let deliveries =
        workload.subscriptions.iter().map(|it| audit::until_delivered(it, &logs[&it.topic]));
    waits.extend(join_all(deliveries).await);
    waits.push(workload.stop_consuming().await);
    if let Some(peer) = peer {
        let replicated = logs.iter().filter(|(topic, _)| peer::TOPICS.contains(&topic.as_str()));
        let copies = replicated.map(|(topic, log)| peer.read_copies(clients, topic, log));
        waits.extend(join_all(copies).await);
    }

    // The cursors then come from their logs, not from memory.
    for topic in &topics {
        _ = clients
            .history
            .call(format!("unload {topic}"), clients.sdk.admin().unload_topic(topic))
            .await;
    }
    waits.extend(join_all(workload.subscriptions.iter().map(|it| audit::drain(clients, it))).await);
    waits.into_iter().filter_map(Result::err).collect()
}
