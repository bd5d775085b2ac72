//! Pulsar 5's producers, and its stream and queue consumers.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use geminga_client::{Message, SubscriptionType};
use geminga_proto::Result;
use geminga_proto::pulsar::scalable::{self, Layout, Segment};
use geminga_proto::pulsar::subscribe::{KeyShared, key_shared};
use geminga_proto::pulsar::{self, Command, FOLLOWS_LAYOUT, KeyValue};
use geminga_proto::routing::{key_partition, range_slot};

use super::Stream;
use super::model::Receiver;
use super::producing::Sender;
use crate::sim::pulsar_client::{Connection, PulsarProducer, unexpected};

fn marker() -> Vec<KeyValue> {
    vec![KeyValue { key: FOLLOWS_LAYOUT.0.into(), value: FOLLOWS_LAYOUT.1.into() }]
}

fn segment_for<'a>(layout: &'a Layout, message: &Message) -> &'a Segment {
    let (key, all) = (message.key.as_deref().unwrap_or_default(), &layout.segments);
    let has_it =
        |it: &&Segment| it.state == 0 && (it.first_slot..=it.last_slot).contains(&range_slot(key));
    match all[0].partition_name {
        Some(_) => &all[key_partition(key, all.len())],
        None => all.iter().find(has_it).expect("the active segments have every slot"),
    }
}

impl Sender<'_, '_> {
    /// After any failure it asks for the layout again. Only the segment that a message first went
    /// to can know it for a resend.
    pub(super) async fn publish_as_pulsar_5(&self) {
        let (stream, user) = (self.stream, self.stream.user);
        let mut layout = None;
        let mut producers = BTreeMap::<_, PulsarProducer>::new();
        while self.goes_on() {
            let number = self.new_message(false);
            let mut tried = BTreeSet::new();
            loop {
                let send = async {
                    let layout = match &mut layout {
                        Some(layout) => layout,
                        unknown => unknown.insert(stream.watch_layout().await?.1),
                    };
                    let segment = segment_for(layout, stream.model.borrow().message(number));
                    let request = pulsar::Producer {
                        topic: stream.name_to_attach(segment),
                        metadata: marker(),
                        ..Default::default()
                    };
                    let connection = producers
                        .entry(segment.id)
                        .or_default()
                        .attached(&user.world, &self.name(), request)
                        .await?;
                    tried.insert(segment.id);
                    self.send_one(connection, number, segment.id).await
                };
                match user.call("publish as Pulsar 5", send).await {
                    Ok(id) => {
                        break stream.model.borrow_mut().on_receipt(number, id, tried.len() == 1);
                    }
                    Err(_) => producers.values_mut().for_each(|it| it.connection = None),
                }
                layout = None;
                user.world.pause(300).await;
            }
            user.world.pause(self.pace / 2).await;
        }
    }
}

impl Stream<'_> {
    fn name_to_attach(&self, it: &Segment) -> String {
        let name = format!(
            "segment://{}/{:04x}-{:04x}-{}",
            self.user.topic, it.first_slot, it.last_slot, it.id
        );
        it.partition_name.clone().unwrap_or(name)
    }

    async fn watch_layout(&self) -> Result<(Connection, Layout)> {
        let mut connection = Connection::to_any_node(&self.user.world).await?;
        let watch = scalable::WatchLayout { topic: self.user.topic.clone(), ..Default::default() };
        match connection.ask(Command::WatchLayout(watch)).await? {
            Command::LayoutUpdate(scalable::LayoutUpdate { layout: Some(it), .. }) => {
                Ok((connection, it))
            }
            other => panic!("{}: a layout watch was answered {other:?}", self.user.topic),
        }
    }

    pub(super) async fn consume_as_queue(&self, receiver: Receiver, member: usize) -> Result<()> {
        let (mut session, mut layout) = self.watch_layout().await?;
        loop {
            let each = layout.segments.iter().map(|segment| {
                let request =
                    self.subscribe_request(receiver, member, self.name_to_attach(segment));
                self.consume_with(
                    receiver,
                    pulsar::Subscribe { metadata: marker(), ..request },
                    Some(segment.id),
                )
            });
            let news = tokio::select! {
                Err(error) = try_join_all(each) => return Err(error),
                news = session.next_news() => news?,
            };
            let Command::LayoutUpdate(scalable::LayoutUpdate { layout: Some(next), .. }) = news
            else {
                panic!("{}: a layout watch was sent {news:?}", self.user.topic);
            };
            assert!(next.epoch > layout.epoch, "{}: {next:?} followed {layout:?}", self.user.topic);
            layout = next;
        }
    }

    pub(super) async fn consume_as_stream(&self, receiver: Receiver, member: usize) -> Result<()> {
        let mut session = Connection::to_any_node(&self.user.world).await?;
        let (topic, subscription) =
            (self.user.topic.clone(), self.model.borrow().subscription(receiver.subscription).0);
        let join = scalable::Join {
            topic,
            subscription,
            consumer_name: format!("c{member}"),
            ..Default::default()
        };
        let mut assignment = match session.ask(Command::Join(join)).await? {
            Command::Joined(scalable::Joined { assignment: Some(it), .. }) => it,
            other => panic!("{}: a member was answered {other:?}", self.user.topic),
        };
        loop {
            let each =
                assignment.segments.iter().map(|it| self.consume_assigned(receiver, member, it));
            let news = tokio::select! {
                Err(error) = try_join_all(each) => return Err(error),
                news = session.next_news() => news?,
            };
            match news {
                Command::AssignmentUpdate(update) => assignment = update.assignment,
                other => return Err(unexpected(other)),
            }
        }
    }

    /// The segment's last holder may not have let go yet.
    async fn consume_assigned(
        &self,
        receiver: Receiver,
        member: usize,
        segment: &scalable::assignment::Segment,
    ) -> Result<()> {
        let mut request = self.subscribe_request(receiver, member, segment.name.clone());
        let ranges =
            segment.buckets.iter().map(|it| key_shared::Range { start: it.first, end: it.last });
        let keys = KeyShared {
            mode: 1,
            ranges: ranges.collect(),
            shares_buckets: Some(true),
            allow_out_of_order: None,
        };
        let (kind, keys) = match segment.buckets.is_empty() {
            true => (SubscriptionType::Exclusive, None),
            false => (SubscriptionType::KeyShared, Some(keys)),
        };
        (request.r#type, request.key_shared) = (kind.into(), keys);
        loop {
            if let Err(error) = self.consume_with(receiver, request.clone(), Some(segment.id)).await
            {
                self.user.world.note_error(&self.user.topic, "consuming a segment", &error);
            }
            self.user.world.pause(500).await;
        }
    }
}
