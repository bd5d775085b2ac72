//! Keys that are set and deleted, on a topic that is compacted, trimmed and split. Whoever reads it
//! compacted sees each key's values in order, and ends with the latest.

use std::cell::RefCell;
use std::collections::BTreeMap;

use bytes::Bytes;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{ConsumerBuilder, Message, Place, Producer, Received};
use geminga_proto::Result;
use geminga_raft::FeatureLevel;
use rand::{random_bool, random_range};

use super::{User, check, check_eq};
use crate::sim::plan::pick;

/// A subscription that keeps every message until the first compaction has run.
const PIN: &str = "pin";

/// Each key's value is the number of the write that set it.
type Table = BTreeMap<Bytes, u64>;

struct Writer<'a> {
    user: &'a User,
    producer: Producer,
    keys: u8,
    writes: u64,
    table: Table,
}

pub async fn run(user: &User) -> Result<()> {
    let is_scalable = random_bool(0.6);
    user.set_namespace_policies(Policies::default().with_retention(Some(0), Some(0))).await;
    match is_scalable {
        true => {
            user.create("create", async || user.admin.create_scalable_topic(&user.topic, 1).await)
                .await
        }
        false => user.create_topic().await,
    }
    user.create_subscription(PIN).await;
    let producer = user.producer().await?;
    let keys = pick(&[3, 12]);
    let mut writer = Writer { user, producer, keys, writes: 0, table: Table::new() };
    writer.write().await?;
    writer.compact().await;

    let (early, late) = (RefCell::new(Table::new()), RefCell::new(Table::new()));
    let compacted = |builder: ConsumerBuilder| {
        builder.start_at(Place::Earliest).read_compacted(true).prefetch(pick(&[1, 2, 100]), 1 << 20)
    };
    let rest = async {
        writer.change_and_compact(is_scalable).await?;
        // At level 1, a reader that happens to be away during a run misses its deletions.
        let has_promise = user.world.plan.level >= FeatureLevel::V2;
        let catch_up = user.eventually(async || {
            let behind = [(&early, has_promise), (&late, true)].into_iter().filter(|(_, it)| *it);
            let wrong =
                behind.map(|(seen, _)| seen.borrow().clone()).find(|it| *it != writer.table)?;
            Some(format!("a compacted reader has {wrong:?}, and not {:?}", writer.table))
        });
        tokio::select! {
            () = catch_up => Ok(()),
            failed = follow(user, compacted(user.client.consumer(&user.topic, "late")), &late, true) => failed,
        }
    };
    tokio::select! {
        outcome = rest => outcome?,
        failed = follow(user, compacted(user.client.reader(&user.topic)), &early, false) => failed?,
    }

    let view =
        user.call("open a table view", user.client.table_view(&user.topic)).await?.snapshot()?;
    let view = Table::from_iter(view.into_iter().map(|(key, value)| (key, number_in(&value))));
    check_eq!(user, view, writer.table, "a table view");
    Ok(())
}

fn number_in(value: &[u8]) -> u64 {
    String::from_utf8_lossy(value).parse().expect("only numbers are written")
}

/// Returns only with an error.
async fn follow(
    user: &User,
    builder: ConsumerBuilder,
    table: &RefCell<Table>,
    is_durable: bool,
) -> Result<()> {
    let mut consumer = user.subscribe(builder.clone()).await?;
    let pace = pick(&[0, 50, 800]);
    let mut latest = BTreeMap::new();
    loop {
        let Received { id, message, .. } = consumer.receive().await?;
        let (key, write) =
            (message.key.expect("each has one"), message.event_time.expect("each has one"));
        tracing::info!("{}: a compacted reader gets write {write} of {key:?} at {id}", user.topic);
        let before = latest.insert(key.clone(), write);
        check!(user, before < Some(write), "write {write} of {key:?} came after write {before:?}");
        match message.payload.is_empty() {
            true => table.borrow_mut().remove(&key),
            false => table.borrow_mut().insert(key, number_in(&message.payload)),
        };
        if is_durable {
            user.call("ack", consumer.ack(id)).await?;
        } else if random_bool(0.1) {
            let checkpoint = consumer.checkpoint()?;
            user.call("close", consumer.close()).await?;
            user.world.pause(2000).await;
            consumer = user.subscribe(builder.clone().start_at_checkpoint(checkpoint)).await?;
        }
        user.world.pause(pace).await;
    }
}

impl Writer<'_> {
    async fn write(&mut self) -> Result<()> {
        let mut receipts = Vec::new();
        for _ in 0..random_range(3..20) {
            self.writes += 1;
            let key = Bytes::from(format!("k{}", random_range(0..self.keys)));
            let message = if random_bool(0.25) {
                self.table.remove(&key);
                Message::tombstone(key)
            } else {
                self.table.insert(key.clone(), self.writes);
                Message::new(self.writes.to_string()).with_key(key)
            };
            receipts.push(self.producer.enqueue(message.with_event_time(self.writes)).await?);
        }
        self.user.call("send", futures::future::try_join_all(receipts)).await.map(drop)
    }

    async fn compact(&self) {
        let User { admin, topic, .. } = self.user;
        self.user.insist("compact", async || admin.compact_topic(topic).await).await;
        self.user
            .eventually(async || {
                let status =
                    self.user.insist("status", async || admin.compaction_status(topic).await).await;
                if status.status != "RUNNING" && status.status != "SUCCESS" {
                    _ = self.user.call("compact", admin.compact_topic(topic)).await;
                }
                (status.status != "SUCCESS").then(|| format!("{status:?}"))
            })
            .await;
    }

    async fn change_and_compact(&mut self, is_scalable: bool) -> Result<()> {
        let user @ User { admin, topic, .. } = self.user;
        let unpin = async || admin.delete_subscription(topic, PIN, true).await;
        user.delete("let it be trimmed", unpin).await;
        for _ in 0..random_range(1..4) {
            self.write().await?;
            self.compact().await;
            user.maybe_unload().await;
            user.world.pause(2500).await;
        }
        if is_scalable {
            // Its children are not compacted yet.
            let keep = Policies::default().with_retention(None, None);
            user.insist("keep all", async || admin.set_policies(Scope::Topic(topic), keep).await)
                .await;
            _ = user.call("split", admin.split_segment(topic, 0)).await;
            self.write().await?;
            if random_bool(0.5) {
                self.compact().await;
            }
        }
        Ok(())
    }
}
