//! Profiles in `~/.aws`.

use super::server::{ACCESS_KEY, Bucket, SECRET_KEY, SERVER};
use crate::support::Outcome;

/// Makes a bucket with one file, and a home folder with profiles.
fn with_profiles() -> Bucket {
    let bucket = Bucket::new();
    bucket.put("a.json", r#"{"n":1}"#);
    let keys = format!("aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}");
    let wrong = format!("aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = hush");
    bucket
        .scratch
        .write(".aws/credentials", format!("# Keys\n[default]\n{keys}\n\n[wrong]\n{wrong}\n[admin]\n{keys}\n"));
    bucket.scratch.write(
        ".aws/config",
        format!(
            "[default]\nregion = eu-west-1\ns3 =\n  max_concurrent_requests = 4\n\
             [profile own]\nendpoint_url = {}\n{keys}\n\
             [profile admin]\nrole_arn = arn:aws:iam::1:role/admin\nsource_profile = default\n\
             [profile portal]\nsso_session = company\n",
            SERVER.endpoint
        ),
    );
    bucket
}

fn load(bucket: &Bucket, options: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = bucket.command(&format!("load json.`${{s3}}/a.json` {options} as t"));
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    command
        .env_remove("AWS_CONFIG_FILE")
        .env_remove("AWS_SHARED_CREDENTIALS_FILE")
        .env("HOME", bucket.scratch.path(""));
    command.envs(variables.iter().copied()).output().unwrap().into()
}

#[test]
fn a_profile_gives_the_keys_where_nothing_else_does() {
    let bucket = with_profiles();
    let variables =
        [("AWS_PROFILE", "wrong"), ("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];
    assert_eq!(load(&bucket, "", &[]).rows()[0]["n"], 1);
    assert_eq!(load(&bucket, "", &[("AWS_PROFILE", "own")]).rows()[0]["n"], 1);
    assert_eq!(load(&bucket, "", &variables).rows()[0]["n"], 1);
    load(&bucket, "", &variables[..1]).assert_error(&["the secret key is wrong"]);
    load(&bucket, r#"where profile="wrong""#, &variables[1..]).assert_error(&["the secret key is wrong"]);
}

#[test]
fn a_profile_without_keys_of_its_own_is_refused_with_the_reason() {
    let bucket = with_profiles();
    for (profile, words) in [
        ("nobody", &["there is no AWS profile `nobody`"][..]),
        ("admin", &["`role_arn`", "export-credentials --profile admin"]),
        ("portal", &["`sso_session`"]),
    ] {
        load(&bucket, &format!(r#"where profile="{profile}""#), &[]).assert_error(words);
    }
}
