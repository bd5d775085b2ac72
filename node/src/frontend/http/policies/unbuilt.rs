//! Pulsar's policies that Geminga lacks. Each reads as not set, and can be cleared or turned off. Any
//! other write is a 501. A 404 would make the Terraform provider forget the whole namespace.

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::get;
use geminga_proto::Error;
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;

use super::Scope;
use super::described::Described;
use crate::frontend::http::Node;
use crate::frontend::http::reply::{Done, Raw, Refusal, optional};

#[derive(Clone, Copy)]
enum Kind {
    /// An object or a text, which is empty when it is not set.
    Other,
    List,
}

/// Its route below a namespace, and below a topic. Either may be empty.
const UNBUILT: &[(&str, &str, Kind)] = &[
    ("antiAffinity", "", Kind::Other),
    ("persistence/bookieAffinity", "", Kind::Other),
    ("resourcegroup", "", Kind::Other),
    ("entryFilters", "entryFilters", Kind::Other),
    ("subscriptionAuthMode", "", Kind::Other),
    ("subscriptionTypesEnabled", "subscriptionTypesEnabled", Kind::List),
    ("allowedClusters", "", Kind::List),
];

pub fn topic_routes() -> impl Iterator<Item = &'static str> {
    UNBUILT.iter().map(|&(_, in_topic, _)| in_topic).filter(|it| !it.is_empty())
}

pub fn routes(base: &str, is_topic: bool) -> OpenApiRouter<Node> {
    let named = UNBUILT.iter().map(|&(in_namespace, in_topic, kind)| {
        (if is_topic { in_topic } else { in_namespace }, kind)
    });
    named.filter(|(name, _)| !name.is_empty()).fold(OpenApiRouter::new(), |router, (name, kind)| {
        let write = move |scope, Raw(body)| write(name, scope, body);
        let read = move |scope: Scope| async move {
            scope.policies().await?;
            optional(unset(name, kind))
        };
        let clear = async |scope: Scope| scope.policies().await.map(|_| StatusCode::NO_CONTENT);
        let note =
            "Not built: it reads as not set, and a write that would have an effect is a 501.";
        let handlers = get(read).post(write).put(write).delete(clear);
        router.routes(Described::of::<Value>().route(&format!("{base}/{name}"), note, handlers))
    })
}

fn unset(name: &str, kind: Kind) -> Option<Value> {
    match kind {
        Kind::List => Some(json!([])),
        Kind::Other => (name == "subscriptionAuthMode").then_some(json!("None")),
    }
}

async fn write(name: &str, scope: Scope, body: Bytes) -> Done {
    scope.policies().await?;
    let given = scope.parameter(name).map_or(&body[..], str::as_bytes);
    let is_off = given.is_empty()
        || serde_json::from_slice(given).is_ok_and(|value: Value| has_no_effect(&value));
    if is_off { Ok(StatusCode::NO_CONTENT) } else { Err(refusal(name)) }
}

pub fn refusal(name: &str) -> Refusal {
    Error::unsupported(format!("the policy {name:.100} is not supported")).into()
}

/// Whether it is what Pulsar's clients send for a policy that is not set, or that is off.
pub fn has_no_effect(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_on) => !is_on,
        Value::Number(number) => number.as_f64().is_some_and(|it| it <= 0.0),
        Value::String(text) => {
            text.is_empty() || text == "None" || text.parse().is_ok_and(|it: f64| it <= 0.0)
        }
        Value::Array(items) => items.is_empty(),
        // A rate's period means nothing without the rate.
        Value::Object(members) => {
            members.iter().all(|(name, it)| name == "ratePeriodInSecond" || has_no_effect(it))
        }
    }
}
