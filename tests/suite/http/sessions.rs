//! What lasts between requests, and what one request can do to another.

use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Answer, ENDLESS, Server, living_parent};
use crate::support::wait_until;

impl Server {
    pub fn run_as(&self, owner: &str, script: &str) -> Answer {
        self.run_with(json!({"sql": script, "owner": owner, "sessionPerUser": true, "jobName": owner}))
    }
}

#[test]
fn tables_connections_and_functions_last_and_variables_do_not() {
    let server = Server::start(&[]);
    let define = r#"set day="monday"; connect jdbc where url="jdbc:sqlite::memory:" as db;
        register ScriptUDF.`` as twice where lang="sql" and params="a" and code="a * 2";
        select 21 as n as t; save t as jdbc.`db.stored`;"#;
    server.run(define).json();
    let use_all = r#"set day="friday" where type="defaultParam"; load jdbc.`db.stored` as s;
        select twice(s.n) as n, '${day}' as day from s join t on s.n = t.n"#;
    assert_eq!(server.run(use_all).json(), json!([{"n": 42, "day": "friday"}]));
    server.run("select 1 as n as before; select raise_error('no')").assert_error(500, "no");
    assert_eq!(server.run("select * from before").json(), json!([{"n": 1}]));
}

#[test]
fn owners_and_single_requests_are_kept_apart() {
    let server = Server::start(&[]);
    server.run_as("ann", "select 'ann' as who as t").json();
    server.run("select 'all' as who as t").json();
    server.run_as("bob", "select * from t").assert_error(500, "unknown table `t`");
    let once = |script: &str| server.run_with(json!({"sql": script, "sessionPerRequest": true})).json();
    assert_eq!(once("select upper(who) as who from t as t"), json!([{"who": "ALL"}]));
    assert_eq!(once("select 'once' as who as t; select * from t as u"), json!([{"who": "once"}]));
    assert_eq!(once("!show tables"), json!([{"table": "t"}]));
    assert_eq!(server.run("select * from t").json(), json!([{"who": "all"}]));
    assert_eq!(server.run_as("ann", "select * from t").json(), json!([{"who": "ann"}]));
}

#[test]
fn sixteen_clients_at_once_get_their_own_answers() {
    let server = Server::start(&[]);
    let client = |client: i64| {
        for (round, session) in (0..).zip(["shared", "sessionPerUser", "shared", "sessionPerRequest"]) {
            let keys = 100 + client * 10 + round;
            let script = format!(
                r#"set keys="{keys}"; select id % ${{keys}} as k from range(20000) as r as t; !distinct t "k";
                save overwrite t as parquet.`{client}.parquet`; load parquet.`{client}.parquet` as t;
                select count(*) as n, sum(k) as total from t;"#
            );
            let answer = server.run_with(json!({"sql": script, "owner": client, session: true}));
            assert_eq!(answer.json(), json!([{"n": keys, "total": keys * (keys - 1) / 2}]));
        }
    };
    thread::scope(|scope| (0..16).for_each(|number| _ = scope.spawn(move || client(number))));
    assert!(server.jobs().is_empty());
}

#[test]
fn sessions_are_bounded() {
    let server = Server::start(&["--max-sessions", "2"]);
    for owner in ["ann", "bob", "ann", "cat"] {
        server.run_as(owner, "select 1 as n as t").json();
    }
    assert_eq!(server.run_as("ann", "select * from t").json(), json!([{"n": 1}]));
    server.run_as("bob", "select * from t").assert_error(500, "unknown table `t`");
    assert!(wait_until(|| server.workers().len() == 3), "two sessions and the spare");
    thread::scope(|scope| {
        for owner in ["ann", "bob"] {
            let server = &server;
            scope.spawn(move || server.run_as(owner, ENDLESS));
            server.job_at(owner, "select");
        }
        let refused = server.run_as("cat", "select 1");
        ["ann", "bob"].iter().for_each(|owner| _ = server.kill(json!({"jobName": owner})));
        refused.assert_error(503, "all 2 sessions are busy");
    });
}

#[test]
fn an_idle_session_expires() {
    let server = Server::start(&["--session-timeout", "1s"]);
    server.run("select 1 as n as t").json();
    assert!(wait_until(|| server.workers().len() == 1), "only the spare");
    server.run("select * from t").assert_error(500, "unknown table `t`");
}

#[test]
fn a_script_that_takes_too_much_memory_ends_only_its_own_session() {
    let server = Server::start(&["--max-memory", "900MB"]);
    server.run_as("ann", "select 1 as n as t").json();
    let huge = "select max(length(repeat(concat('x', id), 20000000))) as n from range(100)";
    server.run_as("bob", huge).assert_error(500, "out of memory");
    assert_eq!(server.run_as("ann", "select * from t").json(), json!([{"n": 1}]));
    assert_eq!(server.run_as("bob", "select 2 as n from command").json(), json!([{"n": 2}]));
}

#[test]
fn the_server_outlives_workers_that_abort() {
    let server = Server::start(&[]);
    thread::scope(|scope| {
        let running = scope.spawn(|| server.run_as("ann", ENDLESS));
        server.job_at("ann", "select");
        let workers = server.workers();
        workers.iter().for_each(|id| kill_process(Pid::from_raw(*id as i32).unwrap(), Signal::ABORT).unwrap());
        running.join().unwrap().assert_error(500, "SIGABRT");
        // The server knows of a worker's end once it has reaped it.
        assert!(wait_until(|| workers.iter().all(|id| !std::fs::exists(format!("/proc/{id}")).unwrap())));
    });
    assert_eq!(server.run_as("ann", "select 1 as n from command").json(), json!([{"n": 1}]));
}

#[test]
fn workers_die_with_the_server() {
    let mut server = Server::start(&[]);
    let _unread = server.open("/run/script", &json!({"sql": "select * from range(1000000000000)"}));
    let workers = server.workers();
    assert_eq!(workers.len(), 2);
    server.process.kill().unwrap();
    assert!(wait_until(|| workers.iter().all(|id| living_parent(*id).is_none())));
}

#[test]
fn each_owner_has_its_own_connections_unless_it_asks_to_share() {
    let server = Server::start(&[]);
    let run = |owner: &str, script: &str| server.run_with(json!({"sql": script, "owner": owner})).json();
    for owner in ["ann", "bob"] {
        run(owner, &format!(r#"connect jdbc where url="jdbc:sqlite:{owner}.db" as d;"#));
    }
    for owner in ["ann", "bob"] {
        run(owner, &format!("select '{owner}' as who as t; save append t as jdbc.`d.t`;"));
    }
    for owner in ["ann", "bob"] {
        let stored = format!(r#"load jdbc.`t` where url="jdbc:sqlite:{owner}.db" as t;"#);
        assert_eq!(server.run(&stored).json(), json!([{"who": owner}]));
    }
    let shared = |owner: &str, sql: &str| server.run_with(json!({"sql": sql, "owner": owner, "sessionPerUser": false}));
    shared("ann", "select 1 as n as common").json();
    assert_eq!(shared("bob", "select * from common").json(), json!([{"n": 1}]));
}

#[test]
fn a_later_request_sees_the_rows_of_the_load_however_often_they_were_read() {
    let server = Server::start(&[]);
    let connect = r#"connect jdbc where url="jdbc:sqlite:a.db" as db;"#;
    server.run(&format!("{connect} select id from range(3) r as t; save t as jdbc.`db.t`;")).json();
    server.run("load jdbc.`db.t` as once; select count(*) from once where id > 1").json();
    server.run("load jdbc.`db.t` as twice; select count(*) from twice a, twice b").json();
    server.run_as("outsider", &format!(r#"{connect} !delete db.t "id = 0";"#)).json();
    server.run("load jdbc.`db.t` as unread; select 1").json();
    server.run_with(json!({"sql": r#"!delete db.t "id = 1";"#, "sessionPerRequest": true})).json();
    for (table, rows) in [("once", 3), ("twice", 3), ("unread", 2)] {
        assert_eq!(server.run(&format!("select count(*) as n from {table}")).json(), json!([{"n": rows}]), "{table}");
    }
}
