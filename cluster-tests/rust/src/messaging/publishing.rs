use std::time::{Duration, SystemTime};

use anyhow::Result;
use pulsar::proto::ProducerAccessMode;
use pulsar::routing_policy::RoutingPolicy;
use pulsar::{ProducerOptions, SubType, compression::Compression, producer::Message};
use serde_json::json;

use crate::check::refused;
use crate::env::{Env, earliest};
use crate::messages::{expect, keyed, numbers, send, take};

pub async fn keys_keep_to_partitions(env: Env) -> Result<()> {
    // Quoted, as the crate's users send it.
    env.on_topic("PUT", "partitions", json!("3"))?;
    let mut consumer = env.subscribe(SubType::Failover).await?;
    let routing_policy = Some(RoutingPolicy::RoundRobin);
    let options = ProducerOptions { routing_policy, ..Default::default() };
    send(&mut env.producer_with(options).await?, (0..60).map(|n| keyed(n % 20, n))).await?;

    let received = take(&mut consumer, 60).await?;
    assert_eq!(numbers(&received), Vec::from_iter(0..60));
    for message in received {
        let key = message.key().expect("a key");
        let partition = RoutingPolicy::compute_partition_index_for_key(&key, 3);
        assert_eq!(message.topic, format!("{}-partition-{partition}", env.topic));
    }
    Ok(())
}

pub async fn each_compression(env: Env) -> Result<()> {
    let mut consumer = env.subscribe(SubType::Exclusive).await?;
    for compression in [
        Compression::Lz4(Default::default()),
        Compression::Zlib(Default::default()),
        Compression::Zstd(Default::default()),
        // In Snappy's framed format, where other clients use the raw one.
        Compression::Snappy(Default::default()),
    ] {
        for batch_size in [None, Some(2)] {
            let long = format!("{compression:?} {batch_size:?}").repeat(20);
            let compression = Some(compression.clone());
            let options = ProducerOptions { compression, batch_size, ..Default::default() };
            send(&mut env.producer_with(options).await?, [&long, "short"]).await?;
            expect(&mut consumer, &[&long, "short"]).await?;
        }
    }
    Ok(())
}

/// The client numbers from 0 whatever the broker has seen, so a namesake's first sends are repeats.
pub async fn repeated_sequence_ids_are_dropped(env: Env) -> Result<()> {
    env.on_namespace("POST", "deduplication", json!(true))?;
    let mut consumer = env.subscribe(SubType::Exclusive).await?;
    for texts in [&["a", "b"][..], &["repeat", "repeat", "c"]] {
        let builder = env.client.producer().with_topic(&env.topic).with_name("namesake");
        let mut producer = builder.build().await?;
        send(&mut producer, texts.iter().copied()).await?;
        producer.close().await?;
    }
    expect(&mut consumer, &["a", "b", "c"]).await.map(drop)
}

pub async fn exclusive_access_is_handed_on(env: Env) -> Result<()> {
    let access = |mode| ProducerOptions { access_mode: Some(mode as i32), ..Default::default() };
    let mut consumer = env.subscribe(SubType::Exclusive).await?;
    let mut holder = env.producer_with(access(ProducerAccessMode::Exclusive)).await?;
    refused(env.producer_with(access(ProducerAccessMode::Exclusive)).await, "ProducerFenced");
    refused(env.impatient().await?.producer().await, "ProducerBusy");

    let wait = async {
        let mut successor = env.producer_with(access(ProducerAccessMode::WaitForExclusive)).await?;
        send(&mut successor, ["successor"]).await
    };
    let hold = async {
        // One by one, to give a successor that does not wait the time to come between.
        for _ in 0..20 {
            send(&mut holder, ["holder"]).await?;
        }
        Ok(holder.close().await?)
    };
    futures::try_join!(wait, hold)?;
    expect(&mut consumer, &["holder"; 20]).await?;
    expect(&mut consumer, &["successor"]).await.map(drop)
}

pub async fn delayed_message_is_overtaken(env: Env) -> Result<()> {
    let mut consumer = env.subscribe(SubType::Shared).await?;
    let mut producer = env.producer().await?;
    for (text, seconds) in [("in an hour", 3600), ("soon", 2)] {
        let message = producer.create_message().with_content(text);
        let due = SystemTime::now() + Duration::from_secs(seconds);
        message.deliver_at(due)?.send_non_blocking().await?.await?;
    }
    expect(&mut consumer, &["soon"]).await.map(drop)
}

/// Only Geminga refuses so many properties.
pub async fn refused_send_leaves_producer_usable(env: Env) -> Result<()> {
    env.retain()?;
    let mut producer = env.producer().await?;
    let properties = [("large".into(), "x".repeat(11 * 1024))].into();
    send(&mut producer, ["before"]).await?;
    refused(
        send(&mut producer, [Message { properties, ..keyed("k", "refused") }]).await,
        "NotAllowed",
    );
    send(&mut producer, ["after"]).await?;
    expect(&mut env.reader(earliest()).await?, &["before", "after"]).await.map(drop)
}
