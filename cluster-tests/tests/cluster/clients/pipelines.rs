//! Applications that consume, produce and ack in transactions, while they and the nodes are killed.

use geminga_client::Place;
use geminga_cluster_tests::*;
use tokio::process::Command;

use super::suite::point_at;
use crate::{backlog, nodes, numbers, publish, take};

const ORDERS: usize = 100_000;
const BOOKS: [&str; 2] = ["debits", "credits"];
const KILLS: usize = 8;

async fn copies_each_order_once(mut application: Command) {
    let mut cluster = nodes(3).start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    admin.create_partitioned_topic("orders", 3).await.unwrap();
    admin.create_subscription("orders", "pipeline", Place::Earliest).await.unwrap();
    admin.create_partitioned_topic("debits", 2).await.unwrap();
    admin.create_topic("credits").await.unwrap();
    for book in BOOKS {
        admin.create_subscription(book, "audit", Place::Earliest).await.unwrap();
    }
    // In steps, for batches of many sizes.
    for start in (0..ORDERS).step_by(1000) {
        publish(&client, "orders", start..start + 1000, start % 10_000 != 0).await;
    }
    point_at(&cluster, &mut application);
    let until_left = async |most: usize| {
        eventually(&format!("all but {most} orders"), async || {
            let stats = admin.stats("orders").await.ok()?;
            (stats.subscriptions["pipeline"].msg_backlog <= most as u64).then_some(())
        })
        .await
    };

    let mut running = application.spawn().unwrap();
    for kill in 1..=KILLS {
        until_left(ORDERS - kill * ORDERS / (KILLS + 2)).await;
        assert!(backlog(&admin, "orders", "pipeline").await > 0, "it has finished too soon");
        let victim = match kill % 4 {
            0 => Some(cluster.leader().await),
            1 => Some(cluster.owner("credits").await),
            2 => None,
            _ => Some(cluster.owner("orders-partition-0").await),
        };
        victim.inspect(|&node| cluster.kill(node));
        if kill % 2 == 0 {
            running.kill().await.unwrap();
            running = application.spawn().unwrap();
        }
        if let Some(node) = victim {
            cluster.start(node).await;
        }
    }
    until_left(0).await;
    running.kill().await.unwrap();

    for book in BOOKS {
        let is_settled =
            async || (admin.stats(book).await.unwrap().ongoing_txn_count == 0).then_some(());
        eventually("the last timeouts", is_settled).await;
        assert_eq!(backlog(&admin, book, "audit").await, ORDERS as u64, "{book}");
        let mut copied = numbers(&take(&mut subscribe(&client, book, "audit").await, ORDERS).await);
        copied.sort_unstable();
        assert_eq!(
            copied.iter().zip(0..).find(|&(&got, expected)| got != expected),
            None,
            "{book}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn in_java() {
    copies_each_order_once(programs::java("clients", "geminga.transactions.Pipeline")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn in_spring() {
    copies_each_order_once(programs::java("spring", "geminga.pipeline.Pipeline")).await
}
