//! Key order across the segments of a scalable topic. A sealed segment records in each
//! subscription's key when that has acked all of it, and its successors wait for this.

use std::sync::Arc;

use geminga_proto::v1::SubscriptionType;

use super::subscription::Durability;
use super::{Consumers, Subscriptions};
use crate::segment::context::Context;
use crate::segment::pending::{AfterState, AfterWrite};
use crate::segment::{Effect, MetadataWrite};

impl Consumers {
    /// Shared subscriptions keep no order, and readers follow the layout themselves.
    pub(super) fn hold_back_if_ordered(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        is_durable: bool,
    ) {
        self.is_held_back = is_durable
            && self.dispatcher.kind != SubscriptionType::Shared
            && !cx.topic.lineage.predecessors.is_empty();
        if self.is_held_back {
            cx.emit(Effect::AwaitPredecessors(name.clone()));
        }
    }
}

impl Subscriptions {
    pub fn is_held_back(&self, name: &str) -> bool {
        self.get(name).and_then(|it| it.consumers.as_ref()).is_some_and(|it| it.is_held_back)
    }

    pub fn release(&mut self, name: &Arc<str>) {
        if let Some(consumers) = self.by_name.get_mut(name).and_then(|it| it.consumers.as_mut()) {
            consumers.is_held_back = false;
            self.to_dispatch.push(name.clone());
        }
    }

    pub fn note_all_drained(&mut self, cx: &mut Context) {
        if cx.topic.lineage.has_successors {
            let names = Vec::from_iter(self.by_name.keys().cloned());
            names.iter().for_each(|name| self.note_drained(cx, name));
        }
    }

    /// Has the subscription's key say whether it has drained this segment, once its cursor is
    /// durable.
    pub(super) fn note_drained(&mut self, cx: &mut Context, name: &Arc<str>) {
        if !cx.topic.lineage.has_successors {
            return;
        }
        let Some(subscription) = self.by_name.get_mut(name) else { return };
        let is_drained = cx.data.is_sealed() && subscription.is_caught_up(&cx.data);
        let Durability::Durable { is_drained: noted, .. } = &mut subscription.durability else {
            return;
        };
        if std::mem::replace(noted, is_drained) == is_drained {
            return;
        }
        // Dispatch passes what it cannot deliver in memory only, which a reload would undo.
        if is_drained && cx.data.compacted.is_some() {
            cx.save(subscription.to_records());
        }
        let (name, number) = (name.clone(), subscription.number);
        cx.after_state(AfterState::StoreDrained { name, number, is_drained });
    }

    pub fn store_drained(
        &mut self,
        cx: &mut Context,
        name: Arc<str>,
        number: u64,
        is_drained: bool,
    ) {
        if let Some(Durability::Durable { record, .. }) =
            self.numbered(&name, number).map(|it| &mut it.durability)
        {
            record.is_drained = is_drained;
            cx.write_metadata(
                MetadataWrite::UpdateSubscription(name, record.clone()),
                AfterWrite::Nothing,
            );
        }
    }
}
