//! Connects a producer's queue to the segment's owner, again after every failure.

use std::time::Duration;

use backon::ExponentialBackoff;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::v1::produce_request::{Attach, Entries, Request, Resume};
use geminga_proto::v1::produce_response::{Attached, Response};
use geminga_proto::{Error, ErrorKind, Result, unix_millis, v1};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::queue::{Queued, SendQueue};
use crate::Client;
use crate::attachment::{Attachment, unexpected_response};
use crate::client::{backoff, timed_out};

const MESSAGES_PER_TURN: usize = 4096;

type Stream = Attachment<v1::ProduceRequest, v1::ProduceResponse>;

pub struct Identity {
    pub client: Client,
    pub segment: v1::SegmentName,
    pub name: String,
    pub instance: u64,
    pub attempt: u64,
}

impl Identity {
    pub fn attach(&self, pause: Duration, resume: Option<Resume>) -> Stream {
        let attach = Attach {
            segment: Some(self.segment.clone()),
            producer_name: self.name.clone(),
            attachment: Some(v1::Attachment { instance: self.instance, attempt: self.attempt }),
            resume,
        };
        let attach = v1::ProduceRequest { request: Some(Request::Attach(attach)) };
        Attachment::new(
            self.client.clone(),
            self.segment.clone(),
            pause,
            attach,
            |mut stub, requests| async move { stub.produce(requests).await },
        )
    }
}

pub fn expect_attached(response: v1::ProduceResponse) -> Result<Attached> {
    match response.response {
        Some(Response::Attached(attached)) => Ok(attached),
        _ => Err(unexpected_response()),
    }
}

pub struct Task {
    identity: Identity,
    stream: Stream,
    is_attached: bool,
    queue: SendQueue,
    send_timeout: Option<Duration>,
    pauses: ExponentialBackoff,
    last_error: Option<Error>,
}

impl Task {
    pub fn new(
        identity: Identity,
        stream: Stream,
        queue: SendQueue,
        send_timeout: Option<Duration>,
    ) -> Self {
        Self {
            identity,
            stream,
            is_attached: true,
            queue,
            send_timeout,
            pauses: backoff(),
            last_error: None,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Queued>) -> Result<()> {
        let mut arrived = Vec::new();
        loop {
            tokio::select! {
                count = inbox.recv_many(&mut arrived, MESSAGES_PER_TURN) => if count == 0 { break },
                () = self.step() => {}
            }
            arrived.drain(..).for_each(|queued| self.queue.push(queued));
        }

        let timeout = self.identity.client.0.operation_timeout;
        let finish = async {
            while self.queue.oldest().is_some() {
                self.step().await;
            }
            if self.is_attached {
                self.stream.detach().await;
            }
        };
        tokio::time::timeout(timeout, finish).await.map_err(|_| {
            let error = timed_out("the producer did not close", timeout, self.last_error.as_ref());
            self.queue.fail_all(&error);
            error
        })
    }

    /// Sends what is ready, then handles one response or deadline. Cancel-safe.
    async fn step(&mut self) {
        if self.is_attached {
            self.send_ready_entries();
        }
        let linger = self.queue.linger_deadline().filter(|_| self.is_attached);
        let expiry = self
            .queue
            .oldest()
            .zip(self.send_timeout)
            .and_then(|(at, limit)| at.checked_add(limit));
        let until = async |deadline: Option<Instant>| match deadline {
            Some(deadline) => sleep_until(deadline).await,
            None => std::future::pending().await,
        };
        tokio::select! {
                    biased;
                    response = self.stream.next() => {
                        if let Err(error) = response.and_then(|response| self.on_response(response)) {
                            self.on_failure(error);
                        }
                    }
                    () = until(expiry) => {
                        let limit = self.send_timeout.unwrap_or_default();
                        self.queue.fail_all(&timed_out("no receipt", limit, self.last_error.as_ref()));
        if self.is_attached { self.reattach(); }
                    }
                    () = until(linger) => {}
                }
    }

    fn send_ready_entries(&mut self) {
        let (now, wall_clock) = (Instant::now(), unix_millis());
        loop {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while bytes < FRAME_TARGET_BYTES
                && let Some(entry) = self.queue.next_entry(now, wall_clock)
            {
                bytes += entry.len();
                entries.push(entry);
            }
            if entries.is_empty() {
                return;
            }
            self.stream
                .send(v1::ProduceRequest { request: Some(Request::Entries(Entries { entries })) });
        }
    }

    fn on_response(&mut self, response: v1::ProduceResponse) -> Result<()> {
        if !self.is_attached {
            self.queue.on_attached(expect_attached(response)?);
            self.is_attached = true;
            return Ok(());
        }
        let Some(Response::Receipts(receipts)) = response.response else {
            return Err(unexpected_response());
        };
        (self.pauses, self.last_error) = (backoff(), None);
        receipts.receipts.into_iter().try_for_each(|receipt| self.queue.on_receipt(receipt))
    }

    fn on_failure(&mut self, error: Error) {
        tracing::debug!(topic = self.identity.segment.topic, %error, "the producer is reconnecting");
        // A name that is busy now was ours a moment ago, and may be again.
        if !error.is_retryable() && error.kind() != ErrorKind::Busy {
            match self.is_attached {
                true => self.queue.refuse_oldest(&error),
                false => self.queue.fail_all(&error),
            }
        }
        self.last_error = Some(error);
        self.reattach();
    }

    fn reattach(&mut self) {
        self.is_attached = false;
        self.identity.attempt += 1;
        let pause = self.pauses.next().unwrap_or_default();
        self.stream = self.identity.attach(pause, self.queue.resume());
    }
}
