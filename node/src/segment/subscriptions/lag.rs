//! Says what holds a subscription's backlog up.

use std::time::Duration;

use geminga_proto::v1::explanation::Finding;
use geminga_proto::{MessageId, build};

use super::Subscription;
use super::dispatcher::Hindrance;
use crate::model::policies::describe_rate;
use crate::model::time::rfc3339;
use crate::model::{Now, SegmentKey};
use crate::segment::View;
use crate::segment::context::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LagCause {
    NoConsumer,
    ParentSegment,
    UnackedLimit,
    RateLimit,
    NoPermits,
    DrainingKey,
    StuckMessage,
    OpenTransaction,
    Delay,
}

/// An entry's offset, and a message's index in it.
pub type MessageAt = (u64, u32);

impl LagCause {
    pub const NONE_ATTACHED: &str = "No consumer is attached.";

    pub fn name(self) -> &'static str {
        match self {
            Self::NoConsumer => "NO_CONSUMER",
            Self::ParentSegment => "PARENT_SEGMENT",
            Self::UnackedLimit => "UNACKED_LIMIT",
            Self::RateLimit => "RATE_LIMIT",
            Self::NoPermits => "NO_PERMITS",
            Self::DrainingKey => "DRAINING_KEY",
            Self::StuckMessage => "STUCK_MESSAGE",
            Self::OpenTransaction => "OPEN_TRANSACTION",
            Self::Delay => "DELAY",
        }
    }

    pub fn found_in(self, segment: &SegmentKey, reason: String) -> Finding {
        build!(Finding { cause: self.name().to_owned(), reason, topic: segment.name().to_string() })
    }
}

impl Hindrance {
    pub fn stuck_for(self, now: Now) -> Option<Duration> {
        let Self::StuckMessage { since, .. } = self else { return None };
        Some(now.steady.saturating_sub(since))
    }

    pub fn cause(self) -> LagCause {
        match self {
            Self::NoConsumer | Self::UnownedKey { .. } => LagCause::NoConsumer,
            Self::ParentSegment => LagCause::ParentSegment,
            Self::UnackedLimit(_) => LagCause::UnackedLimit,
            Self::RateLimit => LagCause::RateLimit,
            Self::NoPermits(_) => LagCause::NoPermits,
            Self::DrainingKey { .. } => LagCause::DrainingKey,
            Self::StuckMessage { .. } => LagCause::StuckMessage,
            Self::OpenTransaction { .. } => LagCause::OpenTransaction,
            Self::Delay { .. } => LagCause::Delay,
        }
    }
}

impl Subscription {
    /// One that has been handed back counts too, while it waits to be sent again.
    fn oldest_sent_now(&self) -> Option<MessageAt> {
        let held = self.consumers.as_ref()?.dispatcher.oldest_held(self.cursor.first_unacked());
        let oldest = held.into_iter().chain(self.redeliveries.keys().next().copied()).min();
        oldest.map(|offset| self.first_unacked_of(offset))
    }

    fn first_unacked_of(&self, offset: u64) -> MessageAt {
        (offset, self.cursor.unacked_in(offset).and_then(|left| left.first()).unwrap_or(0))
    }

    /// The time runs on while the message is with nobody, as when it makes its consumers crash.
    pub(super) fn note_oldest_sent(&mut self, now: Now) {
        if let Some(oldest) = self.oldest_sent_now()
            && self.oldest_sent.is_none_or(|(known, _)| known != oldest)
        {
            self.oldest_sent = Some((oldest, now.steady));
        }
    }

    /// What stops delivery comes before what only holds single messages.
    pub fn hindrances(&self, cx: &Context) -> Vec<Hindrance> {
        let view = self.consumers.as_ref().map_or_else(|| cx.data.view(), |it| it.view(&cx.data));
        if cx.is_volatile()
            || view.clone().past_open_transactions().next_unacked(&self.cursor, 0).is_none()
        {
            return Vec::new();
        }
        let dispatcher = match &self.consumers {
            None => return vec![Hindrance::NoConsumer],
            Some(consumers) if consumers.is_held_back => return vec![Hindrance::ParentSegment],
            Some(consumers) => &consumers.dispatcher,
        };
        let unread = view.next_unacked(&self.cursor, dispatcher.next_offset());
        let mut found =
            dispatcher.hindrances(unread.is_some_and(|it| self.pending.blocker_of(it).is_none()));
        found.extend(self.open_transaction(cx, &view, unread));
        // A reader need never ack.
        if let Some((oldest @ (offset, _), since)) = self.oldest_sent.filter(|_| self.is_durable())
            && self.oldest_sent_now() == Some(oldest)
            && view.is_unacked(&self.cursor, offset)
            && self.pending.left_of(offset).is_none()
            && cx.now.steady.saturating_sub(since) >= cx.config.stuck_after
        {
            let holder = dispatcher.holder_of(offset);
            found.push(Hindrance::StuckMessage { offset, holder, since });
        }
        found.extend(dispatcher.next_due().map(|next_due| Hindrance::Delay { next_due }));
        found
    }

    /// One that keeps messages from being sent, or else one that has acked the oldest.
    fn open_transaction(
        &self,
        cx: &Context,
        view: &View,
        unread: Option<u64>,
    ) -> Option<Hindrance> {
        let held_back =
            view.clone().past_open_transactions().next_unacked(&self.cursor, view.end());
        if let Some((offset, id)) =
            held_back.filter(|_| unread.is_none()).zip(cx.data.sends.oldest())
        {
            return Some(Hindrance::OpenTransaction { id, offset, has_acked: false });
        }
        let offset = view.next_unacked(&self.cursor, 0)?;
        let (id, _) = self.pending.holders_of(offset).next()?;
        Some(Hindrance::OpenTransaction { id, offset, has_acked: true })
    }

    /// With the message that it names, whose key has yet to be read.
    pub fn describe(&self, cx: &Context, hindrance: &Hindrance) -> (Finding, Option<MessageAt>) {
        let (offset, consumer) = match *hindrance {
            Hindrance::UnownedKey { offset, .. } => (Some(offset), None),
            Hindrance::UnackedLimit(consumer) => (None, consumer),
            Hindrance::NoPermits(consumer) => (None, Some(consumer)),
            Hindrance::DrainingKey { offset, holder } => (Some(offset), Some(holder)),
            Hindrance::StuckMessage { offset, holder, .. } => (Some(offset), holder),
            // One that is held back must not be read out yet.
            Hindrance::OpenTransaction { offset, has_acked, .. } => {
                (has_acked.then_some(offset), None)
            }
            _ => (None, None),
        };
        let message = offset.map(|offset| self.first_unacked_of(offset));
        let id = |(offset, index): MessageAt| {
            let position = cx.data.compacted_view().position(offset)?;
            Some(MessageId::new(cx.key.id, position, index, 0).to_string())
        };
        let consumer = consumer.and_then(|id| self.consumers.as_ref()?.attached.get(&id));
        let mut finding = hindrance.cause().found_in(&cx.key, self.reason(cx, *hindrance));
        finding.message_id = message.and_then(id);
        finding.consumer_name = consumer.map(|it| it.options.shown_name());
        finding.consumer_address = consumer.map(|it| it.options.client.address.clone());
        if let Hindrance::OpenTransaction { id, .. } = hindrance {
            finding.transaction = Some(id.to_string());
        }
        (finding, message)
    }

    fn reason(&self, cx: &Context, hindrance: Hindrance) -> String {
        let Some(dispatcher) = self.consumers.as_ref().map(|it| &it.dispatcher) else {
            return LagCause::NONE_ATTACHED.to_owned();
        };
        match hindrance {
            Hindrance::NoConsumer => LagCause::NONE_ATTACHED.to_owned(),
            Hindrance::UnownedKey { slot, .. } => {
                format!(
                    "No consumer's sticky ranges have slot {slot}, where this message's key is."
                )
            }
            Hindrance::ParentSegment => "It waits until an older segment is drained.".to_owned(),
            Hindrance::UnackedLimit(Some(id)) => format!(
                "The consumer has {} messages unacked, and is sent no more until it acks some \
                 (max-unacked-per-consumer).",
                dispatcher.member(id).map_or(0, |it| it.unacked)
            ),
            Hindrance::UnackedLimit(None) => format!(
                "The consumers have {} messages unacked between them, and are sent no more until \
                 they ack some (max-unacked-per-subscription).",
                dispatcher.members().map(|it| it.unacked).sum::<u64>()
            ),
            Hindrance::RateLimit => {
                let own = cx.topic.policies.subscription_dispatch_rate;
                let (rate, policy) = match self.throttle.shut_until(own) {
                    Some(_) => (own, "subscription-dispatch-rate"),
                    None => (cx.topic.policies.dispatch_rate, "dispatch-rate"),
                };
                let rate = describe_rate(rate.unwrap_or_default());
                format!("Delivery is at its limit of {rate} ({policy}).")
            }
            Hindrance::NoPermits(_) => {
                "The consumer has asked for no more: its application is busy, or has stopped."
                    .to_owned()
            }
            Hindrance::DrainingKey { .. } => {
                "A key has moved to another consumer, which gets none of it until this one has \
                 acked what it holds."
                    .to_owned()
            }
            Hindrance::StuckMessage { offset, since, .. } => format!(
                "This message has been the oldest unacked one for {} s. Times handed back: {}.",
                cx.now.steady.saturating_sub(since).as_secs(),
                self.redeliveries.get(&offset).unwrap_or(&0)
            ),
            Hindrance::OpenTransaction { id, has_acked: false, .. } => {
                format!("Transaction {id} is open, and holds back every message after its first.")
            }
            Hindrance::OpenTransaction { id, .. } => {
                format!("This message is acked in transaction {id}, which is open.")
            }
            Hindrance::Delay { next_due } => format!(
                "Delayed messages wait for their time: {}. The next is due at {}.",
                dispatcher.delayed_count(),
                rfc3339(next_due)
            ),
        }
    }
}
