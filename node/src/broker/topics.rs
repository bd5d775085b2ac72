//! Finding the topic or the segment that a client names.

use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, v1};

use super::Broker;
use crate::catalog::with_quorum;
use crate::cluster::LiveNode;
use crate::model::{SegmentKey, Topic, ignore_existing, missing};

enum Found {
    Topic(Box<Topic>),
    /// It does not exist, but its first use would create it.
    Creatable {
        partitions: u32,
    },
}

impl Broker {
    /// The topic, created if this is its first use and its namespace allows that.
    pub async fn open_topic(&self, name: &TopicName) -> Result<Topic> {
        match self.find_or_creatable(name).await? {
            Found::Topic(topic) => Ok(*topic),
            Found::Creatable { partitions } => self.create_at_first_use(name, partitions).await,
        }
    }

    async fn create_at_first_use(&self, name: &TopicName, partitions: u32) -> Result<Topic> {
        with_quorum(async {
            ignore_existing(self.catalog.create(name, partitions, Default::default()).await)?;
            self.catalog.find(name).await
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

    pub(super) async fn regular_partition_count(
        &self,
        name: &TopicName,
        may_create: bool,
    ) -> Result<u32> {
        match self.find_or_creatable(name).await? {
            Found::Topic(topic) => Ok(topic.partitions()),
            Found::Creatable { .. } if !may_create => Err(missing(name)),
            Found::Creatable { partitions: 0 } => Ok(0),
            Found::Creatable { partitions } => {
                Ok(self.create_at_first_use(name, partitions).await?.partitions())
            }
        }
    }

    /// For a layout watch. A regular topic that its first use would create plain is `None` until then.
    pub async fn open_to_watch(&self, name: &TopicName, may_create: bool) -> Result<Option<Topic>> {
        if name.partition().is_some() || name.domain() == Domain::NonPersistent {
            return Err(Error::invalid(format!(
                "{name} has no layout: name a whole persistent or scalable topic"
            )));
        }
        self.catalog.catch_up().await?;
        match self.find_or_creatable(name).await? {
            Found::Topic(topic) => Ok(Some(*topic)),
            Found::Creatable { .. } if !may_create => Err(missing(name)),
            Found::Creatable { partitions: 0 } if name.domain() != Domain::Scalable => Ok(None),
            Found::Creatable { partitions } => {
                self.create_at_first_use(name, partitions).await.map(Some)
            }
        }
    }

    /// The node that serves a plain topic or a partition, or will once it is created.
    pub async fn look_up(&self, name: &TopicName) -> Result<LiveNode> {
        let topic_id = match self.find_or_creatable(name).await {
            // A client that failed here would keep trying, though its attachment needs no segment of that id.
            Err(error) => match self.catalog.cached(&name.with_partition(None))? {
                Some(topic) if topic.is_scalable() || name.domain() == Domain::Scalable => {
                    topic.stat.created
                }
                None if name.domain() == Domain::Scalable => 0,
                _ => return Err(error),
            },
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
