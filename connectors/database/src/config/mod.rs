//! Where a database is and how to log in: from options, a JDBC URL, or a Java properties file.

mod url;

use std::path::PathBuf;
use std::time::Duration;

use base::options::{Declared, Micros, Options};
use base::{At, Error, Result, Secrets, Text, bail, error, guard, options};
use serde::{Deserialize, Serialize};

options! {
    pub struct ConnectOptions {
        /// `jdbc:mysql://host:port/database`, `jdbc:mariadb://…`, `jdbc:postgresql://…` or `jdbc:sqlite:PATH`;
        /// `jdbc:` may be left out.
        "url" url: Option<Text>,
        /// Overrides any in the URL.
        "user|username" user: Option<String>,
        /// Overrides any in the URL. Keep it out of the script with `${env.NAME}`.
        "password" password: Option<String>,
        /// A Java properties file with `mysql.jdbc.url`, `mysql.jdbc.username`, `mysql.jdbc.password`, and
        /// `mysql.pool.jdbc.minPoolSize` and `maxPoolSize`. Options override it.
        "propertiesFile" properties_file: Option<Text>,
        /// How many connections `connect` opens at once. Default: 1.
        "minPoolSize" least_connections: Option<usize>,
        /// The most connections that are open at a time. Default: 10.
        "maxPoolSize" max_connections: Option<usize>,
        /// How long a save or a read waits for a lock on a server before it fails, unless the server gives up sooner.
        "lockTimeout" lock_timeout: Micros = "5 minutes",
        /// Accepted for Spark's sake. The URL says which database it is.
        "driver" driver: Option<String>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Product {
    Sqlite,
    MySql,
    Postgres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tls {
    Off,
    IfOffered,
    Required,
    VerifiesIssuer,
    VerifiesHost,
}

/// Which of a URL's hosts to use.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WantedServer {
    Any,
    Primary,
    Secondary,
    PreferPrimary,
    PreferSecondary,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub(crate) product: Product,
    /// The servers to try, in order.
    pub(crate) hosts: Vec<Host>,
    pub(crate) wanted_server: WantedServer,
    /// The name of the database, or for SQLite the path of its file.
    pub(crate) database: String,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) schema: Option<String>,
    /// PostgreSQL's `options` or MySQL's `sessionVariables`, as the URL spells them.
    pub(crate) session_settings: Option<String>,
    pub(crate) application_name: Option<String>,
    pub(crate) is_read_only: bool,
    pub(crate) tls: Tls,
    pub(crate) allows_tls_1_2: bool,
    pub(crate) allows_tls_1_3: bool,
    /// Whether the login must be bound to the TLS channel, or must not be. With None it is bound if it can be.
    pub(crate) binds_channel: Option<bool>,
    pub(crate) root_certificate: Option<PathBuf>,
    pub(crate) client_certificate: Option<PathBuf>,
    pub(crate) client_key: Option<PathBuf>,
    pub(crate) timeout: Duration,
    pub(crate) lock_timeout: Duration,
    pub(crate) allows_local_files: bool,
    pub(crate) zero_dates_are_null: bool,
    pub(crate) tinyint_is_boolean: bool,
    pub(crate) least_connections: usize,
    pub(crate) max_connections: usize,
}

impl Config {
    /// Builds the configuration from the options, the properties file and the URL. Adds the passwords to `secrets`.
    pub fn read(options: &Options, secrets: &mut Secrets) -> Result<Self> {
        let from_file =
            ConnectOptions::read(options)?.properties_file.map(|path| properties(&path).at(path.span())).transpose()?;
        let given = ConnectOptions::read(&options.clone().or(&from_file.unwrap_or_default()))?;
        if let Some(password) = &given.password {
            secrets.add(password);
        }
        let url = given
            .url
            .ok_or_else(|| error!("the option `url` is required").hint(r#"write it as url="jdbc:sqlite:shop.db""#))?;
        let mut config = url::parse(url.trim()).at(url.span())?;
        if let Some(password) = &config.password {
            secrets.add(password);
        }
        config.user = given.user.or(config.user);
        config.password = given.password.or(config.password);
        // PostgreSQL takes the time as an `int` of milliseconds, with 0 for no limit.
        config.lock_timeout = Duration::from_millis((given.lock_timeout.0 / 1000).clamp(1, i32::MAX.into()) as u64);
        config.least_connections = given.least_connections.unwrap_or(1);
        config.max_connections = given.max_connections.unwrap_or(config.least_connections.max(10));
        if config.max_connections < config.least_connections.max(1) || config.max_connections > 10_000 {
            bail!("`maxPoolSize` must be from 1 to 10000, and no less than `minPoolSize`");
        }
        Ok(config)
    }

    fn new(product: Product, database: String) -> Self {
        Self {
            product,
            hosts: Vec::new(),
            wanted_server: WantedServer::Any,
            database,
            user: None,
            password: None,
            schema: None,
            session_settings: None,
            application_name: None,
            is_read_only: false,
            tls: Tls::IfOffered,
            allows_tls_1_2: true,
            allows_tls_1_3: true,
            binds_channel: None,
            root_certificate: None,
            client_certificate: None,
            client_key: None,
            timeout: Duration::from_secs(10),
            lock_timeout: Duration::ZERO,
            allows_local_files: true,
            zero_dates_are_null: false,
            tinyint_is_boolean: false,
            least_connections: 0,
            max_connections: 0,
        }
    }

    /// Returns the address as messages show it, without the login.
    pub(crate) fn address(&self) -> String {
        if self.product == Product::Sqlite {
            self.database.clone()
        } else {
            format!("{}/{}", self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(","), self.database)
        }
    }
}

/// Reads a Java properties file, and returns its settings under the names of the options.
fn properties(path: &str) -> Result<Options> {
    guard::check(path)?;
    let unreadable = |error: Error| error.within(format_args!("cannot read {path}"));
    let bytes = std::fs::read(path).map_err(|error| unreadable(error.into()))?;
    let mut pairs = Vec::new();
    let encoding = encoding_rs::Encoding::for_bom(&bytes).map_or(encoding_rs::UTF_8, |(encoding, _)| encoding);
    java_properties::PropertiesIter::new_with_encoding(&bytes[..], encoding)
        .read_into(|key, value| pairs.push((key, value)))
        .map_err(|error| unreadable(error.into()))?;
    let mut options = Options::default();
    for (key, value) in pairs {
        let option = match key.strip_prefix("mysql.jdbc.").or(key.strip_prefix("mysql.pool.jdbc.")) {
            Some("username") => "user",
            Some(option @ ("url" | "password" | "minPoolSize" | "maxPoolSize")) => option,
            _ => continue,
        };
        options.remove(option);
        options.insert(option.into(), value.as_str().into())?;
    }
    match options.iter().count() {
        1.. => Ok(options),
        0 => Err(error!("{path} has no `mysql.jdbc.url`, `mysql.jdbc.username` or `mysql.jdbc.password`")),
    }
}
