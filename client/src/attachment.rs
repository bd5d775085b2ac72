//! One stream to a segment's owner, from locating it to the stream's end.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use geminga_proto::transport::{Channel, MAX_FRAME_BYTES};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, Result, v1};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::Client;
use crate::layout::Segment;

pub type Stub = SegmentsClient<Channel>;

pub struct Attachment<Req, Resp> {
    /// Bounded by the sender: producers by the memory limit, consumers by one ack at a time.
    requests: Option<mpsc::UnboundedSender<Req>>,
    responses: BoxStream<'static, Result<Resp>>,
    target: Arc<Target>,
    /// While an answer is owed, this ends if the cluster gives up on the owner.
    departure: Option<BoxFuture<'static, Error>>,
}

struct Target {
    client: Client,
    segment: v1::SegmentName,
    /// The owner's address once it has been located, and when that was.
    owner: OnceLock<(String, Instant)>,
}

impl<Req: Send + 'static, Resp: Send + 'static> Attachment<Req, Resp> {
    /// After `pause`, locates the owner, makes `call` to its address and sends `attach`. Nothing happens
    /// until [`Self::next`] is awaited.
    pub fn new<F>(
        client: Client,
        Segment { name: segment, location }: Segment,
        pause: Duration,
        attach: Req,
        call: impl FnOnce(String, Stub, mpsc::UnboundedReceiver<Req>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<BoxStream<'static, Result<Resp>>>> + Send,
    {
        let (requests, queue) = mpsc::unbounded_channel();
        _ = requests.send(attach);
        let target = Arc::new(Target { client, segment, owner: OnceLock::new() });
        let opening = target.clone();
        let open = async move {
            let Target { client, segment, owner: located } = &*opening;
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let (owner, channel) = match location {
                Some(location) => location,
                None => client.locate(segment).await?,
            };
            let stub = SegmentsClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES);
            let calling = call(owner.clone(), stub, queue);
            let (owner, _) = located.get_or_init(|| (owner, Instant::now()));
            tokio::select! {
                opened = calling => opened,
                error = client.departure(owner, segment) => Err(error),
            }
        };
        Self {
            requests: Some(requests),
            responses: futures::stream::once(open).try_flatten().boxed(),
            target,
            departure: None,
        }
    }

    /// Until its next response, the stream fails if the cluster gives up on the owner.
    pub fn expect_answer(&mut self) {
        if self.departure.is_none() && self.target.owner.get().is_some() {
            let target = self.target.clone();
            let departure = async move {
                let (owner, _) = target.owner.get().expect("it has been located");
                target.client.departure(owner, &target.segment).await
            };
            self.departure = Some(departure.boxed());
        }
    }

    /// The owner's address once it has been located, and when that was.
    pub fn owner(&self) -> Option<&(String, Instant)> {
        self.target.owner.get()
    }

    pub fn send(&self, request: Req) {
        // A broken stream is reported by `next`.
        _ = self.requests.as_ref().map(|requests| requests.send(request));
    }

    /// The next response. The stream's end is an error too. Cancel-safe.
    pub async fn next(&mut self) -> Result<Resp> {
        let response = tokio::select! {
            biased;
            response = self.responses.next() => response,
            Some(error) = OptionFuture::from(self.departure.as_mut()) => Some(Err(error)),
        };
        self.departure = None;
        response.unwrap_or_else(|| Err(Error::unavailable("the owner hung up")))
    }

    /// Ends the request side, and waits until the owner has let go.
    pub async fn detach(&mut self) {
        self.requests = None;
        while self.next().await.is_ok() {}
    }
}

pub fn unexpected_response() -> Error {
    Error::internal("the owner sent a response that does not fit the request")
}
