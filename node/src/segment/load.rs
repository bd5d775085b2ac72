//! Takes a segment over: claims it, recovers its logs, and rebuilds its cursors and producer table.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use geminga_proto::entry::Entry;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, Result, unix_millis};
use geminga_raft::SessionId;
use geminga_storage::{Log, LogView, Rollover};
use tokio::time::Instant;

use super::awaited_log::AwaitedLog;
use super::chunks::Chunks;
use super::compaction::{Compacted, Compaction};
use super::cursor::Cursor;
use super::last_publish::LastPublish;
use super::lineage::{Lineage, seal_predecessors};
use super::marks::{Extent, Mark, Marks};
use super::route::Route;
use super::state::Snapshots;
use super::subscription::{Storage, Subscription};
use super::{Segment, envelope};
use crate::broker::{Broker, Claim, SegmentKey, with_quorum};
use crate::records::state_record::Record;
use crate::records::{self, StateRecord};

/// Small ledgers, since the state log is trimmed a whole ledger at a time and replayed in full.
const STATE_ROLLOVER: Rollover =
    Rollover { max_entries: 20_000, max_bytes: 2 << 20, max_age: Duration::MAX };

impl Segment {
    pub(super) async fn load(
        broker: Arc<Broker>,
        key: SegmentKey,
        session: SessionId,
    ) -> Result<Self> {
        let started = Instant::now();
        let Claim { guard, revision, was_closed } =
            with_quorum(broker.ownership.claim(&key, session)).await?;
        // Without its policies a topic does not load, so it never runs on the defaults.
        let topic = broker.catalog.topic_of(&key)?;
        let policies = broker.catalog.policies_of(&topic)?.or(broker.settings.default_policies);
        seal_predecessors(&broker, &topic, key.id)
            .await
            .map_err(|error| Error::unavailable(error.to_string()))?;
        let is_volatile = key.topic.domain() == Domain::NonPersistent;
        let open = async |prefix, rollover| match is_volatile {
            true => Ok(Log::volatile(broker.storage.clone(), revision, rollover)),
            false => Log::open(broker.storage.clone(), prefix, guard.clone(), rollover).await,
        };
        let (data, state, compacted) = tokio::try_join!(
            open(key.data_log_prefix(), broker.settings.rollover),
            open(key.state_log_prefix(), STATE_ROLLOVER),
            Compacted::load(&broker, &key, &guard),
        )?;
        let (record, _) = broker.catalog.read::<records::Segment>(&key.record_key())?.unzip();
        let record = record.unwrap_or_default();
        let created_at = topic.stat.ctime;
        let (summary, _) = broker.catalog.summary(&key)?;
        let saved = summary.last_publish.unwrap_or_default();
        let mut subscriptions = stored_subscriptions(&broker, &key)?;
        let Replayed { marks, chunks, broker_time } =
            replay(state.view(), data.view(), &mut subscriptions).await?;
        let last_publish = match is_volatile {
            true => LastPublish::without_recovery(saved),
            false => LastPublish::new(saved, chunks.early.clone()),
        };
        tracing::info!(entries = data.view().end(), replayed = marks.covered.entries - marks.saved.entries, took = ?started.elapsed(), "loaded");
        Ok(Self {
            number: broker.unique_number(),
            end_at_load: data.view().end(),
            // A seek's generation, and that of a later load, then differ from any earlier one.
            first_generation: if is_volatile { revision << 24 } else { 0 },
            data: AwaitedLog::new(data),
            state: AwaitedLog::new(state.urgent()),
            snapshots: Snapshots::default(),
            appended: marks.covered,
            producers: HashMap::new(),
            waiting_producers: VecDeque::new(),
            is_terminating: record.is_sealed,
            over_quota: None,
            compaction: Compaction::new(compacted),
            traffic: Default::default(),
            attended: Default::default(),
            next_due: None,
            background: FuturesUnordered::new(),
            metadata_writes: 0,
            last_write_submitted: None,
            is_enforcing: false,
            is_starting: false,
            lineage: Lineage::of(&topic, key.id),
            last_publish,
            chunks,
            // An owner that did not close it may have had clients to the last.
            active_at: if was_closed { summary.active_at.max(created_at) } else { unix_millis() },
            was_used: false,
            last_measured: Default::default(),
            created_at,
            ending: None,
            broker,
            key,
            guard,
            is_volatile,
            policies,
            record,
            broker_time,
            marks,
            subscriptions,
        })
    }
}

/// Each with its cursor where it began.
pub fn stored_subscriptions(
    broker: &Broker,
    key: &SegmentKey,
) -> Result<HashMap<Arc<str>, Subscription>> {
    let prefix = key.subscriptions_prefix();
    let mut subscriptions = HashMap::new();
    for (key, stored) in broker.metadata.list(&prefix) {
        let record = records::Subscription::from_stored(&stored.value)?;
        let storage = Storage::Durable(record.id(stored.stat));
        let mut subscription =
            Subscription::new(broker.unique_number(), storage, Cursor::starting_at(record.start));
        subscription.is_drained = record.is_drained;
        subscriptions.insert(Arc::from(&key[prefix.len()..]), subscription);
    }
    Ok(subscriptions)
}

#[derive(Default)]
pub struct Replayed {
    pub marks: Marks,
    pub chunks: Chunks,
    /// The last one seen.
    pub broker_time: u64,
}

/// Rebuilds all that the two logs hold, and brings the cursors up to date.
pub async fn replay(
    state: &LogView,
    data: &LogView,
    subscriptions: &mut HashMap<Arc<str>, Subscription>,
) -> Result<Replayed> {
    let mut replayed = Replayed::default();
    replay_state(state, subscriptions, &mut replayed).await?;
    replay_tail(data, &mut replayed).await?;
    replayed.chunks.confirm(data.end());
    for subscription in subscriptions.values_mut() {
        replayed.chunks.early.advance(&mut subscription.cursor, data.end());
    }
    Ok(replayed)
}

async fn replay_state(
    log: &LogView,
    subscriptions: &mut HashMap<Arc<str>, Subscription>,
    Replayed { marks, chunks, .. }: &mut Replayed,
) -> Result<()> {
    // Records of a subscription that has since been deleted find nobody here.
    let mut by_id: HashMap<_, _> =
        subscriptions.values_mut().filter_map(|it| Some((it.id()?, it))).collect();

    let apply = |_, stored: bytes::Bytes| {
        match StateRecord::from_stored(&stored)?.record {
            Some(Record::Acks(acks)) => {
                if let Some(subscription) = by_id.get_mut(&acks.subscription) {
                    subscription.enter_generation(acks.generation);
                    subscription.cursor.merge_record(acks)?;
                }
            }
            Some(Record::Redeliveries(counted)) => {
                if let Some(subscription) = by_id.get_mut(&counted.subscription) {
                    subscription.enter_generation(counted.generation);
                    subscription.redeliveries.extend(counted.counts);
                }
            }
            Some(Record::Producers(producers)) => marks.restore(producers),
            Some(Record::Chunks(record)) => chunks.restore(record)?,
            None => return Err(Error::unsupported("a state record is from a newer release")),
        }
        Ok(())
    };
    log.replay(log.start()..log.end(), apply).await?;
    for Subscription { cursor, redeliveries, .. } in subscriptions.values_mut() {
        redeliveries.retain(|&offset, _| !cursor.is_acked(offset));
    }
    Ok(())
}

/// Brings the marks and the chunks up to the log's end.
async fn replay_tail(
    log: &LogView,
    Replayed { marks, chunks, broker_time }: &mut Replayed,
) -> Result<()> {
    let uncovered = marks.covered.entries..log.end();
    let apply = |offset, stored: bytes::Bytes| {
        let (envelope, entry) = envelope::unwrap(&stored)?;
        marks.covered = Extent::after(offset, &envelope, entry.len());
        *broker_time = envelope.broker_time;
        let entry = Entry::parse(entry)?;
        entry.chunk().into_iter().for_each(|chunk| chunks.replay(offset, chunk, &entry, &envelope));
        if entry.completes_message() {
            let (sequence_id, instance) = (entry.last_sequence_id(), envelope.producer_instance);
            let route = Route { growths: envelope.growths, key_hash: envelope.key_hash() };
            marks.set(
                entry.producer_name().into(),
                Mark { sequence_id, offset, instance, broker_time: *broker_time, route },
            );
        }
        Ok(())
    };
    log.replay(uncovered, apply).await
}
