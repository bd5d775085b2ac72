//! What every part of a segment may use: the time, the topic's state, the logs, and effects.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::Policies;
use geminga_proto::v1::policies::Rate;
use geminga_proto::{Domain, Error, ErrorKind, Result};
use geminga_raft::FeatureLevel;

use super::data_log::DataLog;
use super::effect::Entries;
use super::pending::{AfterData, AfterState, AfterWrite};
use super::producers::Partitioning;
use super::state_log::StateLog;
use super::throttle::{Throttle, absolute};
use super::traffic::Traffic;
use super::{Answer, ClientInfo, Effect, MetadataWrite, Ticket};
use crate::model::policies::passed_quota;
use crate::model::records::state_record::Record;
use crate::model::{Now, SegmentKey, Topic, migrated, stores_nothing};
use crate::settings::{InactiveTopics, Settings, TransactionLimits};

/// The settings that a segment goes by.
#[derive(Debug)]
pub struct Config {
    pub write_timeout: Duration,
    pub max_unacked: u64,
    pub stuck_after: Duration,
    pub producer_expiry: Duration,
    pub chunk_expiry: Duration,
    pub retention: Duration,
    pub tombstone_retention: Duration,
    pub inactive_topics: InactiveTopics,
    pub transactions: TransactionLimits,
}

impl From<&Settings> for Config {
    fn from(settings: &Settings) -> Self {
        Self {
            write_timeout: settings.write_timeout,
            max_unacked: settings.max_unacked,
            stuck_after: settings.stuck_after,
            producer_expiry: settings.producer_expiry,
            chunk_expiry: settings.chunk_expiry,
            retention: settings.retention,
            tombstone_retention: settings.tombstone_retention,
            inactive_topics: settings.inactive_topics.clone(),
            transactions: settings.transactions,
        }
    }
}

/// What the local replica of the metadata says of the segment's topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicState {
    pub created_at: u64,
    /// Those in force, with what is inherited.
    pub policies: Policies,
    pub lineage: Lineage,
    pub is_migrating: bool,
    pub level: FeatureLevel,
    /// The clusters that it is copied to.
    pub peers: Vec<Arc<str>>,
    /// Names the segment's log to them.
    pub stream: u64,
    pub is_importing: bool,
}

/// The segment's place among the others of its topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    pub is_scalable: bool,
    pub has_successors: bool,
    /// A split, a merge or a migration made it, even if its predecessors have been pruned since.
    pub is_successor: bool,
    /// The older segments that share a slot with it.
    pub predecessors: Vec<SegmentKey>,
    pub partitioning: Option<Partitioning>,
}

impl Lineage {
    pub fn of(topic: &Topic, id: u64) -> Self {
        let partitioning = Partitioning::of(topic, id);
        let Some((layout, own)) =
            topic.record.layout.as_ref().and_then(|it| Some((it, it.segment(id).ok()?)))
        else {
            return Self { partitioning, ..Self::default() };
        };
        let predecessors = layout.segments.iter().filter(|earlier| earlier.precedes(own));
        Self {
            is_scalable: true,
            has_successors: !own.is_active(),
            is_successor: own.created_epoch > 0,
            predecessors: predecessors.map(|it| topic.segment_key(it.id)).collect(),
            partitioning,
        }
    }
}

/// Why there is no room for more messages, or for more metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Room {
    pub disk_refusal: Option<Error>,
    pub metadata_refusal: Option<Error>,
    /// What the namespace stores, if it has a quota.
    pub namespace_bytes: u64,
    /// The node's open transactions hold all the memory that they may.
    pub is_short_for_transactions: bool,
}

pub struct Context {
    pub now: Now,
    pub config: Arc<Config>,
    pub key: Arc<SegmentKey>,
    pub topic: TopicState,
    pub room: Room,
    pub data: DataLog,
    pub state: StateLog,
    pub traffic: Traffic,
    /// For all subscriptions together.
    pub dispatch_throttle: Throttle,
    pub(super) writes: VecDeque<AfterWrite>,
    pub(super) effects: Vec<Effect>,
}

impl Context {
    /// A non-persistent topic's logs store nothing, and its entries live in the cache.
    pub fn is_volatile(&self) -> bool {
        self.key.topic.domain() == Domain::NonPersistent
    }

    /// For all subscriptions, and for each. A non-persistent topic would lose what it held back.
    pub fn dispatch_rates(&self) -> (Option<Rate>, Option<Rate>) {
        let Policies { dispatch_rate, subscription_dispatch_rate, .. } = self.topic.policies;
        let in_force = |rate: Option<Rate>| {
            rate.filter(|_| !self.is_volatile()).map(|it| absolute(it, &self.traffic))
        };
        (in_force(dispatch_rate), in_force(subscription_dispatch_rate))
    }

    pub fn require_storage(&self) -> Result<()> {
        if self.is_volatile() { Err(stores_nothing()) } else { Ok(()) }
    }

    pub fn require_disk_room(&self) -> Result<()> {
        self.room.disk_refusal.clone().filter(|_| !self.is_volatile()).map_or(Ok(()), Err)
    }

    pub fn require_room_in_namespace(&self) -> Result<()> {
        let passed = passed_quota(&self.topic.policies, self.room.namespace_bytes);
        passed.filter(|_| !self.is_volatile()).map_or(Ok(()), |quota| {
            let cause = format!("the namespace is over its storage quota of {quota} bytes");
            Err(Error::new(ErrorKind::QuotaExceeded, cause))
        })
    }

    pub fn check_protocol(&self, client: &ClientInfo) -> Result<()> {
        let TopicState { is_migrating, lineage, policies, .. } = &self.topic;
        if !client.is_classic() {
            Ok(())
        } else if *is_migrating || (lineage.is_scalable && policies.classic_clients()) {
            // Its next attachment is to the topic as that is by then.
            Err(Error::unavailable("the topic is being migrated"))
        } else if lineage.is_scalable {
            Err(migrated(&self.key.topic))
        } else {
            Ok(())
        }
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn reply(&mut self, ticket: Ticket, answer: Result<Answer>) {
        self.emit(Effect::Reply(ticket, answer));
    }

    pub fn after_data(&mut self, then: AfterData) {
        self.data.waiting.push(self.data.appended.entries, self.now.steady, then);
    }

    pub fn after_state(&mut self, then: AfterState) {
        self.state.waiting.push(self.state.appended, self.now.steady, then);
    }

    /// Since when the oldest work has waited for either log.
    pub fn waiting_since(&self) -> Option<Duration> {
        self.data.waiting.since().into_iter().chain(self.state.waiting.since()).min()
    }

    /// Appends to the state log the records of a change that is already made in memory.
    pub fn save(&mut self, records: Vec<Record>) {
        if !self.is_volatile() {
            let entries = self.state.append_deltas(records);
            self.emit(Effect::AppendState(Entries(entries)));
        }
    }

    pub fn save_snapshot(&mut self, records: Vec<Record>) {
        let start = self.state.appended;
        let entries = self.state.append_snapshot(records);
        self.emit(Effect::AppendState(Entries(entries)));
        self.after_state(AfterState::TrimState(start));
    }

    pub fn write_metadata(&mut self, write: MetadataWrite, then: AfterWrite) {
        self.writes.push_back(then);
        self.emit(Effect::WriteMetadata(write));
    }

    pub fn next_written(&mut self) -> Option<AfterWrite> {
        self.writes.pop_front()
    }

    pub fn is_aborting_transactions(&self) -> bool {
        self.writes.iter().any(|then| matches!(then, AfterWrite::TransactionsAborted))
    }

    pub fn is_writing_flag_of(&self, subscription: &str) -> bool {
        self.writes.iter().any(|then| matches!(then, AfterWrite::Flag(it) if it.changes_key && &*it.name == subscription))
    }

    pub fn is_writing_metadata(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Abandons chunked messages that have stalled. Returns when the next would be.
    pub fn expire_chunks(&mut self) -> Option<u64> {
        // The source may have been out of reach for longer than that.
        if self.topic.is_importing {
            return None;
        }
        let expiry = self.config.chunk_expiry;
        self.data.chunks.expire(self.now.ago(expiry), self.data.index.stored_from());
        self.data.chunks.open_since().map(|since| Now::after(since, expiry))
    }
}
