//! No topic or connection can use up what a node's other clients need.

use futures::future::try_join_all;
use geminga_client::admin::{Policies, Policy, QuotaAction, Scope};
use geminga_client::{ErrorKind, Message, Place};
use geminga_cluster_tests::*;

use super::receipts::publish_plainly;
use crate::{backlog, nodes};

#[tokio::test(flavor = "multi_thread")]
async fn held_topics_do_not_stall_plain_publishes_to_others() {
    let cluster = nodes(1).start().await;
    let (admin, channel) = (cluster.client().await.admin(), cluster.channel(1));
    let publish =
        |topic, size| publish_plainly(channel.clone(), topic, Message::new(vec![0; size]));
    let topics = ["held-1", "held-2", "held-3"];
    for topic in topics {
        publish(topic, 4000).await.unwrap();
        admin.create_subscription(topic, "s", Place::Earliest).await.unwrap();
        let quota = Policies::default().with_backlog_bytes(1000, QuotaAction::HoldProducers);
        admin.set_policies(Scope::Topic(topic), quota).await.unwrap();
    }
    for topic in topics {
        eventually("the hold", async || {
            admin.stats(topic).await.unwrap().publishers.is_empty().then_some(())
        })
        .await;
    }

    let held: Vec<_> = (0..45).map(|n| tokio::spawn(publish(topics[n % 3], 1 << 20))).collect();
    for _ in 0..20 {
        in_time("a receipt", publish("free", 1 << 20)).await.unwrap();
    }
    assert!(held.iter().all(|call| !call.is_finished()), "it waited until held sends timed out");

    for topic in topics {
        admin.clear_policies(Scope::Topic(topic), &[Policy::BacklogBytes]).await.unwrap();
    }
    let outcomes = in_time("the held sends", try_join_all(held)).await.unwrap();
    outcomes.into_iter().for_each(Result::unwrap);
    assert_eq!(backlog(&admin, "held-1", "s").await, 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_topic_does_not_get_a_nodes_last_producers_or_consumers() {
    let cluster =
        nodes(1).set("limits.max_producers=10").set("limits.max_consumers=10").start().await;
    let (greedy, other) = (cluster.client().await, cluster.client().await);
    let _producers = try_join_all((0..9).map(|_| greedy.producer("a").create())).await.unwrap();
    let _readers = try_join_all((0..9).map(|_| greedy.reader("a").subscribe())).await.unwrap();
    for (client, topic) in [(&other, "a"), (&greedy, "b")] {
        let refusals = [
            client.producer(topic).create().await.err(),
            client.reader(topic).subscribe().await.err(),
        ];
        assert_eq!(refusals.map(|it| it.map(|error| error.kind())), [Some(ErrorKind::Busy); 2]);
    }
    other.producer("b").create().await.unwrap();
    other.reader("b").subscribe().await.unwrap();
}
