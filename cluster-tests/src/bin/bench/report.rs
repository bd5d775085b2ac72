//! The figures of all runs, and the table that sets them beside their targets.

use std::collections::BTreeMap;

use crate::Part::{self, *};
use crate::java::Peer::{self, *};
use crate::loads::Figures;

/// A part, who was measured, and the figure's name.
pub type Key = (Part, &'static str, &'static str);

#[derive(Default)]
pub struct Results(BTreeMap<Key, Vec<f64>>);

#[derive(Clone, Copy)]
enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

pub const fn ours(part: Part, figure: &'static str) -> Key {
    (part, "Geminga", figure)
}

pub const fn nats(part: Part, figure: &'static str) -> Key {
    (part, "NATS", figure)
}

/// A title, our figure, what it is set beside, and the target for their ratio, or else for ours.
type Row = (&'static str, Key, Option<(&'static str, Key)>, Target);

const DISK: Option<(&str, Key)> = Some(("disk", (Disk, "disk", "mib")));
const ONE_SYNC: Key = (Disk, "disk", "p50");
/// What NATS would take if it synced, and that cost nothing but the sync.
const NATS_PLUS_SYNC: Key = (OneInFlight, "NATS plus one sync", "p50");

/// For a part of the Java client's.
const fn beside(title: &'static str, part: Part, peer: Peer, target: Target) -> Row {
    let figure = if matches!(part, JavaEndToEnd) { "p99" } else { "rate" };
    figure_beside(title, part, figure, peer, target)
}

const fn figure_beside(
    title: &'static str,
    part: Part,
    figure: &'static str,
    peer: Peer,
    target: Target,
) -> Row {
    (title, ours(part, figure), Some((peer.name(), (part, peer.name(), figure))), target)
}

const JAVA_ONE: &str = "publish 1 KiB by the Java client, messages/s";
const JAVA_MANY: &str = "publish 1 KiB by the Java client over 1,000 partitions, messages/s";
const JAVA_END_TO_END: &str = "publish to receive by the Java client at 10,000/s, p99 ms";

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("publish 1 KiB, messages/s", ours(Batched, "rate"), Some(("NATS", nats(Batched, "rate"))), Target::AtLeast(2.5)),
    ("publish 1 KiB, MiB/s", ours(Batched, "mib"), DISK, Target::AtLeast(0.7)),
    ("publish 1 KiB unbatched, messages/s", ours(Unbatched, "rate"), Some(("NATS", nats(Batched, "rate"))), Target::AtLeast(1.5)),
    ("publish 100 B, messages/s", ours(Small, "rate"), Some(("NATS", nats(Small, "rate"))), Target::AtLeast(10.0)),
    ("publish 64 KiB, MiB/s", ours(Large, "mib"), DISK, Target::AtLeast(0.8)),
    ("publish 64 KiB, MiB/s", ours(Large, "mib"), Some(("NATS", nats(Large, "mib"))), Target::None),
    ("publish 1 KiB over 1,000 topics, messages/s", ours(Topics, "rate"), Some(("one, unbatched", ours(Unbatched, "rate"))), Target::AtLeast(0.75)),
    ("publish 1 KiB over 10,000 topics, messages/s", ours(ManyTopics, "rate"), Some(("one, unbatched", ours(Unbatched, "rate"))), Target::AtLeast(0.5)),
    ("one in flight, p50 ms", ours(OneInFlight, "p50"), Some(("NATS syncing", (OneInFlight, "NATS syncing", "p50"))), Target::AtMost(0.5)),
    ("one in flight, p99 ms", ours(OneInFlight, "p99"), Some(("NATS syncing", (OneInFlight, "NATS syncing", "p99"))), Target::AtMost(0.5)),
    ("one in flight, p50 ms", ours(OneInFlight, "p50"), Some(("NATS", nats(OneInFlight, "p50"))), Target::None),
    ("one in flight, p50 ms", ours(OneInFlight, "p50"), Some(("one sync", ONE_SYNC)), Target::None),
    ("one in flight, p50 ms", ours(OneInFlight, "p50"), Some((NATS_PLUS_SYNC.1, NATS_PLUS_SYNC)), Target::AtMost(0.9)),
    ("publish to receive at 10,000/s, p99 ms", ours(EndToEnd, "p99"), None, Target::AtMost(10.0)),
    ("publish to receive at 10,000/s, p99 ms", ours(EndToEnd, "p99"), Some(("one sync", (Disk, "disk", "p99"))), Target::None),
    ("publish to receive at 10,000/s, p99 ms", ours(EndToEnd, "p99"), Some(("NATS", nats(EndToEnd, "p99"))), Target::None),
    ("drain 1 KiB with acks, messages/s", ours(Batched, "drain"), Some(("NATS", nats(Batched, "drain"))), Target::AtLeast(4.0)),
    ("publish beside a cold drain, messages/s", ours(Batched, "rate beside drain"), Some(("alone", ours(Batched, "rate"))), Target::AtLeast(0.6)),
    ("that cold drain, messages/s", ours(Batched, "cold drain"), None, Target::None),
    ("gap after kill -9 of the owner, ms", ours(Failover, "gap"), Some(("NATS", nats(Failover, "gap"))), Target::AtMost(1.0 / 3.0)),
    ("gap after kill -9 of the owner, ms", ours(Failover, "gap"), None, Target::AtMost(500.0)),
    ("bytes written per payload byte and copy", ours(Batched, "written"), None, Target::AtMost(1.15)),
    ("peak MiB per node, 1 KiB", ours(Batched, "peak"), None, Target::AtMost(512.0)),
    ("peak MiB per node, 1,000 topics", ours(Topics, "peak"), None, Target::AtMost(512.0)),
    ("CPU s/GiB of three nodes, 100 B", ours(Small, "cpu"), Some(("NATS", nats(Small, "cpu"))), Target::None),
    ("CPU s/GiB, 1 KiB", ours(Batched, "cpu"), Some(("NATS", nats(Batched, "cpu"))), Target::None),
    ("CPU s/GiB, 1 KiB unbatched", ours(Unbatched, "cpu"), Some(("NATS", nats(Batched, "cpu"))), Target::None),
    ("CPU s/GiB, 64 KiB", ours(Large, "cpu"), Some(("NATS", nats(Large, "cpu"))), Target::None),
    ("CPU s/GiB, drain", ours(Batched, "drain cpu"), Some(("NATS", nats(Batched, "drain cpu"))), Target::None),
    ("publish 1 KiB by plain gRPC, messages/s", ours(OtherClients, "grpc"), Some(("the SDK, unbatched", ours(Unbatched, "rate"))), Target::AtLeast(0.8)),
    ("publish 1 KiB by Pulsar's Python client, messages/s", ours(OtherClients, "python"), None, Target::None),
    beside(JAVA_ONE, JavaOne, Kafka, Target::AtLeast(1.0)),
    beside(JAVA_ONE, JavaOne, KafkaSyncing, Target::AtLeast(3.0)),
    beside(JAVA_ONE, JavaOne, Pulsar, Target::None),
    beside(JAVA_ONE, JavaOne, PulsarNotSyncing, Target::None),
    beside(JAVA_MANY, JavaMany, Kafka, Target::AtLeast(1.5)),
    beside(JAVA_MANY, JavaMany, KafkaSyncing, Target::AtLeast(3.0)),
    beside(JAVA_MANY, JavaMany, Pulsar, Target::None),
    beside(JAVA_MANY, JavaMany, PulsarNotSyncing, Target::None),
    beside(JAVA_END_TO_END, JavaEndToEnd, Kafka, Target::AtMost(1.0)),
    beside(JAVA_END_TO_END, JavaEndToEnd, KafkaSyncing, Target::None),
    beside(JAVA_END_TO_END, JavaEndToEnd, Pulsar, Target::None),
    beside(JAVA_END_TO_END, JavaEndToEnd, PulsarNotSyncing, Target::None),
    beside("transactions of 1 message, commits/s", CommitOne, KafkaSyncing, Target::AtLeast(1.0)),
    beside("transactions of 1 message, commits/s", CommitOne, Kafka, Target::None),
    figure_beside("transactions of 1 message, commit p50 ms", CommitOne, "p50", KafkaSyncing, Target::AtMost(1.0)),
    figure_beside("transactions of 1 message, commit p99 ms", CommitOne, "p99", KafkaSyncing, Target::AtMost(1.0)),
    beside("transactions of 10 messages, commits/s", CommitTen, KafkaSyncing, Target::AtLeast(1.0)),
    beside("transactions of 10 messages, commits/s", CommitTen, Kafka, Target::None),
    figure_beside("transactions of 10 messages, commit p50 ms", CommitTen, "p50", KafkaSyncing, Target::AtMost(1.0)),
    figure_beside("transactions of 10 messages, commit p99 ms", CommitTen, "p99", KafkaSyncing, Target::AtMost(1.0)),
    beside("transactions of 1,000 messages, commits/s", CommitThousand, KafkaSyncing, Target::AtLeast(1.0)),
    beside("transactions of 1,000 messages, commits/s", CommitThousand, Kafka, Target::None),
    figure_beside("transactions of 1,000 messages, commit p50 ms", CommitThousand, "p50", KafkaSyncing, Target::AtMost(1.0)),
    figure_beside("transactions of 1,000 messages, commit p99 ms", CommitThousand, "p99", KafkaSyncing, Target::AtMost(1.0)),
    ("transactions of 1,000 messages, commits/s", ours(CommitThousand, "rate"), Some(("without transactions", ours(FlushThousand, "rate"))), Target::AtLeast(0.8)),
];

/// To three significant digits or so.
pub fn show(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        ..9999.5 => format!("{value:.0}"),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        _ => format!("{:.2}M", value / 1e6),
    }
}

pub fn log(who: &str, figures: &Figures) {
    let shown = figures.iter().map(|(name, &value)| format!("{name} {}", show(value)));
    eprintln!("  {who}: {}", Vec::from_iter(shown).join(", "));
}

impl Results {
    pub fn add(&mut self, part: Part, who: &'static str, figures: Figures) {
        log(who, &figures);
        for (name, value) in figures {
            let values = self.0.entry((part, who, name)).or_default();
            values.insert(values.partition_point(|&it| it < value), value);
        }
    }

    /// Adds the figures that follow from others, once all runs are in.
    pub fn derive(&mut self) {
        if let Some((nats, syncs)) =
            self.0.get(&nats(OneInFlight, "p50")).zip(self.0.get(&ONE_SYNC))
        {
            let sums = nats.iter().zip(syncs).map(|(nats, sync)| nats + sync).collect();
            self.0.insert(NATS_PLUS_SYNC, sums);
        }
    }

    pub fn median(&self, key: Key) -> Option<f64> {
        self.0.get(&key).map(|values| values[values.len() / 2])
    }

    fn spread(&self, key: Key) -> Option<String> {
        let values = self.0.get(&key)?;
        Some(format!("{} ({}–{})", show(self.median(key)?), show(values[0]), show(*values.last()?)))
    }

    pub fn print(&self, peer: Option<&str>) {
        if self.0.is_empty() {
            return;
        }
        peer.into_iter().for_each(|version| println!("Beside NATS {version}.\n"));
        println!("| workload | Geminga | beside | ratio | target |\n|---|---|---|---|---|");
        for &(title, key, beside, target) in ROWS {
            let (Some(value), Some(spread)) = (self.median(key), self.spread(key)) else {
                continue;
            };
            if beside.is_some_and(|(_, key)| self.median(key).is_none())
                && matches!(target, Target::None)
            {
                continue;
            }
            let ratio = beside.and_then(|(_, key)| Some(value / self.median(key)?));
            let verdict = match (target, if beside.is_some() { ratio } else { Some(value) }) {
                (Target::AtLeast(least), Some(it)) => {
                    format!("≥ {}: {}", show(least), if it >= least { "met" } else { "**missed**" })
                }
                (Target::AtMost(most), Some(it)) => {
                    format!("≤ {}: {}", show(most), if it <= most { "met" } else { "**missed**" })
                }
                _ => String::new(),
            };
            let beside = beside
                .and_then(|(name, key)| Some(format!("{name}: {}", self.spread(key)?)))
                .unwrap_or_default();
            println!(
                "| {title} | {spread} | {beside} | {} | {verdict} |",
                ratio.map(show).unwrap_or_default()
            );
        }
    }
}
