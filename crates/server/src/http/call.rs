//! A request that has shown the token, with its parameters from the query and from a form or JSON body.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, Version, header};
use base::{Result, error, names};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::response::Failure;
use crate::Server;
use crate::problem::Problem;

pub const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 1000;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const FORM_TYPE: &str = "application/x-www-form-urlencoded";
const TOKEN: &str = "access_token";

/// The token may be in the body, so bodies are read before authentication. This limits how many are read at once.
static UNAUTHENTICATED_READS: Semaphore = Semaphore::const_new(16);

type Parameters = HashMap<String, String>;

pub struct Call {
    parameters: Parameters,
    /// Whether the client asks for errors as JSON.
    pub wants_problem: bool,
    /// Whether the client can tell an answer that breaks off from one that ends.
    pub takes_chunks: bool,
}

fn header_text(request: &Request, name: header::HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl FromRequest<Arc<Server>> for Call {
    type Rejection = Failure;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Failure> {
        let mut call = Self {
            parameters: Parameters::new(),
            wants_problem: header_text(&request, header::ACCEPT) == Failure::PROBLEM_TYPE,
            takes_chunks: request.version() > Version::HTTP_10,
        };
        let query = call.add_form(request.uri().query().unwrap_or_default().as_bytes());
        let has_token = |call: &Self| call.text(TOKEN).is_some_and(|token| server.token.is(token));
        let is_bearer = |(scheme, token): (&str, &str)| names::same(scheme, "bearer") && server.token.is(token.trim());
        let is_known =
            has_token(&call) || header_text(&request, header::AUTHORIZATION).split_once(' ').is_some_and(is_bearer);
        let _permit =
            if is_known || request.body().is_end_stream() { None } else { Some(UNAUTHENTICATED_READS.acquire().await) };
        let body = call.add_body(request).await;
        if !is_known && !has_token(&call) {
            let error = error!("the token is missing or wrong")
                .hint("give it as `access_token`, or in a bearer header")
                .with_kind(base::ErrorKind::Permission);
            return Err(call.failure(StatusCode::FORBIDDEN, error));
        }
        query?;
        body?;
        Ok(call)
    }
}

impl Call {
    async fn add_body(&mut self, request: Request) -> Result<(), Failure> {
        let is_form = header_text(&request, header::CONTENT_TYPE).to_ascii_lowercase().starts_with(FORM_TYPE);
        let body = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, &())).await;
        let body = body.map_err(|_| self.failure(StatusCode::REQUEST_TIMEOUT, error!("the body did not arrive")))?;
        let body = body.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                self.failure(status, error!("a request may hold at most {} MB", MAX_BODY_BYTES >> 20))
            }
            status => self.failure(status, error!("{rejection}")),
        })?;
        if is_form || body.is_empty() {
            return self.add_form(&body);
        }
        let members: HashMap<String, &RawValue> = serde_json::from_slice(&body).map_err(|error| {
            self.failure(StatusCode::BAD_REQUEST, error!("the body is neither a form nor a JSON object: {error}"))
        })?;
        for (key, value) in members {
            let text = match value.get() {
                "null" => continue,
                quoted if quoted.starts_with('"') => serde_json::from_str(quoted),
                other => Ok(other.to_owned()),
            };
            self.parameters.insert(key, text.map_err(|_| self.not_text())?);
        }
        Ok(())
    }

    fn add_form(&mut self, form: &[u8]) -> Result<(), Failure> {
        self.parameters.extend(url::form_urlencoded::parse(form).into_owned());
        // The parser replaces bytes that are not UTF-8, which would change a script's values, so they are refused.
        percent_encoding::percent_decode(form).decode_utf8().map(drop).map_err(|_| self.not_text())
    }

    fn not_text(&self) -> Failure {
        self.failure(StatusCode::BAD_REQUEST, error!("the request's parameters are not UTF-8"))
    }

    pub fn failure(&self, status: StatusCode, problem: impl Into<Box<Problem>>) -> Failure {
        Failure { status, problem: problem.into(), is_json: self.wants_problem }
    }

    /// Returns a parameter, or None if it is missing or empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.parameters.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn script(&self) -> Result<&str> {
        self.parameters.get("sql").map(String::as_str).ok_or_else(|| error!("the parameter `sql` is required"))
    }

    pub fn name(&self, key: &str) -> Result<Option<&str>> {
        match self.text(key) {
            Some(name) if name.len() > MAX_NAME_BYTES => Err(error!("`{key}` may hold at most {MAX_NAME_BYTES} bytes")),
            name => Ok(name),
        }
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        self.flag_or(key, false)
    }

    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool> {
        let Some(text) = self.text(key) else { return Ok(default) };
        text.to_ascii_lowercase().parse().map_err(|_| error!("`{key}` is true or false, not {}", names::shown(text)))
    }

    /// Reads a limit. Returns None if it is missing or negative, which is MLSQL's way to set no limit.
    pub fn count(&self, key: &str) -> Result<Option<u64>> {
        let text = self.text(key).unwrap_or("-1");
        let number: i64 = text.parse().map_err(|_| error!("`{key}` is a whole number, not {}", names::shown(text)))?;
        Ok(number.try_into().ok())
    }
}
