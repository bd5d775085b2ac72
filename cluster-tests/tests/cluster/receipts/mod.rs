//! A receipt means that this very message is stored, in the topic that has the name now.

mod deletion;
mod duplicates;
mod fencing;
mod owner;
mod stale_sends;

use futures::channel::mpsc;
use geminga_client::{Client, Message};
use geminga_cluster_tests::*;
use geminga_proto::entry::{Compression, Origin, pack};
use geminga_proto::pulsar::{self, Command, Frame};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{self, publish_stream_request, publish_stream_response};
use tonic::transport::Channel;

use crate::{nodes, numbers};

pub async fn publish_plainly(
    channel: Channel,
    topic: &str,
    message: Message,
) -> Result<(), geminga_client::Error> {
    let request = v1::PublishRequest { topic: topic.into(), messages: vec![message.into()] };
    Ok(MessagingClient::new(channel).publish(request).await.map(drop)?)
}

fn numbered(id: u64) -> Message {
    Message::new(id.to_string()).with_sequence_id(id)
}

/// The numbers in all of a topic's segments, sorted.
async fn stored(client: &Client, topic: &str) -> Vec<usize> {
    let reader = client.reader(topic).start_at(geminga_client::Place::Earliest);
    let mut reader = reader.subscribe().await.unwrap();
    let mut numbers = numbers(&read_to_end(&mut reader).await);
    numbers.sort();
    numbers
}

/// A `PublishStream` under the name `p`, and so the SDK that is in the node.
struct PlainProducer {
    requests: mpsc::UnboundedSender<v1::PublishStreamRequest>,
    responses: tonic::Streaming<v1::PublishStreamResponse>,
    last_sequence_id: Option<u64>,
}

impl PlainProducer {
    async fn open(cluster: &Cluster, topic: &str) -> Self {
        let open = publish_stream_request::Request::Open(publish_stream_request::Open {
            topic: topic.into(),
            producer_name: Some("p".into()),
            ..Default::default()
        });
        let (requests, queue) = mpsc::unbounded();
        requests.unbounded_send(v1::PublishStreamRequest { request: Some(open) }).unwrap();
        let mut stub = MessagingClient::new(cluster.channel(1));
        let mut responses = stub.publish_stream(queue).await.unwrap().into_inner();
        match responses.message().await.unwrap().unwrap().response {
            Some(publish_stream_response::Response::Opened(opened)) => {
                Self { requests, responses, last_sequence_id: opened.last_sequence_id }
            }
            other => panic!("{other:?}"),
        }
    }

    /// Each after the receipt of the one before.
    async fn send(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            let request = Some(publish_stream_request::Request::Message(numbered(id).into()));
            self.requests.unbounded_send(v1::PublishStreamRequest { request }).unwrap();
            in_time("a receipt", self.responses.message()).await.unwrap().unwrap();
        }
    }

    async fn close(mut self) {
        drop(self.requests);
        assert_eq!(in_time("the end", self.responses.message()).await.unwrap(), None);
    }

    async fn send_once(cluster: &Cluster, topic: &str, ids: impl IntoIterator<Item = u64>) {
        let mut producer = Self::open(cluster, topic).await;
        producer.send(ids).await;
        producer.close().await;
    }
}

/// A producer of Pulsar's protocol, which reconnects only when told to.
struct PulsarProducer {
    bare: Bare,
    request: pulsar::Producer,
}

impl PulsarProducer {
    async fn create(cluster: &Cluster, topic: &str, name: &str, access: v1::AccessMode) -> Self {
        let request = pulsar::Producer {
            topic: topic.into(),
            producer_name: Some(name.into()),
            access_mode: Some(access.into()),
            ..Default::default()
        };
        let mut producer = Self { bare: Bare::connect(cluster).await, request };
        producer.attach().await.unwrap();
        producer
    }

    /// Like Pulsar's clients, it passes on the topic epoch that it was last told.
    async fn attach(&mut self) -> Result<(), pulsar::Failure> {
        self.bare.send(Command::Producer(self.request.clone())).await;
        self.request.epoch = Some(self.request.epoch() + 1);
        match self.bare.next().await {
            Some(Command::ProducerSuccess(it)) => self.request.topic_epoch = it.topic_epoch,
            Some(Command::Failure(failure)) => return Err(failure),
            other => panic!("{other:?}"),
        }
        Ok(())
    }

    async fn until_evicted(&mut self) {
        assert!(matches!(self.bare.next().await, Some(Command::CloseProducer(_))));
    }

    /// As one batch.
    async fn send(&mut self, ids: &[u64]) {
        let messages: Vec<_> = ids.iter().copied().map(numbered).collect();
        let origin = Origin { producer_name: self.request.producer_name(), publish_time: 0 };
        let command =
            Command::Publish(pulsar::Publish { sequence_id: ids[0], ..Default::default() });
        self.bare.send(Frame { command, entry: pack(origin, Compression::None, &messages) }).await;
        assert!(matches!(self.bare.next().await, Some(Command::SendReceipt(_))));
    }

    async fn close(mut self) {
        self.bare.send(Command::CloseProducer(pulsar::Close { id: 0, request_id: 1 })).await;
        assert!(matches!(self.bare.next().await, Some(Command::Success(_))));
    }
}
