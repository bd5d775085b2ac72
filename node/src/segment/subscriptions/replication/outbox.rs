//! What a link has yet to tell its peer of the replicated subscriptions. It is stored, so that a
//! failover loses none of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_proto::Result;

use super::OriginAcks;
use crate::model::records;
use crate::model::records::state_record::Record;

#[derive(Clone, Default)]
pub struct Unsent {
    pub acks: OriginAcks,
    /// The peer is also to be sent the subscription's whole cursor, or told that it has ended.
    pub needs_state: bool,
}

impl Unsent {
    pub fn state() -> Self {
        Self { needs_state: true, ..Self::default() }
    }

    fn merge(&mut self, other: Self) {
        self.acks.merge(other.acks);
        self.needs_state |= other.needs_state;
    }

    fn to_record(&self, link: u64, name: &str, replaces: bool) -> Record {
        Record::Unsent(records::Unsent {
            link,
            name: name.to_owned(),
            acks: self.acks.to_wire(),
            needs_state: self.needs_state,
            replaces,
        })
    }
}

#[derive(Default)]
pub struct Outbox {
    waiting: BTreeMap<Arc<str>, Unsent>,
    /// Sent, and not answered.
    in_flight: BTreeMap<Arc<str>, Unsent>,
    /// The names take turns, so that one which always has acks keeps no other waiting.
    last_taken: Arc<str>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty()
    }

    /// Here and below, `link` is the id of its cursor, and the record says what has changed.
    pub fn add(&mut self, link: u64, name: &Arc<str>, unsent: Unsent) -> Record {
        let record = unsent.to_record(link, name, false);
        self.queue(name.clone(), unsent);
        record
    }

    fn queue(&mut self, name: Arc<str>, unsent: Unsent) {
        self.waiting.entry(name).or_default().merge(unsent);
    }

    /// For a new generation, in which the old acks do not count.
    pub fn start_over(&mut self, link: u64, name: &Arc<str>, needs_state: bool) -> Record {
        let old = [self.waiting.remove(name), self.in_flight.remove(name)];
        if needs_state || old.iter().flatten().any(|it| it.needs_state) {
            self.waiting.insert(name.clone(), Unsent::state());
        }
        self.record_of(link, name)
    }

    pub fn forget_stream(&mut self, stream: u64) {
        self.waiting
            .values_mut()
            .chain(self.in_flight.values_mut())
            .for_each(|it| it.acks.forget(stream));
    }

    /// In the order of their turns. What went unanswered waits again.
    pub fn names_to_send(&mut self) -> Vec<Arc<str>> {
        for (name, unsent) in std::mem::take(&mut self.in_flight) {
            self.queue(name, unsent);
        }
        let mut names = Vec::from_iter(self.waiting.keys().cloned());
        let served = names.partition_point(|name| *name <= self.last_taken);
        names.rotate_left(served);
        names
    }

    pub fn send(&mut self, name: &Arc<str>) -> &Unsent {
        let unsent = self.waiting.remove(name).unwrap_or_default();
        self.last_taken = name.clone();
        self.in_flight.entry(name.clone()).or_insert(unsent)
    }

    /// Unless it `is_done`, it is sent again, with the subscription's start.
    pub fn on_answered(&mut self, link: u64, name: &Arc<str>, is_done: bool) -> Record {
        if let Some(unsent) = self.in_flight.remove(name).filter(|_| !is_done) {
            self.queue(name.clone(), Unsent { needs_state: true, ..unsent });
        }
        self.record_of(link, name)
    }

    fn record_of(&self, link: u64, name: &str) -> Record {
        let mut all = self.waiting.get(name).cloned().unwrap_or_default();
        all.merge(self.in_flight.get(name).cloned().unwrap_or_default());
        all.to_record(link, name, true)
    }

    pub fn to_records(&self, link: u64) -> impl Iterator<Item = Record> {
        let names = BTreeSet::from_iter(self.waiting.keys().chain(self.in_flight.keys()));
        names.into_iter().map(move |name| self.record_of(link, name))
    }

    pub fn restore(&mut self, record: records::Unsent) -> Result<()> {
        let unsent =
            Unsent { acks: OriginAcks::from_wire(record.acks)?, needs_state: record.needs_state };
        if record.replaces {
            self.waiting.remove(&*record.name);
        }
        if unsent.needs_state || !unsent.acks.is_empty() {
            self.queue(record.name.into(), unsent);
        }
        Ok(())
    }
}
