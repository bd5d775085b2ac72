//! OpenID Connect: the issuers whose tokens are taken, and what such a token must say.

use std::sync::Arc;

use futures::future::join_all;
use geminga_proto::issuer::IssuerClient;
use geminga_proto::{Error, Result, check_label, tls};
use jsonwebtoken::{AlgorithmFamily, Header};
use serde_json::{Map, Value};

use super::key_set::KeySet;
use super::secret::read_file;
use super::tokens::Claims;
use crate::settings::Oidc;

const CA_SETTING: &str = "auth.oidc_ca_file";

pub struct Issuers {
    key_sets: Vec<Arc<KeySet>>,
    client: IssuerClient,
    settings: Oidc,
}

impl Issuers {
    /// Calls no issuer. Those that `old` has too keep their keys, since they may be down. Blocks.
    pub fn load(settings: &Oidc, old: Option<&Self>) -> Result<Self> {
        let roots = match &settings.ca_file {
            Some(path) => (tls::certificates(&read_file(CA_SETTING, path)?).and_then(tls::roots))
                .map_err(|error| error.context(CA_SETTING))?,
            None => tls::system_roots(),
        };
        let key_set = |issuer: &String| {
            let same = old.and_then(|old| old.key_set_of(issuer));
            same.cloned().unwrap_or_else(|| Arc::new(KeySet::new(issuer.clone())))
        };
        Ok(Self {
            key_sets: settings.issuers.iter().map(key_set).collect(),
            client: IssuerClient::new(roots)?,
            settings: settings.clone(),
        })
    }

    /// Never returns.
    pub async fn follow_keys(&self) {
        let each = self.key_sets.iter().map(|it| it.follow(&self.client, self.settings.refresh));
        join_all(each).await;
    }

    /// `None` if the token names none of these issuers. Nothing else in it says where keys are.
    pub async fn verify(&self, token: &str, header: &Header) -> Result<Option<Claims>> {
        let said: Map<String, Value> =
            jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap_or_default();
        let issuer = said.get("iss").and_then(Value::as_str);
        let Some(key_set) = issuer.and_then(|it| self.key_set_of(it)) else { return Ok(None) };
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(Error::unauthenticated(
                "an issuer's token must be signed with an RSA, EC or Ed25519 key",
            ));
        }
        // First, so that a token which is no good anyway never has keys fetched.
        let claims = check_claims(&self.settings, &said)?;
        drop(said);
        key_set.check_signature(token, header).await.map(|()| Some(claims))
    }

    fn key_set_of(&self, issuer: &str) -> Option<&Arc<KeySet>> {
        self.key_sets.iter().find(|it| it.issuer == issuer)
    }
}

pub(super) fn check_claims(settings: &Oidc, said: &Map<String, Value>) -> Result<Claims> {
    let Oidc { audiences, role_claim, leeway, .. } = settings;
    let is_ours = |audience: &Value| audiences.iter().any(|it| audience == it);
    if !one_or_many(said.get("aud")).iter().any(is_ours) {
        return Err(Error::unauthenticated("the token's `aud` is not in auth.oidc_audiences"));
    }
    // Of a list, Pulsar takes the first too.
    let role = one_or_many(said.get(role_claim)).first().and_then(Value::as_str);
    let role = role.ok_or_else(|| {
        Error::unauthenticated(format!(
            "the token has no role in `{role_claim}` (auth.oidc_role_claim)"
        ))
    })?;
    check_label("role", role).map_err(|error| {
        Error::unauthenticated(format!("in the token's `{role_claim}`, {error}"))
    })?;
    let time = |name: &str| {
        let missing = || Error::unauthenticated(format!("the token has no time in `{name}`"));
        said.get(name).and_then(Value::as_f64).ok_or_else(missing)
    };
    let nbf = said.contains_key("nbf").then(|| time("nbf")).transpose()?;
    let claims = Claims {
        sub: Some(role.to_owned()),
        exp: Some(time("exp")? + leeway.as_secs_f64()),
        nbf: nbf.map(|it| it - leeway.as_secs_f64()),
    };
    claims.check_times().map(|()| claims)
}

fn one_or_many(claim: Option<&Value>) -> &[Value] {
    match claim {
        Some(Value::Array(many)) => many,
        Some(one) => std::slice::from_ref(one),
        None => &[],
    }
}
