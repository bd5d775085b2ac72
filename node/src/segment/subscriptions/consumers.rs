//! The consumers of one subscription, from the first that attaches until the last leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use geminga_proto::v1::SubscriptionType;
use geminga_proto::{Error, ErrorKind, Result, build};

use super::ConsumerOptions;
use super::delivery::ReadAhead;
use super::dispatcher::{Dispatcher, Member};
use super::sent::Sent;
use crate::segment::context::Context;
use crate::segment::data_log::DataLog;
use crate::segment::traffic::Outflow;
use crate::segment::{ClientId, Effect, Ticket, View};

#[derive(Clone, Debug)]
pub struct ConsumerRef {
    pub subscription: Arc<str>,
    pub id: ClientId,
}

pub struct Consumers {
    pub dispatcher: Dispatcher,
    pub attached: BTreeMap<ClientId, Consumer>,
    /// The same, by their attachments' instances.
    instances: BTreeMap<u64, ClientId>,
    /// Those that have asked for entries, and not been told that the segment has ended.
    pub(super) to_tell_of_end: BTreeSet<ClientId>,
    pub read_compacted: bool,
    /// They never saw the values that the deletions before this offset are for.
    pub hides_deletions_below: u64,
    pub(super) has_acked_hidden: bool,
    /// The log's next entries.
    pub(super) ahead: ReadAhead,
    /// Entries that have waited. They are kept apart, so that neither read undoes the other.
    pub(super) replayed: ReadAhead,
    pub(super) is_reading: bool,
    pub(super) sent: Sent,
    /// They get nothing until the subscription has drained the segments that this one follows.
    pub(super) is_held_back: bool,
}

pub struct Consumer {
    pub options: Box<ConsumerOptions>,
    pub traffic: Box<Outflow>,
    /// Its request for entries, while that waits.
    pub(super) fetch: Option<Ticket>,
    /// The chunked message that its front end is still sending it.
    pub(super) sending_chunks_of: Option<u64>,
    /// What a Failover consumer was last told.
    is_active: Option<bool>,
    /// After it had been sent something, another became the active one, or an abort returned a message.
    pub(super) is_out_of_order: bool,
}

pub fn not_attached() -> Error {
    Error::unavailable("the consumer is no longer attached")
}

impl Consumers {
    pub(super) fn new(
        dispatcher: Dispatcher,
        read_compacted: bool,
        hides_deletions_below: u64,
    ) -> Self {
        Self {
            dispatcher,
            attached: BTreeMap::new(),
            instances: BTreeMap::new(),
            to_tell_of_end: BTreeSet::new(),
            read_compacted,
            hides_deletions_below,
            has_acked_hidden: false,
            ahead: ReadAhead::default(),
            replayed: ReadAhead::default(),
            is_reading: false,
            sent: Sent::default(),
            is_held_back: false,
        }
    }

    pub(super) fn view(&self, data: &DataLog) -> View<'static> {
        let copy = data.compacted.as_ref().filter(|_| self.read_compacted);
        data.view()
            .with_compacted(copy.map(|it| it.hiding_deletions_below(self.hides_deletions_below)))
    }

    pub(super) fn first_unsent(&self) -> u64 {
        let half_sent = self.attached.values().filter_map(|it| it.sending_chunks_of);
        half_sent.fold(self.dispatcher.next_offset(), u64::min)
    }

    /// The earlier attachment of the same consumer.
    pub(super) fn replaced_by(&self, new: &ConsumerOptions) -> Option<ClientId> {
        let id = *self.instances.get(&new.attachment.instance)?;
        new.attachment.replaces(self.attached[&id].options.attachment).then_some(id)
    }

    pub(super) fn check_newcomer(&self, new: &ConsumerOptions) -> Result<()> {
        let name = &new.subscription;
        // All members agree on these.
        let is_sticky = self.dispatcher.members().next().map(|it| !it.sticky_ranges.is_empty());
        let is_unordered = self.dispatcher.members().next().map(|it| it.is_unordered);
        if self.dispatcher.kind != new.kind {
            let kind = type_name(self.dispatcher.kind);
            Err(Error::busy(format!("subscription {name:?} has {kind} consumers")))
        } else if matches!(new.kind, SubscriptionType::Exclusive | SubscriptionType::Stream) {
            Err(Error::busy(format!("subscription {name:?} already has a consumer")))
        } else if self.instances.contains_key(&new.attachment.instance) {
            Err(Error::unavailable("the consumer has attached again since"))
        } else if self.read_compacted != new.read_compacted {
            Err(Error::busy(format!("the consumers of {name:?} differ on reading compacted")))
        } else if is_sticky == Some(new.sticky_ranges.is_empty()) {
            Err(Error::busy(format!("the consumers of {name:?} differ on using sticky ranges")))
        } else if self.dispatcher.buckets() != new.buckets {
            Err(Error::busy(format!("the consumers of {name:?} differ on being stream consumers")))
        } else if is_unordered == Some(!new.is_unordered) {
            Err(Error::busy(format!("the consumers of {name:?} differ on keeping keys in order")))
        } else if new.sticky_ranges.iter().any(|it| self.dispatcher.is_taken(&slots(it))) {
            let message = format!("another consumer of {name:?} has some of those slots");
            Err(Error::new(ErrorKind::AlreadyExists, message))
        } else {
            Ok(())
        }
    }

    pub(super) fn add(&mut self, cx: &mut Context, id: ClientId, options: Box<ConsumerOptions>) {
        let (was_active, instance) = (self.dispatcher.active(), options.attachment.instance);
        self.dispatcher.join(build!(Member {
            id,
            instance,
            // Pulsar's clients send no acks on a non-persistent topic.
            is_silent: cx.is_volatile() && options.client.is_legacy,
            is_unordered: options.is_unordered,
            buckets: options.buckets,
            name: options.name.clone(),
            priority: options.priority,
            sticky_ranges: options.sticky_ranges.iter().map(slots).collect(),
        }));
        self.instances.insert(instance, id);
        self.attached.insert(
            id,
            Consumer {
                options,
                traffic: Box::default(),
                fetch: None,
                sending_chunks_of: None,
                is_active: None,
                is_out_of_order: false,
            },
        );
        self.announce_roles(cx, [was_active, self.dispatcher.active(), Some(id)]);
    }

    /// With a `cause`, its front end is told. Returns whether it was attached.
    pub(super) fn remove(&mut self, cx: &mut Context, id: ClientId, cause: Option<&Error>) -> bool {
        let Some(consumer) = self.attached.remove(&id) else { return false };
        self.instances.remove(&consumer.options.attachment.instance);
        self.to_tell_of_end.remove(&id);
        consumer.dismiss(cx, id, cause);
        let was_active = self.dispatcher.active();
        self.dispatcher.leave(id);
        self.announce_roles(cx, [was_active, self.dispatcher.active()]);
        true
    }

    pub(super) fn evict_all(self, cx: &mut Context, cause: &Error) {
        self.attached.into_iter().for_each(|(id, consumer)| consumer.dismiss(cx, id, Some(cause)));
    }

    /// Tells those of these Failover consumers whose role has changed.
    fn announce_roles(
        &mut self,
        cx: &mut Context,
        ids: impl IntoIterator<Item = Option<ClientId>>,
    ) {
        if self.dispatcher.kind != SubscriptionType::Failover {
            return;
        }
        for id in ids.into_iter().flatten() {
            let is_active = self.dispatcher.active() == Some(id);
            let Some(consumer) = self.attached.get_mut(&id) else { continue };
            consumer.is_out_of_order |= !is_active && consumer.traffic.entries > 0;
            if consumer.is_active.replace(is_active) != Some(is_active) {
                cx.emit(Effect::SetActive(id, is_active));
            }
        }
    }
}

impl Consumer {
    fn dismiss(self, cx: &mut Context, id: ClientId, cause: Option<&Error>) {
        if let Some(cause) = cause {
            cx.emit(Effect::Evict(id, cause.clone()));
        }
        if let Some(ticket) = self.fetch {
            cx.reply(ticket, Err(cause.cloned().unwrap_or_else(not_attached)));
        }
    }
}

/// Of a sticky range that has been checked.
fn slots(range: &RangeInclusive<i64>) -> RangeInclusive<u16> {
    *range.start() as u16..=*range.end() as u16
}

/// As Pulsar spells it.
pub fn type_name(kind: SubscriptionType) -> &'static str {
    match kind {
        SubscriptionType::Exclusive => "Exclusive",
        SubscriptionType::Shared => "Shared",
        SubscriptionType::Failover => "Failover",
        SubscriptionType::KeyShared => "Key_Shared",
        SubscriptionType::Stream => "Stream",
    }
}
