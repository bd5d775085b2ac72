//! Loads on a single node whose cost must follow what they change, not what exists. Tests run them
//! small, and the growth benchmark large.

use futures::future::try_join_all;
use geminga_client::{Client, Message, Place, Producer, SubscriptionType};
use geminga_proto::pulsar::{self, Command};
use geminga_proto::unix_millis;
use geminga_proto::v1::topic_stats::Subscription;

use crate::{Bare, Cluster, eventually, in_time, subscribe};

const TOPIC: &str = "t";
const SUBSCRIPTION: &str = "s";
const DAY_MS: u64 = 86_400_000;

async fn store(
    client: &Client,
    batching: bool,
    messages: impl Iterator<Item = Message>,
) -> Producer {
    let producer = client.producer(TOPIC).batching(batching).send_timeout(None);
    let (producer, mut pending) = (producer.create().await.unwrap(), Vec::new());
    for message in messages {
        pending.push(producer.enqueue(message).await.unwrap());
    }
    in_time("receipts", try_join_all(pending)).await.unwrap();
    producer
}

async fn stats(client: &Client) -> Subscription {
    let stats = in_time("stats", client.admin().stats(TOPIC)).await;
    stats.unwrap().subscriptions.remove(SUBSCRIPTION).unwrap()
}

/// Key_Shared consumers that take nothing, so that a backlog waits for them.
pub struct KeyCrowd {
    client: Client,
    producer: Producer,
    connection: Bare,
    size: u64,
}

impl KeyCrowd {
    pub async fn gather(cluster: &Cluster, consumers: u64, backlog: u64) -> Self {
        let client = cluster.client().await;
        let keyed = (0..backlog).map(|number| Message::new("").with_key(number.to_string()));
        let last = Message::new("").with_deliver_at(unix_millis() + DAY_MS);
        let producer = store(&client, false, keyed.chain([last])).await;
        let mut crowd =
            Self { client, producer, connection: Bare::connect(cluster).await, size: 0 };
        for _ in 0..consumers {
            crowd.join().await;
        }
        // One that has room makes the node go through the log.
        let flow = pulsar::Flow { consumer_id: 0, permits: backlog as u32 };
        crowd.connection.send(Command::Flow(flow)).await;
        let is_read = async || (stats(&crowd.client).await.msg_delayed == 1).then_some(());
        eventually("the backlog to be shared out", is_read).await;
        crowd
    }

    pub async fn join(&mut self) {
        let request = pulsar::Subscribe {
            topic: TOPIC.into(),
            subscription: SUBSCRIPTION.into(),
            r#type: SubscriptionType::KeyShared as i32,
            consumer_id: self.size,
            consumer_name: Some(self.size.to_string()),
            initial_position: Some(1),
            ..Default::default()
        };
        self.size += 1;
        self.connection.send(Command::Subscribe(request)).await;
        loop {
            match self.connection.next().await.unwrap() {
                Command::Success(_) => return,
                Command::Delivery(_) | Command::Ping(_) => {}
                other => panic!("{other:?}"),
            }
        }
    }

    /// All leave at once, and messages are sent until they are gone. Returns how many.
    pub async fn disperse(self) -> u64 {
        drop(self.connection);
        for sent in 1.. {
            in_time("a receipt", self.producer.send(Message::new(""))).await.unwrap();
            if stats(&self.client).await.consumers.is_empty() {
                return sent;
            }
        }
        unreachable!()
    }
}

/// A subscription that has acked all of a batched topic but for scattered messages.
pub struct ScatteredBacklog {
    client: Client,
    producer: Producer,
    backlog: u64,
}

impl ScatteredBacklog {
    const MESSAGES_PER_HOLE: u64 = 10;

    pub async fn leave(cluster: &Cluster, holes: u64) -> Self {
        let (client, count) = (cluster.client().await, holes * Self::MESSAGES_PER_HOLE);
        // A batch has one key.
        let message = |number: u64| Message::new(vec![0; 500]).with_key((number / 4).to_string());
        let producer = store(&client, true, (0..count).map(message)).await;
        let mut consumer = subscribe(&client, TOPIC, SUBSCRIPTION).await;
        for number in 0..count {
            let id = in_time("a message", consumer.receive()).await.unwrap().id;
            (number % Self::MESSAGES_PER_HOLE != 0).then(|| consumer.ack(id));
        }
        consumer.close().await.unwrap();
        Self { client, producer, backlog: holes }
    }

    /// Publishes a message, so that the backlog has changed, and checks it in the stats. Returns
    /// the bytes that the node read to answer.
    pub async fn scrape(&mut self, cluster: &Cluster) -> u64 {
        self.producer.send(Message::new("")).await.unwrap();
        self.backlog += 1;
        let before = cluster.process(1).read_bytes();
        assert_eq!(stats(&self.client).await.msg_backlog, self.backlog);
        cluster.process(1).read_bytes() - before
    }
}

/// Has `due` delayed messages of 200 bytes delivered out of order over `seconds`, from among twenty
/// times as many. Returns the bytes that the node read for each, beyond one pass over the log.
pub async fn read_for_each_delayed(cluster: &Cluster, due: u64, seconds: u64) -> u64 {
    const STORED_PER_DUE: u64 = 20;
    /// A prime, so that its multiples shuffle the times.
    const STRIDE: u64 = 104_729;
    let (client, span) = (cluster.client().await, seconds * 1000);
    let start = unix_millis() + span;
    let message = |number: u64| {
        let delay = match number % STORED_PER_DUE {
            0 => number / STORED_PER_DUE * STRIDE % due * span / due,
            _ => DAY_MS,
        };
        Message::new(vec![0; 200]).with_deliver_at(start + delay)
    };
    // With no consumer attached, none of them goes to the cache.
    store(&client, false, (0..due * STORED_PER_DUE).map(message)).await;
    let stored = client.admin().stats(TOPIC).await.unwrap().storage_size;
    let before = cluster.process(1).read_bytes();
    let consumer = client.consumer(TOPIC, SUBSCRIPTION).start_at(Place::Earliest);
    let mut consumer =
        consumer.subscription_type(SubscriptionType::Shared).subscribe().await.unwrap();
    for _ in 0..due {
        let received = in_time("a delayed message", consumer.receive()).await.unwrap();
        consumer.ack(received.id);
    }
    (cluster.process(1).read_bytes() - before).saturating_sub(stored) / due
}
