//! Subscriptions that expire, and messages that an admin expires.

use geminga_client::Place;
use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::*;

use crate::rest::run_script;
use crate::{backlog, closing_after, nodes, publish};

#[tokio::test(flavor = "multi_thread")]
async fn only_a_subscription_without_consumers_expires_on_every_kind_of_topic() {
    let cluster = nodes(3).set("inactive_topics.frequency_seconds=1").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_topic("plain").await.unwrap();
    admin.create_partitioned_topic("partitioned", 3).await.unwrap();
    admin.create_scalable_topic("scalable", 2).await.unwrap();
    let (topics, mut consumers) = (["plain", "partitioned", "scalable"], Vec::new());
    for topic in topics {
        consumers.push(subscribe(&client, topic, "used").await);
        admin.create_subscription(topic, "idle", Place::Earliest).await.unwrap();
        publish(&client, topic, 0..5, false).await;
    }
    let expiry = Policies::default().with_subscription_expiry(1);
    admin.set_policies(Scope::Namespace("public/default"), expiry).await.unwrap();
    for topic in topics {
        eventually("the idle one to go", async || {
            admin.stats(topic).await.unwrap().subscriptions.keys().eq(["used"]).then_some(())
        })
        .await;
        assert_eq!(backlog(&admin, topic, "used").await, 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_topics_subscription_expires_too() {
    let cluster = closing_after(1, 1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("t").await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    crate::until_closed(&admin, "t").await;
    admin
        .set_policies(Scope::Topic("t"), Policies::default().with_subscription_expiry(1))
        .await
        .unwrap();
    eventually("it to go", async || {
        admin.stats("t").await.unwrap().subscriptions.is_empty().then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn expiring_up_to_an_id_takes_only_the_topics_own() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_topic("t").await.unwrap();
    client.admin().create_subscription("t", "s", Place::Earliest).await.unwrap();
    let own = publish(&client, "t", 0..5, false).await[1].position;
    let other = publish(&client, "other", 0..1, false).await[0].position;
    let expire = |ledger, entry| {
        format!(
            r#"POST persistent/public/default/t/subscription/s/expireMessages {{"ledgerId":{ledger},"entryId":{entry}}}"#
        )
    };
    let steps = [
        expire(other.ledger, 0) + " -> 412",
        expire(own.ledger, 5) + " -> 412",
        expire(own.ledger, own.entry) + " -> 204",
    ];
    run_script(&cluster, &steps.join("\n")).await;
    assert_eq!(backlog(&client.admin(), "t", "s").await, 3);
}
