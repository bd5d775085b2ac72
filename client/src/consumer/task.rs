//! Keeps a consumer attached to one segment's owner, feeding it entries and carrying its acks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::ExponentialBackoff;
use futures::{StreamExt, TryStreamExt};
use geminga_proto::v1::consume_request::{Attach, Redeliver, Request};
use geminga_proto::v1::consume_response::{Entry, Response};
use geminga_proto::v1::{SubscriptionOptions, SubscriptionType};
use geminga_proto::{Error, ErrorKind, MessageId, Result, v1};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Arrival;
use super::acks::AckGroup;
use super::assembly::{Assembly, Limits, Outcome};
use super::feed::{Feed, State, amount};
use super::gauge::Gauge;
use super::transactional::{SentAcks, TransactionAcks};
use super::unpacking::Unpacker;
use super::window::{Amount, REFUSAL};
use crate::attachment::{Attachment, unexpected_response};
use crate::client::{Location, backoff, timed_out, until};
use crate::layout::Segment;
use crate::{ChunkProgress, Client};

/// What it takes to remember a nack.
const NACK_BYTES: usize = 64;
const NACKS_PER_REQUEST: usize = 10_000;
/// How long a segment that has gone to another consumer is held for the application's last acks.
const HAND_OVER_TIME: Duration = Duration::from_secs(5);
/// Each group costs a sync on every copy, so those that nobody awaits are this far apart.
const ACK_INTERVAL: Duration = Duration::from_millis(10);

type Stream = Attachment<v1::ConsumeRequest, v1::ConsumeResponse>;
type DeadLetters = mpsc::UnboundedSender<(Arc<Feed>, u64, Entry)>;

/// What all of a consumer's tasks have in common. Both channels are bounded by the windows.
pub struct Config {
    pub client: Client,
    pub options: SubscriptionOptions,
    pub is_shared: bool,
    pub is_scalable: AtomicBool,
    /// Since it began or was last rewound, the application may have received a message twice, or one
    /// that another consumer has had too.
    pub may_have_repeated: AtomicBool,
    /// It names one partition or segment, and so does not follow the layout.
    pub is_one_partition: bool,
    pub instance: u64,
    /// Each segment's share of the prefetch.
    pub window: Amount,
    pub nack_delay: Duration,
    pub chunks: Limits,
    pub unpacker: Unpacker,
    pub progress: ChunkProgress,
    pub arrivals: mpsc::UnboundedSender<Arrival>,
    /// A number of redeliveries, and where the entries go that have had more.
    pub dead_letters: Option<(u32, DeadLetters)>,
}

impl Config {
    pub fn is_stream(&self) -> bool {
        self.options.r#type() == SubscriptionType::Stream
    }
}

pub struct Task {
    config: Arc<Config>,
    pub feed: Arc<Feed>,
    attach: Attach,
    stream: Stream,
    /// The one group in flight, and how many of its requests are unconfirmed.
    sent_acks: Option<(AckGroup, usize)>,
    /// Transactions' acks in flight. They are sent right after that group, and so answered after
    /// it.
    sent_in_transactions: VecDeque<SentAcks>,
    next_acks_at: Instant,
    /// The attachment under way is to start over.
    is_rewinding: bool,
    pauses: ExponentialBackoff,
    assembly: Assembly,
    gauge: Gauge,
    /// The stream's decoder keeps a buffer of up to twice this size.
    largest_response: usize,
    was_attached: bool,
    /// A reader has had all of a sealed segment.
    is_done: bool,
}

fn open(client: &Client, attach: &Attach, location: Option<Location>, pause: Duration) -> Stream {
    let segment = Segment { name: attach.segment.clone().unwrap_or_default(), location };
    let attach = v1::ConsumeRequest { request: Some(Request::Attach(attach.clone())) };
    Attachment::new(client.clone(), segment, pause, attach, |_, mut stub, requests| async move {
        let responses = stub.consume(UnboundedReceiverStream::new(requests)).await?.into_inner();
        Ok(responses.map_err(Error::from).boxed())
    })
}

impl Task {
    /// A reader starts at `offset`, if there is one.
    pub fn new(
        config: Arc<Config>,
        Segment { name: segment, location }: Segment,
        start: Option<v1::Place>,
        offset: Option<u64>,
    ) -> Self {
        let feed = Arc::new(Feed::new(
            segment.segment,
            config.window,
            config.nack_delay,
            config.unpacker.clone(),
        ));
        let attach = Attach {
            segment: Some(segment),
            subscription: Some(SubscriptionOptions { start, ..config.options.clone() }),
            attachment: Some(v1::Attachment { instance: config.instance, attempt: 0 }),
            resume: offset.map(|offset| v1::Progress { generation: 0, offset }),
            on_behalf: None,
        };
        let stream = open(&config.client, &attach, location, Duration::ZERO);
        let assembly = Assembly::new(config.chunks, config.progress.clone());
        Self {
            gauge: config.unpacker.gauges.make(),
            largest_response: 0,
            config,
            feed,
            assembly,
            was_attached: false,
            is_done: false,
            attach,
            stream,
            sent_acks: None,
            sent_in_transactions: VecDeque::new(),
            is_rewinding: false,
            next_acks_at: Instant::now(),
            pauses: backoff(),
        }
    }

    /// Waits for the first attachment, so that a refusal reaches whoever is subscribing.
    pub async fn attached(mut self) -> Result<Self> {
        let timeout = self.config.client.0.operation_timeout;
        let attach = async {
            while !self.was_attached {
                self.step().await?;
            }
            Ok(())
        };
        match tokio::time::timeout(timeout, attach).await {
            Ok(outcome) => outcome.map(|()| self),
            Err(_) => Err(timed_out("no answer", timeout, self.feed.state.lock().fault.as_ref())),
        }
    }

    pub fn offset(&self) -> u64 {
        self.attach.resume.map_or(0, |progress| progress.offset)
    }

    pub async fn run(mut self) -> Result<()> {
        let outcome = self.serve_then_close().await;
        let error = outcome.clone().err().unwrap_or_else(super::closed);
        let feed = self.feed.clone();
        let mut state = feed.state.lock();
        self.fail_transaction_acks(&mut state, &error);
        if self.feed.in_hand.load(Ordering::Relaxed) > 0 {
            self.config.may_have_repeated.store(true, Ordering::SeqCst);
        }
        let unconfirmed =
            self.sent_acks.map(|(group, _)| group).into_iter().chain(state.acks.take());
        unconfirmed.for_each(|group| group.finish(Err(error.clone())));
        (state.fault, state.has_ended) = (Some(error.clone()), true);
        if outcome.is_err() && !state.is_stopping {
            _ = self.config.arrivals.send(Arrival::Failed(error));
        }
        outcome
    }

    async fn serve_then_close(&mut self) -> Result<()> {
        let config = self.config.clone();
        while !self.is_done && !self.feed.state.lock().is_stopping {
            tokio::select! {
                () = config.arrivals.closed() => break,
                outcome = self.step() => outcome?,
            }
        }

        // A stream consumer holds on to the segment while the application has messages of it.
        // Otherwise the next consumer could work on one of their keys at the same time.
        let hand_over = async {
            while self.feed.in_hand.load(Ordering::Relaxed) > 0
                && config.is_stream()
                && !config.arrivals.is_closed()
            {
                self.step().await?;
            }
            Ok::<_, Error>(())
        };
        tokio::time::timeout(HAND_OVER_TIME, hand_over).await.unwrap_or(Ok(()))?;
        let timeout = config.client.0.operation_timeout;
        let finish = async {
            while self.awaits_confirmation() || self.feed.state.lock().has_unsent_acks() {
                self.step().await?;
            }
            if self.feed.state.lock().fault.is_none() {
                self.stream.detach().await;
            }
            Ok(())
        };
        tokio::time::timeout(timeout, finish).await.unwrap_or_else(|_| {
            Err(timed_out(
                "the consumer did not close",
                timeout,
                self.feed.state.lock().fault.as_ref(),
            ))
        })
    }

    /// Sends what is ready, then waits for a response or for the application. Cancel-safe.
    async fn step(&mut self) -> Result<()> {
        if self.feed.state.lock().must_rewind {
            self.rewind();
        }
        let next_due = self.send_ready_requests();
        let response = tokio::select! {
            response = self.stream.next() => response,
            () = self.feed.changed.notified() => return Ok(()),
            () = until(next_due) => return Ok(()),
        };
        response
            .and_then(|response| self.on_response(response))
            .or_else(|error| self.on_failure(error))
    }

    /// Returns when the next ack, nack or expiry falls due.
    fn send_ready_requests(&mut self) -> Option<Instant> {
        let feed = self.feed.clone();
        let mut state = feed.state.lock();
        let buffered = state.window.buffered_bytes() + self.assembly.held_bytes();
        (self.gauge)(buffered + 2 * self.largest_response + NACK_BYTES * state.nacked.len());
        if state.fault.is_some() {
            return None;
        }
        let now = Instant::now();
        if !state.window.is_open() {
            self.assembly.excuse_silence(now);
        }
        self.assembly
            .expire(now)
            .into_iter()
            .for_each(|outcome| self.carry_out(outcome, &mut state));
        if let Some(flow) = state.window.grant() {
            self.send(Request::Flow(flow));
        }
        let is_awaited = state.acks.as_ref().is_some_and(|it| it.is_awaited)
            || !state.transaction_acks.is_empty();
        if !self.awaits_confirmation()
            && state.has_unsent_acks()
            && (is_awaited || now >= self.next_acks_at)
        {
            self.next_acks_at = now + ACK_INTERVAL;
            let in_transactions = std::mem::take(&mut state.transaction_acks).into_values();
            self.sent_in_transactions = in_transactions.map(TransactionAcks::into_sent).collect();
            self.send_acks(state.acks.take());
        }
        // Acks go first, or the acked part of a nacked batch would come back too.
        if state.has_unsent_acks() {
            return (!self.awaits_confirmation()).then_some(self.next_acks_at);
        }
        let due = std::iter::from_fn(|| state.nacks.pop_front_if(|(due, _)| *due <= now));
        let entries: Vec<_> =
            due.take(NACKS_PER_REQUEST).map(|(_, position)| position.into()).collect();
        if !entries.is_empty() {
            self.send(Request::Redeliver(Redeliver { entries, all: false }));
        }
        state
            .nacks
            .front()
            .map(|&(due, _)| due)
            .into_iter()
            .chain(self.assembly.next_expiry())
            .min()
    }

    fn send(&self, request: Request) {
        self.stream.send(v1::ConsumeRequest { request: Some(request) });
    }

    fn awaits_confirmation(&self) -> bool {
        self.sent_acks.is_some() || !self.sent_in_transactions.is_empty()
    }

    /// Sends the group, and then those of transactions.
    fn send_acks(&mut self, group: Option<AckGroup>) {
        let requests = group.as_ref().map(AckGroup::requests).unwrap_or_default();
        self.sent_acks = group.map(|group| (group, requests.len()));
        let in_transactions = self.sent_in_transactions.iter().flat_map(SentAcks::requests);
        requests.into_iter().chain(in_transactions).for_each(|ack| self.send(Request::Ack(ack)));
    }

    fn on_ack_confirmed(&mut self, outcome: Result<()>) -> Result<()> {
        match self.sent_acks.take() {
            Some((group, 1)) => group.finish(Ok(())),
            Some((group, unconfirmed)) => self.sent_acks = Some((group, unconfirmed - 1)),
            None => {
                let sent = self.sent_in_transactions.pop_front().ok_or_else(unexpected_response)?;
                if let Some(unfinished) = sent.on_answer(outcome) {
                    self.sent_in_transactions.push_front(unfinished);
                }
            }
        }
        Ok(())
    }

    fn fail_transaction_acks(&mut self, state: &mut State, cause: &Error) {
        self.sent_in_transactions.drain(..).for_each(|it| it.fail(cause));
        state.fail_transaction_acks(cause, |_| true);
    }

    fn on_response(&mut self, response: v1::ConsumeResponse) -> Result<()> {
        match response.response.ok_or_else(unexpected_response)? {
            Response::Attached(attached) => self.on_attached(attached.progress.unwrap_or_default()),
            Response::Entries(delivered) => self.on_entries(delivered.entries),
            Response::End(_) => {
                _ = self
                    .config
                    .arrivals
                    .send(Arrival::End { segment: self.feed.segment, epoch: self.epoch() })
            }
            Response::Drained(_) => {
                self.feed.state.lock().is_sealed = true;
                self.is_done = self.config.options.temporary;
                if self.config.is_one_partition {
                    let cause = "the partition is sealed and has no more; name the whole topic";
                    _ = self
                        .config
                        .arrivals
                        .send(Arrival::Failed(Error::new(ErrorKind::TopicMigrated, cause)));
                }
            }
            Response::AckConfirmed(it) => self.on_ack_confirmed(it.into_outcome())?,
        }
        Ok(())
    }

    fn epoch(&self) -> u64 {
        self.feed.epoch.load(Ordering::Acquire)
    }

    fn on_attached(&mut self, progress: v1::Progress) {
        let feed = self.feed.clone();
        let mut state = feed.state.lock();
        state.window.on_attached();
        self.assembly.clear();
        state.fault = None;
        self.pauses = backoff();
        let before = self.attach.resume.replace(progress).filter(|_| self.was_attached);
        self.was_attached = true;
        let is_rewound = std::mem::take(&mut self.is_rewinding);
        if before.is_some() && !is_rewound && !state.must_rewind {
            self.config.may_have_repeated.store(true, Ordering::SeqCst);
        }
        // An Exclusive consumer usually goes on where it was. But the broker may have gone back,
        // for what an aborted transaction had acked.
        let goes_on = self.config.options.r#type() == SubscriptionType::Exclusive
            && !is_rewound
            && before.is_none_or(|before| before.offset <= progress.offset);
        if before.is_some_and(|before| before.generation != progress.generation) {
            feed.on_seek(&mut state, progress.offset);
            self.sent_acks.take().into_iter().for_each(|(group, _)| group.finish(Ok(())));
            self.fail_transaction_acks(
                &mut state,
                &Error::conflict("the subscription has been moved"),
            );
        } else if goes_on {
            // The broker goes on where it was, and so has to be asked again for these.
            let now = Instant::now();
            state.nacks = state.nacked.iter().map(|&position| (now, position)).collect();
        } else {
            feed.start_over(&mut state);
            state.note_late_acks(self.sent_acks.as_ref().map(|(group, _)| group));
        }
        self.fail_cumulative_acks(&mut state);
        let group = self.sent_acks.take().map(|(group, _)| group);
        self.send_acks(group);
    }

    /// Another consumer may have had their messages meanwhile.
    fn fail_cumulative_acks(&mut self, state: &mut State) {
        let cause =
            Error::conflict("the consumer reconnected before its cumulative ack was confirmed");
        let sent = std::mem::take(&mut self.sent_in_transactions).into_iter();
        let (cumulative, single): (VecDeque<_>, _) = sent.partition(SentAcks::is_cumulative);
        cumulative.into_iter().for_each(|it| it.fail(&cause));
        self.sent_in_transactions = single;
        state.fail_transaction_acks(&cause, TransactionAcks::is_cumulative);
    }

    fn rewind(&mut self) {
        let mut state = self.feed.state.lock();
        state.must_rewind = false;
        state.fault.get_or_insert_with(|| Error::unavailable("the consumer is starting over"));
        drop(state);
        self.is_rewinding = true;
        self.attach.resume.iter_mut().for_each(|it| it.offset = 0);
        self.reattach(Duration::ZERO);
    }

    fn reattach(&mut self, pause: Duration) {
        self.attach.attachment.get_or_insert_default().attempt += 1;
        self.stream = open(&self.config.client, &self.attach, None, pause);
    }

    fn on_entries(&mut self, entries: Vec<Entry>) {
        self.largest_response =
            self.largest_response.max(entries.iter().map(|it| it.data.len()).sum());
        let feed = self.feed.clone();
        let mut state = feed.state.lock();
        let is_wanted = !state.is_stopping && !state.must_rewind;
        for entry in entries.into_iter().take_while(|_| is_wanted) {
            let progress = self.attach.resume.get_or_insert_default();
            progress.offset = progress.offset.max(entry.offset + 1);
            state.window.on_received(amount(&entry));
            if !entry.is_chunk {
                self.deliver(entry, &mut state);
                continue;
            }
            // A chunk leaves the window at once, or a message that is larger than the window could
            // never be completed.
            state.window.on_taken(amount(&entry));
            for outcome in self.assembly.on_chunk(entry, Instant::now()) {
                self.carry_out(outcome, &mut state);
            }
        }
    }

    fn carry_out(&self, outcome: Outcome, state: &mut State) {
        match outcome {
            Outcome::Deliver(entry) => {
                state.window.on_assembled(amount(&entry));
                self.deliver(entry, state);
            }
            Outcome::Ack(position) => {
                drop(
                    state
                        .acks
                        .get_or_insert_default()
                        .add(MessageId::new(self.feed.segment, position, 0, 1), false),
                );
            }
            Outcome::Redeliver(position) => {
                state.nacked.insert(position);
                state.nacks.push_front((Instant::now(), position));
            }
            Outcome::Refuse(error) => {
                state.window.on_assembled(REFUSAL);
                _ = self.config.arrivals.send(Arrival::Refused(self.feed.clone(), error));
            }
        }
    }

    fn deliver(&self, entry: Entry, state: &mut State) {
        state.nacked.remove(&entry.position.unwrap_or_default().into());
        let (feed, epoch) = (self.feed.clone(), self.epoch());
        match &self.config.dead_letters {
            Some((limit, letters)) if entry.redelivery_count > *limit => {
                _ = letters.send((feed, epoch, entry))
            }
            _ => _ = self.config.arrivals.send(Arrival::Entry(feed, epoch, entry)),
        }
    }

    fn on_failure(&mut self, error: Error) -> Result<()> {
        let broke_while_attached = self.feed.state.lock().fault.replace(error.clone()).is_none();
        let is_bad_request = broke_while_attached && error.kind() == ErrorKind::InvalidArgument;
        // Another consumer slipped in while this one was away. It waits for its turn.
        let awaits_turn =
            (self.was_attached || self.config.is_stream()) && error.kind() == ErrorKind::Busy;
        // A sealed segment is gone. If it was pruned, the next layout will stop this task. If the
        // whole topic was deleted, its successors' tasks will report that.
        let awaits_layout = error.kind() == ErrorKind::NotFound && self.feed.state.lock().is_sealed;
        match self.sent_acks.take_if(|_| is_bad_request) {
            Some((group, _)) => group.finish(Err(error)),
            None if error.is_retryable() || awaits_turn || awaits_layout => {
                tracing::debug!(subscription = self.config.options.name, %error, "the consumer is reconnecting");
            }
            None => return Err(error),
        }
        let pause = self.pauses.next().unwrap_or_default();
        self.reattach(pause);
        Ok(())
    }
}
