//! Retention, TTL and backlog quotas.

use geminga_client::admin::{Policies, QuotaAction, Scope};
use geminga_client::{ErrorKind, Message, Place};
use geminga_cluster_tests::*;

use crate::{backlog, nodes, numbers, publish, take};

const DEFAULT: Scope = Scope::Namespace("public/default");

#[tokio::test(flavor = "multi_thread")]
async fn a_topics_own_retention_holds_across_restarts_where_its_namespace_keeps_nothing() {
    let mut cluster = nodes(3).set("ledger.max_entries=100").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin
        .set_policies(DEFAULT, Policies::default().with_retention(Some(0), Some(0)))
        .await
        .unwrap();
    let mut consumers =
        [subscribe(&client, "kept", "s").await, subscribe(&client, "control", "s").await];
    admin
        .set_policies(Scope::Topic("kept"), Policies::default().with_retention(None, None))
        .await
        .unwrap();
    for (consumer, topic) in consumers.iter_mut().zip(["kept", "control"]) {
        publish(&client, topic, 0..1000, false).await;
        let last = take(consumer, 1000).await[999].id;
        consumer.ack_cumulative(last).await.unwrap();
    }
    for _ in 0..10 {
        cluster.kill_all();
        cluster.start_all().await;
        cluster.owner("kept").await;
    }
    eventually("the control to be trimmed", async || {
        (admin.stats("control").await.unwrap().storage_size == 0).then_some(())
    })
    .await;
    assert_eq!(numbers(&drain(&client, "kept", "new").await), Vec::from_iter(0..1000));
}

#[tokio::test]
async fn ttl_expires_a_backlog_and_retention_keeps_to_its_size() {
    let cluster = nodes(1).set("ledger.max_entries=10").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    publish(&client, "t", 1000..1100, false).await;
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    let size = admin.stats("t").await.unwrap().storage_size;
    assert_eq!(backlog(&admin, "t", "s").await, 100);
    admin
        .set_policies(DEFAULT, Policies::default().with_ttl(1).with_retention(None, Some(size / 4)))
        .await
        .unwrap();
    eventually("the trim", async || {
        (admin.stats("t").await.unwrap().storage_size == size * 3 / 10).then_some(())
    })
    .await;
    assert_eq!(backlog(&admin, "t", "s").await, 0);
}

#[tokio::test]
async fn a_backlog_quota_fails_holds_or_evicts() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let quota = async |action| {
        admin
            .set_policies(DEFAULT, Policies::default().with_backlog_bytes(10_000, action))
            .await
            .unwrap()
    };
    let producer = client.producer("t").create().await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    let send = || producer.send(Message::new(vec![0; 4000]));

    quota(QuotaAction::FailProducers).await;
    assert_eq!(
        eventually("a refusal", async || send().await.err()).await.kind(),
        ErrorKind::QuotaExceeded
    );

    quota(QuotaAction::HoldProducers).await;
    let hasty = geminga_client::Client::builder(&cluster.urls())
        .operation_timeout(std::time::Duration::from_millis(300));
    let hasty = hasty.connect().await.unwrap();
    let is_held = |error: &geminga_client::Error| {
        error.kind() == ErrorKind::Timeout && error.to_string().contains("over its quota")
    };
    eventually("a hold", async || hasty.producer("t").create().await.err().filter(is_held)).await;

    let (held, ()) = tokio::join!(send(), quota(QuotaAction::EvictBacklog));
    held.unwrap();
    eventually("eviction", async || (backlog(&admin, "t", "s").await == 2).then_some(())).await;
}
