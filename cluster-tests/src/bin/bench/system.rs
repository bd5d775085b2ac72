//! What the workloads need of a broker.

use bytes::Bytes;

pub trait System {
    type Publisher: Publisher;
    type Subscriber: Subscriber;

    fn process_ids(&self) -> Vec<u32>;
    /// How many messages of that size a publisher keeps in flight.
    fn window(&self, size: usize) -> usize;
    /// It creates the topic, with three copies.
    async fn publisher(&self, topic: &str, batching: bool) -> Self::Publisher;
    /// A durable one, from the start.
    async fn subscriber(&self, topic: &str) -> Self::Subscriber;
    /// A publisher that can outlive its topic's owner, and that owner.
    async fn doomed_topic(&self) -> (Self::Publisher, u64);
    /// kill -9.
    fn kill(&mut self, node: u64);
}

pub trait Publisher {
    type Receipt: Future<Output = ()>;

    async fn enqueue(&self, payload: Bytes) -> Self::Receipt;

    /// Returns with a receipt, whatever fails meanwhile.
    async fn send_until_stored(&self, payload: Bytes) {
        self.enqueue(payload).await.await;
    }
}

pub trait Subscriber {
    /// It acks each message by itself.
    async fn next(&mut self) -> Bytes;
    /// Returns once the broker has recorded every ack.
    async fn finish(self);
}
