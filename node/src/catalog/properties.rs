//! The properties of namespaces and topics, which are kept in their records.

use geminga_proto::{Namespace, Result, TopicName};
use geminga_raft::FeatureLevel;

use super::tenancy::namespace_key;
use super::{Catalog, replacing};
use crate::model::{Properties, properties, records};

impl Catalog {
    /// An older node would drop them when it next wrote their record.
    pub fn check_properties(&self, properties: &Properties, of: &str) -> Result<()> {
        properties::check(properties)?;
        match properties.is_empty() {
            true => Ok(()),
            false => {
                self.metadata.require_level(FeatureLevel::V2, &format!("a {of} with properties"))
            }
        }
    }

    pub(super) fn check_topic_properties(&self, record: &records::Topic) -> Result<()> {
        record.layout.iter().try_for_each(|layout| properties::check(&layout.properties))?;
        self.check_properties(&record.properties, "topic")
    }

    pub async fn update_namespace_properties(
        &self,
        namespace: &Namespace,
        change: impl Fn(&mut Properties),
    ) -> Result<()> {
        self.change(|| {
            let (mut record, stat) = self.namespace(namespace)?;
            self.change_within_room(&mut record.properties, &change)?;
            self.check_properties(&record.properties, "namespace")?;
            Ok(replacing(namespace_key(namespace), stat.version, &record))
        })
        .await
    }

    pub async fn update_topic_properties(
        &self,
        name: &TopicName,
        change: impl Fn(&mut Properties),
    ) -> Result<()> {
        self.change(|| {
            let mut topic = self.existing(name)?;
            topic.require_whole()?;
            self.change_within_room(topic.record.properties_mut(), &change)?;
            self.check_topic_properties(&topic.record)?;
            Ok(replacing(topic.key(), topic.stat.version, &topic.record))
        })
        .await
    }

    fn change_within_room(
        &self,
        properties: &mut Properties,
        change: impl Fn(&mut Properties),
    ) -> Result<()> {
        let before = properties::size(properties);
        change(properties);
        if properties::size(properties) > before { self.check_room() } else { Ok(()) }
    }
}
