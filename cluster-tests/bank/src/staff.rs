//! The customer, the auditors, and how anybody ends a transaction.

use std::ops::Range;
use std::time::Duration;

use geminga_client::{ErrorKind, Producer, Result, SubscriptionType, Transaction};
use rand::{random_bool, random_range};
use tokio::time::sleep;

use crate::{AUDITORS, Bank, Book, Event, Slip};

pub const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(300);
const COMMIT_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Commit,
    Abort,
    /// The commit comes from elsewhere, by the id.
    HandOver,
    AdminAbortsMeanwhile,
    Drop,
    Abandon,
}

impl Ending {
    pub fn draw() -> Self {
        match random_range(0..40) {
            0..5 => Self::Abort,
            5..8 => Self::HandOver,
            8..11 => Self::AdminAbortsMeanwhile,
            11..13 => Self::Drop,
            13 => Self::Abandon,
            _ => Self::Commit,
        }
    }

    /// Some commits race with their timeouts.
    pub fn timeout(self) -> Duration {
        let is_short = self == Self::Abandon || random_bool(0.1);
        Duration::from_millis(if is_short { random_range(1..600) } else { 5000 })
    }
}

impl Bank {
    pub(crate) async fn producer(&self, book: Book) -> Result<Producer> {
        let builder = self.client.producer(self.topic(book)).chunking_enabled(true);
        builder.batching(random_bool(0.7)).create().await
    }

    /// Orders a few transfers at a time, `pause` apart at most, for as long as `goes_on`. That is told how
    /// many of its transactions are known to have been committed.
    pub async fn order_transfers(&self, pause: Duration, goes_on: impl Fn(u64) -> bool) {
        let (mut producer, mut next, mut committed) = (None, 0, 0);
        while goes_on(committed) {
            let transfers = next..next + random_range(1..9);
            next = transfers.end;
            match self.order(&mut producer, transfers).await {
                Ok(is_committed) => committed += u64::from(is_committed),
                Err(error) => {
                    self.note_error("ordering", &error);
                    producer = None;
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            sleep(pause.mul_f64(rand::random())).await;
        }
    }

    async fn order(&self, producer: &mut Option<Producer>, transfers: Range<u64>) -> Result<bool> {
        let producer = match producer {
            Some(producer) => producer,
            none => none.insert(self.producer(Book::Orders).await?),
        };
        let ending = Ending::draw();
        let transaction = self.client.begin_transaction(ending.timeout()).await?;
        let slip =
            |transfer| Slip { transaction: transaction.id().get(), book: Book::Orders, transfer };
        let sent = Vec::from_iter(transfers.map(slip));
        for slip in &sent {
            producer.enqueue_in(&transaction, slip.message(0)).await?;
        }
        Ok(self.end(transaction, ending, sent).await)
    }

    /// Returns whether it is known to have been committed.
    pub(crate) async fn end(
        &self,
        transaction: Transaction,
        ending: Ending,
        sent: Vec<Slip>,
    ) -> bool {
        let id = transaction.id();
        tracing::info!("{}: {ending:?} for transaction {id}, with {sent:?}", self.topics[0]);
        let announce =
            || (self.record)(Event::Committing { transaction: id.get(), sent: sent.clone() });
        if ending != Ending::Commit && random_bool(0.8) {
            _ = transaction.flush().await;
        }
        match ending {
            Ending::Drop => false,
            Ending::Abandon => {
                transaction.detach();
                false
            }
            Ending::HandOver if transaction.flush().await.is_ok() => {
                announce();
                self.commit(&self.client.transaction(transaction.detach())).await
            }
            Ending::Abort | Ending::HandOver => {
                self.note_answer(id.get(), false, transaction.abort().await) == Some(true)
            }
            Ending::AdminAbortsMeanwhile => {
                announce();
                let abort = async {
                    self.note_answer(
                        id.get(),
                        false,
                        self.client.admin().abort_transaction(id).await,
                    )
                };
                tokio::join!(self.commit(&transaction), abort).0
            }
            Ending::Commit => {
                announce();
                self.commit(&transaction).await
            }
        }
    }

    /// At times it asks again after an answer, which must be the same.
    pub async fn commit(&self, transaction: &Transaction) -> bool {
        let mut is_committed = None;
        for _ in 0..COMMIT_ATTEMPTS {
            is_committed = self
                .note_answer(transaction.id().get(), true, transaction.commit().await)
                .or(is_committed);
            if is_committed.is_some() && random_bool(0.9) {
                break;
            }
        }
        is_committed == Some(true)
    }

    /// Returns whether the transaction is committed, if the answer says.
    fn note_answer(&self, transaction: u64, was_commit: bool, answer: Result<()>) -> Option<bool> {
        let is_committed =
            match answer.inspect_err(|error| self.note_error("ending a transaction", error)) {
                Ok(()) => was_commit,
                Err(error) if error.kind() == ErrorKind::TransactionAborted => false,
                Err(error) if error.kind() == ErrorKind::TransactionCommitted => true,
                Err(_) => return None,
            };
        (self.record)(Event::Ended { transaction, is_committed });
        Some(is_committed)
    }

    /// Reads and acks a book, for as long as it is polled.
    pub async fn audit(&self, book: Book) {
        let kind =
            if random_bool(0.5) { SubscriptionType::Shared } else { SubscriptionType::Failover };
        loop {
            let stay = async {
                let builder =
                    self.client.consumer(self.topic(book), AUDITORS).subscription_type(kind);
                let mut consumer = builder.subscribe().await?;
                for _ in 0..random_range(10..200) {
                    let received = consumer.receive().await?;
                    self.note_seen(book, &received.message.payload, received.id);
                    consumer.ack(received.id);
                }
                consumer.close().await
            };
            if let Err(error) = stay.await {
                self.note_error("auditing", &error);
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
