//! One subscription: its cursor, and how that is stored.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::v1::Progress;
use geminga_raft::Stat;

use super::pending_acks::PendingAcks;
use super::{Change, Consumers, Cursor, MessageAt};
use crate::model::Properties;
use crate::model::records::state_record::Record;
use crate::model::records::{self, Redeliveries};
use crate::segment::Ticket;
use crate::segment::data_log::DataLog;
use crate::segment::throttle::Throttle;
use crate::segment::traffic::{Meter, Outflow};

const COUNTS_PER_RECORD: usize = 50_000;

pub struct Subscription {
    /// Tells it from an earlier namesake, for work that finishes later.
    pub(super) number: u64,
    pub(super) durability: Durability,
    /// It is older than this load.
    pub(super) is_restored: bool,
    pub cursor: Cursor,
    pub pending: PendingAcks,
    /// Aborted transactions have handed back entries below this, which no consumer may resume past.
    pub returned_below: u64,
    /// Rises with each seek.
    pub generation: u64,
    /// How often each unacked entry has been handed back.
    pub redeliveries: BTreeMap<u64, u32>,
    /// Present while it has any.
    pub consumers: Option<Box<Consumers>>,
    pub traffic: Outflow,
    pub expired: Meter,
    pub(super) throttle: Throttle,
    /// The oldest message that has been sent and not acked, and since when by the steady clock it has
    /// been the oldest.
    pub(super) oldest_sent: Option<(MessageAt, Duration)>,
    /// These are by the wall clock.
    pub last_expired_at: u64,
    pub last_advanced_at: u64,
    /// When it was made or moved, or its last consumer left.
    pub(super) used_at: u64,
}

pub(super) enum Durability {
    /// Its key is being written.
    Creating { record: records::Subscription, waiting: Vec<(Ticket, Waiter)> },
    /// Its records in the state log carry `id`. `record` is its key's latest write, and `is_drained`
    /// what that will say once the cursor is durable.
    Durable { id: u64, record: records::Subscription, is_drained: bool },
    /// A reader's. It goes when it has no consumer, but not before that time.
    Temporary { kept_until: Duration, properties: Properties },
}

pub(super) enum Waiter {
    /// Whether this request made it.
    Created(bool),
    Attached(Progress),
    Change(Change),
}

impl Subscription {
    pub(super) fn new(number: u64, durability: Durability, cursor: Cursor, used_at: u64) -> Self {
        Self {
            number,
            durability,
            is_restored: false,
            cursor,
            pending: PendingAcks::default(),
            returned_below: 0,
            generation: 0,
            redeliveries: BTreeMap::new(),
            consumers: None,
            traffic: Outflow::default(),
            expired: Meter::default(),
            throttle: Throttle::default(),
            oldest_sent: None,
            last_expired_at: 0,
            last_advanced_at: 0,
            used_at,
        }
    }

    /// With its cursor where it began.
    pub fn restored(number: u64, record: records::Subscription, stat: Stat) -> Self {
        let cursor = Cursor::starting_at(record.start);
        let durability =
            Durability::Durable { id: record.id(stat), is_drained: record.is_drained, record };
        Self { is_restored: true, ..Self::new(number, durability, cursor, stat.ctime) }
    }

    /// `saved` is from the segment's summary. Without that, it may have been used whenever the segment was.
    pub fn restore_idle_since(&mut self, saved: &BTreeMap<u64, u64>, active_at: u64) {
        let saved = self.id().and_then(|id| saved.get(&id).copied());
        self.used_at = self.used_at.max(saved.unwrap_or(active_at));
    }

    /// `None` while it has a consumer.
    pub fn idle_since(&self) -> Option<u64> {
        self.consumers.is_none().then_some(self.used_at)
    }

    pub fn properties(&self) -> &Properties {
        match &self.durability {
            Durability::Creating { record, .. } | Durability::Durable { record, .. } => {
                &record.properties
            }
            Durability::Temporary { properties, .. } => properties,
        }
    }

    pub fn is_replicated(&self) -> bool {
        self.record().is_some_and(|it| it.is_replicated)
    }

    pub(super) fn is_from_peer(&self) -> bool {
        self.record().is_some_and(|it| it.is_from_peer)
    }

    fn record(&self) -> Option<&records::Subscription> {
        match &self.durability {
            Durability::Creating { record, .. } | Durability::Durable { record, .. } => {
                Some(record)
            }
            Durability::Temporary { .. } => None,
        }
    }

    pub(super) fn tick_meters(&mut self, seconds: u32) {
        self.traffic.tick(seconds);
        self.expired.tick(seconds);
        let consumers = self.consumers.iter_mut().flat_map(|it| it.attached.values_mut());
        consumers.for_each(|consumer| consumer.traffic.tick(seconds));
    }

    pub fn id(&self) -> Option<u64> {
        match self.durability {
            Durability::Durable { id, .. } => Some(id),
            _ => None,
        }
    }

    pub fn is_durable(&self) -> bool {
        !matches!(self.durability, Durability::Temporary { .. })
    }

    pub(super) fn abandoned_at(&self) -> Option<Duration> {
        match self.durability {
            Durability::Temporary { kept_until, .. } if self.consumers.is_none() => {
                Some(kept_until)
            }
            _ => None,
        }
    }

    /// The oldest offset that retention must keep for it. A reader needs only what it has not been
    /// sent.
    pub fn needed_from(&self) -> u64 {
        let reader = self.consumers.as_ref().filter(|_| !self.is_durable());
        self.cursor.first_unacked().max(reader.map_or(0, |it| it.first_unsent()))
    }

    /// Messages that only the compacted copy still has count as unacked. A subscription that does
    /// not read compacted passes them as soon as it has a consumer.
    pub fn is_caught_up(&self, data: &DataLog) -> bool {
        [data.view(), data.compacted_view()]
            .iter()
            .all(|it| !it.holds_any_back() && it.next_unacked(&self.cursor, 0).is_none())
    }

    /// Adopts a generation. A later one voids all that came before it.
    pub fn enter_generation(&mut self, generation: u64) {
        if generation > self.generation {
            self.generation = generation;
            self.cursor = Cursor::default();
            self.redeliveries = BTreeMap::new();
            self.pending = PendingAcks::default();
            self.returned_below = 0;
            self.oldest_sent = None;
        }
    }

    /// Records that hold all of its state.
    pub(super) fn to_records(&self) -> Vec<Record> {
        let mut records = self.ack_records(&self.cursor);
        records.extend(self.count_records(&Vec::from_iter(self.redeliveries.keys().copied())));
        records.extend(self.pending_records(self.pending.to_records()));
        records
    }

    pub(super) fn pending_records(
        &self,
        records: impl IntoIterator<Item = records::PendingAcks>,
    ) -> Vec<Record> {
        let (Some(subscription), generation) = (self.id(), self.generation) else {
            return Vec::new();
        };
        let own = |it| Record::PendingAcks(records::PendingAcks { subscription, generation, ..it });
        records.into_iter().map(own).collect()
    }

    pub(super) fn ack_records(&self, acks: &Cursor) -> Vec<Record> {
        let records = self.id().into_iter().flat_map(|id| acks.to_records(id, self.generation));
        let returned_below = self.returned_below;
        records.map(|it| Record::Acks(records::Acks { returned_below, ..it })).collect()
    }

    pub(super) fn count_records(&self, offsets: &[u64]) -> Vec<Record> {
        let Some(subscription) = self.id() else { return Vec::new() };
        let record = |offsets: &[u64]| {
            let counts =
                offsets.iter().map(|offset| (*offset, self.redeliveries[offset])).collect();
            Record::Redeliveries(Redeliveries { subscription, generation: self.generation, counts })
        };
        offsets.chunks(COUNTS_PER_RECORD).map(record).collect()
    }
}
