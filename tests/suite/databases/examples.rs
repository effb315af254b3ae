//! The examples give the same results on a server, with only a `connect` line changed.

use super::*;
use crate::support::project_path;

/// Runs an example as it is, and then with its first `connect` turned to this database.
#[track_caller]
fn assert_same_result(db: &Database, example: &str) {
    let folder = format!("examples/{example}");
    for file in std::fs::read_dir(project_path(&folder)).unwrap().flatten().filter(|file| file.path().is_file()) {
        db.scratch.write(&format!("{folder}/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
    }
    let script = std::fs::read_to_string(project_path(&format!("{folder}/{example}.mlsql"))).unwrap();
    let line = script.lines().find(|line| line.starts_with("connect ")).unwrap();
    let name = line.rsplit(' ').next().unwrap();
    let changed = script.replacen(line, &format!("connect jdbc where {} as {name}", db.login(&db.url())), 1);
    let on_server = db.scratch.run(&changed).rows();
    assert!(!on_server.is_empty());
    assert_eq!(on_server, db.scratch.run(&script).rows());
}

#[test]
fn the_member_example_runs_on_a_server() {
    on(SERVERS, |db| {
        assert_same_result(db, "members");
        assert_eq!(db.sql("select m_id, salary from members order by 1"), ["member_2|4450.50", "member_3|5350.00"]);
    });
}

#[test]
fn the_retail_example_reads_its_policy_from_a_server() {
    on(SERVERS, |db| {
        assert_same_result(db, "retail");
        assert_eq!(db.tables(), ["source_policy"]);
    });
}
