//! `load jdbc`: its options, what it pushes down, and its snapshots.

use std::sync::atomic::AtomicBool;

use serde_json::json;

use super::*;

/// The column `id` of a script's result, sorted.
#[track_caller]
pub fn ids(outcome: Outcome) -> Vec<i64> {
    let mut ids: Vec<_> = outcome.rows().iter().map(|row| row["id"].as_i64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn three_rows(db: &Database) {
    db.sql("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'it''s'), (3, null)");
}

#[test]
fn a_condition_is_in_the_servers_sql() {
    on(PRODUCTS, |db| {
        three_rows(db);
        let own = db.pick("v glob 'i*'", "v ~ '^i'", "v regexp '^i'");
        let script =
            format!(r#"load jdbc.`db.t` where condition="{own} or id = 1" as t; select * from t where id > 1;"#);
        assert_eq!(ids(db.run(&script)), [2]);
        db.run(r#"load jdbc.`db.t` where condition="colour = 1" as t;"#).assert_error(&["colour"]);
    });
}

#[test]
fn a_direct_query_runs_on_the_server() {
    on(PRODUCTS, |db| {
        three_rows(db);
        let script = r#"load jdbc.`db.t` where directQuery="select count(*) as n, min(v) as least from t" as q;"#;
        assert_eq!(db.run(script).rows(), [json!({"n": 3, "least": "a"})]);
        let script = r#"load jdbc.`db.t` where directQuery="select * from t;" as q; select id from q where id > 1;"#;
        assert_eq!(ids(db.run(script)), [2, 3]);
    });
}

#[test]
fn a_variables_quote_stays_text() {
    on(PRODUCTS, |db| {
        three_rows(db);
        let run =
            |value: &str, script: &str| db.scratch.run_with(&db.connected(script), &["--set", &format!("v={value}")]);
        let load = r#"load jdbc.`db.t` where condition="v = '${v}'" as t;"#;
        assert_eq!(ids(run("it's", load)), [2]);
        for value in ["x' or 'a' = 'a", r"x\' or 1 = 1 -- ", r"\"] {
            assert_eq!(ids(run(value, load)), [0; 0]);
            assert_eq!(run(value, r#"!delete db.t "v = '${v}'";"#).rows()[0]["rows"], 0);
        }
        assert_eq!(db.stored().len(), 3);
    });
}

#[test]
fn a_partitioned_read_gives_every_row_once() {
    on(PRODUCTS, |db| {
        db.sql(
            "create table t (id int, n int, day date);
             insert into t values (1, null, null), (2, -50, '1999-01-01'), (3, 0, '2024-01-01'), (4, 25, '2024-01-03'),
                 (5, 99, '2024-01-08'), (6, 100, '2024-01-09'), (7, 5000, '2050-01-01')",
        );
        for (column, lower, upper) in [("n", "0", "100"), ("n", "0", "2"), ("day", "2024-01-01", "2024-01-09")] {
            let script = format!(
                r#"load jdbc.`db.t` where partitionColumn="{column}" and lowerBound="{lower}" and upperBound="{upper}"
                   and numPartitions="4" as t;"#
            );
            assert_eq!(ids(db.run(&script)), [1, 2, 3, 4, 5, 6, 7], "{script}");
        }
    });
}

#[test]
fn pushing_a_filter_down_does_not_change_its_answer() {
    on(PRODUCTS, |db| {
        db.sql(&format!("create table t (id int, v {}, n decimal(5,2))", db.caseless_text()));
        let backslash = db.pick(r"'a\b'", r"'a\b'", r"'a\\b'");
        db.sql(&format!(
            "insert into t values (1, 'A', 1), (2, 'a', 1.25), (3, 'a ', 2), (4, {backslash}, null),
                (5, null, 3), (6, 'B', 4)"
        ));
        let filters: &[(&str, &[i64])] = &[
            ("v <> 'a'", &[1, 3, 4, 6]),
            ("v = 'a'", &[2]),
            ("v = 'a' limit 1", &[2]),
            ("v not in ('a', 'b')", &[1, 3, 4, 6]),
            ("not (v = 'a' or id = 6)", &[1, 3, 4]),
            ("v < 'a'", &[1, 6]),
            ("v like 'A%'", &[1]),
            (r"v = 'a\\b'", &[4]),
            ("v = '😀' or v is null", &[5]),
            ("n > 1.245 and id < 3.5", &[2, 3]),
        ];
        for (filter, expected) in filters {
            assert_eq!(
                ids(db.run(&format!("load jdbc.`db.t` as t; select id from t where {filter};"))),
                *expected,
                "{filter}"
            );
        }
    });
}

/// The unreadable value shows whether the server was asked for it.
#[test]
fn columns_filters_and_limits_reach_the_server() {
    on(SERVERS, |db| {
        let unreadable = db.pick("", "infinity", "0000-00-00");
        db.sql(&format!(
            "create table t (id int, day date); insert into t values (1, '2024-01-05'), (2, '{unreadable}')"
        ));
        let run = |query: &str| db.run(&format!("load jdbc.`db.t` as t; {query};"));
        run("select * from t").assert_error(&["day"]);
        assert_eq!(ids(run("select id from t")), [1, 2]);
        assert_eq!(ids(run("select * from t where id < 2")), [1]);
        assert_eq!(ids(run("select * from t limit 1")), [1]);
    });
}

#[test]
fn a_load_is_one_snapshot() {
    on(PRODUCTS, |db| {
        three_rows(db);
        let script = r#"load jdbc.`db.t` as t;
            save overwrite t as jdbc.`db.before`;
            run command as JDBC.`db._` where `driver-statement-0`="update t set id = id + 10";
            load jdbc.`db.t` as later;
            select id from t union all select id from later;"#;
        assert_eq!(ids(db.run(script)), [1, 2, 3, 11, 12, 13]);
        assert_eq!(ids(db.run(r#"load jdbc.`db.t` as t; !delete db.t "id > 0"; select * from t;"#)), [11, 12, 13]);
    });
}

#[test]
fn a_path_may_name_a_schema() {
    on(SERVERS, |db| {
        let schema = format!("other_{}", db.name);
        db.sql(&format!("create schema {schema}; create table t (id int)"));
        if db.kind == MySql {
            db.sql(&format!("grant all on {schema}.* to {}", db.name));
        }
        let script =
            format!("select 4 as id as d; save append d as jdbc.`db.{schema}.t`; load jdbc.`db.{schema}.t` as t;");
        assert_eq!(ids(db.run(&script)), [4]);
        assert_eq!(db.sql(&format!("select id from {schema}.t union all select id from t")), ["4"]);
    });
}

#[test]
fn a_missing_table_is_an_error_that_suggests_the_nearest() {
    on(PRODUCTS, |db| {
        db.sql("create table members (id int)");
        db.run("load jdbc.`db.membres` as t;").assert_error(&["membres", "members"]);
    });
}

#[test]
fn names_ignore_letter_case_and_output_keeps_it() {
    on(PRODUCTS, |db| {
        db.sql(r#"create table "Members" ("UserName" text)"#);
        let script = "select 'a' as username as d; save append d as jdbc.`db.members`; load jdbc.`db.MEMBERS` as t;";
        assert_eq!(db.run(script).rows(), [json!({"UserName": "a"})]);
        assert_eq!(db.tables(), ["Members"]);
    });
}

#[test]
fn a_direct_query_keeps_its_order() {
    on(PRODUCTS, |db| {
        three_rows(db);
        let mut queries = vec![
            ("select id from t order by id desc", vec![3, 2, 1]),
            ("select id from t union select 9 order by 1 desc -- latest first", vec![9, 3, 2, 1]),
            ("select id from t order by (select -id) limit 2", vec![3, 2]),
        ];
        if db.kind != Sqlite {
            queries.push(("(select id from t order by id desc)", vec![3, 2, 1]));
            queries.push(("select id from t order by id desc for update", vec![3, 2, 1]));
        }
        for (query, expected) in queries {
            let options = r#"partitionColumn="id" and numPartitions="2""#;
            let rows = db.run(&format!(r#"load jdbc.`db.t` where directQuery="{query}" and {options} as t;"#)).rows();
            assert_eq!(rows.iter().map(|row| row["id"].clone()).collect::<Vec<_>>(), expected, "{query}");
        }
    });
}

/// Runs `read`, which is given a `load` of the table `t` in four ranges, while its rows move from range to range.
pub fn assert_one_snapshot(db: &Database, read: impl Fn(&str) -> Outcome) {
    db.save("append", "select id, id as place from range(2000)", "").rows();
    let is_reading = AtomicBool::new(true);
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| {
            while is_reading.load(Ordering::Relaxed) {
                db.sql(&"update t set place = (place + 500) % 2000;".repeat(5));
            }
        });
        let script = r#"load jdbc.`db.t` where partitionColumn="place" and numPartitions="4" as t;
            select count(*) as n, count(distinct id) as ids from t;"#;
        let outcomes = [(); 4].map(|()| catch_unwind(AssertUnwindSafe(|| read(script))));
        is_reading.store(false, Ordering::Relaxed);
        outcomes
    });
    for outcome in outcomes.map(Result::unwrap) {
        assert_eq!(outcome.rows(), [json!({"n": 2000, "ids": 2000})]);
        assert!(db.kind == Postgres || outcome.stderr.contains("read over one connection"), "{}", outcome.stderr);
    }
}

#[test]
fn a_partitioned_read_of_a_changing_table_is_one_snapshot() {
    on(SERVERS, |db| assert_one_snapshot(db, |script| db.run(script)));
}

#[test]
fn ranges_are_shared_among_the_connections_that_there_are() {
    as_owner(&[Postgres], |db| {
        db.sql("create table t as select generate_series(1, 100) as id");
        let script = format!(
            r#"connect jdbc where {} and maxPoolSize="3" as db;
            load jdbc.`db.t` where directQuery="select id, pg_backend_pid() as pid from t" and partitionColumn="id"
                and numPartitions="8" as t;
            select count(*) as n, sum(id) as total, count(distinct pid) > 1 as is_parallel from t;"#,
            db.login(&db.url())
        );
        assert_eq!(db.scratch.run(&script).rows(), [json!({"n": 100, "total": 5050, "is_parallel": true})]);
    });
}
