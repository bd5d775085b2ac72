//! Topics in the metadata, and the keys of everything that belongs to them.
//!
//! ```text
//! tenant/ns/topics/NAME                           the topic
//! tenant/ns/segments/CREATED/ID/owner             who serves the segment
//! tenant/ns/segments/CREATED/ID/subscriptions/S   a subscription
//! tenant/ns/segments/CREATED/ID/data/...          the log of entries
//! tenant/ns/segments/CREATED/ID/state/...         the log of cursors and producers
//! ```
//!
//! `CREATED` is the revision that created the topic, so a later namesake inherits nothing.

use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, ErrorKind, Namespace, Result, TopicName};
use geminga_raft::{Metadata, Stat, Txn};

use crate::records;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub record: records::Topic,
    pub stat: Stat,
}

/// One log and its cursors: the unit of ownership.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SegmentKey {
    pub topic: TopicName,
    pub id: u64,
    prefix: String,
}

impl Topic {
    pub fn segments(&self) -> impl Iterator<Item = SegmentKey> {
        self.segment(0).into_iter()
    }

    pub fn segment(&self, id: u64) -> Result<SegmentKey> {
        if id != 0 {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{} has no segment {id}", self.name),
            ));
        }
        let prefix = format!("{}/segments/{}/{id}/", self.name.namespace(), self.stat.created);
        Ok(SegmentKey { topic: self.name.clone(), id, prefix })
    }
}

impl SegmentKey {
    pub fn topic_key(&self) -> String {
        topic_key(&self.topic)
    }

    pub fn owner_key(&self) -> String {
        format!("{}owner", self.prefix)
    }

    pub fn subscriptions_prefix(&self) -> String {
        format!("{}subscriptions/", self.prefix)
    }

    pub fn data_log_prefix(&self) -> String {
        format!("{}data/", self.prefix)
    }

    pub fn state_log_prefix(&self) -> String {
        format!("{}state/", self.prefix)
    }
}

fn topics_prefix(namespace: &Namespace) -> String {
    format!("{namespace}/topics/")
}

fn topic_key(name: &TopicName) -> String {
    topics_prefix(name.namespace()) + name.local()
}

#[derive(Clone)]
pub struct Catalog(pub Metadata);

impl Catalog {
    /// The topic as the local replica has it.
    pub fn cached(&self, name: &TopicName) -> Result<Option<Topic>> {
        check_namespace(name.namespace())?;
        if name.domain() != Domain::Persistent {
            let message = format!("{}:// topics are not supported", name.domain().scheme());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let Some(stored) = self.0.get(&topic_key(name)) else { return Ok(None) };
        let record = records::Topic::from_stored(&stored.value)?;
        Ok(Some(Topic { name: name.clone(), record, stat: stored.stat }))
    }

    /// The topic as of now, by a linearizable read.
    pub async fn current(&self, name: &TopicName) -> Result<Topic> {
        self.0.catch_up().await;
        let missing = || Error::new(ErrorKind::NotFound, format!("{name} does not exist"));
        self.cached(name)?.ok_or_else(missing)
    }

    /// The cached topic. Its absence is confirmed with the leader.
    pub async fn find(&self, name: &TopicName) -> Result<Topic> {
        match self.cached(name)? {
            Some(topic) => Ok(topic),
            None => self.current(name).await,
        }
    }

    pub async fn find_or_create(&self, name: &TopicName) -> Result<Topic> {
        if self.cached(name)?.is_none() {
            self.create(name).await?;
        }
        self.find(name).await
    }

    /// Returns whether this call made the topic.
    pub async fn create(&self, name: &TopicName) -> Result<bool> {
        self.cached(name)?;
        if name.is_partition() {
            return Err(Error::invalid(format!(
                "cannot create {name}: names that end in -partition-N are kept for partitions"
            )));
        }
        let key = topic_key(name);
        let txn = Txn::new().if_absent(&key).put(&key, records::Topic::default().to_stored());
        Ok(self.0.commit(txn).await?.is_ok())
    }

    pub async fn update(
        &self,
        name: &TopicName,
        change: impl Fn(&mut records::Topic),
    ) -> Result<()> {
        let key = topic_key(name);
        loop {
            let Topic { mut record, stat, .. } = self.find(name).await?;
            change(&mut record);
            let txn = Txn::new().if_version(&key, stat.version).put(&key, record.to_stored());
            if self.0.commit(txn).await?.is_ok() {
                return Ok(());
            }
        }
    }

    /// Up to `limit` local names that sort after `after`, by a linearizable read.
    pub async fn list(
        &self,
        namespace: &Namespace,
        after: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        check_namespace(namespace)?;
        self.0.catch_up().await;
        let prefix = topics_prefix(namespace);
        let page = self.0.list_page(&prefix, &format!("{prefix}{after}"), limit);
        Ok(page.into_iter().map(|(key, _)| key[prefix.len()..].to_owned()).collect())
    }
}

fn check_namespace(namespace: &Namespace) -> Result<()> {
    let default = Namespace::default();
    if *namespace == default {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::NotFound,
        format!("namespace {namespace} does not exist; use {default}"),
    ))
}
