//! Parses a JDBC URL, with the parameters of the Java drivers and of libpq. No error here quotes what may be a
//! password.

use std::path::PathBuf;
use std::time::Duration;

use base::{Error, Result, bail, error, guard};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Config, Host, Product, Tls, WantedServer};

/// The Java drivers' parameters that change nothing here.
const IGNORED_PARAMETERS: &str = "allowMultiQueries allowPublicKeyRetrieval assumeMinServerVersion autoReconnect \
    autoReconnectForPools binaryTransfer cachePrepStmts cacheServerConfiguration characterEncoding characterSetResults \
    connectionCollation connectionTimeZone defaultFetchSize defaultRowFetchSize elideSetAutoCommits failOverReadOnly \
    hostRecheckSeconds jdbcCompliantTruncation loadBalanceHosts loginTimeout maintainTimeStats maxReconnects \
    netTimeoutForStreamingResults nullCatalogMeansCurrent nullNamePatternMatchesAll permitMysqlScheme preferQueryMode \
    preparedStatementCacheQueries prepareThreshold prepStmtCacheSize prepStmtCacheSqlLimit rewriteBatchedStatements \
    reWriteBatchedInserts serverTimezone socketTimeout stringtype tcpKeepAlive useAffectedRows useCompression \
    useCursorFetch useInformationSchema useJDBCCompliantTimezoneShift useLegacyDatetimeCode useLocalSessionState \
    useOldAliasMetadataBehavior useServerPrepStmts useTimezone useUnicode yearIsDateType";
const PARAMETERS: &str = "user password connectTimeout readOnly targetServerType target_session_attrs ApplicationName \
    currentSchema zeroDateTimeBehavior tinyInt1isBit allowLoadLocalInfile allowLocalInfile sslMode ssl useSSL requireSSL \
    verifyServerCertificate trustServerCertificate sslRootCert serverSslCert sslCert sslKey tlsVersions \
    enabledTLSProtocols enabledSslProtocolSuites";
const POSTGRES_PARAMETERS: &str = "options channelBinding sslfactory";
const MYSQL_PARAMETERS: &str = "sessionVariables";
/// The words by which a MySQL or MariaDB URL says how to choose among its hosts. Here they are tried in order.
const FAILOVER_MODES: [&str; 5] = ["failover:", "load-balance:", "loadbalance:", "replication:", "sequential:"];

pub fn parse(url: &str) -> Result<Config> {
    let url = url.strip_prefix("jdbc:").unwrap_or(url);
    let (scheme, rest) = url.split_once(':').unwrap_or(("", ""));
    let scheme = if scheme.chars().all(char::is_alphanumeric) { scheme.to_ascii_lowercase() } else { String::new() };
    let (product, port) = match scheme.as_str() {
        "sqlite" => return of_sqlite(rest),
        "mysql" | "mariadb" => (Product::MySql, 3306),
        "postgresql" | "postgres" => (Product::Postgres, 5432),
        _ => return Err(Error::unknown("kind of database", &scheme, ["mysql", "mariadb", "postgresql", "sqlite"])),
    };
    let rest = FAILOVER_MODES.iter().find_map(|mode| rest.strip_prefix(mode)).unwrap_or(rest);
    let (url, hosts) = split_hosts(rest, port).ok_or_else(|| {
        error!("the URL is not of the form jdbc:{scheme}://host:port/database")
            .hint("give a password with odd characters as the option `password`")
    })?;
    let decoded = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
    let parameters = Parameters::of(&url, product)?;
    let mut config = Config::new(product, decoded(url.path().trim_start_matches('/')).unwrap_or_default());
    config.hosts = hosts;
    config.user = parameters.get("user").or(decoded(url.username()));
    config.password = parameters.get("password").or(url.password().and_then(decoded));
    parameters.apply_to_session(&mut config)?;
    parameters.apply_to_tls(&mut config, &scheme)?;
    Ok(config)
}

fn of_sqlite(rest: &str) -> Result<Config> {
    if rest.is_empty() || rest.contains('?') {
        bail!("a SQLite URL is `jdbc:sqlite:` and a file's path, with no parameters");
    }
    let file = rest.strip_prefix("//").unwrap_or(rest);
    crate::sqlite::check_file(file)?;
    Ok(Config::new(Product::Sqlite, file.to_owned()))
}

/// Takes the hosts out of `//user:password@one:port,another/database?parameters`. Returns None if it is malformed.
fn split_hosts(rest: &str, default_port: u16) -> Option<(Url, Vec<Host>)> {
    let rest = rest.strip_prefix("//")?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let host = |host: &str| {
        let url = Url::parse(&format!("jdbc://{}", host.trim())).ok()?;
        Some(Host {
            name: url.host_str()?.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(default_port),
        })
    };
    let url = Url::parse(&format!("jdbc://{login}host{tail}")).ok()?;
    // Such a path is the rest of a password that holds a `/`, or parameters in SQL Server's style.
    if url.fragment().is_some() || url.path().contains(['@', '=']) {
        return None;
    }
    Some((url, hosts.split(',').map(host).collect::<Option<_>>()?))
}

/// Drops letter case and separators, in which the drivers' spellings differ.
fn folded(word: &str) -> String {
    word.to_ascii_lowercase().replace(['_', '-'], "")
}

struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn of(url: &Url, product: Product) -> Result<Self> {
        let own = if product == Product::Postgres { POSTGRES_PARAMETERS } else { MYSQL_PARAMETERS };
        let known: Vec<_> = [PARAMETERS, own, IGNORED_PARAMETERS].iter().flat_map(|names| names.split(' ')).collect();
        let mut parameters = Self(Vec::new());
        for (key, value) in url.query_pairs() {
            if known.iter().all(|known| folded(known) != folded(&key)) {
                if parameters.get("password").is_some() || key.contains('@') {
                    return Err(error!("an unknown parameter follows the URL's password")
                        .hint("if it is a part of the password, write & as %26, or give the option `password`"));
                }
                return Err(Error::unknown("URL parameter", &key, known));
            }
            parameters.0.push((folded(&key), value.into_owned()));
        }
        Ok(parameters)
    }

    /// Returns the last value given for any of the `names`, which `|` separates.
    fn get(&self, names: &str) -> Option<String> {
        let found = self.0.iter().rfind(|(key, _)| names.split('|').any(|name| folded(name) == *key));
        found.map(|(_, value)| value.clone())
    }

    fn word(&self, names: &str) -> Option<String> {
        self.get(names).as_deref().map(folded)
    }

    fn flag(&self, names: &str) -> Result<Option<bool>> {
        match self.word(names).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "1" | "") => Ok(Some(true)),
            Some("false" | "no" | "0") => Ok(Some(false)),
            Some(_) => bail!("the URL parameter `{}` is true or false", names.replace('|', "` or `")),
        }
    }

    fn apply_to_session(&self, config: &mut Config) -> Result<()> {
        config.schema = self.get("currentSchema");
        config.session_settings = self.get("options|sessionVariables").filter(|settings| !settings.trim().is_empty());
        config.application_name = self.get("ApplicationName");
        config.is_read_only = self.flag("readOnly")? == Some(true);
        config.tinyint_is_boolean = self.flag("tinyInt1isBit")? == Some(true);
        config.allows_local_files = self.flag("allowLoadLocalInfile|allowLocalInfile")? != Some(false);
        config.zero_dates_are_null = match self.word("zeroDateTimeBehavior").as_deref() {
            None | Some("exception") => false,
            Some("converttonull") => true,
            Some(other) => return Err(Error::unknown("zeroDateTimeBehavior", other, ["convertToNull", "exception"])),
        };
        config.wanted_server = match self.word("targetServerType|target_session_attrs").as_deref() {
            None if config.product == Product::MySql && config.hosts.len() > 1 => WantedServer::PreferPrimary,
            None | Some("any") => WantedServer::Any,
            Some("primary" | "master" | "readwrite") => WantedServer::Primary,
            Some("secondary" | "slave" | "standby" | "readonly") => WantedServer::Secondary,
            Some("preferprimary") => WantedServer::PreferPrimary,
            Some("prefersecondary" | "preferslave" | "preferstandby") => WantedServer::PreferSecondary,
            Some(other) => {
                let known = ["any", "primary", "secondary", "preferPrimary", "preferSecondary"];
                return Err(Error::unknown("targetServerType", other, known));
            }
        };
        if let Some(count) = self.get("connectTimeout").filter(|count| count != "0") {
            let count = count.parse().map_err(|_| error!("the URL parameter `connectTimeout` is a whole number"))?;
            config.timeout = if config.product == Product::MySql {
                Duration::from_millis(count)
            } else {
                Duration::from_secs(count)
            };
        }
        Ok(())
    }

    fn apply_to_tls(&self, config: &mut Config, scheme: &str) -> Result<()> {
        let root = self.get("sslRootCert|serverSslCert");
        let trusts_system = root.as_deref() == Some("system");
        config.root_certificate = root.filter(|_| !trusts_system).map(PathBuf::from);
        config.client_certificate = self.get("sslCert").map(PathBuf::from);
        config.client_key = self.get("sslKey").map(PathBuf::from);
        let files = [&config.root_certificate, &config.client_certificate, &config.client_key];
        files.into_iter().flatten().try_for_each(guard::check)?;
        if let Some(versions) = self.word("tlsVersions|enabledTLSProtocols|enabledSslProtocolSuites") {
            config.allows_tls_1_2 = versions.contains("tlsv1.2");
            config.allows_tls_1_3 = versions.contains("tlsv1.3");
            if !config.allows_tls_1_2 && !config.allows_tls_1_3 {
                bail!("`tlsVersions` must list TLSv1.2 or TLSv1.3, since older versions are not safe");
            }
        }
        config.binds_channel = match self.word("channelBinding").as_deref() {
            None | Some("prefer") => None,
            Some("require") => Some(true),
            Some("disable") => Some(false),
            Some(other) => return Err(Error::unknown("channelBinding", other, ["disable", "prefer", "require"])),
        };
        config.tls = self.tls_mode(scheme, config.root_certificate.is_some())?;
        if trusts_system {
            // Anyone can get a certificate from a public authority, so only the host's name proves anything.
            if self.get("sslMode").is_some() && config.tls != Tls::VerifiesHost {
                bail!("sslRootCert=system needs sslMode=verify-full");
            }
            config.tls = Tls::VerifiesHost;
        }
        Ok(())
    }

    fn tls_mode(&self, scheme: &str, has_root: bool) -> Result<Tls> {
        let asks_for_tls = self.flag("useSSL|ssl")?.or(self.flag("requireSSL")?.filter(|required| *required));
        let trusts = self.flag("trustServerCertificate")?;
        let mut verifies = self.flag("verifyServerCertificate")?.or(trusts.map(|trusts| !trusts));
        let mut factory_verifies = false;
        match self.get("sslfactory").as_deref().map(|class| class.trim_start_matches("org.postgresql.ssl.")) {
            None | Some("LibPQFactory" | "jdbc4.LibPQFactory") => {}
            Some("NonValidatingFactory") => verifies = Some(false),
            Some("DefaultJavaSSLFactory") => factory_verifies = true,
            Some(_) => {
                return Err(error!("`sslfactory` names a Java class that Tailrace does not know")
                    .hint("say what to trust with `sslMode` and `sslRootCert`"));
            }
        }
        let mode = match (self.word("sslMode").as_deref(), asks_for_tls, verifies) {
            (Some("disable" | "disabled"), ..) | (None, Some(false), _) => Tls::Off,
            (Some("allow" | "prefer" | "preferred"), ..) | (None, None, None | Some(false)) => Tls::IfOffered,
            (Some("require" | "required" | "trust"), ..) | (None, _, Some(false)) => Tls::Required,
            (Some("verifyfull" | "verifyidentity"), ..) => Tls::VerifiesHost,
            (Some(other), ..) if other != "verifyca" => {
                let known = ["disable", "prefer", "require", "verify-ca", "verify-full"];
                return Err(Error::unknown("sslMode", other, known));
            }
            // Only MySQL's own driver takes `useSSL=true` without verifying.
            (None, _, None) if scheme == "mysql" => Tls::Required,
            (None, ..) if scheme != "mysql" => Tls::VerifiesHost,
            _ => Tls::VerifiesIssuer,
        };
        if mode == Tls::Required && (has_root || factory_verifies) && verifies.is_none() {
            return Ok(Tls::VerifiesIssuer);
        }
        Ok(mode)
    }
}
