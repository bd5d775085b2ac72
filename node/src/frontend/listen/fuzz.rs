//! What must hold of a client's certificate, whatever a stranger sends.

use std::sync::LazyLock;
use std::time::Duration;

use geminga_proto::tls::{certificates, roots};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::parse_x509_certificate;

use super::tls::common_name;
use super::version_1::AlsoVersion1;

const AUTHORITY: &str = "\
-----BEGIN CERTIFICATE-----
MIIBPjCB8aADAgECAhQapeNLPcbZBshhMQJGML/zTKhR4jAFBgMrZXAwFDESMBAG
A1UEAwwJYXV0aG9yaXR5MCAXDTI3MDEwMjE2MDUwMFoYDzIxMjYxMjA5MTYwNTAw
WjAUMRIwEAYDVQQDDAlhdXRob3JpdHkwKjAFBgMrZXADIQAF9gYmj6V9VneERLxJ
cc/wAuwaggzc6wOUsMPye5u+3qNTMFEwHQYDVR0OBBYEFOe9HfUKT5WBodeR4lk8
GzNJQNHaMB8GA1UdIwQYMBaAFOe9HfUKT5WBodeR4lk8GzNJQNHaMA8GA1UdEwEB
/wQFMAMBAf8wBQYDK2VwA0EACxkR52QQQsuNE4jsUGeaCVJqc5S3mRrH09pHV+k3
VdjqTFdEYrbL6XS8AVMDqkuwZFTeTQDgKJRrRX5sKxlfAQ==
-----END CERTIFICATE-----
";
/// Of version 1, for `app`. Neither private key has been kept.
const CLIENT: &str = "\
-----BEGIN CERTIFICATE-----
MIHKMH4CAQEwBQYDK2VwMBQxEjAQBgNVBAMMCWF1dGhvcml0eTAgFw0yNzAxMDIx
NjA1MDBaGA8yMTI2MTIwOTE2MDUwMFowDjEMMAoGA1UEAwwDYXBwMCowBQYDK2Vw
AyEAqtPf8z8uO2TDVr+QTdixafFwVNKgkmVdAaqwyAfqJbgwBQYDK2VwA0EAexjD
e9r1LzlKNlTC8TZB6JXLJR7rZvN/ABof3S2Ltfu1lcwZ4YDaynkkK2Y27uuA8KPP
2yL9dL/ZWluGBV7iDA==
-----END CERTIFICATE-----
";
/// In 2033, when both are valid.
const NOW: Duration = Duration::from_secs(2_000_000_000);

static VERIFIER: LazyLock<AlsoVersion1> = LazyLock::new(|| {
    let authorities = certificates(AUTHORITY.as_bytes()).unwrap();
    let trusted = roots(authorities.clone()).unwrap();
    let usual =
        WebPkiClientVerifier::builder_with_provider(trusted.into(), default_provider().into());
    AlsoVersion1::new(usual.build().unwrap(), authorities)
});

fn genuine() -> Vec<u8> {
    certificates(CLIENT.as_bytes()).unwrap()[0].to_vec()
}

/// The genuine one is accepted, and no other that says anything else.
pub fn certificate(input: &[u8]) {
    let (genuine, role) = (genuine(), common_name(input));
    let now = UnixTime::since_unix_epoch(NOW);
    if let Err(error) = VERIFIER.verify_client_cert(&CertificateDer::from(input), &[], now) {
        return assert!(input != genuine, "{error}");
    }
    let (_, parsed) = parse_x509_certificate(&genuine).unwrap();
    let signed: &[u8] = parsed.tbs_certificate.as_ref();
    assert!(input.windows(signed.len()).any(|it| it == signed));
    assert_eq!(role.as_deref(), Some("app"));
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![genuine()]
}
