//! Signals and lost connections.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const PARENT: &str = "select id from range(3000) as d; save d as jdbc.`db.parent`;";

/// Sends a signal to a save of 3,000 rows to `t` that is stuck on its last.
fn interrupt(db: &Database, mode: &str, options: &str, signal: Signal) -> Outcome {
    let script = saving(mode, "select id, id as n from range(3000)", options);
    let (gate, child);
    if db.kind == Sqlite {
        let journal = || db.scratch.path("shop.db-journal").exists();
        (gate, child) = (None, db.start(&script));
        assert!(wait_until(journal), "the save did not begin");
    } else {
        gate = Some(db.other_writer("delete from parent where id = 2999"));
        child = db.start(&script);
        db.await_blocked(1);
    }
    kill_process(Pid::from_child(&child), signal).unwrap();
    let outcome = finish_soon(child);
    drop(gate);
    outcome
}

/// As [`finish`], but a process that will not end fails the test instead of hanging it.
fn finish_soon(mut child: Child) -> Outcome {
    let has_ended = wait_until(|| child.try_wait().unwrap().is_some());
    child.kill().unwrap();
    assert!(has_ended, "the process ignored the signal");
    finish(child)
}

/// Makes `t` with one row. On a server, its row 2999 needs a row of `parent`, which another writer can hold.
/// In SQLite, that row sets off a query that takes for ever.
fn table_that_can_stall(db: &Database) {
    db.run(PARENT).rows();
    let reference = if db.kind == Sqlite { "" } else { ", foreign key (n) references parent (id)" };
    db.sql(&format!("create table t (id bigint unique, n bigint{reference}); insert into t values (-1, 0)"));
    if db.kind == Sqlite {
        db.sql(
            "create trigger stall after insert on t when new.n = 2999
             begin select count(*) from parent a, parent b, parent c, parent d; end",
        );
    }
}

fn assert_rolled_back(signal: Signal, mode: &str, options: &str) {
    on(WRITERS, |db| {
        table_that_can_stall(db);
        let outcome = interrupt(db, mode, options, signal);
        assert_ne!(outcome.status, Some(0));
        assert_eq!(outcome.stdout, "");
        db.save("append", "select -2 as id, 0 as n", "").rows();
        assert_eq!(db.stored(), ["-2|0", "-1|0"]);
        assert_eq!(db.tables(), ["parent", "t"]);
    });
}

#[test]
fn ctrl_c_rolls_back_an_overwrite() {
    assert_rolled_back(Signal::INT, "overwrite", "");
}

#[test]
fn sigterm_rolls_back_an_append() {
    assert_rolled_back(Signal::TERM, "append", "");
}

#[test]
fn a_killed_upsert_leaves_no_row_and_no_staging_table() {
    assert_rolled_back(Signal::KILL, "append", r#"idCol="id""#);
}

#[test]
fn a_connection_that_dies_halfway_through_a_read_is_an_error() {
    on(SERVERS, |db| {
        db.save("append", "select id, repeat('x', 100) as v from range(5000)", "").rows();
        let pause = db.pick("", "pg_sleep(600)::text", "sleep(600)");
        db.sql(&format!("create view slow as select id, v, case when id = 4000 then {pause} end as pause from t"));
        let child = db.start("load jdbc.`db.slow` as t; save overwrite t as json.`out.json`;");
        let sleeper = db.pick(
            "",
            "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'",
            "select id from information_schema.processlist where db = database() and state = 'User sleep'",
        );
        assert!(wait_until(|| !db.sql(sleeper).is_empty()), "the read did not reach its pause");
        let id = db.sql(sleeper).remove(0);
        db.sql(&if db.kind == Postgres { format!("select pg_terminate_backend({id})") } else { format!("kill {id}") });
        finish(child).assert_unavailable(&["slow"]);
        assert!(!db.scratch.path("out.json").exists());
    });
}

/// MySQL cannot undo `create table`, so the unfinished table must go another way.
#[test]
fn what_a_killed_first_save_left_goes_with_the_next_save() {
    on(SERVERS, |db| {
        db.run(PARENT).rows();
        interrupt(db, "append", r#"createTableColumnTypes="n bigint references parent (id)""#, Signal::KILL);
        assert!(!db.tables().contains(&"t".to_owned()));
        db.save("errorIfExists", "select 1 as n", "").rows();
        assert_eq!(db.tables(), ["parent", "t"]);
        assert_eq!(db.stored(), ["1"]);
    });
}

#[test]
fn ctrl_c_cancels_a_scripts_own_statement_on_the_server() {
    on(SERVERS, |db| {
        db.sql("create table t (id int primary key, n int); insert into t values (1, 0), (2, 0)");
        let gate = db.other_writer("update t set n = 5 where id = 2");
        let child = db.start(r#"!jdbc db "update t set n = 1";"#);
        db.await_blocked(1);
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        finish_soon(child).assert_error(&["interrupted"]);
        let running = db.pick(
            "",
            "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
            "select 1 from information_schema.processlist where db = database() and info like 'update%'",
        );
        assert!(wait_until(|| db.administer(running).is_empty()), "the statement is still running");
        drop(gate);
        assert_eq!(db.sql("select n from t for update"), ["0", "0"]);
        // A pooler must have lived through the request to cancel.
        assert_eq!(db.load().len(), 2);
    });
}
