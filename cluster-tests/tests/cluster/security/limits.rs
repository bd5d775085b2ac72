//! Each limit gives a refusal that names it, and lifts when there is room again.

use geminga_cluster_tests::*;
use geminga_proto::pulsar::Command;
use geminga_proto::transport::Dialer;
use geminga_proto::v1::Empty;
use geminga_proto::v1::admin_client::AdminClient;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{HTTP2_PING, HTTP2_PREFACE};
use crate::nodes;

#[tokio::test(flavor = "multi_thread")]
async fn connections_over_the_limit_are_told_so_and_the_node_stays_ready() {
    let cluster = nodes(1).set("limits.max_connections=10").start().await;

    let mut held = futures::future::join_all((0..10).map(|_| Bare::connect(&cluster))).await;
    let refusal = Bare::dial(&cluster, None).await.next().await;
    assert!(
        matches!(refusal, Some(Command::Failure(it)) if it.message.contains("limits.max_connections"))
    );
    let list = async || {
        AdminClient::new(Dialer::default().dial(&cluster.url(1)).unwrap())
            .list_tenants(Empty {})
            .await
    };
    assert!(
        list()
            .await
            .unwrap_err()
            .message()
            .contains("limit of 10 connections (limits.max_connections)")
    );
    assert_eq!(cluster.metric(1, "geminga_connections_refused_total").await, 2.0);
    assert_eq!(cluster.http_get(1, "/ready").await.unwrap().0, 200);

    held.pop();
    eventually("a free place", async || list().await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handshake_that_stalls_is_cut_off_on_every_port() {
    let cluster = nodes(1).set("limits.handshake_seconds=1").start().await;
    let stall = async |port: u16, start: &[u8]| {
        let mut socket = TcpStream::connect((cluster.ip(1), port)).await.unwrap();
        socket.write_all(start).await.unwrap();
        _ = in_time(&format!("port {port} to hang up"), socket.read_to_end(&mut Vec::new())).await;
    };
    let starts = [
        (6650, &[0, 0][..]),
        (6660, b"PRI * "),
        (6670, b"PRI * "),
        (8080, b"GET /ready HTTP/1.1\r\nHost: somewhere\r\n"),
    ];
    let stalls =
        starts.into_iter().flat_map(|(port, start)| [stall(port, b""), stall(port, start)]);
    futures::future::join_all(stalls).await;
    // One that has shaken hands is left alone.
    let mut connected = Bare::connect(&cluster).await;
    stall(6650, b"").await;
    connected.send(Command::Ping(Default::default())).await;
    assert!(matches!(connected.next().await, Some(Command::Pong(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn producers_and_consumers_are_counted_over_all_topics() {
    let cluster =
        nodes(1).set("limits.max_producers=2").set("limits.max_consumers=1").start().await;
    let client = cluster.client().await;
    let first = client.producer("a").create().await.unwrap();
    let _second = client.producer("b").create().await.unwrap();
    let consumer = subscribe(&client, "a", "s").await;
    assert!(
        client
            .producer("c")
            .create()
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("limits.max_producers")
    );
    assert!(
        client
            .consumer("b", "s")
            .subscribe()
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("limits.max_consumers")
    );
    first.close().await.unwrap();
    consumer.close().await.unwrap();
    client.producer("c").create().await.unwrap();
    subscribe(&client, "b", "s").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_shows_no_credentials_does_not_get_to_stay() {
    let mut cluster = super::locked(1);
    cluster.set("limits.handshake_seconds=1");
    cluster.start_all().await;
    let ready: &[u8] = b"GET /ready HTTP/1.1\r\nHost: node\r\n\r\n";
    for (port, start, chatter) in
        [(6660, HTTP2_PREFACE, HTTP2_PING), (6670, HTTP2_PREFACE, HTTP2_PING), (8080, ready, ready)]
    {
        let mut socket = TcpStream::connect((cluster.ip(1), port)).await.unwrap();
        socket.write_all(start).await.unwrap();
        let (started, mut answer) = (std::time::Instant::now(), [0; 4096]);
        while socket.write_all(chatter).await.is_ok()
            && socket.read(&mut answer).await.is_ok_and(|it| it > 0)
        {
            assert!(started.elapsed().as_secs() < 20, "port {port} kept it");
        }
    }
}
