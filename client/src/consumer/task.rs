//! Keeps a consumer attached to the segment's owner, feeding it entries and carrying its acks.

use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBackoff;
use geminga_proto::v1::consume_request::{Attach, Request};
use geminga_proto::v1::consume_response::{Entry, Response};
use geminga_proto::{Error, ErrorKind, Result, v1};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::acks::AckGroup;
use super::window::{Amount, Window};
use crate::Client;
use crate::attachment::{Attachment, unexpected_response};
use crate::client::{backoff, timed_out};

pub type Stream = Attachment<v1::ConsumeRequest, v1::ConsumeResponse>;

/// What the consumer and its task both touch.
pub struct Shared {
    pub state: Mutex<State>,
    pub changed: Notify,
}

pub struct State {
    pub window: Window,
    /// The acks made since the last group was sent.
    pub acks: Option<AckGroup>,
    /// Why the consumer is not attached, if it is not.
    pub fault: Option<Error>,
}

pub fn amount(entry: &Entry) -> Amount {
    [entry.cost.into(), entry.data.len() as i64]
}

pub fn attach(client: &Client, attach: &Attach, pause: Duration) -> Stream {
    let segment = attach.segment.clone().unwrap_or_default();
    let attach = v1::ConsumeRequest { request: Some(Request::Attach(attach.clone())) };
    Attachment::new(client.clone(), segment, pause, attach, |mut stub, requests| async move {
        stub.consume(requests).await
    })
}

pub struct Task {
    client: Client,
    attach: Attach,
    stream: Stream,
    shared: Arc<Shared>,
    /// Bounded by the window.
    entries: mpsc::UnboundedSender<Entry>,
    /// The one group in flight, and how many of its requests are unconfirmed.
    sent_acks: Option<(AckGroup, usize)>,
    pauses: ExponentialBackoff,
}

impl Task {
    pub fn new(
        client: Client,
        attach: Attach,
        stream: Stream,
        shared: Arc<Shared>,
        entries: mpsc::UnboundedSender<Entry>,
    ) -> Self {
        Self { client, attach, stream, shared, entries, sent_acks: None, pauses: backoff() }
    }

    pub async fn run(mut self) -> Result<()> {
        let outcome = self.serve_then_close().await;
        if let Err(error) = &outcome {
            let mut state = self.shared.state.lock();
            let unconfirmed =
                self.sent_acks.map(|(group, _)| group).into_iter().chain(state.acks.take());
            unconfirmed.for_each(|group| group.finish(Err(error.clone())));
            state.fault = Some(error.clone());
            // Under the lock, so that an ack either is failed here or sees that the task has ended.
            drop(self.entries);
        }
        outcome
    }

    async fn serve_then_close(&mut self) -> Result<()> {
        let entries = self.entries.clone();
        loop {
            tokio::select! {
                () = entries.closed() => break,
                outcome = self.step() => outcome?,
            }
        }

        let timeout = self.client.0.operation_timeout;
        let finish = async {
            while self.sent_acks.is_some() || self.shared.state.lock().acks.is_some() {
                self.step().await?;
            }
            if self.shared.state.lock().fault.is_none() {
                self.stream.detach().await;
            }
            Ok(())
        };
        tokio::time::timeout(timeout, finish).await.unwrap_or_else(|_| {
            Err(timed_out(
                "the consumer did not close",
                timeout,
                self.shared.state.lock().fault.as_ref(),
            ))
        })
    }

    /// Sends what is ready, then waits for a response or for the application. Cancel-safe.
    async fn step(&mut self) -> Result<()> {
        self.send_ready_requests();
        let response = tokio::select! {
            response = self.stream.next() => response,
            () = self.shared.changed.notified() => return Ok(()),
        };
        response
            .and_then(|response| self.on_response(response))
            .or_else(|error| self.on_failure(error))
    }

    fn send_ready_requests(&mut self) {
        let mut state = self.shared.state.lock();
        if state.fault.is_some() {
            return;
        }
        if let Some(flow) = state.window.grant() {
            self.stream.send(v1::ConsumeRequest { request: Some(Request::Flow(flow)) });
        }
        if let Some(group) = state.acks.take_if(|_| self.sent_acks.is_none()) {
            drop(state);
            self.send_acks(group);
        }
    }

    fn send_acks(&mut self, group: AckGroup) {
        let requests = group.requests();
        self.sent_acks = Some((group, requests.len()));
        for ack in requests {
            self.stream.send(v1::ConsumeRequest { request: Some(Request::Ack(ack)) });
        }
    }

    fn on_response(&mut self, response: v1::ConsumeResponse) -> Result<()> {
        match response.response.ok_or_else(unexpected_response)? {
            Response::Attached(_) => {
                let mut state = self.shared.state.lock();
                state.window.on_attached();
                state.fault = None;
                drop(state);
                if let Some((group, _)) = self.sent_acks.take() {
                    self.send_acks(group);
                }
            }
            Response::Entries(delivered) => {
                self.pauses = backoff();
                let mut state = self.shared.state.lock();
                for entry in delivered.entries {
                    self.attach.resume_after = entry.position;
                    state.window.on_received(amount(&entry));
                    _ = self.entries.send(entry);
                }
            }
            Response::AckConfirmed(_) => {
                match self.sent_acks.take().ok_or_else(unexpected_response)? {
                    (group, 1) => group.finish(Ok(())),
                    (group, unconfirmed) => self.sent_acks = Some((group, unconfirmed - 1)),
                }
            }
        }
        Ok(())
    }

    fn on_failure(&mut self, error: Error) -> Result<()> {
        let was_attached = self.shared.state.lock().fault.replace(error.clone()).is_none();
        let is_bad_ack = was_attached && error.kind() == ErrorKind::InvalidArgument;
        match self.sent_acks.take_if(|_| is_bad_ack) {
            Some((group, _)) => group.finish(Err(error)),
            // Another consumer slipped in during the gap. This one waits for its turn.
            None if error.is_retryable() || error.kind() == ErrorKind::Busy => {
                tracing::debug!(subscription = self.attach.subscription, %error, "the consumer is reconnecting");
            }
            None => return Err(error),
        }
        self.attach.attachment.get_or_insert_default().attempt += 1;
        self.stream = attach(&self.client, &self.attach, self.pauses.next().unwrap_or_default());
        Ok(())
    }
}
