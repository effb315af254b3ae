use std::cmp::Ordering;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Input, MANY_ROWS, call, groups, large_key, nulls_last, number, option, pick, row_order, spelled_order, text,
};

const SCHEMA: &str = "k string, j bigint, o string, n bigint";
const KEYS: [&str; 7] =
    ["a", "A", "a ", "", "键", "a key of more than twelve bytes", "a key of more than twelve bites"];
const ORDERED: [&str; 9] = ["9", "10", "10.0", "-3", "0.5", "007", "", "x", "Y"];

/// What stands between the load and the operator.
#[derive(Clone, Copy)]
enum Before {
    Nothing,
    Filter,
    Sort,
    Union,
    Grouping,
}

impl Before {
    fn script(self) -> &'static str {
        match self {
            Self::Nothing => "",
            Self::Filter => "select k, j, o, n + 0 as n from t where n % 3 <> 0 as t;",
            Self::Sort => "select * from t order by n desc as t;",
            Self::Union => "select * from t where n % 2 = 1 union all select * from t where n % 2 = 0 as t;",
            Self::Grouping => "select k, j, o, n from t group by k, j, o, n as t;",
        }
    }

    /// The rows, in the order in which ties are decided.
    fn apply(self, rows: &[Value]) -> Vec<&Value> {
        let mut rows: Vec<_> = rows.iter().collect();
        let n = |row: &Value| row["n"].as_i64().unwrap();
        match self {
            Self::Nothing => {}
            Self::Filter => rows.retain(|row| n(row) % 3 != 0),
            Self::Sort => rows.sort_by_key(|row| -n(row)),
            Self::Union => rows.sort_by_key(|row| n(row) % 2 == 0),
            Self::Grouping => rows.sort_by(|a, b| row_order(a, b)),
        }
        rows
    }
}

fn reference(rows: Vec<&Value>, keys: &[&str], order_by: &[&str]) -> Vec<Value> {
    let by_term = |term: &str, a: &Value, b: &Value| {
        let (name, direction) = term.split_once(' ').unwrap_or((term, "asc"));
        let unless_blank = |value: &Value| if value == "" { Value::Null } else { value.clone() };
        nulls_last(&unless_blank(&a[name]), &unless_blank(&b[name]), |a, b| {
            if direction == "asc" { spelled_order(a, b) } else { spelled_order(b, a) }
        })
    };
    let order = |a: &&Value, b: &&Value| {
        order_by.iter().fold(Ordering::Equal, |order, term| order.then_with(|| by_term(term, a, b)))
    };
    groups(rows, keys).into_iter().map(|group| group.into_iter().min_by(order).unwrap().clone()).collect()
}

fn case(rng: &mut Rng, input: &Input, before: Before, keys: &[&str], order_by: &[&str]) -> (String, Vec<Value>) {
    let mut options = vec![option("columns", keys.join(",")), option("orderBy", order_by.join(", "))];
    options.retain(|(_, value)| !value.is_empty());
    let script = format!("{}\n{}", before.script(), call(rng, "Distinct", &options));
    (script, reference(before.apply(&input.rows), keys, order_by))
}

fn input(rng: &mut Rng, count: usize, key: impl Fn(&mut Rng) -> Value) -> Input {
    let rows = (0..count).map(|n| json!({"k": key(rng), "j": number(rng, 2), "o": text(rng, &ORDERED), "n": n}));
    let rows = rows.collect();
    Input::new(rng, rows, SCHEMA)
}

#[test]
fn the_first_row_of_each_key_stays() {
    let befores = [Before::Nothing, Before::Filter, Before::Sort, Before::Union, Before::Grouping];
    for (seed, before) in (0..25).zip(befores.into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let input = input(rng, 200, |rng| text(rng, &KEYS));
        let keys = pick::<&[&str]>(rng, &[&["k"], &["j"], &["k", "j"], &["o", "j", "k"]]);
        let order_by = pick::<&[&str]>(rng, &[&[], &[], &["o"], &["o desc"], &["j desc", "o asc"], &["k", "j"]]);
        let (script, expected) = case(rng, &input, before, keys, order_by);
        input.check(seed, &script, &expected);
    }
}

#[test]
fn without_columns_the_whole_row_is_the_key() {
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let rows = (0..300).map(|_| json!({"k": text(rng, &KEYS), "j": number(rng, 2), "o": text(rng, &KEYS)}));
        let rows = rows.collect();
        let input = Input::new(rng, rows, "k string, j bigint, o string");
        let expected = reference(input.rows.iter().collect(), &["k", "j", "o"], &[]);
        input.check(seed, &call(rng, "Distinct", &[]), &expected);
    }
}

#[test]
fn many_rows_keep_their_input_order() {
    let rng = &mut Rng::with_seed(1);
    let input = input(rng, MANY_ROWS, |rng| large_key(rng, false));
    for before in [Before::Nothing, Before::Sort] {
        let (script, expected) = case(rng, &input, before, &["k", "j"], &[]);
        input.check(1, &script, &expected);
        input.check_spilled(1, &script, &expected);
    }
}

#[test]
fn many_rows_with_a_hot_key() {
    let rng = &mut Rng::with_seed(2);
    let input = input(rng, MANY_ROWS, |rng| large_key(rng, true));
    let (script, expected) = case(rng, &input, Before::Nothing, &["k"], &["o desc"]);
    input.check(2, &script, &expected);
    input.check_spilled(2, &script, &expected);
}
