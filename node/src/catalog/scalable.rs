//! Changes to a scalable topic's layout. Each is one transaction.

use std::time::Duration;

use geminga_proto::v1::ScalableLayout;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, unix_millis};
use geminga_raft::{FeatureLevel, Txn};
use geminga_storage::Ledger;

use super::deletion::mark_deleted;
use super::{Catalog, or_report};
use crate::clock::ago;
use crate::model::{SegmentKey, Topic, records};

/// An intent this old may be removed by anybody. That only makes its migration start again.
const INTENT_LIFE: Duration = Duration::from_secs(10);
/// An older one matters only to a sender that has been out of touch since before its segment was sealed.
const MAX_PRUNED_MARKS: usize = 256;

impl Catalog {
    /// For a new layout. An older node would drop them, and they can be added later.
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
        // The trim that emptied it saved that.
        let pruned_publish_time = self
            .summary(key)?
            .0
            .last_publish
            .unwrap_or_default()
            .time
            .max(topic.record.pruned_publish_time);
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
        let txn =
            Txn::new().if_version(topic.key(), topic.stat.version).if_absent(key.compaction_key());
        Ok(Some(mark_deleted(
            txn.put(topic.key(), record.to_stored()).delete(key.owner_key()),
            key.home(),
            Some(key.id),
        )))
    }

    /// Holds off classic clients, and returns the intent's version. It waits for any
    /// other migration of the topic to end.
    pub async fn declare_migration(&self, name: &TopicName) -> Result<(Topic, u64)> {
        self.metadata.catch_up().await;
        loop {
            let topic = self.existing(name)?;
            self.check_migratable(&topic)?;
            let key = topic.migration_key();
            let txn = Txn::new()
                .if_created(topic.key(), topic.stat.created)
                .if_absent(&key)
                .put(&key, []);
            if let Ok(stat) = self.metadata.commit(txn).await? {
                return Ok((self.existing(name)?, stat.version));
            }
            self.clear_lapsed_migration(&topic).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn clear_lapsed_migration(&self, topic: &Topic) -> Result<()> {
        match self
            .metadata
            .get(&topic.migration_key())
            .filter(|intent| intent.stat.ctime <= ago(INTENT_LIFE))
        {
            Some(intent) => self.withdraw_migration(topic, intent.stat.version).await,
            None => Ok(()),
        }
    }

    pub async fn withdraw_migration(&self, topic: &Topic, intent: u64) -> Result<()> {
        let key = topic.migration_key();
        self.metadata.commit(Txn::new().if_version(&key, intent).delete(&key)).await.map(drop)
    }

    /// The one compare-and-swap. It holds only if the intent has stood all along.
    pub async fn migrate(&self, name: &TopicName, intent: u64) -> Result<Topic> {
        let migrated = |topic: &Topic| {
            self.check_migratable(topic)?;
            let (key, Topic { mut record, stat, .. }) = (topic.migration_key(), topic.clone());
            if self.metadata.get(&key).is_none_or(|stored| stored.stat.version != intent) {
                return Err(Error::unavailable("the migration took too long"));
            }
            let mut layout = self.with_buckets(ScalableLayout::migrated(
                topic.name.to_string(),
                record.partitions,
                stat.ctime,
                unix_millis(),
            ));
            layout.properties = std::mem::take(&mut record.properties);
            let mut txn = Txn::new().if_version(&key, intent).delete(&key);
            for segment in topic.segments() {
                txn = txn.if_unchanged(
                    segment.record_key(),
                    self.metadata.get(&segment.record_key()).as_ref(),
                );
                if self.sealed_since(&segment)?.is_some() {
                    return Err(Error::new(
                        ErrorKind::Terminated,
                        format!("{} is terminated", segment.name()),
                    ));
                }
            }
            Ok((records::Topic { partitions: 0, layout: Some(layout), ..record }, txn))
        };
        self.reshape(name, migrated).await
    }

    fn check_migratable(&self, topic: &Topic) -> Result<()> {
        topic.require_whole()?;
        let replicated =
            self.subscriptions_to_inherit(topic).into_iter().find(|(_, it)| it.is_replicated);
        match (topic.name.domain(), replicated) {
            (Domain::Scalable, _) => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{} is scalable already", topic.name),
            )),
            (Domain::NonPersistent, _) => {
                Err(Error::invalid("a non-persistent topic cannot be migrated"))
            }
            _ if self.is_importing(topic)? => {
                Err(Error::busy(format!("{} is being imported", topic.name)))
            }
            (_, Some((name, _))) => Err(Error::busy(format!(
                "subscription {name:?} is replicated, which a scalable topic's cannot be"
            ))),
            _ => Ok(()),
        }
    }
}
