//! Large messages of the `Messaging` service, which travel in parts and are held whole in between.

use std::sync::Arc;

use bytes::Bytes;
use geminga_client::Message;
use geminga_proto::entry::check_whole_size;
use geminga_proto::v1::publish_stream_request::Request;
use geminga_proto::{Error, ErrorKind, Result, v1};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Streaming;

use crate::quota::{Account, Charge, Memory};

/// Well within the 4 MiB that gRPC clients accept by default.
pub const PART_BYTES: usize = 1 << 20;

/// The memory for messages that publishers have sent in parts, until their receipts.
#[derive(Clone)]
pub struct Budget {
    pub limit: usize,
    free: Arc<Semaphore>,
}

impl Budget {
    /// A connection that held much more would be shed.
    pub fn new(setting: usize, memory: Memory) -> Self {
        let limit = setting.min(memory.in_flight_bytes() / 2);
        Self { limit, free: Arc::new(Semaphore::new(limit)) }
    }

    /// Streams that each waited, holding a part of it, could wait for ever.
    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let full = |_| {
            Error::unavailable(
                "the node is busy with other large messages (broker.max_assembled_bytes)",
            )
        };
        self.free.clone().try_acquire_many_owned(bytes as u32).map_err(full)
    }

    /// Reads a message's parts. Memory is taken as they come, not for the size that is claimed.
    pub async fn assemble(
        &self,
        start: v1::LargeMessage,
        requests: &mut Streaming<v1::PublishStreamRequest>,
        account: &Account,
    ) -> Result<(Message, (OwnedSemaphorePermit, Charge))> {
        let size = start.size.try_into().unwrap_or(usize::MAX);
        check_whole_size(size)?;
        if size > self.limit {
            let limit = self.limit;
            let message = format!(
                "a message of {size} bytes is over the limit of {limit} for this service (broker.max_assembled_bytes, or an eighth of limits.memory_bytes)"
            );
            return Err(Error::new(ErrorKind::MessageTooLarge, message));
        }
        let mut message = Message::from(start.message.unwrap_or_default());
        let mut payload = Vec::new();
        let mut held = self.take(0)?;
        let mut charge = account.charge(0);
        let mut part = std::mem::take(&mut message.payload);
        loop {
            if payload.len() + part.len() > size {
                return Err(Error::invalid(format!(
                    "a large message's parts come to more than its {size} bytes"
                )));
            }
            held.merge(self.take(part.len())?);
            charge.set(held.num_permits());
            if payload.capacity() - payload.len() < part.len() {
                payload.reserve_exact(payload.len().max(part.len()).min(size - payload.len()));
            }
            payload.extend_from_slice(&part);
            if payload.len() == size {
                message.payload = payload.into();
                return Ok((message, (held, charge)));
            }
            part = next_part(requests).await?;
        }
    }
}

async fn next_part(requests: &mut Streaming<v1::PublishStreamRequest>) -> Result<Bytes> {
    match requests.message().await?.and_then(|it| it.request) {
        Some(Request::Part(part)) => Ok(part),
        _ => Err(Error::invalid("a large message's parts end before its size is reached")),
    }
}
