//! What a run found, and how much it exercised.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::check::Violations;
use super::clients::Library;
use super::history::{Answer, Call, Event, Index, Limit};

pub struct Report {
    pub seed: u64,
    pub took: Duration,
    pub violations: Violations,
    /// A run in which any of these is 0 has not tested what it should.
    pub counts: BTreeMap<&'static str, usize>,
    /// From a healing until every node was ready and every topic had taken a message.
    pub slowest_recovery: Duration,
    /// Where the history, logs and data are, if they were kept.
    pub kept_in: Option<PathBuf>,
}

impl Report {
    pub fn has_passed(&self) -> bool {
        self.violations.0.is_empty() && self.counts.values().all(|&count| count > 0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, took, slowest_recovery, .. } = self;
        let verdict = if self.has_passed() { "passed" } else { "FAILED" };
        writeln!(
            f,
            "seed {seed} {verdict} in {took:.0?}; the slowest recovery took {slowest_recovery:.1?}"
        )?;
        let counts: Vec<_> =
            self.counts.iter().map(|(what, count)| format!("{count} {what}")).collect();
        write!(f, "  {}\n{}", counts.join(", "), self.violations)?;
        for (what, _) in self.counts.iter().filter(|(_, count)| **count == 0) {
            writeln!(f, "  there were no {what}")?;
        }
        self.kept_in
            .iter()
            .try_for_each(|dir| writeln!(f, "  the history and logs are in {}", dir.display()))
    }
}

/// What is counted only where no node is of the last release.
const NEWER_COUNTS: &[&str] = &[
    "Pulsar 5 receipts",
    "WebSocket receipts",
    "delayed messages",
    "messages compacted away",
    "copies in the peer",
    "schema versions",
    "refused schemas",
    "bursts held at the publish rate",
    "bursts held at the dispatch rate",
    "verified backups",
    "refused roles",
    "refused tokens",
];

/// How often each thing that a run is meant to exercise succeeded.
pub fn count(
    events: &[Event],
    node_logs: &str,
    all_nodes_are_new: bool,
) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::from(
        [
            "SDK receipts",
            "Python receipts",
            "Java receipts",
            "Go receipts",
            "deliveries",
            "confirmed acks",
            "metadata calls",
            "splits",
            "merges",
            "migrations",
            "commits",
            "aborts",
        ]
        .map(|what| (what, 0)),
    );
    let calls: HashMap<Index, _> = (events.iter().enumerate())
        .filter_map(
            |(index, event)| {
                if let Event::Began(call) = event { Some((index, call)) } else { None }
            },
        )
        .collect();
    let receipts_of = |producer| match calls[producer] {
        Call::CreateProducer { library: Library::Python, .. } => "Python receipts",
        Call::CreateProducer { library: Library::Java, .. } => "Java receipts",
        Call::CreateProducer { library: Library::Java5, .. } => "Pulsar 5 receipts",
        Call::CreateProducer { library: Library::Go, .. } => "Go receipts",
        Call::CreateProducer { style, .. } if style == "Delayed" => "delayed messages",
        Call::Other(what) if what == super::workload::websocket::OPENING => "WebSocket receipts",
        _ => "SDK receipts",
    };
    for event in events {
        let (what, count) = match event {
            Event::Delivered { .. } => ("deliveries", 1),
            Event::Compacted { topic, view } => {
                ("messages compacted away", log_length(events, topic).saturating_sub(view.len()))
            }
            Event::Copied { log, .. } => ("copies in the peer", log.len()),
            Event::Schemas(versions) => ("schema versions", versions.len()),
            Event::Burst { limit: Limit::Publish, was_held: true, .. } => {
                ("bursts held at the publish rate", 1)
            }
            Event::Burst { limit: Limit::Dispatch, was_held: true, .. } => {
                ("bursts held at the dispatch rate", 1)
            }
            Event::Verified { .. } => ("verified backups", 1),
            Event::Bank(geminga_bank::Event::Ended { is_committed, .. }) => {
                (if *is_committed { "commits" } else { "aborts" }, 1)
            }
            Event::Ended { call, outcome } => match (calls[call], outcome) {
                // A migration that was retried is told that it has happened.
                (Call::Other(what), _) if what.starts_with("migrate") => (
                    "migrations",
                    usize::from(outcome.as_ref().err().is_none_or(|it| it.kind == "AlreadyExists")),
                ),
                (Call::Forbidden { .. }, Err(failure)) => match &*failure.kind {
                    "IncompatibleSchema" => ("refused schemas", 1),
                    "PermissionDenied" => ("refused roles", 1),
                    "Unauthenticated" => ("refused tokens", 1),
                    _ => continue,
                },
                (_, Err(_) | Ok(Answer::Unconfirmed)) => continue,
                (Call::Send { tag, .. }, _) => (receipts_of(&tag.producer), 1),
                (Call::Ack { tags, .. }, _) => ("confirmed acks", tags.len()),
                (Call::Register { .. }, _) => ("metadata calls", 1),
                (Call::Other(what), _) if what.starts_with("split") => ("splits", 1),
                (Call::Other(what), _) if what.starts_with("merge") => ("merges", 1),
                _ => continue,
            },
            _ => continue,
        };
        *counts.entry(what).or_default() += count;
    }
    counts.insert("idle closes", node_logs.matches("closed idle=true").count());
    counts.insert("recovered ledgers", node_logs.matches("recovered a ledger").count());
    if all_nodes_are_new {
        for &what in NEWER_COUNTS {
            counts.entry(what).or_default();
        }
        counts.insert("backups", node_logs.matches("a backup's job is done").count());
        counts.insert("rewritten packs", node_logs.matches("rewrote a pack").count());
        let (recreated, grown) = count_changed_topics(events, &calls);
        counts.extend([("re-created topics", recreated), ("grown topics", grown)]);
    }
    counts
}

fn log_length(events: &[Event], of: &str) -> usize {
    let length = events.iter().find_map(|event| match event {
        Event::Audited { topic, log } if topic == of => Some(log.len()),
        _ => None,
    });
    length.unwrap_or(0)
}

/// Those that took a message that was sent after the change, and were then read.
fn count_changed_topics(events: &[Event], calls: &HashMap<Index, &Call>) -> (usize, usize) {
    let (mut changes, mut served) = (HashMap::new(), HashMap::new());
    let (mut recreated, mut grown) = (0, 0);
    for (index, event) in events.iter().enumerate() {
        match event {
            Event::Ended { call, outcome: Ok(_) } => match calls[call] {
                change @ (Call::Delete { topic } | Call::Grow { topic }) => {
                    changes.insert(topic, (index, change));
                }
                Call::Send { topic, .. } => {
                    let earlier = changes.get(topic).filter(|(ended, _)| ended < call);
                    served.extend(earlier.map(|&(_, change)| (topic, change)));
                }
                _ => {}
            },
            Event::Audited { topic, .. } => match served.get(topic) {
                Some(Call::Delete { .. }) => recreated += 1,
                Some(_) => grown += 1,
                None => {}
            },
            _ => {}
        }
    }
    (recreated, grown)
}
