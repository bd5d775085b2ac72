//! Admin calls that say who is behind, and why.

use geminga_proto::{Result, v1};

use super::{Admin, Explanation, History, Ranking, named, stub};

/// The order of [`Admin::rank_subscriptions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RankBy {
    /// The age of the oldest unacked message.
    #[default]
    Age,
    /// The number of unacked messages.
    Backlog,
}

impl Admin {
    /// Says what holds a subscription's backlog up. It does not load the topic.
    pub async fn explain(&self, topic: &str, subscription: &str) -> Result<Explanation> {
        let request =
            v1::SubscriptionRequest { topic: topic.into(), subscription: subscription.into() };
        call!(self.explain_subscription, request)
    }

    /// Lists the subscriptions that are furthest behind. `limit` may be at most 1000. Without a
    /// namespace, the call needs a super-user.
    pub async fn rank_subscriptions(
        &self,
        namespace: Option<&str>,
        by: RankBy,
        limit: u32,
    ) -> Result<Ranking> {
        let request = v1::RankSubscriptionsRequest {
            namespace: namespace.unwrap_or_default().into(),
            by_backlog: by == RankBy::Backlog,
            limit,
        };
        call!(self.rank_subscriptions, request)
    }

    /// Returns the recent rates and backlog of a topic. With `None` they are the whole cluster's,
    /// which needs a super-user.
    pub async fn history(&self, topic: Option<&str>) -> Result<History> {
        call!(self.get_history, named(topic.unwrap_or_default()))
    }
}
