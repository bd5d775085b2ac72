//! A producer's messages from queueing to receipt: numbering, batching and resending. No I/O.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::entry::{self, Compression, Message, Origin};
use geminga_proto::v1::produce_request::Resume;
use geminga_proto::v1::produce_response::{self, Attached};
use geminga_proto::{Error, ErrorKind, MessageId, Position, Result};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::Receipt;
use crate::attachment::unexpected_response;

type Reply = oneshot::Sender<Result<Receipt>>;

pub struct Queued {
    pub message: Message,
    pub size: usize,
    pub reply: Reply,
    pub memory: OwnedSemaphorePermit,
    pub since: Instant,
}

#[derive(Clone, Copy)]
pub struct Batching {
    max_messages: usize,
    max_bytes: usize,
}

impl Batching {
    const LINGER: Duration = Duration::from_millis(1);

    pub fn new(enabled: bool, max_message_size: usize) -> Self {
        Self {
            max_messages: if enabled { 1000 } else { 1 },
            max_bytes: max_message_size.min(128 << 10),
        }
    }
}

/// An entry that has been sent at least once. It is resent byte for byte.
struct InFlight {
    bytes: Bytes,
    last_sequence_id: u64,
    messages: Vec<(u64, Reply)>,
    /// Whether the application chose any of their sequence ids.
    is_numbered: bool,
    /// Messages that repeat earlier ones. They wait here, as the original may still fail.
    repeats: Vec<(u64, Reply)>,
    memory: OwnedSemaphorePermit,
    since: Instant,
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
    /// How many of `in_flight` the current attachment has carried.
    sent: usize,
    last_stored: Option<u64>,
    /// The highest id ever sent. Automatic ids stay above it, as a failed send may yet be stored.
    last_packed: Option<u64>,
    /// The highest id of the application's own that failed. Later ids fail too until it goes back
    /// to resend, or the mark would pass messages that were never stored.
    failed_up_to: Option<u64>,
    log_end: u64,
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
            failed_up_to: None,
            log_end: 0,
        }
    }

    pub fn push(&mut self, queued: Queued) {
        self.waiting_bytes += queued.size;
        self.waiting.push_back(queued);
    }

    pub fn last_stored(&self) -> Option<u64> {
        self.last_stored
    }

    /// When the oldest message without an outcome was queued.
    pub fn oldest(&self) -> Option<Instant> {
        let waiting = || self.waiting.front().map(|queued| queued.since);
        self.in_flight.front().map(|entry| entry.since).or_else(waiting)
    }

    /// When a batch that is held back for company must go.
    pub fn linger_deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|queued| queued.since + Batching::LINGER)
    }

    /// What the next attachment must ask about.
    pub fn resume(&self) -> Option<Resume> {
        let oldest = self.in_flight.front()?;
        Some(Resume { sequence_id: oldest.messages[0].0, log_end: self.log_end })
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
        self.failed_up_to.take_if(|id| Some(*id) <= self.last_stored);
        self.log_end = attached.log_end;
        self.sent = 0;
    }

    /// The next entry for the current attachment, if one is ready.
    pub fn next_entry(&mut self, now: Instant, unix_millis: u64) -> Option<Bytes> {
        while self.sent == self.in_flight.len() {
            let is_full = self.waiting.len() >= self.batching.max_messages
                || self.waiting_bytes >= self.batching.max_bytes;
            if now < self.linger_deadline()? && !is_full && !self.in_flight.is_empty() {
                return None;
            }
            self.pack_one(unix_millis);
        }
        self.sent += 1;
        Some(self.in_flight[self.sent - 1].bytes.clone())
    }

    /// Packs the first waiting messages into an entry, or disposes of the first if it needs none.
    fn pack_one(&mut self, publish_time: u64) {
        let mut last =
            self.in_flight.back().map(|entry| entry.last_sequence_id).or(self.last_stored);
        let (mut messages, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut is_numbered = false;
        let mut held: Option<(OwnedSemaphorePermit, Instant)> = None;
        while let Some(next) = self.waiting.front() {
            let following = last.max(self.last_packed).map_or(Some(0), |last| last.checked_add(1));
            let id = next.message.sequence_id.or(following);
            let fits = messages.len() < self.batching.max_messages
                && bytes + next.size <= self.batching.max_bytes
                && messages.last().is_none_or(|previous| next.message.batches_with(previous));
            if !messages.is_empty() && (id <= last || !fits) {
                break;
            }
            let Some(Queued { message, size, reply, memory, since }) = self.waiting.pop_front()
            else {
                break;
            };
            self.waiting_bytes -= size;
            let Some(id) = id else {
                _ = reply.send(Err(Error::invalid("the producer has run out of sequence ids")));
                return;
            };
            if self.failed_up_to.is_some_and(|failed| id > failed) {
                self.failed_up_to = Some(id);
                let cause = "not sent, because an earlier sequence id failed: resend from there";
                _ = reply.send(Err(Error::invalid(cause)));
                return;
            }
            self.failed_up_to = None;
            if Some(id) <= last {
                return self.answer_repeat(id, reply, memory);
            }
            match &mut held {
                Some((held, _)) => held.merge(memory),
                None => held = Some((memory, since)),
            }
            is_numbered |= message.sequence_id.is_some();
            messages.push(message.with_sequence_id(id));
            replies.push((id, reply));
            (last, bytes) = (Some(id), bytes + size);
        }
        let (Some((memory, since)), Some(last_sequence_id)) = (held, last) else { return };
        self.last_packed = self.last_packed.max(last);
        let origin = Origin { producer_name: &self.name, publish_time };
        self.in_flight.push_back(InFlight {
            bytes: entry::pack(origin, self.compression, &messages),
            last_sequence_id,
            messages: replies,
            is_numbered,
            repeats: Vec::new(),
            memory,
            since,
        });
    }

    fn answer_repeat(&mut self, sequence_id: u64, reply: Reply, memory: OwnedSemaphorePermit) {
        match self.in_flight.iter_mut().find(|entry| entry.last_sequence_id >= sequence_id) {
            Some(original) if Some(sequence_id) > self.last_stored => {
                original.repeats.push((sequence_id, reply));
                original.memory.merge(memory);
            }
            _ => _ = reply.send(Ok(Receipt { id: None, sequence_id })),
        }
    }

    pub fn on_receipt(&mut self, receipt: produce_response::Receipt) -> Result<()> {
        let is_due =
            |entry: &mut InFlight| self.sent > 0 && entry.last_sequence_id == receipt.sequence_id;
        let entry = self.in_flight.pop_front_if(is_due).ok_or_else(unexpected_response)?;
        self.sent -= 1;
        self.last_stored = Some(receipt.sequence_id);
        entry.succeed(self.segment, receipt.position.map(Position::from));
        Ok(())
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
            self.failed_up_to = self.failed_up_to.max(queued.message.sequence_id);
            _ = queued.reply.send(Err(error.clone()));
        }
        self.waiting_bytes = 0;
    }

    fn fail_in_flight(&mut self, count: usize, error: &Error) {
        for entry in self.in_flight.drain(..count.min(self.in_flight.len())) {
            if entry.is_numbered {
                self.failed_up_to = self.failed_up_to.max(Some(entry.last_sequence_id));
            }
            entry.fail(error);
        }
    }
}

impl InFlight {
    fn succeed(self, segment: u64, position: Option<Position>) {
        let size = self.messages.len() as u32;
        for ((sequence_id, reply), index) in self.messages.into_iter().zip(0..) {
            let id = position.map(|position| MessageId::new(segment, position, index, size));
            _ = reply.send(Ok(Receipt { id, sequence_id }));
        }
        for (sequence_id, reply) in self.repeats {
            _ = reply.send(Ok(Receipt { id: None, sequence_id }));
        }
    }

    fn fail(self, error: &Error) {
        for (_, reply) in self.messages.into_iter().chain(self.repeats) {
            _ = reply.send(Err(error.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use geminga_proto::entry::Entry;
    use tokio::sync::Semaphore;

    use super::*;

    struct Bench {
        queue: SendQueue,
        memory: Arc<Semaphore>,
        now: Instant,
    }

    type Outcome = oneshot::Receiver<Result<Receipt>>;

    impl Bench {
        fn new() -> Self {
            let queue = SendQueue::new(0, "p".into(), Compression::None, Batching::new(true, 1000));
            Self { queue, memory: Arc::new(Semaphore::new(100)), now: Instant::now() }
        }

        fn push(&mut self, size: usize, sequence_id: Option<u64>) -> Outcome {
            let mut message = Message::new(vec![0; size]);
            message.sequence_id = sequence_id;
            let (reply, outcome) = oneshot::channel();
            let memory = self.memory.clone().try_acquire_owned().unwrap();
            self.queue.push(Queued { message, size, reply, memory, since: self.now });
            outcome
        }

        /// The sequence ids of each entry that is ready after `wait`.
        fn sent_after(&mut self, wait: Duration) -> Vec<(u64, u64)> {
            std::iter::from_fn(|| self.queue.next_entry(self.now + wait, 0))
                .map(|bytes| Entry::parse(bytes).unwrap())
                .map(|entry| (entry.first_sequence_id(), entry.last_sequence_id()))
                .collect()
        }

        fn sent(&mut self) -> Vec<(u64, u64)> {
            self.sent_after(Batching::LINGER)
        }
    }

    fn receipt(sequence_id: u64, entry: u64) -> produce_response::Receipt {
        produce_response::Receipt {
            sequence_id,
            position: Some(Position { ledger: 5, entry }.into()),
        }
    }

    fn id_of(mut outcome: Outcome) -> Option<String> {
        outcome.try_recv().unwrap().unwrap().id.map(|id| id.to_string())
    }

    #[test]
    fn messages_wait_for_company_only_behind_an_entry_in_flight() {
        let mut bench = Bench::new();
        bench.push(10, None);
        assert_eq!(bench.sent_after(Duration::ZERO), [(0, 0)]);
        bench.push(400, None);
        bench.push(400, None);
        assert_eq!(bench.sent_after(Duration::ZERO), []);
        bench.push(400, None);
        assert_eq!(bench.sent_after(Duration::ZERO), [(1, 2)]);
        assert_eq!(bench.sent(), [(3, 3)]);
    }

    #[test]
    fn a_batch_has_one_key() {
        let mut bench = Bench::new();
        for key in ["a", "a", "b", "a"] {
            bench.push(1, None);
            bench.queue.waiting.back_mut().unwrap().message.key = Some(key.into());
        }
        assert_eq!(bench.sent(), [(0, 1), (2, 2), (3, 3)]);
    }

    #[test]
    fn after_a_reconnect_only_what_the_broker_lacks_is_resent() {
        let mut bench = Bench::new();
        let [trimmed, stored, resent] = [(); 3].map(|()| bench.push(900, None));
        bench.sent();
        assert_eq!(bench.queue.resume().unwrap().sequence_id, 0);
        let missed = vec![receipt(1, 7)];
        bench.queue.on_attached(Attached {
            last_sequence_id: Some(1),
            missed,
            ..Default::default()
        });
        assert_eq!(bench.sent(), [(2, 2)]);
        assert!(bench.queue.on_receipt(receipt(3, 8)).is_err());
        bench.queue.on_receipt(receipt(2, 8)).unwrap();
        let ids = [trimmed, stored, resent].map(id_of);
        assert_eq!(ids, [None, Some("0:5:7:0".into()), Some("0:5:8:0".into())]);
        assert_eq!(bench.memory.available_permits(), 100);
    }

    #[test]
    fn nothing_is_resent_once_the_broker_has_forgotten() {
        let mut bench = Bench::new();
        let mut in_doubt = bench.push(1, None);
        bench.sent();
        bench.push(1, Some(9));
        bench.queue.on_attached(Attached { outcome_unknown: true, ..Default::default() });
        assert_eq!(in_doubt.try_recv().unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        assert_eq!(bench.sent(), [(9, 9)]);
    }

    #[test]
    fn a_repeat_is_not_receipted_before_its_original() {
        let mut bench = Bench::new();
        bench.push(1, Some(4));
        let mut repeat = bench.push(1, Some(4));
        assert_eq!(bench.sent(), [(4, 4)]);
        assert!(repeat.try_recv().is_err());
        bench.queue.on_receipt(receipt(4, 0)).unwrap();
        assert_eq!(id_of(repeat), None);
    }

    #[test]
    fn a_retry_that_overlaps_stored_messages_keeps_its_new_ones() {
        let mut bench = Bench::new();
        _ = [5, 6].map(|id| bench.push(1, Some(id)));
        assert_eq!(bench.sent(), [(5, 6)]);
        bench.queue.fail_all(&Error::new(ErrorKind::Timeout, ""));
        let [five, ..] = [5, 6, 7].map(|id| bench.push(1, Some(id)));
        bench.queue.on_attached(Attached { last_sequence_id: Some(6), ..Default::default() });
        assert_eq!(bench.sent(), [(7, 7)]);
        assert_eq!(id_of(five), None);
    }

    #[test]
    fn the_mark_does_not_pass_a_failed_id_before_the_application_goes_back() {
        let mut bench = Bench::new();
        _ = [1, 2].map(|id| bench.push(1, Some(id)));
        bench.queue.fail_all(&Error::new(ErrorKind::Timeout, ""));
        let [mut three, mut four, ..] = [3, 4, 1, 2, 3].map(|id| bench.push(1, Some(id)));
        assert_eq!(bench.sent(), [(1, 3)]);
        assert!(three.try_recv().unwrap().is_err() && four.try_recv().unwrap().is_err());
    }

    #[test]
    fn automatic_ids_are_not_reused_on_the_word_of_a_stale_owner() {
        let mut bench = Bench::new();
        bench.push(1, None);
        bench.sent();
        bench.queue.fail_all(&Error::new(ErrorKind::Timeout, ""));
        bench.queue.on_attached(Attached::default());
        bench.push(1, None);
        assert_eq!(bench.sent(), [(1, 1)]);
    }

    #[test]
    fn the_last_sequence_id_has_no_successor() {
        let mut bench = Bench::new();
        bench.push(1, Some(u64::MAX));
        let mut next = bench.push(1, None);
        assert_eq!(bench.sent(), [(u64::MAX, u64::MAX)]);
        assert_eq!(next.try_recv().unwrap().unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}
