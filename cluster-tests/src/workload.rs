//! Sending numbered messages, and reading and checking what a topic holds.

use std::ops::Range;

use geminga_client::{
    Admin, Client, Consumer, Message, PendingReceipt, Place, Producer, Receipt, Received,
};

use crate::{eventually, in_time};

pub async fn subscribe(client: &Client, topic: &str, subscription: &str) -> Consumer {
    let consumer = client.consumer(topic, subscription).start_at(Place::Earliest);
    consumer.subscribe().await.unwrap()
}

/// Queues a message for each number, with the number as its payload.
pub async fn send_numbered(producer: &Producer, numbers: Range<usize>) -> Vec<PendingReceipt> {
    let mut pending = Vec::new();
    for number in numbers {
        pending.push(producer.enqueue(Message::new(number.to_string())).await.unwrap());
    }
    pending
}

/// Everything that a subscription has yet to ack. It publishes a marker and reads up to that, so
/// it needs no timeout to know that nothing more is coming. Only markers get acked.
pub async fn drain(client: &Client, topic: &str, subscription: &str) -> Vec<Received> {
    let producer = client.producer(topic).create().await.unwrap();
    let marker = producer.send(Message::new("").with_property("marker", "")).await.unwrap().id;
    producer.close().await.unwrap();
    let mut consumer = subscribe(client, topic, subscription).await;
    let mut messages = Vec::new();
    loop {
        let received = in_time("the next message", consumer.receive()).await.unwrap();
        if !received.message.properties.contains_key("marker") {
            messages.push(received);
            continue;
        }
        consumer.ack(received.id);
        if Some(received.id) == marker {
            consumer.close().await.unwrap();
            return messages;
        }
    }
}

/// Reads up to the last message that each segment has now. It acks nothing.
pub async fn read_to_end(reader: &mut Consumer) -> Vec<Received> {
    let mut awaited = reader.last_message_ids().await.unwrap();
    let mut messages = Vec::new();
    while !awaited.is_empty() {
        let received = in_time("a message", reader.receive()).await.unwrap();
        awaited.retain(|last| *last != received.id);
        messages.push(received);
    }
    messages
}

/// Waits until retention has deleted every ledger of the topic's first segment.
pub async fn until_trimmed(admin: &Admin, topic: &str) {
    eventually(&format!("the ledgers of {topic} to go"), async || {
        admin.topic(topic).await.unwrap().segments[0].ledgers.is_empty().then_some(())
    })
    .await
}

/// Checks that the messages are the numbers from 0, once each and in order, under rising ids that
/// are those of their receipts.
#[track_caller]
pub fn assert_stored_once(receipts: &[Receipt], messages: &[Received]) {
    for (number, (receipt, received)) in receipts.iter().zip(messages).enumerate() {
        assert_eq!(received.message.payload, number.to_string(), "at {}", received.id);
        assert_eq!(receipt.id, Some(received.id), "message {number}");
    }
    assert_eq!(messages.len(), receipts.len());
    assert!(messages.is_sorted_by(|earlier, later| earlier.id < later.id));
}
