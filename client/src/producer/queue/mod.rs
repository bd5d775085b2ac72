//! A producer's messages from queueing to receipt: numbering, batching and resending. No I/O.

mod gap;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::entry::{self, Compression, Entry, Message, Origin, Split};
use geminga_proto::v1::produce_request::Resume;
use geminga_proto::v1::produce_response::{self, Attached};
use geminga_proto::{Error, ErrorKind, MessageId, Position, Result, TransactionId};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

pub use self::gap::Gap;
use self::gap::Verdict;
use super::Receipt;
use crate::ChunkProgress;
use crate::attachment::unexpected_response;
use crate::transaction::Operation;

/// Where a message's outcome goes.
pub struct Reply {
    pub sender: oneshot::Sender<Result<Receipt>>,
    /// If the message is in a transaction.
    pub operation: Option<Operation>,
    /// The caller's, to be dropped with the outcome.
    pub _kept: Option<Box<dyn Send + Sync>>,
}

impl Reply {
    pub fn send(self, outcome: Result<Receipt>) {
        self.operation.into_iter().for_each(|it| it.finish(outcome.as_ref().err()));
        _ = self.sender.send(outcome);
    }

    fn transaction(&self) -> Option<TransactionId> {
        self.operation.as_ref().map(Operation::transaction)
    }
}

pub struct Queued {
    pub message: Message,
    /// Holds the payload of a message that is too large for one entry.
    pub split: Option<Box<Split>>,
    pub size: usize,
    pub reply: Reply,
    pub memory: OwnedSemaphorePermit,
    pub since: Instant,
    /// Its place among all of the producer's messages.
    pub order: u64,
}

/// A message of an entry in flight.
struct Sent {
    sequence_id: u64,
    /// Whether the application chose that.
    is_numbered: bool,
    order: u64,
    reply: Reply,
}

#[derive(Clone, Copy)]
pub struct Batching {
    max_messages: usize,
    max_bytes: usize,
}

impl Batching {
    const LEAST_LINGER: Duration = Duration::from_millis(1);

    pub fn new(enabled: bool, max_message_size: usize) -> Self {
        Self {
            max_messages: if enabled { 1000 } else { 1 },
            max_bytes: max_message_size.min(128 << 10),
        }
    }
}

/// How much of a chunked message may be without a receipt.
const CHUNK_WINDOW_BYTES: usize = 8 << 20;

enum Body {
    Entry(Bytes),
    Chunks {
        message: Box<Message>,
        split: Box<Split>,
        /// How many chunks have a receipt.
        receipted: u32,
        /// How many chunks the current attachment has carried, or has no need to.
        sent: u32,
    },
}

/// An entry or a chunked message that is being sent. It is resent byte for byte.
struct InFlight {
    body: Body,
    last_sequence_id: u64,
    messages: Vec<Sent>,
    /// Whether the application chose any of their sequence ids.
    is_numbered: bool,
    /// Messages that repeat earlier ones. They wait here, as the original may still fail.
    repeats: Vec<(u64, Reply)>,
    memory: OwnedSemaphorePermit,
    since: Instant,
    packed_at: Instant,
}

/// Messages are numbered and packed only while attached, when the broker's mark is known. So no
/// entry straddles the mark, which would make the broker drop its new messages with the old.
pub struct SendQueue {
    segment: u64,
    name: String,
    compression: Compression,
    batching: Batching,
    waiting: VecDeque<Queued>,
    waiting_bytes: usize,
    in_flight: VecDeque<InFlight>,
    /// How many of `in_flight` the current attachment has carried in full.
    sent: usize,
    last_stored: Option<u64>,
    /// The highest id ever sent. Automatic ids stay above it, as a failed send may yet be stored.
    last_packed: Option<u64>,
    pub gap: Option<Gap>,
    log_end: u64,
    /// When a chunk last got a receipt.
    progressed_at: Option<Instant>,
    /// How long a partial batch waits: the last receipt's latency, less the client's best. So
    /// batches grow under load, when small entries would only slow the broker further.
    linger: Duration,
    /// The least time that any of the client's producers has waited for a receipt, in microseconds.
    pub quickest_receipt: Arc<AtomicU64>,
    pub last_round_trip: Duration,
    is_packing: bool,
    /// It is not the producer's turn. Only what is in flight already may be sent.
    pub is_held_back: bool,
    pub progress: ChunkProgress,
}

impl SendQueue {
    pub fn new(segment: u64, name: String, compression: Compression, batching: Batching) -> Self {
        Self {
            segment,
            name,
            compression,
            batching,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            in_flight: VecDeque::new(),
            sent: 0,
            last_stored: None,
            last_packed: None,
            gap: None,
            log_end: 0,
            progressed_at: None,
            linger: Batching::LEAST_LINGER,
            quickest_receipt: Arc::new(u64::MAX.into()),
            last_round_trip: Duration::MAX,
            is_packing: true,
            is_held_back: false,
            progress: ChunkProgress::default(),
        }
    }

    pub fn push(&mut self, queued: Queued) {
        self.waiting_bytes += queued.size;
        self.waiting.push_back(queued);
    }

    pub fn last_stored(&self) -> Option<u64> {
        self.last_stored
    }

    /// Since when the oldest message without an outcome has waited. A chunk's receipt starts that
    /// time again.
    pub fn oldest(&self) -> Option<Instant> {
        let waiting = || self.waiting.front().map(|queued| queued.since);
        self.in_flight
            .front()
            .map(|entry| entry.since)
            .or_else(waiting)
            .map(|since| since.max(self.progressed_at.unwrap_or(since)))
    }

    /// When a batch that is held back for company must go.
    pub fn linger_deadline(&self) -> Option<Instant> {
        self.waiting
            .front()
            .filter(|_| self.is_packing && !self.is_held_back && self.sent == self.in_flight.len())
            .map(|queued| queued.since + self.linger)
    }

    /// What the next attachment must ask about.
    pub fn resume(&self) -> Option<Resume> {
        let oldest = self.in_flight.front()?;
        Some(Resume { sequence_id: oldest.messages[0].sequence_id, log_end: self.log_end })
    }

    /// Settles the entries that the broker turns out to have, and rewinds to resend the rest.
    pub fn on_attached(&mut self, attached: Attached) {
        if attached.outcome_unknown {
            let cause = "the broker can no longer tell whether the message was stored";
            let error = Error::new(ErrorKind::OutcomeUnknown, cause);
            self.fail_in_flight(usize::MAX, &error);
        }
        let mut missed = attached.missed.into_iter().peekable();
        let is_stored =
            |entry: &mut InFlight| Some(entry.last_sequence_id) <= attached.last_sequence_id;
        while let Some(entry) = self.in_flight.pop_front_if(is_stored) {
            let receipt = missed.next_if(|receipt| receipt.sequence_id == entry.last_sequence_id);
            entry.succeed(self.segment, receipt.and_then(|it| it.position).map(Position::from));
        }
        self.last_stored = self.last_stored.max(attached.last_sequence_id);
        self.gap.take_if(|gap| Some(gap.last) <= self.last_stored);
        self.log_end = attached.log_end;
        self.sent = 0;
        for entry in &mut self.in_flight {
            if let Body::Chunks { receipted, sent, .. } = &mut entry.body {
                *sent = *receipted;
            }
        }
    }

    /// The next entry for the current attachment, if one is ready.
    pub fn next_entry(&mut self, now: Instant, unix_millis: u64) -> Option<Bytes> {
        while self.sent == self.in_flight.len() {
            let is_full = self.waiting.len() >= self.batching.max_messages
                || self.waiting_bytes >= self.batching.max_bytes;
            if now < self.linger_deadline()? && !is_full && !self.in_flight.is_empty() {
                return None;
            }
            self.pack_one(now, unix_millis);
        }
        let (entry, is_last) = match &mut self.in_flight[self.sent].body {
            Body::Entry(entry) => (entry.clone(), true),
            Body::Chunks { split, receipted, sent, .. } => {
                if split.size_before(*sent) - split.size_before(*receipted) >= CHUNK_WINDOW_BYTES {
                    return None;
                }
                *sent += 1;
                (split.chunk(*sent - 1), *sent == split.count())
            }
        };
        self.sent += usize::from(is_last);
        Some(entry)
    }

    /// Packs the first waiting messages into an entry, or disposes of the first if it needs none.
    fn pack_one(&mut self, now: Instant, publish_time: u64) {
        let mut last =
            self.in_flight.back().map(|entry| entry.last_sequence_id).or(self.last_stored);
        let (mut messages, mut replies) = (Vec::new(), Vec::new());
        let mut bytes = 0;
        let mut is_numbered = false;
        let mut chunked = None;
        let transaction = self.waiting.front().and_then(|first| first.reply.transaction());
        let mut held: Option<(OwnedSemaphorePermit, Instant)> = None;
        while let Some(next) = self.waiting.front() {
            let following = last.max(self.last_packed).map_or(Some(0), |last| last.checked_add(1));
            let id = next.message.sequence_id.or(following);
            let fits = messages.len() < self.batching.max_messages
                && chunked.is_none()
                && next.split.is_none()
                && next.reply.transaction() == transaction
                && bytes + next.size <= self.batching.max_bytes
                && messages.last().is_none_or(|previous| next.message.batches_with(previous));
            if !messages.is_empty() && (id <= last || !fits) {
                break;
            }
            let Some(Queued { message, split, size, reply, memory, since, order }) =
                self.waiting.pop_front()
            else {
                break;
            };
            self.waiting_bytes -= size;
            let Some(id) = id else {
                reply.send(Err(Error::invalid("the producer has run out of sequence ids")));
                return;
            };
            match self.gap.map(|gap| gap.judge(id, order)) {
                Some(Verdict::Fails) => {
                    self.gap = Gap::union(self.gap, Some(Gap::of(id, order)));
                    let cause =
                        "not sent, because an earlier sequence id failed: resend from there";
                    reply.send(Err(Error::invalid(cause)));
                    break;
                }
                Some(Verdict::Resends) => self.gap = None,
                Some(Verdict::Precedes) | None => {}
            }
            if Some(id) <= last {
                return self.answer_repeat(id, reply, memory);
            }
            match &mut held {
                Some((held, _)) => held.merge(memory),
                None => held = Some((memory, since)),
            }
            is_numbered |= message.sequence_id.is_some();
            replies.push(Sent {
                sequence_id: id,
                is_numbered: message.sequence_id.is_some(),
                order,
                reply,
            });
            messages.push(message.with_sequence_id(id));
            last = Some(id);
            bytes += size;
            chunked = split;
        }
        let (Some((memory, since)), Some(last_sequence_id)) = (held, last) else { return };
        self.last_packed = self.last_packed.max(last);
        let origin = Origin { producer_name: &self.name, publish_time };
        let body = match chunked {
            None => Body::Entry(entry::pack_in(transaction, origin, self.compression, &messages)),
            Some(mut split) => {
                split.set_transaction(transaction);
                split.stamp(origin, last_sequence_id);
                Body::Chunks { message: messages.remove(0).into(), split, receipted: 0, sent: 0 }
            }
        };
        self.in_flight.push_back(InFlight {
            body,
            last_sequence_id,
            messages: replies,
            is_numbered,
            repeats: Vec::new(),
            memory,
            since,
            packed_at: now,
        });
    }

    fn answer_repeat(&mut self, sequence_id: u64, reply: Reply, memory: OwnedSemaphorePermit) {
        match self.in_flight.iter_mut().find(|entry| entry.last_sequence_id >= sequence_id) {
            Some(original) if Some(sequence_id) > self.last_stored => {
                original.repeats.push((sequence_id, reply));
                original.memory.merge(memory);
            }
            _ => reply.send(Ok(Receipt { id: None, sequence_id })),
        }
    }

    /// Takes the next entry's receipt, or why it was passed over.
    pub fn on_receipt(&mut self, outcome: Result<produce_response::Receipt>) -> Result<()> {
        let is_for =
            |sequence_id| outcome.as_ref().ok().is_none_or(|it| it.sequence_id == sequence_id);
        if let Some(InFlight {
            body: Body::Chunks { split, receipted, sent, .. },
            last_sequence_id,
            ..
        }) = self.in_flight.front_mut()
        {
            if !is_for(*last_sequence_id) || receipted >= sent {
                return Err(unexpected_response());
            }
            *receipted += 1;
            self.progressed_at = Some(Instant::now());
            self.progress
                .set(split.size_before(*receipted) as u64, split.size_before(split.count()) as u64);
            if *receipted < split.count() {
                return Ok(());
            }
        }
        let is_due = |entry: &mut InFlight| self.sent > 0 && is_for(entry.last_sequence_id);
        let entry = self.in_flight.pop_front_if(is_due).ok_or_else(unexpected_response)?;
        self.sent -= 1;
        self.last_round_trip = entry.packed_at.elapsed();
        let took = self.last_round_trip.as_micros() as u64;
        let held_up = took.saturating_sub(self.quickest_receipt.fetch_min(took, Ordering::Relaxed));
        self.linger = Duration::from_micros(held_up).max(Batching::LEAST_LINGER);
        self.last_stored = Some(entry.last_sequence_id);
        match outcome {
            Ok(receipt) => entry.succeed(self.segment, receipt.position.map(Position::from)),
            Err(cause) => entry.fail(&cause),
        }
        Ok(())
    }

    /// While it does not pack, waiting messages only time out or go to [`Self::take_unstored`].
    pub fn set_packing(&mut self, is_packing: bool) {
        self.is_packing = is_packing;
    }

    pub fn has_messages_to_pack(&self) -> bool {
        self.is_packing && !self.waiting.is_empty()
    }

    pub fn awaits_receipt(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether the broker may hold more than [`Self::last_stored`] says.
    pub fn is_in_doubt(&self) -> bool {
        !self.in_flight.is_empty() || self.last_packed > self.last_stored
    }

    /// Every message without an outcome, in order. Any in flight must be known not to be stored.
    pub fn take_unstored(&mut self) -> Vec<Queued> {
        let progressed_at = self.progressed_at;
        let restart_clock = |queued: Queued| Queued {
            since: queued.since.max(progressed_at.unwrap_or(queued.since)),
            ..queued
        };
        self.waiting_bytes = 0;
        self.in_flight
            .drain(..)
            .flat_map(InFlight::unpack)
            .chain(self.waiting.drain(..))
            .map(restart_clock)
            .collect()
    }

    /// Fails the oldest entry, which the broker has refused. The caller must attach again.
    pub fn refuse_oldest(&mut self, error: &Error) {
        let is_numbered = self.in_flight.front().is_some_and(|entry| entry.is_numbered);
        self.fail_in_flight(if is_numbered { usize::MAX } else { 1 }, error);
    }

    /// If it is attached, the caller must attach again.
    pub fn fail_all(&mut self, error: &Error) {
        self.fail_in_flight(usize::MAX, error);
        for queued in self.waiting.drain(..) {
            self.gap = Gap::union(
                self.gap,
                queued.message.sequence_id.map(|id| Gap::of(id, queued.order)),
            );
            queued.reply.send(Err(error.clone()));
        }
        self.waiting_bytes = 0;
    }

    fn fail_in_flight(&mut self, count: usize, error: &Error) {
        for entry in self.in_flight.drain(..count.min(self.in_flight.len())) {
            for sent in entry.messages.iter().filter(|_| entry.is_numbered) {
                self.gap = Gap::union(self.gap, Some(Gap::of(sent.sequence_id, sent.order)));
            }
            entry.fail(error);
        }
    }
}

impl InFlight {
    fn succeed(self, segment: u64, position: Option<Position>) {
        let size = self.messages.len() as u32;
        for (Sent { sequence_id, reply, .. }, index) in self.messages.into_iter().zip(0..) {
            let id = position.map(|position| MessageId::new(segment, position, index, size));
            reply.send(Ok(Receipt { id, sequence_id }));
        }
        for (sequence_id, reply) in self.repeats {
            reply.send(Ok(Receipt { id: None, sequence_id }));
        }
    }

    fn unpack(self) -> Vec<Queued> {
        let Self { body, messages: sent, repeats, mut memory, since, .. } = self;
        for (_, reply) in repeats {
            reply.send(Err(Error::unavailable(
                "the message that it repeats is being sent to another segment",
            )));
        }
        let (messages, mut split) = match body {
            Body::Entry(entry) => (
                Entry::parse(entry).and_then(|it| it.messages()).expect("it was packed here"),
                None,
            ),
            Body::Chunks { message, split, .. } => (vec![*message], Some(split)),
        };
        let share = memory.num_permits() / sent.len();
        let requeue = |(mut message, Sent { is_numbered, order, reply, .. }): (Message, Sent)| {
            message.sequence_id = message.sequence_id.filter(|_| is_numbered);
            let memory = memory.split(share).expect("each has an equal share");
            Queued {
                size: message.encoded_size(),
                message,
                split: split.take(),
                reply,
                memory,
                since,
                order,
            }
        };
        messages.into_iter().zip(sent).map(requeue).collect()
    }

    fn fail(self, error: &Error) {
        for reply in self
            .messages
            .into_iter()
            .map(|sent| sent.reply)
            .chain(self.repeats.into_iter().map(|(_, reply)| reply))
        {
            reply.send(Err(error.clone()));
        }
    }
}

#[cfg(test)]
mod tests;
