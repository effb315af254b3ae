//! What the scheduler answers besides Ballista's own calls, on the same port.
//!
//! An answer is lines of JSON. It stays open for as long as the caller lives, which is how the scheduler learns at
//! once that an executor is lost, or that a driver no longer wants its job.

use std::collections::BTreeSet;

use axum::body::{Body, BodyDataStream};
use axum::http::Request;
use base::{Error, Result, error};
use futures::TryStreamExt;
use runtime::wire;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::codegen::Service;
use tonic::transport::Channel;

/// Answers with the number of all executors' threads.
pub const THREADS: &str = "/tailrace/threads";
/// Takes a plan, and answers with its [`Outcome`].
pub const RUN: &str = "/tailrace/run";
/// Takes a [`Member`], and answers with the [`Jobs`] each time that they change.
pub const JOIN: &str = "/tailrace/join";
pub const BUILD_HEADER: &str = "tailrace-build";

/// Identifies this build. Plans name code by its place in the source, so all processes must be of one build.
pub fn build() -> String {
    format!("{}+{:016x}", env!("CARGO_PKG_VERSION"), sql::fingerprint())
}

/// An executor, as it introduces itself to the scheduler.
#[derive(Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub threads: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Jobs {
    pub latest: u64,
    pub running: BTreeSet<u64>,
}

impl Jobs {
    pub fn has_ended(&self, job: u64) -> bool {
        job <= self.latest && !self.running.contains(&job)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// Ballista's `SuccessfulJob`, which says where the rows are, and the tasks' counts by name.
    Done { output: Vec<u8>, counts: Vec<(String, u64)> },
    /// The script or its data is at fault.
    Failed(Error),
    /// The cluster is at fault, so another run may succeed.
    Lost(String),
}

pub fn line(value: &impl Serialize) -> Result<Vec<u8>, std::io::Error> {
    wire::encode(value).map(|json| [json, vec![b'\n']].concat()).map_err(std::io::Error::other)
}

pub struct Answer {
    body: BodyDataStream,
    unread: Vec<u8>,
}

impl Answer {
    pub async fn to(channel: &mut Channel, path: &str, body: impl Into<Body>) -> Result<Self> {
        let request = Request::post(path).header(BUILD_HEADER, build()).body(tonic::body::Body::new(body.into()))?;
        std::future::poll_fn(|waker| channel.poll_ready(waker)).await?;
        Ok(Self { body: Body::new(channel.call(request).await?.into_body()).into_data_stream(), unread: Vec::new() })
    }

    /// Reads the next line. The outer error is the connection's, and the inner one the scheduler's refusal.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Result<T>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return wire::decode(self.unread.drain(..=end).as_slice());
            }
            self.unread.extend(self.body.try_next().await?.ok_or_else(|| error!("it closed the connection"))?);
        }
    }
}
