//! Lists a whole namespace in one answer, as Pulsar's clients and routes expect.

use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::{Domain, Error, Namespace, Result, TopicName};

use super::{Broker, Facade};
use crate::model::Topic;
use crate::quota::Payer;

/// Most lists fit in this, and so wait for no room.
const USUAL_BYTES: usize = 1 << 20;
/// Names take this many times their text, as strings in a growing list.
const GROWTH: usize = 3;

impl Broker {
    /// The full name of every plain topic and every partition that a classic client can use.
    pub async fn list_segments(
        &self,
        namespace: &Namespace,
        domains: &[Domain],
    ) -> Result<Vec<String>> {
        self.list_segments_where(namespace, domains, |_| true).await
    }

    /// The same, of the topics that are wanted.
    pub(super) async fn list_segments_where(
        &self,
        namespace: &Namespace,
        domains: &[Domain],
        is_wanted: impl Fn(&TopicName) -> bool + Clone + Send + 'static,
    ) -> Result<Vec<String>> {
        let (domains, catalog) = (domains.to_vec(), self.catalog.clone());
        let has_facades = domains.contains(&Domain::Persistent);
        let serves_them =
            move |topic: &Topic| catalog.policies_of(topic).is_ok_and(|it| it.classic_clients());
        self.list_names(namespace, move |topic| match domains.contains(&topic.name.domain()) {
            _ if !is_wanted(&topic.name) => Vec::new(),
            true => topic.segments().iter().map(|key| key.name().to_string()).collect(),
            false if has_facades && topic.is_scalable() && serves_them(topic) => {
                Facade::names(topic)
            }
            false => Vec::new(),
        })
        .await
    }

    /// The full name of every scalable topic that has all of these properties.
    pub async fn list_scalable(
        &self,
        namespace: &Namespace,
        wanted: Vec<(String, String)>,
    ) -> Result<Vec<String>> {
        let has_them = move |topic: &Topic| {
            wanted.iter().all(|(name, value)| topic.properties().get(name) == Some(value))
        };
        self.list_topics_where(namespace, move |topic| topic.is_scalable() && has_them(topic)).await
    }

    /// The full name of every topic that is wanted.
    pub async fn list_topics_where(
        &self,
        namespace: &Namespace,
        is_wanted: impl Fn(&Topic) -> bool + Clone + Send + 'static,
    ) -> Result<Vec<String>> {
        let name =
            move |topic: &Topic| Vec::from_iter(is_wanted(topic).then(|| topic.name.to_string()));
        self.list_names(namespace, name).await
    }

    /// By a linearizable read. One topic's record can stand for a thousand names.
    async fn list_names(
        &self,
        namespace: &Namespace,
        names_of: impl Fn(&Topic) -> Vec<String> + Clone + Send + 'static,
    ) -> Result<Vec<String>> {
        self.catalog.catch_up().await?;
        self.catalog.namespace_stat(namespace)?;
        let most = (self.memory.work_bytes() / GROWTH).max(MAX_MESSAGE_SIZE_LIMIT);
        for limit in [USUAL_BYTES, most] {
            let (catalog, listed, names_of) =
                (self.catalog.clone(), namespace.clone(), names_of.clone());
            let list = move || {
                let mut bytes = 0;
                let names =
                    catalog.cached_topics("listing", &listed, "").flat_map(|it| names_of(&it));
                let within_limit = |name: String| {
                    bytes += name.len();
                    (bytes <= limit).then_some(name)
                };
                Ok(names.map(within_limit).collect())
            };
            if let Some(names) =
                self.workers.run(&Payer::from(namespace), GROWTH * limit, list).await?
            {
                return Ok(names);
            }
        }
        Err(Error::invalid(format!(
            "the names in {namespace} come to over {most} bytes; list them in pages, by gRPC or the command line"
        )))
    }
}
