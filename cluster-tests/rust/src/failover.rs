//! Numbered messages flow while the topic's owner is killed.
//!
//! The client gives a consumer up for good if it reconnects while a dying node's port still
//! accepts, or if a write fails before it has read to the connection's end. So the consumers'
//! runtime stands still during the kill, with no ack left to write, while the producer, which has
//! no such fault, carries on in another.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use anyhow::{Context, Result, ensure};
use futures::future::{Either, select, try_join_all};
use futures::{TryStreamExt, try_join};
use pulsar::{ProducerOptions, SubType};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::check::eventually;
use crate::env::{Consumer, Env, earliest};
use crate::messages::{keyed, next, number, send};
use crate::scenario::{Scenario, block_on, group};

pub const GROUP: &[Scenario] = group![exclusive, failover, shared, key_shared];

const KEYS: usize = 20;
/// How many messages are in flight together. Batches divide it, so none waits to be filled.
const ROUND: usize = 200;
const BATCH: u32 = 50;
const ROUNDS_EACH_SIDE: usize = 5;

async fn exclusive(env: Env) -> Result<()> {
    flow(env, SubType::Exclusive, 1, Some(BATCH)).await
}

async fn failover(env: Env) -> Result<()> {
    flow(env, SubType::Failover, 2, None).await
}

async fn shared(env: Env) -> Result<()> {
    flow(env, SubType::Shared, 2, Some(BATCH)).await
}

/// Unbatched, since a batch goes to one consumer whatever its keys.
async fn key_shared(env: Env) -> Result<()> {
    flow(env, SubType::KeyShared, 2, None).await
}

async fn flow(env: Env, kind: SubType, consumers: usize, batch_size: Option<u32>) -> Result<()> {
    ask("wait")?;
    env.retain()?;
    env.on_namespace("POST", "deduplication", json!(true))?;
    let consumers = try_join_all((0..consumers).map(|_| env.subscribe(kind))).await?;

    let seen = RefCell::new(Deliveries::default());
    let consuming = try_join_all(consumers.into_iter().map(|it| consume(it, &seen)));
    let sent = match select(Box::pin(drive(&env, batch_size, &seen)), consuming).await {
        Either::Left((sent, _)) => sent?,
        Either::Right((ended, _)) => return ended.map(|_| unreachable!("consumers only fail")),
    };
    seen.borrow().check_order(kind);

    ask("wait")?;
    let mut reader = env.reader(earliest()).await?;
    for n in 0..sent {
        assert_eq!(number(&next(&mut reader).await?), n, "stored message");
    }
    Ok(())
}

/// Publishes through a kill, and returns how many messages were sent once all have been seen.
async fn drive(env: &Env, batch_size: Option<u32>, seen: &RefCell<Deliveries>) -> Result<usize> {
    let await_seen = async |count| {
        eventually(&format!("{count} messages"), async || Ok(seen.borrow().known.len() >= count))
            .await
    };
    let (owner_lives, owner) = mpsc::channel();
    let publisher = env.clone();
    let publishing = spawn_blocking(move || block_on(publish(publisher, batch_size, owner)));
    let killing = async {
        await_seen(ROUNDS_EACH_SIDE * ROUND).await?;
        env.await_backlog(0).await?;
        owner_lives.send(())?;
        ask(&format!("kill {}", env.topic))?;
        drop(owner_lives);
        Ok(())
    };
    let (sent, ()) = try_join!(async { publishing.await? }, killing)?;
    await_seen(sent).await?;
    Ok(sent)
}

/// Sends some and waits for the signal. Then it sends until the channel is closed, and some more.
async fn publish(env: Env, batch_size: Option<u32>, owner: Receiver<()>) -> Result<usize> {
    let options = ProducerOptions { batch_size, ..Default::default() };
    let mut producer = env.with_own_client().await?.producer_with(options).await?;
    let (mut sent, mut rounds_after) = (0, 0);
    while rounds_after < ROUNDS_EACH_SIDE {
        if sent == ROUNDS_EACH_SIDE * ROUND {
            owner.recv()?;
        }
        rounds_after += usize::from(owner.try_recv() == Err(TryRecvError::Disconnected));
        send(&mut producer, (sent..sent + ROUND).map(|n| keyed(n % KEYS, n))).await?;
        sent += ROUND;
    }
    Ok(sent)
}

async fn consume(mut consumer: Consumer, seen: &RefCell<Deliveries>) -> Result<()> {
    loop {
        let message = consumer.try_next().await?.context("the client gave the consumer up")?;
        seen.borrow_mut().add(number(&message));
        consumer.ack(&message).await?;
    }
}

/// First deliveries only, since a kill may repeat any message whose ack was under way.
#[derive(Default)]
struct Deliveries {
    known: HashSet<usize>,
    order: Vec<usize>,
}

impl Deliveries {
    fn add(&mut self, n: usize) {
        if self.known.insert(n) {
            self.order.push(n);
        }
    }

    fn check_order(&self, kind: SubType) {
        let lanes = match kind {
            SubType::Shared => return,
            SubType::KeyShared => KEYS,
            SubType::Exclusive | SubType::Failover => 1,
        };
        let mut latest = vec![0; lanes];
        for &n in &self.order {
            let before = std::mem::replace(&mut latest[n % lanes], n);
            assert!(before <= n, "message {n} first came after message {before}");
        }
    }
}

/// Makes a request of the harness, and blocks the runtime until it is answered.
fn ask(request: &str) -> Result<()> {
    println!("{request}");
    let length = std::io::stdin().read_line(&mut String::new())?;
    ensure!(length > 0, "the harness did not answer `{request}`");
    Ok(())
}
