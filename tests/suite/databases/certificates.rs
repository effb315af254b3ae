//! The kinds of certificate and key that the servers' own clients take.

use std::path::Path;

use super::connections::{READ, assert_connects};
use super::servers::{self, Folder, Server};
use super::*;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Makes a certificate of X.509 version 1, as `openssl x509 -req` does when it is given no extensions.
fn certify_in_version_1(folder: &Folder, file: &str, name: &str) {
    folder.openssl(&format!("req -new {NEW_KEY} -subj /CN={name} -keyout {file}.key -out request"));
    folder.openssl(&format!("x509 -req -in request -CA ca.pem -CAkey ca.key -days 2 -out {file}.pem"));
}

fn folder_of_version_1() -> Folder {
    let folder = Folder::new();
    servers::make_authority(&folder.path(""));
    certify_in_version_1(&folder, "server", "localhost");
    folder
}

fn connect(product: &str, server: &Server, host: &str, parameters: &str) -> Outcome {
    let database = if product == "mysql" { "" } else { "postgres" };
    let url = format!("jdbc:{product}://{host}:{}/{database}?{parameters}", server.port);
    Scratch::new()
        .run(&format!(r#"connect jdbc where url="{url}" and user="app" and password="{PASSWORD}" as db; {READ}"#))
}

fn postgres_with(folder: Folder) -> Server {
    let server = servers::start_postgres(folder);
    ask(server.psql("postgres", "postgres"), &format!("create user app password '{PASSWORD}'"));
    server
}

fn trusting(mode: &str, root: &Path) -> String {
    format!("sslmode={mode}&sslrootcert={}", root.display())
}

#[test]
fn postgres_takes_a_certificate_of_version_1_and_a_key_in_der() {
    let (folder, stranger) = (folder_of_version_1(), folder_of_version_1());
    certify_in_version_1(&folder, "client", "app");
    folder.openssl("pkcs8 -topk8 -nocrypt -in client.key -outform DER -out client.pk8");
    let server = postgres_with(folder);
    let connect = |host: &str, parameters: &str| connect("postgresql", &server, host, parameters);
    let verified = trusting("verify-full", &server.authority());
    for parameters in ["", "sslmode=require&tlsVersions=TLSv1.2", &verified] {
        assert_connects(connect("localhost", parameters));
    }
    connect("127.0.0.1", &verified).assert_error(&["certificate", "verify-ca"]);
    connect("localhost", &trusting("verify-ca", &stranger.path("ca.pem"))).assert_error(&["certificate"]);
    std::fs::write(server.file("data/pg_hba.conf"), "local all all trust\nhostssl all all all cert\n").unwrap();
    ask(server.psql("postgres", "postgres"), "select pg_reload_conf()");
    assert!(
        wait_until(|| connect("localhost", "").status == Some(1)),
        "the server takes a client without a certificate"
    );
    let [certificate, key] = ["client.pem", "client.pk8"].map(|name| server.file(name).display().to_string());
    assert_connects(connect("localhost", &format!("sslcert={certificate}&sslkey={key}")));
    connect("localhost", &format!("sslcert={certificate}&sslkey={certificate}"))
        .assert_error(&["not an unencrypted private key"]);
}

#[test]
fn postgres_takes_a_self_signed_certificate_as_its_own_root() {
    let (folder, stranger) = (Folder::new(), Folder::new());
    for folder in [&folder, &stranger] {
        folder.openssl(&format!("req -x509 {NEW_KEY} -days 2 -subj /CN=localhost -keyout server.key -out server.pem"));
        std::fs::copy(folder.path("server.pem"), folder.path("ca.pem")).unwrap();
    }
    let server = postgres_with(folder);
    assert_connects(connect("postgresql", &server, "localhost", &trusting("verify-full", &server.authority())));
    connect("postgresql", &server, "localhost", &trusting("verify-ca", &stranger.path("ca.pem")))
        .assert_error(&["certificate"]);
}

#[test]
fn mysql_says_what_to_change_about_a_certificate_of_version_1() {
    let server = servers::start_mysql(folder_of_version_1(), &[]);
    ask(server.mariadb("mysql"), &format!("create user app identified by '{PASSWORD}'"));
    connect("mysql", &server, "127.0.0.1", "").assert_error(&["version 3", "sslMode=disable"]);
    assert_connects(connect("mysql", &server, "127.0.0.1", "sslMode=disable"));
}

#[test]
fn mysql_takes_a_key_in_der() {
    as_owner(&[MySql], |db| {
        let folder = Folder::new();
        let [root, root_key] = ["ca.pem", "ca.key"].map(|name| db.server().file(name).display().to_string());
        folder.openssl(&format!(
            "req -x509 {NEW_KEY} -subj /CN=app -CA {root} -CAkey {root_key} -addext basicConstraints=CA:FALSE
             -keyout client.key -out client.pem"
        ));
        folder.openssl("pkcs8 -topk8 -nocrypt -in client.key -outform DER -out client.pk8");
        db.sql(&format!("alter user {} require x509", db.name));
        db.run(READ).assert_error(&["denied"]);
        let [certificate, key] = ["client.pem", "client.pk8"].map(|name| folder.path(name).display().to_string());
        assert_connects(db.run_at(&format!("{}?sslCert={certificate}&sslKey={key}", db.url()), READ));
    });
}

#[test]
fn the_urls_tls_parameters_are_honoured() {
    as_owner(&[Postgres], |db| {
        let connect =
            |parameters: &str| db.run_at(&format!("{}?{parameters}", db.url().replace("127.0.0.1", "localhost")), READ);
        assert_connects(connect("channelBinding=require"));
        connect("channel_binding=require&sslmode=disable").assert_error(&["channel binding"]);
        connect("ssl=true").assert_error(&["certificate", "sslRootCert"]);
        assert_connects(connect("ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory"));
        connect("sslmode=require&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory").assert_error(&["certificate"]);
        connect("sslfactory=com.example.Own").assert_error(&["sslfactory"]);
        connect("sslrootcert=system").assert_error(&["certificate"]);
        connect("sslrootcert=system&sslmode=require").assert_error(&["verify-full"]);
        let url = db.url().replace("127.0.0.1", "localhost") + "?sslrootcert=system";
        let mut command = db.scratch.command();
        command.env("SSL_CERT_FILE", db.server().authority()).args(["run", "--format", "jsonl", "-c"]);
        assert_connects(
            command.arg(format!("connect jdbc where {} as db; {READ}", db.login(&url))).output().unwrap().into(),
        );
        let version = r#"load jdbc.`db.t` where directQuery="select version from pg_stat_ssl where pid = pg_backend_pid()" as t;"#;
        assert_eq!(db.run_at(&format!("{}?tlsVersions=TLSv1.2", db.url()), version).rows()[0]["version"], "TLSv1.2");
        connect("tlsVersions=TLSv1.1").assert_error(&["TLSv1.2 or TLSv1.3"]);
    });
}

#[test]
fn mysql_refuses_an_older_tls_than_the_url_lists() {
    let folder = Folder::new();
    folder.certify();
    let server = servers::start_mysql(folder, &["--tls-version=TLSv1.2"]);
    ask(server.mariadb("mysql"), &format!("create user app identified by '{PASSWORD}'"));
    assert_connects(connect("mysql", &server, "127.0.0.1", "tlsVersions=TLSv1.2,TLSv1.3"));
    connect("mysql", &server, "127.0.0.1", "tlsVersions=TLSv1.3").assert_error(&["asks for TLS 1.3"]);
}
