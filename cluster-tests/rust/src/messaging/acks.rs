use std::time::Duration;

use anyhow::Result;
use pulsar::{ProducerOptions, SubType, consumer::DeadLetterPolicy};

use crate::env::Env;
use crate::messages::{expect, send};

/// The client acks a batch's members by their index alone, with no `ack_set`.
pub async fn acked_batches_stay_acked(env: Env) -> Result<()> {
    let mut consumer = env.subscribe(SubType::Shared).await?;
    let options = ProducerOptions { batch_size: Some(2), ..Default::default() };
    send(&mut env.producer_with(options).await?, ["a", "b", "c", "d"]).await?;
    send(&mut env.producer().await?, ["unacked"]).await?;
    for (n, message) in expect(&mut consumer, &["a", "b", "c", "d"]).await?.iter().enumerate() {
        assert_eq!(message.message_id().batch_index, Some(n as i32 % 2));
        consumer.ack(message).await?;
    }
    env.await_backlog(1).await?;
    consumer.close().await?;
    expect(&mut env.subscribe(SubType::Shared).await?, &["unacked"]).await.map(drop)
}

pub async fn nacks_end_in_dead_letters(env: Env) -> Result<()> {
    let dead = env.beside("dead");
    let mut letters = dead.subscribe(SubType::Exclusive).await?;
    let policy = DeadLetterPolicy { max_redeliver_count: 3, dead_letter_topic: dead.topic };
    let mut consumer =
        env.consumer(SubType::Shared).with_dead_letter_policy(policy).build().await?;
    send(&mut env.producer().await?, ["poison"]).await?;
    for _ in 0..3 {
        let received = expect(&mut consumer, &["poison"]).await?;
        consumer.nack(&received[0]).await?;
    }
    expect(&mut letters, &["poison"]).await?;
    env.await_backlog(0).await
}

pub async fn unacked_message_comes_again(env: Env) -> Result<()> {
    let delay = Some(Duration::from_millis(100));
    let builder = env.consumer(SubType::Shared).with_unacked_message_resend_delay(delay);
    let mut consumer = builder.build().await?;
    send(&mut env.producer().await?, ["again"]).await?;
    expect(&mut consumer, &["again", "again"]).await.map(drop)
}
