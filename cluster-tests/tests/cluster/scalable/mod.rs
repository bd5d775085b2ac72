//! Scalable topics, and migration to them.

mod consumers;
mod hand_over;
mod migration;
mod order;

use std::collections::HashMap;
use std::ops::Range;

use geminga_client::{
    Admin, Client, Consumer, Message, Place, Producer, Received, SubscriptionType,
};
use geminga_cluster_tests::*;

use crate::{backlog, nodes, receipts, take};

fn keyed(key: usize, number: usize) -> Message {
    Message::new(number.to_string()).with_key(key.to_string())
}

/// Its key and its number. A large message is padded with spaces.
fn parse(received: &Received) -> (usize, usize) {
    let number = |bytes: &[u8]| str::from_utf8(bytes).unwrap().trim().parse().unwrap();
    (number(received.message.key.as_ref().unwrap()), number(&received.message.payload))
}

async fn send_rounds(producer: &Producer, keys: usize, numbers: Range<usize>) {
    let mut pending = Vec::new();
    for (number, key) in numbers.flat_map(|number| (0..keys).map(move |key| (number, key))) {
        pending.push(producer.enqueue(keyed(key, number)).await.unwrap());
    }
    receipts(pending).await;
}

/// Each key's numbers go up from `first`, one by one.
#[track_caller]
fn assert_in_order(messages: &[Received], first: usize) {
    let mut next = HashMap::new();
    for received in messages {
        let (key, number) = parse(received);
        assert_eq!(
            number,
            next.insert(key, number + 1).unwrap_or(first),
            "key {key} at {}",
            received.id
        );
    }
}

async fn consumer(client: &Client, topic: &str, name: &str, kind: SubscriptionType) -> Consumer {
    client
        .consumer(topic, name)
        .subscription_type(kind)
        .start_at(Place::Earliest)
        .subscribe()
        .await
        .unwrap()
}

async fn take_and_ack(consumer: &mut Consumer, count: usize) -> Vec<Received> {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.extend(take(consumer, 1).await);
        consumer.ack(messages[messages.len() - 1].id);
    }
    messages
}

/// Reads up to the last message of every segment.
async fn read_all(client: &Client, topic: &str) -> Vec<Received> {
    let mut reader = client.reader(topic).start_at(Place::Earliest).subscribe().await.unwrap();
    read_to_end(&mut reader).await
}

async fn active(admin: &Admin, topic: &str) -> Vec<u64> {
    admin.scalable_layout(topic).await.unwrap().active().iter().map(|segment| segment.id).collect()
}
