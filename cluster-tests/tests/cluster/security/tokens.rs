//! Keys, expiry and renewal.

use std::sync::Arc;

use futures::future::try_join_all;
use geminga_client::admin::{Grant, Scope};
use geminga_client::{AccessMode, Client, ErrorKind, Message, Producer};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command, Nothing};
use geminga_proto::transport::{Bearer, Dialer};
use geminga_proto::v1;
use parking_lot::Mutex;
use rcgen::{KeyPair, PublicKeyData};

use super::issuer::Issuer;
use super::passwords::{ROOT_PASSWORD, users};
use super::{
    bare_with, connect_with, locked, set_file, signed, start_with_app, token, token_for_seconds,
};
use crate::{assert_fails, nodes, run, succeeded};

#[tokio::test(flavor = "multi_thread")]
async fn expiry_ends_open_streams_unless_the_client_has_another_token() {
    check_expiry_and_renewal(usize::MAX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_call_in_a_shared_stream_has_its_own_token() {
    check_expiry_and_renewal(0).await;
}

#[tokio::test]
async fn a_shared_stream_lends_its_token_to_no_call() {
    let mut cluster = locked(1);
    start_with_app(&mut cluster).await;
    let tokens = Arc::new(Mutex::new(token("app")));
    let source = tokens.clone();
    let client = Client::builder(&cluster.urls()).token_source(move || source.lock().clone());
    let client = client.own_streams(0).connect().await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    let _others = fill_shared_streams(&client).await;

    *tokens.lock() = token("looker");
    let root = client.with_token(token("root")).admin();
    root.grant(Scope::Topic("t"), "looker", Grant::CONSUME).await.unwrap();
    let refusal = client.producer("t").create().await.err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied, "{refusal}");
    producer.send(Message::new("")).await.unwrap();
    let (_, metrics) =
        cluster.http_as(Some(&token("root")), 1, "GET", "/metrics", "").await.unwrap();
    assert!(metrics.lines().any(|it| it == "geminga_shared_produce_calls_total 6"));
}

/// So that later calls find each open.
async fn fill_shared_streams(client: &Client) -> Vec<Producer> {
    try_join_all((0..4).map(|_| client.producer("other").create())).await.unwrap()
}

async fn check_expiry_and_renewal(own_streams: usize) {
    let mut cluster = locked(1);
    start_with_app(&mut cluster).await;
    let renewing = Client::builder(&cluster.urls()).token_source(|| token_for_seconds("app", 1));
    let renewing = renewing.own_streams(own_streams).connect().await.unwrap();
    let _others = fill_shared_streams(&renewing).await;
    let exclusive = |client: &Client, mode| client.producer("t").access_mode(mode).create();
    let producer = exclusive(&renewing, AccessMode::Exclusive).await.unwrap();
    let standby = exclusive(&renewing.with_token(token("app")), AccessMode::WaitForExclusive);
    let mut fixed =
        subscribe(&renewing.with_token(token_for_seconds("app", 4)), "quiet", "s").await;

    let mut sent = Vec::new();
    let publish = async {
        loop {
            sent.push(producer.send(Message::new(sent.len().to_string())).await.unwrap());
        }
    };
    let error = tokio::select! {
        _ = publish => unreachable!(),
        _ = standby => panic!("a renewal cost the producer its place"),
        ended = in_time("the expiry", fixed.receive()) => ended.unwrap_err(),
    };
    assert!(
        error.kind() == ErrorKind::Unauthenticated && error.to_string().contains("expired"),
        "{error}"
    );
    producer.close().await.unwrap();
    let mut reader = subscribe(&renewing.with_token(token("app")), "t", "s").await;
    assert_stored_once(&sent, &crate::take(&mut reader, sent.len()).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pulsar_connection_is_asked_to_renew_and_otherwise_closed() {
    let mut cluster = locked(1);
    start_with_app(&mut cluster).await;
    let connect = async |auth_refresh| {
        let features = Some(pulsar::connect::Features { auth_refresh, ..Default::default() });
        bare_with(
            &cluster,
            pulsar::Connect { features, ..connect_with(Some(&token_for_seconds("app", 3))) },
        )
        .await
    };
    let answer = |token: String| {
        let response =
            Some(pulsar::AuthData { method: Some("token".into()), data: Some(token.into()) });
        Command::AuthResponse(pulsar::AuthResponse { response, ..Default::default() })
    };
    let renew = async |bare: &mut Bare, token: String| {
        assert!(matches!(bare.next().await, Some(Command::AuthChallenge(_))));
        bare.send(answer(token)).await;
    };
    let (mut unable, mut silent) = (connect(None).await, connect(Some(true)).await);
    let mut good = connect(Some(true)).await;
    let mut stale = connect(Some(true)).await;
    let mut impostor = connect(Some(true)).await;
    let mut stuck = connect(Some(true)).await;
    renew(&mut good, token_for_seconds("app", -1)).await;
    renew(&mut good, token("app")).await;
    renew(&mut stale, token_for_seconds("app", -60)).await;
    renew(&mut impostor, token("root")).await;
    // Answers that have only just expired, however many, do not stretch the time for a renewal.
    let mut challenges = 0;
    while stuck.next().await.is_some() {
        challenges += 1;
        assert!(challenges <= 10);
        stuck.send(answer(token_for_seconds("app", -1))).await;
    }
    assert!(challenges > 1);
    assert!(matches!(silent.next().await, Some(Command::AuthChallenge(_))));
    for closed in [&mut unable, &mut stale, &mut impostor, &mut silent] {
        assert_eq!(closed.next().await, None);
    }
    good.send(Command::Ping(Nothing {})).await;
    assert!(matches!(good.next().await, Some(Command::Pong(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_public_key_verifies_tokens_and_is_no_secret_to_sign_with() {
    for (algorithm, is_der) in
        [(&rcgen::PKCS_ECDSA_P256_SHA256, true), (&rcgen::PKCS_ED25519, false)]
    {
        let key = KeyPair::generate_for(algorithm).unwrap();
        let mut cluster = nodes(1).set("auth.super_user_roles=root").build();
        let public =
            if is_der { key.subject_public_key_info() } else { key.public_key_pem().into() };
        set_file(&mut cluster, "auth.token_public_key_file", public);
        cluster.start_all().await;
        let private = cluster.dir().join("private");
        std::fs::write(
            &private,
            if is_der { key.serialize_der() } else { key.serialize_pem().into() },
        )
        .unwrap();
        let mut create = cluster.command(&[
            "tokens",
            "create",
            "--subject",
            "root",
            "--expires-in",
            "1h",
            "--private-key-file",
        ]);
        let token = String::from_utf8(succeeded(run(create.arg(private), b"").await)).unwrap();

        let status = async |token: &str| {
            run(&mut cluster.command(&["cluster", "status", "--token", token]), b"").await
        };
        succeeded(status(&token).await);
        let forged = signed(serde_json::json!({ "sub": "root" }), &key.public_key_pem());
        assert_fails(status(&forged).await, 1, "not signed with this cluster's key");
    }
}

/// Pulsar's tools make such keys, and one in 256 ends like this.
#[tokio::test]
async fn a_binary_secret_keeps_a_last_byte_that_looks_like_a_line_feed() {
    let secret = [&[0xff; 31][..], b"\n"].concat();
    let mut cluster = nodes(1).set("auth.super_user_roles=root").build();
    set_file(&mut cluster, "auth.token_secret_file", &secret);
    cluster.start_all().await;
    let claims = serde_json::json!({ "sub": "root" });
    let key = jsonwebtoken::EncodingKey::from_secret(&secret).unwrap();
    let token = jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap();
    assert_eq!(
        cluster.http_as(Some(&token), 1, "GET", "/admin/v2/tenants", "").await.unwrap().0,
        200
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_was_opened_in_time_gets_nothing_done_after_the_expiry() {
    let mut cluster = locked(1);
    let root = start_with_app(&mut cluster).await;
    let expiring = token_for_seconds("app", 2);
    let app = Client::builder(&cluster.urls()).token(&expiring);
    let bearer = Bearer::new(move || expiring.clone());
    let app = app.connect().await.unwrap().admin();
    let late = futures::stream::once(async move {
        while app.list_topics("public/default").await.is_ok() {}
        let subscription = Some(v1::SubscriptionOptions { name: "s".into(), ..Default::default() });
        let open =
            v1::subscribe_request::Open { topic: "t".into(), subscription, ..Default::default() };
        v1::SubscribeRequest { request: Some(v1::subscribe_request::Request::Open(open)) }
    });
    let channel = Dialer { bearer, ..Dialer::default() }.dial(&cluster.url(1)).unwrap();
    let refusal =
        v1::messaging_client::MessagingClient::new(channel).subscribe(late).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
    assert_eq!(root.list_topics("public/default").await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_asks_for_a_token_or_a_password() {
    let mut cluster = locked(1);
    let issuer = Issuer::start(&cluster, None).await.trusted_by(&mut cluster);
    set_file(&mut cluster, "auth.basic_file", users());
    start_with_app(&mut cluster).await;
    let mut browser = crate::python("console.py");
    browser.args([
        &cluster.http_url(1),
        "locked",
        &token("root"),
        &issuer.token("app"),
        ROOT_PASSWORD,
    ]);
    crate::succeeded(browser.output().await.unwrap());
}
