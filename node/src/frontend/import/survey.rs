//! What the source has, and which of that can come over. It changes nothing on either side.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use geminga_proto::v1::policies::BacklogQuota;
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::{Grant, ImportNote, ImportPlan, Policies, import_plan};
use geminga_proto::{Error, Namespace, Result, TopicName, build, check_label, check_tenant};
use serde_json::Value;

use super::look::users_subscriptions;
use super::{note, path_of, schemas};
use crate::admin::Admin;
use crate::audit;
use crate::cluster::remote::Rest;
use crate::frontend::http::foreign;
use crate::model::policies::{ALL, limit};
use crate::model::records::{self, Import};
use crate::model::{Properties, check_partitions, properties};

const TOPICS_AT_ONCE: usize = 16;
/// Each takes a connection, and a loaded segment.
const MAX_PARTITIONS: u64 = 10_000;
/// Pulsar keeps its own state there.
const SYSTEM_TENANT: &str = "pulsar";

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Whole,
    /// Only the tenants, namespaces and topics that are missing here, or that have grown.
    News,
}

#[derive(Default)]
pub struct Survey {
    pub plan: ImportPlan,
    /// With their admin roles.
    pub tenants: Vec<(String, Vec<String>)>,
    pub namespaces: Vec<(Namespace, records::Namespace)>,
    pub topics: Vec<(TopicName, records::Topic)>,
    /// The topics that are left out altogether.
    pub refused_topics: Vec<ImportNote>,
    /// Why the import's subscription would at once stop some topic's producers.
    pub trips_quota: Option<String>,
}

struct Surveyor<'a> {
    admin: &'a Admin,
    rest: &'a Rest,
    import: &'a Import,
    depth: Depth,
}

fn policy_names(policies: Option<Policies>) -> Vec<String> {
    let set = ALL.iter().filter(|it| (it.describe)(&policies.unwrap_or_default()).is_some());
    set.map(|it| it.name.to_owned()).collect()
}

fn is_system_topic(name: &str) -> bool {
    let local = name.rsplit('/').next().unwrap_or_default();
    ["__change_events", "__transaction_"].iter().any(|it| local.starts_with(it))
        || local.contains("__transaction_pending_ack")
}

impl Survey {
    pub async fn take(admin: &Admin, rest: &Rest, import: &Import, depth: Depth) -> Result<Self> {
        let surveyor = Surveyor { admin, rest, import, depth };
        let mut survey = Self::default();
        let named =
            import.namespaces.iter().map(|it| it.split('/').next().unwrap_or_default().to_owned());
        let mut tenants = BTreeSet::from_iter(named);
        if tenants.is_empty() {
            tenants = rest.get("tenants").await?;
            tenants.retain(|it| it != SYSTEM_TENANT && it != audit::TENANT);
        }
        for tenant in tenants {
            match check_tenant(&tenant) {
                Ok(()) if tenant != audit::TENANT => {
                    surveyor.add_tenant(&mut survey, tenant).await?
                }
                checked => survey.plan.left_out.push(note(
                    tenant,
                    checked.err().unwrap_or(Error::invalid("the name is kept here")),
                )),
            }
        }
        survey.plan.left_out.extend(survey.refused_topics.clone());
        Ok(survey)
    }

    fn add(&mut self, other: Self) -> Result<()> {
        self.plan.topics.extend(other.plan.topics);
        self.plan.left_out.extend(other.plan.left_out);
        self.plan.warnings.extend(other.plan.warnings);
        self.topics.extend(other.topics);
        self.refused_topics.extend(other.refused_topics);
        self.trips_quota = self.trips_quota.take().or(other.trips_quota);
        match self.plan.topics.iter().map(|it| u64::from(it.partitions.max(1))).sum() {
            0..=MAX_PARTITIONS => Ok(()),
            _ => Err(Error::invalid(format!(
                "an import may have {MAX_PARTITIONS} topics and partitions; name fewer namespaces"
            ))),
        }
    }

    /// The import's subscription starts at the oldest message, so all that is stored is its backlog.
    fn warn_of_limits(&mut self, topic: &TopicName, limits: &Policies, largest_partition: u64) {
        let mut warn = |reason: String| self.plan.warnings.push(note(topic, reason));
        let is_limit =
            |quota: &BacklogQuota| quota.limit != BacklogQuota::UNLIMITED && quota.limit > 0;
        for (quota, unit) in [(limits.backlog_bytes, "bytes"), (limits.backlog_seconds, "seconds")]
        {
            let Some(quota) = quota.filter(is_limit) else { continue };
            let limit = quota.limit;
            let evicts = quota.action() == Action::EvictBacklog;
            let effect =
                if evicts { "evict messages before they are copied" } else { "stop its producers" };
            warn(format!(
                "the import's subscription counts in its backlog quota of {limit} {unit}, which could {effect}"
            ));
            if !evicts && unit == "bytes" && largest_partition > limit {
                let cause = format!(
                    "{topic} stores {largest_partition} bytes, so the import would trip its backlog quota of {limit} at once"
                );
                self.trips_quota = Some(cause);
            }
        }
        if let Some(ttl) = limit(limits.ttl_seconds) {
            warn(format!("its TTL of {ttl} seconds may expire messages before they are copied"));
        }
    }
}

impl Surveyor<'_> {
    async fn add_tenant(&self, survey: &mut Survey, tenant: String) -> Result<()> {
        if self.depth == Depth::Whole || self.admin.broker.catalog.tenant(&tenant).is_err() {
            let mut body: Value = self.rest.get(&format!("tenants/{tenant}")).await?;
            let roles = body.get_mut("adminRoles").map(Value::take).unwrap_or_default();
            survey
                .tenants
                .push((tenant.clone(), serde_json::from_value(roles).unwrap_or_default()));
        }
        let names: BTreeSet<String> = self.rest.get(&format!("namespaces/{tenant}")).await?;
        let is_missing =
            |it: &&String| it.starts_with(&format!("{tenant}/")) && !names.contains(*it);
        if let Some(name) =
            self.import.namespaces.iter().find(is_missing).filter(|_| self.import.id == 0)
        {
            return Err(Error::not_found(format!("it has no namespace {name}")));
        }
        for name in names {
            match name.parse::<Namespace>() {
                Ok(namespace) if self.import.covers(&namespace) => {
                    self.add_namespace(survey, namespace).await?
                }
                Err(error)
                    if self.import.namespaces.is_empty()
                        || self.import.namespaces.contains(&tenant) =>
                {
                    survey.plan.left_out.push(note(name, error))
                }
                _ => {}
            }
        }
        survey.plan.tenants.push(tenant);
        Ok(())
    }

    async fn add_namespace(&self, survey: &mut Survey, namespace: Namespace) -> Result<()> {
        let (record, mut grants, refused) =
            foreign::namespace(self.admin, self.rest, namespace.as_str()).await?;
        survey.plan.left_out.extend(refused.into_iter().map(|reason| note(&namespace, reason)));
        survey.plan.namespaces.push(build!(import_plan::Namespace {
            name: namespace.to_string(),
            policies: policy_names(record.policies),
            roles: record.grants.keys().cloned().collect(),
        }));
        let partitioned: BTreeSet<String> =
            self.rest.get(&format!("persistent/{namespace}/partitioned")).await?;
        let mut plain: BTreeSet<String> = self.rest.get(&format!("persistent/{namespace}")).await?;
        plain.retain(|it| {
            it.rsplit_once("-partition-").is_none_or(|(whole, _)| !partitioned.contains(whole))
        });
        let volatile = self.rest.find(&format!("non-persistent/{namespace}/partitioned")).await?;
        for name in volatile.as_array().into_iter().flatten().filter_map(Value::as_str) {
            survey
                .plan
                .left_out
                .push(note(name, "it stores nothing; create it here with its partitions"));
        }
        let all = plain
            .into_iter()
            .map(|it| (it, false))
            .chain(partitioned.into_iter().map(|it| (it, true)));
        let each = Vec::from_iter(all.filter(|(name, _)| !is_system_topic(name)).map(
            |(name, is_partitioned)| {
                let grants = grants.remove(&name).unwrap_or_default();
                self.topic(name, is_partitioned, grants)
            },
        ));
        let mut each = futures::stream::iter(each).buffered(TOPICS_AT_ONCE);
        while let Some(part) = each.try_next().await? {
            survey.add(part)?;
        }
        if self.depth == Depth::Whole
            || self.admin.broker.catalog.namespace_stat(&namespace).is_err()
        {
            survey.namespaces.push((namespace, record));
        }
        Ok(())
    }

    /// A survey of just that topic.
    async fn topic(
        &self,
        name: String,
        is_partitioned: bool,
        grants: BTreeMap<String, Grant>,
    ) -> Result<Survey> {
        let mut survey = Survey::default();
        let refuse = |reason: Error| {
            Ok(Survey { refused_topics: vec![note(&name, reason)], ..Survey::default() })
        };
        let topic = match name.parse::<TopicName>() {
            Ok(topic) if topic.partition().is_none() => topic,
            parsed => {
                return refuse(parsed.err().unwrap_or(Error::invalid(
                    "it is named as a partition, but its topic is not partitioned",
                )));
            }
        };
        let path = path_of("persistent", &topic);
        let mut partitions = 0;
        if is_partitioned {
            let metadata = self.rest.find(&format!("{path}/partitions")).await?;
            partitions =
                metadata["partitions"].as_u64().map_or(0, |it| it.try_into().unwrap_or(u32::MAX));
        }
        match (check_partitions(partitions), self.admin.broker.catalog.cached(&topic)?) {
            // It has just been deleted.
            _ if is_partitioned && partitions == 0 => return Ok(survey),
            (Err(error), _) => return refuse(error),
            (_, Some(own)) if own.record.import == 0 || own.record.import != self.import.id => {
                return refuse(Error::invalid("a topic of that name exists here already"));
            }
            (_, Some(own)) if (own.partitions() > 0) != is_partitioned => {
                return refuse(Error::invalid(
                    "it has become another kind of topic; delete its copy here",
                ));
            }
            (_, Some(own)) if self.depth == Depth::News && own.partitions() >= partitions => {
                return Ok(survey);
            }
            _ => {}
        }
        let (policies, mut refused) = foreign::topic(self.admin, self.rest, &path).await?;
        let given = self.rest.find(&format!("{path}/properties")).await?;
        let mut properties: Properties = serde_json::from_value(given).unwrap_or_default();
        if let Err(error) = properties::check(&properties) {
            refused.push(error.to_string());
            properties.clear();
        }
        let stats = self
            .rest
            .find(&format!("{path}/{}", if is_partitioned { "partitioned-stats" } else { "stats" }))
            .await?;
        let size_of = |stats: &Value| stats["storageSize"].as_u64().unwrap_or(0);
        let largest =
            stats["partitions"].as_object().into_iter().flatten().map(|(_, it)| size_of(it)).max();
        survey.warn_of_limits(
            &topic,
            &foreign::limits(self.rest, &path).await?,
            largest.unwrap_or(size_of(&stats)),
        );
        let mut subscriptions = BTreeMap::new();
        for (subscription, it) in users_subscriptions(&stats) {
            match check_label("subscription name", subscription) {
                Ok(()) => {
                    _ = subscriptions
                        .insert(subscription.clone(), it["msgBacklog"].as_u64().unwrap_or(0))
                }
                Err(error) => refused.push(format!("subscription {subscription:?}: {error}")),
            }
        }
        survey.plan.left_out.extend(refused.into_iter().map(|reason| note(&topic, reason)));
        survey.plan.topics.push(build!(import_plan::Topic {
            name: topic.to_string(),
            partitions,
            bytes: size_of(&stats),
            policies: policy_names(Some(policies)),
            roles: grants.keys().cloned().collect(),
            schema_versions: schemas::versions(self.rest, &topic).await?.len() as u64,
            subscriptions,
        }));
        let record = records::Topic {
            partitions,
            policies: Some(policies),
            grants,
            properties,
            ..Default::default()
        };
        survey.topics.push((topic, record));
        Ok(survey)
    }
}
