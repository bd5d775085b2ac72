//! The admin calls that read the source: planning an import, and starting one.

use geminga_proto::v1::{self, ImportPlan};
use geminga_proto::{Error, Namespace, Result, check_tenant};
use geminga_raft::FeatureLevel;

use super::connection::Connection;
use super::survey::{Depth, Survey};
use super::{Source, leader};
use crate::admin::Admin;
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::model::records::Import;

/// How many tenants and namespaces the import's record may name, and how many topics that are left out.
const MAX_NAMED: usize = 1000;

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
        Connection::to_any_broker(&source).await.map_err(at_source)?;
        let survey = Box::pin(Survey::take(self, &source.rest, &import, Depth::Whole))
            .await
            .map_err(at_source)?;
        Ok((import, survey))
    }
}
