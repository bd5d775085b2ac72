//! The sender's end of a `Replicate` call, to a peer or to another node of this cluster.

use std::time::Duration;

use futures::future::join_all;
use geminga_proto::transport::Channel;
use geminga_proto::v1::replicate_request::{Join, Open, Request};
use geminga_proto::v1::replication_client::ReplicationClient;
use geminga_proto::v1::{ReplicateRequest, ReplicateResponse};
use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::forwarded;

/// A node lets a client send 1 MiB ahead on each stream. At a round trip of 100 ms that is only 10 MB
/// a second, so a call that has more on its way spreads it over further streams, its *lanes*.
pub const MAX_LANES: u32 = 64;
/// Longer than a write may take, so that its own error comes first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(40);

/// What is put in it is bounded by whoever does.
type Lane = mpsc::UnboundedSender<ReplicateRequest>;

pub struct Requests {
    /// To one node. The lanes take them in turn.
    channels: Vec<Channel>,
    call: u64,
    lanes: Mutex<Lanes>,
}

struct Lanes {
    /// Each with its number. All but the first have responses of their own, which keep them open.
    all: Vec<(u32, Lane, Option<Streaming<ReplicateResponse>>)>,
    current: usize,
}

pub struct Responses(Streaming<ReplicateResponse>);

fn late() -> Error {
    Error::unavailable(format!("no answer came within {ANSWER_TIMEOUT:?}"))
}

async fn begin(channel: &Channel, first: Request) -> Result<(Lane, Streaming<ReplicateResponse>)> {
    let is_forwarded = matches!(&first, Request::Open(it) if it.topic_id != 0);
    let (lane, queue) = mpsc::unbounded_channel();
    _ = lane.send(ReplicateRequest { request: Some(first), next_lane: 0 });
    let queue = UnboundedReceiverStream::new(queue);
    let request = if is_forwarded { forwarded(queue) } else { tonic::Request::new(queue) };
    let mut stub = ReplicationClient::new(channel.clone());
    let responses =
        timeout(ANSWER_TIMEOUT, stub.replicate(request)).await.map_err(|_| late())??;
    Ok((lane, responses.into_inner()))
}

/// With the answer to `open`.
pub async fn open_copy_call(
    channel: Channel,
    open: Open,
) -> Result<(Requests, Responses, ReplicateResponse)> {
    let (lane, responses) = begin(&channel, Request::Open(open)).await?;
    let mut responses = Responses(responses);
    let opened = responses.next().await?;
    let lanes = Mutex::new(Lanes { all: vec![(0, lane, None)], current: 0 });
    Ok((Requests { channels: vec![channel], call: opened.call, lanes }, responses, opened))
}

impl Requests {
    /// Further connections to the same node, for its lanes. Each has a window of its own.
    pub fn with_spares(mut self, spares: &[Channel]) -> Self {
        self.channels.extend_from_slice(spares);
        self
    }

    /// If the call has broken, its responses say so.
    pub fn send(&self, request: Request) {
        let Lanes { all, current } = &mut *self.lanes.lock();
        let own = std::mem::replace(current, (*current + 1) % all.len());
        _ = all[own]
            .1
            .send(ReplicateRequest { request: Some(request), next_lane: all[*current].0 });
    }

    /// Call it once. It does without those that fail, as when a proxy sends them to another node.
    pub async fn add_lanes(&self) {
        let join = async |lane: u32| {
            let channel = &self.channels[lane as usize % self.channels.len()];
            let joined = begin(channel, Request::Join(Join { call: self.call, lane })).await;
            self.lanes
                .lock()
                .all
                .extend(joined.map(|(sender, responses)| (lane, sender, Some(responses))));
        };
        join_all(Vec::from_iter((1..MAX_LANES).map(join))).await;
    }
}

impl Responses {
    /// For a request that has been sent.
    pub async fn next(&mut self) -> Result<ReplicateResponse> {
        let response = timeout(ANSWER_TIMEOUT, self.0.message()).await.map_err(|_| late())??;
        response.ok_or_else(|| Error::unavailable("the receiver has ended the call"))
    }
}
