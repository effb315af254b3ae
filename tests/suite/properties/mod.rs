//! Compares each operator, on seeded random input, with a slow and plain reference.

mod distinct;
mod explode;
mod matching;
mod merge;
mod overlap;
mod script;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::Scratch;

/// Enough that a thread scatters its rows into buckets.
const MANY_ROWS: usize = 150_000;

/// Rows in a folder of JSON files, in input order.
struct Input {
    scratch: Scratch,
    rows: Vec<Value>,
    load: String,
}

impl Input {
    /// Shuffles the rows and cuts them into files of uneven size, some of which may be empty.
    fn new(rng: &mut Rng, mut rows: Vec<Value>, schema: &str) -> Self {
        rng.shuffle(&mut rows);
        let mut cuts: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(..=rows.len())).chain([0, rows.len()]).collect();
        cuts.sort();
        let scratch = Scratch::new();
        // The last file is made first, so that only its name can put it last.
        for (number, cut) in cuts.windows(2).enumerate().rev() {
            let lines: String = rows[cut[0]..cut[1]].iter().map(|row| row.to_string() + "\n").collect();
            scratch.write(&format!("in/{number}.json"), lines);
        }
        Self { scratch, rows, load: format!("load json.`in` where schema=\"{schema}\" as t;") }
    }

    /// `script`, which reads the table `t`, must give `expected` on one thread and on several.
    fn check(&self, seed: u64, script: &str, expected: &[Value]) {
        let expected = sorted(expected.iter().map(Value::to_string));
        for threads in ["1", "4"] {
            self.compare(seed, script, &["--threads", threads], &expected);
        }
    }

    /// Pads the text column `k` while the script runs, so that the rows cannot fit in little memory.
    fn padded(&self, script: &str, expected: &[Value]) -> String {
        let with_key = |row: &Value, key: &str| {
            let names = row.as_object().unwrap().keys();
            let list: Vec<_> =
                names.map(|name| if name == "k" { format!("{key} as k") } else { name.clone() }).collect();
            format!("select {} from t as t;", list.join(", "))
        };
        let pad = with_key(&self.rows[0], "concat(repeat('x', 200), k)");
        format!("{pad}\n{script}\n{}", with_key(&expected[0], "substr(k, 201)"))
    }

    /// Gives the expected rows with too little memory.
    fn check_spilled(&self, seed: u64, script: &str, expected: &[Value]) {
        let script = self.padded(script, expected);
        let expected = sorted(expected.iter().map(Value::to_string));
        for threads in ["1", "4"] {
            self.compare(seed, &script, &["--threads", threads, "--memory-limit", "16MB"], &expected);
        }
    }

    fn compare(&self, seed: u64, script: &str, flags: &[&str], expected: &[String]) {
        let script = format!("{}\n{script}", self.load);
        let outcome = self.scratch.run_with(&script, flags);
        assert_eq!(outcome.status, Some(0), "seed {seed}, {flags:?}\n{script}\n{}", outcome.stderr);
        let got = sorted(outcome.stdout.lines().map(str::to_owned));
        assert!(
            got == expected,
            "seed {seed}, {flags:?}\n{script}\n{} rows for {}\nmissing:\n{}\nunexpected:\n{}",
            got.len(),
            expected.len(),
            first_absent(expected, &got),
            first_absent(&got, expected),
        );
    }
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort_unstable();
    lines
}

fn first_absent(lines: &[String], from: &[String]) -> String {
    lines.iter().filter(|line| from.binary_search(line).is_err()).take(4).cloned().collect::<Vec<_>>().join("\n")
}

/// An extension's options, written in any of its three forms. Each leaves its result in `t`.
fn call(rng: &mut Rng, name: &str, options: &[(String, String)]) -> String {
    let pairs: Vec<_> = options.iter().map(|(key, value)| format!("`{key}`='''{value}'''")).collect();
    let clause = if pairs.is_empty() { String::new() } else { format!("where {}", pairs.join(" and ")) };
    let flags: String = options.iter().map(|(key, value)| format!(" -{key} '''{value}'''")).collect();
    let statement = match rng.u8(..3) {
        0 => format!("run t as {name}Ext.`` {clause} as t"),
        1 => format!("register {name}Ext.`t` as unused {clause}"),
        _ => format!("!{} t{flags}", name.to_lowercase()),
    };
    format!("{statement};\nselect * from t as t;")
}

fn option(key: impl ToString, value: impl ToString) -> (String, String) {
    (key.to_string(), value.to_string())
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// The value, or null one time in five.
fn or_null(rng: &mut Rng, value: impl FnOnce(&mut Rng) -> Value) -> Value {
    if rng.u8(..5) == 0 { Value::Null } else { value(rng) }
}

fn text(rng: &mut Rng, choices: &[&str]) -> Value {
    or_null(rng, |rng| pick(rng, choices).into())
}

fn number(rng: &mut Rng, below: i64) -> Value {
    or_null(rng, |rng| rng.i64(-1..below).into())
}

/// A key for a large input. With `is_hot`, more than half of the rows share one.
fn large_key(rng: &mut Rng, is_hot: bool) -> Value {
    if is_hot && rng.u8(..10) < 6 { json!("hot") } else { json!(format!("k{}", rng.u32(..10_000))) }
}

/// Rows with the same `keys`, each group in input order.
fn groups<'a>(rows: impl IntoIterator<Item = &'a Value>, keys: &[&str]) -> Vec<Vec<&'a Value>> {
    let mut groups = BTreeMap::<Vec<_>, Vec<_>>::new();
    for row in rows {
        groups.entry(keys.iter().map(|key| (row[key].as_str(), row[key].as_i64())).collect()).or_default().push(row);
    }
    groups.into_values().collect()
}

fn nulls_last(a: &Value, b: &Value, order: impl Fn(&Value, &Value) -> Ordering) -> Ordering {
    if a.is_null() || b.is_null() { a.is_null().cmp(&b.is_null()) } else { order(a, b) }
}

fn plain_order(a: &Value, b: &Value) -> Ordering {
    (a.as_i64(), a.as_str()).cmp(&(b.as_i64(), b.as_str()))
}

/// Text that spells a number sorts as that number, before other text.
fn spelled_order(a: &Value, b: &Value) -> Ordering {
    let spelled = |value: &Value| value.as_str().and_then(|text| text.parse::<f64>().ok());
    match (spelled(a), spelled(b)) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (None, None) => plain_order(a, b),
        (a, b) => a.is_none().cmp(&b.is_none()),
    }
}

/// By values, left to right, ascending, nulls last.
fn row_order(a: &Value, b: &Value) -> Ordering {
    let pairs = a.as_object().unwrap().values().zip(b.as_object().unwrap().values());
    pairs.map(|(a, b)| nulls_last(a, b, plain_order)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
