//! Geminga with its default settings, through the SDK and its other clients.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{LocalBoxFuture, Map};
use futures::{FutureExt, StreamExt};
use geminga_client::{Client, Consumer, Message, PendingReceipt, Producer, Receipt};
use geminga_cluster_tests::{Cluster, ClusterBuilder, files_under, programs, subscribe};
use geminga_proto::transport::Dialer;
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::publish_stream_request::{Open, Request};
use geminga_proto::v1::{PublishStreamRequest, PublishStreamResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::disk;
use crate::loads::{Figures, Publish, TOPIC};
use crate::system::{Publisher, Subscriber, System};

const BYTES_IN_FLIGHT: usize = 16 << 20;
const MESSAGES_IN_FLIGHT: usize = 20_000;

pub struct Geminga {
    pub client: Client,
    pub cluster: Cluster,
}

impl Geminga {
    pub async fn start(binary: &str, settings: &[&str]) -> Self {
        disk::settle();
        let cluster = ClusterBuilder::new(binary, 3).set_all(settings).start().await;
        Self { client: cluster.client().await, cluster }
    }

    /// Publishes for as long as another process drains the topic, none of which is in the page cache.
    pub async fn publish_during_cold_drain(&self, backlog: u64, time: Duration) -> Figures {
        for path in self
            .cluster
            .nodes()
            .flat_map(|node| files_under(&self.cluster.data_dir(node).join("journal")))
        {
            rustix::fs::fadvise(File::open(path).unwrap(), 0, None, rustix::fs::Advice::DontNeed)
                .unwrap();
        }
        let publishers = [self.publisher(TOPIC, true).await];
        let count = backlog.to_string();
        let seconds = time.as_secs().to_string();
        let is_drained = Cell::new(false);
        let args = [
            "perf",
            "consume",
            TOPIC,
            "--count",
            &count,
            "--seconds",
            &seconds,
            "--format",
            "json",
        ];
        let drain = self.cluster.command(&args).output().inspect(|_| is_drained.set(true));
        let publish =
            Publish::of(1024, time).through(&publishers, self.window(1024), |_| is_drained.get());
        let (drained, published) = tokio::join!(drain, publish);
        let drained: serde_json::Value = serde_json::from_slice(&drained.unwrap().stdout).unwrap();
        assert!(drained["messages"].as_u64() > Some(0), "the drain got nothing: {drained}");
        Figures::from([
            ("rate beside drain", published["rate"]),
            ("cold drain", drained["messages_per_second"].as_f64().unwrap()),
        ])
    }

    pub async fn other_clients(&self, time: Duration) -> Figures {
        let (plain, started) = ([Plain::open(&self.cluster.url(1)).await], Instant::now());
        let plain = Publish::of(1024, time)
            .through(&plain, self.window(1024), |now| now - started >= time)
            .await;

        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("python/rate.py");
        let mut python = programs::python([script]);
        python.args([self.cluster.pulsar_url(), time.as_secs().to_string()]);
        let output = python.stderr(std::process::Stdio::inherit()).output().await.unwrap();
        Figures::from([
            ("grpc", plain["rate"]),
            ("python", String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()),
        ])
    }
}

impl System for Geminga {
    type Publisher = Producer;
    type Subscriber = Consumer;

    fn process_ids(&self) -> Vec<u32> {
        self.cluster.running().map(|node| self.cluster.process(node).0).collect()
    }

    fn window(&self, size: usize) -> usize {
        (BYTES_IN_FLIGHT / size).min(MESSAGES_IN_FLIGHT)
    }

    async fn publisher(&self, topic: &str, batching: bool) -> Producer {
        self.client.producer(topic).batching(batching).create().await.unwrap()
    }

    async fn subscriber(&self, topic: &str) -> Consumer {
        subscribe(&self.client, topic, "bench").await
    }

    /// The worst case, in which the owner leads Raft too.
    async fn doomed_topic(&self) -> (Producer, u64) {
        let leader = self.cluster.leader().await;
        for topic in (0..).map(|number| format!("t{number}")) {
            let producer = self.publisher(&topic, true).await;
            if self.cluster.owner(&topic).await == leader {
                return (producer, leader);
            }
        }
        unreachable!()
    }

    fn kill(&mut self, node: u64) {
        self.cluster.kill(node);
    }
}

impl Publisher for Producer {
    type Receipt = Map<PendingReceipt, fn(geminga_client::Result<Receipt>)>;

    async fn enqueue(&self, payload: Bytes) -> Self::Receipt {
        let pending = Producer::enqueue(self, Message::new(payload)).await.unwrap();
        pending.map(|receipt| _ = receipt.unwrap())
    }
}

impl Subscriber for Consumer {
    async fn next(&mut self) -> Bytes {
        let received = self.receive().await.unwrap();
        self.ack(received.id);
        received.message.payload
    }

    async fn finish(self) {
        self.close().await.unwrap();
    }
}

/// `Messaging.PublishStream` through a generated stub. Its receipts must be awaited in order.
struct Plain {
    requests: mpsc::Sender<PublishStreamRequest>,
    responses: Rc<RefCell<Streaming<PublishStreamResponse>>>,
}

impl Plain {
    async fn open(address: &str) -> Self {
        let (requests, queue) = mpsc::channel(MESSAGES_IN_FLIGHT);
        let open = Request::Open(Open { topic: "plain".into(), ..Default::default() });
        requests.send(PublishStreamRequest { request: Some(open) }).await.unwrap();
        let mut stub = MessagingClient::new(Dialer::default().dial(address).unwrap());
        let mut responses =
            stub.publish_stream(ReceiverStream::new(queue)).await.unwrap().into_inner();
        responses.message().await.unwrap();
        Self { requests, responses: Rc::new(responses.into()) }
    }
}

impl Publisher for Plain {
    type Receipt = LocalBoxFuture<'static, ()>;

    async fn enqueue(&self, payload: Bytes) -> Self::Receipt {
        let request = Some(Request::Message(Message::new(payload).into()));
        self.requests.send(PublishStreamRequest { request }).await.unwrap();
        let responses = self.responses.clone();
        let next = std::future::poll_fn(move |cx| responses.borrow_mut().poll_next_unpin(cx));
        next.map(|response| _ = response.unwrap().unwrap()).boxed_local()
    }
}
