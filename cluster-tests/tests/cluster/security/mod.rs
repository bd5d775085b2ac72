//! TLS, tokens, passwords, permissions and limits.

mod audit;
mod encodings;
mod grants;
mod issuer;
mod limits;
mod members;
mod memory;
mod oidc;
mod passwords;
mod peers;
mod probes;
mod reload;
mod sessions;
mod sign_in;
mod sockets;
mod suites;
mod tls;
mod tokens;
mod transactions;
mod walk;
mod websocket;

use geminga_client::admin::{Grant, Scope};
use geminga_client::{Admin, Client};
use geminga_cluster_tests::secrets::{CLUSTER_SECRET, SECRET, set_file, signed, token};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};

use crate::nodes;

/// HTTP/2's preface, and an empty frame of settings.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const HTTP2_PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0pingping";

/// A cluster, not yet started, whose super-user is `root`.
fn locked(count: NodeId) -> Cluster {
    let mut cluster = nodes(count).set("auth.super_user_roles=root").build();
    // As editors leave them.
    set_file(&mut cluster, "auth.token_secret_file", format!("{SECRET}\r\n"));
    set_file(&mut cluster, "cluster.secret_file", format!("{CLUSTER_SECRET}\n"));
    cluster
}

fn token_for_seconds(role: &str, seconds: i64) -> String {
    let expiry = geminga_proto::unix_millis().div_ceil(1000) as i64 + seconds;
    signed(serde_json::json!({ "sub": role, "exp": expiry }), SECRET)
}

async fn client_of(cluster: &Cluster, role: &str) -> Client {
    Client::builder(&cluster.urls()).token(token(role)).connect().await.unwrap()
}

/// Starts the cluster, and lets `app` use `public/default`. Returns the super-user's admin.
async fn start_with_app(cluster: &mut Cluster) -> Admin {
    cluster.start_all().await;
    let root = client_of(cluster, "root").await.admin();
    root.grant(Scope::Namespace("public/default"), "app", Grant::BOTH).await.unwrap();
    root
}

fn connect_with(token: Option<&str>) -> pulsar::Connect {
    let (auth_method, auth_data) = token.map(|token| ("token".into(), token.into())).unzip();
    pulsar::Connect { auth_method, auth_data, ..Default::default() }
}

async fn bare_with(cluster: &Cluster, connect: pulsar::Connect) -> Bare {
    let mut bare = Bare::dial_with(cluster, connect).await;
    assert!(matches!(bare.next().await, Some(Command::Connected(_))));
    bare
}
