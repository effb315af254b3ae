//! Times with an offset in a script's own SQL, as a variable that holds an instant gives them.

use serde_json::json;

use super::reading::ids;
use super::*;

/// Makes `t`, whose instants lie a microsecond or an hour apart, with their times in UTC as `wall` and as `text`.
/// In Berlin, the clock shows 02:30 both at the second row and at the fourth.
fn instants(db: &Database) {
    let (instant, wall) =
        db.pick(("timestamptz", "timestamp"), ("timestamptz", "timestamp"), ("timestamp(6) null", "datetime(6)"));
    db.sql(&format!("create table t (id int primary key, ts {instant}, wall {wall}, v text)"));
    let rows = "(1, '2024-01-05 10:00:00.999999'), (2, '2024-10-27 00:30:00'), (3, '2024-10-27 00:30:00.000001'),
                (4, '2024-10-27 01:30:00'), (5, '2024-10-27 02:30:00')";
    let query = format!(
        "select id, cast(v as timestamp_ltz) as ts, cast(v as timestamp) as wall, v || '+00:00' as v
         from values {rows} as r(id, v)"
    );
    db.save("append", &query, "").rows();
}

/// A script that sets `last` to the instant of a row, and goes on with the `rest`.
fn with_last(id: u32, rest: &str) -> String {
    format!(
        r#"load jdbc.`db.t` as seen; set last=`select max(ts) from seen where id <= {id}` where type="sql"; {rest}"#
    )
}

#[test]
fn an_incremental_load_gets_just_the_later_rows() {
    on(PRODUCTS, |db| {
        instants(db);
        let load = r#"load jdbc.`db.t` where condition="ts > '${last}'" as t;"#;
        for url in if db.kind == Sqlite { vec![db.url()] } else { vec![db.url(), db.url_in_berlin()] } {
            for id in 1..=4 {
                let script = format!("connect jdbc where {} as db; {}", db.login(&url), with_last(id, load));
                let mut command = db.scratch.command();
                command.env("TZ", "Asia/Tokyo").args(["run", "--format", "jsonl", "-c", &script]);
                assert_eq!(ids(command.output().unwrap().into()), Vec::from_iter(i64::from(id) + 1..=5), "{url}");
            }
        }
    });
}

#[test]
fn an_offset_counts_in_each_kind_of_comparison() {
    on(PRODUCTS, |db| {
        instants(db);
        let conditions: [(&str, &[i64]); 5] = [
            ("'2024-10-27T01:30:00Z' <= t.ts", &[4, 5]),
            ("ts between '2024-10-27 02:30:00+02:00' and '2024-10-27 02:30:00+01:00'", &[2, 3, 4]),
            ("ts not in ('2024-01-05 05:00:00.999999-05:00', '2024-10-27 02:30:00+01:00')", &[2, 3, 5]),
            ("id > 0 and (ts = '2024-01-05 19:00:00.999999+09:00')", &[1]),
            ("v = '2024-10-27 01:30:00+00:00'", &[4]),
        ];
        let url = if db.kind == Sqlite { db.url() } else { db.url_in_berlin() };
        for (condition, expected) in conditions {
            let script = format!(r#"load jdbc.`db.t` where condition="{condition}" as t;"#);
            assert_eq!(ids(db.run_at(&url, &script)), expected, "{condition}");
        }
    });
}

#[test]
fn an_offset_counts_for_a_column_of_instants_that_a_save_created() {
    on(PRODUCTS, |db| {
        db.save("append", "select id, cast(id * 3600 as timestamp_ltz) as ts from range(1, 12)", "").rows();
        let script = r#"load jdbc.`db.t` where condition="ts > '1970-01-01 12:00:00+03:00'" as t;"#;
        assert_eq!(ids(db.run(script)), [10, 11]);
    });
}

#[test]
fn an_offset_counts_in_a_delete_and_in_an_overwrite() {
    on(PRODUCTS, |db| {
        instants(db);
        let replace = r#"select id + 10 as id, ts from seen where id = 5 as d;
            save overwrite d as jdbc.`db.t` where replaceWhere="ts > '${last}'";"#;
        db.run(&with_last(3, replace)).rows();
        assert_eq!(db.run(&with_last(2, r#"!delete db.t "ts <= '${last}'";"#)).rows(), [json!({"rows": 2})]);
        assert_eq!(db.sql("select id from t order by 1"), ["3", "15"]);
    });
}

/// MySQL reads an offset since 8.0.19, in the session's zone.
fn ignores_offsets(db: &Database) -> bool {
    db.kind != MySql || servers::mysql_prefix().is_none() || servers::is_mysql_5()
}

#[test]
fn an_offset_that_a_column_without_a_zone_would_drop_is_an_error() {
    on(PRODUCTS, |db| {
        instants(db);
        for script in [
            r#"load jdbc.`db.t` where condition="wall > '${last}'" as t;"#,
            r#"load jdbc.`db.t` where directQuery="select id from t where wall > '${last}'" as t;"#,
            r#"!delete db.t "wall > '${last}'";"#,
            r#"!delete db.t "id in (select id from (select * from t) as u where coalesce(wall, wall) > '${last}')";"#,
            r#"!jdbc db "delete from t where wall > '${last}'";"#,
            r#"select 9 as id as d; save overwrite d as jdbc.`db.t` where replaceWhere="wall > '${last}' or id = 9";"#,
        ] {
            let outcome = db.run(&with_last(4, script));
            if ignores_offsets(db) {
                outcome.assert_error(&["offset", "2024-10-27 01:30:00+00:00", "ignore"]);
            } else {
                outcome.rows();
            }
        }
        assert_eq!(db.sql("select count(*) from t where id < 9"), ["5"]);
    });
}

#[test]
fn in_a_whole_statement_an_offset_counts_or_is_an_error() {
    on(PRODUCTS, |db| {
        instants(db);
        let query = r#"load jdbc.`db.t` where directQuery="select id from t where ts > '${last}'" as t;"#;
        let outcome = db.run(&with_last(3, query));
        if db.kind != Postgres && ignores_offsets(db) {
            outcome.assert_error(&["would ignore the offset", "`condition`"]);
        } else {
            assert_eq!(ids(outcome), [4, 5]);
        }
        let query = r#"load jdbc.`db.t` where directQuery="select id, ts from t" and condition="ts > '${last}'" as t;"#;
        assert_eq!(ids(db.run(&with_last(3, query))), [4, 5]);
        let store = r#"!jdbc db "insert into t (id, v) values (6, '${last}'), (7, '${last}')";
            !jdbc db "update t set v = '${last}' where id = 1";"#;
        db.run(&with_last(4, store)).rows();
        assert_eq!(db.sql("select id from t where v = '2024-10-27 01:30:00+00:00' order by 1"), ["1", "4", "6", "7"]);
    });
}
