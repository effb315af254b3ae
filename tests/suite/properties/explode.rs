use fastrand::Rng;
use serde_json::{Value, json};

use super::{Input, call, number, option, or_null, pick, text};

const SCHEMA: &str = "id bigint, a struct<xs: array<struct<ys: array<bigint>, tag: string>>, keep: bigint>, \
                      ps array<bigint>, qs array<string>";

fn array(rng: &mut Rng, element: impl Fn(&mut Rng) -> Value) -> Value {
    or_null(rng, |rng| (0..rng.u8(..4)).map(|_| element(rng)).collect())
}

fn input(rng: &mut Rng, count: usize) -> Input {
    let numbers = |rng: &mut Rng| array(rng, |rng| number(rng, 9));
    let word = |rng: &mut Rng| text(rng, &["", "x", "a value of more than twelve bytes"]);
    let x = |rng: &mut Rng| or_null(rng, |rng| json!({"ys": numbers(rng), "tag": word(rng)}));
    let a = |rng: &mut Rng| json!({"xs": array(rng, x), "keep": number(rng, 9)});
    let rows = (0..count).map(|id| json!({"id": id, "a": or_null(rng, a), "ps": numbers(rng), "qs": array(rng, word)}));
    let rows = rows.collect();
    Input::new(rng, rows, SCHEMA)
}

/// Each element with its position.
fn elements(array: &Value, keeps_empty: bool) -> Vec<(Value, Value)> {
    let elements = array.as_array().into_iter().flatten().enumerate();
    let elements: Vec<_> = elements.map(|(at, element)| (element.clone(), json!(at))).collect();
    if elements.is_empty() && keeps_empty { vec![(Value::Null, Value::Null)] } else { elements }
}

/// Copies of `value` with an element in the place of each array along `path`, and those elements' positions.
fn in_place(value: &Value, path: &[&str], keeps_empty: bool) -> Vec<(Value, Vec<Value>)> {
    let [name, rest @ ..] = path else { return vec![(value.clone(), Vec::new())] };
    let children = match *name {
        "a" => vec![(value[name].clone(), None)],
        _ => elements(&value[name], keeps_empty).into_iter().map(|(element, at)| (element, Some(at))).collect(),
    };
    let mut copies = Vec::new();
    for (child, at) in children {
        for (child, deeper) in in_place(&child, rest, keeps_empty) {
            let mut copy = value.clone();
            if !copy.is_null() {
                copy[name] = child;
            }
            copies.push((copy, at.iter().cloned().chain(deeper).collect()));
        }
    }
    copies
}

fn without(value: &Value, path: &[&str]) -> Value {
    let Some(fields) = value.as_object() else { return Value::Null };
    let kept = fields.iter().filter(|(name, _)| path != [name.as_str()]);
    kept.map(|(name, field)| (name, if name == path[0] { without(field, &path[1..]) } else { field.clone() })).collect()
}

/// A path, its `fields`, and each added column with where it is found in the element.
type Shape = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const SHAPES: [Shape; 7] = [
    ("ps", "", &[]),
    ("a.xs", "", &[]),
    ("a.xs.ys", "", &[]),
    ("qs", "element as q", &[("q", "")]),
    ("a.xs", "tag as label, element as whole", &[("label", "/tag"), ("whole", "")]),
    ("a.xs", "*", &[("a_xs_ys", "/ys"), ("a_xs_tag", "/tag")]),
    ("a.xs.ys", "element as y", &[("y", "")]),
];

fn check_path(seed: u64, count: usize, (path, fields, added): Shape) {
    let rng = &mut Rng::with_seed(seed);
    let (input, keeps_empty, has_positions) = (input(rng, count), seed.is_multiple_of(2), rng.bool());
    let steps: Vec<_> = path.split('.').collect();
    let positions = &["first", "second"][..if has_positions { steps.len().max(2) - 1 } else { 0 }];
    let mut options = vec![option("path", path), option("fields", fields), option("positionCol", positions.join(","))];
    options.retain(|(_, value)| !value.is_empty());
    options.extend((!keeps_empty).then(|| option("keepEmpty", false)));
    let finish = |(whole, at): (Value, Vec<Value>)| {
        let mut row = if fields.is_empty() { whole.clone() } else { without(&whole, &steps) };
        positions.iter().zip(at).for_each(|(name, at)| row[name] = at);
        for (name, within) in added {
            row[name] = json!(whole.pointer(&format!("/{}{within}", steps.join("/"))));
        }
        row
    };
    let expected: Vec<_> = input.rows.iter().flat_map(|row| in_place(row, &steps, keeps_empty)).map(finish).collect();
    input.check(seed, &call(rng, "Explode", &options), &expected);
}

#[test]
fn every_array_along_a_path() {
    (0..28).zip(SHAPES.into_iter().cycle()).for_each(|(seed, shape)| check_path(seed, 60, shape));
}

#[test]
fn more_elements_than_a_batch_holds() {
    check_path(0, 25_000, SHAPES[2]);
}

#[test]
fn two_arrays_zipped_or_crossed() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let (input, keeps_empty, combine) = (input(rng, 60), rng.bool(), pick(rng, &["zip", "cross"]));
        let mut expected = Vec::new();
        for row in &input.rows {
            let (ps, qs) = (elements(&row["ps"], keeps_empty), elements(&row["qs"], keeps_empty));
            let pairs: Vec<_> = match combine {
                "zip" => (0..ps.len().max(qs.len())).map(|at| (at, at)).collect(),
                _ => (0..ps.len()).flat_map(|p| (0..qs.len()).map(move |q| (p, q))).collect(),
            };
            let pair = |(p, q): (usize, usize)| json!({"id": row["id"], "a": row["a"], "ps": row["ps"][p], "qs": row["qs"][q]});
            expected.extend(pairs.into_iter().map(pair));
        }
        let options = [option("path", "ps,qs"), option("combine", combine), option("keepEmpty", keeps_empty)];
        input.check(seed, &call(rng, "Explode", &options), &expected);
    }
}
