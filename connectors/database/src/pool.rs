//! A database, with its pool of connections.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use base::time::Tz;
use base::{At, Error, ErrorKind, Quoting, Result, Text, error};
use connector::ResourceId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::{Config, Host, Product, WantedServer};
use crate::dialect::{Connection, Dialect, cell};
use crate::session::CancelOnDrop;
use crate::table::{Table, TableName};
use crate::{mysql, postgres, sqlite};

pub struct Database {
    config: Config,
    pub(crate) dialect: &'static dyn Dialect,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    permits: Arc<Semaphore>,
    /// How the latest connection reads the strings of a script's SQL.
    quoting: Mutex<Quoting>,
    /// The folder of the temporary file that stands in for SQLite's `:memory:`, which several connections could not
    /// share.
    _scratch: Option<tempfile::TempDir>,
}

/// A connection in use. It goes back to the pool only by [`Self::release`]. Dropping it cancels its statement and
/// closes it, which makes the server roll back.
pub struct Lease {
    /// This field is dropped first, since a pooler takes a cancel request only while the connection is open.
    cancel: CancelOnDrop,
    connection: Box<dyn Connection>,
    database: Arc<Database>,
    _permit: OwnedSemaphorePermit,
}

impl Lease {
    pub fn release(mut self) {
        self.cancel.disarm();
        self.database.idle.lock().unwrap_or_else(PoisonError::into_inner).push(self.connection);
    }

    /// Closes a connection that is running no statement.
    pub fn close(mut self) {
        self.cancel.disarm();
    }

    pub fn product(&self) -> Product {
        self.database.config.product
    }

    /// Looks a table up. It fails if the table is out of this user's sight, and so may or may not exist.
    pub async fn visible(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>> {
        let table = self.describe(name, zone).await?;
        let quoted = self.database.dialect.table(name);
        if table.is_none() && self.may_be_hidden(&quoted).await? {
            let error = base::error!("this user has no privilege on table `{name}`, which may not exist");
            return Err(error.within(self.database.config.address()).with_kind(base::ErrorKind::Permission));
        }
        Ok(table)
    }

    /// Looks a table up. If it does not exist, fails with an error that suggests a similar name.
    pub async fn existing(&mut self, name: &TableName, zone: Tz) -> Result<Table> {
        if let Some(table) = self.visible(name, zone).await? {
            return Ok(table);
        }
        let listing = match self.database.config.product {
            Product::Sqlite => "select name from sqlite_master where type in ('table', 'view')",
            Product::MySql => "select table_name from information_schema.tables where table_schema = database()",
            Product::Postgres => {
                "select table_name from information_schema.tables where table_schema = any(current_schemas(false))"
            }
        };
        let known = self.query(listing).await?;
        let error = Error::unknown("table", &name.to_string(), known.iter().map(|row| cell(row, 0)))
            .within(self.database.config.address());
        Err(if error.advice().is_none() {
            error.hint("it does not exist, or this user has no privilege on it")
        } else {
            error
        })
    }
}

impl Deref for Lease {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        &*self.connection
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.connection
    }
}

impl Database {
    /// Opens the pool's first connections, so that a wrong password stops a script before its long work.
    pub async fn connect(mut config: Config) -> Result<Arc<Self>> {
        let is_in_memory = config.product == Product::Sqlite && config.database == ":memory:";
        let scratch = if is_in_memory { Some(tempfile::tempdir()?) } else { None };
        if let Some(folder) = &scratch {
            config.database = folder.path().join("memory.db").to_string_lossy().into_owned();
        }
        let (dialect, initial_connections): (&dyn Dialect, _) = match config.product {
            Product::Sqlite => (&sqlite::Sqlite, 0),
            Product::MySql => (&mysql::MySql, config.least_connections),
            Product::Postgres => (&postgres::Postgres, config.least_connections),
        };
        let permits = Arc::new(Semaphore::new(config.max_connections));
        let quoting = Mutex::new(Quoting { backslash: config.product == Product::MySql, ..Quoting::STANDARD_SQL });
        let database = Arc::new(Self { config, dialect, idle: Mutex::default(), permits, quoting, _scratch: scratch });
        let leases = futures::future::try_join_all((0..initial_connections).map(|_| database.lease())).await?;
        for lease in leases {
            lease.release();
        }
        Ok(database)
    }

    /// Identifies a table. Hosts go by many names, and views and triggers join tables, so a change to any table may show
    /// in any other on a server of the same product. Only SQLite's files are told apart.
    pub(crate) fn resource(&self, table: impl std::fmt::Display) -> ResourceId {
        let name = format!("the table `{table}`");
        let product = format!("{:?}", self.config.product);
        match Path::new(&self.config.database).canonicalize() {
            Ok(file) if self.config.product == Product::Sqlite => {
                ResourceId::new(name, &[&product, &file.to_string_lossy()])
            }
            _ => ResourceId::new(name, &[&product]),
        }
    }

    /// Identifies all that a script's own statements can change. SQLite's `attach` reaches any file.
    pub(crate) fn whole_resource(&self) -> ResourceId {
        ResourceId::new("the database", &[&format!("{:?}", self.config.product)])
    }

    /// Tells whether tasks on a cluster can read the database. SQLite's locks do not hold on a shared disk, and on
    /// another machine a loopback address would lead to another server.
    pub fn is_reachable(&self, from_this_machine: bool) -> bool {
        let is_own = |ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified();
        let is_local = |host: &Host| host.name.eq_ignore_ascii_case("localhost") || host.name.parse().is_ok_and(is_own);
        self.config.product != Product::Sqlite && (from_this_machine || !self.config.hosts.iter().any(is_local))
    }

    /// Returns the configuration with which a task on another machine logs in.
    pub(crate) fn login(&self) -> Config {
        let mut config = Config { least_connections: 0, ..self.config.clone() };
        let files = [&mut config.root_certificate, &mut config.client_certificate, &mut config.client_key];
        for path in files.into_iter().flatten() {
            *path = std::path::absolute(&*path).unwrap_or(path.clone());
        }
        config
    }

    pub fn max_connections(&self) -> usize {
        self.config.max_connections
    }

    pub(crate) fn product(&self) -> Product {
        self.config.product
    }

    pub(crate) fn quoting(&self) -> Quoting {
        *self.quoting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leases a connection, but fails if that would create a SQLite file.
    pub(crate) async fn lease_existing(self: &Arc<Self>) -> Result<Lease> {
        match self.is_absent() {
            true => Err(error!("there is no database file `{}`", self.config.database)
                .hint("a path starts from the working folder")),
            false => self.lease().await,
        }
    }

    /// Tells whether this is a SQLite database whose file does not exist.
    pub(crate) fn is_absent(&self) -> bool {
        self.config.product == Product::Sqlite && !Path::new(&self.config.database).exists()
    }

    pub(crate) async fn lease(self: &Arc<Self>) -> Result<Lease> {
        self.lease_with(self.permits.clone().acquire_owned().await?).await
    }

    /// Returns a connection only if one can be had without waiting for another to be released.
    pub(crate) async fn spare_lease(self: &Arc<Self>) -> Option<Lease> {
        self.lease_with(self.permits.clone().try_acquire_owned().ok()?).await.ok()
    }

    async fn lease_with(self: &Arc<Self>, permit: OwnedSemaphorePermit) -> Result<Lease> {
        let lease = |connection: Box<dyn Connection>| Lease {
            cancel: connection.cancel_request(),
            connection,
            database: self.clone(),
            _permit: permit,
        };
        let next_idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        while let Some(mut connection) = next_idle() {
            // The server may have closed it in the meantime.
            if connection.reset().await.is_ok() {
                return Ok(lease(connection));
            }
        }
        let connection = self.open().await.map_err(|error| {
            let error = error.within(format_args!("cannot connect to {}", self.config.address()));
            error
                .or_kind(ErrorKind::Unavailable)
                .or_hint("check the URL, the user and the password, and that the server is running")
        })?;
        *self.quoting.lock().unwrap_or_else(PoisonError::into_inner) = connection.quoting();
        Ok(lease(connection))
    }

    /// Connects to the first of the URL's hosts that answers and is of the wanted kind.
    async fn open(&self) -> Result<Box<dyn Connection>> {
        use WantedServer::{PreferPrimary, PreferSecondary};
        let Config { product, hosts, timeout, wanted_server, .. } = &self.config;
        if *product == Product::Sqlite {
            return sqlite::open(&self.config);
        }
        let mut second_best = None;
        let mut failures = Vec::new();
        for host in hosts {
            let opened = tokio::time::timeout(*timeout, self.open_at(host)).await;
            let error = match opened.unwrap_or_else(|_| Err(error!("no answer in {timeout:?}"))) {
                Ok((connection, true)) => return Ok(connection),
                Ok((connection, false)) if matches!(wanted_server, PreferPrimary | PreferSecondary) => {
                    second_best.get_or_insert(connection);
                    continue;
                }
                Ok(_) => {
                    let kind = if *wanted_server == WantedServer::Primary { "a secondary" } else { "the primary" };
                    error!("the server is {kind}").hint("`targetServerType` asks for the other kind")
                }
                Err(error) => error,
            };
            if hosts.len() == 1 {
                return Err(error);
            }
            failures.push(format!("{host}: {}", error.message()));
        }
        second_best.ok_or_else(|| Error::new(failures.join("; ")))
    }

    /// Returns a new connection, and whether its server is of the wanted kind.
    async fn open_at(&self, host: &Host) -> Result<(Box<dyn Connection>, bool)> {
        let mut connection = match self.config.product {
            Product::MySql => mysql::open(&self.config, host).await?,
            _ => postgres::open(&self.config, host).await?,
        };
        let is_wanted = match self.config.wanted_server {
            WantedServer::Any => true,
            WantedServer::Primary | WantedServer::PreferPrimary => connection.is_primary().await?,
            WantedServer::Secondary | WantedServer::PreferSecondary => !connection.is_primary().await?,
        };
        Ok((connection, is_wanted))
    }

    /// Runs a script's own statements in order, and gives the rows that each changed.
    pub async fn run(self: &Arc<Self>, statements: &[Text]) -> Result<Vec<u64>> {
        let mut connection = self.lease().await?;
        let mut counts = Vec::new();
        for statement in statements {
            let sql = connection.statement(statement).await?;
            counts.push(connection.execute(&sql).await.at(statement.span())?);
        }
        if connection.is_in_transaction().await? {
            connection.rollback().await?;
            return Err(error!("the statements began a transaction and did not commit it, so it was rolled back")
                .hint("end them with `commit`; a transaction cannot reach from one `!jdbc` to the next"));
        }
        // The statements may have changed the session, so the connection is not used again.
        connection.close();
        Ok(counts)
    }
}
