//! Tokens with which one node tells another whom it acts for. A node signs them with a key that it
//! makes at its start and publishes with its session.

use geminga_proto::transport::Bearer;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::NodeId;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};

use super::tokens::{self, Claims};
use super::{Authenticator, Caller, secret};
use crate::model::records::NodeInfo;

/// Such a token's key id is this, the node's id, a hyphen and the key's fingerprint.
const DELEGATION_PREFIX: &str = "geminga-node-";

/// The node and the key that a token says it is from. `None` for a client's own token.
pub fn issuer_of(header: &Header) -> Option<(NodeId, &str)> {
    let (node, key_id) = header.kid.as_deref()?.strip_prefix(DELEGATION_PREFIX)?.split_once('-')?;
    Some((node.parse().unwrap_or(0), key_id))
}

impl Authenticator {
    pub(super) fn verify_delegation(
        &self,
        token: &str,
        node: NodeId,
        key_id: &str,
    ) -> Result<Claims> {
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
