//! Policies act when they are due and never before, on topics that are loaded or closed.

use std::time::Duration;

use geminga_client::admin::policies::inactive_topics::Mode;
use geminga_client::admin::{Policies, QuotaAction};
use geminga_client::{Message, Place};
use geminga_proto::{ErrorKind, Result, unix_millis};
use geminga_raft::FeatureLevel;
use rand::{random_bool, random_range};

use super::{User, check, check_eq};
use crate::sim::plan::{DAY, pick};
use crate::sim::trace;
use crate::sim::world::is_younger;

const SUBSCRIPTION: &str = "s";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    BacklogAge,
    BacklogSize,
    SubscriptionAge,
    Retention,
}

pub async fn run(user: &User, limit: Limit) -> Result<()> {
    match limit {
        Limit::BacklogAge => backlog_expires(user).await,
        Limit::BacklogSize => quota_stops_producers(user).await,
        Limit::SubscriptionAge if user.world.plan.level >= FeatureLevel::V2 => {
            subscription_expires(user).await
        }
        Limit::SubscriptionAge | Limit::Retention => retention_empties_the_topic(user).await,
    }
}

/// Returns how many messages it sent.
async fn fill(user: &User) -> Result<u64> {
    let (producer, count) = (user.producer().await?, random_range(1..12));
    for number in 0..count {
        user.send(&producer, Message::new(number.to_string())).await?;
    }
    user.call("close", producer.close()).await?;
    user.maybe_unload().await;
    Ok(count)
}

async fn let_pass(user: &User, age: Duration) {
    if age >= DAY {
        user.world.jump(age);
    } else {
        tokio::time::sleep(age).await;
    }
}

async fn backlog_expires(user: &User) -> Result<()> {
    let (age, none) = (pick(&[Duration::from_secs(6), 3 * DAY]), Policies::default());
    let evicting = none.with_backlog_seconds(age.as_secs(), QuotaAction::EvictBacklog);
    user.set_namespace_policies(pick(&[none.with_ttl(age.as_secs()), evicting])).await;
    user.create_topic().await;
    user.create_subscription(SUBSCRIPTION).await;
    for _ in 0..2 {
        let since = unix_millis();
        let count = fill(user).await?;
        user.world.pause(2500).await;
        let backlog = user.backlog(SUBSCRIPTION).await;
        check!(
            user,
            backlog == count || !is_younger(since, age),
            "only {backlog} of {count} young messages are left"
        );
        let_pass(user, age).await;
        user.eventually(async || {
            // A topic that is closed meanwhile is next visited after a tenth of the limit.
            if age >= DAY && random_bool(0.2) {
                user.world.jump(age / 10);
            }
            Some(user.backlog(SUBSCRIPTION).await)
                .filter(|&it| it > 0)
                .map(|it| format!("{it} have not expired"))
        })
        .await;
    }
    Ok(())
}

async fn subscription_expires(user: &User) -> Result<()> {
    let age = pick(&[Duration::from_secs(6), 3 * DAY]);
    user.set_namespace_policies(Policies::default().with_subscription_expiry(age.as_secs())).await;
    user.create_topic().await;
    let mut used_at = unix_millis();
    user.create_subscription(SUBSCRIPTION).await;
    let count = fill(user).await?;
    // Each visit puts its end off, whoever owns the topic by then.
    for _ in 0..random_range(0..6) {
        user.world.pause(2500).await;
        let visited_at = unix_millis();
        let consumer = user.subscribe(user.client.consumer(&user.topic, SUBSCRIPTION)).await?;
        let backlog = user.stats().await.subscriptions.get(SUBSCRIPTION).map(|it| it.msg_backlog);
        if !is_younger(used_at, age) {
            return Ok(());
        }
        check_eq!(user, backlog, Some(count), "the backlog of a subscription in use");
        user.call("close", consumer.close()).await?;
        used_at = visited_at;
        user.maybe_unload().await;
    }
    user.eventually(async || {
        // A failover may start its time afresh.
        let_pass(user, age).await;
        let is_there = user.stats().await.subscriptions.contains_key(SUBSCRIPTION);
        is_there.then(|| "the subscription has not expired".to_owned())
    })
    .await;
    Ok(())
}

async fn quota_stops_producers(user: &User) -> Result<()> {
    user.set_namespace_policies(
        Policies::default().with_backlog_bytes(100, QuotaAction::FailProducers),
    )
    .await;
    user.create_topic().await;
    user.create_subscription(SUBSCRIPTION).await;
    let (producer, mut count) = (user.producer().await?, 0);
    loop {
        match user.send(&producer, Message::new("more than the quota allows")).await {
            Err(error) if error.kind() == ErrorKind::QuotaExceeded => break,
            outcome => count += outcome.map(|_| 1)?,
        }
        user.world.pause(700).await;
    }
    let backlog = user.backlog(SUBSCRIPTION).await;
    check!(
        user,
        backlog >= count,
        "a quota that evicts nothing left {backlog} of {count} messages"
    );
    user.call_once("skip all", user.admin.skip(&user.topic, SUBSCRIPTION, None)).await?;
    user.insist("send again", async || user.producer().await?.send(Message::new("")).await).await;
    Ok(())
}

async fn retention_empties_the_topic(user: &User) -> Result<()> {
    let age = pick(&[Duration::from_secs(6), 3 * DAY]);
    user.set_namespace_policies(Policies::default().with_retention(Some(age.as_secs()), None))
        .await;
    user.create_topic().await;
    let since = unix_millis();
    let count = fill(user).await?;
    let last_publish = user.stats().await.last_publish_time_stamp;
    check!(
        user,
        (since..=unix_millis()).contains(&last_publish),
        "its last publish was not at {last_publish}"
    );

    user.create_subscription(SUBSCRIPTION).await;
    let backlog = user.backlog(SUBSCRIPTION).await;
    check!(
        user,
        backlog == count || !is_younger(since, age),
        "only {backlog} of {count} young messages are kept"
    );
    // Only a closed ledger can go.
    user.insist("unload", async || user.admin.unload_topic(&user.topic).await).await;
    let unloaded = trace::length();
    let_pass(user, age).await;
    user.world.pause(3000).await;
    check_eq!(
        user,
        user.backlog(SUBSCRIPTION).await,
        backlog,
        "a backlog that is older than the retention"
    );

    user.insist("ack all", async || {
        user.admin.seek(&user.topic, SUBSCRIPTION, Place::Latest).await
    })
    .await;
    // An owner that had died closed nothing, and a ledger's age counts from its close.
    if !trace::lines_with(&format!("{}}}: recovered a ledger", user.topic), unloaded).is_empty() {
        let_pass(user, age).await;
    }
    user.eventually(async || {
        let stats = user.stats().await;
        check_eq!(user, stats.last_publish_time_stamp, last_publish, "the last publish time");
        (stats.storage_size > 0).then(|| format!("{} bytes are still stored", stats.storage_size))
    })
    .await;

    let mode = Some(Mode::DeleteWhenSubscriptionsCaughtUp);
    user.set_namespace_policies(Policies::default().with_inactive_topics(mode, Some(2))).await;
    user.eventually(async || {
        let listed =
            user.insist("list", async || user.admin.list_topics(&user.namespace).await).await;
        (!listed.is_empty()).then(|| format!("it is not deleted: {listed:?}"))
    })
    .await;
    Ok(())
}
