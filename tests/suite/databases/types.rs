//! Each value is exact on its way in and out, or an error.

use serde_json::json;

use super::*;

/// Copies `t` into `twin`, a new table of the same columns, and compares the two as the server prints them.
#[track_caller]
fn assert_copied_whole(db: &Database, printed: &str) {
    db.sql(db.pick("", "create table twin (like t)", "create table twin like t"));
    let before = db.sql(&format!("select {printed} from t order by id"));
    db.run("load jdbc.`db.t` as t; save append t as jdbc.`db.twin`; save overwrite t as jdbc.`db.t`;").rows();
    for table in ["twin", "t"] {
        assert_eq!(db.sql(&format!("select {printed} from {table} order by id")), before, "{table}");
    }
}

#[test]
fn a_created_table_reads_back_as_saved() {
    let data = r"select * from values
        (1, true, -128Y, 32767S, 9223372036854775807L, cast(0.1 as float), 1.7976931348623157E308,
         cast(12.5 as decimal(5,2)), cast('12345678901234567890.123456789012345678' as decimal(38,18)),
         '007', x'00ff5c0a',
         date '9999-12-31', timestamp_ntz '1000-01-01 23:59:59.999999', timestamp '2124-01-05 10:00:00.000001+08:00',
         array(1, null), named_struct('a', 'x', 'b', array(date '2024-01-05')), map('k', 1.5D)),
        (2, false, 0Y, 0S, -9223372036854775808L, cast(-3.4e38 as float), 5E-324, -0.01, 0, '', x'',
         date '1582-10-10', timestamp_ntz '1969-12-31 23:59:59.5', timestamp '1970-01-01 00:00:00Z',
         array(), null, null),
        (3, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null)
        as v(id, flag, tiny, small, big, single, wide, price, exact, word, bytes, day, wall, instant,
             list, record, pairs)";
    on(WRITERS, |db| {
        db.save("append", data, "").rows();
        for question in ["select * from t order by id;", "!desc t;"] {
            let saved = db.run(&format!("{data} as t; {question}"));
            let read = db.run(&format!("load jdbc.`db.t` as t; {question}"));
            assert_eq!(read.rows().len(), saved.rows().len());
            assert_eq!(read.stdout, saved.stdout);
        }
        let stored = db.sql("select big, exact, word, day, wall from t where id = 1");
        assert_eq!(
            stored,
            ["9223372036854775807|12345678901234567890.123456789012345678|007|9999-12-31|1000-01-01 23:59:59.999999"]
        );
    });
}

#[test]
fn tinyint_1_is_an_integer_unless_the_url_asks() {
    on(&[MySql], |db| {
        db.sql("create table t (id tinyint(1)); insert into t values (-1), (0), (1), (2)");
        assert_eq!(db.load(), [-1, 0, 1, 2].map(|id| json!({"id": id})));
        let script = r#"load jdbc.`db.t` where condition="id in (0, 1)" as t; select * from t order by id;"#;
        let rows = db.run_at(&format!("{}?tinyInt1isBit=true", db.url()), script).rows();
        assert_eq!(rows, [json!({"id": false}), json!({"id": true})]);
    });
}

#[test]
fn unsigned_types_keep_their_range() {
    on(MYSQL_WRITERS, |db| {
        db.sql(
            "create table t (id tinyint unsigned, s smallint unsigned, m mediumint unsigned, i int unsigned,
                b bigint unsigned);
             insert into t values (200, 65535, 16777215, 4294967295, 18446744073709551615)",
        );
        assert_eq!(db.load(), [json!({"id": 200, "s": 65535, "m": 16777215, "i": u32::MAX, "b": u64::MAX})]);
        assert_copied_whole(db, "*");
        db.save("append", "select -1 as id", "").assert_error(&["id", "-1"]);
    });
}

#[test]
fn a_numeric_with_no_scale_is_exact() {
    on(&[Postgres], |db| {
        db.sql("create table t (id int, n numeric); insert into t values (1, 7), (2, 1.255)");
        let script = "load jdbc.`db.t` as t; select n = 7 as whole, n = 1.255 as fraction from t order by id;";
        let expected = [json!({"whole": true, "fraction": false}), json!({"whole": false, "fraction": true})];
        assert_eq!(db.run(script).rows(), expected);
        db.save("append", "select 3 as id, 5L as n", "").rows();
        assert_eq!(db.stored(), ["1|7", "2|1.255", "3|5"]);
        assert_copied_whole(db, "id, n::numeric(9,3)");
        db.sql("insert into t values (4, 1e50 + 1e-50)");
        db.run("load jdbc.`db.t` as t;").assert_error(&["`n`", "round(n", "text"]);
        let as_text = r#"load jdbc.`db.t` where directQuery="select id + 1 as id, n::text from t where id = 4" as t;"#;
        db.save("append", &format!("{as_text} select * from t"), "").rows();
        assert_eq!(db.sql("select id from t where n = 1e50 + 1e-50 order by 1"), ["4", "5"]);
    });
}

#[test]
fn a_zero_date_is_an_error_unless_the_url_makes_it_null() {
    on(&[MySql], |db| {
        db.sql("create table t (born date, seen datetime); insert into t values ('0000-00-00', '0000-00-00')");
        let script = "load jdbc.`db.t` as t;";
        db.run(script).assert_error(&["born", "zeroDateTimeBehavior=convertToNull"]);
        let url = format!("{}?zeroDateTimeBehavior=convertToNull", db.url());
        assert_eq!(db.run_at(&url, script).rows(), [json!({"born": null, "seen": null})]);
    });
}

#[test]
fn the_servers_zone_shifts_nothing() {
    on(SERVER_WRITERS, |db| {
        let (instant, wall) = db.pick(("", ""), ("timestamptz", "timestamp"), ("timestamp null", "datetime"));
        db.sql(&format!(
            "create table t (id int, instant {instant}, wall {wall});
             insert into t values (1, '2024-01-05 10:00:00', '2024-01-05 10:00:00')"
        ));
        let script = "set spark.sql.session.timeZone = 'America/New_York' where type='conf'; load jdbc.`db.t` as t;
            select id from t where instant = timestamp '2024-01-05 02:00:00Z' and wall = '2024-01-05 10:00:00';";
        assert_eq!(db.run(script).rows(), [json!({"id": 1})]);
        assert_copied_whole(db, "*");
    });
}

#[test]
fn times_past_a_day_and_the_last_date_are_exact() {
    on(MYSQL_WRITERS, |db| {
        db.sql(
            "create table t (id int, span time(6), day date);
             insert into t values (1, '25:30:00', '9999-12-31'), (2, '-01:00:00', '1000-01-01'),
                (3, '-00:00:00.5', null)",
        );
        assert_eq!(db.load()[0]["day"], "9999-12-31");
        assert_copied_whole(db, "*");
    });
}

#[test]
fn infinity_and_the_end_of_the_day_are_never_wrapped() {
    on(&[Postgres], |db| {
        for (kind, value) in
            [("date", "infinity"), ("timestamp", "-infinity"), ("timestamptz", "infinity"), ("time", "24:00:00")]
        {
            db.sql(&format!(
                "drop table if exists t; create table t (expiry {kind}); insert into t values ('{value}')"
            ));
            db.run("load jdbc.`db.t` as t;").assert_error(&["expiry", value.trim_start_matches('-')]);
        }
    });
}

#[test]
fn postgres_own_types_are_written_back_unchanged() {
    on(&[Postgres], |db| {
        db.sql(
            r#"create type mood as enum ('sad', 'glad'); create domain positive as int check (value > 0);
            create table t (id int, u uuid, j jsonb, k json, e mood, a int[], w text[], es mood[], b bytea, bits bit(4),
                i interval, m money, ip inet, c char(4), p positive, r int4range, tz timetz, f float8);
            insert into t values (1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1, 2.50]}', '{ "b":1 }',
                'glad', '{1,NULL}', '{"a,b","NULL","q\"\\"}', '{sad}', '\x00ff', '0101', '1 mon 2 days 03:00',
                12.34, '192.0.2.0/24', 'ab', 3, '[1,5)', '10:00+02', 'NaN');
            insert into t (id, a) values (2, '{}'), (3, null)"#,
        );
        let first = db.load().remove(0);
        assert_eq!([&first["u"], &first["e"]], ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "glad"]);
        assert_eq!(first["a"], json!([1, null]));
        assert_copied_whole(db, "*");
    });
}

#[test]
fn mysqls_own_types_are_written_back_unchanged() {
    on(MYSQL_WRITERS, |db| {
        db.sql(
            r#"create table t (id int, one bit, ten bit(10), full_width bit(64), y year, s set('a', 'b'),
                e enum('2', '1', 'it''s'), j json, b blob, fixed binary(3), d decimal(65,30), f float,
                l varchar(9) character set latin1);
            insert into t values
                (1, 1, 513, ~0, 2024, 'b,a', '1', '{"a": [1, "x"]}', x'00ff5c0a', x'010200', 1.5, 0.1, 'café'),
                (2, 0, 49, 0, 1901, '', 'it''s', 'null', '', null, null, 1234567, '');
            insert into t (id) values (3)"#,
        );
        let first = db.load().remove(0);
        assert_eq!([&first["ten"], &first["y"]], [513, 2024]);
        assert_eq!([&first["s"], &first["e"], &first["l"]], ["a,b", "1", "café"]);
        assert_copied_whole(
            db,
            "id, hex(one), hex(ten), hex(full_width), y, s, e, j, hex(b), hex(fixed), d, f + 0e0, l",
        );
    });
}

#[test]
fn text_is_stored_whole_and_as_it_is() {
    let texts = [
        "张三 😀",
        "tab\there",
        "line\nbreak\r\n",
        r"back\slash\",
        r"\N",
        "NULL",
        "",
        " pad ",
        "'\"`?",
        "\\.",
        "\u{1a}",
    ];
    on(WRITERS, |db| {
        let rows: Vec<_> = texts.iter().enumerate().map(|(id, v)| json!({"id": id, "v": v})).collect();
        db.scratch.write("in.json", json!(rows).to_string());
        db.run("load json.`in.json` as d; save append d as jdbc.`db.t`;").rows();
        let hex = db.pick("hex(v)", "upper(encode(convert_to(v, 'utf8'), 'hex'))", "hex(v)");
        let expected = texts.map(|text| text.bytes().map(|byte| format!("{byte:02X}")).collect::<String>());
        assert_eq!(db.sql(&format!("select {hex} from t order by id")), expected);
        assert_eq!(db.load(), rows);
    });
}

#[test]
fn a_value_that_does_not_fit_is_an_error_naming_column_and_value() {
    on(SERVER_WRITERS, |db| {
        let seconds = db.pick("", "timestamp(0)", "datetime");
        db.sql(&format!("create table t (amount int, code varchar(4), price decimal(5,2), seen {seconds}, born date)"));
        for (column, value, shown) in [
            ("amount", "'abc'", "abc"),
            ("amount", "1.5", "1.5"),
            ("amount", "3000000000", "3000000000"),
            ("code", "'abcdef'", "abcdef"),
            ("code", "'abcd  '", "abcd  "),
            ("price", "1.255", "1.255"),
            ("price", "1000", "1000"),
            ("seen", "timestamp '2024-01-05 23:59:59.999'", "23:59:59.999"),
            ("born", "'2024-02-30'", "2024-02-30"),
        ] {
            db.save("append", &format!("select {value} as {column}"), "").assert_error(&[column, shown]);
        }
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn sqlite_stores_no_value_that_its_column_would_not_give_back() {
    on(&[Sqlite], |db| {
        db.sql("create table t (amount int, price decimal(5,2))");
        db.save("append", "select 'abc' as amount", "").assert_error(&["amount", "abc"]);
        db.save("append", "select 1.255 as price", "").assert_error(&["price", "1.255"]);
        db.sql("insert into t values ('abc', 1)");
        db.run("load jdbc.`db.t` as t;").assert_error(&["amount", "abc"]);
    });
}

#[test]
fn text_that_spells_a_value_is_converted() {
    on(WRITERS, |db| {
        db.sql("create table t (id int, price decimal(5,2), day date, word varchar(9))");
        db.save("append", "select '7' as id, '1.25' as price, '2024-01-05' as day, 12 as word", "").rows();
        assert_eq!(db.stored(), ["7|1.25|2024-01-05|12"]);
    });
}

#[test]
fn text_outside_the_columns_character_set_is_an_error() {
    on(MYSQL_WRITERS, |db| {
        db.sql("create table t (id int primary key, city varchar(9) character set latin1)");
        for options in ["", r#"idCol="id""#] {
            db.save("append", &values("id, city", "(1, 'Köln'), (2, '北京')"), options).assert_error(&["city"]);
        }
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn what_a_database_cannot_hold_is_an_error_naming_row_and_column() {
    on(WRITERS, |db| {
        let nan = "(1, 0.5D), (2, cast('NaN' as double))";
        let rows = db.pick(nan, "(1, 'a'), (2, concat('a', chr(0)))", nan);
        db.save("append", &values("id, reading", rows), "").assert_error(&["row 2", "reading"]);
        assert_eq!(db.tables(), [""; 0]);
    });
}
