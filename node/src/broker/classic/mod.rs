//! Classic clients on scalable topics. They cannot follow a layout, so the node that has their
//! connection does it for them, and attaches to the segments' owners as the SDK would.

mod connector;
mod consumer;
mod feed;
mod lanes;
mod producer;
mod routes;
mod sends;

use std::sync::Arc;

use futures::Stream;
use geminga_proto::transport::{Channel, MAX_FRAME_BYTES};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, ErrorKind, Result, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

pub use consumer::Gatherer;
pub use producer::{Forwarder, Inlet};

use super::Broker;
use crate::auth::Caller;
use crate::catalog::KeyWatch;
use crate::cluster::{Forwarding, forwarded};
use crate::model::keys::Key;
use crate::model::{SegmentKey, Topic};
use crate::segment::ClientInfo;

/// A scalable topic as a classic client sees it: plain, or with the partitions that it once had.
///
/// A producer of any such partition reaches the whole topic. Its consumers get every segment whose
/// id leaves that remainder, which starts with the old partition itself.
#[derive(Clone)]
pub struct Facade {
    pub topic: Topic,
    pub partition: Option<u32>,
}

impl Facade {
    pub fn new(topic: Topic, partition: Option<u32>) -> Result<Self> {
        match (topic.former_partitions().unwrap_or(0), partition) {
            (0, None) => Ok(Self { topic, partition }),
            (count, Some(index)) if index < count => Ok(Self { topic, partition }),
            (_, None) => Err(Error::invalid(format!(
                "{} is partitioned for classic clients; name one of its partitions",
                topic.name
            ))),
            (_, Some(index)) => Err(Error::not_found(format!(
                "{} has no partition {index} for classic clients",
                topic.name
            ))),
        }
    }

    /// Those under which classic clients find the topic.
    pub fn names(topic: &Topic) -> Vec<String> {
        let name = topic.name.with_domain(geminga_proto::Domain::Persistent);
        match topic.former_partitions().unwrap_or(0) {
            0 => vec![name.to_string()],
            count => (0..count).map(|it| name.with_partition(Some(it)).to_string()).collect(),
        }
    }

    fn consumed_segments(&self) -> impl Iterator<Item = v1::SegmentInfo> {
        let count = u64::from(self.topic.former_partitions().unwrap_or(0).max(1));
        let own = u64::from(self.partition.unwrap_or(0));
        self.topic.segment_infos().into_iter().filter(move |it| it.id % count == own)
    }

    /// By the local replica. Fails once the topic is deleted, or no longer serves classic clients.
    fn refresh(&mut self, broker: &Broker) -> Result<v1::Policies> {
        let topic = broker.catalog.cached(&self.topic.name)?;
        self.topic = (topic.filter(|it| it.stat.created == self.topic.stat.created))
            .ok_or_else(|| Error::not_found("the topic was deleted"))?;
        let policies = broker.policies_of(&self.topic)?;
        if !policies.classic_clients() {
            let cause = "the classic-clients policy has been turned off";
            return Err(Error::new(ErrorKind::TopicMigrated, cause));
        }
        Ok(policies)
    }
}

impl Broker {
    /// How many lanes one topic's producers may count on, even if all come to one node.
    pub fn lanes_per_topic(&self) -> usize {
        let affordable = self.memory.in_flight_bytes() / connector::LANE_BYTES;
        affordable.min(self.settings.limits.producers) / 2
    }
}

/// Of the layout and the policies.
struct Changes([KeyWatch; 2]);

impl Changes {
    fn new(broker: &Broker, topic: &Topic) -> Self {
        let namespace = Key::Namespace(topic.name.namespace().as_str()).into();
        Self([topic.key(), namespace].map(|key| broker.watchers.watch(key)))
    }

    /// Cancel-safe.
    async fn next(&mut self) {
        let [topic, namespace] = &mut self.0;
        tokio::select! {
            () = topic.changed() => {}
            () = namespace.changed() => {}
        }
    }
}

/// One client connection's way to the owners. Its front end checks the client's permissions.
#[derive(Clone)]
pub struct Links {
    broker: Arc<Broker>,
    channels: Arc<Forwarding>,
}

impl Links {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { channels: broker.forwarding.apart().into(), broker }
    }

    async fn owner_of(&self, key: &SegmentKey) -> Result<SegmentsClient<Channel>> {
        let channel =
            self.channels.channel_to_any(self.broker.locate(key).await?, &Caller::node())?;
        Ok(SegmentsClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES))
    }
}

/// A stream of requests that starts with `first`. What is put in it is bounded by whoever does.
fn requests<T: Send + 'static>(
    first: T,
) -> (mpsc::UnboundedSender<T>, tonic::Request<impl Stream<Item = T>>) {
    let (sender, queue) = mpsc::unbounded_channel();
    _ = sender.send(first);
    (sender, forwarded(UnboundedReceiverStream::new(queue)))
}

fn segment_name(key: &SegmentKey) -> v1::SegmentName {
    let topic = key.name().with_partition(None).to_string();
    v1::SegmentName { topic, segment: key.id, topic_id: key.topic_id }
}

fn on_behalf_of(client: &ClientInfo) -> v1::OnBehalf {
    v1::OnBehalf {
        id: client.id,
        address: client.address.clone(),
        version: client.version.clone(),
        connected_at: client.connected_at,
        properties: client.metadata.clone(),
        role: client.role.as_deref().map(str::to_owned),
        ..Default::default()
    }
}

/// Whether another try may find an owner. A quota is for the client to wait out.
fn may_pass(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout)
}

fn broken_off() -> Error {
    Error::unavailable("the segment's owner has ended the stream")
}
