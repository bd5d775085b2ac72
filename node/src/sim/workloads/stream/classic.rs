//! Classic clients of a topic that is, or may become, scalable.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use futures::future::try_join_all;
use geminga_client::{Compression, SubscriptionType};
use geminga_proto::entry::{self, Origin};
use geminga_proto::pulsar::{self, Command, Frame};
use geminga_proto::{Error, Result, unix_millis};
use rand::random_range;

use super::Stream;
use super::model::{Number, Receiver};
use super::producing::Sender;
use crate::sim::plan::pick;
use crate::sim::pulsar_client::{PulsarProducer, unexpected};
use crate::sim::workloads::check_eq;

struct Batch {
    numbers: Vec<Number>,
    sequence_id: u64,
    entry: Bytes,
}

/// Each partition's sends are numbered from 0, as Java's are.
#[derive(Default)]
struct Partition {
    producer: PulsarProducer,
    pending: VecDeque<Batch>,
    next_sequence_id: u64,
}

impl Sender<'_, '_> {
    /// It has several batches under way, and sends them all again when it has reconnected.
    pub(super) async fn publish_classically(&self) {
        let (stream, user) = (self.stream, self.stream.user);
        let mut partitions = BTreeMap::<_, Partition>::new();
        while self.goes_on() {
            for _ in 0..random_range(1..4) {
                for (index, numbers) in self.new_batches() {
                    let partition = partitions.entry(index).or_default();
                    partition
                        .pending
                        .push_back(self.pack(numbers, &mut partition.next_sequence_id));
                }
            }
            for (&index, partition) in &mut partitions {
                while user.call("publish classically", self.flush(index, partition)).await.is_err()
                {
                    partition.producer.connection = None;
                    user.world.pause(300).await;
                }
            }
            stream.user.world.pause(self.pace).await;
        }
    }

    /// Key_Shared goes by a batch's first key, and a delay is the whole entry's.
    fn new_batches(&self) -> Vec<(Option<u32>, Vec<Number>)> {
        let may_mix = !self.stream.model.borrow().has(SubscriptionType::KeyShared);
        let mut batches = Vec::<(_, Vec<_>)>::new();
        for _ in 0..random_range(1..6) {
            let number = self.new_message(false);
            let model = self.stream.model.borrow();
            let (message, index) =
                (model.message(number), self.partition_of(model.message(number)));
            let fits = |first: Number| {
                let first = model.message(first);
                first.deliver_at == message.deliver_at && (may_mix || first.key == message.key)
            };
            match batches.last_mut().filter(|(at, numbers)| *at == index && fits(numbers[0])) {
                Some((_, numbers)) => numbers.push(number),
                None => batches.push((index, vec![number])),
            }
        }
        batches
    }

    fn pack(&self, numbers: Vec<Number>, next_id: &mut u64) -> Batch {
        let (model, sequence_id) = (self.stream.model.borrow(), *next_id);
        *next_id += numbers.len() as u64;
        let numbered = numbers.iter().zip(sequence_id..);
        let messages = Vec::from_iter(
            numbered.map(|(&it, id)| model.message(it).clone().with_sequence_id(id)),
        );
        let origin = Origin { producer_name: &self.name(), publish_time: unix_millis() };
        let entry = entry::pack(origin, pick(&[Compression::None, Compression::Lz4]), &messages);
        Batch { numbers, sequence_id, entry }
    }

    async fn flush(&self, index: Option<u32>, partition: &mut Partition) -> Result<()> {
        if partition.pending.is_empty() {
            return Ok(());
        }
        let (model, user) = (&self.stream.model, self.stream.user);
        let request = pulsar::Producer { topic: self.stream.name_of(index), ..Default::default() };
        let connection = partition.producer.attached(&user.world, &self.name(), request).await?;
        for Batch { numbers, sequence_id, entry } in &partition.pending {
            numbers.iter().for_each(|&it| model.borrow_mut().sending_through_a_node(it));
            let publish = pulsar::Publish { sequence_id: *sequence_id, ..Default::default() };
            connection
                .send(Frame { command: Command::Publish(publish), entry: entry.clone() })
                .await?;
        }
        while let Some(oldest) = partition.pending.front() {
            let receipt = match connection.next_news().await? {
                Command::SendReceipt(receipt) => receipt,
                other => return Err(unexpected(other)),
            };
            check_eq!(user, receipt.sequence_id, oldest.sequence_id, "the next receipt");
            oldest.numbers.iter().for_each(|&it| model.borrow_mut().on_receipt(it, None, true));
            partition.pending.pop_front();
        }
        Ok(())
    }
}

impl Stream<'_> {
    /// Of every partition, if the topic has any.
    pub(super) async fn consume_classically(
        &self,
        receiver: Receiver,
        member: usize,
    ) -> Result<()> {
        let indexes = match self.partitions {
            0 => vec![None],
            count => (0..count).map(Some).collect(),
        };
        let each = indexes.into_iter().map(|index| {
            let request = self.subscribe_request(receiver, member, self.name_of(index));
            self.consume_with(receiver, request, None)
        });
        try_join_all(each).await.map(drop)
    }

    /// Finds the segment that has the ledger, which a classic consumer is not told.
    pub(super) async fn segment_with(&self, ledger: u64) -> Result<u64> {
        let (admin, topic) = (&self.user.admin, &self.user.topic);
        if !self.segments_by_ledger.borrow().contains_key(&ledger) {
            let layout = admin.topic(topic).await?;
            let is_plain = self.partitions == 0 && !layout.name.starts_with("topic://");
            for segment in layout.segments.iter().rev() {
                let name = self.name_of(Some(segment.id as u32).filter(|_| !is_plain));
                let ledgers = admin.internal_stats(&name).await?.ledgers;
                self.segments_by_ledger
                    .borrow_mut()
                    .extend(ledgers.iter().map(|it| (it.ledger_id, segment.id)));
                if ledgers.iter().any(|it| it.ledger_id == ledger) {
                    break;
                }
            }
        }
        let found = self.segments_by_ledger.borrow().get(&ledger).copied();
        found.ok_or_else(|| Error::unavailable("the entry has been acked and trimmed meanwhile"))
    }
}
