//! Types that a column's declaration alone does not settle, and values that a server would change without a word.

use serde_json::json;

use super::*;

#[test]
fn a_char_column_compares_without_its_padding() {
    on(SERVERS, |db| {
        db.sql("create table t (id int, kind char(8)); insert into t values (1, 'AUTO'), (2, 'AUTOS')");
        let script = "load jdbc.`db.t` as t; select 'AUTO' as kind as wanted;
            select id, length(t.kind) as n from t join wanted on t.kind = wanted.kind where t.kind = 'AUTO';";
        assert_eq!(db.run(script).rows(), [json!({"id": 1, "n": 4})]);
    });
}

#[test]
fn a_wide_decimal_is_a_number() {
    on(SERVERS, |db| {
        db.sql("create table t (id int, n decimal(65,30)); insert into t values (1, 9), (2, 10), (3, 1234567890123.25), (4, null)");
        for source in ["", r#"where directQuery="select * from t""#] {
            let script = format!(
                "load jdbc.`db.t` {source} as t;
                 select string(max(if(id < 3, n, null))) as most, string(sum(n)) as total from t;"
            );
            assert_eq!(db.run(&script).rows(), [json!({"most": "10.00", "total": "1234567890142.25"})]);
        }
        db.sql("insert into t values (5, 0.123456789012345678901234567891)");
        db.run("load jdbc.`db.t` as t;").assert_error(&["`n`", "round(n", "text"]);
        assert_eq!(db.run("load jdbc.`db.t` as t; select max(id) as id from t;").rows(), [json!({"id": 5})]);
    });
}

#[test]
fn money_is_a_number() {
    on(&[Postgres], |db| {
        db.sql("create table t (m money); insert into t values (9), (10)");
        assert_eq!(db.run("load jdbc.`db.t` as t; select string(max(m)) as m from t;").rows(), [json!({"m": "10.00"})]);
    });
}

#[test]
fn arrays_of_any_type_are_arrays_and_are_written_back_unchanged() {
    on(&[Postgres], |db| {
        db.sql(
            r#"create domain price as numeric(5,2);
            create table t (n numeric[], u uuid[], d date[], i inet[], c char(4)[], p price[], s timestamptz[], b bytea[],
                j jsonb[], grid int[][], f float8[], ip inet);
            insert into t values ('{1.5,10,NULL}', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}', '{2024-01-05}',
                '{192.0.2.1,192.0.2.0/24}', '{ab}', '{1.25}', '{2024-01-05 10:00:00.5+02}', array['\x00ff'::bytea],
                array['{"a": 1}'::jsonb], '{{1,2},{3,4}}', '{0.1,NaN}', '192.0.2.1'); insert into t default values;
            create table twin (like t)"#,
        );
        let script = "load jdbc.`db.t` as t; save append t as jdbc.`db.twin`;
            select string(array_max(n)) as n, u, date_add(d[0], 1) as d, i, c, string(p[0] * 2) as p,
                unix_millis(s[0]) as s, hex(b[0]) as b, j, grid, ip from t where ip is not null;";
        let expected = json!({
            "n": "10.0", "u": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"], "d": "2024-01-06", "i": ["192.0.2.1", "192.0.2.0/24"],
            "c": ["ab"], "p": "2.50", "s": 1704441600500i64, "b": "00FF", "j": [r#"{"a": 1}"#], "grid": [[1, 2], [3, 4]],
            "ip": "192.0.2.1",
        });
        assert_eq!(db.run(script).rows(), [expected]);
        assert_eq!(db.sql("select count(*) from twin; table t except table twin"), ["2"]);
    });
}

#[test]
fn a_date_before_the_common_era_in_an_array_is_an_error() {
    on(&[Postgres], |db| {
        db.sql("create table t (days date[]); insert into t values ('{0044-03-15 BC}')");
        db.run("load jdbc.`db.t` as t;").assert_error(&["days", "BC"]);
    });
}

#[test]
fn postgres_rounds_and_cuts_nothing() {
    on(&[Postgres], |db| {
        db.sql("create domain price as numeric(5,2); create domain fee as price");
        let long_name = format!("'{}'", "x".repeat(64));
        let mut cases = vec![
            ("numeric(5,2)[]", "array(1.25)", "array(1.25, 1.255)"),
            ("numeric(5,2)[]", "'{1.25}'", "'{1.255}'"),
            ("price[]", "array(1.25)", "array(1.255)"),
            ("fee", "1.25", "1.255"),
            ("real[]", "array(0.5D)", "array(0.123456789012D)"),
            ("varchar(2)[]", "array('ab')", "array('ab ')"),
            ("date[]", "array(date '2024-01-05')", "array(timestamp_ntz '2024-01-05 10:00:00')"),
            ("timestamp(0)[]", "'{2024-01-05 10:00:00}'", "'{2024-01-05 10:00:00.5}'"),
            ("name", "'x'", &long_name),
            (r#""char""#, "'x'", "'xy'"),
            ("interval(0)", "'00:00:01'", "'00:00:01.5'"),
            ("interval day", "'2 days'", "'2 days 03:00'"),
            ("timetz(0)", "'10:00:00+02'", "'10:00:00.5+02'"),
        ];
        // A negative scale came with version 15.
        if db.sql("select current_setting('server_version_num')::int >= 150000") == ["t"] {
            cases.push(("numeric(5,-2)", "1200", "149"));
        }
        for (sql_type, exact, inexact) in cases {
            db.sql(&format!("drop table if exists t; create table t (id int primary key, amount {sql_type})"));
            db.save("append", &format!("select 1 as id, {exact} as amount"), "").rows();
            let rows = values("id, amount", &format!("(2, {exact}), (3, {inexact})"));
            for options in ["", r#"idCol="id""#] {
                db.save("append", &rows, options).assert_error(&["row 2", "amount"]);
            }
            assert_eq!(db.load().len(), 1, "{sql_type}");
        }
    });
}

#[test]
fn an_instant_is_exact_beside_a_column_that_travels_as_text() {
    on(&[Postgres], |db| {
        db.sql("create table t (seen timestamptz, price numeric(5,2))");
        db.save("append", "select timestamp '2024-01-05 02:00:00Z' as seen, 1 as price", "").rows();
        assert_eq!(db.sql("select extract(epoch from seen)::bigint from t"), ["1704420000"]);
    });
}

/// The system's zone is Berlin's, where 02:30 came twice on that day.
#[test]
fn timestamps_are_exact_in_an_hour_that_comes_twice() {
    on(MYSQL_WRITERS, |db| {
        let url = db.url_in_berlin();
        let save = |rows: &str, options: &str| {
            let data = format!("select timestamp_seconds(at) as seen, v from values {rows} as v(at, v)");
            db.run_at(&url, &saving("append", &data, options)).rows();
        };
        db.sql("create table t (seen timestamp not null default current_timestamp primary key, v int)");
        save("(1729989000, 1), (1729992600, 2)", "");
        save("(1729992600, 3), (1729992601, 4)", r#"idCol="seen""#);
        save("(1729989000, 5), (1729989001, 6)", r#"idCol="seen" and updateCols="v""#);
        let expected = [(1729989000, 5), (1729989001, 6), (1729992600, 3), (1729992601, 4)];
        assert_eq!(
            db.sql("select unix_timestamp(seen), v from t order by 1"),
            expected.map(|(at, v)| format!("{at}|{v}"))
        );
        let read = db.run_at(&url, "load jdbc.`db.t` as t; select unix_seconds(seen) as at, v from t order by 1;");
        assert_eq!(read.rows(), expected.map(|(at, v)| json!({"at": at, "v": v})));
    });
}

#[test]
fn a_zero_timestamp_is_an_error_unless_the_url_makes_it_null() {
    on(&[MySql], |db| {
        db.sql("create table t (seen timestamp null); insert into t values ('0000-00-00')");
        let script = "load jdbc.`db.t` as t;";
        db.run(script).assert_error(&["seen", "zeroDateTimeBehavior=convertToNull"]);
        let url = format!("{}?zeroDateTimeBehavior=convertToNull", db.url());
        assert_eq!(db.run_at(&url, script).rows(), [json!({"seen": null})]);
    });
}

#[test]
fn sqlite_values_are_read_as_sqlite_shows_them() {
    on(&[Sqlite], |db| {
        db.sql(
            "create table t (id integer, price numeric(10,2), tax numeric(10,2), seen timestamp);
             insert into t values (1, 0.99 * 3, 19.99 * 0.07, 1704448800)",
        );
        let script = "load jdbc.`db.t` as t; select string(price) as price, string(tax) as tax, seen from t;";
        assert_eq!(db.run(script).rows(), [json!({"price": "2.97", "tax": "1.3993", "seen": 1704448800})]);
        db.save("overwrite", "load jdbc.`db.t` as t; select id, seen from t", "").rows();
        assert_eq!(db.sql("select typeof(seen), seen from t"), ["integer|1704448800"]);
        db.sql("update t set id = ''");
        db.run("load jdbc.`db.t` as t;").assert_error(&["`id`", "directQuery", "nullif(id, '')"]);
        let mended = db.run(r#"load jdbc.`db.t` where directQuery="select nullif(id, '') as id from t" as t;"#);
        assert_eq!(mended.rows(), [json!({"id": null})]);
    });
}
