//! Clients' certificates of X.509 version 1, which rustls refuses. `openssl x509 -req` made them by
//! default before 3.2, so many users of Pulsar have them.
//!
//! One is accepted only if a trusted authority has signed it directly. Any other certificate goes
//! to rustls.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

#[derive(Debug)]
pub struct AlsoVersion1 {
    usual: Arc<dyn ClientCertVerifier>,
    authorities: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl AlsoVersion1 {
    pub fn new(
        usual: Arc<dyn ClientCertVerifier>,
        authorities: Vec<CertificateDer<'static>>,
    ) -> Self {
        Self {
            usual,
            authorities,
            algorithms: default_provider().signature_verification_algorithms,
        }
    }

    fn check(
        &self,
        certificate: &X509Certificate<'_>,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let validity = certificate.validity();
        let now = now.as_secs() as i64;
        let has_signed = |authority: &CertificateDer<'_>| {
            parse_x509_certificate(authority).is_ok_and(|(_, authority)| {
                authority.subject().as_raw() == certificate.issuer().as_raw()
                    // They would go unchecked.
                    && matches!(authority.name_constraints(), Ok(None))
                    && certificate.verify_signature(Some(authority.public_key())).is_ok()
            })
        };
        if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA]
            .contains(&certificate.signature_algorithm.algorithm)
        {
            Err(CertificateError::BadSignature)
        } else if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet)
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired)
        } else {
            self.authorities
                .iter()
                .any(has_signed)
                .then_some(())
                .ok_or(CertificateError::UnknownIssuer)
        }
    }
}

fn version_1<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    let (rest, certificate) = parse_x509_certificate(der).ok()?;
    let is_plain = rest.is_empty() && certificate.extensions().is_empty();
    (is_plain && certificate.version() == X509Version::V1).then_some(certificate)
}

impl ClientCertVerifier for AlsoVersion1 {
    fn offer_client_auth(&self) -> bool {
        self.usual.offer_client_auth()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.usual.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match version_1(der) {
            Some(certificate) => {
                Ok(self.check(&certificate, now).map(|()| ClientCertVerified::assertion())?)
            }
            None => self.usual.verify_client_cert(der, intermediates, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = version_1(der) else {
            return self.usual.verify_tls12_signature(message, der, signed);
        };
        let key = certificate.public_key();
        let verifies = |algorithm: &&dyn SignatureVerificationAlgorithm| {
            let kind = algorithm.public_key_alg_id();
            key.raw.windows(kind.len()).any(|bytes| bytes == &kind[..])
                && algorithm
                    .verify_signature(&key.subject_public_key.data, message, signed.signature())
                    .is_ok()
        };
        let of_scheme =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        match of_scheme.flat_map(|(_, algorithms)| *algorithms).any(verifies) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1(der) {
            Some(it) => verify_tls13_signature_with_raw_key(
                message,
                &it.public_key().raw.into(),
                signed,
                &self.algorithms,
            ),
            None => self.usual.verify_tls13_signature(message, der, signed),
        }
    }
}
