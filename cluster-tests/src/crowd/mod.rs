//! One node under a crowd: idle connections, consumers that never read, and producers at full speed.

pub mod heavy;

use std::any::Any;
use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use geminga_client::{Client, Message};
use geminga_proto::pulsar::{self, Command};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::v1::{self, consume_request, subscribe_request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{mpsc, oneshot};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_client::HealthClient;

use crate::{Bare, Cluster, in_time, subscribe};

/// The topic of stalled consumers.
const BACKLOG: &str = "backlog";
const BACKLOG_BYTES: usize = 32 << 20;
const MESSAGE_BYTES: usize = 4096;
const BYTES_IN_FLIGHT: usize = 8 << 20;

pub struct Crowd {
    pub idle: usize,
    pub stalled: usize,
    pub producers: usize,
    pub time: Duration,
}

#[derive(Debug)]
pub struct Outcome {
    pub mib_stored: usize,
    pub peak_mib: u64,
    pub peak_in_flight_mib: u64,
    pub shed: u64,
}

impl Crowd {
    /// Panics unless the node stays ready, and every receipted message is received once, in order.
    pub async fn press(&self, cluster: &Cluster) -> Outcome {
        self.press_beside(cluster, async |_| ()).await.0
    }

    /// The same, while `other` runs. That is told when the producers stop.
    pub async fn press_beside<T>(
        &self,
        cluster: &Cluster,
        other: impl AsyncFnOnce(Instant) -> T,
    ) -> (Outcome, T) {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        fill_backlog(&cluster.client().await).await;
        let _idle: Vec<_> = futures::stream::iter(0..self.idle)
            .map(|it| idle(cluster, it))
            .buffer_unordered(64)
            .collect()
            .await;
        let _stalled: Vec<_> = futures::stream::iter(0..self.stalled)
            .map(|it| stalled(cluster, it))
            .buffered(8)
            .collect()
            .await;

        let clients = join_all((0..self.producers).map(|_| cluster.client())).await;
        let (end, peak_in_flight) = (Instant::now() + self.time, Cell::new(0));
        let flows = clients
            .into_iter()
            .enumerate()
            .map(|(number, client)| tokio::spawn(flow(client, number, end)));
        let watch = async {
            loop {
                assert_eq!(
                    cluster.http_get(1, "/ready").await.map(|(status, _)| status),
                    Some(200)
                );
                peak_in_flight.set(
                    peak_in_flight
                        .get()
                        .max(cluster.metric(1, "geminga_in_flight_bytes").await as u64),
                );
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        let (counts, other) = tokio::select! {
            both = futures::future::join(join_all(flows), other(end)) => both,
            never = watch => never,
        };
        let outcome = Outcome {
            mib_stored: (counts.into_iter().map(Result::unwrap).sum::<usize>() * MESSAGE_BYTES)
                >> 20,
            peak_mib: cluster.peak_memory(1),
            peak_in_flight_mib: peak_in_flight.get() >> 20,
            shed: cluster.metric(1, "geminga_connections_shed_total").await as u64,
        };
        (outcome, other)
    }
}

fn numbered(number: usize) -> Message {
    let mut payload = vec![0; MESSAGE_BYTES];
    payload[..8].copy_from_slice(&number.to_be_bytes());
    Message::new(payload)
}

async fn fill_backlog(client: &Client) {
    subscribe(client, BACKLOG, "keeper").await.close().await.unwrap();
    let producer = client.producer(BACKLOG).create().await.unwrap();
    for number in 0..BACKLOG_BYTES / MESSAGE_BYTES {
        producer.enqueue(numbered(number)).await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn dial(cluster: &Cluster) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", cluster.url(1))).unwrap();
    endpoint.connect().await.unwrap()
}

/// It has to answer pings, or the node would drop it.
async fn idle(cluster: &Cluster, number: usize) -> Box<dyn Any> {
    if number.is_multiple_of(2) {
        let channel = dial(cluster).await;
        HealthClient::new(channel.clone())
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await
            .unwrap();
        return Box::new(channel);
    }
    let mut bare = Bare::connect(cluster).await;
    Box::new(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(Command::Ping(ping)) = bare.next().await {
            bare.send(Command::Pong(ping)).await;
        }
    })))
}

/// By each protocol in turn, it asks for the whole backlog and reads none of it.
async fn stalled(cluster: &Cluster, number: usize) -> Box<dyn Any> {
    let name = format!("stalled-{number}");
    let start = Some(geminga_client::Place::Earliest.into());
    let subscription =
        Some(v1::SubscriptionOptions { name: name.clone(), start, ..Default::default() });
    match number % 3 {
        0 => {
            let mut bare = Bare::connect(cluster).await;
            let subscribe = pulsar::Subscribe {
                topic: BACKLOG.into(),
                subscription: name,
                initial_position: Some(1),
                ..Default::default()
            };
            bare.send(Command::Subscribe(subscribe)).await;
            assert!(matches!(bare.next().await, Some(Command::Success(_))));
            bare.send(Command::Flow(pulsar::Flow { consumer_id: 0, permits: u32::MAX })).await;
            Box::new(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(
                bare.keep_alive_unread(),
            )))
        }
        1 => {
            let open = subscribe_request::Open {
                topic: BACKLOG.into(),
                subscription,
                permits: u32::MAX,
                ..Default::default()
            };
            let request =
                v1::SubscribeRequest { request: Some(subscribe_request::Request::Open(open)) };
            let requests = futures::stream::iter([request]).chain(futures::stream::pending());
            Box::new(MessagingClient::new(dial(cluster).await).subscribe(requests).await.unwrap())
        }
        _ => {
            let segment = Some(v1::SegmentName { topic: BACKLOG.into(), ..Default::default() });
            let attach = consume_request::Attach {
                on_behalf: None,
                segment,
                subscription,
                attachment: Some(Default::default()),
                resume: None,
            };
            let flow = consume_request::Flow { messages: u64::MAX, bytes: u64::MAX };
            let requests =
                [consume_request::Request::Attach(attach), consume_request::Request::Flow(flow)];
            let requests =
                futures::stream::iter(requests.map(|it| v1::ConsumeRequest { request: Some(it) }));
            let mut stub = SegmentsClient::new(dial(cluster).await);
            Box::new(stub.consume(requests.chain(futures::stream::pending())).await.unwrap())
        }
    }
}

/// Publishes until `end`, and checks what arrives. Returns how many messages that was.
async fn flow(client: Client, number: usize, end: Instant) -> usize {
    let topic = format!("flow-{number}");
    let mut consumer = subscribe(&client, &topic, "check").await;
    let producer = client.producer(&topic).send_timeout(None).create().await.unwrap();
    let (pending, mut in_flight) = mpsc::channel(BYTES_IN_FLIGHT / MESSAGE_BYTES);
    let (total, sent) = oneshot::channel();
    let send = async move {
        let mut count = 0;
        while Instant::now() < end {
            pending.send(producer.enqueue(numbered(count)).await.unwrap()).await.unwrap();
            count += 1;
        }
        // So that the check knows when it has seen everything.
        producer.send(Message::new("")).await.unwrap();
        total.send(count).unwrap();
    };
    let await_receipts = async {
        while let Some(receipt) = in_flight.recv().await {
            in_time("a receipt", receipt).await.unwrap();
        }
    };
    let check = async {
        for count in 0usize.. {
            let received = in_time("a message", consumer.receive()).await.unwrap();
            consumer.ack(received.id);
            if received.message.payload.is_empty() {
                return count;
            }
            assert!(
                received.message.payload.starts_with(&count.to_be_bytes()),
                "{topic} at {count}"
            );
        }
        unreachable!()
    };
    let (.., received) = tokio::join!(send, await_receipts, check);
    assert_eq!(Ok(received), sent.await);
    received
}
