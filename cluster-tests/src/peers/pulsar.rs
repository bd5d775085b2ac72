//! One ZooKeeper server, and three Pulsar brokers with a bookie each.

use tokio::net::TcpStream;

use super::Servers;
use crate::Cluster;

const CLUSTER: &str = "bench";
const ZOOKEEPER_PORT: u16 = 2181;

/// Any topic gets that many partitions at its first use.
pub async fn start(syncs_its_journal: bool, partitions: u32) -> Servers {
    start_with(syncs_its_journal, partitions, &[]).await
}

/// `settings` are further lines of each broker's file.
pub async fn start_with(syncs_its_journal: bool, partitions: u32, settings: &[&str]) -> Servers {
    let mut servers = Servers::new("pulsar");
    let store = start_zookeeper(&mut servers).await;
    for node in servers.site.nodes() {
        let (ip, dir) = (servers.site.ip(node), servers.site.data_dir(node));
        let mut broker = vec![
            format!("clusterName={CLUSTER}"),
            format!("metadataStoreUrl={store}"),
            format!("bindAddress={ip}"),
            format!("advertisedAddress={ip}"),
            "brokerServicePort=6650".to_owned(),
            "webServicePort=8080".to_owned(),
            "managedLedgerDefaultEnsembleSize=3".to_owned(),
            "managedLedgerDefaultWriteQuorum=3".to_owned(),
            "managedLedgerDefaultAckQuorum=2".to_owned(),
            "allowAutoTopicCreationType=partitioned".to_owned(),
            format!("defaultNumPartitions={partitions}"),
            // Every node sees the whole machine as busy, and would keep handing its topics on.
            "loadBalancerSheddingEnabled=false".to_owned(),
            // So that a long run fits the disk, as with the bookie's last three.
            "managedLedgerMinLedgerRolloverTimeMinutes=0".to_owned(),
            "managedLedgerMaxSizePerLedgerMbytes=1024".to_owned(),
            "retentionCheckIntervalInSeconds=5".to_owned(),
        ];
        broker.extend(settings.iter().map(ToString::to_string));
        let bookie = [
            format!("metadataServiceUri=metadata-store:{store}"),
            format!("advertisedAddress={ip}"),
            // With an interface named, a bookie listens on its advertised address alone.
            "listeningInterface=lo".to_owned(),
            "allowLoopback=true".to_owned(),
            format!("journalDirectories={}", dir.join("journal").display()),
            format!("ledgerDirectories={}", dir.join("ledgers").display()),
            format!("journalSyncData={syncs_its_journal}"),
            // These two are as in the file that Pulsar ships, and not BookKeeper's defaults.
            "ledgerStorageClass=org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage"
                .to_owned(),
            "journalMaxGroupWaitMSec=1".to_owned(),
            "journalMaxBackups=0".to_owned(),
            "journalMaxSizeMB=512".to_owned(),
            "gcWaitTime=10000".to_owned(),
            // The others use the whole disk too.
            "diskUsageThreshold=0.99".to_owned(),
            "diskUsageWarnThreshold=0.98".to_owned(),
        ];
        let broker = servers.write(&format!("broker-{node}.conf"), &broker);
        let bookie = servers.write(&format!("bookie-{node}.conf"), &bookie);
        let args = ["--broker-conf", &broker, "--run-bookie", "--bookie-conf", &bookie];
        servers.spawn("org.apache.pulsar.PulsarBrokerStarter", &args);
    }
    for node in servers.site.nodes() {
        let is_ready = async |site: &Cluster| {
            site.http_get(node, "/admin/v2/brokers/ready").await.is_some_and(|it| it.0 == 200)
        };
        servers.until("Pulsar to be ready", is_ready).await;
    }
    servers
}

/// Returns its URL, once it has the records of an empty cluster.
async fn start_zookeeper(servers: &mut Servers) -> String {
    let ip = servers.site.ip(1);
    let settings = [
        format!("clientPortAddress={ip}"),
        format!("clientPort={ZOOKEEPER_PORT}"),
        format!("dataDir={}", servers.site.dir().join("zookeeper").display()),
    ];
    let file = servers.write("zookeeper.conf", &settings);
    servers.spawn("org.apache.zookeeper.server.ZooKeeperServerMain", &[&file]);
    let listens = async |_: &Cluster| TcpStream::connect((ip, ZOOKEEPER_PORT)).await.is_ok();
    servers.until("ZooKeeper to listen", listens).await;

    let (store, web) = (format!("zk:{ip}:{ZOOKEEPER_PORT}"), format!("http://{ip}:8080"));
    let options = [
        ["--cluster", CLUSTER],
        ["--metadata-store", &store],
        ["--configuration-metadata-store", &store],
        ["--web-service-url", &web],
    ];
    servers.run("org.apache.pulsar.PulsarClusterMetadataSetup", options.as_flattened());
    store
}
