//! Databases, with a cluster.

use rustix::process::Signal;
use serde_json::json;

use super::{PASSWORD, PRODUCTS, SERVERS, on};
use crate::cluster::{Cluster, RAN_AGAIN};

const FILL: &str = "select id, id % 7 as kind, cast(id as decimal(12, 2)) / 8 as share, concat('é', id) as name from range(3000) as rows;
    save rows as jdbc.`db.t`;";
const SPLIT: &str = r#"load jdbc.`db.t` where partitionColumn="id" and numPartitions="4" as t;"#;

#[test]
fn executors_read_the_ranges_of_a_table_and_show_no_password() {
    let cluster = Cluster::start();
    on(PRODUCTS, |db| {
        cluster.run(&db.scratch, &db.connected(FILL)).rows();
        let query = format!(
            "{SPLIT} select kind, sum(share) as total, max(name) as name from t where id > 5 group by kind order by kind as r;"
        );
        assert_eq!(cluster.run(&db.scratch, &db.connected(&query)).rows(), db.run(&query).rows());
        let explained = cluster.run(&db.scratch, &db.connected(&format!("{query} !explain r")));
        assert!(!explained.rows().is_empty() && !explained.stdout.contains(PASSWORD));
    });
    assert!(!cluster.executors.iter().chain([&cluster.scheduler]).any(|process| process.log().contains(PASSWORD)));
}

#[test]
fn a_save_that_loses_an_executor_stores_each_row_once() {
    on(SERVERS, |db| {
        let cluster = Cluster::start();
        db.run(FILL).rows();
        db.sql("create table copy (id bigint)");
        // Only PostgreSQL splits one load, so two loads give each executor a task.
        let halves = r#"load jdbc.`db.t` where condition="id < 1500" as low; load jdbc.`db.t` where condition="id >= 1500" as high;
                        select id from low union all select id from high as t;"#;
        let load = db.pick("", SPLIT, halves);
        let script = format!("{load} select gate(id) as id from t as s; save append s as jdbc.`db.copy`");
        let gate = cluster.run_to_gate(&db.scratch, &db.connected(&script));
        cluster.executors[0].signal(Signal::KILL);
        let outcome = gate.open();
        assert_eq!(outcome.rows(), [json!({ "rows": 3000 })]);
        assert!(outcome.stderr.contains(RAN_AGAIN), "{}", outcome.stderr);
        assert_eq!(
            [db.sql("select count(*) from copy"), db.sql("select count(distinct id) from copy")],
            [["3000"], ["3000"]]
        );
    });
}

#[test]
fn executors_read_a_changing_table_from_one_snapshot() {
    let cluster = Cluster::start();
    on(SERVERS, |db| super::reading::assert_one_snapshot(db, |script| cluster.run(&db.scratch, &db.connected(script))));
}
