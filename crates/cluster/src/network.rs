//! Connections between a cluster's processes.
//!
//! Every connection is mutual TLS. All processes derive the same key from a token, and trust no other.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use base::{Result, bail, error};
use rcgen::{CertificateParams, KeyPair};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

use crate::token;

const TOKEN_VARIABLE: &str = "TAILRACE_CLUSTER_TOKEN";
/// The public key lets anyone test a guess at the token, so it must be too long to guess.
const MIN_TOKEN_LENGTH: usize = 32;
const CERTIFICATE_NAME: &str = "tailrace";
/// PKCS #8 for an Ed25519 key, up to its 32 bytes (RFC 8410).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// A peer that has gone silent is noticed within the sum of these.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub struct Network {
    trusted: Certificate,
    identity: Identity,
    /// A token from a file is for one machine, so it allows only loopback addresses.
    pub(crate) is_local: bool,
}

impl Network {
    /// Uses the token in `TAILRACE_CLUSTER_TOKEN`, or else that of the user's token file.
    pub fn from_environment() -> Result<Self> {
        match std::env::var_os(TOKEN_VARIABLE) {
            Some(token) => Self::with_token(token.as_encoded_bytes()).map_err(|error| error.within(TOKEN_VARIABLE)),
            None => Self::with_token_file(&token::default_path()?),
        }
    }

    /// Uses the token in this file, for a cluster on one machine. It makes the file if there is none.
    pub fn with_token_file(path: &Path) -> Result<Self> {
        let network = Self::with_token(token::read_or_create(path)?.as_bytes());
        Ok(Self { is_local: true, ..network.map_err(|error| error.within(path.display()))? })
    }

    pub fn with_token(token: &[u8]) -> Result<Self> {
        if token.len() < MIN_TOKEN_LENGTH {
            return Err(error!("a cluster's token must have at least {MIN_TOKEN_LENGTH} characters")
                .hint("make one with `openssl rand -hex 32`"));
        }
        let seed = ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, token), b"tailrace cluster key");
        let key = KeyPair::try_from([&KEY_PREFIX, seed.as_ref()].concat())?;
        let certificate = CertificateParams::new([CERTIFICATE_NAME.to_owned()])?.self_signed(&key)?.pem();
        let identity = Identity::from_pem(&certificate, key.serialize_pem());
        Ok(Self { trusted: Certificate::from_pem(&certificate), identity, is_local: false })
    }

    pub(crate) fn listen(&self, address: SocketAddr) -> Result<(Server, TcpIncoming)> {
        if self.is_local && !address.ip().is_loopback() {
            return Err(error!("other machines can reach {address}, so it needs a token that they share")
                .hint(format!("set {TOKEN_VARIABLE} to the same secret for the scheduler, the executors and `run`")));
        }
        let tls = ServerTlsConfig::new().identity(self.identity.clone()).client_ca_root(self.trusted.clone());
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .tls_config(tls.timeout(PING_TIMEOUT))?;
        let incoming = TcpIncoming::bind(address).map_err(|error| error!("cannot listen on {address}: {error}"))?;
        Ok((server, incoming.with_nodelay(Some(true))))
    }

    /// Returns a TLS endpoint for an `address` of the form `HOST:PORT`.
    pub(crate) fn endpoint(&self, address: &str) -> Result<Endpoint> {
        match Endpoint::from_shared(format!("https://{address}")) {
            Ok(endpoint) if endpoint.uri().port().is_some() && !address.contains('/') => self.secure(endpoint),
            _ => bail!("`{address}` is not HOST:PORT"),
        }
    }

    pub(crate) fn secure(&self, endpoint: Endpoint) -> Result<Endpoint> {
        let tls = ClientTlsConfig::new()
            .domain_name(CERTIFICATE_NAME)
            .ca_certificate(self.trusted.clone())
            .identity(self.identity.clone());
        Ok(endpoint
            .connect_timeout(PING_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .tls_config(tls.timeout(PING_TIMEOUT))?)
    }

    /// Returns a hook that adds TLS to the connections that Ballista opens itself.
    pub(crate) fn for_ballista(&self) -> ballista_core::extension::EndpointOverrideFn {
        let network = self.clone();
        std::sync::Arc::new(move |endpoint| Ok(network.secure(endpoint)?))
    }

    /// Gives a failure to connect its kind. TLS reports a peer with another token as invalid data.
    pub(crate) fn connect_failure(error: tonic::transport::Error) -> base::Error {
        let first: &(dyn std::error::Error + 'static) = &error;
        let mut causes = std::iter::successors(Some(first), |cause| cause.source());
        let is_refused = causes.any(|cause| {
            cause.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::InvalidData)
        });
        let kind = if is_refused { base::ErrorKind::Permission } else { base::ErrorKind::Unavailable };
        base::Error::from(error).with_kind(kind)
    }

    pub(crate) fn unreachable(address: &str, error: base::Error) -> base::Error {
        let error = error.or_kind(base::ErrorKind::Unavailable);
        error.within(format_args!("cannot reach the scheduler at {address}")).hint(format!(
            "check that `tailrace scheduler` is running there, as the same user or with the same {TOKEN_VARIABLE}"
        ))
    }
}
