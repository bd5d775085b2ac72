//! The node's own SDK client, for front ends whose clients send and take plain messages.

use geminga_client::{
    Client, ConsumerBuilder, Gauge, Message, PendingReceipt, Producer, Transaction,
};
use geminga_proto::{Result, TopicName};

use super::Broker;
use crate::auth::Caller;
use crate::quota::{Account, TopicShare};

/// What a message, and each of its properties, costs the node beyond its bytes.
pub const ITEM_BYTES: usize = 256;
/// What the node holds for each consumer ahead of its permits.
const PREFETCH_MESSAGES: u32 = 2000;
const PREFETCH_BYTES: u32 = 512 << 10;

/// A topic's part of the room for messages that await their receipts.
pub struct Unreceipted(TopicShare);

impl Broker {
    /// Owners see the caller's role. The front end watches its expiry, as a pooled producer outlives it.
    pub fn client_for(&self, caller: &Caller) -> Client {
        let token = self.auth.delegate(&Caller { expires_at: None, ..caller.clone() });
        token.map_or_else(|| self.client.clone(), |token| self.client.with_token(token))
    }

    pub fn unreceipted(&self, topic_id: u64) -> Unreceipted {
        Unreceipted(self.unreceipted_bytes.share_of(topic_id))
    }

    /// Charges a consumer to its client's connection. It holds no more than the `permits` that its client
    /// begins with, or it would keep messages from its fellow consumers.
    pub fn metered(
        &self,
        consumer: ConsumerBuilder,
        topic: &TopicName,
        account: Account,
        permits: u32,
    ) -> ConsumerBuilder {
        let gauges = move || -> Gauge {
            let mut charge = account.charge(0);
            Box::new(move |bytes| charge.set(bytes))
        };
        (consumer.prefetch(permits.clamp(1, PREFETCH_MESSAGES), PREFETCH_BYTES))
            .metered(gauges)
            .unpacking_with(self.workers.runner_for(topic))
    }
}

impl Unreceipted {
    /// The message counts against its topic until it has an outcome, even if its call is cancelled.
    pub async fn enqueue(
        &self,
        producer: &Producer,
        message: Message,
        transaction: Option<&Transaction>,
    ) -> Result<PendingReceipt> {
        let taken = self.0.take(ITEM_BYTES + message.encoded_size()).await;
        producer.enqueue_keeping(message, transaction, Some(Box::new(taken))).await
    }
}
