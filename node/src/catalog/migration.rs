//! Making a regular topic scalable. An *intent* first holds off the clients that could not carry on, and
//! one transaction then gives the topic its layout, if that intent still stands.

use std::time::Duration;

use geminga_proto::v1::ScalableLayout;
use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, unix_millis};
use geminga_raft::Txn;

use super::Catalog;
use crate::clock::ago;
use crate::model::{Topic, records};

/// An intent this old may be removed by anybody. That only makes its migration start again.
const INTENT_LIFE: Duration = Duration::from_secs(10);

impl Catalog {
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
        let intent = self.metadata.get(&topic.migration_key());
        match intent.filter(|it| it.stat.ctime <= ago(INTENT_LIFE)) {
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
            let key = topic.migration_key();
            let Topic { mut record, stat, .. } = topic.clone();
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
