//! A short chaos run, and proof that the checker catches bugs in real nodes. Each scenario with a
//! planted bug is also run without it.

use std::time::Duration;

use geminga_client::{ErrorKind, Message};
use geminga_cluster_tests::chaos::{self, *};
use geminga_cluster_tests::*;

use crate::nodes;

#[tokio::test(flavor = "multi_thread")]
async fn every_promise_holds_through_every_fault() {
    let plan = Plan {
        seed: 0,
        duration: Duration::from_secs(100),
        faults: Fault::ALL.to_vec(),
        all_nodes_are_new: true,
        keep: false,
    };
    let report = chaos::run(nodes(3), &plan).await;
    assert!(report.has_passed(), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_promise_holds_in_a_cluster_restored_after_the_loss_of_all_disks() {
    let plan = Plan {
        seed: 0,
        duration: Duration::from_secs(15),
        faults: vec![Fault::Kill, Fault::Pause, Fault::ObjectStoreLossy],
        all_nodes_are_new: true,
        keep: false,
    };
    let violations = chaos::restore::run(nodes(3), &plan).await;
    assert!(violations.0.is_empty(), "{violations}");
}

fn nodes_with(bug: &str, is_planted: bool) -> ClusterBuilder {
    if is_planted { nodes(3).env(bug, "1") } else { nodes(3) }
}

async fn producer(clients: &Clients, topic: &str) -> Producer {
    Producer::create(clients, topic, Library::Sdk, Style::Plain, Duration::from_secs(60))
        .await
        .unwrap()
}

async fn send(producer: &mut Producer) {
    assert!(producer.send(0, 0).await.await.unwrap());
}

async fn verdict(stage: &Stage, topic: &str) -> Vec<Violation> {
    audit::read_log(&stage.clients, topic).await.unwrap();
    stage.check().kinds()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_receipt_before_the_sync() {
    for (is_planted, expected) in [(false, &[][..]), (true, &[Violation::Lost])] {
        let mut stage = Stage::start(nodes(3)).await;
        let mut producer = producer(&stage.clients, "t").await;
        send(&mut producer).await;
        for node in stage.nodes.members.ids() {
            stage.nodes.cluster.knobs(node).set(Knob::SkipJournalSyncs, is_planted.into());
        }
        send(&mut producer).await;
        stage.nodes.inject(Fault::PowerLoss, 1, 0).await.unwrap();
        stage.nodes.heal().await.unwrap();
        assert_eq!(verdict(&stage, "t").await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_missing_fence() {
    for (is_planted, expected) in [(false, &[][..]), (true, &[Violation::Lost])] {
        let mut stage = Stage::start(nodes_with("PLANT_NO_FENCE", is_planted)).await;
        let (cluster, mut topics) = (&stage.nodes.cluster, 0..);
        let leader = cluster.leader().await;
        let (topic, mut producer, owner) = loop {
            let topic = format!("t{}", topics.next().unwrap());
            let producer = producer(&stage.clients, &topic).await;
            let owner = cluster.owner(&topic).await;
            if owner != leader {
                break (topic, producer, owner);
            }
        };
        let rival = cluster.client_via(leader).await;
        send(&mut producer).await;

        // The owner hears nothing of the takeover, and still reaches the other bookies.
        stage.nodes.inject(Fault::Refuse, owner, 0).await.unwrap();
        eventually("the takeover", async || {
            rival.producer(&topic).create().await.unwrap().close().await.unwrap();
            rival.admin().topic(&topic).await.unwrap().segments[0].owner.filter(|&it| it != owner)
        })
        .await;
        send(&mut producer).await;
        stage.nodes.heal().await.unwrap();
        stage.clients.sdk = rival;
        assert_eq!(verdict(&stage, &topic).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_child_released_early() {
    for is_planted in [false, true] {
        let stage = Stage::start(nodes_with("PLANT_EARLY_RELEASE", is_planted)).await;
        let (clients, admin) = (&stage.clients, stage.clients.sdk.admin());
        admin.create_scalable_topic("t", 1).await.unwrap();
        let subscription = Subscription::create(clients, "t", "s", Kind::Stream).await;
        let mut consumer =
            Consumer::open(clients, &subscription, Library::Sdk, None).await.unwrap();
        let mut producer = producer(clients, "t").await;
        send(&mut producer).await;
        let in_parent = in_time("the parent's message", consumer.receive()).await.unwrap();
        admin.split_segment("t", 0).await.unwrap();
        send(&mut producer).await;

        // A correct node sends nothing until the ack, so there is only so long to wait.
        let chance = Duration::from_secs(if is_planted { 60 } else { 1 });
        let early = tokio::time::timeout(chance, consumer.receive()).await;
        consumer.ack(&[in_parent], false).await;
        if early.is_err() {
            in_time("the child's message", consumer.receive()).await.unwrap();
        }
        consumer.close().await;
        assert_eq!(
            verdict(&stage, "t").await,
            Vec::from_iter(is_planted.then_some(Violation::ReleasedEarly))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_each_bug_in_transactions() {
    let planted =
        geminga_bank::PLANTED_BUGS.map(|(bug, fault)| (bug, Some(Violation::InTransaction(fault))));
    for (bug, expected) in planted.into_iter().chain([("none", None)]) {
        let stage = Stage::start(nodes(3).env("PLANT_TRANSACTION_BUG", bug)).await;
        let open =
            OpenBank::open(&stage.clients, geminga_client::SubscriptionType::Shared, true).await;
        open.bank.order_transfers(Duration::ZERO, |committed| committed < 80).await;
        open.until_settled().await.unwrap();
        let found = stage.check().kinds();
        assert!(
            expected.map_or(found.is_empty(), |it| found.contains(&it)),
            "with {bug}: {found:?}"
        );
    }
}

/// A fault that did nothing would let every run pass.
#[tokio::test(flavor = "multi_thread")]
async fn the_preloaded_faults_reach_the_nodes() {
    let Stage { mut nodes, clients } = Stage::start(nodes(3)).await;
    let admin = clients.sdk.admin();
    for fault in [Fault::Isolate, Fault::OneWay] {
        nodes.inject(fault, 1, 0).await.unwrap();
        eventually("node 1 to be cut off", async || {
            nodes.cluster.http_get(1, "/ready").await.filter(|(status, _)| *status == 503)
        })
        .await;
        nodes.heal().await.unwrap();
    }

    const HOUR: i64 = 3_600_000;
    nodes.cluster.nodes().for_each(|it| nodes.cluster.knobs(it).set(Knob::ClockOffsetMillis, HOUR));
    let before = geminga_proto::unix_millis();
    admin.create_topic("t").await.unwrap();
    assert!(admin.topic("t").await.unwrap().creation_time >= before + HOUR as u64);

    let producer = clients.sdk.producer("t").create().await.unwrap();
    nodes.inject(Fault::AllDisksFull, 1, 0).await.unwrap();
    let refusal = eventually("a refusal", async || producer.send(Message::new("")).await.err());
    assert_eq!(refusal.await.kind(), ErrorKind::DiskFull);
}
