//! A backup under the workload, the loss of every disk, and a check of the restored cluster.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::time::Duration;

use geminga_bank::{Bank, Book, Fault, Slip, TELLERS};
use geminga_client::{Client, Place, Result};
use tokio::time::timeout;

use super::check::{Violation, Violations, check};
use super::history::{Event, Failure, Index, Kind};
use super::run::{Plan, inject_faults, with_newer_features, with_small_limits};
use super::workload::{Breadth, Workload};
use super::{Clients, Stage, audit};
use crate::{ClusterBuilder, in_time};

/// `cluster` has three nodes, and the plan's faults keep them.
pub async fn run(cluster: ClusterBuilder, plan: &Plan) -> Violations {
    let mut stage = Stage::start(with_small_limits(with_newer_features(cluster).await)).await;
    let mut workload = Workload::start(&stage.clients, plan.seed, Breadth::Restorable).await;
    let (history, topics) = (stage.clients.history.clone(), Workload::topics());
    audit::probe(&stage.clients, &topics).await.unwrap();
    inject_faults(&mut stage, plan, &mut Duration::default()).await.unwrap();
    // So that it has only the latest to upload, and its cut comes while the workload is the same.
    stage.nodes.cluster.back_up().await;

    let began = history.record(Event::Fault("a backup begins".into()));
    let backup = stage.nodes.cluster.back_up().await;
    let ended = history.record(Event::Fault("it has ended".into()));
    workload.stop_writing().await.unwrap();
    workload.stop_consuming().await.unwrap();
    let Workload { subscriptions, bank: open, .. } = workload;
    let mut bank = open.bank.clone();
    drop(open);
    stage.nodes.wipe_all().await;
    let restore =
        in_time("the restore", stage.nodes.cluster.restore(&backup.url).output()).await.unwrap();
    assert!(restore.status.success(), "{}", String::from_utf8_lossy(&restore.stderr));

    let restored =
        history.record(Event::Fault("every disk is lost, and the backup is restored".into()));
    stage.nodes.heal().await.unwrap();
    let sdk = Client::connect(&stage.nodes.cluster.urls()).await.unwrap();
    let clients = Clients { app: sdk.clone(), sdk, ..stage.clients.clone() };
    audit::probe(&clients, &topics).await.unwrap();
    for topic in &topics {
        audit::read_log(&clients, topic).await.unwrap();
    }
    for subscription in &subscriptions {
        audit::drain(&clients, subscription).await.unwrap();
    }
    let events = history.events();
    let mut found = check(&as_restored(&events, began..ended, restored));
    // A reader keeps its place itself, and none has gone on.
    let of_reader = format!("-{:?} of ", Kind::Reader);
    found
        .0
        .entry(Violation::Undelivered)
        .and_modify(|cases| cases.retain(|it| !it.contains(&of_reader)));
    bank.client = clients.sdk;
    let faults = in_time("the bank's books", check_bank(&bank, &events[..began])).await.unwrap();
    for (fault, case) in faults {
        found.0.entry(Violation::InTransaction(fault)).or_default().push(case);
    }
    found.0.retain(|_, cases| !cases.is_empty());
    stage.nodes.until_repaired().await.unwrap();
    if plan.keep || !found.0.is_empty() {
        stage.nodes.cluster.keep();
        eprintln!("the history and logs are in {}", clients.dir.display());
    }
    found
}

/// What was answered after the backup began may or may not have happened, for the restored cluster.
fn as_restored(events: &[Event], backup: Range<Index>, restored: Index) -> Vec<Event> {
    let logs = events
        .iter()
        .filter_map(|it| if let Event::Audited { log, .. } = it { Some(log) } else { None });
    let held = HashSet::<_>::from_iter(logs.flatten().map(|it| (it.tag, it.id.in_segment(0))));
    let rewrite = |(index, event): (Index, &Event)| match event {
        _ if index < backup.start || index >= restored => event.clone(),
        &Event::Ended { call, .. } => {
            Event::Ended { call, outcome: Err(Failure::new("Timeout", "after the backup began")) }
        }
        // Its ack may be in the backup.
        Event::Delivered { sighting: it, .. }
            if index < backup.end && held.contains(&(it.tag, it.id.in_segment(0))) =>
        {
            event.clone()
        }
        Event::Delivered { .. } | Event::Bank(_) => Event::Fault("it is not in the backup".into()),
        _ => event.clone(),
    };
    events.iter().enumerate().map(rewrite).collect()
}

/// Each order is either unacked, or has one debit and one credit. No commit in `before` is missing.
async fn check_bank(bank: &Bank, before: &[Event]) -> Result<Vec<(Fault, String)>> {
    // A transfer has a count for each book, and then whether its order is unacked.
    const UNACKED: usize = Book::ALL.len();
    let (mut transfers, mut transactions) = (BTreeMap::<u64, [u32; 4]>::new(), BTreeSet::new());
    for book in Book::ALL {
        let mut reader =
            bank.client.reader(bank.topic(book)).start_at(Place::Earliest).subscribe().await?;
        let mut awaited = reader.last_message_ids().await?;
        while !awaited.is_empty() {
            let received = reader.receive().await?;
            awaited.retain(|&last| last != received.id);
            let slip = Slip::of(book, &received.message.payload);
            transfers.entry(slip.transfer).or_default()[book as usize] += 1;
            transactions.insert(slip.transaction);
        }
    }
    let orders = bank.topic(Book::Orders);
    let mut teller =
        bank.client.consumer(orders, TELLERS).subscription_type(bank.kind).subscribe().await?;
    while bank.client.admin().stats(orders).await?.subscriptions[TELLERS].msg_backlog > 0 {
        while let Ok(received) = timeout(Duration::from_millis(100), teller.receive()).await {
            let received = received?;
            transfers
                .entry(Slip::of(Book::Orders, &received.message.payload).transfer)
                .or_default()[UNACKED] = 1;
            teller.ack(received.id).await?;
        }
    }
    assert!(transfers.values().any(|it| *it == [1, 1, 1, 0]), "no transfer was made");
    let torn = transfers.iter().filter(|(_, it)| !matches!(it, [1, 1, 1, 0] | [1, 0, 0, 1]));
    let torn = torn.map(|(transfer, it)| {
        (Fault::TornCommit, format!("{transfer}: orders, debits, credits, unacked: {it:?}"))
    });
    let lost = before.iter().filter_map(|event| match event {
        Event::Bank(geminga_bank::Event::Ended { transaction, is_committed: true })
            if !transactions.contains(transaction) =>
        {
            Some((Fault::LostCommit, format!("transaction {transaction}")))
        }
        _ => None,
    });
    Ok(torn.chain(lost).collect())
}
