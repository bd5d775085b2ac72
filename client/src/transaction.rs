//! Sends and acks that all take effect, or none does.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::transport::Channel;
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::{Error, ErrorKind, Result, TransactionId, v1};
use tokio::sync::watch;
use tonic::{Response, Status};

use crate::Client;
use crate::client::timed_out;
use crate::consumer::Rewinder;

/// How long one node gets before another is asked as well.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(1));

/// Makes sends and acks, over any topics and subscriptions, take effect together or not at all.
///
/// ```no_run
/// # use std::time::Duration;
/// # use geminga_client::{Client, Consumer, Message, Producer, Result};
/// # async fn example(client: Client, mut orders: Consumer, invoices: Producer) -> Result<()> {
/// let order = orders.receive().await?;
/// let transaction = client.begin_transaction(Duration::from_secs(30)).await?;
/// orders.ack_in(&transaction, order.id);
/// invoices.enqueue_in(&transaction, Message::new(order.message.payload)).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
///
/// While it is open, it holds back every later message of each partition that it has sent to. If it is
/// aborted, the messages that it acked are delivered again. Dropping it aborts it, unless a commit has been
/// asked for.
pub struct Transaction {
    client: Client,
    shared: Arc<Shared>,
    aborts_on_drop: bool,
}

struct Shared {
    id: TransactionId,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// Sends and acks that have no outcome yet.
    pending: usize,
    /// The first that failed. There can be no commit after that.
    failure: Option<Error>,
    is_committing: bool,
    is_aborting: bool,
    /// Of the consumers that have acked cumulatively.
    rewinders: Vec<Rewinder>,
}

impl Client {
    /// Opens a transaction, which is aborted if it is still open after `timeout`.
    pub async fn begin_transaction(&self, timeout: Duration) -> Result<Transaction> {
        let request = v1::BeginTransactionRequest {
            timeout_ms: Some(timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        let begin = |mut stub: Stub| async move { stub.begin_transaction(request).await };
        let id = self.ask_any_node(begin).await?.transaction.try_into()?;
        let mut transaction = self.transaction(id);
        transaction.aborts_on_drop = true;
        Ok(transaction)
    }

    /// Returns a handle to a transaction that this role has opened, perhaps in another process.
    /// Dropping the handle does not abort the transaction.
    ///
    /// A commit through the handle waits only for the sends and acks that were made through it.
    pub fn transaction(&self, id: TransactionId) -> Transaction {
        let shared = Arc::new(Shared { id, state: Default::default() });
        Transaction { client: self.clone(), shared, aborts_on_drop: false }
    }

    async fn ask_any_node<T, F>(&self, call: impl Fn(Stub) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let call = |channel| call(MessagingClient::new(channel));
        self.persist(|| self.0.nodes.ask(PATIENCE, &call)).await.map(|(answer, _)| answer)
    }
}

type Stub = MessagingClient<Channel>;

impl Transaction {
    /// The transaction's id, by which [`Client::transaction`] finds it again.
    pub fn id(&self) -> TransactionId {
        self.shared.id
    }

    /// Waits, up to the client's operation timeout, until all of the transaction's sends and acks
    /// are synced on a quorum. It fails if any of them has failed. Once it succeeds, a commit from
    /// any process includes them all.
    pub async fn flush(&self) -> Result<()> {
        let mut states = self.shared.state.subscribe();
        let timeout = self.client.0.operation_timeout;
        let settled = states.wait_for(|it| it.pending == 0 || it.failure.is_some());
        if tokio::time::timeout(timeout, settled).await.is_err() {
            return Err(timed_out(
                "the transaction's sends and acks were not confirmed",
                timeout,
                None,
            ));
        }
        self.shared.state.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// Gives up this handle and leaves the transaction open, to be ended through
    /// [`Client::transaction`]. Call [`Self::flush`] first.
    pub fn detach(mut self) -> TransactionId {
        self.aborts_on_drop = false;
        self.id()
    }

    /// Waits for the transaction's sends and acks, and then makes them take effect. If one has
    /// failed, it aborts instead.
    ///
    /// The error `TransactionAborted` says that nothing took effect. After any other error the
    /// transaction may have gone either way, and calling this again tells which. `OutcomeUnknown`
    /// is the error for no answer in time.
    pub async fn commit(&self) -> Result<()> {
        self.shared.state.send_modify(|it| it.is_committing = true);
        if let Err(cause) = self.flush().await {
            self.shared.fail(&cause);
            self.abort().await?;
            let message = format!("transaction {} was aborted: {cause}", self.id());
            return Err(Error::new(ErrorKind::TransactionAborted, message));
        }
        let request = v1::TransactionRequest { transaction: self.id().get() };
        let commit = |mut stub: Stub| async move { stub.commit_transaction(request).await };
        self.end(commit).await.inspect_err(|_| self.shared.rewind_consumers())
    }

    /// Aborts the transaction, so that none of its sends and acks take effect. It fails as
    /// `TransactionCommitted` if it is too late.
    pub async fn abort(&self) -> Result<()> {
        self.shared.state.send_modify(|it| it.is_aborting = true);
        let request = v1::TransactionRequest { transaction: self.id().get() };
        let outcome =
            self.end(|mut stub: Stub| async move { stub.abort_transaction(request).await }).await;
        self.shared.rewind_consumers();
        outcome
    }

    async fn end<F>(&self, call: impl Fn(Stub) -> F) -> Result<()>
    where
        F: Future<Output = Result<Response<v1::Empty>, Status>>,
    {
        self.client.ask_any_node(call).await.map(drop).map_err(|error| match error.kind() {
            ErrorKind::Timeout | ErrorKind::Internal => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("transaction {} may or may not have ended: {error}", self.id()),
            ),
            _ => error,
        })
    }

    /// For a send or an ack that is about to be made.
    pub(crate) fn start_operation(&self) -> Result<Operation> {
        let mut is_allowed = false;
        self.shared.state.send_if_modified(|state| {
            is_allowed = !state.is_committing;
            state.pending += usize::from(is_allowed);
            false
        });
        match is_allowed {
            true => Ok(Operation { shared: self.shared.clone(), is_finished: false }),
            false => Err(Error::invalid(format!(
                "transaction {} takes nothing after its commit",
                self.id()
            ))),
        }
    }

    /// Has the consumer start over unless this is committed.
    pub(crate) fn rewind_on_failure(&self, consumer: Rewinder) {
        self.shared.state.send_if_modified(|state| {
            if !state.rewinders.contains(&consumer) {
                state.rewinders.push(consumer);
            }
            false
        });
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let is_ending = |state: &State| state.is_committing || state.is_aborting;
        if !self.aborts_on_drop || is_ending(&self.shared.state.borrow()) {
            return;
        }
        self.shared.rewind_consumers();
        // Without a runtime, its timeout aborts it.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let again = self.client.transaction(self.id());
            runtime.spawn(async move { again.abort().await });
        }
    }
}

impl Shared {
    fn fail(&self, cause: &Error) {
        self.state.send_modify(|state| _ = state.failure.get_or_insert_with(|| cause.clone()));
    }

    fn rewind_consumers(&self) {
        let mut rewinders = Vec::new();
        self.state.send_modify(|state| rewinders = std::mem::take(&mut state.rewinders));
        rewinders.iter().for_each(Rewinder::rewind);
    }
}

/// A send or some acks, which a commit waits for. If it is dropped without an outcome, it has failed.
pub(crate) struct Operation {
    shared: Arc<Shared>,
    is_finished: bool,
}

impl Operation {
    pub fn transaction(&self) -> TransactionId {
        self.shared.id
    }

    /// Whether one commit waits for both.
    pub fn goes_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub fn finish(mut self, failure: Option<&Error>) {
        failure.into_iter().for_each(|cause| self.shared.fail(cause));
        self.is_finished = true;
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if !self.is_finished {
            self.shared.fail(&Error::new(ErrorKind::Closed, "a send or an ack was given up"));
        }
        self.shared.state.send_if_modified(|state| {
            state.pending -= 1;
            state.pending == 0
        });
    }
}
