//! Moving in from a running Pulsar, through its ordinary protocol and its admin API.
//!
//! The Raft leader copies the catalog and decides promotions. Each partition is followed by its owner,
//! which stores its entries as a stream like any peer's.

mod connection;
mod entries;
mod follower;
mod leader;
mod look;
mod schemas;
mod supervisor;
mod survey;

use std::sync::Arc;

use geminga_proto::v1::{self, ClusterData, ImportNote, ImportPlan};
use geminga_proto::{Error, Namespace, Result, TopicName, build, check_tenant};
use geminga_raft::FeatureLevel;

use crate::admin::Admin;
use crate::broker::{Broker, Need};
use crate::catalog::with_quorum;
use crate::cluster::remote::{Hosts, Remote, Rest, encoded};
use crate::model::records::Import;
use survey::{Depth, Survey};

/// How many of each kind its record keeps.
const MAX_NOTES: usize = 100;
const MAX_NAMED: usize = 1000;
const MAX_NOTE_CHARS: usize = 500;

/// Runs for as long as the node does.
pub async fn run(broker: Arc<Broker>) {
    let admin = Admin::of_node(broker);
    tokio::join!(supervisor::follow_own_partitions(&admin), leader::lead(&admin));
}

pub struct Source {
    data: ClusterData,
    remote: Remote,
    rest: Rest,
    pulsar: Hosts,
}

impl Source {
    async fn new(data: Option<ClusterData>) -> Result<Self> {
        let data = data.unwrap_or_default();
        let remote = Remote::new(&data).await?;
        let pulsar = remote
            .described
            .pulsar
            .clone()
            .filter(|it| it.has_tls || !data.broker_client_tls_enabled);
        let lacking = || {
            Error::invalid(
                "the source needs a brokerServiceUrl or, with TLS, a brokerServiceUrlTls",
            )
        };
        Ok(Self { pulsar: pulsar.ok_or_else(lacking)?, rest: Rest::new(&remote)?, remote, data })
    }
}

/// In the admin API. `root` is `persistent` or `schemas`.
fn path_of(root: &str, topic: &TopicName) -> String {
    let partition = topic.partition().map(|it| format!("-partition-{it}")).unwrap_or_default();
    format!("{root}/{}/{}{partition}", topic.namespace(), encoded(topic.local()))
}

fn note(subject: impl ToString, reason: impl std::fmt::Display) -> ImportNote {
    build!(ImportNote {
        subject: subject.to_string(),
        reason: format!("{:.MAX_NOTE_CHARS$}", reason.to_string())
    })
}

impl Admin {
    pub async fn plan_import(&self, request: v1::ImportRequest) -> Result<ImportPlan> {
        Ok(self.survey_for(request).await?.1.plan)
    }

    pub async fn start_import(&self, request: v1::ImportRequest) -> Result<ImportPlan> {
        let force = request.force;
        let catalog = &self.broker.catalog;
        let (mut new, mut survey) = self.survey_for(request).await?;
        if let Some(cause) = survey.trips_quota.as_ref().filter(|_| !force && new.id == 0) {
            return Err(Error::busy(format!(
                "{cause}; raise the quota there, or force the import"
            )));
        }
        new.left_out =
            survey.refused_topics.iter().take(MAX_NAMED).map(|it| it.subject.clone()).collect();
        let id = rand::random_range(1..=u64::MAX);
        let start = catalog.update_import(|old| match old {
            Some(old) if old.is_running() && old.namespaces == new.namespaces => {
                Ok(Import { source: new.source.clone(), ..old })
            }
            Some(old) if old.is_running() => {
                Err(Error::busy("an import of other namespaces is running"))
            }
            Some(old) if !old.is_finished => Err(Error::busy(
                "the last import has yet to remove its subscriptions at its source",
            )),
            _ => Ok(Import { id, ..new.clone() }),
        });
        with_quorum(start).await?;
        let problems = leader::apply(self, &survey, catalog.import()?.map_or(id, |it| it.id)).await;
        survey.plan.warnings.extend(problems);
        Ok(survey.plan)
    }

    /// With the record that it would have. That has an id only if it is running already.
    async fn survey_for(
        &self,
        v1::ImportRequest { source, mut namespaces, .. }: v1::ImportRequest,
    ) -> Result<(Import, Survey)> {
        self.require(Need::SuperUser).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "an import")?;
        if namespaces.len() > MAX_NAMED {
            return Err(Error::invalid(format!(
                "an import may name {MAX_NAMED} tenants and namespaces"
            )));
        }
        for name in &namespaces {
            if name.contains('/') {
                name.parse::<Namespace>().map(drop)
            } else {
                check_tenant(name)
            }?;
        }
        namespaces.sort();
        namespaces.dedup();
        self.broker.catalog.catch_up().await?;
        let id = self.broker.catalog.import()?.filter(Import::is_running).map_or(0, |it| it.id);
        let import = Import { id, source: source.clone(), namespaces, ..Import::default() };
        let source = Source::new(source).await?;
        // Not as "unavailable", which a client would take for this cluster's state, and keep trying.
        let at_source = |error: Error| Error::busy(format!("cannot read the source: {error}"));
        connection::Connection::to_any_broker(&source).await.map_err(at_source)?;
        let survey = Box::pin(Survey::take(self, &source.rest, &import, Depth::Whole))
            .await
            .map_err(at_source)?;
        Ok((import, survey))
    }
}
