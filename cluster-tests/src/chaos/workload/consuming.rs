//! One consumer after another. Each acks most messages soon and some late, nacks a few, and leaves
//! with holes in its cursor.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{PAUSE_AFTER_FAILURE, Role};
use crate::chaos::clients::{Consumer, Delivery, Library, Subscription};
use crate::chaos::history::Kind;

const ACK_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(mut role: Role, subscription: Arc<Subscription>, mut library: Library) {
    let mut bookmark = None;
    while !role.stopped.is_cancelled() {
        let until = role.next_stay().await;
        // Release 0.1.0 does not add the size that Go needs to join Python's chunks.
        if library == Library::Go && !role.all_nodes_are_new && subscription.topic == "plain" {
            library = library.next();
        }
        match Consumer::open(&role.clients, &subscription, library, bookmark.clone()).await {
            Ok(mut consumer) => {
                let can_be_cumulative = library == Library::Sdk
                    && matches!(subscription.kind, Kind::Exclusive | Kind::Failover);
                let is_cumulative =
                    library == Library::Java5 || (can_be_cumulative && role.rng.random());
                consume(&mut role, &subscription, &mut consumer, is_cumulative, until).await;
                bookmark = consumer.close().await;
                library = library.next();
            }
            Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}

async fn consume(
    role: &mut Role,
    subscription: &Subscription,
    consumer: &mut Consumer,
    is_cumulative: bool,
    until: Instant,
) {
    let mut unacked = Vec::<(Instant, Delivery)>::new();
    let mut ticks = interval(ACK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            delivery = consumer.receive() => {
                let Some(delivery) = delivery else { return };
                // A second ack would hide that the broker had forgotten the first.
                if subscription.kind == Kind::Reader || subscription.has_confirmed(&delivery) {
                    continue;
                }
                match if is_cumulative { u8::MAX } else { role.rng.random_range(0..100) } {
                    0 => consumer.nack(delivery).await,
                    1..5 => unacked.push((Instant::now() + role.millis(200..1500), delivery)),
                    _ => unacked.push((Instant::now(), delivery)),
                }
            }
            _ = ticks.tick() => {
                let now = Instant::now();
                let due: Vec<_> = unacked.extract_if(.., |(at, _)| *at <= now).map(|(_, it)| it).collect();
                if !due.is_empty() {
                    consumer.ack(&due, is_cumulative).await;
                }
                let is_over = until <= now && !role.winding_down.is_cancelled();
                if is_over || role.stopped.is_cancelled() {
                    return;
                }
            }
        }
    }
}
