//! Pulsar's clients with TLS, tokens and certificates.

use geminga_client::{Client, Tls};
use geminga_cluster_tests::{Authority, eventually};

use super::{locked, set_file, token};
use crate::clients::suite::{Language, MESSAGE_LIMIT, pass_as_it_is};

async fn pass_secured(language: Language) {
    let (mut cluster, authority) = (locked(3), Authority::new("authority"));
    let hosts = Vec::from_iter(cluster.nodes().map(|it| cluster.ip(it).to_string()));
    let (certificate, key) = authority.issue("node", hosts.clone());
    set_file(&mut cluster, "tls.cert_file", certificate);
    set_file(&mut cluster, "tls.key_file", key);
    set_file(&mut cluster, "tls.client_ca_file", authority.pem());
    let ca_file = set_file(&mut cluster, "tls.ca_file", authority.pem());
    cluster.set(MESSAGE_LIMIT);
    cluster.nodes().for_each(|node| cluster.spawn(node));
    eventually("three live nodes", async || {
        let root = Client::builder(&cluster.urls()).tls(Tls::default().trusting(authority.pem()));
        let admin = root.token(token("root")).connect().await.ok()?.admin();
        admin.cluster_status().await.ok().filter(|it| it.nodes.iter().all(|it| it.load.is_some()))
    })
    .await;

    let mut program = language.scenarios(&["secured"]);
    let (certificate, key) = authority.issue("app", vec![]);
    for (name, content) in [("CERT_FILE", certificate), ("KEY_FILE", key)] {
        std::fs::write(cluster.dir().join(name), content).unwrap();
        program.env(name, cluster.dir().join(name));
    }
    program.env("SERVICE_URL", format!("pulsar+ssl://{}:6651", hosts.join(":6651,")));
    program.env("ADMIN_URL", format!("https://{}:8443", hosts[0])).env("CA_FILE", ca_file);
    program.env("ADMIN_TOKEN", token("root")).env("APP_TOKEN", token("app"));
    pass_as_it_is(&mut cluster, program).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_java_client_uses_tls_tokens_and_certificates() {
    pass_secured(Language::Java).await
}

#[tokio::test(flavor = "multi_thread")]
async fn pulsar_5s_java_client_uses_tls_and_tokens() {
    pass_secured(Language::Java5).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_go_client_uses_tls_tokens_and_certificates() {
    pass_secured(Language::Go).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rust_client_uses_tls_and_tokens() {
    pass_secured(Language::Rust).await
}
