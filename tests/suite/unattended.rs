//! What a scheduler sees of a run: the kind of its error, its exit status and its log.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::{Outcome, Scratch};

/// Returns a port on which nothing listens.
fn closed_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn each_error_has_its_kind_and_only_an_outage_exits_with_75() {
    let scratch = Scratch::new();
    scratch.write("ragged.csv", "a,b\n1,2\n1,2,3\n");
    let port = closed_port();
    let load = |url: &str| format!(r#"connect jdbc where url="{url}" and user="u" as db; load jdbc.`db.t` as t;"#);
    for (script, kind, status) in [
        ("selec 1;".to_owned(), "script", 1),
        ("select nothing from range(1);".into(), "script", 1),
        (r#"load csv.`ragged.csv` where heder="true" as t;"#.into(), "script", 1),
        (r#"load csv.`ragged.csv` where header="true" as t;"#.into(), "data", 1),
        ("load csv.`absent.csv` as t;".into(), "data", 1),
        ("select cast(concat('x', id) as int) as n from range(3);".into(), "data", 1),
        (r#"select 1 as n as t; !assert t ":n > 1" "too few";"#.into(), "assertion", 1),
        (load(&format!("jdbc:postgresql://127.0.0.1:{port}/d")), "unavailable", 75),
        (load(&format!("jdbc:mysql://127.0.0.1:{port}/d")), "unavailable", 75),
    ] {
        let outcome = scratch.run_with(&script, &["--report", "report.json"]);
        let report: Value = serde_json::from_slice(&std::fs::read(scratch.path("report.json")).unwrap()).unwrap();
        assert_eq!((report["kind"].as_str(), outcome.status), (Some(kind), Some(status)), "{script}: {outcome:?}");
    }
}

#[test]
fn the_log_tells_each_step_and_holds_no_password_or_row_value() {
    let scratch = Scratch::new();
    let script = r#"connect jdbc where url="jdbc:sqlite:a.db" and password="hunter2secret" as db;
                    select 'confidential' as s as t; save append t as jdbc.`db.t`;"#;
    let run = |level: &str| {
        Outcome::from(scratch.command().env("TAILRACE_LOG", level).args(["run", "-c", script]).output().unwrap())
    };
    let logged = run("debug");
    assert_eq!(logged.status, Some(0), "{logged:?}");
    assert!(logged.stderr.contains("DEBUG") && logged.stderr.contains("committed the save"), "{logged:?}");
    assert!(!logged.stderr.contains("hunter2") && !logged.stderr.contains("confidential"), "{logged:?}");
    assert!(!run("").stderr.contains("committed the save"));
    run("loud").assert_error(&["TAILRACE_LOG cannot be `loud`"]);
}
