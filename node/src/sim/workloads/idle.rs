//! A loaded segment that nobody uses is never woken, even with clients attached.

use std::time::Duration;

use geminga_client::Message;
use geminga_proto::{Result, unix_millis};
use tokio::time::sleep;

use super::{User, check};
use crate::sim::trace;

/// The timers that its last writes have set ring by then.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const QUIET_TIME: Duration = Duration::from_secs(8);

pub async fn run(user: &User) -> Result<()> {
    let (world, settings) = (&user.world, &user.world.plan.settings);
    let mut consumer = user.subscribe(user.client.consumer(&user.topic, "s")).await?;
    let producer = user.producer().await?;
    user.send(&producer, Message::new("")).await?;
    let id = user.receive(&mut consumer).await?.id;
    user.call("ack", consumer.ack(id)).await?;

    // With the monitor on, it is asked each round whether it is idle.
    if !world.plan.faults.is_empty() || settings.inactive_topics.close_enabled {
        sleep(QUIET_TIME).await;
        return Ok(());
    }
    let rollover = Some(settings.rollover.max_age).filter(|&age| age < QUIET_TIME * 10);
    let clock_offset = || unix_millis() - world.now().as_millis() as u64;
    let offset = clock_offset();
    sleep(
        settings.write_timeout.max(settings.rebalance_delay)
            + rollover.unwrap_or_default()
            + SETTLING_TIME,
    )
    .await;
    let start = trace::length();
    sleep(QUIET_TIME).await;
    let mut woken = trace::lines_with(&format!("{}}}: <- ", user.topic), start);
    // Its one ledger may be offloaded late, and is then evicted once its producers have been saved.
    if settings.object_store.address.is_some()
        && let Some(index) = woken.iter().position(|it| it.ends_with("SaveProducers)"))
    {
        woken.remove(index);
    }
    check!(user, woken.is_empty() || clock_offset() != offset, "it was woken: {woken:#?}");
    Ok(())
}
