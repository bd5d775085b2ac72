//! Replication between clusters, and the import that shares its mechanism.

mod administering;
mod importing;
mod links;
mod subscriptions;

use std::time::Duration;

use geminga_client::Place;
use geminga_cluster_tests::*;
use geminga_proto::v1::topic_stats::Replicator;

use crate::{backlog, nodes, numbers, run, succeeded};

/// Peers that replicate nothing yet. Each has the topic `t`, with the subscription `s`.
async fn sites<const N: usize>(nodes: impl Fn() -> ClusterBuilder) -> [Site; N] {
    let start = async |name| {
        let site = Site::start(nodes(), name).await;
        site.admin.create_topic("t").await.unwrap();
        site.admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
        site
    };
    let sites = futures::future::join_all(["east", "west", "south"].into_iter().take(N).map(start));
    let sites = sites.await;
    Site::introduce(&Vec::from_iter(&sites)).await;
    sites.try_into().ok().unwrap()
}

/// The same, of one node each, with every link of `t` in place.
async fn mesh<const N: usize>() -> [Site; N] {
    let sites = sites(|| nodes(1)).await;
    join(&sites).await;
    sites
}

async fn join(sites: &[Site]) {
    for site in sites {
        let peers = Vec::from_iter(sites.iter().filter(|it| it.name != site.name));
        site.replicate_to(&peers).await;
        for peer in peers {
            until_link(site, &peer.name, |_| true).await;
        }
    }
}

async fn until_link(site: &Site, peer: &str, holds: impl Fn(&Replicator) -> bool) -> Replicator {
    let look = async || site.admin.stats("t").await.ok()?.replicators.remove(peer).filter(&holds);
    eventually(&format!("the link from {} to {peer}", site.name), look).await
}

async fn until_copied(site: &Site, peer: &Site) {
    until_link(site, &peer.name, |it| it.replication_backlog == 0).await;
}

async fn until_backlog(site: &Site, subscription: &str, count: u64) {
    let look = async || {
        let stats = site.admin.stats("t").await.ok()?;
        (stats.subscriptions.get(subscription)?.msg_backlog == count).then_some(())
    };
    eventually(&format!("a backlog of {count} in {}", site.name), look).await
}

/// What `s` has yet to ack, which stays so.
async fn unacked(site: &Site) -> Vec<usize> {
    let count = backlog(&site.admin, "t", "s").await;
    let mut consumer = subscribe(&site.client, "t", "s").await;
    let messages = crate::take(&mut consumer, count as usize).await;
    consumer.close().await.unwrap();
    numbers(&messages)
}

async fn restart(site: &mut Site) {
    site.cluster.kill_all();
    site.cluster.start_all().await;
}

/// `step` is `begin` or `finish`.
async fn run_application(class: &str, step: &str, url: &str, is_replicated: bool) {
    let mut java = programs::java("clients", format!("geminga.moving.{class}"));
    java.args([step, url]).env("JDK_JAVA_OPTIONS", format!("-Dreplicated={is_replicated}"));
    succeeded(run(java.stderr(std::process::Stdio::piped()), b"").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_promise_holds_through_faults_in_two_clusters() {
    let (_, tallies) = chaos::regions::run(|| nodes(3), 0, Duration::from_secs(25)).await.unwrap();
    assert!(tallies.iter().all(|it| it.copies > 0), "{tallies:?}");
}
