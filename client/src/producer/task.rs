//! Connects a producer's queue for one segment to its owner, again after every failure.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::ExponentialBackoff;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use geminga_proto::entry::Compression;
use geminga_proto::transport::CLIENT_FRAME_TARGET_BYTES;
use geminga_proto::v1::produce_request::{Attach, Entries, Request, Routing};
use geminga_proto::v1::produce_response::Response;
use geminga_proto::{Error, ErrorKind, Result, unix_millis, v1};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::queue::{Batching, Gap, Queued, SendQueue};
use super::turns::Turn;
use crate::attachment::{Attachment, unexpected_response};
use crate::client::{Location, backoff, timed_out, until};
use crate::layout::Segment;
use crate::{ChunkProgress, Client};

const MESSAGES_PER_STEP: usize = 4096;

type Stream = Attachment<v1::ProduceRequest, v1::ProduceResponse>;

/// What all of a producer's tasks have in common.
#[derive(Clone)]
pub struct Config {
    pub client: Client,
    pub name: String,
    pub instance: u64,
    pub access_mode: v1::AccessMode,
    pub compression: Compression,
    pub batching: Batching,
    pub send_timeout: Option<Duration>,
    pub progress: ChunkProgress,
    /// How messages were routed when the producer was created, which is what its marks refer to.
    pub routing: Routing,
    /// Once it is fenced anywhere, it takes no new segment from the producer that fenced it.
    pub fenced: Arc<OnceLock<Error>>,
}

/// What a task leaves to the segments that follow its own.
pub struct Remains {
    pub unstored: Vec<Queued>,
    pub last_stored: Option<u64>,
    pub gap: Option<Gap>,
}

pub struct Task {
    config: Config,
    attach: Attach,
    stream: Stream,
    is_attached: bool,
    /// The segment takes no more, and has settled all that was sent to it.
    pub is_sealed: bool,
    pub queue: SendQueue,
    pauses: ExponentialBackoff,
    last_error: Option<Error>,
    /// Why the producer can never send again.
    failure: Option<Error>,
    /// Rings no later than the queue's next deadline. It is set again only for an earlier one.
    alarm: Pin<Box<Sleep>>,
    /// It has been attached, and gives up nothing by being away for a while.
    can_reconnect_late: bool,
    reconnection: Reconnection,
    /// Its standing at the owner, while it is attached.
    turn: Option<Turn>,
}

/// A producer that has nothing to send attaches again only with a permit, so that busy ones get
/// through a failover first.
enum Reconnection {
    NotNeeded,
    Awaited(BoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>),
    Taken { _permit: Option<OwnedSemaphorePermit> },
}

enum Event {
    Response(Result<v1::ProduceResponse>),
    Turn,
    Alarm,
}

fn open(client: &Client, attach: &Attach, location: Option<Location>, pause: Duration) -> Stream {
    let segment = Segment { name: attach.segment.clone().unwrap_or_default(), location };
    let attach = v1::ProduceRequest { request: Some(Request::Attach(attach.clone())) };
    let caller = client.clone();
    Attachment::new(client.clone(), segment, pause, attach, |owner, stub, requests| async move {
        caller.call_produce(&owner, stub, requests).await
    })
}

impl Task {
    pub fn new(config: Config, Segment { name: segment, location }: Segment) -> Self {
        let mut queue = SendQueue::new(
            segment.segment,
            config.name.clone(),
            config.compression,
            config.batching,
        );
        queue.progress = config.progress.clone();
        queue.quickest_receipt = config.client.0.quickest_receipt.clone();
        let attach = Attach {
            segment: Some(segment),
            producer_name: config.name.clone(),
            attachment: Some(v1::Attachment { instance: config.instance, attempt: 0 }),
            access_mode: config.access_mode.into(),
            routing: Some(config.routing),
            ..Attach::default()
        };
        Self {
            stream: open(&config.client, &attach, location, Duration::ZERO),
            is_attached: false,
            is_sealed: false,
            pauses: backoff(),
            last_error: None,
            failure: config.fenced.get().cloned(),
            alarm: Box::pin(tokio::time::sleep(Duration::MAX)),
            can_reconnect_late: false,
            reconnection: Reconnection::NotNeeded,
            turn: None,
            config,
            attach,
            queue,
        }
    }

    /// Waits for the first attachment, so that a refusal reaches whoever creates the producer.
    pub async fn attached(mut self) -> Result<Self> {
        let timeout = match self.config.access_mode {
            v1::AccessMode::WaitForExclusive => Duration::MAX,
            _ => self.config.client.0.operation_timeout,
        };
        let attach = async {
            while !self.is_attached
                && !self.is_sealed
                && self.last_error.as_ref().is_none_or(Error::is_retryable)
            {
                self.step().await;
            }
        };
        match (tokio::time::timeout(timeout, attach).await, self.last_error.take()) {
            (Err(_), error) => Err(timed_out("no answer", timeout, error.as_ref())),
            (_, Some(error)) if !self.is_attached && !self.is_sealed => Err(error),
            _ => Ok(self),
        }
    }

    /// Attaches meanwhile, and takes in messages so that they can time out, but sends none.
    pub async fn wait_for<T>(
        &mut self,
        inbox: &mut mpsc::UnboundedReceiver<Queued>,
        event: impl Future<Output = T>,
    ) -> T {
        let mut event = std::pin::pin!(event);
        self.queue.set_packing(false);
        let outcome = loop {
            tokio::select! {
                outcome = &mut event => break outcome,
                Some(queued) = inbox.recv() => self.queue.push(queued),
                () = self.step() => {}
            }
        };
        std::iter::from_fn(|| inbox.try_recv().ok()).for_each(|queued| self.queue.push(queued));
        self.queue.set_packing(true);
        outcome
    }

    /// Runs until the inbox is closed, and returns the messages that belong to the segment's
    /// successors. Once `retire` is cancelled, that is all of those not yet sent.
    pub async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Queued>,
        retire: CancellationToken,
    ) -> Result<Remains> {
        let mut arrived = Vec::new();
        loop {
            if self.awaits_turn() {
                // Messages can only gather, so they need not wake the task one by one.
                self.step_gathering(Some(&mut inbox)).await;
                continue;
            }
            tokio::select! {
                count = inbox.recv_many(&mut arrived, MESSAGES_PER_STEP) => if count == 0 { break },
                () = self.step() => {}
            }
            arrived.drain(..).for_each(|queued| self.queue.push(queued));
        }
        if retire.is_cancelled() {
            self.queue.set_packing(false);
            while self.queue.is_in_doubt() && !self.is_sealed && self.failure.is_none() {
                self.step().await;
            }
            return Ok(self.remains());
        }
        let timeout = self.config.client.0.operation_timeout;
        let finish = async {
            while self.queue.oldest().is_some() && !self.is_sealed {
                self.step().await;
            }
            if self.is_attached {
                self.stream.detach().await;
            }
        };
        if tokio::time::timeout(timeout, finish).await.is_err() {
            let error = timed_out("the producer did not close", timeout, self.last_error.as_ref());
            self.queue.fail_all(&error);
            return Err(error);
        }
        Ok(self.remains())
    }

    fn remains(mut self) -> Remains {
        // Without the segment's word, what is in flight must not be sent again elsewhere.
        if let Some(error) = &self.failure
            && self.queue.awaits_receipt()
        {
            self.queue.fail_all(error);
        }
        Remains {
            unstored: self.queue.take_unstored(),
            last_stored: self.queue.last_stored(),
            gap: self.queue.gap,
        }
    }

    /// Sends what is ready, then handles one response or deadline. Cancel-safe.
    async fn step(&mut self) {
        self.step_gathering(None).await;
    }

    /// The same, but takes in all of `inbox` before it handles anything. A failure must reach the
    /// messages there too.
    async fn step_gathering(&mut self, inbox: Option<&mut mpsc::UnboundedReceiver<Queued>>) {
        if let Some(error) = &self.failure {
            let had_messages = self.queue.oldest().is_some();
            self.queue.fail_all(error);
            return until(had_messages.then(Instant::now)).await;
        }
        let is_idle = self.is_idle();
        if let Reconnection::Awaited(permit) = &mut self.reconnection {
            self.reconnection = match is_idle {
                true => Reconnection::Taken { _permit: permit.await.ok() },
                false => Reconnection::NotNeeded,
            };
        }
        if self.is_attached {
            let was_waiting = self.awaits_turn();
            self.send_in_turn();
            if self.awaits_turn() && !was_waiting {
                return tracing::trace!(segment = ?self.attach.segment, "it waits for its turn");
            }
        }
        let linger = self.queue.linger_deadline().filter(|_| self.is_attached);
        let expiry = (self.queue.oldest().zip(self.config.send_timeout))
            .and_then(|(at, limit)| at.checked_add(limit));
        let turn_ends = self.turn.as_ref().and_then(Turn::deadline);
        let deadline = [linger, expiry, turn_ends].into_iter().flatten().min();
        if let Some(at) =
            deadline.filter(|&at| at < self.alarm.deadline() || self.alarm.is_elapsed())
        {
            self.alarm.as_mut().reset(at);
        }
        let event = tokio::select! {
            biased;
            response = self.stream.next(), if !self.is_sealed => Event::Response(response),
            Some(()) = OptionFuture::from(self.turn.as_mut().map(Turn::came)) => Event::Turn,
            () = &mut self.alarm, if deadline.is_some() => Event::Alarm,
            else => std::future::pending().await,
        };
        if let Some(inbox) = inbox {
            (0..inbox.len())
                .map_while(|_| inbox.try_recv().ok())
                .for_each(|it| self.queue.push(it));
        }
        match event {
            Event::Response(response) => {
                self.reconnection = Reconnection::NotNeeded;
                if let Err(error) = response.and_then(|response| self.on_response(response)) {
                    self.on_failure(error);
                }
            }
            Event::Alarm if expiry.is_some_and(|at| at <= Instant::now()) => self.time_out(),
            Event::Alarm => self.turn.iter_mut().for_each(|turn| turn.on_time(Instant::now())),
            Event::Turn => {}
        }
    }

    fn awaits_turn(&self) -> bool {
        self.turn.as_ref().is_some_and(Turn::is_awaited)
    }

    fn send_in_turn(&mut self) {
        self.queue.is_held_back =
            self.queue.has_messages_to_pack() && self.turn.as_mut().is_some_and(|turn| !turn.ask());
        self.send_ready_entries();
        match self.queue.awaits_receipt() {
            true => self.stream.expect_answer(),
            false => self.turn.iter_mut().for_each(Turn::give_up),
        }
    }

    fn time_out(&mut self) {
        let limit = self.config.send_timeout.unwrap_or_default();
        self.queue.fail_all(&timed_out("no receipt", limit, self.last_error.as_ref()));
        if self.is_attached {
            self.reattach();
        }
    }

    fn send_ready_entries(&mut self) {
        let (now, wall_clock) = (Instant::now(), unix_millis());
        loop {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while bytes < CLIENT_FRAME_TARGET_BYTES
                && let Some(entry) = self.queue.next_entry(now, wall_clock)
            {
                bytes += entry.len();
                entries.push(entry);
            }
            if entries.is_empty() {
                return;
            }
            self.turn.iter_mut().for_each(|turn| turn.last_request_bytes = bytes);
            self.stream
                .send(v1::ProduceRequest { request: Some(Request::Entries(Entries { entries })) });
        }
    }

    fn on_response(&mut self, response: v1::ProduceResponse) -> Result<()> {
        if !self.is_attached {
            let Some(Response::Attached(attached)) = response.response else {
                return Err(unexpected_response());
            };
            self.attach.topic_epoch = attached.topic_epoch;
            (self.is_sealed, self.is_attached) = (attached.is_sealed, !attached.is_sealed);
            self.can_reconnect_late = self.config.access_mode == v1::AccessMode::Shared;
            let owner = self.stream.owner().filter(|_| self.is_attached);
            let Config { client, send_timeout, .. } = &self.config;
            self.turn = owner
                .map(|(owner, since)| client.0.turns.at(owner, since.elapsed(), *send_timeout));
            self.queue.on_attached(attached);
            return Ok(());
        }
        let Some(Response::Receipts(receipts)) = response.response else {
            return Err(unexpected_response());
        };
        (self.pauses, self.last_error) = (backoff(), None);
        receipts.into_outcomes().try_for_each(|outcome| self.queue.on_receipt(outcome))?;
        if let Some(turn) = &mut self.turn {
            turn.on_receipt(self.queue.last_round_trip);
            if !self.queue.awaits_receipt() {
                turn.give_up();
            }
        }
        Ok(())
    }

    fn on_failure(&mut self, error: Error) {
        tracing::debug!(segment = ?self.attach.segment, %error, "the producer is reconnecting");
        if matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Terminated | ErrorKind::NotFound) {
            self.failure = Some(error.clone());
        }
        if error.kind() == ErrorKind::Fenced {
            _ = self.config.fenced.set(error.clone());
        }
        // A name that is busy now was ours a moment ago, and may be again.
        if !error.is_retryable() && error.kind() != ErrorKind::Busy {
            // A lack of room would refuse the rest too, one attachment at a time.
            let lacks_room = matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::QuotaExceeded);
            match self.is_attached && !lacks_room {
                true => self.queue.refuse_oldest(&error),
                false => self.queue.fail_all(&error),
            }
        }
        self.last_error = Some(error);
        self.reattach();
    }

    fn reattach(&mut self) {
        (self.is_attached, self.turn) = (false, None);
        self.attach.attachment.get_or_insert_default().attempt += 1;
        self.attach.resume = self.queue.resume();
        let mut pause = self.pauses.next().unwrap_or_default();
        if self.can_reconnect_late && self.is_idle() {
            let permits = self.config.client.0.reconnections.clone();
            let pause = tokio::time::sleep(std::mem::take(&mut pause));
            self.reconnection =
                Reconnection::Awaited(pause.then(|()| permits.acquire_owned()).boxed());
        }
        self.stream = open(&self.config.client, &self.attach, None, pause);
    }

    fn is_idle(&self) -> bool {
        self.queue.oldest().is_none() && !self.queue.is_in_doubt()
    }
}
