//! Save modes, and a save's rows going in all or not at all.

use super::*;

#[test]
fn each_mode_meets_an_existing_table_its_own_way() {
    on(PRODUCTS, |db| {
        assert_eq!(db.save("", "select 1 as n", "").rows()[0]["rows"], 1);
        db.save("", "select 2 as n", "").assert_error(&["exists"]);
        assert_eq!(db.save("ignore", "select 3 as n", "").rows()[0]["rows"], 0);
        db.save("append", "select 4 as n", "").rows();
        assert_eq!(db.stored(), ["1", "4"]);
        db.save("overwrite", "select 5 as n", "").rows();
        assert_eq!(db.stored(), ["5"]);
    });
}

#[test]
fn an_overwrite_from_the_same_table_keeps_its_indexes() {
    on(WRITERS, |db| {
        db.sql("create table t (id int primary key, n int); create index by_n on t (n)");
        db.sql("insert into t values (1, 1), (2, 2)");
        let indexes = db.pick(
            "select sql from sqlite_master order by 1",
            "select indexdef from pg_indexes where tablename = 't' order by 1",
            "show create table t",
        );
        let before = db.sql(indexes);
        db.save("overwrite", "load jdbc.`db.t` as t; select id + 1 as id, n * 10 as n from t", "").rows();
        assert_eq!(db.stored(), ["2|10", "3|20"]);
        assert_eq!(db.sql(indexes), before);
    });
}

#[test]
fn an_overwrite_keeps_grants() {
    on(&[Postgres], |db| {
        db.sql("create table t (n int); grant select on t to public");
        db.save("overwrite", "select 1 as n", "").rows();
        assert_eq!(db.sql("select has_table_privilege('public', 't', 'select')"), ["t"]);
    });
}

#[test]
fn replace_where_replaces_only_its_rows() {
    on(WRITERS, |db| {
        db.sql(
            "create table t (n int, day date); insert into t values (1, '2024-01-04'), (2, '2024-01-05'), (3, null)",
        );
        let replace = |rows| db.save("overwrite", &values("n, day", rows), r#"replaceWhere="day = '2024-01-05'""#);
        replace("(4, date '2024-01-05')").rows();
        replace("(5, date '2024-01-05'), (6, date '2024-01-04')").assert_error(&["outside", "replaceWhere"]);
        replace("(5, date '2024-01-05'), (6, null)").assert_error(&["outside", "replaceWhere"]);
        assert_eq!(db.stored(), ["1|2024-01-04", "3|NULL", "4|2024-01-05"]);
    });
}

#[test]
fn an_overwrite_never_changes_another_tables_rows() {
    on(PRODUCTS, |db| {
        db.sql("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')");
        for action in ["cascade", "set null", "restrict"] {
            db.sql(&format!(
                "drop table if exists orders;
                 create table orders (buyer int, foreign key (buyer) references t (id) on delete {action});
                 insert into orders values (1)"
            ));
            db.save("overwrite", "select 1 as id, 'new' as v", "").assert_error(&["orders", "upsert"]);
            assert_eq!(db.sql("select * from orders"), ["1"]);
            assert_eq!(db.stored(), ["1|a", "2|b"]);
        }
        db.save("overwrite", "select 2 as id, 'new' as v", r#"replaceWhere="id = 2""#).rows();
        assert_eq!(db.stored(), ["1|a", "2|new"]);
    });
}

#[test]
fn a_bad_last_row_leaves_the_table_as_it_was() {
    on(WRITERS, |db| {
        db.sql("create table t (id int primary key, amount int, constraint small_amount check (amount < 8999))");
        db.sql("insert into t values (-1, 0)");
        for (mode, options) in [("append", ""), ("overwrite", ""), ("append", r#"idCol="id""#)] {
            db.save(mode, "select id, id as amount from range(9000)", options).assert_error(&["small_amount"]);
            assert_eq!(db.stored(), ["-1|0"], "{mode} {options}");
        }
        assert_eq!(db.tables(), ["t"]);
    });
}

/// `LOAD DATA LOCAL` would skip the row with a warning.
#[test]
fn an_append_of_a_stored_key_is_an_error() {
    on(WRITERS, |db| {
        db.sql("create table t (id int primary key); insert into t values (2)");
        db.save("append", &values("id", "(1), (2), (3)"), "").assert_error(&["cannot save to table `t`"]);
        assert_eq!(db.stored(), ["2"]);
    });
}

#[test]
fn a_failed_first_save_leaves_no_table() {
    on(WRITERS, |db| {
        db.save("append", &values("id", "(1), (1)"), r#"primaryKey="id""#).assert_error(&["cannot save to table `t`"]);
        assert_eq!(db.tables(), [""; 0]);
    });
}

#[test]
fn a_table_without_transactions_is_refused() {
    on(&[MySql], |db| {
        db.sql("create table t (n int) engine = MyISAM");
        db.save("append", "select 1 as n", "").assert_error(&["MyISAM", "InnoDB"]);
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn seventy_columns_by_a_thousand_rows_are_saved() {
    let columns: Vec<_> = (0..70).map(|at| format!("id + {at} as c{at}")).collect();
    on(WRITERS, |db| {
        db.save("append", &format!("select {} from range(1000)", columns.join(", ")), "").rows();
        assert_eq!(db.sql("select count(*), sum(c0), sum(c69) from t"), ["1000|499500|568500"]);
    });
}

#[test]
fn rows_of_a_megabyte_are_saved() {
    on(WRITERS, |db| {
        db.save("append", "select id, repeat(cast(id as string), 1048576) as v from range(5)", "").rows();
        assert_eq!(db.sql("select count(*), min(length(v)), max(substr(v, 1048576)) from t"), ["5|1048576|4"]);
    });
}

#[test]
fn a_row_too_long_for_a_packet_is_an_error_that_names_the_setting() {
    on(&[MySqlInserts], |db| {
        db.save("append", "select repeat('x', 3000000) as v", "").assert_error(&["max_allowed_packet"]);
        assert_eq!(db.tables(), [""; 0]);
    });
}

#[test]
fn a_tables_triggers_keep_their_own_conflict_rules() {
    on(&[Sqlite], |db| {
        db.sql(
            "create table t (n int); create table seen (n int primary key);
             create trigger note after insert on t begin insert or ignore into seen values (new.n); end",
        );
        db.save("append", &values("n", "(1), (1)"), "").rows();
        assert_eq!(db.sql("select * from seen"), ["1"]);
    });
}

#[test]
fn a_tables_conflict_rule_never_drops_a_row() {
    on(&[Sqlite], |db| {
        db.sql("create table t (code int unique on conflict replace, v text); insert into t values (1, 'a')");
        db.save("append", "select 1 as code, 'b' as v", "").assert_error(&["code"]);
        assert_eq!(db.stored(), ["1|a"]);
    });
}

#[test]
fn a_table_that_refers_to_itself_can_be_overwritten() {
    on(PRODUCTS, |db| {
        db.sql(
            "create table t (id int primary key, boss int, foreign key (boss) references t (id));
             insert into t values (1, null), (2, 1)",
        );
        db.save("overwrite", &values("id, boss", "(5, null), (6, 5)"), "").rows();
        assert_eq!(db.stored(), ["5|NULL", "6|5"]);
    });
}

#[test]
fn a_row_that_refers_to_nothing_is_an_error() {
    on(WRITERS, |db| {
        db.sql(
            "create table buyers (id int primary key); insert into buyers values (1);
             create table t (buyer int, foreign key (buyer) references buyers (id))",
        );
        db.save("append", &values("buyer", "(1), (2)"), "").assert_error(&["cannot save to table `t`"]);
        assert_eq!(db.stored(), [""; 0]);
    });
}

#[test]
fn a_partitioned_table_takes_every_kind_of_save() {
    on(SERVERS, |db| {
        let partitions = db.pick(
            "",
            "; create table low partition of t for values from (0) to (10); create table high partition of t default",
            "(partition low values less than (10), partition high values less than maxvalue)",
        );
        db.sql(&format!("create table t (id int primary key, v text) partition by range (id) {partitions}"));
        db.save("append", &values("id, v", "(1, 'a'), (11, 'a')"), "").rows();
        db.save("overwrite", &values("id, v", "(2, 'b'), (12, 'b')"), "").rows();
        db.save("append", &values("id, v", "(3, 'c'), (12, 'c')"), r#"idCol="id""#).rows();
        assert_eq!(db.stored(), ["2|b", "3|c", "12|c"]);
    });
}

#[test]
fn rows_that_outgrow_memory_arrive_whole_and_in_the_order_of_their_key() {
    on(&[Postgres], |db| {
        db.sql("create table t (id bigint primary key, text text, arrival serial)");
        let script = "select id * 7919 % 100003 as id, rpad(id, 200, 'x') as text from range(100003) as t;
            save append t as jdbc.`db.t`;";
        db.scratch.run_with(&db.connected(script), &["--memory-limit", "32MB", "--threads", "2"]).rows();
        let in_place = "arrival = id + 1 and rtrim(text, 'x')::bigint * 7919 % 100003 = id";
        assert_eq!(db.sql(&format!("select count(*), count(*) filter (where {in_place}) from t")), ["100003|100003"]);
    });
}
