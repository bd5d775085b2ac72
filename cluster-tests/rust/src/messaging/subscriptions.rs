use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream::select};
use pulsar::SubType;
use regex::Regex;

use crate::check::refused;
use crate::env::{Consumer, Env, earliest};
use crate::messages::{Message, expect, keyed, number, numbers, send, take};

pub async fn exclusive_refuses_a_second(env: Env) -> Result<()> {
    let mut first = env.subscribe(SubType::Exclusive).await?;
    refused(env.impatient().await?.subscribe(SubType::Exclusive).await, "ConsumerBusy");

    send(&mut env.producer().await?, ["a", "b", "c"]).await?;
    let received = expect(&mut first, &["a", "b", "c"]).await?;
    first.ack(&received[1]).await?;
    env.await_backlog(2).await?;
    first.close().await?;
    expect(&mut env.subscribe(SubType::Exclusive).await?, &["a", "c"]).await.map(drop)
}

pub async fn failover_takes_over(env: Env) -> Result<()> {
    let mut active = env.consumer(SubType::Failover).with_consumer_name("a").build().await?;
    let mut standby = env.consumer(SubType::Failover).with_consumer_name("b").build().await?;
    send(&mut env.producer().await?, ["a", "b", "c"]).await?;
    let received = expect(&mut active, &["a", "b", "c"]).await?;
    active.cumulative_ack(&received[1]).await?;
    env.await_backlog(1).await?;
    active.close().await?;
    expect(&mut standby, &["c"]).await.map(drop)
}

pub async fn shared_spreads_and_hands_back(env: Env) -> Result<()> {
    let ([mut leaving, mut staying], [abandoned, _]) = spread(&env, SubType::Shared).await?;
    leaving.close().await?;
    assert_eq!(numbers(&take(&mut staying, abandoned.len()).await?), numbers(&abandoned));
    Ok(())
}

pub async fn key_shared_keeps_keys_together(env: Env) -> Result<()> {
    let (_, shares) = spread(&env, SubType::KeyShared).await?;
    let [left, right] = shares.map(|mut share| {
        share.sort_by_key(Message::key);
        assert!(share.is_sorted_by_key(|it| (it.key(), number(it))), "a key is out of order");
        share.iter().map(Message::key).collect::<BTreeSet<_>>()
    });
    assert!(left.is_disjoint(&right), "a key went to both: {left:?} and {right:?}");
    Ok(())
}

/// Sends keyed messages to two consumers, and checks that they got each once, and both some.
async fn spread(env: &Env, kind: SubType) -> Result<([Consumer; 2], [Vec<Message>; 2])> {
    let subscribe = || env.consumer(kind).with_batch_size(10).build();
    let (mut left, mut right) = (subscribe().await?, subscribe().await?);
    send(&mut env.producer().await?, (0..200).map(|n| keyed(n % 50, n))).await?;

    let mut shares = [Vec::new(), Vec::new()];
    let mut both =
        select(left.by_ref().map_ok(|it| (0, it)), right.by_ref().map_ok(|it| (1, it))).take(200);
    while let Some((side, message)) = both.try_next().await? {
        shares[side].push(message);
    }
    assert_eq!(numbers(shares.iter().flatten()), Vec::from_iter(0..200));
    assert!(shares.iter().all(|it| !it.is_empty()), "one consumer got everything");
    Ok(([left, right], shares))
}

pub async fn pattern_finds_new_topics(env: Env) -> Result<()> {
    for name in ["ignored", "wanted-early"] {
        send(&mut env.beside(name).producer().await?, [name]).await?;
    }
    let builder = env.client.consumer().with_options(earliest());
    let mut consumer = builder
        .with_lookup_namespace(&env.namespace)
        .with_topic_regex(Regex::new("wanted")?)
        .with_topic_refresh(Duration::from_millis(200))
        .build()
        .await?;
    expect(&mut consumer, &["wanted-early"]).await?;
    send(&mut env.beside("wanted-late").producer().await?, ["late"]).await?;
    expect(&mut consumer, &["late"]).await.map(drop)
}

pub async fn non_persistent_keeps_nothing(env: Env) -> Result<()> {
    let env = Env { topic: format!("non-{}", env.topic), ..env };
    let mut producer = env.producer().await?;
    send(&mut producer, ["unheard"]).await?;
    let mut consumer = env.subscribe(SubType::Exclusive).await?;
    // A round trip behind the consumer's permits, without which a message is dropped.
    consumer.get_stats().await?;
    send(&mut producer, ["heard"]).await?;
    expect(&mut consumer, &["heard"]).await.map(drop)
}
