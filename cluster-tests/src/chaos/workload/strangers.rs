//! Callers who must be kept out, whatever state the nodes are in.

use geminga_client::admin::{Grant, Scope};
use geminga_client::{Admin, ErrorKind};

use super::Role;
use crate::access::ROOT;
use crate::secrets::{signed, token};

const TOPIC: &str = "plain";
const ONLOOKER: &str = "onlooker";

/// It has a grant, though not the one that it will need.
pub async fn grant_too_little(admin: &Admin) {
    admin.grant(Scope::Topic(TOPIC), ONLOOKER, Grant::CONSUME).await.unwrap();
}

pub(super) async fn run(mut role: Role) {
    let forged =
        signed(serde_json::json!({ "sub": ROOT }), "not the secret that the nodes sign with");
    let strangers = [
        ("produce without a grant", token(ONLOOKER), ErrorKind::PermissionDenied),
        ("produce with a forged token", forged, ErrorKind::Unauthenticated),
    ];
    loop {
        for (what, token, refusal) in &strangers {
            let create = role.clients.sdk.with_token(token).producer(TOPIC).create();
            role.clients.history.forbidden(what, *refusal, create).await;
        }
        let pause = role.millis(1000..4000);
        if !role.pause(pause).await {
            return;
        }
    }
}
