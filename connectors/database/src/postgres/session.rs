//! A PostgreSQL session, which a pooler such as PgBouncer may exchange for another after each transaction.
//!
//! Settings are therefore made with `set local`, locks are a transaction's own, and a prepared statement is closed
//! within the transaction that made it.

use std::time::Duration;

use async_trait::async_trait;
use base::{ErrorKind, Quoting, Result, Text, error, names};
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Postgres, cancel, failure, tls};
use crate::config::{Config, Host, Product, Tls};
use crate::dialect::{Connection, Dialect, TextRows, cell};
use crate::script_sql::Tokens;
use crate::session::{Access, CancelOnDrop, Session};
use crate::table::TableName;

/// A setting that is sent along with the URL's, to show whether they reached the server.
const MARKER: &str = "tailrace.has_options";
/// A query for the statement that frees the names `s0`, `s1` and so on, which the driver gives to what it prepares.
const FREE_STATEMENT_NAMES: &str =
    "select string_agg('deallocate ' || name, '; ') from pg_prepared_statements where name ~ '^s[0-9]+$'";

pub struct PostgresConnection {
    pub(super) client: Client,
    host: Host,
    tls: MakeRustlsConnect,
    /// The `set local` statements that each transaction starts with, if a pooler kept the URL's settings back.
    local_settings: Vec<String>,
    lock_timeout: Duration,
    has_standard_strings: bool,
    /// The id of the server's process, while a transaction that [`Session::begin`] opened lasts.
    backend: Option<String>,
    /// Whether the driver still counts on a prepared statement that has been freed.
    is_spent: bool,
}

pub async fn open(config: &Config, host: &Host) -> Result<Box<dyn Connection>> {
    let tls = tls::connector(config)?;
    let mut login = login(config, host);
    let options = startup_options(config);
    let without_options = login.clone();
    if !options.is_empty() {
        login.options(format!("{options} -c {MARKER}=on"));
    }
    let is_refusal = |code: &SqlState| [SqlState::PROTOCOL_VIOLATION, SqlState::FEATURE_NOT_SUPPORTED].contains(code);
    let opened = match login.connect(tls.clone()).await {
        Err(error) if !options.is_empty() && error.code().is_some_and(is_refusal) => {
            without_options.connect(tls.clone()).await
        }
        opened => opened,
    };
    let (client, driver) =
        opened.map_err(|error| crate::tls::advice(&error).unwrap_or_else(|| login_failure(error)))?;
    tokio::spawn(driver);
    let mut connection = PostgresConnection {
        client,
        host: host.clone(),
        tls,
        local_settings: Vec::new(),
        lock_timeout: config.lock_timeout,
        has_standard_strings: true,
        backend: None,
        is_spent: false,
    };
    if !options.is_empty() && connection.value(&format!("select current_setting('{MARKER}', true)")).await? != "on" {
        connection.local_settings = local_settings(&options)?;
    }
    connection.has_standard_strings = connection.value("show standard_conforming_strings").await? == "on";
    Ok(Box::new(connection))
}

/// Tells a refused login, which another try will not mend, from a server that is out of reach.
fn login_failure(error: tokio_postgres::Error) -> base::Error {
    let is_lost =
        error.is_closed() || std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
    match error.as_db_error() {
        // PgBouncer gives one code for all its refusals, so only its words show a wrong password.
        Some(server) if server.message().ends_with("authentication failed") => {
            failure(error).with_kind(ErrorKind::Permission)
        }
        None if !is_lost => failure(error).with_kind(ErrorKind::Script),
        _ => failure(error),
    }
}

fn login(config: &Config, host: &Host) -> tokio_postgres::Config {
    let mut login = tokio_postgres::Config::new();
    login.host(&host.name).port(host.port).dbname(&config.database).keepalives_idle(Duration::from_secs(60));
    login.application_name(config.application_name.as_deref().unwrap_or("tailrace"));
    if let Some(user) = &config.user {
        login.user(user);
    }
    if let Some(password) = &config.password {
        login.password(password);
    }
    login.ssl_mode(match config.tls {
        Tls::Off => SslMode::Disable,
        Tls::IfOffered => SslMode::Prefer,
        _ => SslMode::Require,
    });
    login.channel_binding(match config.binds_channel {
        Some(true) => ChannelBinding::Require,
        Some(false) => ChannelBinding::Disable,
        None => ChannelBinding::Prefer,
    });
    login
}

/// Spells the URL's settings as the server's command-line options.
fn startup_options(config: &Config) -> String {
    let mut options: Vec<_> = config.session_settings.iter().cloned().collect();
    if let Some(schemas) = &config.schema {
        options.push(format!("-c search_path={}", schemas.replace('\\', r"\\").replace(' ', r"\ ")));
    }
    if config.is_read_only {
        options.push("-c default_transaction_read_only=on".to_owned());
    }
    options.join(" ")
}

/// Turns command-line options, `-c name=value` or `--name=value`, into `set local` statements.
fn local_settings(options: &str) -> Result<Vec<String>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(next) = characters.next() {
        match words.last_mut() {
            Some(word) if next == '\\' => word.extend(characters.next()),
            Some(word) if !next.is_whitespace() => word.push(next),
            _ => words.push(String::new()),
        }
    }
    let statement = |word: &String| {
        let setting = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let (name, value) = setting
            .split_once('=')
            .ok_or_else(|| error!("through a pooler, the URL parameter `options` takes only `-c name=value`"))?;
        // A default is too late for the transaction that has begun.
        let name = name.to_ascii_lowercase().replace('-', "_").replace("default_transaction_", "transaction_");
        let value = if name == "search_path" { schema_list(value) } else { Postgres.text(value) };
        Ok(format!("set local {} = {value}", Postgres.quote(&name)))
    };
    words.iter().filter(|word| !word.is_empty() && *word != "-c").map(statement).collect()
}

/// Spells `Sales, "Sales"` as the arguments `'sales', 'Sales'`.
fn schema_list(schemas: &str) -> String {
    let mut is_quoted = false;
    let items = schemas.split(|next| {
        is_quoted ^= next == '"';
        next == ',' && !is_quoted
    });
    let name = |item: &str| match item.strip_prefix('"').and_then(|item| item.strip_suffix('"')) {
        Some(exact) => exact.replace("\"\"", "\""),
        None => item.to_ascii_lowercase(),
    };
    items.map(|item| Postgres.text(&name(item.trim()))).collect::<Vec<_>>().join(", ")
}

impl PostgresConnection {
    /// Runs statements with the URL's settings in force, and returns the server's answers to them.
    pub(super) async fn send(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        if self.backend.is_some() || self.local_settings.is_empty() {
            return self.client.simple_query(sql).await.map_err(failure);
        }
        // The statements of one message make one transaction.
        self.client.simple_query(&format!("{}; {sql}", self.local_settings.join("; "))).await.map_err(|error| {
            if error.code() == Some(&SqlState::ACTIVE_SQL_TRANSACTION) {
                failure(error).hint("through a pooler, run it on a connection without `currentSchema` and `options`")
            } else {
                failure(error)
            }
        })
    }

    async fn value(&mut self, sql: &str) -> Result<String> {
        Ok(cell(&self.query(sql).await?.pop().unwrap_or_default(), 0).to_owned())
    }

    /// Begins a transaction unless one is open, and tells whether it did.
    pub(super) async fn ensure_transaction(&mut self) -> Result<bool> {
        let is_new = self.backend.is_none();
        if is_new {
            self.begin(Access::Read).await?;
        }
        Ok(is_new)
    }

    /// Frees the statements that the driver prepares, and would keep, to look up a user-defined type.
    pub(super) async fn free_type_lookups(&mut self) -> Result<()> {
        self.is_spent = true;
        let statements = self.value(FREE_STATEMENT_NAMES).await?;
        self.execute(&statements).await.map(drop)
    }

    async fn end(&mut self, statement: &str) -> Result<()> {
        self.backend = None;
        self.client.batch_execute(statement).await.map_err(failure)
    }
}

pub(super) fn text_rows(messages: &[SimpleQueryMessage]) -> TextRows {
    let texts = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect()),
        _ => None,
    };
    messages.iter().filter_map(texts).collect()
}

#[async_trait]
impl Session for PostgresConnection {
    async fn begin(&mut self, access: Access<'_>) -> Result<()> {
        const SNAPSHOT: &str = "set transaction isolation level repeatable read";
        let mut statements = vec!["begin".to_owned()];
        statements.extend(self.local_settings.iter().cloned());
        statements.push(match access {
            // A save must see the rows of the one that it has waited for.
            Access::Write => "set transaction isolation level read committed".to_owned(),
            Access::Read => String::new(),
            Access::ReadOnly => "set transaction read only".to_owned(),
            Access::NewSnapshot => format!("{SNAPSHOT}; set local idle_in_transaction_session_timeout = 0"),
            Access::Snapshot(name) => format!("{SNAPSHOT}; set transaction snapshot {}", Postgres.text(name)),
        });
        // A float in an array or a composite travels as text, which must keep all its digits.
        statements.push("set local extra_float_digits = 3".to_owned());
        statements.push(format!(
            "select pg_backend_pid(), ({FREE_STATEMENT_NAMES}),
                    case when current_setting('lock_timeout') = '0' then set_config('lock_timeout', '{}', true) end",
            self.lock_timeout.as_millis()
        ));
        let answers = self.client.simple_query(&statements.join("; ")).await.map_err(failure)?;
        let facts = text_rows(&answers).pop().unwrap_or_default();
        self.backend = Some(cell(&facts, 0).to_owned());
        // Another client of the pooler has left such statements behind, and cannot count on finding them again.
        if !cell(&facts, 1).is_empty() {
            self.execute(cell(&facts, 1)).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.end("commit").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.end("rollback").await
    }

    async fn is_in_transaction(&mut self) -> Result<bool> {
        // The two times are equal only in a transaction's first message.
        Ok(self.value("select transaction_timestamp() <> statement_timestamp()").await? == "t")
    }

    async fn reset(&mut self) -> Result<()> {
        if self.is_spent {
            return Err(error!("the connection cannot be used again"));
        }
        self.query("select 1").await.map(drop)
    }

    fn quoting(&self) -> Quoting {
        Quoting { backslash: !self.has_standard_strings, ..Quoting::STANDARD_SQL }
    }

    async fn parameter_types(&mut self, sql: &str) -> Result<Option<Vec<String>>> {
        let probe = format!(
            "prepare tailrace_probe as {sql}\n;
             select unnest(parameter_types) from pg_prepared_statements where name = 'tailrace_probe';
             deallocate tailrace_probe"
        );
        // Without a savepoint, a failure would abort the open transaction.
        let needs_savepoint = self.is_in_transaction().await?;
        if needs_savepoint {
            self.execute("savepoint tailrace_probe").await?;
        }
        let types = self.query(&probe).await.ok();
        if needs_savepoint {
            let undo = "rollback to savepoint tailrace_probe; release savepoint tailrace_probe";
            self.client.batch_execute(undo).await.map_err(failure)?;
        }
        Ok(types.map(|rows| rows.iter().map(|row| cell(row, 0).to_owned()).collect()))
    }

    fn check_statement(&self, sql: &Text) -> Result<()> {
        if self.local_settings.is_empty() {
            return Ok(());
        }
        let tokens = Tokens::of(sql, Product::Postgres, self.quoting());
        let starts: Vec<_> = tokens.statements().iter().map(|statement| tokens.text(statement.start)).collect();
        let ends_transaction =
            |word: &&str| ["commit", "end", "rollback", "abort"].iter().any(|end| names::same(end, word));
        if starts.iter().rev().skip(1).any(ends_transaction) {
            return Err(error!(
                "through a pooler, what follows the end of a transaction would lose the URL's settings"
            )
            .hint("give it as a statement of its own, such as `driver-statement-1`"));
        }
        Ok(())
    }

    async fn lock_table(&mut self, table: &TableName, waits: bool) -> Result<bool> {
        let key = table.fingerprint() >> 1;
        let sql = if waits {
            format!("select true from pg_advisory_xact_lock({key})")
        } else {
            format!("select pg_try_advisory_xact_lock({key})")
        };
        Ok(self.value(&sql).await? == "t")
    }

    fn lock_probes(&self) -> Vec<String> {
        self.backend.iter().map(|pid| format!("select 1 from pg_locks where pid = {pid} and not granted")).collect()
    }

    async fn export_snapshot(&mut self) -> Result<Option<String>> {
        self.value("select pg_export_snapshot()").await.map(Some)
    }

    async fn is_primary(&mut self) -> Result<bool> {
        Ok(self.value("select pg_is_in_recovery()").await? == "f")
    }

    fn cancel_request(&self) -> CancelOnDrop {
        let request = cancel::send(self.client.cancel_token(), self.host.clone(), self.tls.clone());
        CancelOnDrop(Some(Box::pin(async move { _ = request.await })))
    }
}
