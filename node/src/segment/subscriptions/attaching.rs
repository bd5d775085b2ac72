//! Consumers that come and go.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::buckets::Buckets;
use geminga_proto::v1::{Policies, Progress, SubscriptionType};
use geminga_proto::{Error, Result, check_label};
use geminga_raft::FeatureLevel;

use super::dispatcher::{Dispatcher, UnackedLimit};
use super::subscription::{Durability, Waiter};
use super::{
    ConsumerRef, Consumers, Cursor, Subscription, Subscriptions, Target, no_such_subscription,
};
use crate::model::policies::limit;
use crate::model::{Properties, migrated, properties, records};
use crate::segment::context::Context;
use crate::segment::pending::AfterState;
use crate::segment::{Answer, Attachment, ClientId, ClientInfo, Ticket};

const MAX_STICKY_RANGES: usize = 1024;
/// A seek disconnects a reader, which then expects to find its cursor where it put it.
const READER_LINGER: Duration = Duration::from_secs(60);
/// The most unacked messages that are kept in mind for one consumer of a non-persistent topic.
const MAX_VOLATILE_UNACKED: u64 = 50_000;

#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    pub subscription: Arc<str>,
    pub kind: SubscriptionType,
    pub start: Target,
    pub is_durable: bool,
    pub name: String,
    pub priority: i32,
    /// Each end is included. An Exclusive consumer is sent no entry outside them.
    pub sticky_ranges: Vec<RangeInclusive<i64>>,
    /// Key_Shared: no key need wait for its acks before it moves to another consumer.
    pub is_unordered: bool,
    /// Key_Shared: the segment's buckets, which are then shared out whole.
    pub buckets: Option<Buckets>,
    pub read_compacted: bool,
    /// It has declared that it uses no schema.
    pub expects_bytes: bool,
    /// For its subscription, if that is new.
    pub subscription_properties: Properties,
    /// Its subscription is to be replicated from now on.
    pub is_replicated: bool,
    pub attachment: Attachment,
    pub resume: Option<Progress>,
    pub client: ClientInfo,
}

impl ConsumerOptions {
    /// A consumer of the SDK that has no name is told apart by its instance, on every partition alike.
    pub fn shown_name(&self) -> String {
        match self.name.is_empty() && !self.client.is_legacy {
            true => format!("{:016x}", self.attachment.instance),
            false => self.name.clone(),
        }
    }

    pub fn check(&self) -> Result<()> {
        check_label("subscription name", &self.subscription)?;
        self.client.check()?;
        properties::check(&self.subscription_properties)?;
        if !self.name.is_empty() {
            check_label("consumer name", &self.name)?;
        }

        let is_slots = |range: &RangeInclusive<i64>| {
            !range.is_empty() && *range.start() >= 0 && *range.end() <= 65535
        };
        let may_have_ranges = self.kind == SubscriptionType::KeyShared
            || (self.kind == SubscriptionType::Exclusive && self.client.is_legacy);
        let fault = if self.read_compacted && self.kind.is_shared() {
            "compacted reads need an Exclusive or Failover subscription"
        } else if !self.sticky_ranges.is_empty() && !may_have_ranges {
            "sticky ranges need a Key_Shared subscription"
        } else if self.sticky_ranges.len() > MAX_STICKY_RANGES
            || !self.sticky_ranges.iter().all(is_slots)
        {
            "sticky ranges must be at most 1024, each within 0..65535 and not empty"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}

impl Subscriptions {
    pub fn attach(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        id: ClientId,
        options: Box<ConsumerOptions>,
    ) {
        let name = options.subscription.clone();
        match self.admit(cx, id, options) {
            Ok(progress) => self.once_created(cx, &name, ticket, Waiter::Attached(progress)),
            Err(error) => cx.reply(ticket, Err(error)),
        }
    }

    /// A durable subscription acks the deletions that it is spared, before it is sent anything. A
    /// later load would show them, out of order or to a consumer that has already passed them.
    pub(super) fn answer_attachment(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        progress: Progress,
    ) {
        let answer = Answer::ConsumerAttached(progress);
        let durable = self.by_name.get_mut(name).filter(|it| it.is_durable());
        let consumers = durable.and_then(|it| it.consumers.as_mut());
        let Some(readers) = consumers.filter(|it| it.read_compacted) else {
            return cx.reply(ticket, Ok(answer));
        };
        if !std::mem::replace(&mut readers.has_acked_hidden, true)
            && readers.hides_deletions_below > 0
            && let Some(copy) = readers.view(&cx.data).compacted
        {
            self.apply_acks(cx, name, copy.hidden());
        }
        // An earlier attachment's acks may not be stored yet either.
        cx.after_state(AfterState::Answer(ticket, Box::new(answer)));
    }

    fn admit(
        &mut self,
        cx: &mut Context,
        id: ClientId,
        options: Box<ConsumerOptions>,
    ) -> Result<Progress> {
        cx.check_protocol(&options.client)?;
        let name = options.subscription.clone();
        let is_durable = options.is_durable && !cx.is_volatile();
        // What an earlier load of a non-persistent topic held is gone.
        let resume =
            options.resume.filter(|it| !cx.is_volatile() || it.generation >= self.first_generation);
        if resume.is_some_and(|resume| resume.offset > cx.data.index.end()) {
            return Err(Error::unavailable("the consumer has heard from a later owner"));
        }
        let arrival = self.check_limits(cx, &options)?;
        if !self.by_name.contains_key(&name) {
            self.add_for(cx, &options, is_durable, resume)?;
        }
        let subscription = self.existing(&name)?;
        if subscription.is_durable() != is_durable {
            let message = format!("subscription {name:?} cannot be both durable and a reader's");
            return Err(Error::invalid(message));
        }
        if let Some(old) = subscription.consumers.as_ref().and_then(|it| it.replaced_by(&options)) {
            let cause = Error::unavailable("the consumer has attached again");
            self.remove_consumer(cx, &name, old, Some(&cause));
        }

        let subscription =
            self.by_name.get_mut(&name).ok_or_else(|| no_such_subscription(&name))?;
        let generation = subscription.generation;
        let resume = resume.filter(|it| {
            it.generation == generation
                && options.kind == SubscriptionType::Exclusive
                && subscription.returned_below <= subscription.cursor.first_unacked()
        });
        let offset = subscription.cursor.first_unacked().max(resume.map_or(0, |it| it.offset));
        match &mut subscription.consumers {
            Some(consumers) => {
                consumers.check_newcomer(&options)?;
                consumers.add(cx, id, options);
            }
            None => {
                let mut consumers = subscription.first_consumers(cx, &options, offset);
                consumers.hold_back_if_ordered(cx, &name, is_durable);
                consumers.add(cx, id, options);
                subscription.consumers = Some(Box::new(consumers));
            }
        }
        arrival.into_iter().for_each(|it| self.arrivals.count(it));
        self.attended.insert(name.clone());
        self.to_dispatch.push(name);
        Ok(Progress { generation, offset })
    }

    fn add_for(
        &mut self,
        cx: &mut Context,
        first: &ConsumerOptions,
        is_durable: bool,
        resume: Option<Progress>,
    ) -> Result<()> {
        if is_durable {
            require_auto_creation(&cx.topic.policies, &first.subscription)?;
            self.check_room(cx)?;
        }
        let cursor = match resume {
            Some(_) if is_durable => return Err(no_such_subscription(&first.subscription)),
            Some(resume) if first.kind == SubscriptionType::Exclusive => {
                Cursor::starting_at(resume.offset)
            }
            _ if cx.is_volatile() => Target::Latest.cursor_in(&cx.data),
            _ => first.start.clone().cursor_in(&cx.data),
        };
        let generation = resume.map_or(self.first_generation, |resume| resume.generation);
        // Refusing them would stop a client that ran before the upgrade began.
        let may_keep = !is_durable || cx.topic.level >= FeatureLevel::V2;
        let properties =
            if may_keep { first.subscription_properties.clone() } else { Properties::new() };
        let name = first.subscription.clone();
        let subscription = match is_durable {
            true => self.add_durable(
                cx,
                name,
                cursor,
                records::Subscription { properties, ..Default::default() },
            ),
            false => self.add(
                cx,
                name,
                Durability::Temporary { kept_until: cx.now.steady, properties },
                cursor,
            ),
        };
        subscription.generation = generation;
        Ok(())
    }

    /// Returns whether it was attached. A reader's subscription goes with it.
    pub fn detach(
        &mut self,
        cx: &mut Context,
        ConsumerRef { subscription: name, id }: &ConsumerRef,
    ) -> bool {
        let was_attached = self.remove_consumer(cx, name, *id, None);
        if was_attached && self.get(name).is_some_and(|it| it.abandoned_at().is_some()) {
            self.by_name.remove(name);
        }
        was_attached
    }

    pub(super) fn remove_consumer(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        id: ClientId,
        cause: Option<&Error>,
    ) -> bool {
        let Some(Subscription { consumers, used_at, .. }) = self.by_name.get_mut(name) else {
            return false;
        };
        let was_attached = consumers.as_mut().is_some_and(|it| it.remove(cx, id, cause));
        if consumers.take_if(|it| it.attached.is_empty()).is_some() {
            self.attended.remove(name);
            *used_at = cx.now.wall;
        }
        self.to_dispatch.extend(was_attached.then(|| name.clone()));
        was_attached
    }

    pub(super) fn evict_all(&mut self, cx: &mut Context, name: &str, cause: &Error) {
        let Some(subscription) = self.by_name.get_mut(name) else { return };
        if let Some(consumers) = subscription.consumers.take() {
            consumers.evict_all(cx, cause);
        }
        subscription.used_at = cx.now.wall;
        if let Durability::Temporary { kept_until, .. } = &mut subscription.durability {
            *kept_until = cx.now.steady + READER_LINGER;
        }
        self.attended.remove(name);
    }

    pub fn follow_policies(&mut self, cx: &Context) {
        for consumers in self.by_name.values_mut().filter_map(|it| it.consumers.as_mut()) {
            consumers.dispatcher.set_limit(unacked_limit(cx));
        }
        self.dispatch_all();
    }

    pub fn evict_classic_if_migrated(&mut self, cx: &mut Context) {
        if !cx.topic.lineage.is_scalable {
            return;
        }
        let consumers =
            self.by_name.values().flat_map(|it| &it.consumers).flat_map(|it| &it.attached);
        let classic = consumers.filter(|(_, consumer)| consumer.options.client.is_classic());
        let classic =
            Vec::from_iter(classic.map(|(&id, it)| (it.options.subscription.clone(), id)));
        let cause = migrated(&cx.key.topic);
        classic
            .into_iter()
            .for_each(|(name, id)| _ = self.remove_consumer(cx, &name, id, Some(&cause)));
    }
}

/// For a subscription that a client would bring into being.
pub fn require_auto_creation(policies: &Policies, name: &str) -> Result<()> {
    match policies.auto_create_subscriptions {
        Some(false) => Err(Error::not_found(format!(
            "subscription {name:?} does not exist, and only an admin may create it"
        ))),
        _ => Ok(()),
    }
}

fn unacked_limit(cx: &Context) -> UnackedLimit {
    let Policies { max_unacked_per_consumer, max_unacked_per_subscription, .. } = cx.topic.policies;
    let each = limit(max_unacked_per_consumer.or(Some(cx.config.max_unacked))).unwrap_or(u64::MAX);
    match cx.is_volatile() {
        true => UnackedLimit::Forgets(each.min(MAX_VOLATILE_UNACKED)),
        false => UnackedLimit::Stops { each, all: limit(max_unacked_per_subscription) },
    }
}

impl Subscription {
    fn first_consumers(&self, cx: &Context, first: &ConsumerOptions, start: u64) -> Consumers {
        let dispatcher = Dispatcher::new(first.kind, cx.key.partition(), unacked_limit(cx), start);
        // A reader comes to a successor as a new one, though its parent may be gone by then.
        let is_new = !cx.topic.lineage.is_successor && !self.may_have_read_anything(first);
        let horizon = cx.data.compacted.as_ref().filter(|_| is_new).map_or(0, |copy| copy.horizon);
        Consumers::new(dispatcher, first.read_compacted, horizon)
    }

    /// If it has not, it needs none of the deletions that are compacted by now.
    fn may_have_read_anything(&self, first: &ConsumerOptions) -> bool {
        first.resume.is_some()
            // An earlier load may have sent it what it never acked.
            || self.is_restored
            || self.traffic.messages.total > 0
            || self.generation > 0
            || self.cursor.first_unacked() > 0
            || self.cursor.last_touched().is_some()
            // That is how Pulsar's readers reconnect.
            || !(self.is_durable() || matches!(first.start, Target::Earliest))
    }
}
