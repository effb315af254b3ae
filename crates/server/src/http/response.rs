//! A job's answer as an HTTP response.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base::error;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc::UnboundedReceiver;

use super::call::Call;
use crate::attend::Piece;
use crate::jobs::ServerJob;
use crate::log;
use crate::problem::Problem;
use crate::protocol::Layout;

/// This much of an answer is buffered, since the status goes out with the first byte and a failure may yet come.
const HELD_BYTES: usize = 1 << 20;
/// How long an error's text gets to reach the client before the connection is broken off.
const FLUSH: Duration = Duration::from_millis(100);

pub struct Failure {
    pub status: StatusCode,
    pub problem: Box<Problem>,
    pub is_json: bool,
}

impl Failure {
    pub const PROBLEM_TYPE: &str = "application/problem+json";
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self.is_json {
            true => (self.status, [(header::CONTENT_TYPE, Self::PROBLEM_TYPE)], Json(self.problem)).into_response(),
            false => (self.status, self.problem.text).into_response(),
        }
    }
}

pub async fn of_job(
    call: &Call,
    job: Arc<ServerJob>,
    layout: Layout,
    mut pieces: UnboundedReceiver<Piece>,
) -> Result<Response, Failure> {
    let kind =
        [(header::CONTENT_TYPE, if layout == Layout::Csv { "text/csv; charset=utf-8" } else { "application/json" })];
    let mut held = Vec::new();
    while held.len() <= HELD_BYTES {
        match next(&mut pieces, &job)
            .await
            .map_err(|problem| call.failure(StatusCode::INTERNAL_SERVER_ERROR, problem))?
        {
            Some(text) => held.extend_from_slice(&text),
            None => return Ok((kind, held).into_response()),
        }
    }
    if layout == Layout::Csv && !call.takes_chunks {
        let error = error!("a long CSV result needs HTTP/1.1, in which one that breaks off cannot pass for whole");
        return Err(call.failure(StatusCode::HTTP_VERSION_NOT_SUPPORTED, error));
    }
    // A browser may drop the end of a body that breaks off, and JSON with an error's text cannot pass for whole.
    let breaks_off = layout == Layout::Csv || !call.wants_problem;
    let rest = rest(pieces, job).take_while(move |piece| std::future::ready(breaks_off || piece.is_ok()));
    Ok((kind, Body::from_stream(stream::iter([Ok(held.into())]).chain(rest))).into_response())
}

/// Waits for the answer's next piece. Returns None at the end of a complete answer.
async fn next(pieces: &mut UnboundedReceiver<Piece>, job: &ServerJob) -> Result<Option<Bytes>, Box<Problem>> {
    match pieces.recv().await {
        Some(Piece::Text(text, _receipt)) => Ok(Some(text)),
        Some(Piece::Last(outcome)) => outcome.map(|()| None),
        None => Err(job.cause().into()),
    }
}

/// Streams the rest of an answer. A failure adds its text after a quote that is never closed, which is neither valid
/// JSON nor valid CSV, and breaks the body off.
fn rest(pieces: UnboundedReceiver<Piece>, job: Arc<ServerJob>) -> impl Stream<Item = std::io::Result<Bytes>> {
    stream::unfold((Some(pieces), job), async |(pieces, job)| {
        let Some(mut pieces) = pieces else {
            tokio::time::sleep(FLUSH).await;
            return Some((Err(std::io::ErrorKind::Interrupted.into()), (None, job)));
        };
        match next(&mut pieces, &job).await {
            Ok(text) => Some((Ok(text?), (Some(pieces), job))),
            Err(problem) => {
                log(&job.summary().name, &format!("error after the first rows: {}", problem.text));
                Some((Ok(format!("\n\"error: {}\n", problem.text.replace('"', "'")).into()), (None, job)))
            }
        }
    })
}
