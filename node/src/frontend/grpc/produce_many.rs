//! `Segments.ProduceMany`: many `Produce` calls in one stream. Each is identified and served as if
//! it had its own.
//!
//! Reading never waits for a call, or one stuck topic would hold up the rest, and their cancellations.
//! What is queued is bounded by the connection's account.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use geminga_proto::transport::{CLIENT_FRAME_TARGET_BYTES, MAX_SHARED_PARTS};
use geminga_proto::v1::produce_many_request::{self, part::Step};
use geminga_proto::v1::produce_many_response::{Part, part::Outcome};
use geminga_proto::v1::{self, produce_request};
use geminga_proto::{Error, Result};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tonic::{Request, Response, Streaming};

use super::origin::{Origin, Source};
use super::produce::{self, Opening};
use super::{Answer, Responses};
use crate::auth::{Caller, allow_renewal};
use crate::broker::Broker;
use crate::quota::{Account, Charge};

/// As for HTTP/2's headers.
const MAX_AUTHORIZATION_BYTES: usize = 16 << 10;
const QUEUED_RESPONSES: usize = 1024;
/// What a call costs, with its task and its queues.
const CALL_BYTES: usize = 16 << 10;

type Outgoing = Result<(Part, Charge)>;
/// `None` closes the call's requests. Boxed, as a queue always keeps room for dozens.
type Queued = Option<Box<(v1::ProduceRequest, Charge)>>;

pub fn serve(
    broker: Arc<Broker>,
    request: Request<Streaming<v1::ProduceManyRequest>>,
) -> Answer<Responses<v1::ProduceManyResponse>> {
    if broker.settings.relay {
        return Err(
            Error::unsupported("with `listen.relay`, each call needs its own stream").into()
        );
    }
    let (responses, queue) = mpsc::channel(QUEUED_RESPONSES);
    let mut calls = Calls {
        broker,
        source: Source::of(&request).into(),
        responses: responses.clone(),
        last_number: 0,
        open: HashMap::new(),
        tasks: JoinSet::new(),
    };
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = calls.run(request.into_inner()) => outcome,
            () = responses.closed() => return,
        };
        drop(calls);
        if let Err(error) = outcome {
            _ = responses.send(Err(error)).await;
        }
    });
    Ok(Response::new(gather(queue).map(|frame| Ok(frame?)).boxed()))
}

struct Calls {
    broker: Arc<Broker>,
    source: Arc<Source>,
    responses: mpsc::Sender<Outgoing>,
    last_number: u64,
    open: HashMap<u64, Call>,
    /// Each gives its call's number.
    tasks: JoinSet<u64>,
}

struct Call {
    /// Until the client closes them.
    requests: Option<mpsc::UnboundedSender<Queued>>,
    task: AbortHandle,
    _charge: Charge,
}

impl Call {
    fn close(&mut self) {
        _ = self.requests.take().map(|queue| queue.send(None));
    }
}

impl Calls {
    async fn run(&mut self, mut frames: Streaming<v1::ProduceManyRequest>) -> Result<()> {
        let mut is_open = true;
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok(number) => _ = self.open.remove(&number),
                    Err(error) if error.is_cancelled() => {}
                    Err(_) => return Err(Error::unavailable("a call's task failed")),
                },
                frame = frames.message(), if is_open => match frame? {
                    Some(frame) if frame.parts.len() > MAX_SHARED_PARTS => {
                        let cause = format!("a request is over the limit of {MAX_SHARED_PARTS} parts");
                        return Err(Error::invalid(cause));
                    }
                    Some(frame) => {
                        for part in frame.parts {
                            self.take(part)?;
                        }
                    }
                    None => {
                        is_open = false;
                        self.open.values_mut().for_each(Call::close);
                    }
                },
                else => return Ok(()),
            }
        }
    }

    /// A call may have ended while more of its parts were on their way.
    fn take(&mut self, part: produce_many_request::Part) -> Result<()> {
        let number = part.call;
        let step = part.step.ok_or_else(|| Error::unsupported("a part has no known step"))?;
        match step {
            Step::Open(open) if number > self.last_number => self.start(number, open),
            Step::Open(_) => return Err(Error::invalid("each call needs a higher number")),
            _ if number > self.last_number => {
                return Err(Error::invalid(format!("call {number} has not been opened")));
            }
            Step::Request(request) => self.queue(number, request)?,
            Step::Close(_) => {
                if let Some(call) = self.open.get_mut(&number) {
                    call.close();
                }
            }
            Step::Cancel(_) => {
                if let Some(call) = self.open.remove(&number) {
                    call.task.abort();
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, number: u64, open: produce_many_request::Open) {
        metrics::counter!("geminga_shared_produce_calls_total").increment(1);
        let (broker, source) = (self.broker.clone(), self.source.clone());
        let account = source.remote.account.clone();
        let _charge = account.charge_standing(CALL_BYTES + open.encoded_len());
        let replies = Replies { number, queue: self.responses.clone(), account };
        let (sender, queue) = mpsc::unbounded_channel();
        let task = self.tasks.spawn(async move {
            let origin = identify(&broker, &source, open).await.map(|caller| source.origin(caller));
            let end = match serve_call(&broker, origin, requests(queue), &replies).await {
                Ok(()) => Outcome::End(v1::Empty {}),
                Err(error) => Outcome::Failure(error.into()),
            };
            _ = replies.send(end).await;
            number
        });
        self.last_number = number;
        self.open.insert(number, Call { requests: Some(sender), task, _charge });
    }

    fn queue(&self, number: u64, mut request: v1::ProduceRequest) -> Result<()> {
        let Some(call) = self.open.get(&number) else { return Ok(()) };
        let closed = || Error::invalid(format!("call {number} has been closed"));
        let queue = call.requests.as_ref().ok_or_else(closed)?;
        let mut bytes = size_of_val(&request) + request.encoded_len();
        if let Some(produce_request::Request::Entries(it)) = &mut request.request {
            bytes += size_of_val(&it.entries[..]);
            // Or a few entries of a slow topic would keep whole frames in memory.
            it.entries.iter_mut().for_each(|entry| *entry = Bytes::copy_from_slice(entry));
        }
        _ = queue.send(Some(Box::new((request, self.source.remote.account.charge(bytes)))));
        Ok(())
    }
}

async fn identify(
    broker: &Broker,
    source: &Source,
    open: produce_many_request::Open,
) -> Result<Caller> {
    let header = open.authorization.as_deref().map(str::as_bytes);
    if header.is_some_and(|it| it.len() > MAX_AUTHORIZATION_BYTES) {
        let cause = format!("a token is over the limit of {MAX_AUTHORIZATION_BYTES} bytes");
        return Err(broker.auth.refuse(
            Error::unauthenticated(cause),
            source.remote.source("grpc"),
            "produce",
        ));
    }
    super::gate::identify(&broker.auth, header, &source.remote, source.agent.as_bytes(), "produce")
        .await
        .map_err(allow_renewal)
}

/// Each stays charged until the next is asked for, since the call may wait with it for room.
fn requests(
    mut queue: mpsc::UnboundedReceiver<Queued>,
) -> impl Stream<Item = Result<v1::ProduceRequest>> {
    let mut held = None;
    futures::stream::poll_fn(move |cx| {
        held.take();
        Poll::Ready(match ready!(queue.poll_recv(cx)) {
            Some(Some(queued)) => {
                held = Some(queued.1);
                Some(Ok(queued.0))
            }
            Some(None) => None,
            None => Some(Err(Error::unavailable("the shared stream has ended"))),
        })
    })
}

/// The way to the client, for one call.
struct Replies {
    number: u64,
    queue: mpsc::Sender<Outgoing>,
    account: Account,
}

impl Replies {
    async fn send(&self, outcome: Outcome) -> Result<()> {
        let part = Part { call: self.number, outcome: Some(outcome) };
        let charge = self.account.charge(size_of::<Part>() + part.encoded_len());
        (self.queue.send(Ok((part, charge))).await)
            .map_err(|_| Error::unavailable("the client has gone"))
    }
}

async fn serve_call(
    broker: &Arc<Broker>,
    origin: Result<Origin>,
    mut requests: impl Stream<Item = Result<v1::ProduceRequest>> + Unpin,
    replies: &Replies,
) -> Result<()> {
    // Boxed, so that an attached producer does not keep its memory.
    let attach = Box::pin(async {
        let origin = origin?;
        let first = requests.next().await.transpose()?.unwrap_or_default();
        Opening::find(broker, &origin, &first).await?.attach(broker).await
    });
    let (permit, attached) = attach.await?;
    let send = |response| replies.send(Outcome::Response(response));
    permit.during(produce::serve(attached, requests, send)).await
}

/// Packs whatever is queued into frames. An error follows the parts that were queued before it.
fn gather(queue: mpsc::Receiver<Outgoing>) -> impl Stream<Item = Result<v1::ProduceManyResponse>> {
    let frames = futures::stream::unfold(queue, |mut queue| async move {
        let mut next = Some(queue.recv().await?);
        // One sync wakes many calls, and the first of them would otherwise have a frame to itself.
        tokio::task::yield_now().await;
        let mut parts = Vec::new();
        let mut bytes = 0;
        let mut failure = None;
        while let Some(outgoing) = next.take() {
            match outgoing {
                Ok((part, charge)) => {
                    bytes += charge.bytes();
                    parts.push(part);
                    next = (bytes < CLIENT_FRAME_TARGET_BYTES)
                        .then(|| queue.try_recv().ok())
                        .flatten();
                }
                Err(error) => failure = Some(Err(error)),
            }
        }
        let frame = (!parts.is_empty()).then_some(Ok(v1::ProduceManyResponse { parts }));
        Some((futures::stream::iter(frame.into_iter().chain(failure)), queue))
    });
    frames.flatten()
}
