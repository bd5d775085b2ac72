//! The record of the latest import.

use geminga_proto::Result;
use geminga_proto::versioned::Versioned;
use geminga_raft::{FeatureLevel, Txn};

use super::Catalog;
use crate::model::Topic;
use crate::model::keys::Key;
use crate::model::records::Import;

impl Catalog {
    /// By the local replica.
    pub fn import(&self) -> Result<Option<Import>> {
        Ok(self.read(&Key::Import.to_string())?.map(|(import, _)| import))
    }

    /// Whether the import that created the topic still runs, by the local replica.
    pub fn is_importing(&self, topic: &Topic) -> Result<bool> {
        let id = topic.record.import;
        Ok(id != 0 && self.import()?.is_some_and(|it| it.id == id && it.is_running()))
    }

    /// Stores what `change` makes of it.
    pub async fn update_import(
        &self,
        change: impl Fn(Option<Import>) -> Result<Import>,
    ) -> Result<()> {
        self.metadata.require_level(FeatureLevel::V2, "an import")?;
        self.change(|| {
            let (old, stat) = self.read(&Key::Import.to_string())?.unzip();
            let txn = Txn::new().if_version(Key::Import, stat.map_or(0, |it| it.version));
            Ok(txn.put(Key::Import, change(old)?.to_stored()))
        })
        .await
    }
}
