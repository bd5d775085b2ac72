//! What the runner asks of a healed cluster.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_client::{ConsumerBuilder, Error, ErrorKind, Place, Received};
use tokio::time::{sleep, timeout};

use super::clients::{Clients, Consumer, Library, Producer, Style, Subscription};
use super::history::{Event, Failure, Id, Kind, Sighting, Tag};
use super::{GaveUp, POLL_INTERVAL, payload};
use crate::PATIENCE;

pub(super) async fn within<T, E: Into<Failure>>(
    what: String,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, GaveUp> {
    match timeout(PATIENCE, work).await {
        Ok(outcome) => outcome.map_err(|error| {
            let failure: Failure = error.into();
            GaveUp::on(&format!("{what}: {failure:?}"))
        }),
        Err(_) => Err(GaveUp::on(&what)),
    }
}

/// Waits until each topic has taken a message from a new producer.
pub async fn probe(clients: &Clients, topics: &[String]) -> Result<(), GaveUp> {
    let probe = async |topic: &String| {
        let mut producer =
            Producer::create(clients, topic, Library::Sdk, Style::Plain, PATIENCE).await?;
        // A node takes a moment to see that its disk has room again.
        while !producer.send(0, 0).await.await.unwrap() {
            sleep(POLL_INTERVAL).await;
        }
        producer.close().await;
        Ok::<_, Failure>(())
    };
    let probes =
        topics.iter().map(|topic| within(format!("{topic} to take a message"), probe(topic)));
    try_join_all(probes).await.map(drop)
}

/// From the start until it has had all that is `owed`, and on to the last message that each segment then has.
pub(super) async fn read(
    reader: ConsumerBuilder,
    mut owed: HashSet<Tag>,
    log: &mut Vec<Sighting>,
) -> Result<(), Error> {
    let mut reader = reader.start_at(Place::Earliest).subscribe().await?;
    while !owed.is_empty() {
        let sighting = identify(reader.receive().await?);
        owed.remove(&sighting.tag);
        log.push(sighting);
    }
    let mut awaited = reader.last_message_ids().await?;
    awaited.retain(|&last| log.iter().all(|it| it.id != Id::from(last)));
    while !awaited.is_empty() {
        let received = reader.receive().await?;
        awaited.retain(|&last| last != received.id);
        log.push(identify(received));
    }
    reader.close().await
}

fn identify(received: Received) -> Sighting {
    payload::identify(&received.message.payload, received.id.into())
}

/// Records all that the topic holds. Nobody may be sending.
pub async fn read_log(clients: &Clients, topic: &str) -> Result<HashSet<Tag>, GaveUp> {
    let (reader, mut log) = (clients.sdk.reader(topic), Vec::new());
    let what = format!("a reader to get all of {topic}");
    within(what, read(reader, HashSet::new(), &mut log)).await?;
    let tags = log.iter().map(|it| it.tag).collect();
    clients.history.record(Event::Audited { topic: topic.to_owned(), log });
    Ok(tags)
}

/// Records what a compacted reader gets. Nobody may be sending.
pub async fn read_compacted(clients: &Clients, topic: &str) -> Result<(), GaveUp> {
    let (reader, mut view) = (clients.sdk.reader(topic).read_compacted(true), Vec::new());
    let what = format!("a compacted reader to get all of {topic}");
    within(what, read(reader, HashSet::new(), &mut view)).await?;
    clients.history.record(Event::Compacted { topic: topic.to_owned(), view });
    Ok(())
}

/// Has the cluster read its newest backup from the object store, and records what that found.
pub async fn verify_backup(clients: &Clients) -> Result<(), GaveUp> {
    let admin = clients.sdk.admin();
    let verify = async {
        loop {
            let list = admin.backups().await?;
            if let Some(it) = list.backups.iter().find(|it| it.verified_time > 0) {
                return Ok(Event::Verified { backup: it.id.clone(), damage: it.damage.clone() });
            }
            let job = list.job.unwrap_or_default();
            if job.action == "VERIFY" && job.status == "ERROR" {
                return Ok(Event::Verified { backup: job.backup, damage: job.last_error });
            }
            if job.status != "RUNNING"
                && let Some(newest) = list.backups.iter().rfind(|it| it.state == "COMPLETE")
                && let Err(error) = admin.verify_backup(&newest.id).await
                // One job runs at a time, and the schedule may have started its own since.
                && error.kind() != ErrorKind::AlreadyExists
            {
                return Err::<Event, Error>(error);
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    clients.history.record(within("a backup to be verified".to_owned(), verify).await?);
    Ok(())
}

/// Waits until the consumers that came through the faults have had the whole log.
pub async fn until_delivered(
    subscription: &Subscription,
    log: &HashSet<Tag>,
) -> Result<(), GaveUp> {
    within(format!("{} of {} to catch up", subscription.name, subscription.topic), async {
        while !log.is_subset(&subscription.delivered.lock()) {
            sleep(POLL_INTERVAL).await;
        }
        Ok::<_, Failure>(())
    })
    .await
}

/// Has a new consumer take whatever the broker holds to be unacked, which shows a forgotten ack.
pub async fn drain(clients: &Clients, subscription: &Arc<Subscription>) -> Result<(), GaveUp> {
    let Subscription { topic, name, kind, .. } = &**subscription;
    if *kind == Kind::Reader {
        return Ok(());
    }
    within(format!("the backlog of {name} of {topic} to empty"), async {
        let mut consumer = Consumer::open(clients, subscription, Library::Sdk, None).await?;
        while clients.sdk.admin().stats(topic).await?.subscriptions[name].msg_backlog > 0 {
            while let Ok(Some(delivery)) =
                timeout(Duration::from_millis(100), consumer.receive()).await
            {
                consumer.ack(&[delivery], false).await;
            }
        }
        consumer.close().await;
        Ok::<_, Failure>(())
    })
    .await
}
