//! Work that waits for a write, and the queue in which it does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Result, TransactionId};

use super::copies::Copied;
use super::producers::{Admitted, LastSequence, PendingReceipts};
use super::retention::Trim;
use super::subscriptions::{FlagWrite, Redelivery};
use super::transactions::Review;
use super::{Answer, Idleness, Ticket};

/// Once the data log has confirmed everything appended so far.
pub enum AfterData {
    Receipts(Box<PendingReceipts>),
    Copied(Box<Copied>),
    Answer(Ticket, Box<Answer>),
    StartProducer(Admitted),
    StoreSeal(Option<Ticket>),
    SettleSends { id: TransactionId, is_committed: bool },
    FinishClosing,
}

/// The same, of the state log.
pub enum AfterState {
    Reply(Ticket, Result<()>),
    Answer(Ticket, Box<Answer>),
    TrimState(u64),
    TrimData(Trim),
    NamesForgotten(Vec<(Arc<str>, LastSequence)>, Option<Admitted>),
    Redeliver(Redelivery),
    StoreDrained { name: Arc<str>, number: u64, is_drained: bool },
    SeekStored(Ticket),
    CloseIfIdle(Ticket, Idleness),
    Reviewed(Review),
    StreamRenamed(u64),
}

/// Once a metadata write has committed.
pub enum AfterWrite {
    Nothing,
    Reply(Ticket),
    EpochStored(Admitted),
    SubscriptionCreated {
        name: Arc<str>,
        number: u64,
    },
    Sealed(Option<Ticket>),
    Participating,
    TransactionsAborted,
    Flag(FlagWrite),
    /// With whether some cursor is before the oldest message that is still known here.
    SourceFollowed(Ticket, bool),
}

/// In order, each with the end of the log that it waits for and the time since when. Bounded by
/// the requests in flight.
pub struct Waiting<T>(VecDeque<(u64, Duration, T)>);

impl<T> Waiting<T> {
    pub fn push(&mut self, end: u64, since: Duration, then: T) {
        self.0.push_back((end, since, then));
    }

    pub fn pop_confirmed(&mut self, confirmed: u64) -> Option<T> {
        self.0.pop_front_if(|(end, ..)| *end <= confirmed).map(|(.., then)| then)
    }

    pub fn since(&self) -> Option<Duration> {
        self.0.front().map(|&(_, since, _)| since)
    }
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}
