//! Parameters, answers, errors and the token.

use std::io::{Read, Write};

use serde_json::{Value, json};

use super::{Answer, Server};
use crate::support::{Outcome, Scratch, project_path};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

#[test]
fn a_script_and_its_token_come_in_the_query_a_form_or_json() {
    let server = Server::start(&[]);
    let encoded =
        format!("sql=select+1+as+n,+null+as+%E5%90%8D+from+command&skipAuth=true&access_token={}", server.token);
    let as_json = json!({"sql": "select 1 as n, null as 名 from command", "access_token": server.token, "timeout": -1, "owner": null});
    for response in [
        server.send("GET", &format!("/run/script?{encoded}"), &[], ""),
        server.send("POST", &format!("/run/script?{encoded}"), &[], ""),
        server.send("POST", "/run/script", &[FORM], &encoded),
        server.send("POST", "/run/script", &[("content-type", "application/json")], &as_json.to_string()),
    ] {
        assert_eq!(Answer::from(response).json(), json!([{"n": 1, "名": null}]));
    }
}

#[test]
fn only_the_health_checks_need_no_token() {
    let server = Server::start_with(&[], &[("TAILRACE_TOKEN", "open-sesame")]);
    let save = "sql=select+1+as+n+as+t;save+t+as+json.%60out.json%60";
    for path in ["/run/script", "/runningjobs", "/killjob", "/elsewhere"] {
        for response in [
            server.send("GET", &format!("{path}?{save}"), &[], ""),
            server.send("GET", &format!("{path}?{save}&access_token=open-sesam"), &[], ""),
            server.send("POST", path, &[FORM], &format!("{save}&access_token=")),
            server.send("POST", path, &[FORM, ("authorization", "Bearer open-sesame2")], save),
            server.send("POST", path, &[], "not json"),
        ] {
            Answer::from(response).assert_error(403, "token");
        }
    }
    assert!(!server.scratch.path("root/out.json").exists());
    for path in ["/health/liveness", "/health/readiness"] {
        assert_eq!(Answer::from(server.send("GET", path, &[], "")).json(), json!({"status": "UP"}));
    }
    assert_eq!(server.run("select 1 as n from command").json(), json!([{"n": 1}]));
    assert!(!server.log().contains("sesam"), "{}", server.log());
}

#[test]
fn a_server_does_not_start_with_an_empty_token_or_no_root() {
    let scratch = Scratch::new();
    let serve = |token, root| {
        let mut command = scratch.command();
        command.args(["serve", "--listen", "127.0.0.1:0", "--root", root]).env("TAILRACE_TOKEN", token);
        Outcome::from(command.output().unwrap())
    };
    serve("", ".").assert_error(&["TAILRACE_TOKEN is empty"]);
    serve("secret", "missing").assert_error(&["cannot use missing as the root"]);
}

#[test]
fn the_schema_is_in_sparks_form_and_comes_with_the_notes() {
    let server = Server::start(&[]);
    let script = r#"!println "hello"; select 1L as a, 1.50 as b, array(1) as c, map('k', 'v') as d,
        named_struct('day', date'2024-01-05') as e, timestamp'2024-01-05 10:00:00' as f"#;
    let answer = server.run_with(json!({"sql": script, "includeSchema": true})).json();
    let fields = answer["schema"]["fields"].as_array().unwrap();
    let types: Vec<_> = fields.iter().map(|field| field["type"].get("type").unwrap_or(&field["type"])).collect();
    assert_eq!(types, ["long", "decimal(3,2)", "array", "map", "struct", "timestamp"]);
    assert_eq!((&answer["schema"]["type"], &fields[0]["name"]), (&json!("struct"), &json!("a")));
    assert_eq!(
        (&fields[2]["type"]["elementType"], &fields[3]["type"]["keyType"]),
        (&json!("integer"), &json!("string"))
    );
    assert_eq!(fields[4]["type"]["fields"][0]["type"], "date");
    assert_eq!(answer["data"], Value::from(server.scratch.run(script).rows()));
    assert_eq!(answer["notes"], json!(["hello"]));
    let empty = json!({"schema": {"type": "struct", "fields": []}, "data": [], "notes": []});
    assert_eq!(server.run_with(json!({"sql": r#"set a="1""#, "includeSchema": "true"})).json(), empty);
}

#[test]
fn a_result_is_cut_only_on_request() {
    let server = Server::start(&[]);
    let script = r#"select id, 'a,"b"\nc' as text from range(200000) order by id"#;
    let all = server.run(script).json();
    assert!(all.as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()).eq(0..200_000));
    assert_eq!(all[199_999]["text"], "a,\"b\"\nc");
    let first =
        |rows: i64| server.run_with(json!({"sql": "select id from range(1000000000000)", "outputSize": rows})).json();
    assert_eq!((first(0), first(2)), (json!([]), json!([{"id": 0}, {"id": 1}])));
    assert_eq!(server.run_with(json!({"sql": "select raise_error('no')", "silence": true})).json(), json!([]));

    let csv = server.run_with(json!({"sql": script, "format": "csv"}));
    let printed = server.scratch.command().args(["run", "-c", script, "--format", "csv"]).output().unwrap();
    assert_eq!(csv.kind, "text/csv; charset=utf-8");
    assert!(csv.text.as_bytes() == printed.stdout && csv.text.len() > 1 << 20);
}

#[test]
fn a_failure_after_the_first_rows_breaks_the_answer_off() {
    let server = Server::start(&["--threads", "1"]);
    let script = "select id, 1 div (id - 500000) as n from range(600000)";
    for format in ["json", "csv"] {
        let (mut response, mut text) =
            (server.open("/run/script", &json!({"sql": script, "format": format})), Vec::new());
        assert_eq!(response.status(), 200);
        assert!(response.body_mut().as_reader().read_to_end(&mut text).is_err());
        assert!(text.len() > 1 << 20 && serde_json::from_slice::<Value>(&text).is_err());
    }
    assert!(server.log().contains("error after the first rows"), "{}", server.log());
    server.run("select id, 1 div (id - 40000) as n from range(50000)").assert_error(500, "zero");

    // A client that takes errors as data gets a body that ends, with the error's text.
    let headers = [("authorization", &*server.bearer()), ("accept", "application/problem+json")];
    let answer = Answer::from(server.send("POST", "/run/script", &headers, &json!({"sql": script}).to_string()));
    assert!(answer.text.split_once("\n\"error: ").is_some_and(|(_, error)| error.contains("zero")));
    assert!(serde_json::from_str::<Value>(&answer.text).is_err());

    // In HTTP/1.0, a body ends when the connection does.
    let mut socket = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let query = format!("format=csv&sql=select+*+from+range(600000)&access_token={}", server.token);
    write!(socket, "GET /run/script?{query} HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(socket).unwrap().starts_with("HTTP/1.0 505"));
}

#[test]
fn an_error_is_text_or_on_request_data() {
    let server = Server::start(&[]);
    let problem = |script: &str| {
        let headers = [("authorization", &*server.bearer()), ("accept", "application/problem+json")];
        let answer = Answer::from(server.send("POST", "/run/script", &headers, &json!({"sql": script}).to_string()));
        assert_eq!((answer.status, answer.kind.as_str()), (500, "application/problem+json"));
        serde_json::from_str::<Value>(&answer.text).unwrap()
    };
    let script = "select 1 as pickup as trips;\nselect '名', pikup from trips;";
    let plain = server.run(script);
    plain.assert_error(500, "2 | select '名', pikup from trips;");
    let expected = json!({
        "kind": "script", "message": "unknown column `pikup`", "hints": ["did you mean `pickup`?"],
        "file": "script", "line": 2, "column": 13, "length": 5, "text": plain.text,
    });
    assert_eq!(problem(script), expected);

    server.scratch.write("root/part.mlsql", "\n\nselect nothing;");
    let included = problem("include project.`part.mlsql`;");
    assert_eq!((&included["file"], &included["line"]), (&json!("part.mlsql"), &json!(3)));

    // The place is in another request's text, so none in this one is marked.
    server
        .run_with(json!({"sql": "select cast(concat('x', id) as int) as n from range(3) r as bad", "silence": true}))
        .json();
    let later = problem("select * from bad; -- a line that is longer than the place of the cast in the first");
    assert_eq!((&later["file"], &later["line"], &later["column"]), (&Value::Null, &Value::Null, &Value::Null));
}

#[test]
fn a_wrong_or_huge_request_is_refused() {
    let server = Server::start(&[]);
    for (key, value, words) in [
        ("async", json!(true), "`async` is not supported"),
        ("executeMode", json!("explain"), "unknown executeMode"),
        ("outputSize", json!("many"), "whole number"),
        ("silence", json!("maybe"), "true or false"),
        ("owner", json!("x".repeat(2000)), "at most 1000 bytes"),
        ("sql", Value::Null, "`sql` is required"),
    ] {
        let mut parameters = json!({"sql": "select 1"});
        parameters[key] = value;
        server.run_with(parameters).assert_error(400, words);
    }
    Answer::from(server.send("POST", "/run/script", &[("authorization", &server.bearer())], "[1"))
        .assert_error(400, "JSON");
    let in_gbk = format!("sql=select+'%C3%FB'&access_token={}", server.token);
    Answer::from(server.send("POST", "/run/script", &[FORM], &in_gbk)).assert_error(400, "not UTF-8");
    Answer::from(server.open("/killjob", &json!({}))).assert_error(400, "groupId");
    Answer::from(server.open("/elsewhere", &json!({}))).assert_error(404, "nothing");
    server.run(&" ".repeat(16 << 20)).assert_error(413, "at most 16 MB");
    server.run(&format!("select {}1{}", "(".repeat(5000), ")".repeat(5000))).assert_error(500, "");
    assert_eq!(server.run("select 1 as n from command").json(), json!([{"n": 1}]));
}

#[test]
fn analyze_checks_a_script_and_writes_nothing() {
    let server = Server::start(&[]);
    let analyze = |script: &str| server.run_with(json!({"sql": script, "executeMode": "analyze"}));
    assert_eq!(analyze("select 1 as n as t; save t as json.`out.json`;").json(), json!([]));
    analyze("select 1 as n as t; select m from t;").assert_error(500, "unknown column `m`");
    assert!(!server.scratch.path("root/out.json").exists());
    server.run("select * from t").assert_error(500, "unknown table `t`");
}

/// Each `curl` block is run, and must print the block that follows it.
#[test]
fn the_requests_in_the_docs_give_what_they_show() {
    let (server, page) = (Server::start(&[]), std::fs::read_to_string(project_path("docs/http.md")).unwrap());
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    let requests: Vec<_> = blocks.windows(2).filter(|pair| pair[0].starts_with("curl")).collect();
    assert!(requests.len() > 1);
    for pair in requests {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &pair[0].replace("http://127.0.0.1:9003", &server.url)]);
        let printed = shell.env("TAILRACE_TOKEN", &server.token).env("no_proxy", "*").output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap().trim_end(), pair[1].trim_end());
    }
}
