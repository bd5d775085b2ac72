//! Pulsar's routes, the command line, the metrics and the console.

use geminga_cluster_tests::*;

use super::*;
use crate::rest::run_script;
use crate::{assert_fails, publish};

#[tokio::test(flavor = "multi_thread")]
async fn the_body_that_pulsars_tools_send_is_enough_to_add_a_peer() {
    let (east, west) = tokio::join!(Site::start(nodes(1), "east"), Site::start(nodes(1), "west"));
    for (site, peer) in [(&east, &west), (&west, &east)] {
        let (name, ip) = (&peer.name, peer.cluster.ip(1));
        let script = format!(
            r#"
            PUT tenants/a {{"allowedClusters":["east","west"]}} -> 412
            PUT clusters/{name} {{"serviceUrl":"http://{ip}:8080","brokerServiceUrl":"pulsar://{ip}:6650","brokerClientTlsEnabled":false,"tlsAllowInsecureConnection":false,"brokerClientTlsEnabledWithKeyStore":false,"brokerClientTlsTrustStoreType":"JKS","brokerClientTlsKeyStoreType":"JKS"}} -> 204
            PUT clusters/{name} {{"serviceUrl":"http://{ip}:8080"}} -> 409
            GET clusters/{name} -> 200 /serviceUrl="http://{ip}:8080"
            PUT tenants/a {{"allowedClusters":["east","west"]}} -> 204
            PUT $N -> 204
            POST $N/replication ["east","west"] -> 204
            GET $N/replication -> 200 =["east","west"]
            DELETE clusters/{name} -> 412
            "#
        );
        run_script(&site.cluster, &script).await;
    }
    let script = r#"
        PUT $T/t -> 204
        PUT $T/t/subscription/s?replicated=true -> 204
        GET $T/t/stats -> 200 /subscriptions/s/isReplicated=true
        GET $T/t/stats -> 200 /replication/west/replicationBacklog=0
    "#;
    run_script(&east.cluster, script).await;
    publish(&east.client, "a/b/t", 0..3, false).await;
    let mut consumer = subscribe(&west.client, "a/b/t", "s").await;
    assert_eq!(numbers(&crate::take(&mut consumer, 3).await), [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_the_metrics_and_the_console_show_a_links_state_lag_and_last_error() {
    let (east, mut west) =
        tokio::join!(Site::start(nodes(1), "east"), Site::start(nodes(1), "west"));
    let geminga = async |site: &Site, line: &str| {
        run(&mut site.cluster.command(&Vec::from_iter(line.split(' '))), b"").await
    };
    for (site, peer) in [(&east, &west), (&west, &east)] {
        let url = format!("http://{}:8080", peer.cluster.ip(1));
        succeeded(
            geminga(site, &format!("clusters create {} --service-url {url}", peer.name)).await,
        );
        succeeded(geminga(site, "tenants set-clusters public east,west").await);
    }
    let unknown = geminga(&east, "namespaces set-clusters public/default east,north").await;
    assert_fails(unknown, 2, "north");
    succeeded(geminga(&east, "namespaces set-clusters public/default east,west").await);
    west.cluster.kill(1);
    publish(&east.client, "t", 0..7, false).await;
    let until_shown = async |words: [&str; 3], error: &str| {
        let look = async || {
            let text = String::from_utf8(succeeded(geminga(&east, "clusters list").await)).unwrap();
            let is_it =
                |line: &str| line.split_whitespace().take(3).eq(words) && line.contains(error);
            text.lines().any(is_it).then_some(())
        };
        eventually(&format!("{words:?}"), look).await
    };
    until_shown(["west", "down", "7"], &west.cluster.ip(1).to_string()).await;
    let is_up = r#"geminga_replication_peer_up{cluster="east",remote_cluster="west"}"#;
    let until_series = async |value| {
        eventually(is_up, async || east.cluster.series(1, is_up).await.filter(|it| *it == value))
            .await
    };
    until_series(0.0).await;
    let mut browser = crate::python("console.py");
    browser.args([&format!("http://{}:8080", east.cluster.ip(1)), "replication"]);
    succeeded(browser.output().await.unwrap());
    west.cluster.start(1).await;
    until_shown(["west", "up", "0"], "").await;
    until_series(1.0).await;
}
