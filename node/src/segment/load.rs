//! Takes a segment over: claims it, recovers its logs, and rebuilds its cursors and producer table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use geminga_proto::entry::Entry;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::SessionId;
use geminga_storage::{Log, LogView, Rollover};

use super::awaited_log::AwaitedLog;
use super::cursor::Cursor;
use super::marks::{Extent, Mark, Marks};
use super::state::Snapshots;
use super::subscription::Subscription;
use super::{Segment, envelope};
use crate::broker::{Broker, SegmentKey, with_quorum};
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
        let guard = with_quorum(broker.ownership.claim(&key, session)).await?;
        let open =
            |prefix, rollover| Log::open(broker.storage.clone(), prefix, guard.clone(), rollover);
        let (data, state) = tokio::try_join!(
            open(key.data_log_prefix(), broker.settings.rollover),
            open(key.state_log_prefix(), STATE_ROLLOVER),
        )?;

        let prefix = key.subscriptions_prefix();
        let (mut names, mut cursors) = (Vec::new(), HashMap::new());
        for (key, stored) in broker.metadata.list(&prefix) {
            let start = records::Subscription::from_stored(&stored.value)?.start;
            cursors
                .insert(stored.stat.created, Cursor::starting_at(start.max(data.view().start())));
            names.push((Arc::from(&key[prefix.len()..]), stored.stat.created));
        }
        let mut marks = replay_state(state.view(), &mut cursors).await?;
        let (broker_time, bytes_to_replay) = replay_tail(data.view(), &mut marks).await?;
        let subscriptions = (names.into_iter())
            .filter_map(|(name, id)| {
                Some((name, Subscription::new(Some(id), cursors.remove(&id)?)))
            })
            .collect();

        tracing::info!(entries = data.view().end(), took = ?started.elapsed(), "loaded");
        Ok(Self {
            number: broker.unique_number(),
            data: AwaitedLog::new(data),
            state: AwaitedLog::new(state),
            snapshots: Snapshots::default(),
            next_message_index: marks.covered.messages,
            producers: HashMap::new(),
            background: FuturesUnordered::new(),
            is_trimming: false,
            last_in_touch: tokio::time::Instant::now(),
            ending: None,
            broker,
            key,
            guard,
            broker_time,
            marks,
            bytes_to_replay,
            subscriptions,
        })
    }
}

async fn replay_state(log: &LogView, cursors: &mut HashMap<u64, Cursor>) -> Result<Marks> {
    let mut marks = Marks::default();
    let apply = |_, stored: bytes::Bytes| match StateRecord::from_stored(&stored)?.record {
        Some(Record::Acks(acks)) => match cursors.get_mut(&acks.subscription) {
            Some(cursor) => cursor.merge_record(acks),
            None => Ok(()),
        },
        Some(Record::Producers(producers)) => {
            marks.restore(producers);
            Ok(())
        }
        None => Err(Error::new(ErrorKind::Unsupported, "a state record is from a newer release")),
    };
    log.replay(log.start()..log.end(), apply).await?;
    Ok(marks)
}

/// Brings the marks up to the log's end. Returns the last broker time seen, and the bytes read.
async fn replay_tail(log: &LogView, marks: &mut Marks) -> Result<(u64, usize)> {
    let (mut last_time, mut bytes) = (0, 0);
    let uncovered = marks.covered.entries..log.end();
    let apply = |offset, stored: bytes::Bytes| {
        let (envelope, entry) = envelope::unwrap(&stored)?;
        let entry = Entry::parse(entry)?;
        let mark = Mark {
            sequence_id: entry.last_sequence_id(),
            offset,
            instance: envelope.producer_instance,
            broker_time: envelope.broker_time,
        };
        marks.set(entry.producer_name().into(), mark);
        let messages = envelope.first_index + u64::from(envelope.message_count);
        marks.covered = Extent { entries: offset + 1, messages };
        (last_time, bytes) = (envelope.broker_time, bytes + stored.len());
        Ok(())
    };
    log.replay(uncovered, apply).await?;
    Ok((last_time, bytes))
}
