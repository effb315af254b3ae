//! Certificate files, and what to tell a user whose server's certificate is refused.

use std::path::Path;

use base::{Error, ErrorKind, Result, error};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CertificateError, RootCertStore};

use crate::config::Config;

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| bad_file(format!("cannot read {}: {error}", path.display())))
}

/// Reads a file of certificates in PEM, or of one in DER.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = read(path)?;
    let found = CertificateDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>();
    let found =
        found.map_err(|error| bad_file(format!("cannot read the certificates in {}: {error}", path.display())))?;
    Ok(if found.is_empty() { vec![bytes.into()] } else { found })
}

/// Returns the certificates to trust: those of `sslRootCert`, or else the system's.
pub fn roots(config: &Config) -> Result<Vec<CertificateDer<'static>>> {
    let mut roots = match &config.root_certificate {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    match &config.root_certificate {
        Some(path) if roots.is_empty() => {
            Err(bad_file(format!("{} holds no certificate in PEM or DER", path.display())))
        }
        _ => Ok(roots),
    }
}

/// Reads a private key in PEM, or in DER as PostgreSQL's Java driver wants it.
pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let bytes = read(path)?;
    PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok()).ok_or_else(|| {
        bad_file(format!("{} is not an unencrypted private key in PEM or DER", path.display()))
            .hint("convert it with `openssl pkey`, or a .p12 file with `openssl pkcs12 -nodes`")
    })
}

pub fn key_as_pem(path: &Path) -> Result<Vec<u8>> {
    let key = key(path)?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Ok(pem(label, key.secret_der()))
}

pub fn pem(label: &str, der: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der)).into_bytes()
}

/// Finds the TLS error among the causes of a driver's error.
fn cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    if let Some(own) = error.downcast_ref() {
        return Some(own);
    }
    match error.downcast_ref::<std::io::Error>() {
        Some(io) => cause(io.get_ref()?),
        None => cause(error.source()?),
    }
}

pub fn is_wrong_name(error: &(dyn std::error::Error + 'static)) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(cause(error), Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
}

/// Reports a file that the URL names wrongly, which is no outage.
fn bad_file(message: String) -> Error {
    Error::new(message).with_kind(ErrorKind::Script)
}

/// Turns a failed TLS handshake into an error that says what to change. Returns None for any other error.
pub fn advice(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    let hint = match cause(error)? {
        _ if is_wrong_name(error) => {
            "connect to a name in the certificate's subjectAltName, or check only its issuer with sslMode=verify-ca"
        }
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "give the certificate of the authority that signed it as `sslRootCert`"
        }
        rustls::Error::InvalidCertificate(CertificateError::Other(_)) => {
            "give the server an X.509 version 3 certificate that is not an authority's, as openssl makes with \
             `-addext subjectAltName=DNS:HOST -addext basicConstraints=CA:FALSE`; \
             or, on a network that you trust, connect with sslMode=disable"
        }
        rustls::Error::InvalidCertificate(_) => "renew the server's certificate",
        _ => {
            "the server must offer TLS 1.2 or 1.3 with ECDHE, and accept the client's certificate if it asks for one; \
             or, on a network that you trust, connect with sslMode=disable"
        }
    };
    Some(error!("TLS failed: {}", cause(error)?).hint(hint).with_kind(ErrorKind::Script))
}
