//! What the audit log says of each admin request.

use geminga_client::Place;
use geminga_proto::v1::scope::Target;
use geminga_proto::{MessageId, TopicName, v1};
use serde_json::{Value, json};

use crate::audit::{Act, Kind};

pub trait Audited {
    /// Its target, and the rest of it.
    fn describe(&self) -> (String, Value);

    fn act(&self, kind: Kind, action: &str) -> Act {
        let (target, rest) = self.describe();
        let act = Act::new(kind, action, target);
        match without_nulls(rest) {
            Some(detail) => act.with_detail(detail),
            None => act,
        }
    }
}

/// Most of a request's policies are absent.
fn without_nulls(value: Value) -> Option<Value> {
    let Value::Object(fields) = value else { return Some(value).filter(|it| !it.is_null()) };
    let kept = fields.into_iter().filter_map(|(name, it)| Some((name, without_nulls(it)?)));
    Some(Value::Object(kept.collect()))
}

fn topic(name: &str) -> String {
    name.parse::<TopicName>().map_or_else(|_| name.to_owned(), |it| it.to_string())
}

fn scope(scope: Option<&v1::Scope>) -> String {
    match scope.and_then(|it| it.target.as_ref()) {
        Some(Target::Topic(name)) => topic(name),
        Some(Target::Namespace(name)) => name.clone(),
        None => String::new(),
    }
}

fn id(id: Option<v1::MessageId>) -> Option<String> {
    id.map(|it| MessageId::from(it).to_string())
}

fn place(place: Option<v1::Place>) -> Value {
    match Place::from(place.unwrap_or_default()) {
        Place::Earliest => json!("earliest"),
        Place::Id(id) => json!(id.to_string()),
        Place::PublishTime(time) => json!(time),
        _ => json!("latest"),
    }
}

/// One that has a password in it is refused, and not recorded.
fn urls(data: Option<&v1::ClusterData>) -> Vec<&String> {
    let all = data.into_iter().flat_map(|it| [&it.service_url, &it.service_url_tls, &it.grpc_url]);
    all.filter(|it| !it.is_empty() && !it.contains('@')).collect()
}

macro_rules! audited {
    ($it:ident: $($($request:ident)+ => $target:expr, $rest:tt;)*) => {
        $($(impl Audited for v1::$request {
            fn describe(&self) -> (String, Value) {
                #[allow(unused_variables, reason = "some requests have nothing to tell")]
                let $it = self;
                ($target, json!($rest))
            }
        })+)*
    };
}

audited! { it:
    Empty ReadAuditRequest => String::new(), null;
    RemoveNodeRequest => format!("node {}", it.node), { "force": it.force };
    TransactionRequest => format!("transaction {}", it.transaction), null;
    BackupRequest => format!("backup {}", it.backup), null;
    DeleteBackupRequest => format!("backup {}", it.backup), { "force": it.force };
    ClusterRequest => format!("cluster {}", it.cluster), null;
    PutClusterRequest => format!("cluster {}", it.cluster), { "urls": urls(it.data.as_ref()) };
    ImportRequest => "import".to_owned(), { "urls": urls(it.source.as_ref()), "namespaces": it.namespaces, "force": it.force };
    PromoteImportRequest => "import".to_owned(), { "force": it.force };
    SetReplicationRequest => scope(it.target.as_ref()), { "clusters": it.clusters };
    SubscriptionReplicationRequest => topic(&it.topic), { "subscription": it.subscription, "replicated": it.replicated };
    TenantRequest => it.tenant.clone(), null;
    AllowedClustersRequest => it.tenant.clone(), { "clusters": it.clusters };
    PutTenantRequest => it.tenant.clone(), { "settings": it.settings };
    UsageRequest => it.namespaces.join(", "), null;
    NamespaceRequest ListTopicsRequest SearchTopicsRequest RankSubscriptionsRequest => it.namespace.clone(), null;
    CreateNamespaceRequest => it.namespace.clone(), { "policies": it.policies };
    SubscriptionRolesRequest => it.namespace.clone(), { "subscription": it.subscription, "roles": it.roles };
    Scope => scope(Some(it)), null;
    UpdatePoliciesRequest => scope(it.target.as_ref()), {
        "set": it.set,
        "clear": Vec::from_iter(it.clear().map(|policy| policy.as_str_name())),
    };
    UpdatePropertiesRequest => scope(it.target.as_ref()), { "set": Vec::from_iter(it.set.keys()), "remove": it.remove };
    SetGrantRequest => scope(it.target.as_ref()), { "role": it.role, "grant": it.grant };
    TopicRequest ImportedIdRequest LastMessageIdsRequest FindMessageIdsRequest GetSchemaRequest ListTransactionsRequest => topic(&it.topic), null;
    OffloadRequest => topic(&it.topic), { "keepBytes": it.keep_bytes, "beforeLedger": it.before_ledger };
    PartitionsRequest => topic(&it.topic), { "partitions": it.partitions };
    DeleteTopicRequest MigrateRequest => topic(&it.topic), { "force": it.force };
    CreateScalableTopicRequest => topic(&it.topic), { "segments": it.segments };
    SplitSegmentRequest => topic(&it.topic), { "segment": it.segment };
    MergeSegmentsRequest => topic(&it.topic), { "segments": [it.first, it.second] };
    RebucketSegmentRequest => topic(&it.topic), { "segment": it.segment, "buckets": it.buckets };
    SubscriptionRequest => topic(&it.topic), { "subscription": it.subscription };
    PlaceRequest => topic(&it.topic), { "subscription": it.subscription, "place": place(it.place) };
    DeleteSubscriptionRequest => topic(&it.topic), { "subscription": it.subscription, "force": it.force };
    SkipMessagesRequest => topic(&it.topic), { "subscription": it.subscription, "count": it.count };
    ExpireMessagesRequest => topic(&it.topic), {
        "subscription": it.subscription, "seconds": it.seconds, "before": id(it.before),
    };
    SubscriptionPropertiesRequest => topic(&it.topic), {
        "subscription": it.subscription, "properties": Vec::from_iter(it.properties.keys()),
    };
    PeekMessageRequest => topic(&it.topic), {
        "subscription": it.subscription, "position": it.position, "fromLatest": it.from_latest,
    };
    MessageRequest => topic(&it.topic), { "id": id(it.id) };
    SchemaRequest => topic(&it.topic), { "type": it.schema.as_ref().map(|schema| &schema.r#type) };
}
