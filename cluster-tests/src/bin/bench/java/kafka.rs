//! Three Kafka nodes, each a broker and a KRaft controller.

use geminga_cluster_tests::Cluster;
use geminga_cluster_tests::peers::Servers;
use tokio::net::TcpStream;

use super::KEPT_BYTES;

pub const PORT: u16 = 9092;
const CONTROLLER_PORT: u16 = 9093;
/// Any 16 bytes, in base 64.
const CLUSTER_ID: &str = "Z2VtaW5nYS1iZW5jaC0wMQ";

pub async fn start(syncs_every_write: bool) -> Servers {
    let mut servers = Servers::new("kafka");
    let voter = |node| format!("{node}@{}:{CONTROLLER_PORT}", servers.site.ip(node));
    let voters = Vec::from_iter(servers.site.nodes().map(voter)).join(",");
    for node in servers.site.nodes() {
        let ip = servers.site.ip(node);
        let mut settings = vec![
            "process.roles=broker,controller".to_owned(),
            format!("node.id={node}"),
            format!("controller.quorum.voters={voters}"),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("listeners=PLAINTEXT://{ip}:{PORT},CONTROLLER://{ip}:{CONTROLLER_PORT}"),
            format!("log.dirs={}", servers.site.data_dir(node).display()),
            "min.insync.replicas=2".to_owned(),
            // The system then sizes them, as it does for the other brokers.
            "socket.send.buffer.bytes=-1".to_owned(),
            "socket.receive.buffer.bytes=-1".to_owned(),
            "replica.socket.receive.buffer.bytes=-1".to_owned(),
            format!("log.retention.bytes={KEPT_BYTES}"),
            "log.retention.check.interval.ms=5000".to_owned(),
            "log.segment.delete.delay.ms=0".to_owned(),
            "group.initial.rebalance.delay.ms=0".to_owned(),
        ];
        settings.extend(syncs_every_write.then(|| "log.flush.interval.messages=1".to_owned()));
        let file = servers.write(&format!("{node}.properties"), &settings);
        servers.run("kafka.tools.StorageTool", &["format", "-t", CLUSTER_ID, "-c", &file]);
        servers.spawn("kafka.Kafka", &[&file]);
    }
    for node in servers.site.nodes() {
        let listens =
            async |site: &Cluster| TcpStream::connect((site.ip(node), PORT)).await.is_ok();
        servers.until("Kafka to listen", listens).await;
    }
    servers
}
