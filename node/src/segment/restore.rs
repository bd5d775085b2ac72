//! Rebuilding a segment from what is stored: its subscriptions' keys, the state log, and the part
//! of the data log that the state log does not cover.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, TransactionId};
use geminga_raft::Stat;
use geminga_storage::LogIndex;

use super::chunks::Chunks;
use super::compaction::{Compacted, Compaction};
use super::context::Context;
use super::copies::Copies;
use super::data_log::{DataLog, Seal};
use super::lifecycle::Lifecycle;
use super::producers::{LastSequence, Producers, Route, SequenceTable};
use super::retention::Retention;
use super::state_log::StateLog;
use super::subscriptions::{Replication, Subscription, Subscriptions};
use super::transactions::{Sends, Transactions};
use super::{Config, Positions, Segment, TopicState, View};
use crate::model::records::state_record::Record;
use crate::model::records::{self, StateRecord};
use crate::model::{Extent, Lane, Now, SegmentKey, envelope};

/// Give it the subscriptions, then the state log's records, then the data log's entries from
/// [`Self::replay_from`] on, and then [`Self::finish`] it.
#[derive(Default)]
pub struct Restored {
    pub(super) subscriptions: BTreeMap<Arc<str>, Subscription>,
    /// By the id that their records carry.
    names: BTreeMap<u64, Arc<str>>,
    table: SequenceTable,
    chunks: Chunks,
    sends: Sends,
    copies: Copies,
    replication: Replication,
    broker_time: u64,
}

impl Restored {
    pub fn add_subscription(&mut self, name: &str, record: records::Subscription, stat: Stat) {
        let number = self.subscriptions.len() as u64;
        self.names.insert(record.id(stat), name.into());
        self.subscriptions.insert(name.into(), Subscription::restored(number, record, stat));
    }

    pub fn replay_state(&mut self, stored: &[u8]) -> Result<()> {
        match StateRecord::from_stored(stored)?.record {
            Some(Record::Acks(acks)) => {
                if let Some(subscription) = self.find(acks.subscription, acks.generation) {
                    subscription.returned_below =
                        subscription.returned_below.max(acks.returned_below);
                    subscription.cursor.merge_record(acks)?;
                }
            }
            Some(Record::Redeliveries(counted)) => {
                if let Some(subscription) = self.find(counted.subscription, counted.generation) {
                    subscription.redeliveries.extend(counted.counts);
                }
            }
            Some(Record::Producers(producers)) => self.table.restore(producers),
            Some(Record::Chunks(record)) => self.chunks.restore(record)?,
            Some(Record::PendingAcks(acks)) => {
                if let Some(subscription) = self.find(acks.subscription, acks.generation) {
                    subscription.pending.restore(acks)?;
                }
            }
            Some(Record::PendingSends(record)) => self.sends.restore_pending(record)?,
            Some(Record::AbortedSends(record)) => self.sends.restore_aborted(record)?,
            Some(Record::SettledSends(record)) => self.sends.restore_settled(record),
            Some(Record::Copies(record)) => self.copies.restore(record)?,
            Some(
                record @ (Record::Link(_)
                | Record::Unsent(_)
                | Record::Replicated(_)
                | Record::Followed(_)
                | Record::StreamEpoch(_)),
            ) => self.replication.restore(record, &self.names)?,
            None => return Err(Error::unsupported("a state record is from a newer release")),
        }
        Ok(())
    }

    /// `None` for a subscription that has been deleted since.
    fn find(&mut self, id: u64, generation: u64) -> Option<&mut Subscription> {
        let subscription = self.subscriptions.get_mut(self.names.get(&id)?)?;
        subscription.enter_generation(generation);
        Some(subscription)
    }

    pub fn replay_from(&self) -> u64 {
        self.table.covered.entries
    }

    pub fn replay_data(&mut self, offset: u64, stored: &Bytes) -> Result<()> {
        let (envelope, entry) = envelope::unwrap(stored)?;
        self.table.covered = Extent::after(offset, &envelope, entry.len());
        self.broker_time = envelope.broker_time;
        let entry = Entry::parse(entry)?;
        let transaction = TransactionId::new(envelope.transaction);
        if let Some(chunk) = entry.chunk() {
            self.chunks.replay(offset, chunk.within(transaction), &entry, &envelope);
        }
        self.sends.add(offset, &envelope, entry.bytes().len());
        // A copy's producer has nothing to do with its namesake here.
        if let Some(origin) = envelope.origin {
            self.copies.replay(offset, origin, &entry);
        } else if entry.completes_message() {
            let last = LastSequence {
                sequence_id: entry.last_sequence_id(),
                offset,
                instance: envelope.producer_instance,
                broker_time: envelope.broker_time,
                route: Route { growths: envelope.growths, key_hash: envelope.key_hash() },
            };
            let name = Lane::row(envelope.lane.map(Lane), entry.producer_name());
            match transaction.filter(|_| envelope.fingerprint.is_some()) {
                Some(id) => self.sends.confirm(id, name, last),
                None => self.table.set(name, last),
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, data: &LogIndex) {
        self.chunks.confirm(data.end());
        let view = self.view(data);
        for Subscription { cursor, redeliveries, .. } in self.subscriptions.values_mut() {
            redeliveries.retain(|&offset, _| !cursor.is_acked(offset));
            view.pass_never_sent(cursor);
        }
    }

    pub fn view(&self, data: &LogIndex) -> View<'static> {
        View::new(data.clone(), self.chunks.early.clone()).with_transactions(&self.sends)
    }

    pub fn positions(&self, data: &LogIndex) -> Positions {
        Positions::new(&self.view(data), self.subscriptions.iter(), &self.chunks, None)
    }

    /// The segment, which is to be given [`Input::Started`](super::Input) first.
    pub fn into_segment(self, now: Now, load: Load) -> Segment {
        let Self {
            mut subscriptions, table, chunks, sends, copies, replication, broker_time, ..
        } = self;
        for subscription in subscriptions.values_mut() {
            subscription.restore_idle_since(&load.idle_since, load.active_at);
        }
        let data = DataLog {
            index: load.data,
            appended: table.covered,
            chunks,
            sends,
            copies,
            compacted: load.compacted,
            seal: if load.record.is_sealed { Seal::Sealed } else { Seal::Open },
            broker_time,
            waiting: Default::default(),
        };
        let cx = Context {
            now,
            config: load.config,
            key: load.key,
            topic: load.topic,
            room: Default::default(),
            data,
            state: StateLog::ending_at(load.state_end),
            traffic: Default::default(),
            dispatch_throttle: Default::default(),
            writes: Default::default(),
            effects: Vec::new(),
        };
        // A seek's generation, and that of a later load, then differ from any earlier one.
        let first_generation = if cx.is_volatile() { load.revision << 24 } else { 0 };
        let subscriptions = Subscriptions::new(subscriptions, replication, first_generation);
        Segment {
            transactions: Transactions::restored(
                &cx,
                &subscriptions,
                load.needs_outcomes_after,
                load.revision,
            ),
            producers: Producers::new(table, load.record.topic_epoch),
            subscriptions,
            retention: Retention::new(&cx),
            compaction: Compaction::default(),
            lifecycle: Lifecycle::new(load.active_at),
            housekeeping: Default::default(),
            cx,
        }
    }
}

/// What else a segment starts from.
pub struct Load {
    pub config: Arc<Config>,
    pub key: Arc<SegmentKey>,
    pub topic: TopicState,
    pub record: records::Segment,
    /// The revision at which this node took the segment.
    pub revision: u64,
    pub data: LogIndex,
    pub state_end: u64,
    pub compacted: Option<Arc<Compacted>>,
    /// When a client last used it.
    pub active_at: u64,
    /// As its summary has it, if that is up to date.
    pub idle_since: BTreeMap<u64, u64>,
    /// As its participant's key has it, if there is one.
    pub needs_outcomes_after: Option<u64>,
}

#[cfg(test)]
mod tests {
    use geminga_proto::entry::{Compression, Message, Origin, Split};

    use super::*;

    #[test]
    fn an_envelope_with_impossible_totals_overflows_nothing() {
        let mut split = Split::new(&Message::new(vec![0; 20]), Compression::None, 10).unwrap();
        split.stamp(Origin { producer_name: "p", publish_time: 0 }, 0);
        let impossible = records::Envelope {
            first_index: u64::MAX,
            message_count: 1,
            first_byte: u64::MAX,
            links: Some(records::Links { distances: vec![9], bytes: u64::MAX }),
            transaction: 1,
            origin: Some(records::Origin { stream: 1, mark: None }),
            ..Default::default()
        };
        let stored = envelope::wrap(&impossible, &split.chunk(1));
        let mut restored = Restored::default();
        restored.replay_data(1, &stored).unwrap();
        let expected =
            Extent { entries: 2, messages: u64::MAX, bytes: u64::MAX, incomplete_bytes: 0 };
        assert_eq!(restored.table.covered, expected);
        assert_eq!(records::Outline::of(&stored).unwrap().after(1), expected);
    }
}
