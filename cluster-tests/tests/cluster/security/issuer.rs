//! An OpenID Connect issuer on loopback: its description, its keys and the client credentials grant.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use geminga_cluster_tests::{Authority, Cluster};
use geminga_proto::unix_millis;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rcgen::KeyPair;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

pub const AUDIENCE: &str = "urn:geminga";
/// Of the client `app`. A form must escape it.
pub const CLIENT_SECRET: &str = "s3cret&more=+";
const LIFETIME_SECONDS: u64 = 4;
/// So that a client which counts from when it got a token still has it after its `exp`.
const OVERSTATED_SECONDS: u64 = 2;

#[derive(Clone)]
pub struct Key {
    pub header: Header,
    private: EncodingKey,
    pub public: Value,
}

impl Key {
    pub fn new(algorithm: Algorithm) -> Self {
        let (kind, parse): (_, fn(&[u8]) -> _) = match algorithm {
            Algorithm::RS256 => (&rcgen::PKCS_RSA_SHA256, EncodingKey::from_rsa_pem),
            Algorithm::ES256 => (&rcgen::PKCS_ECDSA_P256_SHA256, EncodingKey::from_ec_pem),
            _ => (&rcgen::PKCS_ED25519, EncodingKey::from_ed_pem),
        };
        let pair = KeyPair::generate_for(kind).unwrap();
        let private = parse(pair.serialize_pem().as_bytes()).unwrap();
        let mut public = if algorithm == Algorithm::EdDSA {
            let x = URL_SAFE_NO_PAD.encode(pair.public_key_raw());
            json!({ "kty": "OKP", "crv": "Ed25519", "x": x })
        } else {
            json!(Jwk::from_encoding_key(&private, algorithm).unwrap())
        };
        let mut header = Header::new(algorithm);
        header.kid = Some(rand::random::<u64>().to_string());
        public["kid"] = json!(header.kid);
        Self { header, private, public }
    }

    pub fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.header, claims, &self.private).unwrap()
    }
}

pub struct State {
    /// What `/.well-known/openid-configuration` gives.
    pub description: Value,
    pub published: Vec<Value>,
    pub signer: Key,
    pub is_down: bool,
    pub key_fetches: usize,
    /// The form of each request that got a token.
    pub grants: Vec<HashMap<String, String>>,
}

pub struct Issuer {
    pub url: String,
    pub state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

impl Issuer {
    /// With HTTPS if it is given an authority.
    pub async fn start(cluster: &Cluster, authority: Option<&Authority>) -> Self {
        let ip = cluster.ip(200);
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let tls = authority.map(|it| acceptor(it.issue("issuer", vec![ip.to_string()])));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/realm", listener.local_addr().unwrap());
        let signer = Key::new(Algorithm::ES256);
        let state = Arc::new(Mutex::new(State {
            description: json!({
                "issuer": url,
                "jwks_uri": format!("{url}/keys"),
                "token_endpoint": format!("{url}/token"),
            }),
            published: vec![signer.public.clone()],
            signer,
            is_down: false,
            key_fetches: 0,
            grants: Vec::new(),
        }));
        let server = tokio::spawn(serve(listener, tls, state.clone()));
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }

    /// Has the nodes that start from now on take its tokens.
    pub fn trusted_by(self, cluster: &mut Cluster) -> Self {
        cluster.set(&format!("openIDAllowedTokenIssuers={}", self.url));
        cluster.set(&format!("openIDAllowedAudiences=another,{AUDIENCE}"));
        cluster.set(&format!("openIDRequireIssuersUseHttps={}", self.url.starts_with("https")));
        self
    }

    /// Signs with a new key, and withdraws all others.
    pub fn rotate(&self) {
        let mut state = self.state.lock();
        state.signer = Key::new(Algorithm::ES256);
        state.published = vec![state.signer.public.clone()];
    }

    /// Good for an hour.
    pub fn claims(&self, role: &str) -> Value {
        json!({ "iss": self.url, "aud": AUDIENCE, "sub": role, "exp": unix_millis() / 1000 + 3600 })
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.state.lock().signer.sign(claims)
    }

    pub fn token(&self, role: &str) -> String {
        self.sign(&self.claims(role))
    }

    /// For the client `app`, as Pulsar's clients read it.
    pub fn key_file(&self, secret: &str) -> String {
        let key = json!({
            "type": "client_credentials",
            "issuer_url": self.url,
            "client_id": "app",
            "client_secret": secret,
            "audience": AUDIENCE,
        });
        format!("{key:#}\n")
    }
}

fn acceptor((certificate, key): (String, String)) -> TlsAcceptor {
    let chain = geminga_proto::tls::certificates(certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    Arc::new(config.with_single_cert(chain, key).unwrap()).into()
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<Mutex<State>>) {
    loop {
        let socket = listener.accept().await.unwrap().0;
        let tls = tls.clone();
        let state = state.clone();
        tokio::spawn(async move {
            let socket = match tls {
                Some(tls) => Either::Left(tls.accept(socket).await.ok()?),
                None => Either::Right(socket),
            };
            let service = service_fn(move |request| answer(state.clone(), request));
            http1::Builder::new().serve_connection(TokioIo::new(socket), service).await.ok()
        });
    }
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let mut state = state.lock();
    let (status, body) = match (head.method.as_str(), head.uri.path()) {
        _ if state.is_down => (503, json!("down")),
        ("GET", "/realm/.well-known/openid-configuration") => (200, state.description.clone()),
        ("GET", "/realm/keys") => {
            state.key_fetches += 1;
            (200, json!({ "keys": state.published }))
        }
        ("POST", "/realm/token") => {
            state.grant(form_urlencoded::parse(&body).into_owned().collect())
        }
        _ => (404, json!("no such route")),
    };
    let response = Response::builder().status(status).header("content-type", "application/json");
    Ok(response.body(body.to_string()).unwrap())
}

impl State {
    fn grant(&mut self, form: HashMap<String, String>) -> (u16, Value) {
        let given =
            ["grant_type", "client_id", "client_secret"].map(|it| form.get(it).map(String::as_str));
        if given != ["client_credentials", "app", CLIENT_SECRET].map(Some) {
            return (401, json!({ "error": "invalid_client" }));
        }
        let token = self.signer.sign(&json!({
            "iss": self.description["issuer"],
            "aud": form.get("audience"),
            "sub": "app",
            "exp": unix_millis().div_ceil(1000) + LIFETIME_SECONDS,
        }));
        self.grants.push(form);
        let expires_in = LIFETIME_SECONDS + OVERSTATED_SECONDS;
        (200, json!({ "access_token": token, "token_type": "Bearer", "expires_in": expires_in }))
    }
}
