//! A MySQL or MariaDB session.

use std::time::Duration;

use async_trait::async_trait;
use base::{ErrorKind, Quoting, Result, error};
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};

use super::{MySql, MySqlConnection, failure};
use crate::config::{Config, Host, Tls};
use crate::dialect::{Connection, Dialect, cell};
use crate::session::{Access, Author, CancelOnDrop, Session};
use crate::table::TableName;
use crate::tls;

/// What Tailrace relies on, none of which changes the meaning of a script's SQL: summaries in English, no open
/// transaction after a commit, whole results, and patience with a reader that is slow to take rows.
const SETUP: &str = "lc_messages = 'en_US', autocommit = 1, completion_type = 0, \
    sql_select_limit = 18446744073709551615, net_write_timeout = 86400, net_read_timeout = 86400";
/// The mode for Tailrace's own statements: strict, with 0 kept in a serial column.
const PLAIN_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ERROR_FOR_DIVISION_BY_ZERO";
/// An expression that tells the servers behind one address apart.
const SERVER_IDENTITY: &str = "concat(@@hostname, ':', @@port)";

/// What is known of the session.
#[derive(Default)]
pub(super) struct State {
    /// The mode for a script's SQL: the user's own, made strict so that no value is cut without a word.
    script_mode: String,
    is_in_script_mode: bool,
    server_identity: String,
}

pub async fn open(config: &Config, host: &Host) -> Result<Box<dyn Connection>> {
    let mut opened = MySqlConnection {
        connection: log_in(config, host).await?,
        config: config.clone(),
        is_mariadb: false,
        allows_local_files: false,
        max_packet_bytes: 0,
        state: State::default(),
    };
    opened.check_tls_version().await?;
    opened.execute("set names utf8mb4").await?;
    if let Some(variables) = &config.session_settings {
        let outcome = opened.execute(&format!("set {}", with_commas(variables))).await;
        outcome.map_err(|error| error.within("`sessionVariables`").hint("write them as name=value,name='text'"))?;
    }
    if config.is_read_only {
        opened.execute("set session transaction read only").await?;
    }
    let sql = format!("select version(), @@local_infile, @@max_allowed_packet, @@sql_mode, {SERVER_IDENTITY} limit 1");
    let facts = opened.query(&sql).await?.pop().unwrap_or_default();
    opened.is_mariadb = cell(&facts, 0).contains("MariaDB");
    // Before 7.6, TiDB commits a `LOAD DATA` by itself.
    opened.allows_local_files =
        config.allows_local_files && cell(&facts, 1) == "1" && !cell(&facts, 0).contains("TiDB");
    opened.max_packet_bytes = cell(&facts, 2).parse()?;
    opened.state.script_mode = format!("{},STRICT_ALL_TABLES", cell(&facts, 3)).trim_start_matches(',').to_owned();
    opened.state.server_identity = cell(&facts, 4).to_owned();
    let seconds = opened.lock_timeout_seconds();
    let limit = |name: &str| format!("{name} = cast(least(@@{name}, {seconds}) as unsigned)");
    let limits = [limit("lock_wait_timeout"), limit("innodb_lock_wait_timeout")].join(", ");
    opened.execute(&format!("set {SETUP}, {limits}, sql_mode = '{PLAIN_MODE}'")).await?;
    Ok(Box::new(opened))
}

/// Replaces each `;` between variables with a comma, since the Java drivers take either.
fn with_commas(variables: &str) -> String {
    let mut is_quoted = false;
    let items = variables.split(|next| {
        is_quoted ^= next == '\'';
        next == ';' && !is_quoted
    });
    items.filter(|item| !item.trim().is_empty()).collect::<Vec<_>>().join(", ")
}

/// No handler for local files is set here: a server's request for one is answered only during a load, with its rows.
async fn log_in(config: &Config, host: &Host) -> Result<Conn> {
    let plain = OptsBuilder::default()
        .ip_or_hostname(&host.name)
        .tcp_port(host.port)
        .user(config.user.as_ref())
        .pass(config.password.as_ref())
        .db_name(Some(&config.database).filter(|name| !name.is_empty()))
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(60)));
    if config.tls == Tls::Off {
        return Conn::new(plain).await.map_err(failure);
    }
    let mut encryption = SslOpts::default()
        .with_danger_accept_invalid_certs(config.tls < Tls::VerifiesIssuer)
        .with_danger_skip_domain_validation(config.tls < Tls::VerifiesHost);
    if config.tls >= Tls::VerifiesIssuer {
        let roots = tls::roots(config)?.into_iter().map(|root| tls::pem("CERTIFICATE", &root).into());
        encryption =
            encryption.with_disable_built_in_roots(config.root_certificate.is_some()).with_root_certs(roots.collect());
    }
    if let Some((certificate, key)) = config.client_certificate.as_ref().zip(config.client_key.as_ref()) {
        let identity = ClientIdentity::new(certificate.clone().into(), tls::key_as_pem(key)?.into());
        encryption = encryption.with_client_identity(Some(identity));
    }
    let opened = match Conn::new(plain.clone().ssl_opts(encryption.clone())).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if config.tls == Tls::IfOffered => {
            Conn::new(plain).await
        }
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) => {
            return Err(error!("the URL asks for TLS, and the server does not offer it").with_kind(ErrorKind::Script));
        }
        // The driver forgives a wrong name only if the error's text holds `NotValidForName`, which rustls does not put
        // there. It does put the name that was asked for, and only after the issuer has been verified.
        Err(error) if config.tls == Tls::VerifiesIssuer && tls::is_wrong_name(&error) => {
            Conn::new(plain.ssl_opts(encryption.with_danger_tls_hostname_override(Some("NotValidForName")))).await
        }
        opened => opened,
    };
    opened.map_err(|error| tls::advice(&error).unwrap_or_else(|| failure(error)))
}

impl MySqlConnection {
    /// The driver offers TLS 1.2 and 1.3 whatever the URL lists, so the list can only be kept as a minimum.
    async fn check_tls_version(&mut self) -> Result<()> {
        if !self.config.allows_tls_1_2 {
            let status = self.query("show session status like 'Ssl_version'").await?.pop().unwrap_or_default();
            if cell(&status, 1) == "TLSv1.2" {
                return Err(error!("the URL asks for TLS 1.3, and the server offers only 1.2")
                    .hint("add TLSv1.2 to `tlsVersions`, or enable TLS 1.3 on the server")
                    .with_kind(ErrorKind::Script));
            }
        }
        Ok(())
    }

    fn lock_timeout_seconds(&self) -> u64 {
        self.config.lock_timeout.as_secs().max(1)
    }

    fn has_script_mode(&self, flag: &str) -> bool {
        self.state.script_mode.split(',').any(|own| own == flag)
    }

    /// Tells whether a `char` column is read with its padding.
    pub(super) fn pads_text(&self) -> bool {
        self.has_script_mode("PAD_CHAR_TO_FULL_LENGTH")
    }

    async fn switch_mode(&mut self, author: Author) -> Result<()> {
        let mode = if author == Author::Script { &self.state.script_mode } else { PLAIN_MODE };
        self.execute(&format!("set sql_mode = {}", MySql.text(mode))).await?;
        self.state.is_in_script_mode = author == Author::Script;
        Ok(())
    }

    async fn value(&mut self, sql: &str) -> Result<String> {
        Ok(cell(&self.query(sql).await?.pop().unwrap_or_default(), 0).to_owned())
    }
}

/// Returns the SQL for the name of the table lock.
fn table_lock_name(table: &TableName) -> String {
    let schema = table.schema.as_ref().map_or("coalesce(database(), '')".to_owned(), |schema| MySql.text(schema));
    format!("concat('tailrace {:016x} ', left(lower({schema}), 32))", table.fingerprint())
}

#[async_trait]
impl Session for MySqlConnection {
    /// In MariaDB's mode `ORACLE`, `begin` would start a block.
    async fn begin(&mut self, access: Access<'_>) -> Result<()> {
        let sql = if access == Access::ReadOnly { "start transaction read only" } else { "start transaction" };
        self.execute(sql).await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.execute("commit").await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.execute("rollback").await.map(drop)
    }

    async fn is_in_transaction(&mut self) -> Result<bool> {
        self.connection.ping().await.map_err(failure)?;
        let flags = self.connection.last_ok_packet().map(|packet| packet.status_flags());
        Ok(flags.is_some_and(|flags| flags.contains(StatusFlags::SERVER_STATUS_IN_TRANS)))
    }

    async fn reset(&mut self) -> Result<()> {
        self.switch_mode(Author::Tailrace).await
    }

    fn quoting(&self) -> Quoting {
        Quoting { backslash: !self.has_script_mode("NO_BACKSLASH_ESCAPES"), ..Quoting::STANDARD_SQL }
    }

    async fn expect_sql_of(&mut self, author: Author) -> Result<()> {
        if self.state.is_in_script_mode != (author == Author::Script) {
            self.switch_mode(author).await?;
        }
        Ok(())
    }

    fn reads_offsets(&self) -> bool {
        !self.is_mariadb && self.connection.server_version() >= (8, 0, 19)
    }

    async fn lock_table(&mut self, table: &TableName, waits: bool) -> Result<bool> {
        let seconds = if waits { self.lock_timeout_seconds() } else { 0 };
        Ok(self.value(&format!("select get_lock({}, {seconds})", table_lock_name(table))).await? == "1")
    }

    async fn unlock_table(&mut self, table: &TableName) -> Result<()> {
        self.expect_sql_of(Author::Tailrace).await?;
        self.execute(&format!("do release_lock({})", table_lock_name(table))).await.map(drop)
    }

    /// Only a user with the `PROCESS` privilege can see a wait for a row.
    fn lock_probes(&self) -> Vec<String> {
        let id = self.connection.id();
        vec![
            format!("select 1 from information_schema.processlist where id = {id} and state like 'Waiting for%lock'"),
            format!(
                "select 1 from information_schema.innodb_trx where trx_mysql_thread_id = {id} and trx_state = 'LOCK WAIT'"
            ),
        ]
    }

    async fn is_primary(&mut self) -> Result<bool> {
        Ok(["0", "OFF"].contains(&self.value("select @@global.read_only").await?.as_str()))
    }

    fn cancel_request(&self) -> CancelOnDrop {
        let login = self.connection.opts().clone();
        let id = self.connection.id();
        let own_server = self.state.server_identity.clone();
        let kill = async move {
            let mut other = Conn::new(login).await?;
            // Behind a load balancer, the id could be that of another server's connection.
            if other.query_first(format!("select {SERVER_IDENTITY} limit 1")).await? == Some(own_server) {
                other.query_drop(format!("kill {id}")).await?;
            }
            other.disconnect().await
        };
        CancelOnDrop(Some(Box::pin(async move { _ = kill.await })))
    }
}
