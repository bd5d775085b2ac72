//! One segment that takes a stream, whichever node owns it.

use std::sync::Arc;

use futures::FutureExt;
use geminga_proto::v1::replicate_request::{Copies, Open, Request};
use geminga_proto::v1::{Mark, ReplicateResponse, SubscriptionUpdate};
use geminga_proto::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, parse_copy};
use crate::auth::Caller;
use crate::broker::{Broker, ENTRY_OVERHEAD};
use crate::cluster::{Requests, Responses, open_copy_call};
use crate::model::SegmentKey;
use crate::quota::Taken;
use crate::runtime::Sink;

type Reply = oneshot::Sender<Result<ReplicateResponse>>;

pub struct Target {
    topic_id: u64,
    /// Its mark once it has stored all that it has been given.
    pub next: u64,
    way: Way,
}

enum Way {
    Here(Sink),
    /// The call's own limit on requests in flight bounds `replies`.
    There {
        requests: Requests,
        replies: mpsc::UnboundedSender<(Reply, Option<Taken>)>,
        _task: AbortOnDropHandle<()>,
    },
}

impl Target {
    /// With the stream's mark there. `open` names the segment as this cluster has it.
    pub async fn open(
        broker: &Arc<Broker>,
        key: &SegmentKey,
        open: Open,
        is_forwarded: bool,
    ) -> Result<(Self, Mark)> {
        let owner = match is_forwarded {
            true => None,
            false => broker.for_copies.channel_to(broker.locate(key).await?, &Caller::node())?,
        };
        let (way, mark) = match owner {
            None => {
                let (sink, mark) = Sink::open(
                    broker.segment(key)?,
                    open.stream,
                    &open.origin,
                    open.origin_address,
                )
                .await?;
                // An old mark would look to the sender like a loss.
                broker.confirm_ownership(key).await?;
                (Way::Here(sink), mark)
            }
            Some(channel) => {
                let (requests, responses, opened) = open_copy_call(channel, open).await?;
                let (replies, waiting) = mpsc::unbounded_channel();
                let _task = AbortOnDropHandle::new(tokio::spawn(pass_answers(responses, waiting)));
                (Way::There { requests, replies, _task }, opened.mark.unwrap_or_default())
            }
        };
        Ok((Self { topic_id: key.topic_id, next: mark.next, way }, mark))
    }

    /// It waits while the topic or the node has too much unconfirmed.
    pub async fn store(&mut self, broker: &Broker, request: Copies) -> Result<Answer> {
        let copies: Vec<_> =
            request.copies.iter().cloned().map(parse_copy).collect::<Result<_>>()?;
        self.next = copies
            .iter()
            .rfind(|(_, it)| it.completes_message())
            .map_or(self.next, |(mark, _)| mark.next);
        let weight = request.copies.iter().map(|it| ENTRY_OVERHEAD + it.entry.len()).sum();
        let Way::Here(sink) = &self.way else {
            drop(copies);
            let taken = broker.forwarded_bytes.share_of(self.topic_id).take(weight).await;
            return Ok(self.forward(Request::Copies(request), Some(taken)));
        };
        let taken = broker.unconfirmed_share(self.topic_id).take(weight).await;
        let stored = sink.store(request.after, copies, request.dropped, taken)?;
        Ok(stored.map(|outcome| outcome.map(|_| ReplicateResponse::default())).boxed())
    }

    pub fn merge(&self, update: SubscriptionUpdate) -> Result<Answer> {
        let Way::Here(sink) = &self.way else {
            return Ok(self.forward(Request::Subscription(update), None));
        };
        let answer = |outcome: Result<bool>| match outcome {
            Ok(wants_start) => Ok(ReplicateResponse { wants_start, ..Default::default() }),
            // The topic's messages must not wait for one subscription.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidArgument | ErrorKind::Busy | ErrorKind::Unsupported
                ) =>
            {
                Ok(ReplicateResponse { refusal: error.to_string(), ..Default::default() })
            }
            Err(error) => Err(error),
        };
        Ok(sink.merge(update)?.map(answer).boxed())
    }

    fn forward(&self, request: Request, taken: Option<Taken>) -> Answer {
        let (reply, answer) = oneshot::channel();
        if let Way::There { requests, replies, .. } = &self.way {
            requests.send(request);
            _ = replies.send((reply, taken));
        }
        answer
            .map(|it| {
                it.unwrap_or_else(|_| {
                    Err(Error::unavailable("the segment's owner has ended the call"))
                })
            })
            .boxed()
    }
}

/// The owner answers in order. Each request keeps its part of the budget until it has its answer.
async fn pass_answers(
    mut responses: Responses,
    mut waiting: mpsc::UnboundedReceiver<(Reply, Option<Taken>)>,
) {
    while let Some((reply, _taken)) = waiting.recv().await {
        let answer = responses.next().await;
        let has_failed = answer.is_err();
        _ = reply.send(answer);
        if has_failed {
            return;
        }
    }
}
