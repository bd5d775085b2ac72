//! A segment's subscriptions: creating, changing and deleting them.

mod acks;
mod attaching;
mod conflicts;
mod consumers;
mod cursor;
mod delivery;
mod dispatcher;
mod draining;
mod lag;
mod limits;
mod pending_acks;
mod replication;
mod sent;
mod subscription;
mod target;
mod transactional;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Error, Result};
use geminga_raft::Stat;

pub use acks::{Ack, Redelivery, on_seek_stored};
pub use attaching::{ConsumerOptions, require_auto_creation};
pub use conflicts::Objection;
pub use consumers::{ConsumerRef, Consumers, type_name};
pub use cursor::Cursor;
pub use delivery::{ChunkOf, Delivery, Lease, Read, ReadId, Stored};
pub use dispatcher::{MAX_WANTED, Permits};
pub use lag::{LagCause, MessageAt};
pub use replication::{
    FlagWrite, LinkNews, LinkProgress, LinkRequest, Replication, SourceCursor, Update,
    UpdateOutcome, require_replicable,
};
pub use subscription::Subscription;
pub use target::Target;

use super::context::Context;
use super::pending::AfterWrite;
use super::{Answer, ClientId, MetadataWrite, Ticket};
use crate::model::links::peer_of;
use crate::model::policies::limit;
use crate::model::records::state_record::Record;
use crate::model::{Properties, records};
use subscription::{Durability, Waiter};

const MAX_SUBSCRIPTIONS: usize = 100_000;

/// It waits if the subscription's key is still being written.
#[derive(Debug)]
pub enum Change {
    /// Without `force`, it fails if there is any consumer but the one that asks.
    Delete {
        unless_used_after: Option<u64>,
        asker: Option<ClientId>,
        force: bool,
    },
    /// Moves the cursor, and disconnects the consumers.
    Seek(Target),
    /// Acks these, unless a seek has ended the generation in which they were chosen.
    /// `expired` is how many messages that is, if they are to count as expired.
    Skip {
        generation: u64,
        acks: Cursor,
        expired: u64,
    },
    SetProperties(Properties),
    SetReplicated(bool),
    /// From a peer. It may create the subscription, or delete it.
    Merge(Box<Update>),
}

#[derive(Default)]
pub struct Subscriptions {
    by_name: BTreeMap<Arc<str>, Subscription>,
    /// Those with consumers, so that a publish costs nothing for the others.
    attended: BTreeSet<Arc<str>>,
    /// Those that may have something to send at the end of this step.
    to_dispatch: Vec<Arc<str>>,
    next_number: u64,
    /// A new subscription's generation.
    first_generation: u64,
    /// When the next delayed entry falls due, by the wall clock.
    next_due: Option<u64>,
    /// When, by the steady clock, the next one that is at a rate limit may go on.
    throttled_until: Option<Duration>,
    arrivals: limits::Arrivals,
    replication: Replication,
}

pub fn no_such_subscription(name: &str) -> Error {
    Error::not_found(format!("subscription {name:?} does not exist"))
}

impl Subscriptions {
    pub fn new(
        by_name: BTreeMap<Arc<str>, Subscription>,
        replication: Replication,
        first_generation: u64,
    ) -> Self {
        Self {
            next_number: by_name.len() as u64,
            by_name,
            replication,
            first_generation,
            ..Self::default()
        }
    }

    pub fn get(&self, name: &str) -> Option<&Subscription> {
        self.by_name.get(name)
    }

    pub fn existing(&self, name: &str) -> Result<&Subscription> {
        self.get(name).ok_or_else(|| no_such_subscription(name))
    }

    /// Unless a namesake has taken its place.
    fn numbered(&mut self, name: &str, number: u64) -> Option<&mut Subscription> {
        self.by_name.get_mut(name).filter(|subscription| subscription.number == number)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Subscription)> {
        self.by_name.iter()
    }

    pub fn has_consumers(&self) -> bool {
        !self.attended.is_empty()
    }

    /// Without the cursors of links.
    pub fn of_users(&self) -> impl Iterator<Item = &Subscription> {
        self.iter().filter(|(name, _)| peer_of(name).is_none()).map(|(_, it)| it)
    }

    /// Whether there are any, each is being read, and each has acked everything before `offset`.
    pub fn all_follow_from(&self, offset: u64) -> bool {
        !self.by_name.is_empty()
            && self.of_users().all(|it| it.consumers.is_some())
            && self.by_name.values().all(|it| it.cursor.first_unacked() >= offset)
    }

    pub fn has_consumer_of_bytes(&self) -> bool {
        let consumers = self.attended.iter().filter_map(|name| self.get(name)?.consumers.as_ref());
        consumers.flat_map(|it| it.attached.values()).any(|it| it.options.expects_bytes)
    }

    /// A reader that a seek has disconnected counts, as it is about to return.
    pub fn is_in_use(&self) -> bool {
        self.by_name.values().any(|it| it.consumers.is_some() || !it.is_durable())
    }

    pub fn next_due(&self) -> Option<u64> {
        self.next_due
    }

    pub fn throttled_until(&self) -> Option<Duration> {
        self.throttled_until
    }

    /// The lowest first unacked offset of any durable subscription.
    pub fn durable_acked_below(&self) -> Option<u64> {
        self.by_name.values().filter(|it| it.is_durable()).map(|it| it.cursor.first_unacked()).min()
    }

    pub fn to_records(&self) -> impl Iterator<Item = Record> {
        self.by_name
            .values()
            .flat_map(Subscription::to_records)
            .chain(self.replication.to_records())
    }

    pub fn tick_meters(&mut self, seconds: u32) {
        self.by_name.values_mut().for_each(|subscription| subscription.tick_meters(seconds));
        self.replication.tick_meters(seconds);
    }

    /// Returns when the next reader that has not come back is to be forgotten.
    pub fn keep_house(&mut self, cx: &mut Context) -> Option<Duration> {
        self.by_name.retain(|_, it| it.abandoned_at().is_none_or(|at| at > cx.now.steady));
        let view = cx.data.view();
        // A cursor that passed aborted entries in memory only may be before the log's start after a load.
        let passes_trimmed = !cx.data.sends.aborted.is_empty() && cx.data.compacted.is_none();
        for Subscription { cursor, .. } in self.by_name.values_mut() {
            cursor.ack_below(if passes_trimmed { view.log.start() } else { 0 });
            view.pass_never_sent(cursor);
        }
        self.note_all_drained(cx);
        self.by_name.values().filter_map(Subscription::abandoned_at).min()
    }

    /// The answer says whether this request made it.
    pub fn create(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: Arc<str>,
        start: Target,
        properties: Properties,
    ) {
        if cx.is_volatile() {
            let refusal = Error::invalid("a non-persistent topic keeps no subscriptions");
            return cx.reply(ticket, Err(refusal));
        }
        let is_new = !self.by_name.contains_key(&name);
        if is_new {
            if let Err(error) = self.check_room(cx) {
                return cx.reply(ticket, Err(error));
            }
            let cursor = start.cursor_in(&cx.data);
            self.add_durable(
                cx,
                name.clone(),
                cursor,
                records::Subscription { properties, ..Default::default() },
            );
        }
        self.once_created(cx, &name, ticket, Waiter::Created(is_new));
    }

    pub fn change(&mut self, cx: &mut Context, ticket: Ticket, name: &Arc<str>, change: Change) {
        self.once_created(cx, name, ticket, Waiter::Change(change));
    }

    fn check_room(&self, cx: &Context) -> Result<()> {
        if self.by_name.len() >= MAX_SUBSCRIPTIONS {
            let message = format!("a topic may have at most {MAX_SUBSCRIPTIONS} subscriptions");
            return Err(Error::limit(message));
        }
        // Readers differ from segment to segment, so with them only some would refuse.
        let durable = || self.of_users().filter(|it| it.is_durable()).count() as u64;
        if let Some(most) = limit(cx.topic.policies.max_subscriptions).filter(|&it| durable() >= it)
        {
            return Err(Error::invalid(format!("the topic has its limit of {most} subscriptions")));
        }
        cx.room.metadata_refusal.clone().map_or(Ok(()), Err)
    }

    /// The cursor exists at once, so that retention respects it while its key is being written.
    fn add_durable(
        &mut self,
        cx: &mut Context,
        name: Arc<str>,
        cursor: Cursor,
        record: records::Subscription,
    ) -> &mut Subscription {
        let record = records::Subscription { start: cursor.first_unacked(), ..record };
        let then = AfterWrite::SubscriptionCreated { name: name.clone(), number: self.next_number };
        cx.write_metadata(MetadataWrite::PutSubscription(name.clone(), record.clone()), then);
        self.add(cx, name, Durability::Creating { record, waiting: Vec::new() }, cursor)
    }

    fn add(
        &mut self,
        cx: &Context,
        name: Arc<str>,
        durability: Durability,
        cursor: Cursor,
    ) -> &mut Subscription {
        let number = self.next_number;
        self.next_number += 1;
        self.by_name.entry(name).or_insert(Subscription::new(
            number,
            durability,
            cursor,
            cx.now.wall,
        ))
    }

    pub fn on_created(&mut self, cx: &mut Context, name: &Arc<str>, number: u64, stat: Stat) {
        let Some(subscription) = self.numbered(name, number) else { return };
        let Durability::Creating { record, waiting } = &mut subscription.durability else { return };
        let (record, waiting) = (std::mem::take(record), std::mem::take(waiting));
        // Such as a start inside a batch, or with another cluster's acks.
        let is_more_than_its_key = subscription.cursor != Cursor::starting_at(record.start);
        subscription.durability =
            Durability::Durable { id: record.id(stat), record, is_drained: false };
        if is_more_than_its_key {
            cx.save(subscription.to_records());
        }
        self.note_drained(cx, name);
        if peer_of(name).is_some() {
            self.follow_peers(cx);
        }
        for (ticket, waiter) in waiting {
            self.once_created(cx, name, ticket, waiter);
        }
    }

    fn once_created(&mut self, cx: &mut Context, name: &Arc<str>, ticket: Ticket, waiter: Waiter) {
        let durability = self.by_name.get_mut(name).map(|it| &mut it.durability);
        if let Some(Durability::Creating { waiting, .. }) = durability {
            return waiting.push((ticket, waiter));
        }
        let outcome = match waiter {
            Waiter::Created(is_new) => return cx.reply(ticket, Ok(Answer::Whether(is_new))),
            Waiter::Attached(progress) => {
                return self.answer_attachment(cx, ticket, name, progress);
            }
            Waiter::Change(Change::Delete { unless_used_after, asker, force }) => self
                .require_unused(name, unless_used_after)
                .and_then(|()| self.delete(cx, ticket, name, asker, force)),
            Waiter::Change(Change::Seek(target)) => self.seek(cx, ticket, name, target),
            Waiter::Change(Change::Skip { generation, acks, expired }) => {
                let skipped = self.skip(cx, ticket, name, generation, acks);
                skipped.map(|()| self.count_expired(cx, name, expired))
            }
            Waiter::Change(Change::SetProperties(properties)) => {
                self.set_properties(cx, ticket, name, properties)
            }
            Waiter::Change(Change::SetReplicated(is_on)) => {
                self.set_replicated(cx, ticket, name, is_on)
            }
            Waiter::Change(Change::Merge(update)) => self.merge(cx, ticket, name, update),
        };
        outcome.unwrap_or_else(|error| cx.reply(ticket, Err(error)));
    }

    fn set_properties(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        new: Properties,
    ) -> Result<()> {
        let subscription = self.by_name.get_mut(name).ok_or_else(|| no_such_subscription(name))?;
        match &mut subscription.durability {
            Durability::Creating { record, .. } | Durability::Durable { record, .. } => {
                cx.room.metadata_refusal.clone().filter(|_| !new.is_empty()).map_or(Ok(()), Err)?;
                record.properties = new;
                cx.write_metadata(
                    MetadataWrite::PutSubscription(name.clone(), record.clone()),
                    AfterWrite::Reply(ticket),
                );
            }
            Durability::Temporary { properties, .. } => {
                *properties = new;
                cx.reply(ticket, Ok(Answer::Done));
            }
        }
        Ok(())
    }

    fn require_unused(&mut self, name: &Arc<str>, after: Option<u64>) -> Result<()> {
        let idle_since = self.existing(name)?.idle_since();
        match after.is_none_or(|after| idle_since.is_some_and(|since| since <= after)) {
            true => Ok(()),
            false => Err(Error::busy(format!("subscription {name:?} has been used since"))),
        }
    }

    fn delete(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        asker: Option<ClientId>,
        force: bool,
    ) -> Result<()> {
        let subscription = self.existing(name)?;
        let mut consumers = subscription.consumers.iter().flat_map(|it| it.attached.keys());
        if !force && consumers.any(|&id| Some(id) != asker) {
            return Err(Error::busy(format!("subscription {name:?} has consumers")));
        }
        let is_durable = subscription.is_durable();
        let then = match subscription.is_replicated() || cx.is_writing_flag_of(name) {
            true => AfterWrite::Flag(FlagWrite {
                name: name.clone(),
                ticket,
                update: None,
                changes_key: true,
            }),
            false => AfterWrite::Reply(ticket),
        };
        self.remove(cx, name, then);
        if !is_durable {
            cx.reply(ticket, Ok(Answer::Done));
        }
        Ok(())
    }

    /// `then` follows the deletion of its key, if it has one.
    fn remove(&mut self, cx: &mut Context, name: &Arc<str>, then: AfterWrite) {
        self.get(name).into_iter().for_each(|it| it.abort_transactions(cx));
        self.evict_all(cx, name, &Error::not_found(format!("subscription {name:?} was deleted")));
        if self.by_name.remove(name).is_some_and(|it| it.is_durable()) {
            cx.write_metadata(MetadataWrite::DeleteSubscription(name.clone()), then);
        }
    }
}
