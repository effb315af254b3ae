//! The routes. `docs/http.md` describes them.

mod call;
mod response;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use base::{Error, Result, error, names};
use call::Call;
use response::Failure;
use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;

use crate::Server;
use crate::attend::JobMonitor;
use crate::protocol::{Layout, Task};
use crate::sessions::Key;

/// The owner of a request that names none, as in MLSQL.
const DEFAULT_OWNER: &str = "admin";

pub fn routes(server: Arc<Server>) -> Router {
    Router::new()
        .route("/run/script", get(run_script).post(run_script))
        .route("/runningjobs", get(running_jobs).post(running_jobs))
        .route("/killjob", get(kill_job).post(kill_job))
        .route("/health/liveness", get(health))
        .route("/health/readiness", get(health))
        .layer(DefaultBodyLimit::max(call::MAX_BODY_BYTES))
        .layer(axum::middleware::map_response(as_private_data))
        .merge(crate::console::routes())
        .fallback(async |call: Call| call.failure(StatusCode::NOT_FOUND, error!("there is nothing at this path")))
        .with_state(server)
}

/// Adds headers so that no cache keeps an answer, and no browser takes one for a page.
async fn as_private_data(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn health() -> Json<Value> {
    Json(json!({ "status": "UP" }))
}

async fn running_jobs(State(server): State<Arc<Server>>, _: Call) -> Json<Value> {
    Json(server.jobs.listing().into())
}

async fn kill_job(State(server): State<Arc<Server>>, call: Call) -> Result<Json<Value>, Failure> {
    let killed = match (call.text("groupId"), call.text("jobName")) {
        (Some(id), _) => server.jobs.kill(|job| job.id == id).await,
        (None, Some(name)) => server.jobs.kill(|job| names::same(&job.name, name)).await,
        (None, None) => return Err(call.failure(StatusCode::BAD_REQUEST, error!("give `groupId` or `jobName`"))),
    };
    Ok(Json(json!({ "killed": killed.iter().map(|job| &job.id).collect::<Vec<_>>() })))
}

/// The parameters of `/run/script`.
struct Run<'a> {
    task: Task,
    session: Key,
    owner: &'a str,
    name: Option<&'a str>,
    timeout: Option<Duration>,
}

impl<'a> Run<'a> {
    fn of(call: &'a Call) -> Result<Self> {
        if call.flag("async")? {
            return Err(error!("`async` is not supported").hint("keep the request open until the script has ended"));
        }
        let is_check = match call.text("executeMode").unwrap_or("query") {
            "query" => false,
            "analyze" => true,
            other => return Err(Error::unknown("executeMode", other, ["query", "analyze"])),
        };
        let layout = match call.text("format").unwrap_or("json") {
            "json" if call.flag("includeSchema")? => Layout::RowsWithSchema,
            "json" => Layout::Rows,
            "csv" => Layout::Csv,
            other => return Err(Error::unknown("format", other, ["json", "csv"])),
        };
        let task = Task {
            script: call.script()?.to_owned(),
            is_check,
            is_silent: call.flag("silence")?,
            layout,
            max_rows: call.count("outputSize")?.map(|rows| rows as usize),
            is_kept: !call.flag("sessionPerRequest")?,
            is_alone: false,
        };
        let named_owner = call.name("owner")?;
        let owner = named_owner.unwrap_or(DEFAULT_OWNER);
        let timeout = call.count("timeout")?.filter(|millis| *millis > 0).map(Duration::from_millis);
        let session = call.flag_or("sessionPerUser", named_owner.is_some())?.then(|| owner.to_owned());
        Ok(Self { task, session, owner, name: call.name("jobName")?, timeout })
    }
}

async fn run_script(State(server): State<Arc<Server>>, call: Call) -> Result<Response, Failure> {
    let Run { task, session, owner, name, timeout } =
        Run::of(&call).map_err(|error| call.failure(StatusCode::BAD_REQUEST, error))?;
    let busy = |error| call.failure(StatusCode::SERVICE_UNAVAILABLE, error);
    let job = server.jobs.add(name, owner, timeout.unwrap_or(server.config.timeout)).map_err(busy)?;
    let link = server.sessions.start(session, job.id, task.clone());
    let link = link.inspect_err(|_| server.jobs.remove(&job)).map_err(busy)?;
    let (client, pieces) = unbounded_channel();
    let layout = task.layout;
    tokio::spawn(JobMonitor { server, job: job.clone(), client: Some(client) }.attend(link, task));
    response::of_job(&call, job, layout, pieces).await
}
