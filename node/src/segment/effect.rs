//! Everything that a segment can have done.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::v1::{Mark, Progress, SubscriptionUpdate};
use geminga_proto::{Error, Result, TransactionId};

use super::compaction::Plan;
use super::{
    Attached, CatchUp, ClientId, Delivery, Published, Read, ReceiptSearch, Search, Ticket, View,
    Write,
};
use crate::model::records;

#[derive(Debug)]
pub enum Effect {
    Reply(Ticket, Result<Answer>),
    /// The producer has to wait for exclusive access. Its answer comes later.
    Queued(ClientId),
    Evict(ClientId, Error),
    /// A Failover consumer has become the active one, or a standby.
    SetActive(ClientId, bool),
    /// For the node's metrics.
    Count(Write),
    /// The same: at most that many messages will never be copied to that peer.
    Dropped(Arc<str>, u64),

    AppendData(Entries),
    AppendState(Entries),
    /// Deletes the ledgers before `point`, after which the log starts at `start`. The last publish
    /// time is saved in the same transaction, as the last message may be among them.
    TrimData {
        point: u64,
        start: u64,
    },
    TrimState(u64),
    /// Closes the open ledger, if there is one.
    EndLedger,
    /// No more entries will come, so the open ledger is closed once all are confirmed.
    CloseData,
    /// Writes commit in the order given, each on the condition that this node still owns the
    /// segment. If one fails, so does the segment.
    WriteMetadata(MetadataWrite),

    /// Its outcome comes after any [`Input::TopicChanged`](super::Input) that it brings to light.
    CatchUp(CatchUp),
    Read(Read),
    Search(Search),
    /// Asks to be told once the subscription has drained every segment that this one follows.
    AwaitPredecessors(Arc<str>),
    Compact(Plan),
    /// A transaction's absence is confirmed with the leader.
    ReadTransaction(TransactionId),
    AwaitOutcome(TransactionId),
    /// An alarm: the segment has sends or acks of a transaction that the metadata does not know.
    OutcomeLost(TransactionId),

    /// Closes the state log, saves the summary, gives up ownership, and then answers.
    Release {
        ticket: Ticket,
        is_idle: bool,
    },
    /// Drops the segment. Its next load recovers whatever was stored.
    Fail(Error),
}

#[derive(Debug)]
pub enum Answer {
    Done,
    /// Whether the subscription was created, or the segment closed.
    Whether(bool),
    Offset(u64),
    Mark(Mark),
    Updates(Vec<SubscriptionUpdate>),
    ProducerAttached(Attached, Option<Box<ReceiptSearch>>),
    Published(Published),
    ConsumerAttached(Progress),
    /// With the view in which to read the early chunks of the last entry, if it has any.
    Entries(Vec<Delivery>, Option<View<'static>>),
    /// The segment is sealed, and has nothing more for the subscription.
    End {
        has_successors: bool,
    },
}

#[derive(Debug)]
pub enum MetadataWrite {
    Segment(records::Segment),
    /// For what new segments of the topic inherit: that it exists, and its properties.
    PutSubscription(Arc<str>, records::Subscription),
    UpdateSubscription(Arc<str>, records::Subscription),
    DeleteSubscription(Arc<str>),
    /// The revision after which it needs outcomes. `None` deletes the key.
    Participant(Option<u64>),
    /// Unless they have ended.
    AbortTransactions(Vec<TransactionId>),
    /// Changes nothing, and so only waits for the writes before it.
    Barrier,
}

/// As they are to be stored. A trace shows only how many there are.
pub struct Entries(pub Vec<Bytes>);

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} entries", self.0.len())
    }
}
