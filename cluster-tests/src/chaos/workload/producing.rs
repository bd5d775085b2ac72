//! One producer after another, each sending bursts until its time is up.

use std::time::Duration;

use rand::RngExt;
use tokio::time::Instant;

use super::{PAUSE_AFTER_FAILURE, Role};
use crate::chaos::MAX_MESSAGE_SIZE;
use crate::chaos::clients::{CLASSIC_TOPIC, Library, Producer, Style};

const KEYS: u8 = 8;

pub async fn run(mut role: Role, topic: &'static str, mut library: Library, style: Style) {
    loop {
        let until = role.next_stay().await;
        if role.winding_down.is_cancelled() {
            return;
        }
        // The short one runs out during faults, which leaves sends in doubt.
        let send_timeout = Duration::from_secs(if role.rng.random_ratio(1, 3) { 2 } else { 30 });
        match Producer::create(&role.clients, topic, library, style, send_timeout).await {
            Ok(mut producer) => {
                send_until(&mut role, &mut producer, library, style, until).await;
                producer.close().await;
                library = library.next();
            }
            Err(failure)
                if library != Library::Sdk
                    && topic != CLASSIC_TOPIC
                    && is_migrated(&role, topic, &failure.cause).await =>
            {
                return;
            }
            Err(_) => _ = role.pause(PAUSE_AFTER_FAILURE).await,
        }
    }
}

async fn is_migrated(role: &Role, topic: &str, cause: &str) -> bool {
    ["TopicTerminated", "NotAllowed"].iter().any(|error| cause.contains(error))
        && role.clients.sdk.admin().scalable_layout(topic).await.is_ok()
}

async fn send_until(
    role: &mut Role,
    producer: &mut Producer,
    library: Library,
    style: Style,
    until: Instant,
) {
    while Instant::now() < until {
        let (mut key, count) = (role.rng.random_range(0..KEYS), role.rng.random_range(1..4));
        // Pulsar's clients batch across keys, and Key_Shared goes by a batch's first.
        if library != Library::Sdk && style == Style::Batched {
            key = 0;
        }
        for _ in 0..if style == Style::Batched { count * 3 } else { count } {
            let is_large = style == Style::Chunked && role.rng.random_ratio(1, 3);
            let size = if is_large { MAX_MESSAGE_SIZE..4 * MAX_MESSAGE_SIZE } else { 0..500 };
            drop(producer.send(key, role.rng.random_range(size)).await);
        }
        let pause = role.millis(0..600);
        if !role.pause(pause).await {
            return;
        }
    }
}
