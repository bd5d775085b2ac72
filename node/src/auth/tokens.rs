//! JSON Web Tokens, as Pulsar makes them: the role is `sub`.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_proto::{Error, Result, check_label, unix_millis};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::secret::{Secret, read_file, read_secret};
use crate::settings::Security;

/// How long a client whose token has expired gets to come up with another.
pub const RENEWAL_TIME: Duration = Duration::from_secs(5);

/// Times are in seconds since the Unix epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claims {
    pub sub: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exp: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nbf: Option<f64>,
}

impl Claims {
    pub fn expires_at(&self) -> Option<u64> {
        self.exp.map(|seconds| (seconds * 1e3) as u64)
    }

    pub fn check_times(&self) -> Result<()> {
        check_expiry(self.expires_at())?;
        match self.nbf.is_some_and(|nbf| (nbf * 1e3) as u64 > unix_millis()) {
            true => Err(Error::unauthenticated("the token is not valid yet")),
            false => Ok(()),
        }
    }
}

pub fn malformed() -> Error {
    Error::unauthenticated("the token is not a signed JSON Web Token")
}

/// Fails from that time on, in milliseconds since the Unix epoch.
pub fn check_expiry(expires_at: Option<u64>) -> Result<()> {
    match expires_at.and_then(|at| unix_millis().checked_sub(at)).map(Duration::from_millis) {
        None => Ok(()),
        Some(since) if since < RENEWAL_TIME => Err(just_expired()),
        Some(_) => Err(Error::unauthenticated("the token has expired")),
    }
}

pub fn just_expired() -> Error {
    Error::unauthenticated("the token has just expired")
}

/// Has the SDK try again while its source of tokens may still be catching up.
pub fn allow_renewal(error: Error) -> Error {
    if error == just_expired() { Error::unavailable(error.to_string()) } else { error }
}

pub fn unsigned() -> Error {
    Error::unauthenticated("the token is not signed with this cluster's key")
}

/// Checks the signature alone. `algorithm` is the token's own word, so it fails unless it is one
/// for that kind of key.
pub fn signed_claims<T: DeserializeOwned>(
    token: &str,
    key: &DecodingKey,
    algorithm: Algorithm,
) -> Option<T> {
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    // `Claims` checks the times, to the millisecond at which open streams are ended.
    (validation.validate_exp, validation.validate_aud) = (false, false);
    jsonwebtoken::decode(token, key, &validation).ok().map(|it| it.claims)
}

pub fn verify(token: &str, key: &DecodingKey, algorithm: Algorithm) -> Result<Claims> {
    let claims: Claims = signed_claims(token, key, algorithm).ok_or_else(unsigned)?;
    claims.check_times().map(|()| claims)
}

pub struct Verifier {
    keys: Vec<DecodingKey>,
}

impl Verifier {
    /// Blocks.
    pub fn load(settings: &Security) -> Result<Self> {
        let mut keys = Vec::new();
        if let Some(path) = &settings.token_secret_file {
            // Pulsar's tools sign with the file as it is.
            let Secret { trimmed, whole } = read_secret("auth.token_secret_file", path)?;
            keys.extend([trimmed, whole].iter().flat_map(|it| DecodingKey::from_secret(it)));
        }
        if let Some(path) = &settings.token_public_key_file {
            let pem = as_pem(read_file("auth.token_public_key_file", path)?, "PUBLIC KEY");
            let parsers =
                [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
            let key = parsers
                .iter()
                .find_map(|parse| parse(&pem).ok())
                .filter(|_| !contains(&pem, b"PRIVATE"));
            keys.push(key.ok_or_else(|| not_a_key("auth.token_public_key_file", path, "public"))?);
        }
        Ok(Self { keys })
    }

    pub fn verify(&self, token: &str, algorithm: Algorithm) -> Result<Claims> {
        let mut outcomes = self.keys.iter().map(|key| verify(token, key, algorithm));
        let claims =
            outcomes.find(|it| it.as_ref().err() != Some(&unsigned())).ok_or_else(unsigned)??;
        match check_label("role", claims.sub.as_deref().unwrap_or_default()) {
            Ok(()) => Ok(claims),
            Err(error) => Err(Error::unauthenticated(format!("in the token's `sub`, {error}"))),
        }
    }
}

pub struct Signer(EncodingKey, Algorithm);

impl Signer {
    /// Blocks.
    pub fn with_secret(what: &str, path: &Path) -> Result<Self> {
        let key = EncodingKey::from_secret(&read_secret(what, path)?.trimmed);
        Ok(Self(key.map_err(|error| Error::invalid(format!("{what}: {error}")))?, Algorithm::HS256))
    }

    /// Blocks.
    pub fn with_private_key(what: &str, path: &Path) -> Result<Self> {
        let pem = as_pem(read_file(what, path)?, "PRIVATE KEY");
        let candidates = [
            (EncodingKey::from_rsa_pem(&pem), Algorithm::RS256),
            (EncodingKey::from_ec_pem(&pem), Algorithm::ES256),
            (EncodingKey::from_ec_pem(&pem), Algorithm::ES384),
            (EncodingKey::from_ed_pem(&pem), Algorithm::EdDSA),
        ];
        (candidates.into_iter().filter_map(|(key, algorithm)| Some(Self(key.ok()?, algorithm))))
            .find(|signer| signer.sign("trial", None).is_ok())
            .ok_or_else(|| not_a_key(what, path, "private"))
    }

    pub fn sign(&self, role: &str, lifetime: Option<Duration>) -> Result<String> {
        check_label("role", role)?;
        let mut claims = serde_json::json!({ "sub": role });
        if let Some(lifetime) = lifetime {
            claims["exp"] = unix_millis().div_ceil(1000).saturating_add(lifetime.as_secs()).into();
        }
        jsonwebtoken::encode(&Header::new(self.1), &claims, &self.0)
            .map_err(|error| Error::invalid(error.to_string()))
    }
}

/// Pulsar's tools write keys in DER.
fn as_pem(key: Vec<u8>, label: &str) -> Vec<u8> {
    match contains(&key, b"-----BEGIN") {
        true => key,
        false => {
            format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(key))
                .into()
        }
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn not_a_key(what: &str, path: &Path, kind: &str) -> Error {
    Error::invalid(format!(
        "{what}: {} is not an RSA, EC or Ed25519 {kind} key in PEM or DER",
        path.display()
    ))
}
