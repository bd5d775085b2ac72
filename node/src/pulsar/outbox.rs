//! What waits to be written to one connection.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use geminga_proto::pulsar::{Command, Frame};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// Senders wait beyond this, so a client that stops reading holds up only itself.
const QUEUED_BYTES: usize = 2 << 20;
const WRITE_OVERHEAD: usize = 128;

/// `None` hangs up.
type Write = Option<(BytesMut, OwnedSemaphorePermit)>;

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<Write>,
    room: Arc<Semaphore>,
}

impl Outbox {
    /// The future writes to `socket` until it fails or [`Self::hang_up`] is called.
    pub fn new(socket: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = io::Result<()>>) {
        let (queue, mut writes) = mpsc::unbounded_channel::<Write>();
        let write = async move {
            let mut socket = BufWriter::with_capacity(32 << 10, socket);
            while let Some(Some((bytes, _room))) = writes.recv().await {
                socket.write_all(&bytes).await?;
                if writes.is_empty() {
                    socket.flush().await?;
                }
            }
            socket.flush().await
        };
        (Self { queue, room: Arc::new(Semaphore::new(QUEUED_BYTES)) }, write)
    }

    pub async fn send(&self, command: Command) {
        self.send_all(vec![command.into()]).await;
    }

    pub async fn send_all(&self, frames: Vec<Frame>) {
        let size: usize = frames.iter().map(|frame| WRITE_OVERHEAD + frame.entry.len()).sum();
        let Ok(room) = self.room.clone().acquire_many_owned(size.min(QUEUED_BYTES) as u32).await
        else {
            return;
        };
        let mut bytes = BytesMut::with_capacity(size);
        frames.iter().for_each(|frame| frame.encode(&mut bytes));
        _ = self.queue.send(Some((bytes, room)));
    }

    /// Ends the connection once what is queued has been written.
    pub fn hang_up(&self) {
        _ = self.queue.send(None);
    }
}
