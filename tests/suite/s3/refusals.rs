//! Settings, and what goes wrong with them.

use super::server::{ACCESS_KEY, Bucket, SECRET_KEY, SERVER, free_address};
use crate::support::Outcome;

#[test]
fn options_take_the_place_of_the_variables() {
    let bucket = Bucket::new();
    let options = format!(
        r#"where endpoint="{}" and region="eu-west-1" and accessKey="{ACCESS_KEY}" and secretKey="{SECRET_KEY}""#,
        SERVER.endpoint
    );
    let place = format!("json.`${{s3}}/t` {options}");
    let mut command = bucket.command(&format!("select 1 as n as t; save t as {place}; load {place} as back"));
    command.env("AWS_ENDPOINT_URL", format!("http://{}", free_address()));
    command.envs([("AWS_SECRET_ACCESS_KEY", "another"), ("AWS_SESSION_TOKEN", "stale")]);
    assert_eq!(Outcome::from(command.output().unwrap()).rows()[0]["n"], 1);
}

#[test]
fn a_wrong_setting_is_named_and_no_secret_is_shown() {
    let (bucket, dead) = (Bucket::new(), format!("http://{}", free_address()));
    let keys = |access: &str, secret: &str| format!(r#"where accessKey="{access}" and secretKey="{secret}""#);
    for (path, options, words) in [
        ("s3://no-such-bucket/t", String::new(), &["there is no bucket `no-such-bucket`"][..]),
        ("s3:///t", String::new(), &["does not name a bucket"]),
        ("${s3}/a/../t", String::new(), &["is not a valid path"]),
        ("${s3}/t", keys("nobody", "hush-1"), &["does not know the access key"]),
        ("${s3}/t", keys(ACCESS_KEY, "hush-2"), &["the secret key is wrong"]),
        ("${s3}/t", keys("a\\nb", "hush-3"), &["line break"]),
        ("${s3}/t", keys("", ""), &["needs both", "AWS_ACCESS_KEY_ID"]),
        ("${s3}/t", keys(ACCESS_KEY, SECRET_KEY) + r#" and sessionToken="hush-4""#, &["token"]),
        ("${s3}/t", r#"where sessionToken="hush-5" and secretKy="hush-6""#.into(), &["did you mean `secretKey`"]),
        ("${s3}/t", r#"where sessionToken="hush-7" and and"#.into(), &["expected"]),
        ("${s3}/t", r#"where credentials="anonymous""#.into(), &["denies access"]),
        ("${s3}/t", r#"where endpoint="127.0.0.1:1""#.into(), &["is not the URL of an S3 server"]),
        ("${s3}/t", r#"where region="a b""#.into(), &["is not the name of a region"]),
        ("${s3}/t", format!(r#"where endpoint="{dead}""#), &["cannot reach", &dead, "refused"]),
        ("local", r#"where region="eu-west-1""#.into(), &["unknown option `region`"]),
    ] {
        let place = format!("json.`{path}` {options}");
        for script in [format!("load {place} as t"), format!("select 1 as n as t; save t as {place}")] {
            let outcome = bucket.run(&script);
            if options.contains(&dead) {
                outcome.assert_unavailable(words)
            } else {
                outcome.assert_error(words)
            }
            assert!(!outcome.stderr.contains("hush") && !outcome.stderr.contains(SECRET_KEY), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_plan_shows_no_key() {
    let bucket = Bucket::new();
    bucket.put("a.csv", "1\n".repeat(200_000));
    let plan = bucket.run("load csv.`${s3}/a.csv` as t; !explain t").stdout;
    assert!(plan.contains("a.csv") && !plan.contains(SECRET_KEY) && !plan.contains(ACCESS_KEY), "{plan}");
}

#[test]
fn a_check_writes_nothing_and_passes_over_a_server_that_is_down() {
    let bucket = Bucket::new();
    bucket.put("in.json", r#"{"n":1}"#);
    let script = format!("load json.`{}` as t; save t as json.`{}`", bucket.url("in.json"), bucket.url("out"));
    bucket.scratch.write("script.mlsql", script);
    for (endpoint, is_down) in [(SERVER.endpoint.clone(), false), (format!("http://{}", free_address()), true)] {
        let mut command = bucket.scratch.command();
        SERVER.configure(&mut command).env("AWS_ENDPOINT_URL", endpoint).args(["check", "script.mlsql"]);
        let Outcome { status, stdout, stderr } = command.output().unwrap().into();
        assert_eq!((status, (stdout + &stderr).contains("cannot reach")), (Some(0), is_down), "{stderr}");
    }
    assert_eq!(bucket.keys(), ["in.json"]);
}

#[test]
fn a_streams_folders_cannot_be_on_s3() {
    let bucket = Bucket::new();
    bucket.scratch.write("in/a.json", r#"{"n":1}"#);
    for (from, to, checkpoint, words) in [
        ("${s3}/in", "out", "state", "a stream's folder cannot be on S3"),
        ("in", "${s3}/out", "state", "a stream's folder cannot be on S3"),
        ("in", "out", "${s3}/state", "`checkpointLocation` must be a folder on this machine"),
    ] {
        let mut command = bucket.command(&format!(
            r#"set streamName="s"; load streamJson.`{from}` as t;
               save append t as json.`{to}` where checkpointLocation="{checkpoint}""#
        ));
        Outcome::from(command.arg("--until-idle").output().unwrap()).assert_error(&[words]);
    }
}
