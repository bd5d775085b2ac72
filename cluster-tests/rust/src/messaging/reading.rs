use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use crate::check::eventually;
use crate::env::{Env, earliest};
use crate::messages::{expect, keyed, next, send};

pub async fn reader_starts_at_an_id(env: Env) -> Result<()> {
    env.retain()?;
    let ids = send(&mut env.producer().await?, ["a", "b", "c"]).await?;
    // The broker starts at the message itself, and this client has no option to skip it.
    let mut reader = env.reader(earliest().starting_on_message(ids[1].clone())).await?;
    expect(&mut reader, &["b", "c"]).await?;
    let last = reader.get_last_message_id().await?;
    assert_eq!((last.ledger_id, last.entry_id), (ids[2].ledger_id, ids[2].entry_id));
    Ok(())
}

/// Not `Consumer::seek`, which subscribes anew while its old self reconnects, and so races itself.
pub async fn reader_seeks(env: Env) -> Result<()> {
    env.retain()?;
    let mut producer = env.producer().await?;
    let ids = send(&mut producer, ["a", "b"]).await?;
    let mut reader = env.reader(earliest()).await?;
    let published = expect(&mut reader, &["a", "b"]).await?[1].metadata().publish_time;
    eventually("a later millisecond", async || {
        Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() > published.into())
    })
    .await?;
    send(&mut producer, ["c"]).await?;
    let time = next(&mut reader).await?.metadata().publish_time;

    reader.seek(Some(ids[1].clone()), None).await?;
    expect(&mut reader, &["b", "c"]).await?;
    reader.seek(None, Some(time)).await?;
    expect(&mut reader, &["c"]).await.map(drop)
}

pub async fn compaction_keeps_latest_values(env: Env) -> Result<()> {
    env.retain()?;
    let mut producer = env.producer().await?;
    let updates = [("a", "a1"), ("b", "b1"), ("c", "c1"), ("a", "a2"), ("b", "")];
    send(&mut producer, updates.map(|(key, value)| keyed(key, value))).await?;
    env.on_topic("PUT", "compaction", json!({}))?;
    eventually("compaction", async || {
        Ok(env.on_topic("GET", "compaction", Value::Null)?["status"] == "SUCCESS")
    })
    .await?;

    send(&mut producer, [keyed("c", "c2")]).await?;
    let mut reader = env.reader(earliest().read_compacted(true)).await?;
    expect(&mut reader, &["c1", "a2", "c2"]).await.map(drop)
}
