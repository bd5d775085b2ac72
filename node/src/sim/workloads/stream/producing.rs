//! Producers, and the SDK's in each of its modes.

use std::collections::VecDeque;
use std::time::Duration;

use geminga_client::{Compression, KeyHash, Message, Producer, ProducerBuilder};
use geminga_proto::unix_millis;
use geminga_raft::FeatureLevel;
use rand::{random_bool, random_range};

use super::model::Number;
use super::{Change, Stream};
use crate::sim::plan::pick;

const KEYS: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Anonymous,
    /// The SDK numbers its messages, on from what the name has stored.
    Named,
    /// The application does, and resends whatever failed.
    Numbered,
    PlainGrpc,
    PlainGrpcStream,
    /// Until the topic is migrated. Then the SDK takes over.
    Pulsar,
    Pulsar5,
}

/// One application, through any number of restarts.
pub struct Sender<'a, 'user> {
    pub stream: &'a Stream<'user>,
    pub number: usize,
    /// The most milliseconds between two bursts.
    pub pace: u64,
}

impl Stream<'_> {
    pub(super) async fn produce(&self, number: usize) {
        let kind = pick(&[
            Kind::Anonymous,
            Kind::Named,
            Kind::Numbered,
            Kind::PlainGrpc,
            Kind::PlainGrpcStream,
            Kind::Pulsar,
            Kind::Pulsar,
            Kind::Pulsar5,
        ]);
        tracing::info!("{}: producer {number} is {kind:?}", self.user.topic);
        let sender = Sender { stream: self, number, pace: pick(&[200, 600, 2000]) };
        match kind {
            Kind::PlainGrpc => sender.publish_plainly().await,
            Kind::PlainGrpcStream => {
                while let Err(error) = sender.publish_in_a_stream().await {
                    self.user.world.note_error(&self.user.topic, "publishing in a stream", &error);
                    self.user.world.pause(300).await;
                }
            }
            Kind::Pulsar5 if self.has_pulsar_5 => sender.publish_as_pulsar_5().await,
            Kind::Pulsar if self.serves_classic => sender.publish_classically().await,
            Kind::Pulsar if !self.is_scalable => {
                sender.publish_as_pulsar().await;
                sender.publish_with_sdk(Kind::Anonymous).await;
            }
            _ => sender.publish_with_sdk(kind).await,
        }
    }
}

impl Sender<'_, '_> {
    /// Some messages come after the last fault too.
    pub fn goes_on(&self) -> bool {
        let world = &self.stream.user.world;
        world.now() < world.plan.storm + Duration::from_secs(2)
    }

    pub fn new_message(&self, may_be_large: bool) -> Number {
        let mut message = Message::default();
        message.key = random_bool(0.9).then(|| format!("k{}", random_range(0..KEYS)).into());
        message.deliver_at = random_bool(0.05).then(|| unix_millis() + random_range(0..3000));
        let is_large = may_be_large && self.stream.has_chunks && random_bool(0.15);
        let size = if is_large { random_range(1100..4000) } else { random_range(0..100) };
        self.stream.model.borrow_mut().add_message(self.number, message, size)
    }

    fn builder(&self, kind: Kind) -> ProducerBuilder {
        let user = self.stream.user;
        let builder = (user.client.producer(&user.topic).chunking_enabled(true))
            .batching(random_bool(0.7))
            .compression(pick(&[Compression::None, Compression::Lz4]))
            .key_hash(pick(&[KeyHash::default(), KeyHash::JavaString]))
            .send_timeout(Some(Duration::from_secs(pick(&[1, 30]))));
        if matches!(kind, Kind::Named | Kind::Numbered) {
            builder.name(format!("p{}", self.number))
        } else {
            builder
        }
    }

    async fn publish_with_sdk(&self, kind: Kind) {
        let (stream, user) = (self.stream, self.stream.user);
        let builder = self.builder(kind);
        // Of a numbered producer: those from its first failure on, with their sequence ids.
        let mut to_resend = VecDeque::new();
        let mut next_id = 0;
        // The most partitions that the topic may have had when the last producer was created.
        let mut routed_among = u32::MAX;
        while self.goes_on() || !to_resend.is_empty() {
            // A producer inherits no sequence id from before a growth, so it may start again.
            let has_grown = stream.least_partitions.get() > routed_among
                && user.world.plan.level >= FeatureLevel::V2;
            if has_grown && to_resend.is_empty() && !stream.changes.contains(&Change::Migrate) {
                next_id = 0;
            }
            let producer =
                user.insist("create a producer", async || builder.clone().create().await).await;
            routed_among = stream.most_partitions.get();
            user.world.pause(pick(&[0, 0, 1500])).await;
            loop {
                let mut burst = std::mem::take(&mut to_resend);
                for _ in 0..if self.goes_on() { random_range(1..6) } else { 0 } {
                    next_id += random_range(1..3);
                    burst.push_back((
                        self.new_message(true),
                        (kind == Kind::Numbered).then_some(next_id),
                    ));
                }
                let failed = self.send_burst(&producer, &burst).await;
                if kind == Kind::Numbered {
                    to_resend = burst.split_off(failed.unwrap_or(burst.len()));
                }
                if failed.is_some() || !self.goes_on() || random_bool(0.12) {
                    break;
                }
                user.world.pause(self.pace).await;
            }
            _ = user.call("close a producer", producer.close()).await;
            user.world.pause(pick(&[10, 500, 5000])).await;
        }
    }

    /// Returns the index of the first that failed.
    async fn send_burst(
        &self,
        producer: &Producer,
        burst: &VecDeque<(Number, Option<u64>)>,
    ) -> Option<usize> {
        let (stream, mut pending) = (self.stream, Vec::new());
        for &(number, sequence_id) in burst {
            let mut message = stream.model.borrow_mut().sending(number);
            message.sequence_id = sequence_id;
            pending.push((number, producer.enqueue(message).await));
        }
        let mut failed = None;
        for (index, (number, receipt)) in pending.into_iter().enumerate() {
            let outcome = async { receipt?.await }.await;
            // Each partition knows only what was routed to it, and under a level that records how.
            let has_grown = stream.most_partitions.get() != stream.partitions;
            let records_routing = stream.user.world.plan.level >= FeatureLevel::V2;
            let is_recognised = !has_grown && records_routing;
            let is_keyed = stream.model.borrow().is_keyed(number);
            match outcome {
                // As the guarantees say, it may then have been mistaken for a duplicate.
                Ok(receipt) if receipt.id.is_none() && has_grown && !records_routing => {}
                Ok(receipt) => stream.model.borrow_mut().on_receipt(
                    number,
                    receipt.id,
                    is_recognised && is_keyed,
                ),
                Err(error) => {
                    stream.model.borrow_mut().on_failure(number, &error);
                    failed.get_or_insert(index);
                }
            }
        }
        failed
    }
}
