//! Nodes on small filesystems.

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Client, ErrorKind, Message, Producer};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Code, Command};
use rustix::fs::FallocateFlags;

use crate::{nodes, take};

const MESSAGE_BYTES: usize = 256 << 10;

pub fn payload(number: usize) -> Message {
    Message::new(vec![number as u8; MESSAGE_BYTES])
}

pub async fn until_it_takes_sends(producer: &Producer) {
    eventually("sends to resume", async || match producer.send(payload(0)).await {
        Err(error) if error.kind() == ErrorKind::DiskFull => None,
        outcome => Some(outcome.unwrap()),
    })
    .await;
}

async fn full_nodes(client: &Client) -> Vec<NodeId> {
    let nodes = client.admin().cluster_status().await.unwrap().nodes;
    nodes
        .iter()
        .filter(|node| node.load.is_some_and(|load| load.disk_full))
        .map(|node| node.id)
        .collect()
}

/// Takes all but `spare` bytes of what is free, at once.
pub fn fill(disk: &SmallDisk, spare: u64) -> std::path::PathBuf {
    let path = disk.root().join("filler");
    let file = std::fs::File::create(&path).unwrap();
    // In steps, since one that no longer fits takes nothing.
    loop {
        let stats = rustix::fs::statvfs(&path).unwrap();
        let bytes = (stats.f_bavail * stats.f_frsize).saturating_sub(spare);
        let size = file.metadata().unwrap().len();
        if bytes == 0 {
            return path;
        }
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), size, bytes.min(4 << 20)) {
            Ok(()) | Err(rustix::io::Errno::NOSPC) => {}
            Err(error) => panic!("cannot fill the disk: {error}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_node_refuses_sends_serves_the_rest_and_recovers_when_a_topic_is_deleted() {
    let mut cluster = nodes(1).build();
    let disk = SmallDisk::mount(256, &cluster.data_dir(1));
    cluster.start(1).await;
    let client = cluster.client().await;
    let producers = [
        client.producer("a").create().await.unwrap(),
        client.producer("b").create().await.unwrap(),
    ];
    let mut sent = 0;
    let refusal = loop {
        match producers[sent % 2].send(payload(sent)).await {
            Ok(_) => sent += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.kind(), ErrorKind::DiskFull);
    assert!(refusal.to_string().contains("the disk is full on node 1"), "{refusal}");
    assert!(sent * MESSAGE_BYTES > 150 << 20, "only {sent} were taken");
    let mut stock = Bare::connect(&cluster).await;
    let request = pulsar::Producer { topic: "a".into(), ..Default::default() };
    stock.send(Command::Producer(request)).await;
    assert!(
        matches!(stock.next().await, Some(Command::Failure(it)) if it.error == Code::BacklogException as i32)
    );

    // Something else even takes the reserve.
    cluster.kill(1);
    let filler = fill(&disk, 0);
    cluster.start(1).await;
    assert_eq!(full_nodes(&client).await, [1]);
    let mut consumer = subscribe(&client, "a", "s").await;
    let messages = take(&mut consumer, sent.div_ceil(2)).await;
    assert!(
        messages
            .iter()
            .enumerate()
            .all(|(index, it)| it.message.payload == payload(index * 2).payload)
    );
    consumer.ack_cumulative(messages[messages.len() - 1].id).await.unwrap();
    assert_eq!(crate::backlog(&client.admin(), "a", "s").await, 0);
    consumer.close().await.unwrap();
    // Part of the reserve comes back. With all of it, the spent ballast would make room for sends.
    let filler = std::fs::File::options().write(true).open(filler).unwrap();
    filler.set_len(filler.metadata().unwrap().len() - (32 << 20)).unwrap();
    assert_eq!(producers[1].send(payload(0)).await.unwrap_err().kind(), ErrorKind::DiskFull);

    client.admin().delete_topic("a", true).await.unwrap();
    until_it_takes_sends(&producers[1]).await;
    let kept = take(&mut subscribe(&client, "b", "s").await, sent / 2).await;
    assert!(
        kept.iter()
            .enumerate()
            .all(|(index, it)| it.message.payload == payload(index * 2 + 1).payload)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_full_node_of_three_is_left_out_and_two_stop_sends() {
    let mut cluster = nodes(3).build();
    let disks = [1, 2].map(|node| SmallDisk::mount(256, &cluster.data_dir(node)));
    cluster.start_all().await;
    let client = cluster.client().await;
    let producer = client.producer("t").create().await.unwrap();
    let until_full = async |nodes: &[NodeId]| {
        eventually("the disks to be full", async || {
            (full_nodes(&client).await == nodes).then_some(())
        })
        .await;
    };

    let first = fill(&disks[0], 20 << 20);
    until_full(&[1]).await;
    // More than its disk has left.
    for number in 0..160 {
        producer.send(payload(number)).await.unwrap();
    }
    assert!(client.admin().cluster_status().await.unwrap().under_replicated_ledgers > 0);

    let second = fill(&disks[1], 20 << 20);
    until_full(&[1, 2]).await;
    let refusal =
        eventually("a refusal", async || producer.send(Message::new("")).await.err()).await;
    assert!(refusal.to_string().contains("full on node 1 and node 2"), "{refusal}");
    let mut consumer = subscribe(&client, "t", "s").await;
    let last = take(&mut consumer, 160).await.pop().unwrap();
    consumer.ack_cumulative(last.id).await.unwrap();

    [first, second].iter().for_each(|filler| std::fs::remove_file(filler).unwrap());
    until_it_takes_sends(&producer).await;
    cluster.healed().await;
    assert!(
        cluster.metric(1, "geminga_repaired_bytes_total").await >= (160 * MESSAGE_BYTES) as f64
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn shorter_retention_frees_what_open_ledgers_hold_on_a_full_disk() {
    let mut cluster = nodes(1).build();
    let _disk = SmallDisk::mount(128, &cluster.data_dir(1));
    cluster.start(1).await;
    let (client, topics) = (cluster.client().await, ["by-time", "by-size", "acked"]);
    let mut consumer = subscribe(&client, "acked", "s").await;
    let _idle = subscribe(&client, "kept", "idle").await;
    let mut kept = Vec::new();
    super::send_more(&client, "kept", &mut kept, 10).await;
    let producers = topics.map(|topic| client.producer(topic).create());
    let producers = futures::future::try_join_all(producers).await.unwrap();
    let mut sent = 0;
    let refusal = loop {
        match producers[sent % 3].send(payload(sent)).await {
            Ok(_) => sent += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.kind(), ErrorKind::DiskFull);

    let last = take(&mut consumer, sent / 3).await.pop().unwrap();
    consumer.ack_cumulative(last.id).await.unwrap();
    for topic in ["by-time", "acked", "kept"] {
        crate::retain_for(&client.admin(), topic, 0).await;
    }
    let nothing = Policies::default().with_retention(None, Some(0));
    client.admin().set_policies(Scope::Topic("by-size"), nothing).await.unwrap();
    eventually("the space to return", async || (cluster.journal_bytes(1) < 8 << 20).then_some(()))
        .await;
    for producer in &producers {
        until_it_takes_sends(producer).await;
    }
    super::assert_intact(&cluster, "kept", &kept).await;
    assert!(!cluster.log(1).contains("not serving"), "a topic was dropped");
}
