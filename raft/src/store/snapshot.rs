//! A snapshot is all of the state machine's rows. Neither end holds them whole: the sender reads them as
//! they go out, and the receiver packs them as they come.

use std::io;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use geminga_proto::transport::FRAME_TARGET_BYTES;
use openraft::type_config::alias::SnapshotOf;
use prost::Message;
use rocksdb::IteratorMode;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::convert::Types;
use super::{Db, Open, STATE};
use crate::kv::Applied;
use crate::kv::state::{PROGRESS_ROW, Restorer, State};
use crate::pb::snapshot_part::Row;
use crate::{blocking, pb};

pub type Snapshot = SnapshotOf<Types, Content>;

pub enum Content {
    /// This node's own, in parts of about one frame.
    Stored(BoxStream<'static, io::Result<Vec<Row>>>),
    Received(Box<State>),
}

/// Builds the state that the parts hold, to take the place of `current`.
pub async fn gather(
    current: &Applied,
    parts: impl Stream<Item = io::Result<Vec<Row>>>,
) -> io::Result<Box<State>> {
    let take = |mut state: Box<Restorer>, rows: Vec<Row>| {
        blocking(move || {
            rows.iter().try_for_each(|Row { key, value }| state.take(key, value)).map(|()| state)
        })
    };
    let empty = Box::new(current.state.read().restorer());
    let state = parts.try_fold(empty, take).await?;
    Ok(blocking(move || state.finish().into()).await)
}

/// The rows as they are now. They are read as the stream is polled.
pub(super) async fn view(db: Db) -> io::Result<Snapshot> {
    let (meta_sender, meta) = oneshot::channel();
    let (part_sender, parts) = mpsc::channel(1);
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
    Ok(Snapshot { meta, snapshot: Content::Stored(ReceiverStream::new(parts).boxed()) })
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
