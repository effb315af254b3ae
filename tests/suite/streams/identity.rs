//! Which edits of a script a checkpoint refuses, and which it lets pass.

use std::fs;

use super::*;

const UPDATES: &str = r#"save append t as json.`out` where checkpointLocation="state" and mode="update""#;
const REGIONS: &str = "select * from values (1, 'north'), (2, 'south') as v(id, company) as regions";

/// Runs `script` on one row, and then each edit of it, which must be refused and must leave the checkpoint usable.
#[track_caller]
fn assert_refused(script: &str, edits: &[(&str, &str)]) {
    let (scratch, script) = (Scratch::new(), watching(script));
    scratch.drop_batch(0, &[order(1, "Acme", 2, 0)]);
    fs::create_dir(scratch.path("more")).unwrap();
    scratch.until_idle(&script).rows();
    for (from, to) in edits {
        assert!(script.contains(from), "{from}");
        scratch.until_idle(&script.replace(from, to)).assert_error(&["its stream remembers", "new checkpointLocation"]);
    }
    scratch.until_idle(&script).rows();
}

#[test]
fn another_expression_in_a_key_or_an_aggregate_is_refused() {
    assert_refused(
        &format!(
            "select id as p, n as q, lower(company) as c, ts from t as t;
             select c, day(ts) as a, month(ts) as b, sum(p + q) as x, max(p - q) as y, first(q) as z,
               count(if(ts > '2024-01-01', 1, null)) as recent, count(*) filter (where p in (1, 2)) as few
             from t group by 1, 2, 3 as t; {UPDATES}"
        ),
        &[
            ("p + q", "p * q"),
            ("p - q", "q - p"),
            ("id as p, n as q", "n as p, id as q"),
            ("lower(", "upper("),
            ("day(ts) as a, month(ts) as b", "month(ts) as a, day(ts) as b"),
            ("first(q)", "first(q, true)"),
            ("'2024-01-01'", "'2024-02-01'"),
            ("ts >", "ts <"),
            ("p in", "p not in"),
        ],
    );
}

#[test]
fn another_distinct_key_or_event_time_is_refused() {
    assert_refused(
        &format!(
            r#"select id, n, trim(company) as c, ts + interval 1 hour as at from t as t;
               !watermark t at "1 minute"; !distinct t "id,n,c"; {TO_FOLDER}"#
        ),
        &[("trim(", "ltrim("), ("id,n,c", "n,id,c"), ("ts + interval", "ts - interval")],
    );
}

#[test]
fn a_key_is_traced_through_structs_lambdas_explodes_unions_and_joins() {
    let grouped = format!("select k, count(*) as rows from t group by k as t; {UPDATES}");
    for (steps, from, to) in [
        ("select named_struct('a', id, 'b', n).a as k from t", "'a', id, 'b', n", "'b', id, 'a', n"),
        ("select aggregate(array(id, n), 0, (a, b) -> a - b) as k from t", "a - b", "b - a"),
        ("select explode(array(id, n + 1)) as k from t", "n + 1", "n * 1"),
        ("select k from t lateral view posexplode(array(id, n)) e as at, k", "at, k", "k, at"),
        ("select id as k from t union all select n from t", "select n from", "select -n from"),
        ("select r.company as k from t join regions r on t.id = r.id", "r.company", "t.company"),
        ("select r.company as k from t join regions r on t.id = r.id", "t.id =", "t.n ="),
    ] {
        assert_refused(&format!("{REGIONS}; {steps} as t; {grouped}"), &[(from, to)]);
    }
}

#[test]
fn another_python_function_or_time_zone_is_refused() {
    let function = r#"register ScriptUDF.`` as f where lang="python" and dataType="string"
        and code='''def apply(text): return text.lower()'''"#;
    assert_refused(
        &format!(
            r#"set spark.sql.session.timeZone="UTC"; {function};
               select f(company) as c, to_date(timestamp_seconds(n)) as d, count(*) as rows from t group by 1, 2 as t; {UPDATES}"#
        ),
        &[("text.lower", "text.upper"), (r#""UTC""#, r#""Asia/Tokyo""#)],
    );
}

#[test]
fn steps_on_two_sources_cannot_change_places() {
    assert_refused(
        &format!(
            r#"load streamJson.`more` where schema="{COLUMNS}" as u; !distinct t id named a; !distinct u id named b;
               select * from a union all select * from b as t; {TO_FOLDER}"#
        ),
        &[("a union all select * from b", "b union all select * from a")],
    );
}

#[test]
fn harmless_edits_keep_the_totals() {
    let scratch = Scratch::new();
    let totals = [
        "select lower(company) as c, sum(id + n) as x from t group by 1",
        "select lower(company) as name, sum(n + id) as total from t where id < 100 group by name",
        "select LOWER(Company) as k, id + n as v, 1 as unused from t as t; select k, sum(v) as x from t group by k",
        "select lower(t.company) as c, sum(t.id + n) as x from t left join regions r on t.id = r.id group by 1",
    ];
    for (number, total) in totals.into_iter().enumerate() {
        scratch.drop_batch(number, &[order(1, "Acme", 2, 0)]);
        scratch.until_idle(&watching(&format!("{REGIONS}; {total} as t; {UPDATES}"))).rows();
    }
    assert!(scratch.rows_in("out").contains(&json!({"c": "acme", "x": 12})), "{:?}", scratch.rows_in("out"));
}

#[test]
fn a_restart_on_another_day_fits() {
    let scratch = Scratch::new();
    let script = watching(&format!(
        r#"set day='${{today}}';
           select '${{day}}' as day, concat('run ', '${{today}}') as run, datediff(current_date(), ts) as age,
             count(if(ts < now(), 1, null)) as past, count(distinct uuid()) as ids, count(rand()) as draws
           from t group by 1, 2, 3 as t; {UPDATES}"#
    ));
    for (number, day) in ["2024-01-05", "2024-01-06", "2024-03-01T09:30:00"].into_iter().enumerate() {
        scratch.drop_batch(number, &[order(1, "a", 0, 0)]);
        scratch.run_with(&script, &["--until-idle", "--now", day]).rows();
    }
    assert_eq!(Vec::from_iter(scratch.rows_in("out").iter().map(|row| &row["age"])), [4, 5, 60]);
}

#[test]
fn a_checkpoint_of_format_1_learns_its_formulas_at_the_next_start() {
    let (scratch, script) = super::checkpoints::stored("format1");
    fs::remove_file(scratch.path("in/2.jsonl")).unwrap();
    scratch.until_idle(&script.replace("min(n)", "min(id)")).assert_error(&["its stream remembers"]);
    scratch.until_idle(&script).rows();
    scratch.until_idle(&script.replace("max(n / 2)", "max(2 / n)")).assert_error(&["its stream remembers"]);
}
