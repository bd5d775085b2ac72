//! Short-lived topics, one after another: each is deleted and created again, or grows, between
//! two lots of sends.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::Error;
use geminga_proto::v1;
use parking_lot::Mutex;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::Role;
use crate::chaos::clients::{Clients, Library, Producer, Style, publish_through};
use crate::chaos::history::{Answer, Call, Failure};

/// Short, so that a fault does not use up a run's time for these topics.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_SEQUENCE_ID: u64 = 12;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Recreate,
    Grow,
}

/// The topics to read at the end.
#[derive(Clone, Default)]
pub struct Changed(Arc<Mutex<Vec<String>>>);

impl Changed {
    pub fn topics(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(super) async fn run(self, mut role: Role, change: Change) {
        for number in 0.. {
            let topic = format!("{change:?}-{number}");
            let outcome = match change {
                Change::Recreate => recreate(&mut role, &topic).await,
                Change::Grow => grow(&mut role, &topic).await,
            };
            self.0.lock().extend(outcome.map(|()| topic));
            let pause = role.millis(1000..5000);
            if !role.pause(pause).await {
                return;
            }
        }
    }
}

async fn create(role: &Role, topic: &str, partitions: u32) -> Result<(), Failure> {
    let admin = role.clients.sdk.admin();
    let create = admin.create_partitioned_topic(topic, partitions);
    role.clients.history.call(format!("create {topic}"), create).await
}

/// Every node has a producer in its pool when the topic goes, and one of the SDK is attached.
async fn recreate(role: &mut Role, topic: &str) -> Result<(), Failure> {
    let clients = role.clients.clone();
    let partitions = [(); 2].map(|()| *[0, 2].choose(&mut role.rng).unwrap());
    create(role, topic, partitions[0]).await?;
    let mut attached =
        Producer::create(&clients, topic, Library::Sdk, Style::Plain, SEND_TIMEOUT).await?;
    _ = tokio::join!(attached.send(0, 0).await, publish_through_all(&clients, topic));

    let deleted = delete(role, topic).await;
    if deleted.is_ok() {
        // Otherwise the first of these sends creates it.
        if role.rng.random() {
            _ = create(role, topic, partitions[1]).await;
        }
        _ = tokio::join!(attached.send(1, 0).await, publish_through_all(&clients, topic));
    }
    attached.close().await;
    deleted
}

async fn publish_through_all(clients: &Clients, topic: &str) {
    let stubs = clients.members.messaging().into_values();
    join_all(stubs.map(|stub| publish_through(clients, stub, topic))).await;
}

/// Asked once, of one node: a repeat that was held up could delete the topic's successor.
async fn delete(role: &mut Role, topic: &str) -> Result<(), Failure> {
    let mut admin = role.clients.members.admins().into_values().choose(&mut role.rng).unwrap();
    let call = role.clients.history.begin(Call::Delete { topic: topic.to_owned() });
    let request = v1::DeleteTopicRequest { topic: topic.to_owned(), force: true };
    let outcome = admin.delete_topic(request).await.map_err(|it| Failure::from(Error::from(it)));
    role.clients.history.end_done(call, &outcome);
    outcome.map(drop)
}

/// The even ids go to the first of two partitions. The odd ones come after the growth, as if their
/// partition had been down, and some of them then belong to the first.
async fn grow(role: &mut Role, topic: &str) -> Result<(), Failure> {
    let (clients, admin) = (role.clients.clone(), role.clients.sdk.admin());
    create(role, topic, 2).await?;
    let mut producer = Producer::create_named(&clients, topic, SEND_TIMEOUT).await?;
    send_from(&mut producer, 0).await;

    let call = clients.history.begin(Call::Grow { topic: topic.to_owned() });
    let grown = admin.grow_topic(topic, *[3, 5].choose(&mut role.rng).unwrap()).await;
    clients.history.end(call, grown.map(|()| Answer::Done).map_err(Failure::from));
    if role.rng.random() {
        producer.close().await;
        producer = Producer::create_named(&clients, topic, SEND_TIMEOUT).await?;
    } else {
        // So that it has heard of the growth, most times.
        let pause = role.millis(0..300);
        role.pause(pause).await;
    }
    send_from(&mut producer, 1).await;
    producer.close().await;
    Ok(())
}

/// Every second id.
async fn send_from(producer: &mut Producer, first: u64) {
    let mut outcomes = Vec::new();
    for id in (first..=LAST_SEQUENCE_ID).step_by(2) {
        outcomes.push(producer.send_with_id(id).await);
    }
    join_all(outcomes).await;
}
