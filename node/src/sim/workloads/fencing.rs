//! A fenced producer stays fenced, and never fences the one that fenced it.

use std::pin::pin;
use std::time::Duration;

use geminga_client::{AccessMode, Message};
use geminga_proto::{ErrorKind, Result};
use tokio::time::timeout;

use super::{User, check};
use crate::sim::plan::pick;
use crate::sim::trace;

pub async fn run(user: &User) -> Result<()> {
    let create = |mode| user.client.producer(&user.topic).access_mode(mode).create();
    user.create_topic().await;
    let mode = pick(&[AccessMode::Shared, AccessMode::Exclusive]);
    let fenced = user.call_once(&format!("create a producer, {mode:?}"), create(mode)).await?;
    user.send(&fenced, Message::new("before")).await?;
    user.maybe_unload().await;
    let holder = user.call_once("fence it", create(AccessMode::ExclusiveWithFencing)).await?;
    for _ in 0..3 {
        user.world.pause(1500).await;
        user.maybe_unload().await;
        let sent = user.send(&fenced, Message::new("fenced")).await;
        check!(user, sent.is_err(), "a fenced producer got a receipt");
        let sent = user.send(&holder, Message::new("holder")).await;
        check!(
            user,
            !sent.as_ref().is_err_and(|it| it.kind() == ErrorKind::Fenced),
            "the holder was fenced"
        );
        sent?;
    }

    // If the holder has to reconnect, the other may find the topic free.
    let (since, start) = (user.world.now(), trace::length());
    let mut next = pin!(create(AccessMode::WaitForExclusive));
    if let Ok(outcome) = timeout(Duration::from_secs(1), &mut next).await {
        let _next = outcome?;
        let was_away = !user.world.is_calm_since(since) || user.loads_since(start) > 0;
        check!(user, was_away, "a waiting producer took the topic from its holder");
        let sent = user.send(&holder, Message::new("replaced")).await;
        check!(user, sent.is_err(), "two producers have exclusive access");
        return Ok(());
    }
    user.call("close", holder.close()).await?;
    let next = user.call("wait for access", next).await?;
    user.send(&next, Message::new("next")).await?;
    let sent = user.send(&fenced, Message::new("fenced")).await;
    check!(user, sent.is_err(), "a fenced producer got a receipt");

    // Both write the segment's record, and the later must win.
    let terminate = async {
        user.world.pause(pick(&[3, 30])).await;
        user.insist("terminate", async || user.admin.terminate_topic(&user.topic).await).await
    };
    _ = tokio::join!(user.call("fence", create(AccessMode::ExclusiveWithFencing)), terminate);
    user.call("unload", user.admin.unload_topic(&user.topic)).await?;
    let late = user.call("fence again", create(AccessMode::ExclusiveWithFencing)).await;
    check!(user, late.is_err(), "a terminated topic took a producer");
    Ok(())
}
