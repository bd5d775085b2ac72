//! One WebSocket: its frames, its keep-alive, its memory and its end.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, Utf8Bytes, WebSocket, close_code};
use futures::SinkExt;
use geminga_proto::{Error, Result, TopicName};
use tokio::time::{Instant, sleep_until, timeout};

use super::frames::{Code, Fault, bad_json};
use crate::auth::Caller;
use crate::broker::{Broker, Need};
use crate::frontend::listen::{BacklogReader, Remote};
use crate::quota::{Account, Charge, Payer};

const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Pulsar's time for an idle session. Some libraries answer a ping only while their caller receives.
const MAX_UNANSWERED_PINGS: u32 = 10;
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// Its tasks, and those of its producer or consumer.
const SESSION_BYTES: usize = 64 << 10;
const FRAME_HEADER_BYTES: usize = 14;
/// A larger frame is made or parsed off the async runtime.
const INLINE_BYTES: usize = 64 << 10;
/// RFC 6455 keeps the codes from here on for applications.
const FIRST_OWN_CODE: u16 = 4000;
const MAX_REASON_BYTES: usize = 123;

pub enum End {
    /// The client has closed the session, or is gone.
    Closed,
    Fault(Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Fault(error.into())
    }
}

pub enum Event {
    Frame(Utf8Bytes),
    /// It is time for [`Session::keep_alive`].
    KeepAlive,
}

pub struct Session {
    socket: WebSocket,
    pub broker: Arc<Broker>,
    pub caller: Caller,
    need: Need,
    pub account: Account,
    pub topic: TopicName,
    pub has_partitions: bool,
    /// Keeps the bytes of an incomplete message charged to the connection.
    incoming: BacklogReader,
    /// The library's two buffers stay as large as they have had to be.
    read_buffer: Charge,
    write_buffer: Charge,
    _standing: Charge,
    next_ping: Instant,
    unanswered_pings: u32,
}

impl Session {
    pub fn new(
        socket: WebSocket,
        broker: Arc<Broker>,
        caller: Caller,
        need: Need,
        remote: &Remote,
        topic: TopicName,
        has_partitions: bool,
    ) -> Self {
        metrics::gauge!("geminga_websocket_sessions").increment(1);
        let account = remote.account.clone();
        remote.allow_stalls_of(PING_INTERVAL * MAX_UNANSWERED_PINGS);
        Self {
            socket,
            broker,
            caller,
            need,
            topic,
            has_partitions,
            incoming: remote.backlog_reader(),
            read_buffer: account.charge(0),
            write_buffer: account.charge(0),
            _standing: account.charge_standing(SESSION_BYTES),
            account,
            next_ping: Instant::now() + PING_INTERVAL,
            unanswered_pings: 0,
        }
    }

    /// Returns once the caller's token has expired, or its grant has been revoked.
    pub fn lapse(&self) -> impl Future<Output = End> + use<> {
        let (broker, caller, need) = (self.broker.clone(), self.caller.clone(), self.need.clone());
        async move { broker.lapse(&caller, &need).await.into() }
    }

    /// Cancel-safe. Silence counts only while this is awaited, so a producer that is held up is not
    /// taken for a dead one.
    pub async fn next(&mut self) -> Result<Event, End> {
        loop {
            let received = tokio::select! {
                biased;
                received = self.socket.recv() => received,
                () = sleep_until(self.next_ping) => return Ok(Event::KeepAlive),
            };
            let message =
                received.ok_or(End::Closed)?.map_err(|it| Fault(Code::Unknown, it.to_string()))?;
            self.next_ping = Instant::now() + PING_INTERVAL;
            self.unanswered_pings = 0;
            match message {
                Message::Text(text) => {
                    self.incoming.on_taken(FRAME_HEADER_BYTES + text.len());
                    self.read_buffer.raise_to(text.len());
                    return Ok(Event::Frame(text));
                }
                Message::Ping(data) => {
                    self.incoming.on_taken(FRAME_HEADER_BYTES + data.len());
                    return Ok(Event::KeepAlive);
                }
                Message::Pong(data) => self.incoming.on_taken(FRAME_HEADER_BYTES + data.len()),
                Message::Binary(_) => return Err(bad_json("it must be text").into()),
                Message::Close(_) => return Err(End::Closed),
            }
        }
    }

    pub async fn keep_alive(&mut self) -> Result<(), End> {
        // The library would pile up its pongs for a client that pings and does not read.
        if Instant::now() < self.next_ping {
            return self.send([]).await;
        }
        if self.unanswered_pings == MAX_UNANSWERED_PINGS {
            return Err(
                Fault(Code::Unknown, "the client has not answered any ping".to_owned()).into()
            );
        }
        self.next_ping = Instant::now() + PING_INTERVAL;
        self.unanswered_pings += 1;
        self.socket.send(Message::Ping(Default::default())).await.map_err(|_| End::Closed)
    }

    /// They share a write.
    pub async fn send(&mut self, frames: impl IntoIterator<Item = String>) -> Result<(), End> {
        for frame in frames {
            self.write_buffer.raise_to(frame.len());
            self.socket.feed(Message::text(frame)).await.map_err(|_| End::Closed)?;
        }
        self.socket.flush().await.map_err(|_| End::Closed)
    }

    /// Makes or parses a frame of about that size.
    pub fn convert<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        bytes: usize,
        job: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let pool =
            (bytes > INLINE_BYTES).then(|| (self.broker.workers.clone(), Payer::from(&self.topic)));
        async move {
            match pool {
                Some((workers, payer)) => workers.run(&payer, 3 * bytes, || Ok(job())).await,
                None => Ok(job()),
            }
        }
    }

    pub async fn close(mut self, end: End) {
        let frame = match end {
            End::Closed => CloseFrame { code: close_code::NORMAL, reason: "".into() },
            End::Fault(Fault(code, cause)) => {
                tracing::debug!(topic = %self.topic, cause, "closing a WebSocket");
                let reason = cause[..cause.floor_char_boundary(MAX_REASON_BYTES)].into();
                CloseFrame { code: FIRST_OWN_CODE + code as u16, reason }
            }
        };
        let goodbye = async {
            _ = self.socket.send(Message::Close(Some(frame))).await;
            // Unread bytes would have the connection reset, and the reason lost.
            while let Some(Ok(_)) = self.socket.recv().await {}
        };
        _ = timeout(CLOSING_TIME, goodbye).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        metrics::gauge!("geminga_websocket_sessions").decrement(1);
    }
}
