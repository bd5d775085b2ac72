//! Admin calls on an import from a running Pulsar.

use geminga_proto::{MessageId, Position, Result, v1};

use super::{Admin, ClusterData, ImportPlan, ImportStatus, stub};

fn request(source: ClusterData, namespaces: &[String], force: bool) -> v1::ImportRequest {
    v1::ImportRequest { source: Some(source), namespaces: namespaces.to_vec(), force }
}

impl Admin {
    /// Says what an import from a running Pulsar would bring over, and what it would not. It
    /// changes nothing.
    ///
    /// Each of `namespaces` is `TENANT` or `TENANT/NAMESPACE`, and an empty list means all. A large
    /// source needs a long operation timeout.
    pub async fn plan_import(
        &self,
        source: ClusterData,
        namespaces: &[String],
    ) -> Result<ImportPlan> {
        call!(self.plan_import, request(source, namespaces, false))
    }

    /// Starts the import that [`Self::plan_import`] describes. Without `force`, it fails as `Busy`
    /// if it would at once trip a quota that stops the source's producers. While an import runs,
    /// this only replaces its URLs and credentials.
    pub async fn start_import(
        &self,
        source: ClusterData,
        namespaces: &[String],
        force: bool,
    ) -> Result<ImportPlan> {
        call!(self.start_import, request(source, namespaces, force))
    }

    /// Returns the import's state, and how far each partition has come.
    pub async fn import_status(&self) -> Result<ImportStatus> {
        call!(self.get_import, v1::Empty {})
    }

    /// Starts the last checks, after which the import ends and this cluster takes over. `force`
    /// skips them. [`Self::import_status`] shows the outcome.
    pub async fn promote_import(&self, force: bool) -> Result<()> {
        call!(self.promote_import, v1::PromoteImportRequest { force }).map(drop)
    }

    /// Gives the import up. The topics stay as they are, and are opened to producers.
    pub async fn cancel_import(&self) -> Result<()> {
        call!(self.cancel_import, v1::Empty {}).map(drop)
    }

    /// Returns the id of the entry that had that position at the source. `topic` must be a plain
    /// topic or one partition.
    pub async fn imported_id(&self, topic: &str, at_source: Position) -> Result<MessageId> {
        let Position { ledger, entry } = at_source;
        let request = v1::ImportedIdRequest { topic: topic.into(), ledger, entry };
        call!(self.find_imported_id, request).map(MessageId::from)
    }
}
