//! Reads a connection's frames, holding next to nothing while it is idle.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use geminga_proto::Result;
use geminga_proto::pulsar::Frame;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::connection::broken;
use crate::quota::{Account, Charge};

/// Each read has room for twice as much as the last one brought.
pub const READ_BYTES: Range<usize> = 512..64 << 10;

pub struct Input {
    bytes: BytesMut,
    last_read: usize,
    charge: Charge,
}

impl Input {
    pub fn new(account: &Account) -> Self {
        Self { bytes: BytesMut::new(), last_read: 0, charge: account.charge(0) }
    }

    /// `None` at the end of the stream. Cancel-safe. The buffer grows only as bytes really arrive.
    pub async fn next_frame(
        &mut self,
        socket: &mut (impl AsyncRead + Unpin),
        limit: usize,
    ) -> Result<Option<Frame>> {
        loop {
            let size = Frame::claimed_size(&self.bytes).unwrap_or(0);
            if let Some(mut frame) = Frame::decode(&mut self.bytes, limit)? {
                // Only the entry is charged for, so it must not keep a much larger buffer.
                if frame.entry.len() < size.max(READ_BYTES.end) / 2 {
                    frame.entry = Bytes::copy_from_slice(&frame.entry);
                }
                // What is left would keep the frame's whole buffer.
                if self.bytes.is_empty() || size > READ_BYTES.end {
                    self.bytes = self.bytes[..].into();
                }
                return Ok(Some(frame));
            }
            self.make_room(size);
            self.charge.set(self.bytes.capacity().max(size));
            self.last_read = socket.read_buf(&mut self.bytes).await.map_err(broken)?;
            if self.last_read == 0 {
                return Ok(None);
            }
        }
    }

    /// `reserve` would double the buffer even for a large frame's last few bytes.
    fn make_room(&mut self, frame_size: usize) {
        let held = self.bytes.len();
        if held == self.bytes.capacity() {
            let read = (2 * self.last_read).clamp(READ_BYTES.start, READ_BYTES.end);
            let mut larger = BytesMut::with_capacity((4 * held).min(frame_size).max(held) + read);
            larger.extend_from_slice(&self.bytes);
            self.bytes = larger;
        }
    }

    /// What has been read beyond the last frame.
    pub fn into_rest(self) -> BytesMut {
        self.bytes
    }
}
