//! The secrets of a cluster with authentication, and tokens that are signed with them.

use std::path::PathBuf;

use jsonwebtoken::{EncodingKey, Header};

use crate::Cluster;

pub const SECRET: &str = "a secret that is long enough to sign tokens with";
pub const CLUSTER_SECRET: &str = "another one, which only the nodes have";

/// Writes a file, and names it in the setting for the nodes that start from now on.
pub fn set_file(cluster: &mut Cluster, setting: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = cluster.dir().join(setting);
    std::fs::write(&path, content).unwrap();
    cluster.set(&format!("{setting}={}", path.display()));
    path
}

pub fn signed(claims: serde_json::Value, secret: &str) -> String {
    jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(secret.as_bytes()).unwrap(),
    )
    .unwrap()
}

/// It never expires.
pub fn token(role: &str) -> String {
    signed(serde_json::json!({ "sub": role }), SECRET)
}
