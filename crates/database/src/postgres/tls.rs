//! TLS that verifies as much as the URL asks.

use std::path::Path;
use std::sync::Arc;

use base::{Result, error};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::{Config, Tls};

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| error!("cannot read the certificates in {}: {error}", path.display()))
}

pub fn connector(config: &Config) -> Result<MakeRustlsConnect> {
    #[expect(deprecated, reason = "the other provider needs CMake to build")]
    let (provider, mut roots) = (Arc::new(ring::default_provider()), RootCertStore::empty());
    if config.tls >= Tls::VerifiesIssuer {
        roots.add_parsable_certificates(
            config
                .root_certificate
                .as_deref()
                .map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
        );
    }
    let verifier = Verifier { tls: config.tls, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(MakeRustlsConnect::new(match config.client_certificate.as_ref().zip(config.client_key.as_ref()) {
        Some((certificate, key)) => {
            builder.with_client_auth_cert(certificates(certificate)?, PrivateKeyDer::from_pem_file(key)?)?
        }
        None => builder.with_no_client_auth(),
    }))
}

#[derive(Debug)]
struct Verifier {
    tls: Tls,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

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
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(own)?,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.tls == Tls::VerifiesHost {
            verify_server_name(&ParsedCertificate::try_from(own)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
