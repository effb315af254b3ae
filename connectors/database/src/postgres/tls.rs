//! TLS that verifies as much as the URL asks, and takes the certificates that `psql` takes.

use std::sync::Arc;

use base::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, version};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use crate::config::{Config, Tls};
use crate::tls;

pub fn connector(config: &Config) -> Result<MakeRustlsConnect> {
    #[expect(deprecated, reason = "the other provider needs CMake to build")]
    let provider = Arc::new(ring::default_provider());
    let roots = if config.tls >= Tls::VerifiesIssuer { tls::roots(config)? } else { Vec::new() };
    let verifier = Verifier { tls: config.tls, roots, algorithms: provider.signature_verification_algorithms };
    let versions = [(config.allows_tls_1_3, &version::TLS13), (config.allows_tls_1_2, &version::TLS12)];
    let versions: Vec<_> = versions.iter().filter(|(is_allowed, _)| *is_allowed).map(|(_, version)| *version).collect();
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(MakeRustlsConnect::new(match config.client_certificate.as_ref().zip(config.client_key.as_ref()) {
        // `with_client_auth_cert` would refuse a certificate of version 1.
        Some((certificate, key)) => {
            let key = builder.crypto_provider().key_provider.load_private_key(tls::key(key)?)?;
            let identity = rustls::sign::CertifiedKey::new(tls::certificates(certificate)?, key);
            builder.with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    }))
}

#[derive(Debug)]
struct Verifier {
    tls: Tls,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

/// Parses a certificate of any version, whereas rustls takes only version 3.
fn parse(certificate: &CertificateDer) -> Verdict<Certificate> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

fn is_signed(
    message: &[u8],
    signature: &[u8],
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
) -> bool {
    let key = signer.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes();
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

impl Verifier {
    fn verify_issuer(&self, own: &CertificateDer, chain: &[CertificateDer], now: UnixTime) -> Verdict<()> {
        let parsed = parse(own)?;
        // PostgreSQL's manual makes two kinds that rustls refuses: a self-signed one, and one of version 1.
        if self.roots.contains(own) || (parsed.tbs_certificate.version == Version::V1 && self.has_signed(&parsed)) {
            let validity = parsed.tbs_certificate.validity;
            if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
                return Err(CertificateError::NotValidYet.into());
            }
            if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
                return Err(CertificateError::Expired.into());
            }
            return Ok(());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        let own = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(&own, &roots, chain, now, self.algorithms.all)
    }

    /// Tells whether one of the roots has signed the certificate itself, with none in between.
    fn has_signed(&self, certificate: &Certificate) -> bool {
        let Ok(body) = certificate.tbs_certificate.to_der() else { return false };
        self.roots.iter().filter_map(|root| parse(root).ok()).any(|root| {
            root.tbs_certificate.subject == certificate.tbs_certificate.issuer
                && is_signed(&body, certificate.signature.raw_bytes(), &root, self.algorithms.all)
        })
    }
}

/// As in `psql`, the common name counts if the certificate lists no other names.
fn verify_name(own: &CertificateDer, host: &ServerName) -> Verdict<()> {
    let body = parse(own)?.tbs_certificate;
    if body.extensions.iter().flatten().any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
        return verify_server_name(&ParsedCertificate::try_from(own)?, host);
    }
    let mut names = body.subject.0.iter().flat_map(|part| part.0.iter()).filter(|part| part.oid == COMMON_NAME);
    if names.next().is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.to_str().as_bytes())) {
        return Ok(());
    }
    Err(CertificateError::NotValidForName.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        host: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.tls >= Tls::VerifiesIssuer {
            self.verify_issuer(own, chain, now)?;
        }
        if self.tls == Tls::VerifiesHost {
            verify_name(own, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let signer = parse(certificate)?;
        let mut of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if of_scheme.any(|(_, algorithms)| is_signed(message, signed.signature(), &signer, algorithms)) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
