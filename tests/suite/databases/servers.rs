//! Private database servers, each started at its first use and stopped when the test process ends.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use super::wait_until;

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;

/// Takes `LOAD DATA LOCAL`, and offers TLS.
pub static MYSQL: LazyLock<Server> = LazyLock::new(|| {
    let folder = Folder::new();
    folder.certify();
    start_mysql(folder, &["--local-infile=1", "--sql-mode="])
});

/// Forbids `LOAD DATA LOCAL`, takes only small packets, has no TLS, and reads SQL in another way.
pub static MYSQL_INSERTS: LazyLock<Server> = LazyLock::new(|| {
    let mode = "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH";
    start_mysql(Folder::new(), &["--local-infile=0", "--max-allowed-packet=2M", mode])
});

/// Refuses a table without a primary key, as some hosts' servers do.
pub static MYSQL_KEYED: LazyLock<Server> = LazyLock::new(|| {
    start_mysql(Folder::new(), &["--loose-sql-require-primary-key=1", "--loose-innodb-force-primary-key=1"])
});

pub static POSTGRES: LazyLock<Server> = LazyLock::new(|| {
    let folder = Folder::new();
    folder.certify();
    start_postgres(folder)
});

/// Wipes a session after each transaction, so that a client which relies on session state always fails.
pub static PGBOUNCER: LazyLock<Server> = LazyLock::new(|| start_pgbouncer("server_reset_query_always = 1"));

/// Gives all clients of a database one session, in which each finds what the others have left.
pub static PGBOUNCER_OF_ONE: LazyLock<Server> = LazyLock::new(|| start_pgbouncer("default_pool_size = 1"));

pub struct Server {
    pub port: u16,
    folder: Folder,
    /// Holds the pipe whose closing stops the server.
    _watcher: Child,
}

impl Server {
    /// The authority that signed the server's certificate, which names `localhost` alone.
    pub fn authority(&self) -> PathBuf {
        self.file("ca.pem")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path(name)
    }

    /// MariaDB's own client, as the administrator, speaking standard SQL.
    pub fn mariadb(&self, database: &str) -> Command {
        let mut client = Command::new("mariadb");
        client.args(["--no-defaults", "--user=root", "--batch", "--raw", "--skip-column-names", "--unbuffered"]);
        client.args(["--default-character-set=utf8mb4", "--skip-ssl", "--init-command=set sql_mode = 'ANSI_QUOTES'"]);
        client.arg("--socket").arg(self.folder.path("socket")).arg(database);
        client
    }

    /// PostgreSQL's own client, through the socket that needs no password.
    pub fn psql(&self, database: &str, user: &str) -> Command {
        let mut client = Command::new(postgres_program("psql"));
        client.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-P", "null=NULL", "-U", user, "-d", database]);
        client.arg("-h").arg(self.folder.0.path()).args(["-p", &self.port.to_string()]).env("PGCLIENTENCODING", "UTF8");
        client
    }

    /// Waits for the server to answer the `client`.
    fn ready(self, client: impl Fn(&Self) -> Command) -> Self {
        let answers = || client(&self).stdin(Stdio::null()).output().expect("no database client").status.success();
        let log = || std::fs::read_to_string(self.folder.path("log")).unwrap();
        assert!(wait_until(answers), "the server did not start:\n{}", log());
        self
    }
}

/// Holds a server's files. With a `server.pem` and a `server.key` in it, the server offers TLS.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("tailrace-server").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes an authority, and a certificate that it has signed for `localhost`.
    pub fn certify(&self) {
        make_authority(self.0.path());
        let request = "-subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        make_certificate(self.0.path(), request);
    }

    /// Runs `openssl` in the folder.
    pub fn openssl(&self, arguments: &str) {
        succeed(Command::new("openssl").args(arguments.split_whitespace()).current_dir(self.0.path()));
    }

    /// Lets [`unprivileged`] programs use the folder.
    fn give_away(&self) {
        if is_root() {
            succeed(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(self.0.path()));
        }
    }

    /// Runs `server` under `serve.sh`, in a process group that the terminal's Ctrl-C does not reach.
    fn serve(self, mut shell: Command, server: &Command, stop_signal: &str, port: u16) -> Server {
        let log = File::create(self.path("log")).unwrap();
        shell.args(["-c", include_str!("serve.sh"), "serve.sh"]).arg(self.0.path()).arg(stop_signal);
        shell.arg(server.get_program()).args(server.get_args()).current_dir(self.0.path()).process_group(0);
        shell.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        Server { port, _watcher: shell.spawn().unwrap(), folder: self }
    }
}

/// Writes a new `ca.pem` and its key.
pub fn make_authority(folder: &Path) {
    make_certificate(folder, "-subj /CN=authority -keyout ca.key -out ca.pem");
}

fn make_certificate(folder: &Path, request: &str) {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(' ');
    succeed(Command::new("openssl").args(common).args(request.split(' ')).current_dir(folder));
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&said));
}

/// Where MySQL itself is installed, if it is to stand in for MariaDB.
pub fn mysql_prefix() -> Option<PathBuf> {
    std::env::var_os("TAILRACE_TEST_MYSQL").map(PathBuf::from)
}

/// Whether the server is MySQL 5.7, which has no X protocol and whose conda-forge build has no TLS 1.2.
pub fn is_mysql_5() -> bool {
    static IS_5: LazyLock<bool> = LazyLock::new(|| {
        let Some(prefix) = mysql_prefix() else { return false };
        let version = Command::new(prefix.join("bin/mysqld")).arg("--version").output().unwrap();
        String::from_utf8_lossy(&version.stdout).contains("Ver 5.")
    });
    *IS_5
}

/// The defaults are those that trip a careless client: latin1, a zone that is not UTC, and no strict mode.
/// The zone `SYSTEM` is Berlin's, for the tests of daylight saving.
pub fn start_mysql(folder: Folder, options: &[&str]) -> Server {
    let (port, root) = (free_port(), folder.0.path().display());
    let mut common = vec!["--no-defaults".to_owned(), format!("--datadir={root}/data"), format!("--tmpdir={root}")];
    common.extend(is_root().then(|| "--user=root".to_owned()));
    let mut server;
    if let Some(prefix) = mysql_prefix() {
        succeed(Command::new(prefix.join("bin/mysqld")).args(&common).arg("--initialize-insecure"));
        server = Command::new(prefix.join("bin/mysqld"));
        server.args(&common).args(["--loose-mysqlx=0", "--skip-log-bin"]);
    } else {
        common.push("--innodb-log-file-size=16M".to_owned());
        let install = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"];
        succeed(Command::new("mariadb-install-db").args(&common).args(install));
        server = Command::new(system_program("mariadbd"));
        server.args(&common);
    }
    server.args([format!("--port={port}"), format!("--socket={root}/socket"), format!("--pid-file={root}/pid")]);
    server.args(["--bind-address=127.0.0.1", "--innodb-flush-log-at-trx-commit=0"]);
    server.args(["--character-set-server=latin1", "--default-time-zone=+08:00"]).args(options);
    if folder.path("server.pem").exists() && !is_mysql_5() {
        server.args([format!("--ssl-cert={root}/server.pem"), format!("--ssl-key={root}/server.key")]);
        server.arg(format!("--ssl-ca={root}/ca.pem"));
    } else {
        server.arg(if mysql_prefix().is_some() && !is_mysql_5() { "--tls-version=" } else { "--skip-ssl" });
    }
    let mut shell = Command::new("bash");
    shell.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3");
    folder.serve(shell, &server, "KILL", port).ready(|server| server.mariadb("mysql"))
}

/// Finds a program of the installation that `TAILRACE_TEST_POSTGRES` names, or else of the system's.
fn postgres_program(name: &str) -> PathBuf {
    if let Some(prefix) = std::env::var_os("TAILRACE_TEST_POSTGRES") {
        return Path::new(&prefix).join("bin").join(name);
    }
    // Debian keeps these programs off the `PATH`, in a folder for each version.
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    folders.max().unwrap_or_default().join(name)
}

/// Debian's `/usr/sbin` is not on an ordinary user's `PATH`.
fn system_program(name: &str) -> PathBuf {
    let debian = Path::new("/usr/sbin").join(name);
    if debian.exists() { debian } else { name.into() }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(program);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// The defaults are those that trip a careless client: a zone that is not UTC, and dates that start with the day.
pub fn start_postgres(folder: Folder) -> Server {
    let (port, root) = (free_port(), folder.0.path().to_owned());
    folder.give_away();
    let install = "-D data -U postgres -E UTF8 --no-locale --no-sync --auth-local=trust --auth-host=scram-sha-256";
    succeed(unprivileged(&postgres_program("initdb")).args(install.split(' ')).current_dir(&root));
    let mut server = Command::new(postgres_program("postgres"));
    server.args(["-D", "data", "-F", "-h", "127.0.0.1", "-p", &port.to_string(), "-k"]).arg(&root);
    server.args(["--ssl=on", "--ssl-cert-file=../server.pem", "--ssl-key-file=../server.key"]);
    server.args(["--ssl-ca-file=../ca.pem", "--max-connections=300"]);
    server.args(["--timezone=Etc/GMT-8", "--datestyle=ISO,DMY", "--deadlock-timeout=100ms"]);
    let server = folder.serve(unprivileged(Path::new("bash")), &server, "QUIT", port);
    server.ready(|server| server.psql("postgres", "postgres"))
}

/// Starts PgBouncer in transaction mode, in front of [`POSTGRES`].
fn start_pgbouncer(setting: &str) -> Server {
    let (folder, port) = (Folder::new(), free_port());
    let settings = format!(
        "[databases]
         * = host={} port={} auth_user=postgres
         [pgbouncer]
         listen_addr = 127.0.0.1
         listen_port = {port}
         unix_socket_dir = {}
         auth_type = scram-sha-256
         auth_file = users
         pool_mode = transaction
         server_idle_timeout = 5
         {setting}",
        POSTGRES.folder.0.path().display(),
        POSTGRES.port,
        folder.0.path().display()
    );
    std::fs::write(folder.path("pgbouncer.ini"), settings).unwrap();
    std::fs::write(folder.path("users"), r#""postgres" "unused""#).unwrap();
    folder.give_away();
    let mut server = Command::new(system_program("pgbouncer"));
    server.arg("pgbouncer.ini");
    folder.serve(unprivileged(Path::new("bash")), &server, "KILL", port).ready(|server| {
        let mut client = server.psql("postgres", "postgres");
        client.env("PGPASSWORD", "unused");
        client
    })
}
