//! Stands between `object_store` and HTTP. It decides which failures are tried again, and mends the answers that
//! `object_store` would misread.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use super::errors::element;

/// How long one request may take, which can carry some megabytes.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// A request is tried again for longer than [`TIMEOUT`], so that one which hangs gets a second chance.
pub const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(200),
        max_backoff: Duration::from_secs(10),
        base: 4.0,
    },
    max_retries: usize::MAX,
    retry_timeout: Duration::from_secs(150),
};
/// A server that has never answered is likely a wrong address. It may be silent, or refuse connections, for this long.
const FIRST_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_RETRY_TIMEOUT: Duration = Duration::from_secs(2);

const BAD_REQUEST: u16 = 400;
const REQUEST_TIMEOUT: u16 = 408;

/// A HEAD request was answered with "400 Bad Request", whose cause only a body could tell.
#[derive(Debug)]
pub struct BadHead;

impl fmt::Display for BadHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("400 Bad Request")
    }
}

impl std::error::Error for BadHead {}

#[derive(Debug)]
pub struct Connector {
    /// Whether the server has already answered another client.
    pub is_known: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Transport { client, is_known: self.is_known.into(), created: Instant::now() }))
    }
}

#[derive(Debug)]
struct Transport {
    client: HttpClient,
    /// Whether the server has ever answered.
    is_known: AtomicBool,
    created: Instant,
}

/// Makes an error after which `object_store` does not try again.
fn final_error(cause: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, cause)
}

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if self.is_known.load(Ordering::Relaxed) {
            return self.client.execute(request).await;
        }
        let timeout = if request.body().is_empty() { FIRST_TIMEOUT } else { TIMEOUT };
        match tokio::time::timeout(timeout, self.client.execute(request)).await {
            Ok(Ok(response)) => {
                self.is_known.store(true, Ordering::Relaxed);
                Ok(response)
            }
            Ok(Err(error)) if self.created.elapsed() < FIRST_RETRY_TIMEOUT => Err(error),
            Ok(Err(error)) => Err(final_error(error)),
            Err(_) => Err(final_error(std::io::Error::other(format!("no answer in {} seconds", timeout.as_secs())))),
        }
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_head = request.method() == "HEAD";
        let is_listing = request.uri().query().is_some_and(|query| query.split('&').any(|part| part == "list-type=2"));
        let response = self.send(request).await?;
        let is_bad = response.status() == BAD_REQUEST;
        if is_bad && is_head {
            return Err(final_error(BadHead));
        }
        if !is_bad && !is_listing {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        // Either request can be sent again, wherever its answer broke off.
        let body = body.bytes().await.map_err(|error| HttpError::new(HttpErrorKind::Request, error))?;
        let mut text = String::from_utf8_lossy(&body).into_owned();
        if !is_bad {
            text = without_odd_keys(&text);
        } else if element(&text, "Code") == Some("RequestTimeout") {
            // S3 gives its timeouts the status of a client's mistake, which `object_store` would not try again.
            head.status = REQUEST_TIMEOUT.try_into().map_err(final_error)?;
        }
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}

/// Drops the keys that are no path, such as `a//b`, from a listing. `object_store` would refuse the whole of it.
fn without_odd_keys(listing: &str) -> String {
    let is_odd =
        |key: &str| key.strip_suffix('/').unwrap_or(key).split('/').any(|part| matches!(part, "" | "." | ".."));
    let mut kept = String::with_capacity(listing.len());
    for piece in listing.split_inclusive("</Contents>") {
        match piece.split_once("<Contents>") {
            Some((before, entry)) if element(entry, "Key").is_some_and(is_odd) => kept.push_str(before),
            _ => kept.push_str(piece),
        }
    }
    kept
}
