//! One segment's side of a consumer: what the application and that segment's task both touch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, MessageId, Position, Result, TransactionId, v1};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::acks::{AckGroup, Acked, Confirmation};
use super::transactional::TransactionAcks;
use super::unpacking::{Unpacker, Unpacking, Wanted};
use super::window::{Amount, Window};
use crate::transaction::Operation;

pub struct Feed {
    pub segment: u64,
    pub state: Mutex<State>,
    /// Wakes the task.
    pub changed: Notify,
    /// Rises when the broker starts over, which voids whatever was prefetched.
    pub epoch: AtomicU64,
    /// How many messages the application has received, and neither acked nor nacked.
    pub in_hand: AtomicI64,
    /// The offset to which the subscription was moved by the last seek that this consumer has seen.
    pub seeks: watch::Sender<u64>,
    nack_delay: Duration,
    unpacker: Unpacker,
}

pub struct State {
    pub window: Window,
    /// The acks made since the last group was sent.
    pub acks: Option<AckGroup>,
    pub transaction_acks: BTreeMap<TransactionId, TransactionAcks>,
    /// The task is to attach again, at the first unacked message.
    pub must_rewind: bool,
    /// Entries to ask for again, and when.
    pub nacks: VecDeque<(Instant, Position)>,
    /// The entries in `nacks`, and those that were asked for and have not come yet.
    pub nacked: BTreeSet<Position>,
    /// Why the feed is not attached, if it is not.
    pub fault: Option<Error>,
    pub has_ended: bool,
    /// The segment has successors, and so may be pruned.
    pub is_sealed: bool,
    /// The segment is no longer this consumer's.
    pub is_stopping: bool,
    /// The furthest entry handed to the application since the last seek.
    taken: Option<Position>,
    /// The furthest that it was handed before that seek.
    taken_before_seek: Option<Position>,
    /// The furthest that it has been handed since the broker last started over.
    taken_in_epoch: Option<Position>,
    /// The acks that the broker did not have when it last started over. It may send those messages
    /// again, and the application must not get them after their acks.
    late_acks: Vec<Acked>,
    /// The furthest that it was handed before the broker last started over. Acks of entries up to
    /// this are late too.
    taken_before_restart: Option<Position>,
}

impl State {
    pub fn has_unsent_acks(&self) -> bool {
        self.acks.is_some() || !self.transaction_acks.is_empty()
    }

    fn require_running(&self) -> Result<()> {
        match &self.fault {
            Some(fault) if self.has_ended => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    fn is_from_before_seek(&self, position: Position) -> bool {
        self.taken < Some(position) && Some(position) <= self.taken_before_seek
    }

    pub fn fail_transaction_acks(
        &mut self,
        cause: &Error,
        is_chosen: fn(&TransactionAcks) -> bool,
    ) {
        let chosen = self.transaction_acks.extract_if(.., |_, acks| is_chosen(acks));
        chosen.for_each(|(_, acks)| acks.finish(Err(cause.clone())));
    }

    /// `in_flight` is the group that was sent, and not confirmed.
    pub fn note_late_acks(&mut self, in_flight: Option<&AckGroup>) {
        let unsent = self.acks.as_ref().map(|group| group.acked.clone()).unwrap_or_default();
        self.late_acks =
            in_flight.map(|group| group.acked.clone()).into_iter().chain([unsent]).collect();
        self.taken_before_restart = self.taken;
    }
}

pub fn amount(entry: &v1::consume_response::Entry) -> Amount {
    Amount { messages: entry.cost.into(), bytes: entry.data.len() as i64 }
}

impl Feed {
    pub fn new(segment: u64, window: Amount, nack_delay: Duration, unpacker: Unpacker) -> Self {
        let state = State {
            window: Window::new(window),
            acks: None,
            transaction_acks: BTreeMap::new(),
            must_rewind: false,
            nacks: VecDeque::new(),
            nacked: BTreeSet::new(),
            fault: Some(Error::unavailable("not attached yet")),
            has_ended: false,
            is_sealed: false,
            is_stopping: false,
            taken: None,
            taken_before_seek: None,
            taken_in_epoch: None,
            late_acks: Vec::new(),
            taken_before_restart: None,
        };
        Self {
            segment,
            state: state.into(),
            changed: Notify::new(),
            epoch: 0.into(),
            in_hand: 0.into(),
            seeks: watch::Sender::new(0),
            nack_delay,
            unpacker,
        }
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_stopping, true) {
            self.start_over(&mut state);
            self.changed.notify_one();
        }
    }

    /// The application has acked or nacked one message or, with `all`, every one that it has.
    fn on_settled(&self, all: bool) {
        _ = self.in_hand.try_update(Ordering::Relaxed, Ordering::Relaxed, |count| {
            Some(if all { 0 } else { (count - 1).max(0) })
        });
    }

    pub fn is_current(&self, epoch: u64) -> bool {
        self.epoch.load(Ordering::Acquire) == epoch
    }

    /// Releases an entry that came in `epoch`, and unpacks it if that still lasts.
    pub fn take(&self, epoch: u64, delivered: v1::consume_response::Entry) -> Unpacking {
        let position = Position::from(delivered.position.unwrap_or_default());
        let mut state = self.state.lock();
        state.window.on_taken(amount(&delivered));
        self.changed.notify_one();
        if !self.is_current(epoch) {
            return self.unpacker.nothing();
        }
        state.taken = state.taken.max(Some(position));
        state.taken_in_epoch = state.taken_in_epoch.max(Some(position));
        let is_repeat = Some(position) <= state.taken_before_restart;
        let late_acks: Vec<_> =
            state.late_acks.iter().filter(|_| is_repeat).map(|it| it.of_entry(position)).collect();
        drop(state);
        let wanted = Wanted {
            segment: self.segment,
            position,
            redelivery_count: delivered.redelivery_count,
            unacked: Unacked::from_words(delivered.unacked),
            late_acks,
            first_index: 0,
        };
        self.unpacker.unpack(delivered.data, wanted)
    }

    /// `None` if there is nothing to wait for.
    pub fn ack(&self, id: MessageId, cumulative: bool) -> Result<Option<Confirmation>> {
        self.on_settled(cumulative);
        self.ack_unseen(id, cumulative)
    }

    /// For a message that the application never had in hand.
    pub fn ack_unseen(&self, id: MessageId, cumulative: bool) -> Result<Option<Confirmation>> {
        let mut state = self.state.lock();
        state.require_running()?;
        // It was received before a seek, and counts as acked before it. Sent now, it would undo
        // part of the seek.
        if state.is_from_before_seek(id.position) {
            return Ok(None);
        }
        if Some(id.position) <= state.taken_before_restart
            && let Some(acks) = state.late_acks.last_mut()
        {
            acks.add(id, cumulative);
        }
        if state.acks.is_none() {
            self.changed.notify_one();
        }
        Ok(Some(state.acks.get_or_insert_default().add(id, cumulative)))
    }

    pub fn ack_in(
        &self,
        operation: Operation,
        id: MessageId,
        cumulative: bool,
    ) -> Result<Confirmation> {
        self.on_settled(cumulative);
        let mut state = self.state.lock();
        let transaction = operation.transaction();
        let added = state.require_running().and_then(|()| {
            if state.is_from_before_seek(id.position)
                || (cumulative && state.taken_in_epoch < Some(id.position))
            {
                return Err(Error::conflict(format!(
                    "the consumer has started over since it received {id}"
                )));
            }
            let acks = state
                .transaction_acks
                .entry(transaction)
                .or_insert_with(|| TransactionAcks::new(transaction));
            Ok((acks.add(id, cumulative)?, acks))
        });
        match added {
            Ok((confirmation, acks)) => {
                acks.join(operation);
                self.changed.notify_one();
                Ok(confirmation)
            }
            Err(error) => {
                operation.finish(Some(&error));
                Err(error)
            }
        }
    }

    /// Nothing that was sent before this reaches the application.
    pub fn rewind(&self) {
        let mut state = self.state.lock();
        state.must_rewind = true;
        self.start_over(&mut state);
        self.on_settled(true);
        self.changed.notify_one();
    }

    /// Has the unsent acks go without waiting for more.
    pub fn hurry_acks(&self) {
        if let Some(group) = self.state.lock().acks.as_mut().filter(|group| !group.is_awaited) {
            group.is_awaited = true;
            self.changed.notify_one();
        }
    }

    pub fn nack(&self, position: Position) {
        self.on_settled(false);
        self.nack_unseen(position);
    }

    /// For an entry that the application never had in hand.
    pub fn nack_unseen(&self, position: Position) {
        let mut state = self.state.lock();
        if let Some(due) = Instant::now().checked_add(self.nack_delay)
            && Some(position) <= state.taken
            && state.nacked.insert(position)
        {
            state.nacks.push_back((due, position));
            self.changed.notify_one();
        }
    }

    /// The broker will send everything unacked again.
    pub fn start_over(&self, state: &mut State) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
        state.taken_in_epoch = None;
        state.nacks.clear();
        state.nacked.clear();
    }

    pub fn on_seek(&self, state: &mut State, offset: u64) {
        (state.late_acks, state.taken_before_restart) = Default::default();
        self.start_over(state);
        state.taken_before_seek = state.taken_before_seek.max(state.taken.take());
        state.acks.take().into_iter().for_each(|group| group.finish(Ok(())));
        self.seeks.send_replace(offset);
    }
}
