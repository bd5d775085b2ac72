//! The audit log: its route, and what it says of calls to the others.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use axum::Json;
use axum::RequestExt;
use axum::extract::{MatchedPath, Query, RawPathParams, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use geminga_proto::v1::{self, AuditPage};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::{BodyStart, Reason, Reply};
use crate::admin::Admin;
use crate::audit::{Act, Kind, Outcome};
use crate::auth::{Authenticator, Caller};

/// By their operations' ids. Any other GET is a read, and any other method a change.
const PEEKS: [&str; 4] = ["peek", "examine", "get_entry", "plan_import"];
const POSTED_READS: [&str; 2] = ["check_compatibility", "find_version"];

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(read_audit))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Selection {
    /// In milliseconds since the Unix epoch. Both ends are included.
    since: Option<u64>,
    until: Option<u64>,
    role: String,
    /// change, peek, attach, read, sign_in or loss.
    kind: String,
    /// ok, refused, failed or unknown.
    outcome: String,
    /// This and the next two match any part of the field.
    action: String,
    target: String,
    address: String,
    /// 100 by default, and at most 1000.
    limit: u32,
    page_token: String,
}

/// Audit records, the last stored first. A page may be empty without being the last.
#[utoipa::path(get, path = "/audit", params(Selection), responses((status = 200, body = AuditPage), (status = 404)))]
async fn read_audit(admin: Admin, Query(selection): Query<Selection>) -> Reply<AuditPage> {
    let Selection { since, until, role, kind, outcome, action, target, address, limit, page_token } =
        selection;
    let request = v1::ReadAuditRequest {
        since,
        until,
        role,
        kind,
        outcome,
        action,
        target,
        address,
        limit,
        page_token,
    };
    Ok(Json(admin.read_audit(request).await?))
}

pub struct Recorder {
    auth: Arc<Authenticator>,
    /// By method and path.
    operations: HashMap<(Method, String), String>,
}

impl Recorder {
    pub fn new(auth: Arc<Authenticator>, document: &OpenApi) -> Arc<Self> {
        let mut operations = HashMap::new();
        for (path, it) in &document.paths.paths {
            let each = [
                (Method::GET, &it.get),
                (Method::PUT, &it.put),
                (Method::POST, &it.post),
                (Method::DELETE, &it.delete),
            ];
            for (method, operation) in each {
                let id = operation.as_ref().and_then(|it| it.operation_id.clone());
                operations.extend(id.map(|id| ((method, path.clone()), id)));
            }
        }
        Arc::new(Self { auth, operations })
    }

    fn act(&self, request: &Request, names: &HashMap<&str, &str>) -> Act {
        // HEAD runs the handler of GET, and a peek's headers have the message's properties.
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
        // The routes that are made from the table of policies have no id.
        let unnamed = if method == Method::GET { "get_policies" } else { "update_policies" };
        let action = self
            .operations
            .get(&(method.clone(), route.to_owned()))
            .map_or(unnamed, String::as_str);
        let kind = match action {
            _ if PEEKS.contains(&action) => Kind::Peek,
            _ if method == Method::GET || POSTED_READS.contains(&action) => Kind::Read,
            _ => Kind::Change,
        };
        let name = |name| names.get(name).copied();
        let scheme = if route.starts_with("/admin/v2/scalable/") { "topic" } else { "persistent" };
        let target = match (name("tenant"), name("namespace"), name("topic")) {
            (Some(tenant), Some(namespace), Some(topic)) => {
                format!("{}://{tenant}/{namespace}/{topic}", name("domain").unwrap_or(scheme))
            }
            (Some(tenant), Some(namespace), None) => format!("{tenant}/{namespace}"),
            (Some(tenant), ..) => tenant.to_owned(),
            _ => (name("node").map(|node| format!("node {node}")))
                .or(name("cluster").map(|name| format!("cluster {name}")))
                .or(name("backup").map(|id| format!("backup {id}")))
                .or(name("id").map(|id| format!("transaction {id}")))
                .unwrap_or_default(),
        };
        Act::new(kind, action, target).with_detail(request_line(request))
    }
}

/// Such as the keys in an offload policy, a token in the query, or a password in a peer's URL.
fn may_be_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let signs = ["authentication", "credential", "password", "secret", "token"];
    let is_url_with_user =
        |it: &str| it.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    signs.iter().any(|sign| text.contains(sign)) || text.split('"').any(is_url_with_user)
}

fn request_line(request: &Request) -> String {
    let is_harmless = |pair: &&str| !may_be_secret(pair);
    let query = request.uri().query().into_iter().flat_map(|it| it.split('&')).filter(is_harmless);
    let query = Vec::from_iter(query).join("&");
    let mark = if query.is_empty() { "" } else { "?" };
    format!("{} {}{mark}{query}", request.method(), request.uri().path())
}

pub async fn record(
    State(recorder): State<Arc<Recorder>>,
    mut request: Request,
    next: Next,
) -> Response {
    // The health check passes no gate.
    let caller = request.extensions().get::<Caller>().filter(|_| recorder.auth.audit.is_on());
    let Some(caller) = caller.cloned() else { return next.run(request).await };
    let names = request.extract_parts::<RawPathParams>().await.ok();
    let names = names.iter().flatten().collect();
    let mut attempt = recorder.auth.attempt(&caller, || recorder.act(&request, &names));
    let body = Arc::new(OnceLock::new());
    request.extensions_mut().insert(BodyStart(body.clone()));

    let response = next.run(request).await;
    if let Some(body) = body.get().filter(|it| !it.is_empty()) {
        let shown = if may_be_secret(body) { "(its body may hold a secret)" } else { body };
        attempt.add_detail(&format!(" {shown}"));
    }
    let outcome = match response.status() {
        status if status.is_success() => Outcome::Ok,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Outcome::Refused,
        StatusCode::SERVICE_UNAVAILABLE => Outcome::Unknown,
        _ => Outcome::Failed,
    };
    let error = match response.extensions().get() {
        Some(Reason(reason)) => reason.clone(),
        None if outcome == Outcome::Ok => String::new(),
        None => response.status().to_string(),
    };
    attempt.end(outcome, &error).await;
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_a_user_may_be_secret_but_an_address_of_a_role_is_not() {
        assert!(may_be_secret(r#"{"serviceUrl": "http://me:hunter2@a:8080"}"#));
        assert!(!may_be_secret(r#"{"serviceUrl": "http://a:8080", "role": "me@a.example"}"#));
    }
}
