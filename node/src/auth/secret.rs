//! Secrets in files, and the one that nodes share.

use std::path::Path;

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use geminga_proto::transport::Bearer;
use geminga_proto::{Error, Result};

use super::after_scheme;
use crate::model::text;

/// A shorter one could be guessed from a token.
const ADVISED_BYTES: usize = 32;
const MEMBERSHIP: &[u8] = b"geminga cluster membership";

/// A token, a certificate or a key, in UTF-8 if it is text. `what` is the setting or flag that
/// names the file. Blocks.
pub fn read_file(what: &str, path: &Path) -> Result<Vec<u8>> {
    read_bytes(what, path).map(|bytes| text::to_utf8(&bytes))
}

fn read_bytes(what: &str, path: &Path) -> Result<Vec<u8>> {
    // Pulsar's settings may hold the key itself in this form, and it must not be echoed.
    if path.to_string_lossy().starts_with("data:") {
        return Err(Error::invalid(format!("{what} must name a file, not hold a key")));
    }
    std::fs::read(path)
        .map_err(|error| Error::invalid(format!("{what}: {}: {error}", path.display())))
}

pub struct Secret {
    /// Text is without its line ending and any byte order mark. A binary key is whole, since it may
    /// well end in a line feed's byte.
    pub trimmed: Vec<u8>,
    /// The file's bytes as they are.
    pub whole: Vec<u8>,
}

/// Blocks.
pub fn read_secret(what: &str, path: &Path) -> Result<Secret> {
    // Not decoded, since random bytes may also begin as UTF-16 does.
    let whole = read_bytes(what, path)?;
    let trimmed: Vec<u8> = match str::from_utf8(&whole) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into(),
        Err(_) => whole.clone(),
    };
    if trimmed.is_empty() {
        return Err(Error::invalid(format!("{what}: {} is empty", path.display())));
    }
    if trimmed.len() < ADVISED_BYTES {
        tracing::warn!(
            "{what} has a secret of under {ADVISED_BYTES} bytes, which could be guessed"
        );
    }
    Ok(Secret { trimmed, whole })
}

/// Tells keys apart, and gives nothing of them away.
pub fn fingerprint(key: &[u8]) -> String {
    let tag = hmac::sign(&Key::new(HMAC_SHA256, key), b"fingerprint");
    tag.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What every call to a peer port carries. It is derived from `cluster.secret_file`, so that the
/// secret itself, which may also sign tokens, is never sent.
#[derive(Clone)]
pub struct MembershipProof(Key);

impl MembershipProof {
    /// Blocks.
    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self(Key::new(HMAC_SHA256, &read_secret("cluster.secret_file", path)?.trimmed)))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        hmac::verify(&self.0, MEMBERSHIP, hmac::sign(&other.0, MEMBERSHIP).as_ref()).is_ok()
    }

    pub fn bearer(&self) -> Bearer {
        let proof = URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, MEMBERSHIP));
        Bearer::new(move || proof.clone())
    }

    /// Checks an `Authorization` header, in constant time.
    pub fn check(&self, header: Option<&[u8]>) -> Result<()> {
        let proof = header.and_then(|it| URL_SAFE_NO_PAD.decode(after_scheme(it, "Bearer ")?).ok());
        hmac::verify(&self.0, MEMBERSHIP, &proof.unwrap_or_default()).map_err(|_| {
            Error::unauthenticated("the caller does not have this cluster's cluster.secret_file")
        })
    }
}
