//! Pulsar 5's protocol, where only bare frames can show it. `clients` runs Java's client for it.

mod groups;
mod routes;
mod segments;
mod watches;

use geminga_client::{Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::entry::{self, Compression, Entry, Origin};
use geminga_proto::pulsar::scalable::{Layout, LayoutUpdate, WatchLayout};
use geminga_proto::pulsar::{self, Command, FOLLOWS_LAYOUT, Frame, KeyValue, Nothing};

use crate::clients::suite::{Language, pass};
use crate::{nodes, receipts, take};

const JAVA: &str = "Pulsar-Java-v5.0.1";
const RUST: &str = "Pulsar-Rust-v0.1.0";
const EXCLUSIVE: i32 = 0;
const SHARED: i32 = 1;

/// Of topic `t`.
fn segment(address: &str) -> String {
    format!("segment://public/default/t/{address}")
}

fn marker() -> Vec<KeyValue> {
    vec![KeyValue { key: FOLLOWS_LAYOUT.0.into(), value: FOLLOWS_LAYOUT.1.into() }]
}

async fn connect(cluster: &Cluster, node: NodeId) -> Bare {
    Bare::connect_to(cluster, node, JAVA).await.0
}

fn watch(topic: &str) -> WatchLayout {
    WatchLayout { topic: topic.into(), ..Default::default() }
}

#[track_caller]
fn update(command: Option<Command>) -> LayoutUpdate {
    let Some(Command::LayoutUpdate(update)) = command else { panic!("{command:?}") };
    update
}

pub async fn layout_of(bare: &mut Bare, topic: &str) -> Layout {
    bare.send(Command::WatchLayout(watch(topic))).await;
    next_layout(bare).await
}

async fn next_layout(bare: &mut Bare) -> Layout {
    let update = update(bare.next().await);
    update.layout.unwrap_or_else(|| panic!("{:?}", update.message))
}

/// That nothing has been sent before the answer to a ping.
async fn assert_quiet(bare: &mut Bare) {
    assert_eq!(bare.ask(Command::Ping(Nothing {})).await, Command::Pong(Nothing {}));
}

pub fn code_of(answer: Command) -> Option<i32> {
    match answer {
        Command::Failure(it) => Some(it.error),
        Command::Success(_) | Command::ProducerSuccess(_) => None,
        other => panic!("{other:?}"),
    }
}

pub fn producer(topic: &str) -> pulsar::Producer {
    pulsar::Producer { topic: topic.into(), producer_name: Some("p".into()), ..Default::default() }
}

/// One entry of producer `p`, with a message for each number.
pub fn send(numbers: std::ops::Range<u64>) -> Frame {
    let publish = pulsar::Publish { sequence_id: numbers.start, ..Default::default() };
    let message =
        |it: u64| Message::new(it.to_string()).with_key(format!("k{it}")).with_sequence_id(it);
    let origin = Origin { producer_name: "p", publish_time: 1 };
    let entry = entry::pack(origin, Compression::None, &Vec::from_iter(numbers.map(message)));
    Frame { command: Command::Publish(publish), entry }
}

pub fn subscription(topic: &str, r#type: i32) -> pulsar::Subscribe {
    let (topic, subscription) = (topic.into(), "s".into());
    pulsar::Subscribe {
        topic,
        subscription,
        r#type,
        initial_position: Some(1),
        ..Default::default()
    }
}

pub async fn attach(bare: &mut Bare, request: pulsar::Subscribe) {
    let consumer_id = request.consumer_id;
    assert_eq!(code_of(bare.ask(Command::Subscribe(request)).await), None);
    bare.send(Command::Flow(pulsar::Flow { consumer_id, permits: 1000 })).await;
}

pub async fn delivery(bare: &mut Bare) -> (pulsar::Delivery, Vec<Message>) {
    match bare.next_frame().await {
        Some(Frame { command: Command::Delivery(it), entry }) => {
            (it, Entry::parse(entry).unwrap().messages().unwrap())
        }
        other => panic!("{other:?}"),
    }
}

pub async fn ack(bare: &mut Bare, delivery: &pulsar::Delivery) {
    let (consumer_id, message_ids) = (delivery.consumer_id, vec![delivery.message_id.clone()]);
    bare.send(Command::Ack(pulsar::Ack { consumer_id, message_ids, ..Default::default() })).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn through_a_relay_java_and_the_sdk_put_a_key_in_one_segment_and_read_each_others_batches() {
    const KEYS: usize = 100;
    let mut cluster = nodes(3).set("listen.relay=true").start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("crossing", 3).await.unwrap();
    let mut reader = client.reader("crossing").start_at(Place::Earliest).subscribe().await.unwrap();
    let (producer, mut pending) = (client.producer("crossing").create().await.unwrap(), Vec::new());
    for (key, number) in (0..KEYS).flat_map(|key| (0..3).map(move |number| (key, number))) {
        let message = Message::new(number.to_string()).with_key(format!("ké{key}"));
        pending.push(producer.enqueue(message).await.unwrap());
    }
    receipts(pending).await;

    // It sends each message that it reads back, with 3 added.
    pass(&mut cluster, Language::Java5.scenarios(&["crossing"])).await;
    let mut by_key = std::collections::BTreeMap::<_, Vec<_>>::new();
    for it in take(&mut reader, 6 * KEYS).await {
        by_key
            .entry(it.message.key.clone())
            .or_default()
            .push((it.id.segment, it.message.payload[0] - b'0'));
    }
    assert_eq!(by_key.len(), KEYS);
    for messages in by_key.into_values() {
        assert_eq!(messages, Vec::from_iter((0..6).map(|number| (messages[0].0, number))));
    }
}

/// The last message of each segment that holds any, as the SDK names them.
pub async fn last_ids(
    client: &geminga_client::Client,
    topic: &str,
) -> Vec<geminga_client::MessageId> {
    let reader = client.reader(topic).subscribe().await.unwrap();
    let ids = reader.last_message_ids().await.unwrap();
    reader.close().await.unwrap();
    ids
}
