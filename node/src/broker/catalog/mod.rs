//! Tenants, namespaces, topics and schemas in the metadata.
//!
//! ```text
//! /tenants/TENANT
//! /namespaces/TENANT/NS
//! TENANT/NS/topics/SCHEME/NAME
//! TENANT/NS/parts/ID/schemas/VERSION, groups/SUBSCRIPTION, migration
//! TENANT/NS/parts/ID/SEGMENT/owner, record, summary, compaction, subscriptions/NAME
//! TENANT/NS/parts/ID/SEGMENT/data/..., state/..., compacted/...      three logs
//! /doomed/TENANT/NS/parts/ID/                                        parts that await removal
//! ```
//!
//! `ID` is the revision that created the topic, so a later namesake inherits nothing. A scalable
//! topic has the `persistent` key of its name, so a migration changes one record.

mod grants;
mod reaper;
mod scalable;
mod schemas;
mod tenancy;
mod topic;

use std::collections::BTreeSet;

use std::sync::Arc;

use geminga_proto::v1::{Policies, ScalableLayout};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, ErrorKind, Namespace, Result, TopicName, unix_millis};
use geminga_raft::{Metadata, Record, Stat, Txn};

pub use grants::PERMISSIONS_KEY;
pub use reaper::is_ledger_key;
pub use topic::{SegmentKey, Topic};
use topic::{topic_key, topics_prefix};

use crate::memory::{self, Memory};
use crate::records::{self, Summary};

const MAX_PARTITIONS: u32 = 1024;
const LOGS: [&str; 3] = ["data", "state", "compacted"];

fn missing(what: impl std::fmt::Display) -> Error {
    Error::not_found(format!("{what} does not exist"))
}

fn exists(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("{what} already exists"))
}

#[derive(Clone)]
pub struct Catalog(pub Metadata, pub(super) Memory);

impl Catalog {
    pub fn new(metadata: Metadata, memory: Memory) -> Self {
        Self(metadata, memory)
    }

    /// Before a client adds to the metadata, which every node holds in memory. What exists already
    /// goes on working beyond the limit.
    pub fn check_room(&self) -> Result<()> {
        let limit = self.1.metadata_bytes();
        if self.0.bytes() < limit {
            return Ok(());
        }
        Err(Error::busy(format!(
            "the metadata has its limit of {limit} bytes ({}); delete topics, subscriptions or schemas",
            memory::SETTING
        )))
    }

    pub fn read<R: Versioned>(&self, key: &str) -> Result<Option<(R, Stat)>> {
        self.0.get(key).map(|stored| Ok((R::from_stored(&stored.value)?, stored.stat))).transpose()
    }

    /// What follows `prefix` in each key that starts with it.
    pub fn names_under(&self, prefix: &str) -> Vec<String> {
        self.0.list(prefix).into_iter().map(|(key, _)| key[prefix.len()..].to_owned()).collect()
    }

    /// Commits what `plan` makes of the current state, planning again after each conflict.
    async fn change(&self, plan: impl Fn() -> Result<Txn>) -> Result<()> {
        self.0.catch_up().await;
        while self.0.commit(plan()?).await?.is_err() {}
        Ok(())
    }

    /// The topic as the local replica has it.
    pub fn cached(&self, name: &TopicName) -> Result<Option<Topic>> {
        let found = self.read::<records::Topic>(&topic_key(name))?;
        Ok(found.and_then(|(record, stat)| Topic::new(name, record, stat)))
    }

    fn existing(&self, name: &TopicName) -> Result<Topic> {
        self.cached(name)?.ok_or_else(|| missing(name))
    }

    /// The topic as of now, by a linearizable read.
    pub async fn current(&self, name: &TopicName) -> Result<Topic> {
        self.0.catch_up().await;
        self.existing(name)
    }

    /// The cached topic. Its absence is confirmed with the leader.
    pub async fn find(&self, name: &TopicName) -> Result<Topic> {
        match self.cached(name)? {
            Some(topic) => Ok(topic),
            None => self.current(name).await,
        }
    }

    /// A partition is never created this way.
    pub async fn find_or_create(&self, name: &TopicName) -> Result<Topic> {
        if self.cached(name)?.is_none() && name.partition().is_none() {
            match self.create(name, 0).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        self.find(name).await
    }

    /// With a `topic://` name, `partitions` is the number of segments.
    pub async fn create(&self, name: &TopicName, partitions: u32) -> Result<()> {
        check_partitions(partitions)?;
        let record = match name.domain() {
            Domain::Scalable => records::Topic {
                layout: Some(ScalableLayout::new(partitions.max(1), unix_millis())?),
                ..Default::default()
            },
            _ => records::Topic { partitions, ..Default::default() },
        };
        self.create_as(name, record).await
    }

    pub async fn create_as(&self, name: &TopicName, record: records::Topic) -> Result<()> {
        if name.partition().is_some() {
            return Err(Error::invalid(format!(
                "cannot create {name}: such names are kept for partitions"
            )));
        }
        let (key, record) = (topic_key(name), record.to_stored());
        self.change(|| match self.cached(name)? {
            Some(_) => Err(exists(name)),
            None => Ok(self
                .adding_topic_to(name.namespace())?
                .if_absent(&key)
                .put(&key, record.clone())),
        })
        .await
    }

    pub async fn grow(&self, name: &TopicName, partitions: u32) -> Result<()> {
        self.check_room()?;
        check_partitions(partitions)?;
        self.change(|| {
            let topic = self.existing(name)?;
            let had = topic.partitions();
            if had == 0 || partitions < had {
                return Err(Error::invalid(format!(
                    "{name} has {had} partitions, and only a partitioned topic can gain more"
                )));
            }
            Ok(self.reshaped(&topic, records::Topic { partitions, ..topic.record.clone() }))
        })
        .await
    }

    /// The transaction that replaces a whole topic's record. New segments get its subscriptions
    /// there too, so that none misses a message. It checks the topic's version, which every change
    /// of those raises.
    fn reshaped(&self, topic: &Topic, record: records::Topic) -> Txn {
        let mut txn = Txn::new()
            .if_version(topic.key(), topic.stat.version)
            .put(topic.key(), record.to_stored());
        let (subscriptions, newest) =
            (self.subscriptions(topic), topic.segment_infos().last().map(|it| it.id));
        for key in (Topic { record, ..topic.clone() })
            .segments()
            .iter()
            .filter(|key| Some(key.id) > newest)
        {
            for (subscription, ordinal) in subscriptions.iter().zip(0..) {
                let record = records::Subscription { ordinal, ..Default::default() };
                txn = txn.put(key.subscriptions_prefix() + subscription, record.to_stored());
            }
        }
        txn
    }

    /// The durable subscriptions of any of its segments.
    pub fn subscriptions(&self, topic: &Topic) -> BTreeSet<String> {
        topic
            .segments()
            .iter()
            .flat_map(|key| self.names_under(&key.subscriptions_prefix()))
            .collect()
    }

    /// Owners' writes are conditional on the topic, so they stop here. The rest is removed later.
    pub async fn delete(&self, topic: &Topic) -> Result<()> {
        topic.require_whole()?;
        let outcome = self.0.commit(topic.deleted_in(Txn::new())).await?;
        outcome.map(drop).map_err(|_| missing(&topic.name))
    }

    pub async fn update_topic_policies(
        &self,
        name: &TopicName,
        change: impl Fn(Policies) -> Policies,
    ) -> Result<()> {
        self.change(|| {
            let topic = self.existing(name)?;
            topic.require_whole()?;
            let policies = Some(change(topic.record.policies.unwrap_or_default()));
            let record = records::Topic { policies, ..topic.record.clone() };
            Ok(Txn::new()
                .if_version(topic.key(), topic.stat.version)
                .put(topic.key(), record.to_stored()))
        })
        .await
    }

    /// The whole topic, by the local replica. Fails once that is deleted, or the segment pruned.
    pub fn topic_of(&self, key: &SegmentKey) -> Result<Topic> {
        let has_it = |topic: &Topic| {
            topic.record.layout.as_ref().is_none_or(|layout| layout.segment(key.id).is_ok())
        };
        let topic = self
            .cached(&key.topic.with_partition(None))?
            .filter(|topic| topic.stat.created == key.topic_id)
            .filter(has_it);
        topic.ok_or_else(|| Error::not_found("the topic was deleted"))
    }

    /// The topic's over its namespace's, by the local replica. Fails once the topic is deleted.
    pub fn policies_in_force(&self, key: &SegmentKey) -> Result<Policies> {
        self.policies_of(&self.topic_of(key)?)
    }

    pub fn policies_of(&self, topic: &Topic) -> Result<Policies> {
        Ok(topic
            .record
            .policies
            .unwrap_or_default()
            .or(self.namespace_policies(topic.name.namespace())?))
    }

    /// With the `Stat` of its key. A segment that has never been closed has none.
    pub fn summary(&self, key: &SegmentKey) -> Result<(Summary, Option<Stat>)> {
        let (summary, stat) = self.read(&key.summary_key())?.unzip();
        let is_empty = || self.0.list_page(&key.data_log_prefix(), "", 1).is_empty();
        let empty =
            || Summary { measures: is_empty().then(Default::default), ..Summary::default() };
        Ok((summary.unwrap_or_else(empty), stat))
    }

    /// Up to `limit` topics whose page tokens sort after `after`, by a linearizable read.
    pub async fn list(
        &self,
        namespace: &Namespace,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Topic>> {
        self.0.catch_up().await;
        self.namespace_policies(namespace)?;
        self.cached_page(namespace, after, limit)
    }

    /// The same, by the local replica.
    pub fn cached_page(
        &self,
        namespace: &Namespace,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Topic>> {
        let (prefix, infix) = (topics_prefix(namespace), format!("://{namespace}/"));
        let decode = |(key, stored): (Arc<str>, Record)| {
            let name = key[prefix.len()..].replacen('/', &infix, 1).parse()?;
            Topic::new(&name, Versioned::from_stored(&stored.value)?, stored.stat)
                .ok_or_else(|| missing(name))
        };
        self.0
            .list_page(&prefix, &format!("{prefix}{after}"), limit)
            .into_iter()
            .map(decode)
            .collect()
    }

    /// The full name of every plain topic and every partition, as Pulsar lists them.
    pub async fn list_segments(
        &self,
        namespace: &Namespace,
        domains: &[Domain],
    ) -> Result<Vec<String>> {
        let topics = self.list(namespace, "", usize::MAX).await?;
        let listed = topics.iter().filter(|topic| domains.contains(&topic.name.domain()));
        Ok(listed.flat_map(Topic::segments).map(|key| key.name().to_string()).collect())
    }
}

fn check_partitions(count: u32) -> Result<()> {
    match count {
        0..=MAX_PARTITIONS => Ok(()),
        _ => Err(Error::invalid(format!("a topic may have at most {MAX_PARTITIONS} partitions"))),
    }
}
