use std::cmp::Reverse;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Input, MANY_ROWS, call, groups, large_key, number, option, or_null, pick, row_order, spelled_order, text};

const COLUMNS: [&str; 5] = ["j", "a", "b", "c", "n"];
const TEXTS: [&str; 13] =
    ["", "  ", "NULL", "null", "n/a", "9", "10", "10.0", "-3", "x", "Y", "数量", "a value of more than twelve bytes"];
const SOURCES: [&str; 4] = ["crm", "web", "fax", "app"];
const STRATEGIES: [&str; 9] = ["best", "newest", "oldest", "frequent", "longest", "min", "max", "collect", "winner"];
const FOR_EVER: i64 = i64::MAX;

#[derive(Clone, Copy)]
struct Terms {
    priority: i64,
    validity: Option<i64>,
}

/// One choice of options. Times are days of January 2024.
struct Merge {
    keys: Vec<&'static str>,
    has_time: bool,
    /// The terms of each of `SOURCES`. The last are the defaults, and are not in the table.
    policy: Option<[Terms; 4]>,
    as_of: i64,
    rule: &'static str,
    ties: &'static str,
    blanks: Option<&'static [&'static str]>,
    blanks_of_a: Option<&'static [&'static str]>,
    strategies: Vec<(&'static str, &'static str)>,
    group: &'static [&'static str],
    has_lineage: bool,
}

impl Merge {
    fn random(rng: &mut Rng) -> Self {
        let has_time = rng.u8(..6) > 0;
        let terms = |rng: &mut Rng| Terms {
            priority: pick(rng, &[1, 2, 10]),
            validity: pick(rng, &[None, Some(0), Some(2), Some(3), Some(10)]).filter(|_| has_time),
        };
        let policy = (rng.u8(..5) > 0).then(|| std::array::from_fn(|_| terms(rng)));
        let group = pick::<&[&str]>(rng, &[&[], &[], &["b", "c"], &["a", "n"]]);
        let mut strategies = ["a", "b", "c"].map(|column| (column, pick(rng, &STRATEGIES))).to_vec();
        strategies.push(("n", pick(rng, &["sum", "sum", "min", "max", "frequent", "collect", "newest"])));
        strategies
            .retain(|(column, name)| !group.contains(column) && (has_time || !["newest", "oldest"].contains(name)));
        Self {
            keys: if rng.bool() { vec!["k"] } else { vec!["k", "j"] },
            has_time,
            policy,
            as_of: rng.i64(1..12),
            rule: pick(rng, &["expiry", "priority"]),
            ties: pick(rng, &["newest", "oldest"]),
            blanks: pick::<Option<&[&str]>>(rng, &[None, None, Some(&["", "n/a"])]),
            blanks_of_a: pick::<Option<&[&str]>>(rng, &[None, None, Some(&[]), Some(&["x", "9"])]),
            strategies,
            group,
            has_lineage: has_time && policy.is_some() && rng.bool(),
        }
    }

    fn script(&self, rng: &mut Rng) -> String {
        let mut options =
            vec![option("keys", self.keys.join(",")), option("rule", self.rule), option("ties", self.ties)];
        let mut script = String::new();
        if let Some([listed @ .., default]) = self.policy {
            let quote = pick(rng, &["", "'"]);
            let row = |(source, terms): (&&str, Terms)| {
                let validity =
                    terms.validity.map_or("cast(null as int)".into(), |days| format!("{quote}{days}{quote}"));
                let validity = if quote.is_empty() { validity } else { validity.replace("int", "string") };
                format!("('{source}', {quote}{}{quote}, {validity})", terms.priority)
            };
            let rows = SOURCES.iter().zip(listed).map(row).collect::<Vec<_>>().join(", ");
            let names = pick(rng, &[["src", "priority", "validity"], ["origin", "place", "days"]]);
            let kept = names[..if self.has_time { 3 } else { 2 }].join(", ");
            script = format!("select {kept} from values {rows} as p({}) as policy;\n", names.join(", "));
            if names[0] != "src" {
                options.extend([option("policySourceCol", names[0]), option("priorityCol", names[1])]);
                options.extend(self.has_time.then(|| option("validityCol", names[2])));
            }
            options.extend([option("sourceCol", "src"), option("policyTable", "policy")]);
            options.push(option("defaultPriority", default.priority));
            options.extend(default.validity.map(|days| option("defaultValidity", days)));
        }
        if self.has_time {
            options.extend([option("timeCol", "seen"), option("asOf", format!("2024-01-{:02}", self.as_of))]);
        }
        options.extend(self.blanks.map(|list| option("blanks", json!(list))));
        options.extend(self.blanks_of_a.map(|list| option("blanks.a", json!(list))));
        options.extend(self.strategies.iter().map(|(column, name)| option(format!("strategy.{column}"), name)));
        options.extend((!self.group.is_empty()).then(|| option("group.together", self.group.join(","))));
        options.extend(self.has_lineage.then(|| option("lineageCol", "lineage")));
        script + &call(rng, "Merge", &options)
    }

    fn is_blank(&self, row: &Value, column: &str) -> bool {
        let list = self.blanks_of_a.filter(|_| column == "a").or(self.blanks);
        match (&row[column], list) {
            (Value::String(text), Some(list)) => list.contains(&text.as_str()),
            (Value::String(text), None) => text.trim().is_empty() || text.eq_ignore_ascii_case("null"),
            (value, _) => value.is_null(),
        }
    }

    fn day(&self, row: &Value) -> Option<i64> {
        row["seen"].as_str().filter(|_| self.has_time)?.get(8..10)?.parse().ok()
    }

    /// Smaller is better.
    fn rank(&self, row: &Value) -> impl Ord + use<> {
        let source = SOURCES.iter().position(|source| row["src"] == *source).unwrap();
        let terms = self.policy.map_or(Terms { priority: 0, validity: None }, |policy| policy[source]);
        let day = self.day(row);
        let expiry = day.map(|day| terms.validity.map_or(FOR_EVER, |days| day + days));
        let valid_until = expiry.filter(|expiry| *expiry >= self.as_of);
        let age = day.map(|day| if self.ties == "newest" { -day } else { day });
        let expiry = Reverse(valid_until.filter(|_| self.rule == "expiry"));
        (valid_until.is_none(), expiry, terms.priority, day.is_none(), age)
    }

    /// The column's value, and the record that supplied it.
    fn choose<'a>(&self, ranked: &[&'a Value], column: &str) -> (Value, Option<&'a Value>) {
        let together = if self.group.contains(&column) { self.group } else { &[column][..] };
        let is_filled = |row: &&Value| together.iter().any(|column| !self.is_blank(row, column));
        let filled: Vec<_> = ranked.iter().copied().filter(is_filled).collect();
        let mut rows = filled.iter().copied();
        // The column `b` has no words, so `n/a` is a missing number there.
        let is_missing = |row: &Value| column == "b" && row[column] == "n/a";
        let missing_last = |a: &Value, b: &Value| is_missing(a).cmp(&is_missing(b));
        let chosen = match self.strategies.iter().find(|(own, _)| *own == column).map_or("best", |(_, name)| name) {
            "sum" => return (json!(rows.map(|row| row[column].as_i64().unwrap()).reduce(|a, b| a + b)), None),
            "collect" => return (rows.map(|row| row[column].clone()).collect(), None),
            "winner" => None,
            "newest" => rows.min_by_key(|row| Reverse(self.day(row))),
            "oldest" => rows.min_by_key(|row| self.day(row).unwrap_or(FOR_EVER)),
            "frequent" => groups(rows, &[column])
                .into_iter()
                .min_by_key(|same| (Reverse(same.len()), ranked.iter().position(|row| std::ptr::eq(*row, same[0]))))
                .map(|same| same[0]),
            "longest" => rows.min_by_key(|row| Reverse(row[column].as_str().unwrap().chars().count())),
            "min" => rows.min_by(|a, b| missing_last(a, b).then(spelled_order(&a[column], &b[column]))),
            "max" => rows.min_by(|a, b| missing_last(a, b).then(spelled_order(&b[column], &a[column]))),
            _ => rows.next(),
        };
        let record = chosen.unwrap_or(ranked[0]);
        (record[column].clone(), Some(record))
    }

    fn golden(&self, records: Vec<&Value>) -> Value {
        let mut records: Vec<_> = records.into_iter().map(|row| (self.rank(row), row)).collect();
        records.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| row_order(a.1, b.1)));
        let ranked: Vec<_> = records.into_iter().map(|(_, row)| row).collect();
        let (mut golden, mut lineage) = (ranked[0].clone(), json!({}));
        // A time column that is not named as one is merged like any other.
        let columns = COLUMNS.into_iter().chain((!self.has_time).then_some("seen"));
        for column in columns.filter(|column| !self.keys.contains(column)) {
            let (value, record) = self.choose(&ranked, column);
            golden[column] = value;
            lineage[column] = json!(record.map(|row| json!({"source": row["src"], "time": row["seen"]})));
        }
        if self.has_lineage {
            golden["lineage"] = lineage;
        }
        golden
    }

    fn reference(&self, rows: &[Value]) -> Vec<Value> {
        let (keyless, keyed): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| self.keys.iter().any(|key| self.is_blank(row, key)));
        let groups = groups(keyed, &self.keys).into_iter().chain(keyless.into_iter().map(|row| vec![row]));
        groups.map(|records| self.golden(records)).collect()
    }
}

fn input(rng: &mut Rng, count: usize, key: impl Fn(&mut Rng) -> Value) -> Input {
    let (kind, clock) = pick(rng, &[("string", ""), ("date", ""), ("timestamp_ntz", "T00:00:00")]);
    let seen = |rng: &mut Rng| match rng.u8(..7) {
        0 if kind == "string" => json!(""),
        day => json!(format!("2024-01-{:02}{clock}", day + 1)),
    };
    let row = |_| {
        json!({
            "k": key(rng), "j": number(rng, 1), "a": text(rng, &TEXTS), "src": pick(rng, &SOURCES),
            "b": text(rng, &TEXTS[..6]), "seen": or_null(rng, seen), "c": text(rng, &TEXTS[5..]), "n": number(rng, 4),
        })
    };
    let rows = (0..count).map(row).collect();
    Input::new(
        rng,
        rows,
        &format!("k string, j bigint, a string, src string, b string, seen {kind}, c string, n bigint"),
    )
}

#[test]
fn each_key_gets_its_golden_record() {
    for seed in 0..48 {
        let rng = &mut Rng::with_seed(seed);
        let key = |rng: &mut Rng| match rng.u8(..15) {
            0 => text(rng, &TEXTS[..5]),
            _ => json!(format!("k{}", rng.u8(..30))),
        };
        let (input, merge) = (input(rng, 160, key), Merge::random(rng));
        input.check(seed, &merge.script(rng), &merge.reference(&input.rows));
    }
}

fn check_many_rows(seed: u64, is_hot: bool, strategies: Vec<(&'static str, &'static str)>) {
    let rng = &mut Rng::with_seed(seed);
    let input = input(rng, MANY_ROWS, |rng| large_key(rng, is_hot));
    let policy = [(1, Some(2)), (2, Some(10)), (10, None), (2, Some(3))];
    let merge = Merge {
        keys: vec!["k"],
        has_time: true,
        policy: Some(policy.map(|(priority, validity)| Terms { priority, validity })),
        strategies,
        group: &[],
        has_lineage: false,
        ..Merge::random(rng)
    };
    let (script, expected) = (merge.script(rng), merge.reference(&input.rows));
    input.check(seed, &script, &expected);
    input.check_spilled(seed, &script, &expected);
}

#[test]
fn many_rows() {
    check_many_rows(1, false, vec![("b", "collect")]);
}

#[test]
fn many_rows_with_a_hot_key() {
    check_many_rows(2, true, vec![("a", "frequent"), ("n", "sum")]);
}
