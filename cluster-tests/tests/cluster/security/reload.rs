//! SIGHUP or a changed file has a node take up new certificates, keys and settings, and never stops it.

use std::path::Path;

use geminga_client::{Client, ErrorKind, Message, Tls};
use geminga_cluster_tests::*;
use rcgen::{CertificateParams, date_time_ymd};
use rustix::process::{Pid, Signal, kill_process};

use super::passwords::{APP_LINE, APP_PASSWORD, ROOT_LINE, ROOT_PASSWORD, user, users};
use super::{client_of, locked, set_file, signed};
use crate::nodes;

/// Sends SIGHUP, and returns what the node logs, once that has `word` in it.
pub async fn hang_up(cluster: &mut Cluster, node: NodeId, word: &str) -> String {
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
    let old = Authority::new("old");
    let new = Authority::new("new");
    let hosts = hosts(&cluster);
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

/// Replaces a file in one step, and returns what the node then logs by itself, up to `word`.
async fn change(cluster: &Cluster, path: &Path, content: &str, word: &str) -> String {
    let (before, next) = (cluster.log(1).len(), cluster.dir().join("next"));
    std::fs::write(&next, content).unwrap();
    std::fs::rename(next, path).unwrap();
    eventually(word, async || Some(cluster.log(1).split_off(before)).filter(|it| it.contains(word)))
        .await
}

/// As Kubernetes changes a secret: the files are links, through a link to their directory.
#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_taken_up_without_a_signal_when_a_link_moves() {
    let mut cluster = nodes(1).set("tls.allow_plaintext=true").build();
    let (dir, hosts) = (cluster.dir().to_owned(), hosts(&cluster));
    let publish = |name: &str| {
        let authority = Authority::new(name);
        let (certificate, key) = authority.issue("node", hosts.clone());
        std::fs::create_dir(dir.join(name)).unwrap();
        std::fs::write(dir.join(name).join("cert_file"), certificate).unwrap();
        std::fs::write(dir.join(name).join("key_file"), key).unwrap();
        std::os::unix::fs::symlink(name, dir.join("next")).unwrap();
        std::fs::rename(dir.join("next"), dir.join("current")).unwrap();
        authority
    };
    let old = publish("old");
    for file in ["cert_file", "key_file"] {
        cluster.set(&format!("tls.{file}={}", dir.join("current").join(file).display()));
    }
    cluster.start_all().await;
    let before = trusting(&cluster.url(1), &old).await.unwrap().admin();

    let new = publish("new");
    eventually("the new certificate", async || trusting(&cluster.url(1), &new).await.ok()).await;
    // It does not trust the new one, so this is over its first connection.
    before.list_tenants().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_file_of_users_counts_for_new_calls_unless_it_is_bad() {
    let mut cluster =
        nodes(1).set("auth.super_user_roles=root,app").set("metrics.public=true").build();
    let path = set_file(&mut cluster, "auth.basic_file", ROOT_LINE);
    cluster.start_all().await;
    let root = user(&cluster, "root", ROOT_PASSWORD).await;
    let producer = root.producer("t").create().await.unwrap();

    let logged = change(&cluster, &path, "app:hunter2", "cannot reload the users").await;
    assert!(logged.contains("line 1: only bcrypt") && !logged.contains("hunter2"), "{logged}");
    root.admin().list_tenants().await.unwrap();
    assert_eq!(cluster.metric(1, "geminga_reload_refusals").await, 1.0);

    // The name stays, with another password.
    let changed = format!("{APP_LINE}\n{}", APP_LINE.replace("app:", "root:"));
    change(&cluster, &path, &changed, "reloaded the users").await;
    assert_eq!(root.admin().list_tenants().await.unwrap_err().kind(), ErrorKind::Unauthenticated);
    for name in ["app", "root"] {
        user(&cluster, name, APP_PASSWORD).await.admin().list_tenants().await.unwrap();
    }
    producer.send(Message::new("over the old stream")).await.unwrap();
    assert_eq!(cluster.metric(1, "geminga_reload_refusals").await, 0.0);

    // That is what `htpasswd -D` leaves of the last user.
    change(&cluster, &path, "", "reloaded the users").await;
    let removed = user(&cluster, "app", APP_PASSWORD).await.admin().list_tenants().await;
    assert_eq!(removed.unwrap_err().kind(), ErrorKind::Unauthenticated);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_settings_that_can_change_are_taken_whole_or_not_at_all() {
    const REFUSED: &str = "cannot reload the settings";
    let mut cluster = nodes(1).build();
    let [config, first, second] = ["toml", "first", "second"].map(|it| cluster.dir().join(it));
    let settings = |users: &Path, super_user: &str, rest: &str| {
        format!("[auth]\nbasic_file = {users:?}\nsuper_user_roles = [{super_user:?}]\n{rest}")
    };
    std::fs::write(&first, users()).unwrap();
    std::fs::write(&config, settings(&first, "root", "")).unwrap();
    cluster.configure(&config);
    cluster.start_all().await;
    let root = user(&cluster, "root", ROOT_PASSWORD).await;
    let app = user(&cluster, "app", APP_PASSWORD).await;
    let mut consumer = subscribe(&root, "t", "s").await;

    let rest = "[metrics]\npublic = true\n[log]\nlevel = 'debug'\n[broker]\ncache_bytes = 1";
    for (content, cause) in [
        (settings(&first, "app", "[log"), "line 4"),
        (settings(&first, "app", "nonsense = 1"), "unknown setting"),
        (String::new(), "turning authentication on or off takes a restart"),
        (settings(&second, "app", rest), "No such file"),
    ] {
        std::fs::write(&config, content).unwrap();
        assert!(hang_up(&mut cluster, 1, cause).await.contains(REFUSED));
        root.admin().list_tenants().await.unwrap();
        assert!(app.admin().list_tenants().await.is_err());
        assert_eq!(cluster.http_get(1, "/metrics").await.unwrap().0, 401);
    }
    assert!(!cluster.log(1).contains("DEBUG"));

    // The file that the last settings lacked is all that changes.
    let logged = change(&cluster, &second, &users(), "reloaded the settings").await;
    let taken = "have changed: auth.basic_file, auth.super_user_roles, log.level, metrics.public\n";
    assert!(logged.contains(taken), "{logged}");
    assert!(logged.contains("only with a restart: broker.cache_bytes\n"), "{logged}");
    app.admin().list_tenants().await.unwrap();
    let detached = in_time("the revocation", consumer.receive()).await.unwrap_err();
    assert_eq!(detached.kind(), ErrorKind::PermissionDenied, "{detached}");
    assert_eq!(cluster.http_get(1, "/metrics").await.unwrap().0, 200);
    // Only the first of these is logged at a higher level.
    for _ in 0..2 {
        Bare::dial(&cluster, None).await.next().await.unwrap();
    }
    eventually("a line at the new level", async || cluster.log(1).contains("DEBUG").then_some(()))
        .await;

    change(&cluster, &config, &settings(&second, "root", rest), "changed: auth.super_user_roles\n")
        .await;
    root.admin().list_tenants().await.unwrap();
}
