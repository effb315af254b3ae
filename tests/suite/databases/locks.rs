//! Waits for locks, and PgBouncer in transaction mode.

use serde_json::json;

use super::reading::ids;
use super::*;

impl Database {
    fn run_impatiently(&self, timeout: &str, script: &str) -> Outcome {
        let login = self.login(&self.url());
        self.scratch.run(&format!(r#"connect jdbc where {login} and lockTimeout="{timeout}" as db; {script}"#))
    }

    /// The URL of a pooler whose clients all share one session.
    fn shared_url(&self) -> String {
        format!("jdbc:postgresql://127.0.0.1:{}/{}", servers::PGBOUNCER_OF_ONE.port, self.name)
    }

    /// Runs SQL as another client of that pooler.
    #[track_caller]
    fn in_shared_session(&self, sql: &str) -> Vec<String> {
        let mut client = servers::PGBOUNCER_OF_ONE.psql(&self.name, &self.name);
        client.env("PGPASSWORD", PASSWORD);
        ask(client, sql)
    }
}

#[test]
fn a_wait_for_another_save_says_so_and_ends() {
    on(SERVERS, |db| {
        db.sql("create table t (id int primary key); insert into t values (1)");
        let holder = db.other_writer("delete from t");
        let first = db.start(&saving("overwrite", "select 2 as id", ""));
        db.await_blocked(1);
        let outcome = db.run_impatiently("1 second", &saving("append", "select 3 as id", ""));
        outcome.assert_unavailable(&["note: waiting for another save to table `t`", "gave up", "lockTimeout"]);
        drop(holder);
        finish(first).rows();
        assert_eq!(db.stored(), ["2"]);
    });
}

#[test]
fn a_wait_for_another_sessions_lock_says_so_and_ends() {
    on(SERVERS, |db| {
        db.sql("create table t (id int primary key); insert into t values (1)");
        let holder = db.other_writer(db.pick("", "lock table t", "lock tables t read"));
        db.run_impatiently("1 second", r#"!delete db.t "id = 1";"#).assert_unavailable(&["lockTimeout"]);
        let mut patient = db.start(&saving("append", "select 2 as id", ""));
        let mut note = String::new();
        BufReader::new(patient.stderr.as_mut().unwrap()).read_line(&mut note).unwrap();
        assert!(note.contains("table `t` is waiting for a lock"), "{note}");
        drop(holder);
        finish(patient).rows();
        assert_eq!(db.stored(), ["1", "2"]);
    });
}

#[test]
fn a_load_gives_up_on_a_locked_table_whose_column_has_a_default() {
    on(SERVERS, |db| {
        db.sql("create table t (id int default 1)");
        let _holder = db.other_writer(db.pick("", "lock table t", "lock tables t write"));
        db.run_impatiently("1 second", "load jdbc.`db.t` as t;").assert_unavailable(&["lockTimeout"]);
    });
}

#[test]
fn the_urls_schema_holds_for_every_statement() {
    on(&[Postgres], |db| {
        db.sql(
            r#"create schema "My Sales"; create table t (id int primary key); insert into t values (1);
               create table "My Sales".t (id int primary key); insert into "My Sales".t values (2)"#,
        );
        let script = r#"select id from range(3, 7) as d; save overwrite d as jdbc.`db.t`; save d as jdbc.`db.fresh`;
            !delete db.t "id = 3"; !jdbc db "delete from t where id = 4";
            load jdbc.`db.t` where directQuery="select id from t" as t; save t as json.`ids.json`;"#;
        db.run_at(&format!("{}?currentSchema=%22My%20Sales%22", db.url()), script).rows();
        assert_eq!(ids(db.scratch.run("load json.`ids.json` as t;")), [5, 6]);
        assert_eq!((db.stored(), db.tables()), (vec!["1".to_owned()], vec!["t".to_owned()]));
        assert_eq!(db.sql(r#"select count(*) from "My Sales".fresh"#), ["4"]);
    });
}

#[test]
fn nothing_is_left_in_a_poolers_session() {
    as_owner(&[Postgres], |db| {
        db.sql(
            "create schema sales; create type sales.mood as enum ('calm');
             create table sales.t (id int primary key check (id > 0), mood sales.mood)",
        );
        let state = "select string_agg(name || '=' || setting, ',' order by name) from pg_settings
                where name <> 'application_name';
            select count(*) from pg_prepared_statements where name <> 'theirs';
            select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid();
            select count(*) from pg_class where relnamespace = pg_my_temp_schema()";
        let before = db.in_shared_session(state);
        // This is the name that the driver gives to its first statement.
        db.in_shared_session("prepare s0 as select 1; prepare theirs as select 1");
        let url = format!("{}?currentSchema=sales&options=-c%20TimeZone=Asia/Tokyo", db.shared_url());
        let upsert = |id: i32| {
            saving("append", &format!("select {id} as id, 'calm' as mood"), r#"idCol="id" and updateCols="mood""#)
        };
        for _ in 0..2 {
            db.run_at(&url, &upsert(-1)).assert_error(&["t_id_check"]);
            db.run_at(&url, &upsert(1)).rows();
            let query = "select mood, current_setting('TimeZone') as zone from t";
            let script = format!(r#"load jdbc.`db.t` where directQuery="{query}" as t;"#);
            assert_eq!(db.run_at(&url, &script).rows(), [json!({"mood": "calm", "zone": "Asia/Tokyo"})]);
            assert_eq!(db.in_shared_session(state), before);
        }
        db.run_at(&url, r#"!jdbc db "begin; commit; delete from t";"#).assert_error(&["pooler", "of its own"]);
    });
}

#[test]
fn a_partitioned_read_makes_do_with_a_poolers_one_session() {
    as_owner(&[Postgres], |db| {
        db.sql("create table t as select generate_series(1, 9) as id");
        let outcome =
            db.run_at(&db.shared_url(), r#"load jdbc.`db.t` where partitionColumn="id" and numPartitions="3" as t;"#);
        assert!(outcome.stderr.contains("read over one connection"), "{}", outcome.stderr);
        assert_eq!(ids(outcome), Vec::from_iter(1..=9));
    });
}
