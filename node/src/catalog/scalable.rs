//! Changes to a scalable topic's layout. Each is one transaction.

use std::time::Duration;

use geminga_proto::v1::ScalableLayout;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Result, TopicName};
use geminga_raft::{FeatureLevel, Txn};
use geminga_storage::Ledger;

use super::deletion::mark_deleted;
use super::{Catalog, or_report};
use crate::clock::ago;
use crate::model::{SegmentKey, Topic, records};

/// How many marks of pruned segments a topic keeps. An older one matters only to a sender that has been
/// out of touch since before its segment was sealed.
const MAX_PRUNED_MARKS: usize = 256;

impl Catalog {
    /// Gives a new layout its buckets, unless an older node would drop them. They can be added later.
    pub fn with_buckets(&self, mut layout: ScalableLayout) -> ScalableLayout {
        if self.metadata.has_level(FeatureLevel::V2) {
            layout.add_buckets();
        }
        layout
    }

    /// Returns the topic as it then is.
    pub async fn change_layout(
        &self,
        name: &TopicName,
        change: impl Fn(&mut ScalableLayout) -> Result<()>,
    ) -> Result<Topic> {
        let changed = |topic: &Topic| {
            let mut layout = topic.layout()?.clone();
            change(&mut layout)?;
            Ok((records::Topic { layout: Some(layout), ..topic.record.clone() }, Txn::new()))
        };
        self.reshape(name, changed).await
    }

    /// Whether the segment's owner has closed its log for good, and since when.
    pub fn sealed_since(&self, key: &SegmentKey) -> Result<Option<u64>> {
        let record = self.read::<records::Segment>(&key.record_key())?;
        Ok(record.filter(|(record, _)| record.is_sealed).map(|(_, stat)| stat.mtime))
    }

    pub fn is_drained(&self, key: &SegmentKey, subscription: &str) -> bool {
        let key = key.subscription_key(subscription);
        let record = or_report("groups", &key, self.read::<records::Subscription>(&key));
        record.flatten().is_some_and(|(record, _)| record.is_drained)
    }

    /// The transaction that removes a sealed segment, if retention has emptied it, it follows no
    /// other, and it has been sealed for `delay`. None of that can be undone.
    pub fn pruning(&self, key: &SegmentKey, delay: Duration) -> Result<Option<Txn>> {
        if self.sealed_since(key)?.is_none_or(|time| time > ago(delay))
            || !Ledger::list(&self.metadata, &key.data_log_prefix())?.is_empty()
            || self.metadata.get(&key.compaction_key()).is_some()
        {
            return Ok(None);
        }
        let topic = self.topic_of(key)?;
        let mut layout = topic.layout()?.clone();
        let segment = layout.segment(key.id)?;
        if layout.segments.iter().any(|earlier| earlier.precedes(segment)) {
            return Ok(None);
        }
        let (first_slot, last_slot) = (segment.first_slot, segment.last_slot);
        layout.prune(key.id);
        // The trim that emptied the segment saved its last publish time in the summary.
        let last_publish = self.summary(key)?.0.last_publish.unwrap_or_default();
        let pruned_publish_time = last_publish.time.max(topic.record.pruned_publish_time);
        let marks = self
            .read::<records::Segment>(&key.record_key())?
            .map(|(it, _)| it.marks)
            .unwrap_or_default();
        let mut pruned_marks = topic.record.pruned_marks.clone();
        pruned_marks.extend(marks.into_iter().map(|(stream, mark)| records::SlotsMark {
            stream,
            mark: Some(mark),
            first_slot,
            last_slot,
        }));
        pruned_marks.drain(..pruned_marks.len().saturating_sub(MAX_PRUNED_MARKS));
        let record = records::Topic {
            layout: Some(layout),
            pruned_publish_time,
            pruned_marks,
            ..topic.record.clone()
        };
        let txn = Txn::new()
            .if_version(topic.key(), topic.stat.version)
            .if_absent(key.compaction_key())
            .put(topic.key(), record.to_stored())
            .delete(key.owner_key());
        Ok(Some(mark_deleted(txn, key.home(), Some(key.id))))
    }
}
