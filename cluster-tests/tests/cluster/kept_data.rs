//! Data directories that releases wrote, in `fixtures`. Every later release must open them whole.

use std::path::{Path, PathBuf};

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::Subscribe;
use tokio::process::Command;

use crate::{nodes, numbers, publish, pulsar5, succeeded, take};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

fn large_payload() -> Vec<u8> {
    (0..20_000).map(|index| (index % 251) as u8).collect()
}

/// Run it once for each new format, and keep the older fixtures as they are.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes a fixture"]
async fn write_a_fixture() {
    let mut cluster =
        nodes(1).set("ledger.max_entries=40").set("broker.max_message_size=4096").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let for_ever = Policies::default().with_retention(None, None);
    admin.set_policies(Scope::Namespace("public/default"), for_ever).await.unwrap();
    admin.create_partitioned_topic("migrated", 2).await.unwrap();
    admin.create_subscription("migrated", "s", Place::Earliest).await.unwrap();
    let keyed = client.producer("migrated").create().await.unwrap();
    for number in 0..60 {
        match number {
            20 => drop(admin.migrate_to_scalable("migrated", false).await.unwrap()),
            40 => drop(admin.split_segment("migrated", 2).await.unwrap()),
            _ => {}
        }
        keyed
            .send(Message::new(number.to_string()).with_key(format!("k{}", number % 5)))
            .await
            .unwrap();
    }

    let chunked = client.producer("chunked").chunking_enabled(true).create().await.unwrap();
    chunked.send(Message::new(large_payload())).await.unwrap();
    chunked.close().await.unwrap();
    admin.unload_topic("chunked").await.unwrap();

    // A compaction and a restart put that into RocksDB's tables. The rest is only in logs.
    let filler = client.producer("filler").chunking_enabled(true).create().await.unwrap();
    filler.send(Message::new(vec![0; 5 << 20])).await.unwrap();
    filler.close().await.unwrap();
    admin.delete_topic("filler", true).await.unwrap();
    let first_file = cluster.data_dir(1).join("journal/0000000001.journal");
    eventually("a compaction", async || (!first_file.exists()).then_some(())).await;
    cluster.terminate(1).await;
    cluster.start(1).await;
    publish(&client, "holes", 0..50, false).await;
    publish(&client, "holes", 50..100, true).await;
    let mut consumer = subscribe(&client, "holes", "s").await;
    for received in take(&mut consumer, 100).await.iter().step_by(3) {
        consumer.ack(received.id).await.unwrap();
    }
    cluster.kill(1);

    let archive = fixtures().join(format!("data-{}.tar.gz", env!("CARGO_PKG_VERSION")));
    assert!(!archive.exists(), "{} must stay as it is", archive.display());
    // RocksDB's own logs name the machine.
    let flags = ["--exclude=BALLAST", "--exclude=LOG*", "--numeric-owner", "-czf"];
    let mut tar = Command::new("tar");
    succeeded(
        tar.args(flags)
            .arg(archive)
            .arg(".")
            .current_dir(cluster.data_dir(1))
            .output()
            .await
            .unwrap(),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_each_release_stored_opens_whole() {
    let archives = files_under(&fixtures());
    assert!(!archives.is_empty());
    for archive in archives {
        let mut cluster = nodes(1).build();
        std::fs::create_dir(cluster.data_dir(1)).unwrap();
        let mut tar = Command::new("tar");
        succeeded(
            tar.arg("-xzf").arg(&archive).current_dir(cluster.data_dir(1)).output().await.unwrap(),
        );
        cluster.start(1).await;
        let client = cluster.client().await;
        let admin = client.admin();

        assert_eq!(numbers(&drain(&client, "holes", "new").await), Vec::from_iter(0..100));
        let unacked = Vec::from_iter((0..100).filter(|number| number % 3 != 0));
        assert_eq!(numbers(&drain(&client, "holes", "s").await), unacked);
        assert_eq!(cluster.metric(1, "geminga_bookie_read_errors_total").await, 0.0);
        assert!(cluster.metric(1, "geminga_ledgers_recovered_total").await >= 2.0);

        let stats = admin.stats("chunked").await.unwrap();
        assert!((1..=stats.last_publish_time_stamp).contains(&stats.topic_creation_time_stamp));
        let whole = drain(&client, "chunked", "s").await;
        assert!(whole.len() == 1 && whole[0].message.payload == large_payload());

        let layout = admin.scalable_layout("migrated").await.unwrap();
        assert_eq!((layout.active().len(), layout.migrated_from.unwrap().partitions), (3, 2));
        let (mut consumer, mut received) = (subscribe(&client, "migrated", "s").await, Vec::new());
        while received.len() < 60 {
            let next = take(&mut consumer, 1).await;
            consumer.ack(next[0].id);
            received.extend(numbers(&next));
        }
        for key in 0..5 {
            let of_key = received.iter().copied().filter(|number| number % 5 == key);
            assert!(of_key.eq((key..60).step_by(5)), "{received:?}");
        }

        // Every segment of it, as Pulsar 5's clients read them.
        let (mut bare, mut read) = (Bare::connect(&cluster).await, Vec::new());
        eventually("feature level 2", async || {
            (admin.cluster_status().await.ok()?.feature_level >= 2).then_some(())
        })
        .await;
        let last_ids = pulsar5::last_ids(&client, "migrated").await;
        for it in pulsar5::layout_of(&mut bare, "migrated").await.segments {
            let name = format!(
                "segment://public/default/migrated/{:04x}-{:04x}-{}",
                it.first_slot, it.last_slot, it.id
            );
            let reader = Subscribe {
                durable: Some(false),
                subscription: "r".into(),
                ..pulsar5::subscription(&name, 0)
            };
            let mut bare = Bare::connect(&cluster).await;
            pulsar5::attach(&mut bare, reader).await;
            let last = last_ids.iter().find(|last| last.segment == it.id);
            while let Some(last) = last {
                let (delivery, messages) = pulsar5::delivery(&mut bare).await;
                read.extend(
                    messages
                        .iter()
                        .map(|it| str::from_utf8(&it.payload).unwrap().parse::<usize>().unwrap()),
                );
                if (delivery.message_id.ledger, delivery.message_id.entry)
                    == (last.position.ledger, last.position.entry)
                {
                    break;
                }
            }
        }
        read.sort_unstable();
        assert!(read.into_iter().eq(0..60));
    }
}
