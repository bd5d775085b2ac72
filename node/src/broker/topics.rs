//! Finding the topic or the segment that a client names.

use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, v1};

use super::Broker;
use crate::catalog::with_quorum;
use crate::cluster::LiveNode;
use crate::model::{SegmentKey, Topic, migrated, missing};

enum Found {
    Topic(Box<Topic>),
    /// It does not exist, but its first use would create it.
    Creatable {
        partitions: u32,
    },
}

impl Broker {
    /// For clients of Pulsar's protocol, which cannot follow a layout.
    pub fn refuse_if_scalable(&self, name: &TopicName) -> Result<()> {
        match self.catalog.cached(&name.with_partition(None))? {
            Some(topic) if topic.is_scalable() => Err(migrated(&topic.name)),
            _ if name.domain() == Domain::Scalable => {
                Err(Error::unsupported("topic:// topics need the SDK or gRPC"))
            }
            _ => Ok(()),
        }
    }

    /// The topic for such a client, created with `may_create` if this is its first use.
    pub async fn open_legacy_topic(&self, name: &TopicName, may_create: bool) -> Result<Topic> {
        self.refuse_if_scalable(name)?;
        let found = if may_create {
            self.open_topic(name).await
        } else {
            with_quorum(self.catalog.find(name)).await
        };
        self.refuse_if_scalable(name)?;
        let topic = found?;
        with_quorum(self.catalog.clear_lapsed_migration(&topic)).await.map(|()| topic)
    }

    /// The topic, created if this is its first use and its namespace allows that.
    pub async fn open_topic(&self, name: &TopicName) -> Result<Topic> {
        match self.find_or_creatable(name).await? {
            Found::Topic(topic) => Ok(*topic),
            Found::Creatable { partitions } => self.create_at_first_use(name, partitions).await,
        }
    }

    async fn create_at_first_use(&self, name: &TopicName, partitions: u32) -> Result<Topic> {
        with_quorum(async {
            match self.catalog.create(name, partitions, Default::default()).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => self.catalog.find(name).await,
            }
        })
        .await
    }

    pub async fn find_segment(&self, name: &v1::SegmentName) -> Result<SegmentKey> {
        let topic = name.topic.parse()?;
        match self.catalog.find_with_id(&topic, name.topic_id).await?.segment(name.segment) {
            // The topic may have grown, and this replica not know it yet.
            Err(_) => with_quorum(self.catalog.current(&topic)).await?.segment(name.segment),
            found => found,
        }
    }

    /// A partition is never created by its use.
    async fn find_or_creatable(&self, name: &TopicName) -> Result<Found> {
        match with_quorum(self.catalog.find(name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound && name.partition().is_none() => {
                let policies = self
                    .catalog
                    .namespace_policies(name.namespace())?
                    .or(self.settings.default_policies);
                match policies.auto_create_topics.filter(|it| it.allow) {
                    Some(policy) => Ok(Found::Creatable { partitions: policy.partitions }),
                    None => {
                        Err(Error::not_found(format!("{error}, and only an admin may create it")))
                    }
                }
            }
            found => found.map(|topic| Found::Topic(topic.into())),
        }
    }

    /// 0 for a plain topic. With `may_create`, one that does not exist is created if it is to be
    /// partitioned, since its client will name only the partitions from now on.
    pub async fn partition_count(&self, name: &TopicName, may_create: bool) -> Result<u32> {
        // A client that was told too few would never read the rest.
        if self.metadata.leader().is_some() {
            self.catalog.catch_up().await?;
        }
        self.refuse_if_scalable(name)?;
        match self.find_or_creatable(name).await? {
            Found::Topic(topic) => Ok(topic.partitions()),
            Found::Creatable { .. } if !may_create => Err(missing(name)),
            Found::Creatable { partitions: 0 } => Ok(0),
            Found::Creatable { partitions } => {
                Ok(self.create_at_first_use(name, partitions).await?.partitions())
            }
        }
    }

    /// The node that serves a plain topic or a partition, or will once it is created.
    pub async fn look_up(&self, name: &TopicName) -> Result<LiveNode> {
        let topic_id = match self.find_or_creatable(name).await {
            // A client that failed here would keep trying. Its attachment is refused for good instead.
            Err(_) if self.refuse_if_scalable(name).is_err() => 0,
            Err(error) => return Err(error),
            Ok(Found::Topic(topic)) => topic.stat.created,
            Ok(Found::Creatable { .. }) => 0,
        };
        self.locate(&SegmentKey::new(name.clone(), topic_id)).await
    }

    /// The same, but any name in a namespace gets a node, and only its attachment is refused. A
    /// refused look-up of one partition would make the C++ client close its whole producer.
    pub async fn look_up_leniently(&self, name: &TopicName) -> Result<LiveNode> {
        match self.look_up(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.catalog.namespace_stat(name.namespace())?;
                self.locate(&SegmentKey::new(name.clone(), 0)).await
            }
            outcome => outcome,
        }
    }
}
