//! Every RPC, route and command, taken from their definitions, is tried by those who may not use it.

use std::time::Duration;

use bytes::{Buf, BufMut};
use geminga_client::admin::{Grant, Scope};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{Code, Command};
use geminga_proto::transport::{Bearer, Dialer};
use geminga_proto::{Error, ErrorKind, v1};
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{SECRET, bare_with, client_of, connect_with, locked, signed, token, token_for_seconds};

/// One route lists partitioned topics under this name.
const VICTIM: &str = "persistent://theirs/ns/partitioned";

/// With a topic of one tenant, and `rival`, who has every right in another.
async fn two_tenants() -> Cluster {
    let mut cluster = locked(1);
    cluster.start_all().await;
    let root = client_of(&cluster, "root").await.admin();
    for (tenant, role) in [("theirs", "owner"), ("ours", "rival")] {
        root.create_tenant(tenant, &[role.into()]).await.unwrap();
        root.create_namespace(&format!("{tenant}/ns")).await.unwrap();
        root.grant(Scope::Namespace(&format!("{tenant}/ns")), role, Grant::BOTH).await.unwrap();
    }
    root.create_topic(VICTIM).await.unwrap();
    cluster
}

/// It stays open.
async fn roots_transaction(cluster: &Cluster) -> u64 {
    let root = client_of(cluster, "root").await;
    root.begin_transaction(Duration::from_secs(3600)).await.unwrap().detach().get()
}

fn worthless_tokens() -> Vec<Option<String>> {
    let unsigned = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJyb290In0.".to_owned();
    let tokens = [
        "nonsense".to_owned(),
        unsigned,
        signed(json!({ "sub": "root" }), "the wrong secret"),
        signed(json!({}), SECRET),
        token_for_seconds("root", -60),
    ];
    tokens.into_iter().map(Some).chain([None]).collect()
}

fn message<'a>(files: &'a FileDescriptorSet, name: &str) -> &'a DescriptorProto {
    let in_file = |file: &'a prost_types::FileDescriptorProto| {
        let mut path = name.strip_prefix(&format!(".{}.", file.package()))?.split('.');
        let outer =
            path.next().and_then(|outer| file.message_type.iter().find(|it| it.name() == outer))?;
        path.try_fold(outer, |it, inner| it.nested_type.iter().find(|it| it.name() == inner))
    };
    files.file.iter().find_map(in_file).unwrap_or_else(|| panic!("no message {name}"))
}

/// A message of that type which names the victim wherever it can.
fn aimed_at_victim(files: &FileDescriptorSet, name: &str) -> Vec<u8> {
    let (mut bytes, mut filled_choices) = (Vec::new(), Vec::new());
    let fields = message(files, name).field.iter();
    for field in fields.filter(|it| it.label() != Label::Repeated || it.name() == "namespaces") {
        if field.oneof_index.is_some_and(|choice| filled_choices.contains(&choice)) {
            continue;
        }
        let value = match (field.r#type(), field.name()) {
            (Type::String, "topic") => VICTIM.into(),
            (Type::String, "namespace" | "namespaces") => "theirs/ns".into(),
            (Type::String, "tenant") => "theirs".into(),
            (Type::String, "subscription") => "s".into(),
            // Only nodes may set it, which `sessions` tests.
            (Type::Message, "on_behalf") => continue,
            (Type::Message, _) => aimed_at_victim(files, field.type_name()),
            _ => continue,
        };
        filled_choices.extend(field.oneof_index);
        encoding::bytes::encode(field.number() as u32, &value, &mut bytes);
    }
    bytes
}

/// A message that is encoded already.
#[derive(Debug)]
struct Encoded(Vec<u8>);

impl Message for Encoded {
    fn encode_raw(&self, out: &mut impl BufMut) {
        out.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        encoding::skip_field(kind, tag, input, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The kind of error that comes instead of a first response.
async fn call(
    cluster: &Cluster,
    token: Option<String>,
    path: &str,
    request: &[u8],
) -> Option<ErrorKind> {
    let bearer = token.map(|token| Bearer::new(move || token.clone())).unwrap_or_default();
    let mut grpc = tonic::client::Grpc::new(
        Dialer { bearer, ..Dialer::default() }.dial(&cluster.url(1)).unwrap(),
    );
    grpc.ready().await.unwrap();
    let mut request = tonic::Request::new(futures::stream::iter([Encoded(request.to_vec())]));
    // It must gain nothing by posing as a node that forwards.
    request.metadata_mut().insert("geminga-forwarded", 1.into());
    let codec = tonic_prost::ProstCodec::<Encoded, ()>::default();
    let first = async {
        grpc.streaming(request, path.parse().unwrap(), codec).await?.into_inner().message().await
    };
    in_time(path, first).await.err().map(|status| Error::from(status).kind())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_rpc_is_closed() {
    let cluster = two_tenants().await;
    let files = FileDescriptorSet::decode(v1::DESCRIPTORS).unwrap();
    let (mut calls, transaction) = (Vec::new(), roots_transaction(&cluster).await);
    for service in files.file.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            let path = format!("/geminga.v1.{}/{}", service.name(), method.name());
            let request = match method.input_type() {
                ".geminga.v1.TransactionRequest" => {
                    v1::TransactionRequest { transaction }.encode_to_vec()
                }
                other => aimed_at_victim(&files, other),
            };
            calls.push((path, request));
        }
    }
    assert!(calls.len() > 40);
    let reflection = ["v1", "v1alpha"]
        .map(|it| (format!("/grpc.reflection.{it}.ServerReflection/ServerReflectionInfo"), vec![]));
    for (path, request) in calls.iter().chain(&reflection) {
        for token in worthless_tokens() {
            assert_eq!(
                call(&cluster, token, path, request).await,
                Some(ErrorKind::Unauthenticated),
                "{path}"
            );
        }
    }
    // The first refuses call by call, which the next test tries. Any role may use the second.
    let is_open =
        |path: &str| ["/ProduceMany", "/BeginTransaction"].iter().any(|it| path.ends_with(it));
    for (path, request) in calls.iter().filter(|(path, _)| !is_open(path)) {
        assert_eq!(
            call(&cluster, Some(token("rival")), path, request).await,
            Some(ErrorKind::PermissionDenied),
            "{path}"
        );
    }
    for (path, request) in &calls {
        let outcome = call(&cluster, Some(token("root")), path, request).await;
        assert!(
            !matches!(outcome, Some(ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)),
            "{path}"
        );
    }
    assert_eq!(call(&cluster, None, "/grpc.health.v1.Health/Check", &[]).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_in_a_super_users_shared_stream_is_closed() {
    use v1::produce_many_request::{Open, Part, part::Step};
    use v1::produce_many_response::part::Outcome;

    let cluster = two_tenants().await;
    let files = FileDescriptorSet::decode(v1::DESCRIPTORS).unwrap();
    let attach = aimed_at_victim(&files, ".geminga.v1.ProduceRequest");
    let dialer = Dialer { bearer: Bearer::new(|| token("root")), ..Dialer::default() };
    let refusal = async |token: Option<String>| {
        let open = Step::Open(Open { authorization: token.map(|it| format!("Bearer {it}")) });
        let steps = [open, Step::Request(v1::ProduceRequest::decode(&attach[..]).unwrap())];
        let parts = steps.map(|step| Part { call: 1, step: Some(step) }).into();
        let frames = futures::stream::iter([v1::ProduceManyRequest { parts }]);
        let mut stub =
            v1::segments_client::SegmentsClient::new(dialer.dial(&cluster.url(1)).unwrap());
        let frame = stub.produce_many(frames).await.unwrap().into_inner().message().await;
        match frame.unwrap().unwrap().parts.remove(0).outcome {
            Some(Outcome::Failure(failure)) => Some(Error::from(failure).kind()),
            _ => None,
        }
    };
    for token in worthless_tokens().into_iter().chain([Some("x".repeat(1 << 20))]) {
        assert_eq!(refusal(token).await, Some(ErrorKind::Unauthenticated));
    }
    assert_eq!(refusal(Some(token("rival"))).await, Some(ErrorKind::PermissionDenied));
    let owners = refusal(Some(token("owner"))).await;
    assert!(!matches!(owners, Some(ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_is_closed() {
    let mut cluster = two_tenants().await;
    let status =
        async |cluster: &Cluster, token: Option<&str>, method: &str, path: &str, body: &str| {
            cluster.http_as(token, 1, method, path, body).await.unwrap().0
        };
    let (_, document) =
        cluster.http_as(Some(&token("rival")), 1, "GET", "/openapi.json", "").await.unwrap();
    let document: Value = serde_json::from_str(&document).unwrap();
    let mut routes = vec![("GET".to_owned(), "/metrics".to_owned())];
    let transaction = roots_transaction(&cluster).await.to_string();
    for (template, methods) in document["paths"].as_object().unwrap() {
        let fill = |part| match part {
            "{domain}" => "persistent",
            "{tenant}" => "theirs",
            "{namespace}" => "ns",
            "{topic}" => "partitioned",
            "{cluster}" => "standalone",
            "{coordinator}" => "0",
            "{id}" if template.contains("/transactions/") => &transaction,
            _ if part.starts_with('{') => "7",
            _ => part,
        };
        let path = template.split('/').map(fill).collect::<Vec<_>>().join("/");
        for (method, operation) in methods.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let required = parameters.filter(|it| it["in"] == "query" && it["required"] == true);
            let query = required.zip(std::iter::once('?').chain(std::iter::repeat('&')));
            let query = query.map(|(it, mark)| format!("{mark}{}=7", it["name"].as_str().unwrap()));
            routes.push((method.to_uppercase(), format!("{path}{}", String::from_iter(query))));
        }
    }
    routes.retain(|(_, path)| path != "/admin/v2/brokers/health");
    assert!(routes.len() > 70);
    // One of these suits each route.
    let object = json!({
        "allowedClusters": ["standalone"], "retentionTimeInMinutes": 1, "retentionSizeInMB": 1,
        "limitSize": 1, "policy": "producer_exception", "ledgerId": 1, "entryId": 1,
    });
    let bodies = ["", "1", "true", "[]", r#""FULL""#, r#"{"type":"STRING"}"#, &object.to_string()];
    for (method, path) in &routes {
        for token in worthless_tokens() {
            assert_eq!(
                status(&cluster, token.as_deref(), method, path, "").await,
                401,
                "{method} {path}"
            );
        }
        let mut statuses = Vec::new();
        for body in bodies {
            statuses.push(status(&cluster, Some(&token("rival")), method, path, body).await);
        }
        // Any role may learn the cluster's name, version and readiness, and list its own transactions.
        let is_open = [
            "v2/clusters",
            "v2/brokers/version",
            "v2/brokers/ready",
            "v2/transactions",
            "v3/transactions/slowTransactions/7",
        ]
        .map(|it| format!("/admin/{it}"));
        let is_refused =
            statuses.contains(&403) && statuses.iter().all(|it| [400, 403, 412].contains(it));
        assert!(is_refused || is_open.contains(path), "{method} {path}: {statuses:?}");
    }
    for path in ["/openapi.json", "/no/such/route", "/console/../metrics"] {
        assert_eq!(status(&cluster, None, "GET", path, "").await, 401);
    }
    eventually("the open route that waits", async || {
        (status(&cluster, None, "GET", "/ready/replicated", "").await == 200).then_some(())
    })
    .await;
    for path in ["/live", "/ready", "/admin/v2/brokers/health", "/", "/console/main.js"] {
        assert_eq!(status(&cluster, None, "GET", path, "").await, 200);
    }
    assert_eq!(status(&cluster, Some(&token("root")), "GET", "/metrics", "").await, 200);

    cluster.kill(1);
    cluster.set("metrics.public=true");
    cluster.start(1).await;
    assert_eq!(status(&cluster, None, "GET", "/metrics", "").await, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_websocket_is_closed() {
    let cluster = two_tenants().await;
    let victim = VICTIM.replace("://", "/");
    for path in
        [format!("producer/{victim}"), format!("consumer/{victim}/s"), format!("reader/{victim}")]
    {
        let status = async |token: Option<String>| {
            let query = token.map(|it| format!("?token={it}")).unwrap_or_default();
            WebSocket::open(cluster.ip(1), &format!("{path}{query}")).await.err().map(|it| it.0)
        };
        for token in worthless_tokens() {
            assert_eq!(status(token).await, Some(401), "{path}");
        }
        assert_eq!(status(Some(token("rival"))).await, Some(403), "{path}");
        assert_eq!(status(Some(token("owner"))).await, None, "{path}");
    }
    // Only they take a token in the query.
    let path = format!("/admin/v2/tenants?token={}", token("root"));
    assert_eq!(cluster.http_get(1, &path).await.unwrap().0, 401);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_pulsar_command_is_closed() {
    let cluster = two_tenants().await;
    let files = protox::compile(
        ["pulsar/commands.proto"],
        [concat!(env!("CARGO_MANIFEST_DIR"), "/../proto")],
    )
    .unwrap();
    let mut naming = 0;
    for field in
        message(&files, ".pulsar.Envelope").field.iter().filter(|it| it.r#type() == Type::Message)
    {
        let (body, mut command) = (aimed_at_victim(&files, field.type_name()), Vec::new());
        encoding::int32::encode(1, &field.number(), &mut command);
        encoding::bytes::encode(field.number() as u32, &body, &mut command);
        let size = command.len() as u32;
        let frame = [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &command].concat();

        let is_refusal = |answer| matches!(answer, Some(Command::Failure(it)) if it.error == Code::Authentication as i32);
        for token in worthless_tokens() {
            let mut bare = Bare::dial_with(&cluster, connect_with(token.as_deref())).await;
            assert!(is_refusal(bare.next().await));
            _ = bare.0.write_all(&frame).await;
            assert_eq!(bare.next().await, None, "{}", field.name());
        }
        let mut bare = Bare::open(&cluster).await;
        bare.0.write_all(&frame).await.unwrap();
        let answer = bare.next().await;
        assert!(answer.is_none() || is_refusal(answer), "{}", field.name());

        // The others can only refer to what the same connection has attached.
        if body.windows("theirs".len()).any(|it| it == b"theirs") {
            let mut bare = bare_with(&cluster, connect_with(Some(&token("rival")))).await;
            bare.0.write_all(&frame).await.unwrap();
            let answer = format!("{:?}", bare.next().await);
            let has_code = answer.contains("error: 4,") || answer.contains("error: Some(4)");
            let is_refused = match field.name() {
                // Only a node sends it.
                "layout_update" => answer == "None",
                _ => has_code && answer.contains("may not"),
            };
            assert!(is_refused, "{}: {answer}", field.name());
            naming += 1;
        }
    }
    assert!(naming >= 7);
}
