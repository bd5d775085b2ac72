//! Replicated subscriptions, and what this cluster tells the others of them.
//!
//! A flag in its key says that a subscription is replicated, and the state log has its generation. The
//! key is always written first, so a load can finish whatever change was cut short.

use std::sync::Arc;

use geminga_proto::v1::SubscriptionUpdate;
use geminga_proto::v1::subscription_update::{Acks, Generation, Start};
use geminga_proto::{Error, Result};
use geminga_raft::FeatureLevel;
use prost::Message;

use super::outbox::Unsent;
use super::{OriginAcks, Update};
use crate::model::records;
use crate::model::records::state_record::Record;
use crate::segment::context::Context;
use crate::segment::pending::{AfterState, AfterWrite};
use crate::segment::subscriptions::subscription::Durability;
use crate::segment::subscriptions::{
    Change, Cursor, Subscription, Subscriptions, no_such_subscription,
};
use crate::segment::{MetadataWrite, Ticket};

/// Beyond it the oldest is forgotten, and a peer that never heard of its end could bring it back.
const MAX_ENDED: usize = 1000;
/// What fits in a request. Beyond it, a peer that lacks the subscription starts it at the oldest message.
const MAX_UPDATE_BYTES: usize = 2 * super::origin_acks::MAX_BYTES + (64 << 10);

#[derive(Default)]
pub(super) struct Replicated {
    pub generation: Generation,
    /// The id that it has, or had.
    pub subscription: u64,
    /// Its replication has ended, but the subscription stays.
    pub is_kept: bool,
    /// When its life began here, or when it ended.
    pub since: u64,
    /// From peers, for messages that have yet to come.
    pub waiting: OriginAcks,
    /// Its cursor just after its generation's seek. Peers follow a seek by this and not by the cursor as it is
    /// when they hear of it, since a TTL or a trim may have moved that past messages which they still owe.
    pub sought: Start,
}

/// What follows a write that concerns a subscription's replication.
pub struct FlagWrite {
    pub name: Arc<str>,
    pub ticket: Ticket,
    /// It is merged again.
    pub update: Option<Box<Update>>,
    /// Otherwise it only waits for one that does.
    pub changes_key: bool,
}

pub(super) fn has_ended(generation: Generation) -> bool {
    generation.life % 2 == 1
}

/// The generation that ends a live one, or begins again after one that has ended.
pub(super) fn next_life(generation: Generation) -> Generation {
    Generation { life: generation.life + 1, ..Generation::default() }
}

pub fn require_replicable(is_durable: bool, is_scalable: bool, level: FeatureLevel) -> Result<()> {
    let fault = if !is_durable {
        "must be durable, and of a persistent topic"
    } else if is_scalable {
        "cannot be of a scalable topic, whose batches each cluster divides by itself"
    } else if level < FeatureLevel::V2 {
        "needs feature level 2"
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!("a replicated subscription {fault}")))
}

impl Replicated {
    pub fn new(generation: Generation, subscription: u64, since: u64) -> Self {
        Self { generation, subscription, since, ..Self::default() }
    }

    /// Only `waiting` adds to the earlier records.
    pub fn record_with(&self, name: &str, waiting: &OriginAcks) -> records::Replicated {
        records::Replicated {
            name: name.to_owned(),
            generation: Some(self.generation),
            waiting: waiting.to_wire(),
            replaces: false,
            subscription: self.subscription,
            is_kept: self.is_kept,
            since: self.since,
            sought: None,
        }
    }

    pub fn to_record(&self, name: &str) -> Record {
        Record::Replicated(records::Replicated {
            replaces: true,
            sought: Some(self.sought.clone()),
            ..self.record_with(name, &self.waiting)
        })
    }

    pub fn restore(&mut self, record: records::Replicated) -> Result<()> {
        self.generation = record.generation.unwrap_or_default();
        self.subscription = record.subscription;
        self.is_kept = record.is_kept;
        self.since = record.since;
        if record.replaces {
            self.waiting = OriginAcks::default();
            self.sought = record.sought.unwrap_or_default();
        }
        self.waiting.merge(OriginAcks::from_wire(record.waiting)?);
        Ok(())
    }
}

impl Subscriptions {
    /// What is kept of the subscription that has the name now, if that is being replicated.
    pub(super) fn live(&self, name: &str) -> Option<&Replicated> {
        let is_own =
            |it: &&Replicated| self.get(name).and_then(|own| own.id()) == Some(it.subscription);
        self.replication.replicated.get(name).filter(|it| !has_ended(it.generation)).filter(is_own)
    }

    /// The subscription itself, on the same condition.
    pub(super) fn live_subscription(&self, name: &str) -> Option<&Subscription> {
        self.live(name).and(self.get(name))
    }

    pub(in crate::segment::subscriptions) fn set_replicated(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        is_on: bool,
    ) -> Result<()> {
        let subscription = self.existing(name)?;
        if is_on {
            require_replicable(
                subscription.is_durable(),
                cx.topic.lineage.is_scalable,
                cx.topic.level,
            )?;
        }
        let is_so = subscription.is_replicated() == is_on && self.live(name).is_some() == is_on;
        if is_so && !cx.is_writing_flag_of(name) {
            cx.after_state(AfterState::Reply(ticket, Ok(())));
            return Ok(());
        }
        if is_on && cx.topic.is_migrating {
            return Err(Error::unavailable("the topic is being migrated"));
        }
        self.write_flag(
            cx,
            is_on,
            FlagWrite { name: name.clone(), ticket, update: None, changes_key: true },
        )
    }

    pub(super) fn write_flag(
        &mut self,
        cx: &mut Context,
        is_on: bool,
        then: FlagWrite,
    ) -> Result<()> {
        let durability = self.by_name.get_mut(&then.name).map(|it| &mut it.durability);
        let Some(Durability::Durable { record, .. }) = durability else {
            return Err(no_such_subscription(&then.name));
        };
        (record.is_replicated, record.is_from_peer) = (is_on, false);
        cx.write_metadata(
            MetadataWrite::PutSubscription(then.name.clone(), record.clone()),
            AfterWrite::Flag(then),
        );
        Ok(())
    }

    pub fn on_flag_written(
        &mut self,
        cx: &mut Context,
        FlagWrite { name, ticket, update, .. }: FlagWrite,
    ) {
        if let Some(update) = update {
            return self.change(cx, ticket, &name, Change::Merge(update));
        }
        self.follow_flag(cx, &name);
        cx.after_state(AfterState::Reply(ticket, Ok(())));
    }

    /// At a load.
    pub fn follow_flags(&mut self, cx: &mut Context) {
        self.replication.forget_former_streams(cx);
        let flagged =
            self.by_name.iter().filter(|(_, it)| it.is_replicated()).map(|(name, _)| name);
        for name in Vec::from_iter(flagged.chain(self.replication.replicated.keys()).cloned()) {
            self.follow_flag(cx, &name);
        }
        self.apply_arrived_acks(cx);
    }

    /// Ends or begins a generation, if the subscription's key calls for that.
    pub(super) fn follow_flag(&mut self, cx: &mut Context, name: &Arc<str>) {
        if cx.is_writing_flag_of(name) {
            return;
        }
        let subscription = self.get(name);
        let id = subscription.and_then(|it| it.id());
        let is_from_peer = subscription.is_some_and(|it| it.is_from_peer());
        let flagged = id.filter(|_| subscription.is_some_and(|it| it.is_replicated()));
        if let Some(old) = self.replication.replicated.get(name)
            && !has_ended(old.generation)
            && Some(old.subscription) != flagged
        {
            let ended = Replicated {
                is_kept: id == Some(old.subscription),
                ..Replicated::new(next_life(old.generation), old.subscription, cx.now.wall)
            };
            match self.replication.links.is_empty() {
                // No peer would ever hear of it, and then none of their acks would count again.
                true => self.forget_replicated(cx, name),
                false => self.enter(cx, name, ended, true),
            }
        }
        let old = self.replication.replicated.get(name);
        if let Some(subscription) =
            flagged.filter(|_| !is_from_peer && old.is_none_or(|it| has_ended(it.generation)))
        {
            let generation = old.map(|it| next_life(it.generation)).unwrap_or_default();
            self.enter(cx, name, Replicated::new(generation, subscription, cx.now.wall), true);
        }
    }

    /// Starts a generation. If it `is_own`, the peers are told of it.
    pub(super) fn enter(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        new: Replicated,
        is_own: bool,
    ) {
        let links = self.replication.links.values_mut();
        let mut records = Vec::from_iter(
            links.map(|it| it.outbox.start_over(it.record.subscription, name, is_own)),
        );
        records.push(new.to_record(name));
        cx.save(records);
        self.replication.replicated.insert(name.clone(), new);
        let ended =
            || self.replication.replicated.iter().filter(|(_, it)| has_ended(it.generation));
        if ended().count() > MAX_ENDED
            && let Some((oldest, _)) = ended().min_by_key(|(_, it)| it.subscription)
        {
            self.forget_replicated(cx, &oldest.clone());
        }
    }

    fn forget_replicated(&mut self, cx: &mut Context, name: &str) {
        self.replication.replicated.remove(name);
        cx.save(vec![Record::Replicated(records::Replicated {
            name: name.to_owned(),
            ..Default::default()
        })]);
    }

    /// Starts the generation that follows a seek. If no peer can hear of it, the generation stays as it
    /// was, since their acks would otherwise never count again.
    pub(in crate::segment::subscriptions) fn share_seek(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
    ) {
        let (Some(&Replicated { mut generation, subscription, since, .. }), Some(moved)) =
            (self.live(name), self.get(name))
        else {
            return;
        };
        let sought = self.describe_start(cx, &moved.cursor);
        if !self.replication.links.is_empty() {
            generation.seeks += 1;
            generation.by = self.replication.own(cx).stream;
        }
        self.enter(
            cx,
            name,
            Replicated { sought, ..Replicated::new(generation, subscription, since) },
            true,
        );
    }

    /// For what a consumer or an admin has acked. A start position, a TTL and a quota stay in their cluster.
    pub(in crate::segment::subscriptions) fn share_and_apply(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        acks: Cursor,
    ) {
        if !self.replication.links.is_empty()
            && let Some(subscription) = self.live_subscription(name)
        {
            let new = acks.beyond(&subscription.cursor, cx.data.index.start());
            let acks = OriginAcks::of(&cx.data, self.replication.own(cx).stream, new);
            for link in self.replication.links.values_mut().filter(|_| !acks.is_empty()) {
                let unsent = Unsent { acks: acks.clone(), needs_state: false };
                cx.save(vec![link.outbox.add(link.record.subscription, name, unsent)]);
            }
        }
        self.apply_acks(cx, name, acks);
    }

    /// `None` if there is nothing to tell, or its end is about to take its place.
    pub(super) fn describe_update(
        &self,
        cx: &Context,
        name: &str,
        unsent: &Unsent,
    ) -> Option<SubscriptionUpdate> {
        let &Replicated { generation, is_kept, since, ref sought, .. } =
            self.replication.replicated.get(name)?;
        let update = SubscriptionUpdate {
            name: name.to_owned(),
            generation: Some(generation),
            is_kept,
            ..Default::default()
        };
        if has_ended(generation) {
            return Some(SubscriptionUpdate { ended_at: since, ..update });
        }
        let cursor = &self.live_subscription(name)?.cursor;
        let mut update = SubscriptionUpdate { acks: unsent.acks.to_wire(), ..update };
        if unsent.needs_state {
            let mut sought = sought.clone();
            sought.acks.retain(|it| {
                !self.replication.former_streams(cx).any(|former| former == it.stream)
            });
            update.sought = Some(sought);
            update.start = Some(self.describe_start(cx, cursor));
            if update.encoded_len() > MAX_UPDATE_BYTES {
                update.start = Some(Start::default());
            }
        }
        Some(update)
    }

    fn describe_start(&self, cx: &Context, cursor: &Cursor) -> Start {
        let mut acks = OriginAcks::of(
            &cx.data,
            self.replication.own(cx).stream,
            cursor.beyond(&Cursor::default(), 0),
        );
        acks.keep_within_limit();
        let passed = cx
            .data
            .copies
            .of_peers()
            .filter(|(_, it)| it.origin_floor > 0 && it.local_floor <= cursor.first_unacked());
        let floors =
            passed.map(|(stream, it)| Acks { stream, below: it.origin_floor, ..Acks::default() });
        Start { acks: acks.to_wire().into_iter().chain(floors).collect() }
    }
}
