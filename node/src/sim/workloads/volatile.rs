//! A non-persistent topic may drop messages, but sends none out of order, and stores nothing.

use std::time::Duration;

use geminga_client::Message;
use geminga_proto::Result;
use tokio::time::timeout;

use super::{User, check, check_eq};
use crate::sim::trace;

pub async fn run(user: &User) -> Result<()> {
    let topic = format!("non-persistent://{}", user.topic);
    let start = trace::length();
    let mut consumer = user.subscribe(user.client.consumer(&topic, "s")).await?;
    let producer = user.call("create a producer", user.client.producer(&topic).create()).await?;
    let (mut latest, mut last_log) = (0, None);
    for number in 1..20u8 {
        let since = user.world.now();
        let id = user.send(&producer, Message::new(vec![number])).await?;
        let log = id.map(|id| id.position.ledger);
        let is_first_of_log = std::mem::replace(&mut last_log, log) != log;
        let Ok(received) = timeout(Duration::from_millis(500), consumer.receive()).await else {
            // The producer may reach a new owner before the consumer.
            let has_moved = is_first_of_log && user.loads_since(start) > 1;
            let is_excused = has_moved
                || user.world.plan.settings.cache_bytes == 0
                || !user.world.is_calm_since(since.saturating_sub(super::RECOVERY_TIME));
            check!(user, is_excused, "message {number} was dropped for no reason");
            continue;
        };
        let seen = received?.message.payload[0];
        // Each load is a new log, so a resend can be taken twice.
        check!(user, (latest..=number).contains(&seen), "message {seen} came after {latest}");
        latest = seen;
        user.world.pause(300).await;
    }
    let stats = user.insist("stats", async || user.admin.stats(&topic).await).await;
    check_eq!(user, stats.storage_size, 0, "what it stores");
    Ok(())
}
