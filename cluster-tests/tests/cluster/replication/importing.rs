//! Moving in from a source that speaks Pulsar's protocol and REST.

use std::collections::BTreeMap;

use geminga_client::admin::{ClusterData, Grant, ImportStatus, Policies, QuotaAction, Scope};
use geminga_client::{Admin, Message, Received};
use geminga_cluster_tests::*;
use geminga_proto::build;
use serde_json::Value;

use super::*;
use crate::{assert_fails, publish, receipts, take};

const NAMESPACE: Scope = Scope::Namespace("public/default");

fn service_url(source: &Cluster) -> String {
    let hosts = Vec::from_iter(source.nodes().map(|it| format!("{}:8080", source.ip(it))));
    format!("http://{}", hosts.join(","))
}

/// Pulsar's other brokers redirect to it.
async fn ask_the_owner(source: &Cluster, method: &str, path: &str) -> Value {
    let joint = if path.contains('?') { '&' } else { '?' };
    let path = format!("/admin/v2/{path}{joint}authoritative=true");
    for node in source.nodes() {
        let (status, body) = source.http(node, method, &path, "").await.unwrap();
        if status != 307 {
            assert!(status < 300, "{method} {path}: {status} {body}");
            return serde_json::from_str(&body).unwrap_or_default();
        }
    }
    panic!("no broker takes {path}")
}

async fn start_import(admin: &Admin, source: &Cluster) {
    let (service_url, broker_service_url) = (service_url(source), source.pulsar_url());
    let source = build!(ClusterData { service_url, broker_service_url });
    admin.start_import(source, &[], false).await.unwrap();
}

async fn until_status(admin: &Admin, holds: impl Fn(&ImportStatus) -> bool) -> ImportStatus {
    let mut shown = None;
    let look = async || {
        let status = admin.import_status().await.ok()?;
        if shown.replace(status.clone()).as_ref() != Some(&status) {
            println!("{status:?}");
        }
        holds(&status).then_some(status)
    };
    eventually("the import", look).await
}

fn is_ready(status: &ImportStatus) -> bool {
    let ready = status.partitions.iter().filter(|it| it.checked > 0 && it.objection.is_empty());
    status.total_partitions > 0 && ready.count() as u64 == status.total_partitions
}

/// By the manual's steps. `topics` are those that the application uses, the first of them partitioned.
async fn move_the_application(source: &Cluster, class: &str, topics: &[&str]) {
    run_application(class, "begin", &source.pulsar_url(), false).await;
    let target = nodes(3).start().await;
    let (service_url, broker_url) = (service_url(source), source.pulsar_url());
    let from = ["--service-url", &service_url, "--broker-url", &broker_url, "public"];
    let import = async |step: &str, flags: &[&str]| {
        let output = run(target.command(&["import", step]).args(flags), b"").await;
        println!("{}", String::from_utf8_lossy(&output.stdout));
        String::from_utf8(succeeded(output)).unwrap()
    };
    let (plan, admin) = (import("plan", &from).await, target.client().await.admin());
    assert!(topics.iter().chain(&["billing"]).all(|it| plan.contains(it)), "{plan}");
    assert_eq!(admin.list_topics("public/default").await, Ok(vec![]));
    import("start", &from).await;
    until_status(&admin, is_ready).await;
    assert!(import("status", &[]).await.contains("ready"));
    assert!(import("promote", &[]).await.contains("is promoted"));
    run_application(class, "finish", &target.pulsar_url(), false).await;

    let left = format!("persistent/public/default/{}-partition-0/subscriptions", topics[0]);
    assert_eq!(ask_the_owner(source, "GET", &left).await, serde_json::json!(["billing"]));
}

/// Like the real Pulsar of these tests, it makes new topics with two partitions.
async fn geminga_as_source() -> Cluster {
    let source = nodes(1).start().await;
    let partitioned = Policies::default().with_auto_create_topics(Some(2));
    source.client().await.admin().set_policies(NAMESPACE, partitioned).await.unwrap();
    source
}

#[tokio::test(flavor = "multi_thread")]
async fn a_java_application_moves_in_with_its_holes_its_schemas_and_its_chunks() {
    move_the_application(&geminga_as_source().await, "Application", &["sales", "scans"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make move-test` installs Pulsar and runs it"]
async fn a_java_application_moves_in_from_real_pulsar() {
    let servers = peers::pulsar::start(false, 2).await;
    move_the_application(&servers.site, "Application", &["sales", "scans"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_transactions_committed_moves_in() {
    move_the_application(&geminga_as_source().await, "Payments", &["payments"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make move-test` installs Pulsar and runs it"]
async fn only_what_transactions_committed_moves_in_from_real_pulsar() {
    let servers =
        peers::pulsar::start_with(false, 2, &["transactionCoordinatorEnabled=true"]).await;
    move_the_application(&servers.site, "Payments", &["payments"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_that_would_stop_the_sources_producers_has_to_be_forced() {
    let (source, target) = tokio::join!(nodes(1).start(), nodes(1).start());
    let old = source.client().await;
    publish(&old, "t", 0..100, false).await;
    let quota = Policies::default().with_backlog_bytes(100, QuotaAction::FailProducers);
    old.admin().set_policies(Scope::Topic("t"), quota).await.unwrap();
    let (service_url, broker_url) = (service_url(&source), source.pulsar_url());
    let import = async |words: &[&str]| {
        let from = ["--service-url", &service_url, "--broker-url", &broker_url];
        run(target.command(&["import"]).args(words).args(from), b"").await
    };
    let plan = String::from_utf8(succeeded(import(&["plan"]).await)).unwrap();
    assert!(plan.contains("quota of 100 bytes, which could stop its producers"), "{plan}");
    assert_fails(import(&["start"]).await, 1, "would trip its backlog quota of 100 at once");
    assert!(old.admin().stats("t").await.unwrap().subscriptions.is_empty());
    succeeded(import(&["start", "--force"]).await);
    let admin = target.client().await.admin();
    until_status(&admin, |it| it.partitions.iter().any(|it| it.copied == 100)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_message_is_stored_once_through_the_death_of_either_side() {
    let (mut source, mut target) = tokio::join!(nodes(3).start(), nodes(3).start());
    let (old, new) = (source.client().await, target.client().await);
    subscribe(&old, "t", "s").await.close().await.unwrap();
    start_import(&new.admin(), &source).await;
    let producer = old.producer("t").create().await.unwrap();
    for round in 0..4 {
        let pending = send_numbered(&producer, round * 5000..(round + 1) * 5000).await;
        let has_begun = async || {
            let stored = new.admin().stats("t").await.ok()?.subscriptions.get("s")?.msg_backlog;
            (stored > round as u64 * 5000).then_some(())
        };
        eventually("this round's copies", has_begun).await;
        let cluster = if round % 2 == 0 { &mut target } else { &mut source };
        let owner = cluster.owner("t").await;
        cluster.kill(owner);
        cluster.start(owner).await;
        receipts(pending).await;
    }
    producer.close().await.unwrap();
    until_status(&new.admin(), is_ready).await;
    succeeded(run(&mut target.command(&["import", "promote"]), b"").await);
    assert_eq!(numbers(&drain(&new, "t", "s").await), Vec::from_iter(0..20_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn producers_are_refused_until_a_promotion_which_waits_for_the_sources_clients() {
    let (source, target) = tokio::join!(nodes(1).start(), nodes(1).start());
    let (old, new) = (source.client().await, target.client().await);
    let (policies, admin) = (Policies::default().with_ttl(86_400), new.admin());
    old.admin().create_tenant("a", &["boss".to_owned()]).await.unwrap();
    old.admin().create_namespace("a/b").await.unwrap();
    old.admin().set_policies(Scope::Namespace("a/b"), policies).await.unwrap();
    old.admin().grant(Scope::Namespace("a/b"), "app", Grant::BOTH).await.unwrap();
    subscribe(&old, "a/b/t", "s").await.close().await.unwrap();
    let producer = old.producer("a/b/t").create().await.unwrap();
    let sent = Message::new("0").with_key("k").with_event_time(5).with_deliver_at(9);
    let at_source = producer.send(sent).await.unwrap().id.unwrap();
    start_import(&admin, &source).await;

    let refusal = new.producer("a/b/t").create().await.err().unwrap();
    assert!(refusal.to_string().contains("geminga import promote"), "{refusal}");
    until_status(&admin, |it| it.partitions.iter().any(|it| it.copied == 1)).await;
    assert_fails(run(&mut target.command(&["import", "promote"]), b"").await, 1, "not promoted");
    assert!(admin.import_status().await.unwrap().objections[0].reason.contains("producer"));
    producer.close().await.unwrap();
    until_status(&admin, is_ready).await;
    succeeded(run(&mut target.command(&["import", "promote"]), b"").await);

    let (original, copy) =
        (old.admin().peek("a/b/t", "s", 1).await, admin.peek("a/b/t", "s", 1).await);
    let (original, copy) = (original.unwrap(), copy.unwrap());
    assert_eq!((&copy.message, copy.publish_time), (&original.message, original.publish_time));
    assert_eq!(
        admin.imported_id("a/b/t", at_source.position).await.unwrap().position,
        copy.id.position
    );
    assert_eq!(admin.tenant("a").await.unwrap().admin_roles, ["boss"]);
    assert_eq!(admin.policies(Scope::Namespace("a/b")).await.unwrap().ttl_seconds, Some(86_400));
    assert_eq!(admin.grants(Scope::Namespace("a/b")).await.unwrap()["app"], Grant::BOTH);
    publish(&new, "a/b/t", 1..2, false).await;
    assert_eq!(numbers(&drain(&new, "a/b/t", "s").await), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seek_at_the_source_while_the_import_is_down_is_followed() {
    let (source, mut target) = tokio::join!(nodes(1).start(), Site::start(nodes(1), "new"));
    let old = source.client().await;
    let mut consumer = subscribe(&old, "t", "s").await;
    let ids = publish(&old, "t", 0..10, false).await;
    for message in &take(&mut consumer, 10).await[5..] {
        consumer.ack(message.id).await.unwrap();
    }
    consumer.close().await.unwrap();
    start_import(&target.admin, &source).await;
    until_status(&target.admin, is_ready).await;
    until_backlog(&target, "s", 5).await;
    target.cluster.kill(1);
    old.admin().seek("t", "s", Place::Id(ids[0])).await.unwrap();
    target.cluster.start(1).await;
    until_backlog(&target, "s", 10).await;
    succeeded(run(&mut target.cluster.command(&["import", "cancel"]), b"").await);
    assert_eq!(Vec::from_iter(old.admin().stats("t").await.unwrap().subscriptions.keys()), ["s"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make move-test` installs Pulsar and runs it"]
async fn keys_that_only_a_compacted_copy_has_and_policies_come_from_real_pulsar() {
    const PRICES: &str = "persistent/public/default/prices";
    let servers = peers::pulsar::start(false, 2).await;
    let source = &servers.site;
    let call = async |method: &str, path: &str| ask_the_owner(source, method, path).await;
    let set = async |pairs: &str| {
        let mut python = crate::python("set_prices.py");
        succeeded(run(python.arg(source.pulsar_url()).args(pairs.split(' ')), b"").await);
    };
    call("PUT", PRICES).await;
    set("a=1 b=1 c=1 d=1 a=2 e=1 b= f=1 c=2").await;
    call("POST", &format!("{PRICES}/messageTTL?messageTTL=86400")).await;
    call("PUT", &format!("{PRICES}/compaction")).await;
    let is_compacted = async || {
        (call("GET", &format!("{PRICES}/compaction")).await["status"] == "SUCCESS").then_some(())
    };
    eventually("the compaction", is_compacted).await;
    call("PUT", &format!("{PRICES}/unload")).await;
    set("d=2 e= g=1").await;
    let is_trimmed = async || {
        let stats = call("GET", &format!("{PRICES}/internalStats")).await;
        (stats["ledgers"].as_array()?.len() == 1).then_some(())
    };
    eventually("the trim", is_trimmed).await;

    let target = Site::start(nodes(1), "new").await;
    start_import(&target.admin, source).await;
    until_status(&target.admin, is_ready).await;
    succeeded(run(&mut target.cluster.command(&["import", "promote"]), b"").await);
    let (mut table, policies) =
        (BTreeMap::new(), target.admin.policies(Scope::Topic("prices")).await);
    assert_eq!(policies.unwrap().ttl_seconds, Some(86_400));
    for Received { message, .. } in drain(&target.client, "prices", "s").await {
        table.insert(message.key.unwrap(), message.payload);
    }
    table.retain(|_, value| !value.is_empty());
    let pairs =
        table.iter().map(|(key, value)| format!("{}={}", key.escape_ascii(), value.escape_ascii()));
    assert_eq!(Vec::from_iter(pairs).join(" "), "a=2 c=2 d=2 f=1 g=1");
}
