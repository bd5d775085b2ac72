//! One stream to a segment's owner, from locating it to the stream's end.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use geminga_proto::transport::{Channel, MAX_FRAME_BYTES};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use tonic::{Response, Status, Streaming};

use crate::Client;
use crate::layout::Segment;

/// While an owner is slow to answer, how often to check whether it has been replaced.
const RELOCATE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Attachment<Req, Resp> {
    /// Bounded by the sender: producers by the memory limit, consumers by one ack at a time.
    requests: Option<mpsc::UnboundedSender<Req>>,
    responses: BoxStream<'static, Result<Resp>>,
}

impl<Req: Send + 'static, Resp: Send + 'static> Attachment<Req, Resp> {
    /// After `pause`, locates the owner, makes `call` to it and sends `attach`. Nothing happens
    /// until [`Self::next`] is awaited.
    pub fn new<F>(
        client: Client,
        Segment { name: segment, location }: Segment,
        pause: Duration,
        attach: Req,
        call: impl FnOnce(SegmentsClient<Channel>, UnboundedReceiverStream<Req>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response<Streaming<Resp>>, Status>> + Send,
    {
        let (requests, queue) = mpsc::unbounded_channel();
        _ = requests.send(attach);
        let open = async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let (owner, channel) = match location {
                Some(location) => location,
                None => client.locate(&segment).await?,
            };
            let stub = SegmentsClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES);
            let replaced = async {
                loop {
                    tokio::time::sleep(RELOCATE_INTERVAL).await;
                    if client.locate(&segment).await.is_ok_and(|(now, _)| now != owner) {
                        return Error::unavailable(format!("{owner} is no longer the owner"));
                    }
                }
            };
            tokio::select! {
                opened = call(stub, queue.into()) => Ok(opened?.into_inner().map_err(Error::from)),
                error = replaced => Err(error),
            }
        };
        Self {
            requests: Some(requests),
            responses: futures::stream::once(open).try_flatten().boxed(),
        }
    }

    pub fn send(&self, request: Req) {
        // A broken stream is reported by `next`.
        _ = self.requests.as_ref().map(|requests| requests.send(request));
    }

    /// The next response. The stream's end is an error too. Cancel-safe.
    pub async fn next(&mut self) -> Result<Resp> {
        (self.responses.next().await)
            .unwrap_or_else(|| Err(Error::unavailable("the owner hung up")))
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
