//! Only nodes get in at the peer port, and settings that would leave it open are refused.

use geminga_cluster_tests::*;

use super::{client_of, locked};
use crate::{assert_fails, nodes, run};

pub async fn serve_second(
    cluster: &Cluster,
    settings: &[String],
    args: &[&str],
) -> std::process::Output {
    let mut command =
        cluster.command(&["serve", "--bind", &cluster.ip(9).to_string(), "--data-dir"]);
    command.arg(cluster.data_dir(9)).args(args).args(settings.iter().flat_map(|it| ["--set", it]));
    run(&mut command, b"").await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_joins_only_with_the_clusters_secret() {
    let mut cluster = locked(1);
    cluster.start_all().await;
    let join = ["--join", &format!("{}:6670", cluster.ip(1))];
    let wrong =
        format!("cluster.secret_file={}", cluster.dir().join("auth.token_secret_file").display());
    for settings in [vec![], vec![wrong]] {
        assert_fails(
            serve_second(&cluster, &settings, &join).await,
            2,
            "does not have this cluster's cluster.secret_file",
        );
    }
    cluster.join().await;
    assert_eq!(
        client_of(&cluster, "root").await.admin().cluster_status().await.unwrap().nodes.len(),
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn authentication_never_leaves_the_peer_port_open() {
    let mut cluster = nodes(1).build();
    let secret = super::set_file(&mut cluster, "auth.token_secret_file", super::SECRET);
    cluster.start_all().await;
    let join = ["--join", &format!("{}:6670", cluster.ip(1))];
    assert_fails(
        serve_second(&cluster, &[], &join).await,
        2,
        "needs cluster.secret_file to have peers",
    );
    let tokens = format!("auth.token_secret_file={}", secret.display());
    assert_fails(
        serve_second(&cluster, &[tokens], &join).await,
        2,
        "needs cluster.secret_file or cluster.ca_file",
    );
}

#[tokio::test]
async fn settings_that_protect_less_than_they_seem_are_refused() {
    let cluster = nodes(1).build();
    std::fs::write(cluster.dir().join("empty"), "\n").unwrap();
    for (setting, cause) in [
        ("auth.super_user_roles=root", "need authentication"),
        ("auth.audit_roles=auditor", "or everybody has their rights"),
        ("auth.replication_roles=peer", "or everybody has their rights"),
        ("auth.oidc_audiences=a", "must be set together"),
        ("auth.oidc_issuers=id.example.com", "expected URLs"),
        ("basicAuthConf=c2VjcmV0", "must name a file"),
        (&format!("auth.basic_file={}/empty", cluster.dir().display()), "it names no user"),
        ("tls.cert_file=a", "must be set together"),
        ("tls.client_ca_file=a", "need tls.cert_file"),
        (
            "auth.token_secret_file=/no/such/file",
            "auth.token_secret_file: /no/such/file: No such file",
        ),
        ("auth.token_secret_file=data:;base64,c2VjcmV0", "must name a file, not hold a key"),
        (&format!("cluster.secret_file={}/empty", cluster.dir().display()), "is empty"),
        (&format!("auth.token_public_key_file={}/empty", cluster.dir().display()), "is not an RSA"),
    ] {
        let output = serve_second(&cluster, &[setting.to_owned()], &[]).await;
        assert!(!String::from_utf8_lossy(&output.stderr).contains("c2VjcmV0"));
        assert_fails(output, 2, cause);
    }
    let plain =
        [format!("auth.oidc_issuers=http://{}", cluster.ip(1)), "auth.oidc_audiences=a".into()];
    assert_fails(serve_second(&cluster, &plain, &[]).await, 2, "must use HTTPS");
}
