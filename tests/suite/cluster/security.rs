//! The token.

use std::fs::Permissions;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::json;

use super::{Cluster, EVENTS, Process, events};
use crate::support::{Outcome, Scratch, TOKEN_FILE};

const TOKEN: &str = "the-right-token-0123456789-0123456789";
const OTHER: &str = "some-other-token-0123456789-0123456789";

#[test]
fn only_a_holder_of_the_token_is_served() {
    let (cluster, scratch) = (Cluster::with(&["1", "1"], Some(TOKEN)), events());
    let run = |token: Option<&str>| -> Outcome {
        let mut command = scratch.command();
        command.args([
            "run",
            "--format",
            "jsonl",
            "-c",
            &format!("{EVENTS} select count(distinct kind) as kinds from t"),
        ]);
        command
            .args(cluster.flags())
            .envs(token.map(|token| ("TAILRACE_CLUSTER_TOKEN", token)))
            .output()
            .unwrap()
            .into()
    };
    assert_eq!(run(Some(TOKEN)).rows(), [json!({ "kinds": 11 })]);
    for token in [None, Some(OTHER)] {
        run(token).assert_error(&["cannot reach the scheduler", "TAILRACE_CLUSTER_TOKEN"]);
        let stranger = Process::start(&["executor", "--scheduler", &cluster.scheduler.address], token);
        stranger.await_log("cannot reach the scheduler");
        assert!(!stranger.log().contains("joined"));
    }
    for process in cluster.executors.iter().chain([&cluster.scheduler]) {
        let (mut plain, mut answer) = (TcpStream::connect(&process.address).unwrap(), Vec::new());
        plain.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        plain.read_to_end(&mut answer).ok();
        const TLS_ALERT: u8 = 21;
        assert!(answer.first().is_none_or(|first| *first == TLS_ALERT), "{answer:?}");

        let mut without_key = Command::new("openssl");
        without_key.args(["s_client", "-quiet", "-connect", &process.address]).stdin(Stdio::null());
        let refusal = String::from_utf8(without_key.output().unwrap().stderr).unwrap();
        assert!(refusal.contains("certificate required"), "{refusal}");
        assert!(!process.log().contains(TOKEN));
    }
}

#[test]
fn an_address_beyond_loopback_needs_a_long_token() {
    let scheduler = Process::start(&["scheduler"], None);
    for process in [&["scheduler"][..], &["executor", "--scheduler", &scheduler.address]] {
        let start = |token: Option<&str>| -> Outcome {
            let scratch = Scratch::new();
            let mut command = scratch.command();
            command.args(process).args(["--listen", "0.0.0.0:0"]);
            command.envs(token.map(|token| ("TAILRACE_CLUSTER_TOKEN", token))).output().unwrap().into()
        };
        start(None).assert_error(&["needs a token", "TAILRACE_CLUSTER_TOKEN"]);
        start(Some("short")).assert_error(&["at least 32 characters"]);
    }
}

#[test]
fn by_default_the_token_is_in_a_file_that_only_its_owner_can_read() {
    let (home, other_home) = (Scratch::new(), Scratch::new());
    let at_home = |home: &Scratch| {
        let mut command = home.command();
        command.env("HOME", home.path("")).env_remove(TOKEN_FILE.0).env_remove("TAILRACE_CLUSTER_TOKEN");
        command
    };
    let scheduler = Process::of(at_home(&home), "127.0.0.1:0", &["scheduler"]);
    let executor = Process::of(at_home(&home), "127.0.0.1:0", &["executor", "--scheduler", &scheduler.address]);
    executor.await_log("joined");
    let path = home.path(".tailrace_cluster_token");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let run = |home: &Scratch| -> Outcome {
        let script = "select sum(id) as n from range(10)";
        let arguments = ["run", "--format", "jsonl", "--cluster", &scheduler.address, "-c", script];
        at_home(home).args(arguments).output().unwrap().into()
    };
    assert_eq!(run(&home).rows(), [json!({ "n": 45 })]);
    run(&other_home).assert_error(&["cannot reach the scheduler", "as the same user"]);
    std::fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    run(&home).assert_error(&[".tailrace_cluster_token", "other users can read"]);
}
