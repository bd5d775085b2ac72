//! Tokens of an OpenID Connect issuer: what they must say, its keys, and getting them.

use std::time::Instant;

use futures::future::join_all;
use geminga_client::{Client, ErrorKind, Message, OAuth2};
use geminga_cluster_tests::*;
use jsonwebtoken::Algorithm;
use serde_json::{Value, json};

use super::issuer::{AUDIENCE, CLIENT_SECRET, Issuer, Key};
use super::reload::hang_up;
use super::{bare_with, connect_with, locked, set_file, signed, start_with_app, token};
use crate::{assert_fails, nodes, run, succeeded, take};

/// One node, not yet started, that takes no other tokens.
async fn trusting_an_issuer() -> (Cluster, Issuer) {
    let mut cluster = nodes(1).set("auth.super_user_roles=root").set("metrics.public=true").build();
    let issuer = Issuer::start(&cluster, None).await.trusted_by(&mut cluster);
    (cluster, issuer)
}

/// The answer to a call that needs a super-user.
async fn answer(cluster: &Cluster, token: &str) -> (u16, String) {
    cluster.http_as(Some(token), 1, "GET", "/admin/v2/tenants", "").await.unwrap()
}

async fn check(cluster: &Cluster, token: &str, status: u16, cause: &str) {
    let answer = answer(cluster, token).await;
    assert!(answer.0 == status && answer.1.contains(cause), "{answer:?} is not {status} {cause}");
}

/// `null` removes a claim.
fn changed(mut claims: Value, changes: &Value) -> Value {
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_needs_its_issuer_an_audience_an_expiry_and_a_role() {
    let (mut cluster, issuer) = trusting_an_issuer().await;
    let stranger = Issuer::start(&cluster, None).await;
    cluster.start_all().await;
    let now = geminga_proto::unix_millis() / 1000;
    for (changes, status, cause) in [
        (json!({}), 200, "public"),
        (json!({ "aud": ["other", AUDIENCE], "nbf": now }), 200, "public"),
        (json!({ "sub": "app" }), 403, "not a super-user"),
        (json!({ "aud": "other" }), 401, "auth.oidc_audiences"),
        (json!({ "aud": null }), 401, "auth.oidc_audiences"),
        (json!({ "iss": null }), 401, "auth.oidc_issuers"),
        (json!({ "iss": format!("{}/", issuer.url) }), 401, "auth.oidc_issuers"),
        (json!({ "exp": null }), 401, "no time in `exp`"),
        (json!({ "exp": now - 60 }), 401, "expired"),
        (json!({ "nbf": now + 600 }), 401, "not valid yet"),
        (json!({ "nbf": "soon" }), 401, "no time in `nbf`"),
        (json!({ "sub": null }), 401, "no role in `sub`"),
        (json!({ "sub": "" }), 401, "is empty"),
    ] {
        let token = issuer.sign(&changed(issuer.claims("root"), &changes));
        check(&cluster, &token, status, cause).await;
    }
    let shared = signed(issuer.claims("root"), &issuer.state.lock().published[0].to_string());
    check(&cluster, &shared, 401, "RSA, EC or Ed25519").await;
    check(&cluster, &stranger.token("root"), 401, "auth.oidc_issuers").await;

    let mut pointing = stranger.state.lock().signer.clone();
    pointing.header.jku = Some(format!("{}/keys", stranger.url));
    check(&cluster, &pointing.sign(&issuer.claims("root")), 401, "a key of its issuer").await;
    assert_eq!(stranger.state.lock().key_fetches, 0);
    assert_eq!(cluster.metric(1, "geminga_sign_ins_refused_total").await, 13.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_role_and_the_leeway_can_be_set_and_each_kind_of_key_works() {
    let (mut cluster, issuer) = trusting_an_issuer().await;
    cluster.set("openIDRoleClaim=https://example.com/roles");
    cluster.set("openIDAcceptedTimeLeewaySeconds=600");
    let [rsa, mut ed, mut for_encryption] =
        [Algorithm::RS256, Algorithm::EdDSA, Algorithm::ES256].map(Key::new);
    ed.header.kid = None;
    for_encryption.public["use"] = "enc".into();
    let unknown = [json!({ "kty": "new" }), json!({ "kty": "EC", "crv": "other" })];
    let known = [&rsa, &ed, &for_encryption].map(|it| it.public.clone());
    issuer.state.lock().published = [&unknown[..], &known].concat();
    cluster.start_all().await;

    let now = geminga_proto::unix_millis() / 1000;
    let changes =
        json!({ "https://example.com/roles": ["root", "app"], "exp": now - 60, "nbf": now + 60 });
    let claims = changed(issuer.claims("somebody"), &changes);
    check(&cluster, &rsa.sign(&claims), 200, "public").await;
    check(&cluster, &ed.sign(&claims), 200, "public").await;
    check(&cluster, &for_encryption.sign(&claims), 401, "a key of its issuer").await;
    check(&cluster, &rsa.sign(&issuer.claims("root")), 401, "auth.oidc_role_claim").await;
    let long_ago = changed(claims, &json!({ "exp": now - 700 }));
    check(&cluster, &rsa.sign(&long_ago), 401, "expired").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_key_works_at_once_and_unknown_ones_cost_few_fetches() {
    let (mut cluster, issuer) = trusting_an_issuer().await;
    cluster.start_all().await;
    let old = issuer.token("root");
    check(&cluster, &old, 200, "public").await;
    issuer.rotate();
    check(&cluster, &issuer.token("root"), 200, "public").await;

    let (before, start) = (issuer.state.lock().key_fetches, Instant::now());
    join_all((0..30).map(|_| check(&cluster, &old, 401, "a key of its issuer"))).await;
    let fetches = issuer.state.lock().key_fetches - before;
    assert!((1..=1 + start.elapsed().as_secs() as usize / 2).contains(&fetches), "{fetches}");
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_outlast_an_outage_and_a_reload_but_not_their_withdrawal() {
    let (mut cluster, issuer) = trusting_an_issuer().await;
    cluster.set("auth.oidc_refresh_seconds=2");
    cluster.start_all().await;
    let old = issuer.token("root");
    check(&cluster, &old, 200, "public").await;

    issuer.state.lock().is_down = true;
    hang_up(&mut cluster, 1, "reloaded the issuers").await;
    issuer.rotate();
    check(&cluster, &issuer.token("root"), 503, "cannot fetch the keys").await;
    check(&cluster, &issuer.token("root"), 503, "cannot fetch the keys").await;
    check(&cluster, &old, 200, "public").await;
    assert!(cluster.metric(1, "geminga_oidc_key_fetch_failures_total").await >= 2.0);
    assert_eq!(cluster.log(1).matches("configuration: the answer was 503").count(), 1);

    // No token with the new key comes to prompt this.
    issuer.state.lock().is_down = false;
    eventually("the old key to go", async || (answer(&cluster, &old).await.0 == 401).then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_issuer_must_be_trusted_keep_to_https_and_know_its_own_name() {
    let (mut cluster, authority) = (locked(1), Authority::new("issuers"));
    let issuer = Issuer::start(&cluster, Some(&authority)).await.trusted_by(&mut cluster);
    let ca_file = set_file(&mut cluster, "auth.oidc_ca_file", Authority::new("other").pem());
    cluster.start_all().await;
    check(&cluster, &issuer.token("root"), 503, "cannot fetch the keys").await;
    assert!(cluster.log(1).contains("invalid peer certificate"));
    check(&cluster, &token("root"), 200, "public").await;

    let good = issuer.state.lock().description.clone();
    for (changes, cause) in [
        (json!({ "issuer": format!("{}/", issuer.url) }), "must spell it so"),
        (json!({ "jwks_uri": issuer.url.replace("https", "http") }), "without HTTPS"),
        (json!({ "jwks_uri": null }), "names no jwks_uri"),
        (json!({}), "fetched an issuer's keys"),
    ] {
        issuer.state.lock().description = changed(good.clone(), &changes);
        std::fs::write(&ca_file, authority.pem()).unwrap();
        hang_up(&mut cluster, 1, "reloaded the issuers").await;
        eventually(cause, async || cluster.log(1).contains(cause).then_some(())).await;
    }
    check(&cluster, &issuer.token("root"), 200, "public").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sdk_and_the_command_line_get_tokens_and_outlive_them() {
    let (mut cluster, authority) = (locked(2), Authority::new("issuers"));
    let issuer = Issuer::start(&cluster, Some(&authority)).await.trusted_by(&mut cluster);
    let ca_file = set_file(&mut cluster, "auth.oidc_ca_file", authority.pem());
    start_with_app(&mut cluster).await;
    bare_with(&cluster, connect_with(Some(&issuer.token("app")))).await;
    let connect = async |secret: &str| {
        let oauth2 = OAuth2::new(&issuer.url, "app", secret).audience(AUDIENCE).scope("a b");
        Client::builder(&cluster.urls()).oauth2(oauth2.trusting(authority.pem())).connect().await
    };
    let refusal = connect("wrong").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unauthenticated, "{refusal}");

    let client = connect(CLIENT_SECRET).await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    let mut consumer = subscribe(&client, "t", "s").await;
    issuer.rotate();
    // The first token has expired by the time of the third.
    eventually("two renewals", async || (issuer.state.lock().grants.len() >= 3).then_some(()))
        .await;
    producer.send(Message::new("later")).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await[0].message.payload, "later");
    assert_eq!(issuer.state.lock().grants[0]["scope"], "a b");

    let list = async |key: String| {
        let path = cluster.dir().join("key.json");
        std::fs::write(&path, format!("\u{feff}{}", key.replace('\n', "\r\n"))).unwrap();
        let mut command = cluster.command(&["topics", "list", "public/default", "--oauth2-file"]);
        run(command.arg(path).arg("--oauth2-ca-file").arg(&ca_file), b"").await
    };
    let listed = String::from_utf8(succeeded(list(issuer.key_file(CLIENT_SECRET)).await)).unwrap();
    assert!(listed.contains("public/default/t"), "{listed}");
    assert_fails(list(issuer.key_file("wrong")).await, 1, "invalid_client");
    let misshapen = list(json!(CLIENT_SECRET).to_string()).await;
    assert!(!String::from_utf8_lossy(&misshapen.stderr).contains(CLIENT_SECRET));
    assert_fails(misshapen, 2, "expected JSON");
}
