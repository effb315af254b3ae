//! A database `load` gives the same rows however it is reached, and is copied only where that needs a copy.

use serde_json::{Value, json};
use tailrace::arrow::array::AsArray;
use tailrace::arrow::datatypes::Int64Type;
use tailrace::{Session, Settings};

use crate::support::Scratch;

const CONNECT: &str = r#"connect jdbc where url="jdbc:sqlite:s.db" as db;"#;
const DELETE: &str = r#"!delete db.t "n >= 0";"#;

/// Makes a folder whose database has a table `t` with the numbers from 0 to 99.
fn hundred_rows() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&format!("{CONNECT} select id as n from range(100) r as t; save t as jdbc.`db.t`;")).rows();
    scratch
}

#[test]
fn a_load_keeps_its_rows_however_it_is_reached_after_a_change() {
    let count = "select count(*) as n from old as result;";
    let computed = |text: &str| format!(r#"set x="select '{text}'" where type="sql";"#);
    let function = r#"register ScriptUDF.`` as size where code="(select count(*) from old)";"#;
    let scripts = [
        format!("{function} {DELETE} select size() as n from command;"),
        format!("{DELETE} {function} select size() as n from command;"),
        format!(
            "set code='(select count(*) from old)'; load script.`code` as code; {DELETE}
            register ScriptUDF.`code` as size; select size() as n from command;"
        ),
        format!("{} {DELETE} select count(*) as n from range(1) r, o${{x}};", computed("ld")),
        format!("{DELETE} {} select count(*) as n from range(1) r, o${{x}};", computed("ld")),
        format!("{DELETE} {} select ${{x}} as n from command;", computed("(select count(*) from old)")),
        format!("{DELETE} {} !x;", computed("select count(*) as n from old")),
        format!("{DELETE} {} include script.`x`;", computed("select count(*) as n from old")),
        format!("set size='select count(*) as n from {{}}'; {DELETE} !size old;"),
        format!("set wipe='''{DELETE}'''; !wipe; !wipe; {count}"),
        format!("{DELETE} include project.`count.mlsql`;"),
        format!("!if '1 = 1'; {DELETE} !else; select 1 as n as old; !fi; {count}"),
        format!("{DELETE} !if '1 = 0'; select 1 as n as old; !fi; {count}"),
        format!("{DELETE} !if '(select count(*) from old) = 100'; select 100 as n from command; !fi;"),
        format!("select n from old as built; select 1 as n as old; {DELETE} select count(*) as n from built;"),
        format!("{DELETE} select n from old as old; {count}"),
        format!("{DELETE} !distinct `OLD` n named once; select count(*) as n from once;"),
        format!("{DELETE} !assert command '(select count(*) from old) = 100'; select 100 as n from command;"),
        format!(r#"connect jdbc where url="jdbc:sqlite:./s.db" as again; !delete again.t "1 = 1"; {count}"#),
        format!(r#"select 1 as n as one; save overwrite one as jdbc.`t` where url="jdbc:sqlite:s.db"; {count}"#),
        format!(r#"!jdbc db "delete from t"; {count}"#),
        format!("!dropTable db.t; {count}"),
    ];
    for script in scripts {
        let scratch = hundred_rows();
        scratch.write("count.mlsql", count);
        let outcome = scratch.run(&format!("{CONNECT} load jdbc.`db.t` as old; {script}"));
        assert_eq!(outcome.status, Some(0), "{script}\n{}", outcome.stderr);
        assert_eq!(outcome.rows(), [json!({"n": 100})], "{script}");
    }
}

#[test]
fn a_changed_table_without_a_copy_is_an_error() {
    // A computed variable that is compared with something is taken for a value, so nothing is copied for it.
    let script = format!(
        r#"{CONNECT} load jdbc.`db.t` as old; {DELETE} set x="select '(select count(*) from old)'" where type="sql";
        select id from range(200) r where id = ${{x}} as t;"#
    );
    hundred_rows().run(&script).assert_error(&["changed the database since it loaded `old`", "!cache old"]);
}

#[test]
fn a_table_that_is_read_once_is_filtered_by_the_server() {
    let few = "load jdbc.`db.t` as t; select n from t where n < 3 as few;";
    let scripts = [
        format!("{few} save few as jdbc.`db.few`; select 1 as t, 'few' as few from command;"),
        format!("{few} save few as json.`few.json`; {DELETE} load jdbc.`db.t` as t; select * from t;"),
        format!("{few} !cache few; save few as jdbc.`db.a`; !desc t;"),
        format!("{few} !if '1 = 1'; save few as jdbc.`db.a`; !else; save few as jdbc.`db.b`; !fi;"),
        format!(
            r#"{few} set m="select max(n) from few" where type="sql";
            select id as n from range(5) r where id > ${{m}} and '${{m}}' <> '' as new; save append new as jdbc.`db.t`;"#
        ),
    ];
    for script in scripts {
        let scratch = hundred_rows();
        scratch.run_with(&format!("{CONNECT} {script}"), &["--report", "report.json"]).rows();
        let report: Value = serde_json::from_slice(&std::fs::read(scratch.path("report.json")).unwrap()).unwrap();
        let counts = report["statements"].as_array().unwrap().iter().map(|entry| entry["rows_read"].as_u64().unwrap());
        assert!((3..100).contains(&counts.sum::<u64>()), "{script}\n{report:#}");
    }
}

#[tokio::test]
async fn a_later_script_sees_the_same_rows_unless_the_load_is_no_snapshot() {
    let scratch = hundred_rows();
    let mut session = Session::new(&Settings::default()).unwrap();
    let loads = format!(
        r#"connect jdbc where url="jdbc:sqlite:{}" as db; load jdbc.`db.t` as once; load jdbc.`db.t` as twice;
        load jdbc.`db.t` as unread; load jdbc.`db.t` where snapshot="false" as live;
        select (select count(*) from once) + (select count(*) from twice a, twice b, live c, live d where false) as n
        from command;"#,
        scratch.path("s.db").display()
    );
    session.run(loads.as_str()).await.unwrap();
    scratch.run(&format!(r#"{CONNECT} !delete db.t "n < 10";"#)).rows();
    session.run(r#"!delete db.t "n < 30";"#).await.unwrap();
    for (table, rows) in [("once", 100), ("twice", 100), ("unread", 90), ("live", 70)] {
        let result = session.run(format!("select count(*) from {table}").as_str()).await.unwrap();
        assert_eq!(result.column(0).as_primitive::<Int64Type>().value(0), rows, "{table}");
    }
}

#[test]
fn each_micro_batch_of_a_custom_sink_takes_its_own_snapshot() {
    let scratch = hundred_rows();
    scratch.write("in/1.json", r#"{"k":1}"#);
    scratch.write("in/2.json", r#"{"k":2}"#);
    let script = format!(
        r#"set streamName="s"; {CONNECT} load jdbc.`db.t` as t;
        load streamJson.`in` where schema="k int" and maxFilesPerTrigger="1" as events;
        save append events as custom.`` where checkpointLocation="state" and sourceTable="batch" and code='''
            !delete db.t "n = (select min(n) from t)";
            select count(*) as n from t as size; save append size as jdbc.`db.sizes`;''';"#
    );
    scratch.run_with(&script, &["--until-idle"]).rows();
    let sizes = scratch.run(&format!("{CONNECT} load jdbc.`db.sizes` as s; select n from s order by n;"));
    assert_eq!(sizes.rows(), [json!({"n": 99}), json!({"n": 100})]);
}
