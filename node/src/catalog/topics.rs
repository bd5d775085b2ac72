//! Finding, creating, changing and listing topics.

use std::collections::BTreeSet;

use geminga_proto::v1::{Policies, ScalableLayout};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, ErrorKind, Namespace, Result, TopicName, unix_millis};
use geminga_raft::{FeatureLevel, Stat, Txn};

use super::{Catalog, counts_as, exists, or_report, replacing, with_quorum};
use crate::model::keys::{Key, Prefix};
use crate::model::records::{self, Summary};
use crate::model::{Properties, SegmentKey, Topic, auto_scale, check_partitions, links, missing};

impl Catalog {
    /// The topic as the local replica has it.
    pub fn cached(&self, name: &TopicName) -> Result<Option<Topic>> {
        let found = self.read::<records::Topic>(&Key::topic(name).to_string())?;
        found.map_or(Ok(None), |(record, stat)| Topic::new(name, record, stat))
    }

    pub(super) fn existing(&self, name: &TopicName) -> Result<Topic> {
        self.cached(name)?.ok_or_else(|| missing(name))
    }

    /// The topic as of now, by a linearizable read.
    pub async fn current(&self, name: &TopicName) -> Result<Topic> {
        self.metadata.catch_up().await;
        self.existing(name)
    }

    /// The cached topic. Its absence is confirmed with the leader.
    pub async fn find(&self, name: &TopicName) -> Result<Topic> {
        match self.cached(name)? {
            Some(topic) => Ok(topic),
            None => self.current(name).await,
        }
    }

    /// The topic, unless `topic_id` is set and says that it is another of the same name.
    pub async fn find_with_id(&self, name: &TopicName, topic_id: u64) -> Result<Topic> {
        let is_wanted = |topic: &Topic| topic_id == 0 || topic.stat.created == topic_id;
        if let Some(topic) = self.cached(name)?.filter(is_wanted) {
            return Ok(topic);
        }
        let topic = with_quorum(self.current(name)).await?;
        Some(topic).filter(is_wanted).ok_or_else(|| Error::not_found(format!("{name} was deleted")))
    }

    /// With a `topic://` name, `partitions` is the number of segments.
    pub async fn create(
        &self,
        name: &TopicName,
        partitions: u32,
        properties: Properties,
    ) -> Result<()> {
        check_partitions(partitions)?;
        let mut record = match name.domain() {
            Domain::Scalable => records::Topic {
                layout: Some(
                    self.with_buckets(ScalableLayout::new(partitions.max(1), unix_millis())?),
                ),
                ..Default::default()
            },
            _ => records::Topic { partitions, ..Default::default() },
        };
        *record.properties_mut() = properties;
        self.create_as(name, record).await
    }

    pub async fn create_as(&self, name: &TopicName, record: records::Topic) -> Result<()> {
        if name.partition().is_some() {
            return Err(Error::invalid(format!(
                "cannot create {name}: such names are kept for partitions"
            )));
        }
        if name.has_inner_partition_infix() {
            // An older node could neither serve the topic nor list its namespace.
            self.metadata
                .require_level(FeatureLevel::V2, "a topic with -partition- inside its name")?;
        }
        self.check_topic_properties(&record)?;
        let key = Key::topic(name).to_string();
        self.metadata.catch_up().await;
        loop {
            let (version, creation_time) = match self.read::<records::Topic>(&key)? {
                None => (0, 0),
                // The key keeps its id, and so the schemas that were uploaded for the name.
                Some((old, stat)) if old.is_reserved && !record.is_reserved => {
                    (stat.version, unix_millis())
                }
                Some(_) => return Err(exists(name)),
            };
            let stored = records::Topic { creation_time, ..record.clone() }.to_stored();
            let txn = self.adding_topic_to(name.namespace())?.if_version(&key, version);
            let claim = match self.claim_topics(name.namespace(), counts_as(&record)).await {
                // It may be this very topic that has taken the last place meanwhile.
                Err(_) if self.metadata.get(&key).map_or(0, |it| it.stat.version) != version => {
                    continue;
                }
                claim => claim?,
            };
            let txn = txn.and(claim.condition.clone()).put(&key, stored);
            if let Ok(stat) = self.metadata.commit(txn).await? {
                claim.on_committed(stat);
                return Ok(());
            }
        }
    }

    pub async fn grow(&self, name: &TopicName, partitions: u32) -> Result<()> {
        self.check_room()?;
        check_partitions(partitions)?;
        let grown = |topic: &Topic| {
            let had = topic.partitions();
            if had == 0 || partitions < had {
                return Err(Error::invalid(format!(
                    "{name} has {had} partitions, and only a partitioned topic can gain more"
                )));
            }
            // An older node would drop the count when it next wrote the record.
            let is_counted = partitions > had && self.metadata.has_level(FeatureLevel::V2);
            let growths = topic.record.growths + u32::from(is_counted);
            Ok((records::Topic { partitions, growths, ..topic.record.clone() }, Txn::new()))
        };
        self.reshape(name, grown).await.map(drop)
    }

    /// The durable subscriptions of any of its segments.
    pub fn subscriptions(&self, topic: &Topic) -> BTreeSet<String> {
        topic.segments().iter().flat_map(|key| self.subscriptions_of(key)).collect()
    }

    /// Without the cursors of its links.
    pub fn subscriptions_of(&self, segment: &SegmentKey) -> Vec<String> {
        let mut names = self.names_under(&segment.subscriptions_prefix());
        names.retain(|name| links::peer_of(name).is_none());
        names
    }

    pub async fn update_topic_policies(
        &self,
        name: &TopicName,
        change: impl Fn(Policies) -> Policies,
    ) -> Result<()> {
        self.update_topic(name, |it| it.policies = Some(change(it.policies.unwrap_or_default())))
            .await
    }

    pub async fn update_topic(
        &self,
        name: &TopicName,
        change: impl Fn(&mut records::Topic),
    ) -> Result<()> {
        self.change(|| {
            let mut topic = self.existing(name)?;
            topic.require_whole()?;
            change(&mut topic.record);
            Ok(replacing(topic.key(), topic.stat.version, &topic.record))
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

    /// Whether the topic has been deleted, or the segment pruned, by the local replica.
    pub fn is_gone(&self, key: &SegmentKey) -> bool {
        self.topic_of(key).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// The topic's policies over its namespace's, by the local replica. Fails once the topic is deleted.
    pub fn policies_in_force(&self, key: &SegmentKey) -> Result<Policies> {
        self.policies_of(&self.topic_of(key)?)
    }

    pub fn policies_of(&self, topic: &Topic) -> Result<Policies> {
        let inherited = self.namespace_policies(topic.name.namespace())?;
        let mut own = topic.record.policies.unwrap_or_default();
        own.auto_scale = own.auto_scale.map(|it| auto_scale::inheriting(it, inherited.auto_scale));
        Ok(own.or(inherited))
    }

    /// With the `Stat` of its key. A segment that has never been closed has none.
    pub fn summary(&self, key: &SegmentKey) -> Result<(Summary, Option<Stat>)> {
        let (summary, stat) = self.read(&key.summary_key())?.unzip();
        let is_empty = || self.metadata.list_page(&key.data_log_prefix(), "", 1).is_empty();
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
        self.metadata.catch_up().await;
        self.namespace_stat(namespace)?;
        Ok(self.cached_topics("listing", namespace, after).take(limit).collect())
    }

    /// The same, by the local replica. Those that cannot be read are reported as `job`'s.
    pub fn cached_topics(
        &self,
        job: &'static str,
        namespace: &Namespace,
        after: &str,
    ) -> impl Iterator<Item = Topic> + use<> {
        let prefix = Prefix::Topics(namespace.as_str()).to_string();
        (self.walk(prefix.clone()).after(&(prefix + after)))
            .filter_map(move |(key, stored)| or_report(job, &key, Topic::decode(&key, &stored))?)
    }
}
