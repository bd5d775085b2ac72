//! Who a caller is. What it may do is the broker's business; see `broker::permissions`.

mod delegation;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guesses;
mod htpasswd;
mod key_set;
mod object_store;
mod oidc;
mod secret;
mod tokens;
mod users;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::OptionFuture;
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use geminga_raft::Metadata;
use jsonwebtoken::Header;
use parking_lot::RwLock;
use tokio::sync::watch;

pub use object_store::open_object_store;
pub use secret::{MembershipProof, read_file};
pub use tokens::{RENEWAL_TIME, Signer, allow_renewal};

use crate::audit::{Act, Attempt, Audit, Kind, Source};
use crate::settings::Security;
use oidc::Issuers;
use tokens::{Claims, Verifier};
use users::Users;

/// How much a stranger may write into an audit record.
const WANTED_BYTES: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// `None` may do anything: it is a node itself, or anybody where authentication is off.
    pub role: Option<Arc<str>>,
    /// In milliseconds since the Unix epoch.
    pub expires_at: Option<u64>,
    /// Whether it may say that its request has been forwarded already.
    pub is_trusted: bool,
    /// Set on the node that a client has reached, and on no other that acts for it.
    pub source: Option<Source>,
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

/// What a caller sends to say who it is.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Token(&'a [u8]),
    /// `USER:PASSWORD`, and the host that it came from.
    Password(&'a [u8], IpAddr),
}

/// Whoever is already identified stays so when anything in it is reloaded.
pub struct Authenticator {
    is_on: bool,
    pub audit: Arc<Audit>,
    settings: RwLock<Arc<Security>>,
    verifier: RwLock<Verifier>,
    users: RwLock<Option<Arc<Users>>>,
    issuers: watch::Sender<Option<Arc<Issuers>>>,
    pub delegation_key: [u8; 32],
    /// Where the other nodes' delegation keys are. Set once this node has joined.
    pub metadata: OnceLock<Metadata>,
}

impl Authenticator {
    /// Blocks.
    pub fn load(settings: &Security) -> Result<Self> {
        Ok(Self {
            is_on: settings.authenticates(),
            audit: Audit::new(settings.audits()),
            settings: Arc::new(settings.clone()).into(),
            verifier: Verifier::load(settings)?.into(),
            users: load_users(settings, None)?.into(),
            issuers: watch::Sender::new(load_issuers(settings, None)?),
            delegation_key: rand::random(),
            metadata: OnceLock::new(),
        })
    }

    /// Those in force, which unlike the node's own copy follow a reload.
    pub fn settings(&self) -> Arc<Security> {
        self.settings.read().clone()
    }

    /// Goes by other settings from now on, or changes nothing if a file of theirs is bad. Blocks.
    pub fn replace(&self, settings: &Security) -> Result<()> {
        let verifier = Verifier::load(settings)?;
        let users = load_users(settings, self.users())?;
        let issuers = load_issuers(settings, self.issuers())?;
        *self.settings.write() = Arc::new(settings.clone());
        *self.verifier.write() = verifier;
        *self.users.write() = users;
        self.issuers.send_replace(issuers);
        Ok(())
    }

    /// Reads each kind of file again, and says how that went. Blocks.
    pub fn reload(&self) -> Vec<(&'static str, Result<()>)> {
        let settings = self.settings();
        let mut outcomes = Vec::new();
        if settings.has_token_keys() {
            let verifier = Verifier::load(&settings);
            outcomes.push(("token keys", verifier.map(|it| *self.verifier.write() = it)));
        }
        if settings.basic_file.is_some() {
            let users = load_users(&settings, self.users());
            outcomes.push(("users", users.map(|it| *self.users.write() = it)));
        }
        if settings.has_issuers() {
            let issuers = load_issuers(&settings, self.issuers());
            outcomes.push(("issuers", issuers.map(|it| _ = self.issuers.send_replace(it))));
        }
        outcomes
    }

    fn users(&self) -> Option<Arc<Users>> {
        self.users.read().clone()
    }

    fn issuers(&self) -> Option<Arc<Issuers>> {
        self.issuers.borrow().clone()
    }

    /// Keeps the issuers' keys up to date, and begins again at each reload. Never returns.
    pub async fn follow_issuers(self: Arc<Self>) {
        let mut reloads = self.issuers.subscribe();
        loop {
            let issuers = reloads.borrow_and_update().clone();
            tokio::select! {
                Some(()) = OptionFuture::from(issuers.as_ref().map(|it| it.follow_keys())) => {}
                _ = reloads.changed() => {}
            }
        }
    }

    /// A proof counts before a certificate. One that is wrong never falls back to anything else.
    pub async fn identify(
        &self,
        proof: Option<Proof<'_>>,
        certified_role: Option<&Arc<str>>,
    ) -> Result<Caller> {
        if !self.is_on {
            return Ok(Caller::node());
        }
        let with_role = |role| Caller { role: Some(role), ..Caller::default() };
        // Boxed, so that a call or a connection does not keep their memory.
        let caller = match proof {
            Some(Proof::Token(token)) => Box::pin(self.check_token(token)).await,
            Some(Proof::Password(it, host)) => {
                Box::pin(self.check_password(it, host)).await.map(with_role)
            }
            None => self.role_without_proof(certified_role).map(with_role),
        };
        caller.inspect_err(count_refusal)
    }

    /// The same, from an `Authorization` header.
    pub async fn identify_by_header(
        &self,
        header: Option<&[u8]>,
        host: IpAddr,
        certified_role: Option<&Arc<str>>,
    ) -> Result<Caller> {
        let Some(header) = header.filter(|_| self.is_on) else {
            return self.identify(None, certified_role).await;
        };
        let password = after_scheme(header, "Basic ").and_then(|it| STANDARD.decode(it).ok());
        let token = after_scheme(header, "Bearer ").map(Proof::Token);
        let proof = token.or(password.as_deref().map(|it| Proof::Password(it, host))).ok_or_else(|| {
            Error::unauthenticated(
                "expected `Authorization: Bearer TOKEN`, or `Basic` and USER:PASSWORD in Base64",
            )
        });
        self.identify(Some(proof.inspect_err(count_refusal)?), certified_role).await
    }

    /// Every front end passes a client's identity through here, or its refusal. `wanted` is what it
    /// came for, if that is known.
    pub fn admit(
        &self,
        identified: Result<Caller>,
        source: Source,
        wanted: &str,
    ) -> Result<Caller> {
        let caller = identified.map_err(|error| self.refuse(error, source, wanted))?;
        Ok(Caller { source: Some(source), ..caller })
    }

    pub fn refuse(&self, error: Error, source: Source, wanted: &str) -> Error {
        // A token that has just expired is part of any renewal.
        if error != tokens::just_expired() {
            let wanted = &wanted[..wanted.floor_char_boundary(WANTED_BYTES)];
            let act = || Act::new(Kind::SignIn, "sign_in", "").with_detail(wanted);
            self.audit.begin(Some(source), None, act).note(Some(&error));
        }
        error
    }

    pub fn attempt(&self, caller: &Caller, act: impl FnOnce() -> Act) -> Attempt {
        self.audit.begin(caller.source, caller.role.as_ref(), act)
    }

    fn role_without_proof(&self, certified_role: Option<&Arc<str>>) -> Result<Arc<str>> {
        let anonymous = || self.settings().anonymous_role.as_deref().map(Arc::from);
        certified_role.cloned().or_else(anonymous).ok_or_else(|| {
            Error::unauthenticated("this node needs a token, a password or a client certificate")
        })
    }

    async fn check_password(&self, credentials: &[u8], host: IpAddr) -> Result<Arc<str>> {
        let off = || Error::unauthenticated("this node takes no passwords (auth.basic_file)");
        loop {
            let users = self.users().ok_or_else(off)?;
            let role = users.check(credentials, host).await?;
            // A reload may have removed the password while it waited to be hashed.
            if self.users().is_some_and(|now| Arc::ptr_eq(&now, &users)) {
                return Ok(role);
            }
        }
    }

    async fn check_token(&self, token: &[u8]) -> Result<Caller> {
        let token = str::from_utf8(token.trim_ascii()).map_err(|_| tokens::malformed())?;
        let header = jsonwebtoken::decode_header(token).map_err(|_| tokens::malformed())?;
        let (claims, is_trusted) = match delegation::issuer_of(&header) {
            Some((node, key_id)) => (self.verify_delegation(token, node, key_id)?, true),
            None => (self.verify_clients_token(token, &header).await?, false),
        };
        Ok(Caller {
            expires_at: claims.expires_at(),
            role: claims.sub.map(Arc::from),
            is_trusted,
            source: None,
        })
    }

    async fn verify_clients_token(&self, token: &str, header: &Header) -> Result<Claims> {
        let issuers = self.issuers();
        if let Some(issuers) = &issuers
            && let Some(claims) = issuers.verify(token, header).await?
        {
            return Ok(claims);
        }
        match self.verifier.read().verify(token, header.alg) {
            Err(error) if issuers.is_some() && error == tokens::unsigned() => {
                Err(Error::unauthenticated(format!(
                    "{error}, and its `iss` is not in auth.oidc_issuers"
                )))
            }
            outcome => outcome,
        }
    }
}

fn load_users(settings: &Security, old: Option<Arc<Users>>) -> Result<Option<Arc<Users>>> {
    let load = |path| Users::load(path, old.as_deref()).map(Arc::new);
    settings.basic_file.as_deref().map(load).transpose()
}

fn load_issuers(settings: &Security, old: Option<Arc<Issuers>>) -> Result<Option<Arc<Issuers>>> {
    let load = || Issuers::load(&settings.oidc, old.as_deref()).map(Arc::new);
    settings.has_issuers().then(load).transpose()
}

/// A token that has just expired is part of any renewal.
fn count_refusal(error: &Error) {
    if error.kind() == ErrorKind::Unauthenticated && *error != tokens::just_expired() {
        metrics::counter!("geminga_sign_ins_refused_total").increment(1);
    }
}

fn after_scheme<'a>(header: &'a [u8], scheme: &str) -> Option<&'a [u8]> {
    let (start, rest) = header.split_at_checked(scheme.len())?;
    start.eq_ignore_ascii_case(scheme.as_bytes()).then_some(rest)
}
