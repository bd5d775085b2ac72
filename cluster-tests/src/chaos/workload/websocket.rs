//! One WebSocket producer after another, each through any node.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IteratorRandom;
use tokio::time::{Instant, timeout};

use super::{PAUSE_AFTER_FAILURE, Role};
use crate::access::APP;
use crate::chaos::history::{Answer, Call, Failure, Index, Tag};
use crate::chaos::payload;
use crate::{Ending, WebSocket};

/// A node that is paused or cut off says nothing.
const PATIENCE: Duration = Duration::from_secs(10);
pub const OPENING: &str = "open a WebSocket producer";

async fn in_time<T>(work: impl Future<Output = Result<T, Ending>>) -> Result<T, Failure> {
    let outcome = timeout(PATIENCE, work).await.unwrap_or(Err((0, "no answer".to_owned())));
    outcome.map_err(|(code, reason)| Failure::new("WebSocket", format!("{code} {reason}")))
}

pub(super) async fn run(mut role: Role, topic: &'static str) {
    while role.pause(PAUSE_AFTER_FAILURE).await {
        let (history, until) = (role.clients.history.clone(), role.next_stay().await);
        let node = role.clients.members.ips().into_iter().choose(&mut role.rng).unwrap();
        let producer = history.begin(Call::Other(OPENING.to_owned()));
        let access = &role.clients.members.access;
        let query = access.token(APP).map(|it| format!("?token={it}")).unwrap_or_default();
        let path = format!("producer/persistent/public/default/{topic}{query}");
        let opened = in_time(WebSocket::open_by(access, node, &path)).await;
        history.end_done(producer, &opened);
        if let Ok(socket) = opened {
            send_until(&mut role, socket, topic, producer, until).await;
        }
    }
}

async fn send_until(
    role: &mut Role,
    mut socket: WebSocket,
    topic: &str,
    producer: Index,
    until: Instant,
) {
    for number in 0.. {
        let tag = Tag { producer, key: role.rng.random_range(0..8), number };
        let mut frame = WebSocket::message(&payload::make(tag, 0));
        frame["key"] = format!("key-{}", tag.key).into();
        let call = role.clients.history.begin(Call::Send { topic: topic.to_owned(), tag });
        let outcome =
            in_time(socket.ask(frame)).await.and_then(|answer| match answer["result"] == "ok" {
                // It has no id if its receipt was lost, and retention has since removed it.
                true => Ok(Answer::Receipt(
                    Some(WebSocket::id(&answer))
                        .filter(|it| it.position.ledger != u64::MAX)
                        .map(Into::into),
                )),
                false => Err(Failure::new("WebSocket", answer.to_string())),
            });
        let (has_failed, pause) = (outcome.is_err(), role.millis(0..400));
        role.clients.history.end(call, outcome);
        if has_failed || Instant::now() >= until || !role.pause(pause).await {
            return;
        }
    }
}
