use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Input, MANY_ROWS, call, number, option, or_null, text};

const SCHEMA: &str = "id bigint, k string, phone bigint, name string, n bigint";
const RULES: &str = "lower(k); phone, name; name where a.n = b.n + 3";
const PLACEHOLDER: &str = "none@example.com";

fn record(rng: &mut Rng, id: i64) -> Value {
    let email = |rng: &mut Rng| match rng.u8(..8) {
        0 => text(rng, &["", "  ", PLACEHOLDER]),
        _ => json!(format!("{}{}@a long host.example", rng.choice(["p", "P"]).unwrap(), rng.u8(..60))),
    };
    let name = text(rng, &["ann", "bo", "cy", "null", " ", "键"]);
    json!({"id": id, "k": or_null(rng, email), "phone": number(rng, 12), "name": name, "n": number(rng, 25)})
}

/// Returns the numbers of the rules that link two records.
fn linking_rules(a: &Value, b: &Value) -> Vec<usize> {
    let filled = |value: &Value| {
        value.as_str().filter(|text| !text.trim().is_empty() && *text != PLACEHOLDER).map(str::to_owned)
    };
    let email = |row: &Value| filled(&row["k"]).map(|text| text.to_lowercase());
    let same_name = filled(&a["name"]).is_some() && a["name"] == b["name"];
    let holds = [
        email(a).is_some() && email(a) == email(b),
        same_name && !a["phone"].is_null() && a["phone"] == b["phone"],
        same_name && a["n"].as_i64().zip(b["n"].as_i64()).is_some_and(|(a, b)| (a - b).abs() == 3),
    ];
    (1..=3).filter(|number| holds[number - 1]).collect()
}

fn id(row: &Value) -> i64 {
    row["id"].as_i64().unwrap()
}

/// Compares every pair, and spreads the least id along the links until nothing changes.
fn reference(rows: &[Value], previous: &[Value]) -> Vec<Value> {
    let mut least: BTreeMap<_, _> = rows.iter().map(|row| (id(row), id(row))).collect();
    let pairs = || rows.iter().flat_map(|a| rows.iter().map(move |b| (a, b))).filter(|(a, b)| id(a) != id(b));
    let links: Vec<_> = pairs().filter(|(a, b)| !linking_rules(a, b).is_empty()).map(|(a, b)| (id(a), id(b))).collect();
    while let Some((a, b)) = links.iter().find(|(a, b)| least[a] > least[b]) {
        least.insert(*a, least[b]);
    }
    let heir = |old_id: i64| {
        let members = previous.iter().filter(|row| row["entity"] == old_id);
        let entities: Vec<i64> = members.filter_map(|row| least.get(&id(row)).copied()).collect();
        let count = |entity: &i64| entities.iter().filter(|own| *own == entity).count();
        least.get(&old_id).or(entities.iter().max_by_key(|entity| (count(entity), -**entity))).copied()
    };
    let complete = |row: &Value| {
        let own = least[&id(row)];
        let inherited =
            previous.iter().map(|old| old["entity"].as_i64().unwrap()).filter(|old| heir(*old) == Some(own));
        let mut rules: Vec<_> =
            rows.iter().filter(|other| id(other) != id(row)).flat_map(|other| linking_rules(row, other)).collect();
        rules.sort_unstable();
        rules.dedup();
        let mut row = row.clone();
        row["entity"] = json!(inherited.min().unwrap_or(own));
        row["rules"] = json!(rules);
        row
    };
    rows.iter().map(complete).collect()
}

#[test]
fn entities_are_those_of_a_search_over_all_pairs_from_run_to_run() {
    for seed in 0..25 {
        let rng = &mut Rng::with_seed(seed);
        let mut rows: Vec<_> = (0..rng.i64(0..60)).map(|id| record(rng, id * 3)).collect();
        let mut previous = Vec::new();
        for run in 0..2 {
            let input = Input::new(rng, rows.clone(), SCHEMA);
            let blanks = format!(r#"["{PLACEHOLDER}"]"#);
            let mut options = vec![
                option("rules", RULES),
                option("idCol", "id"),
                option("ruleCol", "rules"),
                option("blanks", blanks),
            ];
            input.scratch.write("previous.json", previous.iter().map(|row| format!("{row}\n")).collect::<String>());
            options.extend((run > 0).then(|| option("previousTable", "earlier")));
            let load = r#"load json.`previous.json` where schema="id bigint, entity bigint" as earlier;"#;
            previous = reference(&rows, &previous);
            input.check(seed, &format!("{load} {}", call(rng, "Match", &options)), &previous);
            // Records go, which splits entities, and new ones come, which join some.
            rows.retain(|_| rng.u8(..3) > 0);
            rows.extend((0..rng.i64(0..15)).map(|id| record(rng, id * 3 + 1)));
        }
    }
}

#[test]
fn long_chains_are_followed_on_any_threads_and_with_little_memory() {
    const CHAIN: usize = 10_000;
    let row = |id: usize| {
        // Neighbours share `k` and `phone` in turn, and no value crosses the end of a chain.
        json!({"id": id, "k": format!("k{}", id / 2), "phone": id / CHAIN * CHAIN + (id % CHAIN).div_ceil(2)})
    };
    let rows: Vec<_> = (0..MANY_ROWS).map(row).collect();
    let with_entity = |mut row: Value| {
        row["entity"] = json!(id(&row) as usize / CHAIN * CHAIN);
        row
    };
    let expected: Vec<_> = rows.iter().cloned().map(with_entity).collect();
    let input = Input::new(&mut Rng::with_seed(1), rows, "id bigint, k string, phone bigint");
    let script = r#"!match t "k; phone where a.id < b.id" -idCol id; select * from t as t;"#;
    input.check(1, script, &expected);
    input.check_spilled(1, script, &expected);
}
