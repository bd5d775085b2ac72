//! A segment's producers, and what it remembers of each producer name.

mod access;
mod admissible;
mod duplicates;
mod publish;
mod resuming;
mod route;
mod sequences;
mod skipped;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::Error;
use geminga_proto::v1::{AccessMode, Policies};

pub use publish::{PendingReceipts, Publish, Published, Receipt};
pub use resuming::{Admitted, Attached, ReceiptSearch, Resume};
pub use route::{Partitioning, Route, Routing};
pub use sequences::{LastSequence, SequenceTable};

use super::context::Context;
use super::traffic::Inflow;
use super::{Attachment, ClientId, ClientInfo, Ticket};
use crate::model::records::state_record::Record;
use crate::model::{Extent, Lane, policies};

#[derive(Debug)]
pub struct ProducerOptions {
    pub name: Arc<str>,
    pub attachment: Attachment,
    pub resume: Option<Resume>,
    pub access: AccessMode,
    /// From its last attachment.
    pub topic_epoch: Option<u64>,
    pub routing: Routing,
    pub lane: Option<Lane>,
    /// `None` goes by the topic's policy.
    pub deduplication: Option<bool>,
    pub has_schema: bool,
    pub encrypts: bool,
    pub client: ClientInfo,
}

impl ProducerOptions {
    fn deduplicates(&self, policies: &Policies) -> bool {
        self.deduplication.or(policies.deduplication) == Some(true)
    }
}

struct Producer {
    id: ClientId,
    options: Box<ProducerOptions>,
    /// The highest sequence id appended, confirmed or not.
    highest: Option<u64>,
    /// The same, by which duplicates are judged. A Pulsar client's transaction counts only from its
    /// commit, so that an aborted message can be sent again under its id.
    accepted: Option<u64>,
    /// Where the log ended when it attached.
    attached_at: u64,
    /// The ids below `highest` that are known not to have been appended.
    skipped: skipped::Skipped,
    /// Until it sends a new chunk, it may be resending the messages that end below this.
    resending_below: Option<u64>,
    /// The chunked messages, few at most, whose first chunk was dropped as a duplicate.
    repeating: VecDeque<u64>,
    route: Route,
    traffic: Inflow,
}

#[derive(Default)]
pub struct Producers {
    attached: BTreeMap<Arc<str>, Producer>,
    /// For exclusive access, each with its request to attach.
    waiting: VecDeque<(Ticket, Producer)>,
    /// Why each was evicted, until its front end lets go of it.
    evicted: BTreeMap<ClientId, Error>,
    table: SequenceTable,
    /// Rises each time that a producer gains exclusive access.
    pub topic_epoch: Option<u64>,
    /// While the backlog is over its quota.
    quota_refusal: Option<Error>,
    /// Of a message stored since the load.
    pub last_publish_time: Option<u64>,
    /// When the table was last saved, by the steady clock.
    saved_at: Duration,
}

impl Producers {
    pub fn new(table: SequenceTable, topic_epoch: Option<u64>) -> Self {
        Self { table, topic_epoch, ..Self::default() }
    }

    pub fn has_any(&self) -> bool {
        !self.attached.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ProducerOptions, &Inflow)> {
        self.attached.values().map(|producer| (&*producer.options, &producer.traffic))
    }

    pub fn quota_refusal(&self) -> Option<&Error> {
        self.quota_refusal.as_ref()
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub fn tick_meters(&mut self, seconds: u32) {
        self.attached.values_mut().for_each(|producer| producer.traffic.tick(seconds));
    }

    /// How much of the data log has been receipted, which is what the producer table reflects.
    pub fn confirmed(&self) -> Extent {
        self.table.covered
    }

    /// Where a load would begin to replay the data log, once the state log has confirmed all that it has.
    pub fn replay_from(&self) -> u64 {
        self.table.saved.entries
    }

    fn get(&self, name: &str, id: ClientId) -> Option<&Producer> {
        self.attached.get(name).filter(|producer| producer.id == id)
    }

    /// Stores what has changed in the producer table.
    pub fn save(&mut self, cx: &mut Context) {
        if self.table.has_unsaved() || cx.data.sends.has_unsaved() || cx.data.copies.has_unsaved() {
            let records = self.take_records(cx, false);
            cx.save(records);
        }
    }

    /// The same, if a load would otherwise have to replay this much.
    pub fn save_if_behind_by(&mut self, cx: &mut Context, entries: u64, bytes: u64) {
        let SequenceTable { covered, saved, .. } = self.table;
        if covered.entries - saved.entries >= entries || covered.bytes - saved.bytes >= bytes {
            self.save(cx);
        }
    }

    /// The same, as often as the policy asks. Returns when that is next due, by the steady clock.
    pub fn save_if_due(&mut self, cx: &mut Context) -> Option<Duration> {
        let interval = policies::limit(cx.topic.policies.deduplication_snapshot_seconds)?;
        let due = self.saved_at.saturating_add(Duration::from_secs(interval));
        if due <= cx.now.steady {
            self.save(cx);
        }
        self.table.has_unsaved().then_some(due)
    }

    /// A commit has made these count, unless their names have stored something later.
    pub fn adopt_sequences(&mut self, sequences: Vec<(Arc<str>, LastSequence)>) {
        for (name, last) in sequences {
            if let Some(producer) = self.attached.get_mut(&name) {
                producer.accepted =
                    producer.accepted.max(producer.highest.min(Some(last.sequence_id)));
            }
            if self.table.get(&name).is_none_or(|old| old.offset < last.offset) {
                self.table.set(name, last);
            }
        }
    }

    /// The chunks, copies, transactions' sends and the producer table: `all` of them, or what has changed.
    /// The table follows them, as it says from where the data log is to be replayed.
    pub fn take_records(&mut self, cx: &mut Context, all: bool) -> Vec<Record> {
        self.saved_at = cx.now.steady;
        let from = if all { 0 } else { self.table.saved.entries };
        let range = from..self.table.covered.entries;
        let chunks = cx.data.chunks.save(range.clone()).into_iter().map(Record::Chunks);
        let (sends, settled) = cx.data.sends.save(range.clone(), all);
        let table = Record::Producers(self.table.save(all));
        let copies = cx.data.copies.save(range, all).into_iter().map(Record::Copies);
        chunks.chain(copies).chain(sends).chain([table]).chain(settled).collect()
    }
}
