//! OAuth 2.0's client credentials grant: getting a token from an issuer, and the next in time.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use geminga_proto::issuer::{IssuerClient, is_issuer_url};
use geminga_proto::transport::Bearer;
use geminga_proto::{Error, Result, unix_millis};
use serde::Deserialize;
use tokio::sync::watch;

use crate::Tls;

/// For a token whose issuer does not say how long it lasts.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
/// The steady clock stands still while the machine sleeps, so the wall clock is read this often.
const CLOCK_STEP: Duration = Duration::from_secs(2);
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// How to get tokens from an OpenID Connect issuer, by the client credentials grant.
#[derive(Clone)]
pub struct OAuth2 {
    issuer_url: String,
    client_id: String,
    client_secret: String,
    audience: Option<String>,
    scope: Option<String>,
    trust: Tls,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    expires_in: Option<Seconds>,
}

/// Some issuers put the number in quotes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Seconds {
    Number(u32),
    Text(String),
}

struct Token {
    text: String,
    /// In milliseconds since the Unix epoch.
    renew_at: u64,
}

impl OAuth2 {
    /// Names the issuer and the client's credentials there. `issuer_url` is where
    /// `/.well-known/openid-configuration` is found.
    pub fn new(
        issuer_url: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<String>,
    ) -> Self {
        Self {
            issuer_url: issuer_url.into(),
            client_id: client_id.into(),
            client_secret: client_secret.into(),
            audience: None,
            scope: None,
            trust: Tls::default(),
        }
    }

    /// Sets the audience that the tokens are requested for.
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.audience = Some(audience.into());
        self
    }

    /// Sets the scopes to ask for, separated by spaces.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Trusts these certificates for the issuer, in PEM, instead of the system's.
    pub fn trusting(mut self, authorities: impl Into<Vec<u8>>) -> Self {
        self.trust = self.trust.trusting(authorities);
        self
    }

    /// Gets the first token. Later ones are fetched for as long as a clone of the result is left.
    #[doc(hidden)]
    pub async fn sign_in(self) -> Result<Bearer> {
        if !is_issuer_url(&self.issuer_url) {
            return Err(Error::invalid("the issuer must be a URL such as https://id.example.com"));
        }
        let client = IssuerClient::new(self.trust.roots().await?)?;
        let (sender, token) = watch::channel(self.fetch(&client).await?);
        tokio::spawn(async move {
            tokio::select! {
                () = self.keep_renewing(&client, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Ok(Bearer::new(move || token.borrow().text.clone()))
    }

    async fn keep_renewing(&self, client: &IssuerClient, token: &watch::Sender<Token>) {
        let backoff = ExponentialBuilder::new().with_min_delay(MIN_PAUSE).with_max_delay(MAX_PAUSE);
        loop {
            let renew_at = token.borrow().renew_at;
            while let Some(left @ 1..) = renew_at.checked_sub(unix_millis()) {
                tokio::time::sleep(Duration::from_millis(left).min(CLOCK_STEP)).await;
            }
            for pause in backoff.with_jitter().without_max_times().build() {
                match self.fetch(client).await {
                    Ok(next) => {
                        token.send_replace(next);
                        break;
                    }
                    Err(error) => tracing::warn!(%error, "cannot renew the token"),
                }
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn fetch(&self, client: &IssuerClient) -> Result<Token> {
        let endpoint = (client.discover(&self.issuer_url).await?.token_endpoint)
            .ok_or_else(|| Error::invalid(format!("{} has no token_endpoint", self.issuer_url)))?;
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", self.client_id.as_str()),
            ("client_secret", self.client_secret.as_str()),
        ];
        form.extend(self.audience.as_deref().map(|it| ("audience", it)));
        form.extend(self.scope.as_deref().map(|it| ("scope", it)));
        let granted: Granted = client.post(&endpoint, &form).await?;
        let seconds = granted.expires_in.and_then(|it| match it {
            Seconds::Number(number) => Some(number),
            Seconds::Text(text) => text.parse().ok(),
        });
        let lifetime = seconds.map_or(ASSUMED_LIFETIME, |it| Duration::from_secs(it.into()));
        // The other half is for outlasting an issuer that is down.
        let renew_at = unix_millis() + (lifetime / 2).max(MIN_PAUSE).as_millis() as u64;
        Ok(Token { text: granted.access_token, renew_at })
    }
}
