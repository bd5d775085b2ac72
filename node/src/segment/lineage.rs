//! A segment's place in a scalable topic: sealing it, and holding an ordered subscription back
//! until it has drained the segments that this one follows.

use std::sync::Arc;

use geminga_proto::v1::SubscriptionType;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use super::cursor::Cursor;
use super::route::Partitioning;
use super::subscription::Subscription;
use super::{ClientInfo, Segment};
use crate::broker::{Admin, Broker, SegmentKey, Topic, migrated};
use crate::records;

/// What the layout says, as of the last tick or attachment.
#[derive(Default)]
pub struct Lineage {
    is_scalable: bool,
    /// It has successors.
    pub is_sealed: bool,
    /// A split, a merge or a migration made it, even if its predecessors have been pruned since.
    pub is_successor: bool,
    predecessors: Vec<SegmentKey>,
    pub partitioning: Option<Partitioning>,
}

impl Lineage {
    pub fn has_predecessors(&self) -> bool {
        !self.predecessors.is_empty()
    }

    pub fn of(topic: &Topic, id: u64) -> Self {
        let partitioning = Partitioning::of(topic, id);
        let Some((layout, own)) =
            topic.record.layout.as_ref().and_then(|it| Some((it, it.segment(id).ok()?)))
        else {
            return Self { partitioning, ..Self::default() };
        };
        let predecessors = layout.segments.iter().filter(|earlier| earlier.precedes(own));
        Self {
            is_scalable: true,
            is_sealed: !own.is_active(),
            is_successor: own.created_epoch > 0,
            predecessors: predecessors.map(|it| topic.segment_key(it.id)).collect(),
            partitioning,
        }
    }
}

/// A segment is loaded only once those that it follows take no more writes. So loading one
/// completes a split or a migration that was cut short.
pub async fn seal_predecessors(broker: &Arc<Broker>, topic: &Topic, id: u64) -> Result<()> {
    let Some(layout) = &topic.record.layout else { return Ok(()) };
    let own = layout.segment(id)?;
    Admin::new(broker.clone()).seal_segments(topic, |earlier| earlier.precedes(own)).await
}

/// A bug that tests plant, to show that their checker catches it. Release builds lack it.
fn releases_early() -> bool {
    cfg!(debug_assertions) && std::env::var_os("PLANT_EARLY_RELEASE").is_some()
}

impl Segment {
    /// Acts on a change of the layout.
    pub(super) fn follow_layout(&mut self) {
        if self.lineage.is_sealed && !self.is_terminating {
            self.seal(|_| {});
        }
        if self.lineage.is_scalable {
            let cause = migrated(&self.key.topic);
            self.subscriptions
                .values_mut()
                .for_each(|subscription| subscription.evict_legacy(&cause));
        }
    }

    pub(super) fn check_protocol(&self, client: &ClientInfo) -> Result<()> {
        if client.is_legacy && self.broker.metadata.get(&self.key.migration_key()).is_some() {
            return Err(Error::unavailable("the topic is being migrated"));
        }
        // Read after the intent, which a migration removes as it commits.
        match client.is_legacy && self.broker.catalog.topic_of(&self.key)?.is_scalable() {
            true => Err(migrated(&self.key.topic)),
            false => Ok(()),
        }
    }

    /// Shared subscriptions keep no order, and readers follow the layout themselves.
    pub(super) fn is_held_back(&mut self, name: &str) -> bool {
        let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| it.is_durable())
        else {
            return false;
        };
        let Some(session) = subscription.session.as_mut().filter(|it| !it.is_released) else {
            return false;
        };
        let is_drained = |key| self.broker.catalog.is_drained(key, name);
        session.is_released = session.dispatcher.kind == SubscriptionType::Shared
            || self.lineage.predecessors.iter().all(is_drained)
            || releases_early();
        !session.is_released
    }

    pub(super) fn is_caught_up(&self, subscription: &Subscription) -> bool {
        let log = self.data.log.view();
        self.chunks.early.skip(subscription.cursor.next_unacked(log.start())..log.end())
            >= log.end()
            && !self.has_compacted_backlog(&subscription.cursor)
    }

    /// Whether messages are unacked that only the compacted copy still has. A subscription that
    /// does not read compacted passes them as soon as it has a consumer.
    fn has_compacted_backlog(&self, cursor: &Cursor) -> bool {
        let Some(compacted) = &self.compaction.current else { return false };
        let end = compacted.horizon.min(self.data.log.view().start());
        let mut offset = cursor.floor();
        while offset < end {
            let kept = compacted.next_kept(offset);
            if kept < end && !cursor.is_acked(kept) {
                return true;
            }
            offset = cursor.next_unacked(kept);
        }
        false
    }

    pub(super) fn note_all_drained(&mut self) {
        let names: Vec<_> =
            self.subscriptions.keys().filter(|_| self.lineage.is_sealed).cloned().collect();
        names.iter().for_each(|name| self.note_drained(name));
    }

    /// Records whether the subscription has drained this segment, once its cursor is durable.
    pub(super) fn note_drained(&mut self, name: &str) {
        let Some(subscription) =
            self.subscriptions.get(name).filter(|it| self.lineage.is_sealed && it.id().is_some())
        else {
            return;
        };
        let (is_drained, number, name) = (
            self.record.is_sealed && self.is_caught_up(subscription),
            subscription.number,
            name.to_owned(),
        );
        if self
            .subscriptions
            .get_mut(&*name)
            .is_none_or(|it| std::mem::replace(&mut it.is_drained, is_drained) == is_drained)
        {
            return;
        }
        // Dispatch passes what it cannot deliver in memory only, which a reload would undo.
        if is_drained && self.compaction.current.is_some() {
            self.save(self.subscriptions[&*name].to_records());
        }
        self.state.when_confirmed(move |segment| {
            let key = segment.key.subscription_key(&name);
            let is_there = segment.subscriptions.get(&*name).is_some_and(|it| it.number == number);
            if let (true, Ok(Some((record, _)))) =
                (is_there, segment.broker.catalog.read::<records::Subscription>(&key))
            {
                let txn = segment
                    .guard
                    .clone()
                    .put(key, records::Subscription { is_drained, ..record }.to_stored());
                segment.write_metadata(txn, |_, _| {});
            }
        });
    }
}
