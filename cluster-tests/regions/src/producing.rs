//! Batches, chunks, transactions, and messages that name their clusters.

use std::time::Duration;

use futures::future::join_all;
use geminga_client::{Client, Message, Producer, Result};
use rand::{random_bool, random_range};

use crate::model::{Number, Place, Sent, Verdict};
use crate::{POLL_INTERVAL, Workload, excuse, pause};

const KEYS: u8 = 6;
/// However early the faults end.
const LEAST_BURSTS: usize = 12;

pub fn payload(number: Number, size: usize) -> String {
    format!("{number:size$}")
}

impl Workload<'_> {
    pub(crate) async fn produce(&self, origin: Place) -> Verdict {
        let (client, topic) = (&self.regions[origin].client, &self.plan.topic);
        let mut bursts = 0;
        while (self.is_storming)() || bursts < LEAST_BURSTS {
            let has_chunks = random_bool(0.3);
            let session = async {
                let builder = client.producer(topic).batching(!has_chunks);
                let producer = builder.chunking_enabled(has_chunks).create().await?;
                for _ in 0..random_range(1..LEAST_BURSTS) {
                    let count = random_range(1..6);
                    let numbers = Vec::from_iter((0..count).map(|_| self.draw(origin, has_chunks)));
                    if random_bool(0.15) {
                        self.send_in_transaction(client, &producer, &numbers).await?;
                    } else {
                        self.send(&producer, &numbers).await?;
                    }
                    bursts += 1;
                    pause(self.plan.pace).await;
                }
                producer.close().await
            };
            if let Err(error) = session.await {
                excuse(&format!("{topic}: producing"), &error)?;
                pause(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    fn draw(&self, origin: Place, has_chunks: bool) -> Number {
        let only_to = random_bool(0.15).then(|| random_range(self.places()));
        let acker = if only_to.is_some() { origin } else { random_range(self.places()) };
        let is_large = has_chunks && random_bool(0.3);
        let sent = &mut self.model.borrow_mut().sent;
        sent.push(Sent {
            origin,
            key: random_range(0..KEYS),
            only_to,
            acked_in: random_bool(self.acked_part).then_some(acker),
            size: if is_large { self.plan.max_message_size * 5 / 2 } else { 1 },
            is_receipted: false,
            is_aborted: false,
        });
        sent.len() - 1
    }

    fn message(&self, number: Number) -> Message {
        let sent @ Sent { origin, key, only_to, size, .. } = self.model.borrow().sent[number];
        tracing::info!("{}: send {number}: {sent:?}", self.plan.topic);
        let message = Message::new(payload(number, size)).with_key(key.to_string());
        match only_to {
            None => message,
            Some(place) if place == origin => message.without_replication(),
            Some(place) => message.with_replicate_to([&self.regions[place].name]),
        }
    }

    async fn send(&self, producer: &Producer, numbers: &[Number]) -> Result<()> {
        let mut pending = Vec::new();
        for &number in numbers {
            pending.push(producer.enqueue(self.message(number)).await?);
        }
        let receipts = join_all(pending).await;
        for (&number, receipt) in numbers.iter().zip(&receipts) {
            self.model.borrow_mut().sent[number].is_receipted = receipt.is_ok();
        }
        receipts.into_iter().try_for_each(|it| it.map(drop))
    }

    async fn send_in_transaction(
        &self,
        client: &Client,
        producer: &Producer,
        numbers: &[Number],
    ) -> Result<()> {
        let is_aborted = random_bool(0.4);
        let transaction = client.begin_transaction(Duration::from_secs(10)).await?;
        for &number in numbers {
            self.model.borrow_mut().sent[number].is_aborted = is_aborted;
            producer.send_in(&transaction, self.message(number)).await?;
        }
        if is_aborted {
            return transaction.abort().await;
        }
        transaction.commit().await?;
        numbers.iter().for_each(|&it| self.model.borrow_mut().sent[it].is_receipted = true);
        Ok(())
    }
}
