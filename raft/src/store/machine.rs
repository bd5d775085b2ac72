//! Connects the state machine to openraft and the disk. The state is kept whole in memory, so
//! reads never block, and in RocksDB, so a snapshot is only a view of the rows.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use prost::Message;
use rocksdb::WriteBatch;

use super::log::{PURGED, VOTE};
use super::snapshot::{self, Content, Snapshot};
use super::{Db, META, Open, STATE};
use crate::kv::Applied;
use crate::kv::state::{Effects, PROGRESS_ROW, Restorer, State};
use crate::store::convert::{LogId, SnapshotMeta, Types};
use crate::{Event, Readings, pb};

const HAS_SNAPSHOT: &[u8] = b"has-snapshot";

#[derive(Clone)]
pub struct StateMachine {
    pub(super) db: Db,
    pub applied: Arc<Applied>,
}

impl StateMachine {
    pub(super) fn load(db: Db, readings: Readings) -> io::Result<Self> {
        let mut state = Restorer::new(readings);
        db.rocks().with(|open| {
            let mut rows = open.raw_iterator_cf(open.family(STATE));
            rows.seek_to_first();
            while let Some((key, stored)) = rows.item() {
                state.take(key, stored)?;
                rows.next();
            }
            rows.status().map_err(io::Error::other)
        })?;
        Ok(Self { db, applied: Arc::new(Applied::new(state.finish())?) })
    }

    /// Has an empty store hold `state`, as if its log had been purged up to that. Blocks.
    pub fn plant(&self, state: &State) -> io::Result<()> {
        let last = state.progress.applied.unwrap_or_default();
        self.db.rocks().replace(STATE, |put| state.try_for_each_row(put))?;
        self.db.put_synced(
            META,
            VOTE,
            &pb::Ballot { term: last.term, candidate: last.leader, committed: true },
        )?;
        self.db.put_synced(META, PURGED, &last)?;
        self.db.put_synced(META, HAS_SNAPSHOT, &true)
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Content;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = snapshot::view(self.db.clone()).await?;
        // The sync also makes every row in the view durable, so the log may be purged up to it.
        self.db.run(|db| db.put_synced(META, HAS_SNAPSHOT, &true)).await?;
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Content;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = self.applied.state.read().progress.to_snapshot_meta()?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries: Vec<_> = entries.try_collect().await?;
        let mut effects = Effects::default();
        let mut answers = Vec::new();
        {
            let mut state = self.applied.state.write();
            for (entry, responder) in entries {
                state.progress.applied = Some(entry.log_id.into());
                let outcome = match entry.payload {
                    EntryPayload::Normal(proposal) => state.apply(proposal, &mut effects),
                    EntryPayload::Blank => pb::ProposalOutcome::default(),
                    EntryPayload::Membership(membership) => {
                        state.progress.membership_id = state.progress.applied;
                        state.progress.membership = Some((&membership).into());
                        pb::ProposalOutcome::default()
                    }
                };
                answers.extend(responder.map(|responder| (responder, outcome)));
            }
            effects.rows.push((PROGRESS_ROW.into(), Some(state.progress.encode_to_vec())));
        }

        // The entries are committed, so they are visible even before the rows are written.
        self.applied.announce(effects.keys.into_iter().map(Event::Changed))?;
        for (responder, outcome) in answers {
            responder.send(outcome);
        }
        let rows = effects.rows;
        let fill = move |open: &Open, batch: &mut WriteBatch| {
            for (row, stored) in &rows {
                match stored {
                    Some(stored) => batch.put_cf(open.family(STATE), row, stored),
                    None => batch.delete_cf(open.family(STATE), row),
                }
            }
        };
        self.db.write(fill).await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, content: Content) -> io::Result<()> {
        let state = match content {
            Content::Stored(parts) => *snapshot::gather(&self.applied, parts).await?,
            Content::Received(state) => *state,
        };
        let applied = self.applied.clone();
        let install = move |db: &Db| {
            // Or a power loss could keep the new rows, and lose the vote or the log from before them.
            db.sync()?;
            db.rocks().replace(STATE, |put| state.try_for_each_row(put))?;
            db.put_synced(META, HAS_SNAPSHOT, &true)?;
            // Bound to a name, so that it is freed after the lock is released.
            let _replaced = std::mem::replace(&mut *applied.state.write(), state);
            Ok(())
        };
        self.db.run(install).await?;
        self.applied.announce([Event::Missed])
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        match self.db.run(|db| db.get::<bool>(META, HAS_SNAPSHOT)).await? {
            Some(_) => snapshot::view(self.db.clone()).await.map(Some),
            None => Ok(None),
        }
    }
}
