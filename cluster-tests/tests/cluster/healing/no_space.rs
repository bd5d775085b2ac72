//! Disks on which writes fail, as something else has taken even the reserve.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use geminga_client::{Client, ErrorKind, Message};
use geminga_cluster_tests::*;

use super::full_disk::{fill, payload, until_it_takes_sends};
use super::{assert_intact, send_more};
use crate::{backlog, nodes, take};

/// Keeps many messages in flight until they are refused. Returns how many were receipted.
async fn send_until_refused(client: Client, topic: String, progress: Arc<AtomicUsize>) -> usize {
    let producer = client.producer(&topic).send_timeout(None).create().await.unwrap();
    let (mut pending, mut receipted) = (std::collections::VecDeque::new(), 0);
    loop {
        while pending.len() < 40 {
            pending.push_back(producer.enqueue(payload(receipted + pending.len())).await.unwrap());
        }
        if let Err(refusal) = in_time("a receipt", pending.pop_front().unwrap()).await {
            assert_eq!(refusal.kind(), ErrorKind::DiskFull, "{refusal}");
            assert!(futures::future::join_all(pending).await.iter().all(Result::is_err));
            return receipted;
        }
        receipted += 1;
        progress.fetch_add(1, Ordering::Relaxed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_under_load_spends_its_ballast_and_serves_reads_acks_and_deletions() {
    let mut cluster = nodes(1).watch_syncs().build();
    let disk = SmallDisk::mount(256, &cluster.data_dir(1));
    cluster.start(1).await;
    let (client, ballast) = (cluster.client().await, cluster.data_dir(1).join("BALLAST"));
    eventually("the ballast", async || ballast.exists().then_some(())).await;
    let (topics, progress) = (["a", "b", "c", "d"], Arc::new(AtomicUsize::new(0)));
    let senders = topics
        .map(|it| tokio::spawn(send_until_refused(client.clone(), it.into(), progress.clone())));
    eventually("some load", async || (progress.load(Ordering::Relaxed) > 40).then_some(())).await;
    cluster.knobs(1).set(Knob::HangSyncs, 1);
    eventually("more to be in flight than the ballast could hold", async || {
        (cluster.metric(1, "geminga_unconfirmed_bytes").await > f64::from(20 << 20)).then_some(())
    })
    .await;
    let filler = fill(&disk, 0);
    cluster.knobs(1).reset();

    let sent = in_time("the refusals", futures::future::try_join_all(senders)).await.unwrap();
    eventually("the ballast to be spent", async || (!ballast.exists()).then_some(())).await;
    for (topic, sent) in topics.into_iter().zip(sent) {
        let mut consumer = subscribe(&client, topic, "s").await;
        assert_eq!(backlog(&client.admin(), topic, "s").await, sent as u64, "refused, yet stored");
        for (number, received) in take(&mut consumer, sent).await.into_iter().enumerate() {
            assert!(received.message.payload == payload(number).payload, "{topic}: {number}");
            consumer.ack_cumulative(received.id).await.unwrap();
        }
        assert_eq!(backlog(&client.admin(), topic, "s").await, 0);
        consumer.close().await.unwrap();
    }
    for topic in topics {
        client.admin().delete_topic(topic, true).await.unwrap();
    }
    eventually("the space to return", async || (cluster.journal_bytes(1) < 4 << 20).then_some(()))
        .await;

    std::fs::remove_file(filler).unwrap();
    until_it_takes_sends(&client.producer("next").create().await.unwrap()).await;
    eventually("a new ballast", async || ballast.exists().then_some(())).await;
    assert_eq!(cluster.exited(1), None);
}

/// Writes to the files whose paths contain `text` fail until the ballast is spent. Returns the log.
async fn outlives_a_lack_of_space_for(text: &str) -> String {
    let mut cluster = nodes(1).watch_syncs().env("SHIM_NO_SPACE", text).start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    send_more(&client, "t", &mut sent, 50).await;
    let ballast = cluster.data_dir(1).join("BALLAST");
    eventually("the ballast", async || ballast.exists().then_some(())).await;

    cluster.knobs(1).set(Knob::NoSpace, 1);
    let producer = client.producer("bulk").create().await.unwrap();
    for _ in 0..5 {
        producer.send(Message::new(vec![1; 1 << 20])).await.unwrap();
    }
    producer.close().await.unwrap();
    // The index is flushed before a journal file is removed.
    client.admin().delete_topic("bulk", true).await.unwrap();
    eventually("the space to return", async || {
        assert_eq!(cluster.exited(1), None);
        (cluster.journal_bytes(1) < 4 << 20).then_some(())
    })
    .await;
    send_more(&client, "t", &mut sent, 50).await;

    cluster.lose_power();
    cluster.knobs(1).reset();
    cluster.start(1).await;
    assert_intact(&cluster, "t", &sent).await;
    cluster.log(1)
}

const SPENT: &str = "running on the ballast";

#[tokio::test(flavor = "multi_thread")]
async fn the_journal_runs_on_the_ballast() {
    assert!(outlives_a_lack_of_space_for("/journal/").await.contains(SPENT));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_index_runs_on_the_ballast() {
    for text in ["/index/", "/index/MANIFEST"] {
        assert!(outlives_a_lack_of_space_for(text).await.contains(SPENT));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_metadata_store_runs_on_the_ballast() {
    let log = outlives_a_lack_of_space_for("/metadata/").await;
    assert!(log.contains(SPENT) && log.contains("opened the metadata store again"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_notes_of_syncs_need_no_space() {
    assert!(!outlives_a_lack_of_space_for("SYNCED").await.contains(SPENT));
}
