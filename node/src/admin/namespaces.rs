//! Admin calls that are made on every topic of a namespace.

use futures::{StreamExt, TryStreamExt};
use geminga_proto::Result;
use geminga_proto::v1::{self, Empty};

use super::{Admin, unless_gone};

const TOPICS_AT_ONCE: usize = 16;

impl Admin {
    /// Of that subscription or, with `None`, of all.
    pub async fn clear_backlogs(
        &self,
        namespace: &str,
        subscription: Option<&str>,
    ) -> Result<Empty> {
        self.on_each_topic(namespace, |topic| async move {
            for subscription in self.subscriptions_among(&topic, subscription).await? {
                let request =
                    v1::SkipMessagesRequest { topic: topic.clone(), subscription, count: None };
                unless_gone(self.skip_messages(request).await)?;
            }
            Ok(Empty {})
        })
        .await
    }

    /// Fails as busy if it has consumers on some topic. It may be gone from others by then.
    pub async fn unsubscribe_everywhere(
        &self,
        namespace: &str,
        subscription: &str,
    ) -> Result<Empty> {
        self.on_each_topic(namespace, |topic| async move {
            match self.subscriptions_among(&topic, Some(subscription)).await?.pop() {
                Some(subscription) => {
                    self.delete_subscription(v1::DeleteSubscriptionRequest {
                        topic,
                        subscription,
                        force: false,
                        unless_used_after: None,
                    })
                    .await
                }
                None => Ok(Empty {}),
            }
        })
        .await
    }

    pub async fn unload_namespace(&self, namespace: &str) -> Result<Empty> {
        self.on_each_topic(namespace, |topic| self.unload_topic(v1::TopicRequest { topic })).await
    }

    /// Those of a topic's durable subscriptions that have this name or, with `None`, any.
    pub async fn subscriptions_among(
        &self,
        topic: &str,
        only: Option<&str>,
    ) -> Result<Vec<String>> {
        let all = self.catalog().subscriptions(&self.topic(topic).await?);
        Ok(all.into_iter().filter(|name| only.is_none_or(|only| only == name)).collect())
    }

    async fn on_each_topic<F: Future<Output = Result<Empty>>>(
        &self,
        namespace: &str,
        call: impl Fn(String) -> F,
    ) -> Result<Empty> {
        self.require_admin_of(namespace).await?;
        let namespace = namespace.parse()?;
        let catalog = self.catalog();
        catalog.catch_up().await?;
        catalog.namespace_stat(&namespace)?;
        let topics = catalog.cached_topics("listing", &namespace, "").map(|it| it.name.to_string());
        let outcomes = futures::stream::iter(topics).map(call).buffer_unordered(TOPICS_AT_ONCE);
        outcomes.map(unless_gone).try_collect::<()>().await.map(|()| Empty {})
    }
}
