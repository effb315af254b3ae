//! The Rust API, and what only it can reach.

use tailrace::arrow::util::pretty::pretty_format_batches;
use tailrace::{ErrorKind, Exchange, Session, Settings};

use crate::support::{Scratch, project_path};

#[path = "../../examples/connector.rs"]
#[expect(dead_code, reason = "its `main` is not called here")]
mod connector;
#[path = "../../examples/extension.rs"]
#[expect(dead_code, reason = "its `main` is not called here")]
mod extension;
#[path = "../../examples/query.rs"]
mod query;

#[test]
fn a_program_runs_a_script() {
    query::main().unwrap();
}

async fn printed(session: &mut Session, script: &str) -> String {
    pretty_format_batches(&[session.run(script).await.unwrap()]).unwrap().to_string()
}

#[tokio::test]
async fn a_programs_own_extension_gets_its_macro() {
    let table = extension::top_sales().await.unwrap();
    assert_eq!(table.lines().skip(3).take(2).collect::<Vec<_>>(), ["| south  | 40     |", "| west   | 25     |"]);
    assert_eq!(table.lines().count(), 6);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_programs_own_connector_takes_tables_and_streams() {
    let mut session = Session::new(&Settings { until_idle: true, ..Settings::default() }).unwrap();
    session.add_connector(connector::Shelf::default());
    let script = "select id from range(4) as t; save overwrite t as shelf.`a`;
                  load shelf.`a` as u; select sum(id) * 7 as n from u;";
    assert!(printed(&mut session, script).await.contains("| 42 |"));
    assert!(printed(&mut session, "!show datasources;").await.contains("shelf"));
    assert!(session.run("load shelf.`b` as v;").await.unwrap_err().message().contains("the slot `b` is empty"));
    let error = session.run(r#"load shelf.`a` where size="1" as v;"#).await.unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Script, "unknown option `size`"));

    let scratch = Scratch::new();
    scratch.write("in/1.csv", "n\n5\n6\n");
    let stream = format!(
        r#"set streamName="s"; load streamCsv.`{}` where header="true" as arriving;
           save append arriving as shelf.`b` where checkpointLocation="{}";"#,
        scratch.path("in").display(),
        scratch.path("state").display()
    );
    session.run(stream.as_str()).await.unwrap();
    let script = "load shelf.`b` as v; select sum(cast(n as int)) as n from v;";
    assert!(printed(&mut session, script).await.contains("| 11 |"));
}

#[tokio::test]
async fn a_connector_that_is_left_out_says_how_to_get_it() {
    let mut session = Session::new(&Settings::default()).unwrap();
    session.add_connector(tailrace::connector::MissingConnector("kafka"));
    for script in ["load kafka.`t` as t;", "select 1 as n as t; save append t as kafka.`t`;"] {
        let error = session.run(script).await.unwrap_err();
        assert!(error.advice().unwrap().contains("--features kafka"), "{error}");
    }
}

#[tokio::test]
async fn a_session_keeps_its_tables_and_outlives_an_error() {
    let mut session = Session::new(&Settings::default()).unwrap();
    session.set("n", "41");
    session.run("select ${n} as n as t").await.unwrap();
    let error = session.run("select 1;\nselect m from t").await.unwrap_err();
    assert_eq!((error.message(), error.advice()), ("unknown column `m`", Some("did you mean `n`?")));
    assert_eq!(error.location().map(|place| (place.line, place.column)), Some((2, 8)));
    assert!(printed(&mut session, "select n + 1 as n from t").await.contains("42"));
}

/// A cluster needs the operators to take input that is shuffled by key.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn operators_give_the_same_rows_on_shuffled_input() {
    let table =
        "select id % 97 as k, if(id % 2 = 0, 0.0D, -0.0D) as zero, id * 7 % 1000 as s, id * 7 % 1000 + id % 3 as e
                 from range(70000) as t;";
    for operator in [
        r#"!distinct t "k,zero""#,
        r#"!merge t "k,zero" -strategy.s max"#,
        r#"!overlap t "k,zero" -startCol s -endCol e"#,
    ] {
        let mut results = Vec::new();
        for exchange in [Exchange::Within, Exchange::Shuffle] {
            let mut session = Session::new(&Settings { threads: 3, exchange, ..Settings::default() }).unwrap();
            results.push(printed(&mut session, &format!("{table} {operator}; select * from t order by all")).await);
            assert_eq!(printed(&mut session, "!explain t").await.contains("Hash("), exchange == Exchange::Shuffle);
        }
        assert!(results[0].lines().count() >= 97 && results[0] == results[1], "{operator}");
    }
}

#[test]
fn the_reference_pages_are_those_of_the_code() {
    for (name, page) in tailrace::reference_pages() {
        let path = project_path("docs/reference").join(name);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == page,
            "{name} is stale: run UPDATE_DOCS=1 cargo test reference"
        );
    }
}
