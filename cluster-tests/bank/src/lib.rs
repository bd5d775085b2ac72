//! A bank, as a test of transactions. A customer orders transfers. For each order, a teller sends a debit to
//! one topic and a credit to another, and acks the order, in one transaction. Auditors read both topics.
//!
//! Many transactions are aborted or abandoned on purpose. [`check`] reads what was recorded.

mod check;
mod staff;
mod teller;

use std::sync::Arc;

use geminga_client::{Client, Error, ErrorKind, Message, MessageId, Result, SubscriptionType};
use serde::{Deserialize, Serialize};

pub use check::{Fault, check};

/// The values of `PLANT_TRANSACTION_BUG` that a debug build of the node has, and what each must show as.
pub const PLANTED_BUGS: [(&str, Fault); 4] = [
    ("aborted_read", Fault::AbortedRead),
    ("lost_commit", Fault::LostCommit),
    ("torn_commit", Fault::TornCommit),
    ("double_processing", Fault::DoubleProcessing),
];

/// The subscription of the orders.
pub const TELLERS: &str = "tellers";
/// The subscription of the debits and of the credits.
pub const AUDITORS: &str = "auditors";
const ACCOUNTS: u64 = 7;

/// Each is a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Book {
    Orders,
    Debits,
    Credits,
}

impl Book {
    pub const ALL: [Self; 3] = [Self::Orders, Self::Debits, Self::Credits];

    pub fn subscription(self) -> &'static str {
        if self == Self::Orders { TELLERS } else { AUDITORS }
    }
}

/// One message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slip {
    /// The one that sent it.
    pub transaction: u64,
    pub book: Book,
    pub transfer: u64,
}

impl Slip {
    /// Keyed by its account, and `size` bytes long if that is enough.
    pub fn message(self, size: usize) -> Message {
        let account =
            if self.book == Book::Credits { self.transfer / 2 } else { self.transfer / 3 };
        let mut text = format!("{} {} ", self.transaction, self.transfer).into_bytes();
        text.resize(size.max(text.len()), b'.');
        Message::new(text).with_key(format!("account {}", account % ACCOUNTS))
    }

    /// # Panics
    /// If that is not a slip's payload.
    pub fn of(book: Book, payload: &[u8]) -> Self {
        let text = String::from_utf8_lossy(payload);
        let mut numbers =
            text.split(' ').map(|it| it.parse().expect("a slip starts with two numbers"));
        Self { transaction: numbers.next().unwrap(), book, transfer: numbers.next().unwrap() }
    }
}

/// A request is recorded before it is made, and an outcome after it is seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// With all that it has sent. It has acked the order of each debit.
    Committing { transaction: u64, sent: Vec<Slip> },
    /// An answer that left no doubt.
    Ended { transaction: u64, is_committed: bool },
    /// `place` tells one stored copy from another.
    Seen { slip: Slip, place: String },
    /// An error that no fault of a machine or a network accounts for.
    Unexplained(String),
    /// Every order is acked, no transaction is open, and the auditors have read everything.
    Settled,
}

#[derive(Clone)]
pub struct Bank {
    pub client: Client,
    /// In the order of [`Book::ALL`]. They and their subscriptions must exist.
    pub topics: [String; 3],
    /// Of the tellers' subscription.
    pub kind: SubscriptionType,
    /// A teller without work leaves and returns. That would cover for a message which is never sent again.
    pub has_restless_tellers: bool,
    pub record: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Bank {
    pub fn topic(&self, book: Book) -> &str {
        &self.topics[book as usize]
    }

    pub fn note_seen(&self, book: Book, payload: &[u8], id: MessageId) -> Slip {
        let slip = Slip::of(book, payload);
        // Without the segment, which a classic client is not told.
        (self.record)(Event::Seen { slip, place: format!("{}:{}", id.position, id.batch_index) });
        slip
    }

    fn note_error(&self, what: &str, error: &Error) {
        tracing::info!("{}: {what} failed as {:?}: {error}", self.topics[0], error.kind());
        if matches!(error.kind(), ErrorKind::Internal | ErrorKind::Corrupt) {
            (self.record)(Event::Unexplained(format!("{what}: {error}")));
        }
    }

    /// Records [`Event::Settled`], or says what is still to come. The customer must have stopped.
    pub async fn try_to_settle(&self) -> Result<Option<String>> {
        for book in Book::ALL {
            let stats = self.client.admin().stats(self.topic(book)).await?;
            let backlog = stats.subscriptions.get(book.subscription()).map(|it| it.msg_backlog);
            if (backlog, stats.ongoing_txn_count) != (Some(0), 0) {
                let open = stats.ongoing_txn_count;
                return Ok(Some(format!(
                    "{book:?} has a backlog of {backlog:?}, and {open} open transactions"
                )));
            }
        }
        (self.record)(Event::Settled);
        Ok(None)
    }
}
