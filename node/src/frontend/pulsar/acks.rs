//! Pulsar's acks, and their answers.

use geminga_proto::pulsar::{self, Code, Command};
use geminga_proto::{Error, Result, TransactionId};

use super::client::Client;
use super::{fields, transactions, translate};
use crate::segment::Ack;

const CUMULATIVE: i32 = 1;

pub fn translate(request: &pulsar::Ack) -> Result<Ack> {
    fields::check_ack(request)?;
    let ids = &request.message_ids;
    let entries = Vec::from_iter(
        ids.iter().filter_map(|id| Some((translate::position(id)?, translate::unacked(id)))),
    );
    let last = entries.iter().map(|(position, _)| *position).max();
    let mut ack = Ack::new(last.filter(|_| request.r#type == CUMULATIVE), entries);
    ack.may_be_partial = ack.all_before.is_none();
    match transactions::of_ack(request)? {
        None => Ok(ack),
        Some(_) if ack.entries.len() < ids.len() => {
            Err(Error::invalid("an id of an ack in a transaction names no entry"))
        }
        Some(id) => {
            Ok(ack.within(id, None, ids.iter().map(|it| it.batch_size().max(0) as u32).collect()))
        }
    }
}

/// What it takes to answer an ack.
pub struct Owed {
    consumer_id: u64,
    request_id: Option<u64>,
    transaction: Option<TransactionId>,
}

impl Owed {
    pub fn to(ack: &pulsar::Ack) -> Self {
        let transaction = transactions::of_ack(ack).ok().flatten();
        Self { consumer_id: ack.consumer_id, request_id: ack.request_id, transaction }
    }

    /// `None` if the client has asked for no answer.
    pub async fn answer(
        self,
        client: &Client,
        outcome: Result<(), (Code, Error)>,
    ) -> Option<Command> {
        let Self { consumer_id, request_id, transaction } = self;
        if outcome.is_err() && transaction.is_some() {
            Box::pin(transactions::abort_after_failure(client, transaction)).await;
        }
        let (error, message) =
            outcome.err().map(|(code, error)| (code as i32, error.to_string())).unzip();
        let (txn_most_bits, txn_least_bits) = transaction.map(|id| (0, id.get())).unzip();
        let response = pulsar::AckResponse {
            consumer_id,
            request_id,
            error,
            message,
            txn_most_bits,
            txn_least_bits,
        };
        request_id.map(|_| Command::AckResponse(response))
    }
}
