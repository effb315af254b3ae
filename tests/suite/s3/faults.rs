//! Servers that throttle, tokens that have expired, and objects that are no files.

use std::time::{Duration, Instant};

use super::relay::{Verdict, intercept};
use super::server::Bucket;

fn refusal(status: &str, code: &str) -> Verdict {
    Verdict::Answer(status.into(), format!("<Error><Code>{code}</Code><Message>As the test wishes</Message></Error>"))
}

#[test]
fn a_save_outlasts_throttling_and_timeouts() {
    let bucket = Bucket::new();
    let save = "select 1 as n as t; save overwrite t as json.`${s3}/t`";
    // The part fails for longer than an unknown server gets. Every other kind of request fails once.
    let (mut failing_since, mut seen) = (None, Vec::new());
    let outcome = intercept(bucket.command(save), |request| {
        if request.contains("partNumber")
            && failing_since.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(11)
        {
            return refusal("503 Slow Down", "SlowDown");
        }
        if request.starts_with("HEAD") || seen.iter().any(|known| known == request) {
            return Verdict::Pass;
        }
        seen.push(request.to_owned());
        refusal("400 Bad Request", "RequestTimeout")
    });
    assert_eq!(outcome.rows()[0]["rows"], 1);
    assert_eq!(bucket.numbers("json.`${s3}/t`"), [1]);
}

#[test]
fn an_expired_token_is_named() {
    let bucket = Bucket::new();
    for script in ["load json.`${s3}/t` as t", "select 1 as n as t; save t as json.`${s3}/t`"] {
        intercept(bucket.command(script), |_| refusal("400 Bad Request", "ExpiredToken"))
            .assert_error(&["the session token has expired", "AWS_SESSION_TOKEN"]);
    }
}

#[test]
fn keys_that_are_no_path_are_ignored() {
    let bucket = Bucket::new();
    let row = r#"{"n":1}"#;
    bucket.put("in/a.json", row);
    // MinIO cannot hold such keys, so the listing is the test's own.
    let entry = |key: &str| {
        format!(
            "<Contents><Key>{key}</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>",
            row.len()
        )
    };
    let entries = ["in//b.json", "in/a.json", "in/logs//c.txt", "in/x/../d.json"].map(entry).concat();
    for path in ["in", "in/*.json"] {
        let outcome = intercept(bucket.command(&format!("load json.`${{s3}}/{path}` as t")), |request| {
            if request.contains("list-type") && request.contains("prefix=in%2F ") {
                return Verdict::Answer("200 OK".into(), format!("<ListBucketResult>{entries}</ListBucketResult>"));
            }
            Verdict::Pass
        });
        assert_eq!(outcome.rows(), [serde_json::json!({"n": 1})]);
    }
}

#[test]
fn emrs_folder_markers_are_no_data() {
    let bucket = Bucket::new();
    let save = |n: i64| {
        let place = r#"parquet.`${s3}/t.v1` where partitionOverwriteMode="static" partitionBy k"#;
        bucket.run(&format!("select {n} as n, 'a.b' as k as t; save overwrite t as {place}")).rows()
    };
    save(1);
    ["t.v1_%24folder%24", "t.v1/k=a.b_%24folder%24", "t.v1/old.files_%24folder%24"]
        .iter()
        .for_each(|key| bucket.put(key, ""));
    assert_eq!(bucket.numbers("parquet.`${s3}/t.v1`"), [1]);
    assert_eq!(bucket.numbers("parquet.`${s3}/t*`"), [1]);
    save(2);
    assert_eq!(bucket.numbers("parquet.`${s3}/t.v1`"), [2]);
}
