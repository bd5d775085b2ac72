//! Turns an entry into its messages: at once if that is quick, and otherwise off the async runtime.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Either, Map, Ready, ready};
use geminga_proto::entry::Entry;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, MessageId, Position, Result};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinError, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

use super::Received;
use super::acks::Acked;
use super::assembly::too_large;
use super::gauge::{Gauge, Gauges};

/// Work on more bytes than this leaves the runtime. A node's runtime serves everybody.
const INLINE_BYTES: usize = 8 << 20;
const INLINE_BYTES_IN_A_NODE: usize = 256 << 10;
/// Few at a time, as a small entry can take much memory before anybody has counted it.
static LARGE_UNPACKINGS: Semaphore = Semaphore::const_new(2);
/// What a decoded message and each of its properties take beyond their bytes, at most.
const MESSAGE_BYTES: usize = 768;
const PROPERTY_BYTES: usize = 128;
/// A batch that is nothing but properties grows this many times as it is decoded.
const MAX_GROWTH: usize = 16;
/// A node unpacks a batch in parts, if it would grow by more than this.
const MAX_OVERHEAD_BYTES: usize = 32 << 20;

/// Runs a job that takes up to this many bytes, or drops it if that fails.
pub type Runner =
    Arc<dyn Fn(usize, Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> + Send + Sync>;

type Rest = Box<dyn FnOnce() -> Unpacking + Send + Sync>;

pub struct Unpacked {
    pub messages: VecDeque<Received>,
    /// Counts them until this is dropped.
    pub gauge: Gauge,
    /// Unpacks the entry's next part, if it has more messages.
    pub rest: Option<Rest>,
}

type Outcome = Result<Unpacked>;
pub type Unpacking = Either<
    Ready<Outcome>,
    Map<AbortOnDropHandle<Outcome>, fn(Result<Outcome, JoinError>) -> Outcome>,
>;

#[derive(Clone)]
pub struct Unpacker {
    /// The limit on one entry, once it is decompressed.
    pub max_bytes: usize,
    pub gauges: Gauges,
    /// A node's pool, if this consumer is in a node.
    pub runner: Option<Runner>,
}

/// Where an entry came from, and which of its messages the application is to get.
pub struct Wanted {
    pub segment: u64,
    pub position: Position,
    pub redelivery_count: u32,
    /// The messages of the batch that are unacked. If it is empty, all are.
    pub unacked: Unacked,
    pub late_acks: Vec<Acked>,
    /// The messages before this index were in earlier parts.
    pub first_index: u32,
}

impl Wanted {
    fn includes(&self, id: MessageId) -> bool {
        id.batch_index >= self.first_index
            && (self.unacked.is_empty() || self.unacked.contains(id.batch_index))
            && !self.late_acks.iter().any(|acks| acks.covers(id))
    }

    fn explain(&self, error: Error) -> Error {
        error.context(format_args!("entry {}:{}", self.segment, self.position))
    }
}

impl Unpacker {
    pub fn nothing(&self) -> Unpacking {
        Either::Left(ready(Ok(Unpacked {
            messages: VecDeque::new(),
            gauge: self.gauges.make(),
            rest: None,
        })))
    }

    pub fn unpack(&self, data: Bytes, wanted: Wanted) -> Unpacking {
        let inline_bytes =
            if self.runner.is_some() { INLINE_BYTES_IN_A_NODE } else { INLINE_BYTES };
        let mut gauge = self.gauges.make();
        let parsed = (data.len() <= inline_bytes).then(|| Entry::parse(data.clone()));
        let parsed = match parsed {
            Some(Err(error)) => return Either::Left(ready(Err(wanted.explain(error)))),
            Some(Ok(entry)) if entry.plain_size() <= inline_bytes => {
                return Either::Left(ready(self.decode(&entry, wanted, gauge)));
            }
            parsed => parsed,
        };

        gauge(data.len());
        let unpacker = self.clone();
        let in_turn = tokio::spawn(async move {
            let parsed = match parsed {
                Some(parsed) => parsed,
                None => unpacker.run(0, move || Entry::parse(data)).await,
            };
            let entry = parsed.map_err(|error| wanted.explain(error))?;
            let (bytes, decoder) = (unpacker.cost(&entry), unpacker.clone());
            unpacker.run(bytes, move || decoder.decode(&entry, wanted, gauge)).await
        });
        let unless_cancelled: fn(_) -> _ =
            |it: Result<_, _>| it.unwrap_or_else(|_| Err(super::closed()));
        Either::Right(AbortOnDropHandle::new(in_turn).map(unless_cancelled))
    }

    fn cost(&self, entry: &Entry) -> usize {
        let overhead =
            MAX_GROWTH * entry.plain_size() + MESSAGE_BYTES * entry.message_count() as usize;
        match entry.plain_size() {
            size if size > self.max_bytes => 0,
            _ if entry.is_batch() => entry.unpacking_bytes() + overhead.min(MAX_OVERHEAD_BYTES),
            _ => entry.unpacking_bytes(),
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        let job = move || _ = reply.send(job());
        match &self.runner {
            Some(run) => run(bytes, Box::new(job)).await,
            None => {
                let turn = LARGE_UNPACKINGS.acquire().await;
                _ = spawn_blocking(move || (job(), turn).0).await;
            }
        }
        outcome.await.unwrap_or_else(|_| Err(Error::internal("the entry could not be unpacked")))
    }

    fn decode(&self, entry: &Entry, wanted: Wanted, mut gauge: Gauge) -> Outcome {
        let mut next_part = None;
        let mut decode_part = || {
            if entry.plain_size() > self.max_bytes {
                return Err(too_large(entry.plain_size(), self.max_bytes));
            }
            let (mut messages, mut overhead, mut copied) = (VecDeque::new(), 0, 0);
            for received in
                Received::each_in(entry, wanted.segment, wanted.position, wanted.redelivery_count)?
            {
                let received = received?;
                if !wanted.includes(received.id) {
                    continue;
                }
                if overhead > MAX_OVERHEAD_BYTES && self.runner.is_some() {
                    next_part = Some(received.id.batch_index);
                    break;
                }
                copied += received.message.encoded_size() - received.message.payload.len();
                overhead += match received.message.properties.len() {
                    0 => size_of_val(&received),
                    count => MESSAGE_BYTES + PROPERTY_BYTES * count,
                };
                messages.push_back(received);
            }
            // The payloads share one buffer, which any of them keeps whole.
            Ok((messages, entry.plain_size() + copied + overhead))
        };
        let (messages, bytes) = decode_part().map_err(|error| wanted.explain(error))?;
        gauge(bytes + next_part.map_or(0, |_| entry.bytes().len()));
        let rest = next_part.map(|first_index| {
            let (unpacker, data) = (self.clone(), entry.bytes().clone());
            Box::new(move || unpacker.unpack(data, Wanted { first_index, ..wanted })) as Rest
        });
        Ok(Unpacked { messages, gauge, rest })
    }
}
