//! A producer and a consumer that speak Pulsar's protocol.

use std::collections::BTreeMap;

use geminga_client::{Compression, Message, SubscriptionType};
use geminga_proto::entry::{self, Entry, Origin};
use geminga_proto::pulsar::{self, Command, Frame};
use geminga_proto::{ErrorKind, MessageId, Position, Result, unix_millis};
use rand::random_bool;

use super::Stream;
use super::model::Receiver;
use super::producing::Sender;
use crate::sim::plan::pick;
use crate::sim::pulsar_client::{Connection, unexpected};

/// What a Pulsar client keeps for one partition.
#[derive(Default)]
struct PulsarProducer {
    connection: Option<Connection>,
    epoch: u64,
    topic_epoch: Option<u64>,
}

impl Sender<'_, '_> {
    /// It routes keys by a hash of its own, and resends each message until that is receipted.
    pub(super) async fn publish_as_pulsar(&self) {
        let (stream, user) = (self.stream, self.stream.user);
        let mut producers = BTreeMap::<_, PulsarProducer>::new();
        while self.goes_on() {
            let number = self.new_message(false);
            loop {
                let message =
                    stream.model.borrow_mut().sending(number).with_sequence_id(number as u64);
                let hash = message.key.as_ref().map_or(0, |key| u32::from(key[1]));
                let partition = hash.checked_rem(stream.partitions);
                let producer = producers.entry(partition).or_default();
                match user
                    .call("publish as Pulsar", self.send_as_pulsar(producer, partition, message))
                    .await
                {
                    Ok(id) => break stream.model.borrow_mut().on_receipt(number, id, true),
                    Err(error) if error.kind() == ErrorKind::TopicMigrated => return,
                    Err(_) => producer.connection = None,
                }
                user.world.pause(300).await;
            }
            user.world.pause(self.pace / 2).await;
        }
    }

    async fn send_as_pulsar(
        &self,
        producer: &mut PulsarProducer,
        partition: Option<u32>,
        message: Message,
    ) -> Result<Option<MessageId>> {
        let (user, name) = (self.stream.user, format!("p{}", self.number));
        let connection = match &mut producer.connection {
            Some(connection) => connection,
            unattached => {
                let topic = partition
                    .map_or(user.topic.clone(), |it| format!("{}-partition-{it}", user.topic));
                let mut connection = Connection::to_owner_of(&user.world, &topic).await?;
                producer.epoch += 1;
                let (producer_name, epoch, topic_epoch) =
                    (Some(name.clone()), Some(producer.epoch), producer.topic_epoch);
                let attach = pulsar::Producer {
                    topic,
                    producer_name,
                    epoch,
                    topic_epoch,
                    ..Default::default()
                };
                match connection.ask(Command::Producer(attach)).await? {
                    Command::ProducerSuccess(success) => producer.topic_epoch = success.topic_epoch,
                    other => return Err(unexpected(other)),
                }
                unattached.insert(connection)
            }
        };
        let publish =
            pulsar::Publish { sequence_id: message.sequence_id.unwrap_or(0), ..Default::default() };
        let origin = Origin { producer_name: &name, publish_time: unix_millis() };
        let entry = entry::pack(origin, Compression::None, &[message]);
        match connection.ask(Frame { command: Command::Publish(publish), entry }).await? {
            Command::SendReceipt(pulsar::SendReceipt { message_id: Some(id), .. }) => {
                let position = Position { ledger: id.ledger, entry: id.entry };
                Ok((id.ledger != u64::MAX)
                    .then(|| MessageId::new(partition.unwrap_or(0).into(), position, 0, 1)))
            }
            other => Err(unexpected(other)),
        }
    }
}

impl Stream<'_> {
    /// Of a plain topic. It acks whole entries, and waits for each ack's answer.
    pub(super) async fn consume_as_pulsar(&self, receiver: Receiver, member: usize) -> Result<()> {
        let (user, (subscription, kind)) =
            (self.user, self.model.borrow().subscription(receiver.subscription));
        let mut connection = Connection::to_owner_of(&user.world, &user.topic).await?;
        let (topic, consumer_name) = (user.topic.clone(), Some(format!("c{member}")));
        let subscribe = pulsar::Subscribe {
            topic,
            subscription,
            r#type: kind.into(),
            consumer_name,
            ..Default::default()
        };
        match connection.ask(Command::Subscribe(subscribe)).await? {
            Command::Success(_) => connection.send(flow(pick(&[1, 50]))).await?,
            other => return Err(unexpected(other)),
        }
        // By the request id of each entry's ack.
        let mut acked: Vec<Vec<MessageId>> = Vec::new();
        loop {
            let frame = connection.next().await?;
            match frame.command {
                Command::Delivery(delivery) => {
                    let ids = self.take_entry(receiver, &delivery, &Entry::parse(frame.entry)?)?;
                    self.model.borrow_mut().letting_go(receiver, None);
                    if kind == SubscriptionType::Shared
                        && user.world.is_storming()
                        && random_bool(0.1)
                    {
                        let message_ids = vec![delivery.message_id];
                        connection
                            .send(Command::Redeliver(pulsar::Redeliver {
                                message_ids,
                                ..Default::default()
                            }))
                            .await?;
                        connection.send(flow(ids.len() as u32)).await?;
                        continue;
                    }
                    let (message_ids, request_id) =
                        (vec![delivery.message_id], Some(acked.len() as u64));
                    connection
                        .send(Command::Ack(pulsar::Ack {
                            message_ids,
                            request_id,
                            ..Default::default()
                        }))
                        .await?;
                    connection.send(flow(ids.len() as u32)).await?;
                    acked.push(ids);
                }
                Command::AckResponse(pulsar::AckResponse {
                    error: None,
                    request_id: Some(request),
                    ..
                }) => {
                    acked[request as usize]
                        .iter()
                        .for_each(|&id| self.model.borrow_mut().on_ack_confirmed(receiver, id));
                }
                Command::ActiveConsumerChange(_) => {}
                other => return Err(unexpected(other)),
            }
        }
    }

    /// Returns the ids of its unacked messages.
    fn take_entry(
        &self,
        receiver: Receiver,
        delivery: &pulsar::Delivery,
        entry: &Entry,
    ) -> Result<Vec<MessageId>> {
        let position =
            Position { ledger: delivery.message_id.ledger, entry: delivery.message_id.entry };
        let is_unacked =
            |index: u32| delivery.ack_set.first().is_none_or(|word| word >> index & 1 == 1);
        let mut ids = Vec::new();
        for (index, message) in (0..).zip(entry.messages()?).filter(|(index, _)| is_unacked(*index))
        {
            let id = MessageId::new(0, position, index, entry.message_count());
            self.model.borrow_mut().on_delivery(receiver, id, &message, entry.publish_time());
            ids.push(id);
        }
        Ok(ids)
    }
}

fn flow(permits: u32) -> Command {
    Command::Flow(pulsar::Flow { consumer_id: 0, permits })
}
