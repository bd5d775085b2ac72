//! One issuer's public keys, followed as it rotates them.

use std::time::Duration;

use geminga_proto::issuer::IssuerClient;
use geminga_proto::{Error, Result};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::tokens::signed_claims;

/// Between fetches, however many tokens have an unknown key.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// How long a token waits for a fetch. By default a handshake has ten seconds.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_WAITING: usize = 1024;
const MAX_KEYS: usize = 100;

pub struct KeySet {
    pub issuer: String,
    held: watch::Sender<Held>,
    wanted: Notify,
    places: Semaphore,
}

#[derive(Default)]
struct Held {
    keys: Vec<Key>,
    /// When the last fetch began, and why it failed if it did.
    asked_at: Option<Instant>,
    failure: Option<Error>,
}

#[derive(Deserialize)]
struct Published {
    /// Each is parsed alone, so that one of an unknown kind does not spoil the rest.
    keys: Vec<serde_json::Value>,
}

struct Key {
    id: Option<String>,
    key: DecodingKey,
}

impl Key {
    /// `None` unless it is for signatures. A shared secret that is published is no secret.
    fn parse(published: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(published).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        (signs && key.family() != AlgorithmFamily::Hmac)
            .then_some(Self { id: jwk.common.key_id, key })
    }
}

impl Held {
    fn verifies(&self, token: &str, header: &Header) -> bool {
        (self.keys.iter().filter(|it| header.kid.is_none() || it.id == header.kid))
            .any(|it| signed_claims::<IgnoredAny>(token, &it.key, header.alg).is_some())
    }
}

/// Whether the keys in an issuer's answer verify the token.
#[cfg(any(test, fuzzing))]
pub fn would_verify(answer: &[u8], token: &str) -> bool {
    let Ok(Published { keys }) = serde_json::from_slice(answer) else { return false };
    let held = Held { keys: keys.into_iter().filter_map(Key::parse).collect(), ..Held::default() };
    jsonwebtoken::decode_header(token).is_ok_and(|header| held.verifies(token, &header))
}

impl KeySet {
    /// It has no keys until it is followed.
    pub fn new(issuer: String) -> Self {
        Self {
            issuer,
            held: Default::default(),
            wanted: Notify::new(),
            places: Semaphore::new(MAX_WAITING),
        }
    }

    /// A token is refused only by keys that were fetched after it came, so a new key works at once.
    pub async fn check_signature(&self, token: &str, header: &Header) -> Result<()> {
        if self.held.borrow().verifies(token, header) {
            return Ok(());
        }
        let came_at = Some(Instant::now());
        let mut held = self.held.subscribe();
        let _place = self.places.try_acquire().map_err(|_| {
            Error::unavailable(format!(
                "the node has its limit of {MAX_WAITING} tokens that await keys"
            ))
        })?;
        self.wanted.notify_one();
        let fetched = held.wait_for(|it| it.asked_at >= came_at || it.verifies(token, header));
        match timeout(PATIENCE, fetched).await {
            Ok(Ok(held)) if held.verifies(token, header) => Ok(()),
            Ok(Ok(held)) if held.failure.is_none() => {
                Err(Error::unauthenticated("the token is not signed with a key of its issuer"))
            }
            _ => Err(Error::unavailable(
                "the node cannot fetch the keys of the token's issuer; see its log",
            )),
        }
    }

    /// Fetches the keys now, after each `interval`, and when a token needs it. Never returns.
    pub async fn follow(&self, client: &IssuerClient, interval: Duration) {
        loop {
            let asked_at = Instant::now();
            let outcome = self.fetch(client).await;
            let interval = if outcome.is_ok() { interval } else { interval.min(RETRY_INTERVAL) };
            self.held.send_modify(|held| self.record(held, asked_at, outcome));
            sleep(FETCH_PAUSE).await;
            _ = timeout(interval.saturating_sub(FETCH_PAUSE), self.wanted.notified()).await;
        }
    }

    async fn fetch(&self, client: &IssuerClient) -> Result<Vec<Key>> {
        let found = client.discover(&self.issuer).await?;
        if found.issuer.as_ref() != Some(&self.issuer) {
            let name = found.issuer.unwrap_or_default();
            return Err(Error::invalid(format!(
                "it calls itself {name:?}, and auth.oidc_issuers must spell it so"
            )));
        }
        let url = found.jwks_uri.ok_or_else(|| Error::invalid("it names no jwks_uri"))?;
        let Published { keys } = client.get(&url).await?;
        if keys.len() > MAX_KEYS {
            return Err(Error::invalid(format!("{url} is over the limit of {MAX_KEYS} keys")));
        }
        Ok(keys.into_iter().filter_map(Key::parse).collect())
    }

    /// Logs only what is new, since an outage repeats itself.
    fn record(&self, held: &mut Held, asked_at: Instant, outcome: Result<Vec<Key>>) {
        metrics::counter!("geminga_oidc_key_fetches_total").increment(1);
        let issuer = &self.issuer;
        let is_first = held.asked_at.replace(asked_at).is_none();
        match outcome {
            Ok(keys) => {
                let ids = |keys: &[Key]| Vec::from_iter(keys.iter().map(|it| it.id.clone()));
                let is_new =
                    held.failure.take().is_some() || is_first || ids(&keys) != ids(&held.keys);
                if is_new && keys.is_empty() {
                    tracing::warn!(issuer, "an issuer has no RSA, EC or Ed25519 key for signing");
                } else if is_new {
                    tracing::info!(issuer, keys = keys.len(), "fetched an issuer's keys");
                }
                held.keys = keys;
            }
            Err(error) => {
                metrics::counter!("geminga_oidc_key_fetch_failures_total").increment(1);
                if held.failure.as_ref() != Some(&error) {
                    tracing::warn!(issuer, %error, "cannot fetch an issuer's keys; any old ones stay in use");
                }
                held.failure = Some(error);
            }
        }
    }
}
