//! The prompt, and what `run` shows in a terminal.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Signal, kill_process};
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::python::{endless, spinning};
use crate::support::{Outcome, Scratch, wait_until};
use crate::terminal::{PROMPT, Terminal, WIDTH};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in:\n{text}"));
}

#[test]
fn a_session_lasts_through_errors_until_ctrl_d() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &["--set", "n=41", "--threads", "1"]);
    assert_has(&terminal.ask("select ${n} as n as t;"), &["│ 41 │", " s)\n"]);
    assert_has(&terminal.ask("select m from t;"), &["unknown column `m`", "prompt:1:8", "did you mean `n`?"]);
    assert_has(&terminal.ask("select n + 1 as m from t;"), &["│ 42 │"]);
    assert_has(&terminal.ask("!lastCommand named u;"), &["│ 42 │"]);
    assert_has(&terminal.ask("help"), &["!show et/MergeExt"]);
    let dropped = terminal.turn(|| {
        terminal.write("select 1 / 0;");
        terminal.press("C-c");
    });
    assert!(!dropped.contains("error"), "{dropped}");
    terminal.press("C-d");
    terminal.shows("exit 0, echo");
}

#[test]
fn input_runs_only_when_it_is_whole() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &["--format", "csv"]);
    let lines = ["!if '''true''';", "select 'a;", "b' || '''' /* ;", "*/ as s, 2 -- ;", "two;", "!fi; -- done"];
    let typed = terminal.turn(|| {
        for line in lines {
            terminal.write(line);
            terminal.press("Enter");
        }
    });
    assert_has(&typed, &["s,two\n\"a;\nb", "\",2\n"]);
    let pasted = terminal.ask("select 20 as n as t;\n\n\tselect n + 1 as n from t as t;\nselect n * 2 m from t;\n");
    assert_has(&pasted, &["\nm\n42\n"]);
    terminal.write("select 'typed' as a;\rselect 'ahe' || 'ad' as b;\r");
    terminal.shows("\nahead\n");
    terminal.ready();
    terminal.enter("exit");
    terminal.shows("exit 0, echo");
}

#[test]
fn words_are_coloured_by_their_kind() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &[]);
    terminal.ready();
    terminal.write("select 'from' || plain, 12");
    terminal.shows("12");
    assert_has(&terminal.coloured_screen(), &["\x1b[34mselect\x1b[", "\x1b[32m'from'\x1b[39m || plain, \x1b[33m12"]);
}

#[test]
fn tab_completes_by_the_place_in_the_statement() {
    let scratch = Scratch::new();
    scratch.write("data/all orders.csv", "Amount,unit price,数量\n1,2,3\n");
    let terminal = Terminal::start(&scratch, &["--set", "season=1"]);
    terminal.ask("load csv.`data` where header='true' as orders; select 1 as amplitude as waves;");
    let completions = [
        ("reg", "register"),
        ("select 1; load parq", "select 1; load parquet"),
        ("load csv.`data/a", "load csv.`data/all orders.csv"),
        ("load csv.`a` where header='true' and infersc", "load csv.`a` where header='true' and inferSchema"),
        ("load csv.`a` where header=\"t", "load csv.`a` where header=\"true"),
        ("save overw", "save overwrite"),
        ("save append waves as jdbc.`a.b` where idc", "save append waves as jdbc.`a.b` where idCol"),
        ("connect jdbc where properties", "connect jdbc where propertiesFile"),
        ("select * from or", "select * from orders"),
        ("select * from orders where am", "select * from orders where Amount"),
        ("select waves.a", "select waves.amplitude"),
        ("select orders.un", "select orders.`unit price`"),
        ("select 数", "select 数量"),
        ("select regexp_rep", "select regexp_replace"),
        ("select ${sea", "select ${season"),
        ("run waves as Merg", "run waves as MergeExt"),
        ("run waves as MergeExt.`` where strat", "run waves as MergeExt.`` where strategy."),
        ("!overl", "!overlap"),
        ("!merge wa", "!merge waves"),
        ("!merge waves \"am", "!merge waves \"amplitude"),
        ("!merge waves a -timec", "!merge waves a -timeCol"),
        ("!merge waves a -ties ol", "!merge waves a -ties oldest"),
        ("!show et/Expl", "!show et/ExplodeExt"),
    ];
    for (typed, completed) in completions {
        terminal.turn(|| {
            terminal.write(&format!("{typed}\t"));
            terminal.until(|screen| screen.ends_with(&format!("{PROMPT} {completed}")));
            terminal.press("C-c");
        });
    }
    terminal.write("!merge orders id -policy\t\t");
    assert_has(&terminal.shows("policyTable"), &["policySourceCol"]);
}

#[test]
fn history_outlives_the_prompt_and_holds_no_password() {
    let scratch = Scratch::new();
    let first = Terminal::start(&scratch, &[]);
    first.ask("connect jdbc where url='jdbc:mysq://app:hunter1@127.0.0.1/shop' as db;");
    first.ask("connect jdbc where url='jdbc:sqlite:a.db' and pasword='hunter2' as db;");
    first.ask("set key = 'hunter3';");
    first.ask("connect jdbc where url='jdbc:sqlite:a.db' and password='${key}' as db;");
    first.ask("select 6 *\n7 answer;");
    let (path, home) = (scratch.path(".tailrace_history"), Scratch::new());
    let history = std::fs::read_to_string(&path).unwrap();
    assert!(!history.contains("hunter"), "{history}");
    assert_has(&history, &["app:***@", "set key = '***'", "password='${key}'"]);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    home.write(".tailrace_history", history);
    let second = Terminal::start(&home, &[]);
    assert_has(&second.turn(|| ["Up", "Enter"].into_iter().for_each(|key| second.press(key))), &["│     42 │"]);
}

#[test]
fn tables_align_chinese_text_and_fit_the_screen() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &[]);
    let chinese = terminal.ask("select * from values ('上海', repeat('数据', 70)), ('Hull', 'x') as t(`城市`, s);");
    let options = terminal.ask("!show et/MergeExt;");
    for table in [&chinese, &options] {
        let lines = table.lines().filter(|line| line.starts_with(['┌', '│', '├', '└']));
        let widths: Vec<_> = lines.map(UnicodeWidthStr::width).collect();
        assert!(widths.len() > 6 && widths.iter().all(|width| *width == WIDTH), "{table}");
    }
    assert_eq!(chinese.matches('据').count(), 1 + 70);
    assert_has(&options, &["│ policyTable", "│ (example)", "!merge customers"]);
    terminal.write("数量");
    terminal.shows("> 数量");
    assert_eq!(terminal.cursor(), PROMPT.len() + 1 + 4);
}

#[test]
fn a_large_table_shows_its_first_rows_without_computing_the_rest() {
    let scratch = Scratch::new();
    scratch.write("t.csv", (0..300_000).map(|n| format!("{n}\n")).collect::<String>() + "spoilt\n");
    let terminal = Terminal::start(&scratch, &["--threads", "1"]);
    let first = terminal.ask("load csv.`t.csv` as t; select cast(_c0 as int) as n from t as t;");
    assert_has(&first, &["│ 99 │", "the first 100 rows are shown"]);
    assert_has(&terminal.ask("select sum(n) from t;"), &["error", "spoilt"]);
}

#[test]
fn ctrl_c_rolls_back_a_save_and_keeps_the_session() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &["--format", "csv"]);
    terminal.ask("connect jdbc where url='jdbc:sqlite:a.db' as db; select 7 as n as t;");
    terminal.ask(&endless(&scratch));
    for place in ["jdbc.`db.t`", "parquet.`out`"] {
        terminal.ask(&format!("save t as {place};"));
        let cancelled = terminal.turn(|| {
            terminal.enter(&format!("select spin() as n as u; save overwrite u as {place};"));
            let has_ended = spinning(&scratch);
            terminal.press("C-c");
            assert!(wait_until(has_ended));
        });
        assert_has(&cancelled, &["interrupted"]);
        let after =
            terminal.ask(&format!("save append t as {place}; load {place} as kept; select sum(n) s from kept;"));
        assert_has(&after, &["\ns\n14\n"]);
        std::fs::remove_file(scratch.path("worker")).unwrap();
    }
}

#[test]
fn a_second_ctrl_c_ends_a_statement_that_never_looks_up() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &["--threads", "1"]);
    terminal.ready();
    // This is one call of a function, which would take hours.
    terminal.enter("select levenshtein(repeat('a', 2000000 + id), repeat('b', 2000000)) as edits from range(1);");
    terminal.until(|screen| screen.ends_with('s') && !screen.ends_with(" 0s") && screen.contains(" select  "));
    terminal.press("C-c");
    terminal.shows("still stopping");
    terminal.press("C-c");
    assert_has(&terminal.shows("exit 1, echo"), &["interrupted"]);
}

#[test]
fn sigterm_ends_the_prompt_and_leaves_the_terminal_usable() {
    let scratch = Scratch::new();
    let terminal = Terminal::start(&scratch, &[]);
    terminal.ready();
    kill_process(terminal.pid(), Signal::TERM).unwrap();
    terminal.shows("exit 1, echo");
}

const STREAM: [&str; 4] = [
    "set streamName='orders';",
    "load streamJson.`in` where schema='id int' as orders;",
    "!distinct orders id;",
    "save append orders as json.`out` where checkpointLocation='state' and duration='0.1';",
];

/// Sees the status line change in its place, and stops the stream.
fn watch_stream(scratch: &Scratch, terminal: &Terminal) {
    terminal.shows("orders: batch 1, 2 rows in, 1 out");
    scratch.write("in/2.json", "{\"id\": 2}\n");
    let screen = terminal.shows("orders: batch 2, 3 rows in, 2 out");
    assert_eq!(screen.matches("orders: batch").count(), 1, "{screen}");
    terminal.press("C-c");
}

#[test]
fn a_stream_shows_its_status_until_ctrl_c() {
    for is_prompt in [false, true] {
        let (scratch, script) = (Scratch::new(), STREAM.concat());
        scratch.write("in/1.json", "{\"id\": 1}\n{\"id\": 1}\n");
        let arguments = if is_prompt { vec![] } else { vec!["run", "-c", &script] };
        let terminal = Terminal::start(&scratch, &arguments);
        if is_prompt {
            STREAM[..3].iter().for_each(|statement| assert!(!terminal.ask(statement).contains("error")));
            terminal.turn(|| {
                terminal.enter(STREAM[3]);
                watch_stream(&scratch, &terminal);
            });
            terminal.press("C-d");
        } else {
            watch_stream(&scratch, &terminal);
        }
        let screen = terminal.shows("exit 0");
        assert_eq!(screen.matches("orders: batch").count(), 1, "{screen}");
        assert_has(&screen, &["│ orders │    3 │    2 │    0 │"]);
    }
}

#[test]
fn a_long_run_shows_its_progress_and_then_clears_it() {
    let scratch = Scratch::new();
    scratch.write("t.csv", "1\n");
    let script = "register ScriptUDF.`` as held where lang='python' and dataType='string' and code='''
        import os, time
        def apply(text):
            while not os.path.exists('go'): time.sleep(0.02)
            return text''';
        load csv.`t.csv` as t; select held(_c0) as s from t as slow; save slow as json.`out.json`";
    let terminal = Terminal::start(&scratch, &["run", "-c", script]);
    let screen = terminal.shows("% read");
    assert!(screen.contains("save slow") && screen.lines().count() == 1, "{screen}");
    scratch.write("go", "");
    let screen = terminal.shows("exit 0");
    assert!(screen.starts_with('┌') && !screen.contains("save slow"), "{screen}");
}

#[test]
fn without_a_terminal_standard_input_is_a_script() {
    let scratch = Scratch::new();
    let run = |script: &str| {
        scratch.write("script", script);
        let input = std::fs::File::open(scratch.path("script")).unwrap();
        Outcome::from(scratch.command().args(["--format", "jsonl", "--set", "n=2"]).stdin(input).output().unwrap())
    };
    assert_eq!(run("select 1 as n as t;\nselect n + ${n} m from t").rows(), [json!({"m": 3})]);
    run("select 1;\nselect m").assert_error(&["standard input:2"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let scratch = Scratch::new();
    scratch.write("completions", scratch.command().args(["completions", "bash"]).output().unwrap().stdout);
    let script = r#"source completions; COMP_WORDS=(tailrace run --mem); COMP_CWORD=2
        _tailrace tailrace --mem run; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", script]).current_dir(scratch.path("")).output().unwrap();
    assert_eq!(Outcome::from(output).stdout, "--memory-limit\n");
}
