//! Pulsar 5's sessions, by which a client follows a scalable topic. It attaches to each segment as
//! to any other topic.
//!
//! A client gives a watch up for good after an error. So a fault that may pass is waited out, and
//! a watch that cannot go on closes the connection, after which the client opens it again.

mod describe;
pub mod layout;
pub mod member;
pub mod namespace;

use std::time::Duration;

use geminga_proto::{ErrorKind, Result};
use geminga_raft::FeatureLevel;

use super::client::Client;
use crate::broker::Need;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Tries until the outcome is one that will not pass.
async fn outlast<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) => tokio::time::sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
}

fn may_pass(error: &geminga_proto::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout)
}

async fn admit(client: &Client, need: &Need) -> Result<()> {
    client.broker.authorize(&client.caller, need).await?;
    // An older owner would refuse the segments' names.
    if !client.broker.metadata.has_level(FeatureLevel::V2) {
        client.broker.catalog.catch_up().await?;
    }
    client.broker.metadata.require_level(FeatureLevel::V2, "Pulsar 5's scalable topics")
}

/// Closes the connection if this node is cut off, and would miss a change. Never returns.
pub async fn hang_up_if_cut_off(client: &Client) {
    let mut is_cut_off = client.broker.contact.is_cut_off.subscribe();
    _ = is_cut_off.wait_for(|&it| it).await.map(drop);
    client.outbox.hang_up();
    std::future::pending().await
}

/// The protocol has no other way to end a session. Never returns.
async fn hang_up_on_lapse(client: &Client, need: &Need) {
    client.broker.lapse(&client.caller, need).await;
    client.outbox.hang_up();
    std::future::pending().await
}
