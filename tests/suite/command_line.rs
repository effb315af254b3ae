//! The flags, output formats and exit statuses of `run` and `check`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Outcome, Scratch};

const MIXED: &str = r#"select * from values
    (1, 'a,"b"|c', 12345678901234567890.10, date'2024-01-31', array(1, null)),
    (2, '', null, null, null) as v(Id, s, d, day, xs) order by Id"#;

fn invoke(scratch: &Scratch, arguments: &[&str]) -> Outcome {
    scratch.command().args(arguments).output().unwrap().into()
}

/// The standard output of a run that must succeed without a note.
#[track_caller]
fn printed(script: &str, format: &str) -> String {
    let outcome = invoke(&Scratch::new(), &["run", "-c", script, "--format", format]);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
    outcome.stdout
}

fn numbers(count: usize) -> String {
    format!("select explode(sequence(1, {count})) n")
}

fn file_names(scratch: &Scratch) -> Vec<String> {
    let entries = scratch.path("").read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn report(scratch: &Scratch) -> Value {
    serde_json::from_slice(&std::fs::read(scratch.path("report.json")).unwrap()).unwrap()
}

#[test]
fn json_has_nulls_exact_decimals_and_nested_values() {
    let first = r#"{"Id":1,"s":"a,\"b\"|c","d":12345678901234567890.10,"day":"2024-01-31","xs":[1,null]}"#;
    let second = r#"{"Id":2,"s":"","d":null,"day":null,"xs":null}"#;
    assert_eq!(printed(MIXED, "jsonl"), format!("{first}\n{second}\n"));
    assert_eq!(printed(MIXED, "JSON"), format!("[\n{first},\n{second}\n]\n"));
}

#[test]
fn json_stays_valid_whatever_the_values() {
    let text = printed(r"select double('NaN') as a, double('-inf') as b, 'x\n\u0001' as c, map(1, 2) m", "json");
    let expected = json!([{"a": "NaN", "b": "-Infinity", "c": "x\n\u{1}", "m": {"1": 2}}]);
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected);
}

#[test]
fn csv_tells_empty_text_from_null() {
    let expected = "Id,s,d,day,xs\n1,\"a,\"\"b\"\"|c\",12345678901234567890.10,2024-01-31,\"[1,null]\"\n2,\"\",,,\n";
    assert_eq!(printed(MIXED, "csv"), expected);
}

#[test]
fn markdown_keeps_values_from_becoming_markup() {
    let text = printed(r"select 1 as n, 'a|b\n<i>*c*' snake_case", "markdown");
    assert_eq!(text, "| n | snake_case |\n| ---: | --- |\n| 1 | a\\|b\\\\n&lt;i>\\*c\\* |\n");
}

#[test]
fn a_table_is_the_default_and_aligns_wide_characters() {
    let script = "select * from values (1, '数量'), (100, null) as v(n, s) order by n";
    let expected = "┌─────┬──────┐\n│   n │ s    │\n├─────┼──────┤\n│   1 │ 数量 │\n│ 100 │ NULL │\n└─────┴──────┘\n";
    assert_eq!(invoke(&Scratch::new(), &["run", "-c", script]).stdout, expected);
}

#[test]
fn only_a_table_shortens_a_long_result() {
    let script = numbers(70_000);
    let table = printed(&script, "table");
    assert!(table.lines().count() < 110 && table.contains("70000 rows"), "{table}");
    for (format, other_lines) in [("csv", 1), ("jsonl", 0), ("markdown", 2)] {
        assert_eq!(printed(&script, format).lines().count(), 70_000 + other_lines, "{format}");
    }
    assert_eq!(serde_json::from_str::<Vec<Value>>(&printed(&script, "json")).unwrap().len(), 70_000);
    assert!(printed("select repeat('x', 5000) s", "table").contains("cut short"));
}

#[test]
fn an_empty_result_in_each_format() {
    let script = "select 1 as n where false";
    for (format, expected) in [("csv", "n\n"), ("json", "[]\n"), ("jsonl", ""), ("markdown", "| n |\n| ---: |\n")] {
        assert_eq!(printed(script, format), expected);
    }
    assert!(printed(script, "table").ends_with("no rows\n"));
    assert_eq!(printed("-- nothing to do", "table"), "");
}

#[test]
fn notes_and_printed_lines_go_to_standard_error() {
    let script = "!println 'starting'; select * from values (null), (null), (1) as v(k) as t; !merge t k;";
    let outcome = Scratch::new().run(script);
    assert_eq!(outcome.rows().len(), 3);
    assert!(outcome.stderr.starts_with("starting\n") && outcome.stderr.contains("2 rows"), "{}", outcome.stderr);
}

#[test]
fn includes_start_at_the_script_and_data_at_the_working_folder() {
    let scratch = Scratch::new();
    scratch.write("jobs/main.mlsql", "\u{feff}include project.`lib.mlsql`;\r\nselect n from t;\r\n");
    scratch.write("jobs/lib.mlsql", "load json.`t.json` as t;");
    scratch.write("jobs/t.json", r#"{"n": 1}"#);
    scratch.write("t.json", r#"{"n": 2}"#);
    assert_eq!(invoke(&scratch, &["run", "jobs/main.mlsql", "--format", "jsonl"]).rows(), [json!({"n": 2})]);
}

#[test]
fn set_stands_before_the_script() {
    let script = r#"set a = "no" where type="defaultParam"; set b = "own"; select '${a}' a, '${b}' b, '${c}' c"#;
    let flags = ["--set", "A=first", "--set", r"a=x=it's\n", "--set", "b=given", "--set", "c="];
    assert_eq!(Scratch::new().run_with(script, &flags).rows(), [json!({"a": r"x=it's\n", "b": "own", "c": ""})]);
}

#[test]
fn a_wrong_command_line_exits_with_2() {
    let wrong: [&[&str]; 11] = [
        &["rnu"],
        &["run"],
        &["check"],
        &["run", "a.mlsql", "-c", "select 1"],
        &["run", "-", "--format", "yaml"],
        &["run", "-", "--threads", "0"],
        &["run", "-", "--memory-limit", "lots"],
        &["run", "-", "--memory-limit", "1KB"],
        &["run", "-", "--now", "2024-02-30"],
        &["run", "-", "--set", "name"],
        &["run", "-", "--fromat", "csv"],
    ];
    for arguments in wrong {
        let outcome = invoke(&Scratch::new(), arguments);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(2), ""), "{arguments:?}");
        assert!(outcome.stderr.contains("error"), "{arguments:?}");
    }
}

#[test]
fn sizes_are_spelled_in_the_usual_ways() {
    for size in ["2GB", "1.5g", "512MiB", "64 mb", "100000000"] {
        assert_eq!(Scratch::new().run_with("select 1 n", &["--memory-limit", size]).rows(), [json!({"n": 1})]);
    }
}

#[test]
fn a_failed_script_exits_with_1_and_shows_its_line() {
    let scratch = Scratch::new();
    scratch.write("job.mlsql", "select 1 as amount as t;\nselect amuont from t;\n");
    for command in ["run", "check"] {
        let outcome = invoke(&scratch, &[command, "job.mlsql"]);
        outcome.assert_error(&["job.mlsql:2", "select amuont from t", "`amount`"]);
        assert_eq!(outcome.stdout, "");
        invoke(&scratch, &[command, "gone.mlsql"]).assert_error(&["gone.mlsql"]);
    }
}

#[test]
fn a_late_mistake_stops_an_early_save() {
    for mistake in ["select (1", "load csv.`a` where haeder='true' as a", "!merge t", "select ${unset}", "!fi"] {
        let scratch = Scratch::new();
        let script = format!("select 1 as n as t; save t as json.`out.json`;\n{mistake};");
        scratch.run(&script).assert_error(&["standard input:2"]);
        assert_eq!(file_names(&scratch), [""; 0], "{mistake}");
    }
}

#[test]
fn deep_nesting_is_an_error_and_not_a_crash() {
    let nested = |open: &str, close: &str| format!("select {}1{}", open.repeat(5_000), close.repeat(5_000));
    for script in [nested("(", ")"), nested("abs(", ")"), nested("(select ", ")")] {
        Scratch::new().run(&script).assert_error(&["nested"]);
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for format in ["csv", "json", "jsonl", "markdown"] {
        let scratch = Scratch::new();
        let mut command = scratch.command();
        command.args(["run", "-c", &numbers(200_000), "--format", format]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let outcome = Outcome::from(child.wait_with_output().unwrap());
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""), "{format}");
    }
}

#[test]
fn the_report_counts_rows_read_written_skipped_and_bad() {
    let scratch = Scratch::new();
    scratch.write("t.csv", "s,e\n1,2\n2,3\n9,8\n1,2,3\n");
    let script = "load csv.`t.csv` where header='true' and schema='s int, e int' and badRecordsPath='bad' as t;
        !overlap t -startCol s -endCol e -invalid skip;
        save t as json.`out.json`;";
    assert_eq!(scratch.run_with(script, &["--report", "report.json"]).rows()[0]["rows"], 1);
    let report = report(&scratch);
    let statements = report["statements"].as_array().unwrap();
    assert_eq!(statements.iter().map(|statement| &statement["line"]).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(report["error"].is_null() && statements.iter().all(|statement| statement["seconds"].is_number()));
    let total = |name| statements.iter().map(|statement| statement[name].as_u64().unwrap()).sum::<u64>();
    assert_eq!(["rows_read", "rows_written", "rows_skipped", "bad_rows"].map(total), [3, 1, 1, 1], "{report}");
}

#[test]
fn a_failed_run_still_writes_its_report() {
    let scratch = Scratch::new();
    let script = "select 0 as n as t; !assert t ''':n > 0''' 'no rows today';";
    scratch.run_with(script, &["--report", "report.json"]).assert_error(&["no rows today"]);
    assert!(report(&scratch)["error"].as_str().unwrap().contains("no rows today"));
}

#[test]
fn now_sets_every_clock() {
    let script = r#"select '${yesterday}' a, '${date.minusMonths(1).toString("yyyyMMdd HH:mm")}' b,
        current_date() c, date_format(now(), 'yyyy-MM-dd HH:mm:ss') d"#;
    let expected = json!({"a": "2024-03-30", "b": "20240229 09:30", "c": "2024-03-31", "d": "2024-03-31 09:30:00"});
    assert_eq!(Scratch::new().run_with(script, &["--now", "2024-03-31T09:30:00"]).rows(), [expected]);

    let merge = "select * from values ('a', 1, 1), ('b', 2, 9) as v(src, priority, validity) as p;
        select 1 as k, src, '2024-01-01' as seen from p as t;
        !merge t k -sourceCol src -timeCol seen -policyTable p -rule priority;";
    for (now, source) in [("2024-01-02", "a"), ("2024-01-03", "b")] {
        assert_eq!(Scratch::new().run_with(merge, &["--now", now]).rows()[0]["src"], source);
    }
}

#[test]
fn today_follows_the_zone_and_wall_clock_times_do_not() {
    let query = "select '${today}' a, current_date() b, hour(now()) c, timestamp'2024-03-10 02:30:00' d";
    let row = |machine_zone, setting: &str| {
        let (scratch, script) = (Scratch::new(), format!("{setting}{query}"));
        let arguments = ["run", "-c", &script, "--format", "jsonl", "--now", "2024-01-31T20:00:00Z"];
        Outcome::from(scratch.command().env("TZ", machine_zone).args(arguments).output().unwrap()).rows()
    };
    let expected = |day, hour| [json!({"a": day, "b": day, "c": hour, "d": "2024-03-10T02:30:00"})];
    assert_eq!(row("America/New_York", ""), expected("2024-01-31", 15));
    assert_eq!(row("Asia/Shanghai", ""), expected("2024-02-01", 4));
    let setting = "set spark.sql.session.timeZone = 'Asia/Tokyo' where type='conf';";
    assert_eq!(row("America/New_York", setting), expected("2024-02-01", 5));
    Scratch::new().run(&(setting.replace("Tokyo", "Tokio") + query)).assert_error(&["time zone"]);
}

#[test]
fn an_instant_is_printed_with_an_offset() {
    let text = printed("select timestamp'2024-01-01 08:00:00+08:00' t", "csv");
    assert_eq!(text, "t\n2024-01-01T00:00:00+00:00\n");
}

#[test]
fn check_writes_nothing() {
    let scratch = Scratch::new();
    scratch.write("t.csv", "id\n1\n1,2\n");
    let script = "connect jdbc where url='jdbc:sqlite:new.db' as db;
        load csv.`t.csv` where header='true' and badRecordsPath='bad' as t;
        save overwrite t as csv.`t.csv`; save t as parquet.`out`; save t as jdbc.`db.t`;
        run command as JDBC.`db._` where `driver-statement-0`='create table u(n int)';
        !dropTable db.t; !cache t; !println 'ran';";
    let outcome = invoke(&scratch, &["check", "-c", script]);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
    assert_eq!(file_names(&scratch), ["t.csv"]);
    assert_eq!(std::fs::read_to_string(scratch.path("t.csv")).unwrap(), "id\n1\n1,2\n");
}

#[test]
fn check_lists_what_it_could_not_check() {
    let script = "select 1 as n as t; save t as json.`made.json`;
        load json.`made.json` as made;
        set column = `select 'n'` where type='sql';
        select ${column} from t as u;
        select n from t as v;";
    let outcome = invoke(&Scratch::new(), &["check", "-c", script]);
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    let is_listed = |line| outcome.stdout.contains(&format!(":{line}: not checked"));
    assert_eq!([2, 4, 5].map(is_listed), [true, true, false], "{}", outcome.stdout);
}

#[test]
fn check_finds_bad_columns_and_types_in_every_branch() {
    let scratch = Scratch::new();
    scratch.write("t.csv", "id,amount\n1,2\n");
    let mistakes = [
        ("select amuont from t as u", "`amount`"),
        ("!distinct t amuont", "`amount`"),
        ("!assert t ''':amuont > 0'''", "amount"),
        ("save t as json.`out` partitionBy amuont", "`amount`"),
        ("select array(id) + 1 from t as u", "array<string>"),
    ];
    for (mistake, word) in mistakes {
        let script = format!(
            "load csv.`t.csv` where header='true' as t;
            !if '''true'''; select id from t as t; !else;
            {mistake}; !fi;"
        );
        invoke(&scratch, &["check", "-c", &script]).assert_error(&[":3", word]);
    }
}

#[test]
fn passwords_appear_in_no_output() {
    let scripts = [
        "connect jdbc where url='jdbc:sqlite:a.db' and password='hunter2' and usr='a' as db;",
        "connect jdbc where url='jdbc:sqlite:a.db' and pasword='hunter2' as db;",
        "connect jdbc where url='jdbc:sqlite:a.db' and password='hunter2 as db;",
        "connect jdbc where url='jdbc:sqlite:a.db' and password 'hunter2' as db;",
        "connect jdbc where url='jdbc:mysq://app:hunter2@127.0.0.1/shop' as db;",
        "connect jdbc where url='jdbc:mysq://127.0.0.1/shop?user=app&password=hunter2' as db;",
        "connect jdbc where url='jdbc:mysq://app:${env.SHOP_KEY}@127.0.0.1/shop' as db;",
        "connect jdbc where url='jdbc:sqlite:a.db' and password='hunter2' as db; load jdbc.`db.gone` as t; !desc u;",
        "set key = 'hunter2'; connect jdbc where url='jdbc:sqlite:a.db' and usr='a' and password='${key}' as db;",
        "set key = 'hunter2'; connect jdbc where url='jdbc:sqlite:a.db' and password='${key}' as db; !desc u;",
    ];
    for script in scripts {
        let scratch = Scratch::new();
        for arguments in [&["run", "--report", "report.json"][..], &["check"]] {
            let mut command = scratch.command();
            command.env("SHOP_KEY", "hunter2").args(arguments).args(["-c", script]);
            let outcome = Outcome::from(command.output().unwrap());
            outcome.assert_error(&["error"]);
            let all = format!("{outcome:?}{}", report(&scratch));
            assert!(!all.contains("hunter2"), "{all}");
        }
    }
}

#[test]
fn a_long_chain_of_selects_gives_its_answer_or_is_refused() {
    let chain = |length: usize| {
        let steps = (0..length).map(|at| format!("select n + 1 as n from t{at} as t{};\n", at + 1));
        Scratch::new().run(&format!("select id as n from range(1) r as t0;\n{}", steps.collect::<String>()))
    };
    assert_eq!(chain(150).rows(), [serde_json::json!({"n": 150})]);
    chain(5000).assert_error(&["at most 4000 steps deep", "!cache"]);
}

#[test]
fn a_misspelt_setting_among_the_flags_is_an_error() {
    let outcome = Scratch::new().run_with("select 1", &["--set", "spark.sql.session.timezon=UTC"]);
    outcome.assert_error(&["did you mean `spark.sql.session.timeZone`"]);
}
