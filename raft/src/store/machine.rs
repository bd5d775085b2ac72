//! Connects the state machine to openraft and the disk. The state is kept whole in memory, so
//! reads never block, and in RocksDB, so a snapshot is only a view of the rows.

use std::io;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use geminga_proto::transport::FRAME_TARGET_BYTES;
use openraft::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use prost::Message;
use rocksdb::{IteratorMode, WriteBatch};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::{Db, META, Open, STATE};
use crate::kv::Applied;
use crate::kv::state::{Effects, PROGRESS_ROW, Restorer};
use crate::pb::snapshot_part::Row;
use crate::store::convert::{LogId, SnapshotMeta, Types};
use crate::{Event, pb};

const HAS_SNAPSHOT: &[u8] = b"has-snapshot";

/// A snapshot's content, in parts of about one frame.
pub type Rows = BoxStream<'static, io::Result<Vec<Row>>>;
type Snapshot = SnapshotOf<Types, Rows>;

#[derive(Clone)]
pub struct StateMachine {
    pub(super) db: Db,
    pub applied: Arc<Applied>,
}

impl StateMachine {
    pub(super) fn load(db: Db) -> io::Result<Self> {
        let mut state = Restorer::default();
        db.rocks().with(|open| {
            open.iterator_cf(open.family(STATE), IteratorMode::Start).try_for_each(|row| {
                let (key, stored) = row.map_err(io::Error::other)?;
                state.take(&key, &stored)
            })
        })?;
        Ok(Self { db, applied: Arc::new(Applied::new(state.finish())?) })
    }

    /// The rows as they are now. They are read as the stream is polled.
    async fn view(&self) -> io::Result<Snapshot> {
        let (meta_sender, meta) = oneshot::channel();
        let (part_sender, parts) = mpsc::channel(1);
        let db = self.db.clone();
        tokio::task::spawn_blocking(move || {
            let send_rows = |open: &Open| {
                let view = open.snapshot();
                let read_meta = || {
                    let stored =
                        view.get_cf(open.family(STATE), PROGRESS_ROW).map_err(io::Error::other)?;
                    pb::Progress::decode(&*stored.unwrap_or_default())?.to_snapshot_meta()
                };
                _ = meta_sender.send(read_meta());
                let mut rows = view.iterator_cf(open.family(STATE), IteratorMode::Start).peekable();
                while rows.peek().is_some() {
                    let part = next_part(&mut rows);
                    Handle::current().block_on(async {
                        tokio::select! {
                            sent = part_sender.send(part) => sent.map_err(io::Error::other),
                            () = db.rocks().wants_reopening() => Err(io::ErrorKind::StorageFull.into()),
                        }
                    })?;
                }
                Ok(())
            };
            // A stream that just ended would pass for a whole snapshot.
            if let Err(error) = db.rocks().with(send_rows) {
                _ = part_sender.blocking_send(Err(error));
            }
        });
        let meta = meta.await.map_err(io::Error::other)??;
        Ok(Snapshot { meta, snapshot: ReceiverStream::new(parts).boxed() })
    }
}

fn next_part(
    rows: impl Iterator<Item = Result<(Box<[u8]>, Box<[u8]>), rocksdb::Error>>,
) -> io::Result<Vec<Row>> {
    let (mut part, mut bytes) = (Vec::new(), 0);
    for row in rows {
        let (key, value) = row.map_err(io::Error::other)?;
        bytes += key.len() + value.len();
        part.push(Row { key: key.into(), value: value.into() });
        if bytes >= FRAME_TARGET_BYTES {
            break;
        }
    }
    Ok(part)
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Rows;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.view().await?;
        // The sync also makes every row in the view durable, so the log may be purged up to it.
        self.db.run(|db| db.put_synced(META, HAS_SNAPSHOT, &true)).await?;
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Rows;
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

    async fn install_snapshot(&mut self, _: &SnapshotMeta, rows: Rows) -> io::Result<()> {
        let rows: Vec<Row> = rows.try_concat().await?;
        let applied = self.applied.clone();
        let install = move |db: &Db| {
            let mut state = Restorer::default();
            rows.iter().try_for_each(|Row { key, value }| state.take(key, value))?;
            let state = state.finish();
            db.write_synced(|open, batch| {
                batch.delete_range_cf(open.family(STATE), [0], [u8::MAX]);
                for Row { key, value } in &rows {
                    batch.put_cf(open.family(STATE), key, value);
                }
                batch.put_cf(open.family(META), HAS_SNAPSHOT, true.encode_to_vec());
            })?;
            // Bound to a name, so that it is freed after the lock is released.
            let _replaced = std::mem::replace(&mut *applied.state.write(), state);
            Ok(())
        };
        self.db.run(install).await?;
        self.applied.announce([Event::Missed])
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        match self.db.run(|db| db.get::<bool>(META, HAS_SNAPSHOT)).await? {
            Some(_) => self.view().await.map(Some),
            None => Ok(None),
        }
    }
}
