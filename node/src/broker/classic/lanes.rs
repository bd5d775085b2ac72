//! A classic producer's attachments to the owners, one for each lane, under one layout.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, stream};
use geminga_proto::transport::CLIENT_FRAME_TARGET_BYTES;
use geminga_proto::v1::produce_request::{Attach, Entries, Request};
use geminga_proto::v1::produce_response::{Attached, Receipt, Response};
use geminga_proto::{Error, Result, v1};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::sends::Number;
use super::{Links, broken_off, requests};
use crate::model::SegmentKey;

pub struct Link {
    requests: mpsc::UnboundedSender<v1::ProduceRequest>,
    responses: Streaming<v1::ProduceResponse>,
}

impl Link {
    pub async fn open(links: &Links, key: &SegmentKey, attach: Attach) -> Result<(Self, Attached)> {
        let (sender, stream) =
            requests(v1::ProduceRequest { request: Some(Request::Attach(attach)) });
        let mut responses = links.owner_of(key).await?.produce(stream).await?.into_inner();
        match responses.message().await?.and_then(|it| it.response) {
            Some(Response::Attached(attached)) => {
                Ok((Self { requests: sender, responses }, attached))
            }
            _ => Err(broken_off()),
        }
    }
}

struct Lane {
    /// `None` once it has been told to detach.
    requests: Option<mpsc::UnboundedSender<v1::ProduceRequest>>,
    unsent: Vec<Bytes>,
    unsent_bytes: usize,
    /// The sends whose parts have no receipt, and the sizes of those.
    in_flight: VecDeque<(Number, usize)>,
}

impl Lane {
    fn flush(&mut self) {
        if let Some(requests) = self.requests.as_ref().filter(|_| !self.unsent.is_empty()) {
            let entries = Entries { entries: std::mem::take(&mut self.unsent) };
            _ = requests.send(v1::ProduceRequest { request: Some(Request::Entries(entries)) });
            self.unsent_bytes = 0;
        }
    }
}

pub enum News {
    Stored {
        lane: usize,
        /// One fails if its transaction takes no more.
        parts: Vec<(Number, Result<Receipt>)>,
    },
    /// With the oldest send whose part it had not confirmed.
    Ended(Option<Number>, Error),
}

pub struct Lanes {
    lanes: Vec<Lane>,
    bytes: usize,
    responses: SelectAll<BoxStream<'static, (usize, Result<v1::ProduceResponse>)>>,
}

impl Lanes {
    pub fn new(links: Vec<Link>) -> Self {
        let mut all = Self { lanes: Vec::new(), bytes: 0, responses: SelectAll::new() };
        for (index, Link { requests, responses }) in links.into_iter().enumerate() {
            all.lanes.push(Lane {
                requests: Some(requests),
                unsent: Vec::new(),
                unsent_bytes: 0,
                in_flight: VecDeque::new(),
            });
            let responses = responses.map(|it| it.map_err(Error::from));
            let to_the_end = responses.chain(stream::once(async { Err(broken_off()) }));
            all.responses.push(to_the_end.map(move |it| (index, it)).boxed());
        }
        all
    }

    pub fn push(&mut self, lane: usize, number: Number, part: Bytes) {
        let lane = &mut self.lanes[lane];
        lane.unsent_bytes += part.len();
        self.bytes += part.len();
        lane.in_flight.push_back((number, part.len()));
        lane.unsent.push(part);
        if lane.unsent_bytes >= CLIENT_FRAME_TARGET_BYTES {
            lane.flush();
        }
    }

    /// Of the parts that have no receipt.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn flush(&mut self) {
        self.lanes.iter_mut().for_each(Lane::flush);
    }

    /// Each owner answers what it has been sent, detaches the producer, and ends the stream.
    pub fn close(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.requests = None);
    }

    /// `None` once all have ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<News> {
        let (lane, response) = self.responses.next().await?;
        let in_flight = &mut self.lanes[lane].in_flight;
        Some(match response.map(|it| it.response) {
            Ok(Some(Response::Receipts(it))) if it.receipts.len() <= in_flight.len() => {
                let numbers = in_flight.drain(..it.receipts.len()).map(|(number, bytes)| {
                    self.bytes -= bytes;
                    number
                });
                let parts = numbers.zip(it.into_outcomes()).collect();
                News::Stored { lane, parts }
            }
            Ok(_) => News::Ended(None, Error::internal("an owner has answered out of turn")),
            Err(error) => News::Ended(in_flight.front().map(|it| it.0), error),
        })
    }
}
