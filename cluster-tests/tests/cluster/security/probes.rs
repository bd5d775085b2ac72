//! Probes and scanners, whose handshakes fail again and again.

use geminga_cluster_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::set_file;
use crate::nodes;

#[tokio::test(flavor = "multi_thread")]
async fn failed_handshakes_are_all_counted_but_logged_once_for_each_cause() {
    const ROUNDS: usize = 50;
    const NO_HELLO: &[u8] = b"\x16\x03\x01\x00\x04\x02\x00\x00\x00";
    let probes: [(u16, &[u8]); 5] = [
        (6651, NO_HELLO),
        (6660, NO_HELLO),
        (6670, NO_HELLO),
        (8443, NO_HELLO),
        (6651, b"GET / HTTP/1.0\r\n\r\n"),
    ];
    let mut cluster = nodes(1).set("tls.allow_plaintext=true").build();
    let (certificate, key) = Authority::new("ours").issue("node", vec![cluster.ip(1).to_string()]);
    set_file(&mut cluster, "tls.cert_file", certificate);
    set_file(&mut cluster, "tls.key_file", key);
    cluster.start_all().await;

    for (port, bytes) in probes.repeat(ROUNDS) {
        // One that only connects is no failure.
        TcpStream::connect((cluster.ip(1), port)).await.unwrap();
        let mut probe = TcpStream::connect((cluster.ip(1), port)).await.unwrap();
        probe.write_all(bytes).await.unwrap();
        _ = in_time("the node to hang up", probe.read_to_end(&mut Vec::new())).await;
    }
    eventually("every failure to be counted", async || {
        let counted = cluster.metric(1, "geminga_handshakes_failed_total").await;
        (counted == (ROUNDS * probes.len()) as f64).then_some(())
    })
    .await;
    let log = cluster.log(1);
    assert_eq!(log.matches("a handshake failed").count(), probes.len(), "{log}");
    assert!(log.lines().count() < ROUNDS, "{log}");
}
