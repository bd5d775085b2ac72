//! A producer and a consumer that speak Pulsar's protocol.

use std::collections::BTreeMap;

use geminga_client::{Compression, Message, SubscriptionType};
use geminga_proto::entry::{self, Entry, Origin};
use geminga_proto::pulsar::{self, Command, Frame};
use geminga_proto::{ErrorKind, MessageId, Position, Result, unix_millis};
use rand::random_bool;

use super::Stream;
use super::model::{Number, Receiver};
use super::producing::Sender;
use crate::sim::plan::pick;
use crate::sim::pulsar_client::{Connection, PulsarProducer, flow, unexpected};

impl Sender<'_, '_> {
    pub(super) fn name(&self) -> String {
        format!("p{}", self.number)
    }

    /// By a hash of its own.
    pub(super) fn partition_of(&self, message: &Message) -> Option<u32> {
        message.key.as_ref().map_or(0, |key| u32::from(key[1])).checked_rem(self.stream.partitions)
    }

    /// It resends each message until that is receipted.
    pub(super) async fn publish_as_pulsar(&self) {
        let (stream, user) = (self.stream, self.stream.user);
        let mut producers = BTreeMap::<_, PulsarProducer>::new();
        while self.goes_on() {
            let number = self.new_message(false);
            let partition = self.partition_of(stream.model.borrow().message(number));
            let producer = producers.entry(partition).or_default();
            loop {
                let send = async {
                    let request =
                        pulsar::Producer { topic: stream.name_of(partition), ..Default::default() };
                    let connection = producer.attached(&user.world, &self.name(), request).await?;
                    self.send_one(connection, number, partition.unwrap_or(0).into()).await
                };
                match user.call("publish as Pulsar", send).await {
                    Ok(id) => break stream.model.borrow_mut().on_receipt(number, id, true),
                    Err(error) if error.kind() == ErrorKind::TopicMigrated => return,
                    Err(_) => producer.connection = None,
                }
                user.world.pause(300).await;
            }
            user.world.pause(self.pace / 2).await;
        }
    }

    pub(super) async fn send_one(
        &self,
        connection: &mut Connection,
        number: Number,
        segment: u64,
    ) -> Result<Option<MessageId>> {
        let message =
            self.stream.model.borrow_mut().sending(number).with_sequence_id(number as u64);
        let publish = pulsar::Publish { sequence_id: number as u64, ..Default::default() };
        let origin = Origin { producer_name: &self.name(), publish_time: unix_millis() };
        let entry = entry::pack(origin, Compression::None, &[message]);
        match connection.ask(Frame { command: Command::Publish(publish), entry }).await? {
            Command::SendReceipt(pulsar::SendReceipt { message_id: Some(id), .. }) => {
                let position = Position { ledger: id.ledger, entry: id.entry };
                Ok((id.ledger != u64::MAX).then(|| MessageId::new(segment, position, 0, 1)))
            }
            other => Err(unexpected(other)),
        }
    }
}

impl Stream<'_> {
    pub(super) fn name_of(&self, partition: Option<u32>) -> String {
        let topic = &self.user.topic;
        partition.map_or(topic.clone(), |it| format!("{topic}-partition-{it}"))
    }

    pub(super) fn subscribe_request(
        &self,
        receiver: Receiver,
        member: usize,
        topic: String,
    ) -> pulsar::Subscribe {
        let (subscription, kind) = self.model.borrow().subscription(receiver.subscription);
        let consumer_name = Some(format!("c{member}"));
        pulsar::Subscribe {
            topic,
            subscription,
            r#type: kind.into(),
            consumer_name,
            ..Default::default()
        }
    }

    /// Of a plain topic.
    pub(super) async fn consume_as_pulsar(&self, receiver: Receiver, member: usize) -> Result<()> {
        self.consume_with(
            receiver,
            self.subscribe_request(receiver, member, self.name_of(None)),
            Some(0),
        )
        .await
    }

    /// It acks whole entries, and waits for each ack's answer. With no `segment`, it may get any.
    pub(super) async fn consume_with(
        &self,
        receiver: Receiver,
        subscribe: pulsar::Subscribe,
        segment: Option<u64>,
    ) -> Result<()> {
        let user = self.user;
        let kind = self.model.borrow().kind_of(receiver);
        let mut connection = Connection::subscribe(&user.world, subscribe).await?;
        connection.send(flow(pick(&[1, 50]))).await?;
        // By the request id of each entry's ack.
        let mut acked: Vec<Vec<MessageId>> = Vec::new();
        loop {
            let frame = connection.next().await?;
            match frame.command {
                Command::Delivery(delivery) => {
                    let segment = match segment {
                        Some(segment) => segment,
                        None => self.segment_with(delivery.message_id.ledger).await?,
                    };
                    let ids =
                        self.take_entry(receiver, segment, &delivery, &Entry::parse(frame.entry)?)?;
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
        segment: u64,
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
            let id = MessageId::new(segment, position, index, entry.message_count());
            self.model.borrow_mut().on_delivery(receiver, id, &message, entry.publish_time());
            ids.push(id);
        }
        Ok(ids)
    }
}
