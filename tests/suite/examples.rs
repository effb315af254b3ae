//! Runs the scripts under `examples/`, and the SQL in the README and the docs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Outcome, Scratch, project_path};

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// The files below a folder, as paths from `root`, but for what examples write.
fn sources(root: &Path, folder: &Path) -> Vec<String> {
    let below = |path: PathBuf| match path.is_dir() {
        true if path.ends_with("out") => Vec::new(),
        true => sources(root, &path),
        false => vec![path.strip_prefix(root).unwrap().to_str().unwrap().to_owned()],
    };
    let mut files: Vec<_> = entries(folder).flat_map(below).collect();
    files.sort();
    files
}

fn example_files() -> Vec<String> {
    sources(&project_path(""), &project_path("examples"))
}

fn with_examples() -> Scratch {
    let scratch = Scratch::new();
    example_files().iter().for_each(|file| scratch.write(file, fs::read(project_path(file)).unwrap()));
    scratch
}

fn tailrace(scratch: &Scratch, arguments: &[&str]) -> Outcome {
    scratch.command().args(arguments).output().unwrap().into()
}

fn expected_rows(example: &str, is_first_run: bool) -> Value {
    let day = |time| format!("2024-03-01T{time}:00");
    let island = |fleet, start, end, peak, peak_at, intervals| {
        json!({
            "fleet": fleet, "island_start": day(start), "island_end": day(end),
            "peak": peak, "peak_at": day(peak_at), "intervals": intervals,
        })
    };
    let customer = |id, source, updated, email, phone: Option<&str>, city| {
        json!({
            "id": id, "source": source, "updated": updated, "email": email, "phone": phone, "city": city,
        })
    };
    match example {
        "retail" => json!([
            customer("c1", "crm", "2024-01-10", "c1@example.com", Some("555-0101"), "Leeds"),
            customer("c2", "store", "2024-05-28", "c2.old@example.com", Some("555-0202"), "Derby"),
            customer("c3", "web", "2024-04-02", "c3@example.com", None, "Hull"),
        ]),
        // Parsed, so that the decimals keep their trailing zeros as the output's do.
        "members" => serde_json::from_str(
            r#"[{"m_id": "member_2", "user": "account_b", "duration": 45, "salary": 4450.50},
                {"m_id": "member_3", "user": "account_c", "duration": 60, "salary": 5350.00}]"#,
        )
        .unwrap(),
        "people" => json!([
            {"entity": "crm-1", "given": "Martha", "email": "Martha@example.com", "phone": "555-0101"},
            {"entity": "crm-2", "given": "Jonathan", "email": "jh@example.com", "phone": "555-0102"},
            {"entity": "store-3", "given": "Omar", "email": null, "phone": "555-0104"},
            {"entity": "web-2", "given": "Alice", "email": "alice@example.com", "phone": "555-0103"},
        ]),
        "taxi" => json!([
            island("green", "08:00", "08:45", 3, "08:15", 3),
            island("green", "10:00", "10:25", 1, "10:00", 1),
            island("yellow", "08:05", "09:00", 2, "08:40", 2),
        ]),
        "distinct" => json!([
            {"order_id": 1, "status": "shipped", "updated": "2024-03-02T14:00:00"},
            {"order_id": 2, "status": "cancelled", "updated": "2024-03-01T11:00:00"},
            {"order_id": 3, "status": "placed", "updated": "2024-03-02T16:30:00"},
        ]),
        "stream" if is_first_run => json!([{"stream": "orders", "read": 8, "rows": 5, "late": 1}]),
        "stream" => json!([{"stream": "orders", "read": 0, "rows": 0, "late": 0}]),
        "xml" => json!([
            {"id": "r1", "status": "ok", "n": 1, "number": "0042"},
            {"id": "r1", "status": "ok", "n": 2, "number": "0117"},
            {"id": "r2", "status": "ok", "n": 1, "number": "0230"},
            {"id": "r3", "status": "empty", "n": null, "number": null},
        ]),
        _ => panic!("give the rows that the example `{example}` must print"),
    }
}

#[test]
fn every_example_gives_its_rows_twice_and_writes_only_in_its_own_folder() {
    for folder in entries(&project_path("examples")).filter(|path| path.is_dir()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let (scratch, script) = (with_examples(), format!("examples/{name}/{name}.mlsql"));
        let checked = tailrace(&scratch, &["check", &script]);
        assert_eq!(checked.status, Some(0), "{}", checked.stderr);
        for is_first_run in [true, false] {
            let rows = tailrace(&scratch, &["run", &script, "--until-idle", "--format", "jsonl"]).rows();
            assert_eq!(Value::from(rows), expected_rows(name, is_first_run), "{name}");
        }
        fs::remove_dir_all(scratch.path(&format!("examples/{name}/out"))).unwrap();
        assert_eq!(sources(&scratch.path(""), &scratch.path("")), example_files(), "{name}");
    }
}

struct Block<'a> {
    line: usize,
    language: &'a str,
    text: String,
}

impl Block<'_> {
    fn is_table(&self) -> bool {
        self.language == "text" && self.text.starts_with('┌')
    }
}

fn fenced_blocks(page: &str) -> Vec<Block<'_>> {
    let (mut lines, mut blocks) = (page.lines().zip(1..), Vec::new());
    while let Some((language, line)) = lines.find_map(|(text, line)| Some((text.strip_prefix("```")?, line))) {
        let inside = lines.by_ref().map(|(text, _)| text).take_while(|text| *text != "```");
        blocks.push(Block { line, language, text: inside.flat_map(|text| [text, "\n"]).collect() });
    }
    blocks
}

/// A page's `sql` blocks make one script, which is run afresh up to each block. A table that follows is its output.
#[test]
fn the_sql_in_the_docs_runs_and_prints_what_they_show() {
    let pages = entries(&project_path("docs")).filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let mut tables = 0;
    for path in pages.chain([project_path("README.md")]) {
        let page = fs::read_to_string(&path).unwrap();
        let (mut script, mut printed) = (String::new(), None);
        for block in fenced_blocks(&page) {
            let place = format!("{}:{}", path.display(), block.line);
            if block.language == "sql" {
                script += &block.text;
                let outcome = tailrace(&with_examples(), &["run", "--until-idle", "-c", &script]);
                assert_eq!(outcome.status, Some(0), "{place}\n{}", outcome.stderr);
                printed = Some(outcome.stdout);
            } else if block.is_table() {
                let printed = printed.take().unwrap_or_else(|| panic!("{place}: this table follows no script"));
                assert!(printed == block.text, "{place}: the script prints\n{printed}");
                tables += 1;
            }
        }
    }
    assert!(tables > 0, "no output was compared");
}

/// Runs the first `count` shell blocks of a page, after `before`, with `tailrace` on the `PATH`.
fn run_commands(page: &str, count: usize, before: &str, change: impl Fn(String) -> String) -> Outcome {
    let (page, scratch) = (fs::read_to_string(project_path(page)).unwrap(), with_examples());
    let blocks = fenced_blocks(&page);
    let of = |language| blocks.iter().filter(move |block| block.language == language).map(|block| block.text.as_str());
    scratch.write("tutorial.mlsql", of("sql").collect::<String>());
    scratch.write("job.mlsql", "select 1 as n;");
    let commands = change(of("sh").take(count).collect());
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-e", "-c", &format!("{before}\n{commands}")]).current_dir(scratch.path("")).env("PATH", path);
    let outcome = Outcome::from(shell.output().unwrap());
    assert_eq!(outcome.status, Some(0), "{commands}\n{}", outcome.stderr);
    outcome
}

#[test]
fn the_commands_in_the_docs_run() {
    for page in ["docs/command-line.md", "docs/tutorial.md"] {
        assert!(run_commands(page, usize::MAX, "", |commands| commands).stdout.contains("no errors found"));
    }
    let address = crate::s3::server::free_address();
    let on_free_port = |commands: String| {
        let commands = commands.replace("scheduler &", "scheduler --listen 127.0.0.1:50050 &");
        commands.replace("127.0.0.1:50050", &address)
    };
    let outcome = run_commands("docs/cluster.md", 1, "trap 'kill $(jobs -p)' EXIT", on_free_port);
    assert!(outcome.stdout.contains("yellow") && outcome.stderr.contains("joined"), "{outcome:?}");
}

#[test]
fn the_rust_in_the_docs_is_that_of_the_examples() {
    let read = |path| fs::read_to_string(project_path(path)).unwrap();
    let (page, programs) = (read("docs/rust-api.md"), read("examples/query.rs") + &read("examples/extension.rs"));
    let blocks: Vec<_> = fenced_blocks(&page).into_iter().filter(|block| block.language == "rust").collect();
    assert!(!blocks.is_empty());
    blocks.iter().for_each(|block| assert!(programs.contains(&block.text), "line {}", block.line));
}
