//! A target database that goes back in time.

use std::fs;

use super::*;
use crate::support::wait_until;

const CONNECT: &str = r#"connect jdbc where url="jdbc:sqlite:shop.db" as shop"#;

fn saving(table: &str) -> String {
    watching(&format!(
        r#"{CONNECT}; select id from t where n = 0 as t;
           save append t as jdbc.`shop.{table}` where checkpointLocation="state" and duration="0""#
    ))
}

fn ids(scratch: &Scratch, table: &str) -> Vec<Value> {
    let rows = scratch.run(&format!("{CONNECT}; load jdbc.`shop.{table}` as t; select id from t order by id;")).rows();
    rows.into_iter().map(|row| row["id"].clone()).collect()
}

#[test]
fn a_database_that_was_restored_to_an_earlier_batch_is_an_error() {
    let scratch = Scratch::new();
    let take = |number: usize, n: i64| {
        scratch.drop_batch(number, &[order(number as i64, "a", n, 0)]);
        scratch.until_idle(&saving("orders"))
    };
    take(1, 0).rows();
    fs::copy(scratch.path("shop.db"), scratch.path("backup.db")).unwrap();
    // A batch without output never reaches the database, which is not behind for that.
    take(2, 1).rows();
    take(3, 0).rows();
    take(4, 1).rows();
    fs::copy(scratch.path("backup.db"), scratch.path("shop.db")).unwrap();
    let refusal = take(5, 0);
    refusal.assert_error(&["has saved its batch 3, but the database is at batch 1", "restored"]);
    assert_eq!(ids(&scratch, "orders"), [1]);
    let remedy = refusal.stderr.split_once("run: ").unwrap().1.lines().next().unwrap();
    scratch.run(&format!(r#"{CONNECT}; !jdbc shop "{remedy}";"#)).rows();
    take(6, 0).rows();
    assert_eq!(ids(&scratch, "orders"), [1, 5, 6]);
    fs::remove_file(scratch.path("shop.db")).unwrap();
    take(7, 0).assert_error(&["the database is at batch 0"]);
    scratch.until_idle(&saving("later")).rows();
    assert_eq!(ids(&scratch, "later"), [7]);
}

#[test]
fn a_restore_under_a_running_stream_is_an_error() {
    let scratch = Scratch::new();
    scratch.drop_batch(1, &[order(1, "a", 0, 0)]);
    let mut stream = scratch.start(&saving("orders"), &[]);
    stream.await_note("batch 1");
    scratch.drop_batch(2, &[order(2, "a", 0, 0)]);
    assert!(wait_until(|| ids(&scratch, "orders").len() == 2));
    let restore = r#"!jdbc shop "delete from orders where id = 2"; !jdbc shop "update tailrace_streams set batch = 1""#;
    scratch.run(&format!("{CONNECT}; {restore};")).rows();
    scratch.drop_batch(3, &[order(3, "a", 0, 0)]);
    stream.end().assert_error(&["has saved its batch 2, but the database is at batch 1"]);
    assert_eq!(ids(&scratch, "orders"), [1]);
}
