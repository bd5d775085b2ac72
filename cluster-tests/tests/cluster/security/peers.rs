//! A link needs TLS where its peer has it, and a permission of its own.

use geminga_client::admin::{ClusterData, Scope};
use geminga_client::{Client, Place, Tls};
use geminga_cluster_tests::*;
use geminga_proto::build;

use super::tls::Authority;
use super::{locked, set_file, token};
use crate::{backlog, nodes, publish};

#[tokio::test(flavor = "multi_thread")]
async fn only_a_replication_role_may_send_copies_and_its_token_is_never_shown() {
    let (east, mut west) = (Site::start(nodes(1), "east").await, locked(1));
    let authority = Authority::new("west");
    let (certificate, key) = authority.issue("node", vec![west.ip(1).to_string()]);
    set_file(&mut west, "tls.cert_file", certificate);
    set_file(&mut west, "tls.key_file", key);
    set_file(&mut west, "cluster.ca_file", authority.pem());
    ["cluster.name=west", "auth.replication_roles=courier"].iter().for_each(|it| west.set(it));
    west.spawn(1);
    let tls = Tls::default().trusting(authority.pem());
    let connect = async || {
        let root = Client::builder(&west.urls()).tls(tls.clone()).token(token("root"));
        let admin = root.connect().await.ok()?.admin();
        admin.list_tenants().await.ok().map(|_| admin)
    };
    let root = eventually("the west", connect).await;
    root.create_cluster("east", east.region().address).await.unwrap();
    root.set_allowed_clusters("public", &["east", "west"]).await.unwrap();
    root.grant(Scope::Namespace("public/default"), "app", super::Grant::BOTH).await.unwrap();
    root.create_topic("t").await.unwrap();
    root.create_subscription("t", "s", Place::Earliest).await.unwrap();

    let as_role = |role| {
        build!(ClusterData {
            grpc_url: west.urls(),
            broker_client_tls_enabled: true,
            trusted_certificates: authority.pem(),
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
