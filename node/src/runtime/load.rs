//! Takes a segment over: claims it, recovers its logs, and replays them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, Result};
use geminga_raft::SessionId;
use geminga_storage::{Log, LogIndex, LogView, Rollover};
use tokio::time::timeout;

use super::driver::Driver;
use super::following::Following;
use super::links::Links;
use super::reading::LastPublish;
use super::wakeups::Registration;
use super::{Owners, Runtime, SegmentHandle, compaction};
use crate::catalog::with_quorum;
use crate::cluster::Claim;
use crate::model::{SegmentKey, records};
use crate::quota::Turn;
use crate::segment::{Load, Restored};

/// Small ledgers, since the state log is trimmed a whole ledger at a time and replayed in full.
const STATE_ROLLOVER: Rollover =
    Rollover { max_entries: 20_000, max_bytes: 2 << 20, max_age: Duration::MAX };

/// A takeover that is stuck, or waits for other segments to load, then goes on without its turn.
const LONGEST_TURN: Duration = Duration::from_secs(1);

impl Driver {
    pub(super) async fn load(handle: &SegmentHandle, session: SessionId) -> Result<Self> {
        let turn = turn_to_take_over(&handle.runtime, &handle.key).await?;
        let mut load = pin!(Self::load_now(handle, session));
        if let Some(_turn) = turn
            && let Ok(loaded) = timeout(LONGEST_TURN, &mut load).await
        {
            return loaded;
        }
        load.await
    }

    async fn load_now(handle: &SegmentHandle, session: SessionId) -> Result<Self> {
        let SegmentHandle { runtime, key, .. } = handle;
        let started = runtime.clock.now();
        let Claim { guard, revision, was_closed } =
            with_quorum(runtime.ownership.claim(key, session)).await?;
        let wakeups = Registration::new(runtime.clone());
        let mut following = Following::new(&wakeups, key);
        let topic = following.news(runtime, key)?;
        let topic = topic.ok_or_else(|| Error::internal("the metadata has no revision"))?;
        handle.pace.set_rate(topic.policies.publish_rate);
        seal_predecessors(runtime, key).await?;

        let is_volatile = key.topic.domain() == Domain::NonPersistent;
        let open = async |prefix, rollover| match is_volatile {
            true => Ok(Log::volatile(runtime.storage.clone(), revision, rollover)),
            false => Log::open(runtime.storage.clone(), prefix, guard.clone(), rollover).await,
        };
        let (data, state, compacted) = tokio::try_join!(
            open(key.data_log_prefix(), runtime.settings.rollover),
            open(key.state_log_prefix(), STATE_ROLLOVER),
            compaction::load_copy(runtime, key, &guard),
        )?;
        let (record, _) = runtime.catalog.read::<records::Segment>(&key.record_key())?.unzip();
        let (summary, _) = runtime.catalog.summary(key)?;
        let participant = runtime.catalog.read::<records::Participant>(&key.participant_key())?;
        let mut restored = stored_subscriptions(runtime, key)?;
        let replayed = replay(state.view(), data.view(), &mut restored).await?;

        let now = runtime.clock.now();
        let (entries, took) = (data.view().end(), now.steady - started.steady);
        tracing::info!(entries, replayed, ?took, "loaded");
        let saved = summary.last_publish.unwrap_or_default();
        let links = Links::new(handle, &topic.policies);
        let load = Load {
            config: runtime.config.clone(),
            key: key.clone(),
            // An owner that did not close it may have had clients to the last.
            active_at: if was_closed { summary.active_at.max(topic.created_at) } else { now.wall },
            idle_since: if was_closed { summary.idle_since } else { Default::default() },
            topic,
            record: record.unwrap_or_default(),
            revision,
            data: LogIndex::clone(data.view()),
            state_end: state.view().end(),
            compacted,
            needs_outcomes_after: participant
                .map(|(it, stat)| it.needs_outcomes_after.max(stat.created)),
        };
        Ok(Self {
            segment: restored.into_segment(now, load),
            runtime: runtime.clone(),
            key: key.clone(),
            number: handle.number,
            now,
            guard,
            data,
            state: state.urgent(),
            end_at_load: entries,
            // A log that stores nothing cannot be read for it.
            last_publish: LastPublish::new(saved).superseded_by(is_volatile.then_some(saved.time)),
            last_measured: Default::default(),
            wakeups,
            following,
            links,
            pace: handle.pace.clone(),
            in_flight: Default::default(),
        })
    }
}

/// When a node dies, all its clients return at once, and most have nothing to send. So of the segments
/// that it did not close, those go first that were written to last.
async fn turn_to_take_over(runtime: &Runtime, key: &SegmentKey) -> Result<Option<Turn>> {
    let needs_recovery = key.topic.domain() != Domain::NonPersistent
        && runtime.metadata.get(&key.owner_key()).is_some()
        && runtime.ownership.owner(key)?.is_none();
    if !needs_recovery {
        return Ok(None);
    }
    let logs = [key.data_log_prefix(), key.state_log_prefix()];
    let recency = logs.iter().map(|log| runtime.storage.recency(log)).max();
    let turn = runtime.takeovers.take(recency.unwrap_or(0)).await;
    runtime.refuse_if_stopping().map(|()| Some(turn))
}

/// A segment is loaded only once those that it follows take no more writes. So loading one
/// completes a split or a migration that was cut short.
async fn seal_predecessors(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<()> {
    let topic = runtime.catalog.topic_of(key)?;
    let Some(layout) = &topic.record.layout else { return Ok(()) };
    let (own, owners) = (layout.segment(key.id)?, Owners::new(runtime.clone()));
    let sealed = owners.seal_segments(&topic, |earlier| earlier.precedes(own)).await;
    sealed.map_err(|error| Error::unavailable(error.to_string()))
}

/// Each with its cursor where it began.
pub fn stored_subscriptions(runtime: &Runtime, key: &SegmentKey) -> Result<Restored> {
    let (prefix, mut restored) = (key.subscriptions_prefix(), Restored::default());
    for (key, stored) in runtime.metadata.list(&prefix) {
        let record = records::Subscription::from_stored(&stored.value)?;
        restored.add_subscription(&key[prefix.len()..], record, stored.stat);
    }
    Ok(restored)
}

/// Returns how many entries of the data log it took.
pub async fn replay(state: &LogView, data: &LogView, restored: &mut Restored) -> Result<u64> {
    state.replay(state.start()..state.end(), |_, stored| restored.replay_state(&stored)).await?;
    let from = restored.replay_from();
    data.replay(from..data.end(), |offset, stored| restored.replay_data(offset, &stored)).await?;
    restored.finish(data);
    Ok(data.end().saturating_sub(from))
}
