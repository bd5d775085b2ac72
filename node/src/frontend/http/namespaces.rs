//! Routes for namespaces.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use geminga_proto::v1::{self, Policies};
use geminga_proto::{Domain, Error, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::cluster::check_clusters;
use super::grants::grant_of;
use super::policies::{InactiveTopicPolicies, Quota, QuotaType, RetentionPolicies};
use super::reply::{Body, Done, Reply, done};
use super::topics::Force;
use crate::admin::Admin;
use crate::broker::Need;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_namespaces))
        .routes(routes!(get_namespace, create_namespace, delete_namespace))
        .routes(routes!(list_namespace_topics))
}

#[derive(Deserialize, IntoParams)]
pub struct Ns {
    tenant: String,
    namespace: String,
}

impl Ns {
    fn name(&self) -> String {
        format!("{}/{}", self.tenant, self.namespace)
    }

    pub fn target(&self) -> v1::Scope {
        v1::Scope { target: Some(v1::scope::Target::Namespace(self.name())) }
    }
}

/// Pulsar's clients send every policy that they know, most at its default, so others are ignored.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
struct NamespacePolicies {
    replication_clusters: Option<Vec<String>>,
    retention_policies: Option<RetentionPolicies>,
    message_ttl_in_seconds: Option<u64>,
    #[serde(rename = "deduplicationEnabled")]
    deduplication: Option<bool>,
    backlog_quota_map: Option<BTreeMap<QuotaType, Quota>>,
    inactive_topic_policies: Option<InactiveTopicPolicies>,
    #[serde(skip_serializing)]
    auth_policies: Option<AuthPolicies>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct AuthPolicies {
    /// Each role's actions.
    namespace_auth: Option<BTreeMap<String, Vec<String>>>,
}

#[utoipa::path(get, path = "/namespaces/{tenant}", responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_namespaces(admin: Admin, Path(tenant): Path<String>) -> Reply<Vec<String>> {
    Ok(Json(admin.list_namespaces(v1::TenantRequest { tenant }).await?.names))
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}", params(Ns), responses((status = 200, body = NamespacePolicies), (status = 404)))]
async fn get_namespace(admin: Admin, Path(ns): Path<Ns>) -> Reply<NamespacePolicies> {
    let policies = admin.get_policies(ns.target()).await?;
    Ok(Json(NamespacePolicies {
        replication_clusters: Some(vec![admin.broker.settings.cluster_name.clone()]),
        retention_policies: RetentionPolicies::of(&policies),
        message_ttl_in_seconds: policies.ttl_seconds,
        deduplication: policies.deduplication,
        backlog_quota_map: Some(Quota::all_of(&policies)),
        inactive_topic_policies: InactiveTopicPolicies::of(&policies),
        auth_policies: None,
    }))
}

#[utoipa::path(put, path = "/namespaces/{tenant}/{namespace}", params(Ns), request_body = Option<NamespacePolicies>, responses((status = 204), (status = 404), (status = 409)))]
async fn create_namespace(
    admin: Admin,
    Path(ns): Path<Ns>,
    Body(given): Body<Option<NamespacePolicies>>,
) -> Done {
    let given = given.unwrap_or_default();
    check_clusters(&admin, &given.replication_clusters.unwrap_or_default())?;
    let mut policies = geminga_proto::build!(Policies {
        ttl_seconds: given.message_ttl_in_seconds,
        deduplication: given.deduplication
    });
    policies =
        given.retention_policies.map_or(Ok(policies), |retention| retention.apply(policies))?;
    policies = given.inactive_topic_policies.map_or(Ok(policies), |it| it.apply(policies))?;
    policies = given
        .backlog_quota_map
        .into_iter()
        .flatten()
        .try_fold(policies, |all, (kind, quota)| quota.apply(kind, all))?;
    let roles = given.auth_policies.and_then(|it| it.namespace_auth).unwrap_or_default();
    let grant = |(role, actions): (String, Vec<String>)| {
        Ok(v1::SetGrantRequest {
            target: Some(ns.target()),
            role,
            grant: Some(grant_of(&actions)?),
        })
    };
    let grants: Vec<_> = roles.into_iter().map(grant).collect::<Result<_>>()?;
    let created = admin
        .create_namespace(v1::CreateNamespaceRequest {
            namespace: ns.name(),
            policies: Some(policies),
        })
        .await?;
    for grant in grants {
        admin.set_grant(grant).await?;
    }
    done(Ok(created))
}

/// With `force`, its topics are deleted too, even if clients are attached.
#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}", params(Ns, Force), responses((status = 204), (status = 404), (status = 409)))]
async fn delete_namespace(
    admin: Admin,
    Path(ns): Path<Ns>,
    Query(Force { force }): Query<Force>,
) -> Done {
    let request = v1::NamespaceRequest { namespace: ns.name() };
    done(match force {
        true => admin.delete_namespace_by_force(request).await,
        false => admin.delete_namespace(request).await,
    })
}

#[derive(Deserialize, IntoParams)]
struct Listing {
    /// PERSISTENT, the default; NON_PERSISTENT; or ALL.
    mode: Option<String>,
}

/// Partitions are listed singly.
#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/topics", params(Ns, Listing), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_namespace_topics(
    admin: Admin,
    Path(ns): Path<Ns>,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    admin.require(Need::List(ns.name().parse()?)).await?;
    let domains: &[Domain] = match listing.mode.as_deref() {
        None | Some("PERSISTENT") => &[Domain::Persistent],
        Some("NON_PERSISTENT") => &[Domain::NonPersistent],
        Some("ALL") => &[Domain::Persistent, Domain::NonPersistent],
        Some(_) => {
            return Err(Error::invalid("mode must be PERSISTENT, NON_PERSISTENT or ALL").into());
        }
    };
    Ok(Json(admin.broker.list_segments(&ns.name().parse()?, domains).await?))
}
