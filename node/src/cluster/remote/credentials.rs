//! Credentials, in the forms that Pulsar's authentication plugins take. No error quotes them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use geminga_client::OAuth2;
use geminga_proto::transport::Bearer;
use geminga_proto::v1::ClusterData;
use geminga_proto::{Error, Result};

type Parameters = BTreeMap<String, String>;

enum Proof {
    Token(String),
    Password { user: String, password: String },
    Issued(Box<OAuth2>),
}

/// A client's certificate for TLS, and its private key.
pub struct KeyPair<T> {
    pub certificate: T,
    pub key: T,
}

pub struct Credentials {
    proof: Option<Proof>,
    /// As the paths of two files.
    pub identity: Option<KeyPair<String>>,
}

/// JSON, or `NAME:VALUE,...`.
fn parameters(text: &str) -> Parameters {
    serde_json::from_str(text).unwrap_or_else(|_| {
        let pairs = text.split(',').filter_map(|pair| pair.split_once(':'));
        pairs.map(|(name, value)| (name.trim().to_owned(), value.to_owned())).collect()
    })
}

fn required(given: &Parameters, name: &str) -> Result<String> {
    let lacking = || Error::invalid(format!("authenticationParameters lacks {name}"));
    given.get(name).filter(|it| !it.is_empty()).cloned().ok_or_else(lacking)
}

/// A node that sent a file's content could be made to send any of its files anywhere.
fn names_a_file() -> Error {
    Error::unsupported("authenticationParameters must hold the secret itself, and not name a file")
}

fn oauth2(given: &Parameters) -> Result<OAuth2> {
    let key = required(given, "privateKey")?;
    let data_url = key.strip_prefix("data:").and_then(|it| it.split_once(','));
    let json = match data_url.ok_or_else(names_a_file)? {
        (kind, data) if kind.ends_with(";base64") => {
            STANDARD_PAD_INDIFFERENT.decode(data).unwrap_or_default()
        }
        (_, data) => data.into(),
    };
    let key: Parameters = serde_json::from_slice(&json)
        .map_err(|_| Error::invalid("privateKey must be JSON with client_id and client_secret"))?;
    let mut oauth2 = OAuth2::new(
        required(given, "issuerUrl")?,
        required(&key, "client_id")?,
        required(&key, "client_secret")?,
    );
    if let Ok(audience) = required(given, "audience") {
        oauth2 = oauth2.audience(audience);
    }
    if let Ok(scope) = required(given, "scope") {
        oauth2 = oauth2.scope(scope);
    }
    Ok(oauth2)
}

impl Credentials {
    pub fn new(data: &ClusterData) -> Result<Self> {
        let text = data.authentication_parameters.trim();
        let given = parameters(text);
        let mut identity = KeyPair {
            certificate: data.broker_client_certificate_file_path.clone(),
            key: data.broker_client_key_file_path.clone(),
        };
        let proof = match data.authentication_plugin.rsplit('.').next().unwrap_or_default() {
            "" | "AuthenticationDisabled" if text.is_empty() => None,
            "" => {
                return Err(Error::invalid(
                    "authenticationParameters needs an authenticationPlugin",
                ));
            }
            "AuthenticationToken" if text.starts_with("file:") => return Err(names_a_file()),
            "AuthenticationToken" if text.contains(':') || text.is_empty() => {
                Some(Proof::Token(required(&given, "token")?))
            }
            "AuthenticationToken" => Some(Proof::Token(text.to_owned())),
            "AuthenticationBasic" => Some(Proof::Password {
                user: required(&given, "userId")?,
                password: required(&given, "password")?,
            }),
            "AuthenticationOAuth2" => Some(Proof::Issued(oauth2(&given)?.into())),
            "AuthenticationTls" => {
                identity = KeyPair {
                    certificate: required(&given, "tlsCertFile")?,
                    key: required(&given, "tlsKeyFile")?,
                };
                None
            }
            other => {
                return Err(Error::unsupported(format!(
                    "the plugin {other:.100} is not supported"
                )));
            }
        };
        match (identity.certificate.is_empty(), identity.key.is_empty()) {
            (true, true) => Ok(Self { proof, identity: None }),
            (false, false) => Ok(Self { proof, identity: Some(identity) }),
            _ => Err(Error::invalid("a certificate and its key must be given together")),
        }
    }

    pub async fn sign_in(&self) -> Result<Bearer> {
        match &self.proof {
            None => Ok(Bearer::default()),
            Some(Proof::Token(token)) => {
                let token = token.clone();
                Ok(Bearer::new(move || token.clone()))
            }
            Some(Proof::Password { user, password }) => Bearer::basic(user, password),
            Some(Proof::Issued(oauth2)) => oauth2.clone().sign_in().await,
        }
    }

    /// The name of an authentication method of Pulsar's protocol, and its data.
    pub fn for_pulsar(&self, bearer: &Bearer) -> Option<(&'static str, Vec<u8>)> {
        match &self.proof {
            None => self.identity.as_ref().map(|_| ("tls", Vec::new())),
            Some(Proof::Password { user, password }) => {
                Some(("basic", format!("{user}:{password}").into()))
            }
            Some(_) => Some(("token", bearer.header()?.strip_prefix("Bearer ")?.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::build;

    use super::*;

    async fn header_for(plugin: &str, parameters: &str) -> Result<Option<String>> {
        let data = build!(ClusterData {
            authentication_plugin: format!(
                "org.apache.pulsar.client.impl.auth.Authentication{plugin}"
            ),
            authentication_parameters: parameters.to_owned(),
        });
        Ok(Credentials::new(&data)?.sign_in().await?.header())
    }

    #[tokio::test]
    async fn each_form_of_a_token_or_a_password_gives_the_same_header() {
        for form in ["a.b.c", "token:a.b.c\n", r#"{"token":"a.b.c"}"#] {
            assert_eq!(header_for("Token", form).await.unwrap().unwrap(), "Bearer a.b.c");
        }
        for form in ["userId:u,password:p:q", r#"{"userId":"u","password":"p:q"}"#] {
            assert_eq!(header_for("Basic", form).await.unwrap().unwrap(), "Basic dTpwOnE=");
        }
    }

    #[tokio::test]
    async fn a_file_or_an_unknown_plugin_is_refused_without_being_quoted() {
        for (plugin, form, cause) in [
            ("Token", "file:///hidden", "not name a file"),
            (
                "OAuth2",
                r#"{"issuerUrl":"https://i","privateKey":"file:///hidden"}"#,
                "not name a file",
            ),
            ("Basic", "userId:hidden", "lacks password"),
            ("Athenz", "hidden", "not supported"),
        ] {
            let error = header_for(plugin, form).await.unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hidden"), "{error}");
        }
    }
}
