//! Admin calls on the properties of namespaces and topics.

use geminga_proto::Result;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Empty};

use super::{Admin, done, no_target};
use crate::model::Properties;

impl Admin {
    /// A topic's are for any role that may use it.
    pub async fn get_properties(&self, request: v1::Scope) -> Result<v1::Properties> {
        let properties = match request.target.ok_or_else(no_target)? {
            Target::Namespace(namespace) => self.namespace(&namespace).await?.properties,
            Target::Topic(topic) => self.topic(&topic).await?.properties().clone(),
        };
        Ok(v1::Properties { properties })
    }

    pub async fn update_properties(&self, request: v1::UpdatePropertiesRequest) -> Result<Empty> {
        let change = |properties: &mut Properties| {
            request.remove.iter().for_each(|name| _ = properties.remove(name));
            properties.extend(request.set.clone());
        };
        self.change_properties(request.target.clone(), change).await
    }

    pub async fn change_properties(
        &self,
        target: Option<v1::Scope>,
        change: impl Fn(&mut Properties),
    ) -> Result<Empty> {
        match self.administered(target).await? {
            Target::Namespace(namespace) => {
                done(self.catalog().update_namespace_properties(&namespace.parse()?, change)).await
            }
            Target::Topic(topic) => {
                done(self.catalog().update_topic_properties(&topic.parse()?, change)).await
            }
        }
    }
}
