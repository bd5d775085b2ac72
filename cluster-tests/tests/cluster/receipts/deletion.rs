//! No receipt comes from a topic that has been deleted.

use std::time::Duration;

use geminga_client::ErrorKind;
use geminga_proto::v1::admin_client::AdminClient;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_publish_reaches_the_topic_that_has_the_name_now() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let publish = async |number: usize| {
        publish_plainly(cluster.channel(1), "b", Message::new(number.to_string())).await
    };
    publish(0).await.unwrap();
    for round in 1..=5 {
        if round == 5 {
            admin.terminate_topic("b").await.unwrap();
        }
        admin.delete_topic("b", true).await.unwrap();
        match round {
            1 => admin.create_topic("b").await.unwrap(),
            2 => admin.create_partitioned_topic("b", 2).await.unwrap(),
            3 => drop(admin.create_scalable_topic("b", 2).await.unwrap()),
            _ => {}
        }
        publish(round).await.unwrap();
        assert_eq!(stored(&client, "b").await, [round]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attached_producer_gets_no_receipt_once_its_topic_is_deleted() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    for topic in ["t", "non-persistent://public/default/t"] {
        let producer = client.producer(topic).create().await.unwrap();
        producer.send(Message::new("0")).await.unwrap();
        client.admin().delete_topic(topic, true).await.unwrap();
        assert_eq!(producer.send(Message::new("1")).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_has_not_heard_of_the_deletion_gives_no_receipt() {
    delete_behind_the_owners_back(async |cluster, node, topic| {
        let request = v1::DeleteTopicRequest { topic, force: true };
        AdminClient::new(cluster.channel(node)).delete_topic(request).await.unwrap();
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_has_not_heard_of_its_namespaces_deletion_gives_no_receipt() {
    delete_behind_the_owners_back(async |cluster, node, _| {
        let path = "/admin/v2/namespaces/public/default?force=true";
        assert_eq!(cluster.http(node, "DELETE", path, "").await.unwrap().0, 204);
    })
    .await
}

/// `delete` is given a node to ask, and the topic.
async fn delete_behind_the_owners_back(delete: impl AsyncFnOnce(&Cluster, NodeId, String)) {
    let (cluster, network) =
        nodes(3).set("cluster.session_timeout_seconds=30").start_with_network().await;
    let (client, leader) = (cluster.client().await, cluster.leader().await);
    let mut topics = (0..).map(|number| format!("t{number}"));
    let (topic, producer, owner) = loop {
        let topic = topics.next().unwrap();
        let producer = client.producer(&topic).send_timeout(Some(Duration::from_secs(5)));
        let (producer, owner) = (producer.create().await.unwrap(), cluster.owner(&topic).await);
        if owner != leader {
            break (topic, producer, owner);
        }
    };
    producer.send(Message::new("0")).await.unwrap();

    // The owner and the third node are still a quorum of bookies.
    network.isolate(owner, [leader]);
    delete(&cluster, leader, topic).await;
    producer.send(Message::new("1")).await.unwrap_err();
}
