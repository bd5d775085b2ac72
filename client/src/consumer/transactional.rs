//! Acks in transactions.
//!
//! The broker refuses a second ack of a message, which is what keeps it from being processed twice. A
//! cumulative ack does not say which messages were processed, so it counts only while the application has
//! had each once, and after a failure the consumer starts over.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::consume_request::Ack;
use geminga_proto::{Error, MessageId, Position, Result, TransactionId};
use parking_lot::RwLock;
use tokio::sync::oneshot;

use super::acks::{Confirmation, in_frames};
use super::feed::Feed;
use super::task::Config;
use super::{Consumer, PendingAck, needs_one_active_consumer};
use crate::Transaction;
use crate::transaction::Operation;

/// One transaction's acks that are sent, and confirmed, together.
pub struct TransactionAcks {
    id: TransactionId,
    /// Each with what is left unacked of it, and its size.
    entries: BTreeMap<Position, (Unacked, u32)>,
    cumulative: Option<MessageId>,
    operations: Vec<Operation>,
    confirm: oneshot::Sender<Result<()>>,
    confirmation: Confirmation,
}

/// A transaction's acks once they have been sent.
pub struct SentAcks {
    acks: TransactionAcks,
    /// The requests that have no answer yet, last first. They keep their tokens when they are sent
    /// again.
    unanswered: Vec<Ack>,
    refusal: Option<Error>,
}

impl TransactionAcks {
    pub fn new(id: TransactionId) -> Self {
        let (confirm, confirmation) = oneshot::channel();
        Self {
            id,
            entries: BTreeMap::new(),
            cumulative: None,
            operations: Vec::new(),
            confirm,
            confirmation: confirmation.shared(),
        }
    }

    pub fn add(&mut self, id: MessageId, cumulative: bool) -> Result<Confirmation> {
        let is_named =
            self.entries.get(&id.position).is_some_and(|(left, _)| !left.contains(id.batch_index));
        if is_named || Some(id) <= self.cumulative {
            return Err(Error::conflict(format!("transaction {} has acked {id} twice", self.id)));
        }
        if cumulative {
            self.cumulative = Some(id);
        } else {
            let all = || (Unacked::all(id.batch_size), id.batch_size);
            self.entries
                .entry(id.position)
                .or_insert_with(all)
                .0
                .ack(id.batch_index..id.batch_index + 1);
        }
        Ok(self.confirmation.clone())
    }

    /// Has the operation's commit wait for these.
    pub fn join(&mut self, operation: Operation) {
        match self.operations.last().is_some_and(|it| it.goes_with(&operation)) {
            true => operation.finish(None),
            false => self.operations.push(operation),
        }
    }

    pub fn is_cumulative(&self) -> bool {
        self.cumulative.is_some()
    }

    pub fn into_sent(self) -> SentAcks {
        let mut requests =
            in_frames(self.entries.iter().map(|(&position, (left, size))| (position, left, *size)));
        if let Some(MessageId { position, batch_index, batch_size, .. }) = self.cumulative {
            let mut left = Unacked::all(batch_size);
            left.ack(0..batch_index + 1);
            let named = in_frames([(position, &left, batch_size)].into_iter());
            requests.extend(
                named.into_iter().map(|it| Ack { all_before: Some(position.into()), ..it }),
            );
        }
        let own =
            |it| Ack { transaction: Some(self.id.get()), resend_token: Some(rand::random()), ..it };
        SentAcks {
            unanswered: requests.into_iter().rev().map(own).collect(),
            acks: self,
            refusal: None,
        }
    }

    pub fn finish(self, outcome: Result<()>) {
        self.operations.into_iter().for_each(|it| it.finish(outcome.as_ref().err()));
        _ = self.confirm.send(outcome);
    }
}

impl SentAcks {
    pub fn requests(&self) -> impl Iterator<Item = Ack> {
        self.unanswered.iter().rev().cloned()
    }

    pub fn is_cumulative(&self) -> bool {
        self.acks.is_cumulative()
    }

    /// Takes the answer to its first request. Returns itself if more are owed.
    pub fn on_answer(mut self, outcome: Result<()>) -> Option<Self> {
        self.unanswered.pop();
        self.refusal = self.refusal.or(outcome.err());
        if !self.unanswered.is_empty() {
            return Some(self);
        }
        self.acks.finish(self.refusal.map_or(Ok(()), Err));
        None
    }

    pub fn fail(self, cause: &Error) {
        self.acks.finish(Err(cause.clone()));
    }
}

/// Has a consumer start over, if it is still there.
#[derive(Clone)]
pub struct Rewinder {
    config: Weak<Config>,
    feeds: Weak<RwLock<BTreeMap<u64, Arc<Feed>>>>,
}

impl PartialEq for Rewinder {
    fn eq(&self, other: &Self) -> bool {
        self.config.ptr_eq(&other.config)
    }
}

impl Rewinder {
    pub fn rewind(&self) {
        if let Some((config, feeds)) = self.config.upgrade().zip(self.feeds.upgrade()) {
            config.may_have_repeated.store(false, Ordering::SeqCst);
            feeds.read().values().for_each(|feed| feed.rewind());
        }
    }
}

impl Consumer {
    /// Acks a message in a transaction, whose commit waits for that. If the transaction is aborted, the
    /// message is delivered again.
    ///
    /// It fails as `TransactionConflict` if the message is acked already, or is in any open transaction. The
    /// transaction can then only be aborted.
    pub fn ack_in(&self, transaction: &Transaction, id: MessageId) -> PendingAck {
        self.ack_within(transaction, id, false, Ok(()))
    }

    /// Acks a message and every one before it in its partition, in a transaction. It fails on a
    /// Shared or Key_Shared subscription.
    ///
    /// Unless the commit succeeds, the consumer then starts over, as by [`Self::rewind`]. So commit
    /// one such transaction before receiving for the next. After a reconnect, the first such ack
    /// fails as `TransactionConflict`, since a message may have been received twice.
    pub fn ack_cumulative_in(&self, transaction: &Transaction, id: MessageId) -> PendingAck {
        let checked = if self.config.is_shared {
            Err(needs_one_active_consumer())
        } else if self.config.may_have_repeated.load(Ordering::SeqCst) {
            Err(Error::conflict(
                "the consumer has reconnected, so a message may have been received twice",
            ))
        } else {
            Ok(())
        };
        if !self.config.is_shared && !self.config.options.temporary {
            transaction.rewind_on_failure(self.rewinder());
        }
        self.ack_within(transaction, id, true, checked)
    }

    fn ack_within(
        &self,
        transaction: &Transaction,
        id: MessageId,
        cumulative: bool,
        checked: Result<()>,
    ) -> PendingAck {
        let ack = |operation: Operation| match checked.and_then(|()| self.feed_of(id)) {
            Ok(feed) => Ok(Some((feed.ack_in(operation, id, cumulative)?, feed))),
            Err(error) => {
                operation.finish(Some(&error));
                Err(error)
            }
        };
        self.pending(transaction.start_operation().and_then(ack))
    }

    /// Has every message that is not acked delivered again, oldest first, and drops what was prefetched.
    /// It is for work that is given up before its messages were acked in its transaction.
    pub fn rewind(&self) -> Result<()> {
        if self.config.options.temporary {
            return Err(Error::invalid("a reader cannot rewind; it can seek"));
        }
        self.rewinder().rewind();
        Ok(())
    }

    fn rewinder(&self) -> Rewinder {
        Rewinder { config: Arc::downgrade(&self.config), feeds: Arc::downgrade(&self.feeds) }
    }
}
