//! Has many producers' calls share a few streams to their node, so that a frame carries many topics.
//!
//! A call that shares behaves as one with a stream of its own. The first few at each node do have
//! their own, which lets a busy one keep more in flight.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use geminga_proto::transport::{CLIENT_FRAME_TARGET_BYTES, MAX_SHARED_PARTS, SHARED_CALL_WINDOW};
use geminga_proto::v1::produce_many_request::{Open, Part, part::Step};
use geminga_proto::v1::produce_many_response::part::Outcome;
use geminga_proto::{Error, Result, v1};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::Client;
use crate::attachment::Stub;

/// A node that has refused a shared stream, as an older one does, is asked again after this long.
const REFUSAL_TIME: Duration = Duration::from_secs(60);

/// How many shared streams there are to each node. One carries at most 1 MiB in a round trip, which
/// would limit a distant client.
const STREAMS: usize = 4;

type Response = Result<v1::ProduceResponse>;

pub struct Sharing {
    /// With this many calls at a node, further ones share.
    pub own_streams: usize,
    /// By address. Each call holds its node.
    nodes: Mutex<HashMap<String, Arc<Node>>>,
}

#[derive(Default)]
struct Node {
    /// New calls take them in turn.
    streams: Mutex<[Weak<SharedStream>; STREAMS]>,
    refused_at: Mutex<Option<Instant>>,
}

/// It ends with its last call.
struct SharedStream {
    /// Bounded by the calls' windows.
    parts: UnboundedSender<Part>,
    calls: Arc<Mutex<Calls>>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Calls {
    last_number: u64,
    /// Each gets one response for each of its requests.
    open: HashMap<u64, UnboundedSender<Response>>,
    has_ended: bool,
}

impl Sharing {
    pub const USUAL_OWN_STREAMS: usize = 16;

    pub fn new(own_streams: usize) -> Self {
        Self { own_streams, nodes: Mutex::default() }
    }

    /// The node at that address, and whether a new call there is to share a stream.
    fn node(&self, address: &str) -> (Arc<Node>, bool) {
        let mut nodes = self.nodes.lock();
        if !nodes.contains_key(address) {
            nodes.retain(|_, node| Arc::strong_count(node) > 1 || node.has_refused());
            nodes.insert(address.to_owned(), Arc::default());
        }
        let node = &nodes[address];
        let is_to_share = Arc::strong_count(node) > self.own_streams && !node.has_refused();
        (node.clone(), is_to_share)
    }
}

impl Node {
    fn has_refused(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < REFUSAL_TIME)
    }

    /// Its next shared stream, which is opened if need be.
    fn stream(self: &Arc<Self>, stub: Stub) -> Arc<SharedStream> {
        let mut streams = self.streams.lock();
        streams.rotate_left(1);
        let known = &mut streams[0];
        known.upgrade().filter(|it| !it.calls.lock().has_ended).unwrap_or_else(|| {
            let stream = Arc::new(SharedStream::open(Arc::downgrade(self), stub));
            *known = Arc::downgrade(&stream);
            stream
        })
    }
}

impl Client {
    /// Calls `Produce` at `owner`. Returns once it has answered the first request.
    pub(super) async fn call_produce(
        &self,
        owner: &str,
        mut stub: Stub,
        requests: UnboundedReceiver<v1::ProduceRequest>,
    ) -> Result<BoxStream<'static, Response>> {
        let (node, is_to_share) = self.0.sharing.node(owner);
        let responses = if is_to_share {
            let open = Open { authorization: self.0.nodes.authorization() };
            let mut call = Call::start(node.stream(stub), open, requests)?;
            futures::stream::iter(call.next().await).chain(call).left_stream()
        } else {
            let responses = stub.produce(UnboundedReceiverStream::new(requests)).await?;
            responses.into_inner().map_err(Error::from).right_stream()
        };
        Ok(responses.inspect(move |_| _ = &node).boxed())
    }
}

impl SharedStream {
    fn open(node: Weak<Node>, stub: Stub) -> Self {
        let (parts, queue) = mpsc::unbounded_channel();
        let calls = Arc::<Mutex<Calls>>::default();
        let shared_calls = calls.clone();
        let reader = tokio::spawn(async move {
            let Err(error) = pass_responses(stub, queue, &shared_calls).await;
            // It is no verdict on any one call. If it has a cause, streams of their own will name it.
            if let Some(node) = node.upgrade().filter(|_| !error.is_retryable()) {
                *node.refused_at.lock() = Some(Instant::now());
            }
            let mut calls = shared_calls.lock();
            calls.has_ended = true;
            for (_, call) in calls.open.drain() {
                _ = call.send(Err(Error::unavailable(error.to_string())));
            }
        });
        Self { parts, calls, _reader: AbortOnDropHandle::new(reader) }
    }

    fn send(&self, call: u64, step: Step) {
        // A broken stream is reported by its reader.
        _ = self.parts.send(Part { call, step: Some(step) });
    }
}

async fn pass_responses(
    mut stub: Stub,
    queue: UnboundedReceiver<Part>,
    calls: &Mutex<Calls>,
) -> Result<std::convert::Infallible> {
    let mut frames = stub.produce_many(gather(queue)).await?.into_inner();
    while let Some(frame) = frames.message().await? {
        let open = &mut calls.lock().open;
        for part in frame.parts {
            match part.outcome {
                Some(Outcome::Response(response)) => {
                    _ = open.get(&part.call).map(|call| call.send(Ok(response)));
                }
                Some(Outcome::Failure(failure)) => {
                    _ = open.remove(&part.call).map(|call| call.send(Err(failure.into())));
                }
                Some(Outcome::End(_)) => _ = open.remove(&part.call),
                None => return Err(Error::unsupported("a shared stream needs a newer SDK")),
            }
        }
    }
    Err(Error::unavailable("the owner hung up"))
}

/// Packs whatever is queued into frames.
fn gather(queue: UnboundedReceiver<Part>) -> impl Stream<Item = v1::ProduceManyRequest> {
    futures::stream::unfold(queue, |mut queue| async move {
        let mut next = Some(queue.recv().await?);
        let (mut parts, mut bytes) = (Vec::new(), 0);
        while let Some(part) = next {
            bytes += part.encoded_len();
            parts.push(part);
            let has_room = bytes < CLIENT_FRAME_TARGET_BYTES && parts.len() < MAX_SHARED_PARTS;
            next = has_room.then(|| queue.try_recv().ok()).flatten();
        }
        Some((v1::ProduceManyRequest { parts }, queue))
    })
}

/// One call's responses. Polling it also passes its requests on, and dropping it cancels it.
struct Call {
    stream: Arc<SharedStream>,
    number: u64,
    /// Until their end has been passed on.
    requests: Option<UnboundedReceiver<v1::ProduceRequest>>,
    responses: UnboundedReceiver<Response>,
    /// The size of each request that has had no response, and their sum.
    unanswered: VecDeque<usize>,
    unanswered_bytes: usize,
}

impl Call {
    fn start(
        stream: Arc<SharedStream>,
        open: Open,
        requests: UnboundedReceiver<v1::ProduceRequest>,
    ) -> Result<Self> {
        let (sender, responses) = mpsc::unbounded_channel();
        // Held while it is opened, since numbers must reach the node in order.
        let mut calls = stream.calls.lock();
        if calls.has_ended {
            return Err(Error::unavailable("the shared stream has ended"));
        }
        calls.last_number += 1;
        let number = calls.last_number;
        calls.open.insert(number, sender);
        stream.send(number, Step::Open(open));
        drop(calls);
        Ok(Self {
            stream,
            number,
            requests: Some(requests),
            responses,
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
        })
    }

    /// Only up to its window, which bounds what the node holds for a topic that is stuck.
    fn pass_requests(&mut self, cx: &mut Context<'_>) {
        while self.unanswered_bytes < SHARED_CALL_WINDOW
            && let Some(Poll::Ready(next)) = self.requests.as_mut().map(|it| it.poll_recv(cx))
        {
            let Some(request) = next else {
                self.requests = None;
                return self.stream.send(self.number, Step::Close(v1::Empty {}));
            };
            let size = request.encoded_len();
            self.unanswered.push_back(size);
            self.unanswered_bytes += size;
            self.stream.send(self.number, Step::Request(request));
        }
    }
}

impl Stream for Call {
    type Item = Response;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Response>> {
        self.pass_requests(cx);
        let response = ready!(self.responses.poll_recv(cx));
        if !is_partial(&response) {
            self.unanswered_bytes -= self.unanswered.pop_front().unwrap_or(0);
        }
        Poll::Ready(response)
    }
}

fn is_partial(response: &Option<Response>) -> bool {
    let Some(Ok(v1::ProduceResponse { response: Some(answer) })) = response else { return false };
    matches!(answer, v1::produce_response::Response::Receipts(it) if it.is_partial)
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.stream.calls.lock().open.remove(&self.number).is_some() {
            self.stream.send(self.number, Step::Cancel(v1::Empty {}));
        }
    }
}
