//! Starts a segment's task, and carries messages to it.

use std::sync::Arc;

use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{SetOnce, mpsc, oneshot, watch};
use tracing::Instrument;

use super::driver::Driver;
use super::{Reader, Runtime, task};
use crate::model::SegmentKey;
use crate::quota::{Account, Charge, Pace, Taken};
use crate::segment::{Answer, ClientId, ConsumerRef, Flow, Request, View};

pub(super) enum Message {
    /// With the client, if the request attaches one.
    Request(Request, Waiter, Option<(ClientId, Client)>),
    ProducerLeft(ClientId, Arc<str>),
    ConsumerLeft(ConsumerRef),
    /// Runs a closure that only reads. The segment learns no more than that it was looked at.
    Look {
        is_use: bool,
        look: Box<dyn FnOnce(&Driver) + Send>,
    },
}

impl Message {
    /// A use keeps the segment from being idle, and loads it again if it was.
    pub fn is_use(&self) -> bool {
        match self {
            Self::Request(request, ..) => request.is_use(),
            Self::ProducerLeft(..) | Self::ConsumerLeft(_) => false,
            Self::Look { is_use, .. } => *is_use,
        }
    }

    pub fn needs_outcomes(&self) -> bool {
        match self {
            Self::Request(request, ..) => request.needs_outcomes(),
            Self::ProducerLeft(..) | Self::ConsumerLeft(_) => false,
            Self::Look { .. } => true,
        }
    }

    /// Whether its outcome depends on the room for messages or metadata.
    pub fn needs_room(&self) -> bool {
        match self {
            Self::Request(request, ..) => request.needs_room(),
            // One that waits for access may be admitted in its place.
            Self::ProducerLeft(..) => true,
            Self::ConsumerLeft(_) | Self::Look { .. } => false,
        }
    }
}

/// Whoever waits for a request's answer.
pub(super) struct Waiter {
    pub reply: oneshot::Sender<Result<Answered>>,
    pub hold: Hold,
}

/// How a request counts against the node's memory.
pub enum Hold {
    Nothing,
    /// Its entries have this until they are confirmed.
    Budget(#[expect(dead_code, reason = "it is held to be dropped")] Taken),
    /// The entries that answer it are charged to this account.
    Account(Account),
}

pub struct Answered {
    pub answer: Answer,
    /// For as long as the front end is too busy to take it.
    pub _charge: Option<Charge>,
}

/// The way to a front end's producer or consumer, for what the segment tells it unasked.
pub enum Client {
    Producer { evicted: Arc<SetOnce<Error>>, queued: Option<oneshot::Sender<()>> },
    Consumer { status: watch::Sender<ConsumerStatus>, flow: Arc<Mutex<Flow>> },
}

#[derive(Default)]
pub struct ConsumerStatus {
    pub is_active: Option<bool>,
    pub evicted: Option<Error>,
}

#[derive(Clone)]
pub struct SegmentHandle {
    inbox: mpsc::UnboundedSender<Box<Message>>,
    /// Why the task ended.
    pub(super) end: Arc<SetOnce<Error>>,
    /// Names the task, and its entries in the cache.
    pub number: u64,
    pub runtime: Arc<Runtime>,
    pub key: Arc<SegmentKey>,
    pub pace: Arc<Pace>,
}

/// Does not keep the task of a closed segment from ending.
#[derive(Clone)]
pub struct WeakHandle {
    inbox: mpsc::WeakUnboundedSender<Box<Message>>,
    end: Arc<SetOnce<Error>>,
    pub number: u64,
    key: Arc<SegmentKey>,
    pace: Arc<Pace>,
}

impl WeakHandle {
    pub fn upgrade(&self, runtime: &Arc<Runtime>) -> Option<SegmentHandle> {
        let Self { end, number, key, pace, .. } = self.clone();
        Some(SegmentHandle {
            inbox: self.inbox.upgrade()?,
            end,
            number,
            runtime: runtime.clone(),
            key,
            pace,
        })
    }
}

impl SegmentHandle {
    pub(super) fn start(runtime: Arc<Runtime>, key: SegmentKey) -> Self {
        let span = tracing::info_span!("segment", topic = %key.name());
        let (inbox, queue) = mpsc::unbounded_channel();
        let handle = Self {
            inbox,
            end: Arc::default(),
            number: runtime.unique_number(),
            runtime,
            key: key.into(),
            pace: Arc::default(),
        };
        tokio::spawn(task::run(handle.clone(), queue).instrument(span));
        handle
    }

    pub(super) fn downgrade(&self) -> WeakHandle {
        WeakHandle {
            inbox: self.inbox.downgrade(),
            end: self.end.clone(),
            number: self.number,
            key: self.key.clone(),
            pace: self.pace.clone(),
        }
    }

    /// Returns when the task has ended, with the reason.
    pub async fn ended(&self) -> Error {
        self.end.wait().await.clone()
    }

    pub fn reader(&self, view: View<'static>) -> Reader {
        Reader::new(&self.runtime.storage, &self.key, view)
    }

    /// The entry with its envelope, if it is still in memory.
    pub fn cached(&self, offset: u64) -> Option<bytes::Bytes> {
        self.runtime.cache.get(self.number, offset)
    }

    pub fn producer_left(&self, id: ClientId, name: Arc<str>) {
        _ = self.inbox.send(Message::ProducerLeft(id, name).into());
    }

    pub fn consumer_left(&self, consumer: ConsumerRef) {
        _ = self.inbox.send(Message::ConsumerLeft(consumer).into());
    }

    /// Queues the request now, not when polled.
    pub fn send(
        &self,
        request: Request,
        hold: Hold,
        client: Option<(ClientId, Client)>,
    ) -> impl Future<Output = Result<Answered>> + use<> {
        let (reply, answer) = oneshot::channel();
        self.exchange(Message::Request(request, Waiter { reply, hold }, client), answer)
    }

    /// The same, for a request that holds nothing and attaches nobody.
    pub fn ask(&self, request: Request) -> impl Future<Output = Result<Answer>> + use<> {
        let answered = self.send(request, Hold::Nothing, None);
        async move { Ok(answered.await?.answer) }
    }

    /// Looks at the segment, as a use of it.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send_look(true, look).await
    }

    /// The same, but no use. It fails if the segment is closed meanwhile.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Driver) -> T + Send + 'static,
    ) -> Result<T> {
        self.send_look(false, |driver| Ok(look(driver))).await
    }

    async fn send_look<T: Send + 'static>(
        &self,
        is_use: bool,
        look: impl FnOnce(&Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let look = Box::new(|driver: &Driver| _ = reply.send(look(driver)));
        self.exchange(Message::Look { is_use, look }, answer).await
    }

    fn exchange<T>(
        &self,
        message: Message,
        answer: oneshot::Receiver<Result<T>>,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (is_use, end, key) = (message.is_use(), self.end.clone(), self.key.clone());
        _ = self.inbox.send(message.into());
        async move {
            let closed = || Error::unavailable(format!("{} is no longer loaded here", key.name()));
            tokio::select! {
                biased;
                answer = answer => match answer {
                    Ok(answer) => answer,
                    // A use goes unanswered only when the task ends.
                    Err(_) if is_use => Err(end.wait().await.clone()),
                    Err(_) => Err(end.get().cloned().unwrap_or_else(closed)),
                },
                cause = end.wait(), if is_use => Err(cause.clone()),
            }
        }
    }
}

impl Answer {
    /// For an answer that belongs to another kind of request, which would be a bug.
    pub fn unexpected(self) -> Error {
        Error::internal(format!("a segment gave the wrong kind of answer: {self:?}"))
    }
}
