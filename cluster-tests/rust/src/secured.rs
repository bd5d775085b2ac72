//! TLS, tokens and grants. The client cannot present a certificate, or look up over HTTPS.

use anyhow::{Context, Result};
use pulsar::{PulsarBuilder, SubType, TokioExecutor};
use serde_json::{Value, json};

use crate::check::{eventually, refused};
use crate::client_log;
use crate::env::{Env, anonymous, setting, token};
use crate::messages::{expect, keyed, numbers, send, take};
use crate::scenario::{Scenario, group};

pub const GROUP: &[Scenario] = group![
    grants_decide,
    topic_grant_covers_only_its_partitions,
    no_credentials_are_refused,
    forged_token_is_refused,
    untrusted_broker_is_refused,
];

const UNAUTHORIZED: &str = "AuthorizationError";

fn trusting() -> Result<PulsarBuilder<TokioExecutor>> {
    Ok(anonymous(None)?.with_certificate_chain_file(setting("CA_FILE")?)?)
}

async fn as_app(env: Env) -> Result<Env> {
    Ok(Env { client: trusting()?.with_auth(token(setting("APP_TOKEN")?)).build().await?, ..env })
}

async fn grants_decide(env: Env) -> Result<()> {
    let env = as_app(env).await?;
    refused(env.producer().await, UNAUTHORIZED);

    env.on_namespace("POST", "permissions/app", json!(["produce"]))?;
    let mut producer = env.producer().await?;
    refused(env.subscribe(SubType::Exclusive).await, UNAUTHORIZED);

    env.on_namespace("POST", "permissions/app", json!(["produce", "consume"]))?;
    let mut consumer = env.subscribe(SubType::Exclusive).await?;
    send(&mut producer, ["secret"]).await?;
    expect(&mut consumer, &["secret"]).await?;

    env.on_namespace("DELETE", "permissions/app", Value::Null)?;
    // It takes a moment to reach every node, and meanwhile ends the connection.
    eventually("the revocation to take hold", async || {
        Ok(env.producer().await.is_err_and(|error| error.to_string().contains(UNAUTHORIZED)))
    })
    .await
}

async fn topic_grant_covers_only_its_partitions(env: Env) -> Result<()> {
    let env = as_app(env).await?;
    env.on_topic("PUT", "partitions", json!(3))?;
    env.on_topic("POST", "permissions/app", json!(["produce", "consume"]))?;
    let mut consumer = env.subscribe(SubType::Shared).await?;
    send(&mut env.producer().await?, (0..9).map(|n| keyed(n, n))).await?;
    assert_eq!(numbers(&take(&mut consumer, 9).await?), Vec::from_iter(0..9));
    refused(env.beside("other").producer().await, UNAUTHORIZED);
    Ok(())
}

async fn no_credentials_are_refused(_: Env) -> Result<()> {
    expect_failed_handshake(trusting()?, "AuthenticationError").await
}

/// The super-user's claims, under the signature of another token.
async fn forged_token_is_refused(_: Env) -> Result<()> {
    let (admin, app) = (setting("ADMIN_TOKEN")?, setting("APP_TOKEN")?);
    let (claims, _) = admin.rsplit_once('.').context("not a token")?;
    let (_, signature) = app.rsplit_once('.').context("not a token")?;
    let forger = trusting()?.with_auth(token(format!("{claims}.{signature}")));
    expect_failed_handshake(forger, "AuthenticationError").await
}

async fn untrusted_broker_is_refused(_: Env) -> Result<()> {
    let wary = anonymous(None)?.with_auth(token(setting("APP_TOKEN")?));
    expect_failed_handshake(wary, "UnknownIssuer").await
}

/// The client's error says only that it could not connect; the reason is in its log.
async fn expect_failed_handshake(client: PulsarBuilder<TokioExecutor>, reason: &str) -> Result<()> {
    assert!(client.build().await.is_err(), "the client connected");
    assert!(client_log::contains(reason), "the client did not log {reason}");
    Ok(())
}
