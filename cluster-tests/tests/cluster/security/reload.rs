//! SIGHUP has a node take up new certificates and keys, and never stops it.

use geminga_client::{Client, Message, Tls};
use geminga_cluster_tests::*;
use rcgen::{CertificateParams, date_time_ymd};
use rustix::process::{Pid, Signal, kill_process};

use super::tls::Authority;
use super::{client_of, locked, set_file, signed};
use crate::nodes;

/// Sends SIGHUP, and returns what the node logs, once that has `word` in it.
async fn hang_up(cluster: &mut Cluster, node: NodeId, word: &str) -> String {
    let before = cluster.log(node).len();
    kill_process(Pid::from_raw(cluster.process(node).0 as i32).unwrap(), Signal::HUP).unwrap();
    eventually(word, async || {
        assert_eq!(cluster.exited(node), None);
        Some(cluster.log(node).split_off(before)).filter(|it| it.contains(word))
    })
    .await
}

fn hosts(cluster: &Cluster) -> Vec<String> {
    cluster.nodes().map(|node| cluster.ip(node).to_string()).collect()
}

/// The plain ports stay open for the harness's health checks.
fn install(cluster: &mut Cluster, (certificate, key): (String, String), trusted: &Authority) {
    set_file(cluster, "tls.cert_file", certificate);
    set_file(cluster, "tls.key_file", key);
    set_file(cluster, "cluster.ca_file", trusted.pem());
    cluster.set("tls.allow_plaintext=true");
}

async fn trusting(url: &str, authority: &Authority) -> geminga_client::Result<Client> {
    Client::builder(url).tls(Tls::default().trusting(authority.pem())).connect().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_certificate_and_authority_are_used_for_connections_in_and_out() {
    let mut cluster = nodes(3).set("listen.relay=true").build();
    let (old, new, hosts) = (Authority::new("old"), Authority::new("new"), hosts(&cluster));
    install(&mut cluster, old.issue("node", hosts.clone()), &old);
    cluster.start_all().await;
    let before = trusting(&cluster.url(1), &old).await.unwrap();
    let producer = before.producer("t").create().await.unwrap();

    install(&mut cluster, new.issue("node", hosts), &new);
    for node in cluster.nodes() {
        hang_up(&mut cluster, node, "reloaded the certificates").await;
    }
    producer.send(Message::new("over the old connection")).await.unwrap();
    assert!(trusting(&cluster.url(1), &old).await.is_err());

    // Node 1 has a quorum only if it dials the restarted node with the new files.
    cluster.kill(2);
    cluster.kill(3);
    cluster.start(2).await;
    cluster.ready(1).await;
    let after = trusting(&cluster.url(1), &new).await.unwrap();
    for topic in ["a", "b", "c", "d", "e", "f"] {
        after.producer(topic).create().await.unwrap().send(Message::new(topic)).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_new_certificate_leaves_the_old_in_use() {
    let mut cluster = nodes(1).build();
    let (authority, hosts) = (Authority::new("ours"), hosts(&cluster));
    let issue = || authority.issue("node", hosts.clone());
    install(&mut cluster, issue(), &authority);
    cluster.start_all().await;

    let mut expired = CertificateParams::new(hosts.clone()).unwrap();
    expired.not_after = date_time_ymd(2001, 1, 1);
    for (files, cause) in [
        ((String::new(), issue().1), "expected certificates in PEM"),
        ((issue().0, issue().1), "does not go with"),
        (authority.sign("node", expired), "has expired"),
        (authority.issue("node", vec!["elsewhere".into()]), "not valid for name"),
        (Authority::new("stranger").issue("node", hosts.clone()), "UnknownIssuer"),
    ] {
        install(&mut cluster, files, &authority);
        let logged = hang_up(&mut cluster, 1, cause).await;
        assert!(logged.contains("the old stay in use"), "{logged}");
        trusting(&cluster.url(1), &authority).await.unwrap().admin().list_tenants().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn token_keys_are_reloaded_and_the_clusters_secret_is_not() {
    const NEXT: &str = "the next secret, which is just as long as the last";
    let mut cluster = locked(1);
    cluster.start_all().await;
    let old = client_of(&cluster, "root").await.admin();

    set_file(&mut cluster, "auth.token_secret_file", "");
    hang_up(&mut cluster, 1, "cannot reload the token keys").await;
    old.list_tenants().await.unwrap();

    set_file(&mut cluster, "auth.token_secret_file", NEXT);
    set_file(&mut cluster, "cluster.secret_file", NEXT);
    hang_up(&mut cluster, 1, "cluster.secret_file has changed").await;
    assert!(old.list_tenants().await.is_err());
    let token = signed(serde_json::json!({ "sub": "root" }), NEXT);
    let new = Client::builder(&cluster.urls()).token(token).connect().await.unwrap();
    new.admin().list_tenants().await.unwrap();
}
