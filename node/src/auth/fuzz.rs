//! What must hold of credentials, whatever a stranger sends or a file or an issuer holds.

use std::net::IpAddr;
use std::path::Path;

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use geminga_proto::{Result, check_label, unix_millis};
use serde_json::{Map, Value, json};

use super::key_set::would_verify;
use super::{Authenticator, Caller, MembershipProof, htpasswd, oidc, secret};
use crate::settings::{Oidc, Security};

pub const SECRET: &[u8] = b"a secret for the fuzzer, and nothing else";
pub const USERS: &[u8] = b"app:$apr1$x7Qa$xjsIXQ5Ldg3anlJXq050C.\n";
const PASSWORD: &str = "app:123456";
const DELEGATION_KEY: [u8; 32] = [7; 32];
const CLAIMS: &[u8] = br#"{"sub":"app"}"#;

fn token<S: AsRef<[u8]>>(header: &Value, claims: &[u8], sign: impl Fn(&[u8]) -> S) -> String {
    let header = URL_SAFE_NO_PAD.encode(header.to_string());
    let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(claims));
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(sign(signed.as_bytes())))
}

fn clients_token(claims: &[u8]) -> String {
    token(&json!({ "alg": "HS256" }), claims, |it| hmac::sign(&Key::new(HMAC_SHA256, SECRET), it))
}

fn forwarded_token(claims: &[u8]) -> String {
    let key_id = format!("geminga-node-1-{}", secret::fingerprint(&DELEGATION_KEY));
    let key = Key::new(HMAC_SHA256, &DELEGATION_KEY);
    token(&json!({ "alg": "HS256", "kid": key_id }), claims, |it| hmac::sign(&key, it))
}

/// Every header that names the role `app`, with whether it is a node's.
fn genuine() -> [(String, bool); 3] {
    [
        (format!("Bearer {}", clients_token(CLAIMS)), false),
        (format!("Bearer {}", forwarded_token(CLAIMS)), true),
        (format!("Basic {}", STANDARD.encode(PASSWORD)), false),
    ]
}

/// But for its scheme's case, and white space.
fn is_same(header: &[u8], genuine: &str) -> bool {
    let (scheme, proof) = genuine.split_once(' ').unwrap();
    header.split_at_checked(scheme.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(scheme.as_bytes()) && rest.trim_ascii() == proof.as_bytes()
    })
}

/// A node's two ways in. It has no issuers, so it calls nobody.
pub struct Gate {
    clients: Authenticator,
    peers: MembershipProof,
}

impl Gate {
    /// The files hold [`SECRET`] and [`USERS`].
    pub fn load(secret: &Path, users: &Path) -> Self {
        let settings = Security {
            token_secret_file: Some(secret.into()),
            basic_file: Some(users.into()),
            ..Security::default()
        };
        let mut clients = Authenticator::load(&settings).unwrap();
        clients.delegation_key = DELEGATION_KEY;
        Self { clients, peers: MembershipProof::load(secret).unwrap() }
    }

    fn identify(&self, header: &[u8]) -> Result<Caller> {
        // A host that has given a wrong password would have to wait.
        let host = IpAddr::from(rand::random::<[u8; 16]>());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(self.clients.identify_by_header(Some(header), host, None))
    }

    /// A genuine `Authorization` header is accepted, and one whose proof is changed never is.
    pub fn header(&self, input: &[u8]) {
        let genuine = genuine();
        match self.identify(input) {
            Ok(caller) => {
                let (_, is_node) = genuine.iter().find(|(it, _)| is_same(input, it)).unwrap();
                assert_eq!((caller.role.as_deref(), caller.is_trusted), (Some("app"), *is_node));
            }
            Err(error) => assert!(genuine.iter().all(|(it, _)| it.as_bytes() != input), "{error}"),
        }
        let proof = self.peers.bearer().header().unwrap();
        match self.peers.check(Some(input)) {
            Ok(()) => assert!(is_same(input, &proof)),
            Err(error) => assert!(proof.as_bytes() != input, "{error}"),
        }
    }

    pub fn header_seeds(&self) -> Vec<Vec<u8>> {
        let of_clients = genuine().into_iter().map(|(header, _)| header);
        of_clients.chain(self.peers.bearer().header()).map(String::into_bytes).collect()
    }

    /// Whatever claims are signed, a client has a role and no node's rights, and no token has expired.
    pub fn claims(&self, input: &[u8]) {
        let start = unix_millis();
        let is_role = |role: Option<&str>| role.is_some_and(|it| check_label("role", it).is_ok());
        for (token, is_node) in [(clients_token(input), false), (forwarded_token(input), true)] {
            let Ok(caller) = self.identify(format!("Bearer {token}").as_bytes()) else { continue };
            assert!(caller.is_trusted == is_node && (is_node || is_role(caller.role.as_deref())));
            assert!(caller.expires_at.is_none_or(|it| it > start));
        }
        let settings = Oidc { audiences: vec!["geminga".into()], ..Oidc::default() };
        if let Ok(said) = serde_json::from_slice::<Map<String, Value>>(input)
            && let Ok(claims) = oidc::check_claims(&settings, &said)
        {
            assert!(said["aud"].to_string().contains(r#""geminga""#));
            assert!(is_role(claims.sub.as_deref()) && claims.expires_at() > Some(start));
        }
    }
}

pub fn claims_seeds() -> Vec<Vec<u8>> {
    [
        r#"{"sub":"app","aud":"geminga","exp":9000000000,"nbf":1000.5}"#,
        r#"{"sub":["app"],"aud":["other","geminga"],"exp":9e9}"#,
        r#"{"sub":null}"#,
    ]
    .map(Vec::from)
    .into()
}

/// An htpasswd file that is accepted has only roles and hashes that are quick enough, whatever its
/// line endings.
pub fn users(input: &[u8]) {
    let Ok(users) = htpasswd::parse(input) else { return };
    assert!(users.iter().all(|(name, it)| check_label("role", name).is_ok() && it.cost() <= 14));
    let lines = Vec::from_iter(input.split(|&it| it == b'\n'));
    assert!(htpasswd::parse(&lines.join(&b"\r\n"[..])).is_ok_and(|it| it == users));
    let first_quick = users.iter().filter(|(_, it)| it.cost() <= 4).min_by_key(|(name, _)| *name);
    assert!(first_quick.is_none_or(|(_, it)| !it.is_of(b"nobody's password")));
}

pub fn users_seeds() -> Vec<Vec<u8>> {
    let bcrypt =
        "# ours\nb:$2y$04$abcdefghijklmnopqrstuuXAutPB84CF582YWQzh1hg.eqRVG0y9y:the till\n";
    vec![USERS.to_vec(), [bcrypt.as_bytes(), USERS].concat()]
}

fn issuers_key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[9; 32]).unwrap()
}

/// No set of keys verifies a signature that is of something else, nor one by a secret that it publishes.
pub fn key_set(input: &[u8]) {
    let signature = issuers_key().sign(b"something else");
    for algorithm in ["EdDSA", "ES256", "RS256"] {
        let forged = token(&json!({ "alg": algorithm }), CLAIMS, |_| &signature);
        assert!(!would_verify(input, &forged));
    }
    assert!(!would_verify(input, &clients_token(CLAIMS)));
}

pub fn key_set_seeds() -> Vec<Vec<u8>> {
    let encode = |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes);
    let pair = issuers_key();
    let own = json!({ "kty": "OKP", "crv": "Ed25519", "kid": "k", "use": "sig", "x": URL_SAFE_NO_PAD.encode(pair.public_key()) });
    let others = [
        json!({ "kty": "oct", "k": encode(SECRET) }),
        json!({ "kty": "EC", "crv": "P-256", "x": encode(&[1; 32]), "y": encode(&[2; 32]) }),
        json!({ "kty": "RSA", "n": encode(&[0xc1; 256]), "e": "AQAB" }),
    ];
    let seeds = others.map(|other| json!({ "keys": [other, own] }).to_string().into_bytes());
    let signed = token(&json!({ "alg": "EdDSA", "kid": "k" }), CLAIMS, |it| pair.sign(it));
    assert!(seeds.iter().all(|it| would_verify(it, &signed)));
    seeds.into()
}
