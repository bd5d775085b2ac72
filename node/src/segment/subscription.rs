//! The segment's side of consuming: Exclusive subscriptions, dispatch and acks.

use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_storage::LogView;

use super::cursor::Cursor;
use super::handle::Reply;
use super::{Ack, Attachment, ConsumerOptions, Delivery, Segment, envelope};
use crate::records::{self, state_record::Record};

const ENTRIES_PER_LOOKUP: usize = 1024;

/// What a consumer may still be sent. One entry may overdraw it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub messages: i64,
    pub bytes: i64,
}

impl Allowance {
    pub fn is_spent(&self) -> bool {
        self.messages <= 0 || self.bytes <= 0
    }

    pub fn spend(&mut self, delivery: &Delivery) {
        self.messages -= i64::from(delivery.cost);
        self.bytes -= delivery.data.len() as i64;
    }
}

pub struct Subscription {
    /// The revision that created its key. `None` while that write is under way.
    pub id: Option<u64>,
    pub cursor: Cursor,
    consumer: Option<AttachedConsumer>,
    is_reading: bool,
}

struct AttachedConsumer {
    token: u64,
    attachment: Attachment,
    /// Set until the subscription is known to exist.
    awaiting_creation: Option<Reply<()>>,
    next_offset: u64,
    fetch: Option<(Allowance, Reply<Vec<Delivery>>)>,
}

impl Subscription {
    pub fn new(id: Option<u64>, cursor: Cursor) -> Self {
        Self { id, cursor, consumer: None, is_reading: false }
    }

    pub fn has_consumers(&self) -> bool {
        self.consumer.is_some()
    }

    /// The offset that a waiting consumer needs next, if the log has it.
    fn wanted(&self, log: &LogView) -> Option<u64> {
        let consumer =
            self.consumer.as_ref().filter(|it| it.fetch.is_some() && !self.is_reading)?;
        Some(self.cursor.next_unacked(consumer.next_offset)).filter(|&offset| offset < log.end())
    }

    /// Answers the waiting fetch from `entries_at`, as far as that and the allowance go. Returns
    /// false if it did not have the first entry wanted.
    fn deliver(
        &mut self,
        log: &LogView,
        mut entries_at: impl FnMut(u64) -> Vec<Bytes>,
    ) -> Result<bool> {
        let Some(consumer) = &mut self.consumer else { return Ok(false) };
        let Some((allowance, _)) = &mut consumer.fetch else { return Ok(false) };
        let mut deliveries = Vec::new();
        while !allowance.is_spent() {
            let first = self.cursor.next_unacked(consumer.next_offset);
            let entries = entries_at(first);
            if entries.is_empty() {
                break;
            }
            for (stored, offset) in entries.iter().zip(first..) {
                if allowance.is_spent() {
                    break;
                }
                consumer.next_offset = offset + 1;
                let Some(position) = log.position(offset).filter(|_| !self.cursor.is_acked(offset))
                else {
                    continue;
                };
                let (envelope, data) = envelope::unwrap(stored)?;
                let unacked = self.cursor.unacked_in(offset).cloned().unwrap_or_default();
                let cost =
                    if unacked.is_empty() { envelope.message_count } else { unacked.count() };
                let delivery = Delivery { position, data, unacked, cost };
                allowance.spend(&delivery);
                deliveries.push(delivery);
            }
        }
        let Some((_, reply)) = consumer.fetch.take_if(|_| !deliveries.is_empty()) else {
            return Ok(false);
        };
        let messages = deliveries.iter().map(|delivery| u64::from(delivery.cost)).sum();
        metrics::counter!("geminga_messages_out_total").increment(messages);
        _ = reply.send(Ok(deliveries));
        Ok(true)
    }

    fn fail_fetch(&mut self, error: Error) {
        if let Some((_, reply)) = self.consumer.as_mut().and_then(|consumer| consumer.fetch.take())
        {
            _ = reply.send(Err(error));
        }
    }

    fn evict_consumer(&mut self) {
        self.fail_fetch(replaced());
        if let Some(reply) = self.consumer.take().and_then(|consumer| consumer.awaiting_creation) {
            _ = reply.send(Err(replaced()));
        }
    }
}

fn replaced() -> Error {
    Error::unavailable("the consumer has attached again elsewhere")
}

impl Segment {
    pub(super) fn attach_consumer(
        &mut self,
        name: Arc<str>,
        token: u64,
        options: ConsumerOptions,
        reply: Reply<()>,
    ) {
        let ConsumerOptions { from_earliest, attachment, resume_after, .. } = options;
        let holder = self.subscriptions.get(&name).and_then(|it| it.consumer.as_ref());
        let resumed = match holder {
            Some(holder) if !attachment.replaces(holder.attachment) => Err(Error::new(
                ErrorKind::Busy,
                format!("subscription {name:?} already has a consumer"),
            )),
            _ => (resume_after.map_or(Ok(None), |position| self.data.log.view().offset(position)))
                .map_err(|_| Error::unavailable("the consumer has heard from a later owner")),
        };
        let next_offset = match resumed {
            Ok(last) => last.map_or(0, |last| last + 1),
            Err(error) => return drop(reply.send(Err(error))),
        };
        if !self.subscriptions.contains_key(&name) {
            self.create_subscription(name.clone(), from_earliest);
        }

        let subscription = self.subscriptions.get_mut(&name).expect("it was just created");
        subscription.evict_consumer();
        let mut awaiting_creation = Some(reply);
        if let Some(reply) = awaiting_creation.take_if(|_| subscription.id.is_some()) {
            _ = reply.send(Ok(()));
        }
        subscription.consumer = Some(AttachedConsumer {
            token,
            attachment,
            awaiting_creation,
            next_offset,
            fetch: None,
        });
    }

    /// The cursor exists at once, so that retention respects it while the key is being written.
    fn create_subscription(&mut self, name: Arc<str>, from_earliest: bool) {
        let log = self.data.log.view();
        let start = if from_earliest { log.start() } else { log.end() };
        self.subscriptions
            .insert(name.clone(), Subscription::new(None, Cursor::starting_at(start)));

        let key = self.key.subscriptions_prefix() + &name;
        let record = records::Subscription { start }.to_stored();
        // The topic's new version makes a concurrent change of its layout see the subscription.
        let txn = self.guard.clone().if_absent(&key).put(key, record).touch(self.key.topic_key());
        let metadata = self.broker.metadata.clone();
        self.in_background(
            async move { metadata.commit(txn).await },
            move |segment, outcome| match (outcome, segment.subscriptions.get_mut(&name)) {
                (Ok(Ok(stat)), Some(subscription)) => {
                    subscription.id = Some(stat.created);
                    let waiting =
                        subscription.consumer.as_mut().and_then(|it| it.awaiting_creation.take());
                    waiting.map(|reply| reply.send(Ok(())));
                }
                (Err(error), _) => segment.fail(error),
                _ => segment.fail(Error::unavailable("another owner has taken over")),
            },
        );
    }

    pub(super) fn detach_consumer(&mut self, name: &str, token: u64) {
        if let Some(subscription) = self.subscriptions.get_mut(name) {
            subscription.consumer.take_if(|consumer| consumer.token == token);
        }
    }

    pub(super) fn fetch(
        &mut self,
        name: &Arc<str>,
        token: u64,
        allowance: Allowance,
        reply: Reply<Vec<Delivery>>,
    ) {
        let consumer = self.subscriptions.get_mut(name).and_then(|it| it.consumer.as_mut());
        match consumer.filter(|consumer| consumer.token == token) {
            Some(consumer) => consumer.fetch = Some((allowance, reply)),
            None => _ = reply.send(Err(replaced())),
        }
        self.dispatch(name);
    }

    /// Serves a waiting consumer from the cache, or starts a read for it.
    pub(super) fn dispatch(&mut self, name: &Arc<str>) {
        let log = self.data.log.view();
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        let Some(first) = subscription.wanted(log) else { return };
        match subscription
            .deliver(log, |offset| self.broker.cache.get(self.number, offset, ENTRIES_PER_LOOKUP))
        {
            Ok(true) => {}
            Err(error) => subscription.fail_fetch(error),
            Ok(false) => {
                subscription.is_reading = true;
                let (log, name) = (log.clone(), name.clone());
                let read = async move { log.read(first..log.end()).await };
                self.in_background(read, move |segment, entries| {
                    segment.on_read(&name, first, entries)
                });
            }
        }
    }

    fn on_read(&mut self, name: &Arc<str>, first: u64, entries: Result<Vec<Bytes>>) {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        subscription.is_reading = false;
        let outcome = entries.and_then(|entries| {
            let from =
                |offset: u64| offset.checked_sub(first).and_then(|at| entries.get(at as usize..));
            let delivered = subscription
                .deliver(self.data.log.view(), |offset| from(offset).unwrap_or_default().to_vec());
            // Only what the allowance did not reach is worth keeping.
            let next = subscription.consumer.as_ref().map_or(0, |consumer| consumer.next_offset);
            self.broker.cache.insert(self.number, next, from(next).unwrap_or_default().to_vec());
            delivered
        });
        match outcome {
            // An entry that has been acked since may well have been deleted too.
            Err(error) if !subscription.cursor.is_acked(first) => subscription.fail_fetch(error),
            _ => self.dispatch(name),
        }
    }

    pub(super) fn ack(&mut self, name: &str, ack: Ack, reply: Reply<()>) {
        let subscription = self.subscriptions.get_mut(name);
        let Some(Subscription { id: Some(id), cursor, .. }) = subscription else {
            let message = format!("subscription {name:?} does not exist");
            return drop(reply.send(Err(Error::new(ErrorKind::NotFound, message))));
        };
        let delta = match to_offsets(self.data.log.view(), ack) {
            Ok(delta) => delta,
            Err(error) => return drop(reply.send(Err(error))),
        };
        let records = delta.to_records(*id);
        cursor.merge(delta);
        self.save(records.into_iter().map(Record::Acks));
        self.state.when_confirmed(|_| _ = reply.send(Ok(())));
    }
}

/// Entries that have been trimmed were acked already, and are left out.
fn to_offsets(log: &LogView, ack: Ack) -> Result<Cursor> {
    let floor = ack.all_before.map_or(Ok(None), |position| log.offset(position))?;
    let mut delta = Cursor::starting_at(floor.unwrap_or(0));
    for (position, unacked) in ack.entries {
        if let Some(offset) = log.offset(position)? {
            delta.ack(offset, unacked);
        }
    }
    Ok(delta)
}
