//! No output shows a secret, however it is spelt.

use tailrace::{Session, Settings};

use crate::support::{Outcome, Scratch};

/// Every part of each secret starts with `hush`. Each script fails before it could reach any server.
const SCRIPTS: [&str; 27] = [
    r#"connect jdbc where url="jdbc:mysql://127.0.0.1:1/shop?user=app&password=hush1&hush2" as d;"#,
    r#"connect jdbc where url="jdbc:mysql://127.0.0.1:1/shop?password=hush1&hush2=hush3&user=app" as d;"#,
    r#"connect jdbc where url="jdbc:mysq://127.0.0.1/shop?password=hush1;hush2#hush3" as d;"#,
    r#"connect jdbc where url="jdbc:mysq://app:hush1&hush2@hush3/hush4@127.0.0.1/shop" as d;"#,
    r#"connect jdbc where url="jdbc:oracle:thin:scott/hush1@127.0.0.1:1:orcl" as d;"#,
    r#"connect jdbc where url='jdbc:oracle:thin:scott/"hush1@hush2"@//127.0.0.1:1/orcl' as d;"#,
    r#"connect jdbc where url="jdbc:sqlserver://127.0.0.1;user=sa;password={hush1;hush2};x=1" as d;"#,
    r#"connect jdbc where url="jdbc:snowflake://127.0.0.1/?token=hush1" as d;"#,
    r#"load csv.`a.csv` where `fs.s3a.secret.key`="hush1/hush2" as t;"#,
    r#"load csv.`a.csv` where fs.s3a.session.token='hush1' as t;"#,
    r#"load csv.`a.csv` where `fs.azure.account.key.shop.dfs.core.windows.net`="hush1" as t;"#,
    r#"load csv.`a.csv` where `fs.oss.accessKeySecret`="hush1" and apiKey="hush2" as t;"#,
    r#"load csv.`https://127.0.0.1/a.csv?sv=1&sig=hush1` as t;"#,
    r#"load csv.`ftp://key:hush1@127.0.0.1/a.csv` as t;"#,
    r#"set spark.hadoop.fs.s3a.secret.key=hush1/hush2; !desc missing;"#,
    r#"set k="hush1"; load csv.`a.csv` where `fs.s3a.secret.key`="${k}" as t;"#,
    r#"load csv.`a` where `kafka.sasl.jaas.config`="Plain required username=\"a\" password=\"hush1\";" as t;"#,
    r#"load csv.`a` where `kafka.sasl.jaas.config`="Plain required username=a password=hush1;" as t;"#,
    r#"!jdbc db "create user ann identified by 'hush1 hush2''hush3'";"#,
    r#"!jdbc db 'create user ann identified with caching_sha2_password by \'hush1\'';"#,
    r#"!jdbc db '''alter user ann identified by "hush1" replace "hush2" ''';"#,
    r#"!jdbc db "create user ann identified by hush1";"#,
    r#"!jdbc db "set password for ann = 'hush1'";"#,
    r#"!jdbc db "alter user ann identified via ed25519 using password('hush1')";"#,
    r#"!jdbc db "create role ann login password $$hush1$$";"#,
    r#"set k="hush1"; !jdbc db "select * from t limit 1 password '${k}'";"#,
    r#"!missing -password hush1 -token "hush2";"#,
];

#[test]
fn errors_and_reports_hold_no_secret() {
    let mut shown = Vec::new();
    for script in SCRIPTS {
        let scratch = Scratch::new();
        let script = format!("connect jdbc where url='jdbc:sqlite:a.db' as db;\n{script}");
        let outcome: Outcome = scratch.run_with(&script, &["--report", "report.json"]);
        outcome.assert_error(&["***"]);
        let all = outcome.stderr + &std::fs::read_to_string(scratch.path("report.json")).unwrap();
        if all.contains("hush") {
            shown.push(all);
        }
    }
    assert!(shown.is_empty(), "{}", shown.join("\n"));
}

/// The prompt's history and the server's list of jobs show a script in this form.
#[test]
fn a_script_is_shown_without_secrets_and_with_all_else() {
    let session = Session::new(&Settings::default()).unwrap();
    for script in SCRIPTS.iter().filter(|script| !script.contains("${k}")) {
        let shown = session.without_passwords(script);
        assert!(!shown.contains("hush"), "{shown}");
    }
    for script in [
        r#"load csv.`a.csv` where primaryKey="id" and credentials="instance" and password="${env.KEY}" as t;"#,
        "select password, secret_level from t where tokens = 3 and secret_level = 2 and a.token = b.token;",
    ] {
        assert_eq!(session.without_passwords(script), script);
    }
}
