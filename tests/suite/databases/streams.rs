//! Streams into each database.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::streams::kills::run_through_kills;
use crate::streams::{order, random_batches, sorted, watching};

const TO_TABLE: &str = r#"save append t as jdbc.`db.t` where checkpointLocation="state" and primaryKey="""#;
const UPSERT: &str = r#"save append t as jdbc.`db.t` where checkpointLocation="state" and idCol="id""#;

impl Database {
    fn stream(&self, statements: &str) -> Outcome {
        self.scratch.until_idle(&self.connected(&watching(statements)))
    }
}

/// Runs the batches straight through, and in another database with a restart after each, and checks both.
fn both_ways(kinds: &[Kind], statements: &str, batches: &[Vec<Value>], check: impl Fn(&Database)) {
    for restarts in [false, true] {
        on(kinds, |db| {
            for (number, rows) in batches.iter().enumerate() {
                db.scratch.drop_batch(number, rows);
                if restarts || number == batches.len() - 1 {
                    db.stream(statements).rows();
                }
            }
            check(db);
        });
    }
}

#[test]
fn after_many_kills_a_table_has_the_rows_of_a_batch_run() {
    on(PRODUCTS, |db| {
        let distinct = r#"!distinct t "id,company""#;
        run_through_kills(&db.scratch, &db.connected(&watching(&format!("{distinct}; {TO_TABLE}"))), 31);
        assert_eq!(sorted(db.load()), db.scratch.in_batch(distinct));
        assert_eq!(db.tables(), ["t", "tailrace_streams"]);
    });
}

#[test]
fn after_many_kills_upserted_counts_are_those_of_a_batch_run() {
    on(PRODUCTS, |db| {
        let counts = "select id % 50 as id, count(distinct n) as different, count(*) as times from t group by 1 as t";
        run_through_kills(
            &db.scratch,
            &db.connected(&watching(&format!(r#"{counts}; {UPSERT} and mode="update""#))),
            32,
        );
        assert_eq!(sorted(db.load()), db.scratch.in_batch(counts));
    });
}

#[test]
fn a_kill_between_the_commit_and_the_checkpoint_repeats_nothing() {
    on(WRITERS, |db| {
        let [current, pending] = ["checkpoint", "pending"].map(|name| db.scratch.path(&format!("state/{name}.json")));
        let mut first = Vec::new();
        for id in [1, 2] {
            first = std::fs::read(&current).unwrap_or_default();
            db.scratch.drop_batch(id, &[order(id as i64, "a", 0, 0)]);
            db.stream(TO_TABLE).rows();
        }
        let second = std::fs::read(&current).unwrap();
        std::fs::write(&current, first).unwrap();
        db.stream(TO_TABLE).assert_error(&["has this stream's batch 2", "an old copy"]);
        std::fs::write(pending, second).unwrap();
        assert_eq!(db.stream(TO_TABLE).rows()[0]["read"], 0);
        assert_eq!(db.sql("select id from t order by 1"), ["1", "2"]);
    });
}

#[test]
fn a_batch_that_the_table_refuses_is_tried_again_with_the_mended_script() {
    on(PRODUCTS, |db| {
        db.sql("create table t (id int, n int check (n >= 0))");
        db.scratch.drop_batch(0, &[order(1, "a", 1, 0), order(2, "a", -2, 0)]);
        db.stream(&format!("select id, n from t as t; !distinct t id; {TO_TABLE}"))
            .assert_error(&["cannot save to table `t`"]);
        db.stream(&format!("select id, abs(n) as n from t as t; !distinct t id; {TO_TABLE}")).rows();
        assert_eq!(db.stored(), ["1|1", "2|2"]);
    });
}

#[test]
fn in_an_upsert_the_last_row_to_arrive_wins_unless_there_is_a_version() {
    let batches = [
        vec![order(1, "b", 5, 0), order(1, "a", 5, 0), order(2, "b", 9, 0), order(2, "c", 1, 0)],
        vec![order(2, "a", 2, 0)],
    ];
    let joined = "select 1 as one as ones; select id, company, n from t cross join ones as t";
    for (options, expected) in [("", ["1|a|5", "2|a|2"]), (r#"and versionCol="n""#, ["1|a|5", "2|b|9"])] {
        both_ways(WRITERS, &format!("{joined}; {UPSERT} {options}"), &batches, |db| assert_eq!(db.stored(), expected));
    }
}

#[test]
fn complete_mode_replaces_the_rows_of_a_table() {
    let top = "select n as id, count(*) as times from t group by n order by times desc, id limit 3 as t";
    both_ways(PRODUCTS, &format!(r#"{top}; {TO_TABLE} and mode="complete""#), &random_batches(33, 3, 50), |db| {
        assert_eq!(sorted(db.load()), db.scratch.in_batch(top));
    });
}

#[test]
fn statements_run_for_each_row_and_values_stay_values() {
    let script = r#"select id, company, n > 0 as flag, ts from t as t;
        save append t as streamJDBC.`db.t` where checkpointLocation="state"
        and `driver-statement-0`="create table if not exists t (id int, company text, flag boolean, ts timestamp null, mark text)"
        and `statement-0`="insert into t values (?, ?, ?, ?, '?') -- ?""#;
    let batches = [vec![order(1, "'); drop table t; --", 1, 5)], vec![json!({"id": 2})]];
    both_ways(PRODUCTS, script, &batches, |db| {
        let rows = db.sql("select id, company, case when flag then 'yes' end, mark from t order by 1");
        assert_eq!(rows, ["1|'); drop table t; --|yes|?", "2|NULL|NULL|?"]);
        assert_eq!(db.sql("select ts from t where id = 1"), ["2024-01-01 00:05:00"]);
        db.stream(&script.replace("?, '?'", "'?'")).assert_error(&["has 3 `?`", "4 columns"]);
    });
}

#[test]
fn a_joined_table_is_read_anew_for_each_batch() {
    on(PRODUCTS, |db| {
        db.sql("create table names (id int, name text); insert into names values (1, 'old')");
        let join = "load jdbc.`db.names` as names; select id, name from t join names using (id) where id in (select id from names) as t";
        db.scratch.drop_batch(0, &[order(1, "a", 0, 0)]);
        let mut stream =
            db.scratch.start(&db.connected(&watching(&format!(r#"{join}; {TO_TABLE} and duration="0""#))), &[]);
        stream.await_note("batch 1");
        db.sql("update names set name = 'new'");
        db.scratch.drop_batch(1, &[order(1, "a", 0, 0)]);
        assert!(wait_until(|| db.sql("select name from t order by 1") == ["new", "old"]));
    });
}

/// Stands between a stream and its server, and can cut them off.
struct Line {
    port: u16,
    /// Nothing while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Line {
    fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = Self { port: listener.local_addr().unwrap().port(), open: Arc::new(Mutex::new(Some(Vec::new()))) };
        let open = line.open.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(open) = &mut *open.lock().unwrap() else { continue };
                let far = TcpStream::connect(("127.0.0.1", server)).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
                open.push(near);
            }
        });
        line
    }

    fn cut(&self) {
        self.open.lock().unwrap().take().into_iter().flatten().for_each(|near| _ = near.shutdown(Shutdown::Both));
    }

    fn mend(&self) {
        *self.open.lock().unwrap() = Some(Vec::new());
    }
}

#[test]
fn a_database_that_goes_away_is_waited_for_and_then_an_error_and_no_batch_is_skipped() {
    on(SERVERS, |db| {
        let line = Line::to(db.port());
        let url = db.url().replace(&db.port().to_string(), &line.port.to_string());
        let start = |patience: &str| {
            let save = format!(r#"select id from t as t; {TO_TABLE} and duration="0" and retryTimeout="{patience}""#);
            let mut stream =
                db.scratch.start(&format!("connect jdbc where {} as db; {}", db.login(&url), watching(&save)), &[]);
            stream.await_note("rows in");
            stream
        };
        db.scratch.drop_batch(1, &[order(1, "a", 0, 0)]);
        let mut stream = start("1 hour");
        // The line is cut in the middle of the batch's transaction.
        let holder = db.other_writer("update tailrace_streams set batch = batch");
        db.scratch.drop_batch(2, &[order(2, "a", 0, 0)]);
        db.await_blocked(1);
        line.cut();
        drop(holder);
        ["again in 100ms", "again in 200ms", "again in 400ms"].iter().for_each(|pause| stream.await_note(pause));
        line.mend();
        assert!(wait_until(|| db.stored() == ["1", "2"]));
        stream.stop(Signal::TERM).rows();
        let stream = start("1 second");
        line.cut();
        db.scratch.drop_batch(3, &[order(3, "a", 0, 0)]);
        stream.end().assert_unavailable(&["gave up", "cannot connect"]);
        line.mend();
        start("1 hour").stop(Signal::TERM).rows();
        assert_eq!(db.stored(), ["1", "2", "3"]);
    });
}
