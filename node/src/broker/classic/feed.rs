//! A classic consumer's attachment to one segment's owner. It has a task of its own, so that acks
//! are answered however busy the client is, and after it has gone.

use std::collections::VecDeque;
use std::time::Duration;

use geminga_proto::unacked::Unacked;
use geminga_proto::v1::consume_request::{Ack, Attach, Flow, Redeliver, Request};
use geminga_proto::v1::consume_response::{Entry, Response};
use geminga_proto::{Error, Position, Result, v1};
use tokio::sync::{mpsc, oneshot};
use tonic::Streaming;

use super::{Links, broken_off, may_pass, requests};
use crate::model::SegmentKey;
use crate::quota::{Account, Charge};
use crate::segment::{ChunkOf, Delivery};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Fewer than an owner takes at once, so that permits never wait behind them. Later acks are merged.
const ACKS_IN_FLIGHT: usize = 4;
/// Well within an owner's limit on the fields of a request.
pub const ENTRIES_PER_REQUEST: usize = 10_000;

type Confirm = oneshot::Sender<Result<()>>;

pub enum Order {
    Ack(Ack, Confirm),
    Flow(Flow),
    Redeliver(Redeliver),
}

pub enum Report {
    Attached,
    Entries(Vec<(Delivery, Charge)>),
    Failed(Error),
}

pub struct Reported {
    pub segment: u64,
    /// The feed's, which tells it from an earlier feed of the same segment.
    pub number: u64,
    pub report: Report,
}

pub struct Feed {
    pub links: Links,
    pub key: SegmentKey,
    pub attach: Attach,
    pub account: Account,
    /// Closing it detaches the consumer.
    pub orders: mpsc::UnboundedReceiver<Order>,
    /// Permits bound the entries in it.
    pub reports: mpsc::UnboundedSender<Reported>,
    pub number: u64,
}

type Link = (mpsc::UnboundedSender<v1::ConsumeRequest>, Streaming<v1::ConsumeResponse>);

impl Feed {
    pub async fn run(mut self) {
        let outcome = async {
            let link = self.connect().await?;
            self.report(Report::Attached);
            self.serve(link).await
        };
        if let Err(error) = outcome.await {
            self.report(Report::Failed(error));
        }
    }

    fn report(&self, report: Report) {
        _ = self.reports.send(Reported { segment: self.key.id, number: self.number, report });
    }

    /// Only until it has attached. After that the client may hold what would be sent again.
    async fn connect(&mut self) -> Result<Link> {
        loop {
            self.attach.attachment.get_or_insert_default().attempt += 1;
            match self.open().await {
                Err(error) if may_pass(&error) && !self.orders.is_closed() => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn open(&self) -> Result<Link> {
        let attach = Request::Attach(self.attach.clone());
        let (sender, stream) = requests(v1::ConsumeRequest { request: Some(attach) });
        let mut responses =
            self.links.owner_of(&self.key).await?.consume(stream).await?.into_inner();
        match responses.message().await?.and_then(|it| it.response) {
            Some(Response::Attached(_)) => Ok((sender, responses)),
            _ => Err(broken_off()),
        }
    }

    async fn serve(&mut self, (sender, mut responses): Link) -> Result<()> {
        let (mut sender, mut is_open) = (Some(sender), true);
        let (mut unsent, mut in_flight) = (VecDeque::new(), VecDeque::<Vec<Confirm>>::new());
        loop {
            let mut next = None;
            tokio::select! {
                order = self.orders.recv(), if is_open => match order {
                    Some(Order::Ack(ack, confirm)) => unsent.push_back((ack, confirm)),
                    Some(Order::Flow(flow)) => next = Some(Request::Flow(flow)),
                    Some(Order::Redeliver(it)) => next = Some(Request::Redeliver(it)),
                    None => is_open = false,
                },
                response = responses.message() => match response?.ok_or_else(broken_off)?.response {
                    Some(Response::AckConfirmed(it)) => {
                        let outcome = it.into_outcome();
                        in_flight.pop_front().into_iter().flatten().for_each(|it| _ = it.send(outcome.clone()));
                    }
                    Some(Response::Entries(it)) => {
                        let charged = |it: Entry| {
                            let charge = self.account.charge(it.data.len());
                            (delivery(it), charge)
                        };
                        self.report(Report::Entries(it.entries.into_iter().map(charged).collect()));
                    }
                    // A drained segment counts as such only once the metadata says so.
                    _ => {}
                },
            }
            let acks = std::iter::from_fn(|| {
                (in_flight.len() < ACKS_IN_FLIGHT && !unsent.is_empty()).then(|| {
                    let (ack, confirms) = merge(&mut unsent);
                    in_flight.push_back(confirms);
                    Request::Ack(ack)
                })
            });
            for request in next.into_iter().chain(acks) {
                if let Some(sender) = &sender {
                    _ = sender.send(v1::ConsumeRequest { request: Some(request) });
                }
            }
            sender.take_if(|_| !is_open && unsent.is_empty());
        }
    }
}

/// The first, and those right after it that are in the same transaction, or like it in none.
fn merge(unsent: &mut VecDeque<(Ack, Confirm)>) -> (Ack, Vec<Confirm>) {
    let transaction = unsent.front().and_then(|(first, _)| first.transaction);
    let (mut ack, mut confirms) = (Ack { transaction, ..Ack::default() }, Vec::new());
    while let Some((next, confirm)) = unsent.pop_front_if(|(next, _)| {
        next.transaction == transaction
            && ack.entries.len() + next.entries.len() <= ENTRIES_PER_REQUEST
    }) {
        ack.entries.extend(next.entries);
        confirms.push(confirm);
    }
    (ack, confirms)
}

fn delivery(entry: Entry) -> Delivery {
    let last = Position::from(entry.position.unwrap_or_default());
    let details = entry.details.unwrap_or_default();
    Delivery {
        position: details.own_position.map_or(last, Position::from),
        offset: entry.offset,
        data: entry.data,
        unacked: Unacked::from_words(entry.unacked),
        cost: entry.cost,
        redelivery_count: entry.redelivery_count,
        broker_time: details.broker_time,
        last_index: details.last_index,
        links: None,
        chunk_of: entry.is_chunk.then_some(ChunkOf {
            position: last,
            offset: details.last_offset,
            is_start: details.is_start,
            is_interleaved: details.is_interleaved,
        }),
    }
}
