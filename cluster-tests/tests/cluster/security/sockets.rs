//! No crowd of connections, and none that stalls, takes what the node or its other users need.

use bytes::BytesMut;
use geminga_client::Message;
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{Command, Frame};
use geminga_proto::transport::Dialer;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{self, Empty};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Child;

use super::{HTTP2_PING, HTTP2_PREFACE};
use crate::nodes;

/// One node under `ulimit -n`, which gives a silent connection a minute.
async fn start_with_files(files: usize, settings: &[&str]) -> (Cluster, Child) {
    let cluster = nodes(1).build();
    let mut node = tokio::process::Command::new("sh");
    node.args(["-c", &format!("ulimit -n {files} && exec \"$@\""), "sh"]);
    node.arg(cluster.binary());
    node.args(["serve", "--bind", &cluster.ip(1).to_string(), "--data-dir"]);
    node.arg(cluster.data_dir(1)).args(["--set", "limits.handshake_seconds=60"]);
    node.args(settings.iter().flat_map(|setting| ["--set", setting]));
    let node = node.kill_on_drop(true).spawn().unwrap();
    eventually("the node to be ready", async || {
        cluster.http_get(1, "/ready").await.filter(|(status, _)| *status == 200)
    })
    .await;
    (cluster, node)
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_are_refused_before_the_stores_run_out_of_files() {
    const FILES: usize = 256;
    let (cluster, node) = start_with_files(FILES, &[]).await;
    let client = cluster.client().await;
    let producer = client.producer("t").create().await.unwrap();
    let open = || std::fs::read_dir(format!("/proc/{}/fd", node.id().unwrap())).unwrap().count();

    let mut held = Vec::new();
    for port in [6650, 6660, 8080, 6670] {
        for _ in 0..FILES / 2 {
            held.push(TcpStream::connect((cluster.ip(1), port)).await.unwrap());
        }
        // The last is over the limit, so the node has seen them all once it hangs up on that one.
        _ = in_time("a refusal", held.last_mut().unwrap().read_to_end(&mut Vec::new())).await;
    }
    assert!(open() < FILES * 3 / 4, "{} files are open", open());

    // A reload reads the journal, which takes a file each time.
    producer.send(Message::new("stored")).await.unwrap();
    client.admin().unload_topic("t").await.unwrap();
    assert_eq!(drain(&client, "t", "s").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn health_checks_and_the_nodes_own_calls_get_in_when_every_place_is_taken() {
    let (cluster, _node) = start_with_files(1024, &["limits.max_connections=1"]).await;
    let channel = Dialer::default().dial(&cluster.url(1)).unwrap();
    AdminClient::new(channel.clone()).list_tenants(Empty {}).await.unwrap();

    // The node serves this through a connection to its own port.
    let request = geminga_proto::build!(v1::PublishRequest {
        topic: "t".into(),
        messages: vec![v1::Message::default()]
    });
    in_time("a receipt", MessagingClient::new(channel).publish(request)).await.unwrap();

    let mut held = Vec::new();
    while cluster.http_get(1, "/admin/v2/clusters").await.unwrap().0 == 200 {
        held.push(TcpStream::connect((cluster.ip(1), 8080)).await.unwrap());
    }
    assert_eq!(cluster.http_get(1, "/ready").await.unwrap().0, 200);
    let health = Dialer::default().dial(&cluster.url(1)).unwrap();
    let mut health = tonic_health::pb::health_client::HealthClient::new(health);
    health.check(tonic_health::pb::HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_never_reads_its_answers_is_closed_whatever_it_speaks() {
    let cluster = nodes(1).set("limits.handshake_seconds=1").start().await;
    let pulsar = |command: Command| {
        let mut bytes = BytesMut::new();
        Frame::from(command).encode(&mut bytes);
        bytes
    };
    let ask_without_reading = async |port: u16, start: &[u8], question: &[u8]| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut socket = socket.connect((cluster.ip(1), port).into()).await.unwrap();
        socket.write_all(start).await.unwrap();
        let questions = question.repeat(100);
        let ask = async { while socket.write_all(&questions).await.is_ok() {} };
        in_time(&format!("port {port} to hang up"), ask).await;
    };
    let connect = pulsar(Command::Connect(Default::default()));
    let ping = pulsar(Command::Ping(Default::default()));
    tokio::join!(
        ask_without_reading(8080, b"", b"GET /openapi.json HTTP/1.1\r\nHost: node\r\n\r\n"),
        ask_without_reading(6650, &connect, &ping),
        ask_without_reading(6660, HTTP2_PREFACE, HTTP2_PING),
    );
}
