//! Listing, killing and timing out, and streams.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{ENDLESS, Server};
use crate::streams::{TO_FOLDER, lines, order, watching};
use crate::support::wait_until;

const ENDLESS_SAVE: &str =
    "select id from range(1000000000000000) where id < 5 or id % 7 = 9 as t; save overwrite t as json.`out.json`;";
/// One call of a function, which takes minutes and never yields.
const STUCK: &str = "select levenshtein(repeat(concat('a', id), 999999), repeat('bc', 999999)) as n from range(1)";

#[test]
fn a_job_is_listed_without_its_passwords_and_a_kill_rolls_its_save_back() {
    let server = Server::start(&[]);
    server.scratch.write("root/out.json", "old");
    let login = r#"set word="hunter2"; connect jdbc where url="jdbc:sqlite:x.db" and password="${word}" as db;"#;
    thread::scope(|scope| {
        let parameters =
            json!({"sql": format!("{login}{ENDLESS_SAVE}"), "jobName": "nightly", "owner": "ann", "timeout": 600_000});
        let running = scope.spawn(|| server.run_with(parameters));
        let job = server.job_at("nightly", "save t");
        let shown = server.run("!show jobs").json();
        assert_eq!(server.kill(json!({"groupId": job["groupId"]})), json!([job["groupId"]]));
        running.join().unwrap().assert_error(500, "the job was killed");
        assert_eq!(job["jobContent"], format!("{}{ENDLESS_SAVE}", login.replace("hunter2", "***")));
        assert_eq!(
            [&job["owner"], &job["jobType"], &job["timeout"]],
            [&json!("ann"), &json!("script"), &json!(600_000)]
        );
        assert!(job["startTime"].as_u64().unwrap() > 1_700_000_000_000);
        assert_eq!(
            shown,
            json!([{"jobName": "nightly", "groupId": job["groupId"], "jobType": "script", "owner": "ann"}])
        );
    });
    let names: Vec<_> =
        std::fs::read_dir(server.scratch.path("root")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, ["out.json"]);
    assert_eq!(std::fs::read_to_string(server.scratch.path("root/out.json")).unwrap(), "old");
    assert_eq!((server.jobs(), server.kill(json!({"jobName": "nightly"}))), (vec![], json!([])));
    assert_eq!(server.run_as("ann", "!show tables").json(), json!([{"table": "t"}]));
}

#[test]
fn a_job_times_out() {
    let server = Server::start(&["--timeout", "1s"]);
    server.run_with(json!({"sql": ENDLESS_SAVE, "timeout": 300})).assert_error(500, "timed out after 300 ms");
    server.run(ENDLESS).assert_error(500, "timed out after 1000 ms");
    assert!(server.jobs().is_empty() && !server.scratch.path("root/out.json").exists());
}

#[test]
fn a_job_that_never_yields_is_ended_and_its_neighbour_goes_on() {
    let server = Server::start(&[]);
    thread::scope(|scope| {
        let neighbour = scope.spawn(|| server.run_with(json!({"sql": ENDLESS, "jobName": "neighbour"})));
        server.job_at("neighbour", "select");
        let stuck = scope.spawn(|| server.run_with(json!({"sql": STUCK, "jobName": "stuck"})));
        server.job_at("stuck", "select");
        // The kill must come once the statement is planned and its function is running.
        thread::sleep(std::time::Duration::from_secs(2));
        let meanwhile = server.run("select 1 as n from command");
        server.kill(json!({"jobName": "stuck"}));
        let killed = server.kill(json!({"jobName": "neighbour"}));
        stuck.join().unwrap().assert_error(500, "too busy to notice");
        neighbour.join().unwrap().assert_error(500, "the job was killed");
        assert_eq!((meanwhile.json(), killed.as_array().unwrap().len()), (json!([{"n": 1}]), 1));
    });
    assert!(wait_until(|| server.workers().len() == 1), "only the spare");
}

#[test]
fn jobs_are_bounded_and_an_answer_that_nobody_reads_is_given_up() {
    let server = Server::start(&["--max-jobs", "1"]);
    let unread = server.open("/run/script", &json!({"sql": "select * from range(1000000000000)"}));
    server.run("select 1").assert_error(503, "--max-jobs");
    drop(unread);
    assert!(wait_until(|| server.jobs().is_empty()));
    assert_eq!(server.run("select 1 as n from command").json(), json!([{"n": 1}]));
}

#[test]
fn a_script_saves_though_its_client_has_hung_up() {
    let server = Server::start(&[]);
    let pipe = server.scratch.path("root/pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let script = format!("load text.`pipe` as t; save t as json.`out`; {ENDLESS}");
    let body = json!({"sql": script, "jobName": "patient", "access_token": server.token}).to_string();
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(socket, "POST /run/script HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    server.job_at("patient", "load");
    drop(socket);
    std::fs::write(pipe, "late").unwrap();
    assert!(wait_until(|| server.jobs().is_empty()));
    assert_eq!(server.scratch.rows_in("root/out"), [json!({"value": "late"})]);
}

#[test]
fn progress_counts_what_a_save_has_read_and_written() {
    let server = Server::start(&[]);
    server.scratch.write("root/a.csv", "1\n2\n");
    let script = "load csv.`a.csv` as t; select * from t union all select 'x' from range(1000000000000000) as t;
        save t as parquet.`out.parquet`";
    thread::scope(|scope| {
        scope.spawn(|| server.run_with(json!({"sql": script, "jobName": "long", "timeout": 60_000})));
        let job =
            server.job_when("long", |job| job["progress"]["rowsWritten"] != 0 && job["progress"]["bytesRead"] == 4);
        server.kill(json!({"jobName": "long"}));
        assert_eq!((&job["progress"]["statement"], &job["progress"]["bytesToRead"]), (&json!("save t"), &json!(4)));
    });
}

#[test]
fn a_stream_is_a_named_job_that_goes_on_from_its_checkpoint() {
    let (server, script) = (Server::start(&[]), watching(TO_FOLDER));
    let add = |id: i64| server.scratch.drop_file(&format!("root/in/{id}.jsonl"), lines(&[order(id, "a", 0, 0)]));
    add(1);
    let started = server.run_with(json!({"sql": script, "timeout": 60_000})).json();
    assert_eq!(started, server.run("!show jobs").json());
    add(2);
    let job = server.job_when("orders", |job| job["progress"]["rowsWritten"] == 2);
    assert_eq!((&job["groupId"], &job["jobType"]), (&started[0]["groupId"], &json!("stream")));
    assert_eq!((&job["timeout"], &job["progress"]["batches"]), (&json!(-1), &json!(2)));

    server.run(&script).assert_error(500, "a stream named `orders` is running already");
    server.run("!kill order").assert_error(500, "did you mean `orders`?");
    add(3);
    server.run(&format!("!kill orders; {script}")).json();
    assert!(wait_until(|| server.scratch.rows_in("root/out").len() == 3));
    assert_eq!(server.kill(json!({"jobName": "orders"})).as_array().unwrap().len(), 1);
    assert_eq!(server.scratch.rows_in("root/out"), [1, 2, 3].map(|id| order(id, "a", 0, 0)));
    assert!(server.jobs().is_empty());
}

#[test]
fn a_stream_outlives_its_session_and_its_failure_is_logged() {
    let server = Server::start(&[]);
    server.scratch.drop_file("root/in/1.jsonl", lines(&[order(1, "a", 0, 0)]));
    server.run("select 1 as n as t").json();
    server.run(&watching(TO_FOLDER)).json();
    server.run_with(json!({"sql": STUCK, "timeout": 2000})).assert_error(500, "too busy to notice");
    server.job_when("orders", |job| job["progress"]["rowsWritten"] == 1);
    assert!(wait_until(|| server.workers().len() == 2), "the stream's and the spare");
    server.scratch.drop_file("root/in/2.jsonl", "{broken\n");
    assert!(wait_until(|| server.jobs().is_empty()));
    assert!(server.log().contains("orders: error: "), "{}", server.log());
}

#[test]
fn a_stream_can_use_the_sessions_tables_and_ends_cleanly_with_the_server() {
    let mut server = Server::start(&[]);
    server.scratch.drop_file("root/in/1.jsonl", lines(&[order(1, "a", 0, 0)]));
    server.run("select 'a' as company, 'Acme' as title as companies").json();
    server
        .run(&watching("select id, title from t join companies using (company) as t; save append t as console.``"))
        .json();
    assert!(wait_until(|| server.log().contains(r#"orders: {"id":1,"title":"Acme"}"#)), "{}", server.log());
    kill_process(Pid::from_child(&server.process), Signal::TERM).unwrap();
    assert!(server.process.wait().unwrap().success());
    assert!(server.log().ends_with("orders: stopped\n"), "{}", server.log());
}
