//! Reads a message's early chunks one at a time, outside the segment's task, so that a message of
//! any size costs one chunk of memory.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::entry::{Entry, Joining};
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::{Error, Position, Result};
use geminga_storage::LogView;

use super::compaction::Compacted;
use super::consumer::{Delivery, Event, Fetched};
use super::envelope;
use super::measure::trimmed_meanwhile;
use crate::broker::Broker;
use crate::records::Links;

#[derive(Clone)]
pub struct ChunkReader {
    pub broker: Arc<Broker>,
    /// The segment's name in the cache.
    pub number: u64,
    pub log: LogView,
    pub compacted: Option<Arc<Compacted>>,
}

impl ChunkReader {
    /// Where the chunk is, and the entry as its producer sent it.
    pub async fn read(&self, offset: u64) -> Result<(Position, Bytes)> {
        let stored = match self.broker.cache.get(self.number, offset) {
            Some(stored) => stored,
            None => read_stored(&self.log, self.compacted.as_deref(), offset).await?,
        };
        let position =
            self.log.position(offset).or_else(|| self.compacted.as_ref()?.position(offset));
        Ok((
            position.ok_or_else(|| Error::internal("a chunk has no position"))?,
            envelope::unwrap(&stored)?.1,
        ))
    }
}

/// The message that a chunk belongs to.
#[derive(Clone, Copy, Debug)]
pub struct ChunkOf {
    /// Of the last chunk.
    pub position: Position,
    pub offset: u64,
    /// Whether this is its first chunk.
    pub is_start: bool,
    /// Whether other entries lie between its chunks.
    pub is_interleaved: bool,
}

/// A chunked message that is being sent, a chunk at a time.
pub struct Unfolding {
    reader: ChunkReader,
    /// The early chunks still to send.
    offsets: VecDeque<u64>,
    pub last: Delivery,
    next: ChunkOf,
}

impl Unfolding {
    pub fn new(reader: ChunkReader, mut last: Delivery) -> Self {
        let distances = last.links.take().unwrap_or_default().distances;
        let is_interleaved =
            distances.first().is_some_and(|&widest| widest > distances.len() as u64);
        let next = ChunkOf {
            position: last.position,
            offset: last.offset,
            is_start: true,
            is_interleaved,
        };
        Self {
            reader,
            offsets: distances.iter().map(|distance| last.offset - distance).collect(),
            last,
            next,
        }
    }

    pub fn read_next(&self) -> BoxFuture<'static, Result<Fetched>> {
        let (reader, early) = (self.reader.clone(), self.offsets.front().copied());
        let mut delivery = Delivery { chunk_of: Some(self.next), ..self.last.clone() };
        async move {
            if let Some(offset) = early {
                (delivery.position, delivery.data) = reader.read(offset).await?;
                delivery.offset = offset;
            }
            Ok(Event::Entries(vec![delivery]).into())
        }
        .boxed()
    }

    /// Returns false once the last chunk has been sent.
    pub fn advance(&mut self) -> bool {
        self.next.is_start = false;
        self.offsets.pop_front().is_some()
    }
}

/// From the compacted copy if that has it, since the original may be gone.
pub async fn read_stored(
    log: &LogView,
    compacted: Option<&Compacted>,
    offset: u64,
) -> Result<Bytes> {
    let stored = match compacted.filter(|compacted| compacted.holds(offset)) {
        Some(compacted) => compacted.read_one(offset).await,
        None => log.read_one(offset).await,
    };
    stored.map_err(trimmed_meanwhile)
}

/// The message that ends at `offset`, as one entry that fits in a frame.
pub async fn join(log: &LogView, offset: u64, links: &Links, last: Bytes) -> Result<Bytes> {
    let (size, last) = (links.bytes as usize + last.len(), Entry::parse(last)?);
    if size > MAX_MESSAGE_SIZE_LIMIT {
        return Err(Error::invalid(format!(
            "the message has about {size} bytes, and at most {MAX_MESSAGE_SIZE_LIMIT} can be peeked at"
        )));
    }
    let mut joining = Joining::new(&last)?;
    for distance in &links.distances {
        joining.push(&Entry::parse(
            envelope::unwrap(&log.read_one(offset - distance).await.map_err(trimmed_meanwhile)?)?.1,
        )?)?;
    }
    joining.push(&last)?;
    Ok(joining.finish())
}
