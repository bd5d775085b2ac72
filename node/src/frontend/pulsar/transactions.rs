//! The commands that Pulsar's clients send to a transaction coordinator. Every node is coordinator 0.
//!
//! A fault that may pass is never answered with a code, after which Go's client could neither commit nor
//! abort. The request waits, or the connection is closed, and the client sends it again.

use bytes::Bytes;
use futures::future::try_join_all;
use geminga_proto::entry::Entry;
use geminga_proto::pulsar::scalable::{CoordinatorsUpdate, coordinators_update};
use geminga_proto::pulsar::{self, Code, Command, TxnResponse};
use geminga_proto::{Error, ErrorKind, Result, TransactionId};

use super::client::Client;
use super::scalable::hang_up_if_cut_off;
use super::translate;
use crate::catalog::transactions::Announced;
use crate::model::records::url;

const COMMIT: i32 = 0;
const ABORT: i32 = 1;

/// A request's id, and the two halves of its transaction's.
#[derive(Clone, Copy)]
struct Asked {
    request_id: u64,
    most: Option<u64>,
    least: Option<u64>,
}

/// `None` if it is no command for a coordinator.
pub async fn answer(client: &Client, command: Command) -> Option<Command> {
    Some(match command {
        Command::CoordinatorConnect(pulsar::CoordinatorConnect {
            request_id, coordinator, ..
        }) => {
            match TransactionId::from_halves(Some(coordinator), None) {
                Ok(_) => Command::CoordinatorConnected(pulsar::CoordinatorConnected { request_id }),
                // Go ignores an error in the usual response.
                Err(error) => translate::failure(request_id, Code::NotAllowed, &error),
            }
        }
        Command::WatchCoordinators(request) => {
            Command::CoordinatorsUpdate(coordinators(client, request.id))
        }
        Command::NewTxn(request) => {
            let begin = async {
                TransactionId::from_halves(request.coordinator, None)?;
                client.broker.begin_transaction(&client.caller, request.timeout_millis).await
            };
            let outcome = decided(client, begin).await;
            let least = outcome.as_ref().ok().map(|id| id.get());
            let asked = Asked { request_id: request.request_id, most: request.coordinator, least };
            Command::NewTxnResponse(response(asked, outcome.err()))
        }
        Command::AddPartitionToTxn(it) => {
            let names = it.partitions.into_iter().map(|topic| (topic, None)).collect();
            let asked = Asked {
                request_id: it.request_id,
                most: it.txn_most_bits,
                least: it.txn_least_bits,
            };
            Command::AddPartitionToTxnResponse(announce(client, asked, names).await)
        }
        Command::AddSubscriptionToTxn(it) => {
            let names =
                it.subscriptions.into_iter().map(|it| (it.topic, Some(it.subscription))).collect();
            let asked = Asked {
                request_id: it.request_id,
                most: it.txn_most_bits,
                least: it.txn_least_bits,
            };
            Command::AddSubscriptionToTxnResponse(announce(client, asked, names).await)
        }
        Command::EndTxn(it) => {
            let asked = Asked {
                request_id: it.request_id,
                most: it.txn_most_bits,
                least: it.txn_least_bits,
            };
            let Client { broker, caller, .. } = client;
            let end = async {
                match it.action {
                    Some(COMMIT) => broker.commit_transaction(caller, named(asked)?).await,
                    Some(ABORT) => broker.abort_own_transaction(caller, named(asked)?).await,
                    _ => Err(Error::invalid("END_TXN must say whether to commit or to abort")),
                }
            };
            Command::EndTxnResponse(response(asked, decided(client, end).await.err()))
        }
        Command::EndTxnOnPartition(request) | Command::EndTxnOnSubscription(request) => {
            let error = Error::unsupported(
                "only Pulsar's own brokers end a transaction on one topic; use END_TXN",
            );
            translate::failure(request.request_id, Code::NotAllowed, &error)
        }
        _ => return None,
    })
}

/// It names this node, so it holds for as long as the watch does.
fn coordinators(client: &Client, id: u64) -> CoordinatorsUpdate {
    let info = &client.broker.info;
    let own = coordinators_update::Coordinator {
        number: 0,
        url: url("pulsar", &info.pulsar_address),
        tls_url: url("pulsar+ssl", &info.pulsar_tls_address),
    };
    let snapshot = Some(coordinators_update::Snapshot { count: 1, coordinators: vec![own] });
    CoordinatorsUpdate { id, snapshot, ..Default::default() }
}

fn named(Asked { most, least, .. }: Asked) -> Result<TransactionId> {
    TransactionId::from_halves(most, least)?
        .ok_or_else(|| Error::invalid("no transaction is named"))
}

async fn announce(client: &Client, asked: Asked, names: Vec<Announced>) -> TxnResponse {
    let announce = async { client.broker.announce(&client.caller, named(asked)?, names).await };
    response(asked, decided(client, announce).await.err())
}

/// Clients need both halves, even if they are 0, and in a refusal too.
fn response(Asked { request_id, most, least }: Asked, error: Option<Error>) -> TxnResponse {
    let code = |error: &Error| match error.kind() {
        ErrorKind::OutcomeUnknown => Code::TransactionNotFound,
        ErrorKind::TransactionAborted | ErrorKind::TransactionCommitted => Code::InvalidTxnStatus,
        ErrorKind::PermissionDenied => Code::Authorization,
        _ => Code::NotAllowed,
    };
    TxnResponse {
        request_id,
        txn_most_bits: most.or(Some(0)),
        txn_least_bits: least.or(Some(0)),
        error: error.as_ref().map(|it| code(it) as i32),
        message: error.map(|it| it.to_string()),
    }
}

/// Returns an outcome that will not pass. Failing that it hangs up, and never returns.
async fn decided<T>(client: &Client, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        () = hang_up_if_cut_off(client) => std::future::pending().await,
    };
    if outcome
        .as_ref()
        .is_err_and(|it| matches!(it.kind(), ErrorKind::Unavailable | ErrorKind::Internal))
    {
        client.outbox.hang_up();
        std::future::pending::<()>().await;
    }
    outcome
}

/// To be awaited before the client learns that sends or acks in these have failed.
pub async fn abort_after_failure(client: &Client, ids: impl IntoIterator<Item = TransactionId>) {
    let ids = std::collections::BTreeSet::from_iter(ids);
    let aborts = ids.into_iter().map(|id| client.broker.abort_after_failure(&client.caller, id));
    // A record that cannot be read cannot be committed either.
    _ = decided(client, try_join_all(aborts)).await;
}

pub fn of_send(send: &pulsar::Publish) -> Result<Option<TransactionId>> {
    TransactionId::from_halves(send.txn_most_bits, send.txn_least_bits)
}

pub fn of_ack(ack: &pulsar::Ack) -> Result<Option<TransactionId>> {
    TransactionId::from_halves(ack.txn_most_bits, ack.txn_least_bits)
}

/// The entry with its send's transaction, which Go's client names only there.
pub fn stamped(send: &pulsar::Publish, entry: Bytes) -> Result<Bytes> {
    match of_send(send)? {
        Some(id) => Entry::parse(entry)?.in_transaction(id),
        None => Ok(entry),
    }
}
