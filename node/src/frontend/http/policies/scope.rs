//! The namespace or topic whose policy a route is about.

use std::collections::HashMap;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Policies, Policy};
use geminga_proto::{Error, ErrorKind, Namespace};

use crate::admin::Admin;
use crate::frontend::http::Node;
use crate::frontend::http::reply::{Done, Refusal, done};

pub const NAMESPACE_PATH: &str = "/namespaces/{tenant}/{namespace}";
pub const TOPIC_PATH: &str = "/{domain}/{tenant}/{namespace}/{topic}";

/// The caller administers it.
pub struct Scope {
    pub admin: Admin,
    target: Target,
    namespace: Namespace,
    pub query: HashMap<String, String>,
}

impl FromRequestParts<Node> for Scope {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Node) -> Result<Self, Refusal> {
        let admin = Admin::from_request_parts(parts, node).await?;
        let malformed = |cause: String| Refusal(StatusCode::BAD_REQUEST, cause);
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, node).await;
        let Path(path) = path.map_err(|it| malformed(it.body_text()))?;
        let Query(query) =
            Query::try_from_uri(&parts.uri).map_err(|it| malformed(it.body_text()))?;
        let namespace = format!("{}/{}", path["tenant"], path["namespace"]);
        let target = match path.get("topic") {
            Some(topic) => Target::Topic(format!("{}://{namespace}/{topic}", path["domain"])),
            None => Target::Namespace(namespace.clone()),
        };
        let scope = Self { admin, target, namespace: namespace.parse()?, query };
        scope.admin.administered(Some(scope.name())).await?;
        if scope.has_flag("isGlobal") {
            return Err(Error::unsupported(
                "global policies (isGlobal) are not supported; set the policy in each cluster",
            )
            .into());
        }
        Ok(scope)
    }
}

impl Scope {
    pub fn name(&self) -> v1::Scope {
        v1::Scope { target: Some(self.target.clone()) }
    }

    pub fn is_topic(&self) -> bool {
        matches!(self.target, Target::Topic(_))
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    /// Its own or, with `?applied=true`, those in force. Fails if it does not exist.
    pub async fn policies(&self) -> Result<Policies, Refusal> {
        self.read(self.has_flag("applied")).await
    }

    pub async fn read(&self, is_applied: bool) -> Result<Policies, Refusal> {
        let policies = match is_applied {
            true => self.admin.get_applied_policies(self.name()).await,
            false => self.admin.get_policies(self.name()).await,
        };
        Ok(policies.map_err(|error| self.explain(error))?)
    }

    /// Gives `policy` the value that it has in `set`, which may be none.
    pub async fn replace(&self, policy: Policy, set: Policies) -> Done {
        self.replace_all(&[policy], set).await
    }

    pub async fn replace_all(&self, policies: &[Policy], set: Policies) -> Done {
        let request = v1::UpdatePoliciesRequest {
            target: Some(self.name()),
            set: Some(set),
            clear: policies.iter().map(|&it| it.into()).collect(),
        };
        done(self.admin.update_policies(request).await.map_err(|error| self.explain(error)))
    }

    /// With Pulsar's texts for what is missing, which programs compare.
    fn explain(&self, error: Error) -> Error {
        let catalog = &self.admin.broker.catalog;
        match error.kind() {
            ErrorKind::NotFound if catalog.tenant(self.namespace.tenant()).is_err() => {
                Error::not_found("Tenant does not exist")
            }
            ErrorKind::NotFound if catalog.namespace_stat(&self.namespace).is_err() => {
                Error::not_found("Namespace does not exist")
            }
            _ => error,
        }
    }
}
