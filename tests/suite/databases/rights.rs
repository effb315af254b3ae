//! Saves by users who may not see or do everything, and to tables that are more than they seem.

use serde_json::json;

use super::*;

const BY_ID: &str = r#"idCol="id""#;

impl Database {
    /// Leaves a MySQL user just these rights, such as `select on t`.
    fn grant_only(&self, rights: &[&str]) {
        let name = &self.name;
        self.sql(&format!("revoke all, grant option from {name}"));
        for right in rights {
            self.sql(&format!("grant {} to {name}", right.replace("on ", &format!("on {name}."))));
        }
    }

    /// Runs SQL as PostgreSQL's administrator, whose tables the user may then read and change but does not own.
    fn share(&self, sql: &str) {
        self.administer(&format!(
            "{sql}; grant select, insert, update, delete on all tables in schema public to {}",
            self.name
        ));
    }
}

const PARENT: &str = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')";

/// Makes a table with one row that refers to row 1 of `parent`.
fn child(name: &str, parent: &str, action: &str) -> String {
    format!(
        "drop table if exists {name};
         create table {name} (buyer int, foreign key (buyer) references {parent} (id) on delete {action} on update cascade);
         insert into {name} values (1)"
    )
}

#[test]
fn an_overwrite_spares_a_child_that_postgres_hides() {
    on(&[Postgres], |db| {
        db.share(PARENT);
        let name = &db.name;
        let by_policy = format!("grant select on orders to {name}; alter table orders enable row level security");
        for (action, hiding) in [("cascade", by_policy.as_str()), ("set null", &by_policy), ("cascade", "select")] {
            db.administer(&format!("{}; {hiding}", child("orders", "t", action)));
            for options in ["", r#"replaceWhere="id = 1""#] {
                db.save("overwrite", "select 1 as id, 'new' as v", options).assert_error(&["orders", "upsert"]);
            }
            db.save("overwrite", "select 2 as id, 'b' as v", r#"replaceWhere="id = 2""#).rows();
            assert_eq!(db.administer("select * from orders; select * from t order by 1"), ["1", "1|a", "2|b"]);
        }
    });
}

#[test]
fn an_overwrite_spares_the_child_of_a_partition_or_of_a_views_table() {
    on(&[Postgres], |db| {
        db.share(&format!(
            "create table t (id int) partition by range (id); create table part partition of t (primary key (id)) default;
             insert into t values (1); create view v as select * from t; {}",
            child("orders", "part", "cascade")
        ));
        for table in ["t", "v"] {
            db.run(&format!("select 1 as id as d; save overwrite d as jdbc.`db.{table}`;")).assert_error(&["orders"]);
        }
        assert_eq!(db.administer("select * from orders"), ["1"]);
    });
}

#[test]
fn an_overwrite_spares_a_tables_own_hidden_rows() {
    on(&[Postgres], |db| {
        db.share(
            "create table t (id int primary key, boss int references t on delete cascade);
             insert into t values (1, null), (20, 1); alter table t enable row level security;
             create policy own on t using (id < 10)",
        );
        db.save("overwrite", "select 1 as id", "").assert_error(&["foreign key"]);
        assert_eq!(db.administer("select id from t order by 1"), ["1", "20"]);
    });
}

#[test]
fn an_overwrite_spares_a_child_that_mysql_hides() {
    on(&[MySql], |db| {
        let name = &db.name;
        db.sql(&format!("{PARENT}; create database {name}_other"));
        for (orders, rights) in [
            ("orders".to_owned(), "select, insert, delete on t"),
            (format!("{name}_other.orders"), "select, insert, delete on *"),
        ] {
            db.grant_only(&[rights]);
            for action in ["cascade", "set null", "restrict"] {
                db.sql(&child(&orders, &format!("{name}.t"), action));
                db.save("overwrite", "select 2 as id, 'new' as v", "").assert_error(&["foreign key", "upsert"]);
                db.save("overwrite", &values("id, v", "(1, 'c'), (2, 'd')"), "").rows();
                db.save("overwrite", "select 1 as id, 'e' as v", r#"replaceWhere="id = 1""#).rows();
                assert_eq!(db.sql(&format!("select * from {orders}")), ["1"]);
                assert_eq!(db.stored(), ["1|e", "2|d"]);
            }
            db.sql(&format!("drop table {orders}"));
        }
        db.grant_only(&["select, insert, delete on t"]);
        db.save("overwrite", "select 3 as id, 'f' as v", "").rows();
        assert_eq!(db.stored(), ["3|f"], "a table that nothing refers to is overwritten freely");
    });
}

#[test]
fn an_overwrite_of_a_table_with_two_keys_changes_no_hidden_child() {
    on(&[MySql], |db| {
        let name = &db.name;
        let orders = format!("{name}_other.orders");
        db.sql(&format!(
            "create table t (id int primary key, code int unique); insert into t values (1, 1); create database {name}_other"
        ));
        db.sql(&child(&orders, &format!("{name}.t"), "restrict"));
        db.save("overwrite", "select 2 as id, 2 as code", "").assert_error(&[]);
        db.sql(&child(&orders, &format!("{name}.t"), "cascade"));
        db.save("overwrite", "select 1 as id, 3 as code", "").rows();
        assert_eq!(db.sql(&format!("select * from {orders}; select * from t")), ["1", "1|3"]);
    });
}

#[test]
fn the_exact_name_wins_over_another_letter_case() {
    on(&[Postgres], |db| {
        db.share(&format!(
            r#"create schema "Sales" authorization {0}; create schema sales authorization {0}; set role {0};
               create table "Sales".t as select 1 as n; reset role"#,
            db.name
        ));
        let save =
            |n: u8, path: &str| db.run(&format!("select {n} as n as d; save overwrite d as jdbc.`db.{path}`;")).rows();
        let both = || db.administer(r#"select * from "Sales".t union all select * from sales.t"#);
        save(2, "sales.t");
        assert_eq!(both(), ["1", "2"]);
        save(3, "sales.t");
        save(4, "Sales.t");
        assert_eq!(both(), ["4", "3"]);
        save(5, "SALES.T");
        assert_eq!(both(), ["4", "5"]);
    });
}

#[test]
fn a_hidden_trigger_on_insert_does_not_touch_updated_rows() {
    on(MYSQL_WRITERS, |db| {
        db.sql("create table t (id int primary key, v int); create trigger mark before insert on t for each row set new.v = -1");
        for rights in ["select, insert, update, create temporary tables on *", "select, insert, update on t"] {
            db.sql("delete from t; insert into t values (1, 0)");
            db.grant_only(&[rights]);
            let saved = db.save("append", &values("id, v", "(1, 5), (2, 5)"), BY_ID).rows();
            assert_eq!(saved, [json!({"rows": 2, "inserted": 1, "updated": 1})]);
            assert_eq!(db.stored(), ["1|5", "2|-1"]);
        }
    });
}

#[test]
fn a_user_without_temporary_tables_can_upsert_and_delete_by_keys() {
    on(SERVERS, |db| {
        let bytes = db.pick("", "bytea", "blob");
        db.sql(&format!(
            "create table t (id bigint, code varchar(20), b {bytes}, day date, n float, primary key (id, code))"
        ));
        if db.kind == Postgres {
            db.administer(&format!("revoke temporary on database {0} from public, {0}", db.name));
        } else {
            db.grant_only(&["select, insert, update, delete on t"]);
        }
        let rows = |range: &str, n: &str| {
            format!(
                r"select 9007199254740000 + id as id, 'it\'s \\ {{}} ?' as code, x'00ff' as b, date '2024-01-05' as day, {n} as n from range({range})"
            )
        };
        let by_key = r#"idCol="id,code""#;
        db.save("append", &rows("900, 1200", "null"), by_key).rows();
        let saved = db.save("append", &rows("1001, 1500", "0.5D"), by_key).rows();
        assert_eq!(saved, [json!({"rows": 499, "inserted": 300, "updated": 199})]);
        let deleted = db.run(&format!("{} as d; run d as DeleteExt.`db.t` where {by_key};", rows("1002, 2000", "0")));
        assert_eq!(deleted.rows()[0]["rows"], 498);
        let last = "load jdbc.`db.t` as t; select id, code, hex(b) as b, day, n from t order by id desc limit 2;";
        let row = |id: i64, n: Option<f64>| json!({"id": id, "code": r"it's \ {} ?", "b": "00FF", "day": "2024-01-05", "n": n});
        assert_eq!(db.run(last).rows(), [row(9007199254741001, Some(0.5)), row(9007199254741000, None)]);
    });
}

#[test]
fn a_user_who_may_create_and_not_drop_can_save_a_new_table() {
    on(MYSQL_WRITERS, |db| {
        db.grant_only(&["select, insert, create, create temporary tables on *"]);
        db.save("", &values("code", "(1), (1)"), r#"primaryKey="code""#).assert_error(&[]);
        assert_eq!(db.tables(), [""; 0]);
        db.save("", "select 1 as code, timestamp '2024-01-05 10:00:00.5' as seen", "").rows();
        db.save("append", "select 2 as code", "").rows();
        assert_eq!(db.tables(), ["t"]);
        assert_eq!(db.sql("select code from t order by 1"), ["1", "2"]);
    });
}

#[test]
fn a_table_with_row_security_takes_every_kind_of_save() {
    on(&[Postgres], |db| {
        db.share(
            "create table t (id int primary key, v text); insert into t values (1, 'a'), (20, 'hidden');
             alter table t enable row level security; create policy own on t using (id < 10);
             create policy tidy on t for delete using (true)",
        );
        db.save("overwrite", "select 2 as id, 'b' as v", "").rows();
        db.save("append", "select 3 as id, 'c' as v", "").rows();
        db.save("append", &values("id, v", "(3, 'C'), (4, 'd')"), BY_ID).rows();
        db.save("append", "select 30 as id, 'e' as v", "").assert_error(&["row-level security"]);
        assert_eq!(db.administer("select * from t order by 1"), ["2|b", "3|C", "4|d", "20|hidden"]);
    });
}

#[test]
fn a_row_that_a_policy_shows_and_protects_is_an_error() {
    on(&[Postgres], |db| {
        db.share(&format!(
            "{PARENT}; alter table t enable row level security;
             create policy reads on t for select using (true); create policy adds on t for insert with check (true)"
        ));
        db.save("overwrite", "select 3 as id, 'c' as v", "").assert_error(&["row security"]);
        db.save("append", "select 1 as id, 'c' as v", BY_ID).assert_error(&["row security"]);
        assert_eq!(db.administer("select * from t order by 1"), ["1|a", "2|b"]);
    });
}

#[test]
fn an_updatable_view_takes_every_kind_of_save() {
    on(SERVER_WRITERS, |db| {
        db.sql(
            "create table base (id int primary key, v text, shown int not null default 1);
             insert into base values (1, 'a', 1), (9, 'z', 0); create view t as select id, v from base where shown = 1",
        );
        db.save("overwrite", "select 2 as id, 'b' as v", "").rows();
        db.save("append", &values("id, v", "(3, 'c'), (5, 'b')"), "").rows();
        db.save("append", &values("id, v", "(3, 'C'), (4, 'd')"), BY_ID).rows();
        db.save("append", "select 7 as id, 'b' as v", r#"idCol="v""#).assert_error(&["unique"]);
        db.run(r#"select 5 as id as d; run d as DeleteExt.`db.t` where idCol="id";"#).rows();
        assert_eq!(db.sql("select id, v from base order by 1"), ["2|b", "3|C", "4|d", "9|z"]);
    });
}

#[test]
fn a_view_is_refused_where_its_table_would_be() {
    on(MYSQL_WRITERS, |db| {
        db.sql(&format!("{PARENT}; create view v as select * from t; {}", child("orders", "t", "cascade")));
        db.run("select 1 as id as d; save overwrite d as jdbc.`db.v`;").assert_error(&["orders"]);
        db.sql("create table log (id int) engine = MyISAM; create view w as select * from log");
        db.run("select 1 as id as d; save append d as jdbc.`db.w`;").assert_error(&["MyISAM"]);
        assert_eq!(db.sql("select * from orders union all select * from log"), ["1"]);
    });
}

#[test]
fn an_upsert_may_hold_an_identity_that_is_generated_always() {
    on(&[Postgres], |db| {
        db.sql("create table t (id int generated always as identity, code text unique, n int); insert into t (code) values ('a')");
        let upsert = |rows| db.save("append", &values("id, code, n", rows), r#"idCol="code""#);
        upsert("(1, 'a', 1), (5, 'b', 2), (null, 'c', 3)").rows();
        upsert("(2, 'a', 4)").assert_error(&["id", "generated always"]);
        assert_eq!(db.stored(), ["1|a|1", "5|b|2", "6|c|3"]);
    });
}

#[test]
fn a_trigger_may_fill_a_required_column() {
    on(SERVER_WRITERS, |db| {
        db.sql("create table t (id int primary key, twice int not null)");
        db.sql(db.pick(
            "",
            "create function fill() returns trigger language plpgsql as 'begin new.twice = nullif(new.id, 9) * 2; return new; end';
             create trigger fill before insert on t for each row execute function fill()",
            "create trigger fill before insert on t for each row set new.twice = nullif(new.id, 9) * 2",
        ));
        for (first, options) in [(1, ""), (3, BY_ID)] {
            db.save("append", &format!("select {first} as id"), options).rows();
            db.save("append", &format!("select {first} + 1 as id, cast(null as int) as twice"), options).rows();
            db.save("append", "select 9 as id", options).assert_error(&["twice"]);
            db.save("append", "select 9 as id, cast(null as int) as twice", options).assert_error(&["twice"]);
        }
        assert_eq!(db.stored(), ["1|2", "2|4", "3|6", "4|8"]);
    });
}

#[test]
fn a_server_that_demands_primary_keys_takes_every_kind_of_save() {
    let server = &*servers::MYSQL_KEYED;
    let sql = |sql: &str| ask(server.mariadb("shop"), sql);
    ask(
        server.mariadb("mysql"),
        &format!("create database shop; create user app identified by '{PASSWORD}'; grant all on shop.* to app"),
    );
    sql("create table t (id int primary key, a int, b int); insert into t values (1, 1, 1), (2, 2, 2)");
    let script = format!(
        r#"connect jdbc where url="jdbc:mysql://127.0.0.1:{}/shop" and user="app" and password="{PASSWORD}" as db;
        select 1 as id, 5 as a as changes; save append changes as jdbc.`db.t` where idCol="id";
        select 2 as id as gone; run gone as DeleteExt.`db.t` where idCol="id";
        select 'x' as word as words; save words as jdbc.`db.keyless`;
        load jdbc.`db.keyless` as loaded; save append loaded as jdbc.`db.keyless`;
        load jdbc.`db.keyless` as twice;"#,
        server.port
    );
    assert_eq!(Scratch::new().run(&script).rows(), [json!({"word": "x"}), json!({"word": "x"})]);
    assert_eq!(sql("select * from t"), ["1|5|1"]);
}

#[test]
fn a_table_that_the_user_cannot_see_is_not_taken_to_be_absent() {
    on(&[MySql], |db| {
        db.sql("create table t (id int); create table orders (id int)");
        db.grant_only(&["select on t"]);
        for script in ["!dropTable db.orders -ifExists true;", "load jdbc.`db.orders` as t;"] {
            db.run(script).assert_error(&["no privilege on table `orders`"]);
        }
    });
}
