//! Links and imports, to a cluster that has TLS and wants credentials.

use geminga_client::admin::{ClusterData, Scope};
use geminga_client::{Client, Place, Tls};
use geminga_cluster_tests::*;
use geminga_proto::build;

use super::{locked, set_file, token};
use crate::{backlog, nodes, publish};

/// With its authority's certificate, and a super-user's client.
async fn start_the_west() -> (Cluster, String, Client) {
    let (mut west, authority) = (locked(1), Authority::new("west"));
    let (certificate, key) = authority.issue("node", vec![west.ip(1).to_string()]);
    set_file(&mut west, "tls.cert_file", certificate);
    set_file(&mut west, "tls.key_file", key);
    set_file(&mut west, "cluster.ca_file", authority.pem());
    ["cluster.name=west", "auth.replication_roles=courier"].iter().for_each(|it| west.set(it));
    west.spawn(1);
    let tls = Tls::default().trusting(authority.pem());
    let connect = async || {
        let root = Client::builder(&west.urls()).tls(tls.clone()).token(token("root"));
        let root = root.connect().await.ok()?;
        root.admin().list_tenants().await.ok().map(|_| root)
    };
    let root = eventually("the west", connect).await;
    (west, authority.pem(), root)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_replication_role_may_send_copies_and_its_token_is_never_shown() {
    let (east, (west, authority, root)) =
        tokio::join!(Site::start(nodes(1), "east"), start_the_west());
    let root = root.admin();
    root.create_cluster("east", east.region().address).await.unwrap();
    root.set_allowed_clusters("public", &["east", "west"]).await.unwrap();
    root.grant(Scope::Namespace("public/default"), "app", super::Grant::BOTH).await.unwrap();
    root.create_topic("t").await.unwrap();
    root.create_subscription("t", "s", Place::Earliest).await.unwrap();

    let as_role = |role| {
        build!(ClusterData {
            grpc_url: west.urls(),
            broker_client_tls_enabled: true,
            trusted_certificates: authority.clone(),
            authentication_plugin: "org.apache.pulsar.client.impl.auth.AuthenticationToken".into(),
            authentication_parameters: format!("token:{}", token(role)),
        })
    };
    east.admin.create_cluster("west", as_role("app")).await.unwrap();
    east.admin.set_allowed_clusters("public", &["east", "west"]).await.unwrap();
    east.admin
        .set_replication_clusters(Scope::Namespace("public/default"), &["east", "west"])
        .await
        .unwrap();
    publish(&east.client, "t", 0..3, false).await;
    let refusal = async || {
        let list = east.admin.clusters().await.ok()?;
        list.peers[0].last_error.contains("auth.replication_roles").then_some(list)
    };
    assert!(!format!("{:?}", eventually("a refusal", refusal).await).contains(&token("app")));
    assert_eq!(backlog(&root, "t", "s").await, 0);

    east.admin.update_cluster("west", as_role("courier")).await.unwrap();
    eventually("the copies", async || (backlog(&root, "t", "s").await == 3).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_reads_its_source_over_tls_with_a_super_users_token() {
    let (target, (source, authority, root)) = tokio::join!(nodes(1).start(), start_the_west());
    root.admin().create_topic("t").await.unwrap();
    root.admin().create_subscription("t", "s", Place::Earliest).await.unwrap();
    publish(&root, "t", 0..3, false).await;
    let (ip, admin) = (source.ip(1), target.client().await.admin());
    let start = async |role: &str, trusted_certificates: String| {
        let source = build!(ClusterData {
            service_url_tls: format!("https://{ip}:8443"),
            broker_service_url_tls: format!("pulsar+ssl://{ip}:6651"),
            broker_client_tls_enabled: true,
            trusted_certificates,
            authentication_plugin: "org.apache.pulsar.client.impl.auth.AuthenticationToken".into(),
            authentication_parameters: format!("token:{}", token(role)),
        });
        admin.start_import(source, &[], false).await.map_err(|it| it.to_string())
    };
    let stranger = start("root", Authority::new("stranger").pem()).await.unwrap_err();
    assert!(stranger.contains("certificate"), "{stranger}");
    let refusal = start("app", authority.clone()).await.unwrap_err();
    assert!(refusal.contains("super-user") && !refusal.contains(&token("app")), "{refusal}");

    start("root", authority).await.unwrap();
    let has_copied = async || {
        let status = admin.import_status().await.ok()?;
        assert!(!format!("{status:?}").contains(&token("root")));
        status.partitions.iter().any(|it| it.copied == 3).then_some(())
    };
    eventually("the copies", has_copied).await;
    assert_eq!(backlog(&admin, "t", "s").await, 3);
}
