//! What waits to be written to one connection.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use geminga_proto::pulsar::{Command, Frame};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::quota::{Account, Charge};

/// Senders wait beyond this, so a client that stops reading holds up only itself.
const QUEUED_BYTES: usize = 512 << 10;
const WRITE_OVERHEAD: usize = 32;

/// `None` hangs up.
type Write = Option<(BytesMut, OwnedSemaphorePermit, Charge)>;

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<Write>,
    room: Arc<Semaphore>,
    account: Account,
}

impl Outbox {
    /// The future writes to `socket` until it fails or [`Self::hang_up`] is called.
    pub fn new(
        mut socket: impl AsyncWrite + Unpin,
        account: Account,
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let (queue, mut writes) = mpsc::unbounded_channel::<Write>();
        let write = async move {
            loop {
                let mut next = writes.recv().await;
                // Only for a burst, so that an idle connection has none.
                let mut buffer = BufWriter::with_capacity(32 << 10, &mut socket);
                while let Some(Some((bytes, ..))) = &next {
                    buffer.write_all(bytes).await?;
                    let Ok(write) = writes.try_recv() else { break };
                    next = Some(write);
                }
                buffer.flush().await?;
                if next.flatten().is_none() {
                    return Ok(());
                }
            }
        };
        (Self { queue, room: Arc::new(Semaphore::new(QUEUED_BYTES)), account }, write)
    }

    pub async fn send(&self, command: Command) {
        self.send_all(vec![command.into()]).await;
    }

    pub async fn send_all(&self, frames: Vec<Frame>) {
        let weight =
            |frame: &Frame| WRITE_OVERHEAD + frame.command.encoded_len() + frame.entry.len();
        let size: usize = frames.iter().map(weight).sum();
        let charge = self.account.charge(size);
        let Ok(room) = self.room.clone().acquire_many_owned(size.min(QUEUED_BYTES) as u32).await
        else {
            return;
        };
        let mut bytes = BytesMut::with_capacity(size);
        frames.iter().for_each(|frame| frame.encode(&mut bytes));
        _ = self.queue.send(Some((bytes, room, charge)));
    }

    /// Ends the connection once what is queued has been written.
    pub fn hang_up(&self) {
        _ = self.queue.send(None);
    }
}
