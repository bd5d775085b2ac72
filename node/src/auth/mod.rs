//! Who a caller is. What it may do is the broker's business; see `broker::permissions`.

mod secret;
mod tokens;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_proto::transport::Bearer;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{Metadata, NodeId};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use parking_lot::RwLock;

pub use secret::{MembershipProof, read_file};
pub use tokens::{RENEWAL_TIME, Signer, allow_renewal};

use crate::model::records::NodeInfo;
use crate::settings::Security;
use tokens::{Claims, Verifier};

/// Starts the key id of a token with which one node tells another whom it acts for.
const DELEGATION_PREFIX: &str = "geminga-node-";

#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// `None` may do anything: it is a node itself, or anybody where authentication is off.
    pub role: Option<Arc<str>>,
    /// In milliseconds since the Unix epoch.
    pub expires_at: Option<u64>,
    /// Whether it may say that its request has been forwarded already.
    pub is_trusted: bool,
}

impl Caller {
    pub fn node() -> Self {
        Self { is_trusted: true, ..Self::default() }
    }

    /// Returns when its token expires, if it ever does.
    pub async fn expiry(&self) -> Error {
        // In steps, since the wall clock may jump.
        const STEP_MILLIS: u64 = 60_000;
        let Some(expires_at) = self.expires_at else { return std::future::pending().await };
        loop {
            if let Err(error) = self.check_expiry() {
                return error;
            }
            let left = expires_at.saturating_sub(unix_millis()).min(STEP_MILLIS);
            tokio::time::sleep(Duration::from_millis(left)).await;
        }
    }

    pub fn check_expiry(&self) -> Result<()> {
        tokens::check_expiry(self.expires_at)
    }
}

pub struct Authenticator {
    is_on: bool,
    verifier: RwLock<Verifier>,
    anonymous_role: Option<Arc<str>>,
    pub delegation_key: [u8; 32],
    /// Where the other nodes' delegation keys are. Set once this node has joined.
    pub metadata: OnceLock<Metadata>,
}

impl Authenticator {
    /// Blocks.
    pub fn load(settings: &Security) -> Result<Self> {
        Ok(Self {
            is_on: settings.authenticates(),
            verifier: Verifier::load(settings)?.into(),
            anonymous_role: settings.anonymous_role.as_deref().map(Arc::from),
            delegation_key: rand::random(),
            metadata: OnceLock::new(),
        })
    }

    /// Reads the keys that verify tokens again. Whoever is already identified stays so. Blocks.
    pub fn reload(&self, settings: &Security) -> Result<()> {
        let verifier = Verifier::load(settings)?;
        *self.verifier.write() = verifier;
        Ok(())
    }

    /// A token counts before a certificate. One that is wrong never falls back to anything else.
    pub fn identify(
        &self,
        token: Option<&[u8]>,
        certified_role: Option<&Arc<str>>,
    ) -> Result<Caller> {
        if !self.is_on {
            return Ok(Caller::node());
        }
        let Some(token) = token else {
            let role = certified_role.or(self.anonymous_role.as_ref()).cloned();
            let missing =
                || Error::unauthenticated("this node needs a token or a client certificate");
            return Ok(Caller { role: Some(role.ok_or_else(missing)?), ..Caller::default() });
        };
        let token = str::from_utf8(token.trim_ascii()).map_err(|_| tokens::malformed())?;
        let header = jsonwebtoken::decode_header(token).map_err(|_| tokens::malformed())?;
        let delegator = header
            .kid
            .as_deref()
            .and_then(|id| id.strip_prefix(DELEGATION_PREFIX)?.split_once('-'));
        let (claims, is_trusted) = match delegator {
            Some((node, key_id)) => {
                (self.verify_delegation(token, node.parse().unwrap_or(0), key_id)?, true)
            }
            None => (self.verifier.read().verify(token, header.alg)?, false),
        };
        let expires_at = claims.exp.map(|seconds| (seconds * 1e3) as u64);
        Ok(Caller { role: claims.sub.map(Arc::from), expires_at, is_trusted })
    }

    /// The same, from an `Authorization` header.
    pub fn identify_by_header(
        &self,
        header: Option<&[u8]>,
        certified_role: Option<&Arc<str>>,
    ) -> Result<Caller> {
        let token = header.filter(|_| self.is_on).map(|header| {
            bearer_token(header)
                .ok_or_else(|| Error::unauthenticated("expected `Authorization: Bearer TOKEN`"))
        });
        self.identify(token.transpose()?, certified_role)
    }

    fn verify_delegation(&self, token: &str, node: NodeId, key_id: &str) -> Result<Claims> {
        let metadata = self.metadata.get();
        let key = match metadata.filter(|it| it.me().member.node != node) {
            None => Some(self.delegation_key.to_vec()),
            Some(metadata) => {
                let info =
                    metadata.session_of(node).and_then(|session| metadata.session_data(session));
                info.map(|info| NodeInfo::from_stored(&info))
                    .transpose()?
                    .map(|info| info.delegation_key)
            }
        };
        // This replica may not have seen that node's latest start.
        let key = key
            .filter(|key| secret::fingerprint(key) == key_id)
            .and_then(|key| DecodingKey::from_secret(&key).ok());
        let key = key.ok_or_else(|| {
            Error::unavailable(format!("node {node} has no session with that key"))
        })?;
        tokens::verify(token, &key, Algorithm::HS256)
    }

    /// A token that makes any node treat its bearer as `caller`, until this node restarts. `None`
    /// where authentication is off.
    pub fn delegate(&self, caller: &Caller) -> Option<String> {
        let node = self.metadata.get().filter(|_| self.is_on)?.me().member.node;
        let mut header = Header::new(Algorithm::HS256);
        header.kid = Some(format!(
            "{DELEGATION_PREFIX}{node}-{}",
            secret::fingerprint(&self.delegation_key)
        ));
        let claims = Claims {
            sub: caller.role.as_deref().map(str::to_owned),
            exp: caller.expires_at.map(|millis| millis as f64 / 1e3),
            nbf: None,
        };
        let token = EncodingKey::from_secret(&self.delegation_key)
            .and_then(|key| jsonwebtoken::encode(&header, &claims, &key));
        Some(token.expect("HS256 takes a key of this size"))
    }

    pub fn bearer_for(&self, caller: &Caller) -> Bearer {
        self.delegate(caller)
            .map_or_else(Bearer::default, |token| Bearer::new(move || token.clone()))
    }
}

fn bearer_token(header: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = header.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then_some(token)
}
