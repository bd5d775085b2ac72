//! Admin calls on what roles may do.

use geminga_proto::Result;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Empty};

use super::{Admin, done};

impl Admin {
    pub async fn get_grants(&self, request: v1::Scope) -> Result<v1::Grants> {
        Ok(match self.administered(Some(request)).await? {
            Target::Namespace(namespace) => {
                let record = self.namespace(&namespace).await?;
                v1::Grants { roles: record.grants, subscriptions: record.subscription_roles }
            }
            Target::Topic(topic) => {
                v1::Grants { roles: self.topic(&topic).await?.record.grants, ..Default::default() }
            }
        })
    }

    pub async fn set_grant(&self, request: v1::SetGrantRequest) -> Result<Empty> {
        let (role, grant) = (&request.role, request.grant.unwrap_or_default());
        match self.administered(request.target).await? {
            Target::Namespace(namespace) => {
                done(self.catalog().set_namespace_grant(&namespace.parse()?, role, grant)).await
            }
            Target::Topic(topic) => {
                done(self.catalog().set_topic_grant(&topic.parse()?, role, grant)).await
            }
        }
    }

    pub async fn set_subscription_roles(
        &self,
        request: v1::SubscriptionRolesRequest,
    ) -> Result<Empty> {
        let replace = |roles: &mut Vec<String>| roles.clone_from(&request.roles);
        self.change_subscription_roles(&request.namespace, &request.subscription, replace).await
    }

    pub async fn change_subscription_roles(
        &self,
        namespace: &str,
        subscription: &str,
        change: impl Fn(&mut Vec<String>),
    ) -> Result<Empty> {
        self.require_admin_of(namespace).await?;
        done(self.catalog().update_subscription_roles(&namespace.parse()?, subscription, change))
            .await
    }
}
