//! URLs, logins, TLS and the pool.

use serde_json::json;

use super::*;

pub const READ: &str = r#"load jdbc.`db.t` where directQuery="select 1 as n" as t;"#;

#[track_caller]
pub fn assert_connects(outcome: Outcome) {
    assert_eq!(outcome.rows(), [json!({"n": 1})]);
}

#[track_caller]
fn assert_hides(outcome: &Outcome, password: &str) {
    assert!(!outcome.stdout.contains(password) && !outcome.stderr.contains(password), "{outcome:?}");
}

#[test]
fn urls_are_taken_as_the_java_drivers_take_them() {
    on(SERVERS, |db| {
        let (url, user) = (db.url(), &db.name);
        let usual =
            db.pick("", "reWriteBatchedInserts=true&ApplicationName=job", "useSSL=false&characterEncoding=utf8");
        assert_connects(db.run_at(&format!("{url}?{usual}"), READ));
        assert_connects(db.run_at(&url.replace("jdbc:", "").replace("mysql", "mariadb"), READ));
        let driver = db.pick("", "org.postgresql.Driver", "com.mysql.jdbc.Driver");
        let connect =
            format!(r#"connect jdbc where url="{url}?user={user}&password={PASSWORD}" and driver="{driver}" as db;"#);
        assert_connects(db.scratch.run(&format!("{connect} {READ}")));
        db.run_at(&format!("{url}?sslMod=require"), READ).assert_error(&["sslMod", "sslMode"]);
    });
}

#[test]
fn a_properties_file_gives_the_login_and_the_pool() {
    as_owner(SERVERS, |db| {
        let properties = format!(
            "# The shop\nmysql.jdbc.url={}\nmysql.jdbc.username = {}\nmysql.jdbc.password: {PASSWORD}\n\
             mysql.pool.jdbc.minPoolSize=3\nmysql.pool.jdbc.maxPoolSize=5\nmysql.pool.jdbc.acquireIncrement=2\n\
             mysql.pool.jdbc.maxStatements=50\nmysql.pool.jdbc.driverClass=com.mysql.jdbc.Driver\n",
            db.url().replace(':', r"\:"),
            db.name
        );
        db.scratch.write("shop.properties", properties);
        let connections =
            db.pick("", "pg_stat_activity where usename = current_user", "information_schema.processlist");
        let script = format!(
            r#"connect jdbc where propertiesFile="shop.properties" as db;
               load jdbc.`db.t` where directQuery="select count(*) as n from {connections}" as t;"#
        );
        assert_eq!(db.scratch.run(&script).rows(), [json!({"n": 3})]);
    });
}

#[test]
fn a_pool_of_one_is_enough() {
    on(PRODUCTS, |db| {
        let script = format!(
            r#"connect jdbc where {} and maxPoolSize="1" as db;
            select id, id as n from range(20000) as d; save append d as jdbc.`db.t`;
            load jdbc.`db.t` where partitionColumn="id" and lowerBound="0" and upperBound="20000"
                and numPartitions="4" as a;
            load jdbc.`db.t` as b;
            select a.id, a.n + b.n as n from a join b on a.id = b.id as sums;
            save append sums as jdbc.`db.t` where idCol="id";"#,
            db.login(&db.url())
        );
        assert_eq!(db.scratch.run(&script).rows()[0]["updated"], 20000);
        assert_eq!(db.sql("select count(*) from t where n = 2 * id"), ["20000"]);
    });
}

#[test]
fn a_wrong_password_is_an_error_that_does_not_show_it() {
    on(SERVERS, |db| {
        let (url, user, wrong) = (db.url(), &db.name, "not-the-one-93");
        for login in [
            format!(r#"url="{url}" and user="{user}" and password="{wrong}""#),
            format!(r#"url="{url}?user={user}&password={wrong}""#),
            format!(r#"url="{}""#, url.replace("//", &format!("//{user}:{wrong}@"))),
        ] {
            let outcome = db.scratch.run(&format!("connect jdbc where {login} as db; {READ}"));
            outcome.assert_error(&["cannot connect", "password"]);
            assert_hides(&outcome, wrong);
        }
    });
}

#[test]
fn the_password_is_in_no_output() {
    on(SERVERS, |db| {
        db.sql("create table t (n int)");
        let connect = format!("connect jdbc where {}", db.login(&db.url()));
        for (rest, status) in [
            ("as db; load jdbc.`db.t` as t; !explain t;", 0),
            ("as db; load jdbc.`db.missing` as t;", 1),
            (r#"and pasword="x" as db;"#, 1),
            ("as;", 1),
        ] {
            let outcome = db.scratch.run_with(&format!("{connect} {rest}"), &["--report", "report.json"]);
            assert_eq!(outcome.status, Some(status), "{}", outcome.stderr);
            assert_hides(&outcome, PASSWORD);
            assert!(!std::fs::read_to_string(db.scratch.path("report.json")).unwrap().contains(PASSWORD));
        }
    });
}

#[test]
fn a_closed_port_is_an_error_that_names_it() {
    for product in ["mysql", "postgresql"] {
        let address = format!("127.0.0.1:{}", servers::free_port());
        let script =
            format!(r#"connect jdbc where url="jdbc:{product}://{address}/shop" and user="app" as db; {READ}"#);
        Scratch::new().run(&script).assert_unavailable(&["cannot connect", &address, "refused"]);
    }
}

#[test]
fn a_missing_privilege_is_an_error_that_changes_nothing() {
    on(SERVERS, |db| {
        let user = &db.name;
        db.sql("create table t (n int); insert into t values (1)");
        db.sql(&match db.kind {
            Postgres => format!("revoke insert on t from {user}"),
            _ => format!("revoke insert on {user}.* from {user}"),
        });
        db.save("overwrite", "select 2 as n", "").assert_error(&["denied"]);
        assert_eq!(db.stored(), ["1"]);
    });
}

#[test]
fn an_append_needs_only_select_and_insert() {
    on(SERVER_WRITERS, |db| {
        let user = &db.name;
        db.sql("create table t (n int)");
        db.administer(&match db.kind {
            Postgres => format!(
                "alter table t owner to postgres; alter database {user} owner to postgres;
                 revoke temp on database {user} from public"
            ),
            _ => format!("revoke all on {user}.* from {user}"),
        });
        db.administer(&format!("grant select, insert on t to {user}"));
        db.save("append", "select 1 as n", "").rows();
        assert_eq!(db.stored(), ["1"]);
    });
}

#[test]
fn tls_verifies_as_much_as_the_url_asks() {
    as_owner(SERVERS, |db| {
        servers::make_authority(&db.scratch.path(""));
        let (right, wrong) = (db.server().authority(), db.scratch.path("ca.pem"));
        let connect = |host: &str, mode: &str, authority: &std::path::Path| {
            let url = db.url().replace("127.0.0.1", host);
            db.run_at(&format!("{url}?sslMode={mode}&sslRootCert={}", authority.display()), READ)
        };
        let (issuer, full) = db.pick(("", ""), ("verify-ca", "verify-full"), ("VERIFY_CA", "VERIFY_IDENTITY"));
        assert_connects(connect("localhost", full, &right));
        assert_connects(connect("127.0.0.1", issuer, &right));
        connect("127.0.0.1", full, &right).assert_error(&["certificate"]);
        connect("localhost", full, &wrong).assert_error(&["certificate"]);
        connect("localhost", issuer, &wrong).assert_error(&["certificate"]);
        db.run_at(&format!("{}?sslMode={issuer}", db.url()), READ).assert_error(&["certificate"]);
    });
}

#[test]
fn the_connection_is_encrypted_unless_the_url_says_not() {
    as_owner(SERVERS, |db| {
        let cipher = db.pick(
            "",
            "select cipher as v from pg_stat_ssl where pid = pg_backend_pid()",
            if servers::mysql_prefix().is_some() {
                "select variable_value as v from performance_schema.session_status where variable_name = 'Ssl_cipher'"
            } else {
                "select variable_value as v from information_schema.session_status where variable_name = 'Ssl_cipher'"
            },
        );
        let script =
            format!(r#"load jdbc.`db.t` where directQuery="{cipher}" as t; select nvl(v, '') <> '' as tls from t;"#);
        for (parameters, tls) in [("", true), ("?sslMode=require", true), ("?sslMode=disable", false)] {
            assert_eq!(db.run_at(&(db.url() + parameters), &script).rows(), [json!({"tls": tls})], "{parameters}");
        }
    });
}

#[test]
fn a_server_without_tls_is_refused_when_the_url_requires_it() {
    on(&[MySqlInserts], |db| db.run_at(&format!("{}?sslMode=REQUIRED", db.url()), READ).assert_error(&["TLS"]));
}

#[test]
fn a_servers_request_for_a_local_file_is_refused() {
    on(&[MySql], |db| {
        db.scratch.write("private.txt", "7\n");
        let script = r#"select 1 as n as d; save append d as jdbc.`db.t`;
            run command as JDBC.`db._`
                where `driver-statement-0`="load data local infile 'private.txt' into table t";"#;
        db.run(script).assert_error(&["driver-statement-0"]);
        assert_eq!(db.stored(), ["1"]);
    });
}

#[test]
fn no_part_of_a_password_is_in_an_error_about_its_url() {
    for url in [
        "jdbc:mysql://127.0.0.1/shop?user=app&password=open&sesame=71",
        "jdbc:mysql://app:71/sesame@127.0.0.1/shop",
        "jdbc:mysql://app:71?sesame@127.0.0.1/shop",
        "jdbc:postgresql://127.0.0.1/shop;user=app;password=sesame",
        "app/sesame@127.0.0.1:1521",
    ] {
        let script = format!(r#"connect jdbc where url="${{url}}" as db; {READ}"#);
        let outcome = Scratch::new().run_with(&script, &["--set", &format!("url={url}")]);
        outcome.assert_error(&[]);
        assert_hides(&outcome, "sesame");
    }
}

#[test]
fn a_read_only_url_changes_nothing() {
    on(SERVERS, |db| {
        db.sql("create table t (n int); insert into t values (1)");
        let url = format!("{}?readOnly=true", db.url());
        assert_connects(db.run_at(&url, "load jdbc.`db.t` as t;"));
        for script in [&saving("overwrite", "select 2 as n", ""), r#"!jdbc db "delete from t";"#, "!dropTable db.t;"] {
            db.run_at(&url, script).assert_error(&[db.pick("", "read-only", "READ ONLY")]);
        }
        assert_eq!(db.stored(), ["1"]);
    });
}

#[test]
fn hosts_are_tried_until_one_is_of_the_wanted_kind() {
    on(SERVERS, |db| {
        let closed = format!("127.0.0.1:{}", servers::free_port());
        let url = db.url().replace("//", &format!("//{closed},"));
        for parameters in ["", "?targetServerType=primary", "?targetServerType=preferSecondary"] {
            assert_connects(db.run_at(&format!("{url}{parameters}"), READ));
        }
        db.run_at(&format!("{url}?targetServerType=secondary"), READ).assert_unavailable(&[
            &closed,
            "refused",
            "is the primary",
        ]);
        assert_connects(db.run_at(&url.replace("mysql:", "mariadb:sequential:"), READ));
    });
}

#[test]
fn a_replica_among_the_hosts_is_passed_over() {
    as_owner(&[MySql], |db| {
        let (name, replica) = (&db.name, servers::start_mysql(servers::Folder::new(), &["--read-only"]));
        let sql = format!(
            "create database {name}; create user {name} identified by '{PASSWORD}'; grant all on {name}.* to {name}"
        );
        ask(replica.mariadb("mysql"), &sql);
        let url = db.url().replace("//", &format!("//127.0.0.1:{},", replica.port));
        db.run_at(&url, &saving("append", "select 1 as n", "")).rows();
        assert_eq!(db.stored(), ["1"]);
        db.run_at(&format!("{url}?targetServerType=secondary"), "load jdbc.`db.t` as t;")
            .assert_error(&["unknown table"]);
    });
}

#[test]
fn rows_are_not_loaded_in_bulk_if_the_url_forbids_it_or_the_server_is_tidb() {
    let loads = |server: &Server| ask(server.mariadb("mysql"), "show global status like 'Com_load'");
    let save = |server: &Server, parameters: &str| {
        let sql = "create database if not exists shop; grant all on shop.* to app";
        ask(server.mariadb("mysql"), &format!("create user if not exists app identified by '{PASSWORD}'; {sql}"));
        let url = format!("jdbc:mysql://127.0.0.1:{}/shop{parameters}", server.port);
        let connect = format!(r#"connect jdbc where url="{url}" and user="app" and password="{PASSWORD}" as db;"#);
        assert_eq!(
            Scratch::new().run(&(connect + &saving("append", "select 1 as n", ""))).rows(),
            [json!({"rows": 1})]
        );
    };
    let server = servers::start_mysql(servers::Folder::new(), &["--local-infile=1"]);
    save(&server, "?allowLoadLocalInfile=false");
    assert_eq!(loads(&server), ["Com_load|0"]);
    save(&server, "");
    assert_eq!(loads(&server), ["Com_load|1"]);
    // Only MariaDB can be told to give another version.
    if servers::mysql_prefix().is_none() {
        let server =
            servers::start_mysql(servers::Folder::new(), &["--local-infile=1", "--version=5.7.25-TiDB-v7.5.0"]);
        save(&server, "");
        assert_eq!(loads(&server), ["Com_load|0"]);
    }
}
