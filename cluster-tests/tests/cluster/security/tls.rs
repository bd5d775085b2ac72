//! TLS on every port, and certificates as identities.

use geminga_client::admin::{Grant, Scope};
use geminga_client::{Client, ErrorKind, Message, Tls};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::Command;

use super::members::serve_second;
use super::{SECRET, set_file, token};
use crate::{assert_fails, nodes, python, run, succeeded, take};

struct Secured {
    cluster: Cluster,
    members: Authority,
    clients: Authority,
}

impl Secured {
    /// Three relaying nodes that prove membership by their certificates alone.
    async fn start() -> Self {
        let mut cluster =
            nodes(3).set("auth.super_user_roles=root").set("listen.relay=true").build();
        let (members, clients) = (Authority::new("members"), Authority::new("clients"));
        let (certificate, key) =
            members.issue("node", cluster.nodes().map(|it| cluster.ip(it).to_string()).collect());
        set_file(&mut cluster, "tls.cert_file", certificate);
        set_file(&mut cluster, "tls.key_file", key);
        set_file(&mut cluster, "cluster.ca_file", members.pem());
        set_file(&mut cluster, "tls.client_ca_file", clients.pem());
        set_file(&mut cluster, "auth.token_secret_file", SECRET);
        cluster.nodes().for_each(|node| cluster.spawn(node));
        let secured = Self { cluster, members, clients };
        let root = eventually("a node to listen", async || {
            secured.connect(&secured.clients, "root").await.ok()
        })
        .await
        .admin();
        eventually("three live nodes", async || {
            root.cluster_status()
                .await
                .ok()
                .filter(|status| status.nodes.iter().all(|it| it.load.is_some()))
        })
        .await;
        root.grant(Scope::Namespace("public/default"), "app", Grant::BOTH).await.unwrap();
        secured
    }

    async fn connect(&self, issuer: &Authority, role: &str) -> geminga_client::Result<Client> {
        let (certificate, key) = issuer.issue(role, vec![]);
        let tls = Tls::default().trusting(self.members.pem()).with_identity(certificate, key);
        let builder = Client::builder(&self.cluster.url(1))
            .operation_timeout(std::time::Duration::from_secs(8));
        builder.tls(tls).connect().await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_a_role_and_nothing_gets_in_without_tls() {
    let secured = Secured::start().await;
    let cluster = &secured.cluster;
    let app = secured.connect(&secured.clients, "app").await.unwrap();
    for topic in ["a", "b", "c", "d", "e"] {
        app.producer(topic).create().await.unwrap().send(Message::new(topic)).await.unwrap();
        assert_eq!(take(&mut subscribe(&app, topic, "s").await, 1).await[0].message.payload, topic);
    }
    assert_eq!(app.admin().list_tenants().await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    let mut by_token =
        cluster.command(&["tenants", "list", "--token", &token("root"), "--ca-file"]);
    succeeded(run(by_token.arg(cluster.dir().join("cluster.ca_file")), b"").await);

    // Not even the nodes' authority can make a client.
    let posing =
        async { secured.connect(&secured.members, "root").await?.admin().list_tenants().await };
    assert!(posing.await.is_err());
    let doubting =
        Client::builder(&cluster.urls()).tls(Tls::default().trusting(secured.clients.pem()));
    assert!(
        doubting.connect().await.err().unwrap().to_string().contains("invalid peer certificate")
    );
    assert_fails(
        run(&mut cluster.command(&["tenants", "list", "--token", &token("root")]), b"").await,
        1,
        "needs TLS",
    );
    assert_eq!(cluster.http_get(1, "/ready").await, None);
    assert!(tokio::net::TcpStream::connect((cluster.ip(1), 6650)).await.is_err());
    let mut plain =
        Bare::over(tokio::net::TcpStream::connect((cluster.ip(1), 6651)).await.unwrap());
    plain.send(Command::Connect(super::connect_with(Some(&token("root"))))).await;
    assert!(
        matches!(plain.next().await, Some(Command::Failure(it)) if it.message.contains("needs TLS"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn stats_name_the_owner_by_its_https_address() {
    let secured = Secured::start().await;
    let root = secured.connect(&secured.clients, "root").await.unwrap();
    let _attached = root.producer("t").create().await.unwrap();
    let owner = root.admin().topic("t").await.unwrap().segments[0].owner.unwrap();
    let address = format!("{}:8443", secured.cluster.ip(owner));
    assert_eq!(root.admin().stats("t").await.unwrap().owner_broker, address);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clients_certificate_does_not_make_a_node() {
    let secured = Secured::start().await;
    let (cluster, join) = (&secured.cluster, format!("{}:6670", secured.cluster.ip(1)));
    assert_fails(serve_second(cluster, &[], &["--join", &join]).await, 2, "needs TLS");

    let (certificate, key) = secured.clients.issue("root", vec![cluster.ip(9).to_string()]);
    let trust = geminga_proto::tls::roots(
        geminga_proto::tls::certificates(secured.members.pem().as_bytes()).unwrap(),
    );
    let anonymous = tonic::transport::ClientTlsConfig::new().trust_anchors(trust.unwrap().roots);
    let member = secured.members.issue("node", vec![]);
    let identified = |(certificate, key)| {
        anonymous.clone().identity(tonic::transport::Identity::from_pem(certificate, key))
    };
    for (tls, gets_in) in [
        (anonymous.clone(), false),
        (identified((certificate, key)), false),
        (identified(member), true),
    ] {
        let channel = geminga_proto::transport::Dialer { tls: Some(tls), ..Default::default() }
            .dial(&join)
            .unwrap();
        // The peer port has no such service, which only a caller that gets in is told.
        let answer = tonic_health::pb::health_client::HealthClient::new(channel)
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await;
        assert_eq!(answer.unwrap_err().code() == tonic::Code::Unimplemented, gets_in);
    }

    let file =
        |setting: &str, name: &str| format!("{setting}={}", cluster.dir().join(name).display());
    let shared = ["tls.cert_file", "tls.key_file", "cluster.ca_file"].map(|it| file(it, it));
    let shared = [&shared[..], &[file("tls.client_ca_file", "cluster.ca_file")]].concat();
    assert_fails(serve_second(cluster, &shared, &[]).await, 2, "any client could pose as a node");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stock_client_uses_tls_with_a_certificate_or_renewed_tokens() {
    let secured = Secured::start().await;
    let (cluster, (certificate, key)) = (&secured.cluster, secured.clients.issue("app", vec![]));
    std::fs::write(cluster.dir().join("app.crt"), certificate).unwrap();
    std::fs::write(cluster.dir().join("app.key"), key).unwrap();
    let mut script = python("secured.py");
    succeeded(run(script.arg(cluster.ip(1).to_string()).arg(cluster.dir()).arg(SECRET), b"").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_1_certificate_counts_only_from_a_trusted_authority_and_in_its_time() {
    let secured = Secured::start().await;
    let mut script = python("version_1.py");
    std::fs::write(secured.cluster.dir().join("clients.key"), secured.clients.key_pem()).unwrap();
    succeeded(
        run(script.arg(secured.cluster.ip(1).to_string()).current_dir(secured.cluster.dir()), b"")
            .await,
    );
}
