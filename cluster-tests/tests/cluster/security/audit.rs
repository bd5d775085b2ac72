//! The audit log.

use geminga_client::admin::{AuditFilter, AuditRecord, Grant, Policies, Scope};
use geminga_client::{Admin, Client, ErrorKind, Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{self, subscribe_request};
use geminga_proto::{Error, unix_millis};
use serde_json::{Value, json};

use super::{bare_with, client_of, connect_with, locked, start_with_app, token};
use crate::{assert_fails, nodes, run, succeeded, take};

const TOPIC: &str = "persistent://__geminga/system/audit";

fn filter() -> AuditFilter {
    AuditFilter::default()
}

async fn lines(admin: &Admin, filter: AuditFilter) -> Vec<String> {
    let line = |it: &AuditRecord| {
        let target = it.target.replace("persistent://", "");
        format!("{} {} {} {target} {}", it.role, it.protocol, it.action, it.outcome)
    };
    admin.audit(filter, 10_000).await.unwrap().iter().map(line).collect()
}

/// Only changes and peeks are stored before they are answered.
async fn sorted_lines(admin: &Admin, filter: AuditFilter, count: usize) -> Vec<String> {
    eventually("the records", async || {
        let mut lines = lines(admin, filter.clone()).await;
        lines.sort();
        lines.dedup();
        (lines.len() >= count).then_some(lines)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_change_and_peek_is_recorded_once_by_the_node_that_its_client_reached() {
    let mut cluster = locked(3);
    let root = start_with_app(&mut cluster).await;
    let began = unix_millis();
    root.create_tenant("shop", &["boss".into()]).await.unwrap();
    let boss = Client::builder(&cluster.url(2)).token(token("boss")).connect().await.unwrap();
    let admin = boss.admin();
    admin.create_namespace("shop/eu").await.unwrap();
    admin.create_partitioned_topic("shop/eu/orders", 6).await.unwrap();
    admin.create_topic("shop/eu/orders").await.unwrap_err();
    admin
        .set_policies(Scope::Topic("shop/eu/orders"), Policies::default().with_ttl(600))
        .await
        .unwrap();
    // These go to every owner.
    admin.create_subscription("shop/eu/orders", "s", Place::Earliest).await.unwrap();
    admin.stats("shop/eu/orders").await.unwrap();
    let first = "shop/eu/orders-partition-0";
    boss.producer(first)
        .create()
        .await
        .unwrap()
        .send(Message::new("a secret payload"))
        .await
        .unwrap();
    admin.peek(first, "s", 1).await.unwrap();
    let rest = async |method, path: &str, body| {
        let path = format!("/admin/v2/{path}");
        cluster.http_as(Some(&token("boss")), 3, method, &path, body).await.unwrap().0
    };
    assert_eq!(
        rest("GET", &format!("persistent/{first}/subscription/s/position/1"), "").await,
        200
    );
    assert_eq!(rest("POST", "namespaces/shop/eu/messageTTL", "60").await, 204);
    assert_eq!(rest("GET", "namespaces/shop/eu/messageTTL", "").await, 200);
    let keys = r#"{"s3ManagedLedgerOffloadCredentialSecret": "hunter2"}"#;
    assert_eq!(
        rest("POST", "namespaces/shop/eu/offloadPolicies?Password=hunter2", keys).await,
        501
    );
    let deletion =
        format!("persistent/shop/eu/orders/partitions?force=true&token={}", token("boss"));
    assert_eq!(rest("DELETE", &deletion, "").await, 204);

    let of_shop = || filter().target_contains("shop");
    let changes = [
        "root grpc create_tenant shop ok",
        "boss grpc create_namespace shop/eu ok",
        "boss grpc create_topic shop/eu/orders ok",
        "boss grpc update_policies shop/eu/orders ok",
        "boss grpc create_subscription shop/eu/orders ok",
        "boss http update_policies shop/eu ok",
        "boss http delete_partitions shop/eu/orders ok",
    ];
    assert_eq!(lines(&root, of_shop().kind("change").outcome("ok")).await, changes);
    assert_eq!(
        lines(&root, filter().outcome("failed")).await,
        [
            "boss grpc create_topic shop/eu/orders failed",
            "boss http update_policies shop/eu failed"
        ]
    );
    let peeks =
        [format!("boss grpc peek_message {first} ok"), format!("boss http peek {first} ok")];
    assert_eq!(lines(&root, filter().kind("peek")).await, peeks);
    assert_eq!(lines(&root, filter().kind("read")).await, [""; 0]);

    let records =
        root.audit(filter().role("boss").outcome("ok").action_contains("polic"), 10).await.unwrap();
    let details = Vec::from_iter(records.iter().map(|it| &*it.detail));
    assert_eq!(
        details,
        [
            r#"{"clear":[],"set":{"ttlSeconds":600}}"#,
            "POST /admin/v2/namespaces/shop/eu/messageTTL 60"
        ]
    );
    let last = root.audit(filter().action_contains("delete"), 1).await.unwrap().remove(0);
    assert!(
        last.node == 3
            && last.address.starts_with("127.")
            && (began..=unix_millis()).contains(&last.time)
    );
    assert!(last.detail.ends_with("partitions?force=true"), "{last:?}");
    assert_eq!(
        root.audit(of_shop().since(last.time).until(last.time).kind("change"), 1).await.unwrap(),
        [last]
    );
    assert_eq!(lines(&root, of_shop().until(began - 1)).await, [""; 0]);
    let all = format!("{:?}", root.audit(filter(), 1000).await.unwrap());
    assert!(["secret payload", "hunter2", "eyJ"].iter().all(|it| !all.contains(it)), "{all}");
}

#[tokio::test(flavor = "multi_thread")]
async fn attachments_and_refusals_are_recorded_on_every_front_end() {
    let mut cluster = locked(3);
    cluster.set("listen.relay=true");
    let root = start_with_app(&mut cluster).await;
    root.create_partitioned_topic("parted", 6).await.unwrap();
    let mut held = Vec::new();
    for role in ["app", "intruder"] {
        let client = client_of(&cluster, role).await;
        let sdk = (
            client.producer("parted").create().await,
            client.consumer("parted", "s").subscribe().await,
        );
        _ = client.admin().stats("parted").await;
        _ = client.admin().delete_topic("parted", true).await;
        let mut request =
            tonic::Request::new(v1::PublishRequest { topic: "plain".into(), messages: vec![] });
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {}", token(role)).parse().unwrap());
        _ = MessagingClient::connect(format!("http://{}", cluster.url(1)))
            .await
            .unwrap()
            .publish(request)
            .await;
        let path = format!("reader/persistent/public/default/paged?token={}", token(role));
        held.push((sdk, WebSocket::open(cluster.ip(2), &path).await));
        let mut bare = bare_with(&cluster, connect_with(Some(&token(role)))).await;
        bare.ask(Command::Producer(pulsar::Producer {
            topic: "stock".into(),
            ..Default::default()
        }))
        .await;
        let subscribe = pulsar::Subscribe {
            topic: "stock".into(),
            subscription: "s".into(),
            request_id: 1,
            ..Default::default()
        };
        bare.ask(Command::Subscribe(subscribe)).await;
        cluster.http_as(Some(&token(role)), 3, "GET", "/admin/v2/tenants", "").await.unwrap();
    }
    Bare::dial_with(&cluster, connect_with(Some("forged"))).await.next().await;
    cluster.client_via(1).await.admin().list_tenants().await.unwrap_err();
    cluster.http_as(Some("forged"), 2, "DELETE", "/admin/v2/tenants/public", "").await.unwrap();

    let expected = [
        "app grpc consume parted ok",
        "app grpc delete_topic parted refused",
        "app grpc produce parted ok",
        "app grpc produce plain ok",
        "app http list_tenants  refused",
        "app pulsar consume stock ok",
        "app pulsar produce stock ok",
        "app websocket consume paged ok",
        "intruder grpc delete_topic parted refused",
        "intruder grpc get_topic_stats parted refused",
        "intruder grpc look_up parted refused",
        "intruder grpc produce plain refused",
        "intruder http list_tenants  refused",
        "intruder pulsar consume stock refused",
        "intruder pulsar produce stock refused",
        "intruder websocket consume paged refused",
    ];
    let app = sorted_lines(&root, filter().role("app"), 8).await;
    let intruder = sorted_lines(&root, filter().role("intruder"), 8).await;
    assert_eq!(
        Vec::from_iter(app.iter().chain(&intruder).map(|it| it.replace("public/default/", ""))),
        expected
    );
    let sign_ins = ["grpc", "http", "pulsar"].map(|it| format!(" {it} sign_in  refused"));
    assert_eq!(sorted_lines(&root, filter().kind("sign_in"), 3).await, sign_ins);

    // Once for each partition, and not again where a relayed stream ends.
    let attachments = filter().role("app").action_contains("produce").target_contains("parted");
    let counted = async || {
        root.audit(attachments.clone(), 100).await.unwrap().iter().map(|it| it.count).sum::<u64>()
    };
    assert_eq!(
        eventually("the repeats", async || Some(counted().await).filter(|&it| it >= 6)).await,
        6
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_can_alter_it_and_only_auditors_can_read_it() {
    let mut cluster = locked(1);
    cluster.set("auth.audit_roles=auditor");
    cluster.set("inactive_topics.delete_enabled=true");
    cluster.set("schemas.required=true");
    let root = start_with_app(&mut cluster).await;
    let unlocked = nodes(1).set("audit.enabled=true").start().await;
    unlocked.client().await.admin().create_topic("t").await.unwrap();
    for (cluster, client) in
        [(&cluster, client_of(&cluster, "root").await), (&unlocked, unlocked.client().await)]
    {
        let (admin, scope) = (client.admin(), Scope::Namespace("__geminga/system"));
        for refusal in [
            client.producer(TOPIC).create().await.map(drop),
            admin.delete_topic(TOPIC, true).await,
            admin.terminate_topic(TOPIC).await.map(drop),
            admin.migrate_to_scalable(TOPIC, true).await.map(drop),
            admin.set_policies(scope, Policies::default().with_retention(Some(0), None)).await,
            admin.grant(scope, "app", Grant::BOTH).await,
            admin.update_tenant("__geminga", &["app".into()]).await,
        ] {
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::PermissionDenied);
        }
        for path in [
            "tenants/__geminga",
            "namespaces/__geminga/system",
            "persistent/__geminga/system/audit",
        ] {
            let path = format!("/admin/v2/{path}?force=true");
            assert_eq!(
                cluster.http_as(Some(&token("root")), 1, "DELETE", &path, "").await.unwrap().0,
                403
            );
        }
        let mut bare = bare_with(cluster, connect_with(Some(&token("root")))).await;
        let answer = bare
            .ask(Command::Producer(pulsar::Producer { topic: TOPIC.into(), ..Default::default() }))
            .await;
        assert!(format!("{answer:?}").contains("can only be read"), "{answer:?}");
        for path in [
            "producer/persistent/__geminga/system/audit?",
            "consumer/persistent/public/default/t/s?maxRedeliverCount=0&deadLetterTopic=__geminga/system/audit&",
        ] {
            let opened =
                WebSocket::open(cluster.ip(1), &format!("{path}token={}", token("root"))).await;
            assert_eq!(opened.err().unwrap().0, 403);
        }
        assert_eq!(admin.list_tenants().await.unwrap(), ["public"]);
        assert_eq!(
            lines(&admin, filter().action_contains("delete_topic").outcome("refused")).await.len(),
            2
        );
    }
    let open = subscribe_request::Open {
        topic: "t".into(),
        subscription: Some(v1::SubscriptionOptions { name: "s".into(), ..Default::default() }),
        dead_letter: Some(subscribe_request::DeadLetter {
            topic: TOPIC.into(),
            max_redeliveries: 0,
        }),
        ..Default::default()
    };
    let request = v1::SubscribeRequest { request: Some(subscribe_request::Request::Open(open)) };
    let mut messaging =
        MessagingClient::connect(format!("http://{}", unlocked.url(1))).await.unwrap();
    let refusal = messaging.subscribe(futures::stream::iter([request])).await.unwrap_err();
    assert_eq!(Error::from(refusal).kind(), ErrorKind::PermissionDenied);

    let (auditor, app) = (client_of(&cluster, "auditor").await, client_of(&cluster, "app").await);
    let first = take(&mut subscribe(&auditor, TOPIC, "siem").await, 1).await.remove(0);
    let first: Value = serde_json::from_slice(&first.message.payload).unwrap();
    assert_eq!((&first["action"], &first["role"]), (&json!("set_grant"), &json!("root")));
    assert_eq!(
        json!(auditor.admin().audit(filter().outcome("ok").kind("change"), 1).await.unwrap()),
        json!([first])
    );
    for refusal in [
        app.admin().audit(filter(), 1).await.map(drop),
        app.reader(TOPIC).subscribe().await.map(drop),
        auditor.reader("t").subscribe().await.map(drop),
    ] {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    assert_eq!(lines(&root, filter().role("auditor").outcome("refused")).await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_outlives_its_node_once_its_change_is_answered_and_waits_out_a_failover() {
    let mut cluster = nodes(3).set("audit.enabled=true").start().await;
    cluster.client().await.admin().create_topic("first").await.unwrap();
    let owner = cluster.owner(TOPIC).await;
    let [other, _] = cluster.others(owner);
    let through = async |cluster: &Cluster, node, name: &str| {
        let path = format!("/admin/v2/persistent/public/default/{name}");
        eventually("a creation", async || {
            cluster.http(node, "PUT", &path, "").await.filter(|it| it.0 != 503)
        })
        .await;
    };
    through(&cluster, other, "attached").await;
    through(&cluster, owner, "last-words").await;
    cluster.kill(owner);
    through(&cluster, other, "meanwhile").await;
    cluster.start(owner).await;
    // Its repeats are still being counted when it stops.
    for _ in 0..5 {
        assert_eq!(
            cluster.http(other, "DELETE", "/admin/v2/tenants/absent", "").await.unwrap().0,
            404
        );
    }
    cluster.terminate(other).await;

    let admin = cluster.client().await.admin();
    let records = admin.audit(filter().outcome("ok"), 100).await.unwrap();
    let created = Vec::from_iter(records.iter().map(|it| it.target.rsplit('/').next().unwrap()));
    assert_eq!(created, ["first", "attached", "last-words", "meanwhile"]);
    let failures = admin.audit(filter().target_contains("absent"), 100).await.unwrap();
    assert!(
        failures.len() < 5 && failures.iter().map(|it| it.count).sum::<u64>() == 5,
        "{failures:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_and_the_command_line_give_each_record_once_and_as_text() {
    let mut cluster = nodes(1).start().await;
    assert_fails(run(&mut cluster.command(&["audit"]), b"").await, 1, "turn audit.enabled on");
    cluster.kill(1);
    cluster.set("audit.enabled=true");
    cluster.start(1).await;
    let admin = cluster.client().await.admin();
    assert_eq!(admin.audit(filter(), 10).await.unwrap(), []);
    let names = Vec::from_iter((0..1200).map(|number| format!("t{number:04}")));
    futures::future::try_join_all(names.iter().map(|name| admin.create_tenant(name, &[])))
        .await
        .unwrap();

    let stored =
        Vec::from_iter(admin.audit(filter(), 5000).await.unwrap().into_iter().map(|it| it.target));
    let (mut paged, mut page_token) = (Vec::new(), Some(String::new()));
    while let Some(token) = page_token {
        let (_, page) = cluster
            .http_get(1, &format!("/admin/v2/audit?limit=77&pageToken={token}"))
            .await
            .unwrap();
        let page: Value = serde_json::from_str(&page).unwrap();
        paged.extend(
            page["records"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["target"].as_str().unwrap().to_owned()),
        );
        page_token = page["nextPageToken"].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
    }
    assert!(paged.iter().rev().eq(&stored));
    paged.sort();
    assert_eq!(paged, names);
    for (query, status) in
        [("kind=changes", 412), ("limit=1001", 412), ("pageToken=x", 412), ("who=me", 400)]
    {
        assert_eq!(
            cluster.http_get(1, &format!("/admin/v2/audit?{query}")).await.unwrap().0,
            status,
            "{query}"
        );
    }

    admin.create_tenant("evil\n\u{1b}[2J", &[]).await.unwrap_err();
    let audit = async |args: &[&str]| {
        String::from_utf8(succeeded(
            run(&mut cluster.command(&[&["audit"], args].concat()), b"").await,
        ))
        .unwrap()
    };
    let table = audit(&["--since", "1h", "--outcome", "failed"]).await;
    assert!(table.lines().count() == 2 && table.contains(r"evil\n\u{1b}[2J"), "{table}");
    let json: Value = serde_json::from_str(
        &audit(&["--target", "t11", "--limit", "3", "--format", "json"]).await,
    )
    .unwrap();
    let expected = Vec::from_iter(stored.iter().filter(|it| it.contains("t11")));
    assert_eq!(json!(Vec::from_iter((0..3).map(|at| &json[at]["target"]))), json!(expected[97..]));
    assert_eq!(cluster.metric(1, "geminga_audit_records_total").await, 1201.0);

    // The only node stores its count of repeats before it stops.
    for _ in 0..3 {
        admin.delete_tenant("absent").await.unwrap_err();
    }
    cluster.terminate(1).await;
    cluster.start(1).await;
    let failures = admin.audit(filter().target_contains("absent"), 10).await.unwrap();
    assert_eq!(failures.iter().map(|it| it.count).sum::<u64>(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_wait_for_the_feature_level_and_hold_up_no_change() {
    let mut cluster = nodes(2).set("audit.enabled=true").build();
    cluster.set_for(2, &["cluster.max_feature_level=1"]);
    cluster.start_all().await;
    assert_eq!(
        cluster.http(1, "PUT", "/admin/v2/namespaces/public/early", "").await.unwrap().0,
        204
    );
    let admin = cluster.client().await.admin();
    assert_eq!(admin.audit(filter(), 1).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(cluster.metric(1, "geminga_audit_waiting_records").await, 1.0);
    assert!(!cluster.stored_keys(1).await.iter().any(|key| key.contains("__geminga")));

    cluster.kill(2);
    cluster.set_for(2, &[]);
    cluster.start(2).await;
    assert_eq!(sorted_lines(&admin, filter(), 1).await, [" http create_namespace public/early ok"]);
}
