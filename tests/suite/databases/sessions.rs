//! The session on a server is the user's: its zone, its SQL mode and its other settings.

use serde_json::json;

use super::reading::ids;
use super::*;

/// Noon and midnight around the 6th of January, in the servers' own zone of +08:00.
fn days(db: &Database) {
    db.sql(&format!(
        "create table t (id int primary key, ts {});
         insert into t values (1, '2024-01-05 23:00:00'), (2, '2024-01-06 00:00:00'), (3, '2024-01-06 07:00:00')",
        db.pick("", "timestamptz", "timestamp null")
    ));
}

impl Database {
    /// The URL, with settings for the session: `name=value` for PostgreSQL, and `name='value'` for MySQL.
    pub(super) fn url_with(&self, settings: &[(&str, &str)]) -> String {
        let spell = |(name, value): &(&str, &str)| match self.kind {
            Postgres => format!("-c%20{name}={value}"),
            _ => format!("{name}={value}"),
        };
        let settings: Vec<_> = settings.iter().map(spell).collect();
        match self.kind {
            Postgres => format!("{}?options={}", self.url(), settings.join("%20")),
            _ => format!("{}?sessionVariables={}", self.url(), settings.join(",")),
        }
    }

    /// The URL of a session in Berlin's zone.
    pub(super) fn url_in_berlin(&self) -> String {
        self.url_with(&[self.pick(("", ""), ("TimeZone", "Europe/Berlin"), ("time_zone", "'SYSTEM'"))])
    }
}

#[test]
fn a_condition_is_read_in_the_servers_zone() {
    on(SERVER_WRITERS, |db| {
        days(db);
        assert_eq!(ids(db.run(r#"load jdbc.`db.t` where condition="ts < '2024-01-06'" as t;"#)), [1]);
        let query = r#"load jdbc.`db.t` where directQuery="select id from t where ts >= '2024-01-06'" as t;"#;
        assert_eq!(ids(db.run(query)), [2, 3]);
        let row = "select 4 as id, cast('2024-01-05 20:00:00+08:00' as timestamp_ltz) as ts";
        db.save("overwrite", row, r#"replaceWhere="ts < '2024-01-06'""#).rows();
        assert_eq!(db.sql("select id from t order by 1"), ["2", "3", "4"]);
        assert_eq!(db.run(r#"!delete db.t "ts < '2024-01-06'";"#).rows(), [json!({"rows": 1})]);
        assert_eq!(db.sql("select id from t order by 1"), ["2", "3"]);
    });
}

#[test]
fn defaults_and_statements_take_the_time_in_the_servers_zone() {
    on(SERVER_WRITERS, |db| {
        let (wall, now) = db.pick(("", ""), ("timestamp", "localtimestamp"), ("datetime", "current_timestamp"));
        db.sql(&format!("create table t (id int, made {wall} default {now})"));
        db.save("append", "select 1 as id", "").rows();
        db.run(&format!(r#"!jdbc db "insert into t values (2, {now})";"#)).rows();
        let is_recent = format!("made between {now} - interval '1' hour and {now} + interval '1' hour");
        assert_eq!(db.sql(&format!("select id from t where {is_recent} order by 1")), ["1", "2"]);
    });
}

#[test]
fn a_filter_on_an_instant_keeps_its_rows_in_any_zone() {
    on(SERVERS, |db| {
        days(db);
        let script = |filter: &str| format!("load jdbc.`db.t` as t; select id from t where {filter};");
        assert_eq!(ids(db.run(&script("ts < '2024-01-05 16:00:00'"))), [1]);
        assert_eq!(ids(db.run(&script("ts in ('2024-01-05 16:00:00', '2024-01-05 23:00:00')"))), [2, 3]);
        assert_eq!(ids(db.run_at(&db.url_in_berlin(), &script("ts >= '2024-01-05 16:00:00'"))), [2, 3]);
    });
}

#[test]
fn a_streams_statement_keeps_an_instant_even_in_a_repeated_hour() {
    on(SERVERS, |db| {
        db.sql(&format!("create table t (id int, ts {})", db.pick("", "timestamptz", "timestamp null")));
        // Berlin's clocks show 02:30 at the first two of these.
        let seconds = [1_729_989_000, 1_729_992_600, 1_704_067_200];
        db.scratch.drop_batch(0, &seconds.map(|id| json!({"id": id})));
        let statements = r#"select id, cast(id as timestamp_ltz) as ts from t as t;
            save append t as streamJDBC.`db.t` where checkpointLocation="state"
            and `statement-0`="insert into t values (?, ?)""#;
        let connect = format!("connect jdbc where {} as db;", db.login(&db.url_in_berlin()));
        db.scratch.until_idle(&(connect + &crate::streams::watching(statements))).rows();
        let epoch = db.pick("", "extract(epoch from ts)", "unix_timestamp(ts)");
        assert_eq!(db.sql(&format!("select count(*) from t where id = {epoch}")), ["3"]);
    });
}

#[test]
fn a_condition_is_read_in_the_servers_sql_mode() {
    // This server's mode is `ANSI`.
    on(&[MySqlInserts], |db| {
        db.sql(
            "create table t (id int primary key, status text); insert into t values (1, 'open'), (2, 'done'), (3, 'x')",
        );
        assert_eq!(ids(db.run(r#"load jdbc.`db.t` where condition="status = 'op' || 'en'" as t;"#)), [1]);
        db.save("overwrite", r"select 4 as id, 'a\\b' as status", r#"replaceWhere='''"id" > 2 '''"#).rows();
        assert_eq!(db.stored(), ["1|open", "2|done", r"4|a\b"]);
        let by_keys = r#"select id from range(3) as k; run k as DeleteExt.`db.t` where idCol="id" and condition="#;
        assert_eq!(db.run(&format!(r#"{by_keys}'''"status" <> 'open' ''';"#)).rows(), [json!({"rows": 1})]);
        assert_eq!(db.run(r#"!delete db.t '''"status" <> 'open' ''';"#).rows(), [json!({"rows": 1})]);
        db.run(r#"!jdbc db '''update t set status = "status" || '!' ''';"#).rows();
        assert_eq!(db.stored(), ["1|open!"]);
    });
}

#[test]
fn values_are_exact_in_every_sql_mode() {
    let mut modes = vec!["ANSI", "NO_BACKSLASH_ESCAPES", "PAD_CHAR_TO_FULL_LENGTH", "TRADITIONAL"];
    if servers::mysql_prefix().is_none() {
        modes.extend(["ORACLE", "EMPTY_STRING_IS_NULL"]);
    }
    on(MYSQL_WRITERS, |db| {
        db.sql("create table codes (id int, code char(8)); insert into codes values (1, 'AUTO')");
        let rows = values("id, v", r"(1, ''), (2, 'a\\b'), (3, 'it\'s'), (4, null), (5, 'a\tb')");
        let script = format!(
            r#"{rows} as d; select *, date '2024-01-05' as day from d as d;
            save d as jdbc.`db.t` where primaryKey="id";
            save append d as jdbc.`db.t` where idCol="id";
            save append d as jdbc.`db.t` where idCol="id" and updateCols="v";
            save overwrite d as jdbc.`db.t` where replaceWhere="id > 0";
            load jdbc.`db.t` as t; load jdbc.`db.codes` where condition="id = 1" as codes;
            select v, day from t join codes on code = 'AUTO' where v in ('', 'a\\b', 'it\'s', 'a\tb') order by t.id;"#
        );
        for mode in &modes {
            let found = db.run_at(&db.url_with(&[("sql_mode", &format!("'{mode}'"))]), &script).rows();
            let expected = ["", r"a\b", "it's", "a\tb"].map(|v| json!({"v": v, "day": "2024-01-05"}));
            assert_eq!(found[found.len().saturating_sub(4)..], expected, "{mode}");
            db.sql("drop table t");
        }
    });
}

#[test]
fn a_variable_stays_text_however_the_session_reads_a_backslash() {
    on(SERVERS, |db| {
        db.save("append", &values("id, v", r"(1, 'a\\b'), (2, 'it\'s')"), "").rows();
        let setting = db.pick(("", ""), ("standard_conforming_strings", "off"), ("sql_mode", "'NO_BACKSLASH_ESCAPES'"));
        let script = format!(
            r#"connect jdbc where {} as db; load jdbc.`db.t` where condition="v = '${{v}}'" as t;"#,
            db.login(&db.url_with(&[setting]))
        );
        let cases: [(&str, &[i64]); 4] = [(r"a\b", &[1]), ("it's", &[2]), (r"x\' or 1 = 1 -- ", &[]), (r"\", &[])];
        for (value, expected) in cases {
            assert_eq!(ids(db.scratch.run_with(&script, &["--set", &format!("v={value}")])), expected, "{value}");
        }
    });
}

#[test]
fn a_statement_numbers_a_row_of_id_zero_as_the_servers_client_would() {
    on(&[MySql], |db| {
        db.sql("create table t (id int auto_increment primary key)");
        db.run(r#"!jdbc db "insert into t values (0)";"#).rows();
        db.save("append", "select 0 as id", "").rows();
        assert_eq!(db.stored(), ["0", "1"]);
    });
}

#[test]
fn a_limit_that_the_session_has_cuts_no_read_short() {
    on(&[MySql], |db| {
        db.save("append", "select id, id as n from range(5)", "").rows();
        let url = db.url_with(&[("sql_select_limit", "1"), ("completion_type", "1"), ("autocommit", "0")]);
        let script =
            "select 5 as id, 5 as n as d; save append d as jdbc.`db.t`; load jdbc.`db.t` as t; select id from t;";
        assert_eq!(db.run_at(&url, script).rows().iter().filter(|row| row["id"].is_i64()).count(), 6);
    });
}

#[test]
fn a_date_in_a_condition_is_read_in_the_servers_order() {
    on(&[Postgres], |db| {
        db.sql("create table t (id int, day date); insert into t values (1, '2024-01-02'), (2, '2024-02-01')");
        assert_eq!(ids(db.run(r#"load jdbc.`db.t` where condition="day = '01/02/2024'" as t;"#)), [2]);
        let split = r#"load jdbc.`db.t` where partitionColumn="day" and numPartitions="2" as t;"#;
        assert_eq!(ids(db.run_at(&db.url_with(&[("DateStyle", "German")]), split)), [1, 2]);
    });
}

#[test]
fn intervals_and_ranges_load_alike_in_any_style_of_the_session() {
    on(&[Postgres], |db| {
        db.sql("create table t (i interval, r daterange)");
        db.sql("insert into t values ('-1 day -2 hours', '[2024-02-03,2024-03-04)')");
        let url = db.url_with(&[("DateStyle", "German"), ("IntervalStyle", "sql_standard")]);
        let expected = serde_json::json!({"i": "-1 days -02:00:00", "r": "[2024-02-03,2024-03-04)"});
        assert_eq!(db.run_at(&url, "load jdbc.`db.t` as t;").rows(), [expected]);
    });
}

#[test]
fn a_transaction_that_is_never_committed_is_an_error() {
    on(PRODUCTS, |db| {
        db.sql("create table t (id int)");
        let script = r#"run command as JDBC.`db._`
            where `driver-statement-0`="begin" and `driver-statement-1`="insert into t values (1)""#;
        db.run(&format!("{script};")).assert_error(&["did not commit", "rolled back"]);
        db.run(r#"!jdbc db "begin";"#).assert_error(&["did not commit"]);
        assert_eq!(db.stored(), [""; 0]);
        db.run(&format!(r#"{script} and `driver-statement-2`="commit";"#)).rows();
        assert_eq!(db.stored(), ["1"]);
    });
}

#[test]
fn a_check_advances_no_sequence() {
    // MySQL itself has no sequences.
    let kinds = if servers::mysql_prefix().is_some() { &[Postgres] } else { SERVERS };
    on(kinds, |db| {
        db.sql("create sequence s");
        let next = db.pick("", "nextval('s')", "nextval(s)");
        let wide = db.pick("", "numeric", "decimal(65,0)");
        for options in [
            format!(r#"directQuery="select {next} as n""#),
            format!(r#"directQuery="select cast({next} as {wide}) as n""#),
            format!(r#"directQuery="select {next} as n" and partitionColumn="n" and numPartitions="2""#),
        ] {
            let script = db.connected(&format!("load jdbc.`db.t` where {options} as t; select n from t;"));
            let outcome: Outcome = db.scratch.command().args(["check", "-c", &script]).output().unwrap().into();
            assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
        }
        let script = format!(r#"load jdbc.`db.t` where directQuery="select {next} as n" as t;"#);
        assert_eq!(db.run(&script).rows(), [json!({"n": 1})]);
    });
}
