//! `!delete`, `!dropTable`, and a script's own statements.

use super::*;

fn four_rows(db: &Database) {
    db.sql("create table t (id int primary key, age int); insert into t values (1, 90), (2, 80), (3, 5), (4, null)");
}

#[test]
fn delete_takes_a_condition() {
    on(PRODUCTS, |db| {
        four_rows(db);
        db.run("!delete db.t;").assert_error(&["condition"]);
        db.run(r#"!delete db.t "";"#).assert_error(&["condition"]);
        assert_eq!(db.run(r#"!delete db.t "age > 30";"#).rows()[0]["rows"], 2);
        assert_eq!(db.stored(), ["3|5", "4|NULL"]);
    });
}

#[test]
fn delete_takes_keys() {
    on(WRITERS, |db| {
        four_rows(db);
        let delete = |rows, key| {
            db.run(&format!(r#"{} as d; run d as DeleteExt.`db.t` where idCol="{key}";"#, values("id, age", rows)))
        };
        assert_eq!(delete("(1, 0), (1, 0), (4, 0), (9, 0)", "id").rows()[0]["rows"], 2);
        assert_eq!(delete("(2, 80), (3, 80)", "id,age").rows()[0]["rows"], 1);
        assert_eq!(db.stored(), ["3|5"]);
    });
}

#[test]
fn a_key_never_deletes_a_row_that_spells_it_otherwise() {
    on(PRODUCTS, |db| {
        db.sql(&format!("create table t (code {}); insert into t values ('abc'), ('ABC')", db.caseless_text()));
        let outcome = db.run(r#"select 'ABC' as code as d; run d as DeleteExt.`db.t` where idCol="code";"#);
        assert_eq!(outcome.rows()[0]["rows"], 1);
        assert_eq!(db.stored(), ["abc"]);
    });
}

#[test]
fn a_key_that_several_rows_have_is_an_error_unless_asked_for() {
    on(PRODUCTS, |db| {
        db.sql("create table t (buyer int, age int); insert into t values (1, 90), (1, 5), (2, 90), (3, 5)");
        let delete = |options: &str| {
            let old = r#"load jdbc.`db.t` where condition="age > 30" as old;"#;
            db.run(&format!(r#"{old} run old as DeleteExt.`db.t` where idCol="buyer" {options};"#))
        };
        delete("").assert_error(&["not unique", "buyer", "allMatches"]);
        assert_eq!(db.stored().len(), 4);
        assert_eq!(delete(r#"and allMatches="true""#).rows()[0]["rows"], 3);
        assert_eq!(db.stored(), ["3|5"]);
    });
}

#[test]
fn only_archived_rows_are_deleted() {
    let script = r#"load jdbc.`db.t` as t; select * from t where age > 30 as old;
        save append old as jdbc.`db.archive`;
        run old as DeleteExt.`db.t` where idCol="id";"#;
    on(PRODUCTS, |db| {
        four_rows(db);
        db.sql("create table archive (id int primary key, age int)");
        let outcome = if db.kind == Sqlite {
            // SQLite has one writer at a time, so a trigger plays the other.
            db.sql(
                "create trigger late after insert on archive when new.id = 2 begin insert into t values (5, 70); end",
            );
            db.run(script)
        } else {
            let gate = db.other_writer("insert into archive values (2, 0)");
            let child = db.start(script);
            db.await_blocked(1);
            db.sql("insert into t values (5, 70)");
            drop(gate);
            finish(child)
        };
        assert_eq!(outcome.rows()[0]["rows"], 2);
        assert_eq!(db.sql("select id from archive order by 1"), ["1", "2"]);
        assert_eq!(db.stored(), ["3|5", "4|NULL", "5|70"]);
    });
}

#[test]
fn dropping_a_missing_table_needs_if_exists() {
    as_owner(PRODUCTS, |db| {
        db.sql("create table members (id int); create table kept (id int)");
        db.run("!dropTable db.members;").rows();
        db.run("!dropTable db.members;").assert_error(&["members"]);
        db.run("!dropTable db.members -ifExists true;").rows();
        assert_eq!(db.tables(), ["kept"]);
    });
}

#[test]
fn raw_statements_run_in_the_order_of_their_numbers() {
    on(PRODUCTS, |db| {
        let script = r#"run command as JDBC.`db._` where `driver-statement-10`="update t set n = n * 2"
            and `driver-statement-2`="insert into t values (21)" and `driver-statement-0`="create table t (n int)";"#;
        db.run(script).rows();
        assert_eq!(db.stored(), ["42"]);
        db.run(r#"run command as JDBC.`db._` where `driver-statement-0`="update t set colour = 1";"#)
            .assert_error(&["colour"]);
    });
}
