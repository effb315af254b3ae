//! The web console: the files of `console/` and the examples, built into the binary.
//!
//! They are the same for everyone and need no token. The page gets all else from the API.

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::routing::{MethodRouter, get};
use serde_json::{Value, json};

/// The policy allows nothing from another origin, nothing inline, no frame round the page, and no way to parse a string
/// as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// A path and a file's text.
type File = (&'static str, &'static str);

/// Files of `$folder`, which is below `$base`, with their paths from `$base`.
macro_rules! files {
    ($base:literal, $folder:literal: $($name:literal)+) => {
        &[$((concat!($folder, "/", $name), include_str!(concat!($base, "/", $folder, "/", $name)))),+]
    };
}

const ASSETS: &[&[File]] = &[
    files!("..", "console/page":
        "api.js" "chart.css" "chart.js" "csv.js" "dom.js" "editor.js" "examples.js" "frame.js" "grid.js" "icon.svg"
        "jobs.js" "json.js" "language.js" "layout.css" "main.js" "output.css" "output.js" "plots.js" "problem.js"
        "result.js" "scripts.js" "series.js" "splitter.js" "theme.css" "words.js"),
    files!("..", "console/vendor": "libraries.js" "licenses.txt"),
];

/// Each example's script, and then its data.
const EXAMPLES: &[&[File]] = &[
    files!("../../..", "examples/retail": "retail.mlsql" "customers.csv" "policy.csv"),
    files!("../../..", "examples/taxi": "taxi.mlsql" "trips.csv"),
    files!("../../..", "examples/distinct": "distinct.mlsql" "orders.jsonl"),
    files!("../../..", "examples/xml": "xml.mlsql" "responses.xml"),
    files!("../../..", "examples/members": "members.mlsql" "members.csv"),
    files!("../../..", "examples/people": "people.mlsql" "people.csv" "later.csv"),
    files!("../../..", "examples/stream": "stream.mlsql" "orders/001.jsonl" "orders/002.jsonl" "orders/003.jsonl"),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = Router::new()
        .route("/", serve("index.html", include_str!("../console/page/index.html")))
        .route("/console/examples.json", serve("examples.json", examples().to_string()));
    ASSETS.concat().into_iter().fold(page, |routes, (path, text)| routes.route(&format!("/{path}"), serve(path, text)))
}

fn examples() -> Value {
    let examples = EXAMPLES.iter().filter_map(|files| files.split_first()).map(|((path, script), data)| {
        let data: Value = data.iter().map(|(path, text)| json!({"path": path, "text": text})).collect();
        json!({"name": path.split('/').nth(1), "script": script, "data": data})
    });
    examples.collect()
}

fn serve<S: Clone + Send + Sync + 'static>(name: &str, content: impl Into<Bytes>) -> MethodRouter<S> {
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get((headers, content.into()))
}
