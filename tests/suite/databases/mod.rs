//! Reads and saves against real servers. What a save left is checked with each server's own client.

mod certificates;
mod cluster;
mod connections;
mod creating;
mod deleting;
mod examples;
mod interruptions;
mod locks;
mod offsets;
mod reading;
mod rights;
mod saving;
mod servers;
mod sessions;
mod streams;
mod surveys;
mod types;
mod upserts;

use std::io::{BufRead, BufReader, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::support::{Outcome, Scratch, wait_until};
use Kind::{MySql, MySqlInserts, Postgres, Sqlite};
use servers::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Sqlite,
    Postgres,
    /// MariaDB, or MySQL itself where `TAILRACE_TEST_MYSQL` names its folder.
    MySql,
    /// The same with `local_infile` off, so that rows go in as batched inserts. Its user has narrow rights.
    MySqlInserts,
}

/// For what does not depend on how rows are sent.
const PRODUCTS: &[Kind] = &[Sqlite, Postgres, MySql];
const SERVERS: &[Kind] = &[Postgres, MySql];
/// Every way in which rows are sent.
const WRITERS: &[Kind] = &[Sqlite, Postgres, MySql, MySqlInserts];
const SERVER_WRITERS: &[Kind] = &[Postgres, MySql, MySqlInserts];
const MYSQL_WRITERS: &[Kind] = &[MySql, MySqlInserts];

const PASSWORD: &str = "open-sesame-71";

/// Runs a test in a new database of each kind, and names the kinds on which it fails. On PostgreSQL it runs twice:
/// as the owner, and through PgBouncer as a user with narrow rights.
#[track_caller]
fn on(kinds: &[Kind], test: impl Fn(&Database)) {
    let mut runs: Vec<_> = kinds.iter().map(|kind| (*kind, *kind == MySqlInserts)).collect();
    if kinds.contains(&Postgres) {
        runs.push((Postgres, true));
    }
    run_each(runs, test);
}

/// As [`on`], but only straight to the server and as the database's owner.
#[track_caller]
fn as_owner(kinds: &[Kind], test: impl Fn(&Database)) {
    run_each(kinds.iter().map(|kind| (*kind, false)).collect(), test);
}

#[track_caller]
fn run_each(runs: Vec<(Kind, bool)>, test: impl Fn(&Database)) {
    let mut failed = Vec::new();
    for (kind, is_narrow) in runs {
        if catch_unwind(AssertUnwindSafe(|| test(&Database::with_rights(kind, is_narrow)))).is_err() {
            let run = format!("{kind:?}{}", if is_narrow { " with narrow rights" } else { "" });
            eprintln!("(that was on {run})");
            failed.push(run);
        }
    }
    assert!(failed.is_empty(), "failed on {failed:?}");
}

/// An empty database, and a user of the same name, as whom Tailrace logs in.
struct Database {
    kind: Kind,
    name: String,
    /// Whether the user may only make tables and change rows. On PostgreSQL, such a user goes through PgBouncer, and
    /// does not own the tables that [`Self::sql`] makes.
    is_narrow: bool,
    scratch: Scratch,
}

impl Database {
    fn with_rights(kind: Kind, is_narrow: bool) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("shop{}", MADE.fetch_add(1, Ordering::Relaxed));
        let db = Self { kind, name: name.clone(), is_narrow, scratch: Scratch::new() };
        match kind {
            Sqlite => db.sql("vacuum"),
            Postgres => {
                let owner = db.owner();
                let mut sql = format!("create user {name} password '{PASSWORD}';");
                if is_narrow {
                    sql += &format!("create user {owner} in role {name};");
                }
                sql += &format!("create database {name} owner {owner};");
                if is_narrow {
                    let grant = format!("alter default privileges for role {owner} grant");
                    sql += &format!(
                        "\n\\connect {name}\n grant create on schema public to {name};
                         {grant} select, insert, update, delete, references on tables to {name};
                         {grant} all on sequences to {name}; {grant} all on schemas to {name}"
                    );
                }
                ask(db.server().psql("postgres", "postgres"), &sql)
            }
            MySql | MySqlInserts => {
                let narrow = "select, insert, update, delete, create, alter, drop, references, create temporary tables";
                let sql = format!(
                    "create database {name}; create user {name} identified by '{PASSWORD}';
                     grant {} on {name}.* to {name}",
                    if is_narrow { narrow } else { "all" }
                );
                ask(db.server().mariadb("mysql"), &sql)
            }
        };
        db
    }

    /// The PostgreSQL role that owns the database.
    fn owner(&self) -> String {
        if self.is_narrow { format!("{}_owner", self.name) } else { self.name.clone() }
    }

    /// The port to which Tailrace connects.
    fn port(&self) -> u16 {
        if self.kind == Postgres && self.is_narrow { servers::PGBOUNCER.port } else { self.server().port }
    }

    fn server(&self) -> &'static Server {
        match self.kind {
            Sqlite => panic!("SQLite has no server"),
            Postgres => &servers::POSTGRES,
            MySql => &servers::MYSQL,
            MySqlInserts => &servers::MYSQL_INSERTS,
        }
    }

    /// Whichever of three applies to this database.
    fn pick<T>(&self, sqlite: T, postgres: T, mysql: T) -> T {
        match self.kind {
            Sqlite => sqlite,
            Postgres => postgres,
            MySql | MySqlInserts => mysql,
        }
    }

    fn url(&self) -> String {
        match self.kind {
            Sqlite => "jdbc:sqlite:shop.db".to_owned(),
            _ => format!("jdbc:{}://127.0.0.1:{}/{}", self.pick("", "postgresql", "mysql"), self.port(), self.name),
        }
    }

    /// The options of a `connect` that logs in as the user.
    fn login(&self, url: &str) -> String {
        format!(r#"url="{url}" and user="{}" and password="{PASSWORD}""#, self.name)
    }

    /// The script, after a line that connects to this database as `db`.
    fn connected(&self, script: &str) -> String {
        format!("connect jdbc where {} as db;\n{script}", self.login(&self.url()))
    }

    fn run(&self, script: &str) -> Outcome {
        self.scratch.run(&self.connected(script))
    }

    fn run_at(&self, url: &str, script: &str) -> Outcome {
        self.scratch.run(&format!("connect jdbc where {} as db;\n{script}", self.login(url)))
    }

    /// Starts a script and leaves it running.
    fn start(&self, script: &str) -> Child {
        let mut command = self.scratch.command();
        command.args(["run", "--format", "jsonl", "-c", &self.connected(script)]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Saves a query's rows to the table `t`.
    fn save(&self, mode: &str, query: &str, options: &str) -> Outcome {
        self.run(&saving(mode, query, options))
    }

    /// The table `t` as Tailrace reads it, in the order of its `id`.
    #[track_caller]
    fn load(&self) -> Vec<Value> {
        self.run("load jdbc.`db.t` as t; select * from t order by id;").rows()
    }

    fn client(&self) -> Command {
        match self.kind {
            Sqlite => {
                let mut client = Command::new("sqlite3");
                client.args(["-init", "/dev/null", "-batch", "-bail", "-nullvalue", "NULL", "-cmd", ".timeout 60000"]);
                client.arg(self.scratch.path("shop.db"));
                client
            }
            Postgres => self.server().psql(&self.name, &self.owner()),
            MySql | MySqlInserts => self.server().mariadb(&self.name),
        }
    }

    /// Runs SQL through the database's own client, and gives a line for each row, with `|` between values.
    #[track_caller]
    fn sql(&self, sql: &str) -> Vec<String> {
        ask(self.client(), sql)
    }

    /// The table `t` as the database's own client reads it, in the order of its first column.
    #[track_caller]
    fn stored(&self) -> Vec<String> {
        self.sql("select * from t order by 1")
    }

    /// Runs SQL as the server's administrator.
    #[track_caller]
    fn administer(&self, sql: &str) -> Vec<String> {
        if self.kind == Postgres { ask(self.server().psql(&self.name, "postgres"), sql) } else { self.sql(sql) }
    }

    fn tables(&self) -> Vec<String> {
        self.sql(self.pick(
            "select name from sqlite_master where type = 'table' and name not like 'sqlite%' order by 1",
            "select tablename from pg_tables where schemaname = 'public' order by 1",
            "show tables",
        ))
    }

    /// The columns of the primary key of `t`.
    fn primary_key(&self) -> Vec<String> {
        let standard = |schema: &str| {
            format!(
                "select column_name from information_schema.key_column_usage
                 where table_schema = {schema} and table_name = 't' order by ordinal_position"
            )
        };
        let sqlite = "select name from pragma_table_info('t') where pk order by pk".to_owned();
        self.sql(&self.pick(sqlite, standard("'public'"), standard("database()")))
    }

    /// A type of text that ignores letter case.
    fn caseless_text(&self) -> &'static str {
        if self.kind == Postgres {
            // Such collations came with version 12.
            if self.sql("select current_setting('server_version_num')::int < 120000") == ["t"] {
                self.administer("create extension citext");
                return "citext";
            }
            self.sql("create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
        }
        self.pick("text collate nocase", "text collate caseless", "varchar(20) collate utf8mb4_general_ci")
    }

    /// Another writer, which has run `sql` in a transaction that is still open.
    fn other_writer(&self, sql: &str) -> Writer {
        let mut writer = Writer(self.client().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        writer.run(&format!("begin; {sql}"));
        writer
    }

    /// Waits until this many statements are stuck behind another writer.
    #[track_caller]
    fn await_blocked(&self, count: usize) {
        let waiting = match self.kind {
            Postgres => {
                "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
            }
            _ => {
                "select 1 from information_schema.processlist
                 left join information_schema.innodb_trx on id = trx_mysql_thread_id
                 where db = database() and (trx_state = 'LOCK WAIT' or state like '%metadata lock')"
            }
        };
        // Tests that polled at once would keep InnoDB's list stale.
        static POLLING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let turn = POLLING.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let is_blocked = wait_until(|| self.administer(waiting).len() >= count);
        drop(turn);
        assert!(is_blocked, "no statement came to wait for the other writer");
    }
}

struct Writer(Child);

impl Writer {
    /// Returns when the statements, which must give no rows, have run.
    fn run(&mut self, sql: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{sql};\nselect 'done';").unwrap();
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "done\n", "{sql}");
    }
}

impl Drop for Writer {
    /// Ends the client's input, so the server rolls back.
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

/// A script that saves a query's rows to the table `t`.
fn saving(mode: &str, query: &str, options: &str) -> String {
    let clause = if options.is_empty() { "" } else { "where" };
    format!("{query} as data; save {mode} data as jdbc.`db.t` {clause} {options};")
}

/// A query that gives literal rows.
fn values(columns: &str, rows: &str) -> String {
    format!("select * from values {rows} as v({columns})")
}

fn finish(child: Child) -> Outcome {
    child.wait_with_output().unwrap().into()
}

#[track_caller]
fn ask(mut client: Command, sql: &str) -> Vec<String> {
    let mut child = client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{sql};").unwrap();
    let outcome = finish(child);
    assert_eq!(outcome.status, Some(0), "{sql}\n{}", outcome.stderr);
    outcome.stdout.lines().map(|line| line.replace('\t', "|")).collect()
}
