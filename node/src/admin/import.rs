//! Admin calls on an import that has begun. Those that read its source are in `frontend::import`.

use futures::FutureExt;
use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::{self, Empty, ImportStatus};
use geminga_proto::{Error, Position, Result, build};
use geminga_raft::FeatureLevel;

use super::{Admin, done};
use crate::broker::Need;
use crate::cluster::forwarded;
use crate::model::Topic;
use crate::model::records::Import;
use crate::model::records::import::State;
use crate::quota::Payer;
use crate::runtime::{Owner, PATIENCE, SegmentHandle, on_owners};

fn none_runs() -> Error {
    Error::not_found("no import is running")
}

impl Admin {
    /// The topics that it has created, by the local replica.
    pub async fn imported_topics(&self, import: &Import) -> Result<Vec<Topic>> {
        let (broker, import) = (self.broker.clone(), import.clone());
        let find = move || {
            let namespaces = broker.catalog.all_namespaces("import").filter(|it| import.covers(it));
            let topics = namespaces.flat_map(|it| broker.catalog.cached_topics("import", &it, ""));
            Ok(topics.filter(|it| it.record.import == import.id).collect())
        };
        self.broker.workers.run(&Payer::operators("import"), 0, find).await
    }

    fn own_import_progress(&self) -> ImportStatus {
        build!(ImportStatus { partitions: self.broker.imports.lock().values().cloned().collect() })
    }

    /// Only the partitions, as the nodes that follow them report them.
    pub async fn import_progress(&self) -> ImportStatus {
        let ask = |node: Option<AdminClient<Channel>>| async move {
            match node {
                Some(mut node) => Ok(node.get_import(forwarded(Empty {})).await?.into_inner()),
                None => Ok(self.own_import_progress()),
            }
        };
        let (shares, is_whole) = self.ask_every_node(ask).await;
        let mut partitions = Vec::from_iter(shares.into_iter().flat_map(|it| it.partitions));
        // A former owner may still report a partition, so only the latest report of each is kept.
        partitions.sort_by(|a, b| (&a.topic, b.checked).cmp(&(&b.topic, a.checked)));
        partitions.dedup_by(|a, b| a.topic == b.topic);
        build!(ImportStatus { partitions, is_partial: !is_whole })
    }

    /// When forwarded, it gives the partitions that are followed here.
    pub async fn get_import(&self, _: Empty) -> Result<ImportStatus> {
        self.require(Need::SuperUser).await?;
        if self.is_forwarded {
            return Ok(self.own_import_progress());
        }
        let Some(import) = self.current_catalog().await?.import()? else {
            return Ok(build!(ImportStatus { state: "NONE".to_owned() }));
        };
        let ImportStatus { partitions, is_partial, .. } = self.import_progress().await;
        let topics = self.imported_topics(&import).await?;
        let source = import.source.clone().unwrap_or_default();
        Ok(build!(ImportStatus {
            state: import.state().as_str_name().to_owned(),
            source: if source.service_url_tls.is_empty() {
                source.service_url
            } else {
                source.service_url_tls
            },
            subscription: import.subscription(),
            namespaces: import.namespaces,
            total_partitions: topics.iter().map(|it| u64::from(it.partitions().max(1))).sum(),
            partitions,
            objections: import.objections,
            problems: import.problems,
            is_finished: import.is_finished,
            is_partial,
        }))
    }

    pub async fn promote_import(&self, request: v1::PromoteImportRequest) -> Result<Empty> {
        self.require(Need::SuperUser).await?;
        done(self.catalog().update_import(|old| {
            let mut import =
                old.filter(|it| it.state() != State::Cancelled).ok_or_else(none_runs)?;
            if import.is_running() {
                import.set_state(if request.force { State::Promoted } else { State::Promoting });
                import.round += 1;
                import.objections.clear();
            }
            Ok(import)
        }))
        .await
    }

    /// Of one that has ended, it gives up removing the subscriptions at the source.
    pub async fn cancel_import(&self, _: Empty) -> Result<Empty> {
        self.require(Need::SuperUser).await?;
        done(self.catalog().update_import(|old| {
            let mut import = old.ok_or_else(none_runs)?;
            match import.is_running() {
                true => import.set_state(State::Cancelled),
                // A call that is only repeated must not cut the removal short.
                false if import.problems.is_empty() => {}
                false => import.finish(),
            }
            Ok(import)
        }))
        .await
    }

    pub async fn find_imported_id(&self, request: v1::ImportedIdRequest) -> Result<v1::MessageId> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "an import")?;
        let keys = vec![self.topic(&request.topic).await?.only_segment()?];
        let at_source = Position { ledger: request.ledger, entry: request.entry };
        let mut each =
            on_owners!(self.owners(), find_imported_id(request), keys, PATIENCE, |segment| {
                segment.imported_id(at_source).await.map(Into::into)
            });
        each.remove(0)
    }
}
