//! Transactions. The simulator and the chaos run have the bank, which tries them under faults.

mod acks;
mod limits;
mod outcomes;
mod surfaces;
mod visibility;

use std::ops::Range;
use std::time::Duration;

use geminga_client::{Client, Message, Place, Transaction};

use crate::limits::assert_refused;
use crate::receipts;

const LONG: Duration = Duration::from_secs(600);

async fn begin(client: &Client) -> Transaction {
    client.begin_transaction(LONG).await.unwrap()
}

/// With the subscription `s`.
async fn create(client: &Client, topic: &str) {
    client.admin().create_topic(topic).await.unwrap();
    client.admin().create_subscription(topic, "s", Place::Earliest).await.unwrap();
}

/// Each number is its own key.
fn numbered(number: usize) -> Message {
    Message::new(number.to_string()).with_key(number.to_string())
}

async fn send_in(client: &Client, transaction: &Transaction, topic: &str, numbers: Range<usize>) {
    let (producer, mut pending) = (client.producer(topic).create().await.unwrap(), Vec::new());
    for number in numbers {
        pending.push(producer.enqueue_in(transaction, numbered(number)).await.unwrap());
    }
    receipts(pending).await;
    producer.close().await.unwrap();
}

/// It is left open.
async fn sending(client: &Client, topic: &str, numbers: Range<usize>) -> Transaction {
    let transaction = begin(client).await;
    send_in(client, &transaction, topic, numbers).await;
    transaction
}
