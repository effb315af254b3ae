//! New tables, their keys, and how a save's columns meet an existing table's.

use serde_json::json;

use super::*;

#[test]
fn the_primary_key_is_primary_key_else_id_col_else_an_integer_id() {
    let cases: [(&str, &str, &[&str]); 5] = [
        ("1", r#"primaryKey="b,a""#, &["b", "a"]),
        ("1", r#"primaryKey="""#, &[]),
        ("1", r#"idCol="a""#, &["a"]),
        ("1", "", &["id"]),
        ("'one'", "", &[]),
    ];
    on(PRODUCTS, |db| {
        for (id, options, key) in cases {
            db.save("append", &format!("select {id} as id, 'x' as a, 2 as b"), options).rows();
            assert_eq!(db.primary_key(), key, "{id} {options}");
            db.sql("drop table t");
        }
    });
}

#[test]
fn an_id_that_is_null_or_repeats_is_no_key() {
    on(PRODUCTS, |db| {
        for (rows, stored) in [("('a', null), ('b', 7)", ["a|NULL", "b|7"]), ("('a', 7), ('b', 7)", ["a|7", "b|7"])] {
            db.save("", &values("v, id", rows), "").rows();
            assert_eq!(db.stored(), stored);
            assert_eq!(db.primary_key(), [""; 0]);
            db.sql("drop table t");
        }
    });
}

#[test]
fn a_null_id_in_a_primary_key_gets_the_next_number() {
    on(WRITERS, |db| {
        db.save("append", &values("id, v", "(null, 'c'), (0, 'a'), (7, 'b')"), r#"primaryKey="id""#).rows();
        assert_eq!(db.stored(), ["0|a", "7|b", "8|c"]);
        db.save("append", "select 'd' as v", "").rows();
        db.save("append", "select 50 as id, 'e' as v", r#"idCol="id""#).rows();
        db.sql("insert into t (v) values ('f')");
        assert_eq!(db.sql("select v from t order by id"), ["a", "b", "c", "d", "e", "f"]);
    });
}

#[test]
fn column_types_can_be_overridden() {
    on(SERVERS, |db| {
        let options = r#"createTableColumnTypes="name varchar(64), price decimal(8,2)""#;
        db.save("append", "select 'a' as name, 1.5D as price", options).rows();
        assert_eq!(db.stored(), ["a|1.50"]);
        db.save("append", "select repeat('x', 65) as name", "").assert_error(&["name", "64"]);
    });
}

#[test]
fn quotes_reserved_words_and_chinese_are_good_names() {
    on(WRITERS, |db| {
        let script = r#"select 1 as `select`, 2 as `a"b`, 3 as `c``d`, 4 as `it's ?`, 5 as `姓名` as d;
            save append d as jdbc.`db.order` where idCol="select";
            save append d as jdbc.`db.order` where idCol="select";
            load jdbc.`db.order` as t; select * from t where `a"b` = 2;"#;
        assert_eq!(db.run(script).rows(), [json!({"select": 1, "a\"b": 2, "c`d": 3, "it's ?": 4, "姓名": 5})]);
        assert_eq!(db.sql(r#"select "select", "a""b", "c`d", "it's ?", "姓名" from "order""#), ["1|2|3|4|5"]);
    });
}

#[test]
fn columns_are_matched_by_name_and_a_missing_one_takes_its_default() {
    on(WRITERS, |db| {
        db.sql("create table t (a int, b int, c int default 9, twice int generated always as (a * 2) stored)");
        db.save("append", "select 2 as B, 1 as a", "").rows();
        assert_eq!(db.stored(), ["1|2|9|2"]);
    });
}

#[test]
fn a_required_column_needs_a_value() {
    on(WRITERS, |db| {
        db.sql("create table t (a int, amount int not null)");
        db.save("append", "select 1 as a", "").assert_error(&["amount"]);
        db.save("append", &values("a, amount", "(1, 1), (2, null)"), "").assert_error(&["amount"]);
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn a_column_that_the_table_lacks_needs_add_columns() {
    as_owner(PRODUCTS, |db| {
        db.sql("create table t (id int primary key); insert into t values (1)");
        let data = "select 2 as id, '北京😀' as city, 5 as score";
        db.save("append", data, "").assert_error(&["city", "score", "addColumns"]);
        db.save("append", "select 1 as id, 'x' as city", r#"addColumns="true""#).assert_error(&[]);
        assert_eq!(db.stored(), ["1"], "a failed save adds no column");
        db.save("append", data, r#"addColumns="true""#).rows();
        assert_eq!(db.stored(), ["1|NULL|NULL", "2|北京😀|5"]);
    });
}

#[test]
fn strict_columns_demands_count_names_and_order() {
    on(PRODUCTS, |db| {
        db.sql("create table t (low int, high int)");
        let save = |list: &str| db.save("append", &format!("select {list}"), r#"strictColumns="true""#);
        for list in ["1 as low", "2 as high, 1 as low", "1 as low, 2 as top"] {
            save(list).assert_error(&["high"]);
        }
        save("1 as low, 2 as high").rows();
        assert_eq!(db.stored(), ["1|2"]);
    });
}

#[test]
fn no_rows_still_make_a_table() {
    on(WRITERS, |db| {
        assert_eq!(db.save("append", "select id from range(0)", "").rows()[0]["rows"], 0);
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn check_finds_a_wrong_column_and_writes_nothing() {
    on(PRODUCTS, |db| {
        db.sql("create table t (id int)");
        let check = |script: &str| -> Outcome {
            db.scratch.write("job.mlsql", db.connected(script));
            db.scratch.command().args(["check", "job.mlsql"]).output().unwrap().into()
        };
        check(&saving("append", "select 1 as id, 2 as extra", "")).assert_error(&["extra"]);
        let sound =
            check("select 1 as id as d; save append d as jdbc.`db.t`; save append d as jdbc.`db.u`; !dropTable db.t;");
        assert_eq!(sound.status, Some(0), "{}", sound.stderr);
        assert_eq!(db.tables(), ["t"]);
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn an_existing_tables_own_numbering_is_kept_in_step() {
    on(WRITERS, |db| {
        let id = db.pick("integer", "int generated always as identity", "int auto_increment");
        db.sql(&format!("create table t (id {id} primary key, v text)"));
        db.save("append", &values("id, v", "(null, 'b'), (4, 'a')"), "").rows();
        db.save("append", &values("id, v", "(4, 'A'), (9, 'c')"), r#"idCol="id""#).rows();
        db.sql("insert into t (v) values ('d')");
        assert_eq!(db.sql("select v from t order by id"), ["A", "b", "c", "d"]);
    });
}

#[test]
fn a_table_with_a_generated_column_can_be_upserted_by_another_key() {
    on(WRITERS, |db| {
        let id = db.pick("integer", "serial", "int auto_increment");
        db.sql(&format!(
            "create table t (id {id} primary key, code varchar(9) unique, n int,
                twice int generated always as (n * 2) stored);
             insert into t (code, n) values ('a', 1)"
        ));
        db.save("append", &values("code, n", "('a', 2), ('b', 3)"), r#"idCol="code""#).rows();
        assert_eq!(db.stored(), ["1|a|2|4", "2|b|3|6"]);
    });
}
